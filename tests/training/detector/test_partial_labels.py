import numpy as np

from helpers import SAMPLE_RATE, load_dataset, write_recordings
from meercall.bundle.detection_config import DurationLimits
from meercall.dsp.spectrogram import SpectrogramConfig
from meercall.intervals import find_overlapping_intervals, subtract_intervals
from meercall_training.configs.detector import PartialLabelConfig
from meercall_training.detector.excerpts import read_excerpts, split_into_cells
from meercall_training.detector.partial_labels import UnlabelledCallMatcher

CONFIG = SpectrogramConfig(sample_rate=SAMPLE_RATE, noise_floor_seconds=1.5)
DURATIONS = DurationLimits(min_seconds=0.01, max_seconds=2)


def load_excerpts(table_path):
    cells = list(split_into_cells(load_dataset(table_path), DURATIONS, None))
    return list(read_excerpts(cells, CONFIG, DURATIONS))


def test_unlabelled_calls_are_excluded_from_the_background(tmp_path):
    table_path = write_recordings(tmp_path, recording_count=3, seed=0, duration_seconds=14)
    fully_labelled = load_excerpts(table_path)
    assert not UnlabelledCallMatcher(fully_labelled, PartialLabelConfig()).has_many_matches

    header, *lines = table_path.read_text().splitlines()
    table_path.write_text("\n".join([header, *lines[::4]]))
    partially_labelled = load_excerpts(table_path)
    matcher = UnlabelledCallMatcher(partially_labelled, PartialLabelConfig())
    is_call_in_background, background_intervals = [], []
    for reference, excerpt in zip(fully_labelled, partially_labelled, strict=True):
        background = subtract_intervals(
            matcher.exclude_matches(excerpt).labelled_intervals,
            (call.interval for call in excerpt.calls),
        )
        is_call_in_background += [
            bool(find_overlapping_intervals(background, (sum(call.interval) / 2,) * 2))
            for call in reference.calls
        ]
        background_intervals += background
    assert np.mean(is_call_in_background) < 0.1
    assert sum(end - start for start, end in background_intervals) > 5
