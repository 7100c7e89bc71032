"""Train an SVM for each `--attribute` column, on the same folds as the call classifiers."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields
from functools import partial

import numpy as np
from scipy.special import softmax

from meercall import limits
from meercall.bundle.manifest import ATTRIBUTE_FILE_NAMES, AttributeSpec
from meercall.bundle.onnx_session import create_onnx_session
from meercall.dsp.spectrogram import SpectrogramConfig
from meercall.errors import MeercallError
from meercall.evaluation.metrics import compute_uar
from meercall.jobs.workers import WorkerPool
from meercall.results.types import RESULT_TYPES
from meercall.scoring.attributes import compute_attribute_features
from meercall.storage.table_reader import normalise_column_name
from meercall_training.data.context import StudyContext
from meercall_training.data.corpus import CallCorpus
from meercall_training.data.folds import get_fold_splits
from meercall_training.export.bundles import TrainedAttribute
from meercall_training.export.graphs import build_classifier_graph
from meercall_training.export.parity import PROBABILITY_TOLERANCE
from meercall_training.methods.extractor_features import build_identity_graph
from meercall_training.methods.interface import FeatureSet, TrainingExamples
from meercall_training.methods.svm import fit_svm
from meercall_training.methods.temperature import fit_inverse_temperature
from meercall_training.validation.confidence_intervals import compute_uar_interval
from meercall_training.validation.fitting import fit_and_score_model
from meercall_training.work_units import WorkUnitResults

logger = logging.getLogger(__name__)


def check_attributes(context: StudyContext) -> None:
    """Check that each `--attribute` column can be learned and cross-validated.

    Raises:
        MeercallError: There are too many columns, or a column has a reserved name, is missing, has
            too few or too many distinct values, or has values in only one fold.
    """
    names = _get_attribute_names(context)
    if len(names) > len(ATTRIBUTE_FILE_NAMES):
        raise MeercallError(
            f"--attribute: {len(names)} columns were given; "
            f"the limit is {len(ATTRIBUTE_FILE_NAMES)} columns"
        )
    reserved_names = {field.name for result_type in RESULT_TYPES for field in fields(result_type)}
    for name in names:
        if name in reserved_names or name.startswith("p_"):
            raise MeercallError(
                f"--attribute: the name '{name}' is reserved for a column of the results; "
                "rename the column in your table"
            )
        values = _get_attribute_values(context.corpus, name)
        value_counts = Counter(filter(None, values))
        if not value_counts:
            raise context.corpus.create_missing_column_error("--attribute", name)
        if not 2 <= len(value_counts) <= limits.MAX_CLASS_COUNT:
            raise MeercallError(
                f"--attribute: column '{name}' needs 2 to {limits.MAX_CLASS_COUNT} different "
                f"values, but has {len(value_counts)}"
            )
        if len(set(context.folds[values != ""])) < 2:
            raise MeercallError(
                f"--attribute: column '{name}' has values in only one fold, so it cannot be "
                "cross-validated; fill it in for more individuals or recordings"
            )


def train_attributes(
    context: StudyContext, spectrogram_config: SpectrogramConfig, workers: WorkerPool
) -> Iterator[TrainedAttribute]:
    """Yield each attribute's exported classifier, with its cross-validated metrics."""
    for name, file_name in zip(_get_attribute_names(context), ATTRIBUTE_FILE_NAMES, strict=False):
        trained_attribute = _train_attribute(name, file_name, context, spectrogram_config, workers)
        logger.info("%s: UAR %.3f in cross-validation", name, trained_attribute.metrics["uar"])
        yield trained_attribute


def _train_attribute(
    name: str,
    file_name: str,
    context: StudyContext,
    spectrogram_config: SpectrogramConfig,
    workers: WorkerPool,
) -> TrainedAttribute:
    """Cross-validate, fit and export an SVM on the calls that have a value in column `name`."""
    values, sample_rate = _get_attribute_values(context.corpus, name), context.sample_rate
    rows = np.flatnonzero(values != "")
    classes, labels = np.unique(values[rows], return_inverse=True)
    audio = context.corpus.audio_by_rate[sample_rate]
    features = np.stack(
        [
            compute_attribute_features(audio[row].samples, sample_rate, spectrogram_config)
            for row in rows
        ]
    )
    groups = context.grouping.groups[rows]
    examples = TrainingExamples(features, labels, groups)
    splits = get_fold_splits(np.unique(context.folds[rows], return_inverse=True)[1])

    config = context.configs.attribute_svm
    feature_set = FeatureSet(partial(fit_svm, config=config), sample_rate, 1, config)
    fit_model = partial(fit_and_score_model, feature_set)
    fit_arguments = len(classes), context.create_fit_settings(sample_rate), context.configs.ood
    units = [
        partial(fit_model, examples.select_rows(train), features[test], *fit_arguments, "scores")
        for train, test in splits
    ]
    parity_features = features[:1]
    units.append(partial(fit_model, examples, parity_features, *fit_arguments, "graphs"))
    *fold_fits, final_fit = WorkUnitResults(units, workers).take(len(units), name)

    logits = np.empty((len(rows), len(classes)))
    for (_, test), fold_fit in zip(splits, fold_fits, strict=True):
        logits[test] = fold_fit.scores.logits
    inverse_temperature = fit_inverse_temperature(logits, labels)
    graph = build_classifier_graph(
        [build_identity_graph(), *final_fit.graphs], inverse_temperature, final_fit.ood_model
    )
    (actual,) = create_onnx_session(graph).run(["probabilities"], {"features": parity_features})
    expected = softmax(inverse_temperature * final_fit.scores.logits)
    if np.abs(actual - expected).max() > PROBABILITY_TOLERANCE:
        raise MeercallError(
            f"export refused: the probabilities of the ONNX graph for '{name}' differ from those "
            f"of the trained SVM by more than {PROBABILITY_TOLERANCE:g}"
        )

    predictions = logits.argmax(axis=1)
    uar_low, uar_high = compute_uar_interval(labels, predictions, groups)
    metrics = {
        "uar": compute_uar(labels, predictions),
        "uar_low": uar_low,
        "uar_high": uar_high,
        "calls": len(rows),
    }
    return TrainedAttribute(AttributeSpec(name, classes.tolist(), file_name), graph, metrics)


def _get_attribute_names(context: StudyContext) -> list[str]:
    """Return the normalised `--attribute` column names, in order and without duplicates."""
    return list(dict.fromkeys(map(normalise_column_name, context.settings.attribute_columns)))


def _get_attribute_values(corpus: CallCorpus, name: str) -> np.ndarray:
    """Return each call's value in column `name`, or "" if it is missing or contains "?".

    Values that differ only in case are replaced by their most common spelling.
    """
    values = [" ".join(call.columns.get(name, "").split()) for call in corpus.calls]
    spellings = {value.casefold(): value for value, _ in reversed(Counter(values).most_common())}
    return np.array(["" if "?" in value else spellings[value.casefold()] for value in values])
