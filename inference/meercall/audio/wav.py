"""Reading, repairing and writing WAV headers.

A recorder that loses power does not finalise its header, so the length there can be wrong.
"""

import re
import struct
from collections.abc import Mapping
from typing import BinaryIO, NamedTuple

from meercall.audio.samples import FloatArray
from meercall.audio.segments import ByteRange

MAX_CHUNK_COUNT = 100
MAX_CHUNK_BYTES = 2**24
METADATA_CHUNK_IDS = (b"fmt ", b"guan", b"bext", b"cue ", b"LIST")
CANONICAL_HEADER_BYTES = 44  # the header of a PCM file with only `fmt ` and `data` chunks
WAVE_FORMAT_IEEE_FLOAT = 3
UNKNOWN_LENGTH = b"\xff\xff\xff\xff"  # in RF64, the actual length is in the `ds64` chunk


class WavHeader(NamedTuple):
    """The metadata of a WAV file, and the validity of its declared length.

    Attributes:
        metadata_chunks: The bodies of the chunks in `METADATA_CHUNK_IDS`, by ID. The key of a
            `LIST` chunk is its list type, such as `INFO`.
        data_offset: The byte offset of the first sample.
        is_truncated: Whether the file ends before the declared end of the samples.
        is_length_understated: Whether samples continue after their declared end.
    """

    metadata_chunks: Mapping[bytes, bytes] = {}
    data_offset: int = CANONICAL_HEADER_BYTES
    is_truncated: bool = False
    is_length_understated: bool = False


def read_header(path: str, file_size: int) -> WavHeader:
    """Read the chunks of a WAV file, and compare its declared length with `file_size` in bytes.

    Returns:
        The default `WavHeader` for a correct canonical header, and for a file of another format.
    """
    with open(path, "rb", buffering=0) as stream:
        prefix = stream.read(CANONICAL_HEADER_BYTES)
        is_canonical = (
            prefix[36:40] == b"data"
            and int.from_bytes(prefix[40:], "little") == file_size - CANONICAL_HEADER_BYTES
        )
        if is_canonical or not prefix.startswith((b"RIFF", b"RF64")):
            return WavHeader()
        chunks: dict[bytes, bytes] = {}
        header, chunk_end = WavHeader(chunks), 12
        for _ in range(MAX_CHUNK_COUNT):
            stream.seek(chunk_end)
            chunk_id, length = _read_chunk_header(stream)
            if (prefix[:4], chunk_id) == (b"RF64", b"data"):
                length = int.from_bytes(prefix[28:36], "little")  # from the `ds64` chunk
            body_start = chunk_end + 8
            chunk_end = body_start + length + length % 2
            if chunk_id in METADATA_CHUNK_IDS:
                body = stream.read(min(length, MAX_CHUNK_BYTES))
                chunks[body[:4] if chunk_id == b"LIST" else chunk_id] = body
            elif chunk_id == b"data":
                stream.seek(min(chunk_end, file_size))
                remaining_bytes = file_size - chunk_end
                has_more_samples = remaining_bytes > 8 and not _is_metadata(
                    *_read_chunk_header(stream), remaining_bytes=remaining_bytes
                )
                is_truncated = body_start + length > file_size
                header = WavHeader(chunks, body_start, is_truncated, has_more_samples)
            if chunk_end >= file_size or header.is_length_understated:
                break
    return header


def repair_data_length(header: WavHeader, file_size: int) -> ByteRange:
    """Return the bytes from the first sample to the end of the file, with a correct header.

    From 2 GiB on, the header is RF64, which has 64-bit lengths.
    """
    format_body = header.metadata_chunks[b"fmt "]
    data_length = file_size - header.data_offset
    chunks = b"fmt " + struct.pack("<I", len(format_body)) + format_body + b"data"
    if data_length < 2**31:
        riff_header = struct.pack("<4sI4s", b"RIFF", data_length + len(chunks) + 8, b"WAVE")
        repaired_header = riff_header + chunks + struct.pack("<I", data_length)
    else:
        riff_length = data_length + len(chunks) + 44
        ds64_chunk = struct.pack("<4sIQQQI", b"ds64", 28, riff_length, data_length, 0, 0)
        repaired_header = b"RF64" + UNKNOWN_LENGTH + b"WAVE" + ds64_chunk + chunks + UNKNOWN_LENGTH
    return ByteRange(repaired_header, header.data_offset, file_size)


def _read_chunk_header(stream: BinaryIO) -> tuple[bytes, int]:
    """Return the ID and the body length of the chunk at the stream's position."""
    return struct.unpack("<4sI", stream.read(8).ljust(8, b"\0"))


def _is_metadata(chunk_id: bytes, length: int, *, remaining_bytes: int) -> bool:
    """Return whether the bytes after the `data` chunk look like another chunk or an ID3 tag."""
    is_chunk = re.fullmatch(rb"[\w ]{4}", chunk_id) is not None and length <= remaining_bytes
    return is_chunk or chunk_id.startswith((b"ID3", b"TAG"))


def encode_float_wav(samples: FloatArray, sample_rate: int) -> bytes:
    """Encode mono `samples` losslessly as a 32-bit float WAV file.

    libsndfile is not used, because it stores the current time, so its output is not reproducible.
    """
    data = samples.astype("<f4").tobytes()
    # After the format tag: channels, sample rate, bytes per second, bytes per frame, bits per
    # sample and the size of the extension.
    format_fields = WAVE_FORMAT_IEEE_FLOAT, 1, sample_rate, 4 * sample_rate, 4, 32, 0
    format_chunk = struct.pack("<4sIHHIIHHH", b"fmt ", 18, *format_fields)
    fact_chunk = struct.pack("<4sII", b"fact", 4, len(samples))
    body = b"WAVE" + format_chunk + fact_chunk + struct.pack("<4sI", b"data", len(data)) + data
    return b"RIFF" + struct.pack("<I", len(body)) + body
