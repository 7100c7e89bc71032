"""The edits that the review page can request, and their translation into rows of corrections."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import msgspec

from meercall.annotations.corrections_table import CorrectionCells, CorrectionKey
from meercall.annotations.formats.corrections import get_extra_cells
from meercall.annotations.types import AnnotationKind
from meercall.curation.items import ReviewItem
from meercall.curation.review_index import ReviewIndex
from meercall.errors import MeercallError
from meercall.intervals import find_overlapping_intervals, merge_intervals, subtract_intervals
from meercall.span import Span, find_matching_spans, group_timed_spans_by_file

MAX_LABEL_LENGTH = 100
type LabelText = Annotated[str, msgspec.Meta(max_length=MAX_LABEL_LENGTH)]
type CorrectionUpdates = dict[CorrectionKey, CorrectionCells | None]  # None deletes the row


@dataclass(frozen=True)
class ReviewEdit:
    """One request from the review page. The field names are its JSON keys.

    Attributes:
        action: `accept`, `label`, `reject` and `attribute` apply to the items in `ids`. `redraw`
            replaces those items with `spans`, which covers adding, moving, splitting, merging and
            deleting calls. `check` and `uncheck` set whether `spans` are fully checked.
        ids: Item IDs, as `format_item_id` returns them.
        spans: The new calls for `redraw`, or the spans for `check` and `uncheck`.
        label: The class for `label` and `redraw`. For `accept`, the label that the page showed.
        attribute: The name and the value for `attribute`.
    """

    action: Literal["accept", "label", "reject", "attribute", "redraw", "check", "uncheck"]
    ids: Sequence[str] = ()
    spans: Sequence[Span] = ()
    label: LabelText = ""
    attribute: tuple[str, LabelText] = ("", "")


def build_correction_updates(edit: ReviewEdit, review_index: ReviewIndex) -> CorrectionUpdates:
    """Return the rows of the corrections table that `edit` sets or deletes.

    Raises:
        MeercallError: An ID or a span is invalid, or a call would be accepted without a label.
    """
    items = review_index.find_items(edit.ids)
    label = " ".join(edit.label.split())
    spans = [_validate_span(span, review_index) for span in edit.spans]
    match edit.action:
        case "accept" if len(items) == 1:
            # A tab that was opened before a new run of `detect` may show an item that no longer
            # exists. `label` is then the only record of its class.
            accepted_items = [
                replace(item, label=item.label or item.original_label or label) for item in items
            ]
            return _build_label_updates(accepted_items, review_index)
        case "accept":
            undecided_items = [item for item in items if item.label and not item.correction]
            return _build_label_updates(undecided_items, review_index)
        case "label":
            # A selected region may include items that were already rejected, which stay rejected.
            calls = [item for item in items if item.decision != "not_a_call"] or items
            relabelled_items = [replace(item, label=label) for item in calls]
            return _build_label_updates(relabelled_items, review_index)
        case "attribute":
            labelled_items = [item for item in items if item.label or len(items) == 1]
            return _build_label_updates(labelled_items, review_index, dict([edit.attribute]))
        case "reject":
            ambiguous_spans = _find_ambiguous_spans(items, review_index)
            return {
                CorrectionKey(item.span): _build_cells(
                    item, "removed" if item.span in ambiguous_spans else "not_a_call"
                )
                for item in items
            }
        case "redraw":
            return _build_redraw_updates(items, spans, label)
        case _:
            return dict(
                update
                for span in spans
                for update in _iter_check_updates(span, edit.action == "check", review_index)
            )


def _build_label_updates(
    items: Sequence[ReviewItem],
    review_index: ReviewIndex,
    extra_cells: CorrectionCells | None = None,
) -> CorrectionUpdates:
    """Return the rows that record each item as a call with its current label."""
    if not all(item.label for item in items):
        raise MeercallError("this call has no class yet: press the digit of a class, or L")
    ambiguous_spans = _find_ambiguous_spans(items, review_index)

    def choose_decision(item: ReviewItem) -> str:
        if item.decision == "added" or item.span in ambiguous_spans:
            return "added"
        return "accepted" if item.label == item.original_label else "relabelled"

    return {
        CorrectionKey(item.span): _build_cells(item, choose_decision(item), item.label)
        | (extra_cells or {})
        for item in items
    }


def _build_redraw_updates(
    items: Sequence[ReviewItem], spans: Sequence[Span], label: str
) -> CorrectionUpdates:
    """Return the rows that remove `items` and add a call at each of `spans`.

    The new calls inherit the extra columns of the first labelled item, and its label if `label`
    is empty.
    """
    removals: CorrectionUpdates = {}
    for item in items:
        removals[CorrectionKey(item.span)] = None
        # An item that exists only as a correction needs no `removed` row once its row is deleted.
        removed_span = item.original_span if item.correction else item.original_span or item.span
        if removed_span:
            removals[CorrectionKey(removed_span)] = _build_cells(item, "removed")
    template = next((item for item in items if item.label), ReviewItem(""))
    extra_cells = get_extra_cells(template.correction.columns) if template.correction else {}
    return removals | {
        CorrectionKey(span): extra_cells | _build_cells(template, "added", label or template.label)
        for span in spans
    }


def _iter_check_updates(
    span: Span, is_checked: bool, review_index: ReviewIndex
) -> Iterator[tuple[CorrectionKey, CorrectionCells | None]]:
    """Yield the updates that add `span` to the checked intervals, or subtract it from them.

    A checked interval is correct as it is shown, so checking also accepts the undecided labels
    that overlap `span`.
    """
    touching_rows = [
        row
        for row in review_index.get_checked_rows(span.file, span.channel)
        if row.interval[0] <= span.interval[1] and span.interval[0] <= row.interval[1]
    ]
    for row in touching_rows:
        yield CorrectionKey(row.span, is_checked_interval=True), None
    old_intervals = [row.interval for row in touching_rows]
    if is_checked:
        new_intervals = merge_intervals([*old_intervals, span.interval])
    else:
        new_intervals = subtract_intervals(old_intervals, [span.interval])
    for interval in new_intervals:
        yield (
            CorrectionKey(Span(span.file, span.channel, *interval), is_checked_interval=True),
            {"decision": AnnotationKind.CHECKED.value},
        )
    if is_checked:
        undecided_items = [
            item
            for item in review_index.get_file_items(span.file).values()
            if item.label
            and not item.correction
            and item.channel in (None, span.channel)
            and find_overlapping_intervals([span.interval], item.interval)
        ]
        yield from _build_label_updates(undecided_items, review_index).items()


def _build_cells(item: ReviewItem, decision: str, label: str = "") -> CorrectionCells:
    return {
        "label": label,
        "decision": decision,
        "model_label": item.predicted_label,
        **(item.sample_cells or {}),
    }


def _find_ambiguous_spans(items: Sequence[ReviewItem], review_index: ReviewIndex) -> set[Span]:
    """Return the spans of the items whose IoU with another item makes them the same call.

    An `accepted`, `relabelled` or `not_a_call` row at such a span would apply to both items.
    """
    ambiguous_spans = set()
    for file, edited_items in group_timed_spans_by_file(items).items():
        file_items = list(review_index.get_file_items(file).values())
        ambiguous_spans |= {
            edited_items[i].span
            for _, i, j in find_matching_spans(edited_items, file_items)
            if edited_items[i].span != file_items[j].span
        }
    return ambiguous_spans


def _validate_span(span: Span, review_index: ReviewIndex) -> Span:
    """Return `span` with times rounded to 5 decimals, after checking its times and its file."""
    start_s, end_s = (round(float(time_s), 5) for time_s in span.interval)
    if not 0 <= start_s < end_s:
        raise MeercallError(
            "a call or an interval must start at 0 s or later and end after it starts, "
            f"but this one is from {start_s} s to {end_s} s"
        )
    return Span(review_index.require_file(span.file), span.channel, start_s, end_s)
