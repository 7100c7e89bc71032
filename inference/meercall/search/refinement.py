"""The second pass of a search: refined bounds, measurements and patches for the best hits."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from meercall.audio.audio_file import AudioFile
from meercall.audio.samples import FloatArray
from meercall.audio.timestamps import format_timestamp
from meercall.detection.events import find_runs
from meercall.detection.measurements import compute_measurements
from meercall.dsp.noise_floor import compute_normalised_spectrogram
from meercall.dsp.spectrogram import SpectrogramConfig
from meercall.errors import FileError
from meercall.jobs.inputs import Segment
from meercall.results.types import DetectionResult, EmbeddingResult, Result
from meercall.search.patches import (
    add_margins,
    compute_log_levels,
    normalise_patch,
    pool_into_columns,
)

PATCH_COLUMN_COUNT = 16
# The edges of a hit are measured only if its envelope reaches this value.
MIN_PEAK_POWER_OVER_NOISE = 6
# An edge is where the envelope falls to this fraction of its peak, or to the minimum if higher.
EDGE_PEAK_FRACTION = 0.1
MIN_EDGE_POWER_OVER_NOISE = 2
MEASURED_EDGE_WEIGHT = 0.5  # in the weighted mean of the measured edges and the template's bounds


@dataclass(frozen=True)
class MeasuredHit(EmbeddingResult, DetectionResult):
    """A hit with refined bounds and measurements. Its embedding is a flat spectrogram patch."""


@dataclass(frozen=True)
class HitRefiner:
    """The `SegmentTask` of the second pass, which gives one result for each hit of one query.

    Hits must be sorted by file, channel and time, so that adjacent hits can be read together.

    Attributes:
        band_log_snr: The query's SNR in each band, which weights the envelope.
        band_weights: The query's band weights, which normalise the patches.
        margin_seconds: The context to read on each side of a group of hits.
        block_seconds: The limit on the time between the first and the last start in a group.
        has_patches: Whether each result has its patch as its embedding.
        base_directory: The base of relative paths, since a worker's working directory may differ.
    """

    config: SpectrogramConfig
    band_log_snr: FloatArray
    band_weights: FloatArray
    margin_seconds: int
    block_seconds: int
    has_patches: bool
    base_directory: str = field(default_factory=os.getcwd)
    batch_size = 64

    def __call__(self, segments: Sequence[Segment]) -> list[list[Result]]:
        results = []
        for hits in self._group_adjacent_hits(segments):
            try:
                results += [[result] for result in self._refine_group(hits)]
            except FileError as error:
                results += [[self.make_error_result(hit, error.reason)] for hit in hits]
        return results

    def make_error_result(self, segment: Segment, reason: str) -> Result:
        return segment.make_error_result(reason, model_name="")

    def _group_adjacent_hits(self, hits: Sequence[Segment]) -> list[list[Segment]]:
        """Group consecutive hits on one channel whose margins overlap."""
        groups: list[list[Segment]] = []
        for hit in hits:
            group = groups[-1] if groups else [Segment("")]
            if (
                (hit.file, hit.channel) == (group[0].file, group[0].channel)
                and hit.interval[0] - group[-1].interval[1] < 2 * self.margin_seconds
                and hit.interval[0] - group[0].interval[0] < self.block_seconds
            ):
                group.append(hit)
            else:
                groups.append([hit])
        return groups

    def _refine_group(self, hits: list[Segment]) -> Iterator[Result]:
        config, intervals = self.config, np.array([hit.interval for hit in hits])
        read_start_s = max(math.floor(intervals.min()) - self.margin_seconds, 0)
        read_end_s = intervals.max() + self.margin_seconds
        with AudioFile(os.path.join(self.base_directory, hits[0].file)) as audio:
            channel_indices = audio.get_channel_indices(hits[0].channel)
            started_at = audio.started_at
            samples = audio.read_resampled(
                channel_indices, read_start_s, read_end_s, config.sample_rate
            )[:, 0]
        power_over_noise, pooled_power = compute_normalised_spectrogram(samples, config)
        envelope = power_over_noise @ (self.band_log_snr**2 / np.square(self.band_log_snr).sum())
        frame_bounds = [
            _refine_bounds(envelope, start, end)
            for start, end in (intervals - read_start_s) * config.frame_rate
        ]
        audio_seconds = len(samples) / config.sample_rate
        relative_intervals = (np.array(frame_bounds) / config.frame_rate).clip(0, audio_seconds)
        measurements = compute_measurements(samples, config, pooled_power, relative_intervals)
        refined_intervals = (read_start_s + relative_intervals).round(4).tolist()
        for hit, bounds, (start_s, end_s), hit_measurements in zip(
            hits, frame_bounds, refined_intervals, measurements, strict=True
        ):
            level_db, snr_db, low_hz, high_hz, peak_hz = hit_measurements
            embedding = None
            if self.has_patches:
                patch = compute_log_levels(
                    pool_into_columns(power_over_noise, *add_margins(*bounds), PATCH_COLUMN_COUNT)
                )
                embedding = normalise_patch(patch, self.band_weights).ravel().tolist()
            yield MeasuredHit(
                hit.file,
                hit.channel,
                start_s,
                end_s,
                status="ok",
                detail=audio.warning,
                time=format_timestamp(started_at, start_s),
                level_db=level_db,
                snr_db=snr_db,
                low_hz=low_hz,
                high_hz=high_hz,
                peak_hz=peak_hz,
                embedding=embedding,
            )


def _refine_bounds(envelope: FloatArray, start: float, end: float) -> tuple[float, float]:
    """Move the `start` and `end` frames of a hit towards the edges of the sound in `envelope`.

    The bounds of a hit whose peak is below `MIN_PEAK_POWER_OVER_NOISE` are unchanged.
    """
    duration = end - start
    window_start, window_stop = max(int(start - duration) - 4, 0), int(end + duration) + 4
    kernel_size = max(int(duration / 6), 3)
    kernel = np.full(kernel_size, 1 / kernel_size)
    smoothed = np.convolve(envelope[window_start:window_stop], kernel, "same")
    hit_frames = slice(int(start) - window_start, int(end) + 1 - window_start)
    if (peak := smoothed[hit_frames].max(initial=0)) < MIN_PEAK_POWER_OVER_NOISE:
        return start, end
    runs = find_runs(smoothed > max(EDGE_PEAK_FRACTION * peak, MIN_EDGE_POWER_OVER_NOISE))
    hit_runs = [run for run in runs if run[0] < hit_frames.stop and run[1] > hit_frames.start]
    edges = window_start - 0.5 + np.array([hit_runs[0][0], hit_runs[-1][1]])
    start, end = (1 - MEASURED_EDGE_WEIGHT) * np.array([start, end]) + MEASURED_EDGE_WEIGHT * edges
    return start, end
