"""Acoustic measurements of calls: level, signal-to-noise ratio (SNR) and frequency range."""

from functools import cache

import numpy as np

from meercall.audio.samples import FloatArray
from meercall.dsp.spectrogram import (
    POOL_FRAMES,
    SpectrogramConfig,
    compute_band_frequencies,
    make_window_and_filter_bank,
)
from meercall.dsp.stft import compute_interleaved_power, frame_signal

# The distances, in pools before and after a call, at which the noise is sampled.
NOISE_POOL_OFFSETS = np.array([1, 2, 3, 5, 8, 12, 17, 24])
# A frequency bin belongs to the call if its power over the noise reaches a threshold in this range.
# The threshold increases with the call's SNR, to exclude fluctuations of loud low-frequency noise.
POWER_OVER_NOISE_THRESHOLD_RANGE = (4, 10)
BAND_EDGE_QUANTILES = np.array([0.05, 0.95])  # of the call's power, at `low_hz` and `high_hz`
POWER_EPSILON = 1e-20


def compute_measurements(
    samples: FloatArray, config: SpectrogramConfig, pooled_power: FloatArray, intervals: np.ndarray
) -> list[list[float]]:
    """Measure each call, using spectral subtraction to separate it from the noise.

    Args:
        samples: Mono audio at `config.sample_rate`.
        config: The parameters of the spectrogram.
        pooled_power: The `pooled_power` of the normalised spectrogram of `samples`.
        intervals: Each call's start and end in seconds, of shape (call_count, 2).

    Returns:
        For each call: `level_db` (RMS, relative to full scale), `snr_db` (between `low_hz` and
        `high_hz`), `low_hz`, `high_hz` and `peak_hz`.
    """
    sample_rate = config.sample_rate
    bounds = np.rint(intervals * sample_rate).astype(int)
    variances = np.array(
        [_compute_variance(samples[start:stop]) for start, stop in bounds.tolist()]
    )
    power = _compute_call_spectra(samples, config, bounds)
    noise_power = _estimate_noise_spectra(pooled_power, config, intervals)
    power_over_noise = power / noise_power
    max_power_over_noise = power_over_noise.max(axis=1, keepdims=True)
    thresholds = np.clip(max_power_over_noise / 10, *POWER_OVER_NOISE_THRESHOLD_RANGE)
    is_call_bin = power_over_noise >= np.minimum(thresholds, max_power_over_noise)
    excess_power = power - noise_power
    call_power = np.maximum(excess_power, POWER_EPSILON) * is_call_bin
    cumulative_power = call_power.cumsum(axis=1)
    is_below_edge = (
        cumulative_power[:, :, None] < BAND_EDGE_QUANTILES * cumulative_power[:, -1:, None]
    )
    low_bins, high_bins = is_below_edge.sum(axis=1).T
    bins = np.arange(call_power.shape[1])
    is_in_band = (low_bins[:, None] <= bins) & (bins <= high_bins[:, None])
    snr = (excess_power * is_in_band).sum(axis=1) / (noise_power * is_in_band).sum(axis=1)
    values_db = 10 * np.log10([variances + POWER_EPSILON, np.maximum(snr, 0.01)])
    bin_positions = [low_bins - 0.5, high_bins + 0.5, _interpolate_peak_bins(call_power)]
    values_hz = np.clip(bin_positions, 0, bins[-1]) * sample_rate / 2 / bins[-1]
    return np.vstack([values_db.round(1), values_hz.round()]).T.tolist()


def _compute_variance(samples: FloatArray) -> float:
    centred = samples - samples.sum() / len(samples)
    return float(centred @ centred) / len(samples)


def _compute_call_spectra(
    samples: FloatArray, config: SpectrogramConfig, bounds: np.ndarray
) -> np.ndarray:
    """Estimate each call's power spectrum by Welch's method.

    Evenly spaced windows cover each call and overlap by at least half. A call that is shorter than
    one window is centred in it.

    Args:
        samples: Mono audio.
        config: The parameters of the spectrogram.
        bounds: Each call's [start, stop) in samples, of shape (call_count, 2).

    Returns:
        Shape (call_count, bin_count). Bins outside the mel filter bank are zero.
    """
    window, filter_bank = make_window_and_filter_bank(config)
    window_size = len(window)
    # The distance in samples from each call's first window to its last.
    extents = np.maximum(bounds[:, 1] - bounds[:, 0] - window_size, 0)
    window_counts = extents // (window_size // 2) + 2
    first_window_indices = window_counts.cumsum() - window_counts
    indices_in_call = np.arange(window_counts.sum()) - first_window_indices.repeat(window_counts)
    fractions = indices_in_call / (window_counts - 1).repeat(window_counts)
    first_starts = (bounds.sum(axis=1) - extents - window_size) // 2
    starts = first_starts.repeat(window_counts) + fractions * extents.repeat(window_counts)
    if len(samples) < window_size:
        samples = np.pad(samples, (0, window_size))
    frames = frame_signal(samples, window_size)
    power = compute_interleaved_power(frames[starts.astype(int).clip(0, len(frames) - 1)], window)
    sums = np.add.reduceat(power, first_window_indices)
    return (sums[:, ::2] + sums[:, 1::2]) / window_counts[:, None] * filter_bank[::2].any(axis=1)


def _estimate_noise_spectra(
    pooled_power: FloatArray, config: SpectrogramConfig, intervals: np.ndarray
) -> np.ndarray:
    """Estimate the noise at each call as the median of the nearby pools that contain no call.

    Returns:
        The power spectra, of shape (call_count, bin_count).
    """
    pool_count = len(pooled_power)
    first_pools, last_pools = (intervals.T * config.frame_rate / POOL_FRAMES).astype(int)
    onset_counts = np.bincount(first_pools, minlength=pool_count + 2)
    offset_counts = np.bincount(last_pools + 1, minlength=pool_count + 2)
    active_call_counts = (onset_counts - offset_counts).cumsum()[:pool_count]
    is_noise = (active_call_counts == 0) & ~np.isnan(pooled_power[:, 0])
    nearby_pools = np.hstack(
        [first_pools[:, None] - NOISE_POOL_OFFSETS, last_pools[:, None] + NOISE_POOL_OFFSETS]
    ).clip(0, pool_count - 1)
    noise_pool_counts = is_noise[nearby_pools].sum(axis=1)
    # In continuous song no pool is free of calls, and the minimum over all of them is used.
    is_usable = is_noise[nearby_pools] | (noise_pool_counts == 0)[:, None]
    usable_power = np.where(is_usable[:, :, None], pooled_power[nearby_pools], np.nan)
    band_power = np.sort(usable_power, axis=1)[range(len(intervals)), noise_pool_counts // 2]
    return np.nan_to_num(band_power) @ _make_band_to_bin_matrix(config) + POWER_EPSILON


@cache
def _make_band_to_bin_matrix(config: SpectrogramConfig) -> np.ndarray:
    """Return the (band_count, bin_count) matrix that interpolates mel power at the FFT bins."""
    window, filter_bank = make_window_and_filter_bank(config)
    bins_hz = np.fft.rfftfreq(len(window), 1 / config.sample_rate)
    bands_hz = compute_band_frequencies(config)
    # The weights of the lowest bands sum to less than 1, because the bins at DC are zeroed.
    band_gains = np.maximum(filter_bank[::2].sum(axis=0), 0.1)
    rows = [np.interp(bins_hz, bands_hz, row) for row in np.diag(1 / band_gains)]
    return np.array(rows, np.float32)


def _interpolate_peak_bins(power: np.ndarray) -> np.ndarray:
    """Return each spectrum's peak in bins: the centroid of the strongest bin and its neighbours."""
    peak_bins = (power.argmax(axis=1)[:, None] + np.arange(-1, 2)).clip(0, power.shape[1] - 1)
    weights = np.take_along_axis(power, peak_bins, axis=1)
    return (peak_bins * weights).sum(axis=1) / weights.sum(axis=1)
