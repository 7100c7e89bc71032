"""Random access to the samples of an audio file, for both training and inference."""

import bisect
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import cached_property
from typing import Self

import numpy as np
import soxr

from meercall import limits
from meercall.audio import timestamps
from meercall.audio.decoder import AudioDecoder
from meercall.audio.layout import open_layout
from meercall.audio.samples import (
    FloatArray,
    check_sample_values,
    get_channel_indices,
    get_shape_error_message,
)
from meercall.audio.segments import StreamSegment
from meercall.errors import FileError

WRONG_LENGTH_WARNING = (
    "the header gives the wrong length, so the file may be incomplete; its actual length was used"
)
# Annotation tools round times, so an end time may lie this far past the last sample.
END_TOLERANCE_SECONDS = 0.02
RESAMPLING_CHUNK_FRAMES = 2**16
MAX_FLAC_FRAME_COUNT = 2**36  # a FLAC header stores the length in 36 bits


class AudioFile:
    """An open audio file. A frame is one sample of every channel.

    Attributes:
        path: The path of the file.
        sample_rate: In Hz.
        channel_count: The number of channels.
        frame_count: The actual length, which may differ from the length in the header.
        warning: A message for the user if the header is wrong, and otherwise empty.

    Raises:
        FileError: The file is not readable audio, is empty, or exceeds `meercall.limits`.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._layout, self._decoder = open_layout(path)
        self.sample_rate = self._decoder.sample_rate
        self.channel_count = self._decoder.channel_count
        self.frame_count = self._layout.segment_end_frames[-1]
        self.warning = WRONG_LENGTH_WARNING if self._layout.has_wrong_length else ""
        if reason := get_shape_error_message(
            self.frame_count, self.channel_count, self.sample_rate
        ):
            self.close()
            raise FileError(path, reason)
        if self.duration_seconds > limits.MAX_CLIP_SECONDS and self._decoder.format == "FLAC":
            self._correct_flac_length()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._decoder.close()

    @property
    def duration_seconds(self) -> float:
        return self.frame_count / self.sample_rate

    @cached_property
    def started_at(self) -> datetime | None:
        """The start time of the recording, from its metadata or its file name."""
        return timestamps.parse_start_time(
            self.path, self._layout.metadata_chunks, self._layout.comment
        )

    @property
    def metadata_chunks(self) -> Mapping[bytes, bytes]:
        """The metadata chunks of a WAV file, by chunk ID. Empty for other formats."""
        return self._layout.metadata_chunks

    def resolve_interval(self, start_s: float | None, end_s: float | None) -> tuple[float, float]:
        """Return the validated interval, or that of the whole file if either time is None.

        Raises:
            FileError: The interval extends past the end of the file.
        """
        if start_s is None or end_s is None:
            return 0.0, self.duration_seconds
        duration = self.duration_seconds
        if start_s >= duration or end_s > duration + END_TOLERANCE_SECONDS:
            reason = f"{start_s:g}-{end_s:g} s is past the end of the file ({duration:.3f} s)"
            raise FileError(self.path, reason)
        return start_s, end_s

    def get_channel_indices(self, channel: int | None) -> list[int]:
        """Return the zero-based index of a one-based `channel`, or all indices for None."""
        return get_channel_indices(channel, self.channel_count, self.path)

    def read(self, start_s: float, end_s: float) -> FloatArray:
        """Return the samples of an interval, clipped to the file.

        Returns:
            Shape (frame_count, channel_count), float32.

        Raises:
            FileError: The interval is empty, or its audio is damaged.
        """
        start_frame, stop_frame = self._compute_frame_range(start_s, end_s)
        samples = self._decode_frames(start_frame, stop_frame - start_frame)
        if not len(samples):
            raise FileError(self.path, f"has no samples at {start_s:g}-{end_s:g} s")
        return samples

    def read_resampled(
        self, channel_indices: list[int], start_s: float, end_s: float, target_rate: int
    ) -> FloatArray:
        """Return an interval at `target_rate` Hz, resampled in chunks to limit peak memory.

        Returns:
            Shape (frame_count, len(channel_indices)), float32.
        """
        chunks = self._iterate_resampled_chunks(channel_indices, start_s, end_s, target_rate)
        return np.concatenate(list(chunks))

    def _iterate_resampled_chunks(
        self, channel_indices: list[int], start_s: float, end_s: float, target_rate: int
    ) -> Iterator[FloatArray]:
        start_frame, stop_frame = self._compute_frame_range(start_s, end_s)
        resampler = soxr.ResampleStream(self.sample_rate, target_rate, len(channel_indices))
        for chunk_start in range(start_frame, stop_frame, RESAMPLING_CHUNK_FRAMES):
            frame_count = min(RESAMPLING_CHUNK_FRAMES, stop_frame - chunk_start)
            chunk = self._decode_frames(chunk_start, frame_count)
            if len(channel_indices) < self.channel_count:
                chunk = np.ascontiguousarray(chunk[:, channel_indices])
            yield chunk if target_rate == self.sample_rate else resampler.resample_chunk(chunk)
        yield resampler.resample_chunk(np.zeros((0, len(channel_indices)), np.float32), last=True)

    def _compute_frame_range(self, start_s: float, end_s: float) -> tuple[int, int]:
        start_frame = min(max(round(start_s * self.sample_rate), 0), self.frame_count)
        return start_frame, max(start_frame, min(round(end_s * self.sample_rate), self.frame_count))

    def _decode_frames(self, start_frame: int, frame_count: int) -> FloatArray:
        """Decode exactly `frame_count` frames, or raise `FileError`.

        A short read is an error, because audio that was not decoded must not count as effort.
        """
        segments, end_frames = self._layout.segments, self._layout.segment_end_frames
        chunks, position, stop_frame = [], start_frame, start_frame + frame_count
        while position < stop_frame:
            index = bisect.bisect(end_frames, position)
            segment, segment_end = segments[index], end_frames[index]
            chunk_length = min(stop_frame, segment_end) - position
            offset = position - segment_end + segment.frame_count
            chunks.append(self._decode_segment(segment, offset, chunk_length, position))
            position += chunk_length
        if len(chunks) == 1:
            return chunks[0]
        return np.concatenate([np.zeros((0, self.channel_count), np.float32), *chunks])

    def _decode_segment(
        self, segment: StreamSegment, offset: int, frame_count: int, position: int
    ) -> FloatArray:
        """Decode `frame_count` frames, starting `offset` frames into `segment`.

        `position` is the same starting frame counted from the start of the file, for messages.
        """
        if segment.start_frame is None:
            return np.zeros((frame_count, self.channel_count), np.float32)
        if segment.byte_range != self._decoder.byte_range:
            self._decoder.close()
            self._decoder = AudioDecoder(self.path, segment.byte_range)
        decoder = self._decoder
        try:
            if (
                decoder.sample_rate != self.sample_rate
                or decoder.channel_count != self.channel_count
            ):
                raise FileError(self.path, "the sample rate or the number of channels changes")
            samples = decoder.read(segment.start_frame + offset, frame_count)
            if len(samples) < frame_count:
                position += len(samples)
                raise FileError(self.path, "the audio is shorter than its header states")
        except FileError as error:
            reason = f"is damaged after {position / self.sample_rate:.1f} s: {error.reason}"
            raise FileError(self.path, reason) from None
        if not decoder.is_16_bit:
            check_sample_values(samples, self.path)
        return samples

    def _correct_flac_length(self) -> None:
        """Find the last decodable frame by binary search, as libsndfile trusts a FLAC header."""

        def is_missing(frame: int) -> bool:
            try:
                self._decode_frames(frame, 1)
            except FileError:
                return True
            return False

        if is_missing(self.frame_count - 1):
            frames = range(min(self.frame_count, MAX_FLAC_FRAME_COUNT))
            self.frame_count = bisect.bisect(frames, False, key=is_missing)
            self.warning = WRONG_LENGTH_WARNING
            if not self.frame_count:
                self.close()
                raise FileError(self.path, "is damaged: it has a header, but no readable audio")
