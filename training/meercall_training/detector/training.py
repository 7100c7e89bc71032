"""Prepare the detector's work unit for a study, and collect its result."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from meercall.annotations.dataset import Dataset, select_fully_labelled
from meercall.annotations.inspection import compute_background_seconds
from meercall.annotations.options import LabelCoverage
from meercall.bundle.detection_config import DetectionConfig
from meercall.evaluation.metrics import compute_detection_metrics
from meercall.intervals import sum_durations
from meercall_training.data.context import StudyContext
from meercall_training.detector.clips import convert_clips_to_recordings
from meercall_training.detector.default_config import derive_detection_config, fit_energy_profile
from meercall_training.detector.excerpts import (
    RecordingCell,
    read_excerpts,
    sample_cells,
    split_into_cells,
)
from meercall_training.detector.fit_context import DetectorFitContext
from meercall_training.detector.tuning import decode_excerpts, score_frames
from meercall_training.detector.validation_split import split_validation_audio
from meercall_training.work_units import WorkUnit, WorkUnitResults

logger = logging.getLogger(__name__)

MIN_BACKGROUND_SECONDS = 2.0  # with less labelled background, no network is trained
SUMMARY_METRIC_NAMES = ("f1", "precision", "recall", "onset_error_ms", "false_alarms_per_hour")


@dataclass(frozen=True)
class TrainedDetector:
    """The detector that goes into a study's bundles.

    Attributes:
        config: The parameters of `detect`.
        graph: The ONNX network, or None if `detect` uses only the energy detector.
        metrics: The metrics on the test set or else on the validation audio. Empty without either.
        error_message: Why training failed, if it did. The energy detector is then used instead.
    """

    config: DetectionConfig
    graph: bytes | None = None
    metrics: dict[str, Any] = field(default_factory=dict)
    error_message: str = ""

    @property
    def summary_metrics(self) -> dict[str, float]:
        """The metrics in `SUMMARY_METRIC_NAMES` that have a value."""
        return {
            name: self.metrics[name]
            for name in SUMMARY_METRIC_NAMES
            if self.metrics.get(name) is not None
        }


class DetectorTraining:
    """The detector's step in a study. Submit `units` to the workers, then call `collect_result`.

    Attributes:
        default_config: The untuned parameters of `detect`, derived from the calls.
        units: One work unit, or none if the detector is disabled or has too little labelled audio.
    """

    def __init__(self, context: StudyContext) -> None:
        self._context = context
        dataset, padding_seconds = convert_clips_to_recordings(context)
        self.default_config = replace(
            derive_detection_config(context, dataset), clip_padding_seconds=padding_seconds
        )
        self.units: list[WorkUnit] = []
        if not context.settings.is_detector_enabled:
            return
        has_background = compute_background_seconds(dataset) >= MIN_BACKGROUND_SECONDS
        cells = self._split_into_cells(dataset) if has_background else []
        if _has_calls(cells):
            self._add_work_unit(dataset, cells)
        elif context.corpus.dataset.labelled_intervals:
            logger.warning(
                "detector: not trained, because the labelled audio has less than %g s of "
                "background between the calls",
                MIN_BACKGROUND_SECONDS,
            )

    def collect_result(self, results: WorkUnitResults) -> TrainedDetector:
        """Return the trained network, or the energy detector if there is none or it failed."""
        error_message = ""
        try:
            if self.units:
                return self._collect_network(results)
        except OSError:
            raise
        except Exception as error:  # the classifiers do not depend on the detector
            error_message = str(error) or type(error).__name__
            logger.warning(
                "detector: failed: %s; detect will use an energy threshold instead", error_message
            )
        profile = fit_energy_profile(
            self._context, self.default_config.spectrogram, self.default_config.class_policy
        )
        return TrainedDetector(
            replace(self.default_config, energy=profile), error_message=error_message
        )

    def _add_work_unit(self, dataset: Dataset, cells: list[RecordingCell]) -> None:
        """Split off the validation audio, and add the unit that fits the detector to `cells`."""
        context = self._context
        labelled_seconds = sum(map(sum_durations, dataset.labelled_intervals.values()))
        logger.info("detector: training on %.1f labelled minutes", labelled_seconds / 60)
        split = split_validation_audio(context, dataset)
        self._validation_description = split.description
        training_cells = self._split_into_cells(split.training_dataset)
        validation_cells = self._split_into_cells(split.validation_dataset)
        if not (_has_calls(training_cells) and _has_calls(validation_cells)):
            training_cells, validation_cells = cells, []

        trained_classes = {call.label for cell in cells for call in cell.calls}
        non_call_classes = set(self.default_config.class_policy.non_call_classes)
        untrained_classes = set(context.corpus.classes) - trained_classes - non_call_classes
        self._untrained_classes = tuple(sorted(untrained_classes))

        tuning_config = context.configs.detector.tuning
        config = replace(self.default_config, calibration=tuning_config.initial_calibration)
        config = config.replace_thresholds(max_ood_score=tuning_config.initial_max_ood_score)
        coverage = context.settings.read_options.coverage
        fit_context = DetectorFitContext(
            classes=context.corpus.classes,
            detection_config=config,
            detector_config=context.configs.detector,
            fit_settings=context.create_fit_settings(context.sample_rate),
            is_partial_labelling_possible=coverage is not LabelCoverage.WHOLE,
        )
        self.units.append(partial(_run_fit, fit_context, training_cells, validation_cells, cells))

    def _collect_network(self, results: WorkUnitResults) -> TrainedDetector:
        context = self._context
        ((graph, config, metrics, has_partial_labels),) = results.take(1, "detector")
        if has_partial_labels:
            logger.warning(
                "detector: the recordings seem to contain many unlabelled calls, so sounds that "
                "resemble a labelled call were not used as background"
            )
        if self._untrained_classes:
            logger.warning(
                "detector: these classes occur only in tightly cut clips, so detect will use an "
                "energy threshold for them: %s",
                ", ".join(self._untrained_classes),
            )
            policy = replace(config.class_policy, untrained_classes=self._untrained_classes)
            profile = fit_energy_profile(context, config.spectrogram, policy)
            config = replace(config, class_policy=policy, energy=profile)
        if test_metrics := self._compute_test_metrics(graph, config):
            metrics = test_metrics | {"measured_on": "the test set"}
        elif metrics:
            metrics = metrics | {"measured_on": self._validation_description}
        return TrainedDetector(config, graph, metrics)

    def _compute_test_metrics(self, graph: bytes, config: DetectionConfig) -> dict[str, Any]:
        """Return the metrics on the test set, or nothing if it has no labelled background."""
        context = self._context
        if not context.test_corpus:
            return {}
        dataset = select_fully_labelled(context.test_corpus.dataset)
        if not compute_background_seconds(dataset):
            return {}
        max_cell_count = context.configs.detector.tuning.max_evaluation_cells
        cells = sample_cells(self._split_into_cells(dataset), max_cell_count)
        excerpts = read_excerpts(cells, config.spectrogram, config.durations)
        scored = score_frames(graph, excerpts, config)
        return compute_detection_metrics(decode_excerpts(scored, context.corpus.classes, config))

    def _split_into_cells(self, dataset: Dataset) -> list[RecordingCell]:
        """Split `dataset` into cells, in which the non-call classes count as background."""
        non_call_classes = self.default_config.class_policy.non_call_classes
        calls = [call for call in dataset.calls if call.label not in non_call_classes]
        dataset, channel = (
            replace(dataset, calls=calls),
            self._context.settings.read_options.channel,
        )
        return list(split_into_cells(dataset, self.default_config.durations, channel))


def _has_calls(cells: Iterable[RecordingCell]) -> bool:
    return any(cell.calls for cell in cells)


def _run_fit(fit_context: DetectorFitContext, *cell_lists: list[RecordingCell]) -> Any:
    """Call `fit_detector`, which is imported here so that only the workers load torch."""
    from meercall_training.detector.fitting import fit_detector

    return fit_detector(fit_context, *cell_lists)
