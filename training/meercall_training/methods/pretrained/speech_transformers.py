"""wav2vec2, HuBERT and WavLM from transformers, by Hub name or from a local directory."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import nn

from meercall_training.methods.feature_sets import SPEECH_MODELS, split_layer_selector
from meercall_training.methods.interface import FeatureSet, FeatureSetRequest
from meercall_training.methods.pretrained.hub import (
    PREPROCESSOR_CONFIG_FILE_NAME,
    find_checkpoint,
    load_model,
)
from meercall_training.methods.pretrained.speech import SpeechCheckpoint, build_speech_feature_set
from meercall_training.methods.pretrained.versions import compute_file_version

ARCHITECTURES = ("wav2vec2", "hubert", "wavlm")
# The paper ran these through s3prl, which does not normalise their waveform.
PAPER_MODELS = ("wav2vec2", "hubert", "wavlm")


class TransformersEncoder(nn.Module):
    """A transformers speech model, truncated in place to its first `layer_count` layers."""

    def __init__(self, model: Any, layer_count: int, *, has_input_normalisation: bool) -> None:
        super().__init__()
        self.has_all_layers = layer_count == len(model.encoder.layers)
        del model.encoder.layers[layer_count:]
        self.model = model
        self.has_input_normalisation = has_input_normalisation

    def forward(self, waveform: torch.Tensor) -> list[torch.Tensor]:
        """Return hidden states 0 to `layer_count`, as (batch_size, frame_count, hidden_size)."""
        if self.has_input_normalisation:
            waveform = standardise_waveforms(waveform, epsilon=1e-7)
        states: list[torch.Tensor] = []

        def record_state(_module: nn.Module, _inputs: object, output: Any) -> None:
            states.append(output[0] if isinstance(output, tuple) else output)

        encoder = self.model.encoder
        hooks = [
            module.register_forward_hook(record_state)
            for module in (encoder.dropout, *encoder.layers)
        ]
        last_state = self.model(waveform).last_hidden_state
        for hook in hooks:
            hook.remove()
        # Some models apply layer normalisation after their last layer. Only `last_state` has it.
        return [*states[:-1], last_state] if self.has_all_layers else states


def standardise_waveforms(waveform: torch.Tensor, epsilon: float) -> torch.Tensor:
    """Scale each row to zero mean and unit variance. `epsilon` is added to the variance."""
    centred = waveform - waveform.mean(1, keepdim=True)
    return centred / (centred.square().mean(1, keepdim=True) + epsilon).sqrt()


def load_encoder(directory: str, layer_count: int) -> TransformersEncoder:
    """Load an encoder that normalises its input if the checkpoint's preprocessor does."""
    model = load_model(directory)
    config_path = Path(directory, PREPROCESSOR_CONFIG_FILE_NAME)
    preprocessor_config = json.loads(config_path.read_bytes()) if config_path.exists() else {}
    # Of the original checkpoints, only those with layer normalisation in the feature extractor
    # were trained on normalised audio.
    has_layer_norm = model.config.feat_extract_norm == "layer"
    should_normalise = preprocessor_config.get("do_normalize", has_layer_norm)
    return TransformersEncoder(model, layer_count, has_input_normalisation=should_normalise)


def load_encoder_without_normalisation(directory: str, layer_count: int) -> TransformersEncoder:
    """Load an encoder that ignores the checkpoint's preprocessor, as in the paper."""
    return TransformersEncoder(load_model(directory), layer_count, has_input_normalisation=False)


def build_feature_set(request: FeatureSetRequest) -> FeatureSet:
    """Build the feature set of a model in `SPEECH_MODELS`, or of `hf:<checkpoint>`."""
    model_name = split_layer_selector(request.name)[0]
    checkpoint_name = SPEECH_MODELS.get(model_name, model_name.removeprefix("hf:"))
    directory, model_config = find_checkpoint(checkpoint_name, ARCHITECTURES)
    loader = load_encoder
    version = f"{Path(checkpoint_name).name} {compute_file_version(directory)}"
    if model_name in PAPER_MODELS:
        loader, version = load_encoder_without_normalisation, f"{version}, not normalised"
    checkpoint = SpeechCheckpoint(
        load_encoder=loader,
        source=str(directory),
        version=version,
        layer_count=model_config["num_hidden_layers"],
    )
    return build_speech_feature_set(request, checkpoint)
