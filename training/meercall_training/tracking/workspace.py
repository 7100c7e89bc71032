"""The checkpoints of a running study, from which an interrupted study resumes."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from meercall.storage.atomic import replace_atomically
from meercall_training.data.context import StudyContext
from meercall_training.tracking.store import MlflowStore
from meercall_training.validation.leaderboard import LeaderboardRow, make_directory_name

ARRAY_FIELD_NAMES = ("probabilities", "validation_probabilities", "relative_distances")


@dataclass(frozen=True)
class StudyWorkspace:
    """A directory with a bundle and a JSON checkpoint for each finished leaderboard row."""

    directory: Path

    def get_bundle_path(self, name: str) -> Path:
        return self.directory / make_directory_name(name)

    def save_row(self, row: LeaderboardRow) -> None:
        """Write the checkpoint of a row whose bundle and MLflow run are complete."""
        with replace_atomically(self._get_checkpoint_path(row.name)) as temporary_path:
            temporary_path.write_text(json.dumps(asdict(row), default=np.ndarray.tolist), "utf-8")

    def load_finished_row(self, name: str, store: MlflowStore) -> LeaderboardRow | None:
        """Return the saved row, or None if it has no checkpoint or its run was deleted."""
        checkpoint_path = self._get_checkpoint_path(name)
        if not checkpoint_path.exists():
            return None
        fields = json.loads(checkpoint_path.read_bytes())
        arrays = {key: np.array(fields[key]) for key in ARRAY_FIELD_NAMES}
        return LeaderboardRow(**fields | arrays) if store.has_run(fields["run_id"]) else None

    def _get_checkpoint_path(self, name: str) -> Path:
        return self.directory / f"{make_directory_name(name)}.json"


@contextmanager
def open_workspace(context: StudyContext) -> Iterator[StudyWorkspace]:
    """Lock and yield the study's workspace. It is removed only if the block succeeds."""
    directory = context.settings.store_directory / "unfinished" / context.cache_key
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_suffix(".lock")):
        directory.mkdir(exist_ok=True)
        yield StudyWorkspace(directory)
        # Checkpoints are removed first, so that a kill cannot leave one without its bundle.
        for checkpoint_path in directory.glob("*.json"):
            checkpoint_path.unlink()
        shutil.rmtree(directory)
