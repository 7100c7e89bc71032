"""The optimiser of melnet and of the detector."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class OptimiserConfig:
    """AdamW with a one-cycle learning rate schedule.

    Attributes:
        learning_rate: The peak of the schedule.
        weight_decay: The coefficient of the decoupled weight decay.
        warmup_fraction: The fraction of the steps in which the learning rate increases.
        min_step_count: The lower limit on optimiser steps, which applies at a low training effort.
    """

    learning_rate: float
    weight_decay: float = 0.05
    warmup_fraction: float = 0.15
    min_step_count: int = 20
