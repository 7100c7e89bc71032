"""95% confidence intervals for an evaluation's UAR and F1.

Both treat the outcomes as independent. They therefore cover sampling error only, and not the
variation between recordings, individuals or sites.
"""

import statistics
from collections import Counter
from collections.abc import Sequence

import numpy as np

from meercall.evaluation.outcomes import EvaluationOutcome
from meercall.rates.uncertainty import compute_agresti_coull_interval


def estimate_uar_interval(outcomes: Sequence[EvaluationOutcome]) -> tuple[float, float]:
    """Return the lower and upper bounds of the UAR of classification `outcomes`.

    UAR is the proportion of hits when each call has the inverse of its class size as its weight,
    so the weighted Agresti-Coull interval applies.
    """
    labelled_hits = [(call.label, kind == "hit") for kind, call, _ in outcomes if call]
    call_counts = Counter(label for label, _ in labelled_hits)
    weights = np.array([1 / call_counts[label] for label, _ in labelled_hits])
    is_hit = np.array([is_hit for _, is_hit in labelled_hits])
    _, low, high = compute_agresti_coull_interval(weights, is_hit).tolist()
    return low, high


def estimate_f1_interval(outcomes: Sequence[EvaluationOutcome]) -> tuple[float, float]:
    """Return the lower and upper bounds of the F1 of detection `outcomes`.

    Computes the Agresti-Coull interval for the proportion of outcomes that are hits, and converts
    its bounds to F1, which increases monotonically with that proportion.
    """
    if not outcomes:
        return 0.0, 1.0
    is_hit = np.array([outcome.kind == "hit" for outcome in outcomes])
    hit_fractions = compute_agresti_coull_interval(np.ones(len(outcomes)), is_hit)[1:]
    # An error that pairs a call with a detection is both a false negative and a false positive.
    # With no errors to average, assume that worse case.
    error_weights = [
        2 if call and prediction else 1 for kind, call, prediction in outcomes if kind != "hit"
    ]
    error_weight = statistics.fmean(error_weights or [2])
    f1_bounds = 2 * hit_fractions / (2 * hit_fractions + error_weight * (1 - hit_fractions))
    low, high = f1_bounds.tolist()
    return low, high
