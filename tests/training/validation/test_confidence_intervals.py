import numpy as np
import pytest
from benchmarks.uar_intervals import GROUP_COUNTS, POPULATIONS, simulate_studies

from meercall_training.validation.confidence_intervals import (
    compute_uar_interval,
    is_uar_above_chance,
)


@pytest.mark.parametrize("group_count", GROUP_COUNTS)
@pytest.mark.parametrize("population_name", POPULATIONS)
def test_interval_has_its_nominal_coverage(population_name, group_count):
    coverage, width = simulate_studies(POPULATIONS[population_name], group_count, 400)
    assert coverage >= 0.92
    assert group_count < 20 or width < 0.4


def test_interval_of_forty_correct_calls_has_a_lower_bound_below_one():
    labels = np.arange(40) % 2
    assert compute_uar_interval(labels, labels, np.arange(40)) == pytest.approx(
        (0.025 ** (1 / 40), 1)
    )
    assert compute_uar_interval(labels, labels, np.arange(40) // 10)[0] < 0.92


def test_interval_is_wide_for_two_groups_with_similar_accuracy():
    labels, groups = np.arange(60) % 2, np.arange(60) // 30
    is_correct = np.arange(60) % 30 < 19 + groups
    low, high = compute_uar_interval(labels, np.where(is_correct, labels, 1 - labels), groups)
    assert low < 0.45 < 0.8 < high


@pytest.mark.parametrize("duplicate_count", [1, 5])
def test_random_predictions_are_rarely_above_chance(duplicate_count):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(30), duplicate_count)
    studies = (rng.integers(3, size=(2, 30))[:, groups] for _ in range(500))
    assert (
        np.mean(
            [
                is_uar_above_chance(*labels_and_predictions, groups)
                for labels_and_predictions in studies
            ]
        )
        < 0.03
    )
    assert is_uar_above_chance(groups % 3, np.where(groups < 10, 0, groups % 3), groups)
