"""A loaded model, which scores, embeds and detects in files or arrays."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from meercall.api.arguments import (
    PathArgument,
    make_argument_error,
    parse_path_string,
    wrap_in_list,
)
from meercall.api.options import DEFAULT_MODEL_PATH
from meercall.audio.samples import FloatArray, convert_array_to_samples, get_channel_indices
from meercall.bundle.directory import Bundle, ThresholdOverride, open_bundle
from meercall.detection.detector import Detector, open_graphs
from meercall.errors import FileError
from meercall.jobs.inputs import InMemoryAudio, Segment
from meercall.jobs.runner import run_job
from meercall.jobs.workers import WorkerPool
from meercall.results.embeddings import stack_embeddings
from meercall.results.types import Result
from meercall.scoring.classifier import load_classifier
from meercall.scoring.scorer import Scorer

type AudioSource = PathArgument | np.ndarray
type AudioSources = AudioSource | Iterable[AudioSource]


def load(path: PathArgument = DEFAULT_MODEL_PATH) -> Model:
    """Load a trained model.

    Args:
        path: The directory of a bundle, which holds `model.json` and the ONNX graphs.

    Returns:
        The model. If it was trained on demo data, a `MeercallWarning` says so.

    Raises:
        MeercallError: `path` is not a bundle, the bundle is damaged or from a newer release, or it
            needs an extra that is not installed.

    Examples:
        >>> import meercall
        >>> model = meercall.load("models/champion")
        >>> model.classes
        ['agg', 'al', 'sn']
    """
    bundle = open_bundle(parse_path_string("path", path))
    open_graphs(bundle)
    return Model(bundle)


class Model:
    """A trained model, as `load` returns it.

    Its methods do not raise an error for bad audio. That audio gets a result with the status
    `error`, and the reason in `detail`.

    Attributes:
        bundle: The directory and the manifest of the model.
        classes: The class names.
        attribute_columns: The keys of `Result.attributes`. Empty if it predicts no attributes.

    Examples:
        >>> import meercall
        >>> meercall.load()
        <meercall.Model melnet-...: agg, al, sn>
    """

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle

    def __repr__(self) -> str:
        return f"<meercall.Model {self.bundle.name}: {', '.join(self.classes)}>"

    @property
    def classes(self) -> list[str]:
        """The class names."""
        return list(self.bundle.manifest.classes)

    @property
    def attribute_columns(self) -> list[str]:
        """The keys of `Result.attributes`."""
        return self.bundle.manifest.attribute_columns

    def score(
        self,
        sources: AudioSources,
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        jobs: int | None = None,
        threshold: ThresholdOverride = None,
    ) -> list[Result]:
        """Classify clips that each hold one call, as `meercall score` does.

        Args:
            sources: An audio file, a directory, a table of segments or an array, or a list of
                paths or of arrays. An array is one clip, of shape (sample_count,) or
                (sample_count, channel_count).
            sample_rate: The sample rate of the arrays, in Hz. Files do not need it.
            channel: The channel to read, counted from 1. None selects, for each clip, the channel
                that is most similar to the training calls.
            jobs: The number of worker processes for files. None means one for each core.
            threshold: The minimum confidence for the status `ok`, from 0 to 1: a number, or a
                dictionary by class. None means the model's own threshold.

        Returns:
            A result for each clip, in input order.

        Raises:
            MeercallError: An argument is invalid, an array has no `sample_rate`, or the model was
                trained on one class and so only detects.

        Examples:
            >>> import meercall
            >>> model = meercall.load()
            >>> (result,) = model.score("alarm.wav")
            >>> result.label
            'al'
            >>> len(model.score("clips", threshold={"al": 0.6}))
            24
        """
        scorer = Scorer(self.bundle.override_thresholds(threshold))
        return list(_run_task(scorer, sources, sample_rate, channel, jobs))

    def embed(
        self,
        sources: AudioSources,
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        jobs: int | None = None,
    ) -> FloatArray:
        """Compute the embedding (feature vector) of each clip, as `meercall embed` does.

        Args:
            sources: Paths or arrays, as for `score`.
            sample_rate: The sample rate of the arrays, in Hz. Files do not need it.
            channel: The channel to read, counted from 1. None selects it as `score` does.
            jobs: The number of worker processes for files. None means one for each core.

        Returns:
            A float32 matrix of shape (clip_count, dimension), with a row for each result of
            `score`. The row is NaN if the clip is unreadable, silent or too long.

        Raises:
            MeercallError: An argument is invalid, an array has no `sample_rate`, or the model was
                trained on one class and so only detects.

        Examples:
            >>> import meercall
            >>> import soundfile
            >>> samples, sample_rate = soundfile.read("alarm.wav")
            >>> meercall.load().embed([samples, samples], sample_rate).shape
            (2, ...)
        """
        results = _run_task(
            Scorer(self.bundle, has_embeddings=True), sources, sample_rate, channel, jobs
        )
        return stack_embeddings(results, load_classifier(self.bundle).embedding_size)

    def detect(
        self,
        sources: AudioSources,
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        jobs: int | None = None,
        unfamiliar: bool = False,
        threshold: ThresholdOverride = None,
    ) -> list[Result]:
        """Detect and classify the calls in recordings of any length, as `meercall detect` does.

        Args:
            sources: An audio file, a directory, a table that names recordings or an array, or a
                list of paths or of arrays. An array is one recording, of shape (sample_count,) or
                (sample_count, channel_count).
            sample_rate: The sample rate of the arrays, in Hz. Files do not need it.
            channel: The channel to read, counted from 1. None means all channels.
            jobs: The number of worker processes for files. None means one for each core.
            unfamiliar: Whether to include the events that are unlike the training calls. They have
                the status `unfamiliar`.
            threshold: The minimum confidence for the status `ok`, from 0 to 1: a number, or a
                dictionary by class. None means the model's own threshold.

        Returns:
            A `DetectionResult` for each call, ordered by recording and then by time.

        Raises:
            MeercallError: An argument is invalid, or an array has no `sample_rate`.

        Examples:
            >>> import meercall
            >>> calls = meercall.load().detect("card")
            >>> sorted({call.label for call in calls if call.status == "ok"})
            ['agg', 'al', 'sn']
        """
        detector = Detector(self.bundle.override_thresholds(threshold))
        results = _run_task(detector, sources, sample_rate, channel, jobs)
        return [result for result in results if unfamiliar or result.status != "unfamiliar"]


def _run_task(
    task: Scorer | Detector,
    sources: AudioSources,
    sample_rate: int | None,
    channel: int | None,
    jobs: int | None,
) -> Iterator[Result]:
    paths, arrays = _partition_sources(sources)
    with WorkerPool(jobs) as workers:
        for _, results in run_job(task, task.list_segments(paths, channel), workers):
            yield from results
    if arrays and sample_rate is None:
        raise make_argument_error("sample_rate", sample_rate, "given for an array")
    yield from task.process_arrays(
        _prepare_array(array, sample_rate or 0, Segment(f"array[{index}]", channel))
        for index, array in enumerate(arrays)
    )


def _prepare_array(
    array: np.ndarray, sample_rate: int, segment: Segment
) -> InMemoryAudio | Segment:
    """Return the samples as float32, or `segment` with an error message if they are invalid."""
    try:
        samples = convert_array_to_samples(array, sample_rate)
        columns = get_channel_indices(segment.channel, samples.shape[1], segment.file)
    except FileError as error:
        return replace(segment, error_message=error.reason)
    segment = Segment(segment.file, segment.channel, 0.0, round(len(samples) / sample_rate, 6))
    return InMemoryAudio(segment, samples, sample_rate, columns)


def _partition_sources(sources: AudioSources) -> tuple[list[str], list[np.ndarray]]:
    """Return the paths and the arrays in `sources`. One of the two lists is empty."""
    items = [sources] if isinstance(sources, np.ndarray) else wrap_in_list(sources)
    paths = [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]
    arrays = [item for item in items if isinstance(item, np.ndarray)]
    if len(items) not in (len(paths), len(arrays)):
        raise make_argument_error("sources", sources, "either paths or NumPy arrays")
    return paths, arrays
