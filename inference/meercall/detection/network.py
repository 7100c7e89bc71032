"""Chunked inference with the detector network, which can skip intervals of stationary noise."""

from functools import cache
from typing import Any

import numpy as np

from meercall.audio.samples import FloatArray
from meercall.detection.events import find_runs
from meercall.dsp.mel import MEL_BAND_COUNT
from meercall.dsp.spectrogram import POOL_FRAMES, SpectrogramConfig, make_window_and_filter_bank

NETWORK_CONTEXT_FRAMES = 140  # covers the network's receptive field on each side of a frame
FRAMES_PER_CHUNK = 6_000
PROMINENCE_THRESHOLD = 4.0  # a z-score, which stationary noise reaches a few times a minute
# The pools on each side of a prominent pool that the network also receives. With fewer, it can
# detect the edge of an interval as a call.
CONTEXT_POOL_COUNT = 7
BAND_GROUP_SIZES = (2, 8, 24)  # in mel bands, to match both tonal and broadband calls
BACKGROUND_LOGIT = np.float32(-20)  # the value of every output in skipped frames
# A Hann window correlates adjacent FFT bins, and overlapping frames are correlated too.
BINS_PER_INDEPENDENT_VALUE = 1.9
INDEPENDENT_VALUES_PER_WINDOW = 2


def run_network(
    session: Any,
    power_over_noise: FloatArray,
    config: SpectrogramConfig,
    *,
    skip_steady_noise: bool,
) -> list[FloatArray]:
    """Run the detector network on a spectrogram, in overlapping chunks.

    Args:
        session: The ONNX Runtime session of the network.
        power_over_noise: Shape (frame_count, band_count).
        config: The parameters of the spectrogram.
        skip_steady_noise: Whether to run only near pools that reach `PROMINENCE_THRESHOLD`.

    Returns:
        The graph's outputs, each with `frame_count` values on its last axis.
    """
    frame_count = len(power_over_noise)
    intervals = (
        _find_active_intervals(power_over_noise, config)
        if skip_steady_noise
        else [[0, frame_count]]
    )
    outputs: list[FloatArray] = []
    for interval_start, interval_stop in intervals:
        for start in range(interval_start, interval_stop, FRAMES_PER_CHUNK):
            stop = min(start + FRAMES_PER_CHUNK, interval_stop)
            input_start = max(start - NETWORK_CONTEXT_FRAMES, interval_start)
            input_stop = min(stop + NETWORK_CONTEXT_FRAMES, interval_stop)
            inputs = {"spectrum": power_over_noise[None, input_start:input_stop]}
            chunk_outputs = session.run(None, inputs)
            outputs = outputs or [
                np.full((*chunk_output.shape[:-1], frame_count), BACKGROUND_LOGIT)
                for chunk_output in chunk_outputs
            ]
            for output, chunk_output in zip(outputs, chunk_outputs, strict=True):
                output[..., start:stop] = chunk_output[
                    ..., start - input_start : stop - input_start
                ]
    return outputs


def _find_active_intervals(
    power_over_noise: FloatArray, config: SpectrogramConfig
) -> list[list[int]]:
    """Return the [start, stop) frames of the prominent pools, dilated by `CONTEXT_POOL_COUNT`.

    With no prominent pool this is the first pool, so that the network still gives output shapes.
    """
    is_prominent = compute_prominence(power_over_noise, config) >= PROMINENCE_THRESHOLD
    kernel = np.ones(2 * CONTEXT_POOL_COUNT + 1)
    is_active = np.convolve(is_prominent, kernel)[CONTEXT_POOL_COUNT:-CONTEXT_POOL_COUNT] > 0
    pool_runs = find_runs(is_active) or [[0, 1]]
    return [[POOL_FRAMES * start, POOL_FRAMES * stop] for start, stop in pool_runs]


def compute_prominence(power_over_noise: FloatArray, config: SpectrogramConfig) -> FloatArray:
    """Return each pool's highest z-score over groups of bands, relative to stationary noise.

    Args:
        power_over_noise: Shape (frame_count, band_count).
        config: The parameters of the spectrogram.

    Returns:
        Shape (frame_count / POOL_FRAMES,).
    """
    group_weights, inverse_deviations = _make_band_groups(config)
    pools = power_over_noise.reshape(-1, POOL_FRAMES, MEL_BAND_COUNT)
    pool_sums = np.ones(POOL_FRAMES, np.float32) @ pools
    # The cube root of the mean power of noise is nearly normal (Wilson and Hilferty, 1931).
    z_scores = (np.cbrt(group_weights @ pool_sums.T) - 1) * inverse_deviations
    return np.asarray(z_scores.max(axis=0))


@cache
def _make_band_groups(config: SpectrogramConfig) -> tuple[FloatArray, FloatArray]:
    """Return the noise model of groups of adjacent mel bands, which overlap by half.

    Returns:
        The weights, of shape (group_count, band_count), that map a pool's summed power to a mean
        of 1 in stationary noise; and the reciprocal of the standard deviation of that value's
        cube root, of shape (group_count, 1).
    """
    group_weights = np.array(
        [
            [(start <= band < start + size) / size for band in range(MEL_BAND_COUNT)]
            for size in BAND_GROUP_SIZES
            for start in range(0, MEL_BAND_COUNT - size + 1, size // 2)
        ]
    )
    filter_bank = make_window_and_filter_bank(config)[1][::2].T
    # Division by the noise floor equalises the bands' gains.
    filter_bank = filter_bank / filter_bank.sum(axis=1, keepdims=True).clip(1e-9)
    # The noise floor is a minimum, so it is further below the mean in a band with more variance.
    band_noise_means = 0.4 + 0.25 / np.sqrt(_count_independent_values(filter_bank).T)
    windows_per_pool = POOL_FRAMES / config.frame_rate / config.window_seconds
    values_per_frame = _count_independent_values(group_weights @ filter_bank)
    values_per_pool = values_per_frame * (INDEPENDENT_VALUES_PER_WINDOW * windows_per_pool + 0.5)
    return (
        (group_weights / band_noise_means / POOL_FRAMES).astype(np.float32),
        (3 * np.sqrt(values_per_pool)).astype(np.float32),
    )


def _count_independent_values(bin_weights: np.ndarray) -> np.ndarray:
    """Return Kish's effective sample size of each row of weights, allowing for correlated bins."""
    sums = bin_weights.sum(axis=1, keepdims=True)
    sums_of_squares = (bin_weights**2).sum(axis=1, keepdims=True)
    return np.maximum(sums**2 / (BINS_PER_INDEPENDENT_VALUE * sums_of_squares + 1e-9), 1)
