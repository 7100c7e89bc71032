"""Building ONNX models from text, and merging several models into one."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper, version_converter

from meercall_training.methods.interface import ML_OPSET_VERSION, OPSET_VERSION

IR_VERSION = 8


def parse_onnx_model(text: str, **constants: ArrayLike) -> onnx.ModelProto:
    """Build a model from a graph in ONNX's textual syntax.

    Args:
        text: The graph. It refers to a constant by the graph's name and the keyword: in a graph
            named `head`, the constant `mean` is `head_mean`.
        **constants: The initializers. Signed integers become int64, and other values float32.
    """
    graph = onnx.parser.parse_graph(text)
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        graph.initializer.append(numpy_helper.from_array(array, f"{graph.name}_{name}"))
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", OPSET_VERSION)], ir_version=IR_VERSION
    )


def merge_onnx_models(
    models: Sequence[onnx.ModelProto], output_shapes: Mapping[str, list[int | None]]
) -> onnx.ModelProto:
    """Merge models into one graph, linking their inputs and outputs by name.

    Args:
        models: In topological order. The first model's inputs become the result's inputs.
        output_shapes: The shape of each float output of the result, by name. None is a dynamic
            axis.
    """
    opset_version = max(OPSET_VERSION, *map(_get_opset_version, models))
    versions_by_domain = {"ai.onnx.ml": ML_OPSET_VERSION}
    versions_by_domain |= {
        opset.domain: opset.version for model in models for opset in model.opset_import
    }
    versions_by_domain[""] = opset_version
    graphs = [
        _convert_to_opset(model, opset_version, prefix=f"part{index}_").graph
        for index, model in enumerate(models)
    ]
    merged_graph = helper.make_graph(
        nodes=[node for graph in graphs for node in graph.node],
        name="meercall",
        inputs=graphs[0].input,
        outputs=[
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
            for name, shape in output_shapes.items()
        ],
        initializer=[tensor for graph in graphs for tensor in graph.initializer],
    )
    opset_imports = [
        helper.make_opsetid(domain, version) for domain, version in versions_by_domain.items()
    ]
    return helper.make_model(merged_graph, opset_imports=opset_imports, ir_version=IR_VERSION)


def _get_opset_version(model: onnx.ModelProto) -> int:
    """Return the version of the default operator set that `model` imports."""
    return next((opset.version for opset in model.opset_import if not opset.domain), OPSET_VERSION)


def _convert_to_opset(model: onnx.ModelProto, version: int, prefix: str) -> onnx.ModelProto:
    # skl2onnx declares the lowest version that its operators allow. They are the same in
    # OPSET_VERSION, so they need no conversion.
    if _get_opset_version(model) == version or (
        model.producer_name == "skl2onnx" and version == OPSET_VERSION
    ):
        return model
    # The converter gives its new values the same names in every model, so they need a prefix.
    return onnx.compose.add_prefix(
        version_converter.convert_version(model, version),
        prefix,
        rename_inputs=False,
        rename_outputs=False,
    )
