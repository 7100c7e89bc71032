"""Expansion of input paths (files, directories and tables) into segments of audio."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from meercall.audio.clip_names import CLIP_NAME_PATTERN
from meercall.audio.files import is_audio, is_table, walk_files
from meercall.audio.samples import FloatArray
from meercall.errors import FileError
from meercall.results.types import Result
from meercall.span import Span


@dataclass(frozen=True)
class Segment(Span):
    """One unit of input to a job: a clip, a whole recording or a block of a recording.

    Attributes:
        error_message: The reason that the segment cannot be processed, if it is already known.
        warning: A defect of the file that does not prevent reading it.
    """

    error_message: str = ""
    warning: str = ""

    @classmethod
    def from_span(cls, span: Span) -> Self:
        return cls(span.file, span.channel, span.start_s, span.end_s)

    def make_error_result(
        self, reason: str, model_name: str, result_type: type[Result] = Result
    ) -> Result:
        """Return a result with the status `error`. `error_message` overrides `reason`."""
        span = self.file, self.channel, self.start_s, self.end_s
        detail = self.error_message or reason
        return result_type(*span, status="error", detail=detail, model=model_name)


class InMemoryAudio(NamedTuple):
    """Audio that was decoded from a file or passed to the API as an array.

    Attributes:
        samples: Shape (sample_count, channel_count).
        channel_indices: The columns of `samples` to analyse.
        time: The timestamp of the first sample. Empty if it is unknown.
    """

    segment: Segment
    samples: FloatArray
    sample_rate: int
    channel_indices: list[int]
    time: str = ""


def find_segments(
    paths: Sequence[str], *, channel: int | None = None, exclude_clips: bool = False
) -> Iterator[Segment]:
    """Yield a segment for each audio file and each table row, in input order.

    Args:
        paths: Audio files, tables, and directories to search recursively for audio files.
        channel: The channel of every segment, counted from 1. It overrides a table's channels.
        exclude_clips: Whether to skip the clips that `detect --clips` exported into a directory.

    Raises:
        FileError: If the only path is an unreadable table. Among several paths, such a table
            yields a segment with `error_message` set, as an invalid row always does.
    """
    for path in paths:
        if is_table(path):
            # Imported here because most runs read no table, and start-up time counts.
            from meercall.annotations.segments import read_table_segments

            try:
                for row in read_table_segments(path):
                    if isinstance(row, FileError):
                        yield Segment(path, error_message=str(row))
                    else:
                        yield Segment(row.file, channel or row.channel, row.start_s, row.end_s)
            except FileError as error:
                if len(paths) == 1:
                    raise
                yield Segment(path, error_message=str(error))
        else:
            audio_files = _find_audio_files(path)
            files = _exclude_exported_clips(list(audio_files)) if exclude_clips else audio_files
            yield from (Segment(file, channel=channel) for file in files)


def find_recordings(paths: Sequence[str], *, channel: int | None = None) -> Iterator[Segment]:
    """Yield one whole-file segment for each distinct file and channel that `paths` refer to."""
    seen_keys = set()
    for segment in find_segments(paths, channel=channel, exclude_clips=True):
        if (key := (os.path.abspath(segment.file), segment.channel)) not in seen_keys:
            seen_keys.add(key)
            yield Segment(
                segment.file, channel=segment.channel, error_message=segment.error_message
            )


def _find_audio_files(path: str) -> Iterator[str]:
    if os.path.isdir(path):
        # A trailing separator marks an unreadable directory, which must give an error row.
        yield from (file for file in walk_files(path) if is_audio(file) or file.endswith(os.sep))
    else:
        yield path


def _exclude_exported_clips(files: list[str]) -> list[str]:
    """Remove the clips that `--clips` exported, unless `files` holds nothing else.

    Next to their recordings, these clips would make each call count twice.
    """
    recordings = [file for file in files if not CLIP_NAME_PATTERN.fullmatch(os.path.basename(file))]
    return recordings or files
