"""The paper's grid search, which reuses one Gram matrix for every kernel and inner fold."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.svm import SVC

from meercall_training.configs.classifiers import SvmConfig

type TrainTestIndices = tuple[np.ndarray, np.ndarray]

# Much lower exponents give denormal numbers, which make `exp` and libsvm very slow.
MIN_RBF_EXPONENT = -80.0


class SvmHyperparameters(NamedTuple):
    """One grid point, with the parameter names of `sklearn.svm.SVC`."""

    C: float
    gamma: float
    kernel: str


def compute_kernel_matrix(
    kernel: str,
    gamma: float,
    gram_matrix: np.ndarray,
    row_squared_norms: np.ndarray,
    column_squared_norms: np.ndarray,
) -> np.ndarray:
    """Compute one of libsvm's kernels, with `degree=3` and `coef0=0`, from dot products.

    Args:
        kernel: `linear`, `poly`, `sigmoid` or `rbf`.
        gamma: The kernel coefficient.
        gram_matrix: The dot products of two sets of vectors. Shape (row_count, column_count).
        row_squared_norms: Shape (row_count,).
        column_squared_norms: Shape (column_count,).
    """
    if kernel == "linear":
        return gram_matrix
    kernel_matrix = gram_matrix * gamma
    if kernel == "poly":
        kernel_matrix *= np.square(kernel_matrix)
    elif kernel == "sigmoid":
        np.tanh(kernel_matrix, out=kernel_matrix)
    else:
        kernel_matrix *= 2
        kernel_matrix -= gamma * row_squared_norms[:, None]
        kernel_matrix -= gamma * column_squared_norms
        np.clip(kernel_matrix, MIN_RBF_EXPONENT, 0, out=kernel_matrix)
        np.exp(kernel_matrix, out=kernel_matrix)
    return kernel_matrix


def fit_svc(kernel_matrix: np.ndarray, labels: np.ndarray, c: float, config: SvmConfig) -> SVC:
    """Fit libsvm with the penalty `c` to a precomputed kernel, within an iteration limit."""
    max_iterations = max(config.min_iteration_limit, config.max_iterations_per_row * len(labels))
    svc = SVC(C=c, kernel="precomputed", max_iter=max_iterations, decision_function_shape="ovo")
    with (
        config_context(assume_finite=True, skip_parameter_validation=True),
        warnings.catch_warnings(action="ignore"),
    ):
        return svc.fit(kernel_matrix, labels)


def run_grid_search(
    gram_matrix: np.ndarray,
    labels: np.ndarray,
    splits: Sequence[TrainTestIndices],
    config: SvmConfig,
) -> dict[SvmHyperparameters, float]:
    """Return each grid point's mean UAR over `splits`, or 0 if there are no splits.

    The keys are in the order in which `GridSearchCV` breaks ties.
    """
    squared_norms = gram_matrix.diagonal()
    grid = itertools.product(config.c_values, config.gamma_values, config.kernels)
    fold_uars: dict[SvmHyperparameters, list[float]] = {
        SvmHyperparameters(*values): [] for values in grid
    }
    for train_rows, test_rows in splits:
        train_gram = gram_matrix[np.ix_(train_rows, train_rows)]
        test_gram = gram_matrix[np.ix_(test_rows, train_rows)]
        train_norms, test_norms = squared_norms[train_rows], squared_norms[test_rows]
        train_labels, test_labels = labels[train_rows], labels[test_rows]
        for kernel, gamma in itertools.product(config.kernels, config.gamma_values):
            # The linear kernel ignores gamma, so the scores for the first gamma are reused.
            if kernel != "linear" or gamma == config.gamma_values[0]:
                train_kernel = compute_kernel_matrix(
                    kernel, gamma, train_gram, train_norms, train_norms
                )
                test_kernel = compute_kernel_matrix(
                    kernel, gamma, test_gram, test_norms, train_norms
                )
                uars = list(
                    _score_c_values(train_kernel, train_labels, test_kernel, test_labels, config)
                )
                del train_kernel, test_kernel
            for c, uar in zip(config.c_values, uars, strict=True):
                fold_uars[SvmHyperparameters(c, gamma, kernel)].append(uar)
    return {
        hyperparameters: float(np.mean(values or [0]))
        for hyperparameters, values in fold_uars.items()
    }


def _score_c_values(
    train_kernel: np.ndarray,
    train_labels: np.ndarray,
    test_kernel: np.ndarray,
    test_labels: np.ndarray,
    config: SvmConfig,
) -> Iterator[float]:
    """Yield the test UAR for each of `config.c_values`."""
    class_sizes = np.bincount(test_labels)
    is_present = class_sizes > 0
    needs_refit = True
    for c in config.c_values:
        if needs_refit:
            svc = fit_svc(train_kernel, train_labels, c, config)
            with config_context(assume_finite=True):
                correct_counts = np.bincount(test_labels, svc.predict(test_kernel) == test_labels)
            uar = float(np.mean(correct_counts[is_present] / class_sizes[is_present]))
            # If no dual coefficient reaches the bound C, a larger C has the same solution.
            needs_refit = np.abs(svc.dual_coef_).max(initial=0) >= c
        yield uar
