"""Group the calls that must stay in the same cross-validation fold.

Calls are linked by a column's value, by their recording or by shared audio. The groups are the
connected components of those links.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from meercall.annotations.types import Annotation
from meercall.audio.origins import OVERLAP_TOLERANCE_SECONDS, OriginIndex
from meercall.errors import MeercallError
from meercall.storage.table_reader import normalise_column_name
from meercall_training.data.corpus import CallCorpus

type GroupLinks = Iterable[tuple[int, Hashable]]  # (row, key); rows with equal keys are linked


@dataclass(frozen=True)
class CallGrouping:
    """A partition of the calls into groups.

    Attributes:
        column: The column that defines the groups, or None if only shared audio links calls.
        groups: Each call's group index.
    """

    column: str | None
    groups: np.ndarray


def generate_groupings(corpus: CallCorpus, column: str | None = None) -> Iterator[CallGrouping]:
    """Yield the groupings with two or more groups, strictest first, and then the ungrouped one.

    The candidates are: by `column` and recording together, by recording (unless `column` was
    given), and by `column` alone. In every grouping, calls that share audio are in one group.

    Args:
        corpus: The calls.
        column: The value of `--group`. The default is `individual`.

    Raises:
        MeercallError: No call has a value in `column`.
    """
    calls, origins = corpus.calls, corpus.dataset.origins
    if column and not any(call.columns.get(normalise_column_name(column)) for call in calls):
        raise corpus.create_missing_column_error("--group", column)
    column_name = normalise_column_name(column or "individual")
    audio_links = [*enumerate(corpus.digests)], [*_link_by_overlap(calls, origins)]
    recording_links = [*_link_by_column(calls, "recording")], [*_link_by_recording(calls, origins)]
    candidates = [(column_name, recording_links), ("recording", recording_links), (column_name, ())]
    for group_column, extra_links in candidates[::2] if column else candidates:
        column_links = [*_link_by_column(calls, group_column)]
        groups = _find_components(len(calls), column_links, *extra_links, *audio_links)
        has_several_values = len({value for _, value in column_links}) > 1
        # One group for each call is the same as no grouping, unless the user asked for it.
        is_meaningful = column or groups.max() + 1 < len(calls)
        if has_several_values and groups.max() > 0 and is_meaningful:
            yield CallGrouping(group_column, groups)
    yield CallGrouping(None, _find_components(len(calls), *audio_links))


def choose_grouping(
    corpus: CallCorpus, column: str | None, *, is_ungrouped_allowed: bool
) -> CallGrouping:
    """Return the strictest grouping in which two classes (or the only class) span several groups.

    Only such a class can be in both the training data and the held-out data of a fold.

    Args:
        corpus: The calls.
        column: The value of `--group`, if it was given.
        is_ungrouped_allowed: Whether to ignore groups that are confounded with the classes, rather
            than raise. It has no effect if `column` is given.

    Raises:
        MeercallError: `column` gives one group, or the groups are confounded with the classes.
    """
    *candidates, ungrouped = generate_groupings(corpus, column)
    labels = [call.label for call in corpus.calls]
    for grouping in candidates:
        group_counts = Counter(label for label, _ in set(zip(labels, grouping.groups, strict=True)))
        if sum(count > 1 for count in group_counts.values()) >= min(2, len(group_counts)):
            return grouping
    if column and not candidates:
        raise MeercallError(
            f"--group: column '{column}' puts all calls in one group, but cross-validation needs "
            "two or more groups"
        )
    if candidates and (column or not is_ungrouped_allowed):
        group_column = candidates[-1].column
        raise MeercallError(
            f"{', '.join(corpus.dataset.paths)}: fewer than two classes come from more than one "
            f"{group_column}, so a model could recognise the {group_column} instead of the class. "
            "Label more calls, choose another column with --group, or give a test set with --test"
        )
    return ungrouped


def _link_by_column(calls: Sequence[Annotation], column: str) -> GroupLinks:
    """Link the calls that have the same non-empty value in `column`, ignoring case."""
    values = (call.columns.get(column, "").casefold() for call in calls)
    return ((row, value) for row, value in enumerate(values) if value)


def _link_by_recording(calls: Sequence[Annotation], origins: OriginIndex) -> GroupLinks:
    """Link the calls that come from the same source recording.

    A `recording` column may divide a source recording into parts, but only if it names a part for
    every call of that recording. Such calls are not linked here.
    """
    links = [
        (row, origin.recording)
        for row, call in enumerate(calls)
        for origin in origins.origins_by_file[call.file]
    ]
    has_default_recording = [
        call.columns.get("recording", "") in ("", origins.get_source_recording(call))
        for call in calls
    ]
    undivided_recordings = {recording for row, recording in links if has_default_recording[row]}
    return ((row, recording) for row, recording in links if recording in undivided_recordings)


def _link_by_overlap(calls: Sequence[Annotation], origins: OriginIndex) -> GroupLinks:
    """Link the calls that may overlap in their source recording, by a sweep over sorted spans."""
    source_spans = sorted(
        (span.file, span.interval, row)
        for row, call in enumerate(calls)
        for span in origins.find_possible_source_spans(call)
    )
    cluster_index, cluster_end = 0, ("", 0.0)
    for recording, (start_s, end_s), row in source_spans:
        cluster_index += (recording, start_s + OVERLAP_TOLERANCE_SECONDS) >= cluster_end
        cluster_end = max(cluster_end, (recording, end_s))
        yield row, cluster_index


def _find_components(row_count: int, *link_sets: GroupLinks) -> np.ndarray:
    """Return each row's connected component. Keys are compared only within one set of links."""
    edges = []
    for links in link_sets:
        first_row_by_key: dict[Hashable, int] = {}
        edges += [(row, first_row_by_key.setdefault(key, row)) for row, key in links]
    graph = coo_array((np.ones(len(edges)), tuple(np.transpose(edges))), (row_count, row_count))
    return np.asarray(connected_components(graph, directed=False)[1])
