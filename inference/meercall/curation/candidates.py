"""Background detection of candidate calls, with a bundle's detector or an energy detector."""

import itertools
import threading
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from meercall import limits
from meercall.audio.audio_file import AudioFile
from meercall.bundle.detection_config import DurationLimits, EnergyProfile
from meercall.bundle.directory import Bundle
from meercall.curation.items import PROPOSED_STATUS, ReviewItem
from meercall.curation.review_index import ReviewIndex
from meercall.detection.detector import Detector
from meercall.detection.energy import compute_level_db, find_energy_events
from meercall.dsp.mel import MEL_BAND_COUNT
from meercall.dsp.noise_floor import compute_context_seconds, compute_normalised_spectrogram
from meercall.dsp.spectrogram import SpectrogramConfig
from meercall.errors import MeercallError
from meercall.jobs.blocks import generate_fixed_blocks, split_into_blocks
from meercall.jobs.inputs import Segment
from meercall.span import Span

BLOCK_SECONDS = 30
# Once there are this many candidates, only the blocks that the timeline shows are analysed.
MAX_PREFETCHED_CANDIDATE_COUNT = 20_000
# A timeline view that is longer than this many blocks does not give them priority.
MAX_VISIBLE_BLOCK_COUNT = 20

# The energy detector's parameters. Without a bundle, every mel band has the same weight.
NOISE_FLOOR_SECONDS = 3.0
DURATION_LIMITS = DurationLimits(min_seconds=0.008, max_seconds=limits.MAX_CLIP_SECONDS)
FLAT_ENERGY_PROFILE = EnergyProfile(
    band_weights=(1 / MEL_BAND_COUNT,) * MEL_BAND_COUNT, max_gap_seconds=0.008
)


class CandidateGenerator:
    """A background thread that detects candidates and adds them to a `ReviewIndex`.

    The blocks that the timeline shows are analysed first. The remaining blocks are prefetched
    round-robin, one block from each recording in turn.

    Attributes:
        candidate_count: The number of candidates detected so far.
        is_busy: Whether the thread is running.
        errors_by_file: The latest error message of each recording that could not be analysed.
    """

    def __init__(
        self, recording_paths: Sequence[str], bundle: Bundle | None, review_index: ReviewIndex
    ) -> None:
        self._recording_paths = dict.fromkeys(recording_paths)  # an ordered set
        self._review_index = review_index
        self._detector = Detector(bundle, BLOCK_SECONDS) if bundle else None
        self._priority_blocks: deque[Segment] = deque()
        self._prefetch_blocks = self._iter_blocks_round_robin()
        self._claimed_block_keys: set[tuple[str, float | None]] = set()  # (file, start_s)
        self._lock = threading.Lock()
        self.candidate_count = 0
        self.is_busy = False
        self.errors_by_file: dict[str, str] = {}

    def start(self, view: Span | None = None) -> None:
        """Give priority to the blocks that overlap `view`, and start the thread if it is idle."""
        visible_blocks = []
        if (
            view
            and view.file in self._recording_paths
            and view.seconds <= MAX_VISIBLE_BLOCK_COUNT * BLOCK_SECONDS
        ):
            start_s, end_s = view.interval
            leading_blocks = itertools.takewhile(
                lambda block: block.interval[0] < end_s, self._split_recording(view.file)
            )
            visible_blocks = [block for block in leading_blocks if block.interval[1] > start_s]
        with self._lock:
            self._priority_blocks = deque(visible_blocks)
            if self._recording_paths and not self.is_busy:
                self.is_busy = True
                threading.Thread(target=self.process_blocks, daemon=True).start()

    def process_blocks(self) -> None:
        """Analyse blocks on the calling thread until none is pending."""
        while block := self._claim_next_block():
            try:
                candidates = self._detect_candidates(block)
            except MeercallError as error:
                candidates = []
                self.errors_by_file[block.file] = str(error)
            self._review_index.add_items(block.file, candidates)
            self.candidate_count += len(candidates)

    def _claim_next_block(self) -> Segment | None:
        """Return the next block that is not yet analysed, or clear `is_busy` and return None."""
        with self._lock:
            priority_blocks = (
                self._priority_blocks.popleft() for _ in range(len(self._priority_blocks))
            )
            should_prefetch = self.candidate_count < MAX_PREFETCHED_CANDIDATE_COUNT
            prefetch_blocks = self._prefetch_blocks if should_prefetch else ()
            for block in itertools.chain(priority_blocks, prefetch_blocks):
                if (block_key := (block.file, block.start_s)) not in self._claimed_block_keys:
                    self._claimed_block_keys.add(block_key)
                    return block
            self.is_busy = False
            return None

    def _iter_blocks_round_robin(self) -> Iterator[Segment]:
        block_iterators = deque(map(self._split_recording, self._recording_paths))
        while block_iterators:
            if block := next(block_iterators[0], None):
                yield block
                block_iterators.rotate(-1)
            else:
                block_iterators.popleft()

    def _split_recording(self, file: str) -> Iterator[Segment]:
        if self._detector:
            return self._detector.split_recording(Segment(file))
        return split_into_blocks(
            Segment(file),
            lambda recording, seconds, _: generate_fixed_blocks(recording, seconds, BLOCK_SECONDS),
        )

    def _detect_candidates(self, block: Segment) -> list[ReviewItem]:
        if not self._detector:
            return list(_detect_energy_candidates(block))
        (results,) = self._detector([block])
        self.errors_by_file |= {
            result.file: f"{result.file}: {result.detail}"
            for result in results
            if result.status == "error"
        }
        return [ReviewItem.from_result(result) for result in results if result.status != "error"]


def _detect_energy_candidates(block: Segment) -> Iterator[ReviewItem]:
    """Yield the energy events that start in `block`, with their peak SNR in dB as `rank_score`."""
    block_start_s, block_end_s = block.interval
    with AudioFile(block.file) as audio:
        sample_rate = audio.sample_rate // 1000 * 1000
        config = SpectrogramConfig(sample_rate=sample_rate, noise_floor_seconds=NOISE_FLOOR_SECONDS)
        margin_s = int(compute_context_seconds(config) + DURATION_LIMITS.max_seconds / 2)
        read_start_s = max(block_start_s - margin_s, 0)
        for channel_index in range(audio.channel_count):
            samples = audio.read_resampled(
                [channel_index], read_start_s, block_end_s + margin_s, sample_rate
            )[:, 0]
            power_over_noise = compute_normalised_spectrogram(samples, config).power_over_noise
            snr_db = compute_level_db(power_over_noise, FLAT_ENERGY_PROFILE)
            for event in find_energy_events(
                power_over_noise, config.frame_rate, FLAT_ENERGY_PROFILE, DURATION_LIMITS
            ):
                first_frame, last_frame = np.rint(
                    np.array([event.start_s, event.end_s]) * config.frame_rate
                ).astype(int)
                start_s = round(read_start_s + event.start_s, 4)
                end_s = round(min(read_start_s + event.end_s, audio.duration_seconds), 4)
                if block_start_s <= start_s < min(block_end_s, end_s):
                    yield ReviewItem(
                        block.file,
                        channel_index + 1,
                        start_s,
                        end_s,
                        status=PROPOSED_STATUS,
                        rank_score=float(snr_db[first_frame : last_frame + 1].max()),
                    )
