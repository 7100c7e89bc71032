import shutil

import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import SAMPLE_RATE, edit_manifest, read_csv_rows, run_cli, write_wav
from meercall import load
from meercall.detection.detector import Detector
from meercall.evaluation.metrics import EvaluatedRecording, compute_detection_metrics
from meercall.jobs.inputs import Segment
from meercall.span import Call
from meercall_training.data import demo


def compute_f1(results, events):
    """Return the detection F1 of `results` against (start_s, end_s, label) `events`."""
    annotations = [Call("", None, *event) for event in events]
    detections = [Call("", None, row.start_s, row.end_s, row.label) for row in results]
    recording = EvaluatedRecording(annotations, detections, [(-100, 1000)])
    return compute_detection_metrics([recording])["f1"]


def generate_quiet_noise(sample_count):
    return 0.01 * demo.generate_noise(sample_count, np.random.default_rng(0))


@settings(max_examples=8)
@given(
    block_seconds=st.integers(1, 30),
    sample_rate=st.sampled_from([16_000, 44_100]),
    has_network=st.booleans(),
)
def test_results_do_not_depend_on_the_block_size(
    model, clip_project, demo_recording, tmp_path, block_seconds, sample_rate, has_network
):
    model = model if has_network else load(clip_project / "models/cnn")
    samples = soxr.resample(demo_recording[0], SAMPLE_RATE, sample_rate)
    path = write_wav(tmp_path / "x.wav", samples, sample_rate)
    detector = Detector(model.bundle, block_seconds)
    blocks = list(detector.split_recording(Segment(str(path))))
    actual = [call for block_calls in detector(blocks) for call in block_calls]
    expected = model.detect(path, unfamiliar=True)
    assert [call.label for call in actual] == [call.label for call in expected] != []
    np.testing.assert_allclose(
        [(call.start_s, call.end_s) for call in actual],
        [(call.start_s, call.end_s) for call in expected],
        atol=2e-4,
    )


@settings(max_examples=10)
@given(st.integers(0, 5 * SAMPLE_RATE))
def test_results_are_invariant_to_a_time_shift(fixed_bundle, demo_recording, shift_samples):
    model, (samples, _) = load(fixed_bundle), demo_recording
    leading_noise = np.tile(samples[: SAMPLE_RATE // 2], 10)[:shift_samples]
    expected = model.detect(samples, SAMPLE_RATE)
    actual = model.detect(np.concatenate([leading_noise, samples]), SAMPLE_RATE)
    assert [call.label for call in actual] == [call.label for call in expected]
    np.testing.assert_allclose(
        [call.start_s - shift_samples / SAMPLE_RATE for call in actual],
        [call.start_s for call in expected],
        atol=0.006,
    )


def test_detection_adapts_to_steps_in_the_noise_floor(model, demo_recording):
    samples, events = demo_recording
    recording = np.concatenate([samples / 30, samples * 3, np.zeros(25 * SAMPLE_RATE), samples / 5])
    expected = [
        (start_s + offset_s, end_s + offset_s, label)
        for offset_s in (0, 25, 75)
        for start_s, end_s, label in events
    ]
    assert compute_f1(model.detect(recording, SAMPLE_RATE), expected) > 0.95


def test_detections_are_merged_across_channels(model, demo_recording):
    samples, events = demo_recording
    noise = generate_quiet_noise(len(samples))
    channels = np.stack([noise, samples, 0.8 * samples + noise / 3], 1)
    detections = model.detect(channels, SAMPLE_RATE)
    assert compute_f1(detections, events) > 0.95
    assert 1 not in {call.channel for call in detections}


def test_a_bundle_trained_on_clips_uses_the_energy_detector(clip_project, demo_recording):
    samples, events = demo_recording
    assert (
        compute_f1(load(clip_project / "models/compare").detect(samples, SAMPLE_RATE), events) > 0.7
    )


def test_a_file_without_calls_gives_no_row_and_an_unreadable_file_gives_an_error(bundle, tmp_path):
    write_wav(tmp_path / "quiet.wav", generate_quiet_noise(10 * SAMPLE_RATE))
    write_wav(tmp_path / "tiny.wav", np.array([0.1, -0.1]))
    (tmp_path / "cut.wav").write_bytes((tmp_path / "quiet.wav").read_bytes()[:50_000])
    (tmp_path / "bad.wav").write_bytes(b"nothing")
    process = run_cli("detect", ".", "--model", bundle, cwd=tmp_path, expected_status=1)
    rows = read_csv_rows(process.stdout)
    assert [(row["file"], row["status"]) for row in rows] == [("bad.wav", "error")]
    assert "quiet.wav: no calls found" in process.stderr
    assert "cut.wav: the header gives the wrong length" in process.stderr


@pytest.mark.parametrize("has_network", [True, False])
def test_digital_silence_between_triggers_is_ignored(
    model, clip_project, demo_recording, has_network
):
    """It must neither lower the noise floor nor cause detections at its edges."""
    model = model if has_network else load(clip_project / "models/compare")
    samples, events = demo_recording
    recording = np.zeros(4 * len(events) * SAMPLE_RATE, np.float32)
    expected = []
    for index, (start_s, end_s, label) in enumerate(events):
        trigger = np.resize(samples[: SAMPLE_RATE // 2], SAMPLE_RATE)  # noise with no call
        call = samples[round(start_s * SAMPLE_RATE) : round(end_s * SAMPLE_RATE)]
        trigger[SAMPLE_RATE // 3 :][: round((end_s - start_s) * SAMPLE_RATE)] = call
        recording[(4 * index + 1) * SAMPLE_RATE :][:SAMPLE_RATE] = trigger
        onset_s = 4 * index + 4 / 3
        expected.append((onset_s, onset_s + end_s - start_s, label))
    min_f1 = 0.95 if has_network else 0.7
    assert compute_f1(model.detect(recording, SAMPLE_RATE), expected) > min_f1
    noise = generate_quiet_noise(60 * SAMPLE_RATE)
    gated_noise = noise * (np.arange(len(noise)) // 16_384 % 3 == 0)
    assert model.detect(gated_noise, SAMPLE_RATE) == []


def test_spaced_microphones_give_one_row_per_call(model, demo_recording):
    samples, events = demo_recording
    delayed_channels = np.stack([np.roll(samples, 480 * index) for index in range(4)], 1)
    assert len(model.detect(delayed_channels, SAMPLE_RATE)) == pytest.approx(len(events), abs=1)


def generate_knocks_and_whistles():
    rng, times = np.random.default_rng(0), np.arange(SAMPLE_RATE // 5) / SAMPLE_RATE
    samples = 0.01 * demo.generate_noise(20 * SAMPLE_RATE, rng)
    for second in range(1, 19):
        knock = rng.normal(size=len(times)) * np.exp(-15 * times)
        whistle = np.sin(2 * np.pi * rng.uniform(1500, 5000) * times) * np.hanning(len(times))
        samples[second * SAMPLE_RATE :][: len(times)] += 0.2 * (knock if second % 2 else whistle)
    return samples


def generate_harmonic_tones():
    """Return tones that resemble calls enough to be detected, so the OOD test must reject them."""
    rng, times = np.random.default_rng(0), np.arange(SAMPLE_RATE // 10) / SAMPLE_RATE
    samples = 0.01 * demo.generate_noise(20 * SAMPLE_RATE, rng)
    for second in range(1, 19):
        f0_hz = rng.uniform(300, 600)
        harmonics = np.arange(1, 7000 // f0_hz + 1)[:, None]
        tone = (np.sin(2 * np.pi * harmonics * f0_hz * times) / harmonics).sum(axis=0)
        samples[second * SAMPLE_RATE :][: len(times)] += 0.2 * tone * np.hanning(len(times))
    return samples


def test_ood_sounds_are_not_reported_as_calls(model, demo_recording):
    samples, events = demo_recording
    recording = np.concatenate([samples, generate_knocks_and_whistles()])
    calls = model.detect(recording, SAMPLE_RATE, unfamiliar=False)
    all_rows = model.detect(recording, SAMPLE_RATE, unfamiliar=True)
    assert compute_f1(calls, events) > 0.95
    assert calls == [row for row in all_rows if row.status != "unfamiliar"]


def test_ood_sounds_are_rejected_counted_and_listed(fixed_bundle, demo_recording, tmp_path):
    (samples, events), model = demo_recording, load(fixed_bundle)
    ood_sounds = generate_knocks_and_whistles(), generate_harmonic_tones()
    path = write_wav(tmp_path / "x.wav", np.concatenate([samples, *ood_sounds]))
    command = "detect", path, "--model", fixed_bundle
    default_run = run_cli(*command)
    all_rows = read_csv_rows(run_cli(*command, "--unfamiliar").stdout)
    rejected = [row for row in all_rows if row["status"] == "unfamiliar"]
    assert compute_f1(model.detect(path), events) > 0.95
    assert read_csv_rows(default_run.stdout) == [row for row in all_rows if row not in rejected]
    assert f"{len(rejected)} unfamiliar sounds rejected" in default_run.stderr
    assert len(rejected) >= 5
    assert {row["label"] for row in rejected} == {""}
    assert len(model.detect(path, unfamiliar=True)) == len(all_rows)


def test_the_ood_threshold_can_reject_every_call(bundle, demo_recording, tmp_path):
    samples, events = demo_recording
    strict_bundle = shutil.copytree(bundle, tmp_path / "strict")
    edit_manifest(strict_bundle, "detection", most_strangeness=-99)
    path = write_wav(tmp_path / "x.wav", samples)
    command = "detect", path, "--model", strict_bundle
    default_run = run_cli(*command)
    all_rows = read_csv_rows(run_cli(*command, "--unfamiliar").stdout)
    assert read_csv_rows(default_run.stdout) == load(strict_bundle).detect(path) == []
    assert len(all_rows) == pytest.approx(len(events), abs=2)
    assert f"{len(all_rows)} unfamiliar sounds rejected" in default_run.stderr
    assert {(row["status"], row["label"]) for row in all_rows} == {("unfamiliar", "")}
    assert len(load(strict_bundle).detect(path, unfamiliar=True)) == len(all_rows)
    measurement_columns = ["call_score", "level_db", "snr_db", "low_hz", "high_hz", "peak_hz"]
    assert list(all_rows[0])[-7:] == ["time", *measurement_columns]


def test_min_score_is_a_threshold_on_call_score(model, bundle, demo_recording, tmp_path):
    all_calls = model.detect(demo_recording[0], SAMPLE_RATE)
    threshold = float(np.median([call.call_score for call in all_calls])) + 5e-5
    edit_manifest(shutil.copytree(bundle, tmp_path / "b"), "detection", min_score=threshold)
    actual = load(tmp_path / "b").detect(demo_recording[0], SAMPLE_RATE)
    expected = [call for call in all_calls if call.call_score > threshold]
    assert [call.start_s for call in actual] == [call.start_s for call in expected] != []
