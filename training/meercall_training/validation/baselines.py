"""Two fast baselines that measure how much random folds overestimate UAR."""

import os
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from meercall.annotations.types import Annotation
from meercall.audio.clip_names import ParsedClipName
from meercall.audio.samples import FloatArray
from meercall.dsp.spectrogram import SpectrogramConfig, compute_mel_spectrogram
from meercall.evaluation.metrics import compute_uar
from meercall_training.data.context import StudyContext
from meercall_training.data.folds import get_fold_splits
from meercall_training.settings import PAPER_SAMPLE_RATE

TIME_BIN_COUNT = 6  # the length to which each call's spectrogram is averaged
RIDGE_ALPHA = 100


def compute_baseline_uars(context: StudyContext) -> dict[str, float]:
    """Return the UAR of each baseline, under the study's folds and under random folds.

    The keys are `nearest_call` and `linear`, and the same with the suffix `_random`.
    """
    config = SpectrogramConfig(sample_rate=PAPER_SAMPLE_RATE, noise_floor_seconds=0)
    call_audio = context.corpus.audio_by_rate[context.sample_rate]
    features = np.array([_compute_coarse_spectrogram(call.samples, config) for call in call_audio])
    uars = {}
    for suffix, folds in (("", context.folds), ("_random", context.assign_folds(None))):
        uars[f"nearest_call{suffix}"] = compute_nearest_call_uar(context.corpus.calls, folds)
        uars[f"linear{suffix}"] = _compute_linear_uar(features, context.labels, folds)
    return uars


def compute_nearest_call_uar(calls: Sequence[Annotation], folds: np.ndarray) -> float:
    """Return the UAR of copying the label of the nearest training call in the same recording.

    This baseline uses no audio. In a recording without training calls, it predicts the most
    frequent class.
    """
    times = np.array([_get_call_time(call) for call in calls])
    labels = np.array([call.label for call in calls])
    rows_by_recording = defaultdict(list)
    for row in np.argsort(times, kind="stable").tolist():
        rows_by_recording[calls[row].columns.get("recording") or row].append(row)
    predictions = labels.copy()
    for fold in np.unique(folds):
        predictions[folds == fold] = Counter(labels[folds != fold]).most_common(1)[0][0]
        for rows in map(np.array, rows_by_recording.values()):
            training_rows, held_out_rows = rows[folds[rows] != fold], rows[folds[rows] == fold]
            if len(training_rows) and len(held_out_rows):
                midpoints = (times[training_rows][1:] + times[training_rows][:-1]) / 2
                nearest_rows = training_rows[np.searchsorted(midpoints, times[held_out_rows])]
                predictions[held_out_rows] = labels[nearest_rows]
    return compute_uar(labels, predictions)


def _get_call_time(call: Annotation) -> float:
    """Return the call's onset in its recording in seconds, or a hash of its file name if unknown.

    The row index is not used instead, since a table that is sorted by class would leak the labels.
    """
    if call.start_s is not None:
        return call.start_s
    if (clip_name := ParsedClipName.from_path(call.file)) and clip_name.start_s is not None:
        return clip_name.start_s
    return zlib.crc32(os.fsencode(os.path.basename(call.file)))


def _compute_coarse_spectrogram(samples: FloatArray, config: SpectrogramConfig) -> FloatArray:
    """Return a flattened, mean-centred log-mel spectrogram of `TIME_BIN_COUNT` frames.

    The audio is not resampled: a rate that differs from the config's only rescales the axes.
    """
    power = compute_mel_spectrogram(samples, config)
    time_bins = np.array_split(power, TIME_BIN_COUNT)
    log_power = np.log([frames.mean(axis=0) + 1e-18 for frames in time_bins])
    return np.ravel(log_power - log_power.mean())


def _compute_linear_uar(features: FloatArray, labels: np.ndarray, folds: np.ndarray) -> float:
    """Return the cross-validated UAR of a ridge classifier."""
    predictions = labels.copy()
    for training_rows, held_out_rows in get_fold_splits(folds):
        model = make_pipeline(
            StandardScaler(), RidgeClassifier(RIDGE_ALPHA, class_weight="balanced")
        )
        model.fit(features[training_rows], labels[training_rows])
        predictions[held_out_rows] = model.predict(features[held_out_rows])
    return compute_uar(labels, predictions)
