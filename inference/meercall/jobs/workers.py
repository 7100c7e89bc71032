"""A crash-tolerant pool of workers: local processes, or a Dask cluster."""

import contextlib
import glob
import itertools
import os
import signal
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent import futures
from concurrent.futures import BrokenExecutor, CancelledError, Future
from functools import partial
from typing import Any, Self

from meercall.errors import MeercallError, MeercallWarning, require_extra
from meercall.jobs.process import configure_process

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
# Without this, loky treats the memory of a loaded model as a leak, and restarts the worker.
NO_LEAK_CHECK_ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
CONNECT_TIMEOUT_SECONDS = 15
CLUSTER_POLL_SECONDS = 3
# Bounds the memory of results that wait for an earlier, slower item.
MAX_PENDING_RESULTS_PER_WORKER = 32


class WorkerPool:
    """A pool of workers that starts on first use, and restarts after a worker has crashed.

    Attributes:
        jobs: The number of items to process at once. None means one for each CPU or Dask thread.
        cluster: The address of a Dask scheduler. None means local processes.
    """

    def __init__(self, jobs: int | None = None, cluster: str | None = None) -> None:
        if jobs is not None and jobs < 1:
            raise MeercallError(f"jobs must be an integer of at least 1, got {jobs}")
        self.jobs = jobs
        self.cluster = cluster
        self._executor: Any = None
        self._crash_error_types: tuple[type[BaseException], ...] = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._stop_executor(kill_workers=error_type is not None)

    @property
    def size(self) -> int:
        """The number of items that can be processed at once."""
        if self.cluster:
            return self.jobs or max(2, sum(self._ensure_executor().nthreads().values()))
        import loky

        return self.jobs or int(loky.cpu_count())

    def map[Item, T](
        self,
        function: Callable[[Item], T],
        items: Iterable[Item],
        *,
        on_crash: Callable[[Item], T],
        max_queued_count: int | None = None,
    ) -> Iterator[T]:
        """Apply `function` to `items` on the workers, and yield the results in input order.

        Args:
            function: A picklable callable. Its exceptions propagate to the caller.
            items: Consumed lazily, as workers become free.
            on_crash: Returns the result for an item that also crashes its worker when it is
                retried in isolation.
            max_queued_count: The number of submitted items that may wait for a free worker. None
                means twice the pool's size.
        """
        worker_count = self.size
        if max_queued_count is None:
            max_queued_count = 2 * worker_count
        max_in_flight_count = worker_count + max_queued_count
        max_pending_count = MAX_PENDING_RESULTS_PER_WORKER * worker_count
        items = iter(items)
        pending: deque[Future[T]] = deque()  # submitted and not yet yielded, in input order
        in_flight: dict[Future[T], Item] = {}  # submitted and not yet known to have finished
        retry_results: dict[Future[T], T] = {}
        while True:
            capacity = min(max_in_flight_count - len(in_flight), max_pending_count - len(pending))
            for item in itertools.islice(items, capacity):
                pending.append(self._submit_item(function, item))
                in_flight[pending[-1]] = item
            if not pending:
                return
            is_next_ready = pending[0] not in in_flight
            completed = (
                futures.wait(in_flight, timeout=0).done
                if is_next_ready
                else self._wait_for_completion(in_flight)
            )
            for future in completed:
                item = in_flight.pop(future)
                # One crash fails every item in flight, so each is retried in a pool of its own.
                if self._has_crashed(future):
                    with WorkerPool(1, self.cluster) as retry_pool:
                        retry = retry_pool._submit_item(function, item)
                        retry_results[future] = (
                            on_crash(item) if retry_pool._has_crashed(retry) else retry.result()
                        )
            if is_next_ready:
                future = pending.popleft()
                yield retry_results.pop(future) if future in retry_results else future.result()

    def _wait_for_completion[T](self, in_flight: Collection[Future[T]]) -> set[Future[T]]:
        """Wait until at least one future has completed, and return all that have.

        A cluster with no worker only causes a warning, since a job queue may start workers later.
        """
        timeout = CLUSTER_POLL_SECONDS if self.cluster else None
        while not (completed := futures.wait(in_flight, timeout, futures.FIRST_COMPLETED).done):
            if not self._ensure_executor().nthreads():
                warnings.warn(
                    f"{self.cluster} has no worker; waiting for one", MeercallWarning, stacklevel=1
                )
        return completed

    def _has_crashed(self, future: Future[Any]) -> bool:
        """Wait for `future`, and return whether it was lost because a worker exited."""
        return future.cancelled() or isinstance(future.exception(), self._crash_error_types)

    def _submit_item[Item, T](self, function: Callable[[Item], T], item: Item) -> Future[T]:
        # The partial hides the argument, which Dask would otherwise traverse in search of tasks.
        bound_function = partial(function, item)
        if self.cluster:
            return self._ensure_executor().get_executor(pure=False).submit(bound_function)
        try:
            return self._ensure_executor().submit(bound_function)
        except BrokenExecutor:
            self._stop_executor(kill_workers=True)
            return self._ensure_executor().submit(bound_function)

    def _ensure_executor(self) -> Any:
        """Return the Dask client or the loky executor, after starting it if necessary."""
        if self._executor is None:
            self._executor = self._connect_to_cluster() if self.cluster else self._start_processes()
        return self._executor

    def _stop_executor(self, kill_workers: bool) -> None:
        if self._executor is not None and self.cluster:
            self._executor.close()
        elif self._executor is not None:
            self._executor.shutdown(kill_workers=kill_workers)
        self._executor = None

    def _start_processes(self) -> Any:
        import multiprocessing

        import loky

        self._crash_error_types = (BrokenExecutor, loky.process_executor.ShutdownExecutorError)
        # Nothing is sent through this pipe. Its end of file tells a worker that the parent exited.
        pipe_reader, self._pipe_writer = multiprocessing.Pipe(duplex=False)
        # A forked worker has its libraries loaded already, which saves most of a short job's time.
        use_fork = _can_fork()
        return loky.ProcessPoolExecutor(
            self.size,
            context=multiprocessing.get_context("fork") if use_fork else None,
            initializer=_initialise_worker,
            initargs=(pipe_reader, self._pipe_writer if use_fork else None),
            env=SINGLE_THREAD_ENVIRONMENT | NO_LEAK_CHECK_ENVIRONMENT,
        )

    def _connect_to_cluster(self) -> Any:
        with require_extra("cluster"):
            from distributed import Client, KilledWorker
        self._crash_error_types = (KilledWorker, CancelledError)
        try:
            return Client(self.cluster, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise MeercallError(
                f"cannot connect to a Dask scheduler at {self.cluster}: {error}"
            ) from None


def _can_fork() -> bool:
    """Return whether forking is safe.

    It needs Linux, a single thread (native libraries' threads count) and no GPU driver, which
    torch may have loaded.
    """
    is_single_threaded = sys.platform == "linux" and len(glob.glob("/proc/self/task/*")) == 1
    return is_single_threaded and "torch" not in sys.modules


def _initialise_worker(pipe_reader: Any, inherited_pipe_writer: Any) -> None:
    """Configure a worker to ignore Ctrl-C, and to exit with its parent even if that is killed.

    Args:
        pipe_reader: Reaches end of file when the parent exits.
        inherited_pipe_writer: A forked worker's copy of the other end, which would keep the pipe
            open. None in a spawned worker.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    configure_process()
    if inherited_pipe_writer:
        inherited_pipe_writer.close()

    def exit_with_parent() -> None:
        with contextlib.suppress(EOFError, OSError):
            pipe_reader.recv()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
