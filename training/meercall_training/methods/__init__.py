"""The feature sets and their classifiers."""
