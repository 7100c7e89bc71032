import numpy as np
import pytest
from scipy.special import expit

from helpers import SAMPLE_RATE
from meercall.bundle.detection_config import DetectionConfig, DetectionThresholds, DurationLimits
from meercall.detection.events import (
    CALL_ROW,
    FIRST_CLASS_ROW,
    OFFSET_ROW,
    ONSET_ROW,
    decode_events,
)
from meercall.dsp.spectrogram import SpectrogramConfig
from meercall.span import Call
from meercall_training.configs.detector import DetectorTuningConfig
from meercall_training.detector.excerpts import SpectrogramExcerpt
from meercall_training.detector.tuning import compute_validation_metrics, tune_detection_config

TUNING_CONFIG = DetectorTuningConfig()
DEFAULT_CONFIG = DetectionConfig(
    spectrogram=SpectrogramConfig(sample_rate=SAMPLE_RATE, noise_floor_seconds=1.5),
    durations=DurationLimits(min_seconds=0.01, max_seconds=2),
    thresholds=DetectionThresholds(
        min_call_score=0.5, max_ood_score=TUNING_CONFIG.initial_max_ood_score
    ),
    calibration=TUNING_CONFIG.initial_calibration,
)
FRAME_RATE = DEFAULT_CONFIG.spectrogram.frame_rate
CLASSES = ["a", "b"]


def make_scored_excerpt(call_logits, is_call=None, ood_logit=-5.0, predicted_classes=0):
    """Return an excerpt and its network outputs, with one candidate of 0.2 s in each second."""
    count = len(call_logits)
    is_call = np.ones(count, bool) if is_call is None else is_call
    logits = np.full((5, count, FRAME_RATE), -9, np.float32)
    logits[ONSET_ROW, :, 25] = logits[OFFSET_ROW, :, 75] = 0
    logits[CALL_ROW, :, 25:75] = np.array(call_logits)[:, None]
    logits[FIRST_CLASS_ROW + predicted_classes, range(count)] = 0
    calls = [Call("r", None, i + 0.1, i + 0.3, "a") for i in np.flatnonzero(is_call)]
    excerpt = SpectrogramExcerpt(
        "r", np.ones((count * FRAME_RATE, 48)), calls, [(0, count)], [(0, count)], FRAME_RATE
    )
    ood_logits = np.full((1, count * FRAME_RATE), ood_logit)
    overlap_logits = np.full((1, count * FRAME_RATE), -9)
    return excerpt, [logits.reshape(1, 5, -1), ood_logits, overlap_logits]


def test_call_score_and_confidence_are_calibrated():
    rng = np.random.default_rng(0)
    logits = rng.uniform(0.1, 6, 1500)
    expected_scores = expit(logits - 3)
    is_call = rng.random(1500) < expected_scores
    predicted_classes = (rng.random(1500) < 0.2).astype(int)
    excerpt, outputs = make_scored_excerpt(logits, is_call, predicted_classes=predicted_classes)
    config = tune_detection_config([(excerpt, outputs)], CLASSES, DEFAULT_CONFIG, TUNING_CONFIG)
    events = list(decode_events(outputs, config.replace_thresholds(min_call_score=0)))
    np.testing.assert_allclose([event.score for event in events], expected_scores, atol=0.05)
    assert expit(np.ptp(events[0].class_logits)) == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize(("ood_logit", "expected_threshold"), [(-9, 1), (3, 5), (9, 7)])
def test_calls_with_high_ood_scores_raise_the_ood_threshold(ood_logit, expected_threshold):
    scored = [make_scored_excerpt([5] * 10, ood_logit=ood_logit)]
    config = tune_detection_config(scored, CLASSES, DEFAULT_CONFIG, TUNING_CONFIG)
    assert config.thresholds.max_ood_score == expected_threshold


def test_each_half_is_evaluated_with_thresholds_tuned_on_the_other_half():
    halves = [make_scored_excerpt([5] * 10, ood_logit=3), make_scored_excerpt([5] * 10)]
    metrics = compute_validation_metrics(halves, CLASSES, DEFAULT_CONFIG, TUNING_CONFIG)
    assert metrics["recall"] == 0.5
