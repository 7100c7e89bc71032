"""Finding and reading the annotations in the user's data paths, and pairing them with audio."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import PurePath

from meercall.annotations.formats import cues, meerkat_h5, open_annotation_table, textgrid
from meercall.annotations.pairing import FORMATS_WITH_PATHS, AudioIndex
from meercall.annotations.types import Annotation, SkippedRow, UnreadableRowError, to_skipped_row
from meercall.audio.files import WAV_SUFFIXES, is_audio, is_table, walk_files
from meercall.errors import FileError
from meercall.span import Span
from meercall.storage.ledger import make_unreviewed_file_predicate
from meercall.storage.table_reader import normalise_column_name
from meercall.storage.text import UnknownTableError

# A table that has all columns of one of these sets was written by a model.
MODEL_OUTPUT_COLUMN_SETS = (
    {"status", "detail", "model"},  # `score`, `detect` and `search`
    {"predicted", "fold"},  # a study's predictions
    {"common_name", "confidence"},  # BirdNET-Analyzer
)
MODEL_OUTPUT_MESSAGE = "holds a model's results; to use them as labels, give this file's path"
# Annotation formats that meercall cannot read. Such a file beside a recording shows that the
# directory is not a class of clips.
UNSUPPORTED_ANNOTATION_SUFFIXES = (
    ".eaf",
    ".lab",
    ".not.mat",
    ".svl",
    ".jams",
    ".xlsx",
    ".xls",
    ".data",
)
COUNTS_TABLE_COLUMNS = {"seconds", "calls"}


class _NoLabelsError(FileError):
    """A table in a known format that holds something other than labels."""


@dataclass(frozen=True)
class AnnotationSource:
    """The contents of one annotation file, or of one tree of class directories.

    Attributes:
        format_name: The annotation format. A source that has only skipped rows uses `unreadable`
            or `unreviewed` for a skipped annotation file, and `other` for any other file.
        annotations: The annotations, with the paths of their audio files.
        skipped_rows: The rows or files that gave no annotation.
        empty_recording_path: The recording of an annotation file that has no rows.
        unreadable_spans: The spans that unreadable rows may refer to.
        note: A warning for the user.
        unreviewed_path: The file's path, if it holds detections exactly as `detect` wrote them.
    """

    format_name: str
    annotations: list[Annotation]
    skipped_rows: list[SkippedRow] = field(default_factory=list)
    empty_recording_path: str | None = None
    unreadable_spans: list[Span] = field(default_factory=list)
    note: str = ""
    unreviewed_path: str = ""

    @property
    def recording_paths(self) -> list[str]:
        """The audio files that this source describes, with repeats."""
        if self.empty_recording_path:
            return [self.empty_recording_path]
        return [annotation.file for annotation in self.annotations]


def read_annotation_sources(
    paths: Sequence[str], label_column: str | None, *, allow_class_directories: bool = True
) -> list[AnnotationSource]:
    """Read the annotation files, WAV markers and class directories in `paths`.

    Args:
        paths: Annotation files or directories. An annotation file may pair with audio below any of
            them.
        label_column: The column that holds the labels. None means the format's default.
        allow_class_directories: Whether, in a directory without annotation files, each
            subdirectory's name is the label of the clips below it.

    Raises:
        FileError: One of `paths` is an audio file or an unreadable annotation file. Unreadable
            files inside a directory give skipped rows instead.
    """
    paths = list(map(os.path.abspath, paths))
    label_column = label_column and normalise_column_name(label_column)
    directories = list(filter(os.path.isdir, paths))
    files = [path for path in paths if path not in directories]
    audio_index = AudioIndex(
        [path if path in directories else os.path.dirname(path) for path in paths]
    )
    if audio_path := next(filter(is_audio, files), None):
        raise FileError(
            audio_path, "is an audio file; give its annotation file, or the directory with both"
        )
    sources = [_read_annotation_file(path, audio_index, label_column) for path in files]
    sources_by_directory = {
        directory: list(_read_directory(directory, audio_index, label_column))
        for directory in directories
    }
    has_manual_labels = any(
        source.annotations and not source.unreviewed_path
        for source in chain(sources, *sources_by_directory.values())
    )
    sources_by_directory = {
        directory: [_filter_unreviewed(source, has_manual_labels) for source in directory_sources]
        for directory, directory_sources in sources_by_directory.items()
    }
    sources += chain(*sources_by_directory.values())
    paired_files = {
        file
        for source in sources
        if source.format_name != "corrections"
        for file in source.recording_paths
    }
    # A file with added calls or checked intervals is a recording, so its directory is not a class.
    reviewed_recordings = {
        annotation.file
        for source in sources
        for annotation in source.annotations
        if annotation.columns.get("decision") in ("added", "checked")
    }
    for directory, directory_sources in sources_by_directory.items():
        unpaired = [
            file for file in walk_files(directory) if is_audio(file) and file not in paired_files
        ]
        marker_sources = {
            source.recording_paths[0]: source
            for source in _read_marker_sources(directory, unpaired)
        }
        sources += marker_sources.values()
        unlabelled = [
            file for file in unpaired if file not in marker_sources and allow_class_directories
        ]
        has_annotation_files = any(
            source.format_name not in ("corrections", "other")
            for source in chain(directory_sources, marker_sources.values())
        )
        if reviewed_recordings.isdisjoint(unlabelled) and not has_annotation_files:
            sources.append(_read_class_directories(directory, unlabelled))
        else:
            skipped_rows = [
                SkippedRow(file, "audio with no labels")
                for file in unlabelled
                if file not in reviewed_recordings
            ]
            sources.append(AnnotationSource("other", [], skipped_rows))
    return sources


def is_non_table_annotation_file(path: str) -> bool:
    """Return whether `path` has the suffix of a MeerKAT label file or a TextGrid."""
    return path.lower().endswith((".h5", textgrid.SUFFIX.lower()))


def _filter_unreviewed(source: AnnotationSource, has_manual_labels: bool) -> AnnotationSource:
    """Skip a file of unreviewed detections if there are manual labels, or else add a warning."""
    if not source.unreviewed_path:
        return source
    if has_manual_labels:
        row = SkippedRow(source.unreviewed_path, "unreviewed detections", MODEL_OUTPUT_MESSAGE)
        return AnnotationSource("unreviewed", [], [row])
    return replace(source, note=f"{source.unreviewed_path} holds a model's unreviewed detections")


def _read_marker_sources(directory: str, files: list[str]) -> Iterator[AnnotationSource]:
    """Yield a source for each WAV file that is annotated with range markers.

    Below a subdirectory, a file needs two ranges, because a clip in a class directory may still
    have the one marker by which it was cut.
    """
    for file in (file for file in files if file.lower().endswith(WAV_SUFFIXES)):
        annotations = cues.read_wav_markers(file)
        range_count = sum(annotation.seconds > 0 for annotation in annotations)
        if range_count > 1 or (range_count and os.path.dirname(file) == directory):
            yield AnnotationSource("wav markers", annotations)


def _read_directory(
    directory: str, audio_index: AudioIndex, label_column: str | None
) -> Iterator[AnnotationSource]:
    """Yield a source for each possible annotation file below `directory`, readable or not."""
    is_unreviewed = make_unreviewed_file_predicate()
    for path in walk_files(directory):
        try:
            if path.endswith(os.sep):
                row = SkippedRow(path, "directory that cannot be listed", is_error=True)
                yield AnnotationSource("other", [], [row])
            elif is_table(path) or is_non_table_annotation_file(path):
                source = _read_annotation_file(
                    path, audio_index, label_column, allow_model_output=False
                )
                yield replace(source, unreviewed_path=path) if is_unreviewed(path) else source
            elif path.lower().endswith(UNSUPPORTED_ANNOTATION_SUFFIXES):
                raise UnknownTableError(path, "is in a format that meercall does not read")
        except (_NoLabelsError, UnknownTableError) as error:
            # An unknown table that is named after a recording is probably its annotation file.
            if isinstance(error, UnknownTableError) and audio_index.has_audio_for(path):
                row = to_skipped_row(error, "annotation file that is not understood")
                yield AnnotationSource("unreadable", [], [row])
            else:
                row = SkippedRow(path, "not an annotation file", error.reason)
                yield AnnotationSource("other", [], [row])
        except FileError as error:
            row = to_skipped_row(error, "unreadable annotation file")
            yield AnnotationSource("unreadable", [], [row])


def _read_class_directories(directory: str, files: list[str]) -> AnnotationSource:
    """Label each of `files` with the name of the top-level subdirectory that contains it."""
    annotations, skipped_rows = [], []
    for file in files:
        parts = PurePath(file[len(directory) :].lstrip(os.sep)).parts
        if len(parts) > 1:
            label = os.fsencode(parts[0]).decode(errors="replace")
            annotations.append(Annotation(file, label=label, origin=file))
        else:
            reason = "audio in no class directory, and with no annotation file"
            skipped_rows.append(SkippedRow(file, reason))
    # The format's name is a public value in `inspect --json`.
    return AnnotationSource("class folders", annotations, skipped_rows)


def _read_annotation_file(
    path: str, audio_index: AudioIndex, label_column: str | None, *, allow_model_output: bool = True
) -> AnnotationSource:
    """Read one annotation file in any format, and resolve the audio file of each row."""
    rows: Iterable[Annotation | UnreadableRowError]
    annotation_table = None
    if path.endswith(".h5"):
        format_name, rows = "meerkat", meerkat_h5.read_label_file(path)
    elif is_non_table_annotation_file(path):
        format_name, rows = "textgrid", textgrid.read_tier(path, label_column)
    elif os.path.isfile(path) and not os.path.getsize(path) and path.lower().endswith(".txt"):
        format_name, rows = "audacity", []  # a label track with no labels
    else:
        annotation_table = open_annotation_table(path)
        format_name = annotation_table.format_name
        rows = annotation_table.read_annotations(label_column)
        columns = set(annotation_table.table.columns)
        if columns >= COUNTS_TABLE_COLUMNS:
            raise _NoLabelsError(path, "holds counts of calls, not labels")
        if not allow_model_output and any(map(columns.issuperset, MODEL_OUTPUT_COLUMN_SETS)):
            raise _NoLabelsError(path, MODEL_OUTPUT_MESSAGE)
        if format_name == "table":
            annotation_table.table.require_columns(label_column or "label")

    def resolve_file[S: Span](span: S) -> S:
        if annotation_table:
            return replace(span, file=audio_index.locate_audio(annotation_table, span.file))
        return replace(span, file=audio_index.find_matching_audio(path))

    # Skipped rows are keyed by message, so a missing audio file is reported only once.
    annotations, skipped_by_message, partial_spans = [], {}, []
    for row in rows:
        try:
            if isinstance(row, Annotation):
                annotations.append(resolve_file(row))
            else:
                skipped_by_message[str(row)] = to_skipped_row(row, "unreadable row")
                if row.span:
                    partial_spans.append(row.span)
        except FileError as error:
            skipped_by_message[str(error)] = to_skipped_row(error, "labels with no audio")
    if not (annotations or skipped_by_message) and format_name not in {*FORMATS_WITH_PATHS, "koe"}:
        recording_path = audio_index.find_matching_audio(path)
        return AnnotationSource(format_name, [], empty_recording_path=recording_path)

    audio_files = {annotation.file for annotation in annotations}
    unreadable_spans: list[Span] = []
    for span in partial_spans:
        if not span.file:  # the row may refer to any audio file of this table
            unreadable_spans += (replace(span, file=file) for file in audio_files)
        with suppress(FileError):
            unreadable_spans.append(resolve_file(span))
    note = ""
    if annotation_table and not annotation_table.table.encoding.startswith(("utf", "ascii")):
        note = f"{path} was read as Windows-1252; if its characters look wrong, save it as UTF-8"
    return AnnotationSource(
        format_name,
        annotations,
        list(skipped_by_message.values()),
        unreadable_spans=unreadable_spans,
        note=note,
    )
