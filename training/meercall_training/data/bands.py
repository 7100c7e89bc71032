"""Estimate the frequency range of the calls, to choose a study's sample rate and analysis band.

Ranges are based on power over the noise floor. Absolute power would be misleading, because
low-frequency noise is often stronger than the calls.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

from meercall.annotations.clips import AnnotationClip, read_clips
from meercall.annotations.label_map import is_noise_class
from meercall.annotations.types import Annotation
from meercall.audio.samples import FloatArray
from meercall.dsp.mel import MIN_FREQUENCY_HZ, USABLE_BANDWIDTH_FRACTION
from meercall.dsp.stft import compute_stft, frame_signal, make_hann_window

FREQUENCY_GRID_HZ = 5 * 2 ** (np.arange(98) / 6)  # sixth-octave steps from 5 Hz
MAX_CALLS_PER_CLASS = 24
WINDOWS_PER_CALL = 6  # the approximate ratio of a call's length to its FFT size
MIN_BINS_PER_BAND = 3
MIN_RELATIVE_POWER = 1e-7  # power this far below the strongest band is rounding error
CALL_POWER_QUANTILE = 0.7  # combines the spectra of a class's calls
BASELINE_POWER_OVER_NOISE = 6  # noise alone can reach this ratio, so it is subtracted
MIN_POWER_OVER_NOISE = 10  # a class with a lower peak gets no frequency range
FREQUENCY_QUANTILES = (0.1, 0.5, 0.85)  # of a class's spectrum: low_hz, median_hz and high_hz
STANDARD_SAMPLE_RATES = (
    16_000,
    24_000,
    32_000,
    48_000,
    64_000,
    96_000,
    128_000,
    192_000,
    256_000,
    384_000,
)
MIN_STUDY_SAMPLE_RATE = 8_000  # openSMILE needs at least this rate
# Calls below the low threshold or above the high threshold get a narrower analysis band. The
# factor sets how far that band extends beyond the calls.
LOW_CALL_THRESHOLD_HZ = 180
HIGH_CALL_THRESHOLD_HZ = 10_000
BAND_MARGIN_FACTOR = 2.5


@dataclass(frozen=True)
class ClassFrequencyRanges:
    """The frequency range of each class whose calls are clearly above the noise floor.

    Attributes:
        low_hz: The lower edge of each such class.
        median_hz: The median frequency of each such class.
        high_hz: The upper edge of each such class.
        class_count: The number of classes examined, including those too faint to have a range.
    """

    low_hz: np.ndarray
    median_hz: np.ndarray
    high_hz: np.ndarray
    class_count: int

    def compute_call_band(self, nyquist_hz: float) -> tuple[int, int] | None:
        """Return the (low, high) band of the calls below `nyquist_hz`, or None without any."""
        is_below_nyquist = self.low_hz < nyquist_hz
        if not is_below_nyquist.any():
            return None
        high_hz = min(self.high_hz[is_below_nyquist].max(), nyquist_hz)
        return round(self.low_hz.min()), round(high_hz)

    def choose_sample_rate(self, native_rate: int) -> int:
        """Return the lowest standard sample rate whose bandwidth contains every class.

        The result is limited to `native_rate`, the rate of the recordings, which is also used if
        the ranges are unreliable. It is at least 16 kHz, except for low-frequency calls.
        """
        if (
            self._is_low_frequency
            and self.choose_analysis_band(native_rate / 2)[1] <= MIN_STUDY_SAMPLE_RATE / 2
        ):
            return MIN_STUDY_SAMPLE_RATE
        sufficient_rates = (
            rate
            for rate in STANDARD_SAMPLE_RATES
            if self._is_reliable and USABLE_BANDWIDTH_FRACTION * rate / 2 >= self.high_hz.max()
        )
        return max(min(next(sufficient_rates, native_rate), native_rate), STANDARD_SAMPLE_RATES[0])

    def compute_fraction_above(self, frequency_hz: float) -> float:
        """Return the fraction of the classes that lie entirely above `frequency_hz`."""
        return float(np.sum(self.low_hz > frequency_hz) / max(self.class_count, 1))

    def choose_analysis_band(self, nyquist_hz: float) -> tuple[float, float]:
        """Return the (low, high) band to analyse, in Hz, in audio with this Nyquist frequency."""
        if not self._is_reliable:
            return MIN_FREQUENCY_HZ, nyquist_hz
        if self._is_low_frequency:
            low_hz = min(math.ceil(self.low_hz.min() / BAND_MARGIN_FACTOR / 2), MIN_FREQUENCY_HZ)
            high_hz = min(math.ceil(2 * BAND_MARGIN_FACTOR * self.high_hz.max()), nyquist_hz)
            return low_hz, high_hz
        if HIGH_CALL_THRESHOLD_HZ < self.low_hz.min() < nyquist_hz:
            return round(self.low_hz.min() / BAND_MARGIN_FACTOR), nyquist_hz
        return MIN_FREQUENCY_HZ, nyquist_hz

    @property
    def _is_reliable(self) -> bool:
        """Whether more than half of the classes have a range."""
        return 2 * len(self.low_hz) > self.class_count

    @property
    def _is_low_frequency(self) -> bool:
        return self._is_reliable and bool(np.median(self.median_hz) < LOW_CALL_THRESHOLD_HZ)


class CallSpectra:
    """The noise-normalised spectra of up to `MAX_CALLS_PER_CLASS` calls of each class."""

    def __init__(self, calls: Sequence[Annotation]) -> None:
        rows_by_class = defaultdict(list)
        for row, call in enumerate(calls):
            rows_by_class[call.label].append(row)
        sampled_rows = (
            row
            for class_rows in rows_by_class.values()
            for row in class_rows[:: len(class_rows) // MAX_CALLS_PER_CLASS + 1]
        )
        clips = read_clips([calls[row] for row in sorted(sampled_rows)])
        self._spectra = {
            (clip.annotation.span, clip.annotation.label): _compute_normalised_spectra(clip)
            for clip in clips
            if isinstance(clip, AnnotationClip)
        }

    def estimate_frequency_ranges(self, calls: Iterable[Annotation]) -> ClassFrequencyRanges:
        """Estimate each class's range from `calls` only, so that held-out calls have no effect."""
        spectra_by_class = defaultdict(list)
        for call in calls:
            if not is_noise_class(call.label) and (key := (call.span, call.label)) in self._spectra:
                spectra_by_class[call.label].append(self._spectra[key])
        ranges_hz = []
        for spectra in spectra_by_class.values():
            temporal, spectral = np.quantile(spectra, CALL_POWER_QUANTILE, axis=0)
            # A steady tone that fills its clip exceeds only the neighbouring frequencies.
            power_over_noise = temporal if temporal.max() >= MIN_POWER_OVER_NOISE else spectral
            if power_over_noise.max() >= MIN_POWER_OVER_NOISE:
                cumulative = np.maximum(power_over_noise - BASELINE_POWER_OVER_NOISE, 0).cumsum()
                grid_indices = np.searchsorted(cumulative / cumulative[-1], FREQUENCY_QUANTILES)
                ranges_hz.append(FREQUENCY_GRID_HZ[grid_indices])
        low_hz, median_hz, high_hz = np.reshape(ranges_hz, (-1, len(FREQUENCY_QUANTILES))).T
        return ClassFrequencyRanges(low_hz, median_hz, high_hz, len(spectra_by_class))


def _compute_power_density(samples: FloatArray, sample_rate: int, window_size: int) -> FloatArray:
    """Return the one-sided power spectral density of half-overlapping frames, in power per Hz.

    Each frame's mean is subtracted. The result has the shape (bin_count, frame_count).
    """
    frames = frame_signal(samples, window_size, hop_size=window_size // 2)
    window = make_hann_window(window_size)
    spectrum = compute_stft(frames - frames.mean(axis=1, keepdims=True), window)
    density = np.square(spectrum.real) + np.square(spectrum.imag)
    density /= sample_rate * np.square(window).sum()
    density[:, 1:-1] *= 2  # the DC and Nyquist bins have no negative counterpart
    return density.T


def _compute_normalised_spectra(clip: AnnotationClip) -> np.ndarray:
    """Return the mean power of a call and its context, divided by two noise estimates.

    Returns:
        Shape (2, len(FREQUENCY_GRID_HZ)). In row 0 the noise is temporal: a low quantile of each
        band over time. In row 1 it is spectral: the median of the neighbouring bands.
    """
    window_size = 2 ** round(math.log2(max(len(clip.samples) / WINDOWS_PER_CALL, 64)))
    samples = np.concatenate([clip.context_before, clip.samples, clip.context_after])
    samples = np.pad(samples, (0, max(window_size - len(samples), 0)))
    bin_frequencies_hz = np.fft.rfftfreq(window_size, 1 / clip.sample_rate)
    density = _compute_power_density(samples, clip.sample_rate, window_size)

    band_starts = _compute_band_starts(len(bin_frequencies_hz))
    band_widths = np.diff(band_starts, append=len(bin_frequencies_hz))
    band_centres_hz = np.add.reduceat(bin_frequencies_hz, band_starts) / band_widths
    band_power = np.add.reduceat(density, band_starts) / band_widths[:, None]
    mean_power = band_power.mean(axis=1)
    temporal_noise = np.quantile(band_power, 0.2, axis=1)
    spectral_noise = median_filter(mean_power, 9, mode="nearest")
    spectra = (
        mean_power / (noise + MIN_RELATIVE_POWER * mean_power.max() + 1e-30)
        for noise in (temporal_noise, spectral_noise)
    )
    return np.array(
        [
            np.interp(FREQUENCY_GRID_HZ, band_centres_hz, spectrum, left=0, right=0)
            for spectrum in spectra
        ]
    )


def _compute_band_starts(bin_count: int) -> list[int]:
    """Return the first FFT bin of each sixth-octave band, widened to `MIN_BINS_PER_BAND` bins."""
    starts = [2]
    while True:
        next_start = max(starts[-1] + MIN_BINS_PER_BAND, round(starts[-1] * 2 ** (1 / 6)))
        if next_start >= bin_count:
            return starts
        starts.append(next_start)
