"""vak's tables: `simple-seq`, for one recording, and `generic-seq`, which names its recordings."""

from collections.abc import Callable, Iterator, Sequence

from meercall.annotations.types import Annotation, create_timed_annotation
from meercall.storage.table_reader import DelimitedRow, DelimitedTable


def matches_columns(columns: Sequence[str]) -> bool:
    """Return whether `columns` are the header of a vak table."""
    return {"onset_s", "offset_s"} <= set(columns) and "file" not in columns


def create_row_reader(
    table: DelimitedTable, label_column: str | None
) -> Callable[[DelimitedRow], Iterator[Annotation]]:
    """Return the reader of rows. The default label column is `label`."""
    table.require_columns(column := label_column or "label")

    def read_row(row: DelimitedRow) -> Iterator[Annotation]:
        times = row.parse_seconds("onset_s"), row.parse_seconds("offset_s")
        file = "" if row["notated_path"] == "None" else row["notated_path"]
        yield create_timed_annotation(row, *times, row[column], file=file)

    return read_row
