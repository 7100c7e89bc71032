"""The hyperparameters of melnet."""

import math
from dataclasses import dataclass, field

from meercall_training.configs.augmentation import AugmentationConfig
from meercall_training.configs.optimiser import OptimiserConfig
from meercall_training.configs.piecewise import PiecewiseLinear


@dataclass(frozen=True, kw_only=True)
class MelnetInputConfig:
    """melnet's input: a mel spectrogram with the same number of columns for every clip.

    Attributes:
        window_seconds: The length of the STFT window. It is longer for calls below
            `MIN_FREQUENCY_HZ`.
        max_window_size: The limit on that length at high sample rates, in samples.
        duration_quantile: The quantile of the training calls' durations that sets the layout.
        column_counts: Pairs of a duration in seconds and the number of columns for calls that are
            shorter than it.
        hop_fraction: The target distance between windows, as a fraction of the window.
        max_windows_per_column: The limit on the windows whose power a column averages.
        pause_threshold: The power at which a column shrinks to half its width, as a fraction of
            the strongest column's power.
        min_column_width: The width of a silent column, as a fraction of a full column's.
        interpolation_precision: The reciprocal width of the Gaussian kernel that resamples the
            columns, per column.
        power_floor: The offset before the logarithm, as a fraction of the mean power.
    """

    window_seconds: float = 0.016
    max_window_size: int = 512
    duration_quantile: float = 0.75
    column_counts: tuple[tuple[float, int], ...] = ((0.7, 24), (2.5, 48), (math.inf, 72))
    hop_fraction: float = 0.625
    max_windows_per_column: int = 16
    pause_threshold: float = 0.03
    min_column_width: float = 0.05
    interpolation_precision: float = 3**0.5
    power_floor: float = 1e-5


@dataclass(frozen=True, kw_only=True)
class MelnetNetworkConfig:
    """melnet's two heads: a CNN, and a linear layer on the input.

    Attributes:
        channel_counts: The output channels of each convolution block.
        strides: The stride of each block, in (bands, columns).
        dropout: The dropout probability before each head's output layer.
        linear_input_scale: The factor on the linear head's input.
    """

    channel_counts: tuple[int, ...] = (16, 32, 32, 48, 64)
    strides: tuple[tuple[int, int], ...] = ((2, 2), (1, 2), (2, 1), (1, 1), (2, 2))
    dropout: float = 0.5
    linear_input_scale: float = 0.15


@dataclass(frozen=True, kw_only=True)
class MelnetConfig:
    """The architecture and training of melnet.

    Attributes:
        batch_size: The examples in a batch, including the negatives.
        negatives_per_batch: The examples that are not calls. They train the OOD head.
        label_smoothing: The probability mass that the targets spread over all classes.
        step_count_by_call_count: Optimiser steps at a training effort of 1, by the number of
            training calls.
    """

    batch_size: int = 32
    negatives_per_batch: int = 4
    label_smoothing: float = 0.1
    step_count_by_call_count: PiecewiseLinear = field(
        default_factory=lambda: PiecewiseLinear((450, 2_000, 10_000), (600, 4_500, 30_000))
    )
    input: MelnetInputConfig = MelnetInputConfig()
    network: MelnetNetworkConfig = MelnetNetworkConfig()
    optimiser: OptimiserConfig = field(default_factory=lambda: OptimiserConfig(learning_rate=5e-3))
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)
