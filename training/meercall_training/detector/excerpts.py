"""Split labelled recordings into cells, and read each as a noise-normalised spectrogram."""

import logging
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from meercall.annotations.dataset import Dataset
from meercall.audio.audio_file import AudioFile
from meercall.audio.samples import FloatArray
from meercall.bundle.detection_config import DurationLimits
from meercall.dsp.noise_floor import (
    MEAN_NORMALISED_NOISE_POWER,
    compute_context_seconds,
    compute_normalised_spectrogram,
)
from meercall.dsp.spectrogram import SpectrogramConfig
from meercall.errors import FileError
from meercall.intervals import Interval, find_overlapping_intervals, subtract_intervals
from meercall.span import Call, group_timed_spans_by_file

logger = logging.getLogger(__name__)

CELL_SECONDS = 15
BACKGROUND_CELL_FRACTION = 0.25  # the total sampling weight of the cells without calls


@dataclass(frozen=True)
class RecordingCell:
    """`CELL_SECONDS` of one channel, on a fixed grid. Times are relative to the recording's start.

    Attributes:
        calls: The calls that overlap the cell or its margins.
        labelled_intervals: The intervals in and around the cell in which all calls are labelled.
        held_out_intervals: The intervals of the file whose audio must not be used.
    """

    file: str
    channel: int
    start_s: int
    calls: Sequence[Call]
    labelled_intervals: list[Interval]
    held_out_intervals: list[Interval]


@dataclass(frozen=True)
class SpectrogramExcerpt:
    """The spectrogram of a cell and its margins. Times are relative to the first frame.

    Attributes:
        power_over_noise: Shape (frame_count, band_count).
        calls: The calls that overlap the cell or its margins.
        labelled_intervals: The intervals in which all calls are labelled.
        cell_intervals: The part of `labelled_intervals` within the cell, without the margins.
    """

    file: str
    power_over_noise: FloatArray
    calls: list[Call]
    labelled_intervals: list[Interval]
    cell_intervals: list[Interval]
    frame_rate: int

    def make_frame_mask(self, intervals: Iterable[Interval]) -> np.ndarray:
        """Return a boolean mask of the frames within `intervals`."""
        return _make_interval_mask(intervals, len(self.power_over_noise), self.frame_rate)

    def pad_call_intervals(self, margin_seconds: float) -> list[Interval]:
        """Return each call's interval, extended by `margin_seconds` on both sides."""
        intervals = (call.interval for call in self.calls)
        return [(start - margin_seconds, end + margin_seconds) for start, end in intervals]

    @property
    def cell_calls(self) -> list[Call]:
        """The calls whose midpoint is in `cell_intervals`, so that each counts in one cell only."""
        return [
            call
            for call in self.calls
            if any(start <= sum(call.interval) / 2 < end for start, end in self.cell_intervals)
        ]


def split_into_cells(
    dataset: Dataset, durations: DurationLimits, channel: int | None
) -> Iterator[RecordingCell]:
    """Yield each cell that contains labelled time, for each channel that has calls.

    Args:
        dataset: The calls and the labelled intervals.
        durations: Its `max_seconds` sets the margin on each side of a cell.
        channel: The channel to use in files without calls. The default is the calls' most common.
    """
    margin_seconds = _get_margin_seconds(durations)
    calls_by_file = group_timed_spans_by_file(dataset.calls)
    most_common_channel = statistics.mode([call.channel for call in dataset.calls] or [None])
    default_channel = channel or most_common_channel or 1
    for file, labelled_intervals in dataset.labelled_intervals.items():
        calls_by_cell, intervals_by_cell = defaultdict(list), defaultdict(list)
        for call in calls_by_file[file]:
            for index in _get_cell_indices(call.interval, margin_seconds):
                calls_by_cell[index].append(call)
        for interval in labelled_intervals:
            for index in _get_cell_indices(interval, margin_seconds):
                intervals_by_cell[index].append(interval)
        labelled_cells = {
            index for interval in labelled_intervals for index in _get_cell_indices(interval, 0)
        }
        channels = {call.channel or 1 for call in calls_by_file[file]} or {default_channel}
        held_out_intervals = dataset.held_out_intervals.get(file, [])
        for index in sorted(labelled_cells):
            calls = calls_by_cell[index]
            for cell_channel in sorted(channels):
                # A call that is labelled on another channel may be audible on this one too.
                crosstalk = [call.interval for call in calls if (call.channel or 1) != cell_channel]
                yield RecordingCell(
                    file=file,
                    channel=cell_channel,
                    start_s=index * CELL_SECONDS,
                    calls=[call for call in calls if (call.channel or 1) == cell_channel],
                    labelled_intervals=subtract_intervals(intervals_by_cell[index], crosstalk),
                    held_out_intervals=held_out_intervals,
                )


def sample_cells(cells: Sequence[RecordingCell], max_count: int) -> list[RecordingCell]:
    """Return at most `max_count` cells in their original order, favouring rare classes.

    The sample is deterministic. Each call adds the inverse of its class's frequency to its cell's
    sampling weight.
    """
    if len(cells) <= max_count:
        return list(cells)
    class_counts = Counter(call.label for cell in cells for call in cell.calls)
    weights = np.array(
        [sum(1 / class_counts[call.label] for call in cell.calls) for cell in cells], float
    )
    is_background = weights == 0
    weights *= (1 - BACKGROUND_CELL_FRACTION) / max(weights.sum(), 1)
    weights[is_background] = BACKGROUND_CELL_FRACTION / max(is_background.sum(), 1)
    indices = np.random.default_rng(0).choice(
        len(cells), max_count, replace=False, p=weights / weights.sum()
    )
    return [cells[index] for index in sorted(indices.tolist())]


def read_excerpts(
    cells: Sequence[RecordingCell], config: SpectrogramConfig, durations: DurationLimits
) -> Iterator[SpectrogramExcerpt]:
    """Yield the excerpt of each cell. A cell that cannot be read is skipped with a warning."""
    for cell in cells:
        try:
            yield _read_excerpt(cell, config, durations)
        except FileError as error:
            logger.warning("detector: skipped audio that cannot be read: %s", error)


def _get_margin_seconds(durations: DurationLimits) -> int:
    """Return the margin on each side of a cell, which can hold the longest call."""
    return math.ceil(durations.max_seconds)


def _get_cell_indices(interval: Interval, margin_seconds: float) -> range:
    """Return the indices of the cells that are within `margin_seconds` of `interval`."""
    start_s, end_s = interval
    return range(
        int(max(start_s - margin_seconds, 0) // CELL_SECONDS),
        math.ceil((end_s + margin_seconds) / CELL_SECONDS),
    )


def _read_excerpt(
    cell: RecordingCell, config: SpectrogramConfig, durations: DurationLimits
) -> SpectrogramExcerpt:
    margin_seconds = _get_margin_seconds(durations)
    start_s = max(cell.start_s - margin_seconds, 0)
    end_s = cell.start_s + CELL_SECONDS + margin_seconds
    # The noise floor estimate needs further audio on both sides of the excerpt.
    context_seconds = math.ceil(compute_context_seconds(config))
    read_start_s, read_end_s = max(start_s - context_seconds, 0), end_s + context_seconds
    with AudioFile(cell.file) as audio_file:
        channel_indices = audio_file.get_channel_indices(cell.channel)
        samples = audio_file.read_resampled(
            channel_indices, read_start_s, read_end_s, config.sample_rate
        )
    if not len(samples):
        raise FileError(cell.file, f"has no samples after {read_start_s} s")
    held_out_intervals = _make_relative_intervals(
        find_overlapping_intervals(cell.held_out_intervals, (read_start_s, read_end_s)),
        read_start_s,
    )
    power_over_noise = _compute_masked_spectrogram(samples[:, 0], held_out_intervals, config)
    start_frame = (start_s - read_start_s) * config.frame_rate
    stop_frame = (end_s - read_start_s) * config.frame_rate
    labelled_intervals = _make_relative_intervals(cell.labelled_intervals, start_s)
    cell_start_s = cell.start_s - start_s
    outside_cell = [(-math.inf, cell_start_s), (cell_start_s + CELL_SECONDS, math.inf)]
    return SpectrogramExcerpt(
        file=cell.file,
        power_over_noise=power_over_noise[start_frame:stop_frame].copy(),
        calls=[
            Call(
                call.file, None, call.interval[0] - start_s, call.interval[1] - start_s, call.label
            )
            for call in cell.calls
        ],
        labelled_intervals=labelled_intervals,
        cell_intervals=subtract_intervals(labelled_intervals, outside_cell),
        frame_rate=config.frame_rate,
    )


def _make_relative_intervals(intervals: Iterable[Interval], origin_s: float) -> list[Interval]:
    return [(start_s - origin_s, end_s - origin_s) for start_s, end_s in intervals]


def _compute_masked_spectrogram(
    samples: FloatArray, held_out_intervals: Sequence[Interval], config: SpectrogramConfig
) -> FloatArray:
    """Return the power over noise, with the frames of `held_out_intervals` at the noise floor.

    The held-out samples are first overwritten, in place, with the remaining samples, so that they
    cannot affect the noise floor estimate around them.
    """
    is_held_out = _make_interval_mask(held_out_intervals, len(samples), config.sample_rate)
    samples[is_held_out] = np.resize(samples[~is_held_out], is_held_out.sum())
    power_over_noise = compute_normalised_spectrogram(samples, config).power_over_noise
    frame_mask = _make_interval_mask(held_out_intervals, len(power_over_noise), config.frame_rate)
    power_over_noise[frame_mask] = MEAN_NORMALISED_NOISE_POWER
    return power_over_noise


def _make_interval_mask(intervals: Iterable[Interval], length: int, rate_hz: int) -> np.ndarray:
    """Return which of `length` samples or frames, taken at `rate_hz`, are within `intervals`."""
    mask = np.zeros(length, bool)
    for start_s, end_s in intervals:
        mask[max(math.ceil(start_s * rate_hz), 0) : max(math.ceil(end_s * rate_hz), 0)] = True
    return mask
