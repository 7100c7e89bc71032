"""The default settings handle calls of any frequency and duration, and common labelling styles."""

import numpy as np
import pytest
import soxr

from helpers import (
    SAMPLE_RATE,
    read_csv_rows,
    read_leaderboard,
    read_manifest_json,
    run_cli,
    write_wav,
)
from meercall import load
from meercall.storage.table_writer import write_table

TRAINING_OPTIONS = "--features", "melnet", "--folds", 2, "--effort", 0.12, "--jobs", 1
BIRD_SWEEPS_HZ = {"chirp": (2000, 3500), "whine": (1200, 800)}
HEADER = "file", "start_s", "end_s", "label"


def generate_sweep(sweep_hz, duration_seconds, sample_rate=SAMPLE_RATE, amplitude=0.2):
    sample_count = int(duration_seconds * sample_rate)
    phase = 2 * np.pi * np.cumsum(np.linspace(*sweep_hz, sample_count)) / sample_rate
    return amplitude * np.sin(phase) * np.sin(np.linspace(0, np.pi, sample_count)).clip(0) ** 0.5


def concatenate_in_noise(sounds, rng, sample_rate=SAMPLE_RATE, gap_seconds=0.0):
    """Return the sounds in sequence with white noise added, and the interval of each sound."""
    gaps = [
        np.zeros(int(gap_seconds * sample_rate * rng.uniform(0.5, 1.5)))
        for _ in range(len(sounds) + 1)
    ]
    parts = [gaps[0], *(part for pair in zip(sounds, gaps[1:], strict=True) for part in pair)]
    intervals = np.cumsum(list(map(len, parts)))[:-1].reshape(-1, 2) / sample_rate
    samples = np.concatenate(parts)
    return samples + rng.normal(0, 0.005, len(samples)), intervals


def train_on_clips(
    directory, generators, rng, sample_rate=SAMPLE_RATE, gap_seconds=0.0, options=()
):
    """Write 16 clips from each label's generator, train on them and load the champion."""
    for label, generate_call in generators.items():
        for index in range(16):
            samples, _ = concatenate_in_noise([generate_call()], rng, sample_rate, gap_seconds)
            write_wav(directory / f"calls/{label}/{index}.wav", samples, sample_rate)
    run_cli("train", "calls", *TRAINING_OPTIONS, *options, cwd=directory)
    return load(directory / "models/champion")


def assert_detects_calls(
    model, generators, rng, sample_rate=SAMPLE_RATE, gap_seconds=1.0, distractors=()
):
    """Assert that `model` detects four new calls of each label, and none of the distractors."""
    labels = [*generators] * 4
    sounds = [*(generators[label]() for label in labels), *distractors]
    samples, intervals = concatenate_in_noise(sounds, rng, sample_rate, gap_seconds)
    detections = model.detect(samples, sample_rate)
    assert [(call.label, call.status) for call in detections] == [(label, "ok") for label in labels]
    expected_intervals = intervals[: len(labels)]
    errors = np.abs([call.interval for call in detections] - expected_intervals)
    assert errors.max() < 0.25 * np.diff(expected_intervals).max()
    return detections


def make_bird_generators(rng):
    def make_generator(start_hz, end_hz):
        return lambda: generate_sweep(
            (start_hz * rng.uniform(0.9, 1.1), end_hz), rng.uniform(0.15, 0.3)
        )

    return {label: make_generator(*sweep_hz) for label, sweep_hz in BIRD_SWEEPS_HZ.items()}


def generate_knock(rng):
    return rng.normal(0, 0.15, 3200) * np.exp(-np.linspace(0, 3, 3200))


def test_training_on_clips_with_background_around_the_call(tmp_path):
    rng = np.random.default_rng(0)
    model = train_on_clips(tmp_path, make_bird_generators(rng), rng, gap_seconds=1.4)
    assert_detects_calls(model, make_bird_generators(rng), rng)
    assert {result.label for result in model.score(tmp_path / "calls/whine")} == {"whine"}


@pytest.mark.parametrize("has_label_map", [False, True])
def test_training_on_one_class_and_a_directory_of_noise(tmp_path, has_label_map):
    rng = np.random.default_rng(0)
    generators = {"chirp": make_bird_generators(rng)["chirp"]}
    write_table(tmp_path / "map.csv", ("from", "to"), [("Noise", "<background>")])
    options = ("--label-map", "map.csv") if has_label_map else ()
    noise_generators = {"Noise": lambda: generate_knock(rng)}
    model = train_on_clips(tmp_path, generators | noise_generators, rng, options=options)
    knocks = [generate_knock(rng) for _ in range(5)]
    assert_detects_calls(model, generators, rng, distractors=knocks)
    expected_label = "background" if has_label_map else "Noise"
    assert model.score(tmp_path / "calls/Noise/0.wav")[0].label == expected_label


def test_a_pulsed_call_is_detected_as_one_call(tmp_path):
    rng = np.random.default_rng(0)
    pulse = np.pad(generate_sweep((2600, 2400), 0.03), (0, 640))
    generators = make_bird_generators(rng) | {"trill": lambda: np.tile(pulse, 5)[:-640]}
    assert_detects_calls(train_on_clips(tmp_path, generators, rng), generators, rng)


def test_ultrasonic_calls_are_detected_and_a_low_sample_rate_is_an_error(tmp_path):
    rng, sample_rate = np.random.default_rng(0), 250_000

    def make_generator(sweep_hz, hum_hz):
        hum = generate_sweep((hum_hz, hum_hz), 0.06, sample_rate, 0.004)
        return lambda: generate_sweep(rng.normal(sweep_hz, 1e3), 0.06, sample_rate) + hum

    up_hz, down_hz = (45e3, 70e3), (70e3, 45e3)
    generators = {"up": make_generator(up_hz, 300), "down": make_generator(down_hz, 900)}
    options = "--features", "melnet,wav2vec2-960h"
    model = train_on_clips(tmp_path, generators, rng, sample_rate, options=options)
    assert read_leaderboard(tmp_path)["wav2vec2-960h"]["status"] == "skipped"
    # The hums are swapped, so a model that learned them instead of the calls would fail.
    generators = {"up": make_generator(up_hz, 900), "down": make_generator(down_hz, 300)}
    detections = assert_detects_calls(model, generators, rng, sample_rate, 0.2)
    assert all(44e3 < call.low_hz < call.high_hz < 71e3 for call in detections)

    write_wav(tmp_path / "plain.wav", rng.normal(0, 0.005, 48_000 * 200), 48_000)
    (row,) = read_csv_rows(run_cli("detect", "plain.wav", cwd=tmp_path, expected_status=1).stdout)
    assert row["status"] == "error"
    assert "has no sound above 24 kHz, and the calls lie at" in row["detail"]


@pytest.mark.parametrize(
    ("sample_rate", "duration_seconds", "sweeps_hz", "frame_rate"),
    [(2_000, 6, [(18, 24), (34, 28)], 20), (96_000, 0.01, [(22e3, 30e3), (40e3, 33e3)], 1000)],
    ids=["rumbles", "clicks"],
)
def test_the_detector_adapts_its_band_and_frame_rate_to_the_calls(
    tmp_path, sample_rate, duration_seconds, sweeps_hz, frame_rate
):
    rng, rows = np.random.default_rng(0), []
    gap_seconds = max(3 * duration_seconds, 0.15)

    def make_generator(sweep_hz):
        return lambda: generate_sweep(
            np.multiply(sweep_hz, rng.uniform(0.95, 1.05)),
            duration_seconds * rng.uniform(0.8, 1.4),
            sample_rate,
        )

    generators = dict(zip("ab", map(make_generator, sweeps_hz), strict=True))
    for index in range(4):
        labels = rng.permutation([*"ab" * 5])
        calls = [generators[label]() for label in labels]
        samples, intervals = concatenate_in_noise(calls, rng, sample_rate, gap_seconds)
        write_wav(tmp_path / f"{index}.wav", samples, sample_rate)
        rows += [
            (f"{index}.wav", *interval, label)
            for interval, label in zip(intervals.tolist(), labels, strict=True)
        ]
    write_table(tmp_path / "labels.csv", HEADER, rows)
    run_cli("train", "labels.csv", *TRAINING_OPTIONS, cwd=tmp_path)
    assert read_manifest_json(tmp_path / "models/champion")["detection"]["frame_rate"] == frame_rate
    model = load(tmp_path / "models/champion")
    assert_detects_calls(model, generators, rng, sample_rate, gap_seconds)


@pytest.mark.parametrize("is_upsampled", [False, True])
def test_audio_that_lacks_part_of_the_call_band_gives_no_ok_rows(
    model, demo_recording, is_upsampled
):
    samples, sample_rate = soxr.resample(demo_recording[0], SAMPLE_RATE, 1_600), 1_600
    if is_upsampled:
        samples, sample_rate = soxr.resample(samples, sample_rate, SAMPLE_RATE), SAMPLE_RATE
    rows = list(model.detect(samples, sample_rate))
    assert rows[0].status == "error"
    assert all("has no sound above" in row.detail and row.status != "ok" for row in rows)
    if not is_upsampled:
        assert "has no sound above 0.8 kHz" in model.score(samples[:1600], sample_rate)[0].detail


def test_a_class_with_only_tightly_cut_clips_is_detected_with_the_recorded_classes(tmp_path):
    rng = np.random.default_rng(0)
    generators, rows = make_bird_generators(rng), []
    for index in range(4):
        calls = [generators["chirp"]() for _ in range(12)]
        samples, intervals = concatenate_in_noise(calls, rng, gap_seconds=0.6)
        write_wav(tmp_path / f"{index}.wav", samples)
        rows += [(f"{index}.wav", *interval, "chirp") for interval in intervals]
    write_table(tmp_path / "labels.csv", HEADER, rows)
    model = train_on_clips(tmp_path, {"whine": generators["whine"]}, rng, options=["labels.csv"])
    assert model.bundle.manifest.detection.class_policy.untrained_classes == ("whine",)
    assert_detects_calls(model, generators, rng)
