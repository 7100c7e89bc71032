"""A wrapper around libsndfile, with workarounds for its slow or inexact operations."""

import os
from typing import Literal

import numpy as np
import soundfile

from meercall.audio.files import UNDECODABLE_SUFFIXES
from meercall.audio.samples import FloatArray
from meercall.audio.segments import ByteRange, ByteRangeReader
from meercall.errors import FileError

SKIP_CHUNK_FRAMES = 2**16  # frames decoded at a time when seeking by decoding and discarding


class _ReadOnlySoundFile(soundfile.SoundFile):
    """A `SoundFile` without the overhead that only writing needs."""

    __setattr__ = object.__setattr__  # soundfile's override is slow, and only writes metadata

    def flush(self) -> None:
        """Skip the fsync that soundfile calls on closing, even for a file that it only read."""

    def seekable(self) -> bool:
        """Stop soundfile from seeking after each read, which is slow and corrupts MP3 decoding."""
        return False


class AudioDecoder:
    """Decodes frames at any position of a file, or of a `ByteRange` of it.

    Raises:
        FileError: The file cannot be opened, or libsndfile does not support its format.
    """

    sound_file: _ReadOnlySoundFile
    _position: int  # the index of the next frame that libsndfile will return

    def __init__(self, path: str, byte_range: ByteRange | None = None) -> None:
        self.path, self.byte_range = path, byte_range
        self._open_file()
        self.sample_rate: int = self.sound_file.samplerate
        self.channel_count: int = self.sound_file.channels
        self.format: str = self.sound_file.format
        self.is_16_bit = self.sound_file.subtype == "PCM_16"

    def close(self) -> None:
        self.sound_file.close()
        if self._range_reader:
            self._range_reader.close()

    def read(self, start_frame: int, frame_count: int) -> FloatArray:
        """Return samples of shape (frame_count, channel_count), or fewer frames at the end."""
        try:
            if start_frame != self._position:
                self._seek_frame(start_frame)
            return self._read_next_frames(frame_count)
        except soundfile.LibsndfileError as error:
            self._reopen_file()
            raise FileError(self.path, error.error_string) from None

    def _read_next_frames(self, frame_count: int) -> FloatArray:
        # NumPy scales 16-bit samples several times faster than libsndfile, to the same values.
        dtype: Literal["int16", "float32"] = "int16" if self.is_16_bit else "float32"
        buffer = np.empty((frame_count, self.channel_count), dtype)
        buffer = buffer[: self.sound_file.buffer_read_into(buffer, dtype)]
        self._position += len(buffer)
        return buffer * np.float32(2**-15) if self.is_16_bit else buffer

    def _seek_frame(self, frame: int) -> None:
        can_seek = soundfile.SoundFile.seekable(self.sound_file)  # false for GSM
        # In Vorbis, libsndfile's seek is exact only on a newly opened file.
        if self._position and (self.format == "OGG" or (not can_seek and frame < self._position)):
            self._reopen_file()
        if can_seek:
            # An MP3 frame depends on earlier frames (the bit reservoir), so start 0.5 s early.
            self._position = (
                max(frame - self.sample_rate // 2, 0) if self.format == "MP3" else frame
            )
            self.sound_file.seek(self._position)
        while self._position < frame:
            if not len(self._read_next_frames(min(frame - self._position, SKIP_CHUNK_FRAMES))):
                break

    def _open_file(self) -> None:
        self._position = 0
        native_path = self.path if os.name == "nt" else os.fsencode(self.path)
        try:
            self._range_reader = self.byte_range and ByteRangeReader(self.path, self.byte_range)
            self.sound_file = _ReadOnlySoundFile(self._range_reader or native_path)
        except OSError as error:
            raise FileError(self.path, error.strerror or str(error)) from None
        except (soundfile.LibsndfileError, TypeError, ValueError) as error:
            if self.path.lower().endswith(UNDECODABLE_SUFFIXES):
                reason = "is in a format that meercall cannot decode; convert it to WAV or FLAC"
            else:
                reason = f"is not readable audio: {getattr(error, 'error_string', error)}"
            raise FileError(self.path, reason) from None

    def _reopen_file(self) -> None:
        self.close()
        self._open_file()
