"""The coverage of the 95% confidence interval of UAR, in simulated studies."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from benchmarks.workspace import BenchmarkWorkspace
from meercall_training.validation.confidence_intervals import compute_uar_interval

CLASS_FRACTIONS = np.array([0.5, 0.3, 0.15, 0.03, 0.02])
GROUP_COUNTS = (1, 2, 3, 5, 10, 20)
STUDY_COUNT = 2000


class SimulatedPopulation(NamedTuple):
    """A logistic random-effects model of the recall of each class in each group.

    Attributes:
        mean_logit_recall: The mean logit of recall, over classes and groups.
        between_group_std: The standard deviation of a group's effect on the logit.
        within_group_class_std: The standard deviation of the group-by-class interaction.
        calls_per_group: The median of a group's expected number of calls.
        log_group_size_std: The standard deviation of the logarithm of that number.
    """

    mean_logit_recall: float
    between_group_std: float
    within_group_class_std: float
    calls_per_group: int
    log_group_size_std: float


POPULATIONS = {
    "moderate recall": SimulatedPopulation(1, 0.8, 0.4, 60, 0.5),
    "high recall": SimulatedPopulation(3, 1, 0.5, 60, 0.5),
    "high variance between groups": SimulatedPopulation(2.5, 2, 0.5, 100, 1),
    "few calls": SimulatedPopulation(1.5, 1, 1, 12, 0.5),
    "rare groups with low recall": SimulatedPopulation(3.5, 1.5, 0.3, 400, 0.2),
}


def simulate_studies(
    population: SimulatedPopulation, group_count: int, study_count: int
) -> tuple[float, float]:
    """Return the fraction of intervals that contain the true UAR, and their mean width."""
    rng, outcomes = np.random.default_rng(group_count), []
    class_count = len(CLASS_FRACTIONS)
    # Gauss-Hermite quadrature gives a class's mean recall over the population of groups.
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    logit_std = np.hypot(population.between_group_std, population.within_group_class_std)
    for _ in range(study_count):
        class_logits = rng.normal(population.mean_logit_recall, 0.5, class_count)
        logits = rng.normal(
            class_logits, population.within_group_class_std, (group_count, class_count)
        )
        recalls = expit(logits + rng.normal(0, population.between_group_std, (group_count, 1)))
        group_sizes = population.calls_per_group * rng.lognormal(
            0, population.log_group_size_std, (group_count, 1)
        )
        call_counts = rng.poisson(group_sizes * rng.dirichlet(20 * CLASS_FRACTIONS, group_count))
        call_counts[:, 0] += 1  # no group is empty
        groups, labels = np.divmod(
            np.repeat(np.arange(call_counts.size), call_counts.ravel()), class_count
        )
        predicted = np.where(rng.random(len(labels)) < recalls[groups, labels], labels, -1)
        true_recalls = expit(class_logits[:, None] + logit_std * nodes) @ weights / weights.sum()
        # With one group, a study treats the calls as independent and estimates that group's UAR.
        if group_count == 1:
            true_recalls, groups = recalls[0], np.arange(len(labels))
        low, high = compute_uar_interval(labels, predicted, groups)
        outcomes.append((low <= true_recalls[np.unique(labels)].mean() <= high, high - low))
    coverage, mean_width = np.mean(outcomes, axis=0)
    return coverage, mean_width


def measure_uar_interval_coverage(_: BenchmarkWorkspace) -> Iterator[str]:
    """Measure the coverage and the width for each population and number of groups."""
    for name, population in POPULATIONS.items():
        cells = []
        for group_count in GROUP_COUNTS:
            coverage, mean_width = simulate_studies(population, group_count, STUDY_COUNT)
            cells.append(f"{group_count}: {coverage:.1%} (width {mean_width:.2f})")
        yield f"{name}, by group count: {', '.join(cells)}"
