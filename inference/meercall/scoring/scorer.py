"""Clip scoring: decode the audio, run the classifier and apply the bundle's thresholds."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from meercall.audio.audio_file import AudioFile
from meercall.audio.samples import is_silent
from meercall.audio.timestamps import format_timestamp
from meercall.bundle.directory import Bundle
from meercall.errors import FileError
from meercall.jobs.inputs import InMemoryAudio, Segment, find_segments
from meercall.results.types import EmbeddingResult, Result, ResultStatus
from meercall.scoring.attributes import load_attribute_sessions, predict_attributes
from meercall.scoring.classifier import ClassifierOutput, load_classifier

TARGET_BATCH_MS = 80  # the time that a worker should spend on one batch
CLIP_READ_MS = 0.1  # the estimated time to decode one clip
# Each step runs on a whole group of clips, which keeps the step's code in the CPU's cache.
SAMPLES_PER_GROUP = 2**21
# A shorter clip counts as silent: after tiling, its spectrum would hold only artefacts.
MIN_CLIP_SECONDS = 0.001

# Audio to classify, or the final result of a clip that is unreadable, too long or silent.
type ClipOrResult = InMemoryAudio | Result


class LabelPrediction(NamedTuple):
    """The most probable class of a call, with the probability of every class."""

    label: str
    confidence: float
    status: ResultStatus
    probabilities: dict[str, float]


def apply_thresholds(bundle: Bundle, probabilities: ArrayLike) -> Iterator[LabelPrediction]:
    """Yield each call's most probable class, which is `uncertain` below that class's threshold.

    Args:
        bundle: Provides the classes and their confidence thresholds.
        probabilities: Shape (call_count, class_count).
    """
    classes = bundle.manifest.classes
    rows = np.asarray(probabilities, float).reshape(-1, len(classes))
    for row, best_index in zip(rows.round(6).tolist(), rows.argmax(axis=1).tolist(), strict=True):
        confidence = row[best_index]
        status: ResultStatus = "ok" if confidence >= bundle.thresholds[best_index] else "uncertain"
        yield LabelPrediction(
            classes[best_index], confidence, status, dict(zip(classes, row, strict=True))
        )


def mark_uncertain(result: Result, reason: str) -> Result:
    """Return `result` with `reason` added to its detail, and `ok` changed to `uncertain`."""
    status = "uncertain" if result.status == "ok" else result.status
    return replace(result, status=status, detail="; ".join(filter(None, [reason, result.detail])))


@dataclass(frozen=True)
class Scorer:
    """The `SegmentTask` of `score` and `embed`, which gives exactly one result for each clip.

    Attributes:
        has_embeddings: Whether each classified clip gives an `EmbeddingResult`.
        base_directory: The base of relative paths, since a worker's working directory may differ.
    """

    bundle: Bundle
    has_embeddings: bool = False
    base_directory: str = field(default_factory=os.getcwd)

    @property
    def batch_size(self) -> int:
        ms_per_clip = self.bundle.manifest.metrics.get("ms_per_clip") or 0
        return max(8, round(TARGET_BATCH_MS / (ms_per_clip + CLIP_READ_MS)))

    def list_segments(self, paths: Sequence[str], channel: int | None) -> Iterator[Segment]:
        """Check that the classifier loads, and return the clips that `paths` refer to."""
        load_classifier(self.bundle)
        return find_segments(paths, channel=channel)

    def __call__(self, segments: Sequence[Segment]) -> list[list[Result]]:
        # An invalid bundle raises here and ends the job, whereas an invalid clip is an error row.
        load_classifier(self.bundle)
        load_attribute_sessions(self.bundle)
        clips = (
            clip
            for file, file_segments in itertools.groupby(segments, lambda segment: segment.file)
            for clip in self._read_file(file, list(file_segments))
        )
        return [[result] for result in self._score_clips(clips)]

    def make_error_result(self, segment: Segment, reason: str) -> Result:
        return segment.make_error_result(reason, self.bundle.name)

    def process_arrays(self, clips: Iterable[InMemoryAudio | Segment]) -> Iterator[Result]:
        """Score audio in memory. A `Segment` represents an invalid array, and gives its error."""

        def validate_clip(clip: InMemoryAudio | Segment) -> ClipOrResult:
            if isinstance(clip, Segment):
                return self.make_error_result(clip, clip.error_message)
            return self._check_duration(clip.segment) or self._drop_silent_channels(clip)

        return self._score_clips(map(validate_clip, clips))

    def _read_file(self, file: str, segments: list[Segment]) -> Iterator[ClipOrResult]:
        try:
            audio = AudioFile(os.path.join(self.base_directory, file))
        except FileError as error:
            yield from (self.make_error_result(segment, error.reason) for segment in segments)
            return
        with audio:
            for segment in segments:
                try:
                    yield self._read_segment(audio, segment)
                except FileError as error:
                    yield self.make_error_result(segment, error.reason)

    def _read_segment(self, audio: AudioFile, segment: Segment) -> ClipOrResult:
        if segment.error_message:
            raise FileError(segment.file, segment.error_message)
        start_s, end_s = audio.resolve_interval(segment.start_s, segment.end_s)
        resolved_segment = Segment(
            segment.file, segment.channel, round(start_s, 6), round(end_s, 6), warning=audio.warning
        )
        channel_indices = audio.get_channel_indices(segment.channel)
        timestamp = format_timestamp(audio.started_at, start_s)
        if too_long_result := self._check_duration(resolved_segment, timestamp):
            return too_long_result
        samples = audio.read(start_s, end_s)
        return self._drop_silent_channels(
            InMemoryAudio(resolved_segment, samples, audio.sample_rate, channel_indices, timestamp)
        )

    def _check_duration(self, segment: Segment, timestamp: str = "") -> Result | None:
        """Return a `too_long` result if `segment` exceeds the model's limit, and otherwise None."""
        max_seconds = self.bundle.manifest.preprocessing.max_seconds
        if segment.seconds <= max_seconds + 1e-6:
            return None
        detail = "; ".join(filter(None, [f"over {max_seconds:g} s: use detect", segment.warning]))
        return replace(self.make_error_result(segment, detail), status="too_long", time=timestamp)

    def _drop_silent_channels(self, clip: InMemoryAudio) -> ClipOrResult:
        """Return `clip` without its silent channels, or a `silent` result if none remains."""
        segment, samples, sample_rate, channel_indices, timestamp = clip
        audible_indices = [index for index in channel_indices if not is_silent(samples[:, index])]
        if audible_indices and len(samples) >= MIN_CLIP_SECONDS * sample_rate:
            return InMemoryAudio(segment, samples, sample_rate, audible_indices, timestamp)
        result = self.make_error_result(segment, segment.warning)
        return replace(result, channel=channel_indices[0] + 1, status="silent", time=timestamp)

    def _score_clips(self, items: Iterable[ClipOrResult]) -> Iterator[Result]:
        """Classify each channel of each clip, and yield one result for each item, in order."""
        for group in _group_by_sample_count(items):
            classifier = load_classifier(self.bundle)
            clips = [item for item in group if isinstance(item, InMemoryAudio)]
            waveforms = [
                classifier.prepare_waveform(clip.samples[:, channel_index], clip.sample_rate)
                for clip in clips
                for channel_index in clip.channel_indices
            ]
            outputs = classifier.run(waveforms)
            labels = apply_thresholds(self.bundle, [output.probabilities for output in outputs])
            predictions = zip(outputs, labels, strict=True)
            yield from [
                self._build_result(item, predictions) if isinstance(item, InMemoryAudio) else item
                for item in group
            ]

    def _build_result(
        self, clip: InMemoryAudio, predictions: Iterator[tuple[ClassifierOutput, LabelPrediction]]
    ) -> Result:
        """Return the result for the channel of `clip` that is nearest to the training calls.

        Consumes one item of `predictions` for each of `clip.channel_indices`.
        """
        segment = clip.segment
        channel_predictions = zip(clip.channel_indices, predictions, strict=False)
        channel_index, (output, prediction) = min(
            channel_predictions, key=lambda pair: pair[1][0].distance
        )
        label, confidence, status, probabilities = prediction
        if not math.isfinite(output.distance + confidence):
            return self.make_error_result(segment, "has samples too large for the model")
        if output.distance > self.bundle.manifest.thresholds.distance:
            label, status = "", "unfamiliar"
        span = segment.file, channel_index + 1, segment.start_s, segment.end_s
        samples = clip.samples[:, channel_index]
        attributes = predict_attributes(self.bundle, samples, clip.sample_rate)
        fields = *span, label, confidence, status, segment.warning, self.bundle.name, probabilities
        result: Result
        if self.has_embeddings:
            embedding = output.embedding.astype(float).round(6).tolist()
            result = EmbeddingResult(*fields, attributes, clip.time, embedding)
        else:
            result = Result(*fields, attributes, clip.time)
        bandwidth_error = self.bundle.manifest.get_bandwidth_error_message(clip.sample_rate / 2)
        return mark_uncertain(result, bandwidth_error) if bandwidth_error else result


def _group_by_sample_count(items: Iterable[ClipOrResult]) -> Iterator[list[ClipOrResult]]:
    """Yield consecutive groups of about `SAMPLES_PER_GROUP` samples. The last may be empty."""
    group, sample_count = [], 0
    for item in items:
        group.append(item)
        sample_count += item.samples.size if isinstance(item, InMemoryAudio) else 0
        if sample_count >= SAMPLES_PER_GROUP:
            yield group
            group, sample_count = [], 0
    yield group
