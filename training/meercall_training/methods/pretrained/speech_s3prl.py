"""Speech models from s3prl, as in the paper: `s3prl:<upstream>[@<checkpoint>][:<layer>]`."""

import importlib
import logging
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import nn

from meercall.errors import UnavailableError, require_extra
from meercall_training.methods.feature_sets import split_layer_selector
from meercall_training.methods.interface import FeatureSet, FeatureSetRequest
from meercall_training.methods.pretrained import speech_transformers
from meercall_training.methods.pretrained.speech import SpeechCheckpoint, build_speech_feature_set
from meercall_training.methods.pretrained.versions import compute_file_version

logger = logging.getLogger(__name__)

# Each family is imported separately: `s3prl.hub` imports all, and some fail with recent torchaudio.
S3PRL_FAMILIES = ("hf_wav2vec2", "hf_hubert", "wavlm", "hubert", "wav2vec2")


class S3prlEncoder(nn.Module):
    """A fairseq-style upstream, truncated in place to its first `layer_count` layers."""

    def __init__(self, upstream: Any, layer_count: int) -> None:
        super().__init__()
        upstream.remove_all_hooks()
        self.model, encoder = upstream.model, upstream.model.encoder
        if layer_count < len(encoder.layers):
            del encoder.layers[layer_count:]
            # This normalisation applies only after the last layer of the full model.
            if encoder.layer_norm_first:
                encoder.layer_norm = nn.Identity()
        encoder.required_seq_len_multiple = 1  # This disables the padding of the frames.
        config = getattr(upstream, "task_cfg", None) or getattr(upstream, "cfg", None)
        self.has_input_normalisation = config.normalize if config else upstream.wav_normalize

    def forward(self, waveform: torch.Tensor) -> list[torch.Tensor]:
        """Return hidden states 0 to `layer_count`, as (batch_size, frame_count, hidden_size)."""
        if self.has_input_normalisation:
            waveform = speech_transformers.standardise_waveforms(waveform, epsilon=1e-5)
        states: list[torch.Tensor] = []
        encoder = self.model.encoder
        hooks = [
            layer.register_forward_pre_hook(
                lambda _, inputs: states.append(inputs[0].transpose(0, 1))
            )
            for layer in encoder.layers
        ]
        hooks.append(encoder.register_forward_hook(lambda _, __, output: states.append(output[0])))
        self.model.extract_features(waveform, padding_mask=None, mask=False)
        for hook in hooks:
            hook.remove()
        return states


def load_upstream(source: str) -> Any:
    """Load the s3prl upstream `<upstream>[@<checkpoint>]` in evaluation mode.

    Raises:
        UnavailableError: s3prl is not installed, or does not support or cannot load `source`.
    """
    upstream_name, _, checkpoint_path = source.partition("@")
    family = next((family for family in S3PRL_FAMILIES if upstream_name.startswith(family)), None)
    if family is None:
        raise UnavailableError(
            f"the s3prl upstream '{upstream_name}' is not supported; "
            f"its name must start with one of: {', '.join(S3PRL_FAMILIES)}"
        )
    with require_extra("s3prl"), warnings.catch_warnings(action="ignore"):
        hubconf = importlib.import_module(f"s3prl.upstream.{family}.hubconf")
        options = {"ckpt": checkpoint_path} if checkpoint_path else {}
        try:
            return getattr(hubconf, upstream_name)(**options).eval()
        except Exception as error:  # Downloading and unpickling can raise any exception.
            reason = str(error).strip().partition("\n")[0]
            raise UnavailableError(f"s3prl cannot load {source}: {reason}") from None


def load_encoder(source: str, layer_count: int) -> nn.Module:
    """Load an upstream as a module that returns hidden states 0 to `layer_count`."""
    upstream = load_upstream(source)
    # Such an upstream wraps a transformers model and normalises its input outside torch.
    if hasattr(upstream, "extracter"):
        return speech_transformers.TransformersEncoder(
            upstream.model, layer_count, has_input_normalisation=upstream.extracter.do_normalize
        )
    return S3prlEncoder(upstream, layer_count)


@cache
def _resolve_checkpoint(source: str) -> SpeechCheckpoint:
    upstream_name, _, checkpoint_path = source.partition("@")
    version = f"s3prl {source}"
    if checkpoint_path and Path(checkpoint_path).exists():
        source = f"{upstream_name}@{Path(checkpoint_path).resolve()}"
        version = f"s3prl {upstream_name} {compute_file_version(Path(checkpoint_path))}"
    else:
        logger.info("s3prl will download %s if it is not in s3prl's cache", source)
    layer_count = len(load_upstream(source).model.encoder.layers)
    return SpeechCheckpoint(load_encoder, source, version, layer_count)


def build_feature_set(request: FeatureSetRequest) -> FeatureSet:
    """Build the feature set of an s3prl upstream."""
    source = split_layer_selector(request.name)[0].removeprefix("s3prl:")
    return build_speech_feature_set(request, _resolve_checkpoint(source))
