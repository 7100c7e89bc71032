"""Building a data set: the usable calls in the user's files, and a record of every skipped row."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from meercall import limits
from meercall.annotations.corrections import apply_corrections, select_overlapping_corrections
from meercall.annotations.coverage import compute_labelled_intervals, compute_spot_checked_intervals
from meercall.annotations.label_map import (
    KIND_BY_MARKER_LABEL,
    LABEL_MAP_PRESETS,
    LabelMap,
    read_label_map,
)
from meercall.annotations.options import ReadOptions
from meercall.annotations.sources import AnnotationSource, read_annotation_sources
from meercall.annotations.types import Annotation, AnnotationKind, SkippedRow, to_skipped_row
from meercall.audio.audio_file import END_TOLERANCE_SECONDS
from meercall.audio.files import check_paths_exist
from meercall.audio.identity import Recording
from meercall.audio.origins import OriginIndex, is_whole_file, trace_origins
from meercall.errors import FileError, MeercallError, format_truncated_list
from meercall.intervals import Interval, is_midpoint_within, subtract_intervals

DEFAULT_CLASS_NAME = "call"  # the class of timed annotations, if none of them has a label
# MeerKAT's files were cut from longer ones, so a call this close to an edge may be truncated.
FILE_EDGE_MARGIN_SECONDS = 0.001


@dataclass(frozen=True)
class Dataset:
    """Labelled data, after the label map and the corrections have been applied.

    Attributes:
        paths: The paths that the data was read from.
        formats: The names of the annotation formats that were read.
        calls: The usable calls. Their audio has not been decoded yet.
        background_clips: Whole files that are labelled as containing no call.
        labelled_intervals: By file, the time in which every call is labelled.
        origins: The source recording of each file.
        skipped_rows: The rows and files that gave no call.
        notes: Warnings for the user.
        held_out_intervals: By file, the time that training must not read.
        corrections: The corrections that were applied, without the checked intervals.
        spot_checked_intervals: The part of `labelled_intervals` that consists only of individually
            reviewed calls. It is a biased sample of the audio, so evaluation excludes it.
    """

    paths: list[str]
    formats: list[str]
    calls: list[Annotation]
    background_clips: list[Annotation]
    labelled_intervals: dict[str, list[Interval]]
    origins: OriginIndex
    skipped_rows: list[SkippedRow]
    notes: list[str]
    held_out_intervals: dict[str, list[Interval]] = field(default_factory=dict)
    corrections: list[Annotation] = field(default_factory=list)
    spot_checked_intervals: dict[str, list[Interval]] = field(default_factory=dict)

    @property
    def files(self) -> Mapping[str, Recording]:
        """The metadata of each audio file, by path."""
        return self.origins.recordings_by_file

    def get_duration_seconds(self, call: Annotation) -> float:
        """Return the duration of `call`, or of its file if it has no times."""
        return self.files[call.file].duration_seconds if call.start_s is None else call.seconds


def read_dataset(
    paths: Sequence[str], options: ReadOptions, extra_corrections: Sequence[Annotation] = ()
) -> Dataset:
    """Read the labelled data in `paths`.

    Args:
        paths: Annotation files, or directories of audio and annotation files.
        options: How the labels are interpreted.
        extra_corrections: Corrections from outside `paths`. Only those that overlap an annotation
            are applied.

    Raises:
        MeercallError: A path does not exist, a file in `paths` cannot be read, an option is
            invalid, or there are too many classes.
    """
    check_paths_exist(paths)
    sources = read_annotation_sources(paths, options.label_column)
    annotations = (annotation for source in sources for annotation in source.annotations)
    if corrections := select_overlapping_corrections(extra_corrections, annotations):
        sources.append(AnnotationSource("corrections", corrections))
    return build_dataset(paths, sources, options)


def build_dataset(
    paths: Sequence[str], sources: Sequence[AnnotationSource], options: ReadOptions
) -> Dataset:
    """Build a data set from `sources`, which were read from `paths`."""
    label_map = read_label_map(options.label_map)
    skipped_rows = [row for source in sources for row in source.skipped_rows]
    recordings, notes = _read_recording_metadata(sources, skipped_rows)
    sources = [
        replace(source, annotations=_assign_kinds(source, label_map, recordings, skipped_rows))
        for source in sources
    ]

    notes += [source.note for source in sources if source.note]
    is_custom_map = options.label_map not in (None, *LABEL_MAP_PRESETS)
    if is_custom_map and (unused := label_map.list_unused_entries()):
        notes.append(
            f"these entries of the label map match no label: {format_truncated_list(unused, 10)}"
        )

    annotations: list[Annotation] = []
    review_rows: list[Annotation] = []
    for source in sources:
        rows = review_rows if source.format_name == "corrections" else annotations
        rows.extend(_restrict_to_channel(source.annotations, options.channel))
    checked_rows = [row for row in review_rows if row.kind is AnnotationKind.CHECKED]
    corrections = [row for row in review_rows if row.kind is not AnnotationKind.CHECKED]
    origins = trace_annotation_origins([*annotations, *corrections], recordings)
    annotations = _drop_duplicates(annotations, skipped_rows)
    annotations, overridden_rows = apply_corrections(annotations, corrections, origins)
    annotations = _normalise_labels(annotations, options, notes)
    skipped_rows += overridden_rows + [
        SkippedRow(
            row.origin, row.skip_reason, f"{row.skip_reason}: {row.label!r}" if row.label else ""
        )
        for row in annotations
        if row.kind in (AnnotationKind.UNSURE, AnnotationKind.BACKGROUND)
    ]

    pattern = _compile_individual_pattern(options.individual_pattern)
    calls = [
        _add_group_columns(annotation, pattern, origins)
        for annotation in annotations
        if annotation.kind is AnnotationKind.CALL
    ]
    if pattern and (unmatched_count := sum(not pattern.search(call.file) for call in calls)):
        notes.append(f"--individual does not match the file path of {unmatched_count} calls")
    if not options.label_map and any(source.format_name == "audition" for source in sources):
        notes.append("these are Audition markers: for meerkat labels, add --label-map meerkat")
    return Dataset(
        paths=list(paths),
        formats=sorted({source.format_name for source in sources if source.annotations}),
        calls=calls,
        background_clips=[
            annotation
            for annotation in annotations
            if annotation.kind is AnnotationKind.BACKGROUND and annotation.start_s is None
        ],
        labelled_intervals=compute_labelled_intervals(
            sources, [*annotations, *checked_rows], origins, options.coverage
        ),
        origins=origins,
        skipped_rows=skipped_rows,
        notes=notes,
        corrections=corrections,
        spot_checked_intervals=compute_spot_checked_intervals(
            sources, corrections, checked_rows, origins, options.coverage
        ),
    )


def subtract_labelled_intervals(
    dataset: Dataset, excluded_intervals: Mapping[str, Iterable[Interval]]
) -> Dataset:
    """Return `dataset` with `excluded_intervals` (by file) removed from its labelled intervals."""
    labelled_intervals = {
        file: remaining
        for file, intervals in dataset.labelled_intervals.items()
        if (remaining := subtract_intervals(intervals, excluded_intervals.get(file, ())))
    }
    return replace(dataset, labelled_intervals=labelled_intervals)


def select_fully_labelled(dataset: Dataset) -> Dataset:
    """Restrict `dataset` to the intervals and calls on which a detector can be evaluated."""
    dataset = subtract_labelled_intervals(dataset, dataset.spot_checked_intervals)
    calls = [
        call
        for call in dataset.calls
        if is_midpoint_within(call.interval, dataset.labelled_intervals.get(call.file, []))
    ]
    return replace(dataset, calls=calls)


def trace_annotation_origins(
    annotations: Iterable[Annotation], recordings: Mapping[str, Recording]
) -> OriginIndex:
    """Find each file's source recording, with the annotations' `recording` column as a hint."""
    hints = ((row, row.columns.get("recording", "")) for row in annotations)
    return trace_origins(recordings, hints)


def require_calls(dataset: Dataset) -> None:
    """Raise `MeercallError` if `dataset` has no calls. It lists some skipped rows, errors first."""
    if not dataset.calls:
        listed_rows = sorted(dataset.skipped_rows, key=lambda row: not row.is_error)[:5]
        reasons = "".join(f"\n  {row}" for row in listed_rows)
        raise MeercallError(f"{', '.join(dataset.paths)}: no usable labelled calls{reasons}")


def normalise_labels_to_classes(
    calls: Sequence[Annotation], classes: Sequence[str]
) -> list[Annotation]:
    """Respell each label that matches one of a model's `classes` except for case.

    If the model has one class, `DEFAULT_CLASS_NAME` also means that class.
    """
    class_by_key = {name.casefold(): name for name in classes}
    if len(classes) == 1:
        class_by_key.setdefault(DEFAULT_CLASS_NAME, classes[0])
    return [
        call
        if call.label in classes
        else replace(call, label=class_by_key.get(call.label.casefold(), call.label))
        for call in calls
    ]


def _read_recording_metadata(
    sources: Iterable[AnnotationSource], skipped_rows: list[SkippedRow]
) -> tuple[dict[str, Recording], list[str]]:
    """Return the metadata by path, and warnings. Append unreadable files to `skipped_rows`."""
    recordings, warnings = {}, []
    for file in dict.fromkeys(file for source in sources for file in source.recording_paths):
        try:
            recordings[file] = Recording.from_path(file)
            if recordings[file].warning:
                warnings.append(f"{file}: {recordings[file].warning}")
        except FileError as error:
            skipped_rows.append(to_skipped_row(error, "missing or unreadable audio"))
    return recordings, warnings


def _assign_kinds(
    source: AnnotationSource,
    label_map: LabelMap,
    recordings: dict[str, Recording],
    skipped_rows: list[SkippedRow],
) -> list[Annotation]:
    """Apply the label map, and set each annotation's kind from its label and its times.

    Annotations of unreadable audio are dropped. Calls past the end of their file are appended to
    `skipped_rows`.
    """
    annotations = []
    for annotation in source.annotations:
        if annotation.file not in recordings:
            continue
        is_point = annotation.start_s is not None and annotation.start_s == annotation.end_s
        marker_kind = KIND_BY_MARKER_LABEL.get(annotation.label.casefold())
        if marker_kind and (is_point or source.format_name == "audition"):
            annotation = replace(annotation, kind=marker_kind)
        elif source.format_name != "corrections":  # corrections already use the model's classes
            annotation = label_map.apply(annotation)
        duration_s = recordings[annotation.file].duration_seconds
        start_s, end_s = annotation.interval
        is_call = annotation.kind is AnnotationKind.CALL
        if annotation.kind is AnnotationKind.CHECKED:
            annotation = replace(
                annotation, start_s=min(start_s, duration_s), end_s=min(end_s, duration_s)
            )
        elif is_call and (start_s >= duration_s or end_s > duration_s + END_TOLERANCE_SECONDS):
            detail = (
                f"{start_s:g}-{end_s:g} s is past the end of {annotation.file} ({duration_s:.3f} s)"
            )
            skipped_rows.append(
                SkippedRow(annotation.origin, "time past the end", detail, is_error=True)
            )
            if start_s >= duration_s:
                continue
            annotation = _mark_unsure(replace(annotation, end_s=duration_s), "cut off by the end")
        elif (
            is_call
            and source.format_name == "meerkat"
            and min(start_s, duration_s - end_s) < FILE_EDGE_MARGIN_SECONDS
        ):
            annotation = _mark_unsure(annotation, "cut by the file's edge")
        elif is_call and is_point:
            annotation = _mark_unsure(annotation, "has no length")
        annotations.append(annotation)
    return annotations


def _mark_unsure(annotation: Annotation, reason: str) -> Annotation:
    return replace(annotation, kind=AnnotationKind.UNSURE, skip_reason=reason)


def _restrict_to_channel(
    annotations: Iterable[Annotation], channel: int | None
) -> Iterator[Annotation]:
    """Yield the annotations as they apply to `channel`. None keeps them unchanged."""
    for annotation in annotations:
        if channel is None:
            yield annotation
        elif annotation.channel in (None, channel):
            yield replace(annotation, channel=channel)
        elif annotation.kind is AnnotationKind.CALL:  # it may be audible on `channel` too
            yield _mark_unsure(annotation, f"on channel {annotation.channel}")
        elif annotation.kind not in (
            AnnotationKind.BACKGROUND,
            AnnotationKind.CHECKED,
            AnnotationKind.REMOVED,
        ):
            yield annotation


def _drop_duplicates(
    annotations: Iterable[Annotation], skipped_rows: list[SkippedRow]
) -> list[Annotation]:
    """Keep the first row with each span, label and kind. Append the others to `skipped_rows`."""
    unique: dict[object, Annotation] = {}
    for annotation in annotations:
        key = annotation.span, annotation.label, annotation.kind
        if unique.setdefault(key, annotation) is not annotation:
            skipped_rows.append(SkippedRow(annotation.origin, "repeats another row"))
    return list(unique.values())


def _normalise_labels(
    annotations: list[Annotation], options: ReadOptions, notes: list[str]
) -> list[Annotation]:
    """Give each class its most frequent spelling, and mark calls without a label as unsure.

    Spellings that are merged are reported in `notes`.
    """
    counts = Counter(row.label for row in annotations if row.kind is AnnotationKind.CALL)
    class_by_key: dict[str, str] = {}
    class_by_label = {}
    # `swapcase` breaks ties in favour of lower case.
    for label in sorted(counts, key=lambda label: (-counts[label], label.swapcase())):
        spelling = " ".join(unicodedata.normalize("NFC", label).split())
        key = spelling if options.is_case_sensitive else spelling.casefold()
        class_by_label[label] = class_by_key.setdefault(key, spelling)
        if class_by_label[label] != spelling:
            notes.append(
                f"'{spelling}' is read as '{class_by_label[label]}'; --case-sensitive keeps both"
            )
    if len(class_by_key) > limits.MAX_CLASS_COUNT:
        raise MeercallError(
            f"the labels have {len(class_by_key)} classes; the limit is {limits.MAX_CLASS_COUNT}. "
            "Check --label-column, or merge classes with --label-map"
        )
    if set(counts) == {""} and all(row.start_s is not None for row in annotations):
        class_by_label[""] = DEFAULT_CLASS_NAME

    def normalise_label(annotation: Annotation) -> Annotation:
        if annotation.kind is not AnnotationKind.CALL:
            return annotation
        if not (class_name := class_by_label[annotation.label]):
            return _mark_unsure(annotation, "has no label")
        if class_name == annotation.label:
            return annotation
        return replace(annotation, label=class_name)

    return list(map(normalise_label, annotations))


def _compile_individual_pattern(pattern: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(pattern) if pattern else None
    except re.error as error:
        raise MeercallError(
            f"--individual {pattern!r} is not a regular expression: {error}"
        ) from None


def _add_group_columns(
    call: Annotation, individual_pattern: re.Pattern[str] | None, origins: OriginIndex
) -> Annotation:
    """Fill the columns `recording` and `individual`, by which cross-validation groups calls."""
    columns = dict(call.columns)
    recording = origins.get_source_recording(call)
    is_untraced_clip = recording == call.file and is_whole_file(
        call, origins.recordings_by_file[call.file]
    )
    columns["recording"] = columns.get("recording") or ("" if is_untraced_clip else recording)
    if individual_pattern and (
        match := individual_pattern.search(os.path.basename(call.file))
        or individual_pattern.search(call.file.replace(os.sep, "/"))
    ):
        columns["individual"] = match[1 if individual_pattern.groups else 0] or ""
    return replace(call, columns=columns)
