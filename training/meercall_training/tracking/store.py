"""The MLflow store: a local SQLite database, unless MLFLOW_TRACKING_URI names a server."""

import errno
import fnmatch
import json
import os
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import unquote

import mlflow
from filelock import FileLock
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException
from sqlalchemy import URL
from sqlalchemy.exc import SQLAlchemyError

from meercall.bundle.champion import DATABASE_FILE_NAME
from meercall.errors import MeercallError, format_truncated_list
from meercall.storage.atomic import replace_atomically

# The (table, column) pairs in which MLflow stores absolute URIs.
ARTIFACT_URI_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)
MAX_NAME_LENGTH = 256
DATABASE_TIMEOUT_SECONDS = 60
# The saved view in which MLflow's UI opens: the runs, in descending order of UAR.
VIEW_KEY = "meercall"
VIEW_COLUMNS = ["metrics.`uar`", "params.`data`", "params.`protocol`"]
VIEW_STATE = {"selectedColumns": VIEW_COLUMNS, "orderByKey": VIEW_COLUMNS[0], "orderByAsc": False}
EXPERIMENT_TAGS = {
    "mlflow.experimentKind": "custom_model_development",
    f"mlflow.sharedViewState.{VIEW_KEY}": json.dumps(VIEW_STATE),
}
# Read at import, since `mlflow.set_tracking_uri` overwrites this environment variable.
CONFIGURED_TRACKING_URI = os.environ.get("MLFLOW_TRACKING_URI", "")


class MlflowStore:
    """A connection to MLflow's tracking store and registry, for one model name.

    Opening a store creates its database and experiment if necessary, and sets MLflow's global URIs.

    Args:
        directory: Holds the lock file and, for a local store, the database and the artifacts.
        name: The name of the experiment and of the registered model.
        must_exist: Whether to raise MeercallError if the registry has only other model names.

    Attributes:
        lock: The file lock to hold for each write, since two studies may share a store.
    """

    def __init__(self, directory: Path, name: str, *, must_exist: bool = False) -> None:
        validate_model_name(name)
        self.directory, self.name = directory.resolve(), name
        self.is_local = _is_local_store(directory)
        self._database_path = self.directory / DATABASE_FILE_NAME
        self.uri = (
            _make_database_uri(self._database_path) if self.is_local else CONFIGURED_TRACKING_URI
        )
        self.artifact_root_uri = (self.directory / "artifacts").as_uri()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.lock = FileLock(self.directory / ".lock")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
        with self.lock, self.translate_errors():
            if self.is_local and not _is_database_initialised(self._database_path):
                _create_database(self._database_path)
            mlflow.set_tracking_uri(self.uri)
            mlflow.set_registry_uri(self.uri)
            self.client = mlflow.MlflowClient(self.uri, self.uri)
            experiment = self.client.get_experiment_by_name(name)
            if experiment is None and must_exist:
                names = [model.name for model in self.client.search_registered_models()]
                if names and name not in names:
                    raise MeercallError(
                        f"--name: the registry has no model '{name}'. "
                        f"Its models are: {format_truncated_list(names)}"
                    )
            if experiment is None:
                self.experiment_id = self.client.create_experiment(
                    name, self.artifact_root_uri if self.is_local else None, EXPERIMENT_TAGS
                )
            else:
                self.experiment_id = experiment.experiment_id
                if experiment.lifecycle_stage == "deleted":
                    self.client.restore_experiment(self.experiment_id)
            if self.is_local:
                self._relocate_artifact_uris()

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert MLflow and database errors to MeercallError, or to OSError for a full disk."""
        try:
            yield
        except (MlflowException, SQLAlchemyError, sqlite3.Error) as error:
            if disk_error := re.search("disk I/O error|disk is full", str(error)):
                raise OSError(errno.ENOSPC, disk_error[0], str(self._database_path)) from None
            reason = str(error).strip().partition("\n")[0]
            raise MeercallError(f"MLflow at {self.uri}: {reason}") from None

    def has_run(self, run_id: str) -> bool:
        """Return whether the run exists and has not been deleted."""
        try:
            return bool(self.client.get_run(run_id).info.lifecycle_stage == "active")
        except MlflowException:
            return False

    def _relocate_artifact_uris(self) -> None:
        """Point the artifact URIs at the store's current directory, after a move or a copy.

        MLflow has no API that changes a stored artifact URI, so this updates its tables.
        """
        experiments = mlflow.search_experiments(view_type=ViewType.ALL)
        roots = {experiment.artifact_location for experiment in experiments}
        for old_root in fnmatch.filter(roots - {self.artifact_root_uri}, "file:*/artifacts"):
            with _connect_to_database(self._database_path) as database, database:
                for table, column in ARTIFACT_URI_COLUMNS:
                    database.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                        {"old": old_root, "new": self.artifact_root_uri},
                    )


def validate_model_name(name: str) -> None:
    """Raise MeercallError for a name that MLflow would reject when it registers a version."""
    is_path_like = re.search(r"[/:]|^\.$|^\.\.", unquote(name))
    if is_path_like or not name.strip() or len(name) > MAX_NAME_LENGTH:
        raise MeercallError(
            f"--name '{name}' is not a valid MLflow model name: use 1 to {MAX_NAME_LENGTH} "
            "characters, without '/', ':' or leading dots"
        )


def _make_database_uri(path: Path) -> str:
    return str(URL.create("sqlite", database=path.as_posix()))


def _connect_to_database(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(path, timeout=DATABASE_TIMEOUT_SECONDS))


def _is_database_initialised(path: Path) -> bool:
    """Return whether MLflow finished creating the database; its last step adds an experiment.

    This uses SQL because opening an incomplete database with MlflowClient would migrate it.
    """
    if not path.exists():
        return False
    with _connect_to_database(path) as database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        data_tables = tables & {"experiments", "registered_models"}
        return any(database.execute(f"SELECT 1 FROM {table}").fetchone() for table in data_tables)


def _create_database(path: Path) -> None:
    """Create the database atomically, since MLflow's migrations cannot resume after a kill."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory,
        replace_atomically(path) as temporary_path,
    ):
        new_database_path = Path(temporary_directory, DATABASE_FILE_NAME)
        mlflow.MlflowClient(_make_database_uri(new_database_path)).search_experiments()
        shutil.copyfile(new_database_path, temporary_path)


def _is_local_store(directory: Path) -> bool:
    """Return whether MLFLOW_TRACKING_URI is unset, or names the database in `directory`."""
    if not CONFIGURED_TRACKING_URI:
        return True
    configured_path = Path(unquote(CONFIGURED_TRACKING_URI.removeprefix("sqlite:///")))
    return configured_path.resolve() == (directory / DATABASE_FILE_NAME).resolve()


def open_existing_store(directory: Path, name: str) -> MlflowStore:
    """Open a store for the `models` and `ui` commands, which must not create a new one."""
    if _is_local_store(directory) and not (directory / DATABASE_FILE_NAME).exists():
        raise MeercallError(
            f"{directory}: this directory has no registry database ({DATABASE_FILE_NAME}); "
            "train a model first, or give the correct directory with --store"
        )
    return MlflowStore(directory, name, must_exist=True)
