"""Locating losslessly cut clips in their source recordings, by Rabin-Karp search on the samples.

Each clip has one probe: a short run of its samples. A recording is scanned once for the hashes of
all probes, and each match is then verified against the whole clip.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from meercall.audio.audio_file import AudioFile
from meercall.audio.identity import Recording
from meercall.audio.samples import FloatArray
from meercall.errors import FileError
from meercall.span import Span

PROBE_SAMPLE_COUNT = 8
BLOCK_FRAMES = 2**20
HASH_TABLE_SIZE = 4_194_301  # a prime
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio
INT16_FULL_SCALE = 2**15

# Each value lists the clips whose probe has that hash, with the probe's start frame in the clip.
type ClipProbesByHash = dict[int, list[tuple[Recording, int]]]


def locate_clips(clips: Iterable[Recording], recordings: Sequence[Recording]) -> dict[str, Span]:
    """Return, by clip path, the clip's span in the first of `recordings` that contains it."""
    probes_by_rate: dict[int, ClipProbesByHash] = {
        recording.sample_rate: {} for recording in recordings
    }
    for clip in clips:
        if (
            clip.sample_rate in probes_by_rate
            and len(samples := _read_first_channel(clip)) > PROBE_SAMPLE_COUNT
        ):
            # The samples at the steepest slope are unlikely to occur anywhere else.
            probe_start = int(np.abs(np.diff(samples[: 1 - PROBE_SAMPLE_COUNT])).argmax())
            probe = samples[probe_start : probe_start + PROBE_SAMPLE_COUNT]
            probe_hash = int(_hash_windows(probe)[0])
            probes_by_rate[clip.sample_rate].setdefault(probe_hash, []).append((clip, probe_start))
    spans_by_clip: dict[str, Span] = {}
    for sample_rate, probes in probes_by_rate.items():
        if not probes:
            continue
        is_probe_bucket = np.zeros(HASH_TABLE_SIZE, bool)
        is_probe_bucket[[probe_hash % HASH_TABLE_SIZE for probe_hash in probes]] = True
        for recording in recordings:
            if recording.sample_rate != sample_rate:
                continue
            with suppress(FileError), AudioFile(recording.path) as audio:
                for clip, span in _find_probe_matches(audio, probes, is_probe_bucket):
                    if clip.path not in spans_by_clip and _contains_clip(audio, span, clip):
                        spans_by_clip[clip.path] = span
    return spans_by_clip


def _find_probe_matches(
    audio: AudioFile, probes: ClipProbesByHash, is_probe_bucket: np.ndarray
) -> Iterator[tuple[Recording, Span]]:
    """Yield each clip whose probe hash occurs in `audio`, with the span that it would occupy."""
    for block_start in range(0, audio.frame_count - PROBE_SAMPLE_COUNT + 1, BLOCK_FRAMES):
        block = audio.read(
            block_start / audio.sample_rate,
            (block_start + BLOCK_FRAMES + PROBE_SAMPLE_COUNT) / audio.sample_rate,
        )
        for channel, hashes in enumerate(map(_hash_windows, block.T), 1):
            for frame in np.flatnonzero(is_probe_bucket[hashes % HASH_TABLE_SIZE]).tolist():
                for clip, probe_start in probes.get(int(hashes[frame]), ()):
                    start_s = (block_start + frame - probe_start) / audio.sample_rate
                    yield clip, Span(audio.path, channel, start_s, start_s + clip.duration_seconds)


def _contains_clip(audio: AudioFile, span: Span, clip: Recording) -> bool:
    """Return whether `span` of `audio` equals the clip's first channel, at 16-bit precision."""
    span_samples = audio.read(*span.interval)[:, (span.channel or 1) - 1]
    clip_samples = _read_first_channel(clip)
    return len(span_samples) == len(clip_samples) and np.allclose(
        span_samples, clip_samples, rtol=0, atol=1 / INT16_FULL_SCALE
    )


def _read_first_channel(clip: Recording) -> FloatArray:
    """Return the samples of the first channel, or an empty array if the clip is unreadable."""
    with suppress(FileError), AudioFile(clip.path) as audio:
        return audio.read(0, clip.duration_seconds)[:, 0]
    return np.zeros(0, np.float32)


def _hash_windows(samples: FloatArray) -> np.ndarray:
    """Return a uint64 hash of each window of `PROBE_SAMPLE_COUNT` samples, quantised to 16 bits."""
    clipped = samples.clip(-1, 1 - 1 / INT16_FULL_SCALE)
    quantised = np.rint(clipped * INT16_FULL_SCALE).astype(np.int16)
    # In this overlapping view, word `i` holds the four samples from `i`, so a window is two words.
    words = np.ndarray(max(len(quantised) - 3, 0), np.uint64, quantised, strides=quantised.strides)
    return words[:-4] * HASH_MULTIPLIER + words[4:]
