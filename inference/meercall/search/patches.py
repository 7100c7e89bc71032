"""Spectrogram patches: a sound's noise-normalised log levels, pooled into a few time columns."""

import numpy as np

from meercall.audio.samples import FloatArray
from meercall.dsp.noise_floor import MEAN_NORMALISED_NOISE_POWER

# A patch includes a margin on each side of the call, because a true match is quiet there.
MARGIN_FRACTION = 0.2  # of the call's duration
MIN_MARGIN_FRAMES = 4
# This fraction of each band's mean is subtracted, so that constant sounds match less well.
SUBTRACTED_MEAN_FRACTION = 0.6
# Added to a patch's variance, so that small fluctuations of noise have a low correlation.
VARIANCE_REGULARISER = 0.02


def add_margins(start_frame: float, end_frame: float) -> tuple[float, float]:
    """Return the bounds of a call's patch, in frames."""
    margin = max(MARGIN_FRACTION * (end_frame - start_frame), MIN_MARGIN_FRAMES)
    return start_frame - margin, end_frame + margin


def pool_into_columns(
    power_over_noise: FloatArray, start_frame: float, end_frame: float, column_count: int
) -> FloatArray:
    """Average an interval of a spectrogram into columns of equal duration.

    Args:
        power_over_noise: Shape (frame_count, band_count). Frames outside it count as mean noise.
        start_frame: The start of the interval, as a fractional frame index.
        end_frame: Its end, likewise.
        column_count: The number of columns.

    Returns:
        Shape (column_count, band_count).
    """
    edges = np.linspace(start_frame, end_frame, column_count + 1)[:, None]
    frames = np.arange(start_frame // 1, end_frame + 1)
    frame_fractions = np.diff((edges + 0.5 - frames).clip(0, 1), axis=0)
    weights = frame_fractions * column_count / (end_frame - start_frame)
    is_valid = (frames >= 0) & (frames < len(power_over_noise))
    excess_power = power_over_noise[frames[is_valid].astype(int)] - MEAN_NORMALISED_NOISE_POWER
    return (weights[:, is_valid] @ excess_power + MEAN_NORMALISED_NOISE_POWER).astype(np.float32)


def compute_log_levels(power_over_noise: FloatArray) -> FloatArray:
    """Return log(1 + power / mean noise power), which is log(2) for mean noise."""
    return np.log1p(power_over_noise / np.float32(MEAN_NORMALISED_NOISE_POWER))


def normalise_patch(patch: FloatArray, band_weights: FloatArray) -> FloatArray:
    """Centre and scale a patch, so that the dot product of two is their band-weighted correlation.

    Args:
        patch: Log levels, of shape (column_count, band_count).
        band_weights: Shape (band_count,), with a sum of 1.
    """
    patch = patch - SUBTRACTED_MEAN_FRACTION * patch.mean(axis=0)
    patch = (patch - patch.mean(axis=0) @ band_weights) * np.sqrt(band_weights / len(patch))
    return patch / np.sqrt(np.square(patch).sum() + VARIANCE_REGULARISER)
