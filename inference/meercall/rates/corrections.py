"""Matching of the user's corrections to recordings and to their detections."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from meercall.annotations.corrections import match_corrections_to_detections
from meercall.annotations.types import Annotation, AnnotationKind
from meercall.intervals import is_midpoint_within, merge_intervals
from meercall.rates.recordings import AnalysedRecording
from meercall.span import Call, find_matching_spans


class ScopedCorrection(NamedTuple):
    """A correction, and the results that it applies to.

    Attributes:
        annotation: The row of the corrections table.
        results_path: The results table that it was saved beside. None applies it to all tables.
    """

    annotation: Annotation
    results_path: Path | None


@dataclass(frozen=True)
class DetectionRow(Call):
    """One detection, with the cells of its `DetectionGroup`."""

    cells: Mapping[str, str] = field(default_factory=dict)


class ReviewOutcome(NamedTuple):
    """The result of review for one detection.

    Attributes:
        correction: The correction that matches the detection, if any.
        is_reviewed: Whether it has a correction, or lies in an interval marked as checked.
        is_correct: Whether it matches a confirmed call that has the same label.
    """

    correction: Annotation | None
    is_reviewed: bool
    is_correct: bool


def group_corrections_by_recording(
    recordings: Sequence[AnalysedRecording], corrections: Iterable[ScopedCorrection]
) -> tuple[dict[int, list[Annotation]], int]:
    """Assign each correction to the recordings that match its path, channel and results table.

    The results table matters because memory cards that were mounted in turn have the same paths.

    Returns:
        The corrections by recording index, with `file` cleared, and the number of corrections
        whose path matches no recording.
    """
    indices_by_key: dict[tuple[str, Path | None], set[int]] = defaultdict(set)
    for index, recording in enumerate(recordings):
        for copy in recording.all_copies:
            for path_key in copy.path_keys:
                indices_by_key[path_key, copy.results_path].add(index)
                indices_by_key[path_key, None].add(index)
    corrections_by_recording, unmatched_count = defaultdict(list), 0
    for correction, results_path in corrections:
        recording_indices = indices_by_key[correction.file, results_path]
        unmatched_count += not recording_indices
        for index in recording_indices:
            analysed_channel = recordings[index].effort.channel
            if correction.channel is None or analysed_channel in (None, correction.channel):
                corrections_by_recording[index].append(replace(correction, file=""))
    return dict(corrections_by_recording), unmatched_count


def match_corrections(
    detections: Sequence[DetectionRow], corrections: Sequence[Annotation]
) -> tuple[list[ReviewOutcome], list[Annotation]]:
    """Match the corrections of one recording to its detections.

    Returns:
        The outcome of each detection, and the calls in `corrections` that match no detection.
    """
    correction_by_index, unmatched_corrections = match_corrections_to_detections(
        detections, corrections
    )
    added_calls = [row for row in unmatched_corrections if row.kind is AnnotationKind.CALL]
    matched_calls = [row for row in correction_by_index.values() if row.kind is AnnotationKind.CALL]
    calls = [*added_calls, *matched_calls]
    # A detection whose boundaries were edited is correct if it still matches the call by IoU.
    correct_indices = {
        j
        for _, i, j in find_matching_spans(calls, detections)
        if calls[i].label == detections[j].label
    }
    checked_spans = [row for row in corrections if row.kind is AnnotationKind.CHECKED]
    checked_intervals_by_channel = {
        channel: merge_intervals(
            span.interval for span in checked_spans if span.channel in (None, channel)
        )
        for channel in {detection.channel for detection in detections}
    }
    outcomes = [
        ReviewOutcome(
            correction_by_index.get(index),
            index in correction_by_index
            or is_midpoint_within(
                detection.interval, checked_intervals_by_channel[detection.channel]
            ),
            index in correct_indices,
        )
        for index, detection in enumerate(detections)
    ]
    return outcomes, added_calls
