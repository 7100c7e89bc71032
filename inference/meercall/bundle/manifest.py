"""The manifest of a bundle, `model.json`: its schema, validation and migration."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from meercall.bundle.detection_config import DetectionConfig
from meercall.bundle.detection_keys import (
    FIELD_PATH_BY_KEY,
    parse_detection_config,
    serialise_detection_config,
)
from meercall.checksums import compute_checksum
from meercall.errors import FileError
from meercall.limits import NonNegativeFloat, PositiveInt, SampleRate

FORMAT_VERSION = 2
MANIFEST_FILE_NAME = "model.json"
CLASSIFIER_FILE_NAME = "model.onnx"
DETECTOR_FILE_NAME = "detector.onnx"
ATTRIBUTE_FILE_NAMES = tuple(f"attribute-{number}.onnx" for number in range(1, 9))
# Audio must reach this fraction of the calls' highest frequency. It is below 1 because both that
# frequency and the audio's bandwidth are estimates.
MIN_BANDWIDTH_FRACTION = 0.85


@dataclass(frozen=True)
class Preprocessing:
    """The preparation of a clip for the classifier graph.

    Attributes:
        sample_rate: The rate to which clips are resampled, in Hz.
        min_samples: Shorter clips are tiled to at least this length.
        max_seconds: The maximum duration of a clip.
        extractor: The feature extractor that runs before the graph. None if the graph takes
            samples.
        extractor_version: The version of that extractor that was used in training.
    """

    sample_rate: SampleRate
    min_samples: PositiveInt
    max_seconds: NonNegativeFloat
    extractor: str | None = None
    extractor_version: str | None = None


@dataclass(frozen=True)
class ClassifierThresholds:
    """The thresholds that determine the status of a classified clip.

    Attributes:
        confidence: A clip with a lower confidence is `uncertain`.
        distance: A clip with a higher out-of-distribution distance is `unfamiliar`.
    """

    confidence: NonNegativeFloat
    distance: NonNegativeFloat


@dataclass(frozen=True)
class AttributeSpec:
    """An additional classifier, which predicts an attribute of a call such as the individual.

    Attributes:
        name: The name of the attribute's column.
        values: Its possible values, in the order of the graph's outputs.
        graph: The file name of its ONNX graph.
    """

    name: str
    values: Annotated[list[str], msgspec.Meta(min_length=2)]
    graph: str

    @property
    def columns(self) -> tuple[str, str]:
        """The names of the result columns for the predicted value and its confidence."""
        return self.name, f"{self.name}_confidence"


@dataclass(frozen=True)
class Manifest:
    """The content of `model.json`. The names of the fields are its stored keys.

    Attributes:
        features: The name of the method, such as `melnet`.
        classes: The class labels, in the order of the graphs' outputs.
        protocol: The cross-validation protocol with which `metrics` were measured.
        demo: Whether the model was trained on generated demo data.
        preprocessing: The preparation of clips for the classifier.
        thresholds: The classifier's thresholds.
        detection: The parameters of `detect`.
        metrics: The model's evaluation metrics.
        data: A summary of the training data.
        libraries: The versions of the libraries that were used in training.
        licence_notes: The licence terms of third-party components.
        call_band: The lowest and highest frequencies of the calls, in Hz. None if unknown.
        attributes: The attribute classifiers.
        checksums: The SHA-256 digest of each ONNX graph, by file name.
        format_version: The version of the bundle format.
        absent_detection_keys: The keys of `detection` that the file lacks. This field is not
            stored. `name` does not hash these keys, so a bundle keeps its name when a release adds
            one.
    """

    features: str
    classes: Annotated[list[str], msgspec.Meta(min_length=1)]
    protocol: str
    demo: bool
    preprocessing: Preprocessing
    thresholds: ClassifierThresholds
    detection: DetectionConfig
    metrics: dict[str, Any]
    data: dict[str, Any]
    libraries: dict[str, str]
    licence_notes: list[str]
    call_band: tuple[NonNegativeFloat, NonNegativeFloat] | None = None
    attributes: list[AttributeSpec] = field(default_factory=list)
    checksums: dict[str, str] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION
    absent_detection_keys: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        """The value of the `model` column, with hashes of the graphs and of the settings."""
        graphs_hash = compute_checksum("".join(sorted(self.checksums.values())).encode())
        detection = {
            key: value
            for key, value in serialise_detection_config(self.detection).items()
            if key not in self.absent_detection_keys
        }
        settings = self.classes, self.preprocessing, self.thresholds, detection
        settings_hash = compute_checksum(msgspec.json.encode(settings))
        prefix = "demo-" if self.demo else ""
        return f"{prefix}{self.features}-{graphs_hash[:8]}-{settings_hash[:6]}"

    @property
    def call_classes(self) -> list[str]:
        """The classes that `detect` reports."""
        non_call_classes = self.detection.class_policy.non_call_classes
        return [name for name in self.classes if name not in non_call_classes]

    @property
    def attribute_columns(self) -> list[str]:
        return [column for attribute in self.attributes for column in attribute.columns]

    def get_bandwidth_error_message(self, bandwidth_hz: float) -> str:
        """Return an error message if `bandwidth_hz` is too low for the calls, or "" otherwise."""
        if self.call_band is None or bandwidth_hz >= MIN_BANDWIDTH_FRACTION * self.call_band[1]:
            return ""
        cutoff, low, high = (f"{hertz / 1000:.3g}" for hertz in (bandwidth_hz, *self.call_band))
        return f"has no sound above {cutoff} kHz, and the calls lie at {low} to {high} kHz"

    def to_json(self) -> str:
        stored = asdict(self) | {"detection": serialise_detection_config(self.detection)}
        del stored["absent_detection_keys"]
        return json.dumps(stored, indent=2, allow_nan=False) + "\n"


def parse_manifest(data: bytes, path: Path) -> Manifest:
    """Validate a stored manifest, and migrate it from an older format if necessary.

    Format 1 lacks some fields, whose defaults preserve its results. A bundle in that format without
    a trained detector ignores its stored `min_score`.

    Args:
        data: The content of `model.json`.
        path: Its path, for error messages.

    Raises:
        FileError: The manifest is invalid, or is in a newer format.
    """
    try:
        fields = msgspec.json.decode(data.decode("utf-8-sig"), type=dict)
        if msgspec.convert(fields.get("format_version"), int) > FORMAT_VERSION:
            raise FileError(path, "was written by a newer meercall; upgrade to use it")
        if "detection" in fields:
            stored_detection = fields["detection"]
            fields["detection"] = parse_detection_config(stored_detection)
            fields["absent_detection_keys"] = frozenset(FIELD_PATH_BY_KEY.keys() - stored_detection)
        manifest = msgspec.convert(fields, Manifest)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise FileError(path, f"is damaged: {error}") from None
    if not manifest.checksums.keys() & {CLASSIFIER_FILE_NAME, DETECTOR_FILE_NAME}:
        raise FileError(path, "is damaged: its checksums list no classifier or detector")
    if any(attribute.graph not in manifest.checksums for attribute in manifest.attributes):
        raise FileError(path, "is damaged: an attribute's graph has no checksum")
    detection, has_detector = manifest.detection, DETECTOR_FILE_NAME in manifest.checksums
    needs_energy_detector = detection.class_policy.untrained_classes or not has_detector
    if needs_energy_detector and not detection.energy.band_weights:
        raise FileError(path, "is damaged: it has neither a detector nor band_weights")
    if manifest.format_version == 1 and not has_detector:
        detection = detection.replace_thresholds(min_call_score=0.5)
        # The names in stored results of these bundles hash every key.
        return replace(manifest, detection=detection, absent_detection_keys=frozenset())
    return manifest
