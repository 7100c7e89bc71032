"""The hyperparameters of the `texture` feature set."""

from dataclasses import dataclass, field

from meercall_training.configs.classifiers import KernelRidgeConfig


@dataclass(frozen=True, kw_only=True)
class TextureConfig:
    """Statistics of random filters on mel spectrograms, and kernel ridge regression on them.

    Attributes:
        window_ms: The STFT window of each spectrogram, in milliseconds, in ascending order.
        hop_ms: The hop of each spectrogram, in milliseconds.
        band_counts: The mel bands of each spectrogram. Each is a multiple of `zone_count`.
        max_sample_rate: Audio at a higher rate is treated as if it had this rate, in Hz.
        filter_count: The number of random two-dimensional filters.
        filter_size: Their height in bands, and their width in frames.
        filter_seed: The seed from which the filters are drawn.
        zone_count: The number of frequency ranges in which each filter's response is pooled.
        power_floor: The offset before each logarithm, as a fraction of the mean power.
        modulation_range_hz: The lowest and highest frequency of the modulation spectrum, which is
            computed from the first spectrogram.
        modulation_bin_count: The number of log-spaced frequencies within that range.
        modulation_zone_count: The number of frequency ranges that have a modulation spectrum.
        modulation_floor: The offset before its logarithm, as a relative amplitude.
        duration_weight: The number of features that repeat the log duration.
    """

    window_ms: tuple[int, ...] = (4, 12, 36)
    hop_ms: tuple[int, ...] = (2, 6, 9)
    band_counts: tuple[int, ...] = (24, 48, 96)
    max_sample_rate: int = 32_000
    filter_count: int = 32
    filter_size: int = 5
    filter_seed: int = 0
    zone_count: int = 8
    power_floor: float = 1e-4
    modulation_range_hz: tuple[float, float] = (3, 200)
    modulation_bin_count: int = 24
    modulation_zone_count: int = 4
    modulation_floor: float = 0.05
    duration_weight: int = 16
    kernel_ridge: KernelRidgeConfig = field(default_factory=KernelRidgeConfig)
