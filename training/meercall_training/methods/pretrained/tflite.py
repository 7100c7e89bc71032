"""Convert BirdNET's TFLite graph to ONNX.

The input has a fixed length, so one run in LiteRT gives every shape and index tensor as a
constant (constant folding). Only the floating-point operators need converting.
"""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnxscript import GraphBuilder, OpBuilder

from meercall.errors import FileError, require_extra
from meercall_training.methods.interface import OPSET_VERSION
from meercall_training.methods.onnx_tools import IR_VERSION

# Indexed by TFLite's Padding enum: SAME, VALID. ONNX's NOTSET without `pads` equals VALID,
# and lets onnxruntime fuse a preceding Pad into the convolution.
AUTO_PAD = ("SAME_UPPER", "NOTSET")
FUSED_RELU = 1  # in TFLite's ActivationFunctionType enum
NHWC_TO_NCHW, NCHW_TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]


def _add_initializer(op: OpBuilder, array: np.ndarray) -> ir.Value:
    return op.initializer(ir.tensor(array), f"constant_{len(op.builder.graph.initializers)}")


def _add_window_operator(
    op: OpBuilder, op_type: str, options: Any, x: ir.Value, *weights: ir.Value, **attributes: Any
) -> ir.Value:
    """Add a convolution or pooling. TFLite's layout is NHWC and ONNX's is NCHW."""
    output = getattr(op, op_type)(
        op.Transpose(x, perm=NHWC_TO_NCHW),
        *weights,
        strides=[options.strideH, options.strideW],
        auto_pad=AUTO_PAD[options.padding],
        **attributes,
    )
    return op.Transpose(output, perm=NCHW_TO_NHWC)


def _add_convolution(op: OpBuilder, options: Any, x: ir.Value, kernel: Any, bias: Any) -> ir.Value:
    is_depthwise = hasattr(options, "depthMultiplier")
    weight = kernel.const_value.numpy().transpose([3, 0, 1, 2] if is_depthwise else NHWC_TO_NCHW)
    group_count = len(weight) if is_depthwise else 1
    return _add_window_operator(
        op, "Conv", options, x, _add_initializer(op, weight), bias, group=group_count
    )


def _add_pooling(op_type: str, op: OpBuilder, options: Any, x: ir.Value) -> ir.Value:
    kernel_shape = [options.filterHeight, options.filterWidth]
    return _add_window_operator(op, op_type, options, x, kernel_shape=kernel_shape)


def _add_reduction(
    op_type: str, op: OpBuilder, options: Any, x: ir.Value, axes: np.ndarray
) -> ir.Value:
    return getattr(op, op_type)(x, axes.ravel().tolist(), keepdims=int(options.keepDims))


def _add_real_dft(op: OpBuilder, _options: Any, x: ir.Value, fft_shape: np.ndarray) -> ir.Value:
    """Add the DFT's real part, which is all that BirdNET keeps when it casts its FFT to float."""
    basis = np.fft.rfft(np.eye(fft_shape[-1])).real.astype(np.float32)
    return op.MatMul(x, _add_initializer(op, basis))


# Each converter takes the builder, the operator's options and its inputs.
CONVERTERS: dict[str, Callable[..., ir.Value]] = {
    # The caller reshapes every output to the shape that it has in LiteRT.
    **dict.fromkeys(("RESHAPE", "EXPAND_DIMS", "SQUEEZE", "CAST"), lambda op, _, x, *__: x),
    "ADD": lambda op, _, a, b: op.Add(a, b),
    "SUB": lambda op, _, a, b: op.Sub(a, b),
    "MUL": lambda op, _, a, b: op.Mul(a, b),
    "DIV": lambda op, _, a, b: op.Div(a, b),
    "POW": lambda op, _, a, b: op.Pow(a, b),
    "LOGISTIC": lambda op, _, x: op.Sigmoid(x),
    "MEAN": partial(_add_reduction, "ReduceMean"),
    "REDUCE_MIN": partial(_add_reduction, "ReduceMin"),
    "REDUCE_MAX": partial(_add_reduction, "ReduceMax"),
    "REVERSE_V2": lambda op, _, x, axes: op.Slice(x, [-1], [-(2**63)], axes.tolist(), [-1]),
    "TRANSPOSE": lambda op, _, x, axes: op.Transpose(x, perm=axes.tolist()),
    "PAD": lambda op, _, x, pads: op.Pad(x, pads.T.ravel().tolist()),
    "STRIDED_SLICE": lambda op, _, x, starts, ends, steps: op.Slice(
        x, starts.tolist(), ends.tolist(), list(range(len(starts))), steps.tolist()
    ),
    "GATHER": lambda op, options, x, indices: op.Gather(
        x, _add_initializer(op, indices), axis=options.axis
    ),
    "CONCATENATION": lambda op, options, *inputs: op.Concat(*inputs, axis=options.axis),
    "FULLY_CONNECTED": lambda op, _, *inputs: op.Gemm(*inputs, transB=1),
    "CONV_2D": _add_convolution,
    "DEPTHWISE_CONV_2D": _add_convolution,
    "AVERAGE_POOL_2D": partial(_add_pooling, "AveragePool"),
    "MAX_POOL_2D": partial(_add_pooling, "MaxPool"),
    "RFFT2D": _add_real_dft,
}


def convert_tflite_to_onnx(file: Path) -> tuple[onnx.ModelProto, np.ndarray, np.ndarray]:
    """Convert a TFLite classifier, without its last layer, to a graph from `audio` to `embedding`.

    Returns:
        The ONNX model, a random input, and the embedding that LiteRT computes for that input.

    Raises:
        FileError: `file` is not TFLite, or has an operator that is not in CONVERTERS.
    """
    with require_extra("birdnet"):
        from ai_edge_litert import schema_py_generated as schema
        from ai_edge_litert.interpreter import Interpreter
    try:
        with warnings.catch_warnings(action="ignore"):  # LiteRT warns that this option is slow.
            interpreter = Interpreter(str(file), experimental_preserve_all_tensors=True)
    except ValueError as error:
        raise FileError(file, f"cannot be read as TFLite: {error}") from None
    model = schema.ModelT.InitFromPackedBuf(file.read_bytes(), 0)
    graph = model.subgraphs[0]
    input_index, embedding_index = graph.inputs[0], graph.operators[-1].inputs[0]
    input_shape = graph.tensors[input_index].shape
    example_input = np.random.default_rng(0).normal(size=input_shape).astype(np.float32)
    interpreter.allocate_tensors()
    interpreter.set_tensor(input_index, example_input)
    interpreter.invoke()

    names_by_code = {
        code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()
    }
    operator_names = [
        names_by_code[max(code.builtinCode, code.deprecatedBuiltinCode)]
        for code in model.operatorCodes
    ]
    float_types = schema.TensorType.FLOAT32, schema.TensorType.COMPLEX64
    operators = [
        (operator_names[operator.opcodeIndex], operator)
        for operator in graph.operators[:-1]
        if graph.tensors[operator.outputs[0]].type in float_types
    ]
    if unsupported := sorted({name for name, _ in operators} - CONVERTERS.keys()):
        raise FileError(file, f"is not BirdNET 2.4 in FP32: it uses {', '.join(unsupported)}")
    onnx_model = _build_onnx_model(interpreter, operators, input_index, embedding_index)
    return onnx_model, example_input, interpreter.get_tensor(embedding_index)


def _build_onnx_model(
    interpreter: Any, operators: list[tuple[str, Any]], input_index: int, output_index: int
) -> onnx.ModelProto:
    """Convert named TFLite operators, reading constants and shapes from an invoked interpreter."""
    builder = GraphBuilder(
        ir.Graph([], [], nodes=[], opset_imports={"": OPSET_VERSION}, name="tflite")
    )
    op, input_shape = builder.op, interpreter.get_tensor(input_index).shape
    values = {input_index: builder.input("audio", ir.DataType.FLOAT, input_shape)}

    def get_operand(index: int) -> ir.Value | np.ndarray:
        if index in values:
            return values[index]
        array = np.asarray(interpreter.get_tensor(index))
        return _add_initializer(op, array) if array.dtype.kind == "f" else array

    for name, operator in operators:
        operands = [get_operand(index) for index in operator.inputs if index >= 0]
        output = CONVERTERS[name](op, operator.builtinOptions, *operands)
        if getattr(operator.builtinOptions, "fusedActivationFunction", None) == FUSED_RELU:
            output = op.Relu(output)
        shape = interpreter.get_tensor(operator.outputs[0]).shape
        values[operator.outputs[0]] = output if output.shape == shape else op.Reshape(output, shape)
    builder.add_output(values[output_index], "embedding")
    model = ir.Model(builder.graph, ir_version=IR_VERSION)
    RemoveUnusedNodesPass()(model)  # This removes the kernels that are in TFLite's layout.
    return ir.to_proto(model)
