"""The signal-to-noise ratio (SNR) of labelled calls, measured as `detect` measures `snr_db`."""

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from meercall.audio.audio_file import AudioFile
from meercall.detection.measurements import compute_measurements
from meercall.dsp.noise_floor import compute_normalised_spectrogram
from meercall.dsp.spectrogram import SpectrogramConfig
from meercall.errors import FileError
from meercall.span import Span

BLOCK_SECONDS = 60  # calls that start in the same block share one read and one spectrogram
MARGIN_SECONDS = 2  # audio on each side of a block's calls, for the noise estimate


def compute_snr_by_span(calls: Iterable[Span], config: SpectrogramConfig) -> dict[Span, float]:
    """Return each call's SNR in dB. Calls that are unreadable or too short are absent."""
    snr_by_span: dict[Span, float] = {}
    spans = sorted((call.span for call in calls), key=_get_block_key)
    for _, block_spans in itertools.groupby(spans, _get_block_key):
        with suppress(FileError):
            snr_by_span |= _measure_block_snr(list(block_spans), config)
    return snr_by_span


def _get_block_key(span: Span) -> tuple[str, int, float]:
    return span.file, span.channel or 1, span.interval[0] // BLOCK_SECONDS


def _measure_block_snr(
    spans: list[Span], config: SpectrogramConfig
) -> Iterator[tuple[Span, float]]:
    """Yield (span, SNR in dB) for `spans`, which are in one block of one channel."""
    sample_rate = config.sample_rate
    with AudioFile(spans[0].file) as audio:
        intervals = np.array([audio.resolve_interval(span.start_s, span.end_s) for span in spans])
        start_s = max(math.floor(intervals.min()) - MARGIN_SECONDS, 0)
        end_s = intervals.max() + MARGIN_SECONDS
        channel_indices = audio.get_channel_indices(spans[0].channel or 1)
        samples = audio.read_resampled(channel_indices, start_s, end_s, sample_rate)[:, 0]
    block_intervals = (intervals - start_s).clip(0, len(samples) / sample_rate)
    is_measurable = block_intervals[:, 1] - block_intervals[:, 0] > 2 / sample_rate
    if is_measurable.any():
        pooled_power = compute_normalised_spectrogram(samples, config).pooled_power
        measurements = compute_measurements(
            samples, config, pooled_power, block_intervals[is_measurable]
        )
        snr_values = (snr_db for _, snr_db, *_ in measurements)
        yield from zip(itertools.compress(spans, is_measurable), snr_values, strict=True)
