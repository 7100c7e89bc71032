"""Composition of a classifier's ONNX graphs into the single graph of its bundle."""

from collections.abc import Sequence

import onnx

from meercall.bundle.directory import Bundle
from meercall.bundle.manifest import CLASSIFIER_FILE_NAME
from meercall.scoring.classifier import PADDING_INPUT_NAME
from meercall_training.methods.mahalanobis import MahalanobisOodModel
from meercall_training.methods.onnx_tools import merge_onnx_models, parse_onnx_model
from meercall_training.validation.blend import BlendModel
from meercall_training.validation.calibration import MIN_DISTANCE_THRESHOLD

# Temperature scaling, and the ONNX equivalent of `MahalanobisOodModel.compute_distances`.
HEAD_GRAPH = """
head (float[N, D] embedding, float[N, K] logits) => (float[N, K] probabilities, float[N] distance) {
    head_logits = Mul(logits, head_inverse_temperature)
    probabilities = Softmax(head_logits)
    head_centred = Sub(embedding, head_mean)
    head_scaled = Mul(head_centred, head_inverse_scale)
    head_z_scores = Clip(head_scaled, head_min_z_score, head_max_z_score)
    head_projection = MatMul(head_z_scores, head_components)
    head_correction = MatMul(head_projection, head_whitening_correction)
    head_whitened = Sub(head_z_scores, head_correction)
    head_unsqueezed = Unsqueeze(head_whitened, head_class_axis)
    head_offsets = Sub(head_unsqueezed, head_class_centroids)
    head_class_distances = ReduceL2<keepdims = 0>(head_offsets, head_last_axis)
    head_min_distance = ReduceMin<keepdims = 0>(head_class_distances, head_class_axis)
    distance = Mul(head_min_distance, head_distance_scale)
}
"""
# Tiles the waveform to a member's minimum length, as the scorer does for that member alone. The
# number of repeats is a ceiling division: (min_shape - 1) // shape + 1.
MEMBER_INPUT_GRAPH = """
{0}_in (float[1, N] waveform) => (float[1, M] {0}_waveform) {{
    {0}_in_shape = Shape(waveform)
    {0}_in_dividend = Sub({0}_in_min_shape, {0}_in_one)
    {0}_in_quotient = Div({0}_in_dividend, {0}_in_shape)
    {0}_in_repeats = Add({0}_in_quotient, {0}_in_one)
    {0}_waveform = Tile(waveform, {0}_in_repeats)
}}
"""
MEMBER_OUTPUT_GRAPH = """
{0}_out (float[1, K] {0}_probabilities, float[1] {0}_distance)
    => (float[1, K] {0}_weighted_logits, float[1] {0}_weighted_distance) {{
    {0}_out_floored = Max({0}_probabilities, {0}_out_min_probability)
    {0}_out_log = Log({0}_out_floored)
    {0}_weighted_logits = Mul({0}_out_log, {0}_out_weight)
    {0}_weighted_distance = Mul({0}_distance, {0}_out_distance_scale)
}}
"""
BLEND_SUM_GRAPH = """
total ({inputs}) => (float[1, K] probabilities, float[1] distance, float[1, D] embedding) {{
    total_logits = Sum({logits})
    probabilities = Softmax(total_logits)
    distance = Sum({distances})
    embedding = Identity(member0_embedding)
}}
"""


def build_classifier_graph(
    graphs: Sequence[onnx.ModelProto], inverse_temperature: float, ood_model: MahalanobisOodModel
) -> bytes:
    """Chain `graphs`, append the calibration and the OOD distance, and serialise the result.

    Args:
        graphs: In the order of execution. They must output `embedding` and `logits`.
        inverse_temperature: The factor on the logits.
        ood_model: The model that gives the output `distance`.
    """
    head = parse_onnx_model(
        HEAD_GRAPH,
        **vars(ood_model),
        min_z_score=-ood_model.max_z_score,
        class_axis=[1],
        last_axis=[-1],
        inverse_temperature=float(inverse_temperature),
    )
    class_count, embedding_size = ood_model.class_centroids.shape
    return _serialise_merged_graph([*graphs, head], class_count, embedding_size)


def build_blend_graph(members: Sequence[Bundle], blend: BlendModel) -> bytes:
    """Combine the members' graphs into the blend's graph, and serialise it.

    The distance is the weighted mean of the members' distances, each relative to its threshold.
    The embedding is the first member's.
    """
    models = [onnx.load(bundle.verify_graph(CLASSIFIER_FILE_NAME)) for bundle in members]
    prefixes = [f"member{index}" for index in range(len(members))]
    graphs = []
    for index, (bundle, weight) in enumerate(zip(members, blend.weights, strict=True)):
        manifest, prefix = bundle.manifest, prefixes[index]
        distance_threshold = max(manifest.thresholds.distance, MIN_DISTANCE_THRESHOLD)
        graphs += [
            parse_onnx_model(
                MEMBER_INPUT_GRAPH.format(prefix),
                min_shape=[1, manifest.preprocessing.min_samples],
                one=1,
            ),
            onnx.compose.add_prefix(models[index], f"{prefix}_"),
            parse_onnx_model(
                MEMBER_OUTPUT_GRAPH.format(prefix),
                min_probability=blend.min_probability,
                weight=weight,
                distance_scale=blend.normalised_weights[index] / distance_threshold,
            ),
        ]
    graphs.append(_build_sum_graph(prefixes))
    class_count, _, embedding_size = (
        output.type.tensor_type.shape.dim[-1].dim_value for output in models[0].graph.output
    )
    return _serialise_merged_graph(graphs, class_count, embedding_size)


def _build_sum_graph(prefixes: Sequence[str]) -> onnx.ModelProto:
    """Build the graph that sums the weighted outputs of the members with these name prefixes."""
    logits = [f"{prefix}_weighted_logits" for prefix in prefixes]
    distances = [f"{prefix}_weighted_distance" for prefix in prefixes]
    inputs = [
        *(f"float[1, K] {name}" for name in logits),
        *(f"float[1] {name}" for name in distances),
        "float[1, D] member0_embedding",
    ]
    text = BLEND_SUM_GRAPH.format(
        inputs=", ".join(inputs), logits=", ".join(logits), distances=", ".join(distances)
    )
    return parse_onnx_model(text)


def _serialise_merged_graph(
    graphs: Sequence[onnx.ModelProto], class_count: int, embedding_size: int
) -> bytes:
    """Merge `graphs` into one with a bundle's outputs. Only one with padding accepts batches."""
    has_padding_input = any(value.name == PADDING_INPUT_NAME for value in graphs[0].graph.input)
    batch_size = None if has_padding_input else 1
    output_shapes = {
        "probabilities": [batch_size, class_count],
        "distance": [batch_size],
        "embedding": [batch_size, embedding_size],
    }
    return bytes(merge_onnx_models(graphs, output_shapes).SerializeToString())
