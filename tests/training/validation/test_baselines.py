import numpy as np

from meercall.annotations.types import Annotation
from meercall_training.validation.baselines import compute_nearest_call_uar


def test_nearest_call_baseline_beats_chance_only_with_random_folds():
    """Each recording has two bouts of 20 calls, one of each class."""
    calls = [
        Annotation(
            "r", None, i, i + 0.5, "ab"[i // 20 % 2], "", columns={"recording": str(i // 40)}
        )
        for i in range(200)
    ]
    assert compute_nearest_call_uar(calls, np.arange(200) % 5) > 0.9
    assert compute_nearest_call_uar(calls, np.arange(200) // 40) == 0.5
