"""Noise normalisation: mel power as a multiple of the local noise floor.

Bundles depend on these numbers, so changing them changes the bundle format.
"""

from typing import NamedTuple

import numpy as np

from meercall.audio.samples import FloatArray
from meercall.dsp.mel import MEL_BAND_COUNT
from meercall.dsp.spectrogram import POOL_FRAMES, SpectrogramConfig, compute_mel_spectrogram

SMOOTHING_RADIUS_POOLS = 8
MINIMUM_BIAS_FACTOR = 2.5  # the mean of stationary noise over its running minimum
MEAN_NORMALISED_NOISE_POWER = 0.55  # the mean of white noise after normalisation
MAX_POWER_OVER_NOISE = 1e6
SILENCE_POWER_THRESHOLD = 1e-16  # summed over all bands; below the quantisation of 24-bit audio


class NormalisedSpectrogram(NamedTuple):
    """A mel spectrogram relative to its noise floor, with its absolute power at low resolution.

    Attributes:
        power_over_noise: Power divided by the noise floor, of shape (frame_count, MEL_BAND_COUNT).
        pooled_power: The mean power of each pool of `POOL_FRAMES` frames, of shape
            (pool_count, MEL_BAND_COUNT). NaN in digital silence.
    """

    power_over_noise: FloatArray
    pooled_power: FloatArray


def compute_normalised_spectrogram(
    samples: FloatArray, config: SpectrogramConfig
) -> NormalisedSpectrogram:
    """Compute the mel spectrogram of mono `samples`, and divide it by the noise floor.

    Digital silence is a gap in the recording, so it is excluded from the noise estimate and its
    frames are set to `MEAN_NORMALISED_NOISE_POWER`.
    """
    power = compute_mel_spectrogram(samples, config).reshape(-1, POOL_FRAMES, MEL_BAND_COUNT)
    pooled_power = np.full(POOL_FRAMES, 1 / POOL_FRAMES, np.float32) @ power
    is_silent = pooled_power.sum(axis=1) < SILENCE_POWER_THRESHOLD
    # The pools next to a silent one are partly silent.
    is_gap = _reduce_sliding_window(np.logical_or, is_silent[:, None], 1)[:, 0]
    pooled_power[is_gap] = np.nan
    is_silent_frame = power[is_gap].sum(axis=2, keepdims=True) < SILENCE_POWER_THRESHOLD
    power /= _estimate_noise_floor(pooled_power, config)[:, None]
    is_undefined = np.isnan(power[is_gap]) | is_silent_frame
    power[is_gap] = np.where(is_undefined, MEAN_NORMALISED_NOISE_POWER, power[is_gap])
    power_over_noise = np.minimum(power, MAX_POWER_OVER_NOISE, out=power).reshape(
        -1, MEL_BAND_COUNT
    )
    return NormalisedSpectrogram(power_over_noise, pooled_power)


def compute_context_seconds(config: SpectrogramConfig) -> float:
    """Return the greatest distance in time at which audio affects a normalised frame."""
    smoothing_seconds = (SMOOTHING_RADIUS_POOLS + 3) * POOL_FRAMES / config.frame_rate
    return config.noise_floor_seconds + smoothing_seconds + config.window_seconds


def _estimate_noise_floor(pooled_power: FloatArray, config: SpectrogramConfig) -> FloatArray:
    """Estimate the noise power by morphological opening: a running minimum, then a maximum.

    Opening removes short sounds, but follows a step in the noise level without delay.
    """
    radius = round(config.noise_floor_seconds * config.frame_rate / POOL_FRAMES / 2)
    eroded = _reduce_sliding_window(np.fmin, _compute_moving_average(pooled_power, 1), radius)
    eroded[np.isnan(pooled_power[:, 0])] = np.nan
    opened = _reduce_sliding_window(np.fmax, eroded, radius)
    noise_floor = _compute_moving_average(opened, SMOOTHING_RADIUS_POOLS)
    return noise_floor * np.float32(MINIMUM_BIAS_FACTOR) + np.float32(1e-18)


def _compute_moving_average(values: FloatArray, radius: int) -> FloatArray:
    """Average each row with those within `radius`, ignoring rows of NaN."""
    is_valid = ~np.isnan(values[:, :1])
    counts = _reduce_sliding_window(np.add, is_valid.astype(np.float32), radius)
    zero_filled = values if is_valid.all() else np.nan_to_num(values)
    totals = _reduce_sliding_window(np.add, zero_filled, radius)
    return totals / np.where(counts, counts, np.float32(np.nan))


def _reduce_sliding_window(operation: np.ufunc, values: np.ndarray, radius: int) -> np.ndarray:
    """Reduce each row with those within `radius`, in O(log radius) passes by doubling."""
    partial_results = np.pad(values, ((radius, radius), (0, 0)), "reflect")
    result, covered_count, length = partial_results[: len(values)], 1, 1
    while covered_count < 2 * radius + 1:
        if (2 * radius) & length:
            result = operation(result, partial_results[covered_count : covered_count + len(values)])
            covered_count += length
        partial_results = operation(partial_results[:-length], partial_results[length:])
        length *= 2
    return result
