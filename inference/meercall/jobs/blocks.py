"""Splitting a long recording into blocks that can be processed independently."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import replace

from meercall.audio.audio_file import AudioFile
from meercall.errors import FileError
from meercall.jobs.inputs import Segment

# Takes a recording, its duration in seconds and its sample rate, and yields its blocks.
type BlockSplitter = Callable[[Segment, float, int], Iterator[Segment]]


def split_into_blocks(
    recording: Segment, splitter: BlockSplitter, base_directory: str = ""
) -> Iterator[Segment]:
    """Read the header of `recording`, and yield the blocks that `splitter` makes of it.

    A recording that cannot be opened, or that lacks the requested channel, yields one segment with
    `error_message` set.
    """
    try:
        with AudioFile(os.path.join(base_directory, recording.file)) as audio:
            audio.get_channel_indices(recording.channel)
    except FileError as error:
        yield replace(recording, error_message=recording.error_message or error.reason)
        return
    yield from splitter(
        replace(recording, warning=audio.warning), audio.duration_seconds, audio.sample_rate
    )


def generate_fixed_blocks(
    recording: Segment, duration_seconds: float, block_seconds: int
) -> Iterator[Segment]:
    """Yield consecutive blocks of `block_seconds`. The last one may be shorter."""
    for start_s in range(0, math.ceil(duration_seconds), block_seconds):
        end_s = min(start_s + block_seconds, duration_seconds)
        yield replace(recording, start_s=start_s, end_s=end_s)
