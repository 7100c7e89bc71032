"""Spans of audio, and the matching of spans that represent the same call."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from meercall.intervals import Interval, compute_iou

SAME_CALL_IOU_THRESHOLD = 0.5


@dataclass(frozen=True)
class Span:
    """An audio file, or an interval of it.

    Attributes:
        file: The path of the audio file.
        channel: The channel, counted from 1. None if it is not specified.
        start_s: The start time in seconds. None for the whole file.
        end_s: The end time in seconds. None for the whole file.
    """

    file: str
    channel: int | None = None
    start_s: float | None = None
    end_s: float | None = None

    @property
    def span(self) -> Span:
        """A plain `Span`, without the fields of a subclass."""
        return Span(self.file, self.channel, self.start_s, self.end_s)

    @property
    def interval(self) -> Interval:
        """The start and end times, or (0, 0) if the span has no times."""
        return self.start_s or 0.0, self.end_s or 0.0

    @property
    def seconds(self) -> float:
        """The duration, or 0 if the span has no times."""
        return (self.end_s or 0.0) - (self.start_s or 0.0)


@dataclass(frozen=True)
class Call(Span):
    """A span with a class label."""

    label: str = ""


def group_timed_spans_by_file[S: Span](spans: Iterable[S]) -> dict[str, list[S]]:
    """Group `spans` by file, omitting those without times. An absent file maps to []."""
    spans_by_file = defaultdict(list)
    for span in spans:
        if span.start_s is not None:
            spans_by_file[span.file].append(span)
    return spans_by_file


def match_one_to_one(candidate_pairs: Iterable[tuple[float, int, int]]) -> dict[int, int]:
    """Match indices greedily in descending order of IoU, using each index at most once.

    Args:
        candidate_pairs: (iou, i, j) tuples, as `find_matching_spans` yields them.

    Returns:
        The matched `j` for each matched `i`.
    """
    matches: dict[int, int] = {}
    matched_targets = set()
    for _, i, j in sorted(candidate_pairs, key=lambda pair: -pair[0]):
        if i not in matches and j not in matched_targets:
            matches[i] = j
            matched_targets.add(j)
    return matches


def find_matching_spans(
    queries: Sequence[Span], targets: Sequence[Span]
) -> Iterator[tuple[float, int, int]]:
    """Yield (iou, i, j) for each `queries[i]` and `targets[j]` that represent the same call.

    Such spans have the same file and channel, and an IoU of at least `SAME_CALL_IOU_THRESHOLD`.
    A span without a channel matches any channel.
    """
    sorted_starts = sorted((span.file, span.interval[0], j) for j, span in enumerate(targets))
    for i, query in enumerate(queries):
        start, end = query.interval
        # A target that starts more than one query duration earlier has an IoU below 0.5.
        start_index = bisect.bisect_left(sorted_starts, (query.file, 2 * start - end))
        stop_index = bisect.bisect_left(sorted_starts, (query.file, end))
        for *_, j in sorted_starts[start_index:stop_index]:
            iou = compute_iou(query.interval, targets[j].interval)
            if (
                iou >= SAME_CALL_IOU_THRESHOLD
                and len({query.channel, targets[j].channel} - {None}) < 2
            ):
                yield iou, i, j
