import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from helpers import (
    FAST_TRAINING_OPTIONS,
    MEERCALL_COMMAND,
    SAMPLE_RATE,
    read_csv_rows,
    read_leaderboard,
    read_manifest_json,
    read_visible_files,
    run_cli,
    run_in_background,
    save_tiny_speech_model,
    wait_until,
    write_recordings,
    write_wav,
)
from meercall import load
from meercall.evaluation.metrics import compute_uar
from meercall.storage.table_writer import write_table
from meercall_training.data import demo
from meercall_training.validation.confidence_intervals import compute_uar_interval

FEATURES = ("catch22", "egemaps", "compare", "cnn")
TRAIN_WITH_TEST_SET = (
    *("train", "train/labels.csv", "--test", "test/labels.csv"),
    *("--features", "melnet", "--effort", 0.02, "--folds", 2),
)


def test_leaderboard_metrics_match_the_held_out_predictions(clip_project):
    header = (clip_project / "models/leaderboard.csv").read_text().splitlines()[0]
    assert header == "features,protocol,uar,uar_low,uar_high,ms_per_clip,run_id,status"
    for name in FEATURES:
        row = read_leaderboard(clip_project)[name]
        predictions = read_csv_rows(clip_project / "models" / name / "predictions.csv")
        labels, predicted, files, folds = (
            np.array([prediction[column] for prediction in predictions])
            for column in ("label", "predicted", "file", "fold")
        )
        assert (row["protocol"], row["status"], len(predictions)) == ("grouped", "ok", 48)
        assert float(row["uar"]) == pytest.approx(compute_uar(labels, predicted), abs=1e-4)
        individuals = np.array([int(Path(file).stem) % 4 for file in files])
        interval = float(row["uar_low"]), float(row["uar_high"])
        assert interval == pytest.approx(
            compute_uar_interval(labels, predicted, individuals), abs=1e-4
        )
        assert len(set(zip(individuals, folds, strict=True))) == 4  # each is in one fold
    assert float(read_leaderboard(clip_project)["compare"]["uar"]) > 0.9


def test_an_unavailable_checkpoint_is_skipped_with_a_reason(clip_project):
    assert read_leaderboard(clip_project)["hf:no-such-folder/x/y"]["status"] == "skipped"
    assert "cannot be downloaded" in (clip_project / "models/report.html").read_text("utf-8")


@pytest.mark.parametrize("name", FEATURES)
def test_each_bundle_scores_when_copied(clip_project, tmp_path, name):
    results = load(shutil.copytree(clip_project / "models" / name, tmp_path / "b")).score(
        clip_project / "calls/labels.csv"
    )
    labels = [row["label"] for row in read_csv_rows(clip_project / "calls/labels.csv")]
    assert compute_uar(labels, [result.label for result in results]) > 0.8
    assert ("research" in " ".join(read_manifest_json(tmp_path / "b")["licence_notes"])) == (
        name in ("egemaps", "compare")
    )


def test_an_exported_graph_contains_no_source_path(clip_project):
    assert b"cnn.py" not in (clip_project / "models/cnn/model.onnx").read_bytes()


def test_report_has_its_sections_and_embeds_its_images(clip_project):
    page = (clip_project / "models/report.html").read_text("utf-8")
    for phrase in (
        "was selected because",
        "uses no audio",
        "Recall by individual",
        "<td>m3</td>",
        "softmax",
        "Labels to check</h2>",
    ):
        assert phrase in page
    assert page.count('src="data:image/png') == page.count("src=") == 9


def test_a_repeated_study_uses_the_feature_cache_and_gives_identical_results(
    clip_project, tmp_path
):
    project = shutil.copytree(clip_project, tmp_path / "copy")
    result = run_cli(
        "train",
        "calls/labels.csv",
        "--features",
        "compare,cnn",
        *FAST_TRAINING_OPTIONS,
        "--jobs",
        1,
        cwd=project,
    )
    assert "compare: extracting 0 clips" in result.stderr
    assert "models promote" in result.stderr
    for name in ("compare", "cnn"):
        for file in ("predictions.csv", "model.onnx"):
            assert (project / "models" / name / file).read_bytes() == (
                clip_project / "models" / name / file
            ).read_bytes()


def test_random_labels_per_recording_score_at_chance(tmp_path):
    rng, table = np.random.default_rng(0), []
    for recording, label in enumerate(rng.permutation(["a", "b"] * 24)):
        prototype = demo.generate_clip("cc", recording, rng)
        for copy_index in range(3):
            write_wav(
                tmp_path / f"{recording}-{copy_index}.wav",
                prototype + rng.normal(0, 0.002, len(prototype)),
            )
            table.append((f"{recording}-{copy_index}.wav", label, recording))
    write_table(tmp_path / "labels.csv", ("file", "label", "recording"), table)
    save_tiny_speech_model(tmp_path / "tiny", "wav2vec2")
    result = run_cli(
        "train",
        "labels.csv",
        "--features",
        "catch22,egemaps,compare,cnn,melnet,hf:tiny,texture,blend",
        "--folds",
        3,
        "--effort",
        0.4,
        cwd=tmp_path,
    )
    uars = [float(row["uar"]) for row in read_leaderboard(tmp_path).values()]
    assert len(uars) == 8
    assert all(0.28 < uar < 0.72 for uar in uars)
    assert "no better than chance" in result.stderr
    assert not (tmp_path / "models/champion").exists()
    random_fold_uar_match = re.search(
        r"random folds</th>.*?</td><td>.*?</td><td>(.*?)<",
        (tmp_path / "models/report.html").read_text("utf-8"),
        re.S,
    )
    assert float(random_fold_uar_match[1]) > 0.8


@pytest.mark.parametrize("shuffled", ["labels", "times"])
def test_a_detector_of_shuffled_labels_scores_at_chance_and_is_not_promoted(
    recording_project, tmp_path, shuffled
):
    project, rng = (
        shutil.copytree(recording_project, tmp_path / "project"),
        np.random.default_rng(0),
    )
    table = read_csv_rows(project / "train/labels.csv")
    for row, label in zip(table, rng.permutation([row["label"] for row in table]), strict=True):
        shift_seconds = rng.uniform(0, 19) - float(row["start_s"]) if shuffled == "times" else 0
        row |= {"label": label} | {
            key: float(row[key]) + shift_seconds for key in ("start_s", "end_s")
        }
    write_table(project / "train/labels.csv", table[0], (row.values() for row in table))
    run_cli(
        "train",
        "train/labels.csv",
        "--features",
        "catch22",
        "--folds",
        2,
        "--effort",
        0.15,
        cwd=project,
    )
    metrics = read_manifest_json(project / "models/catch22")["metrics"]
    assert metrics["detector"]["f1"] < {"labels": 0.5, "times": 0.1}[shuffled]
    assert read_visible_files(project / "models/champion") == read_visible_files(
        recording_project / "models/champion"
    )


@pytest.fixture(scope="session")
def dropout_study(get_cached_directory):
    """A study with a test set. Its training audio has dropouts of 30 ms, and one silent call."""

    def train_project(directory):
        table = write_recordings(
            directory / "train", recording_count=2, seed=0, duration_seconds=10
        )
        write_recordings(directory / "test", recording_count=1, seed=1, duration_seconds=10)
        samples = soundfile.read(directory / "train/rec0.wav")[0]
        for start in range(0, len(samples), SAMPLE_RATE // 2):  # between calls, and inside some
            samples[start:][: SAMPLE_RATE * 3 // 100] = 0
        start, end = (
            round(float(read_csv_rows(table)[0][key]) * SAMPLE_RATE) for key in ("start_s", "end_s")
        )
        samples[start + 1 : end] = 0
        write_wav(directory / "train/rec0.wav", samples)
        run_cli(*TRAIN_WITH_TEST_SET, cwd=directory)

    return get_cached_directory("dropouts", train_project)


def test_dropouts_of_digital_zeros_do_not_stop_training(dropout_study):
    assert read_leaderboard(dropout_study)["melnet"]["status"] == "ok"
    assert "detector.onnx" in read_manifest_json(dropout_study / "models/melnet")["checksums"]


def test_test_set_labels_do_not_affect_training(dropout_study, tmp_path):
    project = shutil.copytree(dropout_study, tmp_path / "project")
    test_table = project / "test/labels.csv"
    test_table.write_text(test_table.read_text().replace(",al", ",sn"))
    run_cli(*TRAIN_WITH_TEST_SET, cwd=project)
    first, second = (
        read_manifest_json(root / "models/melnet") for root in (dropout_study, project)
    )
    assert first["metrics"]["uar"] != second["metrics"]["uar"]
    for key in ("checksums", "thresholds", "detection"):
        assert first[key] == second[key]
    assert read_leaderboard(project)["melnet"]["protocol"] == "test"
    assert "the confidence interval applies only to these animals" in (
        project / "models/report.html"
    ).read_text("utf-8")


def test_class_sizes_of_set_a_train_without_nan(tmp_path):
    sizes = {
        "agg": 125,
        "sen": 411,
        "al": 609,
        "ch": 108,
        "gr": 12,
        "cc": 81,
        "sub": 99,
        "ld": 28,
        "su": 322,
    }
    rng, table = np.random.default_rng(0), []
    for class_index, (label, size) in enumerate(sizes.items()):
        clips = [
            demo.generate_clip(list(demo.CALL_TYPES)[class_index % 7], class_index, rng)[:1600]
            for _ in range(size)
        ]
        ends = np.cumsum([len(clip) for clip in clips]) / SAMPLE_RATE
        write_wav(tmp_path / f"{label}.wav", np.concatenate(clips))
        intervals = zip([0, *ends], ends, strict=False)
        table += [
            (f"{label}.wav", start_s, end_s, label, f"{label}{i % (2 if size < 100 else 12)}")
            for i, (start_s, end_s) in enumerate(intervals)
        ]
    write_table(tmp_path / "labels.csv", ("file", "start_s", "end_s", "label", "recording"), table)
    run_cli(
        "train", "labels.csv", "--features", "melnet", "--effort", 0.01, "--jobs", 1, cwd=tmp_path
    )
    page = re.sub(r'src="[^"]*"', "", (tmp_path / "models/report.html").read_text("utf-8"))
    assert not re.search(r"\bnan\b", page + (tmp_path / "models/leaderboard.csv").read_text(), re.I)
    assert read_manifest_json(tmp_path / "models/champion")["data"]["calls"] == sizes


def test_one_class_gives_a_champion_that_only_detects(tmp_path):
    write_recordings(tmp_path / "data", recording_count=2, seed=0, classes=("cc",))
    run_cli("train", "data", "--features", "melnet", "--effort", 0.1, cwd=tmp_path)
    assert (
        json.loads(run_cli("evaluate", "data", "--json", cwd=tmp_path).stdout)["detection"]["f1"]
        > 0.9
    )
    assert (
        "only detects" in run_cli("score", "data/rec0.wav", cwd=tmp_path, expected_status=2).stderr
    )


def test_an_interrupted_study_resumes_from_its_finished_rows(clip_project, tmp_path):
    arguments = (
        "train",
        clip_project / "calls/labels.csv",
        "--features",
        "egemaps,catch22,compare",
        *FAST_TRAINING_OPTIONS,
    )
    arguments += "--jobs", 1
    with run_in_background(*MEERCALL_COMMAND, *arguments, cwd=tmp_path, stderr=subprocess.DEVNULL):
        finished = wait_until(lambda: list(tmp_path.glob("mlruns/unfinished/*/*.json")))[0].stem
    assert not (tmp_path / "models/champion").exists()
    assert f"{finished}: finished before" in run_cli(*arguments, cwd=tmp_path).stderr
    assert all(
        row["uar"] == read_leaderboard(clip_project)[name]["uar"]
        for name, row in read_leaderboard(tmp_path).items()
    )


def test_paper_protocol_on_set_b_labels_preserves_a_production_champion(
    clip_project, shared_data_directory, tmp_path
):
    project = shutil.copytree(clip_project, tmp_path / "project")
    header, *lines = (
        (shared_data_directory / "set-b/info_file.csv").read_text("latin-1").splitlines()
    )
    rng = np.random.default_rng(0)
    for line in lines[::60]:
        write_wav(
            tmp_path / "b/audio" / line.split(";")[0],
            demo.generate_clip(line.split(";")[1], 0, rng),
        )
    (tmp_path / "b/data").mkdir()
    (tmp_path / "b/data/info_file.csv").write_text("\n".join([header, *lines[::60]]), "latin-1")
    run_cli(
        "train",
        tmp_path / "b",
        "--protocol",
        "paper",
        "--features",
        "cnn,catch22",
        *FAST_TRAINING_OPTIONS,
        cwd=project,
    )

    page = (project / "models/paper/report.html").read_text("utf-8")
    assert re.search(r"<td>cnn</td><td>cnn</td><td>0\.\d+</td><td>0\.84</td>", page)
    assert "Figure 4" in page
    assert {"table5.csv", "table6.csv", "frequency-response.png"} <= {
        path.name for path in project.glob("mlruns/**/study/*")
    }
    for file in ("leaderboard.csv", "champion/model.json", "cnn/model.json"):
        assert (project / "models" / file).read_bytes() == (
            clip_project / "models" / file
        ).read_bytes()
    assert re.search(r"grouped.*champion", run_cli("models", "list", cwd=project).stdout)


def test_demo_model_warns_and_preserves_a_production_champion(clip_project, tmp_path):
    project = shutil.copytree(clip_project, tmp_path / "project")
    run_cli("train", "--features", "melnet", "--effort", 0.02, "--folds", 2, cwd=project)
    assert read_manifest_json(project / "models/champion") == read_manifest_json(
        clip_project / "models/champion"
    )
    result = run_cli("score", "demo-calls/unlabelled", "--model", "models/demo/melnet", cwd=project)
    assert "demo calls" in result.stderr
    assert read_csv_rows(result.stdout)[0]["model"].startswith("demo-")
    with pytest.warns(UserWarning, match="demo calls"):
        load(project / "models/demo/melnet")


def test_opensmile_runs_from_a_non_ascii_directory(tmp_path):
    import opensmile

    (directory := tmp_path / "é").mkdir()
    shutil.copytree(opensmile.__path__[0], directory / "opensmile")
    script = "import numpy; from meercall.scoring.extractors import smile;"
    script += "print(smile.EGEMAPS(numpy.sin(numpy.arange(4000.0)), 16000).size)"
    environment = os.environ | {"PYTHONPATH": str(directory)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).strip() == b"88"
