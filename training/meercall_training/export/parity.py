"""The parity check between an exported bundle and the trained model."""

import statistics
import timeit
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from meercall.audio.samples import FloatArray
from meercall.bundle.directory import read_bundle
from meercall.errors import MeercallError
from meercall.scoring.classifier import Classifier

PROBABILITY_TOLERANCE = 0.01
DISTANCE_TOLERANCE = 0.01  # relative for distances above 1, and otherwise absolute


def check_parity(
    bundle_path: Path,
    clips: Sequence[FloatArray],
    expected_probabilities: np.ndarray,
    expected_distances: np.ndarray,
) -> float:
    """Check that a bundle reproduces the trained model's outputs, and measure its speed.

    Args:
        bundle_path: The bundle's directory.
        clips: Waveforms at the bundle's sample rate.
        expected_probabilities: Shape (clip, class).
        expected_distances: The OOD distance of each clip.

    Returns:
        The median time to score one clip, in milliseconds.

    Raises:
        MeercallError: An output differs by more than its tolerance, or is NaN.
    """
    bundle = read_bundle(bundle_path)
    classifier, sample_rate = Classifier(bundle), bundle.manifest.preprocessing.sample_rate
    outputs = classifier.run([classifier.prepare_waveform(clip, sample_rate) for clip in clips])
    for output, probabilities, distance in zip(
        outputs, expected_probabilities, expected_distances, strict=True
    ):
        probability_error = np.abs(output.probabilities - probabilities).max()
        distance_error = abs(output.distance - distance) / max(distance, 1)
        if not (
            probability_error <= PROBABILITY_TOLERANCE and distance_error <= DISTANCE_TOLERANCE
        ):
            raise MeercallError(
                "export failed: the bundle disagrees with the trained model. The probabilities "
                f"differ by {probability_error:.3g} (limit {PROBABILITY_TOLERANCE}), and the "
                f"distance by {distance_error:.3g} (limit {DISTANCE_TOLERANCE})"
            )
    seconds = [timeit.timeit(partial(classifier, clip, sample_rate), number=1) for clip in clips]
    return round(1000 * statistics.median(seconds), 3)
