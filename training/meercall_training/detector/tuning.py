"""Calibrate the detector and choose its thresholds on the validation audio."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit, softmax

from meercall.audio.samples import FloatArray
from meercall.bundle.detection_config import DetectionConfig, ScoreCalibration
from meercall.bundle.onnx_session import create_onnx_session
from meercall.detection.bouts import smooth_over_bout
from meercall.detection.events import DetectedEvent, decode_events
from meercall.detection.network import run_network
from meercall.evaluation.metrics import EvaluatedRecording, compute_detection_metrics, match_calls
from meercall.intervals import find_overlapping_intervals
from meercall.span import Call
from meercall_training.configs.detector import DetectorTuningConfig
from meercall_training.detector.excerpts import SpectrogramExcerpt
from meercall_training.methods.temperature import fit_inverse_temperature

type ScoredExcerpts = Sequence[tuple[SpectrogramExcerpt, list[FloatArray]]]


def score_frames(
    graph: bytes, excerpts: Iterable[SpectrogramExcerpt], config: DetectionConfig
) -> ScoredExcerpts:
    """Run the ONNX network, and return each excerpt with the network's outputs for it."""
    session = create_onnx_session(graph)
    compute_outputs = partial(
        run_network, session, config=config.spectrogram, skip_steady_noise=config.skip_steady_noise
    )
    return [(excerpt, compute_outputs(excerpt.power_over_noise)) for excerpt in excerpts]


def decode_excerpts(
    scored: ScoredExcerpts, classes: Sequence[str], config: DetectionConfig
) -> Iterator[EvaluatedRecording]:
    """Yield each excerpt's annotations and its detections under `config`, for evaluation."""
    bout_weight = config.class_policy.bout_weight
    for excerpt, outputs in scored:
        events = [
            event
            for event in decode_events(outputs, config)
            if not event.is_out_of_distribution(config.thresholds)
        ]
        if events and bout_weight:
            probabilities = softmax([event.class_logits for event in events], axis=1)
            onsets_s = np.array([event.start_s for event in events])
            smoothed = smooth_over_bout(probabilities, onsets_s, bout_weight)
            events = [
                replace(event, class_logits=np.log(row))
                for event, row in zip(events, smoothed, strict=True)
            ]
        detections = [_convert_to_call(event, excerpt, classes) for event in events]
        yield EvaluatedRecording(excerpt.cell_calls, detections, excerpt.cell_intervals)


def tune_detection_config(
    scored: ScoredExcerpts,
    classes: Sequence[str],
    default_config: DetectionConfig,
    tuning_config: DetectorTuningConfig,
) -> DetectionConfig:
    """Calibrate, tune each threshold in turn by one pass of coordinate ascent, and recalibrate.

    The objective is F1 times the number of calls, averaged over matching with and without the
    label. A value changes only if that gains more than `tuning_config.min_gain_calls`.
    """

    def compute_objective(config: DetectionConfig) -> float:
        recordings = list(decode_excerpts(scored, classes, config))
        metric_sets = (
            compute_detection_metrics(recordings),
            compute_detection_metrics(recordings, require_same_label=False),
        )
        return float(np.mean([metrics["f1"] * metrics["calls"] for metrics in metric_sets]))

    def select_best(current: DetectionConfig, candidates: list[DetectionConfig]) -> DetectionConfig:
        objectives = {candidate: compute_objective(candidate) for candidate in candidates}
        objectives[current] = compute_objective(current) + tuning_config.min_gain_calls
        return max(objectives, key=objectives.__getitem__)

    config = _calibrate_config(scored, classes, default_config, tuning_config)
    threshold_candidates = {
        "min_onset_score": tuning_config.onset_score_candidates,
        "min_overlap_score": tuning_config.overlap_score_candidates,
        "min_call_score": tuning_config.call_score_candidates,
    }
    for name, values in threshold_candidates.items():
        candidates = [config.replace_thresholds(**{name: value}) for value in values]
        config = select_best(config, candidates)
    if len(classes) >= tuning_config.min_bout_class_count:
        policies = [
            replace(config.class_policy, bout_weight=weight)
            for weight in tuning_config.bout_weight_candidates
        ]
        config = select_best(config, [replace(config, class_policy=policy) for policy in policies])
    return _calibrate_config(scored, classes, config, tuning_config)


def compute_validation_metrics(
    scored: ScoredExcerpts,
    classes: Sequence[str],
    default_config: DetectionConfig,
    tuning_config: DetectorTuningConfig,
) -> dict[str, Any]:
    """Return the detection metrics under two-fold cross-validation of the tuning.

    Each half of the excerpts is decoded with a config that was tuned on the other half.
    """
    halves = scored[::2], scored[1::2]
    recordings: list[EvaluatedRecording] = []
    for evaluation_half, tuning_half in (halves, halves[::-1]):
        config = tune_detection_config(tuning_half, classes, default_config, tuning_config)
        recordings += decode_excerpts(evaluation_half, classes, config)
    return compute_detection_metrics(recordings)


def _calibrate_config(
    scored: ScoredExcerpts,
    classes: Sequence[str],
    config: DetectionConfig,
    tuning_config: DetectorTuningConfig,
) -> DetectionConfig:
    """Fit the OOD threshold, Platt scaling of `call_score` and temperature scaling of the classes.

    `config` is returned unchanged if no candidate matches an annotation.
    """
    candidates = list(_label_candidates(scored, classes, config))
    true_positives = [(event, label) for event, label in candidates if label is not None]
    if not true_positives:
        return config
    ood_scores = [event.ood_score for event, _ in true_positives]
    high_ood_score = np.quantile(ood_scores, tuning_config.ood_quantile)
    lower_limit, upper_limit = tuning_config.ood_threshold_range
    max_ood_score = np.clip((high_ood_score + upper_limit) / 2, lower_limit, upper_limit)
    config = config.replace_thresholds(max_ood_score=round(float(max_ood_score), 3))

    platt_rows = [
        (*event.uncalibrated_logits, 1, label is not None)
        for event, label in candidates
        if not event.is_out_of_distribution(config.thresholds)
    ]
    frame_slope, edge_slope, bias = _fit_platt_scaling(
        np.array(platt_rows).reshape(-1, 4), tuning_config
    )
    class_logits = np.array([event.class_logits for event, _ in true_positives])
    labels = np.array([label for _, label in true_positives])
    calibration = ScoreCalibration(
        frame_slope=frame_slope,
        edge_slope=edge_slope,
        bias=bias,
        inverse_temperature=round(fit_inverse_temperature(class_logits, labels), 4),
    )
    return replace(config, calibration=calibration)


def _label_candidates(
    scored: ScoredExcerpts, classes: Sequence[str], config: DetectionConfig
) -> Iterator[tuple[DetectedEvent, int | None]]:
    """Yield each candidate in labelled time, with the class index of its annotation or None.

    The candidates are decoded without the `min_call_score` threshold or temperature scaling.
    """
    calibration = replace(config.calibration, inverse_temperature=1)
    raw_config = replace(config, calibration=calibration).replace_thresholds(min_call_score=0)
    for excerpt, outputs in scored:
        events = {
            _convert_to_call(event, excerpt, classes): event
            for event in decode_events(outputs, raw_config)
        }
        matches = match_calls(excerpt.calls, list(events), require_same_label=False)
        labels = {detection: annotation.label for annotation, detection in matches}
        for detection, event in events.items():
            midpoint_s = sum(detection.interval) / 2
            if find_overlapping_intervals(excerpt.cell_intervals, (midpoint_s, midpoint_s)):
                yield event, classes.index(labels[detection]) if detection in labels else None


def _fit_platt_scaling(rows: np.ndarray, tuning_config: DetectorTuningConfig) -> list[float]:
    """Fit a logistic regression with an L2 penalty towards `initial_calibration`.

    Args:
        rows: Shape (candidate_count, 4). The columns are the frame logit, the edge logit, the
            constant 1, and the target, which is 1 for a call and 0 otherwise.
        tuning_config: The prior's mean and strengths.

    Returns:
        The frame slope, the edge slope and the bias.
    """
    prior, strengths = tuning_config.initial_calibration, np.array(tuning_config.prior_strengths)
    prior_mean = np.array([prior.frame_slope, prior.edge_slope, prior.bias])
    features, signs = rows[:, :-1], 2 * rows[:, -1] - 1

    def compute_loss(coefficients: np.ndarray) -> float:
        margins = signs * (features @ coefficients)
        return float(strengths @ np.square(coefficients - prior_mean) - log_expit(margins).sum())

    bounds = (0.1, None), (0, None), (None, None)
    return [round(float(value), 4) for value in minimize(compute_loss, prior_mean, bounds=bounds).x]


def _convert_to_call(
    event: DetectedEvent, excerpt: SpectrogramExcerpt, classes: Sequence[str]
) -> Call:
    label = classes[int(event.class_logits.argmax())]
    return Call(excerpt.file, None, event.start_s, event.end_s, label)
