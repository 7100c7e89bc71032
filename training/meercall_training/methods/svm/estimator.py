"""A one-vs-one SVM with a grid search and temperature scaling, as a scikit-learn transformer."""

import itertools
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.svm import SVC

from meercall_training.configs.classifiers import SvmConfig
from meercall_training.methods.svm.search import (
    SvmHyperparameters,
    TrainTestIndices,
    compute_kernel_matrix,
    fit_svc,
    run_grid_search,
)
from meercall_training.methods.temperature import fit_inverse_temperature

TRANSFORM_BATCH_SIZE = 1_000  # the rows of the kernel matrix that are in memory at once


class GridSearchSvm(TransformerMixin, BaseEstimator):
    """A transformer from standardised features to class logits.

    A class's logit is its smallest one-vs-one margin, scaled by the inverse temperature. A class
    that wins against every other has the only positive logit, and is also libsvm's prediction.

    Attributes:
        grid_scores_: The mean inner-fold UAR of each grid point.
        hyperparameters_: The selected grid point.
        class_count_: The number of classes.
        support_vectors_: Shape (support_vector_count, feature_count).
        weights_: The scaled dual coefficients. Shape (support_vector_count, pair_count).
        bias_: The scaled intercepts. Shape (pair_count,).
    """

    def __init__(self, config: SvmConfig) -> None:
        self.config = config

    def fit(
        self, features: np.ndarray, labels: np.ndarray, inner_splits: list[TrainTestIndices]
    ) -> Self:
        """Select the grid point with the highest UAR on `inner_splits`, and fit with it."""
        float64_features = features.astype(np.float64)
        gram_matrix = float64_features @ float64_features.T
        del float64_features
        usable_splits = [
            (train_rows, test_rows)
            for train_rows, test_rows in inner_splits
            if len(set(labels[train_rows])) > 1
        ]
        self.grid_scores_ = run_grid_search(gram_matrix, labels, usable_splits, self.config)
        best_hyperparameters = max(self.grid_scores_, key=self.grid_scores_.__getitem__)
        return self.fit_with_hyperparameters(
            features, gram_matrix, labels, usable_splits, best_hyperparameters
        )

    def fit_with_hyperparameters(
        self,
        features: np.ndarray,
        gram_matrix: np.ndarray,
        labels: np.ndarray,
        inner_splits: list[TrainTestIndices],
        hyperparameters: SvmHyperparameters,
    ) -> Self:
        """Fit the SVM to all rows, and its temperature to the out-of-fold logits.

        Args:
            features: Shape (row_count, feature_count).
            gram_matrix: `features @ features.T`, in float64.
            labels: Class indices, which include every index from 0 to the maximum.
            inner_splits: The folds for the out-of-fold logits.
            hyperparameters: The kernel and its parameters.
        """
        c, gamma, kernel = hyperparameters
        squared_norms = gram_matrix.diagonal()
        kernel_matrix = compute_kernel_matrix(
            kernel, gamma, gram_matrix, squared_norms, squared_norms
        )
        out_of_fold_logits = np.full((len(labels), labels.max() + 1), -np.inf)
        for train_rows, test_rows in inner_splits:
            svc = fit_svc(
                kernel_matrix[np.ix_(train_rows, train_rows)], labels[train_rows], c, self.config
            )
            weights, bias = _extract_pairwise_coefficients(svc)
            margins = kernel_matrix[np.ix_(test_rows, train_rows[svc.support_])] @ weights + bias
            fold_logits = compute_class_logits(margins, len(svc.classes_))
            out_of_fold_logits[np.ix_(test_rows, svc.classes_)] = fold_logits
        svc = fit_svc(kernel_matrix, labels, c, self.config)
        inverse_temperature = fit_inverse_temperature(out_of_fold_logits, labels)
        weights, bias = _extract_pairwise_coefficients(svc)
        self.hyperparameters_ = hyperparameters
        self.class_count_ = len(svc.classes_)
        self.support_vectors_ = features[svc.support_]
        self.weights_ = weights * inverse_temperature
        self.bias_ = bias * inverse_temperature
        return self

    def transform(self, features: np.ndarray) -> np.ndarray:
        """Return logits of shape (row_count, class_count)."""
        support_vectors = self.support_vectors_.astype(np.float64)
        support_squared_norms = np.einsum("ij,ij->i", support_vectors, support_vectors)
        max_z_score = self.config.max_z_score
        logits = []
        for start in range(0, len(features), TRANSFORM_BATCH_SIZE):
            batch = features[start : start + TRANSFORM_BATCH_SIZE]
            batch = batch.clip(-max_z_score, max_z_score).astype(float)
            kernel_matrix = compute_kernel_matrix(
                self.hyperparameters_.kernel,
                self.hyperparameters_.gamma,
                batch @ support_vectors.T,
                np.square(batch).sum(axis=1),
                support_squared_norms,
            )
            margins = kernel_matrix @ self.weights_ + self.bias_
            logits.append(compute_class_logits(margins, self.class_count_))
        return np.concatenate(logits)


def index_class_pairs(class_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Locate each class in libsvm's order of one-vs-one pairs.

    Returns:
        The indices of the pairs that contain each class, and the sign of the class in each of
        those pairs: 1 if it is the first and -1 if it is the second. Both arrays have the shape
        (class_count, class_count - 1).
    """
    pairs = np.array(list(itertools.combinations(range(class_count), 2)))
    pair_indices = np.array(
        [np.flatnonzero((pairs == label).any(axis=1)) for label in range(class_count)]
    )
    is_first = pairs[pair_indices, 0] == np.arange(class_count)[:, None]
    return pair_indices, np.where(is_first, 1.0, -1.0)


def compute_class_logits(margins: np.ndarray, class_count: int) -> np.ndarray:
    """Reduce one-vs-one margins, of shape (row_count, pair_count), to each class's smallest."""
    pair_indices, signs = index_class_pairs(class_count)
    return np.asarray((margins[:, pair_indices] * signs).min(axis=2))


def _extract_pairwise_coefficients(svc: SVC) -> tuple[np.ndarray, np.ndarray]:
    """Unpack libsvm's coefficients, so that a positive margin favours the first class of a pair.

    Returns:
        Weights of shape (support_vector_count, pair_count), and biases of shape (pair_count,).
    """
    class_starts = np.cumsum([0, *svc.n_support_])
    pairs = list(itertools.combinations(range(len(svc.classes_)), 2))
    weights = np.zeros((class_starts[-1], len(pairs)))
    for pair_index, (first_class, second_class) in enumerate(pairs):
        for label, dual_row in ((first_class, second_class - 1), (second_class, first_class)):
            support_rows = slice(class_starts[label], class_starts[label + 1])
            weights[support_rows, pair_index] = svc.dual_coef_[dual_row, support_rows]
    sign = -1 if len(pairs) == 1 else 1  # scikit-learn flips libsvm's sign for two classes.
    return sign * weights, sign * svc.intercept_
