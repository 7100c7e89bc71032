import numpy as np
import pytest

from meercall.bundle.detection_config import DetectionConfig, DurationLimits
from meercall.detection.events import CALL_ROW, FIRST_CLASS_ROW, ONSET_ROW, decode_events
from meercall.dsp.spectrogram import SpectrogramConfig

CONFIG = DetectionConfig(
    spectrogram=SpectrogramConfig(sample_rate=16_000, noise_floor_seconds=1.5),
    durations=DurationLimits(min_seconds=0.01, max_seconds=2),
)


def make_ideal_outputs(calls):
    """Return a perfect network's outputs for `calls` of (start frame, stop frame, class index)."""
    class_activity = np.zeros((3, 200))
    logits = np.full((FIRST_CLASS_ROW + 3, 200), -9, np.float32)
    for start, stop, class_index in calls:
        class_activity[class_index, start:stop] += 1
        logits[ONSET_ROW, start] = 9
    call_counts = class_activity.sum(axis=0)
    logits[CALL_ROW, call_counts > 0] = 9
    logits[FIRST_CLASS_ROW:] = np.log(class_activity + 0.001)
    return [logits[None], np.full((1, 200), -9), np.where(call_counts > 1, 9, -9)[None]]


def convert_to_frame(seconds):
    return int(np.ceil(seconds * CONFIG.spectrogram.frame_rate))


@pytest.mark.parametrize(
    "calls",
    [
        [(20, 50, 0), (50, 80, 0)],
        [(20, 60, 0), (40, 90, 1)],
        [(20, 150, 2), (40, 60, 1), (90, 110, 0)],
        [(20, 60, 0), (20, 40, 1)],
        [(20, 60, 0), (45, 90, 1), (80, 120, 2)],
        [(20, 60, 1), (20, 60, 2)],
    ],
    ids=["adjacent", "staggered", "nested", "same onset", "chain", "simultaneous"],
)
def test_adjacent_and_overlapping_calls_are_separated(calls):
    decoded = [
        (
            convert_to_frame(event.start_s),
            convert_to_frame(event.end_s),
            event.class_logits.argmax(),
        )
        for event in decode_events(make_ideal_outputs(calls), CONFIG)
    ]
    assert sorted(decoded) == sorted(calls)
