"""Evaluation of a bundle's classifier and detector on a labelled dataset."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

from meercall.annotations.dataset import Dataset, normalise_labels_to_classes, select_fully_labelled
from meercall.annotations.inspection import compute_background_seconds
from meercall.annotations.types import Annotation, SkippedRow
from meercall.bundle.directory import Bundle
from meercall.bundle.manifest import CLASSIFIER_FILE_NAME
from meercall.detection.detector import Detector
from meercall.errors import MeercallError
from meercall.evaluation.metrics import (
    EvaluatedRecording,
    compute_detection_metrics,
    compute_recall_by_class,
    compute_uar,
)
from meercall.evaluation.outcomes import EvaluationOutcome, assign_outcomes
from meercall.jobs.inputs import Segment
from meercall.jobs.runner import run_job
from meercall.jobs.workers import WorkerPool
from meercall.results.types import Result
from meercall.scoring.scorer import Scorer
from meercall.span import group_timed_spans_by_file

CLASS_AGNOSTIC_LABEL = "call"


class BundleEvaluation(NamedTuple):
    """The result of `evaluate_bundle`.

    Attributes:
        metrics: The object that `evaluate --json` prints.
        outcomes: The outcomes of detection if it was measured, and otherwise of classification.
        is_class_agnostic: Whether all calls were treated as one class.
    """

    metrics: dict[str, Any]
    outcomes: list[EvaluationOutcome]
    is_class_agnostic: bool = False


def evaluate_bundle(
    bundle: Bundle, dataset: Dataset, workers: WorkerPool, *, ignore_labels: bool = False
) -> BundleEvaluation:
    """Classify each labelled call, and run detection on the fully labelled intervals.

    Args:
        bundle: The model. Classification is skipped if it has no classifier.
        dataset: The annotations. Detection is skipped unless they include labelled background.
        workers: The pool that runs the model.
        ignore_labels: Whether to measure only detection, and treat all calls as one class.

    Raises:
        MeercallError: Neither classification nor detection can be measured.
    """
    classes = bundle.manifest.classes
    calls = normalise_labels_to_classes(dataset.calls, classes)
    unknown_classes = sorted({call.label for call in calls} - set(classes))
    skipped_rows = list(dataset.skipped_rows)
    outcomes: list[EvaluationOutcome] = []
    metrics: dict[str, Any] = {
        "model": bundle.name,
        "calls": len(calls),
        "unknown_classes": [] if ignore_labels else unknown_classes,
    }
    fully_labelled_dataset = select_fully_labelled(replace(dataset, calls=calls))
    should_classify = bundle.has_graph(CLASSIFIER_FILE_NAME) and not ignore_labels
    if should_classify:
        classifier_metrics, outcomes = _evaluate_classifier(bundle, calls, workers, skipped_rows)
        metrics |= classifier_metrics
    if compute_background_seconds(fully_labelled_dataset) > 0:
        recordings = _run_detector(bundle, fully_labelled_dataset, workers, skipped_rows)
        if ignore_labels:
            recordings = list(map(_merge_classes, recordings))
        metrics["detection"] = compute_detection_metrics(recordings)
        outcomes = [outcome for recording in recordings for outcome in assign_outcomes(recording)]
    elif not should_classify:
        reason = (
            "--ignore-labels measures only detection"
            if ignore_labels
            else f"the model {bundle.name} only detects"
        )
        raise MeercallError(
            f"{reason}, so the data must include recordings in which every call is labelled, "
            "with background between the calls (see --labelled)"
        )
    metrics["left_out"] = [row.to_dict() for row in skipped_rows]
    return BundleEvaluation(metrics, outcomes, is_class_agnostic=ignore_labels)


def _merge_classes(recording: EvaluatedRecording) -> EvaluatedRecording:
    """Give all annotations and detections one label.

    The confidence of a detection becomes its `call_score`, the probability that it is any call.
    """
    annotations = [replace(call, label=CLASS_AGNOSTIC_LABEL) for call in recording.annotations]
    detections = [
        replace(detection, label=CLASS_AGNOSTIC_LABEL, confidence=detection.call_score)
        for detection in cast(list[Result], recording.detections)
    ]
    return EvaluatedRecording(annotations, detections, recording.labelled_intervals)


def _evaluate_classifier(
    bundle: Bundle, calls: Sequence[Annotation], workers: WorkerPool, skipped_rows: list[SkippedRow]
) -> tuple[dict[str, Any], list[EvaluationOutcome]]:
    """Return the metrics and outcomes of classification. Append audio errors to `skipped_rows`."""
    scored_segments = run_job(Scorer(bundle), map(Segment.from_span, calls), workers)
    results = [result for _, (result,) in scored_segments]
    skipped_rows += _collect_audio_errors(results)
    true_labels = [call.label for call in calls]
    # A result with no probabilities predicts the empty label, and counts as a miss.
    predicted_labels = [
        max(result.probabilities, key=result.probabilities.__getitem__, default="")
        for result in results
    ]
    ok_correctness = [
        result.label == label
        for result, label in zip(results, true_labels, strict=True)
        if result.status == "ok"
    ]
    outcomes = [
        EvaluationOutcome(
            "hit" if label == call.label else "wrong_label" if label else "miss",
            call,
            replace(result, label=label) if label else None,
        )
        for call, label, result in zip(calls, predicted_labels, results, strict=True)
    ]
    ok_count = len(ok_correctness)
    metrics = {
        "uar": compute_uar(true_labels, predicted_labels),
        "answered": ok_count / len(calls),
        "accuracy_when_answered": sum(ok_correctness) / ok_count if ok_count else None,
        "recall": dict(sorted(compute_recall_by_class(true_labels, predicted_labels).items())),
        "statuses": dict(Counter(result.status for result in results)),
    }
    return metrics, outcomes


def _run_detector(
    bundle: Bundle, dataset: Dataset, workers: WorkerPool, skipped_rows: list[SkippedRow]
) -> list[EvaluatedRecording]:
    """Detect calls in the labelled blocks of each file. Append audio errors to `skipped_rows`."""
    detector = Detector(bundle)
    non_call_classes = bundle.manifest.detection.class_policy.non_call_classes
    annotations_by_file = group_timed_spans_by_file(
        call for call in dataset.calls if call.label not in non_call_classes
    )

    def is_labelled(block: Segment) -> bool:
        block_start_s, block_end_s = block.interval
        # A call that starts in this block can extend into the next, hence the 1 s margin.
        return any(
            start_s <= block_end_s + 1 and end_s >= block_start_s
            for start_s, end_s in dataset.labelled_intervals[block.file]
        )

    def get_annotated_channel(file: str) -> int | None:
        """Return the channel that all annotations are on, or None to analyse every channel."""
        channels = {call.channel for call in annotations_by_file[file] or dataset.calls}
        return channels.pop() if len(channels) == 1 else None

    recordings = (
        Segment(file, channel=get_annotated_channel(file)) for file in dataset.labelled_intervals
    )
    blocks = (block for recording in recordings for block in detector.split_recording(recording))
    detections_by_file: dict[str, list[Result]] = defaultdict(list)
    for block, results in run_job(detector, filter(is_labelled, blocks), workers):
        skipped_rows += _collect_audio_errors(results)
        detections_by_file[block.file] += [
            replace(result, channel=None) for result in results if result.label
        ]
    return [
        EvaluatedRecording(annotations_by_file[file], detections_by_file[file], labelled_intervals)
        for file, labelled_intervals in dataset.labelled_intervals.items()
    ]


def _collect_audio_errors(results: Sequence[Result]) -> list[SkippedRow]:
    return [
        SkippedRow(result.file, "unusable audio", result.detail, is_error=True)
        for result in results
        if result.status == "error"
    ]
