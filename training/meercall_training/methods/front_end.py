"""The STFT and mel front end of every torch model.

The two modules compute the DFT as a convolution or a matrix product, which onnxruntime runs faster
than ONNX's STFT operator. `compute_mel_power` uses the FFT, which is faster in training. All three
apply a periodic Hann window and do not scale the spectrum.

A filter bank has the shape (window_size // 2 + 1, band_count), as `meercall.dsp.mel` returns it.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from meercall.dsp.stft import make_dft_basis


class MelSpectrogram(nn.Module):
    """The mel power of evenly spaced, centred frames, with reflection padding."""

    basis: torch.Tensor
    bank: torch.Tensor

    def __init__(self, bank: np.ndarray, *, window_size: int, hop_size: int) -> None:
        super().__init__()
        self.window_size, self.hop_size = window_size, hop_size
        real_basis, real_bank = _make_real_weights(make_dft_basis(window_size), bank)
        self.register_buffer("basis", real_basis[:, None])
        self.register_buffer("bank", real_bank.T)

    def forward(self, waveform: torch.Tensor) -> torch.Tensor:
        """Map shape (1, sample_count) to (band_count, frame_count)."""
        padded = functional.pad(waveform[:, None], (self.window_size // 2,) * 2, "reflect")
        components = functional.conv1d(padded, self.basis, stride=self.hop_size)[0]
        return self.bank @ (components * components)


class FrameMelPower(nn.Module):
    """The mel power of frames at any positions, after each frame's mean is subtracted."""

    basis: torch.Tensor
    bank: torch.Tensor

    def __init__(self, bank: np.ndarray, *, window_size: int) -> None:
        super().__init__()
        self.window_size = window_size
        used_bins = np.flatnonzero(bank.any(axis=1))
        basis = make_dft_basis(window_size)[used_bins]
        basis -= basis.mean(axis=1, keepdims=True)  # This is equivalent to centring each frame.
        real_basis, real_bank = _make_real_weights(basis, bank[used_bins])
        self.register_buffer("basis", real_basis.T.contiguous())
        self.register_buffer("bank", real_bank)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        """Map shape (..., window_size) to (..., band_count)."""
        components = frames @ self.basis
        return (components * components) @ self.bank


def compute_mel_power(frames: torch.Tensor, banks: torch.Tensor) -> torch.Tensor:
    """Compute the result of `FrameMelPower` by FFT, with a filter bank for each clip.

    Args:
        frames: Shape (clip_count, frame_count, window_size).
        banks: Shape (clip_count, window_size // 2 + 1, band_count).

    Returns:
        Shape (clip_count, frame_count, band_count).
    """
    # This window differs from `make_hann_window` by rounding only, but training amplifies such a
    # difference: replacing it changes the model that each seed gives.
    window = torch.hann_window(frames.shape[2])
    spectrum = torch.fft.rfft((frames - frames.mean(2, keepdim=True)) * window)
    return (spectrum.real.square() + spectrum.imag.square()) @ banks


def _make_real_weights(basis: np.ndarray, bank: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    """Stack the real and imaginary rows of `basis`, and repeat `bank` so that it sums both."""
    real_basis, real_bank = np.vstack([basis.real, basis.imag]), np.vstack([bank, bank])
    return torch.tensor(real_basis).float(), torch.tensor(real_bank).float()
