"""ONNX export of the SVM as matrix products, which run much faster than `SVMClassifier`."""

from typing import Any

import numpy as np
import onnx
import skl2onnx
from skl2onnx.algebra import onnx_ops as op
from skl2onnx.common.data_types import FloatTensorType
from sklearn.pipeline import Pipeline

from meercall_training.methods.interface import ML_OPSET_VERSION, OPSET_VERSION
from meercall_training.methods.svm.estimator import GridSearchSvm, index_class_pairs
from meercall_training.methods.svm.search import MIN_RBF_EXPONENT


def export_svm_graph(pipeline: Pipeline) -> onnx.ModelProto:
    """Convert a fitted scaler and `GridSearchSvm` to a graph from `embedding` to `logits`."""
    graph: onnx.ModelProto = skl2onnx.convert_sklearn(
        pipeline,
        "svm",
        initial_types=[("embedding", FloatTensorType([1, pipeline.n_features_in_]))],
        final_types=[("logits", FloatTensorType([1, pipeline[-1].class_count_]))],
        target_opset={"": OPSET_VERSION, "ai.onnx.ml": ML_OPSET_VERSION},
    )
    return graph


def _make_node(op_type: str, *inputs: Any, **options: Any) -> Any:
    """Make a skl2onnx operator. Constants are cast to int64 if they are indices, else float32."""
    constant_dtype = np.int64 if op_type.startswith(("Gather", "Reduce")) else np.float32
    operands = [
        np.asarray(value, constant_dtype) if isinstance(value, float | int | np.ndarray) else value
        for value in inputs
    ]
    return getattr(op, f"Onnx{op_type}")(*operands, op_version=OPSET_VERSION, **options)


def _build_margin_nodes(svm: GridSearchSvm, z_scores: Any) -> Any:
    """Build the one-vs-one margins without their bias, with `compute_kernel_matrix`'s kernels."""
    _, gamma, kernel = svm.hyperparameters_
    if kernel == "linear":
        return _make_node("MatMul", z_scores, svm.support_vectors_.T @ svm.weights_)
    scaled_products = _make_node("MatMul", z_scores, gamma * svm.support_vectors_.T)
    if kernel == "poly":
        kernel_matrix = _make_node("Pow", scaled_products, 3.0)
    elif kernel == "sigmoid":
        kernel_matrix = _make_node("Tanh", scaled_products)
    else:
        squared_norm = _make_node("ReduceSumSquare", z_scores, np.array([1]))
        input_term = _make_node("Mul", squared_norm, gamma)
        support_term = gamma * np.square(svm.support_vectors_, dtype=float).sum(axis=1)
        cross_term = _make_node("Mul", scaled_products, 2.0)
        exponent = _make_node("Sub", _make_node("Sub", cross_term, support_term), input_term)
        kernel_matrix = _make_node("Exp", _make_node("Clip", exponent, MIN_RBF_EXPONENT, 0.0))
    return _make_node("MatMul", kernel_matrix, svm.weights_)


def _convert_svm(scope: Any, operator: Any, container: Any) -> None:
    """Add the equivalent of `GridSearchSvm.transform` to skl2onnx's graph."""
    svm = operator.raw_operator
    max_z_score = svm.config.max_z_score
    z_scores = _make_node("Clip", operator.inputs[0], -max_z_score, max_z_score)
    pair_indices, signs = index_class_pairs(svm.class_count_)
    margins = _make_node("Add", _build_margin_nodes(svm, z_scores), svm.bias_)
    class_margins = _make_node("Mul", _make_node("Gather", margins, pair_indices, axis=1), signs)
    logits = _make_node(
        "ReduceMin", class_margins, np.array([2]), keepdims=0, output_names=operator.outputs[:1]
    )
    logits.add_to(scope, container)


def _set_output_shape(operator: Any) -> None:
    operator.outputs[0].type = FloatTensorType([1, operator.raw_operator.class_count_])


skl2onnx.update_registered_converter(GridSearchSvm, "MeercallSVM", _set_output_shape, _convert_svm)
