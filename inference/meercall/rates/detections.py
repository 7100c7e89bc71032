"""Chunked reading of the table that `detect` writes, which can have millions of rows."""

import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import NamedTuple, get_args

import numpy as np

from meercall.errors import FileError
from meercall.results.types import ResultStatus
from meercall.storage.table_reader import DelimitedRow, stream_table
from meercall.storage.text import clean_cell

ROWS_PER_CHUNK = 100_000
KEY_COLUMNS = ("file", "channel", "label", "status", "model")
TIME_COLUMNS = ("start_s", "end_s")
REQUIRED_COLUMNS = (*KEY_COLUMNS, *TIME_COLUMNS)
VALID_STATUSES = get_args(ResultStatus.__value__)


class DetectionGroup(NamedTuple):
    """Rows of a results table that differ only in their times.

    Attributes:
        cells: The values that the rows have in common, by column name.
        start_s: The onset of each row, in seconds.
        end_s: The offset of each row, in seconds.
    """

    cells: dict[str, str]
    start_s: np.ndarray
    end_s: np.ndarray


def read_column_names(path: str) -> tuple[str, ...]:
    """Return the header of a results table, which must include `REQUIRED_COLUMNS`."""
    with stream_table(path, *REQUIRED_COLUMNS) as (table, _):
        return table.columns


def read_detection_groups(
    path: str, extra_columns: Sequence[str]
) -> Iterator[list[DetectionGroup]]:
    """Yield the groups in each chunk of `ROWS_PER_CHUNK` rows.

    Args:
        path: The results table.
        extra_columns: Columns to group by in addition to `KEY_COLUMNS`, if the table has them.

    Raises:
        FileError: A row is truncated, or has an invalid status or time.
    """
    with stream_table(path, *REQUIRED_COLUMNS) as (table, rows):
        key_columns = [name for name in (*KEY_COLUMNS, *extra_columns) if name in table.columns]
        get_key = itemgetter(*map(table.columns.index, key_columns))
        get_times = itemgetter(*map(table.columns.index, TIME_COLUMNS))
        while True:
            time_cells_by_key: dict[tuple[str, ...], list[str]] = defaultdict(list)
            row = None
            for row in itertools.islice(rows, ROWS_PER_CHUNK):
                try:
                    time_cells_by_key[get_key(row)] += get_times(row)
                except IndexError:
                    if any(row[1:]):
                        reason = f"has a row with fewer cells than the header; it starts {row[:5]}"
                        raise FileError(path, reason) from None
            if row is None:
                return
            groups = (
                _parse_group(
                    dict(zip(key_columns, map(clean_cell, key), strict=True)), time_cells, path
                )
                for key, time_cells in time_cells_by_key.items()
            )
            yield list(filter(None, groups))


def _parse_group(cells: dict[str, str], time_cells: list[str], path: str) -> DetectionGroup | None:
    """Parse one group, whose `time_cells` alternate between onset and offset.

    Returns None for rows that have the status `error`, are empty, or repeat the header.
    """
    status = cells["status"] = cells["status"].casefold()
    if not time_cells or status in ("error", "status") or not (status or cells["label"]):
        return None
    location = f"{path}, in the rows of {cells['file']}"
    if status not in VALID_STATUSES:
        raise FileError(location, f"status is {status!r}, not one of {', '.join(VALID_STATUSES)}")
    cells["label"] = unicodedata.normalize("NFC", cells["label"])
    start_s, end_s = _parse_times(time_cells, location).reshape(-1, 2).T
    return DetectionGroup(cells, start_s, end_s)


def _parse_times(time_cells: list[str], location: str) -> np.ndarray:
    """Return the times in seconds. An error names `location`."""
    with suppress(ValueError):
        if np.isfinite(seconds := np.array(time_cells, float)).all():
            return seconds
    # The slower parser accepts the formats that spreadsheets save, such as decimal commas.
    column = " or ".join(TIME_COLUMNS)
    rows = (DelimitedRow("", 0, {column: text.strip()}) for text in time_cells)
    try:
        return np.array([row.parse_seconds(column) for row in rows])
    except FileError as error:
        raise FileError(location, error.reason) from None
