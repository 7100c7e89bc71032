"""Run a study's work units on the worker pool, so that one failure does not affect other units."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from meercall.errors import MeercallError
from meercall.jobs.workers import WorkerPool
from meercall_training.data.context import StudyContext
from meercall_training.memory import get_available_bytes
from meercall_training.progress import track_progress

type WorkUnit = Callable[[], Any]

WORKER_CRASH_MESSAGE = (
    "a worker process died (out of memory, or a crash in a library); finished work is kept"
)
# A worker's peak memory, as (call counts, gigabytes) for linear interpolation. The SVM's kernel
# matrices grow with the call count until its training rows are subsampled.
WORKER_GIGABYTES_BY_CALL_COUNT = ((0, 7_000), (1.0, 2.3))


def create_training_workers(context: StudyContext) -> WorkerPool:
    """Create the worker pool: by default one worker per core, limited by the available memory."""
    worker_count, cluster_address = context.settings.worker_count, context.settings.cluster_address
    if worker_count is None and not cluster_address:
        bytes_per_worker = 1e9 * np.interp(len(context.labels), *WORKER_GIGABYTES_BY_CALL_COUNT)
        worker_count = int(np.clip(get_available_bytes() // bytes_per_worker, 1, WorkerPool().size))
    return WorkerPool(worker_count, cluster_address)


class WorkUnitResults:
    """The results of work units, in submission order.

    `units` is consumed lazily, so that the inputs of only a few units are in memory at once. A
    unit's exception is raised when its result is retrieved.
    """

    def __init__(self, units: Iterable[WorkUnit], workers: WorkerPool) -> None:
        self._results = workers.map(
            _run_work_unit, units, on_crash=_create_crash_error, max_queued_count=1
        )

    def __iter__(self) -> Iterator[Any]:
        return map(_unwrap_result, self._results)

    def take(self, count: int, title: str) -> list[Any]:
        """Return the next `count` results, showing a progress bar with this `title`.

        All `count` results are consumed before a failure is raised, so that the next call starts
        at its own first unit.
        """
        results = list(track_progress(itertools.islice(self._results, count), title, count))
        return list(map(_unwrap_result, results))


def _run_work_unit(unit: WorkUnit) -> Any:
    """Return the unit's result, or its exception as a value."""
    try:
        return unit()
    except (MeercallError, OSError) as error:
        return error
    except Exception as error:  # libraries raise arbitrary exceptions, and some cannot be pickled
        return MeercallError(str(error) or type(error).__name__)


def _create_crash_error(_: WorkUnit) -> Exception:
    return MeercallError(WORKER_CRASH_MESSAGE)


def _unwrap_result(result: Any) -> Any:
    """Return `result`, or raise it if it is an exception."""
    if isinstance(result, Exception):
        raise result
    return result
