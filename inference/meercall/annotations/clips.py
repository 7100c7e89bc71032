"""Reading the audio of annotated calls."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from meercall import limits
from meercall.annotations.types import Annotation, SkippedRow, to_skipped_row
from meercall.audio.audio_file import AudioFile
from meercall.audio.samples import FloatArray, is_silent
from meercall.errors import FileError

# Two channels carry the same sound if their normalised cross-correlation peaks above this.
CHANNEL_CORRELATION_THRESHOLD = 0.5
CONTEXT_SECONDS = 0.03  # the audio that is read on each side of a call


@dataclass(frozen=True)
class AnnotationClip:
    """The mono audio of one annotation, at the file's sample rate.

    Attributes:
        annotation: The annotation that was read.
        samples: The call, of shape (sample_count,).
        sample_rate: The sample rate, in Hz.
        context_before: Up to `CONTEXT_SECONDS` before the call. Empty at the start of the file.
        context_after: Up to `CONTEXT_SECONDS` after the call. Empty at the end of the file.
        has_distinct_channels: Whether the annotation names no channel, and the file's channels
            carry different sounds.
    """

    annotation: Annotation
    samples: FloatArray
    sample_rate: int
    context_before: FloatArray
    context_after: FloatArray
    has_distinct_channels: bool

    @property
    def digest(self) -> str:
        """The SHA-256 digest of `samples`, which identifies duplicates."""
        return hashlib.sha256(self.samples.tobytes()).hexdigest()


def read_clips(annotations: Sequence[Annotation]) -> Iterator[AnnotationClip | SkippedRow]:
    """Yield a clip for each annotation in order, or a skipped row if its audio is unusable.

    An annotation that names no channel is read from the first channel.
    """
    for file, file_annotations in itertools.groupby(annotations, lambda call: call.file):
        try:
            audio_file = AudioFile(file)
        except FileError as error:
            skipped_row = to_skipped_row(error, "missing or unreadable audio")
            yield from [skipped_row] * len(list(file_annotations))
            continue
        with audio_file:
            for annotation in file_annotations:
                try:
                    yield _read_clip(audio_file, annotation)
                except FileError as error:
                    detail = error.reason if annotation.origin == file else str(error)
                    yield SkippedRow(annotation.origin, "unusable audio", detail, is_error=True)


def _read_clip(audio_file: AudioFile, annotation: Annotation) -> AnnotationClip:
    start_s, end_s = audio_file.resolve_interval(annotation.start_s, annotation.end_s)
    if end_s - start_s > limits.MAX_TRAINING_CALL_SECONDS:
        raise FileError(
            annotation.file,
            f"lasts {end_s - start_s:.0f} s; "
            f"the limit for one call is {limits.MAX_TRAINING_CALL_SECONDS:g} s",
        )
    sample_rate = audio_file.sample_rate
    channel_indices = audio_file.get_channel_indices(annotation.channel)
    excerpt = audio_file.read(start_s - CONTEXT_SECONDS, end_s + CONTEXT_SECONDS)
    excerpt_offset = max(round((start_s - CONTEXT_SECONDS) * sample_rate), 0)
    start, end = (round(time_s * sample_rate) - excerpt_offset for time_s in (start_s, end_s))
    before, samples, after = np.split(excerpt[:, channel_indices[0]].copy(), [start, end])
    has_distinct_channels = len(samples) > 0 and not all(
        _is_same_sound(samples, excerpt[start:end, index]) for index in channel_indices[1:]
    )
    if not len(samples) or (is_silent(samples) and not has_distinct_channels):
        raise FileError(annotation.file, "is silent during the annotated call")
    return AnnotationClip(annotation, samples, sample_rate, before, after, has_distinct_channels)


def _is_same_sound(first: FloatArray, second: FloatArray) -> bool:
    """Return whether two channels are correlated at some lag, or are both silent.

    Any lag counts, because a sound reaches spaced microphones at different times.
    """
    fft_size = 1 << (2 * len(first)).bit_length()
    x, y = first - first.mean(), second - second.mean()
    peak = np.abs(np.fft.irfft(np.fft.rfft(x, fft_size) * np.fft.rfft(y, fft_size).conj())).max()
    norm = np.linalg.norm(x) * np.linalg.norm(y)
    return bool(peak > CHANNEL_CORRELATION_THRESHOLD * norm) or (is_silent(x) and is_silent(y))
