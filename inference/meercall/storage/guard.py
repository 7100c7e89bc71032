"""Overwrite protection for all output files.

A file is replaced only if meercall wrote it, for the same input, and it has not been modified.
Otherwise the new file is written under the next available number, such as `scores.2.csv`.
"""

import itertools
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from meercall.audio.identity import Recording
from meercall.checksums import compute_file_checksum
from meercall.errors import FileError
from meercall.storage.atomic import rename_durably
from meercall.storage.ledger import (
    LEDGER_DIRECTORY_NAME,
    LEDGER_FILE_NAME,
    Ledger,
    LedgerEntry,
    OutputFileState,
)
from meercall.storage.provenance import EMPTY_PROVENANCE, Provenance

if TYPE_CHECKING:
    from filelock import BaseFileLock


class OutputConflict(NamedTuple):
    """An existing file that was not replaced or removed.

    Attributes:
        path: The existing file.
        reason: The reason, as a phrase that follows the path.
        alternative_path: The path to which the new file was written, if there is one.
    """

    path: Path
    reason: str
    alternative_path: Path | None = None

    def __str__(self) -> str:
        message = f"{self.path}: {self.reason}; it was not replaced"
        if self.alternative_path:
            return f"{message}, and the new file is {self.alternative_path}"
        return message


class OutputGuard:
    """A context manager that writes and removes files below one directory, with a ledger.

    Several processes can use the same directory at once.

    Attributes:
        directory: The root of the protected files, which also holds the ledger.
        conflicts: The caller's list, to which each `OutputConflict` is appended.
    """

    def __init__(self, directory: Path, conflicts: list[OutputConflict]) -> None:
        self.directory, self.conflicts = directory, conflicts
        self._resolved_directory = directory.resolve()
        self._ledger_directory = directory / LEDGER_DIRECTORY_NAME
        self._ledger_directory.mkdir(parents=True, exist_ok=True)
        self._ledger = Ledger(self._ledger_directory / LEDGER_FILE_NAME)
        self._ledger_lock = _create_file_lock(self._ledger_directory / "lock")
        self._temporary_directory = self._ledger_directory / f"{os.urandom(8).hex()}.partial"
        # Holding this lock stops other processes from removing the temporary directory.
        self._temporary_lock = _create_file_lock(self._temporary_directory.with_suffix(".lock"))

    def __enter__(self) -> Self:
        with self.hold_lock():
            # A process that was killed leaves its temporary directory behind.
            for temporary_directory in self._ledger_directory.glob("*.partial"):
                _remove_unless_locked(temporary_directory)
            self._temporary_lock.acquire()
            self._temporary_directory.mkdir()
        return self

    def __exit__(self, *_: object) -> None:
        self._temporary_lock.release()
        with suppress(OSError):
            _remove_unless_locked(self._temporary_directory)

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Hold the re-entrant lock on the ledger, and read what other processes have appended."""
        with self._ledger_lock:
            self._ledger.read_new_entries()
            yield

    def make_temporary_path(self) -> Path:
        """Return an unused path in a directory that is removed when the guard exits."""
        return self._temporary_directory / os.urandom(8).hex()

    def write(
        self, path: Path, data: bytes, provenance: Provenance = EMPTY_PROVENANCE, suffix: str = ""
    ) -> Path:
        """Write `data` as `commit_file` does, and return the path of the file."""
        temporary_path = self.make_temporary_path()
        temporary_path.write_bytes(data)
        return self.commit_file(temporary_path, path, provenance, suffix)

    def commit_file(
        self, temporary_path: Path, path: Path, provenance: Provenance, suffix: str = ""
    ) -> Path:
        """Move a complete file to `path` or, after a conflict, to a numbered path beside it.

        Args:
            temporary_path: The new file, from `make_temporary_path`.
            path: The requested destination.
            provenance: The inputs of the new file.
            suffix: The end of the name, before which a number goes. The default is `path.suffix`.

        Returns:
            The actual destination.
        """
        path.parent.mkdir(parents=True, exist_ok=True)
        checksum = compute_file_checksum(temporary_path)
        with self.hold_lock():
            target = self.choose_target_path(checksum, path, provenance, suffix)
            if _has_checksum(target, checksum):
                temporary_path.unlink()
            else:
                self.record_pending_write(target, checksum, provenance)
                rename_durably(temporary_path, target.resolve())
            entry = self._ledger.entries_by_version.get((self.to_relative_path(target), checksum))
            if entry and entry.state != "written":
                self._ledger.append_entry(replace(entry, state="written"))
            if target != path:
                reason = self.get_conflict_reason(path, provenance)
                self.conflicts.append(OutputConflict(path, reason, target))
        return target

    def choose_target_path(
        self, checksum: str, path: Path, provenance: Provenance, suffix: str = ""
    ) -> Path:
        """Return the path to which `commit_file` would move a file that has `checksum`."""
        return next(
            candidate
            for candidate in generate_numbered_paths(path, suffix or path.suffix)
            if _has_checksum(candidate, checksum)
            or not self.get_conflict_reason(candidate, provenance)
        )

    def get_conflict_reason(self, path: Path, provenance: Provenance = EMPTY_PROVENANCE) -> str:
        """Return the reason why an output with `provenance` must not replace `path`, or ""."""
        if not path.exists():
            return ""
        if not path.is_file():
            return "is not a regular file"
        # An empty file holds no data, except that an empty annotation file means "no calls".
        if not path.stat().st_size and path.suffix != ".txt":
            return ""
        version = self.to_relative_path(path), compute_file_checksum(path)
        if entry := self._ledger.entries_by_version.get(version):
            return "" if self._is_same_input(entry, provenance) else "was written for another input"
        return "was edited" if self.is_tracked(path) else "is not a known output of meercall"

    def is_unmodified(self, path: Path) -> bool:
        """Return whether `path` is a file that an output without provenance may replace."""
        return path.is_file() and not self.get_conflict_reason(path)

    def is_tracked(self, path: Path) -> bool:
        """Return whether the ledger has an entry for `path`."""
        return self.to_relative_path(path) in self._ledger.latest_by_path

    def iterate_file_states(self) -> Iterator[tuple[Path, OutputFileState]]:
        """Return each path in the ledger with its latest state. The file may no longer exist."""
        return (
            (self.directory / relative_path, entry.state)
            for relative_path, entry in self._ledger.latest_by_path.items()
        )

    def record_pending_write(
        self, path: Path, checksum: str, provenance: Provenance = EMPTY_PROVENANCE
    ) -> None:
        """Append a write-ahead entry, so that a crash cannot leave an output that is untracked."""
        audio_digests = {
            self.to_relative_path(file): digests
            for file in provenance.audio_files
            if (digests := _read_boundary_digests(file))
        }
        input_paths = list(map(self.to_relative_path, provenance.input_paths))
        with self.hold_lock():
            entry = LedgerEntry(
                relative_path=self.to_relative_path(path),
                checksum=checksum,
                state="writing",
                input_paths=input_paths,
                audio_digests=audio_digests,
                is_unreviewed=provenance.is_unreviewed,
            )
            self._ledger.append_entry(entry)

    def remove(self, path: Path) -> None:
        """Delete an unmodified output. For any other existing file, record a conflict."""
        with self.hold_lock():
            if reason := self.get_conflict_reason(path):
                self.conflicts.append(OutputConflict(path, reason))
            elif path.exists():
                self._ledger.append_entry(
                    LedgerEntry(self.to_relative_path(path), compute_file_checksum(path), "removed")
                )
                path.unlink()

    def _is_same_input(self, entry: LedgerEntry, provenance: Provenance) -> bool:
        """Return whether `provenance` covers all input paths of `entry`, with the same audio.

        The audio is compared because different memory cards are often mounted at the same path.
        """
        root = self._resolved_directory
        current_paths = {Path(path).resolve() for path in provenance.input_paths}
        previous_paths = ((root / path).resolve() for path in entry.input_paths)
        if any(current_paths.isdisjoint([path, *path.parents]) for path in previous_paths):
            return False
        return not entry.audio_digests or any(
            set(_read_boundary_digests(root / file)) & set(digests)
            for file, digests in entry.audio_digests.items()
        )

    def to_relative_path(self, path: str | Path) -> str:
        """Return `path` as the ledger stores it: relative to `directory`, with forward slashes."""
        path = os.path.realpath(path)
        with suppress(ValueError):  # a path on another Windows drive stays absolute
            path = os.path.relpath(path, self._resolved_directory)
        return path.replace(os.sep, "/")


def write_guarded_file(
    path: Path, data: bytes, provenance: Provenance, conflicts: list[OutputConflict]
) -> Path:
    """Write one file through an `OutputGuard` on its directory, and return its actual path."""
    with OutputGuard(path.resolve().parent, conflicts) as guard:
        return guard.write(path, data, provenance)


def generate_numbered_paths(path: Path, suffix: str = "") -> Iterator[Path]:
    """Yield `path`, then the same path with `.2`, `.3` and so on inserted before `suffix`."""
    yield path
    for number in itertools.count(2):
        yield path.with_name(f"{path.name.removesuffix(suffix)}.{number}{suffix}")


def _has_checksum(path: Path, checksum: str) -> bool:
    return path.is_file() and compute_file_checksum(path) == checksum


def _read_boundary_digests(file: str | Path) -> list[str]:
    try:
        return Recording.from_path(str(file)).boundary_digests
    except FileError:
        return []


def _create_file_lock(path: Path, *, blocking: bool = True) -> BaseFileLock:
    from filelock import FileLock  # slow to import, and not needed to write to standard output

    return FileLock(path, blocking=blocking)


def _remove_unless_locked(temporary_directory: Path) -> None:
    lock_path = temporary_directory.with_suffix(".lock")
    with suppress(TimeoutError):
        with _create_file_lock(lock_path, blocking=False):
            shutil.rmtree(temporary_directory, ignore_errors=True)
        lock_path.unlink(missing_ok=True)
