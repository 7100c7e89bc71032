"""Each API function gives the values of its command."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer.main

import meercall
from helpers import read_csv_rows, read_leaderboard, read_visible_files, run_cli
from meercall.api import annotations, detection, registry, review, scoring, search
from meercall.cli import app

FUNCTIONS_BY_COMMAND = [
    ("train", meercall.run_study),
    ("evaluate", meercall.evaluate_model),
    ("search", meercall.search_recordings),
    ("search", search.search_to_file),
    ("summarise", meercall.summarise_rates),
    ("inspect", meercall.read_annotations),
    ("score", scoring.score_to_file),
    ("embed", scoring.embed_to_file),
    ("detect", detection.detect_to_file),
    ("review", review.open_review),
    ("ui", registry.serve_ui),
    ("label-map", annotations.read_label_map_preset),
]
# These control printing or serving, or are positional in the API.
CLI_ONLY_OPTIONS = {"json", "in", "export", "no_browser"}


def assert_same_table(records, csv_path):
    assert len(records) > 0
    assert read_csv_rows(pd.DataFrame(records).to_csv(index=False)) == read_csv_rows(Path(csv_path))


@pytest.mark.parametrize(("command", "function"), FUNCTIONS_BY_COMMAND)
def test_options_have_the_names_and_defaults_of_the_command(command, function):
    parameters = inspect.signature(function).parameters
    for option in typer.main.get_command(app).commands[command].params:
        name = option.opts[0].removeprefix("--").replace("-", "_")
        is_cli_only = name in CLI_ONLY_OPTIONS or (command, name) == ("review", "port")
        if option.opts[0].startswith("--") and not is_cli_only:
            assert parameters[name].kind is inspect.Parameter.KEYWORD_ONLY
            expected = "label" if name == "by" else option.default
            assert (parameters[name].default or None) == (expected or None), name


def test_read_annotations(project):
    with (project / "labels.csv").open("a") as table:
        table.write("missing.wav,1,2,al\n")
    printed = run_cli(
        "inspect", "labels.csv", "--individual", r"/(M\d)/2024", "--json", expected_status=1
    )
    expected = json.loads(printed.stdout)
    result = meercall.read_annotations([Path("labels.csv")], individual=r"/(M\d)/2024")
    calls = pd.DataFrame(result.calls)
    assert result.summary == expected
    assert result.skipped_rows == expected["left_out"] != []
    assert calls["label"].value_counts().to_dict() == expected["classes"]
    assert calls["individual"].value_counts().to_dict() == expected["individuals"]
    assert calls["duration_s"].sum() == pytest.approx(expected["call_seconds"], abs=1e-4)


def test_data_without_usable_calls_is_refused_with_its_skipped_rows(project):
    Path("bad.csv").write_text("file,start_s,end_s,label\nmissing.wav,1,2,al\n")
    with pytest.raises(meercall.MeercallError, match="no usable labelled calls") as raised:
        meercall.read_annotations("bad.csv")
    printed = run_cli("inspect", "bad.csv", "--json", expected_status=2).stdout
    assert raised.value.annotations.skipped_rows == json.loads(printed)["left_out"] != []


def test_evaluate_model(project):
    Path("labels.csv").write_text(Path("labels.csv").read_text().replace(",al", ",sn"))
    options = "--json", "--errors", "cli.csv", "--report", "cli.html", "--precision", 0.5
    expected = json.loads(run_cli("evaluate", "labels.csv", *options).stdout)
    result = meercall.evaluate_model(
        "labels.csv", model=meercall.load(), errors="api.csv", report="api.html", precision=0.5
    )
    assert result.metrics == expected
    for name in ("uar", "recall", "detection"):
        assert getattr(result, name) == expected[name]
    assert_same_table(result.errors, "cli.csv")
    assert result.errors_path.read_bytes() == Path("cli.csv").read_bytes()
    assert result.report_path.read_bytes() == Path("cli.html").read_bytes()


def test_search_recordings(project):
    Path("card/broken.wav").write_text("not audio")
    options = "--top", 6, "--model", "models/champion", "--out", "cli.csv"
    run_cli("search", "alarm.wav", "--in", "card", *options, expected_status=1)
    with pytest.warns(meercall.MeercallWarning, match="broken.wav"):
        hits = meercall.search_recordings(
            "alarm.wav", "card", top=np.int64(6), model=meercall.load(), out="api.csv"
        )
    expected = read_csv_rows(Path("cli.csv"))
    assert [hit.status for hit in hits] == ["ok"] * 6 + ["error"]
    assert [
        {name: "" if vars(hit)[name] is None else str(vars(hit)[name]) for name in expected[0]}
        for hit in hits
    ] == expected
    assert Path("api.csv").read_bytes() == Path("cli.csv").read_bytes()


@pytest.mark.parametrize("by", ["label,individual,clock_hour", ["label", "individual,clock_hour"]])
def test_summarise_rates(project, by):
    options = "--path", "{individual}/*", "--timezone", "+02:00", "--out", "cli.csv"
    printed = run_cli("summarise", "calls.csv", "--by", "label,individual,clock_hour", *options)
    result = meercall.summarise_rates(
        Path("calls.csv"), by=by, path="{individual}/*", timezone="+02:00", out="api.csv"
    )
    assert_same_table(result.rows, "cli.csv")
    assert list(result.rows[0]) == result.columns
    assert result.notes == printed.stderr.splitlines()[:-1]
    assert result.format_csv() == result.table_path.read_text() == Path("cli.csv").read_text()
    assert result.report_path.read_bytes() == Path("cli.html").read_bytes()


def test_run_study_in_a_script_without_a_main_guard(project):
    Path("script.py").write_text("""
import json, meercall
study = meercall.run_study(
    "clips/labels.csv", features=["catch22"], folds=2, no_detector=True, jobs=2,
    models="api/models", store="api/mlruns",
)
print(json.dumps([study.leaderboard, str(study.bundle_path), study.version]))
""")
    process = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    (row,), bundle_path, version = json.loads(process.stdout)
    (directory := project / "cli").mkdir()
    options = "--features", "catch22", "--folds", 2, "--no-detector"
    run_cli("train", project / "clips/labels.csv", *options, cwd=directory)
    expected = read_leaderboard(directory)["catch22"]
    assert list(row) == [*expected, "reason"]
    for name in ("uar", "uar_low", "uar_high"):
        assert round(row[name], 4) == float(expected[name])
    assert (Path(bundle_path), version) == (Path("api/models/champion"), 1)
    api_scores, cli_scores = (
        [result.probabilities for result in meercall.load(path).score("clips")]
        for path in (bundle_path, directory / "models/champion")
    )
    assert api_scores == cli_scores


def test_run_study_names_the_missing_extra(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "meercall_training.study", None)
    with pytest.raises(meercall.MeercallError, match="needs the 'train' extra"):
        meercall.run_study("clips")


def test_nothing_is_written_or_printed_by_default(project, capfd):
    paths_before, files_before = set(project.rglob("*")), read_visible_files(project)
    meercall.read_annotations("labels.csv")
    meercall.evaluate_model("labels.csv", jobs=1)
    meercall.search_recordings("alarm.wav", "card", top=1, jobs=1)
    meercall.summarise_rates("calls.csv")
    assert (set(project.rglob("*")), read_visible_files(project)) == (paths_before, files_before)
    assert capfd.readouterr() == ("", "")


def test_an_output_conflict_is_reported_once(project):
    Path("rates.csv").write_text("the user's own table")
    with pytest.warns(meercall.MeercallWarning, match="the new file is rates.2.csv") as caught:
        result = meercall.summarise_rates("calls.csv", out="rates.csv")
    assert [warning.filename for warning in caught] == [__file__]
    assert (result.table_path, len(result.conflicts)) == (Path("rates.2.csv"), 1)
    printed = run_cli("summarise", "calls.csv", "--out", "rates.csv", expected_status=2).stderr
    assert printed.count("it was not replaced") == 1


@pytest.mark.parametrize(
    ("function", "name", "value"),
    [
        (meercall.run_study, "data", []),
        (meercall.run_study, "features", 3),
        (meercall.run_study, "protocol", "random"),
        (meercall.run_study, "folds", 1),
        (meercall.run_study, "folds", 2.5),
        (meercall.run_study, "sample_rate", 16),
        (meercall.run_study, "effort", 0),
        (meercall.run_study, "effort", float("nan")),
        (meercall.run_study, "seed", -1),
        (meercall.run_study, "device", "gpu"),
        (meercall.run_study, "no_detector", "no"),
        (meercall.run_study, "jobs", 0),
        (meercall.evaluate_model, "model", None),
        (meercall.evaluate_model, "precision", 90),
        (meercall.evaluate_model, "report", True),
        (meercall.evaluate_model, "jobs", "2"),
        (meercall.search_recordings, "examples", [1]),
        (meercall.search_recordings, "top", 0),
        (meercall.search_recordings, "channel", 0),
        (meercall.summarise_rates, "results", None),
        (meercall.summarise_rates, "by", [1]),
        (meercall.summarise_rates, "timezone", 2),
        (meercall.read_annotations, "labelled", "all"),
        (meercall.read_annotations, "channel", True),
    ],
)
def test_an_invalid_argument_is_refused_by_name_and_value(project, function, name, value):
    inputs = {
        "data": "clips",
        "examples": "alarm.wav",
        "recordings": "card",
        "results": "calls.csv",
    }
    arguments = {
        key: inputs[key]
        for key, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is not parameter.KEYWORD_ONLY
    }
    with pytest.raises(meercall.MeercallError) as raised:
        function(**arguments | {name: value})
    assert str(raised.value).startswith(f"{name} must be ")
    assert str(raised.value).endswith(f", got {value!r}")
    assert not Path("mlruns").exists()


@pytest.mark.parametrize(
    ("command", "unused_module"), [("score", "detection.detector"), ("detect", "results.clips")]
)
def test_writing_to_standard_output_imports_no_file_writer(project, command, unused_module):
    code = """
import atexit, sys
from meercall.cli import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""
    process = subprocess.run(
        [sys.executable, "-c", code, command, "alarm.wav"],
        capture_output=True,
        text=True,
        check=True,
    )
    unused = ("annotations", "jobs.journal", "reports", "storage.guard", unused_module)
    assert {f"meercall.{name}" for name in unused}.isdisjoint(process.stderr.split())
