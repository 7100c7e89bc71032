import numpy as np
import pytest
import soundfile

from meercall import MeercallError
from meercall_training.export.parity import check_parity


def test_parity_check_rejects_a_bundle_with_different_outputs(clip_project):
    clip = soundfile.read(clip_project / "calls/al/0.wav", dtype="float32")[0]
    with pytest.raises(MeercallError, match="disagrees"):
        check_parity(clip_project / "models/cnn", [clip], np.array([[1.0, 0, 0]]), np.ones(1))
