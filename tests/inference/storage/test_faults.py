"""Fault injection: a killed process or a full disk at each step that writes to the disk."""

import pytest

from helpers import SAMPLE_RATE, create_directory_copier, read_visible_files, write_wav


@pytest.mark.parametrize("fault", ["kill", "full disk"])
@pytest.mark.parametrize(
    "output_options", [("--out", "calls.csv"), ("--format", "raven", "--out", "selections")]
)
def test_detect_writes_the_same_files_when_rerun_after_a_fault(
    fault_injector, bundle, clip_project, demo_recording, tmp_path, fault, output_options
):
    write_wav(tmp_path / "start/card/rec.wav", demo_recording[0][: 4 * SAMPLE_RATE])
    side_output_options = "--clips", "clips", "--counts", "counts.csv"
    command = "detect", "card", *output_options, *side_output_options, "--model"
    copy_initial_state = create_directory_copier(tmp_path / "start", tmp_path / "work")
    fault_injector.run(tmp_path / "start", *command, clip_project / "models/cnn")
    fault_injector.run(directory := copy_initial_state(), *command, bundle)
    old_files, new_files = read_visible_files(tmp_path / "start"), read_visible_files(directory)
    for directory in fault_injector.inject_at_each_step(
        fault, copy_initial_state, *command, bundle
    ):
        assert all(
            data in (old_files.get(name), new_files.get(name))
            for name, data in read_visible_files(directory).items()
        )
        fault_injector.run(directory, *command, bundle)
        assert read_visible_files(directory) == new_files
        assert not list(directory.rglob("*.partial"))
