"""The rows of a study's leaderboard, and the selection of the winner."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from meercall.checksums import compute_checksum
from meercall_training.data.context import StudyContext
from meercall_training.methods.feature_sets import BLEND_NAME
from meercall_training.validation.blend import compute_loss_log_odds
from meercall_training.validation.confidence_intervals import (
    compute_uar_gain_lower_bound,
    is_uar_above_chance,
)

MIN_UAR_GAIN = 0.01  # a smaller gain never makes a model clearly better
NON_INFERIORITY_MARGIN = 0.05  # the UAR that a cheaper model may lose when it replaces the blend
MIN_COST_RATIO = 2.5  # a model is cheaper if its scoring cost is this many times lower
# UAR is too noisy to show the blend's gain. So the blend is also clearly better if its log loss is
# lower by both of these margins, and its UAR is not significantly lower.
MIN_LOSS_LOG_ODDS_GAIN = 0.12
MIN_LOG_LOSS_GAIN = 0.01
LEADERBOARD_METRICS = ("uar", "uar_low", "uar_high", "ms_per_clip")
LEADERBOARD_COLUMNS = ("features", "protocol", *LEADERBOARD_METRICS, "run_id", "status")


@dataclass(frozen=True)
class LeaderboardRow:
    """The result of one feature set, of the blend, or of the detector in a one-class study.

    Attributes:
        name: The name of the feature set.
        status: `ok`, `skipped` or `failed`.
        reason: Why it was skipped or failed.
        metrics: The values that are logged as MLflow metrics.
        details: Further JSON values for the report and MLflow.
        probabilities: Of the evaluation calls, in the shape (call, class).
        validation_probabilities: Of the training calls when held out. Without a test set, these
            equal `probabilities`.
        relative_distances: The held-out OOD distances, divided by the distance threshold.
        cost: The approximate cost of scoring a call, relative to melnet.
        required_extra: The extra that scoring needs. Empty for the base install.
        run_id: The MLflow run.
        version: The version number in the registry.
    """

    name: str
    status: str = "ok"
    reason: str = ""
    metrics: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    probabilities: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    validation_probabilities: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    relative_distances: np.ndarray = field(default_factory=lambda: np.zeros(0))
    cost: int = 1
    required_extra: str = ""
    run_id: str = ""
    version: int = 0

    def __str__(self) -> str:
        if self.status != "ok":
            return f"{self.name}: {self.status}: {self.reason}"
        result = f"UAR {self.metrics['uar']:.3f}" if "uar" in self.metrics else "ok"
        return f"{self.name}: {result}"

    @property
    def directory_name(self) -> str:
        return make_directory_name(self.name)

    @property
    def validation_predictions(self) -> np.ndarray:
        return self.validation_probabilities.argmax(axis=1)

    def get_predicted_labels(self, context: StudyContext) -> list[str]:
        """Return the predicted class name of each evaluation call."""
        return [context.corpus.classes[index] for index in self.probabilities.argmax(axis=1)]

    def to_csv_row(self, protocol: str) -> list[object]:
        """Return the values of `LEADERBOARD_COLUMNS`."""
        metric_values = [
            round(self.metrics[key], 4) if key in self.metrics else None
            for key in LEADERBOARD_METRICS
        ]
        return [self.name, protocol, *metric_values, self.run_id, self.status]


def make_directory_name(name: str) -> str:
    """Convert a feature set's name to a portable directory name of at most 100 characters."""
    sanitised = re.sub(r"[^\w.@+-]+", "-", name)
    if len(sanitised) <= 100:
        return sanitised
    return f"{compute_checksum(name.encode())[:8]}-{sanitised[-80:]}"


def choose_winner(
    rows: list[LeaderboardRow], labels: np.ndarray, groups: np.ndarray
) -> tuple[LeaderboardRow, str]:
    """Select a model by its cross-validation results. A test set is never used.

    The highest UAR wins, with two exceptions. The blend replaces a model that is not clearly better
    than it. Then a cheaper model replaces a model that is not clearly better than it, although it
    must be non-inferior to replace the blend.

    Args:
        rows: The leaderboard, with at least one row whose status is `ok`.
        labels: The class index of each training call.
        groups: The group index of each training call.

    Returns:
        The winner, and an explanation for the user.
    """
    candidates = [row for row in rows if row.status == "ok"]
    if len(candidates) == 1:
        return candidates[0], _format_reason(candidates[0], "it is the only model in this study")
    winner = max(candidates, key=_get_rank_key)
    reason = _format_highest_uar_reason(winner, candidates)

    blend = next((row for row in candidates if row.name == BLEND_NAME), winner)
    can_replace_blend = _is_cheaper(winner, blend) and _is_non_inferior(
        winner, blend, labels, groups
    )
    if blend is not winner and not (
        can_replace_blend or _is_clearly_better(winner, blend, labels, groups)
    ):
        winner, reason = blend, _format_blend_reason(blend, winner, "is not clearly better")

    while cheaper_rows := [row for row in candidates if _is_cheaper(row, winner)]:
        cheaper = max(cheaper_rows, key=_get_rank_key)
        extra = winner.required_extra
        drawback = f"needs an extra installation ({extra})" if extra else "is slower"
        if _is_clearly_better(winner, cheaper, labels, groups):
            clause = f"it is clearly better than {cheaper.name}, although it {drawback}"
            return winner, _format_reason(winner, clause, cheaper)
        if winner.name == BLEND_NAME and not _is_non_inferior(cheaper, blend, labels, groups):
            return blend, _format_blend_reason(blend, cheaper, "is faster but may be less accurate")
        clause = f"{winner.name} {drawback} and is not clearly better"
        winner, reason = cheaper, _format_reason(cheaper, clause, winner)
    return winner, reason


def is_better_than_chance(row: LeaderboardRow, labels: np.ndarray, groups: np.ndarray) -> bool:
    """Return whether a row's validation UAR is significantly above chance.

    The detector of a one-class study passes unless it detected none of the held-out calls.
    """
    if not len(row.validation_probabilities):
        return row.metrics.get("f1") != 0
    return is_uar_above_chance(labels, row.validation_predictions, groups)


def _get_rank_key(row: LeaderboardRow) -> tuple[float, float]:
    """Return a sort key that increases with UAR, and breaks ties by log loss."""
    return row.metrics["validation_uar"], -row.metrics["validation_log_loss"]


def _is_cheaper(row: LeaderboardRow, reference: LeaderboardRow) -> bool:
    """Return whether `row` needs no extra, and `reference` needs one or is much slower."""
    return not row.required_extra and (
        bool(reference.required_extra) or MIN_COST_RATIO * row.cost <= reference.cost
    )


def _is_non_inferior(
    row: LeaderboardRow, reference: LeaderboardRow, labels: np.ndarray, groups: np.ndarray
) -> bool:
    """Return whether the 95% interval excludes a UAR deficit above `NON_INFERIORITY_MARGIN`."""
    lower_bound = compute_uar_gain_lower_bound(
        labels, row.validation_predictions, reference.validation_predictions, groups
    )
    return lower_bound >= -NON_INFERIORITY_MARGIN


def _is_clearly_better(
    row: LeaderboardRow, reference: LeaderboardRow, labels: np.ndarray, groups: np.ndarray
) -> bool:
    """Return whether `row` has a significantly higher UAR, or only `row` is above chance.

    The blend also qualifies by its log loss, unless its UAR is significantly lower.
    """

    def has_higher_uar(first: LeaderboardRow, second: LeaderboardRow) -> bool:
        predictions = first.validation_predictions, second.validation_predictions
        return compute_uar_gain_lower_bound(labels, *predictions, groups) > 0

    if (
        row.name == BLEND_NAME
        and _has_lower_log_loss(row, reference)
        and not has_higher_uar(reference, row)
    ):
        return True
    uar_gain = row.metrics["validation_uar"] - reference.metrics["validation_uar"]
    if uar_gain > MIN_UAR_GAIN and has_higher_uar(row, reference):
        return True
    return is_better_than_chance(row, labels, groups) and not is_better_than_chance(
        reference, labels, groups
    )


def _has_lower_log_loss(row: LeaderboardRow, reference: LeaderboardRow) -> bool:
    """Return whether the log loss is lower by both the absolute and the log-odds margin."""
    class_count = row.validation_probabilities.shape[1]
    loss = row.metrics["validation_log_loss"]
    reference_loss = reference.metrics["validation_log_loss"]
    return (
        compute_loss_log_odds(loss, class_count)
        < compute_loss_log_odds(reference_loss, class_count) - MIN_LOSS_LOG_ODDS_GAIN
        and loss < reference_loss - MIN_LOG_LOSS_GAIN
    )


def _format_highest_uar_reason(winner: LeaderboardRow, candidates: list[LeaderboardRow]) -> str:
    uar = winner.metrics["validation_uar"]
    clause = f"it has the highest UAR in cross-validation ({uar:.3f})"
    if sum(row.metrics["validation_uar"] == uar for row in candidates) > 1:
        clause += ", and the lowest log loss among the methods with that UAR"
    return _format_reason(winner, clause)


def _format_blend_reason(blend: LeaderboardRow, alternative: LeaderboardRow, predicate: str) -> str:
    clause = f"{alternative.name} {predicate}, and a blend is usually more reliable than one method"
    return _format_reason(blend, clause, alternative)


def _format_reason(
    winner: LeaderboardRow, clause: str, alternative: LeaderboardRow | None = None
) -> str:
    """Complete "was selected because", and quote the metrics if two models were compared."""
    reason = f"{winner.name} was selected because {clause}."
    if alternative is None:
        return reason
    uars, losses = (
        " and ".join(f"{row.metrics[key]:.3f} for {row.name}" for row in (winner, alternative))
        for key in ("validation_uar", "validation_log_loss")
    )
    return (
        f"{reason} In cross-validation, UAR is {uars} (higher is better). "
        f"Log loss is {losses} (lower is better)."
    )
