"""The corrections table on disk. A change is written atomically before it counts as applied."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from meercall.annotations.formats import corrections
from meercall.annotations.types import Annotation, AnnotationKind
from meercall.bundle.manifest import MANIFEST_FILE_NAME
from meercall.errors import FileError, MeercallError
from meercall.span import Span
from meercall.storage.file_stamp import read_file_stamp
from meercall.storage.table_reader import DelimitedRow, DelimitedTable, read_table_with_columns
from meercall.storage.table_writer import write_table

type CorrectionCells = dict[str, str]  # the non-empty cells of a row, by column
LOCK_TIMEOUT_SECONDS = 3
FILE_IN_USE_MESSAGE = "another program has it open. Close it there, and try again"


class CorrectionKey(NamedTuple):
    """The identity of a row. A call and a checked interval may have the same span."""

    span: Span
    is_checked_interval: bool = False


class CorrectionChange(NamedTuple):
    """A change to one row. Swapping `before` and `after` gives the change that undoes it.

    Attributes:
        before: The previous cells. None if the row is inserted.
        after: The new cells. None if the row is deleted.
        row_index: The index of a deleted row, at which an undo restores it.
    """

    before: CorrectionCells | None
    after: CorrectionCells | None
    row_index: int | None = None


def get_default_corrections_path(reviewed_path: Path) -> Path:
    """Return the path of `<name>.corrections.csv` beside the file or directory under review.

    For results inside a study's models directory, the table is beside that directory.
    """
    reviewed_path = Path(os.path.abspath(reviewed_path))
    if reviewed_path.name.endswith(".corrections.csv"):
        return reviewed_path
    directory = reviewed_path.parent
    for parent in (directory, *directory.parents[:2]):
        if (parent / "leaderboard.csv").exists() and any(parent.glob(f"*/{MANIFEST_FILE_NAME}")):
            directory = parent.parent
    name = reviewed_path.name if reviewed_path.is_dir() else reviewed_path.stem
    return directory / f"{name}.corrections.csv"


class CorrectionsTable:
    """A CSV file of corrections, with one row for each `CorrectionKey`.

    Other review servers or a spreadsheet program may write the file too, so the cached rows are
    reloaded whenever the file has changed.
    """

    def __init__(self, path: Path) -> None:
        self.path = Path(os.path.abspath(path))
        self._lock = FileLock(
            self.path.with_name(f".{self.path.name}.meercall-lock"), LOCK_TIMEOUT_SECONDS
        )
        self._file_stamp = ""
        self._rows: dict[CorrectionKey, Annotation] = {}
        self._rows_by_file: dict[str, list[Annotation]] = {}
        # Parsing a row needs a table, but only for its path.
        self._empty_table = DelimitedTable(str(self.path), (), (), "", ",", 0)
        self._header_by_column = {column: column for column in corrections.CORRECTION_COLUMNS}
        self.read_rows_by_file()

    def read_rows_by_file(self) -> Mapping[str, list[Annotation]]:
        """Return the current rows by audio file. Writes are atomic, so this needs no lock."""
        if (file_stamp := read_file_stamp(str(self.path))) != self._file_stamp:
            self._cache_rows(self._load_rows() if file_stamp else {}, file_stamp)
        return self._rows_by_file

    def read_rows(self) -> list[Annotation]:
        """Return the current rows in table order."""
        self.read_rows_by_file()
        return list(self._rows.values())

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Acquire the re-entrant write lock, and reload the rows if the file has changed.

        Raises:
            FileError: Another program is using the file, or its directory is read-only.
        """
        # Unlike Excel, LibreOffice lets other programs write, and later overwrites their changes.
        libreoffice_lock = self.path.with_name(f".~lock.{self.path.name}#")
        if libreoffice_lock.exists():
            raise FileError(
                self.path, f"{FILE_IN_USE_MESSAGE} (after a crash, delete {libreoffice_lock.name})"
            )
        try:
            with self._lock:
                self.read_rows_by_file()
                yield
        except Timeout:
            raise FileError(self.path, FILE_IN_USE_MESSAGE) from None
        except PermissionError:
            raise FileError(
                self.path, f"its directory is read-only, or {FILE_IN_USE_MESSAGE}"
            ) from None

    def record(
        self, updates: Mapping[CorrectionKey, CorrectionCells | None]
    ) -> list[CorrectionChange]:
        """Set the cells of each row in `updates`, with the current time. None deletes the row.

        Returns:
            The changes that were applied.
        """
        time_cell = {"decided_at": datetime.now(UTC).isoformat(timespec="milliseconds")}
        with self.hold_lock():
            changes = []
            for key, cells in updates.items():
                before = dict(self._rows[key].columns) if key in self._rows else None
                after = cells and _drop_empty_cells(
                    (before or self._format_span_cells(key.span)) | cells | time_cell
                )
                if before or after:
                    changes.append(CorrectionChange(before, after))
            return self.apply(changes)

    def apply(self, changes: Iterable[CorrectionChange]) -> list[CorrectionChange]:
        """Apply all of `changes`, or none of them.

        Returns:
            The changes, with the `row_index` of each deleted row.

        Raises:
            MeercallError: A row no longer equals the `before` of its change.
        """
        with self.hold_lock():
            rows, applied_changes = dict(self._rows), []
            for before, after, row_index in changes:
                correction = self._parse_row(DelimitedRow(str(self.path), 0, after or before or {}))
                key = _get_key(correction)
                if (rows[key].columns if key in rows else None) != before:
                    # The review page recognises this error by the words "since been decided".
                    raise MeercallError(
                        "that call has since been decided in another tab or program"
                    )
                if after is None:
                    row_index = list(rows).index(key)
                    del rows[key]
                elif before is None and row_index is not None:
                    items = list(rows.items())
                    rows = dict([*items[:row_index], (key, correction), *items[row_index:]])
                else:
                    rows[key] = correction
                applied_changes.append(CorrectionChange(before, after, row_index))
            if applied_changes:
                self._write_rows(rows)
            return applied_changes

    def _write_rows(self, rows: dict[CorrectionKey, Annotation]) -> None:
        header = self._header_by_column
        used_columns = (column for row in rows.values() for column in row.columns)
        header |= {column: column for column in used_columns if column not in header}
        cell_rows = (map(row.columns.get, header) for row in rows.values())
        write_table(self.path, header.values(), cell_rows)
        self._cache_rows(rows, read_file_stamp(str(self.path)))

    def _cache_rows(self, rows: dict[CorrectionKey, Annotation], file_stamp: str) -> None:
        rows_by_file = defaultdict(list)
        for row in rows.values():
            rows_by_file[row.file].append(row)
        self._rows, self._rows_by_file, self._file_stamp = rows, dict(rows_by_file), file_stamp

    def _load_rows(self) -> dict[CorrectionKey, Annotation]:
        """Read the file's header and rows. Of rows with the same key, the latest decision wins."""
        table = read_table_with_columns(str(self.path), "file")
        if not corrections.matches_columns(table.columns):
            raise FileError(
                self.path,
                "is not a table of corrections (it needs the columns 'decision' and "
                "'decided_at'); the file was not changed",
            )
        header = _drop_empty_cells(dict(zip(table.columns, table.header_cells, strict=True)))
        self._header_by_column = header | {
            column: column for column in corrections.CORRECTION_COLUMNS if column not in header
        }
        rows: dict[CorrectionKey, Annotation] = {}
        for correction in map(self._parse_row, table):
            key = _get_key(correction)
            versions = correction, rows.get(key, correction)
            rows[key] = max(versions, key=lambda row: corrections.parse_decision_time(row.columns))
        return rows

    def _parse_row(self, row: DelimitedRow) -> Annotation:
        (correction,) = corrections.create_row_reader(self._empty_table, None)(row)
        return replace(
            correction,
            file=self._empty_table.resolve_path(correction.file),
            columns=_drop_empty_cells(row.cells),
        )

    def _format_span_cells(self, span: Span) -> CorrectionCells:
        """Return the cells `file`, `channel`, `start_s` and `end_s`.

        Audio below the table's directory gets a relative path, so the two can be moved together.
        """
        path, directory = Path(span.file), self.path.parent
        is_below = path.is_relative_to(directory)
        file = path.relative_to(directory).as_posix() if is_below else span.file
        cells = vars(span) | {"file": file}
        return {column: str(value) for column, value in cells.items() if value is not None}


def _get_key(correction: Annotation) -> CorrectionKey:
    return CorrectionKey(correction.span, correction.kind is AnnotationKind.CHECKED)


def _drop_empty_cells(cells: Mapping[str, str]) -> CorrectionCells:
    return {column: cell for column, cell in cells.items() if cell}
