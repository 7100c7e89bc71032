"""Prediction of call attributes other than the class, such as whether a call is focal.

Bundles depend on these features, so changing them changes the bundle format.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from meercall.audio.samples import FloatArray, resample_audio
from meercall.bundle.directory import Bundle
from meercall.bundle.onnx_session import create_onnx_session
from meercall.dsp.spectrogram import SpectrogramConfig, compute_mel_spectrogram

BAND_GROUP_COUNT = 12  # equal groups of adjacent mel bands
ENVELOPE_POINT_COUNT = 8
NOISE_QUANTILE = 0.1  # of a band group's level over time


def compute_attribute_features(
    samples: FloatArray, sample_rate: int, config: SpectrogramConfig
) -> FloatArray:
    """Return the feature vector of one mono clip for the attribute classifiers.

    It holds each band group's peak level, its noise level and their difference; the temporal
    envelope and the mean spectrum, both relative to the mean level; the mean level; and the
    duration. All are logarithms. The absolute levels are the information that the call type
    classifiers discard.
    """
    samples = resample_audio(samples, sample_rate, config.sample_rate)
    frame_count = -(-len(samples) * config.frame_rate // config.sample_rate)
    power = compute_mel_spectrogram(samples, config)[:frame_count] + np.float32(1e-18)
    group_power = power.reshape(frame_count, BAND_GROUP_COUNT, -1).mean(axis=2)
    sorted_levels = np.log(np.sort(group_power, axis=0))
    noise_levels, peak_levels = sorted_levels[int(NOISE_QUANTILE * frame_count)], sorted_levels[-1]
    envelope = np.log(power.mean(axis=1))
    spectrum = np.log(power.mean(axis=0))
    mean_level = np.log(power.mean())
    resampled_envelope = np.interp(
        np.linspace(0, frame_count - 1, ENVELOPE_POINT_COUNT), range(frame_count), envelope
    )
    feature_groups = (
        peak_levels,
        noise_levels,
        peak_levels - noise_levels,
        resampled_envelope - mean_level,
        spectrum[::2] - mean_level,
        np.array([mean_level, np.log(frame_count)]),
    )
    return np.concatenate(feature_groups, dtype=np.float32)


def predict_attributes(
    bundle: Bundle, samples: FloatArray, sample_rate: int
) -> dict[str, str | float]:
    """Return the columns `<name>` and `<name>_confidence` of each attribute, for one mono clip."""
    values_by_column: dict[str, str | float] = {}
    if attributes := bundle.manifest.attributes:
        config = bundle.manifest.detection.spectrogram
        inputs = {"features": compute_attribute_features(samples, sample_rate, config)[None]}
        for attribute, session in zip(attributes, load_attribute_sessions(bundle), strict=True):
            (probabilities,) = session.run(["probabilities"], inputs)[0]
            value = attribute.values[probabilities.argmax()]
            confidence = round(float(probabilities.max()), 6)
            values_by_column.update(zip(attribute.columns, (value, confidence), strict=True))
    return values_by_column


@lru_cache(maxsize=4)
def load_attribute_sessions(bundle: Bundle) -> list[Any]:
    """Return an ONNX Runtime session for each attribute of `bundle`, cached in this process."""
    return [
        create_onnx_session(bundle.verify_graph(attribute.graph))
        for attribute in bundle.manifest.attributes
    ]
