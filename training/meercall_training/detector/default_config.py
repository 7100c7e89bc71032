"""Derive the default detection parameters from the training calls' frequencies and durations."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from meercall.annotations.dataset import Dataset
from meercall.annotations.label_map import is_noise_class
from meercall.audio.samples import resample_audio
from meercall.bundle.detection_config import (
    ClassPolicy,
    DetectionConfig,
    DetectionThresholds,
    DurationLimits,
    EnergyProfile,
)
from meercall.detection.energy import DYNAMIC_RANGE_DB, compute_level_db
from meercall.detection.events import find_runs
from meercall.dsp.mel import MIN_FREQUENCY_HZ
from meercall.dsp.spectrogram import (
    FRAME_RATES_BY_MAX_DURATION,
    HOPS_PER_WINDOW,
    SpectrogramConfig,
    compute_mel_spectrogram,
)
from meercall_training.data.context import StudyContext

MIN_FRAMES_PER_CALL = 3  # for a call at the 2nd percentile of duration
MAX_PROFILE_CLIP_COUNT = 1_000
GAP_MARGIN_FACTOR = 1.5  # `max_gap_seconds` as a multiple of the pause between a call's pulses


def derive_detection_config(context: StudyContext, dataset: Dataset) -> DetectionConfig:
    """Return a config for the study's frequency band and the call durations in `dataset`."""
    durations_seconds = [
        dataset.get_duration_seconds(call)
        for call in dataset.calls
        if not is_noise_class(call.label)
    ]
    short_seconds, median_seconds, long_seconds = np.quantile(
        durations_seconds or context.corpus.durations_seconds, (0.02, 0.5, 0.99)
    )
    low_hz, high_hz = context.create_fit_settings(context.sample_rate).band_hz
    frame_rate = _choose_frame_rate(short_seconds, median_seconds)
    min_window_seconds = 1 / low_hz if low_hz < MIN_FREQUENCY_HZ else 0
    non_call_classes = (
        tuple(filter(is_noise_class, context.corpus.classes)) if durations_seconds else ()
    )
    return DetectionConfig(
        spectrogram=SpectrogramConfig(
            sample_rate=1000 * math.ceil(2 * high_hz / 1000),
            noise_floor_seconds=round(float(np.clip(2.5 * long_seconds, 1.5, 30)), 2),
            frame_rate=frame_rate,  # type: ignore[arg-type]
            window_seconds=round(max(HOPS_PER_WINDOW / frame_rate, min_window_seconds), 3),
            low_hz=low_hz,
            high_hz=high_hz,
        ),
        durations=DurationLimits(
            min_seconds=round(max(2 / frame_rate, 0.4 * float(short_seconds)), 4),
            max_seconds=float(math.ceil(max(2, 2 * max(durations_seconds, default=0)))),
        ),
        thresholds=DetectionThresholds(min_call_score=0.5),
        class_policy=ClassPolicy(non_call_classes=non_call_classes),
        smoothing_frames=3 if short_seconds * frame_rate < 15 else 5,
    )


def _choose_frame_rate(short_seconds: float, median_seconds: float) -> int:
    """Return the frame rate for the median call, raised (up to 250 Hz) if short calls need it."""
    median_call_rate = next(
        rate for max_seconds, rate in FRAME_RATES_BY_MAX_DURATION if median_seconds < max_seconds
    )
    short_call_rates = (
        rate
        for _, rate in FRAME_RATES_BY_MAX_DURATION[::-1]
        if short_seconds * rate >= MIN_FRAMES_PER_CALL
    )
    return max(median_call_rate, min(next(short_call_rates, 250), 250))


def fit_energy_profile(
    context: StudyContext, config: SpectrogramConfig, policy: ClassPolicy
) -> EnergyProfile:
    """Fit the energy detector to the calls of `policy.untrained_classes`, or else to all calls.

    Bands are weighted by the standard deviation of their log power within a call. The maximum gap
    follows from the pauses between the pulses of a call.
    """
    corpus, sample_rate = context.corpus, context.sample_rate
    target_classes = set(policy.untrained_classes or corpus.classes) - set(policy.non_call_classes)
    rows = [row for row, call in enumerate(corpus.calls) if call.label in target_classes]
    rows = rows[:: len(rows) // MAX_PROFILE_CLIP_COUNT + 1]
    audio = corpus.audio_by_rate[sample_rate]
    waveforms = (
        resample_audio(audio[row].samples, sample_rate, config.sample_rate) for row in rows
    )
    spectrograms = [compute_mel_spectrogram(samples, config) + 1e-18 for samples in waveforms]

    log_power_std = np.mean([np.log(power).std(axis=0) for power in spectrograms], axis=0)
    weights = np.maximum(log_power_std - np.quantile(log_power_std, 0.25), 0) + 1e-3
    band_weights = tuple((weights / weights.sum()).astype(float).round(5).tolist())
    profile = EnergyProfile(band_weights=band_weights)

    gap_frames_by_class = defaultdict(list)
    for row, power in zip(rows, spectrograms, strict=True):
        level_db = compute_level_db(power / power.max(), profile)
        pulse_edges = np.ravel(find_runs(level_db > level_db.max() - DYNAMIC_RANGE_DB / 2))
        longest_gap_frames = np.diff(pulse_edges)[1::2].max(initial=0)
        gap_frames_by_class[corpus.calls[row].label].append(longest_gap_frames)
    gap_seconds = max(np.median(gaps) for gaps in gap_frames_by_class.values()) / config.frame_rate
    return replace(profile, max_gap_seconds=round(GAP_MARGIN_FACTOR * float(gap_seconds), 3))
