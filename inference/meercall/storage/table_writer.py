"""Writing delimited tables."""

import csv
import io
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from meercall.storage.atomic import replace_atomically
from meercall.storage.text import escape_formula


def write_rows(stream: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """Write `rows` as CSV, escaping strings that a spreadsheet would evaluate as formulas."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerows(
        [escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )


def format_csv_rows(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` as CSV text."""
    stream = io.StringIO()
    write_rows(stream, rows)
    return stream.getvalue()


def encode_csv_rows(rows: Iterable[Iterable[object]]) -> bytes:
    """Return `rows` as UTF-8 CSV, with backslash escapes for file names that are not Unicode."""
    return format_csv_rows(rows).encode(errors="backslashreplace")


def encode_table(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> bytes:
    """Return CSV with the header `columns`, and each row's values under those keys."""
    return encode_csv_rows(itertools.chain([columns], (map(row.get, columns) for row in rows)))


def write_table(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a CSV file atomically, without the overwrite protection of `OutputGuard`."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(encode_csv_rows(itertools.chain([header], rows)))
