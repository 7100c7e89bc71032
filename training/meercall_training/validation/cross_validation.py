"""Cross-validation of one feature set on a study's folds."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from meercall.audio.samples import FloatArray, tile_to_min_length
from meercall.evaluation.metrics import compute_uar
from meercall.jobs.workers import WorkerPool
from meercall_training.data.context import StudyContext
from meercall_training.data.corpus import CallCorpus, load_background_clips
from meercall_training.data.folds import get_fold_splits
from meercall_training.methods.feature_cache import FeatureCache
from meercall_training.methods.interface import FeatureSet, TrainingExamples
from meercall_training.methods.svm import subsample_rows
from meercall_training.validation.fitting import (
    FitOutputKind,
    FitResult,
    FitScores,
    fit_and_score_model,
)
from meercall_training.work_units import WorkUnit, WorkUnitResults


@dataclass(frozen=True)
class CrossValidation:
    """The fits of one feature set: one on all training calls, and one for each fold.

    Features are read from the cache for one work unit at a time, to limit memory use.

    Attributes:
        name: The feature set's name on the leaderboard.
        feature_set: The features and the classifier to fit.
        context: The study's data and folds.
        details: Values to add to the details of the leaderboard row.
    """

    name: str
    feature_set: FeatureSet
    context: StudyContext
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def feature_key(self) -> str | None:
        """The key of fixed features' weights and parameters, or None for learned features."""
        fixed_features = self.feature_set.fixed_features
        return fixed_features.cache_key if fixed_features else None

    def extract_features(self, workers: WorkerPool) -> CrossValidation:
        """Fill the feature cache, and return the cross-validation to run.

        The result is `self`, unless the paper protocol replaces a network with a frozen one.
        """
        context, feature_set = self.context, self.feature_set
        if context.is_paper_protocol and feature_set.freeze_features:
            return self._freeze_best_network(workers).extract_features(workers)
        if feature_set.fixed_features:
            waveforms = [
                tile_to_min_length(audio.samples, feature_set.min_sample_count)
                for corpus in filter(None, (context.corpus, context.test_corpus))
                for audio in corpus.audio_by_rate[feature_set.sample_rate]
            ]
            fit_settings = context.create_fit_settings(feature_set.sample_rate)
            self._feature_cache.fill(
                self.name, feature_set.fixed_features, waveforms, fit_settings, workers
            )
        return self

    def generate_work_units(self) -> Iterator[WorkUnit]:
        """Yield the final fit on all training calls, then the fit of each fold."""
        context = self.context
        scored_rows = (
            np.arange(len(context.evaluation_calls)) if context.test_corpus else context.parity_rows
        )
        yield self._create_work_unit(np.arange(len(context.labels)), scored_rows, "graphs")
        for split in get_fold_splits(context.folds):
            yield self._create_work_unit(*split, "scores")

    def collect_fits(self, results: WorkUnitResults) -> tuple[FitResult, FitScores]:
        """Return the final fit, and each training call's scores from the fold that held it out."""
        fold_count = self.context.folds.max() + 1
        final_fit, *fold_fits = results.take(1 + fold_count, self.name)
        return final_fit, _merge_fold_scores(fold_fits, self.context.folds)

    def _freeze_best_network(self, workers: WorkerPool) -> CrossValidation:
        """Use the best fold's network as the feature extractor of all folds, as the paper did."""
        context, freeze_features = self.context, self.feature_set.freeze_features
        assert freeze_features
        labels, splits = context.labels, get_fold_splits(context.folds)
        units = (self._create_work_unit(*split, "model") for split in splits)
        fold_fits = WorkUnitResults(units, workers).take(len(splits), self.name)
        scores = _merge_fold_scores(fold_fits, context.folds)
        logits = scores.logits if scores.network_logits is None else scores.network_logits
        predictions = logits.argmax(axis=1)
        fold_uars = [compute_uar(labels[rows], predictions[rows]) for _, rows in splits]
        best_fit = fold_fits[int(np.argmax(fold_uars))]
        details = {"frequency_response": best_fit.details["frequency_response"]}
        if not context.test_corpus:
            details["softmax_uar"] = compute_uar(labels, predictions)
        return replace(self, feature_set=freeze_features(best_fit.model), details=details)

    def _create_work_unit(
        self, training_rows: np.ndarray, scored_rows: np.ndarray, output_kind: FitOutputKind
    ) -> WorkUnit:
        """Create one fit. For the final fit, `scored_rows` index the test set if there is one."""
        context, feature_set = self.context, self.feature_set
        # Subsampled here, so that unused rows are not sent to a worker.
        if max_rows := feature_set.max_training_rows:
            subset = subsample_rows(context.labels[training_rows], max_rows, context.settings.seed)
            training_rows = training_rows[subset]
        examples = TrainingExamples(
            self._load_inputs(context.corpus, training_rows),
            context.labels[training_rows],
            None if context.is_paper_protocol else context.grouping.groups[training_rows],
            self._background_clips,
        )
        test_corpus = context.test_corpus if output_kind == "graphs" else None
        return partial(
            fit_and_score_model,
            feature_set,
            examples,
            self._load_inputs(test_corpus or context.corpus, scored_rows),
            len(context.corpus.classes),
            context.create_fit_settings(feature_set.sample_rate, training_rows),
            context.configs.ood,
            output_kind,
        )

    def _load_inputs(self, corpus: CallCorpus, rows: np.ndarray) -> np.ndarray:
        """Return a matrix of cached features, or an array of `CallAudio` for learned features."""
        feature_set = self.feature_set
        call_audio = [corpus.audio_by_rate[feature_set.sample_rate][row] for row in rows]
        waveforms = [
            tile_to_min_length(audio.samples, feature_set.min_sample_count) for audio in call_audio
        ]
        if feature_set.fixed_features:
            return self._feature_cache.read(feature_set.fixed_features, waveforms)
        pairs = zip(call_audio, waveforms, strict=True)
        return np.array([replace(audio, samples=waveform) for audio, waveform in pairs], object)

    @cached_property
    def _background_clips(self) -> list[FloatArray]:
        clips = self.context.corpus.dataset.background_clips
        return load_background_clips(clips, self.feature_set.sample_rate)

    @property
    def _feature_cache(self) -> FeatureCache:
        return FeatureCache(self.context.settings.store_directory / "cache" / "features.db")


def _merge_fold_scores(fold_fits: list[FitResult], folds: np.ndarray) -> FitScores:
    """Concatenate the folds' held-out scores, in the order of the training calls."""
    order = np.argsort(np.concatenate([rows for _, rows in get_fold_splits(folds)]))
    scores = [fit.scores for fit in fold_fits]
    network_logits = [fold.network_logits for fold in scores if fold.network_logits is not None]
    return FitScores(
        np.concatenate([fold.logits for fold in scores])[order],
        np.concatenate([fold.distances for fold in scores])[order],
        np.concatenate(network_logits)[order] if len(network_logits) == len(scores) else None,
    )
