"""A hyperparameter whose value depends on a property of the training data."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class PiecewiseLinear:
    """A piecewise linear function that is constant outside the range of its breakpoints.

    Attributes:
        breakpoints: The inputs at which the slope changes, in ascending order.
        values: The output at each breakpoint.
    """

    breakpoints: tuple[float, ...]
    values: tuple[float, ...]

    def interpolate_value(self, position: float) -> float:
        """Return the output at `position`."""
        return float(np.interp(position, self.breakpoints, self.values))
