"""An energy detector with hysteresis thresholds, for classes that have no trained network."""

from collections.abc import Iterator

import numpy as np

from meercall.audio.samples import FloatArray
from meercall.bundle.detection_config import DurationLimits, EnergyProfile
from meercall.detection.events import DetectedEvent, find_runs

# A pulse is a run of frames above the edge threshold that reaches the peak threshold. Both are
# relative to the noise floor.
EDGE_THRESHOLD_DB = 4.0
PEAK_THRESHOLD_DB = 8.0
DYNAMIC_RANGE_DB = 18.0  # a pulse's edges are at most this far below the peak of its run


def find_energy_events(
    power_over_noise: FloatArray, frame_rate: int, profile: EnergyProfile, durations: DurationLimits
) -> Iterator[DetectedEvent]:
    """Yield the intervals in which the level in the calls' bands exceeds the noise floor.

    Args:
        power_over_noise: Shape (frame_count, band_count).
        frame_rate: Frames per second.
        profile: The band weights, and the longest gap between the pulses of one event.
        durations: Pulses are merged up to `max_seconds`. Events under `min_seconds` are dropped.

    Yields:
        Events in order of time, with no score and no class logits.
    """
    level_db = compute_level_db(power_over_noise, profile)
    runs: list[list[int]] = []
    for start, stop in _find_pulses(level_db):
        is_adjacent = runs and start - runs[-1][1] < profile.max_gap_seconds * frame_rate
        if is_adjacent and stop - runs[-1][0] <= durations.max_seconds * frame_rate:
            runs[-1][1] = stop
        else:
            runs.append([start, stop])
    for start, stop in runs:
        if stop - start >= durations.min_seconds * frame_rate:
            # A frame is centred on its time, so it begins half a frame earlier.
            yield DetectedEvent(
                start_s=max(start - 0.5, 0) / frame_rate,
                end_s=(stop - 0.5) / frame_rate,
                score=None,
                class_logits=np.zeros(0, np.float32),
            )


def compute_level_db(power_over_noise: FloatArray, profile: EnergyProfile) -> np.ndarray:
    """Return each frame's band-weighted level over the noise floor, averaged over three frames."""
    weighted_power = power_over_noise @ np.array(profile.band_weights, np.float32)
    return np.asarray(10 * np.log10(np.convolve(weighted_power, np.ones(3) / 3, "same") + 1e-9))


def _find_pulses(level_db: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the [start, stop) frames of each pulse."""
    for run_start, run_stop in find_runs(level_db > EDGE_THRESHOLD_DB):
        run_level_db = level_db[run_start:run_stop]
        # Reverberation and adjacent calls keep the level high long after a loud call, so the edge
        # threshold increases with the peak.
        threshold_db = max(EDGE_THRESHOLD_DB, run_level_db.max() - DYNAMIC_RANGE_DB)
        for start, stop in find_runs(run_level_db > threshold_db):
            if run_level_db[start:stop].max() >= PEAK_THRESHOLD_DB:
                yield run_start + start, run_start + stop
