"""Inference with the ONNX classifier of a bundle."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from meercall.audio.samples import FloatArray, resample_audio, tile_to_min_length
from meercall.bundle.directory import Bundle
from meercall.bundle.manifest import CLASSIFIER_FILE_NAME
from meercall.bundle.onnx_session import create_onnx_session
from meercall.errors import FileError
from meercall.scoring.extractors import FeatureExtractor, load_extractor

CLASSIFIER_OUTPUT_NAMES = ["probabilities", "distance", "embedding"]
# The optional input of graphs that support batches: the number of zeros that pad each waveform.
PADDING_INPUT_NAME = "padding"
CLIPS_PER_BATCH = 8


class ClassifierOutput(NamedTuple):
    """The outputs of the classifier for one clip.

    Attributes:
        probabilities: Shape (class_count,).
        distance: The distance from the training calls, which is the clip's OOD score.
        embedding: Shape (embedding_size,).
    """

    probabilities: FloatArray
    distance: float
    embedding: FloatArray


class Classifier:
    """The classifier graph of a bundle, with its preprocessing. Call it on one mono clip.

    Raises:
        MeercallError: If the bundle has no classifier, is damaged, or needs a feature extractor
            that is not installed in the version used for training.
    """

    def __init__(self, bundle: Bundle) -> None:
        if not bundle.has_graph(CLASSIFIER_FILE_NAME):
            raise FileError(bundle.directory, "was trained on one class, so it only detects")
        self._preprocessing = bundle.manifest.preprocessing
        self._session = create_onnx_session(bundle.verify_graph(CLASSIFIER_FILE_NAME))
        optional_inputs = self._session.get_overridable_initializers()
        self._supports_batches = any(node.name == PADDING_INPUT_NAME for node in optional_inputs)
        self._extractor = _load_compatible_extractor(bundle)
        output_sizes = {output.name: output.shape[-1] for output in self._session.get_outputs()}
        self.embedding_size: int = output_sizes["embedding"]
        if output_sizes["probabilities"] != len(bundle.manifest.classes):
            raise FileError(
                bundle.directory,
                f"is damaged: model.json lists {len(bundle.manifest.classes)} classes, "
                f"but {CLASSIFIER_FILE_NAME} has {output_sizes['probabilities']}",
            )

    def __call__(self, samples: FloatArray, sample_rate: int) -> ClassifierOutput:
        return self._run_single(self.prepare_waveform(samples, sample_rate))

    def prepare_waveform(self, samples: FloatArray, sample_rate: int) -> FloatArray:
        """Resample mono `samples` to the model's rate, and tile them to its minimum length."""
        resampled = resample_audio(samples, sample_rate, self._preprocessing.sample_rate)
        return tile_to_min_length(resampled, self._preprocessing.min_samples)

    def run(self, waveforms: Sequence[FloatArray]) -> list[ClassifierOutput]:
        """Classify waveforms from `prepare_waveform`. No output depends on the other waveforms."""
        if not self._supports_batches:
            return list(map(self._run_single, waveforms))
        return [
            output
            for start in range(0, len(waveforms), CLIPS_PER_BATCH)
            for output in self._run_batch(waveforms[start : start + CLIPS_PER_BATCH])
        ]

    def _run_batch(self, waveforms: Sequence[FloatArray]) -> Iterator[ClassifierOutput]:
        # The batch size is constant, because ONNX Runtime's order of summation depends on it.
        full_batch = [*waveforms, *[waveforms[0]] * (CLIPS_PER_BATCH - len(waveforms))]
        lengths = np.array([len(waveform) for waveform in full_batch])
        padded_batch = np.zeros((CLIPS_PER_BATCH, lengths.max()), np.float32)
        for row, waveform in zip(padded_batch, full_batch, strict=True):
            row[: len(waveform)] = waveform
        inputs = {"waveform": padded_batch, PADDING_INPUT_NAME: padded_batch.shape[1] - lengths}
        probabilities, distances, embeddings = self._session.run(CLASSIFIER_OUTPUT_NAMES, inputs)
        return map(
            ClassifierOutput,
            probabilities,
            distances.tolist()[: len(waveforms)],  # `map` stops here, before the filler rows
            embeddings,
            strict=False,
        )

    def _run_single(self, waveform: FloatArray) -> ClassifierOutput:
        if self._extractor:
            inputs = {"features": self._extractor(waveform, self._preprocessing.sample_rate)[None]}
        else:
            inputs = {"waveform": waveform[None]}
        probabilities, distance, embedding = self._session.run(CLASSIFIER_OUTPUT_NAMES, inputs)
        return ClassifierOutput(probabilities[0], distance.item(), embedding[0])


@lru_cache(maxsize=4)
def load_classifier(bundle: Bundle) -> Classifier:
    """Return the classifier of `bundle`, cached in this process."""
    return Classifier(bundle)


def _load_compatible_extractor(bundle: Bundle) -> FeatureExtractor | None:
    """Return the feature extractor of `bundle`, or None if its graph takes the waveform."""
    preprocessing = bundle.manifest.preprocessing
    if preprocessing.extractor is None:
        return None
    extractor = load_extractor(preprocessing.extractor)
    if extractor.version != preprocessing.extractor_version:
        raise FileError(
            bundle.directory,
            f"was trained with {preprocessing.extractor_version}, but {extractor.version} is "
            f"installed, which computes different features; install "
            f"{preprocessing.extractor_version} or train the model again",
        )
    return extractor
