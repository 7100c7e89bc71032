"""Running a task over a stream of segments, in input order and in bounded memory."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from meercall.jobs.inputs import Segment
from meercall.jobs.workers import WorkerPool
from meercall.results.types import Result
from meercall.storage.file_stamp import read_file_stamp

if TYPE_CHECKING:
    from meercall.jobs.journal import Journal

# A job of up to this many batches runs in this process, since starting a worker takes longer.
MAX_INLINE_BATCH_COUNT = 3
WORKER_CRASH_MESSAGE = "a worker crashed on this file, probably in the decoder"

# One list of results for each segment of a batch.
type BatchResults = list[list[Result]]


class SegmentTask(Protocol):
    """A picklable callable that processes a batch of at most `batch_size` segments."""

    @property
    def batch_size(self) -> int: ...

    def __call__(self, segments: Sequence[Segment]) -> BatchResults: ...

    def make_error_result(self, segment: Segment, reason: str) -> Result: ...


class _SegmentBatch(NamedTuple):
    """Consecutive segments, with the results that the journal already holds for them.

    Attributes:
        file_stamps: One for each segment. Empty if there is no journal.
        cached_results: One item for each segment, which is None if the task must process it.
    """

    segments: list[Segment]
    file_stamps: list[str]
    cached_results: list[list[Result] | None]

    @property
    def pending_segments(self) -> list[Segment]:
        pairs = zip(self.segments, self.cached_results, strict=True)
        return [segment for segment, cached in pairs if cached is None]


def run_job(
    task: SegmentTask,
    segments: Iterable[Segment],
    workers: WorkerPool,
    journal: Journal | None = None,
) -> Iterator[tuple[Segment, list[Result]]]:
    """Run `task` on `segments`, and yield each segment with its results, in input order.

    Results that `journal` holds are reused, and new results are stored in it. A segment on which
    a worker crashes gets an error result.
    """
    batches = _generate_batches(iter(segments), task.batch_size, journal)
    first_batches = list(itertools.islice(batches, MAX_INLINE_BATCH_COUNT + 1))
    batches, submitted_batches = itertools.tee(itertools.chain(first_batches, batches))
    task_inputs = (batch.pending_segments for batch in submitted_batches)
    is_inline = len(first_batches) <= MAX_INLINE_BATCH_COUNT and not workers.cluster
    task_outputs = (
        map(task, task_inputs) if is_inline else _run_on_workers(task, task_inputs, workers)
    )
    for batch, task_output in zip(batches, task_outputs, strict=True):
        new_results = iter(task_output)
        results = [
            next(new_results) if cached is None else cached for cached in batch.cached_results
        ]
        if journal:
            is_new = (cached is None for cached in batch.cached_results)
            rows = zip(batch.segments, batch.file_stamps, results, strict=True)
            journal.store_results(itertools.compress(rows, is_new))
        yield from zip(batch.segments, results, strict=True)


def _generate_batches(
    segments: Iterator[Segment], batch_size: int, journal: Journal | None
) -> Iterator[_SegmentBatch]:
    while batch := list(itertools.islice(segments, batch_size)):
        if journal is None:
            yield _SegmentBatch(batch, [], [None] * len(batch))
        else:
            # The stamps are read before the task runs, so that the next run processes a file again
            # if it changed during this one.
            file_stamps = [read_file_stamp(segment.file) for segment in batch]
            cached_results = list(map(journal.get_results, batch, file_stamps, strict=False))
            yield _SegmentBatch(batch, file_stamps, cached_results)


def _run_on_workers(
    task: SegmentTask, batches: Iterable[list[Segment]], workers: WorkerPool
) -> Iterator[BatchResults]:
    def bisect_crashed_batch(segments: list[Segment]) -> BatchResults:
        """Rerun each half of the batch, recursively, to isolate the segment that crashes."""
        if len(segments) < 2:
            return [[task.make_error_result(segment, WORKER_CRASH_MESSAGE)] for segment in segments]
        middle = len(segments) // 2
        halves = segments[:middle], segments[middle:]
        with WorkerPool(1, workers.cluster) as retry_pool:
            first_results, second_results = _run_on_workers(task, halves, retry_pool)
        return first_results + second_results

    return workers.map(task, batches, on_crash=bisect_crashed_batch)
