"""Augmented training batches for melnet."""

from collections.abc import Sequence

import numpy as np
import torch

from meercall.audio.samples import FloatArray
from meercall.dsp.mel import make_mel_filter_bank
from meercall_training.configs.melnet import MelnetConfig
from meercall_training.data.corpus import CallAudio
from meercall_training.methods import augmentation
from meercall_training.methods.augmentation import draw_uniform
from meercall_training.methods.front_end import compute_mel_power
from meercall_training.methods.melnet.network import MelGridLayout, compute_window_size
from meercall_training.settings import FitSettings


class MelnetBatchSampler:
    """Mel spectrograms of calls with random boundaries, warping, noise and recording conditions.

    All clips are stored in one waveform, so that one indexing operation gathers a batch's frames.
    The calls come first, then the background clips.
    """

    def __init__(
        self,
        calls: Sequence[CallAudio],
        background_clips: Sequence[FloatArray],
        fit_settings: FitSettings,
        layout: MelGridLayout,
        config: MelnetConfig,
    ) -> None:
        sample_rate, band_hz = fit_settings.sample_rate, fit_settings.band_hz
        self._config = config.augmentation
        self._layout = layout
        self._window_size = compute_window_size(sample_rate, config.input, band_hz[0])
        self._max_jitter_samples = round(self._config.boundary_jitter_seconds * sample_rate)
        self._call_count = len(calls)

        no_context = np.zeros(0, np.float32)
        clips = [
            *calls,
            *(CallAudio(samples, no_context, no_context) for samples in background_clips),
        ]
        padded_clips = [self._standardise_with_context(clip) for clip in clips]
        waveform = torch.from_numpy(np.concatenate(padded_clips))
        # Row i is a view of the frame that starts at sample i.
        self._frames = waveform.unfold(0, self._window_size, 1)
        padded_starts = torch.tensor([0, *map(len, padded_clips[:-1])]).cumsum(0)
        self._clip_starts = padded_starts + self._max_jitter_samples
        self._sample_counts = torch.tensor([len(clip.samples) for clip in clips]).float()
        self._positions = torch.linspace(0, 1, layout.column_count * layout.windows_per_column)

        warp_steps = np.linspace(-1, 1, self._config.pitch_warp_step_count)
        banks = [
            make_mel_filter_bank(sample_rate, self._window_size, band_hz, warp_factor=warp_factor)
            for warp_factor in np.exp(self._config.pitch_warp * warp_steps)
        ]
        self._warped_banks = torch.from_numpy(np.stack(banks))
        # The variance of noise in a band depends on how many independent values the band averages.
        unwarped_bank = self._warped_banks[len(banks) // 2]
        independent_bin_counts = 1 / (1.9 * unwarped_bank.square().sum(0))
        self._degrees_of_freedom = independent_bin_counts.clamp(min=1) * layout.windows_per_column

    def draw_batch(
        self, rows: torch.Tensor, negative_count: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Draw an augmented example of each call in `rows`.

        Args:
            rows: Indices of calls.
            negative_count: The number of examples at the end of the batch that are replaced by
                synthetic negatives or background clips. It must be positive.

        Returns:
            The mel power, of shape (batch_size, column_count, band_count), and the length of each
            example in samples, of shape (batch_size, 1).
        """
        config, degrees_of_freedom = self._config, self._degrees_of_freedom
        has_background_clips = len(self._sample_counts) > self._call_count
        power, sample_counts = self._draw_warped_spectrograms(rows)
        power = augmentation.replace_noise_floor(power, degrees_of_freedom, config)
        negatives = augmentation.synthesise_negatives(
            power[-negative_count:], degrees_of_freedom, config
        )
        if has_background_clips:
            is_background = augmentation.draw_bernoulli_mask(
                negative_count, config.background_negative_probability
            )
            negatives = torch.where(
                is_background, self._draw_background_spectrograms(negative_count), negatives
            )
        power[-negative_count:] = negatives
        noisy_power = power + augmentation.draw_additive_noise(power, degrees_of_freedom, config)
        if has_background_clips:
            noisy_power += augmentation.scale_background_clips(
                power, self._draw_background_spectrograms(len(power)), config
            )
        return augmentation.perturb_recording_conditions(noisy_power, config), sample_counts

    def _standardise_with_context(self, clip: CallAudio) -> FloatArray:
        """Standardise a clip with the adjacent audio that boundary jitter can reach.

        Missing context is filled with zeros, and one window of zeros follows.
        """
        margin = self._max_jitter_samples
        before, after = clip.context_before[-margin:], clip.context_after[:margin]
        centred = np.concatenate([before, clip.samples, after]) - clip.samples.mean()
        padding = margin - len(before), margin - len(after) + self._window_size
        return np.pad(centred / (clip.samples.std() + np.float32(1e-12)), padding)

    def _draw_warped_spectrograms(self, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return mel power and lengths after boundary jitter, trimming, and time and pitch warp."""
        config, batch_size = self._config, len(rows)
        # Lengths and offsets are in samples.
        length = self._sample_counts[rows, None]
        max_jitter = config.max_boundary_jitter_fraction * length
        max_jitter = max_jitter.clamp(max=self._max_jitter_samples)
        jitter = max_jitter * torch.rand(batch_size, 1).sqrt()
        max_trim = config.max_trim_fraction * length
        start = jitter * draw_uniform(batch_size, 1) + max_trim * torch.rand(batch_size, 1) ** 3
        end = length + jitter * draw_uniform(batch_size, 1)
        end = end - max_trim * torch.rand(batch_size, 1) ** 3
        angles = torch.pi * self._positions
        warp = (
            draw_uniform(batch_size, 1) * angles.sin()
            + 0.5 * draw_uniform(batch_size, 1) * (2 * angles).sin()
        )
        warped_positions = (self._positions + config.time_warp * warp).clamp(0, 1)
        offsets = start + warped_positions * (end - start - self._window_size).clamp(min=0)
        frames = self._frames[self._clip_starts[rows, None] + offsets.long()]
        banks = self._warped_banks[torch.randint(len(self._warped_banks), (batch_size,))]
        power = compute_mel_power(frames, banks).unflatten(1, self._layout)
        return power.mean(2) + 1e-12, (end - start).clamp(min=self._window_size)

    def _draw_background_spectrograms(self, clip_count: int) -> torch.Tensor:
        rows = torch.randint(self._call_count, len(self._sample_counts), (clip_count,))
        power, _ = self._draw_warped_spectrograms(rows)
        return power
