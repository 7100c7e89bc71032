"""A user's ONNX waveform encoder, named as `onnx:FILE[@RATE[/SECONDS]]`, with a linear probe."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import inliner

from meercall import limits
from meercall.audio.samples import FloatArray
from meercall.bundle.onnx_session import create_onnx_session
from meercall.errors import FileError
from meercall_training.methods.interface import FeatureSet, FeatureSetRequest
from meercall_training.methods.linear_probe import fit_linear_probe
from meercall_training.methods.onnx_tools import merge_onnx_models, parse_onnx_model
from meercall_training.methods.pretrained.versions import compute_file_version
from meercall_training.settings import FitSettings

FEATURE_SET_NAME_PATTERN = re.compile(
    r"onnx:(?P<file>.+?)(@(?P<rate>\d+)(/(?P<seconds>\d*\.?\d+))?)?"
)
SAMPLE_RATE_METADATA_KEYS = ("sample_rate", "sampling_rate")
# No name in these graphs starts with `encoder_`, which is the prefix of the encoder's values.
VARIABLE_LENGTH_GRAPH_TEXT = """
window (float[1, N] waveform) => (float[1, M] windowed) { windowed = Identity(waveform) }
"""
# This pads a short clip with zeros on both sides. Negative pads crop a long clip to its centre.
FIXED_WINDOW_GRAPH_TEXT = """
window (float[1, N] waveform) => (float[1, M] windowed) {
    window_input_shape = Shape(waveform)
    window_total_pad = Sub(window_output_shape, window_input_shape)
    window_start_pad = Div(window_total_pad, window_two)
    window_end_pad = Sub(window_total_pad, window_start_pad)
    window_pads = Concat<axis = 0>(window_start_pad, window_end_pad)
    windowed = Pad(waveform, window_pads)
}
"""
RESHAPE_INPUT_GRAPH_TEXT = """
reshape (float[1, M] windowed) => (float[] model_input) {
    model_input = Reshape(windowed, reshape_input_shape)
}
"""
# This averages over every axis except the last.
MEAN_POOLING_GRAPH_TEXT = """
pool (float[] model_output) => (float[1, D] embedding) {
    pool_embedding_size = Shape<start = -1>(model_output)
    pool_shape = Concat<axis = 0>(pool_inferred_size, pool_embedding_size)
    pool_frames = Reshape(model_output, pool_shape)
    embedding = ReduceMean(pool_frames, pool_axes)
}
"""


@dataclass(frozen=True)
class OnnxEncoderFeatures:
    """The mean-pooled output of an ONNX encoder, as `FixedFeatures`.

    Attributes:
        file: The encoder's file.
        window_size: The input length in samples, or None if the encoder accepts any length.
        cache_key: An identifier of the file and of the input's format.
        load_model: Reads `file` as an ONNX model.
    """

    file: Path
    window_size: int | None
    cache_key: str
    load_model: Callable[[Path], onnx.ModelProto]

    def compute_features(
        self, waveforms: Sequence[FloatArray], _fit_settings: FitSettings
    ) -> dict[str, FloatArray]:
        session = _create_encoder_session(self)
        try:
            embeddings = [
                session.run(None, {"waveform": waveform[None]})[0] for waveform in waveforms
            ]
        except Exception as error:  # onnxruntime's errors have no common base class.
            raise FileError(
                self.file,
                "failed to run on the clips; if it needs a fixed input length, "
                f"give it as onnx:FILE@RATE/SECONDS: {error}",
            ) from None
        return {self.cache_key: np.concatenate(embeddings)}

    def export_graph(self) -> onnx.ModelProto:
        """Return the encoder with windowing before it and mean pooling after it.

        The pooled output is the first whose name contains `embed`, or else the first output.
        """
        model = inliner.inline_local_functions(self.load_model(self.file))
        waveform_input = _get_waveform_input(model, self.file)
        output_names = [output.name for output in model.graph.output]
        output_name = next(
            (name for name in output_names if "embed" in name.casefold()), output_names[0]
        )
        input_rank = len(waveform_input.type.tensor_type.shape.dim)
        # The encoder's names are arbitrary, and could collide with those of the other graphs.
        encoder = onnx.compose.add_prefix(model, "encoder_")
        graph, make_identity = encoder.graph, partial(onnx.helper.make_node, "Identity")
        graph.node.insert(0, make_identity(["model_input"], [f"encoder_{waveform_input.name}"]))
        graph.node.append(make_identity([f"encoder_{output_name}"], ["model_output"]))
        del graph.input[:], graph.output[:]
        graph.input.append(onnx.helper.make_value_info("model_input", waveform_input.type))
        graph.output.append(onnx.helper.make_empty_tensor_value_info("model_output"))
        windowing = (
            parse_onnx_model(FIXED_WINDOW_GRAPH_TEXT, output_shape=[1, self.window_size], two=2)
            if self.window_size
            else parse_onnx_model(VARIABLE_LENGTH_GRAPH_TEXT)
        )
        input_shape = [*[1] * (input_rank - 1), -1]
        reshaping = parse_onnx_model(RESHAPE_INPUT_GRAPH_TEXT, input_shape=input_shape)
        pooling = parse_onnx_model(MEAN_POOLING_GRAPH_TEXT, inferred_size=[-1], axes=[0])
        return merge_onnx_models([windowing, reshaping, encoder, pooling], {"embedding": [1, None]})


@lru_cache(maxsize=1)
def _create_encoder_session(features: OnnxEncoderFeatures) -> Any:
    return create_onnx_session(features.export_graph().SerializeToString())


def _read_onnx_file(file: Path) -> onnx.ModelProto:
    try:
        return onnx.load(file, "protobuf")
    except Exception as error:  # Protobuf's errors and OSError have no common base class.
        raise FileError(file, f"cannot be read as ONNX: {error}") from None


def _get_waveform_input(model: onnx.ModelProto, file: Path) -> onnx.ValueInfoProto:
    """Return the model's only required input. An input with an initializer is optional."""
    initializer_names = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in initializer_names]
    if len(inputs) != 1 or not inputs[0].type.tensor_type.shape.dim or not model.graph.output:
        raise FileError(
            file,
            "must have exactly one input, the waveform, and at least one output; "
            f"its inputs are {[value.name for value in inputs]}",
        )
    return inputs[0]


def build_feature_set(request: FeatureSetRequest) -> FeatureSet:
    """Build the `onnx:FILE[@RATE[/SECONDS]]` feature set.

    RATE overrides the sample rate in the model's metadata. A fixed input length in the model
    overrides SECONDS.

    Raises:
        FileError: The file is not an ONNX waveform encoder, or its sample rate is unknown.
    """
    name_match = FEATURE_SET_NAME_PATTERN.fullmatch(request.name)
    assert name_match
    file = Path(name_match["file"]).expanduser().resolve()
    model = _read_onnx_file(file)
    # This is 0 if the axis is dynamic.
    input_length = _get_waveform_input(model, file).type.tensor_type.shape.dim[-1].dim_value
    metadata_rates = (
        item.value for item in model.metadata_props if item.key in SAMPLE_RATE_METADATA_KEYS
    )
    rate_text = name_match["rate"] or next(metadata_rates, "")
    min_rate, max_rate = limits.MIN_SAMPLE_RATE_HZ, limits.MAX_SAMPLE_RATE_HZ
    if not (rate_text.isdecimal() and min_rate <= int(rate_text) <= max_rate):
        raise FileError(
            file,
            f"its sample rate is missing, or is not from {min_rate} to {max_rate} Hz; "
            f"give it after the file name, for example onnx:{name_match['file']}@32000",
        )
    sample_rate = int(rate_text)
    window_size = input_length or round(float(name_match["seconds"] or 0) * sample_rate) or None
    config = request.configs.encoder
    return FeatureSet(
        fit=partial(fit_linear_probe, config=config.probe),
        sample_rate=sample_rate,
        min_sample_count=1 if window_size else round(config.min_clip_seconds * sample_rate),
        config=config,
        fixed_features=OnnxEncoderFeatures(
            file=file,
            window_size=window_size,
            cache_key=f"{file.name} {compute_file_version(file)} {sample_rate} {window_size}",
            load_model=_read_onnx_file,
        ),
        max_training_rows=config.probe.max_training_rows,
        licence_note=f"Holds the weights of {file.name}, under their own licence.",
    )
