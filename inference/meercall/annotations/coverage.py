"""Labelled intervals: the time in which every call is annotated, so the remainder is background."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from meercall.annotations.options import LabelCoverage
from meercall.annotations.sources import AnnotationSource
from meercall.annotations.types import Annotation, AnnotationKind
from meercall.audio.origins import OriginIndex
from meercall.intervals import Interval, merge_intervals, subtract_intervals
from meercall.span import Span, group_timed_spans_by_file

# A point marker gives no onset or offset, so this much on each side of it is not background.
POINT_MARKER_MARGIN_SECONDS = 0.3


def compute_labelled_intervals(
    sources: Sequence[AnnotationSource],
    annotations: Sequence[Annotation],
    origins: OriginIndex,
    coverage: LabelCoverage,
) -> dict[str, list[Interval]]:
    """Return the merged labelled intervals of each file that has any.

    Args:
        sources: The annotation files. Each covers a part of its recordings.
        annotations: The annotations after corrections, including the checked intervals.
        origins: The source recording of each file.
        coverage: The part of a recording that an annotation file covers.
    """
    annotations_by_file = group_timed_spans_by_file(annotations)
    calls = [annotation for annotation in annotations if annotation.kind is AnnotationKind.CALL]
    max_call_seconds = max((call.seconds for call in calls), default=0)
    covered = _compute_coverage_by_file(sources, origins, coverage)
    # A call that is annotated only in a clip or a copy is not background in its source recording.
    source_spans = (
        span
        for call in calls
        if origins.get_source_recording(call) != call.file
        for span in origins.find_source_spans(call)
    )
    excluded = defaultdict(list, origins.map_to_file_intervals(source_spans))
    for span in (span for source in sources for span in source.unreadable_spans):
        excluded[span.file] += _estimate_unreadable_intervals(span, max_call_seconds)
    labelled = {
        file: _combine_file_intervals(covered[file], annotations_by_file[file], excluded[file])
        for file in sorted({*covered, *annotations_by_file})
    }
    return {file: intervals for file, intervals in labelled.items() if intervals}


def compute_spot_checked_intervals(
    sources: Sequence[AnnotationSource],
    corrections: Sequence[Annotation],
    checked_rows: Sequence[Annotation],
    origins: OriginIndex,
    coverage: LabelCoverage,
) -> dict[str, list[Interval]]:
    """Return, by file, the time of corrections that no annotation file or checked row covers."""
    covered = _compute_coverage_by_file(sources, origins, coverage) if corrections else {}
    for row in checked_rows:
        covered.setdefault(row.file, []).append(row.interval)
    return {
        file: subtract_intervals((row.interval for row in rows), covered.get(file, ()))
        for file, rows in group_timed_spans_by_file(corrections).items()
    }


def _compute_coverage_by_file(
    sources: Sequence[AnnotationSource], origins: OriginIndex, coverage: LabelCoverage
) -> dict[str, list[Interval]]:
    """Return the intervals that the annotation files cover, by audio file. They may overlap."""
    covered: dict[str, list[Interval]] = defaultdict(list)
    for source in sources:
        # Reviewing single calls gives no information about the time between them.
        if source.format_name == "corrections":
            continue
        annotations_by_file = group_timed_spans_by_file(source.annotations)
        if source.empty_recording_path in origins.recordings_by_file:
            annotations_by_file[str(source.empty_recording_path)] = []
        for file, annotations in annotations_by_file.items():
            duration_seconds = origins.recordings_by_file[file].duration_seconds
            covered[file] += _compute_covered_intervals(annotations, duration_seconds, coverage)
    return covered


def _compute_covered_intervals(
    annotations: Sequence[Annotation], duration_seconds: float, coverage: LabelCoverage
) -> list[Interval]:
    """Return the intervals that one annotation file covers in one recording."""
    if coverage is LabelCoverage.PARTIAL or not (annotations or coverage is LabelCoverage.WHOLE):
        return []
    if coverage is LabelCoverage.WHOLE:
        bounds = 0.0, duration_seconds
    else:
        bounds = (
            min(annotation.interval[0] for annotation in annotations),
            min(max(annotation.interval[1] for annotation in annotations), duration_seconds),
        )
    marked = _pair_markers(annotations, AnnotationKind.START, AnnotationKind.STOP, bounds)
    skipped = _pair_markers(annotations, AnnotationKind.SKIP_ON, AnnotationKind.SKIP_OFF, bounds)
    return subtract_intervals(list(marked) or [bounds], skipped)


def _combine_file_intervals(
    covered: Sequence[Interval], annotations: Sequence[Annotation], excluded: Iterable[Interval]
) -> list[Interval]:
    """Return one file's labelled intervals.

    They consist of `covered` and the known background, minus `excluded` and the unsure
    annotations, plus the calls.
    """
    calls = [row for row in annotations if row.kind is AnnotationKind.CALL]
    # Background on one channel does not rule out a call on another.
    call_channels = {call.channel or 1 for call in calls}
    background = [
        row.interval
        for row in annotations
        if row.kind in (AnnotationKind.BACKGROUND, AnnotationKind.CHECKED)
        and (not row.channel or call_channels <= {row.channel})
    ]
    unsure = [
        _pad_point_marker(row.interval) for row in annotations if row.kind is AnnotationKind.UNSURE
    ]
    reliable = subtract_intervals([*covered, *background], [*unsure, *excluded])
    return merge_intervals([*reliable, *(call.interval for call in calls)])


def _estimate_unreadable_intervals(span: Span, max_call_seconds: float) -> list[Interval]:
    """Return where the call of an unreadable row may be. With no valid time, that is anywhere."""
    valid_times = [
        time_s
        for time_s in (span.start_s, span.end_s)
        if time_s is not None and math.isfinite(time_s)
    ]
    if len(valid_times) == 2 and valid_times[0] < valid_times[1]:
        return [span.interval]
    margin_s = max(max_call_seconds, POINT_MARKER_MARGIN_SECONDS)
    return [(time_s - margin_s, time_s + margin_s) for time_s in valid_times] or [(0.0, math.inf)]


def _pad_point_marker(interval: Interval) -> Interval:
    """Add a margin to `interval` if it has no duration."""
    start_s, end_s = interval
    if end_s > start_s:
        return interval
    return start_s - POINT_MARKER_MARGIN_SECONDS, end_s + POINT_MARKER_MARGIN_SECONDS


def _pair_markers(
    annotations: Sequence[Annotation],
    opening_kind: AnnotationKind,
    closing_kind: AnnotationKind,
    bounds: Interval,
) -> Iterator[Interval]:
    """Yield the interval from each opening marker to the next closing marker.

    The start of `bounds` replaces a missing first marker, and its end a missing last one.
    """
    min_s, max_s = bounds
    markers = sorted(
        (row for row in annotations if row.kind in (opening_kind, closing_kind)),
        key=attrgetter("interval"),
    )
    start_s = min_s if markers and markers[0].kind is closing_kind else None
    for marker in markers:
        if marker.kind is opening_kind and start_s is None:
            start_s = marker.interval[0]
        elif marker.kind is closing_kind and start_s is not None:
            yield start_s, min(marker.interval[1], max_s)
            start_s = None
    if start_s is not None:
        yield start_s, max_s
