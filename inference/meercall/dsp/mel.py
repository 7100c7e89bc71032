"""The mel filter bank, shared by the detector's front end and melnet's."""

import numpy as np

from meercall.audio.samples import FloatArray

MEL_BAND_COUNT = 48
MIN_FREQUENCY_HZ = 60
# Resamplers differ in their roll-off just below the Nyquist frequency, so that range is not used.
USABLE_BANDWIDTH_FRACTION = 0.95


def make_mel_filter_bank(
    sample_rate: int,
    window_size: int,
    frequency_range: tuple[float, float],
    *,
    warp_factor: float = 1.0,
    band_count: int = MEL_BAND_COUNT,
) -> FloatArray:
    """Return triangular filters, evenly spaced on the HTK mel scale.

    Each filter's half-width is at least one FFT bin, so no filter is empty.

    Args:
        sample_rate: In Hz.
        window_size: The length of the FFT, in samples.
        frequency_range: The lower and upper edges, in Hz. The upper edge is multiplied by
            `USABLE_BANDWIDTH_FRACTION`.
        warp_factor: A factor on all filter frequencies, for frequency-warping augmentation.
        band_count: The number of filters.

    Returns:
        Shape (window_size // 2 + 1, band_count). Each column sums to 1.
    """
    low_hz, high_hz = frequency_range[0], USABLE_BANDWIDTH_FRACTION * frequency_range[1]
    mel_edges = np.linspace(np.log1p(low_hz / 700), np.log1p(high_hz / 700), band_count + 2)
    edges_hz = 700 * np.expm1(mel_edges)
    edges_hz *= warp_factor
    half_widths_hz = np.maximum((edges_hz[2:] - edges_hz[:-2]) / 2, sample_rate / window_size)
    centres_hz = np.minimum(edges_hz[1:-1], high_hz)
    bin_frequencies = np.fft.rfftfreq(window_size, 1 / sample_rate)[:, None]
    weights = np.maximum(0, 1 - np.abs(bin_frequencies - centres_hz) / half_widths_hz)
    return (weights / weights.sum(axis=0)).astype(np.float32)
