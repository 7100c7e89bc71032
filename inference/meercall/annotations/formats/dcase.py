"""DCASE few-shot annotations: a column for each class, holding POS, NEG or UNK."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from meercall.annotations.types import Annotation, AnnotationKind, create_timed_annotation
from meercall.storage.table_reader import DelimitedRow, DelimitedTable

COLUMNS = ("audiofilename", "starttime", "endtime")


def matches_columns(columns: Sequence[str]) -> bool:
    """Return whether `columns` are the header of a DCASE table."""
    return COLUMNS[0] in columns


def create_row_reader(
    table: DelimitedTable, label_column: str | None
) -> Callable[[DelimitedRow], Iterator[Annotation]]:
    """Return the reader of rows, which yields one annotation for each class that is POS."""
    table.require_columns(*COLUMNS)
    header_by_column = dict(zip(table.columns, table.header_cells, strict=True))
    class_columns = [name for name in table.columns if name and name not in COLUMNS]

    def read_row(row: DelimitedRow) -> Iterator[Annotation]:
        times = row.parse_seconds("starttime"), row.parse_seconds("endtime")
        annotation = create_timed_annotation(row, *times, "", file=row["audiofilename"])
        cell_by_class = {header_by_column[name]: row[name].upper() for name in class_columns}
        if "POS" in cell_by_class.values():
            yield from (
                replace(annotation, label=name)
                for name in cell_by_class
                if cell_by_class[name] == "POS"
            )
        elif "UNK" in cell_by_class.values():
            yield replace(annotation, kind=AnnotationKind.UNSURE, skip_reason="marked UNK")
        elif "NEG" in cell_by_class.values():
            yield replace(annotation, kind=AnnotationKind.BACKGROUND, skip_reason="marked NEG")
        else:
            row.reject("has no POS, NEG or UNK")
            yield annotation  # reached only for a lenient row

    return read_row
