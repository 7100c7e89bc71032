"""melnet's architecture: a mel spectrogram of fixed size, with a CNN head and a linear head."""

import math
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from meercall.dsp.mel import MEL_BAND_COUNT, MIN_FREQUENCY_HZ, make_mel_filter_bank
from meercall_training.configs.melnet import MelnetInputConfig, MelnetNetworkConfig
from meercall_training.methods.front_end import FrameMelPower
from meercall_training.methods.torch_tools import build_conv_block

# Windows are gathered in blocks of this size. Gathering single samples costs as much as the DFT.
WINDOW_ALIGNMENT_SAMPLES = 8


class MelGridLayout(NamedTuple):
    """The time axis of melnet's input.

    Attributes:
        column_count: The number of time steps, which is the same for every clip.
        windows_per_column: The number of STFT windows whose power each column averages.
    """

    column_count: int
    windows_per_column: int


def compute_window_size(
    sample_rate: int, config: MelnetInputConfig, low_hz: float = MIN_FREQUENCY_HZ
) -> int:
    """Return the STFT window size, in samples, as a multiple of `WINDOW_ALIGNMENT_SAMPLES`.

    If `low_hz` is below `MIN_FREQUENCY_HZ`, the window is one period of `low_hz`.
    """
    if low_hz < MIN_FREQUENCY_HZ:
        return _round_to_alignment(sample_rate / low_hz)
    return min(config.max_window_size, _round_to_alignment(config.window_seconds * sample_rate))


def _round_to_alignment(sample_count: float) -> int:
    return WINDOW_ALIGNMENT_SAMPLES * round(sample_count / WINDOW_ALIGNMENT_SAMPLES)


def choose_grid_layout(
    sample_counts: np.ndarray, sample_rate: int, low_hz: float, config: MelnetInputConfig
) -> MelGridLayout:
    """Choose the layout from a quantile of the training calls' lengths, `sample_counts`."""
    reference_length = np.quantile(sample_counts, config.duration_quantile)
    column_count = next(
        count
        for max_seconds, count in config.column_counts
        if reference_length < max_seconds * sample_rate
    )
    hop_size = config.hop_fraction * compute_window_size(sample_rate, config, low_hz)
    windows_per_column = round(reference_length / (hop_size * column_count))
    return MelGridLayout(
        column_count, int(np.clip(windows_per_column, 1, config.max_windows_per_column))
    )


class MelGrid(nn.Module):
    """A mel spectrogram with a fixed number of evenly spaced windows, at a fixed cost per clip."""

    block_offsets: torch.Tensor
    positions: torch.Tensor

    def __init__(
        self,
        sample_rate: int,
        band_hz: tuple[float, float],
        layout: MelGridLayout,
        config: MelnetInputConfig,
    ) -> None:
        super().__init__()
        self._layout = layout
        window_size = compute_window_size(sample_rate, config, band_hz[0])
        # The scorer extends a clip only to the default window size, so a longer window needs more.
        default_window_size = compute_window_size(sample_rate, config)
        self._padding = window_size // 2 if window_size > default_window_size else 0
        self.mel_power = FrameMelPower(
            make_mel_filter_bank(sample_rate, window_size, band_hz), window_size=window_size
        )
        positions = torch.linspace(0, 1, math.prod(layout), dtype=torch.double)[:, None]
        self.register_buffer("positions", positions)
        blocks_per_window = window_size // WINDOW_ALIGNMENT_SAMPLES
        # The epsilon keeps an integer with a rounding error from being truncated to the one below.
        self.register_buffer(
            "block_offsets", torch.arange(blocks_per_window) - positions * blocks_per_window + 1e-6
        )

    def forward(self, waveform: torch.Tensor, sample_counts: torch.Tensor) -> torch.Tensor:
        """Compute the mel power of a batch of clips.

        Args:
            waveform: Shape (clip_count, max_sample_count), padded with zeros at the end.
            sample_counts: The length of each clip without padding. Shape (clip_count,).

        Returns:
            Shape (clip_count, column_count, band_count).
        """
        if self._padding:
            waveform = nn.functional.pad(waveform, (self._padding, self._padding))
            sample_counts = sample_counts + 2 * self._padding
        block_size = WINDOW_ALIGNMENT_SAMPLES
        blocks_per_row = waveform.shape[1] // block_size
        blocks = waveform[:, : blocks_per_row * block_size].reshape(-1, block_size)
        block_counts = sample_counts // block_size
        row_starts = blocks_per_row * torch.arange(waveform.shape[0])
        indices = (self.positions * block_counts.reshape(-1, 1, 1) + self.block_offsets).long()
        frames = blocks[indices + row_starts.reshape(-1, 1, 1)]
        power = self.mel_power(frames.reshape(-1, len(self.positions), self.mel_power.window_size))
        if self._layout.windows_per_column == 1:
            return power
        return power.reshape(-1, *self._layout, MEL_BAND_COUNT).mean(2)


def compress_pauses(power: torch.Tensor, config: MelnetInputConfig) -> torch.Tensor:
    """Warp time so that columns far below the peak power shrink.

    This aligns calls whose annotations include different amounts of silence. The input and the
    result have the shape (clip_count, column_count, band_count).
    """
    column_power = power.sqrt().mean(2, keepdim=True).square()
    threshold = config.pause_threshold * column_power.amax(1, keepdim=True)
    widths = column_power / (column_power + threshold) + config.min_column_width
    constants = _make_resampling_constants(int(power.shape[1]), config.interpolation_precision)
    cumulative_matrix, target_centres = map(torch.from_numpy, constants)
    source_centres = widths.transpose(1, 2) @ cumulative_matrix / widths.sum(1, keepdim=True)
    distances = source_centres - target_centres
    return torch.softmax((-distances * distances).clamp(min=-40), 2) @ power


@cache
def _make_resampling_constants(
    column_count: int, precision: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a matrix that maps relative column widths to centres, and evenly spaced centres.

    Both give positions in columns, multiplied by `precision`.
    """
    cumulative_matrix = (
        precision * column_count * (np.tri(column_count).T - np.eye(column_count) / 2)
    )
    target_centres = precision * (np.arange(column_count)[:, None] + 0.5)
    return cumulative_matrix.astype(np.float32), target_centres.astype(np.float32)


def compute_input_channels(power: torch.Tensor, config: MelnetInputConfig) -> torch.Tensor:
    """Convert mel power to the network's two gain-invariant input channels.

    The first is the log amplitude minus its overall mean. The second is the amplitude relative to
    its geometric mean in each band, which removes the stationary spectrum.

    Args:
        power: Shape (clip_count, column_count, band_count).
        config: The power floor and the parameters of `compress_pauses`.

    Returns:
        Shape (clip_count, 2, band_count, column_count).
    """
    power = compress_pauses(power + 1e-20, config).transpose(1, 2)[:, None]
    # Square-root compression gives the noise between the peaks less weight than a logarithm does.
    amplitude = (power + config.power_floor * power.mean((2, 3), keepdim=True)).sqrt()
    log_amplitude = amplitude.log()
    band_means = log_amplitude.mean(3, keepdim=True)
    contrast = amplitude / band_means.exp()
    centred_log_amplitude = log_amplitude - band_means.mean(2, keepdim=True)
    centred_contrast = contrast / contrast.mean((2, 3), keepdim=True) * 1.5 - 1.5
    return torch.cat([centred_log_amplitude, centred_contrast], 1)


class MelnetNetwork(nn.Module):
    """melnet's trainable layers: a CNN with a class head and an OOD head, and a linear head."""

    def __init__(self, class_count: int, column_count: int, config: MelnetNetworkConfig) -> None:
        super().__init__()
        self._config = config
        blocks = zip(pairwise((2, *config.channel_counts)), config.strides, strict=True)
        self.convolutions = nn.Sequential(
            *(build_conv_block(*channel_counts, stride) for channel_counts, stride in blocks)
        )
        band_count = math.ceil(MEL_BAND_COUNT / math.prod(stride[0] for stride in config.strides))
        feature_count = 2 * config.channel_counts[-1] * band_count
        self.convolution_head = nn.Linear(feature_count + 1, class_count)
        self.ood_head = nn.Linear(feature_count, 1)
        self.linear_head = nn.Linear(MEL_BAND_COUNT * column_count + 1, class_count)
        nn.init.zeros_(self.linear_head.weight)

    def forward(
        self, network_input: torch.Tensor, log_duration: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        """Run both classification heads, which are trained with separate losses.

        Args:
            network_input: The result of `compute_input_channels`.
            log_duration: The log of each clip's length over the typical length. Shape
                (clip_count, 1).

        Returns:
            The CNN head's logits, the linear head's logits, and the CNN's pooled features.
        """
        feature_maps = self.convolutions(network_input)
        # The maximum keeps brief events, which the mean over a long call would lose.
        features = torch.cat([feature_maps.mean(3), feature_maps.amax(3)], 1).flatten(1)
        downsampled_input = nn.functional.avg_pool2d(network_input, (1, 2)).flatten(1)
        linear_input = self._config.linear_input_scale * downsampled_input
        return (
            self.convolution_head(torch.cat([self._apply_dropout(features), log_duration], 1)),
            self.linear_head(torch.cat([self._apply_dropout(linear_input), log_duration], 1)),
            features,
        )

    def _apply_dropout(self, values: torch.Tensor) -> torch.Tensor:
        """Apply dropout with a uniform draw, which is faster on a CPU than `nn.Dropout`."""
        if not self.training:
            return values
        probability = self._config.dropout
        return values * torch.rand_like(values).gt_(probability).div_(1 - probability)


class Melnet(nn.Module):
    """The complete model that is exported, from waveforms to logits and embeddings."""

    def __init__(
        self,
        grid: MelGrid,
        network: MelnetNetwork,
        typical_sample_count: float,
        config: MelnetInputConfig,
    ) -> None:
        super().__init__()
        self._config = config
        self.grid, self.network, self.typical_sample_count = grid, network, typical_sample_count

    def forward(
        self, waveform: torch.Tensor, padding: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the logits and the embedding of each clip.

        Args:
            waveform: Shape (clip_count, max_sample_count), padded with zeros at the end.
            padding: The number of those zeros in each row. Shape (clip_count,).
        """
        sample_counts = waveform.shape[1] - padding
        network_input = compute_input_channels(self.grid(waveform, sample_counts), self._config)
        # In single precision, the last digit would depend on the clip's row in the batch.
        relative_duration = sample_counts[:, None].double() / self.typical_sample_count
        log_duration = torch.log(relative_duration).float()
        convolution_logits, linear_logits, features = self.network(network_input, log_duration)
        mean_spectrum = network_input[:, 0].mean(2)
        # This is near 0 for calls, with a small variance, so any other value adds much to the
        # Mahalanobis distance.
        ood_probability = torch.sigmoid(self.network.ood_head(features))
        embedding = torch.cat([features, mean_spectrum, log_duration, ood_probability], 1)
        # The linear head is better at a low SNR and with few labels, the CNN on new individuals.
        return convolution_logits + linear_logits, embedding
