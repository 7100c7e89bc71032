"""The `models/` directory: the champion, the latest study's files, and each study's archive."""

import json
import logging
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from meercall.bundle.champion import CHAMPION_ALIAS, REGISTRY_POINTER_FILE_NAME
from meercall.bundle.directory import read_bundle
from meercall.bundle.manifest import MANIFEST_FILE_NAME
from meercall.checksums import compute_file_checksum
from meercall.errors import FileError
from meercall.storage.atomic import replace_atomically
from meercall.storage.guard import OutputConflict, OutputGuard, generate_numbered_paths
from meercall.storage.table_writer import encode_csv_rows
from meercall_training.export.installation import (
    BUNDLE_FILES,
    find_bundle_conflict,
    install_bundle,
    remove_bundle,
)
from meercall_training.tracking.registry import PREDICTIONS_FILE, ModelRegistry, RegisteredVersion
from meercall_training.validation.leaderboard import LEADERBOARD_COLUMNS, make_directory_name

logger = logging.getLogger(__name__)

LEADERBOARD_FILE = "leaderboard.csv"
REPORT_FILE = "report.html"


@dataclass(frozen=True)
class ModelsDirectory:
    """A directory of bundles in which the user's own files and edits are never overwritten.

    Attributes:
        guard: Holds the ledger of the files that meercall wrote, and collects the conflicts.
        registry: The registry from which replaced bundles can be restored.
    """

    guard: OutputGuard
    registry: ModelRegistry

    @property
    def champion_path(self) -> Path:
        return self.guard.directory / CHAMPION_ALIAS

    def find_conflict(self, target: Path) -> OutputConflict | None:
        """Return the conflict that prevents replacing the bundle at `target`, if there is one."""
        self._track_registered_bundle(target)
        return find_bundle_conflict(target, self.guard)

    def export_version(self, version: RegisteredVersion, target: Path) -> None:
        """Install the bundle of `version` in the directory `target`."""
        self._track_registered_bundle(target)
        with self.registry.download_bundle(version) as bundle_path:
            install_bundle(bundle_path, target, self.guard)

    def promote_version(self, version: RegisteredVersion) -> None:
        """Make `version` the champion here and in the registry. This is idempotent."""
        store = self.registry.store
        self.archive_legacy_study(self.guard.directory)
        self.back_up_unregistered_champion()
        self.export_version(version, self.champion_path)
        pointer_path = self.guard.directory / REGISTRY_POINTER_FILE_NAME
        with replace_atomically(pointer_path) as temporary_path:
            store_path = self.guard.to_relative_path(store.directory) if store.is_local else ""
            temporary_path.write_text(json.dumps({"store": store_path, "name": store.name}))
        self.registry.set_champion(version)
        self.write_predictions(self.champion_path, self.registry.download_predictions(version))

    def back_up_unregistered_champion(self) -> None:
        """Copy a champion from another project to a numbered directory, so it can be replaced.

        Such a bundle is valid and unedited, but this registry cannot restore it.
        """
        champion_path = self.champion_path
        is_tracked = self.guard.is_tracked(champion_path / MANIFEST_FILE_NAME)
        if is_tracked or not self.find_conflict(champion_path):
            return
        with suppress(FileError):
            read_bundle(champion_path).verify_all_graphs()
            backup_path = next(
                path for path in generate_numbered_paths(champion_path) if not path.exists()
            )
            install_bundle(champion_path, backup_path, self.guard)
            if (predictions_path := champion_path / PREDICTIONS_FILE).is_file():
                self.write_predictions(backup_path, predictions_path.read_bytes())
            self._track_files(champion_path / name for name in (PREDICTIONS_FILE, *BUNDLE_FILES))
            logger.warning(
                "%s is not in the registry, so it is kept as %s", champion_path, backup_path
            )

    def write_bundle(self, source: Path, preferred_path: Path) -> Path:
        """Install a bundle at `preferred_path`, or at a numbered path after a conflict.

        Returns:
            The directory that was written.
        """
        target = next(
            path for path in generate_numbered_paths(preferred_path) if not self.find_conflict(path)
        )
        if conflict := self.find_conflict(preferred_path):
            self.guard.conflicts.append(conflict._replace(alternative_path=target))
        install_bundle(source, target, self.guard)
        return target

    def write_predictions(self, bundle_path: Path, table: bytes | None) -> None:
        """Write a bundle's `predictions.csv`, or remove it if `table` is None."""
        if table:
            self.guard.write(bundle_path / PREDICTIONS_FILE, table)
        else:
            self.guard.remove(bundle_path / PREDICTIONS_FILE)

    def remove_bundles(self, directory: Path, *, retained_paths: Collection[Path]) -> None:
        """Remove the bundles of earlier studies from `directory`. They remain in the registry.

        A bundle that is not named after its feature set was exported by the user, and remains.
        """
        manifest_paths = directory.glob(f"*/{MANIFEST_FILE_NAME}")
        for manifest_path in sorted(filter(self.guard.is_tracked, manifest_paths)):
            bundle_path = manifest_path.parent
            with suppress(FileError):
                default_name = make_directory_name(read_bundle(bundle_path).manifest.features)
                name_pattern = rf"{re.escape(default_name)}(\.\d+)?"
                has_default_name = re.fullmatch(name_pattern, bundle_path.name)
                if has_default_name and bundle_path not in retained_paths:
                    self.write_predictions(bundle_path, None)
                    remove_bundle(bundle_path, self.guard)

    def archive_legacy_study(self, directory: Path) -> None:
        """Archive and track the latest study of format version 1, which did neither."""
        leaderboard_path = directory / LEADERBOARD_FILE
        if not leaderboard_path.is_file() or self.guard.is_tracked(leaderboard_path):
            return
        if not leaderboard_path.read_bytes().startswith(encode_csv_rows([LEADERBOARD_COLUMNS])):
            return
        archive_directory = directory / make_study_directory_name(
            leaderboard_path.stat().st_mtime, compute_file_checksum(leaderboard_path)
        )
        archive_names = {
            path: make_predictions_filename(path.parent.name)
            for path in directory.glob(f"*/{PREDICTIONS_FILE}")
        }
        archive_names |= {
            directory / name: name
            for name in (REPORT_FILE, LEADERBOARD_FILE)
            if (directory / name).is_file()
        }
        for path, name in archive_names.items():
            self.guard.write(archive_directory / name, path.read_bytes())
            self._track_registered_bundle(path.parent)
        self._track_files(archive_names)

    def _track_registered_bundle(self, directory: Path) -> None:
        """Record a bundle in the ledger as replaceable if the registry can restore it."""
        if find_bundle_conflict(directory, self.guard) and self.registry.has_bundle(directory):
            self._track_files(directory / name for name in BUNDLE_FILES)

    def _track_files(self, paths: Iterable[Path]) -> None:
        """Record existing files in the ledger, which allows them to be replaced."""
        for path in filter(Path.is_file, paths):
            self.guard.record_pending_write(path, compute_file_checksum(path))


@contextmanager
def open_models_directory(directory: Path, registry: ModelRegistry) -> Iterator[ModelsDirectory]:
    """Open `directory`, holding both its lock and the lock of the registry's store."""
    with OutputGuard(directory, []) as guard, guard.hold_lock(), registry.store.lock:
        yield ModelsDirectory(guard, registry)


def make_study_directory_name(timestamp: float, identifier: str) -> str:
    """Return the name of a study's archive. `timestamp` is in seconds since the epoch."""
    return f"study-{datetime.fromtimestamp(timestamp):%Y-%m-%d-%H%M%S}-{identifier[:6]}"


def make_predictions_filename(bundle_name: str) -> str:
    """Return the name of a bundle's predictions table in a study's archive."""
    return f"{bundle_name}.{PREDICTIONS_FILE}"
