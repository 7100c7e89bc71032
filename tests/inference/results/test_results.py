import json
import re
import shutil

import pytest

from helpers import read_csv_rows, read_visible_files, run_cli, write_noise


def test_results_in_another_directory_can_be_read_as_annotations(
    bundle, recording_project, tmp_path
):
    run_cli(
        "score", "clips/al", "--model", bundle, "--out", tmp_path / "s.csv", cwd=recording_project
    )
    assert json.loads(run_cli("inspect", tmp_path / "s.csv", "--json").stdout)["classes"]["al"] >= 5


@pytest.mark.parametrize(("command", "name"), [("score", "labels.csv"), ("embed", "existing.npy")])
def test_user_file_is_preserved_and_results_get_a_numbered_name(
    bundle, recording_project, tmp_path, command, name
):
    user_content = b"\x93NUMPY" if command == "embed" else b"file,channel,start_s,end_s,label\n"
    (tmp_path / name).write_bytes(user_content)
    arguments = command, recording_project / "clips", "--model", bundle, "--out"
    run_cli(*arguments, f"new-{name}", cwd=tmp_path)
    for _ in range(2):
        stderr = run_cli(*arguments, name, cwd=tmp_path, expected_status=2).stderr
    numbered_name, expected = name.replace(".", ".2."), (tmp_path / f"new-{name}").read_bytes()
    assert re.search(f"{name}: .*was not replaced.*{numbered_name}", stderr)
    assert read_visible_files(tmp_path) == {
        name: user_content,
        numbered_name: expected,
        f"new-{name}": expected,
    }


def test_edited_table_is_not_replaced(bundle, recording_project, tmp_path):
    arguments = "score", recording_project / "clips", "--model", bundle, "--out", "s.csv"
    run_cli(*arguments, cwd=tmp_path)
    written = (tmp_path / "s.csv").read_bytes()
    (tmp_path / "s.csv").write_bytes(edited := written.replace(b",al,", b",sn,", 1))
    assert "s.csv: was edited" in run_cli(*arguments, cwd=tmp_path, expected_status=2).stderr
    assert read_visible_files(tmp_path) == {"s.csv": edited, "s.2.csv": written}


def test_table_is_replaced_only_by_a_run_that_covers_its_inputs(
    bundle, recording_project, tmp_path
):
    def score_and_count_rows(*paths, status=0):
        """Score `paths` with `--out s.csv`, and return the number of rows in that file."""
        arguments = "score", *paths, "--model", bundle, "--out", "s.csv"
        run_cli(*arguments, cwd=project, expected_status=status)
        return len(read_csv_rows(project / "s.csv"))

    project = tmp_path / "project"
    shutil.copytree(recording_project / "clips", project / "in")
    assert [
        score_and_count_rows("in/al"),
        score_and_count_rows("in/sn", status=2),
        score_and_count_rows("in/sn", "in/al"),
    ] == [6, 6, 12]
    project = project.rename(tmp_path / "moved")
    assert [score_and_count_rows("in"), score_and_count_rows("in/al", status=2)] == [18, 18]
    shutil.rmtree(project / "in")
    write_noise(project / "in/agg/0.wav", 0.2)  # another memory card at the same path
    assert score_and_count_rows("in", status=2) == 18
