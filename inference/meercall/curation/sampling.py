"""Random samples of `ok` detections, from which `summarise` estimates each class's precision."""

import itertools
import os
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from meercall.annotations.formats.corrections import SAMPLE_COLUMN, SAMPLE_WEIGHT_COLUMN
from meercall.curation.items import ReviewItem, parse_finite_float, parse_review_items
from meercall.errors import FileError, MeercallError
from meercall.storage.table_reader import DelimitedRow, stream_table
from meercall.storage.text import clean_cell

REQUIRED_COLUMNS = ("file", "label", "status", "confidence", "model")


def draw_sample(
    table_paths: Sequence[str], sample_size: int, seed: int, attribute_names: list[str]
) -> list[ReviewItem]:
    """Draw a sample of the detections whose status is `ok`, stratified by class.

    Each class gets an equal quota, and the unused quota of a rare class goes to the larger classes.
    Within a class, systematic sampling in order of confidence covers the whole range of confidence,
    and gives every detection the same inclusion probability.

    Args:
        table_paths: Tables of results.
        sample_size: The maximum number of detections to draw.
        seed: The random seed.
        attribute_names: The extra columns to copy into each item's `cells`.

    Returns:
        The items in random order, so that a review that stops early is still a random sample. The
        sampling weight in `sample_cells` is the inverse of the inclusion probability.

    Raises:
        MeercallError: A table or a sampled row is invalid, or no detection has the status `ok`.
    """
    table_paths = list(dict.fromkeys(map(os.path.abspath, table_paths)))
    rng = np.random.default_rng(seed)
    strata_smallest_first = sorted(
        _read_strata(table_paths).items(), key=lambda pair: (len(pair[1]), pair[0])
    )
    weights_by_row_index: dict[int, float] = {}
    for stratum_index, (_, stratum) in enumerate(strata_smallest_first):
        row_indices, confidences = np.reshape(stratum, (-1, 2)).T
        population_size = len(row_indices)
        remaining_size = sample_size - len(weights_by_row_index)
        remaining_stratum_count = len(strata_smallest_first) - stratum_index
        quota = -(-remaining_size // remaining_stratum_count)  # ceiling division
        if draw_count := min(population_size, quota):
            ranks = (np.arange(draw_count) + rng.random()) * population_size / draw_count
            # The random key breaks ties between equal confidences.
            confidence_order = np.lexsort([rng.random(population_size), confidences])
            sampled_row_indices = row_indices[confidence_order[ranks.astype(int)]]
            weights_by_row_index |= dict.fromkeys(
                sampled_row_indices.astype(int).tolist(), population_size / draw_count
            )
    if not weights_by_row_index:
        raise MeercallError(
            f"{', '.join(table_paths)}: --sample needs detections whose status is 'ok', "
            "but there are none"
        )
    items = list(_read_sampled_items(table_paths, weights_by_row_index, attribute_names))
    return [items[index] for index in rng.permutation(len(items))]


def _read_strata(table_paths: Sequence[str]) -> dict[str, array[float]]:
    """Return each class's `ok` detections, as a flat array of (row index, confidence) pairs.

    Row indices continue from one table to the next.
    """
    strata: dict[str, array[float]] = defaultdict(lambda: array("d"))
    row_indices = itertools.count()
    for path in table_paths:
        with stream_table(path, *REQUIRED_COLUMNS) as (table, rows):
            label_index, status_index, confidence_index = (
                table.columns.index(name) for name in ("label", "status", "confidence")
            )
            max_column_index = max(label_index, status_index, confidence_index)
            for row, row_index in zip(rows, row_indices, strict=False):
                if len(row) > max_column_index and row[status_index].strip() == "ok":
                    confidence = parse_finite_float(row[confidence_index]) or 0
                    strata[row[label_index]].extend((row_index, confidence))
    return strata


def _read_sampled_items(
    table_paths: Sequence[str], weights_by_row_index: dict[int, float], attribute_names: list[str]
) -> Iterator[ReviewItem]:
    """Read the tables again, and yield an item for each sampled row, in table order."""
    row_indices = itertools.count()
    for path in table_paths:
        with stream_table(path, *REQUIRED_COLUMNS) as (table, rows):
            sampled_rows = [
                (row_index, cells)
                for cells, row_index in zip(rows, row_indices, strict=False)
                if row_index in weights_by_row_index
            ]
        for row_index, cells in sampled_rows:
            cells_by_column = dict(zip(table.columns, map(clean_cell, cells), strict=False))
            row = DelimitedRow(path, row_index + 2, cells_by_column)
            for item_or_error in parse_review_items(table, [row], attribute_names):
                if isinstance(item_or_error, FileError):
                    raise item_or_error
                sample_cells = {
                    SAMPLE_COLUMN: row["model"],
                    SAMPLE_WEIGHT_COLUMN: f"{weights_by_row_index[row_index]:.6g}",
                }
                yield replace(item_or_error, sample_cells=sample_cells)
