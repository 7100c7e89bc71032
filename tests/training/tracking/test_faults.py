"""Recovery from a kill or a full disk at each step that writes to the disk."""

import re
import shutil
import sqlite3
import warnings
from contextlib import closing

import pytest

import meercall as api
from helpers import create_directory_copier, read_visible_files, write_clips

parametrise_faults = pytest.mark.parametrize("fault", ["kill", "full disk"])
TRAIN_ARGUMENTS = "train", "calls", "--folds", 2, "--jobs", 1, "--features"


@pytest.fixture(scope="module")
def project(get_cached_directory, fault_injector):
    """A project with two studies: catch22 is version 1, and egemaps is the champion."""

    def train_project(directory):
        write_clips(directory / "calls", clips_per_class=8, seed=0, classes=("agg", "sn")).unlink()
        for features in ("catch22", "egemaps"):
            fault_injector.run(directory, *TRAIN_ARGUMENTS, features)

    return get_cached_directory("two studies", train_project)


def verify_bundle(bundle, project):
    """Check that the bundle scores a clip correctly, and return its feature set's name."""
    with warnings.catch_warnings(action="ignore"):
        model = api.load(bundle)
    assert model.score(project / "calls/sn/0.wav")[0].label == "sn"
    return model.bundle.manifest.features


def assert_champion_matches_alias_or_warns(fault_injector, directory):
    alias_features = re.search(
        r"\d+ +(\w+).* champion\n", fault_injector.run(directory, "models", "list")[1]
    )[1]
    output = fault_injector.run(directory, "score", "calls/sn/0.wav")[1]
    installed_features = verify_bundle(directory / "models/champion", directory)
    assert (alias_features == installed_features) != ("promote" in output)


@parametrise_faults
def test_promote_recovers_from_a_fault(fault_injector, project, tmp_path, fault):
    command = "models", "promote", 1
    for directory in fault_injector.inject_at_each_step(
        fault, create_directory_copier(project, tmp_path / "p"), *command
    ):
        assert_champion_matches_alias_or_warns(fault_injector, directory)
        fault_injector.run(directory, *command)
        assert verify_bundle(directory / "models/champion", project) == "catch22"
        assert not (directory / "models/champion/.incoming").exists()


@parametrise_faults
def test_export_recovers_from_a_fault(fault_injector, project, tmp_path, fault):
    exported_project = shutil.copytree(project, tmp_path / "first")
    fault_injector.run(exported_project, "models", "export", "--out", "field")
    command = "models", "export", 1, "--out", "field"
    for directory in fault_injector.inject_at_each_step(
        fault, create_directory_copier(exported_project, tmp_path / "p"), *command
    ):
        assert verify_bundle(directory / "field", project) in ("catch22", "egemaps")
        fault_injector.run(directory, *command)
        assert verify_bundle(directory / "field", project) == "catch22"


@parametrise_faults
def test_train_recovers_from_a_fault(fault_injector, project, tmp_path, fault):
    """The faults accumulate in one project, and the last run finishes the study."""
    directory = shutil.copytree(project, tmp_path / "p")
    before = read_visible_files(directory / "models")
    for _ in fault_injector.inject_at_each_step(
        fault, lambda: directory, *TRAIN_ARGUMENTS, "catch22", "--seed", 1, skip_limit=48
    ):
        assert_champion_matches_alias_or_warns(fault_injector, directory)
    assert verify_bundle(directory / "models/champion", project) == "catch22"
    archives = {name: data for name, data in before.items() if name.startswith("study-")}
    assert archives.items() <= read_visible_files(directory / "models").items()


def test_store_opens_after_the_first_study_is_killed(fault_injector, project, tmp_path):
    shutil.copytree(project / "calls", tmp_path / "calls")
    for _ in fault_injector.inject_at_each_step(
        "kill", lambda: tmp_path, *TRAIN_ARGUMENTS, "egemaps"
    ):
        if list(tmp_path.glob("mlruns/unfinished/*")):
            break
    fault_injector.run(tmp_path, *TRAIN_ARGUMENTS, "egemaps")
    assert_champion_matches_alias_or_warns(fault_injector, tmp_path)


def test_a_partly_created_database_is_recreated(fault_injector, project, tmp_path):
    (tmp_path / "mlruns").mkdir()
    with closing(sqlite3.connect(tmp_path / "mlruns/mlflow.db")) as database:
        database.execute("CREATE TABLE experiments (experiment_id)")
    assert "version" in fault_injector.run(tmp_path, "models", "list")[1]
