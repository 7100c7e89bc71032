"""The hyperparameters of the classifiers that are fitted to feature vectors."""

from dataclasses import dataclass

# A kernel matrix grows with the square of the row count. The limit is above the 6,428 calls of the
# paper's Set B.
MAX_TRAINING_ROWS = 7_000


@dataclass(frozen=True, kw_only=True)
class SvmConfig:
    """The paper's support vector machine and its grid search.

    Attributes:
        c_values: The candidates for the penalty C, in ascending order.
        gamma_values: The candidates for the kernel coefficient, on standardised features.
        kernels: The candidate kernels, by their names in libsvm.
        inner_fold_count: The number of cross-validation folds in the grid search.
        max_training_rows: The limit on training calls. The largest classes are subsampled.
        max_iterations_per_row: The solver's iteration limit for each training call. Without it,
            libsvm can take hours, as with a linear kernel and C=100 on overlapping classes.
        min_iteration_limit: The lower bound of the total iteration limit.
        max_z_score: The limit on standardised features at prediction, in standard deviations. It
            keeps a nearly constant feature from overflowing the kernel.
    """

    c_values: tuple[float, ...] = (0.1, 1, 10, 100)
    gamma_values: tuple[float, ...] = (0.001, 0.01, 0.1, 1)
    kernels: tuple[str, ...] = ("linear", "rbf", "poly", "sigmoid")
    inner_fold_count: int = 5
    max_training_rows: int = MAX_TRAINING_ROWS
    max_iterations_per_row: int = 50
    min_iteration_limit: int = 100_000
    max_z_score: float = 100.0


@dataclass(frozen=True, kw_only=True)
class KernelRidgeConfig:
    """Kernel ridge regression with an RBF kernel, on principal components.

    Attributes:
        component_count: The number of principal components. It limits the size of the graph.
        svd_iteration_count: The power iterations of the randomised SVD.
        gamma: The kernel coefficient, for features whose variances sum to 1.
        alpha: The L2 penalty, relative to the kernel's diagonal.
        class_weight_exponent: The exponent on the balanced class weight that scales each target.
            It compensates for the smaller region that a rare class covers.
        scale_offset: Added to each feature's standard deviation, as a fraction of their mean, so
            that the rounding errors of a nearly constant feature are not amplified.
        max_z_score: The limit on standardised features, in standard deviations.
        max_training_rows: The limit on training calls. The largest classes are subsampled.
    """

    component_count: int = 256
    svd_iteration_count: int = 2
    gamma: float = 0.35
    alpha: float = 0.06
    class_weight_exponent: float = 0.3
    scale_offset: float = 0.02
    max_z_score: float = 8.0
    max_training_rows: int = MAX_TRAINING_ROWS


@dataclass(frozen=True, kw_only=True)
class LinearProbeConfig:
    """Ridge regression on an encoder's embeddings, with balanced class weights.

    Attributes:
        alpha_per_feature: The L2 penalty divided by the number of features. UAR changes little
            within a factor of ten, so there is no search.
        max_z_score: The limit on standardised features, in standard deviations.
        max_training_rows: The limit on training calls. The largest classes are subsampled.
    """

    alpha_per_feature: float = 0.5
    max_z_score: float = 8.0
    max_training_rows: int = MAX_TRAINING_ROWS
