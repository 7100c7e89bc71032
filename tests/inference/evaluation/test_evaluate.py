import json

import pytest

from helpers import CLASSES, run_cli
from meercall.evaluation.metrics import EvaluatedRecording, compute_detection_metrics
from meercall.span import Call


def test_evaluate_reports_high_metrics_on_new_recordings(bundle, recording_project):
    metrics = json.loads(
        run_cli(
            "evaluate", recording_project / "new/labels.csv", "--model", bundle, "--json"
        ).stdout
    )
    assert min(metrics["uar"], metrics["answered"], metrics["detection"]["f1"]) > 0.9
    assert metrics["detection"]["onset_error_ms"] < 8
    assert set(metrics["detection"]["classes"]) == set(metrics["recall"]) == set(CLASSES)


def test_detection_metrics_match_one_to_one_and_require_the_same_label():
    annotations = [Call("", None, 0, 1, "a"), Call("", None, 2, 3, "a"), Call("", None, 4, 5, "b")]
    detections = [
        Call("", None, 0.1, 1, "a"),
        Call("", None, 0, 0.8, "a"),
        Call("", None, 2, 3, "b"),
        Call("", None, 4.6, 5, "b"),
        Call("", None, 5000, 5001, "a"),
    ]
    metrics = compute_detection_metrics([EvaluatedRecording(annotations, detections, [(0, 3600)])])
    assert (metrics["precision"], metrics["recall"]) == (1 / 4, 1 / 3)
    assert metrics["false_alarms_per_hour"] == 2
    assert metrics["onset_error_ms"] == pytest.approx(100)
