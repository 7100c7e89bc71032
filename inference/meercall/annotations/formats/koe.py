"""The tables of units that Koe exports."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from meercall.annotations.types import Annotation, create_timed_annotation
from meercall.storage.table_reader import DelimitedRow, DelimitedTable


def matches_columns(columns: Sequence[str]) -> bool:
    """Return whether `columns` are the header of a Koe table."""
    return "start_time_ms" in columns


def create_row_reader(
    table: DelimitedTable, label_column: str | None
) -> Callable[[DelimitedRow], Iterator[Annotation]]:
    """Return the reader of rows. `song` names the audio file, and `song_individual` the animal."""
    table.require_columns("end_time_ms", "song", label_column or "label")

    def read_row(row: DelimitedRow) -> Iterator[Annotation]:
        start_s = _parse_time(row, "start_time_ms") if row["start_time_ms"] else 0.0
        label = row[label_column or "label"]
        end_s = _parse_time(row, "end_time_ms")
        annotation = create_timed_annotation(row, start_s, end_s, label, file=row["song"])
        yield replace(annotation, columns=row.cells | {"individual": row["song_individual"]})

    return read_row


def _parse_time(row: DelimitedRow, column: str) -> float:
    """Return seconds from a cell in milliseconds. Reject an ambiguous value such as `1,500`."""
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", row[column]):
        return row.reject(f"{column} is {row[column]!r}; remove the thousands separator")
    return row.parse_seconds(column) / 1000
