"""What every format version stored must open whole, and give the results that it gave then."""

import shutil
import tarfile
from pathlib import Path

import mlflow
import pytest

import meercall
from helpers import (
    FAST_TRAINING_OPTIONS,
    load_dataset,
    read_csv_rows,
    read_manifest_json,
    read_visible_files,
    run_cli,
    write_clips,
)
from meercall.bundle.manifest import FORMAT_VERSION
from meercall.curation.options import ReviewOptions
from meercall.curation.session import ReviewSession
from meercall_training.tracking.registry import ModelRegistry
from meercall_training.tracking.store import MlflowStore


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def project(request, tmp_path):
    with tarfile.open(Path(__file__).parent / f"stored/format-{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "project"


@pytest.mark.parametrize("models", ["models", "clips-only"])
@pytest.mark.parametrize(("command", "source"), [("score", "labels.csv"), ("detect", "rec0.wav")])
def test_stored_bundles_give_the_stored_results(project, models, command, source):
    bundle = shutil.copytree(project / models / "champion", project / "copy")
    results = getattr(meercall.load(bundle), command)(project / "audio" / source)
    stored = read_csv_rows(project / f"{command}-{models}.csv")
    assert (
        [(r.label, r.status) for r in results] == [(r["label"], r["status"]) for r in stored] != []
    )
    for column in ("start_s", "end_s", "confidence"):
        expected = [float(row[column]) for row in stored]
        assert [getattr(result, column) for result in results] == pytest.approx(expected, abs=2e-3)


def test_a_stored_registry_opens(project):
    store = MlflowStore(project / "mlruns", "meercall")
    listed = [
        (version.tags["features"], version.is_champion)
        for version in ModelRegistry(store).list_versions()
    ]
    assert listed == [("cnn", False), ("melnet", True)]
    run_cli("models", "export", 1, "--out", "out", cwd=project)
    name = meercall.load(project / "out").bundle.name
    assert name.startswith(read_csv_rows(project / "score-clips-only.csv")[0]["model"])
    frame = mlflow.pyfunc.load_model("models:/meercall@champion").predict(
        [str(project / "audio/labels.csv")]
    )
    stored = read_csv_rows(project / "score-models.csv")
    assert list(frame["label"]) == [row["label"] for row in stored]
    assert list(frame["start_s"]) == [float(row["start_s"]) for row in stored]


def test_a_new_study_in_a_stored_project_keeps_the_previous_results(project):
    before = read_visible_files(project / "models")
    write_clips(project / "calls", clips_per_class=8, seed=0)
    assert "champion" not in run_cli("score", "calls/al", cwd=project).stderr
    run_cli(
        "train", "calls/labels.csv", "--features", "egemaps", *FAST_TRAINING_OPTIONS, cwd=project
    )
    assert read_manifest_json(project / "models/champion")["features"] == "egemaps"
    assert not (project / "models/melnet").exists()
    stored_contents = read_visible_files(project / "models").values()
    assert before["leaderboard.csv"] in stored_contents
    assert before["melnet/predictions.csv"] in stored_contents
    run_cli("models", "promote", 2, cwd=project)
    assert (project / "models/champion/model.onnx").read_bytes() == before["champion/model.onnx"]


def test_stored_corrections_open(project):
    assert [call.label for call in load_dataset(project / "corrections.csv").calls] == ["=é"]
    review = ReviewSession(
        ReviewOptions([str(project / "detect-models.csv")], project / "corrections.csv")
    )
    assert [
        item.decision for _, item in review.review_index.iter_items() if item.original_span
    ] == [
        "relabelled",
        "not_a_call",
    ]
