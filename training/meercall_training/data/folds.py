"""Stratified cross-validation folds that never split a group."""

import warnings

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold


def assign_folds(
    labels: np.ndarray, groups: np.ndarray | None, fold_count: int, seed: int
) -> np.ndarray:
    """Return a fold index for each row, numbered consecutively from 0.

    With at most `fold_count` groups, this is leave-one-group-out cross-validation.

    Args:
        labels: The class index of each row.
        groups: The group of each row. The folds are only stratified if this is None, if there is a
            single group, or if every group has a single row.
        fold_count: The maximum number of folds. There are fewer if groups or rows are too few.
        seed: The seed of the shuffle.
    """
    group_ids, group_indices = np.unique(labels if groups is None else groups, return_inverse=True)
    is_grouped = groups is not None and 1 < len(group_ids) < len(labels)
    if is_grouped and len(group_ids) <= fold_count:
        return group_indices
    fold_count = min(fold_count, int(np.bincount(labels).max()))
    folds = np.arange(len(labels)) % 2
    if fold_count < 2:
        return group_indices % 2 if is_grouped else folds
    splitter_type = StratifiedGroupKFold if is_grouped else StratifiedKFold
    # scikit-learn warns about each class that has fewer rows than there are folds.
    with warnings.catch_warnings(action="ignore"):
        splitter = splitter_type(fold_count, shuffle=True, random_state=seed)
        for fold, (_, held_out_rows) in enumerate(splitter.split(labels, labels, groups)):
            folds[held_out_rows] = fold
    return np.unique(folds, return_inverse=True)[1]


def get_fold_splits(folds: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the (training rows, held-out rows) of each fold, given each row's fold index."""
    return [
        (np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)
    ]
