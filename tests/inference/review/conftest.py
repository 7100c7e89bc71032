import shutil

import pytest

from helpers import run_cli


@pytest.fixture(scope="session")
def scored_project_template(recording_project, bundle, get_cached_directory):
    """A directory with `clips/`, `models/champion` and the clips' results in `scores.csv`."""

    def create_project(directory):
        shutil.copytree(recording_project / "clips", directory / "clips")
        shutil.copytree(bundle, directory / "models/champion")
        run_cli("score", "clips", "--out", "scores.csv", cwd=directory)

    return get_cached_directory("scored", create_project)


@pytest.fixture
def scored_project(scored_project_template, tmp_path):
    """A copy of `scored_project_template` that the test may modify."""
    return shutil.copytree(scored_project_template, tmp_path / "project")
