"""Audacity label tracks: start, end and label, with no header."""

import re
from collections.abc import Callable, Iterator, Sequence

from meercall.annotations.types import Annotation, create_timed_annotation
from meercall.results.types import Result
from meercall.storage.table_reader import DelimitedRow, DelimitedTable
from meercall.storage.text import format_tsv_line

SUFFIX = ".txt"
COLUMNS = ("start", "end", "label")


def matches_columns(columns: Sequence[str]) -> bool:
    """Return whether a line has two times and at most a label, as a row of a label track does."""
    times = [cell for cell in columns[:2] if re.fullmatch(r"\d+([.,]\d*)?(e[+_]?\d+)?", cell)]
    return len(times) == 2 and not any(columns[3:])


def create_row_reader(
    table: DelimitedTable, label_column: str | None
) -> Callable[[DelimitedRow], Iterator[Annotation]]:
    """Return the reader of rows. The format has one label column, so the arguments are unused."""

    def read_row(row: DelimitedRow) -> Iterator[Annotation]:
        if row["start"] != "\\":  # a backslash starts the previous label's frequency range
            yield create_timed_annotation(
                row, row.parse_seconds("start"), row.parse_seconds("end"), row["label"]
            )

    return read_row


def format_lines(calls: Sequence[Result], duration_seconds: float) -> Iterator[str]:
    """Yield the lines of a label track."""
    for call in calls:
        yield format_tsv_line([f"{call.start_s:.6f}", f"{call.end_s:.6f}", call.label])
