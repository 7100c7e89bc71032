"""Prevent data leakage: no audio of a held-out call may be used for training."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from meercall.annotations.clips import CONTEXT_SECONDS, AnnotationClip, read_clips
from meercall.annotations.dataset import (
    Dataset,
    subtract_labelled_intervals,
    trace_annotation_origins,
)
from meercall.annotations.types import Annotation, SkippedRow
from meercall.audio.origins import OriginIndex
from meercall.intervals import Interval, find_overlapping_intervals, merge_intervals
from meercall.span import Span
from meercall_training.data.corpus import CallAudio, CallCorpus
from meercall_training.data.folds import get_fold_splits

type IntervalsByFile = dict[str, list[Interval]]


def remove_test_leakage(
    training_corpus: CallCorpus, test_corpus: CallCorpus
) -> tuple[CallCorpus, CallCorpus]:
    """Remove test calls from the training data, and training audio from the test background.

    Returns:
        The training corpus and the test corpus.
    """
    corpora = training_corpus, test_corpus
    annotations = [
        annotation
        for corpus in corpora
        for annotation in (*corpus.calls, *corpus.dataset.background_clips)
    ]
    files = {**training_corpus.dataset.files, **test_corpus.dataset.files}
    origins = trace_annotation_origins(annotations, files)
    training_corpus, test_corpus = (
        replace(corpus, dataset=replace(corpus.dataset, origins=origins)) for corpus in corpora
    )
    test_intervals = find_shared_intervals(test_corpus.calls, origins)
    test_digests = set(test_corpus.digests)
    training_corpus = training_corpus.drop_calls(
        {
            row: SkippedRow(call.origin, "also in the test set")
            for row, call in enumerate(training_corpus.calls)
            if training_corpus.digests[row] in test_digests
            or origins.has_overlap(call, test_intervals)
        }
    )
    training_dataset = exclude_held_out_intervals(training_corpus.dataset, test_intervals)
    labelled_spans = [
        Span(file, None, *interval)
        for file, intervals in training_dataset.labelled_intervals.items()
        for interval in intervals
    ]
    training_intervals = find_shared_intervals([*labelled_spans, *training_dataset.calls], origins)
    test_dataset = subtract_labelled_intervals(test_corpus.dataset, training_intervals)
    return (
        replace(training_corpus, dataset=training_dataset),
        replace(test_corpus, dataset=test_dataset),
    )


def remove_fold_leakage(
    corpus: CallCorpus, folds: np.ndarray, test_corpus: CallCorpus | None
) -> CallCorpus:
    """Remove the audio of held-out calls from each call's context and from the background clips.

    A call's context is trimmed where it reaches a test call or a call of another fold. A background
    clip is dropped if it shares audio with any call.

    Args:
        corpus: The training calls.
        folds: Each training call's fold index.
        test_corpus: The test calls, if any.
    """
    dataset = corpus.dataset
    test_calls = test_corpus.calls if test_corpus else []
    margins_by_row: dict[int, tuple[float, float]] = {}
    for other_fold_rows, fold_rows in get_fold_splits(folds):
        excluded_intervals = find_shared_intervals(
            [*(corpus.calls[row] for row in other_fold_rows), *test_calls], dataset.origins
        )
        margins_by_row |= {
            row: _compute_context_margins(corpus.calls[row], excluded_intervals)
            for row in fold_rows
        }
    audio_by_rate = {
        sample_rate: [
            _trim_context(call_audio, margins_by_row[row], sample_rate)
            for row, call_audio in enumerate(audio)
        ]
        for sample_rate, audio in corpus.audio_by_rate.items()
    }
    call_intervals = find_shared_intervals([*corpus.calls, *test_calls], dataset.origins)
    call_digests = {*corpus.digests, *(test_corpus.digests if test_corpus else ())}
    background_clips = [
        clip.annotation
        for clip in read_clips(dataset.background_clips)
        if isinstance(clip, AnnotationClip)
        and clip.digest not in call_digests
        and not dataset.origins.has_overlap(clip.annotation, call_intervals)
    ]
    dataset = replace(dataset, background_clips=background_clips)
    return replace(corpus, audio_by_rate=audio_by_rate, dataset=dataset)


def find_shared_intervals(spans: Iterable[Span], origins: OriginIndex) -> IntervalsByFile:
    """Return the intervals of each file, including copies and clips, that may overlap `spans`."""
    return origins.map_to_file_intervals(
        source_span for span in spans for source_span in origins.find_possible_source_spans(span)
    )


def exclude_held_out_intervals(dataset: Dataset, intervals: IntervalsByFile) -> Dataset:
    """Mark `intervals` as held out, and drop the calls that overlap them.

    Both the intervals and the dropped calls become unlabelled, so neither is learned as background.
    """
    held_out_intervals = {
        file: merge_intervals([*intervals.get(file, ()), *dataset.held_out_intervals.get(file, ())])
        for file in {*intervals, *dataset.held_out_intervals}
    }
    origins = dataset.origins
    dropped_calls = [call for call in dataset.calls if origins.has_overlap(call, intervals)]
    retained_calls = [call for call in dataset.calls if not origins.has_overlap(call, intervals)]
    dataset = subtract_labelled_intervals(dataset, intervals)
    dataset = subtract_labelled_intervals(dataset, find_shared_intervals(dropped_calls, origins))
    return replace(dataset, calls=retained_calls, held_out_intervals=held_out_intervals)


def _compute_context_margins(
    call: Annotation, excluded_intervals: IntervalsByFile
) -> tuple[float, float]:
    """Return the seconds before and after `call` that are free of `excluded_intervals`."""
    start_s, end_s = call.interval
    intervals, max_margin_seconds = excluded_intervals.get(call.file, []), 2 * CONTEXT_SECONDS
    preceding = find_overlapping_intervals(intervals, (start_s - max_margin_seconds, start_s))
    following = find_overlapping_intervals(intervals, (end_s, end_s + max_margin_seconds))
    return (
        max(start_s - preceding[-1][1], 0) if preceding else max_margin_seconds,
        max(following[0][0] - end_s, 0) if following else max_margin_seconds,
    )


def _trim_context(
    audio: CallAudio, margins_seconds: tuple[float, float], sample_rate: int
) -> CallAudio:
    before_count, after_count = (int(seconds * sample_rate) for seconds in margins_seconds)
    context_before = audio.context_before[max(len(audio.context_before) - before_count, 0) :]
    return CallAudio(audio.samples, context_before, audio.context_after[:after_count])
