"""95% confidence intervals for call rates and for proportions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

NORMAL_QUANTILE = 1.959964  # the 97.5% quantile of the standard normal distribution
# The 97.5% quantile of Student's t, by degrees of freedom in descending order.
T_QUANTILES = {
    1e9: NORMAL_QUANTILE, 60: 2.000, 30: 2.042, 20: 2.086, 12: 2.179, 8: 2.306, 6: 2.447,
    5: 2.571, 4: 2.776, 3: 3.182, 2.5: 3.575, 2: 4.303, 1.5: 6.017, 1.25: 8.028, 1: 12.706,
}  # fmt: skip
# Unequal effort reduces the degrees of freedom, but by less than Kish's effective sample size does.
DEGREES_OF_FREEDOM_FACTOR = 1.6
# Rates are right-skewed and a sample often lacks the most vocal animals, so the upper log margin
# is extended by this multiple of the squared relative standard error.
UPPER_SKEW_FACTOR = 1.5
MAX_LOG_MARGIN = np.log(1000)  # a jackknife bound is within a factor of 1000 of the rate


@dataclass(frozen=True)
class JackknifePartition:
    """A partition of each table row's effort bins into sampling units, such as animals or days.

    Attributes:
        unit_indices: The unit of each bin.
        row_indices: The table row of each unit.
        unit_seconds: The effort of each unit.
        t_quantiles: The quantile of Student's t for each row; 0 if it has too few units.
    """

    unit_indices: np.ndarray
    row_indices: np.ndarray
    unit_seconds: np.ndarray
    t_quantiles: np.ndarray

    @classmethod
    def from_keys(
        cls,
        bin_keys: np.ndarray,
        bin_row_indices: np.ndarray,
        bin_seconds: np.ndarray,
        min_unit_count: int,
    ) -> JackknifePartition:
        """Create a partition in which bins with the same row and the same key form one unit.

        Args:
            bin_keys: A non-negative integer for each bin, such as the index of its animal.
            bin_row_indices: The table row of each bin.
            bin_seconds: The effort of each bin.
            min_unit_count: A row with fewer units gets no interval from this partition.
        """
        _, first_bin_indices, unit_indices = np.unique(
            bin_row_indices * (bin_keys.max() + 1) + bin_keys,
            return_index=True,
            return_inverse=True,
        )
        row_indices = bin_row_indices[first_bin_indices]
        unit_seconds = np.bincount(unit_indices, bin_seconds)
        unit_counts = np.bincount(row_indices)
        row_seconds = np.bincount(row_indices, unit_seconds)
        effective_unit_counts = row_seconds**2 / np.bincount(row_indices, unit_seconds**2)
        degrees_of_freedom = np.minimum(
            unit_counts - 1, DEGREES_OF_FREEDOM_FACTOR * (effective_unit_counts - 1)
        ).clip(1)
        t_quantiles = _interpolate_t_quantile(degrees_of_freedom) * (unit_counts >= min_unit_count)
        return cls(unit_indices, row_indices, unit_seconds, t_quantiles)

    def compute_log_margins(
        self, bin_counts: np.ndarray, row_counts: np.ndarray, row_seconds: np.ndarray
    ) -> np.ndarray:
        """Compute the margins of each row's log rate with the delete-one-unit jackknife.

        Args:
            bin_counts: The number of calls in each bin.
            row_counts: The number of calls in each row.
            row_seconds: The effort of each row.

        Returns:
            The lower and upper margins, with shape (2, row_count).
        """
        rates = row_counts / row_seconds
        residuals = (
            np.bincount(self.unit_indices, bin_counts) - rates[self.row_indices] * self.unit_seconds
        )
        remaining_seconds = np.maximum(row_seconds[self.row_indices] - self.unit_seconds, 1e-9)
        rate_deviations = residuals / remaining_seconds  # the rate minus the rate without the unit
        variances = np.bincount(self.row_indices, rate_deviations**2) * (
            1 - 1 / np.bincount(self.row_indices)
        )
        # By the delta method, the relative standard error is the standard error of the log rate.
        relative_errors = np.sqrt(variances) / np.maximum(rates, 1e-30) * (self.t_quantiles > 0)
        margins = self.t_quantiles * relative_errors
        return np.array([margins, margins + UPPER_SKEW_FACTOR * relative_errors**2])

    def estimate_overdispersion(self, bin_counts: np.ndarray, parent: JackknifePartition) -> float:
        """Return the variance of the units' call counts as a multiple of the Poisson variance.

        Args:
            bin_counts: The number of calls in each bin.
            parent: A coarser partition. Each of its units has a separate rate, so differences
                between them do not count as overdispersion.
        """
        parent_indices = np.zeros(len(self.row_indices), int)
        parent_indices[self.unit_indices] = parent.unit_indices
        parent_rates = np.bincount(parent.unit_indices, bin_counts) / parent.unit_seconds
        effort_fractions = self.unit_seconds / parent.unit_seconds[parent_indices]
        expected_counts = parent_rates[parent_indices] * self.unit_seconds
        residuals = np.bincount(self.unit_indices, bin_counts) - expected_counts
        return float(np.square(residuals).sum() / max(expected_counts @ (1 - effort_fractions), 1))


def compute_rate_interval(
    bin_counts: np.ndarray,
    bin_row_indices: np.ndarray,
    row_seconds: np.ndarray,
    partitions: Sequence[JackknifePartition],
    overdispersion: float,
) -> np.ndarray:
    """Compute the envelope of the jackknife intervals and a quasi-Poisson interval.

    Args:
        bin_counts: The number of calls in each bin.
        bin_row_indices: The table row of each bin.
        row_seconds: The effort of each row.
        partitions: The sampling units of each jackknife.
        overdispersion: The dispersion parameter of the quasi-Poisson interval, at least 1.

    Returns:
        The lower and upper bounds in calls per second, with shape (2, row_count).
    """
    row_counts = np.bincount(bin_row_indices, bin_counts)
    log_margins = [
        partition.compute_log_margins(bin_counts, row_counts, row_seconds)
        for partition in partitions
    ]
    lower_margins, upper_margins = np.max(log_margins, axis=0).clip(max=MAX_LOG_MARGIN)
    # Units can agree by chance, so the number of independent bouts sets a minimum width.
    poisson_low, poisson_high = overdispersion * _compute_poisson_interval(
        row_counts / overdispersion
    )
    low = np.minimum(row_counts * np.exp(-lower_margins), poisson_low)
    high = np.maximum(row_counts * np.exp(upper_margins), poisson_high)
    return np.array([low, high]) / row_seconds


def compute_agresti_coull_interval(weights: np.ndarray, is_success: np.ndarray) -> np.ndarray:
    """Compute a weighted proportion and its Agresti-Coull interval.

    The number of trials is Kish's effective sample size.

    Args:
        weights: The weight of each trial.
        is_success: 1 or 0 for each trial.

    Returns:
        The proportion, its lower bound and its upper bound.
    """
    effective_count = weights.sum() ** 2 / (weights @ weights)
    proportion = weights @ is_success / weights.sum()
    adjusted_count = effective_count + NORMAL_QUANTILE**2
    centre = (proportion * effective_count + NORMAL_QUANTILE**2 / 2) / adjusted_count
    margin = NORMAL_QUANTILE * np.sqrt(centre * (1 - centre) / adjusted_count)
    return np.array([proportion, centre - margin, centre + margin]).clip(0, 1)


def _interpolate_t_quantile(degrees_of_freedom: np.ndarray) -> np.ndarray:
    """Interpolate `T_QUANTILES`, which is nearly linear in 1 / `degrees_of_freedom`."""
    return np.interp(1 / degrees_of_freedom, 1 / np.array([*T_QUANTILES]), [*T_QUANTILES.values()])


def _compute_poisson_interval(counts: np.ndarray) -> np.ndarray:
    """Return the Garwood bounds, shape (2, len(counts)), by the Wilson-Hilferty approximation."""
    gamma_shapes = np.array([counts + 1e-9, counts + 1])
    normal_quantiles = np.array([[-NORMAL_QUANTILE], [NORMAL_QUANTILE]])
    cube_roots = 1 - 1 / (9 * gamma_shapes) + normal_quantiles / (3 * np.sqrt(gamma_shapes))
    return gamma_shapes * cube_roots.clip(0) ** 3
