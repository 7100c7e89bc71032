"""The command `search`."""

import pickle
from collections.abc import Iterator
from typing import TYPE_CHECKING

from meercall import limits
from meercall.api.arguments import PathArgument, PathsArgument, parse_integer, parse_paths
from meercall.api.batch import JobStatistics, ProgressCallback, open_job
from meercall.api.bundles import ModelArgument, resolve_bundle
from meercall.api.options import DEFAULT_HIT_COUNT
from meercall.checksums import compute_checksum
from meercall.errors import warn_user
from meercall.jobs.batch import BatchJob
from meercall.jobs.inputs import Segment, find_recordings
from meercall.jobs.runner import run_job
from meercall.results.table import write_results
from meercall.results.types import DETECTION_COLUMNS, Result, SearchHit
from meercall.search.examples import read_example_calls, read_queries
from meercall.search.pipeline import SearchPipeline

if TYPE_CHECKING:
    from meercall.jobs.journal import Journal


def search_recordings(
    examples: PathsArgument,
    recordings: PathsArgument,
    *,
    top: int = DEFAULT_HIT_COUNT,
    model: ModelArgument | None = None,
    out: PathArgument | None = None,
    channel: int | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
) -> list[SearchHit]:
    """Find the sounds in recordings that are most similar to some examples.

    This is `meercall search EXAMPLES --in RECORDINGS`. It uses template matching on
    noise-normalised spectrograms, so it needs no trained model.

    Args:
        examples: Clips, directories of clips, or tables of segments. A hit gets the label that
            its examples have in a table.
        recordings: The audio files or directories to search.
        top: The maximum number of hits.
        model: The path of a bundle, or a loaded `Model`, whose embeddings help to rank the hits.
        out: A CSV file in which to save the hits too. It makes the search resumable.
        channel: The channel to search, counted from 1. None means all channels.
        jobs: The number of worker processes. None means one for each core.
        cluster: The address of a Dask scheduler to run on.

    Returns:
        The hits, most similar first. Audio that could not be read follows, as items with the
        status `error`. Such audio, and each unusable example, also causes a `MeercallWarning`.

    Raises:
        MeercallError: An argument or the bundle is invalid, no example is usable, or
            `recordings` hold no audio.

    Examples:
        >>> import meercall
        >>> hits = meercall.search_recordings("alarm.wav", "card", top=5)
        >>> len(hits)
        5
        >>> hits[0].similarity >= hits[-1].similarity
        True
    """
    with open_job(parse_paths("recordings", recordings), out, channel, jobs, cluster) as job:
        hits = _run_search(job, examples, top, model, should_write=out is not None)
    for message in job.statistics.error_messages:
        warn_user(message)
    return hits


def search_to_file(
    examples: PathsArgument,
    recordings: PathsArgument,
    *,
    top: int = DEFAULT_HIT_COUNT,
    model: ModelArgument | None = None,
    out: PathArgument | None = None,
    channel: int | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    on_progress: ProgressCallback | None = None,
) -> JobStatistics:
    """Write the hits of `search_recordings` to `out`, or to standard output if `out` is None.

    `on_progress` is called with the minutes of audio searched since the previous call.

    Returns:
        The number of rows of each status, the errors and the output conflicts.
    """
    paths = parse_paths("recordings", recordings)
    with open_job(paths, out, channel, jobs, cluster, on_progress) as job:
        _run_search(job, examples, top, model, should_write=True)
    return job.statistics


def _run_search(
    job: BatchJob,
    examples: PathsArgument,
    top: int,
    model: ModelArgument | None,
    *,
    should_write: bool,
) -> list[SearchHit]:
    example_paths = parse_paths("examples", examples)
    hit_count = parse_integer("top", top, 1, limits.MAX_HIT_COUNT)
    bundle = None if model is None else resolve_bundle(model)
    config, queries, example_errors = read_queries(read_example_calls(example_paths))
    for error in example_errors:
        job.statistics.count_result(Result(error.file, detail=f"is no example: it {error.reason}"))
    search = SearchPipeline(config, queries, hit_count, bundle, job.workers)
    settings = compute_checksum(
        pickle.dumps((config, search.matcher.template_sets, search.matcher.max_candidate_count))
    )
    recordings, inputs = job.prepare_inputs(find_recordings(job.paths, channel=job.channel))
    inputs = inputs._replace(input_paths=[*inputs.input_paths, *example_paths])
    with job.open_results_table(f"search {settings}", inputs) as (out, journal):
        hits = _find_hits(job, search, recordings, journal)
        if should_write:
            write_results(out, hits, (), ("time", *DETECTION_COLUMNS, "similarity"))
    return hits


def _find_hits(
    job: BatchJob, search: SearchPipeline, recordings: Iterator[Segment], journal: Journal | None
) -> list[SearchHit]:
    """Return the ranked hits, followed by an item for each block that could not be read."""
    errors: list[SearchHit] = []

    def generate_matches() -> Iterator[SearchHit]:
        blocks = (
            block for recording in recordings for block in search.matcher.split_recording(recording)
        )
        for block, results in run_job(search.matcher, blocks, job.workers, journal):
            job.statistics.count_block(block)
            errors.extend(SearchHit(**vars(row)) for row in results if row.status == "error")
            yield from (row for row in results if isinstance(row, SearchHit))

    hits = [*search.select_best_hits(generate_matches()), *errors]
    for hit in hits:
        job.statistics.count_result(hit)
    return hits
