"""The calls of a study, their groups and their cross-validation folds."""
