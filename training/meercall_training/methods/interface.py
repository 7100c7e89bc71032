"""The types and protocols that every feature set implements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import onnx

from meercall.audio.samples import FloatArray
from meercall_training.configs import ModelConfigs
from meercall_training.settings import FitSettings

# The versions of ONNX's default and `ai.onnx.ml` operator sets in exported graphs.
OPSET_VERSION = 18
ML_OPSET_VERSION = 1


@dataclass(frozen=True)
class TrainingExamples:
    """The data to which a model is fitted, with one row for each call.

    Attributes:
        inputs: A matrix of shape (call_count, feature_count) if the feature set has fixed features,
            or else an array of `CallAudio` objects.
        labels: Class indices. A `FitFunction` receives every index from 0 to the maximum.
        groups: The group of each call, for grouped cross-validation, or None.
        background_clips: Waveforms that contain no call.
    """

    inputs: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None
    background_clips: Sequence[FloatArray] = field(default_factory=list)

    def select_rows(self, rows: np.ndarray) -> TrainingExamples:
        """Return the examples at `rows`, which are distinct indices in ascending order."""
        if len(rows) == len(self.labels):
            return self
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, inputs=self.inputs[rows], labels=self.labels[rows], groups=groups)


class EstimatorOutput(NamedTuple):
    """A model's predictions for a batch of calls.

    Attributes:
        logits: Shape (call_count, class_count).
        embeddings: The input of the OOD model. Shape (call_count, embedding_size).
        network_logits: For an SVM on a network's embeddings, the logits of that network's output
            layer.
    """

    logits: np.ndarray
    embeddings: np.ndarray
    network_logits: np.ndarray | None = None


class FittedEstimator(Protocol):
    """A trained classifier that can be exported to ONNX."""

    def predict(self, inputs: Any) -> EstimatorOutput:
        """Score `inputs`, which have the same form as `TrainingExamples.inputs`."""

    def export_graphs(self) -> list[onnx.ModelProto]:
        """Return graphs that compute `logits` when their inputs and outputs are linked by name."""

    def get_details(self) -> dict[str, Any]:
        """Return JSON-serialisable details of the fit, for the MLflow run and the report."""


class FixedFeatures(Protocol):
    """Features that do not depend on the training data, and can therefore be cached."""

    @property
    def cache_key(self) -> str:
        """An identifier of the weights and parameters that determine the features."""

    def compute_features(
        self, waveforms: Sequence[FloatArray], fit_settings: FitSettings, /
    ) -> dict[str, FloatArray]:
        """Return matrices of shape (clip_count, feature_count) by cache key.

        The result has `cache_key`, and the keys of any other features that the same pass computes.
        """

    def export_graph(self) -> onnx.ModelProto:
        """Return a graph from the bundle's input to `embedding`."""


type FitFunction = Callable[[TrainingExamples, FitSettings], FittedEstimator]


@dataclass(frozen=True)
class FeatureSet:
    """One method that a study compares: its input, its features and its classifier.

    Attributes:
        fit: Trains the classifier.
        sample_rate: The sample rate of the input, in Hz.
        min_sample_count: Shorter clips are repeated to this length.
        config: The dataclass of the hyperparameters of `fit` and `fixed_features`, for MLflow.
        fixed_features: The features that `fit` receives, or None if it receives audio.
        max_training_rows: The limit on training calls. The largest classes are subsampled.
        extractor_name: The extractor that computes the features outside the ONNX graph, if any.
        licence_note: The licence terms that the bundle must state, if any.
        scoring_cost: The approximate time to score a short call, relative to melnet.
        freeze_features: Converts a trained model to a feature set with that model's embeddings as
            fixed features. Under the paper's protocol, all folds use this feature set.
    """

    fit: FitFunction
    sample_rate: int
    min_sample_count: int
    config: object
    fixed_features: FixedFeatures | None = None
    max_training_rows: int | None = None
    extractor_name: str | None = None
    licence_note: str = ""
    scoring_cost: int = 100
    freeze_features: Callable[[Any], FeatureSet] | None = None


@dataclass(frozen=True)
class FeatureSetRequest:
    """The arguments of each module's `build_feature_set`.

    Attributes:
        name: The feature set's full name, such as `hubert:6`.
        sample_rate: The study's sample rate, in Hz. A pretrained model may require another.
        feature_set_names: All feature sets of the study, so that layers of one speech model can
            be computed in one pass.
        configs: The hyperparameters.
    """

    name: str
    sample_rate: int
    feature_set_names: Sequence[str]
    configs: ModelConfigs = field(default_factory=ModelConfigs)
