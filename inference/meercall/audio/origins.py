"""Tracing copies and clips to their source recordings, to compare times across files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from meercall.audio.clip_matching import locate_clips
from meercall.audio.clip_names import ParsedClipName
from meercall.audio.files import normalise_file_name
from meercall.audio.identity import Recording
from meercall.intervals import Interval, find_overlapping_intervals, merge_intervals
from meercall.limits import MAX_TRAINING_CALL_SECONDS
from meercall.span import Span, group_timed_spans_by_file

# The times in clip names are rounded, so adjacent spans can appear to overlap by this much.
OVERLAP_TOLERANCE_SECONDS = 0.0002
WHOLE_FILE_TOLERANCE_SECONDS = 0.001


class FileOrigin(NamedTuple):
    """The position of a file's audio in a source recording.

    Attributes:
        recording: The path of the first copy of the recording or, if it is not among the input
            files, the `recording_key` from the clip's name.
        offset_s: The time in the recording at which the file starts. None if it is unknown.
        channel: The channel that a clip was cut from, counted from 1.
    """

    recording: str
    offset_s: float | None = 0.0
    channel: int | None = None


@dataclass(frozen=True)
class OriginIndex:
    """Converts between spans in input files and source spans.

    In a source span, `file` is a `FileOrigin.recording`, and the times refer to that recording.

    Attributes:
        recordings_by_file: The properties of each input file.
        origins_by_file: The origins of each input file. There are several if a clip's name matches
            several recordings.
    """

    recordings_by_file: Mapping[str, Recording]
    origins_by_file: Mapping[str, list[FileOrigin]]

    def get_source_recording(self, span: Span) -> str:
        return self.origins_by_file[span.file][0].recording

    def get_interval(self, span: Span) -> Interval:
        """Return the interval of `span`, or that of its whole file if it has no times."""
        if span.start_s is None:
            return 0.0, self.recordings_by_file[span.file].duration_seconds
        return span.interval

    def find_source_spans(self, span: Span) -> Iterator[Span]:
        """Yield the source span for each origin of `span` whose offset is known."""
        start_s, end_s = self.get_interval(span)
        for recording, offset_s, channel in self.origins_by_file[span.file]:
            if offset_s is not None:
                yield Span(recording, channel or span.channel, offset_s + start_s, offset_s + end_s)

    def find_possible_source_spans(self, span: Span) -> Iterator[Span]:
        """Yield the source spans, and the whole recording for each origin of unknown offset."""
        yield from self.find_source_spans(span)
        for recording, offset_s, _ in self.origins_by_file[span.file]:
            if offset_s is None and recording in self.recordings_by_file:
                duration = self.recordings_by_file[recording].duration_seconds
                yield Span(recording, None, 0.0, duration)

    def map_to_file_intervals(self, source_spans: Iterable[Span]) -> dict[str, list[Interval]]:
        """Return, by input file, the merged intervals that may contain audio of `source_spans`."""
        intervals_by_recording = {
            recording: merge_intervals(span.interval for span in spans)
            for recording, spans in group_timed_spans_by_file(source_spans).items()
        }
        intervals_by_file: dict[str, list[Interval]] = defaultdict(list)
        for file, origins in self.origins_by_file.items():
            duration = self.recordings_by_file[file].duration_seconds
            for recording, offset_s, _ in origins:
                if recording not in intervals_by_recording:
                    continue
                if offset_s is not None:
                    overlapping = find_overlapping_intervals(
                        intervals_by_recording[recording], (offset_s, offset_s + duration)
                    )
                    intervals_by_file[file] += [
                        (start - offset_s, end - offset_s) for start, end in overlapping
                    ]
                elif recording in self.recordings_by_file:
                    intervals_by_file[file].append((0.0, duration))
        return {
            file: merge_intervals(intervals)
            for file, intervals in intervals_by_file.items()
            if intervals
        }

    def has_overlap(self, span: Span, intervals_by_file: Mapping[str, list[Interval]]) -> bool:
        """Return whether `span` overlaps the merged intervals of its file, beyond the tolerance."""
        start_s, end_s = self.get_interval(span)
        interior = start_s + OVERLAP_TOLERANCE_SECONDS, end_s - OVERLAP_TOLERANCE_SECONDS
        return bool(find_overlapping_intervals(intervals_by_file.get(span.file, []), interior))


def is_whole_file(span: Span, recording: Recording) -> bool:
    """Return whether `span` covers its file, which makes the file a clip even if it has times."""
    return (
        span.start_s is None
        or recording.duration_seconds - span.seconds < WHOLE_FILE_TOLERANCE_SECONDS
    )


def trace_origins(
    recordings_by_file: Mapping[str, Recording], annotations: Iterable[tuple[Span, str]]
) -> OriginIndex:
    """Find the source recording of each file.

    A copy is identified by its fingerprint. A clip is identified by its file name, by its samples,
    or by the `recording` column of its table.

    Args:
        recordings_by_file: The properties of each input file.
        annotations: Each annotated span, with the value of its `recording` column or "".
    """
    annotations = list(annotations)
    segmented_files = {
        span.file
        for span, _ in annotations
        if not is_whole_file(span, recordings_by_file[span.file])
    }
    declared_sources = {
        span.file: source_name
        for span, source_name in annotations
        if span.file not in segmented_files
    }
    short_files = [
        file
        for file, recording in recordings_by_file.items()
        if recording.duration_seconds <= MAX_TRAINING_CALL_SECONDS
    ]
    clip_names = {file: name for file in short_files if (name := ParsedClipName.from_path(file))}
    source_files = [
        file
        for file in recordings_by_file
        if file not in declared_sources and file not in clip_names
    ]

    # The first file with each fingerprint represents all of its copies.
    origins = {file: [FileOrigin(file)] for file in recordings_by_file}
    files_by_fingerprint: dict[str | None, str] = {}
    for file in source_files:
        first_copy = files_by_fingerprint.setdefault(recordings_by_file[file].fingerprint, file)
        origins[file] = [FileOrigin(first_copy)]
    traced_files = {
        *source_files,
        *(file for file, name in clip_names.items() if name.fingerprint in files_by_fingerprint),
    }
    located_spans = locate_clips(
        (recordings_by_file[file] for file in short_files if file not in traced_files),
        [recordings_by_file[file] for file in files_by_fingerprint.values()],
    )

    # A clip's name may refer to any file that is not itself named as a clip.
    parents_by_name = _index_by_name(
        file for file in recordings_by_file if clip_names and file not in clip_names
    )
    for file, clip_name in clip_names.items():
        name_matches = parents_by_name.get(normalise_file_name(clip_name.recording_name), [])
        if clip_name.fingerprint in files_by_fingerprint:
            parents = [files_by_fingerprint[clip_name.fingerprint]]
        elif clip_name.fingerprint:
            parents = [
                parent
                for parent in name_matches
                if recordings_by_file[parent].fingerprint == clip_name.fingerprint
            ]
        else:
            parents = [] if file in located_spans else name_matches
        sources = [*(origins[parent][0].recording for parent in parents), clip_name.recording_key]
        origins[file] = [
            FileOrigin(source, clip_name.start_s, clip_name.channel) for source in sources
        ]

    sources_by_name = _index_by_name(source_files)
    for file, source_name in declared_sources.items():
        if source_name and file not in clip_names and file not in located_spans:
            origins[file] += [
                FileOrigin(origins[source][0].recording, offset_s=None)
                for source in sources_by_name.get(normalise_file_name(source_name), [])
            ]
    for file, span in located_spans.items():
        origins[file].insert(0, FileOrigin(span.file, span.start_s, span.channel))
    return OriginIndex(recordings_by_file, origins)


def _index_by_name(files: Iterable[str]) -> dict[str, list[str]]:
    """Index each file under every normalised name that may refer to it.

    For example, `card/day1/rec.wav` is listed under `rec`, `rec.wav`, `day1_rec` and so on.
    """
    files_by_name = defaultdict(list)
    for file in files:
        path = PurePath(normalise_file_name(file))
        for depth in range(1, len(path.parts)):
            name = "_".join(path.parts[-depth:])
            files_by_name[name].append(file)
            files_by_name[name.removesuffix(path.suffix)].append(file)
    return files_by_name
