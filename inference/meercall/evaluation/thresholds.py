"""Precision and recall as functions of the confidence threshold."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from meercall.evaluation.outcomes import EvaluationOutcome

CANDIDATE_THRESHOLDS = np.arange(101) / 100
MIN_PREDICTION_COUNT = 5  # a precision from fewer predictions is too noisy to select a threshold


class OperatingPoint(NamedTuple):
    """The metrics of one class at one threshold. A metric is None if its denominator is zero."""

    threshold: float
    precision: float | None
    recall: float | None
    prediction_count: int


def compute_threshold_curves(
    outcomes: Sequence[EvaluationOutcome],
) -> dict[str, list[OperatingPoint]]:
    """Return the curve of each class that is labelled or predicted, in alphabetical order."""
    labels = {span.label for _, call, prediction in outcomes for span in (call, prediction) if span}
    return {label: compute_threshold_curve(label, outcomes) for label in sorted(labels)}


def compute_threshold_curve(
    label: str, outcomes: Sequence[EvaluationOutcome]
) -> list[OperatingPoint]:
    """Return the operating point of the class `label` at each of `CANDIDATE_THRESHOLDS`."""
    call_count = sum(call is not None and call.label == label for _, call, _ in outcomes)
    predictions = [
        (prediction.confidence or 0, kind == "hit")
        for kind, _, prediction in outcomes
        if prediction and prediction.label == label
    ]
    confidences, is_hit = np.reshape(predictions, (-1, 2)).T
    is_retained = confidences >= CANDIDATE_THRESHOLDS[:, None]
    hit_counts = (is_retained @ is_hit).tolist()
    prediction_counts = is_retained.sum(axis=1).tolist()
    return [
        OperatingPoint(
            threshold,
            hit_count / prediction_count if prediction_count else None,
            hit_count / call_count if call_count else None,
            prediction_count,
        )
        for threshold, hit_count, prediction_count in zip(
            CANDIDATE_THRESHOLDS.tolist(), hit_counts, prediction_counts, strict=True
        )
    ]


def select_operating_point(
    curve: Sequence[OperatingPoint], min_precision: float
) -> OperatingPoint | None:
    """Return the point that retains the most predictions and reaches `min_precision`, if any.

    A tie goes to the highest threshold, because no confidence was observed between the tied ones.
    """
    candidates = [
        point
        for point in curve
        if point.prediction_count >= MIN_PREDICTION_COUNT
        and (point.precision or 0) >= min_precision
    ]
    return max(candidates, key=attrgetter("prediction_count", "threshold"), default=None)
