import os
import tarfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

import fork_server
from fault_injection import FaultInjector
from helpers import (
    CLASSES,
    FAST_TRAINING_OPTIONS,
    SHARED_DATA_DIRECTORY,
    create_offline_environment,
    run_cli,
    write_clips,
    write_recordings,
)
from meercall_training.data import demo

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ.pop("MLFLOW_TRACKING_URI", None)


def pytest_addoption(parser):
    parser.addoption(
        "--all-faults",
        action="store_true",
        help="inject each fault at every step that changes the disk, not at a seeded sample",
    )


def pytest_collection_modifyitems(items):
    """Run the longest tests first, so that no process is idle at the end."""
    items.sort(key=lambda item: "test_field_variety" not in item.nodeid)


@pytest.fixture(scope="session")
def fault_injector(request):
    if not fork_server.IS_SUPPORTED:
        pytest.skip("forks, and uses POSIX signals and limits")
    return FaultInjector(is_exhaustive=request.config.getoption("--all-faults"))


@pytest.fixture(autouse=True)
def isolated_environment():
    """Restore os.environ, where MLflow writes its tracking URI for later processes."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(scope="session")
def get_cached_directory(tmp_path_factory):
    """Return a function that fills a named directory once for all pytest processes."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def get_directory(name, populate):
        directory = root / name
        with FileLock(root / f"{name}.lock"):
            if not (directory / ".done").exists():
                directory.mkdir(exist_ok=True)
                populate(directory)
                (directory / ".done").touch()
        return directory

    return get_directory


@pytest.fixture(scope="session")
def recording_project(get_cached_directory):
    """A project with a melnet and a detector, trained on annotated recordings."""

    def train_project(directory):
        write_recordings(directory / "train", recording_count=4, seed=0)
        write_recordings(directory / "new", recording_count=2, seed=1)
        write_clips(directory / "clips", clips_per_class=6, seed=2, has_recording_noise_level=True)
        run_cli(
            "train",
            "train/labels.csv",
            "--features",
            "melnet",
            "--folds",
            2,
            "--effort",
            0.25,
            cwd=directory,
        )

    return get_cached_directory("recording_project", train_project)


@pytest.fixture(scope="session")
def bundle(recording_project):
    return recording_project / "models/champion"


@pytest.fixture(scope="session")
def model(bundle):
    import meercall

    return meercall.load(bundle)


@pytest.fixture(scope="session")
def fixed_bundle(get_cached_directory):
    """A melnet and a detector with stored weights. Trained ones differ between processors."""

    def extract_archive(directory):
        with tarfile.open(Path(__file__).parent / "stored/format-2.tar.xz") as archive:
            archive.extractall(directory)

    return get_cached_directory("stored", extract_archive) / "project/models/champion"


@pytest.fixture(scope="session")
def clip_project(get_cached_directory):
    """A project with the paper's small methods, trained on clips with the network blocked."""

    def train_project(directory):
        write_clips(directory / "calls", clips_per_class=16, seed=3)
        features = "catch22,egemaps,compare,cnn,hf:no-such-folder/x/y"
        options = {"cwd": directory, "env": create_offline_environment(directory / "network.log")}
        result = run_cli(
            "train", "calls/labels.csv", "--features", features, *FAST_TRAINING_OPTIONS, **options
        )
        (directory / "log.txt").write_text(result.stdout + result.stderr)

    return get_cached_directory("clip_project", train_project)


@pytest.fixture
def shared_data_directory():
    if not SHARED_DATA_DIRECTORY.is_dir():
        pytest.skip("needs the real audio and annotations in ../shared/data")
    return SHARED_DATA_DIRECTORY


@pytest.fixture(scope="session")
def demo_recording():
    return demo.generate_recording(25, 1, np.random.default_rng(5), CLASSES, gap_seconds=0.4)
