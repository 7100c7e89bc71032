"""Segmentation of a run of call frames into events, of which at most two overlap at any time."""

import itertools
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from meercall.audio.samples import FloatArray

MIN_SPLIT_FRAMES = 6  # an onset splits a part only if it is this far from both of its ends
MIN_OVERLAP_FRAMES = 3
# After an overlap the earlier track continues, unless the similarity of the next frames to the
# later track is higher by this margin.
SIMILARITY_MARGIN = 0.1
MIN_CLASS_PROBABILITY = 1e-3


@dataclass
class EventTrack:
    """The frames [`start_frame`, `stop_frame`) of one call.

    Attributes:
        class_logits: The sum over the monophonic frames. If there is none, these are log
            probabilities that were estimated from the overlap.
        monophonic_frame_count: The number of frames in which no other call is active.
        overlap_score: For a track that starts as the second call of an overlap, the mean
            probability of that overlap. It limits the score of a track with no monophonic frame.
    """

    start_frame: int
    stop_frame: int
    class_logits: np.ndarray
    monophonic_frame_count: int
    overlap_score: float = 1.0


def split_run(
    run_start: int, run_stop: int, overlaps: list[list[int]], onset_frames: list[int]
) -> Iterator[tuple[int, int, bool]]:
    """Split a run of call frames at the edges of overlaps, and at onsets outside overlaps.

    Args:
        run_start: The first frame of the run.
        run_stop: The frame after its last.
        overlaps: The [start, stop) frames, within the run, in which two calls are active.
        onset_frames: The onset peaks, in ascending order. They may lie outside the run.

    Yields:
        The start frame and the stop frame of each part, and whether it is an overlap.
    """
    edges = [run_start, *itertools.chain(*overlaps), run_stop]
    for index, (start, stop) in enumerate(itertools.pairwise(edges)):
        if index % 2:
            yield start, stop, True
        elif stop > start:
            first_index = bisect_left(onset_frames, start + MIN_SPLIT_FRAMES)
            stop_index = bisect_left(onset_frames, stop - MIN_SPLIT_FRAMES + 1)
            boundaries = [start, *onset_frames[first_index:stop_index], stop]
            yield from ((*part, False) for part in itertools.pairwise(boundaries))


def build_event_tracks(
    parts: Iterable[tuple[int, int, bool]], class_logits: FloatArray, overlap_scores: np.ndarray
) -> list[EventTrack]:
    """Link the parts of a run into one track for each call.

    In an overlap, the network gives half of the probability to the class of each call. The second
    call's distribution is therefore twice the network's, minus that of the first call.

    Args:
        parts: The output of `split_run`.
        class_logits: Shape (class_count, frame_count).
        overlap_scores: For each frame, the probability that two calls are active.

    Returns:
        The tracks, in order of their start frames.
    """
    tracks: list[EventTrack] = []
    active_tracks: list[EventTrack] = []
    for start, stop, is_overlap in parts:
        logit_sums, frame_count = class_logits[:, start:stop].sum(axis=1), stop - start
        if is_overlap:
            mixture = 2 * compute_softmax(class_logits[:, start:stop].T).mean(axis=0)
            if not active_tracks:
                # Both calls start together. The second most probable class is the second call's.
                first_probabilities = mixture.copy()
                first_probabilities[mixture.argsort()[-2:-1]] -= 1
                first_logits = np.log(first_probabilities.clip(MIN_CLASS_PROBABILITY))
                active_tracks = [EventTrack(start, stop, first_logits, 0)]
                tracks.append(active_tracks[0])
            active_tracks[0].stop_frame = stop
            residual = mixture - _compute_class_probabilities(active_tracks[0])
            second_logits = np.log(np.maximum(residual, MIN_CLASS_PROBABILITY))
            overlap_score = float(overlap_scores[start:stop].mean())
            active_tracks.append(EventTrack(start, stop, second_logits, 0, overlap_score))
            tracks.append(active_tracks[1])
        elif len(active_tracks) == 2:
            part_probabilities = compute_softmax(logit_sums / frame_count)
            earlier_similarity, later_similarity = (
                _compute_class_probabilities(track) @ part_probabilities for track in active_tracks
            )
            track = active_tracks[int(later_similarity > earlier_similarity + SIMILARITY_MARGIN)]
            active_tracks = [track]
            if track.monophonic_frame_count or frame_count >= MIN_OVERLAP_FRAMES:
                # The first monophonic frames replace the estimate from the overlap.
                previous_sums = track.class_logits * bool(track.monophonic_frame_count)
                track.class_logits = previous_sums + logit_sums
                track.monophonic_frame_count += frame_count
            track.stop_frame = stop
        else:
            active_tracks = [EventTrack(start, stop, logit_sums, frame_count)]
            tracks.append(active_tracks[0])
    return tracks


def _compute_class_probabilities(track: EventTrack) -> np.ndarray:
    return compute_softmax(track.class_logits / max(track.monophonic_frame_count, 1))


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the softmax of `logits` over the last axis."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))
