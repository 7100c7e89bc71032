import numpy as np
import pytest
from scipy.special import softmax

from meercall_training.configs.ood import OodConfig
from meercall_training.methods.temperature import fit_inverse_temperature
from meercall_training.validation import calibration


def test_overconfident_logits_are_calibrated():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    inverse_temperature = fit_inverse_temperature(5 * logits, labels)
    probabilities = softmax(5 * inverse_temperature * logits, axis=1)
    assert inverse_temperature == pytest.approx(0.2, rel=0.1)
    assert calibration.compute_calibration_error(probabilities, labels) < 0.03
    assert calibration.compute_calibration_error(softmax(5 * logits, axis=1), labels) > 0.15


def test_calibrated_probabilities_of_a_fold_do_not_depend_on_its_labels():
    rng = np.random.default_rng(0)
    logits, folds = rng.normal(0, 2, (300, 3)), np.arange(300) % 3
    labels = logits.argmax(axis=1)
    corrupted_labels = np.where(folds == 0, (labels + 1) % 3, labels)
    before = calibration.calibrate_out_of_fold(logits, labels, folds)
    after = calibration.calibrate_out_of_fold(logits, corrupted_labels, folds)
    assert np.array_equal(before[folds == 0], after[folds == 0])
    assert after[folds == 1].max(axis=1).mean() < before[folds == 1].max(axis=1).mean() - 0.1


@pytest.mark.parametrize(
    ("min_correct_confidence", "expected"), [(0.5, 0.5), (0.6, 0.579), (0.9, 0.65)]
)
def test_confidence_threshold_reaches_the_target_accuracy(min_correct_confidence, expected):
    """The accepted calls are 95% correct, unless that would reject over 30% of the calls."""
    confidence = np.linspace(0.5, 1, 1001)
    probabilities = np.stack([confidence, 1 - confidence], 1)
    labels = (confidence < min_correct_confidence).astype(int)
    thresholds = calibration.fit_thresholds(
        probabilities, np.linspace(0, 10, 1001), labels, OodConfig()
    )
    assert thresholds.confidence == pytest.approx(expected, abs=0.001)
    assert thresholds.distance == pytest.approx(9.8 * 1.005, abs=0.001)
