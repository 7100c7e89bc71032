"""The set-up that the batch commands share: `score`, `embed`, `detect` and `search`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from meercall.api.arguments import (
    PathArgument,
    parse_integer,
    parse_optional,
    parse_path,
    parse_string,
)
from meercall.api.conflicts import warn_about_conflicts
from meercall.jobs.batch import BatchJob, JobStatistics
from meercall.jobs.workers import WorkerPool

__all__ = ["JobStatistics", "ProgressCallback", "create_workers", "open_job"]

type ProgressCallback = Callable[[float], object]


def create_workers(jobs: int | None, cluster: str | None = None) -> WorkerPool:
    """Validate `jobs` and `cluster`, and return a pool that starts on first use."""
    return WorkerPool(
        parse_optional(parse_integer, "jobs", jobs, 1),
        parse_optional(parse_string, "cluster", cluster),
    )


@contextmanager
def open_job(
    paths: list[str],
    out: PathArgument | None,
    channel: int | None,
    jobs: int | None,
    cluster: str | None,
    on_progress: ProgressCallback | None = None,
) -> Iterator[BatchJob]:
    """Validate the shared options, and yield a job whose workers stop when the block ends."""
    statistics = JobStatistics(on_progress)
    out = parse_optional(parse_path, "out", out)
    channel = parse_optional(parse_integer, "channel", channel, 1)
    with create_workers(jobs, cluster) as workers:
        yield BatchJob(paths, out, channel, workers, statistics)
    warn_about_conflicts(statistics.conflicts)
