import re

from helpers import create_offline_environment, run_cli


def test_training_opens_no_connection(clip_project):
    lines = (clip_project / "network.log").read_text().splitlines()
    assert set(lines) == {"started"}
    assert len(lines) > 1  # the workers are monitored too


def test_scoring_opens_no_connection(clip_project, tmp_path):
    environment = create_offline_environment(tmp_path / "log")
    for features in ("cnn", "egemaps"):
        for command in ("score", "detect"):
            bundle = clip_project / "models" / features
            run_cli(command, clip_project / "calls/al", "--model", bundle, env=environment)
    lines = (tmp_path / "log").read_text().splitlines()
    assert set(lines) == {"started"}
    assert len(lines) > 3


def test_training_prints_no_library_warning(clip_project):
    output = (clip_project / "log.txt").read_text()
    assert not re.search(r"(?i)warning|nanobind|onnxruntime|\.py:\d", output), output
