import shutil

import numpy as np
import pytest

from helpers import CLASSES, run_cli, write_clips, write_wav
from meercall.storage.table_writer import write_table
from meercall_training.data import demo


@pytest.fixture(scope="session")
def example_files(tmp_path_factory, fixed_bundle):
    """The files that the examples in the API's docstrings name."""
    directory = tmp_path_factory.mktemp("examples")
    shutil.copytree(fixed_bundle, directory / "models/champion")
    write_clips(directory / "clips", clips_per_class=8, seed=0, has_recording_noise_level=True)
    shutil.copy(directory / "clips/al/0.wav", directory / "alarm.wav")
    rng, annotations = np.random.default_rng(0), []
    for individual in (1, 2):
        samples, events = demo.generate_recording(10, individual, rng, CLASSES, gap_seconds=0.3)
        file = f"card/M{individual}/20240501_060000Z.wav"
        write_wav(directory / file, samples)
        annotations += [(file, *event) for event in events]
    write_table(directory / "labels.csv", ("file", "start_s", "end_s", "label"), annotations)
    run_cli("detect", "card", "--out", "calls.csv", cwd=directory)
    return directory


@pytest.fixture
def project(example_files, tmp_path, monkeypatch):
    """A copy of `example_files`, as the working directory."""
    monkeypatch.chdir(shutil.copytree(example_files, tmp_path / "project"))
    return tmp_path / "project"
