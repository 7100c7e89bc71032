"""Reranking of the best hits by PCA whitening and pseudo-relevance feedback."""

import numpy as np

# Whitening attenuates the components whose variance exceeds this multiple of the mean variance.
WHITENING_REGULARISER = 6
CORRELATION_SCORE_WEIGHT = 0.5  # of the first pass's score, in the initial score
QUERY_SCORE_WEIGHT = 0.3  # of the initial score, in each round of feedback
# The number of top hits that each round treats as positives. They supplement the examples, which
# may be faint or atypical.
PSEUDO_POSITIVE_COUNTS = (3, 6, 9, 12)


def rerank_hits(
    hit_embeddings: np.ndarray, query_embeddings: np.ndarray, correlation_scores: np.ndarray
) -> np.ndarray:
    """Return hit indices in descending order of relevance.

    Whitening emphasises the features in which the hits differ from one another. With too few hits
    for feedback, the order is that of `correlation_scores`.

    Args:
        hit_embeddings: Shape (hit_count, dimension).
        query_embeddings: Shape (example_count, dimension).
        correlation_scores: The template-matching score of each hit.
    """
    hit_count = len(hit_embeddings)
    if hit_count < 4 * PSEUDO_POSITIVE_COUNTS[-1]:
        return np.argsort(-correlation_scores, kind="stable")
    centred = np.vstack([hit_embeddings, query_embeddings]) - hit_embeddings.mean(axis=0)
    # PCA by the Gram matrix: the rows of its eigenvectors are the fully whitened embeddings.
    variances, eigenvectors = np.linalg.eigh(centred @ centred.T)
    variances = variances.clip(1e-12)
    scales = np.sqrt(variances / (variances + WHITENING_REGULARISER * variances.mean()))
    whitened = eigenvectors * scales
    whitened /= np.linalg.norm(whitened, axis=1, keepdims=True) + 1e-12
    hit_vectors, query_vectors = whitened[:hit_count], whitened[hit_count:]
    query_scores = _compute_z_scores(hit_vectors @ query_vectors.mean(axis=0))
    initial_scores = query_scores + CORRELATION_SCORE_WEIGHT * _compute_z_scores(correlation_scores)
    scores = initial_scores
    for positive_count in PSEUDO_POSITIVE_COUNTS:
        top_indices = np.argsort(-scores)[:positive_count]
        positives = np.vstack([hit_vectors[top_indices], query_vectors[1:]])
        feedback_scores = _compute_z_scores(hit_vectors @ positives.mean(axis=0))
        scores = feedback_scores + QUERY_SCORE_WEIGHT * initial_scores
    return np.argsort(-scores, kind="stable")


def _compute_z_scores(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() + 1e-12)
