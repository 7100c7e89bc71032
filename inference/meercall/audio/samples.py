"""Validating, resampling and tiling arrays of samples."""

import numpy as np
import soxr
from numpy.typing import NDArray

from meercall import limits
from meercall.errors import FileError, MeercallError

type FloatArray = NDArray[np.float32]
SILENCE_AMPLITUDE_THRESHOLD = 1e-9  # peak to peak, where full scale is 1


def get_channel_indices(channel: int | None, channel_count: int, file: str) -> list[int]:
    """Return the zero-based index of a one-based `channel`, or all indices for None.

    Raises:
        FileError: `file` does not have that channel.
    """
    if channel is None:
        return list(range(channel_count))
    if not 1 <= channel <= channel_count:
        raise FileError(file, f"has no channel {channel} (number of channels: {channel_count})")
    return [channel - 1]


def get_shape_error_message(frame_count: int, channel_count: int, sample_rate: float) -> str:
    """Return the reason why audio with these properties is not supported, or "" if it is."""
    if not limits.MIN_SAMPLE_RATE_HZ <= sample_rate <= limits.MAX_SAMPLE_RATE_HZ:
        allowed_range = f"{limits.MIN_SAMPLE_RATE_HZ} to {limits.MAX_SAMPLE_RATE_HZ} Hz"
        return f"has a sample rate of {sample_rate} Hz; the limits are {allowed_range}"
    if channel_count > limits.MAX_CHANNEL_COUNT:
        return f"has {channel_count} channels; the limit is {limits.MAX_CHANNEL_COUNT}"
    return "" if frame_count and channel_count else "has no samples"


def convert_array_to_samples(array: NDArray[np.number], sample_rate: int) -> FloatArray:
    """Validate a user's array, and convert it to the form that `AudioFile.read` returns.

    Args:
        array: Shape (frame_count,) or (frame_count, channel_count). Signed integers are scaled
            to the range from -1 to 1.
        sample_rate: In Hz.

    Returns:
        Shape (frame_count, channel_count), float32.

    Raises:
        MeercallError: The shape, the dtype, the values or `sample_rate` is not supported.
    """
    if array.ndim not in (1, 2) or array.dtype.kind not in "fi":
        raise MeercallError(
            "audio must be floats or signed integers of shape (samples,) or (samples, channels), "
            f"got {array.dtype} of shape {array.shape}"
        )
    samples = (array[:, None] if array.ndim == 1 else array).astype(np.float32, copy=False)
    if array.dtype.kind == "i":
        samples = samples / np.float32(2 ** (8 * array.itemsize - 1))
    if reason := get_shape_error_message(len(samples), samples.shape[1], sample_rate):
        raise FileError("array", reason)
    check_sample_values(samples, "array")
    return samples


def check_sample_values(samples: FloatArray, file: str) -> None:
    """Raise `FileError` if a sample is NaN or its magnitude exceeds `MAX_SAMPLE_MAGNITUDE`."""
    if not np.abs(samples).max(initial=0) <= limits.MAX_SAMPLE_MAGNITUDE:
        reason = f"has invalid samples (NaN, or a magnitude over {limits.MAX_SAMPLE_MAGNITUDE:.2g})"
        raise FileError(file, reason)


def is_silent(samples: FloatArray) -> bool:
    """Return whether `samples` is digital silence: constant, with or without a DC offset."""
    # Comparing the two ends first avoids a pass over the array for most audio.
    has_equal_ends = abs(samples.item(0) - samples.item(-1)) < SILENCE_AMPLITUDE_THRESHOLD
    return has_equal_ends and bool(samples.max() - samples.min() < SILENCE_AMPLITUDE_THRESHOLD)


def resample_audio(samples: FloatArray, sample_rate: int, target_rate: int) -> FloatArray:
    """Resample along the first axis from `sample_rate` to `target_rate` Hz, to 1 frame or more."""
    if sample_rate == target_rate:
        return samples
    # The resampler pads with zeros, which would turn a DC offset into a click at each end.
    dc_offset = np.add.reduce(samples) / len(samples)
    resampled: FloatArray = soxr.resample(samples - dc_offset, sample_rate, target_rate)
    return resampled + dc_offset if len(resampled) else samples[:1]


def tile_to_min_length(samples: FloatArray, min_samples: int) -> FloatArray:
    """Repeat a mono clip a whole number of times, until it has at least `min_samples` samples."""
    if len(samples) >= min_samples:
        return samples
    return np.tile(samples, -(-min_samples // len(samples)))
