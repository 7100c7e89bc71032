"""The properties of a recording, and the digests that identify it by its content."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Self

import numpy as np

from meercall.audio.audio_file import AudioFile
from meercall.audio.clip_names import CLIP_NAME_SEPARATOR
from meercall.audio.samples import FloatArray, is_silent
from meercall.errors import FileError
from meercall.span import Span

FINGERPRINT_CHUNK_COUNT = 16
FINGERPRINT_CHUNK_FRAMES = 2**16


@dataclass(frozen=True)
class Recording:
    """The properties of an `AudioFile`, without its open file handle."""

    path: str
    duration_seconds: float
    sample_rate: int
    channel_count: int
    warning: str = ""
    started_at: datetime | None = None

    @classmethod
    def from_path(cls, path: str) -> Self:
        with AudioFile(path) as audio:
            return cls(
                path,
                audio.duration_seconds,
                audio.sample_rate,
                audio.channel_count,
                audio.warning,
                audio.started_at,
            )

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the samples. A lossless copy has the same, whatever its path or format."""
        digest = hashlib.sha256(f"{self.duration_seconds} {self.sample_rate}".encode())
        for chunk in self._read_spaced_chunks(FINGERPRINT_CHUNK_COUNT):
            digest.update(chunk.tobytes())
        return digest.hexdigest()[:12]

    @property
    def boundary_digests(self) -> list[str]:
        """The digests of the first and last chunks, omitting silent chunks.

        One of them is unchanged if the file is extended or trimmed at one end.
        """
        chunks = (chunk for chunk in self._read_spaced_chunks(2) if not is_silent(chunk))
        return [hashlib.sha256(chunk.tobytes()).hexdigest()[:12] for chunk in chunks]

    def format_clip_name(self, stem: str, call: Span) -> str:
        """Return the file name for a clip of `call`, in the form that `ParsedClipName` parses."""
        times = f"{call.start_s:.4f}-{call.end_s:.4f}"
        return f"{stem}-{self.fingerprint}{CLIP_NAME_SEPARATOR}{times}_ch{call.channel}.wav"

    def _read_spaced_chunks(self, max_count: int) -> Iterator[FloatArray]:
        """Yield evenly spaced chunks from start to end. They cover the whole of a short file."""
        chunk_seconds = FINGERPRINT_CHUNK_FRAMES / self.sample_rate
        chunk_count = min(max_count, math.ceil(self.duration_seconds / chunk_seconds))
        last_start_s = max(self.duration_seconds - chunk_seconds, 0)
        with AudioFile(self.path) as audio:
            for start_s in np.linspace(0, last_start_s, chunk_count):
                with suppress(FileError):  # the code that analyses the audio reports damage
                    yield audio.read(start_s, start_s + chunk_seconds)
