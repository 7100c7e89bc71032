"""The ledger: an append-only log of the files that meercall has written below a directory."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

from meercall.checksums import compute_file_checksum

LEDGER_DIRECTORY_NAME = ".meercall-outputs"
LEDGER_FILE_NAME = "ledger.jsonl"
STORED_KEY_BY_FIELD = {
    "relative_path": "name",
    "checksum": "checksum",
    "state": "state",
    "input_paths": "inputs",
    "audio_digests": "sounds",
    "is_unreviewed": "is_unchecked",
}

type OutputFileState = Literal["writing", "written", "removed"]


@dataclass(frozen=True)
class LedgerEntry:
    """One line of the ledger. Paths are relative to the output directory, so a project can move.

    Attributes:
        relative_path: The path of the output file.
        checksum: The SHA-256 digest of its content.
        state: `writing` before the file is renamed to its path, then `written`, or `removed`.
        input_paths: The inputs that the file was computed from.
        audio_digests: The `Recording.boundary_digests` of some of the input audio, by path.
        is_unreviewed: Whether the file holds unreviewed detections in an annotation format.
    """

    relative_path: str
    checksum: str
    state: OutputFileState
    input_paths: list[str] = field(default_factory=list)
    audio_digests: dict[str, list[str]] = field(default_factory=dict)
    is_unreviewed: bool = False

    @classmethod
    def from_json(cls, line: bytes) -> LedgerEntry:
        stored = dict(json.loads(line))
        return cls(
            **{name: stored[key] for name, key in STORED_KEY_BY_FIELD.items() if key in stored}
        )

    def to_json(self) -> str:
        # Unlike msgspec, json can encode file names that are not valid Unicode.
        return json.dumps({key: getattr(self, name) for name, key in STORED_KEY_BY_FIELD.items()})


class Ledger:
    """A ledger file, with indexes of the entries that have been read from it.

    Attributes:
        latest_by_path: The latest entry for each relative path.
        entries_by_version: The latest entry for each (relative path, checksum).
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._bytes_read = 0
        self.latest_by_path: dict[str, LedgerEntry] = {}
        self.entries_by_version: dict[tuple[str, str], LedgerEntry] = {}

    def read_new_entries(self) -> None:
        """Index the entries that any process has appended since the last call."""
        with suppress(FileNotFoundError), self._path.open("rb") as stream:
            stream.seek(self._bytes_read)
            for line in stream:
                with suppress(ValueError, TypeError):  # a crash can truncate a line
                    self._index_entry(LedgerEntry.from_json(line))
            self._bytes_read = stream.tell()

    def append_entry(self, entry: LedgerEntry) -> None:
        with self._path.open("a", encoding="ascii") as stream:
            # The newline comes first, so that a truncated line cannot corrupt this one.
            stream.write("\n" + entry.to_json())
        self.read_new_entries()

    def _index_entry(self, entry: LedgerEntry) -> None:
        self.latest_by_path[entry.relative_path] = entry
        self.entries_by_version[entry.relative_path, entry.checksum] = entry


def make_unreviewed_file_predicate() -> Callable[[str], bool]:
    """Return a function that tests whether a file holds detections that nobody has edited.

    The function consults the ledger of each parent directory, and reads each ledger only once.
    """

    @cache
    def load_ledger(directory: Path) -> Ledger:
        ledger = Ledger(directory / LEDGER_DIRECTORY_NAME / LEDGER_FILE_NAME)
        with suppress(OSError):
            ledger.read_new_entries()
        return ledger

    def is_unreviewed(file: str) -> bool:
        path = Path(file)
        for directory in path.parents:
            if not (entries := load_ledger(directory).latest_by_path):
                continue
            entry = entries.get(path.relative_to(directory).as_posix())
            if entry and entry.is_unreviewed and entry.checksum == compute_file_checksum(path):
                return True
        return False

    return is_unreviewed
