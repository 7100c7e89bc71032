"""Calibration of logits by temperature scaling."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax


def compute_learnable_mask(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a mask of the rows whose model was trained on their class and at least one other.

    Args:
        logits: Shape (row_count, class_count), with -inf for each class that was absent from the
            training data of the model that scored the row.
        labels: The true class index of each row.
    """
    is_trained = np.isfinite(logits)
    return np.asarray(is_trained[np.arange(len(labels)), labels] & (is_trained.sum(axis=1) > 1))


def fit_inverse_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the factor on `logits` that minimises the cross-entropy with smoothed `labels`.

    Only the rows in `compute_learnable_mask` are used. If there are none, the factor is 1.
    """
    is_learnable = compute_learnable_mask(logits, labels)
    if not is_learnable.any():
        return 1.0
    logits, rows = logits[is_learnable], np.arange(is_learnable.sum())
    is_trained = np.isfinite(logits)
    # As in Platt scaling, n correct predictions support a probability of (n + 1) / (n + 2), not 1.
    label_smoothing = 1 / (len(rows) + 2)
    targets = label_smoothing * is_trained / is_trained.sum(axis=1, keepdims=True)
    targets[rows, labels[is_learnable]] += 1 - label_smoothing
    # Dividing by the range makes the bounds of the search independent of the scale of the logits.
    logit_range = np.ptp(logits[is_trained]) or 1.0

    def compute_cross_entropy(log_factor: float) -> float:
        log_probabilities = log_softmax(logits * (np.exp(log_factor) / logit_range), axis=1)
        return float(-(targets[is_trained] * log_probabilities[is_trained]).sum())

    optimum = minimize_scalar(compute_cross_entropy, bounds=(-3, 9), method="bounded")
    return float(np.exp(optimum.x) / logit_range)
