"""The statistics of `meercall inspect`: what was read, and what could bias a study."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from meercall.annotations.clips import read_clips
from meercall.annotations.dataset import Dataset
from meercall.annotations.types import Annotation, SkippedRow
from meercall.intervals import subtract_intervals, sum_durations
from meercall.span import group_timed_spans_by_file


def inspect_dataset(dataset: Dataset) -> tuple[list[Annotation], dict[str, Any]]:
    """Return the calls whose audio can be decoded, and the object of `inspect --json`."""
    calls, skipped_rows, notes = [], list(dataset.skipped_rows), list(dataset.notes)
    origins_by_digest = defaultdict(list)
    distinct_channel_call_count = 0
    for clip in read_clips(dataset.calls):
        if isinstance(clip, SkippedRow):
            skipped_rows.append(clip)
        else:
            calls.append(clip.annotation)
            origins_by_digest[clip.digest].append(clip.annotation.origin)
            distinct_channel_call_count += clip.has_distinct_channels
    if distinct_channel_call_count:
        notes.append(
            f"the channels differ in {distinct_channel_call_count} calls; choose one with --channel"
        )
    return calls, {
        "events": len(calls),
        "classes": _count_values(call.label for call in calls),
        "call_seconds": round(sum(map(dataset.get_duration_seconds, calls)), 4),
        "background_seconds": round(compute_background_seconds(dataset), 4),
        "files": len({call.file for call in calls}),
        "formats": dataset.formats,
        "sample_rates": _count_values(str(file.sample_rate) for file in dataset.files.values()),
        "individuals": _count_values(call.columns.get("individual", "") for call in calls),
        "recordings": _count_values(call.columns.get("recording", "") for call in calls),
        "single_source_classes": find_single_source_classes(calls),
        "duplicates": [origins for origins in origins_by_digest.values() if len(origins) > 1],
        "left_out": [row.to_dict() for row in skipped_rows],
        "notes": notes,
    }


def compute_background_seconds(dataset: Dataset) -> float:
    """Return the total labelled time that contains no call."""
    calls_by_file = group_timed_spans_by_file(dataset.calls)
    return sum(
        sum_durations(subtract_intervals(labelled, (call.interval for call in calls_by_file[file])))
        for file, labelled in dataset.labelled_intervals.items()
    )


def find_single_source_classes(calls: Iterable[Annotation]) -> dict[str, str]:
    """Find the classes whose calls all come from one individual or one recording.

    A model could learn that source instead of the class.

    Returns:
        The source by class, such as `{"sn": "individual M1"}`.
    """
    values_by_class_column: dict[tuple[str, str], set[str]] = defaultdict(set)
    for call in calls:
        for column in ("individual", "recording"):
            values_by_class_column[call.label, column].add(call.columns.get(column, ""))
    return {
        label: f"{column} {min(values)}"
        for (label, column), values in sorted(values_by_class_column.items())
        if len(values) == 1 and min(values)
    }


def _count_values(values: Iterable[str]) -> dict[str, int]:
    """Return the count of each non-empty value, sorted by value."""
    return dict(sorted(Counter(filter(None, values)).items()))
