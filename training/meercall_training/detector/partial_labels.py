"""Find unlabelled calls by template matching, so that they are not learned as background.

Annotators often label only a few calls of each type. The time between the labels then contains many
sounds that correlate with a labelled call as strongly as the labelled calls do with each other.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

from meercall.intervals import (
    Interval,
    find_overlapping_intervals,
    merge_intervals,
    subtract_intervals,
)
from meercall.span import Call
from meercall_training.configs.detector import PartialLabelConfig
from meercall_training.detector.excerpts import SpectrogramExcerpt


class UnlabelledCallMatcher:
    """Matches spectrogram patches to the labelled calls by normalised cross-correlation.

    A column is a time step of a patch, and is the mean of several frames.

    Args:
        excerpts: A sample of the training audio, whose calls become the templates.
        config: The size of the templates and the thresholds.

    Attributes:
        has_many_matches: Whether the sample's background has enough matches to conclude that the
            recordings are only partially labelled.
    """

    def __init__(self, excerpts: Sequence[SpectrogramExcerpt], config: PartialLabelConfig) -> None:
        self._column_count = config.template_column_count
        durations_seconds = [call.seconds for excerpt in excerpts for call in excerpt.calls]
        template_seconds = config.template_duration_factor * np.median(durations_seconds)
        template_frames = template_seconds * excerpts[0].frame_rate
        self._frames_per_column = max(round(template_frames / self._column_count), 1)
        long_call_seconds = float(np.quantile(durations_seconds, config.duration_quantile))
        self._radius_seconds = config.exclusion_radius_factor * long_call_seconds

        calls = [(excerpt, call) for excerpt in excerpts for call in excerpt.cell_calls]
        templates = [
            self._extract_patches(excerpt)[self._get_centre_column(excerpt, call)]
            for excerpt, call in calls[:: len(calls) // config.max_template_count + 1]
        ]
        self._templates = torch.stack(templates) if templates else torch.zeros(0, 0)
        self.has_many_matches = False
        if len(templates) > 2:
            correlations = self._templates @ self._templates.T
            neighbour_similarities = correlations.fill_diagonal_(-1).amax(1).numpy()
            median_similarity = np.median(neighbour_similarities)
            match_count = sum(
                len(self._find_background_matches(excerpt, median_similarity))
                for excerpt in excerpts
            )
            self.has_many_matches = match_count >= max(
                len(calls) / config.calls_per_match, config.min_match_count
            )
            low_similarity = np.quantile(neighbour_similarities, config.similarity_quantile)
            self._exclusion_threshold = low_similarity - config.similarity_margin

    def exclude_matches(self, excerpt: SpectrogramExcerpt) -> SpectrogramExcerpt:
        """Mark the background that matches a template as unlabelled, if `has_many_matches`."""
        if not self.has_many_matches:
            return excerpt
        excluded_intervals = subtract_intervals(
            self._find_matches(excerpt, self._exclusion_threshold),
            (call.interval for call in excerpt.calls),
        )
        return replace(
            excerpt,
            labelled_intervals=subtract_intervals(excerpt.labelled_intervals, excluded_intervals),
            cell_intervals=subtract_intervals(excerpt.cell_intervals, excluded_intervals),
        )

    def _find_background_matches(
        self, excerpt: SpectrogramExcerpt, min_similarity: float
    ) -> list[Interval]:
        """Return the matches whose midpoint is in the cell's background, away from every call."""
        background = subtract_intervals(
            excerpt.cell_intervals, excerpt.pad_call_intervals(self._radius_seconds)
        )
        return [
            match
            for match in self._find_matches(excerpt, min_similarity)
            if find_overlapping_intervals(background, (sum(match) / 2,) * 2)
        ]

    def _find_matches(self, excerpt: SpectrogramExcerpt, min_similarity: float) -> list[Interval]:
        """Return the merged intervals around the patches that match any template."""
        similarities = (self._extract_patches(excerpt) @ self._templates.T).amax(1).numpy()
        columns = np.flatnonzero(similarities >= min_similarity)
        times = columns * self._frames_per_column / excerpt.frame_rate
        return merge_intervals(
            (time - self._radius_seconds, time + self._radius_seconds) for time in times
        )

    def _extract_patches(self, excerpt: SpectrogramExcerpt) -> torch.Tensor:
        """Return the flattened log-spectrogram patch around each column, one patch in each row.

        The patches have zero mean and unit norm, so their dot products are Pearson correlations.
        """
        power = torch.from_numpy(excerpt.power_over_noise).T[None]
        column_power = functional.avg_pool1d(power, self._frames_per_column, ceil_mode=True)
        log_power = torch.log(column_power + 1)[0]
        padding = self._column_count // 2, self._column_count // 2 - 1
        patches = functional.pad(log_power, padding).unfold(1, self._column_count, 1)
        patches = patches.transpose(0, 1).flatten(1)
        return functional.normalize(patches - patches.mean(1, keepdim=True))

    def _get_centre_column(self, excerpt: SpectrogramExcerpt, call: Call) -> int:
        centre_frame = round(sum(call.interval) / 2 * excerpt.frame_rate)
        return min(centre_frame, len(excerpt.power_over_noise) - 1) // self._frames_per_column
