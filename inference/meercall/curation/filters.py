"""Filtering and sorting of the items in the review page's grid."""

import os
from collections.abc import Mapping

from meercall.audio.clip_names import CLIP_NAME_SEPARATOR
from meercall.audio.files import normalise_file_name
from meercall.curation.items import ReviewItem

# The values of the `status` filter that test an item's decision instead of its status.
DECISION_FILTERS = {
    "undecided": lambda item: not item.correction,
    "decided": lambda item: item.correction,
    "not_a_call": lambda item: item.decision == "not_a_call",
}


def filter_and_sort_items(
    id_item_pairs: list[tuple[str, ReviewItem]],
    display_names: Mapping[str, str],
    filters: Mapping[str, str],
) -> list[str]:
    """Return the IDs of the items that pass `filters`, in the requested order.

    Args:
        id_item_pairs: Each item with its ID, in table order.
        display_names: The display name of each file.
        filters: Any of `label`, `status`, `recording` and `order`. An empty value passes every
            item. Items are sorted by review priority unless `order` is `table`.
    """
    pairs = id_item_pairs
    if label := filters.get("label"):
        pairs = [pair for pair in pairs if pair[1].label == label]
    if status := filters.get("status"):
        matches_status = DECISION_FILTERS.get(status, lambda item: item.status == status)
        pairs = [pair for pair in pairs if matches_status(pair[1])]
    if query := filters.get("recording", "").strip():
        files = {file for file, name in display_names.items() if _matches_recording(name, query)}
        pairs = [pair for pair in pairs if pair[1].file in files]
    if filters.get("order") != "table":
        pairs = sorted(pairs, key=lambda pair: pair[1].compute_sort_key())
    return [item_id for item_id, _ in pairs]


def _matches_recording(display_name: str, query: str) -> bool:
    """Return whether `query` equals one or more consecutive path components of `display_name`.

    The extension is optional. A clip also matches the recording that it was cut from.
    """
    aliases = (
        display_name,
        os.path.splitext(display_name)[0],
        display_name.partition(CLIP_NAME_SEPARATOR)[0],
    )
    components = query.replace("\\", "/").strip("/")
    return any(
        normalise_file_name(f"/{components}/") in normalise_file_name(f"/{alias}/")
        for alias in aliases
    )
