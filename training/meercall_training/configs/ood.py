"""The hyperparameters of each classifier's out-of-distribution (OOD) model."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class OodConfig:
    """The Mahalanobis distance to the nearest class mean, with a shared low-rank covariance.

    Attributes:
        max_rank: The limit on the principal components of the covariance.
        min_rows_per_component: The training calls that each component needs.
        max_covariance_rows: The limit on the calls from which the covariance is estimated.
        shrinkage: Added to the variance in every direction, in standardised units, since a small
            sample underestimates it.
        max_z_score: The limit on standardised embeddings, in standard deviations.
        threshold_quantile: The quantile of the held-out calls' distances that is the threshold.
        threshold_margin_calls: The threshold increases by this number divided by the number of
            held-out calls, since a small sample underestimates the quantile.
        default_threshold: The distance threshold if no fold could be scored.
    """

    max_rank: int = 48
    min_rows_per_component: int = 4
    max_covariance_rows: int = 4_000
    shrinkage: float = 0.02
    max_z_score: float = 20.0
    threshold_quantile: float = 0.98
    threshold_margin_calls: float = 5
    default_threshold: float = 3.0
