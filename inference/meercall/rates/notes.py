"""The notes that `summarise` prints: what was counted, what was skipped, and any warnings."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from meercall.errors import format_truncated_list
from meercall.rates.effort_bins import SECONDS_PER_HOUR
from meercall.rates.recordings import AnalysedRecording
from meercall.rates.tables import RateData

MAX_LISTED_RECORDING_COUNT = 3


def describe_counts(rate_data: RateData, modified_tables: Mapping[Path, int]) -> Iterator[str]:
    """Yield notes on the counted calls, the skipped rows and the precision of each class.

    Args:
        rate_data: The effort and the counts.
        modified_tables: The original number of detections, for each table that now has another.
    """
    counts = rate_data.counts
    call_count = sum(
        int(call_counts.sum())
        for sparse_counts in counts.bin_counts_by_group.values()
        for _, call_counts in sparse_counts
    )
    added_text = f" ({counts.added_call_count} added in review)" if counts.added_call_count else ""
    analysed_hours = rate_data.bins.analysed_seconds.sum() / SECONDS_PER_HOUR
    recording_count = len(rate_data.recordings)
    yield (
        f"{call_count} {'call' if call_count == 1 else 'calls'}{added_text} in "
        f"{analysed_hours:.2f} hours of analysed audio from "
        f"{recording_count} {'recording' if recording_count == 1 else 'recordings'}"
    )
    for description, count in counts.skipped_counts.most_common():
        if count:
            yield f"skipped {description}: {count}"
    for path, original_count in modified_tables.items():
        yield (
            f"warning: {path} has {counts.row_counts[path]} detections, but detect wrote "
            f"{original_count}. If the table was filtered or replaced, the rates are wrong"
        )
    if not rate_data.precision_estimates:
        return
    for model, label in sorted(counts.detection_counts):
        if sample_size := len(counts.sampled_detections.get((model, label), ())):
            precision, low, high = rate_data.precision_estimates[model, label]
            yield (
                f"precision of {label}: {precision:.2f} (95% confidence interval {low:.2f} to "
                f"{high:.2f}), from a random sample of {sample_size}"
            )
        else:
            yield f"precision of {label}: unknown, because no sampled detection was reviewed"


def describe_recordings(
    rate_data: RateData, all_recordings: Sequence[AnalysedRecording], timezone: str | None
) -> Iterator[str]:
    """Yield notes on unreadable and duplicate recordings, clock times and individuals.

    Args:
        rate_data: The effort and the counts.
        all_recordings: The distinct recordings, including those with no analysed audio.
        timezone: The value of `--timezone`.
    """
    paths_by_description = {
        "that could not be read completely": [
            f"{recording.path} ({recording.effort.error_message})"
            for recording in all_recordings
            if recording.effort.error_message
        ],
        "that were given twice and are counted once": [
            recording.path for recording in all_recordings if recording.duplicates
        ],
        "with no clock time": [
            recording.path for recording in rate_data.recordings if not recording.started_at
        ],
    }
    for description, paths in paths_by_description.items():
        if paths:
            listed_paths = format_truncated_list(paths, MAX_LISTED_RECORDING_COUNT)
            yield f"recordings {description} ({len(paths)}): {listed_paths}"

    start_times = [
        recording.started_at for recording in rate_data.recordings if recording.started_at
    ]
    utc_offsets = {start_time.utcoffset() for start_time in start_times}
    if None in utc_offsets and (timezone or len(utc_offsets) > 1):
        yield "start times that have no time zone were not converted"
    if not timezone and utc_offsets - {None}:
        zone_names = ", ".join(sorted({f"{start_time:%Z}" for start_time in start_times} - {""}))
        yield f"dates and hours use the recorders' clocks ({zone_names}); --timezone converts them"
    if not rate_data.individual_column:
        yield (
            "there is no column 'individual', so the confidence intervals may not include "
            "differences between animals; add it with --path or --recordings"
        )
