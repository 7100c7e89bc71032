"""The annotation tables of DAS, the Deep Audio Segmenter."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from meercall.annotations.types import Annotation, create_timed_annotation
from meercall.storage.table_reader import DelimitedRow, DelimitedTable


def matches_columns(columns: Sequence[str]) -> bool:
    """Return whether `columns` are the header of a DAS table."""
    return {"start_seconds", "stop_seconds"} <= set(columns) and "file" not in columns


def create_row_reader(
    table: DelimitedTable, label_column: str | None
) -> Callable[[DelimitedRow], Iterator[Annotation]]:
    """Return the reader of rows. The default label column is `name`."""
    table.require_columns(column := label_column or "name")

    def read_row(row: DelimitedRow) -> Iterator[Annotation]:
        # A row without a time only declares a class.
        if row["start_seconds"].casefold() not in ("", "nan"):
            # DAS counts channels from 0, and -1 means all channels.
            channel_index = row["channel"].partition(".")[0]
            channel = str(int(channel_index) + 1) if channel_index.isdecimal() else ""
            row = replace(row, cells=row.cells | {"channel": channel})
            times = row.parse_seconds("start_seconds"), row.parse_seconds("stop_seconds")
            yield create_timed_annotation(row, *times, row[column], file=row["filename"])

    return read_row
