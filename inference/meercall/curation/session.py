"""The state of one review, and the queries and edits that the review page sends to it."""

import heapq
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

from meercall.annotations.corrections_table import (
    CorrectionChange,
    CorrectionsTable,
    get_default_corrections_path,
)
from meercall.audio.identity import Recording
from meercall.bundle.directory import Bundle
from meercall.bundle.manifest import CLASSIFIER_FILE_NAME
from meercall.curation.candidates import CandidateGenerator
from meercall.curation.edits import ReviewEdit, build_correction_updates
from meercall.curation.filters import filter_and_sort_items
from meercall.curation.inputs import read_review_inputs
from meercall.curation.items import PROPOSED_STATUS, ReviewItem, format_item_id
from meercall.curation.options import ReviewOptions, find_default_bundle, resolve_attributes
from meercall.curation.projection import CallProjector
from meercall.curation.review_index import ReviewIndex
from meercall.curation.similarity_search import find_similar_calls
from meercall.detection.detector import open_graphs
from meercall.errors import FileError, MeercallError
from meercall.span import Span, group_timed_spans_by_file

# The attributes of `ReviewItem` whose JSON key is their own name.
SERIALISED_ITEM_FIELDS = ("label", "confidence", "status", "decision")
MAX_VISIBLE_CALL_COUNT = 3_000  # a timeline view with more calls is subsampled
DEFAULT_MAX_FREQUENCY_HZ = 8_000
MAX_LISTED_RECORDING_COUNT = 5_000


class ReviewSession:
    """One review. Its queries return values that the server sends to the page as JSON.

    Attributes:
        name: The last component of the first input path.
        attributes: The possible values of each attribute that the reviewer can set.
        error_messages: A message for each input row that was skipped because of an error.
        corrections: The table that stores the decisions.
        review_index: The items under review.
        candidate_generator: The background detector, which adds items to `review_index`.
    """

    def __init__(self, options: ReviewOptions) -> None:
        first_path = Path(os.path.abspath(options.paths[0]))
        self.name = first_path.name
        self._bundle = options.bundle or find_default_bundle(first_path)
        self.attributes = resolve_attributes(options.attributes, self._bundle)
        inputs = read_review_inputs(options, list(self.attributes))
        self._sample_indices_by_span = {
            item.span: index for index, item in enumerate(inputs.items) if options.sample_size
        }
        self.error_messages = inputs.error_messages
        self._has_input_calls = bool(inputs.items)
        self.corrections = CorrectionsTable(
            options.corrections_path or get_default_corrections_path(first_path)
        )
        self.review_index = ReviewIndex(inputs.items, inputs.recording_paths, self.corrections)
        self.candidate_generator = CandidateGenerator(
            inputs.recording_paths, self._bundle, self.review_index
        )
        if self._bundle and inputs.recording_paths:
            open_graphs(self._bundle)  # so that an invalid bundle fails before the server starts
            inputs.classes.update(self._bundle.manifest.call_classes)
        self._classes = dict.fromkeys(sorted(inputs.classes))  # an ordered set
        self._projector = CallProjector(self._classifier_bundle, self._max_frequency_hz)

    def build_summary(self) -> dict[str, Any]:
        """Return the review's progress, classes, attributes and display defaults."""
        # Classes are only appended, so that each class keeps its digit key in every tab.
        self._classes = self._classes | dict.fromkeys(
            row.label for row in self.corrections.read_rows()
        )
        # This is read first, so that the counts are final whenever it is False.
        is_detecting = self.candidate_generator.is_busy
        items = [item for _, item in self._list_grid_items()]
        return {
            "name": self.name,
            "saved_in": str(self.corrections.path),
            "total": len(items),
            "decided": sum(item.correction is not None for item in items),
            "statuses": Counter(item.status for item in items),
            "classes": list(filter(None, self._classes)),
            "attributes": list(self.attributes.items()),
            "top_hz": self._max_frequency_hz,
            "first_file": self.review_index.files[0],
            "has_calls": self._has_input_calls,
            "is_proposing": is_detecting,
            "model": self._bundle and self._bundle.name,
            "problems": list(self.candidate_generator.errors_by_file.values())[:3],
        }

    @cached_property
    def display_names(self) -> dict[str, str]:
        """Each file's path relative to the common directory of all files, with forward slashes."""
        files = self.review_index.files
        # A prefix of the first and the last path in sorted order is a prefix of every path.
        directory = os.path.dirname(min(files))
        last_file = max(files)
        while directory != os.path.dirname(directory) and not last_file.startswith(
            directory + os.sep
        ):
            directory = os.path.dirname(directory)
        return {
            file: file.removeprefix(directory).replace(os.sep, "/").lstrip("/") for file in files
        }

    def list_recordings(self) -> list[tuple[str, str]]:
        """Return the path and the display name of up to `MAX_LISTED_RECORDING_COUNT` recordings."""
        return list(self.display_names.items())[:MAX_LISTED_RECORDING_COUNT]

    def describe_recording(self, file: str) -> dict[str, Any]:
        """Return the duration, the format and the display name of a recording in this review."""
        recording = Recording.from_path(self.review_index.require_file(file))
        return vars(recording) | {"name": self.display_names[file]}

    def get_candidate_state(self) -> str:
        """Return a token that changes when candidates are added, or detection starts or stops."""
        return f"{self.candidate_generator.candidate_count} {self.candidate_generator.is_busy}"

    def select_item_ids(self, filters: Mapping[str, str]) -> list[str]:
        """Return the IDs of the grid's items that pass `filters`; see `filter_and_sort_items`."""
        return filter_and_sort_items(self._list_grid_items(), self.display_names, filters)

    def serialise_items(self, items: Iterable[ReviewItem]) -> list[dict[str, Any]]:
        """Convert items to the JSON objects that the page displays."""
        return [
            vars(item.span)
            | {name: getattr(item, name) for name in SERIALISED_ITEM_FIELDS}
            | {
                "predicted": item.predicted_label,
                "id": format_item_id(item),
                "name": self.display_names[item.file],
                "similarity": None if item.status == PROPOSED_STATUS else item.rank_score,
                "attributes": {name: item.cells.get(name, "") for name in self.attributes},
            }
            for item in items
        ]

    def describe_interval(self, view: Span) -> dict[str, Any]:
        """Return the items that overlap the timeline's `view`, and its channel's checked intervals.

        This also gives `view` priority in candidate detection.
        """
        self.candidate_generator.start(view)
        start_s, end_s = view.interval
        items = [
            item
            for item in self._iter_channel_items(view)
            if item.interval[0] < end_s and (item.end_s or end_s) > start_s
        ]
        stride = len(items) // MAX_VISIBLE_CALL_COUNT + 1
        return {
            "calls": self.serialise_items(items[::stride]),
            "checked": [
                row.interval for row in self.review_index.get_checked_rows(view.file, view.channel)
            ],
        }

    def find_adjacent_item(self, span: Span, step: int) -> list[dict[str, Any]]:
        """Return the item after `span` if `step` is positive, or else the item before it.

        The result is a list of one serialised item, or is empty if the channel has no such item.
        """
        items = self._iter_channel_items(span)
        if step > 0:
            later_items = (item for item in items if item.interval > span.interval)
            return self.serialise_items(heapq.nsmallest(1, later_items, attrgetter("interval")))
        earlier_items = (item for item in items if item.interval < span.interval)
        return self.serialise_items(heapq.nlargest(1, earlier_items, attrgetter("interval")))

    def apply_edit(self, edit: ReviewEdit) -> list[CorrectionChange]:
        """Save `edit` in the corrections table, and return the changes, which undo can invert.

        Raises:
            MeercallError: `edit` is invalid, or the table cannot be written.
        """
        if edit.action == "attribute" and edit.attribute[0] not in self.attributes:
            raise MeercallError(
                f"this review has no attribute '{edit.attribute[0]}'; "
                f"its attributes are: {', '.join(self.attributes)}"
            )
        with self.corrections.hold_lock():
            return self.corrections.record(build_correction_updates(edit, self.review_index))

    def search_similar_calls(self, examples: Sequence[Span]) -> dict[str, Any]:
        """Search for calls that are similar to `examples`, and add the new hits to the review.

        Returns:
            The hits' item IDs, best first, as `ids`, and the analysed duration as `seconds`.
        """
        if not examples:
            raise MeercallError("select a call first")
        for example in examples:
            self.review_index.require_file(example.file)
        hits, analysed_seconds = find_similar_calls(
            examples, self.review_index.files, self._classifier_bundle
        )
        for file, file_hits in group_timed_spans_by_file(hits).items():
            self.review_index.add_items(file, file_hits)
        # A hit that matches an existing item resolves to that item.
        items = self.review_index.find_items(map(format_item_id, hits))
        return {"ids": list(dict.fromkeys(map(format_item_id, items))), "seconds": analysed_seconds}

    def compute_projection(self, filters: Mapping[str, str]) -> dict[str, Any]:
        """Project the items that pass `filters` onto the two-dimensional map.

        Returns:
            `points`, a list of `[id, x, y, label]`; `of`, the number of items before sampling; and
            `source`, a description of the feature vectors.
        """
        item_ids = self.select_item_ids({**filters, "order": "table"})
        points_by_id = self._projector.compute_points(item_ids)
        items = self.review_index.find_items(points_by_id)
        bundle = self._classifier_bundle
        return {
            "points": [
                [item_id, *point, item.label]
                for (item_id, point), item in zip(points_by_id.items(), items, strict=True)
            ],
            "of": len(item_ids),
            "source": f"embeddings of {bundle.name}" if bundle else "spectrograms",
        }

    def _list_grid_items(self) -> list[tuple[str, ReviewItem]]:
        """Return (ID, item) pairs. For a random sample, only its items, in the sample's order."""
        pairs = self.review_index.iter_items()
        if not self._sample_indices_by_span:
            return list(pairs)
        return sorted(
            ((item_id, item) for item_id, item in pairs if item.sample_cells),
            key=lambda pair: self._sample_indices_by_span[pair[1].original_span or pair[1].span],
        )

    def _iter_channel_items(self, span: Span) -> Iterator[ReviewItem]:
        """Iterate over the items in the file and on the channel of `span`, at any time."""
        items = self.review_index.get_file_items(span.file).values()
        return (item for item in items if item.channel in (None, span.channel))

    @property
    def _classifier_bundle(self) -> Bundle | None:
        """The bundle if it has a classifier, which embeddings require, or else None."""
        return (
            self._bundle if self._bundle and self._bundle.has_graph(CLASSIFIER_FILE_NAME) else None
        )

    @cached_property
    def _max_frequency_hz(self) -> float:
        """The Nyquist frequency of the bundle's detector, or else of the first recording."""
        if self._bundle:
            return self._bundle.manifest.detection.spectrogram.sample_rate / 2
        with suppress(FileError):
            return Recording.from_path(self.review_index.files[0]).sample_rate / 2
        return DEFAULT_MAX_FREQUENCY_HZ
