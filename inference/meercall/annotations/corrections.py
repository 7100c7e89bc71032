"""Applying corrections from review to the annotations or detections of the same calls."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from meercall.annotations.clips import AnnotationClip, read_clips
from meercall.annotations.formats.corrections import (
    are_independent_corrections,
    get_extra_cells,
    parse_decision_time,
)
from meercall.annotations.types import Annotation, AnnotationKind, SkippedRow
from meercall.audio.origins import OriginIndex, is_whole_file
from meercall.intervals import find_overlapping_intervals, merge_intervals
from meercall.span import Span, find_matching_spans, match_one_to_one


def apply_corrections(
    annotations: Sequence[Annotation], corrections: Sequence[Annotation], origins: OriginIndex
) -> tuple[list[Annotation], list[SkippedRow]]:
    """Apply `corrections` to `annotations`, in order of decision time.

    A correction replaces the earlier rows for the same call in its own file. If another file holds
    the same call, as a clip or a copy does, that file's row takes the corrected label.

    Returns:
        The annotations and corrections that remain, and a skipped row for each replaced one.
    """
    if not corrections:
        return list(annotations), []
    rows = [*annotations, *_sort_by_decision_time(corrections)]
    first_correction_index = len(annotations)
    earlier_versions = _find_earlier_versions(rows, first_correction_index, origins)
    constant_cells_by_file = _find_constant_cells(annotations)
    overridden: dict[int, SkippedRow] = {}
    for index, correction in enumerate(rows[first_correction_index:], first_correction_index):
        active_indices = [i for i in earlier_versions[index] if i not in overridden]
        # Two annotated calls may overlap, so only the best match in each file is corrected.
        best_match_by_file = {rows[i].file: i for i in active_indices if i < first_correction_index}
        earlier_corrections = (i for i in active_indices if i >= first_correction_index)
        inherited_cells: Mapping[str, str] = constant_cells_by_file.get(correction.file, {})
        for i in {*best_match_by_file.values(), *earlier_corrections}:
            if rows[i].file == correction.file:
                overridden[i] = SkippedRow(rows[i].origin, "overridden by a correction")
                inherited_cells = rows[i].columns
            else:  # a clip of the call, or the call that a clip was cut from
                rows[i] = replace(
                    rows[i],
                    label=correction.label,
                    kind=correction.kind,
                    skip_reason=correction.skip_reason,
                )
        if is_whole_file(correction, origins.recordings_by_file[correction.file]):
            correction = replace(correction, start_s=None, end_s=None)
        rows[index] = replace(
            correction, columns={**inherited_cells, **get_extra_cells(correction.columns)}
        )
    corrected_files = {correction.file for correction in corrections}
    remaining = [
        row
        for index, row in enumerate(rows)
        if index not in overridden and row.kind is not AnnotationKind.REMOVED
    ]
    # Files without corrections come first and keep their row order.
    remaining.sort(key=lambda row: (row.file, row.interval) if row.file in corrected_files else ())
    return remaining, list(overridden.values())


def match_corrections_to_detections(
    detections: Sequence[Span], corrections: Iterable[Annotation]
) -> tuple[dict[int, Annotation], list[Annotation]]:
    """Match the latest correction of each call to at most one detection.

    Timed corrections match by IoU, and whole-file corrections by equal spans. Checked intervals
    are ignored.

    Returns:
        The matched corrections by detection index, and the unmatched corrections.
    """
    rows = _select_latest_corrections(
        row for row in corrections if row.kind is not AnnotationKind.CHECKED
    )
    whole_file_rows = {row.span: i for i, row in enumerate(rows) if row.start_s is None}
    detection_by_row = match_one_to_one(find_matching_spans(rows, detections))
    if whole_file_rows:
        detection_by_row |= {
            whole_file_rows[detection.span]: j
            for j, detection in enumerate(detections)
            if detection.span in whole_file_rows
        }
    unmatched = [row for i, row in enumerate(rows) if i not in detection_by_row]
    return {j: rows[i] for i, j in detection_by_row.items()}, unmatched


def select_overlapping_corrections(
    corrections: Iterable[Annotation], annotations: Iterable[Annotation]
) -> list[Annotation]:
    """Return the corrections that overlap one of `annotations` in time, in the same file."""
    intervals_by_file = defaultdict(list)
    for annotation in annotations:
        interval = (0.0, math.inf) if annotation.start_s is None else annotation.interval
        intervals_by_file[annotation.file].append(interval)
    merged = {file: merge_intervals(intervals) for file, intervals in intervals_by_file.items()}
    return [
        row
        for row in corrections
        if row.file in merged
        and (row.start_s is None or find_overlapping_intervals(merged[row.file], row.interval))
    ]


def _sort_by_decision_time(corrections: Iterable[Annotation]) -> list[Annotation]:
    return sorted(corrections, key=lambda correction: parse_decision_time(correction.columns))


def _select_latest_corrections(corrections: Iterable[Annotation]) -> list[Annotation]:
    """Return the corrections that no later one overrides, in order of decision time."""
    rows = _sort_by_decision_time(corrections)
    overridden_indices = {
        earlier
        for _, earlier, later in find_matching_spans(rows, rows)
        if earlier < later and not are_independent_corrections(rows[earlier], rows[later])
    }
    return [row for index, row in enumerate(rows) if index not in overridden_indices]


def _find_earlier_versions(
    rows: Sequence[Annotation], first_correction_index: int, origins: OriginIndex
) -> dict[int, list[int]]:
    """Map each correction's index to the earlier rows for the same call, in ascending order of IoU.

    Spans are compared in their source recordings, so a clip matches the call it was cut from.
    """
    source_spans = [
        (index, span) for index, row in enumerate(rows) for span in origins.find_source_spans(row)
    ]
    correction_spans = [pair for pair in source_spans if pair[0] >= first_correction_index]
    matches = find_matching_spans(
        [span for _, span in correction_spans], [span for _, span in source_spans]
    )
    earlier_versions = defaultdict(list)
    for _, i, j in sorted(matches):
        later, earlier = correction_spans[i][0], source_spans[j][0]
        are_independent = earlier >= first_correction_index and are_independent_corrections(
            rows[earlier], rows[later]
        )
        if (
            earlier < later
            and not are_independent
            and _covers_channel(rows[earlier], rows[later].channel)
        ):
            earlier_versions[later].append(earlier)
    return earlier_versions


def _covers_channel(annotation: Annotation, channel: int | None) -> bool:
    """Return whether a correction on `channel` applies to an annotation that matches its span.

    An annotation with no channel describes the first channel, and the others only if all carry the
    same sound.
    """
    if annotation.channel or channel in (None, 1):
        return True
    (clip,) = read_clips([annotation])
    return isinstance(clip, AnnotationClip) and not clip.has_distinct_channels


def _find_constant_cells(annotations: Sequence[Annotation]) -> dict[str, dict[str, str]]:
    """Return, for each file, the cells that are equal in all its annotations.

    They describe the recording (its individual, for example), so an added call inherits them.
    """
    cells_by_file: dict[str, dict[str, str]] = {}
    for annotation in annotations:
        cells = cells_by_file.get(annotation.file, annotation.columns)
        cells_by_file[annotation.file] = {
            column: cell for column, cell in cells.items() if annotation.columns.get(column) == cell
        }
    return cells_by_file
