"""The blend: a logarithmic opinion pool, which is a weighted sum of members' log probabilities.

Only the weights are fitted. The members are not trained again.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.utils.class_weight import compute_sample_weight

from meercall_training.configs.blend import BlendConfig
from meercall_training.data.folds import get_fold_splits

# An improvement on chance that is below this fraction of the log loss is treated as noise.
MIN_EXPLAINED_LOSS_FRACTION = 0.05


@dataclass(frozen=True)
class BlendModel:
    """The fitted weights of a blend.

    Attributes:
        weights: One for each candidate. A candidate with the weight 0 is not a member.
        min_probability: The floor on a member's probabilities, before the logarithm.
    """

    weights: np.ndarray
    min_probability: float

    @property
    def normalised_weights(self) -> np.ndarray:
        return np.asarray(self.weights / self.weights.sum())

    def combine_probabilities(self, member_probabilities: np.ndarray) -> np.ndarray:
        """Pool probabilities of shape (candidate, call, class) into the shape (call, class)."""
        log_probabilities = _compute_log_probabilities(member_probabilities, self.min_probability)
        return np.asarray(softmax(np.tensordot(self.weights, log_probabilities, 1), axis=1))


class _MemberSubset(NamedTuple):
    penalised_loss: float
    indices: list[int]
    weights: np.ndarray


def fit_blend(
    member_probabilities: np.ndarray, labels: np.ndarray, costs: Sequence[int], config: BlendConfig
) -> BlendModel:
    """Select the members by backward elimination, and fit their weights.

    Args:
        member_probabilities: Held-out probabilities, of shape (candidate, call, class).
        labels: The class index of each call.
        costs: The relative scoring cost of each candidate.
        config: The hyperparameters, including the penalties for each member and for its cost.
    """
    candidate_count, _, class_count = member_probabilities.shape
    # The probability of a class is 0 in a fold that had no training calls of that class.
    is_learnable = member_probabilities[:, np.arange(len(labels)), labels].max(axis=0) > 0
    row_mask = is_learnable if is_learnable.any() else ~is_learnable
    log_probabilities = _compute_log_probabilities(
        member_probabilities[:, row_mask], config.min_probability
    )
    labels = labels[row_mask]

    def fit_subset(indices: list[int]) -> _MemberSubset:
        weights, loss = _fit_weights(log_probabilities[indices], labels, config)
        total_cost = sum(costs[index] for index in indices)
        penalty = config.cost_penalty * total_cost + config.member_penalty * len(indices)
        return _MemberSubset(compute_loss_log_odds(loss, class_count) + penalty, indices, weights)

    best = fit_subset(list(range(candidate_count)))
    while len(best.indices) > config.min_member_count:
        reduced_subsets = [
            fit_subset([index for index in best.indices if index != removed_index])
            for removed_index in best.indices
        ]
        best_reduced = min(reduced_subsets, key=lambda subset: subset.penalised_loss)
        if best_reduced.penalised_loss > best.penalised_loss:
            break
        best = best_reduced
    weights = np.bincount(best.indices, best.weights, candidate_count)
    return BlendModel(weights, config.min_probability)


def compute_loss_log_odds(loss: float, class_count: int) -> float:
    """Return the log ratio of a log loss to its improvement on the log loss of chance.

    On this scale, a small decrease in the loss is a large gain both near chance and near zero.
    """
    explained_loss = max(np.log(class_count) - loss, MIN_EXPLAINED_LOSS_FRACTION * loss + 1e-9)
    return float(np.log((loss + 1e-9) / explained_loss))


def blend_out_of_fold(
    member_probabilities: np.ndarray,
    labels: np.ndarray,
    costs: Sequence[int],
    folds: np.ndarray,
    config: BlendConfig,
) -> np.ndarray:
    """Return each fold's probabilities from a blend that was fitted on the other folds.

    The arguments are as for `fit_blend`. A probability that is 0 for all candidates stays 0.
    """
    probabilities = np.empty_like(member_probabilities[0])
    for training_rows, held_out_rows in get_fold_splits(folds):
        blend = fit_blend(
            member_probabilities[:, training_rows], labels[training_rows], costs, config
        )
        probabilities[held_out_rows] = blend.combine_probabilities(
            member_probabilities[:, held_out_rows]
        )
    return np.asarray(probabilities * member_probabilities.any(axis=0))


def _fit_weights(
    log_probabilities: np.ndarray, labels: np.ndarray, config: BlendConfig
) -> tuple[np.ndarray, float]:
    """Minimise the log loss with a Gaussian prior on equal weights. Return the weights and loss.

    The classes are balanced, as they are in UAR.
    """
    member_count, call_count, class_count = log_probabilities.shape
    equal_weights = np.full(member_count, 1 / member_count)
    smoothing = 1 / (call_count + 2)  # label smoothing, as in `fit_inverse_temperature`
    targets = (1 - smoothing) * np.eye(class_count)[labels] + smoothing / class_count
    sample_weights = compute_sample_weight("balanced", labels)[:, None] / call_count

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_predictions = log_softmax(np.tensordot(weights, log_probabilities, 1), axis=1)
        residuals = sample_weights * (np.exp(log_predictions) - targets)
        data_gradient = np.tensordot(log_probabilities, residuals, 2)
        prior_gradient = config.prior_strength / call_count * (weights - equal_weights)
        data_loss = -(sample_weights * targets * log_predictions).sum()
        prior_loss = prior_gradient @ (weights - equal_weights) / 2
        return float(data_loss + prior_loss), data_gradient + prior_gradient

    bounds = [(config.min_weight, None)] * member_count
    solution = minimize(compute_loss_and_gradient, equal_weights, jac=True, bounds=bounds)
    return solution.x, float(solution.fun)


def _compute_log_probabilities(probabilities: np.ndarray, min_probability: float) -> np.ndarray:
    return np.asarray(np.log(np.maximum(probabilities, min_probability)))
