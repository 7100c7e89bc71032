"""The annotation type that every format is read into, and the record of a skipped row."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from enum import Enum
from typing import Any

from meercall.errors import FileError
from meercall.span import Call, Span
from meercall.storage.table_reader import DelimitedRow

SKIPPED_ROW_KEYS = ("origin", "reason", "detail", "fault")  # in the output of --json


class AnnotationKind(Enum):
    """What an annotation states about its span."""

    CALL = "call"
    BACKGROUND = "background"  # known not to be a call
    UNSURE = "unsure"  # neither a usable call nor background
    REMOVED = "removed"  # deletes an annotation or a detection, without classifying the sound
    CHECKED = "checked"  # an interval in which every call is labelled
    # Span markers. Labelled time runs from START to STOP, except from SKIP_ON to SKIP_OFF.
    START = "start"
    STOP = "stop"
    SKIP_ON = "skipon"
    SKIP_OFF = "skipoff"


@dataclass(frozen=True)
class Annotation(Call):
    """A labelled span from an annotation file.

    A format's reader leaves `file` as the table spells it, or empty. `AudioIndex` then resolves it
    to the path of an audio file.

    Attributes:
        origin: The file and the line that the annotation was read from.
        kind: Whether it is a call, background, a span marker, and so on.
        columns: The cells of its row, by normalised column name.
        skip_reason: The reason why it is not used as a call.
    """

    origin: str = ""
    kind: AnnotationKind = AnnotationKind.CALL
    columns: Mapping[str, str] = field(default_factory=dict)
    skip_reason: str = ""


@dataclass(frozen=True)
class SkippedRow:
    """A row or a file that gave no usable call.

    Attributes:
        origin: The file, with the line if there is one.
        reason: A short category, by which reports count the skipped rows.
        detail: The explanation for this row, if it adds to `reason`.
        is_error: True if the input needs repair, and False if the labels exclude the row.
    """

    origin: str
    reason: str
    detail: str = ""
    is_error: bool = False

    def __str__(self) -> str:
        return f"{self.origin}: {self.detail or self.reason}"

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> SkippedRow:
        return cls(*(values[key] for key in SKIPPED_ROW_KEYS))

    def to_dict(self) -> dict[str, Any]:
        return dict(zip(SKIPPED_ROW_KEYS, astuple(self), strict=True))


class UnreadableRowError(FileError):
    """A row that cannot be parsed.

    Attributes:
        span: The part of the row's span that could be parsed, with NaN for an invalid time. None
            if the row does not describe a call.
    """

    def __init__(self, origin: str, reason: str, span: Span | None) -> None:
        super().__init__(origin, reason)
        self.span = span


def format_skipped_rows(rows: Sequence[SkippedRow], max_rows_per_reason: int = 10) -> Iterator[str]:
    """Yield a count for each reason, most frequent first, followed by the first of its rows."""
    for reason, row_count in Counter(row.reason for row in rows).most_common():
        yield f"skipped, {reason}: {row_count}"
        for row in [row for row in rows if row.reason == reason][:max_rows_per_reason]:
            yield f"  {row.origin}: {row.detail}".removesuffix(": ")
        if row_count > max_rows_per_reason:
            yield f"  and {row_count - max_rows_per_reason} more (inspect --json lists all)"


def to_skipped_row(error: FileError, reason: str) -> SkippedRow:
    """Convert `error` to a skipped row in the category `reason`."""
    return SkippedRow(error.file, reason, error.reason, is_error=True)


def create_timed_annotation(
    row: DelimitedRow, start_s: float, end_s: float, label: str, *, file: str = ""
) -> Annotation:
    """Create an annotation with the channel, origin and cells of `row`.

    Raises:
        FileError: `end_s` is before `start_s`, or the row's channel is invalid.
    """
    if end_s < start_s:
        row.reject(f"ends at {end_s:g} s, before it starts at {start_s:g} s")
    return Annotation(
        file, row.parse_channel(), start_s, end_s, label, row.origin, columns=row.cells
    )
