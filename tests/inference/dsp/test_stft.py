import numpy as np
import pytest
from scipy.signal import get_window

from meercall.dsp.stft import (
    compute_interleaved_power,
    compute_stft,
    frame_signal,
    make_dft_basis,
    make_hann_window,
)

WINDOW_SIZE = 64
SAMPLES = np.random.default_rng(0).normal(size=1000).astype(np.float32)
FRAMES = frame_signal(SAMPLES, WINDOW_SIZE, hop_size=16)
WINDOW = make_hann_window(WINDOW_SIZE)


@pytest.mark.parametrize("periodic", [True, False])
def test_hann_window_matches_scipy(periodic):
    expected = get_window("hann", WINDOW_SIZE, fftbins=periodic)
    assert make_hann_window(WINDOW_SIZE, periodic=periodic) == pytest.approx(expected, abs=1e-7)


def test_frames_start_at_multiples_of_the_hop_size():
    assert FRAMES.shape == (59, WINDOW_SIZE)
    np.testing.assert_array_equal(FRAMES[3], SAMPLES[48 : 48 + WINDOW_SIZE])


def test_interleaved_terms_sum_to_the_power_spectrum():
    terms = compute_interleaved_power(FRAMES, WINDOW)
    expected = np.abs(compute_stft(FRAMES, WINDOW) / WINDOW_SIZE) ** 2
    np.testing.assert_allclose(terms[:, ::2] + terms[:, 1::2], expected, atol=1e-7)


def test_dft_basis_reproduces_the_stft():
    actual = FRAMES @ make_dft_basis(WINDOW_SIZE).T
    np.testing.assert_allclose(actual, compute_stft(FRAMES, WINDOW), atol=1e-5)
