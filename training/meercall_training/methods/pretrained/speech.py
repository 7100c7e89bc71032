"""Mean-pooled hidden states of self-supervised speech models, with an SVM.

Hidden state 0 is the input of the first transformer layer, and state n is the output of layer n.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import onnx
import torch
from torch import nn

from meercall.audio.samples import FloatArray
from meercall.errors import UnavailableError
from meercall_training.configs.features import SpeechConfig
from meercall_training.methods.feature_sets import split_layer_selector
from meercall_training.methods.interface import FeatureSet, FeatureSetRequest
from meercall_training.methods.svm import fit_svm
from meercall_training.methods.torch_tools import export_module, select_device, use_torch_seed
from meercall_training.settings import PAPER_SAMPLE_RATE, FitSettings


@dataclass(frozen=True)
class SpeechCheckpoint:
    """A speech model that has been located but not loaded.

    Attributes:
        load_encoder: Takes `source` and a layer count n, and returns a module that maps waveforms
            to hidden states 0 to n, each of shape (batch_size, frame_count, hidden_size).
        source: The checkpoint's directory, or an s3prl upstream's name.
        version: An identifier of the weights and the preprocessing, for cache keys.
        layer_count: The number of transformer layers.
    """

    load_encoder: Callable[[str, int], nn.Module]
    source: str
    version: str
    layer_count: int


def resolve_state_indices(layer_selector: str, layer_count: int) -> range:
    """Return the indices of the hidden states that `layer_selector` averages."""
    if layer_selector == "mean":
        return range(1, layer_count + 1)
    if layer_selector.isdecimal():
        index = int(layer_selector)
    else:
        index = {"cnn": 0, "last": layer_count}[layer_selector]
    return range(index, index + 1)


class MeanPooledEncoder(nn.Module):
    """An encoder whose hidden states are averaged over time and over each of `state_ranges`."""

    def __init__(self, encoder: nn.Module, state_ranges: Sequence[range]) -> None:
        super().__init__()
        self.encoder = encoder
        self.state_ranges = state_ranges

    def forward(self, waveform: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Map shape (batch_size, sample_count) to (batch_size, hidden_size) for each range."""
        means = [state.mean(1) for state in self.encoder(waveform)]
        return tuple(
            torch.stack([means[i] for i in indices]).mean(0) for indices in self.state_ranges
        )


@lru_cache(maxsize=1)
def _load_cached_encoder(checkpoint: SpeechCheckpoint, layer_count: int) -> nn.Module:
    return checkpoint.load_encoder(checkpoint.source, layer_count).eval()


def _build_pooled_encoder(
    checkpoint: SpeechCheckpoint, state_ranges: Sequence[range]
) -> MeanPooledEncoder:
    layer_count = max(indices[-1] for indices in state_ranges)
    return MeanPooledEncoder(_load_cached_encoder(checkpoint, layer_count), state_ranges)


@lru_cache(maxsize=1)
def _export_pooled_encoder(
    checkpoint: SpeechCheckpoint, state_ranges: tuple[range, ...]
) -> onnx.ModelProto:
    """Export one graph with an output for each range, since tracing takes a second per layer."""
    output_names = [f"state_mean{index}" for index in range(len(state_ranges))]
    with use_torch_seed(0):
        encoder = _build_pooled_encoder(checkpoint, state_ranges).cpu()
        return export_module(encoder, {"waveform": torch.randn(1, 4000)}, output_names)


@dataclass(frozen=True)
class SpeechFeatures:
    """The mean of some hidden states of a speech model, as `FixedFeatures`.

    Attributes:
        checkpoint: The model.
        state_indices: The hidden states that this feature set averages.
        all_state_ranges: The `state_indices` of every feature set in the study that uses this
            checkpoint. One forward pass computes them all.
        config: The hyperparameters.
    """

    checkpoint: SpeechCheckpoint
    state_indices: range
    all_state_ranges: tuple[range, ...]
    config: SpeechConfig

    @property
    def cache_key(self) -> str:
        return self._format_cache_key(self.state_indices)

    def compute_features(
        self, waveforms: Sequence[FloatArray], fit_settings: FitSettings
    ) -> dict[str, FloatArray]:
        device = select_device(fit_settings.device)
        batch_outputs = []
        with use_torch_seed(0), torch.no_grad():
            encoder = _build_pooled_encoder(self.checkpoint, self.all_state_ranges).to(device)
            # Padding would change the values, so only clips of equal length share a batch.
            for sample_count, group in itertools.groupby(waveforms, len):
                batch_size = self.config.batch_sample_count // sample_count + 1
                for batch in torch.from_numpy(np.stack(list(group))).split(batch_size):
                    batch_outputs.append(torch.stack(encoder(batch.to(device))).cpu())
        matrices = torch.cat(batch_outputs, dim=1).numpy()
        return dict(zip(map(self._format_cache_key, self.all_state_ranges), matrices, strict=True))

    def export_graph(self) -> onnx.ModelProto:
        """Return the subgraph that computes `state_indices`, without the layers after them."""
        full_model = _export_pooled_encoder(self.checkpoint, self.all_state_ranges)
        output_name = f"state_mean{self.all_state_ranges.index(self.state_indices)}"
        model = onnx.utils.Extractor(full_model).extract_model(["waveform"], [output_name])
        # Without a prefix, WavLM's intermediate value `embedding` would collide with the output.
        onnx.compose.add_prefix(model, "speech_", inplace=True)
        make_identity = partial(onnx.helper.make_node, "Identity")
        model.graph.node.insert(0, make_identity(["waveform"], ["speech_waveform"]))
        model.graph.node.append(make_identity([f"speech_{output_name}"], ["embedding"]))
        model.graph.input[0].name, model.graph.output[0].name = "waveform", "embedding"
        return model

    def _format_cache_key(self, state_indices: range) -> str:
        return f"{self.checkpoint.version} states {state_indices[0]}-{state_indices[-1]}"


def build_speech_feature_set(
    request: FeatureSetRequest, checkpoint: SpeechCheckpoint
) -> FeatureSet:
    """Build the feature set for the layer of `checkpoint` that `request.name` selects.

    Raises:
        UnavailableError: The model does not have that layer.
    """
    model_name, layer_selector = split_layer_selector(request.name)
    layer_count = checkpoint.layer_count
    state_indices = resolve_state_indices(layer_selector, layer_count)
    if state_indices[-1] > layer_count:
        raise UnavailableError(
            f"layer {layer_selector} was requested, but {model_name} has only {layer_count} layers"
        )
    requested_ranges = dict.fromkeys(
        resolve_state_indices(selector, layer_count)
        for name, selector in map(split_layer_selector, [*request.feature_set_names, request.name])
        if name == model_name
    )
    valid_ranges = tuple(indices for indices in requested_ranges if indices[-1] <= layer_count)
    config = request.configs.speech
    return FeatureSet(
        fit=partial(fit_svm, config=config.svm),
        sample_rate=PAPER_SAMPLE_RATE,
        min_sample_count=round(config.min_clip_seconds * PAPER_SAMPLE_RATE),
        config=config,
        fixed_features=SpeechFeatures(checkpoint, state_indices, valid_ranges, config),
        max_training_rows=config.svm.max_training_rows,
        licence_note=(
            f"Holds weights of {model_name} ({checkpoint.version}), under their own licence."
        ),
    )
