"""The report's answer to whether a classifier's confidence can be trusted."""

from typing import Literal, NamedTuple

import numpy as np

from meercall_training.validation.calibration import (
    compute_calibration_error,
    compute_reliability_bins,
)

MAX_CALIBRATED_ERROR = 0.05  # the largest expected calibration error that counts as calibrated
MIN_CALIBRATION_CALL_COUNT = 100  # with fewer calls, sampling noise alone often exceeds that error
# The error has one direction if the opposite direction contributes at most this fraction of it.
MAX_OPPOSITE_ERROR_FRACTION = 0.1


class CalibrationSummary(NamedTuple):
    """A classifier's calibration on the evaluation calls.

    Attributes:
        category: `mixed` means overconfident in some bins, and underconfident in others.
        mean_confidence: The mean probability of the predicted class.
        accuracy: The fraction of correct predictions.
        is_sample_small: Whether there are too few calls to rely on `category`.
    """

    category: Literal["calibrated", "overconfident", "underconfident", "mixed"]
    mean_confidence: float
    accuracy: float
    is_sample_small: bool


def summarise_calibration(probabilities: np.ndarray, labels: np.ndarray) -> CalibrationSummary:
    """Categorise the calibration of probabilities of shape (call, class)."""
    call_fractions, bin_confidence, bin_accuracy = compute_reliability_bins(probabilities, labels).T
    confidence = float(call_fractions @ bin_confidence)
    accuracy = float(call_fractions @ bin_accuracy)
    summary = CalibrationSummary(
        "calibrated", confidence, accuracy, len(labels) < MIN_CALIBRATION_CALL_COUNT
    )
    error = compute_calibration_error(probabilities, labels)
    if error <= MAX_CALIBRATED_ERROR:
        return summary
    opposite_error = (error - abs(confidence - accuracy)) / 2
    if opposite_error > MAX_OPPOSITE_ERROR_FRACTION * error:
        return summary._replace(category="mixed")
    return summary._replace(category="overconfident" if confidence > accuracy else "underconfident")
