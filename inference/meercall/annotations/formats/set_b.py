"""The paper's Set B: `data/info_file.csv`, with the clips in `audio/` beside `data/`."""

from collections.abc import Callable, Iterator, Sequence

from meercall.annotations.types import Annotation
from meercall.storage.table_reader import DelimitedRow, DelimitedTable


def matches_columns(columns: Sequence[str]) -> bool:
    """Return whether `columns` are the header of `info_file.csv`."""
    return {"filename", "indv"} <= set(columns)


def create_row_reader(
    table: DelimitedTable, label_column: str | None
) -> Callable[[DelimitedRow], Iterator[Annotation]]:
    """Return the reader of rows. Each row is a whole clip, and `unknown` means no label."""
    table.require_columns(label_column or "label")

    def read_row(row: DelimitedRow) -> Iterator[Annotation]:
        label = row[label_column or "label"]
        label = "" if label.casefold() == "unknown" else label
        columns = row.cells | {"individual": row["indv"]}
        yield Annotation(
            f"../audio/{row['filename']}", label=label, origin=row.origin, columns=columns
        )

    return read_row
