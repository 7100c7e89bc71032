"""Estimating the bandwidth of audio that a resampler or a codec has low-pass filtered."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from meercall.audio.samples import FloatArray
from meercall.dsp.spectrogram import SpectrogramConfig, compute_band_frequencies

MAX_STOPBAND_RATIO = 1e-3  # the stopband's median power divided by the passband's
TRANSITION_BAND_COUNT = 3  # the mel bands between the passband and the stopband
PASSBAND_BAND_COUNT = 8  # the mel bands below a cut-off that give the passband's level


def estimate_bandwidth_hz(pooled_power: FloatArray, config: SpectrogramConfig) -> float:
    """Return the low-pass cut-off frequency of a recording, or infinity if it shows none.

    Above a cut-off the median power falls below `MAX_STOPBAND_RATIO` times that of the passband,
    and no sound reaches the passband's median.

    Args:
        pooled_power: Mel power of shape (pool_count, MEL_BAND_COUNT), with NaN in silence.
        config: The configuration with which `pooled_power` was computed.
    """
    power = pooled_power[~np.isnan(pooled_power[:, 0])]
    if not len(power):
        return math.inf
    sorted_sample = np.sort(power[:: len(power) // 32 + 1], axis=0)
    median = sorted_sample[len(sorted_sample) // 2]
    stopband_median, stopband_peak = (
        np.maximum.accumulate(levels[::-1])[::-1][PASSBAND_BAND_COUNT + TRANSITION_BAND_COUNT :]
        for levels in (median, power.max(axis=0))
    )
    passband = sliding_window_view(median, PASSBAND_BAND_COUNT).min(axis=1)[: len(stopband_median)]
    is_cutoff = (stopband_median < MAX_STOPBAND_RATIO * passband) & (stopband_peak < passband)
    cutoff_indices = np.flatnonzero(is_cutoff)
    return (
        compute_band_frequencies(config)[cutoff_indices[-1] + PASSBAND_BAND_COUNT]
        if len(cutoff_indices)
        else math.inf
    )
