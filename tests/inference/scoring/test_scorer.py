import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr

from helpers import (
    CLASSES,
    SAMPLE_RATE,
    edit_manifest,
    read_csv_rows,
    run_cli,
    write_noise,
    write_wav,
)
from meercall import load
from meercall.bundle.onnx_session import create_onnx_session


@pytest.fixture(scope="module")
def labelled_clips(recording_project):
    """The (label, samples) of three clips of each class."""
    return [
        (path.parent.name, soundfile.read(path)[0])
        for path in sorted(recording_project.glob("clips/*/[012].wav"))
    ]


def test_every_file_gets_a_row_in_order(bundle, labelled_clips, tmp_path):
    label, samples = labelled_clips[0]
    write_wav(tmp_path / "in/=a (é).WAV", samples)
    (tmp_path / "in/b.wav").write_bytes(b"RIFF and then nothing useful")
    (tmp_path / "in/c.wav").touch()
    write_wav(tmp_path / "in/d.wav", np.full(800, 0.25))
    write_noise(tmp_path / "in/e.wav", 11)
    write_wav(tmp_path / "in/f.wav", np.full(800, np.nan), subtype="FLOAT")
    write_wav(tmp_path / "in/sub/g.flac", np.sin(np.arange(9000) * 2.5) / 2)
    write_wav(tmp_path / "in/sub/h.wav", np.array([0.1, -0.1]), 48_000)
    (tmp_path / "in/._a.wav").write_bytes(b"junk")
    process = run_cli("score", ".", "--model", bundle, cwd=tmp_path / "in", expected_status=1)
    header = "file,channel,start_s,end_s,label,confidence,status,detail,model,p_agg,p_al,p_sn,time"
    assert process.stdout.splitlines()[0] == header
    rows = read_csv_rows(process.stdout)
    assert [row["status"] for row in rows] == [
        *("ok", "error", "error", "silent", "too_long", "error", "unfamiliar", "silent")
    ]
    assert [row["label"] for row in rows] == [label] + [""] * 7
    assert rows[0]["file"] == "'=a (é).WAV"
    assert all(row["detail"] for row in rows if row["status"] == "error")
    assert sum(float(rows[6][f"p_{name}"]) for name in CLASSES) == pytest.approx(1, abs=1e-4)
    assert "b.wav" in process.stderr


def test_a_result_does_not_depend_on_its_batch(model, recording_project):
    table_path = recording_project / "new/labels.csv"
    results, embeddings = model.score(table_path), model.embed(table_path)
    for result, embedding in zip(results[:20], embeddings, strict=False):
        start, stop = (round(seconds * SAMPLE_RATE) for seconds in result.interval)
        samples = soundfile.read(result.file)[0][start:stop]
        assert model.score(samples, SAMPLE_RATE)[0].probabilities == result.probabilities
        assert model.embed(samples, SAMPLE_RATE)[0].tolist() == embedding.tolist()


def test_the_graph_runs_on_one_waveform_without_the_padding_input(model, bundle, demo_recording):
    clip = demo_recording[0][8000:10_000]
    session = create_onnx_session(bundle / "model.onnx")
    (probabilities,) = session.run(["probabilities"], {"waveform": clip[None]})
    expected = model.score(clip, SAMPLE_RATE)[0].probabilities.values()
    np.testing.assert_allclose(probabilities, [[*expected]], atol=1e-5)


def add_tone_channel(samples):
    return np.stack([samples, np.sin(np.arange(len(samples)) * 2.0) / 2], 1)


AUDIO_VARIANTS = {
    **{subtype: {"subtype": subtype} for subtype in ("PCM_U8", "PCM_24", "FLOAT")},
    **{suffix: {"suffix": suffix} for suffix in ("rf64", "flac", "ogg", "mp3", "aiff")},
    **{f"{rate} Hz": {"sample_rate": rate} for rate in (22_050, 48_000, 384_000)},
    "40 dB quieter": {"transform": lambda samples: samples / 100},
    "DC offset": {"transform": lambda samples: samples / 2 + 0.4},
    "left channel": {"transform": add_tone_channel},
    "right channel": {"transform": lambda samples: np.stack([0 * samples, samples], 1)},
}


@pytest.mark.parametrize("variant", AUDIO_VARIANTS)
def test_labels_are_invariant_to_format_level_and_channel(model, labelled_clips, tmp_path, variant):
    options = AUDIO_VARIANTS[variant]
    sample_rate = options.get("sample_rate", SAMPLE_RATE)
    transform = options.get("transform", lambda samples: samples)
    for index, (_, samples) in enumerate(labelled_clips):
        write_wav(
            tmp_path / f"{index}.{options.get('suffix', 'wav')}",
            transform(soxr.resample(samples, SAMPLE_RATE, sample_rate)),
            sample_rate,
            subtype=options.get("subtype"),
        )
    results = model.score(tmp_path)
    assert [result.label for result in results] == [label for label, _ in labelled_clips]
    assert {result.channel for result in results} == {2 if variant == "right channel" else 1}


@pytest.mark.parametrize("shift_seconds", [-0.02, 0.02])
def test_labels_are_robust_to_shifted_clip_boundaries(model, recording_project, shift_seconds):
    rows = [
        row
        for row in read_csv_rows(recording_project / "new/labels.csv")
        if row["file"] == "rec0.wav"
    ]
    samples = soundfile.read(recording_project / "new/rec0.wav")[0]
    intervals = np.array([(row["start_s"], row["end_s"]) for row in rows], float)
    # An interval that is shifted by over a third of its duration no longer matches the call.
    shifts = np.sign(shift_seconds) * np.minimum(abs(shift_seconds), np.diff(intervals) / 3)
    bounds = np.rint((intervals + shifts) * SAMPLE_RATE).astype(int)
    results = model.score([samples[start:stop] for start, stop in bounds], SAMPLE_RATE)
    is_correct = [result.label == row["label"] for result, row in zip(results, rows, strict=True)]
    assert np.mean(is_correct) > 0.9


def test_channels_are_selected_and_never_downmixed(model, labelled_clips):
    label, samples = labelled_clips[0]
    antiphase = np.stack([samples, -samples], 1)
    left_only = np.stack([samples, 0 * samples], 1)
    assert model.score(antiphase, SAMPLE_RATE)[0].label == label
    assert model.score(left_only, SAMPLE_RATE, channel=2)[0].status == "silent"
    assert "no channel 3" in model.score(antiphase, SAMPLE_RATE, channel=3)[0].detail


def test_embeddings_agree_between_python_and_the_cli(model, bundle, recording_project, tmp_path):
    paths = [recording_project / "clips/sn", recording_project / "missing.wav"]
    embeddings = model.embed(paths)
    run_cli("embed", *paths, "--model", bundle, "--out", tmp_path / "v.npy", expected_status=1)
    rows = read_csv_rows(run_cli("embed", *paths, "--model", bundle, expected_status=1).stdout)
    assert len(embeddings) == 7
    assert np.isnan(embeddings).any(axis=1).tolist() == [False] * 6 + [True]
    np.testing.assert_array_equal(np.load(tmp_path / "v.npy"), embeddings)
    np.testing.assert_allclose(
        [float(row["e_0"]) for row in rows[:6]], embeddings[:6, 0], rtol=1e-5, atol=1e-6
    )


def test_scoring_imports_no_training_dependency(recording_project):
    training_modules = {"torch", "mlflow", "sklearn", "scipy", "pandas", "meercall_training"}
    code = "import sys, meercall.cli; meercall.load().score('clips'); print(*sys.modules)"
    process = subprocess.run(
        [sys.executable, "-c", code],
        cwd=recording_project,
        capture_output=True,
        text=True,
        check=True,
    )
    assert not training_modules & set(process.stdout.split())


def test_a_call_below_the_threshold_is_uncertain_and_keeps_its_label(
    model, bundle, recording_project, tmp_path
):
    default_results = model.score(recording_project / "new/labels.csv")
    threshold = float(np.median([result.confidence for result in default_results]))
    strict_bundle = shutil.copytree(bundle, tmp_path / "strict")
    edit_manifest(strict_bundle, "thresholds", confidence=threshold, distance=99)
    results = load(strict_bundle).score(recording_project / "new/labels.csv")
    assert [result.status for result in results] == [
        "ok" if result.confidence >= threshold else "uncertain" for result in default_results
    ]
    for result in results:
        assert result.label == max(result.probabilities, key=result.probabilities.get)
