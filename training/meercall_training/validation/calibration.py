"""Calibrated probabilities and rejection thresholds, from held-out predictions."""

import numpy as np
from scipy.special import softmax

from meercall.bundle.manifest import ClassifierThresholds
from meercall_training.configs.ood import OodConfig
from meercall_training.data.folds import get_fold_splits
from meercall_training.methods.temperature import fit_inverse_temperature

TARGET_SELECTIVE_ACCURACY = 0.95  # the accuracy of the calls that reach the confidence threshold
MIN_CONFIDENCE_THRESHOLD = 0.5
MAX_UNCERTAIN_FRACTION = 0.3  # the fraction of calls that may fall below the confidence threshold
MIN_DISTANCE_THRESHOLD = 1e-6  # prevents a division by zero in relative OOD distances
CONFIDENCE_BIN_COUNT = 10


def calibrate_out_of_fold(logits: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return each fold's probabilities, with temperature scaling fitted on the other folds."""
    probabilities = np.empty_like(logits)
    for training_rows, held_out_rows in get_fold_splits(folds):
        inverse_temperature = fit_inverse_temperature(logits[training_rows], labels[training_rows])
        probabilities[held_out_rows] = softmax(inverse_temperature * logits[held_out_rows], axis=1)
    return probabilities


def fit_thresholds(
    probabilities: np.ndarray, distances: np.ndarray, labels: np.ndarray, config: OodConfig
) -> ClassifierThresholds:
    """Fit the confidence threshold and the OOD distance threshold to held-out predictions.

    The confidence threshold is the lowest that gives `TARGET_SELECTIVE_ACCURACY`, limited by
    `MAX_UNCERTAIN_FRACTION` and then by `MIN_CONFIDENCE_THRESHOLD`.

    Args:
        probabilities: Calibrated probabilities, of shape (call, class).
        distances: The Mahalanobis distance of each call.
        labels: The class index of each call.
        config: The quantile and the margin of the distance threshold.
    """
    if not len(labels):
        return ClassifierThresholds(MIN_CONFIDENCE_THRESHOLD, config.default_threshold)
    confidence = probabilities.max(axis=1)
    order = np.argsort(-confidence, kind="stable")
    is_correct = probabilities.argmax(axis=1)[order] == labels[order]
    accepted_counts = np.arange(1, len(is_correct) + 1)
    meets_target = np.cumsum(is_correct) >= TARGET_SELECTIVE_ACCURACY * accepted_counts
    target_threshold = 0.0 if meets_target[-1] else confidence[order][meets_target].min(initial=1.0)
    max_threshold = np.quantile(confidence, MAX_UNCERTAIN_FRACTION)
    confidence_threshold = max(MIN_CONFIDENCE_THRESHOLD, min(target_threshold, max_threshold))
    margin = config.threshold_margin_calls / len(distances)
    distance_threshold = np.quantile(distances, config.threshold_quantile) * (1 + margin)
    return ClassifierThresholds(
        round(float(confidence_threshold), 4), round(float(distance_threshold), 4)
    )


def compute_reliability_bins(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the points of a reliability diagram.

    Returns:
        A row for each non-empty confidence bin: its fraction of the calls, its mean confidence and
        its accuracy.
    """
    confidence = probabilities.max(axis=1)
    bins = np.minimum((confidence * CONFIDENCE_BIN_COUNT).astype(int), CONFIDENCE_BIN_COUNT - 1)
    is_correct = probabilities.argmax(axis=1) == labels
    masks = (bins == index for index in np.unique(bins))
    return np.array(
        [(mask.mean(), confidence[mask].mean(), is_correct[mask].mean()) for mask in masks]
    )


def compute_calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Return the expected calibration error (ECE) of the most probable class."""
    call_fractions, confidence, accuracy = compute_reliability_bins(probabilities, labels).T
    return float(call_fractions @ np.abs(confidence - accuracy))
