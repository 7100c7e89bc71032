"""Acoustic measurements of synthetic signals, whose true values are known."""

import numpy as np
import pytest

from helpers import SAMPLE_RATE
from meercall.detection.measurements import compute_measurements
from meercall.dsp.noise_floor import compute_normalised_spectrogram
from meercall.dsp.spectrogram import SpectrogramConfig
from meercall.results.types import DETECTION_COLUMNS

CONFIG = SpectrogramConfig(sample_rate=SAMPLE_RATE, noise_floor_seconds=1.5)
NOISE_RMS = 0.01
TIMES = np.arange(SAMPLE_RATE // 5) / SAMPLE_RATE


def measure_interval(samples, start_s, end_s):
    pooled_power = compute_normalised_spectrogram(samples, CONFIG).pooled_power
    (values,) = compute_measurements(samples, CONFIG, pooled_power, np.array([[start_s, end_s]]))
    return dict(zip(DETECTION_COLUMNS[1:], values, strict=True))


def measure_in_noise(call, background):
    samples = np.random.default_rng(0).normal(0, NOISE_RMS, 5 * SAMPLE_RATE) + background
    samples[2 * SAMPLE_RATE :][: len(call)] += call
    return measure_interval(samples.astype(np.float32), 2, 2 + len(call) / SAMPLE_RATE)


def compute_expected_snr_db(call_power, values):
    noise_power = NOISE_RMS**2 * (values["high_hz"] - values["low_hz"]) / (SAMPLE_RATE / 2)
    return 10 * np.log10(call_power / noise_power)


@pytest.mark.parametrize("tone_hz", [440, 3020, 6500])
@pytest.mark.parametrize("amplitude", [0.03, 0.5])
def test_a_tone_is_measured_despite_a_dc_offset(tone_hz, amplitude):
    values = measure_in_noise(amplitude * np.sin(2 * np.pi * tone_hz * TIMES), background=0.2)
    tone_power = amplitude**2 / 2
    assert values["level_db"] == pytest.approx(10 * np.log10(tone_power + NOISE_RMS**2), abs=0.2)
    assert values["peak_hz"] == pytest.approx(tone_hz, abs=10)
    assert tone_hz - 130 < values["low_hz"] < tone_hz < values["high_hz"] < tone_hz + 130
    assert values["snr_db"] == pytest.approx(compute_expected_snr_db(tone_power, values), abs=1.5)


def test_a_sweep_is_measured_despite_loud_low_frequency_noise():
    low_frequency_noise = np.convolve(
        np.random.default_rng(1).normal(0, 0.3, 5 * SAMPLE_RATE), np.hanning(100) / 10, "same"
    )
    sweep = 0.1 * np.sin(2 * np.pi * (1000 + 5000 * TIMES) * TIMES)
    values = measure_in_noise(sweep, low_frequency_noise)
    assert (values["low_hz"], values["high_hz"]) == pytest.approx((1100, 2900), abs=65)
    in_band_power = 0.9 * 0.1**2 / 2
    assert values["snr_db"] == pytest.approx(compute_expected_snr_db(in_band_power, values), abs=1)


def test_a_call_that_fills_a_very_short_file_has_finite_measurements():
    values = measure_interval(np.sin(np.arange(100, dtype=np.float32)), 0, 100 / SAMPLE_RATE)
    assert np.isfinite(list(values.values())).all()
