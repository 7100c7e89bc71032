"""Collecting the feature vectors of results."""

from collections.abc import Iterable

import numpy as np

from meercall.audio.samples import FloatArray
from meercall.results.types import EmbeddingResult, Result


def get_embedding(result: Result) -> list[float] | None:
    """Return the feature vector of `result`, or None if it has none, as after an error."""
    return result.embedding if isinstance(result, EmbeddingResult) else None


def stack_embeddings(results: Iterable[Result], dimension: int) -> FloatArray:
    """Return a matrix of shape (result_count, dimension), with NaN rows for missing vectors."""
    embeddings = map(get_embedding, results)
    rows = (np.full(dimension, np.nan) if row is None else row for row in embeddings)
    return np.fromiter(rows, np.dtype((np.float32, dimension)))
