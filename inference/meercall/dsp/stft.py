"""The short-time Fourier transform (STFT) that every NumPy spectrogram uses."""

from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from meercall.audio.samples import FloatArray


def make_hann_window(
    window_size: int, *, periodic: bool = True, dtype: DTypeLike = np.float32
) -> np.ndarray:
    """Return a periodic or symmetric Hann window of `window_size` samples."""
    window = np.hanning(window_size + 1)[:-1] if periodic else np.hanning(window_size)
    return window.astype(dtype)


def frame_signal(samples: FloatArray, window_size: int, *, hop_size: int = 1) -> FloatArray:
    """Return a read-only view of `samples` as overlapping frames, without padding.

    Args:
        samples: Shape (sample_count,).
        window_size: Samples in each frame.
        hop_size: Samples between the starts of consecutive frames. With 1, the result can be
            indexed by start sample, which selects unevenly spaced frames.

    Returns:
        Shape (frame_count, window_size).
    """
    return sliding_window_view(samples, window_size)[::hop_size]


def compute_stft(
    frames: FloatArray,
    window: FloatArray,
    *,
    fft_size: int | None = None,
    norm: Literal["backward", "forward"] = "backward",
) -> np.ndarray:
    """Return the one-sided complex spectrum of each windowed frame.

    Args:
        frames: Shape (..., window_size).
        window: Shape (window_size,).
        fft_size: The length to which frames are zero-padded. The default is `window_size`.
        norm: As in `numpy.fft`: "forward" divides the spectrum by `fft_size`.

    Returns:
        Shape (..., fft_size // 2 + 1).
    """
    return np.fft.rfft(frames * window, fft_size, norm=norm)


def compute_interleaved_power(frames: FloatArray, window: FloatArray) -> FloatArray:
    """Return the power spectrum of each frame, with its real and imaginary terms kept apart.

    Callers sum over bins or frames next, and adding the two terms in that step saves a pass over
    the array.

    Args:
        frames: Shape (..., window_size), float32.
        window: Shape (window_size,), float32.

    Returns:
        Shape (..., 2 * bin_count), divided by `window_size ** 2`. The power of bin `k` is the sum
        of elements `2 * k` and `2 * k + 1`.
    """
    components = compute_stft(frames, window, norm="forward").view(np.float32)
    return np.square(components, out=components)


def make_dft_basis(window_size: int) -> np.ndarray:
    """Return the Hann-windowed DFT as a matrix, for graphs that compute an STFT by multiplication.

    Returns:
        Shape (window_size // 2 + 1, window_size), complex128. `frames @ basis.T` equals
        `compute_stft(frames, make_hann_window(window_size))`, apart from rounding.
    """
    return np.fft.rfft(np.diag(make_hann_window(window_size, dtype=np.float64))).T
