"""The paper's raw-waveform CNN, with an SVM on the output of its hidden layer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from meercall.audio.samples import FloatArray
from meercall.checksums import compute_checksum
from meercall_training.configs.classifiers import SvmConfig
from meercall_training.configs.cnn import CnnConfig
from meercall_training.data.corpus import CallAudio
from meercall_training.methods.interface import (
    EstimatorOutput,
    FeatureSet,
    FeatureSetRequest,
    TrainingExamples,
)
from meercall_training.methods.svm import SvmModel, fit_svm
from meercall_training.methods.torch_tools import export_module, select_device, use_torch_seed
from meercall_training.settings import FitSettings


class RawWaveformCnn(nn.Module):
    """One-dimensional convolutions, global average pooling and one hidden layer."""

    def __init__(self, class_count: int, config: CnnConfig) -> None:
        super().__init__()
        self._config = config
        layers: list[nn.Module] = []
        for channel_counts, kernel_size, stride in zip(
            pairwise((1, *config.filter_counts)), config.kernel_sizes, config.strides, strict=True
        ):
            convolution = nn.Conv1d(*channel_counts, kernel_size, stride)
            layers += [convolution, nn.MaxPool1d(config.pool_size), nn.ReLU()]
        self.blocks = nn.Sequential(*layers)
        self.hidden_layer = nn.Sequential(
            nn.Linear(config.filter_counts[-1], config.hidden_size), nn.ReLU()
        )
        self.output_layer = nn.Linear(config.hidden_size, class_count)

    def forward(self, waveform: torch.Tensor) -> torch.Tensor:
        """Map shape (batch_size, sample_count) to embeddings of shape (batch_size, hidden_size)."""
        embedding: torch.Tensor = self.hidden_layer(
            self.blocks(standardise_waveform(waveform)[:, None]).mean(2)
        )
        return embedding

    def embed_packed_batch(self, waveforms: Sequence[torch.Tensor]) -> torch.Tensor:
        """Embed clips of different lengths in one pass, by sequence packing.

        The clips are concatenated, and each is pooled over only the frames that lie within it. The
        result equals that of `forward` on each clip, without the cost of padding every clip.

        Args:
            waveforms: One-dimensional clips, as `align_to_stride` returns them.

        Returns:
            Shape (clip_count, hidden_size).
        """
        padding = waveforms[0][: self._config.min_sample_count]
        frames = self.blocks(torch.cat([*waveforms, padding])[None, None])[0]
        pooling_weights = torch.zeros(len(waveforms), frames.shape[1])
        start_frame = 0
        for row, waveform in enumerate(waveforms):
            frame_count = _count_output_frames(len(waveform), self._config)
            pooling_weights[row, start_frame : start_frame + frame_count] = 1 / frame_count
            start_frame += len(waveform) // self._config.total_stride
        embeddings: torch.Tensor = self.hidden_layer(pooling_weights.to(frames.device) @ frames.T)
        return embeddings


def standardise_waveform(waveform: torch.Tensor) -> torch.Tensor:
    """Scale to zero mean and unit variance along the last axis."""
    centred = waveform - waveform.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True).sqrt() + 1e-12)


def _count_output_frames(sample_count: int, config: CnnConfig) -> int:
    length = sample_count
    for kernel_size, stride in zip(config.kernel_sizes, config.strides, strict=True):
        length = ((length - kernel_size) // stride + 1) // config.pool_size
    return length


def align_to_stride(samples: FloatArray, config: CnnConfig) -> torch.Tensor:
    """Standardise a clip, then crop or pad it to a multiple of `config.total_stride`.

    The network's output frames for the clip do not change.
    """
    waveform = standardise_waveform(torch.from_numpy(samples))
    aligned_length = len(samples) // config.total_stride * config.total_stride
    if _count_output_frames(aligned_length, config) < _count_output_frames(len(samples), config):
        aligned_length += config.total_stride
    return nn.functional.pad(waveform, (0, aligned_length - len(samples)))


def train_network(
    examples: TrainingExamples, fit_settings: FitSettings, config: CnnConfig
) -> RawWaveformCnn:
    """Train the CNN with Adam and cross-entropy, and return it on the CPU in evaluation mode."""
    device = select_device(fit_settings.device)
    with use_torch_seed(fit_settings.seed):
        network = RawWaveformCnn(int(examples.labels.max()) + 1, config).to(device)
        waveforms = [align_to_stride(call.samples, config).to(device) for call in examples.inputs]
        labels = torch.from_numpy(examples.labels).to(device)
        optimiser = torch.optim.Adam(network.parameters(), config.learning_rate, fused=True)
        for _ in range(max(1, round(config.epoch_count * fit_settings.training_effort))):
            for rows in torch.randperm(len(labels)).split(config.batch_size):
                embeddings = network.embed_packed_batch([waveforms[row] for row in rows.tolist()])
                loss = nn.functional.cross_entropy(network.output_layer(embeddings), labels[rows])
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
    return network.eval().cpu()


@dataclass(frozen=True)
class CnnFeatures:
    """The embeddings of a trained CNN, as `FixedFeatures`."""

    network: RawWaveformCnn

    @property
    def cache_key(self) -> str:
        weight_bytes = b"".join(
            parameter.detach().numpy().tobytes() for parameter in self.network.parameters()
        )
        return f"cnn {compute_checksum(weight_bytes)}"

    def compute_features(
        self, waveforms: Sequence[FloatArray], _fit_settings: FitSettings
    ) -> dict[str, FloatArray]:
        return {self.cache_key: self.compute_embeddings(waveforms)}

    @torch.no_grad()
    def compute_embeddings(self, waveforms: Sequence[FloatArray]) -> FloatArray:
        """Return the hidden layer's output, of shape (clip_count, hidden_size)."""
        embeddings = [self.network(torch.from_numpy(waveform)[None]) for waveform in waveforms]
        return torch.cat(embeddings).numpy()

    def export_graph(self) -> onnx.ModelProto:
        return export_module(self.network, {"waveform": torch.randn(1, 4000)}, ["embedding"])


@dataclass(frozen=True)
class CnnModel:
    """A trained CNN and the SVM on its embeddings, as a `FittedEstimator`."""

    features: CnnFeatures
    svm: SvmModel

    @torch.no_grad()
    def predict(self, inputs: Sequence[CallAudio]) -> EstimatorOutput:
        embeddings = self.features.compute_embeddings([call.samples for call in inputs])
        network_logits = self.features.network.output_layer(torch.from_numpy(embeddings)).numpy()
        return self.svm.predict(embeddings)._replace(network_logits=network_logits)

    def export_graphs(self) -> list[onnx.ModelProto]:
        return [self.features.export_graph(), *self.svm.export_graphs()]

    def get_details(self) -> dict[str, Any]:
        """Return the SVM's details, and the log of the first layer's summed magnitude response."""
        filters = next(self.features.network.parameters()).detach().numpy()[:, 0]
        log_response = np.log(np.abs(np.fft.rfft(filters, 1024)).sum(axis=0))
        return self.svm.get_details() | {"frequency_response": log_response.tolist()}


def fit_cnn(examples: TrainingExamples, fit_settings: FitSettings, config: CnnConfig) -> CnnModel:
    """Train the CNN, then fit the SVM to its embeddings of the same examples."""
    features = CnnFeatures(train_network(examples, fit_settings, config))
    embeddings = features.compute_embeddings([call.samples for call in examples.inputs])
    svm = fit_svm(replace(examples, inputs=embeddings), fit_settings, config.svm)
    return CnnModel(features, svm)


def _freeze_network(feature_set: FeatureSet, config: SvmConfig, model: CnnModel) -> FeatureSet:
    """Return a feature set that fits only the SVM, on the embeddings of `model`'s network."""
    return replace(
        feature_set,
        fit=partial(fit_svm, config=config),
        fixed_features=model.features,
        max_training_rows=config.max_training_rows,
    )


def build_feature_set(request: FeatureSetRequest) -> FeatureSet:
    """Build the `cnn` feature set."""
    config, sample_rate = request.configs.cnn, request.sample_rate
    feature_set = FeatureSet(
        fit=partial(fit_cnn, config=config),
        sample_rate=sample_rate,
        min_sample_count=max(config.min_sample_count, round(config.min_clip_seconds * sample_rate)),
        config=config,
        scoring_cost=2,
    )
    return replace(feature_set, freeze_features=partial(_freeze_network, feature_set, config.svm))
