"""The mel power spectrogram of the detector, of search and of the attribute classifiers.

Bundles depend on these numbers, so changing them changes the bundle format.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Literal

import msgspec
import numpy as np

from meercall.audio.samples import FloatArray
from meercall.dsp.mel import MEL_BAND_COUNT, MIN_FREQUENCY_HZ, make_mel_filter_bank
from meercall.dsp.stft import compute_interleaved_power, frame_signal, make_hann_window
from meercall.limits import BoundedSeconds, NonNegativeFloat, SampleRate

# (max_seconds, frame_rate): the frame rate for calls whose median duration is below max_seconds.
FRAME_RATES_BY_MAX_DURATION = (
    (0.015, 1000),
    (0.03, 500),
    (0.5, 250),
    (1.2, 100),
    (3, 50),
    (math.inf, 20),
)
HOPS_PER_WINDOW = 4
# A pool is a group of frames whose power is averaged. Every frame rate is a multiple of this size,
# so the pools of all blocks that start on a whole second are aligned.
POOL_FRAMES = 10
FRAMES_PER_BATCH = 500  # keeps the FFT's arrays in cache
BANDS_PER_BLOCK = 16  # the width of the dense blocks into which the filter bank is split


@dataclass(frozen=True, kw_only=True)
class SpectrogramConfig:
    """The parameters of the mel spectrogram and of its noise normalisation.

    Attributes:
        sample_rate: The rate to which audio is resampled, in Hz.
        noise_floor_seconds: The length of the running minimum that estimates the noise floor.
        frame_rate: STFT frames per second.
        window_seconds: The length of the STFT window.
        low_hz: The lower edge of the mel filter bank.
        high_hz: Its upper edge. None means the Nyquist frequency.
    """

    sample_rate: Annotated[SampleRate, msgspec.Meta(multiple_of=1000)]
    noise_floor_seconds: BoundedSeconds
    frame_rate: Literal[20, 50, 100, 250, 500, 1000] = 250
    window_seconds: Annotated[float, msgspec.Meta(ge=0.004, le=10)] = 0.016
    low_hz: NonNegativeFloat = MIN_FREQUENCY_HZ
    high_hz: NonNegativeFloat | None = None


def compute_mel_spectrogram(samples: FloatArray, config: SpectrogramConfig) -> FloatArray:
    """Return the mel power spectrogram, of shape (frame_count, MEL_BAND_COUNT).

    Frame `i` is centred on `i / frame_rate` seconds. Reflection padding makes `frame_count` a
    multiple of `POOL_FRAMES`.
    """
    hop_size = config.sample_rate // config.frame_rate
    window, _ = make_window_and_filter_bank(config)
    frame_count = -(-len(samples) // (hop_size * POOL_FRAMES)) * POOL_FRAMES
    padding = len(window) // 2, frame_count * hop_size - len(samples) + len(window) // 2
    padded_samples = np.pad(samples, padding, "reflect")
    frames = frame_signal(padded_samples, len(window), hop_size=hop_size)[:frame_count]
    mel_power = np.empty((frame_count, MEL_BAND_COUNT), np.float32)
    for start in range(0, frame_count, FRAMES_PER_BATCH):
        batch = slice(start, start + FRAMES_PER_BATCH)
        power = compute_interleaved_power(frames[batch], window)
        for rows, bands, weights in _split_filter_bank(config):
            np.matmul(power[:, rows], weights, out=mel_power[batch, bands])
    return mel_power


@cache
def compute_band_frequencies(config: SpectrogramConfig) -> FloatArray:
    """Return the centre frequency of each mel band, in Hz."""
    window, _ = make_window_and_filter_bank(config)
    bin_frequencies = np.fft.rfftfreq(len(window), 1 / config.sample_rate)
    bank = make_mel_filter_bank(config.sample_rate, len(window), _get_frequency_range(config))
    return bin_frequencies @ bank


def _get_frequency_range(config: SpectrogramConfig) -> tuple[float, float]:
    return config.low_hz, config.high_hz or config.sample_rate / 2


@cache
def make_window_and_filter_bank(config: SpectrogramConfig) -> tuple[FloatArray, FloatArray]:
    """Return the Hann window, and the mel filter bank for `compute_interleaved_power`'s output."""
    window_size = 2 * round(config.window_seconds * config.sample_rate / 2)
    bank = make_mel_filter_bank(config.sample_rate, window_size, _get_frequency_range(config))
    bank[:2] = 0  # under a periodic Hann window, a DC offset affects only these bins
    return make_hann_window(window_size), np.repeat(bank, 2, axis=0)


@cache
def _split_filter_bank(config: SpectrogramConfig) -> list[tuple[slice, slice, FloatArray]]:
    """Split the sparse filter bank into dense blocks of (rows, bands, weights)."""
    bank, blocks = make_window_and_filter_bank(config)[1], []
    for first_band in range(0, MEL_BAND_COUNT, BANDS_PER_BLOCK):
        bands = slice(first_band, first_band + BANDS_PER_BLOCK)
        nonzero_rows = np.flatnonzero(bank[:, bands].any(axis=1))
        rows = slice(nonzero_rows[0], nonzero_rows[-1] + 1) if len(nonzero_rows) else slice(0)
        blocks.append((rows, bands, bank[rows, bands].copy()))
    return blocks
