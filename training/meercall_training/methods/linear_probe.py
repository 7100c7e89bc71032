"""A linear probe: a ridge classifier on the embeddings of a pretrained encoder."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from meercall.audio.samples import FloatArray
from meercall_training.configs.classifiers import LinearProbeConfig
from meercall_training.methods.interface import EstimatorOutput, TrainingExamples
from meercall_training.methods.onnx_tools import parse_onnx_model
from meercall_training.settings import FitSettings

LINEAR_PROBE_GRAPH_TEXT = """
probe (float[1, D] embedding) => (float[1, K] logits) {
    probe_centred = Sub(embedding, probe_mean)
    probe_scaled = Div(probe_centred, probe_scale)
    probe_z_scores = Clip(probe_scaled, probe_min_z_score, probe_max_z_score)
    logits = Gemm(probe_z_scores, probe_weights, probe_bias)
}
"""


@dataclass(frozen=True)
class LinearProbeModel:
    """A fitted linear probe. `LINEAR_PROBE_GRAPH_TEXT` refers to its fields by name.

    Attributes:
        mean: The mean of each feature.
        scale: The divisor that standardises each feature.
        weights: Shape (feature_count, class_count).
        bias: Shape (class_count,).
        max_z_score: The limit on standardised features, in standard deviations.
    """

    mean: FloatArray
    scale: FloatArray
    weights: FloatArray
    bias: FloatArray
    max_z_score: float

    def predict(self, inputs: FloatArray) -> EstimatorOutput:
        z_scores = ((inputs - self.mean) / self.scale).clip(-self.max_z_score, self.max_z_score)
        return EstimatorOutput(logits=z_scores @ self.weights + self.bias, embeddings=inputs)

    def export_graphs(self) -> list[onnx.ModelProto]:
        return [
            parse_onnx_model(LINEAR_PROBE_GRAPH_TEXT, **vars(self), min_z_score=-self.max_z_score)
        ]

    def get_details(self) -> dict[str, Any]:
        return {}


def fit_linear_probe(
    examples: TrainingExamples, _fit_settings: FitSettings, config: LinearProbeConfig
) -> LinearProbeModel:
    """Fit ridge regression to one-hot targets, with balanced class weights."""
    scaler, labels = StandardScaler().fit(examples.inputs), examples.labels
    z_scores = scaler.transform(examples.inputs).clip(-config.max_z_score, config.max_z_score)
    targets = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    ridge = Ridge(alpha=config.alpha_per_feature * z_scores.shape[1])
    ridge.fit(z_scores, targets, sample_weight=compute_sample_weight("balanced", labels))
    return LinearProbeModel(
        mean=np.ascontiguousarray(scaler.mean_, np.float32),
        scale=np.ascontiguousarray(scaler.scale_, np.float32),
        weights=np.ascontiguousarray(ridge.coef_.T, np.float32),
        bias=np.ascontiguousarray(ridge.intercept_, np.float32),
        max_z_score=config.max_z_score,
    )
