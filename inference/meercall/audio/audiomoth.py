"""AudioMoth's triggered recordings, in which one marker block replaces each silent period."""

import mmap
import re

import numpy as np

from meercall.audio.segments import StreamSegment

TRIGGERED_NAME_PATTERN = re.compile(r"\d{6}T\.wav$", re.IGNORECASE)
TRIGGERED_COMMENT_PATTERN = re.compile(
    r"by AudioMoth.*(threshold|trigger)", re.IGNORECASE | re.DOTALL
)
# Blocks are aligned to the start of the file, not to the start of its samples.
BLOCK_SAMPLE_COUNT = 256
# A marker block starts with the number of silent blocks, as samples of +1 and -1 with the least
# significant bit first. Its remaining samples are zero.
COUNTER_BIT_COUNT = 32


def has_trigger_metadata(path: str, comment: str) -> bool:
    """Return whether the file name or the WAV comment indicates a triggered recording."""
    return bool(TRIGGERED_NAME_PATTERN.search(path) or TRIGGERED_COMMENT_PATTERN.search(comment))


def find_triggered_segments(
    data: mmap.mmap, data_offset: int, frame_count: int
) -> list[StreamSegment]:
    """Return the alternating segments of audio and silence, or [] if there is no marker block.

    Args:
        data: The bytes of a mono 16-bit WAV file.
        data_offset: The byte offset of its first sample.
        frame_count: The number of stored samples, including those of marker blocks.
    """
    first_block_start = -data_offset // 2 % BLOCK_SAMPLE_COUNT
    block_count = max(frame_count - first_block_start, 0) // BLOCK_SAMPLE_COUNT
    byte_offset = min(data_offset + 2 * first_block_start, len(data))
    samples = np.frombuffer(data, "<i2", block_count * BLOCK_SAMPLE_COUNT, byte_offset)
    blocks = samples.reshape(-1, BLOCK_SAMPLE_COUNT)
    is_candidate = (np.abs(blocks[:, 0]) == 1) & (blocks[:, COUNTER_BIT_COUNT] == 0)
    segments, audio_start = [], 0
    for index in np.flatnonzero(is_candidate).tolist():
        bits, padding = np.split(blocks[index], [COUNTER_BIT_COUNT])
        if (
            np.all(np.abs(bits) == 1)
            and not padding.any()
            and (silent_block_count := int((bits == 1) @ 2 ** np.arange(COUNTER_BIT_COUNT)))
        ):
            marker_start = first_block_start + index * BLOCK_SAMPLE_COUNT
            segments += [
                StreamSegment(marker_start - audio_start, audio_start),
                StreamSegment(silent_block_count * BLOCK_SAMPLE_COUNT, None),
            ]
            audio_start = marker_start + BLOCK_SAMPLE_COUNT
    if not segments:
        return []
    segments.append(StreamSegment(frame_count - audio_start, audio_start))
    return [segment for segment in segments if segment.frame_count]
