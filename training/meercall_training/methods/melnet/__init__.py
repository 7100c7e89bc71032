"""melnet: a small mel spectrogram classifier for new individuals, low SNR and few labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from meercall.scoring.classifier import PADDING_INPUT_NAME
from meercall_training.configs.melnet import MelnetConfig
from meercall_training.data.corpus import CallAudio
from meercall_training.methods.augmentation import apply_noise_and_masks
from meercall_training.methods.interface import (
    EstimatorOutput,
    FeatureSet,
    FeatureSetRequest,
    TrainingExamples,
)
from meercall_training.methods.melnet.batches import MelnetBatchSampler
from meercall_training.methods.melnet.network import (
    MelGrid,
    Melnet,
    MelnetNetwork,
    choose_grid_layout,
    compute_input_channels,
    compute_window_size,
)
from meercall_training.methods.torch_tools import (
    export_module,
    select_device,
    train_one_cycle,
    use_torch_seed,
)
from meercall_training.settings import FitSettings

NO_PADDING = torch.zeros(1, dtype=torch.long)  # the padding input for a single clip


@dataclass(frozen=True)
class MelnetModel:
    """A trained melnet, as a `FittedEstimator`."""

    melnet: Melnet

    @torch.no_grad()
    def predict(self, inputs: Sequence[CallAudio]) -> EstimatorOutput:
        outputs = [self.melnet(torch.from_numpy(call.samples)[None], NO_PADDING) for call in inputs]
        logits, embeddings = (torch.cat(tensors).numpy() for tensors in zip(*outputs, strict=True))
        return EstimatorOutput(logits, embeddings)

    def export_graphs(self) -> list[onnx.ModelProto]:
        example_inputs = {"waveform": torch.ones(2, 4000), PADDING_INPUT_NAME: NO_PADDING.repeat(2)}
        model = export_module(self.melnet, example_inputs, ["logits", "embedding"])
        # In ONNX, an input that is also an initializer is optional.
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(NO_PADDING.numpy(), PADDING_INPUT_NAME)
        )
        return [model]

    def get_details(self) -> dict[str, Any]:
        return {}


def fit_melnet(
    examples: TrainingExamples, fit_settings: FitSettings, config: MelnetConfig
) -> MelnetModel:
    """Train melnet on class-balanced, augmented batches.

    The loss is the sum of each classification head's cross-entropy on the calls, and the OOD head's
    binary cross-entropy between the calls and the negatives at the end of each batch.
    """
    batch_size, negative_count = config.batch_size, config.negatives_per_batch
    sample_rate, band_hz = fit_settings.sample_rate, fit_settings.band_hz
    device = select_device(fit_settings.device)
    call_sample_counts = np.array([len(call.samples) for call in examples.inputs])
    typical_sample_count = float(np.exp(np.log(call_sample_counts).mean()))
    layout = choose_grid_layout(call_sample_counts, sample_rate, band_hz[0], config.input)
    labels = torch.from_numpy(examples.labels)
    sampling_weights = 1 / torch.bincount(labels)[labels]
    ood_targets = (torch.arange(batch_size) >= batch_size - negative_count).float().to(device)
    with use_torch_seed(fit_settings.seed):
        sampler = MelnetBatchSampler(
            list(examples.inputs), examples.background_clips, fit_settings, layout, config
        )
        network = MelnetNetwork(int(labels.max()) + 1, layout.column_count, config.network)
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

        def compute_batch_loss() -> torch.Tensor:
            rows = torch.multinomial(sampling_weights, batch_size, replacement=True)
            power, sample_counts = sampler.draw_batch(rows, negative_count)
            network_input = apply_noise_and_masks(
                compute_input_channels(power, config.input), config.augmentation
            )
            network_input = network_input.to(device, memory_format=torch.channels_last)
            jitter = config.augmentation.duration_jitter * torch.randn(batch_size, 1)
            log_duration = torch.log(sample_counts / typical_sample_count) + jitter
            *head_logits, features = network(network_input, log_duration.to(device))
            targets = labels[rows[:-negative_count]].to(device)
            losses = [
                cross_entropy(
                    logits[:-negative_count], targets, label_smoothing=config.label_smoothing
                )
                for logits in head_logits
            ]
            ood_logits = network.ood_head(features)[:, 0]
            losses.append(binary_cross_entropy_with_logits(ood_logits, ood_targets))
            return torch.stack(losses).sum()

        base_step_count = config.step_count_by_call_count.interpolate_value(len(labels))
        step_count = round(base_step_count * fit_settings.training_effort)
        train_one_cycle(network, compute_batch_loss, step_count, config.optimiser)
    grid = MelGrid(sample_rate, band_hz, layout, config.input)
    return MelnetModel(Melnet(grid, network, typical_sample_count, config.input).eval())


def build_feature_set(request: FeatureSetRequest) -> FeatureSet:
    """Build the `melnet` feature set."""
    config = request.configs.melnet
    return FeatureSet(
        fit=partial(fit_melnet, config=config),
        sample_rate=request.sample_rate,
        min_sample_count=compute_window_size(request.sample_rate, config.input),
        config=config,
        scoring_cost=1,
    )
