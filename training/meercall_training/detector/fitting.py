"""Fit the detector: train on part of the audio, tune on the remainder, then fine-tune on all."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from meercall.bundle.detection_config import DetectionConfig
from meercall.bundle.onnx_session import create_onnx_session
from meercall.detection.events import DETECTOR_OUTPUT_NAMES
from meercall.detection.network import PROMINENCE_THRESHOLD, compute_prominence
from meercall.dsp.spectrogram import POOL_FRAMES, SpectrogramConfig
from meercall.errors import MeercallError
from meercall_training.configs.detector import DetectorTuningConfig
from meercall_training.configs.optimiser import OptimiserConfig
from meercall_training.detector.excerpts import (
    RecordingCell,
    SpectrogramExcerpt,
    read_excerpts,
    sample_cells,
)
from meercall_training.detector.fit_context import DetectorFitContext
from meercall_training.detector.frame_store import INDEX_STRIDE_FRAMES, FrameStore
from meercall_training.detector.loss import DetectorLoss
from meercall_training.detector.network import DetectorNetwork
from meercall_training.detector.partial_labels import UnlabelledCallMatcher
from meercall_training.detector.soundscapes import SoundscapeMixer
from meercall_training.detector.synthetic_negatives import generate_synthetic_spectrograms
from meercall_training.detector.tuning import (
    compute_validation_metrics,
    score_frames,
    tune_detection_config,
)
from meercall_training.methods.torch_tools import (
    export_module,
    select_device,
    train_one_cycle,
    use_torch_seed,
)

LOGIT_TOLERANCE = 0.01  # the largest accepted difference between the ONNX graph and the network


def fit_detector(
    context: DetectorFitContext,
    training_cells: Sequence[RecordingCell],
    validation_cells: Sequence[RecordingCell],
    all_cells: Sequence[RecordingCell],
) -> tuple[bytes, DetectionConfig, dict[str, Any], bool]:
    """Train, tune and export the detector.

    Args:
        context: The classes and the configs.
        training_cells: The audio for the first stage of training.
        validation_cells: The audio for calibration, thresholds and metrics. If it is empty, tuning
            and fine-tuning are skipped.
        all_cells: The audio for fine-tuning.

    Returns:
        The ONNX graph, the tuned config, the validation metrics (empty without validation audio),
        and whether the recordings appear to be only partially labelled.
    """
    metrics, detector_config = {}, context.detector_config
    optimiser, schedule = detector_config.optimiser, detector_config.schedule
    tuning_config = detector_config.tuning
    with use_torch_seed(context.fit_settings.seed):
        trainer = _DetectorTrainer(context, training_cells)
        config = replace(context.detection_config, skip_steady_noise=trainer.has_high_snr)
        trainer.train_network(training_cells, 1, optimiser)
        if validation_cells:
            cells = sample_cells(validation_cells, tuning_config.max_evaluation_cells)
            scored = score_frames(trainer.export_graph(), trainer.load_excerpts(cells), config)
            metrics = compute_validation_metrics(scored, context.classes, config, tuning_config)
            config = tune_detection_config(scored, context.classes, config, tuning_config)
            learning_rate = schedule.fine_tuning_learning_rate_factor * optimiser.learning_rate
            optimiser = replace(optimiser, learning_rate=learning_rate)
            trainer.train_network(all_cells, schedule.fine_tuning_step_fraction, optimiser)
        return trainer.export_graph(), config, metrics, trainer.has_partial_labels


def has_high_snr(
    excerpts: Sequence[SpectrogramExcerpt],
    config: SpectrogramConfig,
    tuning_config: DetectorTuningConfig,
) -> bool:
    """Return whether even the faint calls are prominent enough to enable `skip_steady_noise`."""
    peak_prominences = []
    for excerpt in excerpts:
        prominence = compute_prominence(excerpt.power_over_noise, config).repeat(POOL_FRAMES)
        peak_prominences += [
            prominence[excerpt.make_frame_mask([call.interval])].max(initial=0)
            for call in excerpt.cell_calls
        ]
    low_prominence = np.quantile(peak_prominences or [0], tuning_config.prominence_quantile)
    return bool(low_prominence >= tuning_config.prominence_margin * PROMINENCE_THRESHOLD)


class _DetectorTrainer:
    """The network, the synthetic negatives and the data statistics that both stages share."""

    def __init__(self, context: DetectorFitContext, cells: Sequence[RecordingCell]) -> None:
        self._context = context
        config, fit_settings = context.detector_config, context.fit_settings
        spectrogram_config = context.detection_config.spectrogram
        self._network = DetectorNetwork(len(context.classes), config.network)
        negative_count = max(
            round(config.mixing.synthetic_negative_count * min(fit_settings.training_effort, 1)),
            config.mixing.min_synthetic_negative_count,
        )
        self._synthetic_spectrograms = generate_synthetic_spectrograms(
            negative_count, spectrogram_config, fit_settings.seed
        )

        excerpts = list(self._read_excerpts(sample_cells(cells, config.max_statistics_cells)))
        if not any(excerpt.calls for excerpt in excerpts):
            raise MeercallError("none of the recordings with labelled calls could be read")
        self._example_input = torch.from_numpy(excerpts[0].power_over_noise)[None]
        peak_snrs = [
            excerpt.power_over_noise[excerpt.make_frame_mask([call.interval])].max(initial=1)
            for excerpt in excerpts
            for call in excerpt.calls
        ]
        faint_snr_db = 10 * np.log10(np.quantile(peak_snrs, config.loss.faint_call_quantile))
        weight_by_snr_db = config.loss.background_weight_by_snr_db
        self._background_weight = weight_by_snr_db.interpolate_value(faint_snr_db)
        self.has_high_snr = has_high_snr(excerpts, spectrogram_config, config.tuning)
        self._matcher = UnlabelledCallMatcher(excerpts, config.partial_labels)
        self.has_partial_labels = (
            context.is_partial_labelling_possible and self._matcher.has_many_matches
        )

    def load_excerpts(self, cells: Sequence[RecordingCell]) -> Iterator[SpectrogramExcerpt]:
        """Read the cells. With partial labels, exclude probable calls from the background."""
        excerpts = self._read_excerpts(cells)
        return map(self._matcher.exclude_matches, excerpts) if self.has_partial_labels else excerpts

    def _read_excerpts(self, cells: Sequence[RecordingCell]) -> Iterator[SpectrogramExcerpt]:
        config = self._context.detection_config
        return read_excerpts(cells, config.spectrogram, config.durations)

    def train_network(
        self, cells: Sequence[RecordingCell], step_fraction: float, optimiser: OptimiserConfig
    ) -> None:
        """Run one learning rate cycle on `cells`, for `step_fraction` of the scheduled steps."""
        config, fit_settings = self._context.detector_config, self._context.fit_settings
        schedule, device = config.schedule, select_device(fit_settings.device)
        durations_seconds = [call.seconds for cell in cells for call in cell.calls]
        call_count = len(durations_seconds)
        network = self._network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        with FrameStore(
            self.load_excerpts(cells),
            self._context.classes,
            median_call_seconds=float(np.median(durations_seconds)),
            excerpt_count=len(cells),
            config=config,
        ) as frame_store:
            frame_count = len(frame_store.labelled_indices) * INDEX_STRIDE_FRAMES
            scheduled_step_count = np.clip(
                max(schedule.steps_per_call * call_count, frame_count / schedule.frames_per_step),
                *schedule.step_count_range,
            )
            step_count = round(step_fraction * scheduled_step_count * fit_settings.training_effort)
            mixer = SoundscapeMixer(
                frame_store,
                self._synthetic_spectrograms,
                call_count,
                network.example_frame_count,
                config,
            )
            loss = DetectorLoss(
                network, mixer, self._background_weight, self.has_partial_labels, config.loss
            )
            train_one_cycle(network, loss, step_count, optimiser)

    @torch.no_grad()
    def export_graph(self) -> bytes:
        """Export the network to ONNX, and check that the graph gives the same outputs."""
        output_names, example = list(DETECTOR_OUTPUT_NAMES), self._example_input
        model = export_module(self._network, {"spectrum": example[:, :100]}, output_names)
        graph = bytes(model.SerializeToString())
        outputs = create_onnx_session(graph).run(output_names, {"spectrum": example.numpy()})
        for actual, expected in zip(outputs, self._network(example), strict=True):
            if not np.allclose(actual, expected.numpy(), atol=LOGIT_TOLERANCE):
                raise MeercallError(
                    "export refused: the outputs of the detector's ONNX graph differ from those of "
                    f"the trained network by more than {LOGIT_TOLERANCE}"
                )
        return graph
