"""The journal: an SQLite cache of finished results, from which an interrupted job resumes."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from meercall.errors import FileError
from meercall.fingerprint import compute_inference_fingerprint
from meercall.jobs.inputs import Segment
from meercall.results.types import RESULT_TYPES, Result

SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA fullfsync = ON;
CREATE TABLE IF NOT EXISTS job (settings TEXT);
CREATE TABLE IF NOT EXISTS done (unit BLOB PRIMARY KEY, stamp TEXT, results BLOB);
"""


class Journal:
    """The results of each finished segment.

    A segment's results are valid while its file stamp is unchanged. All results are discarded when
    `cache_key`, which identifies the model and the options, or the code's fingerprint changes.

    Attributes:
        reused_count: The number of segments for which `get_results` returned results.
    """

    def __init__(self, connection: sqlite3.Connection, cache_key: str) -> None:
        self._connection = connection
        self.reused_count = 0
        job_key = f"{compute_inference_fingerprint()} {cache_key}"
        connection.executescript(SCHEMA)
        with connection:
            if connection.execute("SELECT settings FROM job").fetchone() != (job_key,):
                connection.execute("DELETE FROM done")
            connection.execute("DELETE FROM job")
            connection.execute("INSERT INTO job VALUES (?)", (job_key,))
        self._was_empty = connection.execute("SELECT 1 FROM done LIMIT 1").fetchone() is None

    def get_results(self, segment: Segment, file_stamp: str) -> list[Result] | None:
        """Return the results that were stored for `segment` with this `file_stamp`, or None."""
        if self._was_empty or segment.error_message:
            return None
        query = "SELECT results FROM done WHERE unit = ? AND stamp = ?"
        row = self._connection.execute(query, (_make_segment_key(segment), file_stamp)).fetchone()
        if row is None:
            return None
        self.reused_count += 1
        return _decode_results(row[0], segment.file)

    def store_results(self, finished: Iterable[tuple[Segment, str, Sequence[Result]]]) -> None:
        """Store each (segment, file stamp, results) of `finished`, in one transaction.

        A segment with an error is not stored, because the error may be transient.
        """
        rows = [
            (_make_segment_key(segment), file_stamp, _encode_results(results))
            for segment, file_stamp, results in finished
            if all(result.status != "error" for result in results)
        ]
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO done VALUES (?, ?, ?)", rows)


@contextmanager
def open_journal(path: Path, cache_key: str) -> Iterator[Journal]:
    """Open or create the journal at `path`, with an exclusive lock.

    Raises:
        FileError: If the journal is locked, is damaged or cannot be written.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=1)) as connection:
            yield Journal(connection, cache_key)
    except sqlite3.Error as error:
        raise FileError(path, f"{error}: {_get_recovery_advice(error)}") from None


def _get_recovery_advice(error: sqlite3.Error) -> str:
    match error.sqlite_errorcode & 0xFF:  # the low byte is SQLite's primary result code
        case sqlite3.SQLITE_BUSY:
            return "another meercall command is writing the same output"
        case sqlite3.SQLITE_NOTADB | sqlite3.SQLITE_CORRUPT:
            return "this progress file is damaged; delete it and run the same command again"
        case _:
            return (
                "the disk may be full or read-only. "
                "Finished work is kept; run the same command again"
            )


def _encode_results(results: Iterable[Result]) -> bytes:
    """Encode each result as a JSON array: its index in `RESULT_TYPES`, then its fields.

    `file` is omitted, because it is part of the row's key and may not be valid Unicode.
    """
    rows = []
    for result in results:
        row = [*vars(result).values()]
        row[0] = RESULT_TYPES.index(type(result))
        rows.append(row)
    return msgspec.json.encode(rows)


def _decode_results(data: bytes, file: str) -> list[Result]:
    """Reverse `_encode_results` for the results of `file`."""
    return [RESULT_TYPES[row[0]](file, *row[1:]) for row in msgspec.json.decode(data)]


def _make_segment_key(segment: Segment) -> bytes:
    return os.fsencode(f"{segment.file}\0{segment.start_s} {segment.end_s} {segment.channel}")
