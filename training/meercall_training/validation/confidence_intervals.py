"""Confidence intervals and tests for UAR that allow for correlation within groups of calls.

In every function, `labels`, the predictions and `groups` have one element for each call.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

TAIL_PROBABILITY = 0.025  # on each side of a 95% interval
# One-sided levels of the tests against chance. The test over groups has the higher level, since it
# has little power when there are few groups.
CALL_SIGNIFICANCE_LEVEL = 0.01
GROUP_SIGNIFICANCE_LEVEL = 0.025
# A sample of groups that all score well can miss a rare group that does not, so each group counts
# as at most this many independent calls.
MAX_EFFECTIVE_CALLS_PER_GROUP = 10
MIN_JACKKNIFE_GROUP_COUNT = 5  # with fewer effective groups, the test over groups is skipped


class JackknifeEstimate(NamedTuple):
    """A macro average over classes, with its leave-one-group-out jackknife variance.

    Attributes:
        mean: The mean over classes of each class's mean value.
        variance: The jackknife variance of `mean`.
        effective_group_count: Kish's effective sample size of the groups' weights in `mean`.
        effective_call_count: Kish's effective sample size of the calls' weights in `mean`.
    """

    mean: float
    variance: float
    effective_group_count: float
    effective_call_count: float

    @property
    def variance_inflation(self) -> float:
        """The small-sample factor on the variance: the squared ratio of t to normal quantiles."""
        degrees_of_freedom = max(self.effective_group_count - 1, 1)
        t_quantile = stats.t.isf(TAIL_PROBABILITY, degrees_of_freedom)
        return float(t_quantile / stats.norm.isf(TAIL_PROBABILITY)) ** 2


def compute_uar_interval(
    labels: np.ndarray, predictions: np.ndarray, groups: np.ndarray
) -> tuple[float, float]:
    """Return the 95% Clopper-Pearson interval of UAR, at the effective sample size.

    The effective sample size comes from the jackknife variance over groups, as in the Korn-Graubard
    interval for clustered samples.
    """
    estimate = _compute_jackknife(labels, labels == predictions, groups)
    uar = estimate.mean
    sample_size = min(
        estimate.effective_call_count,
        MAX_EFFECTIVE_CALLS_PER_GROUP * estimate.effective_group_count,
    )
    if estimate.variance > 1e-12:
        inflated_variance = estimate.variance * estimate.variance_inflation
        sample_size = min(sample_size, uar * (1 - uar) / inflated_variance)
    successes, failures = uar * sample_size, (1 - uar) * sample_size
    low = stats.beta.ppf(TAIL_PROBABILITY, successes, failures + 1) if successes else 0
    high = stats.beta.isf(TAIL_PROBABILITY, successes + 1, failures) if failures else 1
    return float(low), float(high)


def compute_uar_gain_lower_bound(
    labels: np.ndarray,
    predictions: np.ndarray,
    reference_predictions: np.ndarray,
    groups: np.ndarray,
) -> float:
    """Return the lower bound of the paired 95% interval of UAR minus the reference's UAR.

    The variance is the larger of the jackknife variances over groups and over calls.
    """
    gains = (predictions == labels).astype(float) - (reference_predictions == labels)
    by_group = _compute_jackknife(labels, gains, groups)
    by_call = _compute_jackknife(labels, gains, np.arange(len(labels)))
    variance = max(
        estimate.variance * estimate.variance_inflation for estimate in (by_group, by_call)
    )
    return float(by_group.mean - stats.norm.isf(TAIL_PROBABILITY) * variance**0.5)


def is_uar_above_chance(labels: np.ndarray, predictions: np.ndarray, groups: np.ndarray) -> bool:
    """Return whether UAR exceeds 1 / class count in one-sided z-tests over calls and groups."""
    classes, class_sizes = np.unique(labels, return_counts=True)
    estimate = _compute_jackknife(labels, labels == predictions, groups)
    # Under the null hypothesis, the recall of a class is the rate at which it is predicted.
    null_recalls = np.mean(predictions[:, None] == classes, axis=0)
    null_variance = np.sum(null_recalls * (1 - null_recalls) / class_sizes) / len(classes) ** 2
    required_margin = stats.norm.isf(CALL_SIGNIFICANCE_LEVEL) * null_variance**0.5
    if estimate.effective_group_count >= MIN_JACKKNIFE_GROUP_COUNT:
        group_margin = stats.norm.isf(GROUP_SIGNIFICANCE_LEVEL) * estimate.variance**0.5
        required_margin = max(required_margin, group_margin)
    return bool(estimate.mean - 1 / len(classes) > required_margin)


def _compute_jackknife(
    labels: np.ndarray, values: np.ndarray, groups: np.ndarray
) -> JackknifeEstimate:
    """Macro-average the calls' `values` over classes, and jackknife the result over groups."""
    group_indices = np.unique(groups, return_inverse=True)[1]
    class_indices = np.unique(labels, return_inverse=True)[1]
    counts, sums = np.zeros((2, group_indices.max() + 1, class_indices.max() + 1))
    np.add.at(counts, (group_indices, class_indices), 1)
    np.add.at(sums, (group_indices, class_indices), values)
    class_sizes = counts.sum(axis=0)
    class_means = sums.sum(axis=0) / class_sizes
    # The decrease in the macro average when each group is left out.
    influences = ((sums - class_means * counts) / np.maximum(class_sizes - counts, 1)).mean(axis=1)
    group_weights = (counts / class_sizes).mean(axis=1)
    return JackknifeEstimate(
        mean=float(class_means.mean()),
        variance=np.square(influences).sum() * (1 - 1 / len(counts)),
        effective_group_count=1 / np.square(group_weights).sum(),
        effective_call_count=len(class_sizes) ** 2 / (1 / class_sizes).sum(),
    )
