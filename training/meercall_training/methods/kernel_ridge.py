"""A kernel ridge classifier with a Gaussian (RBF) kernel on principal components."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from scipy.linalg import solve
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.extmath import randomized_svd

from meercall.audio.samples import FloatArray
from meercall_training.configs.classifiers import KernelRidgeConfig
from meercall_training.methods.interface import EstimatorOutput, TrainingExamples
from meercall_training.methods.onnx_tools import parse_onnx_model
from meercall_training.settings import FitSettings

KERNEL_RIDGE_GRAPH_TEXT = """
kernel (float[1, D] embedding) => (float[1, K] logits) {
    kernel_centred = Sub(embedding, kernel_mean)
    kernel_scaled = Div(kernel_centred, kernel_scale)
    kernel_z_scores = Clip(kernel_scaled, kernel_min_z_score, kernel_max_z_score)
    kernel_point = MatMul(kernel_z_scores, kernel_components)
    kernel_squared_norm = ReduceSumSquare(kernel_point)
    kernel_linear_term = Gemm<alpha = 2.0>(kernel_point, kernel_training_points, kernel_offsets)
    kernel_exponent = Sub(kernel_linear_term, kernel_squared_norm)
    kernel_similarity = Exp(kernel_exponent)
    logits = MatMul(kernel_similarity, kernel_weights)
}
"""


@dataclass(frozen=True)
class KernelRidgeModel:
    """A fitted kernel ridge classifier. `KERNEL_RIDGE_GRAPH_TEXT` refers to its fields by name.

    Attributes:
        mean: The mean of each feature.
        scale: The divisor that standardises each feature.
        components: The principal axes, scaled so that the kernel's coefficient is 1. Shape
            (feature_count, component_count).
        training_points: The projected training calls. Shape (component_count, call_count).
        weights: The dual coefficients. Shape (call_count, class_count).
        max_z_score: The limit on standardised features, in standard deviations.
    """

    mean: FloatArray
    scale: FloatArray
    components: FloatArray
    training_points: FloatArray
    weights: FloatArray
    max_z_score: float

    def predict(self, inputs: FloatArray) -> EstimatorOutput:
        z_scores = ((inputs - self.mean) / self.scale).clip(-self.max_z_score, self.max_z_score)
        kernel_matrix = _compute_rbf_kernel(z_scores @ self.components, self.training_points)
        return EstimatorOutput(logits=kernel_matrix @ self.weights, embeddings=inputs)

    def export_graphs(self) -> list[onnx.ModelProto]:
        offsets = -np.square(self.training_points).sum(axis=0)
        return [
            parse_onnx_model(
                KERNEL_RIDGE_GRAPH_TEXT,
                **vars(self),
                min_z_score=-self.max_z_score,
                offsets=offsets,
            )
        ]

    def get_details(self) -> dict[str, Any]:
        return {}


def fit_kernel_ridge(
    examples: TrainingExamples, _fit_settings: FitSettings, config: KernelRidgeConfig
) -> KernelRidgeModel:
    """Fit kernel ridge regression to one-hot targets, with balanced class weights."""
    inputs, labels = examples.inputs, examples.labels
    mean, scale = inputs.mean(axis=0), inputs.std(axis=0)
    scale += config.scale_offset * scale.mean() + 1e-9
    z_scores = ((inputs - mean) / scale).clip(-config.max_z_score, config.max_z_score)
    rank = min(config.component_count, *z_scores.shape)
    _, _, axes = randomized_svd(z_scores, rank, n_iter=config.svd_iteration_count, random_state=0)
    components = axes.T
    components *= (config.gamma / z_scores.shape[1]) ** 0.5
    points = z_scores @ components
    sample_weights = compute_sample_weight("balanced", labels)
    one_hot_labels = np.eye(labels.max() + 1)[labels]
    targets = one_hot_labels * sample_weights[:, None] ** config.class_weight_exponent
    kernel_matrix = _compute_rbf_kernel(points, points.T)
    kernel_matrix[np.diag_indices_from(kernel_matrix)] += config.alpha / sample_weights
    weights = solve(kernel_matrix, targets.astype(np.float32), assume_a="sym")
    return KernelRidgeModel(
        mean=np.ascontiguousarray(mean, np.float32),
        scale=np.ascontiguousarray(scale, np.float32),
        components=np.ascontiguousarray(components, np.float32),
        training_points=np.ascontiguousarray(points.T, np.float32),
        weights=np.ascontiguousarray(weights, np.float32),
        max_z_score=config.max_z_score,
    )


def _compute_rbf_kernel(row_points: FloatArray, column_points: FloatArray) -> FloatArray:
    """Return exp(-squared distance) from each row of one matrix to each column of the other."""
    row_squared_norms = np.square(row_points).sum(axis=1, keepdims=True)
    squared_norm_sums = row_squared_norms + np.square(column_points).sum(axis=0)
    return np.exp(2 * row_points @ column_points - squared_norm_sums)
