"""A dataset's calls with their decoded audio, held in memory for training."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from meercall.annotations.clips import AnnotationClip, read_clips
from meercall.annotations.dataset import Dataset, require_calls, subtract_labelled_intervals
from meercall.annotations.inspection import compute_background_seconds
from meercall.annotations.types import Annotation, AnnotationKind, SkippedRow
from meercall.audio.samples import FloatArray, resample_audio
from meercall.checksums import compute_checksum
from meercall.errors import FileError, MeercallError
from meercall.span import group_timed_spans_by_file
from meercall_training.progress import track_progress


@dataclass(frozen=True)
class CallAudio:
    """A call's waveform, resampled as in `score`, and the audio immediately before and after it."""

    samples: FloatArray
    context_before: FloatArray
    context_after: FloatArray


@dataclass(frozen=True)
class CallCorpus:
    """A dataset and the audio of its calls. A row is an index into `calls`.

    Attributes:
        dataset: The annotations and the labelled intervals.
        digests: A hash of each call's samples, by which duplicates are recognised.
        audio_by_rate: For each sample rate in Hz, the audio of each call.
    """

    dataset: Dataset
    digests: list[str]
    audio_by_rate: dict[int, list[CallAudio]]

    @property
    def calls(self) -> list[Annotation]:
        return self.dataset.calls

    @cached_property
    def classes(self) -> list[str]:
        """The distinct labels, sorted."""
        return sorted({call.label for call in self.calls})

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the calls' samples and labels."""
        lines = (
            f"{digest} {call.label}" for digest, call in zip(self.digests, self.calls, strict=True)
        )
        return compute_checksum("\n".join(lines).encode())

    @cached_property
    def durations_seconds(self) -> np.ndarray:
        return np.array([self.dataset.get_duration_seconds(call) for call in self.calls])

    def create_missing_column_error(self, option: str, column: str) -> MeercallError:
        """Return the error for an `option` that names a column in which no call has a value."""
        columns = {name for call in self.calls for name, value in call.columns.items() if value}
        return MeercallError(
            f"{option}: no column '{column}' (the data has: {', '.join(sorted(columns))})"
        )

    def drop_calls(self, skipped_by_row: dict[int, SkippedRow]) -> CallCorpus:
        """Return a copy without the calls in these rows, and record why each was skipped.

        Their intervals become unlabelled, so that the detector does not learn them as background.
        """
        retained_rows = [row for row in range(len(self.calls)) if row not in skipped_by_row]
        dropped_by_file = group_timed_spans_by_file(self.calls[row] for row in skipped_by_row)
        dropped_intervals = {
            file: [call.interval for call in calls] for file, calls in dropped_by_file.items()
        }
        dataset = replace(
            subtract_labelled_intervals(self.dataset, dropped_intervals),
            calls=[self.calls[row] for row in retained_rows],
            skipped_rows=[*self.dataset.skipped_rows, *skipped_by_row.values()],
        )
        require_calls(dataset)
        audio_by_rate = {
            sample_rate: [audio[row] for row in retained_rows]
            for sample_rate, audio in self.audio_by_rate.items()
        }
        return CallCorpus(dataset, [self.digests[row] for row in retained_rows], audio_by_rate)


def load_corpus(dataset: Dataset, sample_rates: Collection[int]) -> CallCorpus:
    """Decode every call at each of `sample_rates`, and skip the calls that cannot be read.

    Raises:
        FileError: A file's channels differ in at least half of its calls, and none was selected.
        MeercallError: No call is usable.
    """
    require_calls(dataset)
    digests, skipped_by_row = [], {}
    audio_by_rate: dict[int, list[CallAudio]] = {sample_rate: [] for sample_rate in sample_rates}
    distinct_channel_flags = defaultdict(list)
    empty_audio = CallAudio(*np.zeros((3, 0), np.float32))
    clips = track_progress(read_clips(dataset.calls), "reading", len(dataset.calls))
    for row, clip in enumerate(clips):
        if isinstance(clip, SkippedRow):
            skipped_by_row[row] = clip
        else:
            distinct_channel_flags[clip.annotation.file].append(clip.has_distinct_channels)
        digests.append("" if isinstance(clip, SkippedRow) else clip.digest)
        for sample_rate in sample_rates:
            audio_by_rate[sample_rate].append(
                empty_audio if isinstance(clip, SkippedRow) else _resample_clip(clip, sample_rate)
            )
    for file, flags in distinct_channel_flags.items():
        if np.mean(flags) >= 0.5:
            raise FileError(file, "its channels carry different sounds; choose one with --channel")
    return CallCorpus(dataset, digests, audio_by_rate).drop_calls(skipped_by_row)


def get_native_sample_rate(dataset: Dataset) -> int:
    """Return the median, over the calls, of the sample rate of their files."""
    return statistics.median_low(dataset.files[call.file].sample_rate for call in dataset.calls)


def add_background_class(dataset: Dataset) -> Dataset:
    """Turn the background clips into a second class, which a classifier needs.

    The dataset is unchanged if it already has two classes, or labelled background for a detector.
    """
    if len({call.label for call in dataset.calls}) > 1 or compute_background_seconds(dataset):
        return dataset
    background_calls = [
        replace(clip, label="background", kind=AnnotationKind.CALL)
        for clip in dataset.background_clips
    ]
    origins = {call.origin for call in background_calls}
    return replace(
        dataset,
        calls=[*dataset.calls, *background_calls],
        background_clips=[],
        skipped_rows=[row for row in dataset.skipped_rows if row.origin not in origins],
    )


def drop_singleton_classes(corpus: CallCorpus) -> CallCorpus:
    """Drop each class that has a single call, since it cannot be both trained on and tested."""
    class_counts = Counter(call.label for call in corpus.calls)

    def create_skipped_row(call: Annotation) -> SkippedRow:
        detail = f"class '{call.label}' has one call; it needs two or more"
        return SkippedRow(call.origin, "class too small to split", detail, is_error=True)

    return corpus.drop_calls(
        {
            row: create_skipped_row(call)
            for row, call in enumerate(corpus.calls)
            if class_counts[call.label] == 1
        }
    )


def load_background_clips(annotations: Sequence[Annotation], sample_rate: int) -> list[FloatArray]:
    """Return the waveform of each readable clip, resampled to `sample_rate`."""
    clips = (clip for clip in read_clips(annotations) if isinstance(clip, AnnotationClip))
    return [resample_audio(clip.samples, clip.sample_rate, sample_rate) for clip in clips]


def _resample_clip(clip: AnnotationClip, sample_rate: int) -> CallAudio:
    """Resample the call in isolation, as `score` does, and its context as one continuous signal."""
    samples = resample_audio(clip.samples, clip.sample_rate, sample_rate)
    if not len(clip.context_before) + len(clip.context_after):
        return CallAudio(samples, clip.context_before, clip.context_after)
    with_context = resample_audio(
        np.concatenate([clip.context_before, clip.samples, clip.context_after]),
        clip.sample_rate,
        sample_rate,
    )
    call_start = round(len(clip.context_before) * sample_rate / clip.sample_rate)
    call_stop = call_start + len(samples)
    return CallAudio(samples, with_context[:call_start].copy(), with_context[call_stop:].copy())
