"""Smoothing of class probabilities over a bout, whose similar calls tend to have one class."""

import numpy as np

from meercall.audio.samples import FloatArray
from meercall.detection.tracks import compute_softmax

BOUT_RADIUS_SECONDS = 3
SIMILARITY_EXPONENT = 4  # higher values restrict the smoothing to more similar events


def smooth_over_bout(
    probabilities: FloatArray, start_times: np.ndarray, bout_weight: float
) -> FloatArray:
    """Average each event's log probabilities with those of similar events nearby.

    Each event within `BOUT_RADIUS_SECONDS`, including the event itself, is weighted by a power of
    the Bhattacharyya coefficient between the two class distributions.

    Args:
        probabilities: Shape (event_count, class_count).
        start_times: Each event's start in seconds, in ascending order.
        bout_weight: The weight of the bout's mean, where the event has the weight 1.

    Returns:
        The smoothed probabilities, in the same shape.
    """
    if not bout_weight:
        return probabilities
    sqrt_probabilities = np.sqrt(probabilities)
    log_probabilities = np.log(probabilities + np.float32(1e-4))
    bout_bounds = np.searchsorted(
        start_times, [start_times - BOUT_RADIUS_SECONDS, start_times + BOUT_RADIUS_SECONDS]
    )
    bout_means = np.empty_like(log_probabilities)
    for index, bout in enumerate(map(slice, *bout_bounds, strict=False)):
        similarity = (sqrt_probabilities[bout] @ sqrt_probabilities[index]) ** SIMILARITY_EXPONENT
        bout_means[index] = similarity @ log_probabilities[bout] / similarity.sum()
    return compute_softmax((log_probabilities + bout_weight * bout_means) / (1 + bout_weight))
