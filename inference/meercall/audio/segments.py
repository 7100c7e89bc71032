"""Segments of a recording, for files that libsndfile cannot decode correctly in one piece."""

import io
from typing import Any, NamedTuple


class ByteRange(NamedTuple):
    """A range of a file's bytes, with a header that makes it a complete audio file.

    Attributes:
        header: The bytes to prepend to the range.
        start: The offset of the first byte in the file.
        stop: The offset after the last byte.
    """

    header: bytes
    start: int
    stop: int


class StreamSegment(NamedTuple):
    """Consecutive frames of a recording that come from one decoder, or that are silent.

    Attributes:
        frame_count: The length of the segment.
        start_frame: The index of its first frame in the decoder's output. None for silence.
        byte_range: The bytes to decode. None for the whole file.
    """

    frame_count: int
    start_frame: int | None
    byte_range: ByteRange | None = None


class ByteRangeReader(io.RawIOBase):
    """A read-only file object whose content is a `ByteRange`'s header followed by its bytes."""

    def __init__(self, path: str, byte_range: ByteRange) -> None:
        self._file = open(path, "rb")  # noqa: SIM115
        self._header = byte_range.header
        self._range_start = byte_range.start
        self._size = len(byte_range.header) + byte_range.stop - byte_range.start
        self._position = 0

    def close(self) -> None:
        self._file.close()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any, /) -> int:
        destination = memoryview(buffer)[: max(self._size - self._position, 0)]
        header_bytes = self._header[self._position : self._position + len(destination)]
        destination[: len(header_bytes)] = header_bytes
        self._file.seek(self._range_start + max(self._position - len(self._header), 0))
        byte_count = len(header_bytes) + self._file.readinto(destination[len(header_bytes) :])
        self._position += byte_count
        return byte_count
