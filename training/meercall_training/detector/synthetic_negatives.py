"""Generate synthetic negatives: speech-like sounds, harmonic calls, tones, bursts and clicks.

Each sound follows a source-filter model with an amplitude envelope. A parameter is drawn
log-uniformly from its range, except for the gaps and the SNR in dB, which are uniform.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from meercall.audio.samples import FloatArray
from meercall.dsp.mel import MEL_BAND_COUNT, MIN_FREQUENCY_HZ
from meercall.dsp.noise_floor import compute_normalised_spectrogram
from meercall.dsp.spectrogram import (
    SpectrogramConfig,
    compute_band_frequencies,
    compute_mel_spectrogram,
)

type ParameterRange = tuple[float, float]

MAX_SAMPLE_RATE = 48_000  # for a detector above this rate, the sounds are generated at 16 kHz
DURATION_RANGE_SECONDS = (0.02, 1.5)
SYLLABLE_RANGE_SECONDS = (0.08, 0.5)
SPEECH_F0_RANGE_HZ = (75, 450)
FORMANT_RANGES_HZ = ((250, 900), (800, 2500), (2200, 3400), (3300, 4500))
FORMANT_BANDWIDTH_RANGE_HZ = (40, 250)
SWEEP_RANGE_OCTAVES = (0.03, 1.0)
TRILL_RATE_RANGE_HZ = (4, 60)  # of frequency modulation
PULSE_RATE_RANGE_HZ = (5, 120)  # of amplitude modulation
CLICK_RATE_RANGE_HZ = (4, 600)
RAMP_RANGE_SECONDS = (0.001, 0.1)  # of the attack and of the release
REVERB_DECAY_RANGE_SECONDS = (0.005, 0.12)  # the time for the power to fall to 1/e
REVERB_TAIL_FRAMES = 60
BACKGROUND_SECONDS = 3
NEGATIVES_PER_BACKGROUND = 12
MODULATION_RATE_RANGE_HZ = (1, 100)  # of a background's level
MODULATION_DEPTH_RANGE = (0.05, 0.6)  # in natural-log units of amplitude
GAP_RANGE_FRAMES = (0, 60)  # between consecutive negatives
PEAK_SNR_RANGE_DB = (18, 55)  # fainter negatives would lower the recall of faint calls
MODULATION_PROBABILITY = 0.25
REVERB_PROBABILITY = 0.35
BAND_LIMIT_PROBABILITY = 0.4


class HardNegativeGenerator:
    """Generates mel spectrograms of random non-calls, with shape (frame_count, band_count)."""

    def __init__(self, config: SpectrogramConfig, rng: Generator) -> None:
        self._config, self._sample_rate, self._rng = config, config.sample_rate, rng
        self._band_hz = compute_band_frequencies(config)

    def generate_negative(self) -> FloatArray:
        """Return the power spectrogram of one sound, normalised to a peak of 1."""
        generators = (
            self._generate_syllable,
            self._generate_syllable,  # listed twice to double its probability
            self._generate_harmonic_call,
            self._generate_tone,
            self._generate_noise_burst,
            self._generate_clicks,
        )
        power = generators[self._rng.integers(len(generators))]()
        if self._draw_bernoulli(BAND_LIMIT_PROBABILITY):
            power = power * self._draw_band_pass(power)
        if self._draw_bernoulli(REVERB_PROBABILITY):
            power = self._add_reverberation(power)
        return np.asarray(power / (power.max() + 1e-30), np.float32)

    def generate_background(self) -> FloatArray:
        """Return non-stationary noise, like rain, wind or an engine, as power over noise."""
        sample_count = BACKGROUND_SECONDS * self._sample_rate
        modulation_rate_hz = self._draw_log_uniform(MODULATION_RATE_RANGE_HZ)
        knots = self._draw_white_noise(round(modulation_rate_hz * BACKGROUND_SECONDS) + 2)
        log_level = _interpolate_knots(knots, sample_count)
        if self._draw_bernoulli(MODULATION_PROBABILITY):
            log_level = 0.3 * log_level + 2 * self._draw_sinusoid(sample_count, PULSE_RATE_RANGE_HZ)
        noise = self._draw_white_noise(sample_count)
        noise *= np.exp(self._draw_log_uniform(MODULATION_DEPTH_RANGE) * log_level)
        clicks = self._draw_click_train(sample_count) * self._draw_log_uniform((0.3, 5))
        noise += clicks * self._draw_bernoulli(0.5)

        cutoff_hz = self._draw_log_uniform((self._band_hz[2], self._band_hz[-1]))
        pole = np.exp(-2 * np.pi * cutoff_hz / self._sample_rate)
        low_passed = lfilter([1 - pole], [1, -pole], noise)
        filtered = low_passed if self._draw_bernoulli(0.5) else noise - low_passed
        samples = filtered + self._draw_log_uniform((0.03, 1)) * self._draw_white_noise(
            sample_count
        )
        spectrogram = compute_normalised_spectrogram(samples.astype(np.float32), self._config)
        return spectrogram.power_over_noise

    def _generate_syllable(self) -> np.ndarray:
        """Return a vowel with four formants, often with a fricative before or after it."""
        sample_count = self._draw_sample_count(SYLLABLE_RANGE_SECONDS)
        base_f0_hz = self._draw_log_uniform(SPEECH_F0_RANGE_HZ)
        f0_hz = base_f0_hz * 2 ** (0.2 * self._draw_curve(sample_count))
        aspiration = self._draw_log_uniform((0.01, 0.5)) * self._draw_white_noise(sample_count)
        power = self._render_source(self._synthesise_impulse_train(f0_hz) + aspiration)
        resonance = np.zeros_like(power)
        for index, formant_range_hz in enumerate(FORMANT_RANGES_HZ):
            base_formant_hz = self._draw_log_uniform(formant_range_hz)
            formant_hz = base_formant_hz * 2 ** (0.25 * self._draw_curve(len(power)))
            bandwidth_hz = self._draw_log_uniform(FORMANT_BANDWIDTH_RANGE_HZ)
            detuning = (self._band_hz - formant_hz[:, None]) / bandwidth_hz
            resonance += self._draw_log_uniform((0.02, 1)) ** index / (1 + detuning**2) ** 1.5
        segments = [power * resonance / (power * resonance).max()]
        for position in (0, 2):  # before the vowel, then after it
            if self._draw_bernoulli(0.4):
                noise = self._draw_white_noise(self._draw_sample_count((0.02, 0.2)))
                fricative = self._render_source(noise) * self._draw_spectral_tilt(-1, 3)
                gain = self._draw_log_uniform((0.001, 0.3))
                segments.insert(position, fricative / fricative.max() * gain)
        return np.concatenate(segments)

    def _generate_harmonic_call(self) -> np.ndarray:
        f0_hz = self._draw_f0_contour((self._band_hz[1], self._band_hz[-1] / 3))
        noise = self._draw_log_uniform((0.01, 1)) * self._draw_white_noise(len(f0_hz))
        power = self._render_source(self._synthesise_impulse_train(f0_hz) + noise)
        return power * self._draw_spectral_tilt(-3, 0) * self._draw_spectral_envelope()

    def _generate_tone(self) -> np.ndarray:
        f0_hz = self._draw_f0_contour((self._band_hz[2], self._band_hz[-1]))
        f0_hz = f0_hz.clip(max=self._sample_rate / 2)
        return self._render_source(np.sin(2 * np.pi * np.cumsum(f0_hz) / self._sample_rate))

    def _generate_noise_burst(self) -> np.ndarray:
        sample_count = self._draw_sample_count(DURATION_RANGE_SECONDS)
        power = self._render_source(self._draw_white_noise(sample_count))
        return power * self._draw_spectral_tilt(-3, 1) * self._draw_spectral_envelope()

    def _generate_clicks(self) -> np.ndarray:
        sample_count = self._draw_sample_count(DURATION_RANGE_SECONDS)
        power = self._render_source(self._draw_click_train(sample_count))
        return power * self._draw_spectral_tilt(-2, 1) * self._draw_spectral_envelope()

    def _add_reverberation(self, power: np.ndarray) -> np.ndarray:
        """Extend `power` by `REVERB_TAIL_FRAMES`, and add a noisy exponential decay."""
        decay_frames = self._config.frame_rate * self._draw_log_uniform(REVERB_DECAY_RANGE_SECONDS)
        pole = np.exp(-1 / decay_frames)
        power = np.pad(power, ((0, REVERB_TAIL_FRAMES), (0, 0)))
        decay = lfilter([1 - pole], [1, -pole], power, axis=0)
        return power + decay * self._rng.gamma(3, 1 / 3, power.shape) * self._rng.random()

    def _draw_click_train(self, sample_count: int) -> np.ndarray:
        """Return decaying noise bursts at Poisson times, from a single knock to dense rustling."""
        click_rate_hz = self._draw_log_uniform(CLICK_RATE_RANGE_HZ)
        click_count = 1 + self._rng.poisson(click_rate_hz * sample_count / self._sample_rate)
        amplitudes = self._rng.lognormal(0, 1, click_count)
        impulses = np.zeros(sample_count)
        impulses[self._rng.integers(sample_count, size=click_count)] = amplitudes
        pole = np.exp(-1 / (self._sample_rate * self._draw_log_uniform((0.0003, 0.02))))
        return lfilter([1], [1, -pole], impulses) * self._draw_white_noise(sample_count)

    def _draw_f0_contour(self, f0_range_hz: ParameterRange) -> np.ndarray:
        """Return a fundamental frequency in Hz for each sample: a sweep, sometimes with a trill."""
        sample_count = self._draw_sample_count(DURATION_RANGE_SECONDS)
        octaves = self._draw_log_uniform(SWEEP_RANGE_OCTAVES) * self._draw_curve(sample_count)
        if self._draw_bernoulli(MODULATION_PROBABILITY):
            trill_octaves = self._draw_log_uniform(SWEEP_RANGE_OCTAVES) / 4
            octaves += trill_octaves * self._draw_sinusoid(sample_count, TRILL_RATE_RANGE_HZ)
        return self._draw_log_uniform(f0_range_hz) * 2**octaves

    def _synthesise_impulse_train(self, f0_hz: np.ndarray) -> np.ndarray:
        """Return a band-limited impulse train of unit power, whose harmonics are equal."""
        harmonic_count = max(int(self._sample_rate / 2 / np.quantile(f0_hz, 0.75)), 1)
        half_phase = np.pi * (np.cumsum(f0_hz / self._sample_rate) % 1) + 1e-6
        dirichlet_kernel = np.sin((2 * harmonic_count + 1) * half_phase) / np.sin(half_phase)
        return np.asarray((dirichlet_kernel - 1) / np.sqrt(2 * harmonic_count))

    def _render_source(self, source: np.ndarray) -> np.ndarray:
        """Apply a random amplitude envelope to a waveform, and return its mel power spectrogram."""
        sample_count, times = len(source), np.arange(1, len(source) + 1) / self._sample_rate
        attack = np.minimum(times / self._draw_log_uniform(RAMP_RANGE_SECONDS), 1)
        release = np.minimum(times / self._draw_log_uniform(RAMP_RANGE_SECONDS), 1)[::-1]
        envelope = attack * release * np.exp(self._draw_curve(sample_count))
        if self._draw_bernoulli(MODULATION_PROBABILITY):
            pulses = 1.05 + self._draw_sinusoid(sample_count, PULSE_RATE_RANGE_HZ)
            envelope *= pulses ** self._draw_log_uniform((0.5, 3))
        padding = 2 * self._sample_rate // self._config.frame_rate
        samples = np.pad(source * envelope, padding).astype(np.float32)
        return compute_mel_spectrogram(samples, self._config)

    def _draw_band_pass(self, power: np.ndarray) -> np.ndarray:
        """Return gains around the strongest band, which simulate a recorder or a distant source."""
        band_offsets = np.arange(MEL_BAND_COUNT) - power.sum(axis=0).argmax()
        lower_width, upper_width = self._rng.uniform(2, MEL_BAND_COUNT * 0.6, 2)
        upper_roll_off = np.exp(band_offsets - upper_width) ** 2
        lower_roll_off = np.exp(-band_offsets - lower_width) ** 2
        return 1 / (1 + upper_roll_off + lower_roll_off)

    def _draw_spectral_tilt(self, min_exponent: float, max_exponent: float) -> np.ndarray:
        """Return a gain for each band that is a random power of its frequency."""
        return self._band_hz ** self._rng.uniform(min_exponent, max_exponent)

    def _draw_spectral_envelope(self) -> np.ndarray:
        """Return a smooth random gain for each band."""
        return np.exp(self._rng.uniform(0, 4) * self._draw_curve(MEL_BAND_COUNT, max_knot_count=9))

    def _draw_curve(self, length: int, max_knot_count: int = 5) -> np.ndarray:
        """Return a random piecewise linear curve with a magnitude of about 1."""
        knots = self._rng.normal(0, 0.7, self._rng.integers(2, max_knot_count + 1))
        return _interpolate_knots(knots, length)

    def _draw_sinusoid(self, sample_count: int, frequency_range_hz: ParameterRange) -> np.ndarray:
        frequency_hz = self._draw_log_uniform(frequency_range_hz)
        return np.sin(2 * np.pi * frequency_hz / self._sample_rate * np.arange(sample_count))

    def _draw_white_noise(self, sample_count: int) -> np.ndarray:
        return self._rng.standard_normal(sample_count)

    def _draw_sample_count(self, duration_range_seconds: ParameterRange) -> int:
        return round(self._draw_log_uniform(duration_range_seconds) * self._sample_rate)

    def _draw_log_uniform(self, limits: ParameterRange) -> float:
        return float(np.exp(self._rng.uniform(*np.log(limits))))

    def _draw_bernoulli(self, probability: float) -> bool:
        return self._rng.random() < probability


def _interpolate_knots(knots: np.ndarray, length: int) -> np.ndarray:
    """Interpolate evenly spaced `knots` linearly to `length` values."""
    return np.interp(np.linspace(0, len(knots) - 1, length), range(len(knots)), knots)


class SyntheticSpectrograms(NamedTuple):
    """Sounds concatenated in time, as power over noise with shape (frame_count, band_count).

    Attributes:
        negatives: The synthetic negatives, without noise and separated by frames of zeros.
        backgrounds: The non-stationary backgrounds.
    """

    negatives: FloatArray
    backgrounds: FloatArray


def generate_synthetic_spectrograms(
    negative_count: int, config: SpectrogramConfig, seed: int
) -> SyntheticSpectrograms:
    """Generate `negative_count` negatives, and one background per `NEGATIVES_PER_BACKGROUND`."""
    # Far from the speech band, only the variety of spectrogram shapes matters, not their frequency.
    if config.low_hz != MIN_FREQUENCY_HZ or config.sample_rate > MAX_SAMPLE_RATE:
        config = SpectrogramConfig(sample_rate=16_000, noise_floor_seconds=0)
    config = replace(config, noise_floor_seconds=BACKGROUND_SECONDS / 2)
    rng = np.random.default_rng(seed)
    generator, segments = HardNegativeGenerator(config, rng), []
    for _ in range(negative_count):
        gap = np.zeros((rng.integers(*GAP_RANGE_FRAMES), MEL_BAND_COUNT), np.float32)
        negative = generator.generate_negative()
        segments += [negative * 10 ** (rng.uniform(*PEAK_SNR_RANGE_DB) / 10), gap]
    background_count = negative_count // NEGATIVES_PER_BACKGROUND
    backgrounds = [generator.generate_background() for _ in range(background_count)]
    return SyntheticSpectrograms(np.concatenate(segments), np.concatenate(backgrounds))
