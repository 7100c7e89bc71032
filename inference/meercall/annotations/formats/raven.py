"""Raven selection tables."""

import re
from collections.abc import Callable, Iterator, Sequence

from meercall.annotations.types import Annotation, create_timed_annotation
from meercall.errors import FileError
from meercall.results.types import Result
from meercall.storage.table_reader import DelimitedRow, DelimitedTable
from meercall.storage.text import format_tsv_line

SUFFIX = ".Table.1.selections.txt"
BEGIN_COLUMN, END_COLUMN, OFFSET_COLUMN = "begin_time_(s)", "end_time_(s)", "file_offset_(s)"
# Raven's built-in columns and measurements, and other columns that never hold a call's class.
NON_LABEL_COLUMN_PATTERN = re.compile(
    r"|selection|view|channel|(begin|end)_.*|.*\(.*\)|.*_(time|freq)(_.*)?|sample_length|length"
    r"|individual|indv|recording|confidence|score|status|distance"
)
# The names of label columns: explicit names, and then the species as a fallback.
LABEL_COLUMN_PATTERNS = (
    re.compile(
        r"(annotation|label|call|call_?type|type|class|vocali[sz]ation|common_name)(\W*|_?\(.*\))"
    ),
    re.compile(r"species"),
)
NOTE_COLUMN_PATTERN = re.compile(r"(note|comment|remark)s?\W*")
RATING_COLUMN_PATTERN = re.compile(r"quality|rating|grade")


def matches_columns(columns: Sequence[str]) -> bool:
    """Return whether `columns` are the header of a selection table."""
    return BEGIN_COLUMN in columns


def create_row_reader(
    table: DelimitedTable, label_column: str | None
) -> Callable[[DelimitedRow], Iterator[Annotation]]:
    """Return the reader of rows. If `label_column` is None, it is inferred from the table."""
    table.require_columns(END_COLUMN)
    rows = [row for row in table if not row.has_extra_cells]
    column = label_column or _infer_label_column(table, rows)
    if label_column and rows:
        table.require_columns(label_column)
    if OFFSET_COLUMN not in table.columns and len(set(map(_get_audio_reference, rows)) - {""}) > 1:
        raise FileError(
            table.path, "covers several files, so it needs the column 'File Offset (s)'"
        )
    seen_selections: set[tuple[str, ...]] = set()

    def read_row(row: DelimitedRow) -> Iterator[Annotation]:
        file = _get_audio_reference(row)
        selection = row["selection"], row[BEGIN_COLUMN], row[END_COLUMN], row[column], file
        if selection in seen_selections:  # Raven repeats a selection for each view
            return
        start_s, end_s = row.parse_seconds(BEGIN_COLUMN), row.parse_seconds(END_COLUMN)
        if file and row[OFFSET_COLUMN]:  # the begin and end times run across the file sequence
            offset_s = row.parse_seconds(OFFSET_COLUMN)
            start_s, end_s = offset_s, offset_s + end_s - start_s
        yield create_timed_annotation(row, start_s, end_s, row[column] if column else "", file=file)
        seen_selections.add(selection)

    return read_row


def format_lines(calls: Sequence[Result], duration_seconds: float) -> Iterator[str]:
    """Return the lines of a selection table."""
    return map(format_tsv_line, _generate_rows(calls))


def _get_audio_reference(row: DelimitedRow) -> str:
    return row["begin_path"] or row["begin_file"]


def _infer_label_column(table: DelimitedTable, rows: list[DelimitedRow]) -> str:
    """Return the column that holds the labels, or an empty string if there is none.

    Raises:
        FileError: Several columns could hold the labels, or the candidate looks like a rating.
    """
    used_columns = [name for name in table.columns if name and any(row[name] for row in rows)]
    label_columns, species_columns = (
        list(filter(pattern.fullmatch, used_columns)) for pattern in LABEL_COLUMN_PATTERNS
    )
    custom_columns = [
        name
        for name in used_columns
        if not NON_LABEL_COLUMN_PATTERN.fullmatch(name) and not NOTE_COLUMN_PATTERN.fullmatch(name)
    ]
    # If every row has the same species, that column is the label only if no other one could be.
    has_several_species = (
        species_columns and len({row[species_columns[0]] for row in rows} - {""}) > 1
    )
    candidates = label_columns or (species_columns if has_several_species else custom_columns)
    is_rating = any(map(RATING_COLUMN_PATTERN.fullmatch, candidates))
    if is_rating or len(candidates) > 1:
        candidates += filter(NOTE_COLUMN_PATTERN.fullmatch, used_columns if is_rating else ())
        names = " or ".join(f"'{name}'" for name in candidates)
        raise FileError(table.path, f"the labels could be in {names}; choose with --label-column")
    return candidates[0] if candidates else ""


def _generate_rows(calls: Sequence[Result]) -> Iterator[Sequence[object]]:
    box_columns = ("Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)")
    yield "Selection", "View", "Channel", *box_columns, "Annotation", "Confidence", "Status"
    for number, call in enumerate(calls, 1):
        # Raven always writes a decimal point, and other readers of the format require one.
        box = (float(value or 0) for value in (*call.interval, call.low_hz, call.high_hz))
        yield number, "Spectrogram 1", call.channel, *box, call.label, call.confidence, call.status
