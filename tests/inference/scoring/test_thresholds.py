import pytest

from helpers import read_csv_rows, run_cli
from meercall import MeercallError


def test_global_and_class_thresholds_are_validated_applied_and_recorded(recording_project, model):
    default_results = model.score(recording_project / "clips")
    strict_results = model.score(recording_project / "clips", threshold={"al": 1})
    assert {result.status for result in strict_results if result.label == "al"} == {"uncertain"}
    assert [result.status for result in strict_results if result.label != "al"] == [
        result.status for result in default_results if result.label != "al"
    ]
    assert strict_results[0].model.startswith(f"{default_results[0].model}@")
    assert strict_results[0].model.endswith(" al=1")
    assert {result.status for result in model.detect(recording_project / "new", threshold=0)} == {
        "ok"
    }
    for invalid_threshold, message in (({"x": 0.5}, "there are: agg, al, sn"), (90, "from 0 to 1")):
        with pytest.raises(MeercallError, match=message):
            model.score(recording_project / "clips", threshold=invalid_threshold)


def test_a_repeated_run_applies_a_new_threshold(recording_project, bundle, tmp_path):
    output_path = tmp_path / "calls.csv"
    command = "detect", recording_project / "new", "--model", bundle, "--out", output_path
    run_cli(*command)
    run_cli(*command, "--threshold", 1, "--threshold", "sn=0")
    rows = read_csv_rows(output_path)
    assert {(row["label"] == "sn", row["status"]) for row in rows} == {
        (True, "ok"),
        (False, "uncertain"),
    }
    assert rows[0]["model"].endswith("@1 sn=0")
