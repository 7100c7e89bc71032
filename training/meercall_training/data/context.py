"""A study's data, folds and sample rate, which are fixed before any model is fitted."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from meercall.annotations.dataset import (
    Dataset,
    normalise_labels_to_classes,
    read_dataset,
    require_calls,
)
from meercall.annotations.types import Annotation
from meercall.checksums import compute_checksum
from meercall_training.configs import ModelConfigs
from meercall_training.data.bands import CallSpectra, ClassFrequencyRanges
from meercall_training.data.corpus import (
    CallCorpus,
    add_background_class,
    drop_singleton_classes,
    get_native_sample_rate,
    load_corpus,
)
from meercall_training.data.demo import DEMO_MARKER_COLUMN, get_demo_directory
from meercall_training.data.folds import assign_folds
from meercall_training.data.groups import CallGrouping, choose_grouping, generate_groupings
from meercall_training.data.leakage import remove_fold_leakage, remove_test_leakage
from meercall_training.fingerprint import compute_training_fingerprint
from meercall_training.settings import PAPER_SAMPLE_RATE, FitSettings, StudySettings

# With a fixed test set, the folds serve only for calibration and model selection.
MAX_VALIDATION_FOLD_COUNT = 3
PARITY_CLIP_COUNT = 48


@dataclass(frozen=True)
class StudyContext:
    """The inputs that every step of a study shares. A row is an index into `corpus.calls`.

    Attributes:
        settings: The user's options.
        corpus: The training calls.
        test_corpus: The calls of `--test`, if it was given.
        grouping: The groups of training calls that are never split between folds.
        call_spectra: The spectra from which the calls' frequency ranges are estimated.
        sample_rate: The sample rate in Hz of the methods that do not require a particular rate.
        configs: The hyperparameters of every model.
    """

    settings: StudySettings
    corpus: CallCorpus
    test_corpus: CallCorpus | None
    grouping: CallGrouping
    call_spectra: CallSpectra
    sample_rate: int
    configs: ModelConfigs = field(default_factory=ModelConfigs)

    @cached_property
    def labels(self) -> np.ndarray:
        """Each training call's index in `corpus.classes`."""
        return np.searchsorted(self.corpus.classes, [call.label for call in self.corpus.calls])

    @property
    def is_paper_protocol(self) -> bool:
        return self.settings.protocol == "paper"

    @cached_property
    def is_demo(self) -> bool:
        return any(call.columns.get(DEMO_MARKER_COLUMN) for call in self.corpus.calls)

    @property
    def demo_clips_path(self) -> Path | None:
        """The directory of unlabelled demo clips, or None for real data or if there is none."""
        path = get_demo_directory(self.settings.models_directory) / "unlabelled"
        return path if self.is_demo and path.is_dir() else None

    @property
    def protocol(self) -> str:
        """The name of the evaluation protocol, which is reported with every metric."""
        if self.is_paper_protocol:
            return "paper"
        return "test" if self.test_corpus else "grouped" if self.grouping.column else "ungrouped"

    @property
    def group_column(self) -> str | None:
        """The column by which the folds are grouped, if any."""
        return None if self.is_paper_protocol else self.grouping.column

    @cached_property
    def folds(self) -> np.ndarray:
        """Each training call's fold index."""
        return self.assign_folds(None if self.is_paper_protocol else self.grouping.groups)

    def assign_folds(self, groups: np.ndarray | None) -> np.ndarray:
        """Return a fold index for each training call. Without `groups`, the folds are random."""
        fold_count = self.settings.fold_count
        if self.test_corpus:
            fold_count = min(fold_count, MAX_VALIDATION_FOLD_COUNT)
        return assign_folds(self.labels, groups, fold_count, self.settings.seed)

    @property
    def evaluation_calls(self) -> list[Annotation]:
        """The calls on which the leaderboard's metrics are computed."""
        return (self.test_corpus or self.corpus).calls

    @property
    def parity_rows(self) -> np.ndarray:
        """The indices in `evaluation_calls` on which a bundle is checked against its model."""
        return np.unique(
            np.linspace(0, len(self.evaluation_calls) - 1, PARITY_CLIP_COUNT).astype(int)
        )

    @cached_property
    def evaluation_labels(self) -> np.ndarray:
        """Each evaluation call's class index, or -1 if the training data lacks its class."""
        class_indices = {label: index for index, label in enumerate(self.corpus.classes)}
        return np.array([class_indices.get(call.label, -1) for call in self.evaluation_calls])

    @cached_property
    def data_name(self) -> str:
        """A short name for the training data: the last two components of each path."""
        paths = ("/".join(Path(path).resolve().parts[-2:]) for path in self.settings.data_paths)
        return "generated demo calls" if self.is_demo else ", ".join(paths)

    @cached_property
    def evaluation_grouping(self) -> CallGrouping:
        """The groups of `evaluation_calls`."""
        return next(generate_groupings(self.test_corpus)) if self.test_corpus else self.grouping

    @cached_property
    def cache_key(self) -> str:
        """A hash of the code, settings and data that determine a method's leaderboard row."""
        settings = asdict(
            replace(self.settings, feature_set_names=(), worker_count=None, cluster_address=None)
        )
        data = [
            (corpus.fingerprint, corpus.dataset.labelled_intervals, corpus.dataset.background_clips)
            for corpus in filter(None, (self.corpus, self.test_corpus))
        ]
        columns = [
            dict(call.columns) for call in self.corpus.calls if self.settings.attribute_columns
        ]
        groups = self.grouping.groups.tolist()
        inputs = compute_training_fingerprint(), settings, self.configs, data, columns, groups
        return compute_checksum(repr(inputs).encode())[:16]

    @cached_property
    def frequency_ranges(self) -> ClassFrequencyRanges:
        """The frequency ranges of the classes, estimated from all training calls."""
        return self.call_spectra.estimate_frequency_ranges(self.corpus.calls)

    @cached_property
    def _native_sample_rate(self) -> int:
        return get_native_sample_rate(self.corpus.dataset)

    def create_fit_settings(
        self, sample_rate: int, rows: Iterable[int] | None = None
    ) -> FitSettings:
        """Return the settings for one fit.

        Args:
            sample_rate: The sample rate of the model's input, in Hz.
            rows: The training calls of the fit, or None for all. Only these calls determine the
                analysis band, so that nothing is learned from a held-out fold.
        """
        nyquist_hz = min(sample_rate, self._native_sample_rate) / 2
        if rows is None:
            frequency_ranges = self.frequency_ranges
        else:
            calls = (self.corpus.calls[row] for row in rows)
            frequency_ranges = self.call_spectra.estimate_frequency_ranges(calls)
        return FitSettings(
            seed=self.settings.seed,
            device=self.settings.device,
            training_effort=self.settings.training_effort,
            sample_rate=sample_rate,
            band_hz=frequency_ranges.choose_analysis_band(nyquist_hz),
        )


def create_study_context(
    settings: StudySettings, extra_sample_rates: Collection[int] = ()
) -> StudyContext:
    """Load the calls, choose the sample rate and the groups, and remove leakage between folds.

    Args:
        settings: The study's options.
        extra_sample_rates: The rates in Hz that pretrained encoders need. The audio is loaded at
            these, at the study's rate and at `PAPER_SAMPLE_RATE`.
    """
    dataset = add_background_class(read_dataset(settings.data_paths, settings.read_options))
    require_calls(dataset)
    call_spectra = CallSpectra(dataset.calls)
    sample_rate = _choose_sample_rate(settings, dataset, call_spectra)
    corpus = load_corpus(dataset, {sample_rate, PAPER_SAMPLE_RATE, *extra_sample_rates})
    test_corpus = None
    if settings.test_path:
        test_dataset = _read_test_dataset(settings.test_path, settings, dataset)
        test_corpus = load_corpus(test_dataset, corpus.audio_by_rate)
        corpus, test_corpus = remove_test_leakage(corpus, test_corpus)
    corpus = drop_singleton_classes(corpus)
    if test_corpus:
        test_calls = normalise_labels_to_classes(test_corpus.calls, corpus.classes)
        test_corpus = replace(test_corpus, dataset=replace(test_corpus.dataset, calls=test_calls))
    grouping = choose_grouping(
        corpus,
        settings.group_column,
        is_ungrouped_allowed=bool(test_corpus) or settings.protocol == "paper",
    )
    context = StudyContext(settings, corpus, test_corpus, grouping, call_spectra, sample_rate)
    return replace(context, corpus=remove_fold_leakage(corpus, context.folds, test_corpus))


def _choose_sample_rate(
    settings: StudySettings, dataset: Dataset, call_spectra: CallSpectra
) -> int:
    if settings.sample_rate:
        return settings.sample_rate
    if settings.protocol == "paper":
        return PAPER_SAMPLE_RATE
    frequency_ranges = call_spectra.estimate_frequency_ranges(dataset.calls)
    return frequency_ranges.choose_sample_rate(get_native_sample_rate(dataset))


def _read_test_dataset(path: str, settings: StudySettings, training_dataset: Dataset) -> Dataset:
    """Read the test set, and apply to it the corrections of test calls in the training data."""
    dataset = read_dataset([path], settings.read_options, training_dataset.corrections)
    training_origins = {correction.origin for correction in training_dataset.corrections}
    test_origins = {correction.origin for correction in dataset.corrections}
    if correction_count := len(training_origins & test_origins):
        dataset.notes.insert(
            0,
            f"{correction_count} corrections refer to test calls; they are applied to the test "
            "set and are not used for training",
        )
    return add_background_class(dataset)
