"""The `ReviewItem` type, its ID, and the parsing of items from tables of results."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

from meercall.annotations.formats.generic import parse_annotation_row
from meercall.annotations.types import Annotation
from meercall.errors import FileError, MeercallError
from meercall.results.types import Result
from meercall.span import Call, Span
from meercall.storage.table_reader import DelimitedRow, DelimitedTable

# Lower values are shown first. Any other status comes after these.
STATUS_PRIORITIES = {"contradicted": 0, "uncertain": 1, "unfamiliar": 2}
UNREVIEWABLE_STATUSES = {"error", "silent", "too_long"}
EMPTY_CELLS: Mapping[str, str] = {}  # shared, so that rows without attributes allocate no dict
PROPOSED_STATUS = "proposed"  # a candidate from the energy detector, which has no class


@dataclass(frozen=True)
class ReviewItem(Call):
    """A call, detection or candidate under review, with the reviewer's decision if there is one.

    Attributes:
        original_label: The label before any decision.
        predicted_label: The class that the model predicted.
        confidence: The model's probability of `predicted_label`.
        status: The status or error kind of a result, or `annotated`, `contradicted`, `proposed`,
            `similar`, `added` or `gone`.
        rank_score: The peak SNR in dB of an energy candidate, or the similarity of a search hit.
            Higher scores are shown first.
        cells: Extra columns by name, including the attributes.
        sample_cells: For an item of a random sample, the cells that record the sample and the
            sampling weight in the corrections table.
        original_span: The span of the detection or annotation that a correction was matched to.
            None if there is no such match.
        correction: The row of the corrections table that holds the decision.
    """

    original_label: str = ""
    predicted_label: str = ""
    confidence: float | None = None
    status: str = "ok"
    rank_score: float | None = None
    cells: Mapping[str, str] = field(default_factory=dict)
    sample_cells: Mapping[str, str] | None = None
    original_span: Span | None = None
    correction: Annotation | None = None

    @classmethod
    def from_result(cls, result: Result) -> ReviewItem:
        """Create an undecided item from a detection or a search hit."""
        return cls(
            result.file,
            result.channel,
            result.start_s,
            result.end_s,
            result.label,
            original_label=result.label,
            predicted_label=result.label,
            confidence=result.confidence,
            status=result.status,
            cells={name: str(value) for name, value in result.attributes.items()},
        )

    @property
    def decision(self) -> str:
        """The correction's `decision` in lower case, or an empty string if there is none."""
        return self.correction.columns["decision"].casefold() if self.correction else ""

    def compute_sort_key(self) -> float:
        """Return the review priority. Lower values are shown first, and decided items last.

        Items with a `rank_score` are in descending order of it. The remaining items are ordered by
        `STATUS_PRIORITIES`, then by ascending confidence. For contradicted labels the order is
        descending, because a confident contradiction is the most likely labelling error.
        """
        if self.correction or self.sample_cells:  # equal keys keep a sample in its random order
            return math.inf if self.correction else 0
        if self.rank_score is not None:
            return -self.rank_score
        confidence = self.confidence or 0
        label_confidence = 1 - confidence if self.status == "contradicted" else confidence
        return STATUS_PRIORITIES.get(self.status, 3) + label_confidence / 2


def format_item_id(span: Span) -> str:
    """Return the ID of the item at `span`, which is the same in every run and browser tab."""
    return f"{span.channel}|{span.start_s}|{span.end_s}|{span.file}"


def parse_item_id(item_id: str) -> Span:
    """Return the span that `format_item_id` encoded.

    Raises:
        MeercallError: `item_id` is malformed.
    """
    try:
        *numbers, file = item_id.split("|", 3)
        channel, start_s, end_s = (None if text == "None" else float(text) for text in numbers)
        return Span(file, None if channel is None else int(channel), start_s, end_s)
    except ValueError, OverflowError:
        raise MeercallError(
            f"{item_id!r} is not a call ID of the form channel|start_s|end_s|file"
        ) from None


def parse_review_items(
    table: DelimitedTable, rows: Iterable[DelimitedRow], attribute_names: list[str]
) -> Iterator[ReviewItem | FileError]:
    """Yield an item for each row of results, or an error if the row is invalid.

    Rows whose status is in `UNREVIEWABLE_STATUSES` are skipped.

    Args:
        table: The table that `rows` come from, which resolves their relative paths.
        rows: The rows to parse.
        attribute_names: The extra columns to copy into each item's `cells`.
    """
    resolve_path = cache(table.resolve_path)
    columns = [name for name in attribute_names if name in table.columns]
    for row in rows:
        get_cell = row.cells.get
        try:
            label = row["label"]
            predicted_label = get_cell("predicted", label)
            status = get_cell("error") or (
                "contradicted" if predicted_label != label else get_cell("status") or "ok"
            )
            if status not in UNREVIEWABLE_STATUSES:
                # Positional arguments are faster, and this runs once for every row.
                yield ReviewItem(
                    resolve_path(row["file"]),
                    *_parse_channel_and_times(row),
                    label,
                    label,  # original_label
                    predicted_label,
                    parse_finite_float(get_cell("confidence")),
                    status,
                    parse_finite_float(get_cell("similarity")),  # rank_score
                    {name: get_cell(name, "") for name in columns} if columns else EMPTY_CELLS,
                )
        except FileError as error:
            yield error


def _parse_channel_and_times(row: DelimitedRow) -> tuple[int | None, float | None, float | None]:
    get_cell = row.cells.get
    start_s, end_s = parse_finite_float(get_cell("start_s")), parse_finite_float(get_cell("end_s"))
    # A fast path for rows as meercall writes them. The full parser would delay the first screen.
    if get_cell("channel") == "1" and start_s is not None and 0 <= start_s < (end_s or 0):
        return 1, start_s, end_s
    annotation = parse_annotation_row(row, "")
    return annotation.channel, annotation.start_s, annotation.end_s


def parse_finite_float(text: str | None) -> float | None:
    """Parse a number with a decimal point or comma. Return None unless it is valid and finite."""
    if not text:
        return None
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
