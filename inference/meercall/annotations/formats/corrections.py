"""The table of corrections that `meercall review` writes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from meercall.annotations.formats.generic import parse_annotation_row
from meercall.annotations.types import Annotation, AnnotationKind
from meercall.errors import FileError
from meercall.storage.table_reader import DelimitedRow, DelimitedTable

CORRECTION_COLUMNS = (
    "file",
    "channel",
    "start_s",
    "end_s",
    "label",
    "decision",
    "model_label",
    "decided_at",
)
# Set for a randomly sampled detection: its model's name, and how many detections it represents.
SAMPLE_COLUMN, SAMPLE_WEIGHT_COLUMN = "sample", "sample_weight"
KIND_BY_DECISION = {
    "accepted": AnnotationKind.CALL,
    "relabelled": AnnotationKind.CALL,
    "added": AnnotationKind.CALL,
    "not_a_call": AnnotationKind.BACKGROUND,
    "removed": AnnotationKind.REMOVED,
    "checked": AnnotationKind.CHECKED,
}


def matches_columns(columns: Sequence[str]) -> bool:
    """Return whether `columns` are the header of a corrections table."""
    return {"file", "decision", "decided_at"} <= set(columns)


def create_row_reader(
    table: DelimitedTable, label_column: str | None
) -> Callable[[DelimitedRow], Iterator[Annotation]]:
    """Return the reader of rows. Labels always come from `label`, and kinds from `decision`."""

    def read_row(row: DelimitedRow) -> Iterator[Annotation]:
        if (kind := KIND_BY_DECISION.get(row["decision"].casefold())) is None:
            raise FileError(
                row.origin, f"decision is {row['decision']!r}, not one of {[*KIND_BY_DECISION]}"
            )
        skip_reason = "marked as not a call" if kind is AnnotationKind.BACKGROUND else ""
        annotation = parse_annotation_row(row, row["label"])
        annotation = replace(annotation, kind=kind, skip_reason=skip_reason)
        if kind is AnnotationKind.CHECKED and annotation.start_s is None:
            row.reject("a checked interval needs start_s and end_s")
        yield annotation

    return read_row


def are_independent_corrections(first: Annotation, second: Annotation) -> bool:
    """Return whether two overlapping corrections describe different calls.

    Calls may overlap, so an `added` or `removed` row is independent of any row with another span
    in the same table.
    """
    tables = {row.origin.rpartition(", line ")[0] for row in (first, second)}
    decisions = {row.columns["decision"].casefold() for row in (first, second)}
    return len(tables) == 1 and first.span != second.span and bool(decisions & {"added", "removed"})


def get_extra_cells(cells: Mapping[str, str]) -> dict[str, str]:
    """Return the non-empty cells outside `CORRECTION_COLUMNS`, such as attributes and comments."""
    return {
        column: cell for column, cell in cells.items() if cell and column not in CORRECTION_COLUMNS
    }


def parse_decision_time(cells: Mapping[str, str]) -> datetime:
    """Return the row's `decided_at`, in UTC if it has no time zone.

    A row without a valid time was probably typed by hand after meercall wrote the others, so it
    gets the latest possible time.
    """
    try:
        decided_at = datetime.fromisoformat(cells.get("decided_at", ""))
    except ValueError:
        decided_at = datetime.max
    return decided_at if decided_at.tzinfo else decided_at.replace(tzinfo=UTC)
