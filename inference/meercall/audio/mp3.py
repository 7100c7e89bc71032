"""Splitting an MP3 file into segments that can be decoded independently.

libsndfile trusts the length in the first header, which is wrong for truncated and concatenated
files, and it seeks from the start of the file, which is slow. In this module, a frame is an MP3
frame of 576 or 1152 samples.
"""

import mmap
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from meercall.audio.segments import ByteRange, StreamSegment

FRAME_SYNC_PATTERN = re.compile(
    rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]"
)  # the start of a Layer III frame
# The keys are the version bits of a frame header: MPEG-1, MPEG-2 and MPEG-2.5.
SAMPLE_RATES_BY_VERSION = {
    3: (44_100, 48_000, 32_000),
    2: (22_050, 24_000, 16_000),
    0: (11_025, 12_000, 8_000),
}
MPEG1_BIT_RATES_KBPS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
MPEG2_BIT_RATES_KBPS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
FRAMES_PER_SEGMENT = 1_000
PREROLL_FRAMES = 24  # a frame depends on earlier frames through the bit reservoir
DECODER_DELAY_SAMPLES = 529
# The flags of a Xing header that has every optional field, and byte offsets in such a header.
XING_ALL_FLAGS = b"\0\0\0\x0f"
LAME_TAG_OFFSET = 120
GAPLESS_INFO_OFFSET = 141


class Mp3Frame(NamedTuple):
    """The sizes that a frame header implies.

    Attributes:
        byte_count: The length of the frame, including its header.
        sample_count: The number of samples per channel.
        xing_offset: The byte offset in the frame at which a Xing header would start.
    """

    byte_count: int
    sample_count: int
    xing_offset: int


class Mp3Track(NamedTuple):
    """A run of consecutive frames, such as one of several concatenated files.

    Attributes:
        frame_offsets: The byte offset of each audio frame, followed by the end of the last one.
        declared_frame_count: The frame count in the Xing header, or None if there is none.
        delay_samples: The number of samples that the encoder added at the start.
        padding_samples: The number of samples that the encoder added at the end.
    """

    frame_offsets: list[int]
    declared_frame_count: int | None = None
    delay_samples: int = 0
    padding_samples: int = 0

    @property
    def frame_count(self) -> int:
        return len(self.frame_offsets) - 1


def find_mp3_segments(data: mmap.mmap) -> tuple[list[StreamSegment], bool]:
    """Return the segments of an MP3 file, and whether it has fewer frames than it declares.

    The list is empty for a short, intact file, which libsndfile reads correctly on its own.
    """
    tracks = [track for track in _iterate_tracks(data) if track.frame_count > 0]
    if (
        len(tracks) == 1
        and tracks[0].frame_count == tracks[0].declared_frame_count
        and tracks[0].frame_count <= FRAMES_PER_SEGMENT
    ):
        return [], False
    is_truncated = any(track.frame_count < (track.declared_frame_count or 0) for track in tracks)
    return [segment for track in tracks for segment in _split_track(data, track)], is_truncated


@cache
def _parse_frame_header(header: bytes) -> Mp3Frame | None:
    """Parse the four bytes of a Layer III frame header, or return None if they are invalid."""
    if len(header) < 4 or not FRAME_SYNC_PATTERN.match(header):
        return None
    version = header[1] >> 3 & 3
    bit_rate_index, sample_rate_index = header[2] >> 4, header[2] >> 2 & 3
    if bit_rate_index in (0, 15) or sample_rate_index == 3:
        return None
    is_mono = header[3] >> 6 == 3
    if version == 3:
        sample_count, side_info_bytes = 1152, 17 if is_mono else 32
        bit_rate_kbps = MPEG1_BIT_RATES_KBPS[bit_rate_index - 1]
    else:
        sample_count, side_info_bytes = 576, 9 if is_mono else 17
        bit_rate_kbps = MPEG2_BIT_RATES_KBPS[bit_rate_index - 1]
    sample_rate = SAMPLE_RATES_BY_VERSION[version][sample_rate_index]
    padding_bytes = header[2] >> 1 & 1
    byte_count = 125 * sample_count * bit_rate_kbps // sample_rate + padding_bytes  # 125 B per kbit
    return Mp3Frame(byte_count, sample_count, 4 + side_info_bytes)


def _iterate_tracks(data: mmap.mmap) -> Iterator[Mp3Track]:
    """Yield tracks, some of them empty. A Xing header or invalid data starts a new track."""
    track, offset, file_size = Mp3Track([]), _find_next_frame(data, 0), len(data)
    while offset < file_size:
        frame = _parse_frame_header(data[offset : offset + 4])
        if not frame or (frame_end := offset + frame.byte_count) > file_size:
            yield track
            # The header of a truncated frame is valid, so the search must start after it.
            track, offset = Mp3Track([]), _find_next_frame(data, offset + (frame is not None))
            continue
        xing_start = offset + frame.xing_offset
        if data[xing_start : xing_start + 4] in (b"Xing", b"Info"):
            yield track
            track = _parse_xing_header(data[xing_start:frame_end], frame_end)
        else:
            track.frame_offsets.extend([frame_end] if track.frame_offsets else [offset, frame_end])
        offset = frame_end
    yield track


def _parse_xing_header(xing: bytes, first_frame_offset: int) -> Mp3Track:
    """Return the track that a Xing header describes, without any frames yet."""
    has_frame_count = xing[7:8] and xing[7] & 1
    declared_frame_count = int.from_bytes(xing[8:12]) if has_frame_count else None
    if xing[4:8] != XING_ALL_FLAGS or not xing[LAME_TAG_OFFSET : LAME_TAG_OFFSET + 1].isalpha():
        return Mp3Track([first_frame_offset], declared_frame_count)
    gapless_info = int.from_bytes(xing[GAPLESS_INFO_OFFSET : GAPLESS_INFO_OFFSET + 3])
    return Mp3Track(
        [first_frame_offset],
        declared_frame_count,
        delay_samples=gapless_info >> 12,
        padding_samples=gapless_info & 0xFFF,
    )


def _find_next_frame(data: mmap.mmap, offset: int) -> int:
    """Return the offset of the next frame, skipping ID3 tags and damage, or the size of `data`.

    A header counts only if another follows its frame, because the sync pattern occurs by chance.
    """
    while data[offset : offset + 3] == b"ID3":
        size_bytes = data[offset + 6 : offset + 10]  # a synchsafe integer, with 7 bits per byte
        offset += 10 + sum(byte << 7 * i for i, byte in enumerate(reversed(size_bytes)))
    while match := FRAME_SYNC_PATTERN.search(data, offset):
        offset = match.start()
        if frame := _parse_frame_header(data[offset : offset + 4]):
            frame_end = offset + frame.byte_count
            if _parse_frame_header(data[frame_end : frame_end + 4]):
                return offset
        offset += 1
    return len(data)


def _split_track(data: mmap.mmap, track: Mp3Track) -> Iterator[StreamSegment]:
    """Yield segments of at most `FRAMES_PER_SEGMENT` frames.

    The byte range of each starts `PREROLL_FRAMES` early, after a generated Xing frame that
    declares the length of the range.
    """
    offsets, frame_count = track.frame_offsets, track.frame_count
    header = bytearray(data[offsets[0] : offsets[0] + 4])
    # Disable the CRC, and select a bit rate at which the frame is long enough for a Xing header.
    header[1:3] = header[1] | 1, header[2] & 0x0C | 0x90
    frame_size, frame_samples, xing_offset = _parse_frame_header(bytes(header)) or Mp3Frame(0, 0, 0)
    # After a Xing header the decoder discards its delay, so its output is shorter by as much.
    padding_samples = track.padding_samples if frame_count == track.declared_frame_count else 0
    end_sample = frame_count * frame_samples - max(padding_samples, DECODER_DELAY_SAMPLES)
    for start_frame in range(0, frame_count, FRAMES_PER_SEGMENT):
        decode_start = max(start_frame - PREROLL_FRAMES, 0)
        decode_stop = min(start_frame + FRAMES_PER_SEGMENT + 1, frame_count)
        xing = b"Xing\0\0\0\1" + (decode_stop - decode_start).to_bytes(4)
        xing_frame = (header.ljust(xing_offset, b"\0") + xing).ljust(frame_size, b"\0")
        start_sample = max(start_frame * frame_samples, track.delay_samples)
        stop_sample = min((start_frame + FRAMES_PER_SEGMENT) * frame_samples, end_sample)
        if start_sample < stop_sample:
            yield StreamSegment(
                stop_sample - start_sample,
                start_sample - decode_start * frame_samples,
                ByteRange(bytes(xing_frame), offsets[decode_start], offsets[decode_stop]),
            )
