"""Markers inside a WAV file: its `cue ` chunk, with labels and lengths from its `adtl` list."""

import os
import struct
from collections.abc import Iterator

from meercall.annotations.types import Annotation
from meercall.audio.wav import read_header
from meercall.storage.text import decode_text

CUE_POINT_STRUCT = struct.Struct("<I16xI")  # the cue's id and its sample offset


def read_wav_markers(path: str) -> list[Annotation]:
    """Return the markers in a WAV file.

    An unreadable file gives an empty list. Its error is reported when the audio is read.
    """
    try:
        chunks = read_header(path, os.path.getsize(path)).metadata_chunks
    except OSError:
        return []
    if not (sample_rate := int.from_bytes(chunks.get(b"fmt ", b"")[4:8], "little")):
        return []
    cue_data = chunks.get(b"cue ", b"")[4:]  # after the cue count
    cue_data = cue_data[: len(cue_data) // CUE_POINT_STRUCT.size * CUE_POINT_STRUCT.size]
    subchunks = dict(_parse_subchunks(chunks.get(b"adtl", b"")))
    annotations = []
    for cue_id, start_sample in CUE_POINT_STRUCT.iter_unpack(cue_data):
        sample_count = int.from_bytes(subchunks.get((b"ltxt", cue_id), b"")[:4], "little")
        start_s, end_s = start_sample / sample_rate, (start_sample + sample_count) / sample_rate
        label = decode_text(subchunks.get((b"labl", cue_id), b"").partition(b"\0")[0])[0].strip()
        annotations.append(
            Annotation(path, None, start_s, end_s, label, f"{path}, marker {cue_id}")
        )
    return annotations


def _parse_subchunks(adtl_chunk: bytes) -> Iterator[tuple[tuple[bytes, int], bytes]]:
    """Yield `(subchunk_id, cue_id), payload` for each subchunk of an `adtl` list."""
    offset = 4  # after the list type
    while offset + 12 <= len(adtl_chunk):
        subchunk_id, size, cue_id = struct.unpack_from("<4sII", adtl_chunk, offset)
        yield (subchunk_id, cue_id), adtl_chunk[offset + 12 : offset + 8 + size]
        offset += 8 + size + size % 2
