"""Counting of the calls in each effort bin, with the user's corrections applied."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from meercall import limits
from meercall.annotations.formats.corrections import (
    SAMPLE_COLUMN,
    SAMPLE_WEIGHT_COLUMN,
    get_extra_cells,
)
from meercall.annotations.types import Annotation, AnnotationKind
from meercall.errors import FileError, MeercallError
from meercall.intervals import merge_intervals
from meercall.rates.corrections import (
    DetectionRow,
    ScopedCorrection,
    group_corrections_by_recording,
    match_corrections,
)
from meercall.rates.detections import DetectionGroup, read_detection_groups
from meercall.rates.effort_bins import EffortBins
from meercall.rates.recordings import AnalysedRecording, make_path_key
from meercall.storage.table_reader import DelimitedRow

# The keys of `CallCounts.skipped_counts`. In the notes, each follows the word "skipped".
SKIPPED_BY_STATUS = "detections with the status {}"
SKIPPED_DUPLICATES = "detections in a recording that was given twice"
SKIPPED_NOT_ACCEPTED = "detections in a checked interval that were not accepted"
SKIPPED_REJECTED = "detections that were removed or marked as not a call"
SKIPPED_OUTSIDE_EFFORT = "calls outside the analysed audio"
SKIPPED_UNLABELLED = "calls that were drawn in review and have no label"
SKIPPED_CORRECTIONS = "corrections for recordings that are not in these results"


class GroupKey(NamedTuple):
    """The key of a group of calls that are counted together.

    Attributes:
        label: The class.
        column_values: The values of the other `--by` columns that describe calls.
        is_reviewed: Whether the user confirmed or added the calls.
    """

    label: str
    column_values: tuple[str, ...]
    is_reviewed: bool


class SampledDetection(NamedTuple):
    """A reviewed detection from the random sample of `review --sample`.

    Attributes:
        weight: The inverse of its probability of being sampled.
        is_correct: Whether it is a call of the predicted class.
    """

    weight: float
    is_correct: bool


@dataclass
class CallCounts:
    """The calls in each effort bin, and the counts needed for precision and for the notes.

    Attributes:
        bin_counts_by_group: Sparse counts, as arrays of shape (2, n) that hold bin indices and
            their numbers of calls. A bin can occur in several arrays.
        skipped_counts: The number of rows that were not counted, by description.
        added_call_count: The number of counted calls that match no detection.
        detection_counts: The number of detections with the status `ok`, by (model, label).
        reviewed_counts: The number of those that were reviewed, by (model, label, is_correct).
        sampled_detections: The reviewed detections of the random sample, by (model, label).
        row_counts: The number of rows with a label, by results table.
    """

    bin_counts_by_group: dict[GroupKey, list[np.ndarray]] = field(
        default_factory=lambda: defaultdict(list)
    )
    skipped_counts: Counter[str] = field(default_factory=Counter)
    added_call_count: int = 0
    detection_counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    reviewed_counts: Counter[tuple[str, str, bool]] = field(default_factory=Counter)
    sampled_detections: dict[tuple[str, str], list[SampledDetection]] = field(
        default_factory=lambda: defaultdict(list)
    )
    row_counts: Counter[Path] = field(default_factory=Counter)


def check_row_count(row_count: int) -> None:
    """Raise `MeercallError` if a rate table of `row_count` rows would exceed the limit."""
    if row_count > limits.MAX_SUMMARY_ROW_COUNT:
        raise MeercallError(
            f"--by gives at least {row_count} rows, and the limit is "
            f"{limits.MAX_SUMMARY_ROW_COUNT}. Use fewer columns, or columns with fewer values"
        )


class CallCounter:
    """Counts the calls in results tables. Call `count_table` for each, then `finalise_counts`.

    Detections that overlap a correction are deferred, and are matched individually at the end.
    All others are counted as arrays.

    Args:
        recordings: The recordings that have analysed audio.
        bins: The effort bins of `recordings`.
        call_columns: The columns, other than `label`, by which calls are grouped.
        corrections: The corrections to apply.
    """

    def __init__(
        self,
        recordings: Sequence[AnalysedRecording],
        bins: EffortBins,
        call_columns: Sequence[str],
        corrections: Iterable[ScopedCorrection],
    ) -> None:
        self._recordings, self._bins, self._call_columns = recordings, bins, call_columns
        self._counts = CallCounts()
        self._corrections_by_recording, unmatched_count = group_corrections_by_recording(
            recordings, corrections
        )
        self._counts.skipped_counts[SKIPPED_CORRECTIONS] = unmatched_count
        # By recording: the alternating starts and ends of the intervals that corrections cover.
        self._correction_edges = {
            recording_index: np.ravel(merge_intervals(row.interval for row in rows))
            for recording_index, rows in self._corrections_by_recording.items()
        }
        self._deferred_detections: dict[int, list[DetectionRow]] = defaultdict(list)
        self._pending_bin_indices: dict[GroupKey, list[np.ndarray]] = defaultdict(list)

    def count_table(
        self, results_path: Path, unanalysed_recordings: Sequence[AnalysedRecording]
    ) -> None:
        """Count a table's detections, except in duplicates and in `unanalysed_recordings`.

        Raises:
            FileError: The table has rows for a recording or a model that has no effort.
        """
        table_directory = results_path.resolve().parent
        recording_index_by_key = {
            path_key: recording_index
            for recording_index, recording in enumerate(self._recordings)
            if recording.results_path == results_path
            for path_key in recording.path_keys
        }
        skip_reason_by_key = {
            path_key: SKIPPED_OUTSIDE_EFFORT
            for recording in unanalysed_recordings
            for path_key in recording.path_keys
        } | {
            path_key: SKIPPED_DUPLICATES
            for recording in self._recordings
            for duplicate in recording.duplicates
            for path_key in duplicate.path_keys
        }
        for chunk in read_detection_groups(str(results_path), self._call_columns):
            for detections in chunk:
                cells, row_count = detections.cells, len(detections.start_s)
                if cells["status"] != "unfamiliar":
                    self._counts.row_counts[results_path] += row_count
                path_key = make_path_key(table_directory, cells["file"])
                index = recording_index_by_key.get(path_key)
                if index is not None and cells["model"] == self._recordings[index].model_name:
                    self._count_or_defer(index, detections)
                elif index is None and path_key in skip_reason_by_key:
                    self._counts.skipped_counts[skip_reason_by_key[path_key]] += row_count
                else:
                    raise FileError(
                        results_path,
                        f"has rows for {cells['file']} from the model {cells['model']}, but its "
                        ".effort.json file has no analysed audio for them. Give summarise each "
                        "table as detect wrote it, and do not join tables",
                    )
            self._flush_pending()

    def finalise_counts(self) -> CallCounts:
        """Apply the corrections to the deferred detections, and return all counts."""
        for recording_index, corrections in self._corrections_by_recording.items():
            detections = self._deferred_detections[recording_index]
            self._apply_corrections(recording_index, corrections, detections)
        self._flush_pending()
        return self._counts

    def _count_or_defer(self, recording_index: int, detections: DetectionGroup) -> None:
        """Defer the detections that overlap a correction, and count the remainder."""
        cells, start_s, end_s = detections
        if (edges := self._correction_edges.get(recording_index)) is not None:
            start_indices, end_indices = edges.searchsorted(start_s), edges.searchsorted(end_s)
            # A detection overlaps if it crosses an edge, or starts after an odd number of edges.
            is_deferred = (start_indices != end_indices) | (start_indices % 2 == 1)
            results_path = self._recordings[recording_index].results_path
            channel = DelimitedRow(str(results_path), 0, cells).parse_channel()
            intervals = zip(start_s[is_deferred].tolist(), end_s[is_deferred].tolist(), strict=True)
            self._deferred_detections[recording_index] += [
                DetectionRow("", channel, *interval, cells["label"], cells)
                for interval in intervals
            ]
            start_s = start_s[~is_deferred]
        self._count_unreviewed(recording_index, cells, start_s)

    def _count_unreviewed(
        self, recording_index: int, cells: Mapping[str, str], start_s: np.ndarray
    ) -> None:
        if cells["status"] == "ok":
            call_count = self._add_calls(recording_index, cells, start_s, is_reviewed=False)
            self._counts.detection_counts[cells["model"], cells["label"]] += call_count
        else:
            self._counts.skipped_counts[SKIPPED_BY_STATUS.format(cells["status"])] += len(start_s)

    def _apply_corrections(
        self,
        recording_index: int,
        corrections: Sequence[Annotation],
        detections: Sequence[DetectionRow],
    ) -> None:
        """Count one recording's deferred `detections`, and the calls that were added in review."""
        outcomes, added_calls = match_corrections(detections, corrections)
        for detection, (correction, is_reviewed, is_correct) in zip(
            detections, outcomes, strict=True
        ):
            cells = detection.cells
            if not is_reviewed:
                self._count_unreviewed(recording_index, cells, np.array([detection.start_s]))
                continue
            if cells["status"] == "ok":
                self._record_review(cells, correction, is_correct)
            if correction is None:
                self._counts.skipped_counts[SKIPPED_NOT_ACCEPTED] += 1
            elif correction.kind is AnnotationKind.CALL:
                self._count_reviewed_call(recording_index, cells, correction)
            else:
                self._counts.skipped_counts[SKIPPED_REJECTED] += 1
        self._counts.added_call_count += sum(
            self._count_reviewed_call(recording_index, {}, call) for call in added_calls
        )

    def _record_review(
        self, cells: Mapping[str, str], correction: Annotation | None, is_correct: bool
    ) -> None:
        """Record whether a reviewed `ok` detection was correct, for the estimate of precision."""
        class_key = cells["model"], cells["label"]
        self._counts.detection_counts[class_key] += 1
        self._counts.reviewed_counts[*class_key, is_correct] += 1
        if correction and correction.columns.get(SAMPLE_COLUMN) == cells["model"]:
            row = DelimitedRow(correction.origin, 0, dict(correction.columns))
            # The parser for times accepts any non-negative number that a spreadsheet has saved.
            weight = row.parse_seconds(SAMPLE_WEIGHT_COLUMN)
            self._counts.sampled_detections[class_key].append(SampledDetection(weight, is_correct))

    def _count_reviewed_call(
        self, recording_index: int, detection_cells: Mapping[str, str], call: Annotation
    ) -> int:
        """Count `call`, whose values override `detection_cells`. Return 1, or 0 if skipped."""
        if not call.label:
            self._counts.skipped_counts[SKIPPED_UNLABELLED] += 1
            return 0
        cells = {
            **detection_cells,
            **get_extra_cells(call.columns),
            "label": call.label,
            "status": "ok",
            "channel": str(call.channel or 1),
        }
        start_s = np.array([call.interval[0]])
        return self._add_calls(recording_index, cells, start_s, is_reviewed=True)

    def _add_calls(
        self,
        recording_index: int,
        cells: Mapping[str, str],
        start_s: np.ndarray,
        *,
        is_reviewed: bool,
    ) -> int:
        """Add each call to the bin of its onset. Return how many are in the analysed audio."""
        bin_indices = self._bins.find_bin_indices(recording_index, start_s)
        valid_indices = bin_indices[bin_indices >= 0]
        column_values = tuple(cells.get(name, "") for name in self._call_columns)
        group = GroupKey(cells["label"], column_values, is_reviewed)
        self._pending_bin_indices[group].append(valid_indices)
        self._counts.skipped_counts[SKIPPED_OUTSIDE_EFFORT] += len(bin_indices) - len(valid_indices)
        return len(valid_indices)

    def _flush_pending(self) -> None:
        """Reduce one bin index for each call to one count for each bin, to limit memory use."""
        for group, index_arrays in self._pending_bin_indices.items():
            sparse_counts = np.unique(np.concatenate(index_arrays), return_counts=True)
            self._counts.bin_counts_by_group[group].append(np.array(sparse_counts, np.int32))
        self._pending_bin_indices.clear()
        check_row_count(len(self._counts.bin_counts_by_group))
