"""Convert loosely cut clips and noise clips into annotated recordings for the detector.

BirdNET's users cut 3 s around each call, so most of such a clip is background. An energy detector
locates the call within the clip.
"""

from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from meercall.annotations.dataset import Dataset
from meercall.annotations.label_map import is_noise_class
from meercall.audio.origins import is_whole_file
from meercall.audio.samples import FloatArray, resample_audio
from meercall.bundle.detection_config import DurationLimits, EnergyProfile
from meercall.detection.energy import compute_level_db, find_energy_events
from meercall.dsp.mel import MEL_BAND_COUNT, MIN_FREQUENCY_HZ
from meercall.dsp.noise_floor import compute_normalised_spectrogram
from meercall.intervals import Interval, subtract_intervals
from meercall_training.data.context import StudyContext
from meercall_training.detector.default_config import derive_detection_config

# Clips count as tightly cut if their median duration is below the first limit, or if the median
# fraction that the call fills reaches the second.
MIN_CLIP_SECONDS = 0.5
MAX_CALL_FRACTION = 0.5
MAX_GAP_SECONDS = 0.06  # pulses that are closer together are merged into one event
MAX_PROFILE_CLIP_COUNT = 100  # for each class
SMOOTHING_FRAMES = 8


def convert_clips_to_recordings(context: StudyContext) -> tuple[Dataset, float]:
    """Build the detector's dataset, in which the time around each clip's call is background.

    Clips of a noise class become background too, if the dataset has any labelled interval.

    Returns:
        The dataset, and the median duration in seconds on each side of a clip's call. That duration
        is 0 unless most of the calls were located within clips.
    """
    dataset, files = context.corpus.dataset, context.corpus.dataset.files
    has_only_noise = all(is_noise_class(call.label) for call in dataset.calls)
    noise_clips = [
        call for call in dataset.calls if is_noise_class(call.label) and not has_only_noise
    ]
    calls_by_row = {
        row: call
        for row, call in enumerate(dataset.calls)
        if has_only_noise or not is_noise_class(call.label)
    }
    clip_rows = [row for row, call in calls_by_row.items() if is_whole_file(call, files[call.file])]
    labelled_intervals, paddings_seconds = dict(dataset.labelled_intervals), []
    for row, events in _find_clip_events(context, clip_rows).items():
        (start_s, end_s), *weaker_events = events
        call = calls_by_row[row] = replace(calls_by_row[row], start_s=start_s, end_s=end_s)
        clip_seconds = files[call.file].duration_seconds
        # The weaker events may be calls too, so they are neither calls nor background.
        labelled_intervals[call.file] = subtract_intervals([(0, clip_seconds)], weaker_events)
        paddings_seconds.append((clip_seconds - call.seconds) / 2)
    for clip in (*noise_clips, *dataset.background_clips) if labelled_intervals else ():
        if clip.start_s is None:
            labelled_intervals[clip.file] = [(0, files[clip.file].duration_seconds)]
    calls = list(calls_by_row.values())
    is_mostly_padded = 2 * len(paddings_seconds) > len(calls)
    padding_seconds = round(float(np.median(paddings_seconds)), 3) if is_mostly_padded else 0.0
    return replace(dataset, calls=calls, labelled_intervals=labelled_intervals), padding_seconds


def _find_clip_events(context: StudyContext, rows: list[int]) -> dict[int, list[Interval]]:
    """Return each clip's events by row, strongest first, or nothing for tightly cut clips."""
    corpus = context.corpus
    if not rows or np.median(corpus.durations_seconds[rows]) < MIN_CLIP_SECONDS:
        return {}
    default_config = derive_detection_config(context, corpus.dataset)
    is_low_frequency = default_config.spectrogram.low_hz < MIN_FREQUENCY_HZ
    window_seconds = default_config.spectrogram.window_seconds if is_low_frequency else 0.016
    config = replace(default_config.spectrogram, frame_rate=250, window_seconds=window_seconds)
    durations = replace(default_config.durations, min_seconds=0.008)

    def compute_spectrogram(row: int) -> FloatArray:
        samples = corpus.audio_by_rate[context.sample_rate][row].samples
        samples = resample_audio(samples, context.sample_rate, config.sample_rate)
        return compute_normalised_spectrogram(samples, config).power_over_noise

    events_by_row = {}
    for label in {corpus.calls[row].label for row in rows}:
        class_rows = [row for row in rows if corpus.calls[row].label == label]
        sampled_rows = class_rows[:: len(class_rows) // MAX_PROFILE_CLIP_COUNT + 1]
        profile = EnergyProfile(
            band_weights=_compute_band_weights([compute_spectrogram(row) for row in sampled_rows]),
            max_gap_seconds=max(MAX_GAP_SECONDS, window_seconds),
        )
        for row in class_rows:
            clip_seconds = corpus.durations_seconds[row]
            if events := _rank_energy_events(
                compute_spectrogram(row), config.frame_rate, profile, durations, clip_seconds
            ):
                events_by_row[row] = events
    call_fractions = [
        np.ptp(events_by_row[row][0]) / corpus.durations_seconds[row] if row in events_by_row else 1
        for row in rows
    ]
    return events_by_row if np.median(call_fractions) < MAX_CALL_FRACTION else {}


def _compute_band_weights(spectrograms: list[FloatArray]) -> tuple[float, ...]:
    """Weight each mel band by its median log peak over a class's clips. The weights sum to 1."""
    log_peaks = [
        np.log(uniform_filter1d(spectrogram, SMOOTHING_FRAMES, axis=0).max(axis=0) + 1)
        for spectrogram in spectrograms
    ]
    median_log_peaks = np.median(log_peaks, axis=0)
    weights = np.maximum(median_log_peaks - np.median(median_log_peaks), 0) + 0.1 / MEL_BAND_COUNT
    return tuple((weights / weights.sum()).tolist())


def _rank_energy_events(
    power_over_noise: FloatArray,
    frame_rate: int,
    profile: EnergyProfile,
    durations: DurationLimits,
    clip_seconds: float,
) -> list[Interval]:
    """Return the intervals of a clip's energy events, in descending order of summed level."""
    level_db = compute_level_db(power_over_noise, profile)

    def sum_level(interval: Interval) -> float:
        start_s, end_s = interval
        return float(
            level_db[int(start_s * frame_rate) : int(end_s * frame_rate) + 1].clip(0).sum()
        )

    events = find_energy_events(power_over_noise, frame_rate, profile, durations)
    intervals = [(event.start_s, min(event.end_s, clip_seconds)) for event in events]
    intervals = [(start_s, end_s) for start_s, end_s in intervals if end_s > start_s]
    return sorted(intervals, key=sum_level, reverse=True)
