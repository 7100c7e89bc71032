"""Stored and public names, and the values under them, as the release of format 2 wrote them."""

import inspect
import json
import re
import shutil
import tarfile
from pathlib import Path

import onnx
import pytest
import typer.main

import meercall
from helpers import read_csv_rows, read_manifest_json, run_cli
from meercall.cli import app
from meercall_training.tracking.store import MlflowStore
from stored.commands import COMMANDS

ARCHIVES = Path(__file__).parent / "stored"
NUMBER = re.compile(r"(?<![\w.])-?\d+\.\d+(?:e-?\d+)?")
OUTPUT_FILES = (
    *("calls.csv", "counts.csv", "errors.csv", "selections/audio/rec0.Table.1.selections.txt"),
)


def extract_archive(name, directory):
    with tarfile.open(ARCHIVES / f"{name}.tar.xz") as archive:
        archive.extractall(directory)
    return directory


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return extract_archive("format-2-outputs", tmp_path_factory.mktemp("expected"))


@pytest.fixture(scope="module")
def actual(tmp_path_factory, expected):
    project = extract_archive("format-2", tmp_path_factory.mktemp("actual")) / "project"
    shutil.copytree(project / "models/champion", project / "edited")
    shutil.copy(expected / "edited/model.json", project / "edited")
    (project / "stdout").mkdir()
    for name, command in COMMANDS.items():
        stdout = run_cli(*command.split(), cwd=project).stdout
        (project / "stdout" / name).write_text(stdout, "utf-8")
    return project


def assert_same_text(actual_text, expected_text):
    """Decimal numbers may differ as they do between processors, and the project may move."""
    texts = [re.sub(r'/[^",\n]*/project\b', "", text) for text in (actual_text, expected_text)]
    assert NUMBER.sub("#", texts[0]) == NUMBER.sub("#", texts[1])
    numbers = [list(map(float, NUMBER.findall(text))) for text in texts]
    assert numbers[0] == pytest.approx(numbers[1], abs=2e-3, rel=2e-3)


@pytest.mark.parametrize("name", [*(f"stdout/{name}" for name in COMMANDS), *OUTPUT_FILES])
def test_stored_bundles_give_the_same_output(actual, expected, name):
    assert_same_text(*((root / name).read_text("utf-8") for root in (actual, expected)))


def test_effort_files_have_the_same_keys_and_values(actual, expected):
    new, stored = (json.loads((p / "calls.effort.json").read_bytes()) for p in (actual, expected))
    for effort in (new, stored):  # the digest depends on the last digit of each detection
        effort["meercall"], effort["recordings"][0]["sound"] = (
            "",
            len(effort["recordings"][0]["sound"]),
        )
    assert_same_text(json.dumps(new), json.dumps(stored))


def test_a_stored_effort_file_and_ledger_are_read(expected, tmp_path):
    project = extract_archive("format-2", tmp_path) / "project"
    extract_archive("format-2-outputs", project)
    (row,) = read_csv_rows(
        run_cli("summarise", "calls.csv", "--by", "recording", cwd=project).stdout
    )
    ok_count = sum(call["status"] == "ok" for call in read_csv_rows(expected / "calls.csv"))
    assert (int(row["calls"]), float(row["seconds"])) == (ok_count, 5)
    run_cli("detect", "audio", "--out", "calls.csv", "--threshold", 1, cwd=project)
    assert "@1" in read_csv_rows(project / "calls.csv")[0]["model"]
    assert not (project / "calls.2.csv").exists()


def test_every_command_keeps_its_options(expected):
    for path, options in json.loads((expected / "options.json").read_bytes()).items():
        command = typer.main.get_command(app)
        for name in path.split():
            command = command.commands[name]
        assert set(options) <= {option for param in command.params for option in param.opts}


def test_a_new_bundle_has_the_stored_keys(bundle, expected):
    new, stored = read_manifest_json(bundle), read_manifest_json(expected / "edited")
    assert new.keys() == {*stored, "attributes"}
    for part in ("preprocessing", "thresholds", "detection", "metrics", "data", "checksums"):
        assert new[part].keys() == stored[part].keys()
    assert new["metrics"]["detector"].keys() == {*stored["metrics"]["detector"], "seconds"}


@pytest.mark.parametrize(
    ("file", "inputs", "outputs"),
    [
        ("model.onnx", ["waveform", "padding"], ["probabilities", "distance", "embedding"]),
        ("detector.onnx", ["spectrum"], ["logits", "strangeness", "overlap"]),
    ],
)
def test_a_new_graph_has_the_documented_inputs_and_outputs(bundle, file, inputs, outputs):
    graph = onnx.load(bundle / file).graph
    assert [[value.name for value in part] for part in (graph.input, graph.output)] == [
        inputs,
        outputs,
    ]


def test_a_new_store_has_the_stored_tags_parameters_and_metrics(recording_project, tmp_path):
    def collect_keys(directory):
        client = (store := MlflowStore(directory, "meercall")).client
        runs = client.search_runs([store.experiment_id])
        keys = {
            (run.info.run_name, key)
            for run in runs
            for key in (*run.data.params, *run.data.metrics, *run.data.tags)
            if run.info.run_name in ("melnet", "detector") and not key.startswith("mlflow.")
        }
        return keys | set(client.get_model_version_by_alias("meercall", "champion").tags)

    stored = collect_keys(extract_archive("format-2", tmp_path) / "project/mlruns")
    assert ("detector", "most_strangeness") in stored
    assert stored <= collect_keys(shutil.copytree(recording_project / "mlruns", tmp_path / "new"))


def test_the_documented_python_names(actual, expected):
    model, audio = meercall.load(path=actual / "models/champion"), actual / "audio"
    shared = {"sources", "sample_rate", "channel", "jobs"}
    documented = {"embed": set(), "score": {"threshold"}, "detect": {"threshold", "unfamiliar"}}
    for method, options in documented.items():
        assert shared | options <= inspect.signature(getattr(model, method)).parameters.keys()
    assert (model.classes, model.attribute_columns) == (["agg", "al", "sn"], [])
    assert model.bundle.manifest.preprocessing.sample_rate == 16_000  # stored pyfunc.py reads it
    results = model.score(audio / "labels.csv")[0], model.detect(audio)[0]
    for result, table in zip(results, ("stdout/score", "calls.csv"), strict=True):
        columns = {name for name in read_csv_rows(expected / table)[0] if not name.startswith("p_")}
        assert isinstance(result, meercall.Result)
        assert {*columns, "probabilities", "attributes"} <= vars(result).keys()
    assert results[0].call_score is results[0].snr_db is None
    assert issubclass(meercall.MeercallError, Exception)
