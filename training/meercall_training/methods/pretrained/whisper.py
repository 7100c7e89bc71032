"""The mean and standard deviation of Whisper's first hidden states, with a linear probe.

The encoder runs on the clip without padding to 30 s. Audio of any sample rate is treated as 16 kHz
and is not resampled. This shifts high-frequency calls into Whisper's range, which is much more
accurate than discarding everything above 8 kHz.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import nn
from torch.nn import functional

from meercall.audio.samples import FloatArray
from meercall_training.configs.features import WhisperConfig
from meercall_training.methods.front_end import MelSpectrogram
from meercall_training.methods.interface import FeatureSet, FeatureSetRequest
from meercall_training.methods.linear_probe import fit_linear_probe
from meercall_training.methods.pretrained.hub import find_checkpoint, load_model
from meercall_training.methods.pretrained.speech_transformers import standardise_waveforms
from meercall_training.methods.pretrained.versions import compute_file_version
from meercall_training.methods.torch_tools import export_module, select_device, use_torch_seed
from meercall_training.settings import FitSettings

DEFAULT_CHECKPOINT = "openai/whisper-base"
# The parameters of Whisper's log-mel front end. Sizes are in samples.
SAMPLE_RATE = 16_000
WINDOW_SIZE = 400
HOP_SIZE = 160
DYNAMIC_RANGE_DECADES = 8

SCORING_COST = 30  # relative to melnet


class PooledWhisperEncoder(nn.Module):
    """Whisper's front end and first encoder layers, followed by statistics pooling."""

    def __init__(self, encoder: Any, config: WhisperConfig) -> None:
        from transformers.audio_utils import mel_filter_bank

        super().__init__()
        del encoder.layers[config.layer_count :]
        self.encoder, self._config = encoder, config
        # Each position embedding covers two frames.
        self.max_sample_count = 2 * HOP_SIZE * encoder.config.max_source_positions - 1
        bank = mel_filter_bank(
            num_frequency_bins=WINDOW_SIZE // 2 + 1,
            num_mel_filters=encoder.config.num_mel_bins,
            min_frequency=0,
            max_frequency=SAMPLE_RATE / 2,
            sampling_rate=SAMPLE_RATE,
            norm="slaney",
            mel_scale="slaney",
        )
        self.mel_spectrogram = MelSpectrogram(bank, window_size=WINDOW_SIZE, hop_size=HOP_SIZE)

    def compute_log_mel(self, waveform: torch.Tensor) -> torch.Tensor:
        """Return Whisper's scaled log-mel spectrogram, of shape (1, band_count, frame_count)."""
        log_power = self.mel_spectrogram(waveform)[None].clamp(min=1e-10).log10()
        return torch.maximum(log_power, log_power.max() - DYNAMIC_RANGE_DECADES) / 4 + 1

    def forward(self, waveform: torch.Tensor) -> torch.Tensor:
        """Map shape (1, sample_count) to (1, feature_count), using the first `max_sample_count`."""
        encoder = self.encoder
        standardised = standardise_waveforms(waveform[:, : self.max_sample_count], epsilon=1e-14)
        log_mel = self.compute_log_mel(self._config.rms_level * standardised)
        convolution_output = functional.gelu(encoder.conv2(functional.gelu(encoder.conv1(log_mel))))
        states = [convolution_output.transpose(1, 2)]
        hidden_state = states[0] + encoder.embed_positions.weight[: states[0].shape[1]]
        for layer in encoder.layers:
            hidden_state = layer(hidden_state, None)
            states.append(hidden_state)
        frame_features = torch.cat(states, 2)
        mean = frame_features.mean(1)
        std = (frame_features - mean[:, None]).square().mean(1).sqrt()
        return torch.cat([mean, std], 1)


@lru_cache(maxsize=1)
def _load_cached_encoder(directory: str, config: WhisperConfig) -> PooledWhisperEncoder:
    return PooledWhisperEncoder(load_model(directory).encoder, config).eval()


@dataclass(frozen=True)
class WhisperFeatures:
    """The output of `PooledWhisperEncoder`, as `FixedFeatures`."""

    checkpoint_directory: str
    cache_key: str
    config: WhisperConfig

    def compute_features(
        self, waveforms: Sequence[FloatArray], fit_settings: FitSettings
    ) -> dict[str, FloatArray]:
        device = select_device(fit_settings.device)
        with use_torch_seed(0), torch.no_grad():
            encoder = _load_cached_encoder(self.checkpoint_directory, self.config).to(device)
            embeddings = [
                encoder(torch.from_numpy(waveform)[None].to(device)).cpu() for waveform in waveforms
            ]
        return {self.cache_key: torch.cat(embeddings).numpy()}

    def export_graph(self) -> onnx.ModelProto:
        with use_torch_seed(0):
            return export_module(
                _load_cached_encoder(self.checkpoint_directory, self.config).cpu(),
                {"waveform": torch.randn(1, 4000)},
                ["embedding"],
            )


def build_feature_set(request: FeatureSetRequest) -> FeatureSet:
    """Build the `whisper` or `whisper:<checkpoint>` feature set."""
    checkpoint_name = request.name.partition(":")[2] or DEFAULT_CHECKPOINT
    directory, _ = find_checkpoint(checkpoint_name, ["whisper"])
    version = f"{Path(checkpoint_name).name} {compute_file_version(directory)}"
    config = request.configs.whisper
    cache_key = f"{version} layers 0-{config.layer_count} RMS {config.rms_level}"
    return FeatureSet(
        fit=partial(fit_linear_probe, config=config.probe),
        sample_rate=request.sample_rate,
        min_sample_count=WINDOW_SIZE + HOP_SIZE,
        config=config,
        fixed_features=WhisperFeatures(str(directory), cache_key, config),
        max_training_rows=config.probe.max_training_rows,
        scoring_cost=SCORING_COST,
        licence_note=f"Holds weights of {checkpoint_name} ({version}), under their own licence.",
    )
