"""Determining the segments and the actual length of a file whose header may be wrong."""

import itertools
import mmap
import os
import re
import stat
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from typing import NamedTuple

from meercall.audio import wav
from meercall.audio.audiomoth import find_triggered_segments, has_trigger_metadata
from meercall.audio.decoder import AudioDecoder
from meercall.audio.mp3 import find_mp3_segments
from meercall.audio.segments import ByteRange, StreamSegment
from meercall.errors import FileError

OGG_STREAM_START_PATTERN = re.compile(rb"OggS\0\x02")


class AudioLayout(NamedTuple):
    """The structure and the metadata of an audio file.

    Attributes:
        segments: The consecutive segments of the recording. An ordinary file has one.
        segment_end_frames: The cumulative frame count at the end of each segment.
        has_wrong_length: Whether the length in the header differs from the actual length.
        metadata_chunks: The metadata chunks of a WAV file, by chunk ID.
        comment: The comment in the file's metadata, or "".
    """

    segments: Sequence[StreamSegment]
    segment_end_frames: Sequence[int]
    has_wrong_length: bool
    metadata_chunks: Mapping[bytes, bytes]
    comment: str


def open_layout(path: str) -> tuple[AudioLayout, AudioDecoder]:
    """Return the layout of an audio file, and an open decoder that the caller must close.

    Raises:
        FileError: `path` is not a regular file, is empty, or is not readable audio.
    """
    try:
        file_stat = os.stat(path)
        if not stat.S_ISREG(file_stat.st_mode):
            raise FileError(path, "is not a readable file")
        if not file_stat.st_size:
            raise FileError(path, "is empty (0 bytes)")
        header = wav.read_header(path, file_stat.st_size)
    except (OSError, ValueError) as error:
        raise FileError(path, getattr(error, "strerror", None) or str(error)) from None
    needs_repair = header.is_length_understated and b"fmt " in header.metadata_chunks
    byte_range = wav.repair_data_length(header, file_stat.st_size) if needs_repair else None
    decoder = AudioDecoder(path, byte_range)
    sound_file = decoder.sound_file
    comment = sound_file.comment or header.metadata_chunks.get(b"INFO", b"").decode("latin-1")
    whole_file = StreamSegment(sound_file.frames, 0, byte_range)
    segments, end_frames = [whole_file], [whole_file.frame_count]
    has_wrong_length = header.is_truncated or header.is_length_understated
    if decoder.format in ("AIFF", "W64"):
        has_wrong_length = "should be" in sound_file.extra_info  # a phrase in libsndfile's log
    is_mono_pcm_wav = decoder.format == "WAV" and decoder.is_16_bit and decoder.channel_count == 1
    if decoder.format in ("MP3", "OGG") or (
        is_mono_pcm_wav and has_trigger_metadata(path, comment)
    ):
        file_stamp = file_stat.st_size, file_stat.st_mtime_ns
        scanned_segments, scanned_end_frames, is_truncated = _scan_segments(
            path, file_stamp, decoder.format, header.data_offset, whole_file
        )
        if scanned_segments:
            segments, end_frames = scanned_segments, scanned_end_frames
        has_wrong_length = has_wrong_length or is_truncated
    layout = AudioLayout(segments, end_frames, has_wrong_length, header.metadata_chunks, comment)
    return layout, decoder


@lru_cache(maxsize=8)  # a long recording is opened again for each of its blocks
def _scan_segments(
    path: str,
    _file_stamp: tuple[int, int],
    audio_format: str,
    data_offset: int,
    whole_file: StreamSegment,
) -> tuple[list[StreamSegment], list[int], bool]:
    """Scan an MP3, Ogg or triggered WAV file. `_file_stamp` is only a part of the cache key.

    Returns:
        The segments (empty if `whole_file` is correct), their end frames, and whether the file is
        truncated.
    """
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        is_truncated = False
        if audio_format == "MP3":
            segments, is_truncated = find_mp3_segments(data)
        elif audio_format == "OGG":
            segments = _find_chained_ogg_segments(path, data)
        else:
            segments = [
                segment._replace(byte_range=whole_file.byte_range)
                for segment in find_triggered_segments(data, data_offset, whole_file.frame_count)
            ]
    end_frames = list(itertools.accumulate(segment.frame_count for segment in segments))
    return segments, end_frames, is_truncated


def _find_chained_ogg_segments(path: str, data: mmap.mmap) -> list[StreamSegment]:
    """Return a segment for each stream of a chained Ogg file, or [] for a single stream."""
    stream_offsets = [match.start() for match in OGG_STREAM_START_PATTERN.finditer(data)]
    if len(stream_offsets) < 2:
        return []
    segments = []
    for start, stop in itertools.pairwise([*stream_offsets, len(data)]):
        with closing(AudioDecoder(path, ByteRange(b"", start, stop))) as decoder:
            segments.append(StreamSegment(decoder.sound_file.frames, 0, decoder.byte_range))
    return segments
