"""Operations on time intervals, each a (start, end) pair in seconds."""

import bisect
from collections.abc import Iterable, Sequence

type Interval = tuple[float, float]


def merge_intervals(intervals: Iterable[Interval]) -> list[Interval]:
    """Return the union of `intervals` as sorted, disjoint, non-empty intervals."""
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif end > start:
            merged.append((start, end))
    return merged


def subtract_intervals(
    intervals: Iterable[Interval], excluded_intervals: Iterable[Interval]
) -> list[Interval]:
    """Return the parts of `intervals` outside `excluded_intervals`, sorted and disjoint."""
    remaining = []
    excluded_stack = merge_intervals(excluded_intervals)[::-1]  # the earliest is on top
    for start, end in merge_intervals(intervals):
        while excluded_stack and excluded_stack[-1][0] < end:
            excluded_start, excluded_end = excluded_stack[-1]
            remaining.append((start, excluded_start))
            start = max(start, excluded_end)
            if excluded_end > end:
                break
            excluded_stack.pop()
        remaining.append((start, end))
    return [(start, end) for start, end in remaining if end > start]


def sum_durations(intervals: Iterable[Interval]) -> float:
    """Return the sum of the durations in seconds. Overlapping time is counted repeatedly."""
    return sum(end - start for start, end in intervals)


def compute_iou(a: Interval, b: Interval) -> float:
    """Return the intersection over union (IoU) of two intervals, from 0 to 1."""
    intersection = min(a[1], b[1]) - max(a[0], b[0])
    return intersection / (max(a[1], b[1]) - min(a[0], b[0])) if intersection > 0 else 0.0


def find_overlapping_intervals(merged: Sequence[Interval], query: Interval) -> Sequence[Interval]:
    """Return the intervals of `merged`, which must be sorted and disjoint, that overlap `query`."""
    start_index = bisect.bisect(merged, query[0], key=lambda interval: interval[1])
    stop_index = bisect.bisect_left(merged, query[1], key=lambda interval: interval[0])
    return merged[start_index:stop_index]


def is_midpoint_within(interval: Interval, merged: Sequence[Interval]) -> bool:
    """Return whether the midpoint of `interval` is in the sorted, disjoint intervals `merged`."""
    midpoint = sum(interval) / 2
    index = bisect.bisect(merged, (midpoint, float("inf")))
    return index > 0 and midpoint <= merged[index - 1][1]
