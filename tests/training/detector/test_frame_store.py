import numpy as np
import pytest

from meercall.dsp.noise_floor import MEAN_NORMALISED_NOISE_POWER
from meercall.span import Call
from meercall_training.configs.detector import DetectorConfig
from meercall_training.detector.excerpts import SpectrogramExcerpt
from meercall_training.detector.frame_store import NO_CALL_LABEL, FrameStore


def test_frames_are_read_back_and_indices_past_the_end_are_unlabelled():
    calls = [Call("r", None, 0.2, 0.3, "b")]
    excerpts = [
        SpectrogramExcerpt("r", np.full((250, 48), 10.0**i), calls, [(0, 0.8)], [(0, 0.8)], 250)
        for i in range(7)
    ]
    with FrameStore(iter(excerpts), ["a", "b"], 0.1, len(excerpts), DetectorConfig()) as store:
        frames = store.read_frames(np.array([1500, 1550, 1560, 1720, 1750]))
        assert len(store.call_indices) == 7 * 7
    assert frames["sqrt_power"][:, 0] == pytest.approx(
        [1000] * 4 + [MEAN_NORMALISED_NOISE_POWER**0.5], rel=1e-3
    )
    assert frames["labels"][:, 0].tolist() == [NO_CALL_LABEL, 1, 1, NO_CALL_LABEL, NO_CALL_LABEL]
    assert frames["weight"].tolist() == [1, 1, 1, 0, 0]
    assert frames["edges"][:3, 0].tolist() == pytest.approx([0, 1, 0], abs=1e-3)
