"""The hyperparameters of the blend."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class BlendConfig:
    """A logarithmic opinion pool of classifiers, selected by backward elimination.

    Attributes:
        min_probability: The floor on a member's probabilities, before the logarithm.
        min_weight: The lower bound on a selected member's weight.
        prior_strength: The strength of the prior that the weights are equal, in calls.
        member_penalty: The penalty for each member, in log odds of the log loss.
        cost_penalty: The penalty for each unit of scoring cost, in the same unit. melnet costs 1.
        min_member_count: The number of members at which elimination stops.
    """

    min_probability: float = 1e-6
    min_weight: float = 0.01
    prior_strength: float = 10
    member_penalty: float = 0.01
    cost_penalty: float = 0.0012
    min_member_count: int = 2
