"""Annotation formats. Each table format is a module that implements `AnnotationTableFormat`."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

from meercall.annotations.formats import (
    audacity,
    audition,
    birdnet,
    corrections,
    das,
    dcase,
    generic,
    koe,
    raven,
    set_b,
    vak,
)
from meercall.annotations.types import Annotation, UnreadableRowError
from meercall.errors import FileError
from meercall.span import Span
from meercall.storage.table_reader import (
    DelimitedRow,
    DelimitedTable,
    check_unique_columns,
    read_table,
)

type RowReader = Callable[[DelimitedRow], Iterable[Annotation]]


class AnnotationTableFormat(Protocol):
    """The functions that the module of a table format defines."""

    def matches_columns(self, columns: Sequence[str]) -> bool:
        """Return whether the normalised `columns` are a header of this format."""

    def create_row_reader(self, table: DelimitedTable, label_column: str | None) -> RowReader:
        """Return a function that yields a row's annotations, or raises `FileError`.

        Args:
            table: The table that the rows come from.
            label_column: The column that holds the labels. None means the format's default.

        Raises:
            FileError: The table lacks a required column, or its label column is ambiguous.
        """


# The first format that matches a header is used.
TABLE_FORMATS: dict[str, AnnotationTableFormat] = {
    "raven": raven,
    "audition": audition,
    "koe": koe,
    "dcase": dcase,
    "birdnet": birdnet,
    "vak": vak,
    "das": das,
    "set-b": set_b,
    "corrections": corrections,
    "table": generic,
    "audacity": audacity,
}


@dataclass(frozen=True)
class AnnotationTable:
    """A delimited table, and the key of its format in `TABLE_FORMATS`."""

    table: DelimitedTable
    format_name: str

    def read_annotations(
        self, label_column: str | None = None
    ) -> Iterator[Annotation | UnreadableRowError]:
        """Yield each row's annotations, or an error if the row cannot be parsed."""
        read_row = TABLE_FORMATS[self.format_name].create_row_reader(self.table, label_column)
        for index, row in enumerate(self.table):
            try:
                yield from read_row(row)
            except FileError as error:
                cells = list(filter(None, row.cells.values()))
                # A line of units below the header, or a one-cell comment, describes no call.
                is_unit_line = index == 0 and not re.search(r"[\d.]", "".join(cells))
                span = (
                    None if is_unit_line or len(cells) < 2 else _parse_partial_span(row, read_row)
                )
                yield UnreadableRowError(error.file, error.reason, span)


def open_annotation_table(path: str) -> AnnotationTable:
    """Read the table at `path`, and detect its format from the header.

    Raises:
        FileError: The file cannot be read, has no known header, or has duplicate columns.
    """
    table = read_table(
        path,
        lambda columns: bool(_detect_format(columns)),
        expected="the column 'file' or the columns of a known annotation format",
    )
    format_name = _detect_format(table.columns)
    if format_name == "audacity":
        table = table.to_headerless(audacity.COLUMNS)
    if format_name in ("raven", "audacity", "audition") and table.delimiter == "\t":
        table = replace(table, is_quoted=False)
    # The R package Rraven adds a second channel column to Raven's.
    check_unique_columns(table, allowed_duplicates=("channel",) if format_name == "raven" else ())
    return AnnotationTable(table, format_name)


def _detect_format(columns: Sequence[str]) -> str:
    """Return the name of the first format that matches `columns`, or an empty string."""
    matches = (name for name, module in TABLE_FORMATS.items() if module.matches_columns(columns))
    return next(matches, "")


def _parse_partial_span(row: DelimitedRow, read_row: RowReader) -> Span | None:
    """Return the span of a rejected row, with NaN for each invalid time."""
    with suppress(FileError):
        for annotation in read_row(replace(row, is_lenient=True)):
            # Extra cells shift the columns, so none of the row's times is reliable.
            return Span(annotation.file) if row.has_extra_cells else annotation.span
    return None
