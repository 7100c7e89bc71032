import numpy as np
import pytest

from helpers import load_dataset, write_wav
from meercall_training.data import demo
from meercall_training.data.bands import CallSpectra


def estimate_tone_ranges(directory, frequency_hz, sample_rate, rumble_amplitude=0.0):
    """Write eight noisy tones of one class, and return their estimated frequency range."""
    rng, times = np.random.default_rng(0), np.arange(sample_rate // 5) / sample_rate
    for index in range(8):
        phase = 2 * np.pi * frequency_hz * rng.uniform(0.98, 1.02) * times
        tone = 0.01 * np.sin(phase) * np.hanning(len(times))
        rumble = np.cumsum(demo.generate_noise(len(times), rng))
        rumble = rumble_amplitude * (rumble - rumble.mean()) / rumble.std()
        noise = rng.normal(0, 3e-4, len(times)) + rumble
        write_wav(directory / f"a/{index}.wav", tone + noise, sample_rate, subtype="FLOAT")
    calls = load_dataset(directory).calls
    return CallSpectra(calls).estimate_frequency_ranges(calls)


@pytest.mark.parametrize(
    ("frequency_hz", "expected_rate"), [(900, 16_000), (9_000, 24_000), (19_000, 48_000)]
)
def test_the_sample_rate_covers_the_calls_despite_strong_low_frequency_noise(
    tmp_path, frequency_hz, expected_rate
):
    ranges = estimate_tone_ranges(tmp_path, frequency_hz, 96_000, rumble_amplitude=0.1)
    assert ranges.choose_sample_rate(96_000) == expected_rate
    call_band = ranges.compute_call_band(expected_rate / 2)
    assert call_band == pytest.approx((frequency_hz, frequency_hz), rel=0.2)


def test_the_call_band_is_limited_to_the_nyquist_frequency(tmp_path):
    ranges = estimate_tone_ranges(tmp_path, 4_000, 16_000)
    assert ranges.compute_call_band(4_000)[1] <= 4_000
    assert ranges.compute_call_band(2_000) is None
