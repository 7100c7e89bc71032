"""Reading the examples of a search, and choosing the spectrogram parameters that suit them."""

import itertools
import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from meercall import limits
from meercall.annotations.segments import read_table_segments
from meercall.audio.audio_file import AudioFile
from meercall.audio.files import check_paths_exist, is_table
from meercall.audio.samples import FloatArray, is_silent
from meercall.dsp.noise_floor import (
    MEAN_NORMALISED_NOISE_POWER,
    compute_context_seconds,
    compute_normalised_spectrogram,
)
from meercall.dsp.spectrogram import (
    FRAME_RATES_BY_MAX_DURATION,
    HOPS_PER_WINDOW,
    SpectrogramConfig,
    compute_band_frequencies,
    compute_mel_spectrogram,
)
from meercall.errors import FileError, MeercallError
from meercall.jobs.inputs import find_segments
from meercall.search.patches import add_margins, compute_log_levels, pool_into_columns
from meercall.span import Call

CANDIDATE_SAMPLE_RATES = (16_000, 24_000, 32_000, 48_000, 96_000)
# The fraction of an example's squared `band_log_snr` that lies below its roll-off frequency.
ROLLOFF_FRACTION = 0.9
# The overrides of `SpectrogramConfig` apply if every roll-off frequency is below the threshold.
LOW_FREQUENCY_THRESHOLD_HZ = 300
LOW_FREQUENCY_OVERRIDES = {"sample_rate": 2_000, "low_hz": 10, "window_seconds": 0.1}
MIN_NOISE_FLOOR_SECONDS = 3.0
NOISE_FLOOR_DURATION_FACTOR = 2.5  # the noise floor's window, relative to a call's duration
MIN_EXAMPLE_SECONDS = 0.002
# With less audio around an example, its noise is estimated from the example itself.
MIN_CONTEXT_SECONDS = 1
# The lower limit of a clip's noise, and the level at its call's edges, relative to its peak.
MIN_CLIP_NOISE_FRACTION = 1e-4
CLIP_EDGE_FRACTION = 0.02
# The bands next to a call's bands have weight too, because a true match is quiet there.
NEIGHBOUR_BAND_RADIUS = 6
# Bands that reach this fraction of the highest level all have the maximum weight.
WEIGHT_SATURATION_FRACTION = 0.6


@dataclass(frozen=True)
class QueryExample:
    """The spectrogram of one example call.

    Attributes:
        power_over_noise: The call and its context, of shape (frame_count, band_count).
        start_frame: The call's start, as a fractional index into `power_over_noise`.
        end_frame: Its end, likewise.
    """

    call: Call
    power_over_noise: FloatArray
    start_frame: float
    end_frame: float

    @property
    def duration_frames(self) -> float:
        return self.end_frame - self.start_frame

    def compute_patch(self, column_count: int) -> FloatArray:
        """Return the log levels of the call and its margins, of shape (column_count, band_count).

        Power is clipped at the noise floor, because the example's noise will match no other call.
        """
        start, end = add_margins(self.start_frame, self.end_frame)
        columns = pool_into_columns(self.power_over_noise, start, end, column_count)
        return compute_log_levels(columns.clip(1))

    @cached_property
    def band_log_snr(self) -> FloatArray:
        """The upper quartile of each band's log level in the call, minus the noise floor's."""
        columns = pool_into_columns(self.power_over_noise, self.start_frame, self.end_frame, 10)
        call_levels = np.quantile(compute_log_levels(columns), 0.75, axis=0)
        noise_floor_level = compute_log_levels(np.ones(1, np.float32))
        return np.maximum(call_levels - noise_floor_level, 0) + 1e-6


@dataclass(frozen=True)
class SearchQuery:
    """The examples of one label."""

    label: str
    examples: list[QueryExample]

    @cached_property
    def band_log_snr(self) -> FloatArray:
        """The mean of the examples' `band_log_snr`, each scaled to a maximum of 1."""
        return np.mean(
            [example.band_log_snr / example.band_log_snr.max() for example in self.examples], axis=0
        )

    @cached_property
    def band_weights(self) -> FloatArray:
        """The weight of each band in the correlation. The weights sum to 1.

        They are concentrated around the call's bands, since other animals call in the other bands.
        """
        dilated = _make_sliding_windows(self.band_log_snr, NEIGHBOUR_BAND_RADIUS).max(axis=1)
        smoothed = _make_sliding_windows(dilated, NEIGHBOUR_BAND_RADIUS // 2).mean(axis=1)
        weights = np.minimum(smoothed / smoothed.max(), WEIGHT_SATURATION_FRACTION) ** 2
        return (weights / weights.sum()).astype(np.float32)


def read_example_calls(paths: Sequence[str]) -> Iterator[Call | FileError]:
    """Yield a call for each clip, clip in a directory or table row, and an error for a bad row."""
    check_paths_exist(paths)
    for path in paths:
        if is_table(path):
            yield from read_table_segments(path)
        else:
            yield from (Call(segment.file) for segment in find_segments([path]))


def read_queries(
    calls: Iterable[Call | FileError],
) -> tuple[SpectrogramConfig, list[SearchQuery], list[FileError]]:
    """Read the audio of the example `calls`, and group them by label.

    Returns:
        The spectrogram parameters that suit the examples' durations and frequencies, one query for
        each label, and an error for each example that was skipped.

    Raises:
        MeercallError: If there are too many examples, or none is usable.
    """
    calls = list(itertools.islice(calls, limits.MAX_EXAMPLE_COUNT + 1))
    if len(calls) > limits.MAX_EXAMPLE_COUNT:
        raise MeercallError(
            f"a search takes at most {limits.MAX_EXAMPLE_COUNT} examples; "
            "use fewer, or train a model on them with 'meercall train'"
        )
    errors = [call for call in calls if isinstance(call, FileError)]
    measurements = {}
    for call in (call for call in calls if isinstance(call, Call)):
        try:
            measurements[call] = _measure_example(call)
        except FileError as error:
            errors.append(error)
    if not measurements:
        raise MeercallError("\n  ".join(["no usable example", *map(str, errors[:10])]))
    sample_rates, durations_seconds, rolloffs_hz = zip(*measurements.values(), strict=True)
    config = _choose_spectrogram_config(max(sample_rates), statistics.median(durations_seconds))
    if max(rolloffs_hz) < LOW_FREQUENCY_THRESHOLD_HZ and config.frame_rate <= 250:
        config = replace(config, **LOW_FREQUENCY_OVERRIDES)  # type: ignore[arg-type]
    examples = [_read_example(call, config) for call in measurements]
    examples.sort(key=lambda example: example.call.label)
    by_label = itertools.groupby(examples, lambda example: example.call.label)
    return config, [SearchQuery(label, list(group)) for label, group in by_label], errors


def _choose_spectrogram_config(sample_rate: int, call_seconds: float) -> SpectrogramConfig:
    frame_rate = next(
        rate for max_seconds, rate in FRAME_RATES_BY_MAX_DURATION if call_seconds < max_seconds
    )
    return SpectrogramConfig(
        sample_rate=1000 * math.ceil(sample_rate / 1000),
        noise_floor_seconds=max(
            MIN_NOISE_FLOOR_SECONDS, NOISE_FLOOR_DURATION_FACTOR * call_seconds
        ),
        frame_rate=frame_rate,  # type: ignore[arg-type]
        window_seconds=HOPS_PER_WINDOW / frame_rate,
    )


def _measure_example(call: Call) -> tuple[int, float, float]:
    """Validate an example, and measure it at its file's sample rate.

    Returns:
        The lowest candidate sample rate that covers the call, or the file's rate if that is lower;
        the call's duration in seconds; and its roll-off frequency in Hz.

    Raises:
        FileError: If the example is unreadable, silent, too short or too long.
    """
    with AudioFile(call.file) as audio:
        start_s, end_s = audio.resolve_interval(call.start_s, call.end_s)
        duration_seconds = end_s - start_s
        location = "" if call.start_s is None else f" at {start_s:g}-{end_s:g} s"
        if not MIN_EXAMPLE_SECONDS <= duration_seconds <= limits.MAX_CLIP_SECONDS:
            raise FileError(
                call.file,
                f"the example{location} lasts {duration_seconds:g} s, but must last from "
                f"{MIN_EXAMPLE_SECONDS:g} to {limits.MAX_CLIP_SECONDS:g} s",
            )
        samples = audio.read(start_s, end_s)
        if all(is_silent(samples[:, index]) for index in audio.get_channel_indices(call.channel)):
            raise FileError(call.file, f"is silent{location}")
    config = _choose_spectrogram_config(audio.sample_rate, min(duration_seconds, 0.4))
    example, bands_hz = _read_example(call, config), compute_band_frequencies(config)
    cumulative_snr = np.cumsum(example.band_log_snr**2)
    rolloff_hz = bands_hz[np.searchsorted(cumulative_snr, ROLLOFF_FRACTION * cumulative_snr[-1])]
    sufficient_rates = (rate for rate in CANDIDATE_SAMPLE_RATES if 0.45 * rate > rolloff_hz)
    sample_rate = min(next(sufficient_rates, audio.sample_rate), audio.sample_rate)
    return sample_rate, example.duration_frames / config.frame_rate, rolloff_hz


def _read_example(call: Call, config: SpectrogramConfig) -> QueryExample:
    """Compute the normalised spectrogram of `call`, on the channel with the highest SNR."""
    with AudioFile(call.file) as audio:
        start_s, end_s = audio.resolve_interval(call.start_s, call.end_s)
        has_context = audio.duration_seconds - (end_s - start_s) >= MIN_CONTEXT_SECONDS
        context_seconds = compute_context_seconds(config) * has_context
        read_start_s = max(math.floor(start_s - context_seconds), 0) if has_context else start_s
        channel_indices = audio.get_channel_indices(call.channel)
        samples = audio.read_resampled(
            channel_indices, read_start_s, end_s + context_seconds, config.sample_rate
        )
    start, end = ((time - read_start_s) * config.frame_rate for time in (start_s, end_s))
    channel_examples = []
    for channel_samples in samples.T:
        if has_context:
            # Retain only the call's duration plus 8 frames on each side, which covers its margins.
            crop_start = max(2 * math.floor(start) - math.ceil(end) - 8, 0)
            crop_stop = int(2 * end - start) + 8
            spectrogram = compute_normalised_spectrogram(channel_samples, config)
            power_over_noise = spectrogram.power_over_noise[crop_start:crop_stop].copy()
            bounds = start - crop_start, end - crop_start
        else:
            power = compute_mel_spectrogram(channel_samples, config)[: math.ceil(end) + 1]
            power_over_noise = _normalise_by_clip_noise(power)
            is_whole_file = call.start_s is None
            bounds = _find_call_bounds(power_over_noise, end) if is_whole_file else (start, end)
        channel_examples.append(QueryExample(call, power_over_noise, *bounds))
    return max(channel_examples, key=lambda example: example.band_log_snr.sum())


def _normalise_by_clip_noise(power: FloatArray) -> FloatArray:
    """Convert the mel `power` of a clip with no context into power over the noise floor.

    A band's noise is a low quantile of its power. A constant tone raises that quantile, so it is
    limited by the median over the neighbouring bands.
    """
    band_noise = 2.5 * np.quantile(power, 0.2, axis=0)
    neighbour_noise = np.median(_make_sliding_windows(band_noise, NEIGHBOUR_BAND_RADIUS), axis=1)
    noise = np.minimum(band_noise, 2 * neighbour_noise)
    peak_call_power = (power * (power > 10 * noise)).max()
    noise = np.maximum(noise, MIN_CLIP_NOISE_FRACTION * peak_call_power)
    return (MEAN_NORMALISED_NOISE_POWER * power / (noise + 1e-20)).astype(np.float32)


def _find_call_bounds(power_over_noise: FloatArray, end_frame: float) -> tuple[float, float]:
    """Return the frames of a clip's call if it fills under half of the clip, else of the clip."""
    excess_power = np.maximum(power_over_noise - 3, 0).sum(axis=1)
    envelope = np.convolve(excess_power, np.ones(3))[1:-1]
    call_frames = np.flatnonzero(envelope >= CLIP_EDGE_FRACTION * envelope.max())
    if call_frames[-1] - call_frames[0] < end_frame / 2:
        return int(call_frames[0]), int(call_frames[-1]) + 1
    return 0, end_frame


def _make_sliding_windows(values: FloatArray, radius: int) -> FloatArray:
    """Return the window centred on each value, of shape (len(values), 2 * radius + 1)."""
    return sliding_window_view(np.pad(values, radius, "edge"), 2 * radius + 1)
