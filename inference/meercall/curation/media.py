"""Rendering of a span of a recording as a spectrogram image, or as a WAV file for playback."""

import io
import math
from typing import NamedTuple

import numpy as np
import soundfile

from meercall import limits
from meercall.audio.audio_file import AudioFile
from meercall.audio.samples import FloatArray, resample_audio
from meercall.dsp.stft import compute_stft, frame_signal, make_hann_window
from meercall.errors import MeercallError
from meercall.intervals import Interval
from meercall.span import Span

# The range of levels between the darkest and the brightest pixel.
MIN_DYNAMIC_RANGE_DB = 25
MAX_DYNAMIC_RANGE_DB = 60

MIN_TILE_SECONDS = 0.25
TILE_MARGIN_FRACTION = 0.3  # of the call's duration, for both margins together

WINDOW_SIZE_RANGE = (32, 2**14)  # in samples
# Limits on the STFT work for one image. Every pixel column still gets at least one window.
MAX_WINDOW_COUNT = 6_000
MAX_WINDOWS_PER_COLUMN = 8
MAX_STFT_SAMPLE_COUNT = 4_000_000
# Reading a view with more samples would take seconds, so it is subsampled at evenly spaced times.
MAX_READ_SAMPLE_COUNT = 8_000_000
SUBSAMPLED_COLUMN_COUNT = 600

PLAYBACK_SAMPLE_RATE = 48_000
PLAYBACK_PEAK_AMPLITUDE = 0.7
MAX_PLAYBACK_SECONDS = 60


class SpectrogramViewport(NamedTuple):
    """The frequency range of a spectrogram image, and its size in pixels."""

    low_hz: float
    high_hz: float
    width: int
    height: int


class SpectrogramImage(NamedTuple):
    """A rendered spectrogram.

    Attributes:
        pixels: Intensities of type uint8 and shape (height, column_count), with the highest
            frequency in the first row. A subsampled view may have fewer columns than requested.
        view_interval: The times at the left and right edges of the image, in seconds.
        span_interval: The times of the span, without a tile's margins, in seconds.
    """

    pixels: np.ndarray
    view_interval: Interval
    span_interval: Interval


def render_spectrogram(
    span: Span, viewport: SpectrogramViewport, *, is_tile: bool = False
) -> SpectrogramImage:
    """Render the log-magnitude spectrogram of `span` on a linear frequency axis.

    Args:
        span: The audio to render. Without a channel, the first channel is used.
        viewport: The frequency range and the image size.
        is_tile: Whether to render a thumbnail of one call. A tile has a margin on each side, and
            shows at most `limits.MAX_CLIP_SECONDS` of the span. The span may be a whole file.

    Raises:
        MeercallError: The frequency range or the interval is empty, or the audio cannot be read.
    """
    if viewport.high_hz < viewport.low_hz + 1 or not (is_tile or span.seconds > 0):
        raise MeercallError(
            f"the spectrogram's frequency range ({viewport.low_hz:g} to {viewport.high_hz:g} Hz) "
            "must be at least 1 Hz wide, and its interval must end after it starts"
        )
    with AudioFile(span.file) as audio:
        start_s, end_s = (
            audio.resolve_interval(span.start_s, span.end_s) if is_tile else span.interval
        )
        margin_s = 0.0
        if is_tile:
            end_s = min(end_s, start_s + limits.MAX_CLIP_SECONDS)
            duration_s = end_s - start_s
            margin_s = max(MIN_TILE_SECONDS - duration_s, TILE_MARGIN_FRACTION * duration_s) / 2
        view_interval = start_s - margin_s, end_s + margin_s
        channel_index = audio.get_channel_indices(span.channel)[0]
        frames = _read_frames(audio, channel_index, view_interval, viewport)
    window_size = frames.shape[2]
    zero_mean_frames = frames - frames.mean(axis=2, keepdims=True)
    # Zero-pad to at least one FFT bin for every two rows, but to no more than four window sizes.
    hz_per_row = (viewport.high_hz - viewport.low_hz) / viewport.height
    target_fft_size = 2 ** math.ceil(math.log2(audio.sample_rate / hz_per_row / 2))
    fft_size = min(max(window_size, target_fft_size), 4 * window_size)
    hann_window = make_hann_window(window_size, periodic=False)
    # Max pooling over each column's frames keeps short calls visible in a long view.
    magnitudes = np.abs(compute_stft(zero_mean_frames, hann_window, fft_size=fft_size)).max(axis=1)
    row_magnitudes = _resample_frequency_axis(magnitudes, viewport, fft_size / audio.sample_rate)
    levels_db = 20 * np.log10(row_magnitudes + 1e-12)
    return SpectrogramImage(_quantise_levels(levels_db.T[::-1]), view_interval, (start_s, end_s))


def render_audio(span: Span, *, margin_s: float = 0, slowdown_factor: float = 1) -> bytes:
    """Return `span` as a peak-normalised mono WAV file at `PLAYBACK_SAMPLE_RATE`.

    Args:
        span: The audio to play. It is truncated to play for at most `MAX_PLAYBACK_SECONDS`.
        margin_s: The seconds of audio to add before and after the span.
        slowdown_factor: The time expansion. 10 plays ten times slower, at a tenth of the frequency.
    """
    with AudioFile(span.file) as audio:
        start_s, end_s = audio.resolve_interval(
            span.start_s, span.end_s and min(span.end_s, audio.duration_seconds)
        )
        end_s = min(end_s, start_s + MAX_PLAYBACK_SECONDS / slowdown_factor)
        all_channels = audio.read(start_s - margin_s, end_s + margin_s)
        samples = all_channels[:, audio.get_channel_indices(span.channel)[0]]
    samples = resample_audio(
        samples - samples.mean(), round(audio.sample_rate / slowdown_factor), PLAYBACK_SAMPLE_RATE
    )
    normalised_samples = PLAYBACK_PEAK_AMPLITUDE * samples / (np.abs(samples).max() + 1e-9)
    wav_buffer = io.BytesIO()
    soundfile.write(wav_buffer, normalised_samples, PLAYBACK_SAMPLE_RATE, format="WAV")
    return wav_buffer.getvalue()


def _read_frames(
    audio: AudioFile, channel_index: int, view_interval: Interval, viewport: SpectrogramViewport
) -> FloatArray:
    """Return the STFT frames of a view, with shape (column_count, frames_per_column, window_size).

    The window size makes the time resolution and the frequency resolution about equal in pixels.
    """
    duration_s = view_interval[1] - view_interval[0]
    rows_per_hz = viewport.height / (viewport.high_hz - viewport.low_hz)
    window_s = min(2 * math.sqrt(duration_s / viewport.width * rows_per_hz), 0.6 * rows_per_hz)
    window_size = int(
        np.clip(2 ** round(math.log2(window_s * audio.sample_rate)), *WINDOW_SIZE_RANGE)
    )
    sample_count = duration_s * audio.sample_rate
    is_subsampled = sample_count * audio.channel_count > MAX_READ_SAMPLE_COUNT
    column_count = min(viewport.width, SUBSAMPLED_COLUMN_COUNT) if is_subsampled else viewport.width
    max_frame_count = min(MAX_WINDOW_COUNT, MAX_STFT_SAMPLE_COUNT // window_size)
    frames_to_cover_column = math.ceil(sample_count / column_count / window_size)
    frames_per_column = max(
        min(frames_to_cover_column, max_frame_count // column_count, MAX_WINDOWS_PER_COLUMN), 1
    )
    shape = column_count, frames_per_column, window_size
    if is_subsampled:
        offsets = np.linspace(*view_interval, column_count, endpoint=False) * audio.sample_rate
        column_samples = [
            _read_padded_samples(audio, channel_index, int(offset), frames_per_column * window_size)
            for offset in offsets
        ]
        return np.reshape(column_samples, shape)
    hop_size = sample_count / column_count / frames_per_column
    frame_centres = (np.arange(column_count * frames_per_column) + 0.5) * hop_size
    first_offset = round(view_interval[0] * audio.sample_rate) - window_size // 2
    samples = _read_padded_samples(
        audio, channel_index, first_offset, int(frame_centres[-1]) + window_size
    )
    return frame_signal(samples, window_size)[frame_centres.astype(int)].reshape(shape)


def _read_padded_samples(
    audio: AudioFile, channel_index: int, offset: int, sample_count: int
) -> FloatArray:
    """Return zero-mean samples from index `offset`, zero-padded beyond the recording's ends."""
    padded_samples = np.zeros(sample_count, np.float32)
    if -sample_count < offset < audio.frame_count:
        start_s, end_s = offset / audio.sample_rate, (offset + sample_count) / audio.sample_rate
        samples = audio.read(start_s, end_s)[:, channel_index]
        padded_samples[max(-offset, 0) :][: len(samples)] = samples - samples.mean()
    return padded_samples


def _resample_frequency_axis(
    magnitudes: FloatArray, viewport: SpectrogramViewport, bins_per_hz: float
) -> FloatArray:
    """Convert `magnitudes` from shape (column_count, bin_count) to (column_count, height).

    Uses max pooling if a row is wider than an FFT bin, and linear interpolation otherwise.
    """
    row_edges = np.linspace(viewport.low_hz, viewport.high_hz, viewport.height + 1) * bins_per_hz
    magnitudes = np.pad(magnitudes, ((0, 0), (0, 2)))  # zeros for rows above the Nyquist frequency
    row_edges = row_edges.clip(0, magnitudes.shape[1] - 2)
    if row_edges[1] - row_edges[0] > 1:
        return np.maximum.reduceat(magnitudes, np.rint(row_edges).astype(int), axis=1)[:, :-1]
    fractions, integer_parts = np.modf((row_edges[:-1] + row_edges[1:]) / 2)
    bins = integer_parts.astype(int)
    interpolated = (1 - fractions) * magnitudes[:, bins] + fractions * magnitudes[:, bins + 1]
    return interpolated.astype(np.float32)


def _quantise_levels(levels_db: FloatArray) -> np.ndarray:
    """Map levels to 0-255, from 6 dB below the median to the peak, within the dynamic range limits.

    The rows of `levels_db` are in descending order of frequency. Digital silence maps to 0.
    """
    # The lowest sixteenth of the rows is excluded, because low-frequency noise would otherwise set
    # the peak and leave a faint call dark.
    peak_db = levels_db[: len(levels_db) * 15 // 16].max()
    # The median excludes padding. Every seventh value is enough to estimate it.
    unpadded_levels_db = levels_db[levels_db > peak_db - 2 * MAX_DYNAMIC_RANGE_DB][::7]
    floor_db = min(
        max(peak_db - MAX_DYNAMIC_RANGE_DB, np.median(unpadded_levels_db) - 6),
        peak_db - MIN_DYNAMIC_RANGE_DB,
    )
    has_signal = peak_db > -200
    intensities = (levels_db - floor_db) * (255 / (peak_db - floor_db)) * has_signal
    return np.ascontiguousarray(intensities.clip(0, 255), np.uint8)
