"""BirdNET-Analyzer's CSV results. Its selection tables are read as Raven tables."""

from collections.abc import Callable, Iterator, Sequence

from meercall.annotations.types import Annotation, create_timed_annotation
from meercall.storage.table_reader import DelimitedRow, DelimitedTable


def matches_columns(columns: Sequence[str]) -> bool:
    """Return whether `columns` are the header of BirdNET-Analyzer results."""
    return {"start_(s)", "end_(s)", "common_name"} <= set(columns)


def create_row_reader(
    table: DelimitedTable, label_column: str | None
) -> Callable[[DelimitedRow], Iterator[Annotation]]:
    """Return the reader of rows. The default label column is `common_name`."""
    table.require_columns(column := label_column or "common_name")

    def read_row(row: DelimitedRow) -> Iterator[Annotation]:
        times = row.parse_seconds("start_(s)"), row.parse_seconds("end_(s)")
        yield create_timed_annotation(row, *times, row[column], file=row["file"])

    return read_row
