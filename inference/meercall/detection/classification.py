"""Classification of detected events by a cascade: the detector, then the clip classifier."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from meercall.audio.samples import FloatArray
from meercall.bundle.directory import Bundle
from meercall.bundle.manifest import CLASSIFIER_FILE_NAME
from meercall.detection.events import DetectedEvent, compute_sigmoid
from meercall.detection.tracks import compute_softmax
from meercall.scoring.classifier import load_classifier

# The classifier is skipped when `call_score` and the top class probability both reach these
# thresholds, as they do for most calls.
CONFIDENT_CALL_THRESHOLD = 0.9
CONFIDENT_CLASS_THRESHOLD = 0.8
# The slope of the sigmoid that maps the classifier's OOD margin to an energy event's `call_score`.
OOD_SIGMOID_SLOPE = 8


class EventPredictions(NamedTuple):
    """The predictions for a sequence of events.

    Attributes:
        probabilities: Shape (event_count, class_count).
        call_scores: The probability that each event is a call.
        is_in_distribution: False for each event that is rejected as out-of-distribution (OOD).
    """

    probabilities: FloatArray
    call_scores: np.ndarray
    is_in_distribution: np.ndarray


def classify_events(
    bundle: Bundle, events: Sequence[DetectedEvent], clips: Sequence[FloatArray]
) -> EventPredictions:
    """Predict the class of each event, and whether it is out-of-distribution.

    Events of the energy detector depend on the classifier alone. For events of the network, the
    classifier runs only where the network is not confident, and the two are averaged.

    Args:
        bundle: The model.
        events: At least one event. All are from the network, or all from the energy detector.
        clips: The mono samples of each event, at the detector's sample rate.
    """
    if events[0].score is None:
        return _run_classifier(bundle, clips)
    thresholds = bundle.manifest.detection.thresholds
    call_scores = np.array([event.score for event in events])
    is_in_distribution = np.array(
        [not event.is_out_of_distribution(thresholds) for event in events]
    )
    if not bundle.has_graph(CLASSIFIER_FILE_NAME):
        probabilities = call_scores[:, None].astype(np.float32)
        return EventPredictions(probabilities, call_scores, is_in_distribution)
    probabilities = compute_softmax(np.array([event.class_logits for event in events]))
    is_confident_call = call_scores >= CONFIDENT_CALL_THRESHOLD
    is_confident_class = probabilities.max(axis=1) >= CONFIDENT_CLASS_THRESHOLD
    indices = np.flatnonzero(is_in_distribution & ~(is_confident_call & is_confident_class))
    if len(indices):
        clip_predictions = _run_classifier(bundle, [clips[index] for index in indices.tolist()])
        probabilities[indices] = (probabilities[indices] + clip_predictions.probabilities) / 2
        # The classifier cannot reject a confident call that passed the network's own OOD test.
        is_accepted = is_confident_call[indices] & (thresholds.max_ood_score is not None)
        is_in_distribution[indices] = is_accepted | clip_predictions.is_in_distribution
    return EventPredictions(probabilities, call_scores, is_in_distribution)


def _run_classifier(bundle: Bundle, clips: Sequence[FloatArray]) -> EventPredictions:
    """Predict with the clip classifier alone, which derives `call_scores` from its OOD distance."""
    manifest, classifier = bundle.manifest, load_classifier(bundle)
    sample_rate = manifest.detection.spectrogram.sample_rate
    outputs = classifier.run([classifier.prepare_waveform(clip, sample_rate) for clip in clips])
    probabilities = np.array([output.probabilities for output in outputs])
    distances = np.array([output.distance for output in outputs])
    ood_margins = 1 - distances / max(manifest.thresholds.distance, 1e-9)
    non_call_classes = manifest.detection.class_policy.non_call_classes
    is_call_class = [name not in non_call_classes for name in manifest.classes]
    call_probabilities = probabilities[:, is_call_class].sum(axis=1)
    call_scores = compute_sigmoid(OOD_SIGMOID_SLOPE * ood_margins) * call_probabilities
    return EventPredictions(probabilities, call_scores, ood_margins >= 0)
