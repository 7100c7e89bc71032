"""Reading delimited tables, with detection of the header line and the delimiter."""

import csv
import io
import itertools
import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from meercall.errors import FileError
from meercall.storage.text import UnknownTableError, clean_cell, read_text, unescape_formula

HEADER_SEARCH_LINES = 50
HEADER_SEARCH_BYTES = 2**22
QUOTED_CELL_PATTERN = re.compile(r'"((?:[^"]|"")*)"')
# `[[hours:]minutes:]seconds`
TIME_PATTERN = re.compile(
    r"(?:(?:(\d+):)?(\d+):)?\+?((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)", re.I | re.A
)
# A number with both thousands separators (group 1) and decimals, such as `1.234,5`.
GROUPED_DIGITS_PATTERN = re.compile(r"\d{1,3}([,. '\u00a0\u202f])\d{3}(\1\d{3})*(?!\1)[.,]\d+")


def normalise_column_name(text: str) -> str:
    """Return the key of a column. For example, `Begin Time (s)` becomes `begin_time_(s)`."""
    return re.sub(r"[\s_-]+", "_", text.strip().casefold())


@dataclass(slots=True)  # not frozen, because that makes construction slow
class DelimitedRow:
    """One row of a table. `row[column]` is the text of a cell, or "" for an absent column.

    Attributes:
        table_path: The path of the table.
        line_number: The line on which the row starts, counted from 1.
        cells: The text of each cell, by normalised column name.
        has_extra_cells: Whether the row has non-empty cells beyond the header's columns.
        is_lenient: Whether invalid values become NaN instead of raising `FileError`. This recovers
            the valid cells of a row that was rejected.
    """

    table_path: str
    line_number: int
    cells: dict[str, str]
    has_extra_cells: bool = False
    is_lenient: bool = False

    @property
    def origin(self) -> str:
        """The path and the line number, for messages."""
        return f"{self.table_path}, line {self.line_number}"

    def __getitem__(self, column: str) -> str:
        if self.has_extra_cells:
            self.reject("has more cells than the header; put quotes around text that has a comma")
        return self.cells.get(column, "")

    def reject(self, reason: str) -> float:
        """Raise `FileError` with the row's origin and `reason`, or return NaN if `is_lenient`."""
        if self.is_lenient:
            return math.nan
        raise FileError(self.origin, reason)

    def parse_seconds(self, column: str) -> float:
        """Parse a non-negative time: seconds with a decimal point or comma, or `H:MM:SS.mmm`."""
        text = self[column]
        if grouped_match := GROUPED_DIGITS_PATTERN.fullmatch(text):
            text = text.replace(grouped_match[1], "")
        if match := TIME_PATTERN.fullmatch(text.replace(",", ".")):
            hours, minutes, seconds = (float(group or 0) for group in match.groups())
            total_seconds = 3600 * hours + 60 * minutes + seconds
            if math.isfinite(total_seconds) and total_seconds < 1e12:
                return total_seconds
        return self.reject(f"{column} is {self[column]!r}, not a time of 0 s or more")

    def parse_channel(self) -> int | None:
        """Parse the `channel` cell, which counts from 1. Return None if it is empty."""
        text = self["channel"]
        if match := re.fullmatch(r"0*([1-9]\d{0,3})([.,]0*)?", text):
            return int(match[1])
        if text:
            self.reject(f"channel is {text!r}, not an integer from 1 to 9999")
        return None


@dataclass(frozen=True)
class DelimitedTable:
    """A decoded table. Iteration yields its rows, and skips empty rows and repeated headers.

    Attributes:
        path: The path of the file.
        columns: The normalised column names.
        header_cells: The column names as the file spells them.
        text: The decoded content of the file.
        delimiter: The character between cells.
        header_line_count: The number of lines before the first row, including any title lines.
        encoding: The encoding of the file.
        is_quoted: Whether the file uses CSV quoting. If not, a quote is an ordinary character,
            except around a whole cell, where a spreadsheet may have added it.
    """

    path: str
    columns: tuple[str, ...]
    header_cells: tuple[str, ...]
    text: str
    delimiter: str
    header_line_count: int
    encoding: str = "utf-8"
    is_quoted: bool = True

    def require_columns(self, *columns: str) -> None:
        """Raise `FileError` for the first of `columns` that the table lacks."""
        for column in columns:
            if column not in self.columns:
                available = ", ".join(filter(None, self.columns))
                raise FileError(self.path, f"has no column '{column}' (it has: {available})")

    def __iter__(self) -> Iterator[DelimitedRow]:
        lines = itertools.islice(_iterate_lines(self.text), self.header_line_count, None)
        reader = csv.reader(
            lines,
            delimiter=self.delimiter,
            skipinitialspace=True,
            strict=True,
            quoting=csv.QUOTE_MINIMAL if self.is_quoted else csv.QUOTE_NONE,
        )
        line_number = self.header_line_count + 1
        has_escapes = "'" in self.text
        try:
            for cells in reader:
                cells = list(map(str.strip, cells))
                if not self.is_quoted:
                    cells = list(map(_strip_quotes, cells))
                if has_escapes:
                    cells = list(map(unescape_formula, cells))
                if any(cells) and not self._is_repeated_header(cells):
                    cells_by_column = dict(zip(self.columns, cells, strict=False))
                    has_extra_cells = any(cells[len(self.columns) :])
                    yield DelimitedRow(self.path, line_number, cells_by_column, has_extra_cells)
                line_number = self.header_line_count + reader.line_num + 1
        except csv.Error as error:
            location = f"{self.path}, line {line_number}"
            raise FileError(location, f"has a misplaced quotation mark ({error})") from None

    def _is_repeated_header(self, cells: list[str]) -> bool:
        # Comparing one character first avoids normalising every row.
        has_same_initial = cells[0][:1].casefold() == self.columns[0][:1]
        return has_same_initial and tuple(map(normalise_column_name, cells)) == self.columns

    def to_headerless(self, columns: tuple[str, ...]) -> DelimitedTable:
        """Return the table with `columns` as its header, and the detected header line as a row.

        Only leading title lines, which have fewer than two non-empty cells, are skipped.
        """
        is_title = (
            sum(map(bool, line.strip().split(self.delimiter))) < 2
            for line in _iterate_lines(self.text)
        )
        title_count = len(list(itertools.takewhile(bool, is_title)))
        return replace(self, columns=columns, header_cells=columns, header_line_count=title_count)

    def resolve_path(self, file: str) -> str:
        """Resolve a path from a cell, which is relative to the table's directory."""
        path = os.path.normpath(os.path.join(os.path.dirname(self.path), file.replace("\\", "/")))
        if path.isascii():
            return path
        # macOS and other systems use different Unicode normalisation forms in file names.
        variants = (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
        return next(filter(os.path.exists, variants), path)


def read_table(
    path: str, is_header: Callable[[Sequence[str]], bool], *, expected: str
) -> DelimitedTable:
    """Read a table, starting from its header line.

    Args:
        path: The path of the file.
        is_header: Tests whether the normalised cells of a line are the header.
        expected: A description of the header, for the error message.

    Raises:
        UnknownTableError: The file is binary, or none of its first lines is a header.
        FileError: The file cannot be read, or is too large.
    """
    return _parse_table(path, *read_text(path), is_header, expected)


def _parse_table(
    path: str, text: str, encoding: str, is_header: Callable[[Sequence[str]], bool], expected: str
) -> DelimitedTable:
    first_lines = itertools.islice(_iterate_lines(text), HEADER_SEARCH_LINES)
    for line_number, line in enumerate(first_lines, 1):
        delimiter = "\t" if "\t" in line else max(",;|", key=line.count)
        # Truncating the line keeps it under the csv module's limit on the size of a field.
        cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
        columns = tuple(map(normalise_column_name, cells))
        if is_header(columns):
            header_cells = tuple(clean_cell(cell) for cell in cells)
            return DelimitedTable(
                path, columns, header_cells, text, delimiter, line_number, encoding
            )
    first_line = next((line.strip() for line in _iterate_lines(text) if line.strip()), "")
    raise UnknownTableError(path, f"has no header with {expected}; it starts {first_line[:80]!r}")


def read_table_with_columns(path: str, *required_columns: str) -> DelimitedTable:
    """Read a table that must have `required_columns`, of which the first identifies the header."""
    quoted_names = " and ".join(f"'{name}'" for name in required_columns)
    table = read_table(
        path, lambda columns: required_columns[0] in columns, expected=f"the column {quoted_names}"
    )
    table.require_columns(*required_columns)
    check_unique_columns(table)
    return table


@contextmanager
def stream_table(
    path: str, *required_columns: str
) -> Iterator[tuple[DelimitedTable, Iterator[list[str]]]]:
    """Open a table of any size that must have `required_columns`.

    Yields:
        A table that describes the header, but whose `text` may be truncated, and an iterator over
        the raw cells of all rows.
    """
    text, encoding = read_text(path, HEADER_SEARCH_BYTES, allow_truncation=True)
    key_column = required_columns[0]
    table = _parse_table(
        path, text, encoding, lambda columns: key_column in columns, f"the column '{key_column}'"
    )
    table.require_columns(*required_columns)
    check_unique_columns(table)
    with open(path, encoding=encoding, newline="") as stream:
        lines = itertools.islice(stream, table.header_line_count, None)
        reader = csv.reader(lines, delimiter=table.delimiter, skipinitialspace=True, strict=True)
        try:
            yield table, reader
        except (csv.Error, UnicodeError) as error:
            location = f"{path}, near line {table.header_line_count + reader.line_num}"
            raise FileError(location, f"cannot be read ({error}); save it as CSV (UTF-8)") from None


def check_unique_columns(table: DelimitedTable, allowed_duplicates: Sequence[str] = ()) -> None:
    """Raise `FileError` if two columns have the same normalised name.

    Probability columns (`p_<class>`) are exempt, because classes may differ only in case.
    """
    seen_columns = set()
    for column in filter(None, table.columns):
        is_exempt = column in allowed_duplicates or column.startswith("p_")
        if column in seen_columns and not is_exempt:
            raise FileError(table.path, f"has two columns named '{column}'")
        seen_columns.add(column)


def _strip_quotes(cell: str) -> str:
    return match[1].replace('""', '"') if (match := QUOTED_CELL_PATTERN.fullmatch(cell)) else cell


def _iterate_lines(text: str) -> Iterator[str]:
    # StringIO would use four bytes per character.
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")
