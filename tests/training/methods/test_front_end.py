"""Agreement between the torch and NumPy front ends."""

import numpy as np
import pytest
import torch

from meercall.dsp.mel import make_mel_filter_bank
from meercall.dsp.stft import compute_stft, frame_signal, make_hann_window
from meercall_training.methods.front_end import FrameMelPower, MelSpectrogram, compute_mel_power

# The DC offset shows whether each frame's mean is subtracted.
SAMPLES = np.random.default_rng(0).normal(0.5, 1, 4000).astype(np.float32)
HOP_SIZE = 90

pytestmark = pytest.mark.parametrize("window_size", [64, 400])


@pytest.fixture
def bank(window_size):
    return make_mel_filter_bank(16_000, window_size, (60, 8000))


def compute_expected_power(frames, bank):
    return np.abs(compute_stft(frames, make_hann_window(frames.shape[1]))) ** 2 @ bank


def test_convolution_agrees_with_numpy(window_size, bank):
    padded = np.pad(SAMPLES, window_size // 2, "reflect")
    expected = compute_expected_power(frame_signal(padded, window_size, hop_size=HOP_SIZE), bank)
    spectrogram = MelSpectrogram(bank, window_size=window_size, hop_size=HOP_SIZE)
    np.testing.assert_allclose(spectrogram(torch.tensor(SAMPLES)[None]).T, expected, rtol=1e-3)


def test_matrix_product_and_fft_agree_with_numpy(window_size, bank):
    frames = frame_signal(SAMPLES, window_size, hop_size=HOP_SIZE)
    expected = compute_expected_power(frames - frames.mean(axis=1, keepdims=True), bank)
    batch = torch.tensor(frames)[None]
    matrix_power = FrameMelPower(bank, window_size=window_size)(batch)
    fft_power = compute_mel_power(batch, torch.tensor(bank)[None])
    np.testing.assert_allclose(matrix_power[0], expected, rtol=1e-3)
    np.testing.assert_allclose(fft_power[0], expected, rtol=1e-3)
