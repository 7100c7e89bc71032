"""Adobe Audition marker lists."""

import re
from collections.abc import Callable, Iterator, Sequence

from meercall.annotations.types import Annotation, create_timed_annotation
from meercall.results.types import Result
from meercall.storage.table_reader import DelimitedRow, DelimitedTable
from meercall.storage.text import format_tsv_line

SUFFIX = ".markers.csv"


def matches_columns(columns: Sequence[str]) -> bool:
    """Return whether `columns` are the header of a marker list."""
    return {"name", "start", "duration"} <= set(columns) and "file" not in columns


def create_row_reader(
    table: DelimitedTable, label_column: str | None
) -> Callable[[DelimitedRow], Iterator[Annotation]]:
    """Return the reader of rows. Labels come from `label_column` if it exists, or else `name`."""
    column = label_column if label_column in table.columns else "name"

    def read_row(row: DelimitedRow) -> Iterator[Annotation]:
        if "track" in row["type"].casefold():  # a CD track marker is not a call
            return
        start_s = _parse_time(row, "start")
        end_s = round(start_s + _parse_time(row, "duration"), 9)
        yield create_timed_annotation(row, start_s, end_s, row[column])

    return read_row


def format_lines(calls: Sequence[Result], duration_seconds: float) -> Iterator[str]:
    """Return the lines of a marker list, with times in Audition's decimal format."""
    return map(format_tsv_line, _generate_rows(calls))


def _parse_time(row: DelimitedRow, column: str) -> float:
    """Return seconds from a decimal time, a sample count or a timecode, by the row's format."""
    time_format = row["time_format"].casefold()
    if time_format in ("decimal", ""):
        return row.parse_seconds(column)
    if sample_rate := re.fullmatch(r"([1-9]\d{2,6}) ?hz", time_format):
        return row.parse_seconds(column) / int(sample_rate[1])
    frame_rate = re.fullmatch(r"([1-9]\d{1,2}) ?fps", time_format)
    if frame_rate and (timecode := re.fullmatch(r"(\d{1,4}):(\d\d):(\d\d):(\d{1,3})", row[column])):
        hours, minutes, seconds, frames = map(int, timecode.groups())
        return 3600 * hours + 60 * minutes + seconds + frames / int(frame_rate[1])
    return row.reject(f"has the time format {row['time_format']!r}; export the markers as Decimal")


def _generate_rows(calls: Sequence[Result]) -> Iterator[Sequence[object]]:
    yield "Name", "Start", "Duration", "Time Format", "Type", "Description"
    for call in calls:
        start_ms, end_ms = (round(1000 * (time_s or 0)) for time_s in (call.start_s, call.end_s))
        start, duration = _format_time(start_ms), _format_time(end_ms - start_ms)
        yield call.label, start, duration, "decimal", "Cue", f"{call.status} {call.confidence}"


def _format_time(time_ms: int) -> str:
    """Return `M:SS.mmm`, or `H:MM:SS.mmm` from one hour on."""
    hours, minutes, seconds = time_ms // 3_600_000, time_ms // 60_000 % 60, time_ms % 60_000 / 1000
    return f"{hours}:{minutes:02}:{seconds:06.3f}" if hours else f"{minutes}:{seconds:06.3f}"
