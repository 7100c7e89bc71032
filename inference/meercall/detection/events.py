"""Decoding of the detector network's frame-level logits into events."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from meercall.audio.samples import FloatArray
from meercall.bundle.detection_config import DetectionConfig, DetectionThresholds, ScoreCalibration
from meercall.detection.tracks import MIN_OVERLAP_FRAMES, build_event_tracks, split_run

# `strangeness` is the stored name of the OOD logits. A graph of bundle format 1 has only `logits`.
DETECTOR_OUTPUT_NAMES = ("logits", "strangeness", "overlap")
# The rows of `logits`. Each class has one row, starting at `FIRST_CLASS_ROW`.
CALL_ROW, ONSET_ROW, OFFSET_ROW, FIRST_CLASS_ROW = range(4)
PEAK_RADIUS_FRAMES = 4  # an onset peak is the maximum within this radius
EDGE_RADIUS_FRAMES = 2  # an event's onset and offset logits are the maxima within this radius


@dataclass(frozen=True)
class DetectedEvent:
    """A candidate call, before classification. Its times are relative to the spectrogram's start.

    Attributes:
        score: The calibrated probability that the event is a call. None from the energy detector.
        class_logits: Shape (class_count,). Empty from the energy detector.
        ood_score: The mean logit, over the event's frames, that it is out-of-distribution.
        uncalibrated_logits: The two inputs of Platt scaling: the logit of the mean frame score,
            and the sum of the onset and offset logits.
    """

    start_s: float
    end_s: float
    score: float | None
    class_logits: FloatArray
    ood_score: float = 0.0
    uncalibrated_logits: tuple[float, float] = (0.0, 0.0)

    def is_out_of_distribution(self, thresholds: DetectionThresholds) -> bool:
        return thresholds.max_ood_score is not None and self.ood_score > thresholds.max_ood_score


def decode_events(
    outputs: Sequence[FloatArray], config: DetectionConfig
) -> Iterator[DetectedEvent]:
    """Convert the network's outputs into events, in order of time.

    Each run of frames with a positive call logit is split at onset peaks, and where two calls
    overlap. Events below `min_call_score` or shorter than `min_seconds` are dropped.

    Args:
        outputs: In the order of `DETECTOR_OUTPUT_NAMES`. `logits` has shape
            (1, row_count, frame_count), and the optional others have shape (1, frame_count).
        config: The thresholds, the calibration and the frame rate.
    """
    logits, *optional_outputs = (output[0] for output in outputs)
    ood_logits, overlap_logits = optional_outputs or np.full((2, logits.shape[1]), -np.float32(99))
    overlap_scores = compute_sigmoid(overlap_logits)
    kernel_size, frame_rate = config.smoothing_frames, config.spectrogram.frame_rate
    thresholds, calibration = config.thresholds, config.calibration
    min_frames = config.durations.min_seconds * frame_rate
    call_logits = np.convolve(logits[CALL_ROW], np.full(kernel_size, 1 / kernel_size), "same")
    prefix_sums = np.cumulative_sum(
        [compute_sigmoid(call_logits), ood_logits], axis=1, include_initial=True
    )
    onset_frames = _find_peak_frames(logits[ONSET_ROW], thresholds.min_onset_score).tolist()
    overlaps = [
        run
        for run in find_runs((overlap_scores > thresholds.min_overlap_score) & (call_logits > 0))
        if run[1] - run[0] >= MIN_OVERLAP_FRAMES
    ]
    for run_start, run_stop in find_runs(call_logits > 0):
        in_run = slice(bisect_left(overlaps, [run_start]), bisect_left(overlaps, [run_stop]))
        parts = split_run(run_start, run_stop, overlaps[in_run], onset_frames)
        for track in build_event_tracks(parts, logits[FIRST_CLASS_ROW:], overlap_scores):
            start, stop = track.start_frame, track.stop_frame
            track_means = (prefix_sums[:, stop] - prefix_sums[:, start]) / (stop - start)
            mean_score, ood_score = track_means.tolist()
            if not track.monophonic_frame_count:
                mean_score = min(mean_score, track.overlap_score)
            frame_logit = math.log((mean_score + 1e-6) / (1 + 1e-6 - mean_score))
            onset_logit = _get_edge_logit(logits[ONSET_ROW], start)
            edge_logit = onset_logit + _get_edge_logit(logits[OFFSET_ROW], stop)
            score = _apply_platt_scaling(frame_logit, edge_logit, calibration)
            if score >= thresholds.min_call_score and stop - start >= min_frames:
                onset = _find_zero_crossing(call_logits, start) if start == run_start else start
                offset = _find_zero_crossing(call_logits, stop) if stop == run_stop else stop
                class_scale = calibration.inverse_temperature / max(track.monophonic_frame_count, 1)
                yield DetectedEvent(
                    start_s=onset / frame_rate,
                    end_s=offset / frame_rate,
                    score=score,
                    class_logits=class_scale * track.class_logits,
                    ood_score=ood_score,
                    uncalibrated_logits=(frame_logit, edge_logit),
                )


def _get_edge_logit(logits: FloatArray, frame: int) -> float:
    """Return the highest logit within `EDGE_RADIUS_FRAMES` of `frame`."""
    return float(
        max(logits[max(frame - EDGE_RADIUS_FRAMES, 0) : frame + EDGE_RADIUS_FRAMES + 1].tolist())
    )


def _apply_platt_scaling(
    frame_logit: float, edge_logit: float, calibration: ScoreCalibration
) -> float:
    logit = (
        calibration.frame_slope * frame_logit
        + calibration.edge_slope * edge_logit
        + calibration.bias
    )
    return 0.5 + 0.5 * math.tanh(logit / 2)


def find_runs(mask: np.ndarray) -> list[list[int]]:
    """Return the [start, stop) indices of each run of true values in a one-dimensional `mask`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    runs: list[list[int]] = edges.reshape(-1, 2).tolist()
    return runs


def compute_sigmoid(logits: np.ndarray) -> np.ndarray:
    """Return the logistic sigmoid of `logits`, computed with tanh so that it cannot overflow."""
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def _find_peak_frames(logits: FloatArray, min_score: float) -> np.ndarray:
    """Return the frames with a probability above `min_score`, after non-maximum suppression."""
    candidates = np.flatnonzero(compute_sigmoid(logits) > min_score)
    offsets = np.arange(-PEAK_RADIUS_FRAMES, PEAK_RADIUS_FRAMES + 1)
    windows = np.clip(candidates[:, None] + offsets, 0, len(logits) - 1)
    return np.asarray(candidates[logits[windows].argmax(axis=1) == PEAK_RADIUS_FRAMES])


def _find_zero_crossing(logits: np.ndarray, frame: int) -> float:
    """Interpolate the position between `frame - 1` and `frame` at which `logits` is zero."""
    if not 0 < frame < len(logits):
        return frame
    return float(frame - logits[frame] / (logits[frame] - logits[frame - 1]))
