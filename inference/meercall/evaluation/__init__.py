"""Evaluation of a model against annotations."""
