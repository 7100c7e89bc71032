"""A table of clips or segments: `file, label`, and optionally `start_s, end_s, channel`."""

from collections.abc import Callable, Iterator, Sequence

from meercall.annotations.types import Annotation, create_timed_annotation
from meercall.errors import FileError
from meercall.storage.table_reader import DelimitedRow, DelimitedTable

# If such a column were ignored, every row would be read as a whole file.
START_TIME_COLUMN_PREFIXES = ("start", "begin", "onset")


def matches_columns(columns: Sequence[str]) -> bool:
    """Return whether `columns` include `file`."""
    return "file" in columns


def create_row_reader(
    table: DelimitedTable, label_column: str | None
) -> Callable[[DelimitedRow], Iterator[Annotation]]:
    """Return the reader of rows. The default label column is `label`."""
    if {"start_s", "end_s"} & set(table.columns):
        table.require_columns("start_s", "end_s")
    elif time_column := next(
        (name for name in table.columns if name.startswith(START_TIME_COLUMN_PREFIXES)), None
    ):
        raise FileError(
            table.path,
            f"has a column '{time_column}', but times are read from 'start_s' and 'end_s'; "
            "rename it",
        )

    def read_row(row: DelimitedRow) -> Iterator[Annotation]:
        yield parse_annotation_row(row, row[label_column or "label"])

    return read_row


def parse_annotation_row(row: DelimitedRow, label: str) -> Annotation:
    """Parse `file`, `channel`, `start_s` and `end_s`. A row without times is a whole file."""
    if not row["file"]:
        row.reject("the column 'file' is empty")
    if row["start_s"] or row["end_s"]:
        start_s, end_s = row.parse_seconds("start_s"), row.parse_seconds("end_s")
        return create_timed_annotation(row, start_s, end_s, label, file=row["file"])
    return Annotation(
        row["file"], row.parse_channel(), None, None, label, row.origin, columns=row.cells
    )
