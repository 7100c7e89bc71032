"""Projection of calls onto a two-dimensional map, in which similar calls are close together."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from meercall.bundle.directory import Bundle
from meercall.curation.items import parse_item_id
from meercall.curation.media import SpectrogramViewport, render_spectrogram
from meercall.errors import FileError
from meercall.jobs.inputs import Segment
from meercall.jobs.runner import run_job
from meercall.jobs.workers import WorkerPool
from meercall.results.embeddings import get_embedding
from meercall.scoring.scorer import Scorer
from meercall.span import Span

MAX_POINT_COUNT = 2_000
NEIGHBOUR_COUNT = 10
ITERATION_COUNT = 250
PCA_COMPONENT_COUNT = 30
# The size of the spectrogram patch that replaces the embedding when there is no bundle.
PATCH_ROW_COUNT = 32
PATCH_COLUMN_COUNT = 12


@dataclass
class CallProjector:
    """A projector of review items, which caches each item's feature vector.

    Attributes:
        bundle: The bundle that computes embeddings. None means spectrogram patches.
        max_frequency_hz: The upper limit of the spectrogram patches.
    """

    bundle: Bundle | None
    max_frequency_hz: float
    _vectors_by_id: dict[str, list[float] | None] = field(default_factory=dict)

    def compute_points(self, item_ids: Sequence[str]) -> dict[str, list[float]]:
        """Return `[x, y]`, each from 0 to 1, by item ID.

        At most `MAX_POINT_COUNT` items are sampled, with a fixed seed. Items that have no feature
        vector, such as those with unreadable audio, are omitted.
        """
        permutation = np.random.default_rng(0).permutation(len(item_ids))
        sampled_ids = [item_ids[i] for i in sorted(permutation[:MAX_POINT_COUNT].tolist())]
        cache = self._vectors_by_id
        uncached_ids = [item_id for item_id in sampled_ids if item_id not in cache]
        vectors = _compute_feature_vectors(
            list(map(parse_item_id, uncached_ids)), self.bundle, self.max_frequency_hz
        )
        cache.update(zip(uncached_ids, vectors, strict=True))
        projected_ids = [item_id for item_id in sampled_ids if cache[item_id] is not None]
        if not projected_ids:
            return {}
        points = project_vectors(np.array([cache[item_id] for item_id in projected_ids]))
        return dict(zip(projected_ids, points.round(4).tolist(), strict=True))


def _compute_feature_vectors(
    spans: Sequence[Span], bundle: Bundle | None, max_frequency_hz: float
) -> list[list[float] | None]:
    """Return each span's embedding, or its spectrogram patch if there is no bundle."""
    if bundle is None:
        return [_compute_spectrogram_patch(span, max_frequency_hz) for span in spans]
    with WorkerPool() as workers:
        job_results = run_job(
            Scorer(bundle, has_embeddings=True), map(Segment.from_span, spans), workers
        )
        return [get_embedding(result) for _, (result,) in job_results]


def _compute_spectrogram_patch(span: Span, max_frequency_hz: float) -> list[float] | None:
    """Return a flattened, L2-normalised, low-resolution spectrogram, or None if reading fails.

    Each row's noise floor (its 10th percentile) is subtracted, so that points cluster by call and
    not by background noise.
    """
    viewport = SpectrogramViewport(
        low_hz=0, high_hz=max_frequency_hz, width=4 * PATCH_COLUMN_COUNT, height=3 * PATCH_ROW_COUNT
    )
    try:
        pixels = render_spectrogram(span, viewport, is_tile=True).pixels
    except FileError:
        return None
    patch = pixels.reshape(PATCH_ROW_COUNT, 3, PATCH_COLUMN_COUNT, 4).mean(axis=(1, 3))
    denoised_patch = patch - np.quantile(patch, 0.1, axis=1, keepdims=True)
    return list(denoised_patch.ravel() / (np.linalg.norm(denoised_patch) + 1e-9))


def project_vectors(vectors: np.ndarray) -> np.ndarray:
    """Embed vectors in two dimensions with a simplified UMAP.

    The layout starts from the first two principal components. In each iteration, nearest
    neighbours attract each other and randomly drawn points repel (negative sampling). The UMAP
    libraries are too large for the base install.

    Args:
        vectors: Shape (point_count, dimension).

    Returns:
        Shape (point_count, 2), with each axis scaled to the range 0 to 1.
    """
    point_count = len(vectors)
    features = (vectors - vectors.mean(axis=0)) / (vectors.std(axis=0) + 1e-9)
    rng = np.random.default_rng(0)
    if features.shape[1] > 512:
        # A Gaussian random projection approximately preserves distances, and makes the SVD fast.
        features = features @ rng.normal(size=(features.shape[1], 256))
    principal_axes = np.linalg.svd(features, full_matrices=False)[2][:PCA_COMPONENT_COUNT]
    features = features @ principal_axes.T
    # The padding supplies a second coordinate if there is only one component.
    points = np.pad(features, ((0, 0), (0, 1)))[:, :2] / (features[:, 0].std() + 1e-9) * 3
    if point_count > 2 * NEIGHBOUR_COUNT:
        # Squared Euclidean distances, less a constant in each row that does not affect the order.
        relative_distances = np.square(features).sum(axis=1) - 2 * features @ features.T
        neighbour_indices = np.argsort(relative_distances, axis=1)[:, 1 : NEIGHBOUR_COUNT + 1]
        for learning_rate in np.linspace(0.3, 0, ITERATION_COUNT):
            attraction = points[neighbour_indices] - points[:, None]
            attraction /= 1 + np.square(attraction).sum(axis=2, keepdims=True)
            negative_indices = rng.integers(point_count, size=(point_count, 2 * NEIGHBOUR_COUNT))
            offsets = points[:, None] - points[negative_indices]
            squared_distances = np.square(offsets).sum(axis=2, keepdims=True)
            repulsion = (offsets / (squared_distances + 0.01) / (1 + squared_distances)).clip(-2, 2)
            points += learning_rate * (attraction.sum(axis=1) + repulsion.sum(axis=1))
            np.add.at(points, neighbour_indices, -learning_rate * attraction)
    return np.asarray((points - points.min(axis=0)) / (np.ptp(points, axis=0) + 1e-9))
