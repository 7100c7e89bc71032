"""The HTML report of `evaluate`."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from meercall.bundle.directory import Bundle
from meercall.evaluation.breakdown import (
    SNR_BIN_DB,
    GroupRecall,
    compute_recall_by_individual,
    compute_recall_by_snr,
    count_confusions,
    count_outcomes_by_class,
)
from meercall.evaluation.bundle_evaluation import BundleEvaluation
from meercall.evaluation.outcomes import OutcomeKind
from meercall.evaluation.thresholds import (
    MIN_PREDICTION_COUNT,
    compute_threshold_curves,
    select_operating_point,
)
from meercall.evaluation.uncertainty import estimate_f1_interval, estimate_uar_interval
from meercall.reports.charts import ChartBar
from meercall.reports.rendering import format_count, render_template

MAX_CONFUSED_PAIR_COUNT = 10


class ErrorKindSummary(NamedTuple):
    """The most frequent kind of error, and the class that has the most errors of that kind."""

    kind: OutcomeKind
    total_count: int
    label: str
    class_count: int


def render_evaluation_report(
    evaluation: BundleEvaluation, bundle: Bundle, data_paths: Sequence[str], min_precision: float
) -> bytes:
    """Return the report, which suggests for each class a threshold that reaches `min_precision`."""
    outcomes, manifest = evaluation.outcomes, bundle.manifest
    is_detection = "detection" in evaluation.metrics
    estimate_interval = estimate_f1_interval if is_detection else estimate_uar_interval
    outcome_counts_by_class = count_outcomes_by_class(outcomes)
    curves = compute_threshold_curves(outcomes)
    operating_points = {
        label: select_operating_point(curve, min_precision) for label, curve in curves.items()
    }
    threshold_options = [
        shlex.join(["--threshold", f"{label}={point.threshold:g}"])
        for label, point in operating_points.items()
        if point and label in manifest.classes
    ]
    recall_by_snr = compute_recall_by_snr(outcomes, manifest.detection.spectrogram)
    return render_template(
        "evaluation.html",
        metrics=evaluation.metrics,
        is_detection=is_detection,
        is_class_agnostic=evaluation.is_class_agnostic,
        is_demo=manifest.demo,
        data_paths=data_paths,
        interval=estimate_interval(outcomes),
        call_counts=Counter(call.label for _, call, _ in outcomes if call),
        outcome_counts=Counter(outcome.kind for outcome in outcomes),
        outcome_counts_by_class=outcome_counts_by_class,
        commonest_error=_find_commonest_error(outcome_counts_by_class),
        confused_pairs=count_confusions(outcomes).most_common(MAX_CONFUSED_PAIR_COUNT),
        curves=curves,
        min_precision=min_precision,
        min_prediction_count=MIN_PREDICTION_COUNT,
        operating_points=operating_points,
        threshold_options=threshold_options,
        snr_bars=[
            _build_recall_bar(f"{low_db} to {low_db + SNR_BIN_DB}", group)
            for low_db, group in recall_by_snr.items()
        ],
        individual_bars=[
            _build_recall_bar(name, group)
            for name, group in compute_recall_by_individual(outcomes).items()
        ],
    )


def _find_commonest_error(
    counts_by_class: Mapping[str, Counter[OutcomeKind]],
) -> ErrorKindSummary | None:
    """Return the most frequent kind of error, or None if every outcome is a hit."""
    error_counts = sum(counts_by_class.values(), Counter[OutcomeKind]())
    del error_counts["hit"]
    if not error_counts:
        return None
    ((kind, total_count),) = error_counts.most_common(1)
    label = max(counts_by_class, key=lambda label: counts_by_class[label][kind])
    return ErrorKindSummary(kind, total_count, label, counts_by_class[label][kind])


def _build_recall_bar(name: str, group: GroupRecall) -> ChartBar:
    return ChartBar(f"{name} ({format_count(group.call_count, 'call')})", group.recall)
