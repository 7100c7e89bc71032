"""The index of a review's items: detections and annotations, with the corrections applied."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from meercall.annotations.corrections import match_corrections_to_detections
from meercall.annotations.corrections_table import CorrectionsTable
from meercall.annotations.formats.corrections import SAMPLE_COLUMN, get_extra_cells
from meercall.annotations.types import Annotation, AnnotationKind
from meercall.curation.items import PROPOSED_STATUS, ReviewItem, format_item_id, parse_item_id
from meercall.errors import FileError
from meercall.intervals import Interval, is_midpoint_within, merge_intervals
from meercall.span import Span, find_matching_spans

type ReviewItemsById = Mapping[str, ReviewItem]


class _CachedFileItems(NamedTuple):
    """One file's corrected items, and the two inputs that they were computed from."""

    corrections: list[Annotation]
    original_items: ReviewItemsById
    corrected_items: ReviewItemsById


class ReviewIndex:
    """The items of a review, by file and ID.

    Every lookup applies the current corrections table, so it includes the decisions made in other
    tabs and programs.
    """

    def __init__(
        self, items: Iterable[ReviewItem], files: Iterable[str], corrections: CorrectionsTable
    ) -> None:
        self.corrections = corrections
        self._original_items: dict[str, dict[str, ReviewItem]] = {file: {} for file in files}
        for item in items:
            self._original_items.setdefault(item.file, {}).setdefault(format_item_id(item), item)
        self._cache_by_file: dict[str, _CachedFileItems] = {}
        self._write_lock = threading.Lock()

    @property
    def files(self) -> list[str]:
        """The paths of all audio files in the review."""
        return list(self._original_items)

    def require_file(self, file: str) -> str:
        """Return `file` if it is part of the review. The server may read no other file.

        Raises:
            FileError: `file` is not part of the review.
        """
        if file not in self._original_items:
            raise FileError(file, "is not part of this review; reload the page")
        return file

    def add_items(self, file: str, items: Sequence[ReviewItem]) -> None:
        """Add those of `items` that do not match an existing item of `file`.

        The file's dictionary is replaced, never mutated (copy-on-write), so readers need no lock.
        """
        with self._write_lock:
            existing_items = self._original_items[file]
            end_s = max((item.interval[1] for item in items), default=0)
            start_s = min((item.interval[0] for item in items), default=0)
            nearby_items = [
                item
                for item in existing_items.values()
                if (item.end_s or 0) > start_s and item.interval[0] < end_s
            ]
            duplicate_indices = {i for _, i, _ in find_matching_spans(items, nearby_items)}
            self._original_items[file] = existing_items | {
                format_item_id(item): item
                for i, item in enumerate(items)
                if i not in duplicate_indices
            }

    def get_file_items(self, file: str) -> ReviewItemsById:
        """Return the corrected items of `file`, which must be part of the review."""
        return self._get_corrected_items(
            self.require_file(file), self.corrections.read_rows_by_file()
        )

    def iter_items(self) -> Iterator[tuple[str, ReviewItem]]:
        """Iterate over the ID and the corrected item of every call in the review."""
        corrections_by_file = self.corrections.read_rows_by_file()
        return (
            id_item_pair
            for file in self._original_items
            for id_item_pair in self._get_corrected_items(file, corrections_by_file).items()
        )

    def find_items(self, item_ids: Iterable[str]) -> list[ReviewItem]:
        """Return the corrected item for each ID.

        An ID from an earlier run of `detect` may no longer exist. It resolves to the item that
        matches its span best, or else to a placeholder whose status is `gone`.
        """
        corrections_by_file = self.corrections.read_rows_by_file()
        items = []
        for item_id in item_ids:
            span = parse_item_id(item_id)
            file = self.require_file(span.file)
            file_items = self._get_corrected_items(file, corrections_by_file)
            items.append(
                file_items.get(item_id) or _find_best_match(span, list(file_items.values()))
            )
        return items

    def get_checked_rows(self, file: str, channel: int | None) -> list[Annotation]:
        """Return the corrections that mark an interval of this channel as fully checked."""
        rows = self.corrections.read_rows_by_file().get(file, [])
        return [
            row
            for row in rows
            if row.kind is AnnotationKind.CHECKED and row.channel in (None, channel)
        ]

    def _get_corrected_items(
        self, file: str, corrections_by_file: Mapping[str, list[Annotation]]
    ) -> ReviewItemsById:
        """Return the corrected items of `file`, recomputing them only if an input has changed."""
        original_items = self._original_items[file]
        if not (corrections := corrections_by_file.get(file)):
            return original_items
        cached = self._cache_by_file.get(file)
        if (
            not cached
            or cached.corrections != corrections
            or cached.original_items is not original_items
        ):
            cached = self._cache_by_file[file] = _CachedFileItems(
                corrections, original_items, _apply_corrections(original_items, corrections)
            )
        return cached.corrected_items


def _apply_corrections(
    original_items: ReviewItemsById, corrections: Sequence[Annotation]
) -> ReviewItemsById:
    """Return one file's items after its corrections.

    Removed items are dropped, and so are undecided energy candidates in checked intervals. A
    correction that matches no item becomes a new item.
    """
    corrections_by_index, unmatched_corrections = match_corrections_to_detections(
        list(original_items.values()), corrections
    )
    checked_intervals_by_channel: dict[int | None, list[Interval]] = {
        channel: merge_intervals(
            row.interval
            for row in corrections
            if row.kind is AnnotationKind.CHECKED and row.channel == channel
        )
        for channel in {row.channel for row in corrections}
    }
    corrected_items = {}
    for index, (item_id, item) in enumerate(original_items.items()):
        correction = corrections_by_index.get(index)
        if (
            correction
            and item.sample_cells
            and correction.columns.get(SAMPLE_COLUMN) != item.sample_cells[SAMPLE_COLUMN]
        ):
            # The decision was not made as part of this random sample, so the item stays undecided
            # and is reviewed again at its position in the sample.
            corrected_items[format_item_id(correction)] = replace(
                item, **vars(correction.span), original_span=item.span
            )
        elif correction:
            if correction.kind is not AnnotationKind.REMOVED:
                corrected_items[format_item_id(correction)] = _attach_correction(
                    replace(item, original_span=item.span), correction
                )
        elif item.status != PROPOSED_STATUS or not is_midpoint_within(
            item.interval, checked_intervals_by_channel.get(item.channel, [])
        ):
            corrected_items[item_id] = item
    for correction in unmatched_corrections:
        if correction.kind is not AnnotationKind.REMOVED:
            model_label = correction.columns.get("model_label", "")
            new_item = ReviewItem(
                "", original_label=model_label, predicted_label=model_label, status="added"
            )
            corrected_items[format_item_id(correction)] = _attach_correction(new_item, correction)
    return corrected_items


def _attach_correction(item: ReviewItem, correction: Annotation) -> ReviewItem:
    """Return a copy of `item` with the span, the label and the extra columns of `correction`."""
    cells = {**item.cells, **get_extra_cells(correction.columns)}
    return replace(
        item, **vars(correction.span), label=correction.label, cells=cells, correction=correction
    )


def _find_best_match(span: Span, items: Sequence[ReviewItem]) -> ReviewItem:
    """Return the matching item with the highest IoU, or a placeholder if none matches `span`."""
    best_match = max(find_matching_spans([span], items), default=None)
    if best_match is None:
        return ReviewItem(**vars(span), status="gone")
    _, _, item_index = best_match
    return items[item_index]
