"""Conversion between `DetectionConfig` and the flat `detection` object of `model.json`."""

from collections import defaultdict
from dataclasses import MISSING
from operator import attrgetter
from typing import Any

import msgspec

from meercall.bundle.detection_config import DetectionConfig

# `Manifest.name` hashes the keys in this order, so any change to them renames every stored model.
FIELD_PATH_BY_KEY = {
    "sample_rate": "spectrogram.sample_rate",
    "floor_s": "spectrogram.noise_floor_seconds",
    "frame_rate": "spectrogram.frame_rate",
    "window_s": "spectrogram.window_seconds",
    "low_hz": "spectrogram.low_hz",
    "high_hz": "spectrogram.high_hz",
    "shortest_s": "durations.min_seconds",
    "longest_s": "durations.max_seconds",
    "smoothing_frames": "smoothing_frames",
    "min_score": "thresholds.min_call_score",
    "split_score": "thresholds.min_onset_score",
    "overlap_score": "thresholds.min_overlap_score",
    "most_strangeness": "thresholds.max_ood_score",
    "score_slope": "calibration.frame_slope",
    "edge_slope": "calibration.edge_slope",
    "score_bias": "calibration.bias",
    "class_sharpness": "calibration.inverse_temperature",
    "bout_weight": "class_policy.bout_weight",
    "skips_steady_noise": "skip_steady_noise",
    "padding_s": "clip_padding_seconds",
    "not_calls": "class_policy.non_call_classes",
    "untaught": "class_policy.untrained_classes",
    "longest_gap_s": "energy.max_gap_seconds",
    "band_weights": "energy.band_weights",
}


def serialise_detection_config(config: DetectionConfig) -> dict[str, Any]:
    """Return the values of `config` under their stored keys, in the stored order."""
    return {key: attrgetter(path)(config) for key, path in FIELD_PATH_BY_KEY.items()}


def parse_detection_config(stored: object) -> DetectionConfig:
    """Validate a decoded `detection` object, and return it as a `DetectionConfig`.

    Absent keys take the defaults of their fields, and unknown keys are ignored.

    Raises:
        msgspec.ValidationError: A value is missing or invalid. The message names its stored key.
    """
    validated = msgspec.convert({"detection": stored}, _build_schema()).detection
    values_by_section: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, path in FIELD_PATH_BY_KEY.items():
        section, _, name = path.rpartition(".")
        values_by_section[section][name] = getattr(validated, key)
    arguments = values_by_section.pop("")
    for section, values in values_by_section.items():
        arguments[section] = _get_field(section).type(**values)
    return DetectionConfig(**arguments)


def _build_schema() -> Any:
    """Build the msgspec type of the stored keys from the types and defaults of their fields."""
    fields = {key: _get_field(path) for key, path in FIELD_PATH_BY_KEY.items()}
    definitions = [
        (key, field.type, msgspec.NODEFAULT if field.default is MISSING else field.default)
        for key, field in fields.items()
    ]
    detection = msgspec.defstruct("StoredDetection", definitions, kw_only=True)
    # The outer type makes error messages give the full path, such as `$.detection.floor_s`.
    return msgspec.defstruct("StoredManifest", [("detection", detection)])


def _get_field(path: str) -> Any:
    """Return the dataclass field at a dotted `path` below `DetectionConfig`."""
    section, _, name = path.rpartition(".")
    owner = _get_field(section).type if section else DetectionConfig
    return owner.__dataclass_fields__[name]
