import numpy as np
import pytest

from meercall.evaluation.outcomes import EvaluationOutcome
from meercall.evaluation.uncertainty import estimate_f1_interval, estimate_uar_interval
from meercall.results.types import Result
from meercall.span import Call

TRIAL_COUNT = 1000
MIN_COVERAGE = 0.93  # three standard errors below 0.95, for `TRIAL_COUNT` trials
CALL, PREDICTION = Call("r", label="a"), Result("r", label="a")
OUTCOMES = (
    EvaluationOutcome("hit", CALL, PREDICTION),
    EvaluationOutcome("wrong_label", CALL, PREDICTION),
    EvaluationOutcome("miss", CALL, None),
    EvaluationOutcome("false_alarm", None, PREDICTION),
)


@pytest.mark.parametrize(
    "probabilities", [(0.8, 0.05, 0.1, 0.05), (0.97, 0.01, 0.01, 0.01), (0.2, 0.1, 0.3, 0.4)]
)
def test_f1_interval_covers_the_true_value(probabilities):
    rng = np.random.default_rng(0)
    true_f1 = 2 * probabilities[0] / np.dot(probabilities, (2, 2, 1, 1))
    samples = rng.choice(len(OUTCOMES), (TRIAL_COUNT, 100), p=probabilities).tolist()
    low, high = np.transpose(
        [estimate_f1_interval([OUTCOMES[index] for index in sample]) for sample in samples]
    )
    assert np.mean((low <= true_f1) & (true_f1 <= high)) >= MIN_COVERAGE
    assert np.mean(high - low) < 0.25


@pytest.mark.parametrize("recalls", [(0.9, 0.8, 0.5), (0.99, 0.97, 0.97)])
def test_uar_interval_covers_the_true_value_with_a_rare_class(recalls):
    rng = np.random.default_rng(0)
    class_indices = np.repeat(range(3), (80, 30, 8))
    calls = [Call("r", label=str(index)) for index in class_indices]
    samples = rng.random((TRIAL_COUNT, len(calls))) < np.take(recalls, class_indices)
    intervals = [
        estimate_uar_interval(
            [
                EvaluationOutcome("hit" if is_hit else "wrong_label", call, PREDICTION)
                for call, is_hit in zip(calls, sample, strict=True)
            ]
        )
        for sample in samples.tolist()
    ]
    low, high = np.transpose(intervals)
    assert np.mean((low <= np.mean(recalls)) & (np.mean(recalls) <= high)) >= MIN_COVERAGE
    assert np.mean(high - low) < 0.3


def test_intervals_have_a_width_when_there_are_no_errors_or_no_outcomes():
    for estimate_interval in (estimate_f1_interval, estimate_uar_interval):
        low, high = estimate_interval([OUTCOMES[0]] * 10)
        assert (low < 0.75, high) == (True, 1)
    assert estimate_f1_interval([]) == (0, 1)
