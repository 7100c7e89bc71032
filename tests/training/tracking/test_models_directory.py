import shutil

import pytest

import meercall as api
from helpers import (
    FAST_TRAINING_OPTIONS,
    edit_manifest,
    read_csv_rows,
    read_leaderboard,
    read_manifest_json,
    read_visible_files,
    run_cli,
)
from meercall_training.tracking.registry import ModelRegistry
from meercall_training.tracking.store import MlflowStore


@pytest.fixture
def project(clip_project, tmp_path):
    return shutil.copytree(clip_project, tmp_path / "project")


def run_training(project, features, **options):
    return run_cli(
        "train",
        "calls/labels.csv",
        "--features",
        features,
        *FAST_TRAINING_OPTIONS,
        "--seed",
        1,
        cwd=project,
        **options,
    )


def test_a_later_study_preserves_the_files_of_an_earlier_one(project):
    run_cli("models", "export", "cnn", "--out", "models/field", cwd=project)
    (project / "models/compare/notes.txt").write_text("my notes")
    before, previous_rows = read_visible_files(project / "models"), read_leaderboard(project)
    stderr = run_training(project, "egemaps").stderr
    after = read_visible_files(project / "models")
    assert {name.partition("/")[0] for name in after if name.endswith("model.json")} == {
        "champion",
        "egemaps",
        "field",
    }
    assert after["compare/notes.txt"] == b"my notes"
    assert 'a field laptop needs: uv tool install --python 3.14 ".[opensmile]"' in stderr
    logged_contents = read_visible_files(project / "mlruns/artifacts").values()
    for name in (
        "report.html",
        "leaderboard.csv",
        "cnn/predictions.csv",
        "egemaps/predictions.csv",
    ):
        assert after.get(name) != before[name]
        assert before[name] in [data for path, data in after.items() if path.startswith("study-")]
        assert before[name] in logged_contents
    assert previous_rows["cnn"]["run_id"] not in after["leaderboard.csv"].decode()

    run_cli("models", "promote", "cnn", cwd=project)
    assert (project / "models/champion/predictions.csv").read_bytes() == before[
        "cnn/predictions.csv"
    ]
    archived_table = next(project.glob("models/study-*/cnn.predictions.csv"))
    assert (archived_table.parent / read_csv_rows(archived_table)[0]["file"]).is_file()


def test_edited_files_are_preserved_and_new_files_get_numbered_names(project):
    models = project / "models"
    for bundle in ("champion", "egemaps", "cnn"):
        edit_manifest(models / bundle, "thresholds", confidence=0.123)
    (models / "leaderboard.csv").write_text("my notes")
    stderr = run_training(project, "egemaps", expected_status=1).stderr
    assert "was edited" in run_cli("models", "promote", 1, cwd=project, expected_status=2).stderr
    for bundle in ("champion", "egemaps", "cnn"):
        assert read_manifest_json(models / bundle)["thresholds"]["confidence"] == 0.123
        assert f"{bundle}/model.json: was edited" in stderr
    assert (models / "leaderboard.csv").read_text() == "my notes"
    assert (
        read_csv_rows(models / "leaderboard.2.csv")[0]["features"]
        == read_manifest_json(models / "egemaps.2")["features"]
    )
    assert "edited settings" in run_cli("score", "calls/al", cwd=project).stderr


def test_export_replaces_only_tracked_files(project):
    def run_export(version, out, status=0):
        return run_cli(
            "models", "export", version, "--out", out, cwd=project, expected_status=status
        ).stderr

    run_export("cnn", "field")
    (project / "field/notes.txt").write_text("my notes")
    run_export("compare", "field")
    assert read_manifest_json(project / "field")["features"] == "compare"
    assert (project / "field/notes.txt").read_text() == "my notes"
    (project / "calls/model.json").write_text("{}")
    assert "calls/model.json: is not a known output of meercall" in run_export(
        "cnn", "calls", status=2
    )
    assert "not a bundle" in run_export("cnn", "calls/al", status=2)
    assert (project / "calls/model.json").read_text() == "{}"


def test_commands_warn_about_an_alias_that_was_moved_in_mlflow(project):
    registry = ModelRegistry(MlflowStore(project / "mlruns", "meercall"))
    assert "champion" not in run_cli("score", "calls/al", cwd=project).stderr
    version = registry.find_version("catch22").version
    registry.store.client.set_registered_model_alias("meercall", "champion", str(version))
    for command in (["score", "calls/al"], ["detect", "calls/al"], ["models", "list"]):
        assert f"meercall models promote {version}" in run_cli(*command, cwd=project).stderr
    with pytest.warns(UserWarning, match=f"champion is version {version}"):
        api.load(project / "models/champion")
    run_cli("models", "promote", "champion", cwd=project)
    result = run_cli("score", "calls/al", cwd=project)
    assert "champion" not in result.stderr
    assert read_csv_rows(result.stdout)[0]["model"].startswith("catch22")


def test_promote_backs_up_an_unregistered_champion(project, bundle):
    shutil.rmtree(project / "models")
    shutil.copytree(bundle, project / "models/champion")
    assert "kept as models/champion.2" in run_cli("models", "promote", "cnn", cwd=project).stderr
    assert read_visible_files(project / "models/champion.2") == read_visible_files(bundle)
    assert set(read_visible_files(project / "models/champion")) == set(
        read_visible_files(project / "models/champion.2")
    ) - {"detector.onnx"}
