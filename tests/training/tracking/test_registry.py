import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import mlflow
import psutil
import pytest

import meercall as api
from helpers import (
    FAST_TRAINING_OPTIONS,
    MEERCALL_COMMAND,
    find_free_port,
    is_listening,
    read_csv_rows,
    read_manifest_json,
    request_json,
    run_cli,
    run_in_background,
    wait_until,
)
from meercall.errors import MeercallError
from meercall_training.tracking.registry import ModelRegistry
from meercall_training.tracking.store import MlflowStore, open_existing_store


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def read_feature_set_name(bundle):
    return read_manifest_json(bundle)["features"]


def test_runs_contain_the_metrics_and_plots(clip_project, tmp_path):
    store = MlflowStore(shutil.copytree(clip_project / "mlruns", tmp_path / "mlruns"), "meercall")
    runs = {run.info.run_name: run for run in store.client.search_runs([store.experiment_id])}
    assert set(runs) == {"catch22", "egemaps", "compare", "cnn", "cnn-softmax"}
    row = next(
        row
        for row in read_csv_rows(clip_project / "models/leaderboard.csv")
        if row["features"] == "cnn"
    )
    assert (runs["cnn"].info.run_id, round(runs["cnn"].data.metrics["uar"], 4)) == (
        row["run_id"],
        float(row["uar"]),
    )
    assert "recall_agg" in runs["cnn"].data.metrics
    assert len(store.client.get_metric_history(row["run_id"], "fold_uar")) == 2
    assert {"grid.csv", "confusion.png"} <= {
        file.path for file in store.client.list_artifacts(row["run_id"])
    }


def test_registry_works_after_the_project_is_moved(clip_project, tmp_path):
    original_path = shutil.copytree(clip_project, tmp_path / "first")
    run_cli("models", "list", cwd=original_path)
    project = original_path.rename(tmp_path / "moved (é)")
    run_cli("models", "promote", "cnn", cwd=project)
    run_cli("models", "export", "catch22", "--out", "out", cwd=project)
    assert (
        read_feature_set_name(project / "models/champion"),
        read_feature_set_name(project / "out"),
    ) == (
        "cnn",
        "catch22",
    )

    store = MlflowStore(project / "mlruns", "meercall")
    assert ModelRegistry(store).get_champion().tags["features"] == "cnn"
    clips = [str(project / "calls/al/0.wav"), str(project / "calls/sn/0.wav")]
    frame = mlflow.pyfunc.load_model("models:/meercall@champion").predict(clips)
    assert list(frame["p_al"]) == [
        result.probabilities["al"] for result in api.load(project / "models/cnn").score(clips)
    ]
    assert not original_path.exists()


def test_a_served_model_returns_json_and_does_not_require_meercall_from_pypi(
    clip_project, tmp_path
):
    store = MlflowStore(shutil.copytree(clip_project / "mlruns", tmp_path / "mlruns"), "meercall")
    uri = f"models:/meercall/{ModelRegistry(store).find_version('egemaps').version}"
    requirements = Path(mlflow.pyfunc.get_model_dependencies(uri)).read_text()
    assert "opensmile" in requirements
    assert "meercall" not in requirements
    port, clip = find_free_port(), str(clip_project / "calls/al/0.wav")
    command = sys.executable, "-m", "mlflow", "models", "serve", "-m", uri, "--env-manager", "local"
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = os.environ | {"MLFLOW_TRACKING_URI": store.uri, "PATH": path}
    with run_in_background(*command, "--host", "127.0.0.1", "--port", port, env=environment):
        wait_until(lambda: is_listening(port))
        body = {"inputs": {"file": [clip, clip], "channel": [1, 2]}}
        first, second = request_json(f"http://127.0.0.1:{port}/invocations", body)["predictions"]
    assert (
        first["p_al"]
        == api.load(clip_project / "models/egemaps").score(clip)[0].probabilities["al"]
    )
    assert (second["status"], second["p_al"]) == ("error", None)


def test_an_unknown_model_name_is_rejected(clip_project, tmp_path):
    store_directory = shutil.copytree(clip_project / "mlruns", tmp_path / "mlruns")
    with pytest.raises(MeercallError, match="Its models are: meercall"):
        open_existing_store(store_directory, "mercall")
    assert MlflowStore(store_directory, "meercall").client.get_experiment_by_name("mercall") is None


def test_ui_serves_a_path_with_url_characters_and_exits_with_its_parent(clip_project, tmp_path):
    project, port = tmp_path / "My%20Project what?", find_free_port()
    shutil.copytree(clip_project / "mlruns", project / "mlruns")
    with run_in_background(
        *MEERCALL_COMMAND, "ui", "--port", port, cwd=project, stderr=subprocess.DEVNULL
    ) as ui:
        wait_until(lambda: is_listening(port))
        response = request_json(f"http://127.0.0.1:{port}/api/2.0/mlflow/registered-models/search")
        assert [model["name"] for model in response["registered_models"]] == ["meercall"]
        descendants = ui.children(recursive=True)
        ui.kill()
        wait_until(lambda: not any(map(is_alive, descendants)), 20)
        # A killed process is reported as exited before its last thread has closed the socket.
        wait_until(lambda: not is_listening(port), 20)
    assert list(tmp_path.iterdir()) == [project]


def test_concurrent_studies_share_a_new_store(clip_project, tmp_path):
    (tmp_path := tmp_path / "My%20Project what?").mkdir()
    command = (
        *MEERCALL_COMMAND,
        "train",
        clip_project / "calls/labels.csv",
        *FAST_TRAINING_OPTIONS,
        "--jobs",
        1,
        "--features",
        "egemaps",
    )
    with (
        run_in_background(*command, cwd=tmp_path) as first_process,
        run_in_background(*command, "--seed", 1, cwd=tmp_path) as second_process,
    ):
        assert (first_process.wait(200), second_process.wait(200)) == (0, 0)
    store = MlflowStore(tmp_path / "mlruns", "meercall")
    assert [version.version for version in ModelRegistry(store).list_versions()] == [1, 2]
    run_cli("models", "export", "--out", "out", cwd=tmp_path)
    assert (
        api.load(tmp_path / "out").bundle.digest
        == api.load(tmp_path / "models/champion").bundle.digest
    )


def test_training_logs_to_a_tracking_server(clip_project, tmp_path):
    port = find_free_port()
    server_command = (
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--workers",
        1,
    )
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    (tmp_path / "server").mkdir()
    output_options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with run_in_background(
        *server_command,
        "--backend-store-uri",
        "sqlite:///s.db",
        cwd=tmp_path / "server",
        env=environment,
        **output_options,
    ):
        wait_until(lambda: is_listening(port))
        remote_options = {
            "cwd": tmp_path,
            "env": environment | {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}"},
        }
        run_cli(
            "train",
            clip_project / "calls/labels.csv",
            "--features",
            "egemaps",
            *FAST_TRAINING_OPTIONS,
            "--jobs",
            1,
            **remote_options,
        )
        run_cli("models", "export", "--out", "out", **remote_options)
    assert read_feature_set_name(tmp_path / "out") == "egemaps"
    assert not (tmp_path / "mlruns/mlflow.db").exists()
