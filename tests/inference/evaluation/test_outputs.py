import json
from collections import Counter

from helpers import read_csv_rows, run_cli
from meercall.curation.options import ReviewOptions
from meercall.curation.session import ReviewSession
from meercall.evaluation.metrics import EvaluatedRecording
from meercall.evaluation.outcomes import EvaluationOutcome, assign_outcomes
from meercall.evaluation.thresholds import compute_threshold_curve, select_operating_point
from meercall.results.types import Result
from meercall.span import Call
from meercall.storage.table_writer import write_table


def test_each_annotation_and_detection_has_one_outcome():
    annotations = [Call("r", None, start_s, start_s + 1, "a") for start_s in (0, 2, 4, 6)]
    detections = [
        Call("r", None, *event)
        for event in ((0, 1, "a"), (2, 3, "b"), (4.8, 5, "a"), (8, 9, "a"), (20, 21, "a"))
    ]
    outcomes = assign_outcomes(EvaluatedRecording(annotations, detections, [(0, 10)]))
    kinds = [outcome.kind for outcome in outcomes]
    assert kinds == ["hit", "wrong_label", "bad_boundary", "false_alarm", "miss"]


def test_selected_threshold_reaches_the_target_precision():
    call = Call("r", label="a")
    outcomes = [
        EvaluationOutcome("hit", call, Result("r", label="a", confidence=tenths / 10))
        for tenths in range(2, 10)
    ]
    outcomes += [
        EvaluationOutcome("false_alarm", None, Result("r", label="a", confidence=0.35))
    ] * 3
    assert select_operating_point(compute_threshold_curve("a", outcomes), 0.9) == (0.4, 1, 0.75, 6)
    assert select_operating_point(compute_threshold_curve("b", outcomes), 0.9) is None


def test_errors_open_in_review_and_appear_in_the_report(recording_project, bundle, tmp_path):
    rows = [
        row | {"file": recording_project / "new" / row["file"], "individual": "<b>"}
        for row in read_csv_rows(recording_project / "new/labels.csv")
    ]
    for row in rows:
        row["label"] = row["label"].replace("al", "sn")
    write_table(tmp_path / "t.csv", rows[0], (row.values() for row in rows))
    command = "evaluate", "t.csv", "--model", bundle, "--json"
    metrics = json.loads(
        run_cli(*command, "--errors", "e.csv", "--report", "r.html", cwd=tmp_path).stdout
    )
    class_agnostic_metrics = json.loads(run_cli(*command, "--ignore-labels", cwd=tmp_path).stdout)
    assert metrics["detection"]["f1"] < 0.8 < class_agnostic_metrics["detection"]["f1"]
    assert "uar" not in class_agnostic_metrics
    error_rows = read_csv_rows(tmp_path / "e.csv")
    assert sum(row["error"] != "false_alarm" for row in error_rows) == round(
        len(rows) * (1 - metrics["detection"]["recall"])
    )
    statuses = ReviewSession(ReviewOptions([str(tmp_path / "e.csv")])).build_summary()["statuses"]
    assert statuses == Counter(row["error"] for row in error_rows)
    page = (tmp_path / "r.html").read_text("utf-8")
    for expected_text in (
        '<td>sn</td><td class="text">al</td>',
        f"&lt;b&gt; ({len(rows)} calls)",
        "By SNR",
        "--threshold agg=",
    ):
        assert expected_text in page
