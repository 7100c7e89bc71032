"""Out-of-distribution (OOD) scoring by the Mahalanobis distance to the nearest class mean."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from meercall.audio.samples import FloatArray
from meercall_training.configs.ood import OodConfig

DISTANCE_BATCH_SIZE = 500  # the embeddings that are whitened at once, to limit memory


@dataclass(frozen=True)
class MahalanobisOodModel:
    """Class means with one shared covariance, which is low-rank plus isotropic (probabilistic PCA).

    The graph in `meercall_training.export.graphs` refers to the fields by name.

    Attributes:
        mean: The mean of each embedding dimension.
        inverse_scale: The reciprocal of each standard deviation, or 0 for a constant dimension.
        components: The principal axes of the within-class covariance. Shape (embedding_size, rank).
        whitening_correction: Maps the principal components to the vector whose subtraction
            reduces their variance to the isotropic variance. Shape (rank, embedding_size).
        class_centroids: The whitened class means. Shape (class_count, embedding_size).
        distance_scale: The factor that converts a Euclidean distance after whitening to the root
            mean square Mahalanobis distance per dimension. Shape (1,).
        max_z_score: The limit on standardised embeddings, in standard deviations.
    """

    mean: FloatArray
    inverse_scale: FloatArray
    components: FloatArray
    whitening_correction: FloatArray
    class_centroids: FloatArray
    distance_scale: FloatArray
    max_z_score: float

    def whiten_embeddings(self, embeddings: np.ndarray) -> np.ndarray:
        """Standardise `embeddings`, and equalise the within-class variance of all directions."""
        z_scores = ((embeddings - self.mean) * self.inverse_scale).clip(
            -self.max_z_score, self.max_z_score
        )
        return np.asarray(z_scores - z_scores @ self.components @ self.whitening_correction)

    def compute_distances(self, embeddings: np.ndarray) -> np.ndarray:
        """Return each row's distance to the nearest class mean, of shape (call_count,)."""
        batches = np.array_split(embeddings, len(embeddings) // DISTANCE_BATCH_SIZE + 1)
        nearest_distances = []
        for whitened in map(self.whiten_embeddings, batches):
            class_distances = [
                np.linalg.norm(whitened - centroid, axis=1) for centroid in self.class_centroids
            ]
            nearest_distances.append(np.min(class_distances, axis=0))
        return np.asarray(np.concatenate(nearest_distances) * self.distance_scale)


def fit_ood_model(
    embeddings: np.ndarray, labels: np.ndarray, config: OodConfig
) -> MahalanobisOodModel:
    """Estimate the class means and their shared covariance.

    Args:
        embeddings: Shape (call_count, embedding_size).
        labels: Class indices, which include every index from 0 to the maximum.
        config: The rank and regularisation of the covariance.
    """
    mean, scale = embeddings.mean(axis=0, dtype=float), embeddings.std(axis=0, dtype=float)
    inverse_scale = np.where(scale > 1e-6 * (np.abs(mean) + 1e-6), 1 / np.maximum(scale, 1e-30), 0)
    mean, inverse_scale = mean.astype(np.float32), inverse_scale.astype(np.float32)
    z_scores = ((embeddings - mean) * inverse_scale).clip(-config.max_z_score, config.max_z_score)
    centroids = np.stack(
        [z_scores[labels == label].mean(axis=0) for label in range(labels.max() + 1)]
    )

    row_stride = len(z_scores) // config.max_covariance_rows + 1
    residuals = z_scores[::row_stride] - centroids[labels[::row_stride]]
    row_count, embedding_size = residuals.shape
    rank = min(config.max_rank, embedding_size - 1, row_count // config.min_rows_per_component)
    rank = max(1, rank)
    _, singular_values, axes = randomized_svd(residuals, rank, random_state=0)
    component_variances = singular_values**2 / row_count
    unexplained_variance = np.square(residuals).sum() / row_count - component_variances.sum()
    isotropic_variance = max(unexplained_variance, 0) / max(embedding_size - rank, 1)

    target_variance = isotropic_variance + config.shrinkage
    component_gains = np.sqrt(
        target_variance / (np.maximum(component_variances, isotropic_variance) + config.shrinkage)
    )
    whitening_correction = (1 - component_gains)[:, None] * axes
    whitened_centroids = centroids - centroids @ axes.T @ whitening_correction
    return MahalanobisOodModel(
        mean=mean,
        inverse_scale=inverse_scale,
        components=np.ascontiguousarray(axes.T, np.float32),
        whitening_correction=np.ascontiguousarray(whitening_correction, np.float32),
        class_centroids=np.ascontiguousarray(whitened_centroids, np.float32),
        distance_scale=np.array([1 / np.sqrt(target_variance * embedding_size)], np.float32),
        max_z_score=config.max_z_score,
    )
