import numpy as np

from meercall.detection.bouts import smooth_over_bout


def test_smoothing_changes_only_an_ambiguous_label_within_a_bout():
    confident, ambiguous, dissimilar = [0.9, 0.1, 0], [0.45, 0.55, 0], [0, 0.02, 0.98]
    probabilities = np.array([confident, ambiguous, dissimilar, confident, ambiguous], np.float32)
    smoothed = smooth_over_bout(probabilities, np.array([0, 0.5, 1, 1.5, 9]), bout_weight=4)
    assert smoothed.argmax(axis=1).tolist() == [0, 0, 2, 0, 1]
