"""Writing results as a table, to a file or to standard output."""

import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, TextIO

import msgspec
import numpy as np

from meercall.results.embeddings import get_embedding, stack_embeddings
from meercall.results.types import RESULT_COLUMNS, Result
from meercall.storage.table_writer import format_csv_rows, write_rows

_get_cells_after_file = attrgetter(*RESULT_COLUMNS[1:])


class TableDestination(NamedTuple):
    """The output of a results table.

    Attributes:
        file: The path to write. None for standard output.
        base_directory: The directory to prepend to relative audio paths. Empty if they are
            already relative to the table's directory.
    """

    file: Path | None = None
    base_directory: str = ""

    @contextmanager
    def open_text(self) -> Iterator[TextIO]:
        if self.file is None:
            yield sys.stdout
        else:
            with self.file.open(
                "w", encoding="utf-8", errors="backslashreplace", newline=""
            ) as stream:
                yield stream


def write_results(
    destination: TableDestination,
    results: Iterable[Result],
    classes: Sequence[str],
    extra_columns: Sequence[str] = (),
) -> None:
    """Write CSV with `RESULT_COLUMNS`, a `p_<class>` column per class, and `extra_columns`.

    Each of `extra_columns` is a field of the results, or a key of their `attributes`.
    """
    columns = [*(f"p_{label}" for label in classes), *extra_columns]
    with _open_table(destination, columns, results) as (stream, results_with_cells):
        rows = (
            [
                *common_cells,
                *map(result.probabilities.get, classes),
                *_get_extra_cells(result, extra_columns),
            ]
            for result, common_cells in results_with_cells
        )
        write_rows(stream, rows)


def _get_extra_cells(result: Result, columns: Sequence[str]) -> Iterable[object]:
    values = vars(result) | result.attributes if result.attributes else vars(result)
    return map(values.get, columns)


def write_embeddings(
    destination: TableDestination, results: Iterable[Result], dimension: int
) -> None:
    """Write a `.npy` matrix, or else CSV with `RESULT_COLUMNS` and the columns `e_<index>`."""
    if destination.file and destination.file.suffix == ".npy":
        np.save(destination.file, stack_embeddings(results, dimension))
        return
    columns = [f"e_{index}" for index in range(dimension)]
    with _open_table(destination, columns, results) as (stream, results_with_cells):
        for result, common_cells in results_with_cells:
            embedding = get_embedding(result) or []
            # msgspec formats floats ten times faster than the csv module.
            embedding_text = msgspec.json.encode(embedding)[1:-1].decode() or "," * (dimension - 1)
            stream.write(f"{format_csv_rows([common_cells])[:-1]},{embedding_text}\n")


@contextmanager
def _open_table(
    destination: TableDestination, columns: list[str], results: Iterable[Result]
) -> Iterator[tuple[TextIO, Iterator[tuple[Result, list[object]]]]]:
    """Open `destination`, and write a header of `RESULT_COLUMNS` followed by `columns`.

    Yields:
        The stream, and an iterator over each result with its cells for `RESULT_COLUMNS`.
    """
    base_directory = destination.base_directory
    results_with_cells = (
        (result, [os.path.join(base_directory, result.file), *_get_cells_after_file(result)])
        for result in results
    )
    # The first result is computed before the header, so a job that cannot start writes nothing.
    prefetched = list(itertools.islice(results_with_cells, 1))
    with destination.open_text() as stream:
        write_rows(stream, [[*RESULT_COLUMNS, *columns]])
        yield stream, itertools.chain(prefetched, results_with_cells)
