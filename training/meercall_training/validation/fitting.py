"""The work unit that fits one classifier in a worker process, and its results."""

import time
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import onnx

from meercall_training.configs.ood import OodConfig
from meercall_training.methods.interface import FeatureSet, FittedEstimator, TrainingExamples
from meercall_training.methods.mahalanobis import MahalanobisOodModel, fit_ood_model
from meercall_training.settings import FitSettings

type FitOutputKind = Literal["scores", "model", "graphs"]


@dataclass(frozen=True)
class FitScores:
    """A fitted classifier's outputs for a set of calls.

    Attributes:
        logits: Shape (call, class). A class without training calls has the logit -inf.
        distances: The Mahalanobis distance of each call to the nearest class.
        network_logits: If an SVM classifies a network's features, the network's own logits.
    """

    logits: np.ndarray
    distances: np.ndarray
    network_logits: np.ndarray | None = None


@dataclass(frozen=True)
class FitResult:
    """The result of `fit_and_score_model`, whose `output_kind` selects the optional fields."""

    scores: FitScores
    details: dict[str, Any] = field(default_factory=dict)
    model: FittedEstimator | None = None
    ood_model: MahalanobisOodModel | None = None
    graphs: list[onnx.ModelProto] = field(default_factory=list)
    export_error_message: str = ""


def fit_and_score_model(
    feature_set: FeatureSet,
    examples: TrainingExamples,
    scored_inputs: np.ndarray,
    class_count: int,
    fit_settings: FitSettings,
    ood_config: OodConfig,
    output_kind: FitOutputKind,
) -> FitResult:
    """Fit a classifier and its OOD model to `examples`, and score `scored_inputs`.

    Args:
        feature_set: The features and the classifier to fit.
        examples: The training calls, which may lack some classes.
        scored_inputs: The calls to score. Their labels are not passed, so they cannot leak.
        class_count: The number of classes in the study.
        fit_settings: The seed, device, training effort and frequency band.
        ood_config: The hyperparameters of the OOD model.
        output_kind: `scores` returns only the scores and details. `model` adds the estimator.
            `graphs` adds the ONNX graphs and the OOD model, or the error if the export fails.
    """
    trained_classes, labels = np.unique(examples.labels, return_inverse=True)

    def expand_to_all_classes(logits: np.ndarray) -> np.ndarray:
        all_logits = np.full((len(scored_inputs), class_count), -np.inf)
        all_logits[:, trained_classes] = logits
        return all_logits

    if len(trained_classes) == 1:
        distances = np.zeros(len(scored_inputs))
        return FitResult(FitScores(expand_to_all_classes(np.zeros(1)), distances))
    start_time = time.perf_counter()
    model = feature_set.fit(replace(examples, labels=labels), fit_settings)
    details = model.get_details() | {"fit_seconds": round(time.perf_counter() - start_time, 1)}
    ood_model = fit_ood_model(model.predict(examples.inputs).embeddings, labels, ood_config)
    logits, embeddings, network_logits = model.predict(scored_inputs)
    scores = FitScores(
        expand_to_all_classes(logits),
        ood_model.compute_distances(embeddings),
        None if network_logits is None else expand_to_all_classes(network_logits),
    )
    if output_kind != "graphs":
        return FitResult(scores, details, model=model if output_kind == "model" else None)
    try:
        fixed_features = feature_set.fixed_features
        graphs = [fixed_features.export_graph()] if fixed_features else []
        graphs += model.export_graphs()
    except Exception as error:  # exporters raise many types, and the metrics remain valid
        return FitResult(scores, details, export_error_message=f"{type(error).__name__}: {error}")
    return FitResult(scores, details, ood_model=ood_model, graphs=graphs)
