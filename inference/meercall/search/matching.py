"""The first pass of a search: template matching by normalised spectrogram cross-correlation."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from meercall.audio.audio_file import AudioFile
from meercall.audio.samples import FloatArray
from meercall.dsp.mel import MEL_BAND_COUNT
from meercall.dsp.noise_floor import compute_context_seconds, compute_normalised_spectrogram
from meercall.dsp.spectrogram import SpectrogramConfig, compute_band_frequencies
from meercall.errors import FileError
from meercall.jobs.blocks import generate_fixed_blocks, split_into_blocks
from meercall.jobs.inputs import Segment
from meercall.results.types import Result, SearchHit
from meercall.search.examples import QueryExample, SearchQuery
from meercall.search.patches import (
    VARIANCE_REGULARISER,
    add_margins,
    compute_log_levels,
    normalise_patch,
)

MAX_BLOCK_SECONDS = 90
MAX_BLOCK_SAMPLES = 4_000_000
MIN_COLUMNS_PER_CALL = 8  # a very short call has fewer, since a column has at least two frames
MAX_TEMPLATE_COUNT = 6  # for each query
TIME_STRETCH_FACTORS = (1, 0.75, 1.33)
TIME_STRETCH_PENALTY = 0.2  # times |ln(factor)|, which is subtracted from the correlation
BAND_SHIFTS = (-1, 0, 1)  # the frequency shifts of each template, in mel bands
SUPPRESSION_RADIUS_FRACTION = 0.6  # of a call's duration, for non-maximum suppression


class CorrelationTemplate(NamedTuple):
    """One example at one time stretch factor.

    Attributes:
        patches: Shape (shift_count, column_count, band_count). They are normalised and weighted,
            so that a dot product with log levels is the numerator of the correlation.
        duration_frames: The duration of the stretched call, without margins.
        penalty: The value to subtract from the correlation.
    """

    patches: FloatArray
    duration_frames: float
    penalty: float


@dataclass(frozen=True)
class TemplateSet:
    """The correlation templates of one query.

    Attributes:
        band_weights: The weight of each band in the correlation.
        frames_per_column: The number of spectrogram frames that are averaged into one column.
        peak_hz: The frequency of the band in which the examples have their highest SNR.
    """

    label: str
    band_weights: FloatArray
    frames_per_column: int
    templates: list[CorrelationTemplate]
    peak_hz: float

    @classmethod
    def from_query(cls, query: SearchQuery, config: SpectrogramConfig) -> TemplateSet:
        """Build templates from evenly spaced examples, with time stretching if there are few."""
        examples = query.examples[:: -(-len(query.examples) // MAX_TEMPLATE_COUNT)]
        median_frames = np.median([example.duration_frames for example in examples])
        max_frames_per_column = int(max(median_frames / MIN_COLUMNS_PER_CALL, 2))
        # With a whole number of columns per second, the columns of all blocks are aligned.
        frames_per_column = max(
            size for size in range(1, max_frames_per_column + 1) if config.frame_rate % size == 0
        )
        can_stretch = len(examples) * len(TIME_STRETCH_FACTORS) <= MAX_TEMPLATE_COUNT
        time_factors = TIME_STRETCH_FACTORS if can_stretch else TIME_STRETCH_FACTORS[:1]
        templates = [
            _build_template(example, time_factor, frames_per_column, query.band_weights)
            for example in examples
            for time_factor in time_factors
        ]
        peak_hz = float(compute_band_frequencies(config)[query.band_log_snr.argmax()])
        return cls(query.label, query.band_weights, frames_per_column, templates, peak_hz)

    def find_peaks(self, power_over_noise: FloatArray) -> tuple[np.ndarray, np.ndarray]:
        """Find the positive peaks of the best template's score, with non-maximum suppression.

        Args:
            power_over_noise: Shape (frame_count, band_count).

        Returns:
            The start and end of each match in frames, of shape (peak_count, 2), and its score.
        """
        frames_per_column = self.frames_per_column
        frame_count = len(power_over_noise) // frames_per_column * frames_per_column
        columns = power_over_noise[:frame_count].reshape(-1, frames_per_column, MEL_BAND_COUNT)
        mean_kernel = np.full(frames_per_column, 1 / frames_per_column, np.float32)
        levels = compute_log_levels(mean_kernel @ columns)
        template_scores = np.array(
            [
                self._correlate_template(levels, template) - template.penalty
                for template in self.templates
            ]
        )
        scores, best_templates = template_scores.max(axis=0), template_scores.argmax(axis=0)
        durations = np.array([template.duration_frames for template in self.templates])
        radius = max(int(SUPPRESSION_RADIUS_FRACTION * np.median(durations) / frames_per_column), 1)
        windows = sliding_window_view(np.pad(scores, radius), 2 * radius + 1)
        candidates = np.flatnonzero((scores >= np.roll(scores, 1)) & (scores > 0))
        peaks = candidates[windows[candidates].argmax(axis=1) == radius]
        peak_templates = best_templates[peaks]
        # A template of odd width is centred on the middle of a column, and not on its start.
        is_odd_width = np.array([template.patches.shape[1] % 2 for template in self.templates])
        centres = (peaks + is_odd_width[peak_templates] / 2) * frames_per_column - 0.5
        return centres[:, None] + durations[peak_templates, None] * [-0.5, 0.5], scores[peaks]

    def _correlate_template(self, levels: FloatArray, template: CorrelationTemplate) -> np.ndarray:
        """Return the correlation with `template` centred on each column, at its best band shift."""
        shift_count, width, _ = template.patches.shape
        padding = (width // 2, width - width // 2 - 1), (0, 0)
        padded = np.pad(levels, padding, constant_values=np.log(2))  # the log level of mean noise
        products = template.patches.reshape(-1, MEL_BAND_COUNT) @ padded.T
        products = products.reshape(shift_count, width, -1)
        dot_products = sum(products[:, i, i : i + len(levels)] for i in range(width))
        mean, mean_square = (
            np.convolve(values @ self.band_weights, np.full(width, 1 / width), "valid")
            for values in (padded, padded * padded)
        )
        standard_deviations = np.sqrt(mean_square - mean * mean + VARIANCE_REGULARISER)
        return np.max(dot_products, axis=0) / standard_deviations


def _build_template(
    example: QueryExample, time_factor: float, frames_per_column: int, band_weights: FloatArray
) -> CorrelationTemplate:
    """Build the template of `example`, with its duration multiplied by `time_factor`."""
    start, end = add_margins(example.start_frame, example.end_frame)
    patch = example.compute_patch(max(round((end - start) * time_factor / frames_per_column), 2))
    shifted_patches = (
        patch[:, (np.arange(MEL_BAND_COUNT) - shift).clip(0, MEL_BAND_COUNT - 1)]
        for shift in BAND_SHIFTS
    )
    unit_patches = np.array([normalise_patch(shifted, band_weights) for shifted in shifted_patches])
    unit_patches /= np.linalg.norm(unit_patches, axis=(1, 2), keepdims=True) + 1e-9
    return CorrelationTemplate(
        patches=(unit_patches * np.sqrt(band_weights / len(patch))).astype(np.float32),
        duration_frames=example.duration_frames * time_factor,
        penalty=TIME_STRETCH_PENALTY * abs(math.log(time_factor)),
    )


@dataclass(frozen=True)
class TemplateMatcher:
    """The `SegmentTask` of the first pass, which gives the best hits that start in each block.

    Attributes:
        template_sets: One for each query.
        max_candidate_count: The maximum number of hits for each query, channel and block.
        base_directory: The base of relative paths, since a worker's working directory may differ.
    """

    config: SpectrogramConfig
    template_sets: list[TemplateSet]
    max_candidate_count: int
    base_directory: str = field(default_factory=os.getcwd)
    batch_size = 1

    @cached_property
    def margin_seconds(self) -> int:
        """The audio to read on each side of a block, so that its boundaries affect no hit."""
        max_duration_frames = max(
            template.duration_frames
            for template_set in self.template_sets
            for template in template_set.templates
        )
        return math.ceil(
            compute_context_seconds(self.config) + 2 * max_duration_frames / self.config.frame_rate
        )

    @property
    def block_seconds(self) -> int:
        return min(MAX_BLOCK_SECONDS, MAX_BLOCK_SAMPLES // self.config.sample_rate)

    def split_recording(self, recording: Segment) -> Iterator[Segment]:
        return split_into_blocks(recording, self._generate_blocks, self.base_directory)

    def __call__(self, segments: Sequence[Segment]) -> list[list[Result]]:
        return [self._search_block(block) for block in segments]

    def make_error_result(self, segment: Segment, reason: str) -> Result:
        return segment.make_error_result(reason, model_name="")

    def _generate_blocks(
        self, recording: Segment, duration_seconds: float, source_rate: int
    ) -> Iterator[Segment]:
        """Yield the blocks, or one error segment if all queries are above the Nyquist frequency."""
        min_peak_hz = min(template_set.peak_hz for template_set in self.template_sets)
        if source_rate / 2 < min_peak_hz:
            error_message = (
                f"has no sound above {source_rate / 2000:g} kHz (half of its sample rate), "
                f"but the examples are at {min_peak_hz / 1000:.3g} kHz"
            )
            yield replace(recording, error_message=error_message)
        else:
            yield from generate_fixed_blocks(recording, duration_seconds, self.block_seconds)

    def _search_block(self, block: Segment) -> list[Result]:
        if block.error_message:
            return [self.make_error_result(block, block.error_message)]
        start_s, end_s = block.interval
        sample_rate, frame_rate = self.config.sample_rate, self.config.frame_rate
        read_start_s = max(start_s - self.margin_seconds, 0)
        try:
            with AudioFile(os.path.join(self.base_directory, block.file)) as audio:
                # This raises if the file has been truncated since it was split into blocks.
                audio.resolve_interval(start_s, end_s)
                channel_indices = audio.get_channel_indices(block.channel)
                samples = audio.read_resampled(
                    channel_indices, read_start_s, end_s + self.margin_seconds, sample_rate
                )
        except FileError as error:
            return [self.make_error_result(block, error.reason)]
        min_frames = max(template_set.frames_per_column for template_set in self.template_sets)
        if len(samples) * frame_rate < sample_rate * min_frames:  # shorter than one column
            return []
        hits: list[Result] = []
        for channel_index, channel_samples in zip(channel_indices, samples.T, strict=True):
            spectrogram = compute_normalised_spectrogram(channel_samples, self.config)
            for template_set in self.template_sets:
                frame_bounds, scores = template_set.find_peaks(spectrogram.power_over_noise)
                intervals = read_start_s + frame_bounds / frame_rate
                intervals = intervals.clip(0, audio.duration_seconds).round(4)
                in_block = np.flatnonzero((start_s <= intervals[:, 0]) & (intervals[:, 0] < end_s))
                best_indices = in_block[np.argsort(-scores[in_block])[: self.max_candidate_count]]
                hits += [
                    SearchHit(
                        block.file,
                        channel_index + 1,
                        hit_start_s,
                        hit_end_s,
                        template_set.label,
                        status="ok",
                        similarity=round(score, 4),
                    )
                    for (hit_start_s, hit_end_s), score in zip(
                        intervals[best_indices].tolist(), scores[best_indices].tolist(), strict=True
                    )
                    if (hit_end_s - hit_start_s) * frame_rate > 1
                ]
        return hits
