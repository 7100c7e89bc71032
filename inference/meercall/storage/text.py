"""Decoding text files, and escaping cells against spreadsheet formula injection."""

import os
import re
import stat
from collections.abc import Sequence

from meercall import limits
from meercall.audio.files import is_table
from meercall.errors import FileError

# Leading apostrophes are included so that escaping is reversible.
FORMULA_PREFIX_PATTERN = re.compile(r"'*[=+\-@\t\r]")


class UnknownTableError(FileError):
    """The file is not text, or none of its first lines is a header that the caller accepts."""


def read_text(
    path: str, max_bytes: int = limits.MAX_TABLE_BYTES, *, allow_truncation: bool = False
) -> tuple[str, str]:
    """Return the text of a file and its detected encoding.

    Args:
        path: The path of the file.
        max_bytes: The maximum size of the file.
        allow_truncation: Whether to return the start of a larger file instead of raising an error.

    Raises:
        UnknownTableError: The file is binary.
        FileError: The file cannot be read, or is too large.
    """
    try:
        if is_table(path) and stat.S_ISFIFO(os.stat(path).st_mode):
            raise FileError(path, "is a pipe, not a file")
        is_too_large = os.path.getsize(path) > max_bytes
        if is_too_large and not allow_truncation:
            raise FileError(path, f"is over the limit of {max_bytes >> 20} MiB for a table")
        with open(path, "rb") as stream:
            data = stream.read(max_bytes) if is_too_large else stream.read()
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from None
    if is_too_large:  # end at a character boundary, whether in UTF-8, UTF-16 or UTF-32
        data = data[: data.rfind(b"\n") // 4 * 4].rstrip(bytes(range(128, 256)))
    text, encoding = decode_text(data)
    if "\0" in text:
        raise UnknownTableError(path, "is not a text table; save it as CSV (UTF-8)")
    return text, encoding


def decode_text(data: bytes) -> tuple[str, str]:
    """Return the text and its encoding: that of a byte order mark, UTF-8, cp1252 or Latin-1."""
    from bs4.dammit import UnicodeDammit  # slow to import, and most runs read no table

    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"])
    return decoded.unicode_markup or "", decoded.original_encoding or "utf-8"


def clean_cell(cell: str) -> str:
    """Remove surrounding whitespace and any formula escape from a cell."""
    return unescape_formula(cell.strip())


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return "'" + text if FORMULA_PREFIX_PATTERN.match(text) else text


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `escape_formula` adds."""
    return cell[1:] if cell.startswith("'") and FORMULA_PREFIX_PATTERN.match(cell) else cell


def format_tsv_line(cells: Sequence[object]) -> str:
    """Join cells with tabs, for annotation tools that do not support quoting.

    Each run of whitespace in a string becomes one space, and None becomes an empty cell.
    """
    return "\t".join(map(_format_tsv_cell, cells))


def _format_tsv_cell(cell: object) -> str:
    if isinstance(cell, str):
        return escape_formula(" ".join(cell.split()))
    return "" if cell is None else str(cell)
