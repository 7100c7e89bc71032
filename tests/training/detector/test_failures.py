import pytest
from typer.testing import CliRunner

from helpers import read_leaderboard, write_recordings
from meercall import load
from meercall.cli import app
from meercall_training.detector import training


@pytest.mark.parametrize("classes", [("agg", "sn"), ("sn",)], ids=["two classes", "one class"])
def test_the_classifiers_are_published_if_detector_training_fails(tmp_path, monkeypatch, classes):
    table_path = write_recordings(
        tmp_path, recording_count=2, seed=0, classes=classes, duration_seconds=10
    )
    monkeypatch.setattr(training, "_run_fit", lambda *_: 1 / 0)
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(
        app, ["train", str(table_path), "--features", "catch22", "--jobs", "1"]
    )
    if len(classes) == 1:
        assert str(result.exception) == "the detector could not be trained: division by zero"
        return
    assert (result.exit_code, read_leaderboard(tmp_path)["catch22"]["status"]) == (1, "ok")
    assert "detector: failed: division by zero" in result.stdout
    report = (tmp_path / "models/report.html").read_text("utf-8")
    assert "detector failed: division by zero" in report
    assert len(load(tmp_path / "models/champion").detect(tmp_path / "rec0.wav")) > 10
