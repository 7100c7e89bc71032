"""Metrics for classification and for event-based sound event detection."""

import statistics
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from meercall.intervals import Interval, is_midpoint_within, sum_durations
from meercall.span import Call, find_matching_spans, match_one_to_one


def compute_recall_by_class[Label: Hashable](
    true_labels: Iterable[Label], predicted_labels: Iterable[Label]
) -> dict[Label, float]:
    """Return the recall of each class that occurs in `true_labels`."""
    pairs = list(zip(true_labels, predicted_labels, strict=True))
    call_counts = Counter(label for label, _ in pairs)
    hit_counts = Counter(label for label, predicted_label in pairs if label == predicted_label)
    return {label: hit_counts[label] / call_count for label, call_count in call_counts.items()}


def compute_uar[Label: Hashable](
    true_labels: Iterable[Label], predicted_labels: Iterable[Label]
) -> float:
    """Return the unweighted average recall (balanced accuracy) of the classes in `true_labels`."""
    return statistics.fmean(compute_recall_by_class(true_labels, predicted_labels).values())


@dataclass(frozen=True)
class EvaluatedRecording:
    """The annotations and the detections of one recording.

    Attributes:
        annotations: The labelled calls.
        detections: The detections, which may lie outside `labelled_intervals`.
        labelled_intervals: The sorted, disjoint intervals in which every call is labelled.
    """

    annotations: Sequence[Call]
    detections: Sequence[Call]
    labelled_intervals: Sequence[Interval]

    def select_evaluable_detections(self) -> list[Call]:
        """Return the detections whose midpoint is labelled. No other can be correct or false."""
        return [
            detection
            for detection in self.detections
            if is_midpoint_within(detection.interval, self.labelled_intervals)
        ]


def match_calls(
    annotations: Sequence[Call], detections: Sequence[Call], *, require_same_label: bool = True
) -> list[tuple[Call, Call]]:
    """Return (annotation, detection) pairs by greedy one-to-one matching in descending IoU.

    A pair needs an IoU of at least `SAME_CALL_IOU_THRESHOLD`.
    """
    candidate_pairs = (
        (iou, i, j)
        for iou, i, j in find_matching_spans(annotations, detections)
        if not require_same_label or annotations[i].label == detections[j].label
    )
    return [(annotations[i], detections[j]) for i, j in match_one_to_one(candidate_pairs).items()]


def compute_detection_metrics(
    recordings: Iterable[EvaluatedRecording], *, require_same_label: bool = True
) -> dict[str, Any]:
    """Compute event-based metrics, micro-averaged over the labelled intervals of `recordings`.

    Args:
        recordings: The annotations and detections of each recording.
        require_same_label: Whether a detection needs the label of its annotation to be correct.

    Returns:
        `precision`, `recall`, `f1` and `calls` (the number of annotations), in total and for each
        annotated class under `classes`; `onset_error_ms`, the median absolute onset error;
        `false_alarms_per_hour`, of detections that match no annotation of any class; and
        `seconds`, the labelled duration.
    """
    annotation_counts: Counter[str] = Counter()
    detection_counts: Counter[str] = Counter()
    matched_pairs: list[tuple[Call, Call]] = []
    false_alarm_count, labelled_hours = 0, 0.0
    for recording in recordings:
        annotations, detections = recording.annotations, recording.select_evaluable_detections()
        annotation_counts.update(annotation.label for annotation in annotations)
        detection_counts.update(detection.label for detection in detections)
        matched_pairs += match_calls(annotations, detections, require_same_label=require_same_label)
        class_agnostic_pairs = match_calls(annotations, detections, require_same_label=False)
        false_alarm_count += len(detections) - len(class_agnostic_pairs)
        labelled_hours += sum_durations(recording.labelled_intervals) / 3600
    hit_counts = Counter(annotation.label for annotation, _ in matched_pairs)
    onset_errors_ms = [
        1000 * abs(annotation.interval[0] - detection.interval[0])
        for annotation, detection in matched_pairs
    ]
    return {
        **_compute_precision_recall_f1(
            hit_counts.total(), detection_counts.total(), annotation_counts.total()
        ),
        "onset_error_ms": statistics.median(onset_errors_ms) if matched_pairs else None,
        "false_alarms_per_hour": false_alarm_count / labelled_hours if labelled_hours else None,
        "seconds": round(3600 * labelled_hours, 1),
        "classes": {
            label: _compute_precision_recall_f1(
                hit_counts[label], detection_counts[label], annotation_counts[label]
            )
            for label in sorted(annotation_counts)
        },
    }


def _compute_precision_recall_f1(
    hit_count: int, detection_count: int, annotation_count: int
) -> dict[str, float]:
    """Return the three metrics and the number of calls. A zero denominator gives 0."""
    return {
        "precision": hit_count / max(detection_count, 1),
        "recall": hit_count / max(annotation_count, 1),
        "f1": 2 * hit_count / max(detection_count + annotation_count, 1),
        "calls": annotation_count,
    }
