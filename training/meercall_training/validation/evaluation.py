"""The calibration, thresholds and leaderboard row of a fitted feature set or blend."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from meercall.bundle.manifest import ClassifierThresholds
from meercall.evaluation.metrics import compute_recall_by_class, compute_uar
from meercall_training.configs.flattening import flatten_config
from meercall_training.data.context import StudyContext
from meercall_training.data.folds import get_fold_splits
from meercall_training.methods.feature_sets import BLEND_NAME
from meercall_training.methods.interface import FeatureSet
from meercall_training.methods.svm import compute_class_limit
from meercall_training.methods.temperature import compute_learnable_mask, fit_inverse_temperature
from meercall_training.validation.blend import BlendModel, blend_out_of_fold, fit_blend
from meercall_training.validation.calibration import (
    MIN_DISTANCE_THRESHOLD,
    calibrate_out_of_fold,
    compute_calibration_error,
    fit_thresholds,
)
from meercall_training.validation.confidence_intervals import compute_uar_interval
from meercall_training.validation.cross_validation import CrossValidation
from meercall_training.validation.fitting import FitResult, FitScores
from meercall_training.validation.leaderboard import LeaderboardRow


@dataclass(frozen=True)
class EvaluatedClassifier:
    """A classifier's metrics, and everything that is needed to export its bundle."""

    row: LeaderboardRow
    feature_set: FeatureSet
    final_fit: FitResult
    inverse_temperature: float
    thresholds: ClassifierThresholds


def evaluate_fits(
    cross_validation: CrossValidation, final_fit: FitResult, held_out_scores: FitScores
) -> EvaluatedClassifier:
    """Calibrate a classifier and fit its thresholds on held-out scores, and compute its metrics."""
    context, feature_set = cross_validation.context, cross_validation.feature_set
    labels, logits, distances = context.labels, held_out_scores.logits, held_out_scores.distances
    inverse_temperature = fit_inverse_temperature(logits, labels)
    validation_probabilities = calibrate_out_of_fold(logits, labels, context.folds)
    probabilities, network_logits = validation_probabilities, held_out_scores.network_logits
    if context.test_corpus:
        probabilities = softmax(inverse_temperature * final_fit.scores.logits, axis=1)
        network_logits = final_fit.scores.network_logits

    details = final_fit.details | cross_validation.details
    details["feature_key"] = cross_validation.feature_key
    details["class_cap"] = compute_class_limit(labels, feature_set.max_training_rows)
    if network_logits is not None:
        details["softmax_uar"] = compute_uar(
            (call.label for call in context.evaluation_calls),
            (context.corpus.classes[index] for index in network_logits.argmax(axis=1)),
        )
    is_learnable = compute_learnable_mask(logits, labels)
    thresholds = fit_thresholds(
        validation_probabilities[is_learnable],
        distances[is_learnable],
        labels[is_learnable],
        context.configs.ood,
    )
    row = build_leaderboard_row(
        cross_validation.name,
        context,
        validation_probabilities=validation_probabilities,
        probabilities=probabilities,
        details=details,
        config=feature_set.config,
    )
    relative_distances = distances / max(thresholds.distance, MIN_DISTANCE_THRESHOLD)
    row = replace(row, relative_distances=relative_distances, cost=feature_set.scoring_cost)
    return EvaluatedClassifier(row, feature_set, final_fit, inverse_temperature, thresholds)


def evaluate_blend(
    candidates: Sequence[LeaderboardRow], context: StudyContext
) -> tuple[LeaderboardRow, BlendModel, ClassifierThresholds]:
    """Fit a blend and its thresholds to the candidates' held-out predictions, and measure it."""
    labels, config = context.labels, context.configs.blend
    costs = [candidate.cost for candidate in candidates]
    held_out = np.stack([candidate.validation_probabilities for candidate in candidates])
    blend = fit_blend(held_out, labels, costs, config)
    validation_probabilities = blend_out_of_fold(held_out, labels, costs, context.folds, config)
    probabilities = validation_probabilities
    if context.test_corpus:
        probabilities = blend.combine_probabilities(
            np.stack([candidate.probabilities for candidate in candidates])
        )
    member_weights = {
        candidate.name: round(float(weight), 2)
        for candidate, weight in zip(candidates, blend.normalised_weights, strict=True)
        if weight
    }
    row = build_leaderboard_row(
        BLEND_NAME,
        context,
        validation_probabilities=validation_probabilities,
        probabilities=probabilities,
        details={"members": member_weights},
        config=config,
    )
    cost = sum(candidate.cost for candidate in candidates if candidate.name in member_weights)
    distances = blend.normalised_weights @ np.stack(
        [candidate.relative_distances for candidate in candidates]
    )
    is_learnable = validation_probabilities[range(len(labels)), labels] > 0
    thresholds = fit_thresholds(
        validation_probabilities[is_learnable],
        distances[is_learnable],
        labels[is_learnable],
        context.configs.ood,
    )
    return replace(row, cost=cost), blend, thresholds


def build_leaderboard_row(
    name: str,
    context: StudyContext,
    *,
    validation_probabilities: np.ndarray,
    probabilities: np.ndarray,
    details: dict[str, Any],
    config: object,
) -> LeaderboardRow:
    """Compute a classifier's metrics from its probabilities.

    Args:
        name: The name of the feature set.
        context: The study's data and folds.
        validation_probabilities: Of the training calls when held out, in the shape (call, class).
        probabilities: Of `context.evaluation_calls`, in the shape (call, class).
        details: Further values for the report and MLflow.
        config: The dataclass of hyperparameters, which is added to the details.
    """
    true_names = np.array([call.label for call in context.evaluation_calls])
    predicted_names = np.array(context.corpus.classes)[probabilities.argmax(axis=1)]
    groups = context.evaluation_grouping.groups
    uar_low, uar_high = compute_uar_interval(true_names, predicted_names, groups)
    labels, validation_predictions = context.labels, validation_probabilities.argmax(axis=1)
    label_probabilities = validation_probabilities[range(len(labels)), labels]
    metrics = {
        "uar": compute_uar(true_names, predicted_names),
        "uar_low": uar_low,
        "uar_high": uar_high,
        "calibration_error": compute_calibration_error(probabilities, context.evaluation_labels),
        "validation_uar": compute_uar(labels, validation_predictions),
        "validation_log_loss": float(-np.log(label_probabilities + 1e-6).mean()),
    }
    details = details | {
        "config": flatten_config(config) | flatten_config(context.configs.ood, "config.ood"),
        "recall": compute_recall_by_class(true_names.tolist(), predicted_names.tolist()),
        "fold_uar": [
            compute_uar(labels[rows], validation_predictions[rows])
            for _, rows in get_fold_splits(context.folds)
        ],
    }
    return LeaderboardRow(
        name,
        metrics=metrics,
        details=details,
        probabilities=probabilities,
        validation_probabilities=validation_probabilities,
    )
