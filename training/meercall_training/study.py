"""The steps of a study: load, split, extract, fit, evaluate, export, log, publish.

A method is a feature set with its classifier. Each method has one row in the leaderboard.
"""

import itertools
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from meercall.annotations.types import format_skipped_rows
from meercall.bundle.directory import Bundle, read_bundle
from meercall.errors import MeercallError, UnavailableError
from meercall.jobs.workers import WorkerPool
from meercall_training.attributes import check_attributes, train_attributes
from meercall_training.data import demo
from meercall_training.data.context import StudyContext, create_study_context
from meercall_training.detector.training import DetectorTraining
from meercall_training.export.bundles import (
    SharedModels,
    export_blend,
    export_classifier,
    export_detector,
)
from meercall_training.methods import feature_sets
from meercall_training.methods.feature_sets import BLEND_NAME
from meercall_training.methods.interface import FeatureSet, FeatureSetRequest
from meercall_training.report.page import StudyOutcome
from meercall_training.settings import StudySettings
from meercall_training.tracking.publication import PublishedStudy, publish_study
from meercall_training.tracking.registry import ModelRegistry
from meercall_training.tracking.runs import log_detector, log_leaderboard_row
from meercall_training.tracking.store import MlflowStore, validate_model_name
from meercall_training.tracking.workspace import StudyWorkspace, open_workspace
from meercall_training.validation.baselines import compute_baseline_uars
from meercall_training.validation.cross_validation import CrossValidation
from meercall_training.validation.evaluation import evaluate_fits
from meercall_training.validation.leaderboard import LeaderboardRow, choose_winner
from meercall_training.work_units import WorkUnitResults, create_training_workers

logger = logging.getLogger(__name__)

# A method is skipped if at least this fraction of the classes is above its Nyquist frequency.
MAX_CLASS_FRACTION_ABOVE_NYQUIST = 0.25
MAX_LOGGED_NOTE_COUNT = 10


def run_study(settings: StudySettings) -> tuple[StudyOutcome, PublishedStudy]:
    """Train and compare the requested methods, and publish their bundles and the report.

    An interrupted study resumes after its last finished method. A method that fails is recorded in
    the leaderboard and does not stop the other methods.

    Raises:
        MeercallError: The settings or the data are invalid, or no model could be trained.
    """
    names = feature_sets.resolve_feature_set_names(settings)
    _validate_settings(settings)
    context = _load_and_split_data(settings, names)
    check_attributes(context)
    store = MlflowStore(settings.store_directory, settings.name)
    with open_workspace(context) as workspace, create_training_workers(context) as workers:
        recorder = _LeaderboardRecorder(context, workspace, store)
        methods = _extract_features(names, context, workers, recorder)
        pending_methods = _order_by_fit_time(recorder.restore_finished_rows(methods))
        shared_models, fit_results = _start_fits(pending_methods, context, workers)
        for method in pending_methods:
            with recorder.capture_method_failure(method.name):
                classifier = evaluate_fits(method, *method.collect_fits(fit_results))
                bundle_path = workspace.get_bundle_path(method.name)
                recorder.add_row(export_classifier(classifier, shared_models, context, bundle_path))
            recorder.log_row(method.name)
        if BLEND_NAME in names and len(context.corpus.classes) > 1:
            _record_blend(shared_models, recorder)
        _record_detector(shared_models, recorder)
        outcome = _build_outcome([*recorder.rows.values()], names, methods, shared_models, context)
        return outcome, publish_study(outcome, ModelRegistry(store), workspace)


@dataclass
class _LeaderboardRecorder:
    """Collects the leaderboard's rows by name, and saves them to MLflow and the workspace."""

    context: StudyContext
    workspace: StudyWorkspace
    store: MlflowStore
    rows: dict[str, LeaderboardRow] = field(default_factory=dict)

    def add_row(self, row: LeaderboardRow) -> None:
        self.rows[row.name] = row

    def log_row(self, name: str) -> None:
        """Report a method's row. If it succeeded, log it to MLflow and save it for resuming."""
        row = self.rows[name]
        if row.status == "ok":
            bundle_path = self.workspace.get_bundle_path(name)
            row = log_leaderboard_row(self.store, self.context, row, bundle_path)
            self.workspace.save_row(row)
            self.add_row(row)
        logger.log(logging.INFO if row.status == "ok" else logging.WARNING, "%s", row)

    def restore_finished_rows(self, methods: Iterable[CrossValidation]) -> list[CrossValidation]:
        """Add the rows saved by an interrupted run, and return the methods still to be fitted.

        A saved row is ignored if the method's pretrained checkpoint has changed since.
        """
        pending_methods = []
        for method in methods:
            row = self.workspace.load_finished_row(method.name, self.store)
            if row and row.details["feature_key"] == method.feature_key:
                self.add_row(row)
                logger.info("%s: finished before the interruption", method.name)
            else:
                pending_methods.append(method)
        return pending_methods

    @contextmanager
    def capture_method_failure(self, name: str) -> Iterator[None]:
        """Record an exception as a skipped or failed row. An `OSError` still stops the study."""
        try:
            yield
        except UnavailableError as error:
            self.add_row(LeaderboardRow(name, "skipped", str(error)))
        except OSError:
            raise
        except Exception as error:  # one method's failure must not stop the other methods
            self.add_row(LeaderboardRow(name, "failed", str(error) or type(error).__name__))


def _validate_settings(settings: StudySettings) -> None:
    """Raise early the errors that would otherwise appear only after a long computation."""
    validate_model_name(settings.name)
    settings.models_directory.mkdir(parents=True, exist_ok=True)
    if settings.device == "cuda" and not settings.cluster_address:
        from meercall_training.methods.torch_tools import select_device

        select_device(settings.device)


def _load_and_split_data(settings: StudySettings, names: list[str]) -> StudyContext:
    """Load the calls (the demo calls if no data was given), assign folds and log a summary."""
    if not settings.data_paths:
        table_path = demo.write_demo_dataset(demo.get_demo_directory(settings.models_directory))
        settings = replace(settings, data_paths=(str(table_path),))
    context = create_study_context(settings, feature_sets.read_encoder_sample_rates(names))
    for corpus in filter(None, (context.corpus, context.test_corpus)):
        for note in corpus.dataset.notes[:MAX_LOGGED_NOTE_COUNT]:
            logger.info(note)
        for line in format_skipped_rows(corpus.dataset.skipped_rows):
            logger.warning(line)
    logger.info(
        "%d calls, %d classes; protocol %s, %d folds%s; sample rate %g kHz",
        len(context.labels),
        len(context.corpus.classes),
        context.protocol,
        context.folds.max() + 1,
        f" by {context.group_column}" if context.group_column else "",
        context.sample_rate / 1000,
    )
    return context


def _extract_features(
    names: list[str], context: StudyContext, workers: WorkerPool, recorder: _LeaderboardRecorder
) -> list[CrossValidation]:
    """Return the methods that are ready to fit, and record the others as skipped or failed."""
    if len(context.corpus.classes) < 2:
        return []
    method_names = [name for name in names if name != BLEND_NAME]
    methods = []
    for name in method_names:
        with recorder.capture_method_failure(name):
            feature_set = feature_sets.build_feature_set(
                FeatureSetRequest(name, context.sample_rate, method_names, context.configs)
            )
            _check_nyquist_frequency(feature_set, context)
            methods.append(CrossValidation(name, feature_set, context).extract_features(workers))
        if name in recorder.rows:
            recorder.log_row(name)
    return methods


def _check_nyquist_frequency(feature_set: FeatureSet, context: StudyContext) -> None:
    """Skip a method whose sample rate excludes the calls, since it would learn the background."""
    nyquist_hz, frequency_ranges = feature_set.sample_rate / 2, context.frequency_ranges
    fraction_above = frequency_ranges.compute_fraction_above(nyquist_hz)
    if fraction_above >= MAX_CLASS_FRACTION_ABOVE_NYQUIST:
        class_count = frequency_ranges.class_count
        raise UnavailableError(
            f"its sample rate is {feature_set.sample_rate} Hz, but "
            f"{round(fraction_above * class_count)} of {class_count} classes are above its "
            f"Nyquist frequency ({nyquist_hz:g} Hz)"
        )


def _order_by_fit_time(methods: list[CrossValidation]) -> list[CrossValidation]:
    """Put the neural networks first, since they take longest to fit."""
    return sorted(methods, key=lambda method: method.feature_set.fixed_features is not None)


def _start_fits(
    methods: list[CrossValidation], context: StudyContext, workers: WorkerPool
) -> tuple[SharedModels, WorkUnitResults]:
    """Train the models that every bundle contains, and queue the fits of `methods`.

    The detector and the methods share one queue, so that they are fitted in parallel.

    Returns:
        The detector and attribute models, and the pending fit results in the order of `methods`.
    """
    detector_training = DetectorTraining(context)
    spectrogram_config = detector_training.default_config.spectrogram
    attributes = list(train_attributes(context, spectrogram_config, workers))
    units = itertools.chain(
        detector_training.units, *(method.generate_work_units() for method in methods)
    )
    fit_results = WorkUnitResults(units, workers)
    return SharedModels(detector_training.collect_result(fit_results), attributes), fit_results


def _record_blend(shared_models: SharedModels, recorder: _LeaderboardRecorder) -> None:
    """Fit, export and log the blend of the finished methods."""
    context, workspace = recorder.context, recorder.workspace
    with recorder.capture_method_failure(BLEND_NAME):
        members = _select_blend_members(recorder.rows.values(), context, workspace)
        bundle_path = workspace.get_bundle_path(BLEND_NAME)
        recorder.add_row(export_blend(members, shared_models, context, bundle_path))
    recorder.log_row(BLEND_NAME)


def _select_blend_members(
    rows: Iterable[LeaderboardRow], context: StudyContext, workspace: StudyWorkspace
) -> list[tuple[LeaderboardRow, Bundle]]:
    """Return the finished methods that can be merged into one ONNX graph, sorted by name.

    Such a method takes a waveform at the study's sample rate, and runs on the base install.
    """
    exported_methods = [
        (row, read_bundle(workspace.get_bundle_path(row.name)))
        for row in rows
        if row.status == "ok" and not row.required_extra
    ]
    members = [
        (row, bundle)
        for row, bundle in exported_methods
        if bundle.manifest.preprocessing.sample_rate == context.sample_rate
    ]
    min_member_count = context.configs.blend.min_member_count
    if len(members) < min_member_count:
        raise UnavailableError(
            f"it needs {min_member_count} methods that run on the base install at the study's "
            f"sample rate ({context.sample_rate} Hz), but the study has {len(members)}"
        )
    return sorted(members, key=lambda member: member[0].name)


def _record_detector(shared_models: SharedModels, recorder: _LeaderboardRecorder) -> None:
    """Log the detector to MLflow. With a single class, export it as the study's only bundle."""
    context = recorder.context
    if len(context.corpus.classes) == 1:
        bundle_path = recorder.workspace.get_bundle_path("detector")
        row = export_detector(shared_models, context, bundle_path)
        recorder.add_row(row)
        recorder.log_row(row.name)
    elif shared_models.detector.graph:
        log_detector(recorder.store, context, shared_models.detector)


def _build_outcome(
    rows: list[LeaderboardRow],
    names: list[str],
    methods: list[CrossValidation],
    shared_models: SharedModels,
    context: StudyContext,
) -> StudyOutcome:
    """Choose the winner, rank the rows by UAR and compute the baselines."""
    if not any(row.status == "ok" for row in rows):
        raise MeercallError("\n  ".join(["no model could be trained", *map(str, rows)]))
    # Ties are resolved in the requested order, whatever the order in which the methods finished.
    rows = sorted(rows, key=lambda row: names.index(row.name) if row.name in names else 0)
    winner, selection_reason = choose_winner(rows, context.labels, context.grouping.groups)
    return StudyOutcome(
        context=context,
        leaderboard=sorted(rows, key=lambda row: -row.metrics.get("uar", -1)),
        winner=winner,
        selection_reason=selection_reason,
        baseline_uars=compute_baseline_uars(context) if methods else {},
        detector_metrics=shared_models.detector.metrics,
        detector_error=shared_models.detector.error_message,
        attribute_metrics=shared_models.attribute_metrics,
    )
