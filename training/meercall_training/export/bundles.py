"""Export of a trained classifier, blend or detector to a bundle in the study's workspace."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from meercall import limits
from meercall.audio.samples import FloatArray
from meercall.bundle.directory import Bundle
from meercall.bundle.manifest import (
    CLASSIFIER_FILE_NAME,
    DETECTOR_FILE_NAME,
    MANIFEST_FILE_NAME,
    AttributeSpec,
    ClassifierThresholds,
    Manifest,
    Preprocessing,
)
from meercall.checksums import compute_checksum
from meercall.errors import MeercallError
from meercall.scoring.classifier import Classifier
from meercall.scoring.extractors import EXTRACTORS, load_extractor
from meercall_training.configs.flattening import flatten_config
from meercall_training.data.context import StudyContext
from meercall_training.detector.training import TrainedDetector
from meercall_training.export.graphs import build_blend_graph, build_classifier_graph
from meercall_training.export.parity import check_parity
from meercall_training.validation.calibration import MIN_DISTANCE_THRESHOLD
from meercall_training.validation.evaluation import EvaluatedClassifier, evaluate_blend
from meercall_training.validation.leaderboard import LeaderboardRow

MAX_CLIP_DURATION_FACTOR = 1.5  # a bundle accepts clips this much longer than any training call
MANIFEST_LIBRARIES = (
    *("meercall", "numpy", "soundfile", "soxr", "onnx", "onnxruntime", "scikit-learn", "skl2onnx"),
    *("torch", "onnxscript", "transformers", "opensmile", "pycatch22", "s3prl"),
)


@dataclass(frozen=True)
class TrainedAttribute:
    """The classifier of one attribute, as a serialised ONNX graph, with its metrics."""

    attribute: AttributeSpec
    graph: bytes
    metrics: dict[str, float]


class SharedModels(NamedTuple):
    """The models that every bundle of a study includes."""

    detector: TrainedDetector
    attributes: list[TrainedAttribute]

    @property
    def attribute_metrics(self) -> dict[str, dict[str, float]]:
        return {trained.attribute.name: trained.metrics for trained in self.attributes}


class _ExportedClassifier(NamedTuple):
    graph: bytes
    preprocessing: Preprocessing
    thresholds: ClassifierThresholds
    licence_notes: list[str]


def export_classifier(
    evaluated: EvaluatedClassifier,
    shared_models: SharedModels,
    context: StudyContext,
    directory: Path,
) -> LeaderboardRow:
    """Write a classifier's bundle to `directory`, and check it against the trained model.

    Returns:
        The classifier's row with `ms_per_clip` added, or with the status `failed`.
    """
    row, feature_set, final_fit = evaluated.row, evaluated.feature_set, evaluated.final_fit
    if not final_fit.graphs or final_fit.ood_model is None:
        reason = f"export failed: {final_fit.export_error_message}"
        return replace(row, status="failed", reason=reason)
    inverse_temperature, extractor_name = evaluated.inverse_temperature, feature_set.extractor_name
    classifier = _ExportedClassifier(
        graph=build_classifier_graph(final_fit.graphs, inverse_temperature, final_fit.ood_model),
        preprocessing=Preprocessing(
            feature_set.sample_rate,
            feature_set.min_sample_count,
            _compute_max_clip_seconds(context),
            extractor_name,
            extractor_name and load_extractor(extractor_name).version,
        ),
        thresholds=evaluated.thresholds,
        licence_notes=[feature_set.licence_note] if feature_set.licence_note else [],
    )
    row = replace(row, required_extra=EXTRACTORS[extractor_name][0] if extractor_name else "")
    manifest = _write_bundle(directory, row, context, shared_models, classifier)
    # The final fit scored the whole test set if there is one, and otherwise only the parity calls.
    parity_rows = context.parity_rows if context.test_corpus else slice(None)
    probabilities = softmax(inverse_temperature * final_fit.scores.logits[parity_rows], axis=1)
    distances = final_fit.scores.distances[parity_rows]
    return _verify_bundle(directory, manifest, row, context, probabilities, distances)


def export_blend(
    candidates: Sequence[tuple[LeaderboardRow, Bundle]],
    shared_models: SharedModels,
    context: StudyContext,
    directory: Path,
) -> LeaderboardRow:
    """Fit a blend of exported bundles, write it to `directory`, and check it against its members.

    Returns:
        The blend's row, with the status `failed` if the check fails.
    """
    row, blend, thresholds = evaluate_blend([row for row, _ in candidates], context)
    member_indices = np.argsort(-blend.weights, kind="stable")[: np.count_nonzero(blend.weights)]
    blend = replace(blend, weights=blend.weights[member_indices])
    members = [candidates[index][1] for index in member_indices]
    sample_rate = context.sample_rate
    classifier = _ExportedClassifier(
        graph=build_blend_graph(members, blend),
        preprocessing=Preprocessing(sample_rate, 1, _compute_max_clip_seconds(context)),
        thresholds=thresholds,
        licence_notes=[note for member in members for note in member.manifest.licence_notes],
    )
    manifest = _write_bundle(directory, row, context, shared_models, classifier)
    clips = _get_parity_clips(context, sample_rate)
    member_probabilities, relative_distances = [], []
    for member in members:
        member_classifier = Classifier(member)
        distance_threshold = max(member.manifest.thresholds.distance, MIN_DISTANCE_THRESHOLD)
        outputs = [member_classifier(clip, sample_rate) for clip in clips]
        member_probabilities.append([output.probabilities for output in outputs])
        relative_distances.append([output.distance / distance_threshold for output in outputs])
    probabilities = blend.combine_probabilities(np.array(member_probabilities))
    distances = blend.normalised_weights @ relative_distances
    return _verify_bundle(directory, manifest, row, context, probabilities, distances)


def export_detector(
    shared_models: SharedModels, context: StudyContext, directory: Path
) -> LeaderboardRow:
    """Write the bundle of a one-class study, which has a detector and no classifier.

    Raises:
        MeercallError: No detector network was trained.
    """
    detector = shared_models.detector
    if detector.error_message:
        raise MeercallError(f"the detector could not be trained: {detector.error_message}")
    if detector.graph is None:
        raise MeercallError(
            f"{', '.join(context.settings.data_paths)}: there is only one class "
            f"('{context.corpus.classes[0]}'), and no detector was trained. A classifier needs two "
            "or more classes. A detector needs annotated recordings, and no --no-detector option"
        )
    details = {"config": flatten_config(context.configs.detector)}
    row = LeaderboardRow("detector", metrics=detector.summary_metrics, details=details)
    _write_bundle(directory, row, context, shared_models, None)
    return row


def _write_bundle(
    directory: Path,
    row: LeaderboardRow,
    context: StudyContext,
    shared_models: SharedModels,
    classifier: _ExportedClassifier | None,
) -> Manifest:
    """Write the ONNX graphs and the manifest, and return the manifest."""
    corpus, (detector, attributes) = context.corpus, shared_models
    graphs = {DETECTOR_FILE_NAME: detector.graph} if detector.graph else {}
    graphs |= {trained.attribute.graph: trained.graph for trained in attributes}
    if classifier:
        graphs[CLASSIFIER_FILE_NAME], preprocessing, thresholds, licence_notes = classifier
    else:
        sample_rate = detector.config.spectrogram.sample_rate
        preprocessing = Preprocessing(sample_rate, 1, _compute_max_clip_seconds(context))
        thresholds = ClassifierThresholds(detector.config.thresholds.min_call_score, 0.0)
        licence_notes = []
    shared_metrics = {"detector": detector.metrics, "attributes": shared_models.attribute_metrics}
    manifest = Manifest(
        features=row.name,
        classes=corpus.classes,
        protocol=context.protocol,
        demo=context.is_demo,
        preprocessing=preprocessing,
        thresholds=thresholds,
        detection=detector.config,
        metrics=row.metrics | {key: metrics for key, metrics in shared_metrics.items() if metrics},
        data={
            "fingerprint": corpus.fingerprint,
            "calls": dict(sorted(Counter(call.label for call in corpus.calls).items())),
            "grouped_by": context.group_column,
            "seed": context.settings.seed,
            "effort": context.settings.training_effort,
        },
        libraries=_get_library_versions(),
        licence_notes=licence_notes,
        call_band=context.frequency_ranges.compute_call_band(context.sample_rate / 2),
        attributes=[trained.attribute for trained in attributes],
        checksums={name: compute_checksum(graph) for name, graph in graphs.items()},
    )
    directory.mkdir(parents=True, exist_ok=True)
    for name, graph in graphs.items():
        (directory / name).write_bytes(graph)
    _write_manifest(directory, manifest)
    return manifest


def _verify_bundle(
    directory: Path,
    manifest: Manifest,
    row: LeaderboardRow,
    context: StudyContext,
    expected_probabilities: np.ndarray,
    expected_distances: np.ndarray,
) -> LeaderboardRow:
    """Run the parity check, and add the scoring time to the manifest and to the returned row."""
    clips = _get_parity_clips(context, manifest.preprocessing.sample_rate)
    try:
        ms_per_clip = check_parity(directory, clips, expected_probabilities, expected_distances)
    except MeercallError as error:
        return replace(row, status="failed", reason=str(error))
    timing = {"ms_per_clip": ms_per_clip}
    _write_manifest(directory, replace(manifest, metrics=manifest.metrics | timing))
    return replace(row, metrics=row.metrics | timing)


def _get_parity_clips(context: StudyContext, sample_rate: int) -> list[FloatArray]:
    call_audio = (context.test_corpus or context.corpus).audio_by_rate[sample_rate]
    return [call_audio[index].samples for index in context.parity_rows]


def _compute_max_clip_seconds(context: StudyContext) -> float:
    max_call_seconds = float(context.corpus.durations_seconds.max())
    return max(limits.MAX_CLIP_SECONDS, round(MAX_CLIP_DURATION_FACTOR * max_call_seconds, 1))


def _get_library_versions() -> dict[str, str]:
    """Return the versions of the `MANIFEST_LIBRARIES` that are installed."""
    packages = {
        name: next(iter(metadata.distributions(name=name)), None) for name in MANIFEST_LIBRARIES
    }
    return {name: package.version for name, package in packages.items() if package}


def _write_manifest(directory: Path, manifest: Manifest) -> None:
    (directory / MANIFEST_FILE_NAME).write_text(manifest.to_json(), encoding="utf-8")
