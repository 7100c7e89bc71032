"""The commands `score` and `embed`. `Model.score` and `Model.embed` return the same values."""

from collections.abc import Iterator

from meercall.api.arguments import PathArgument, PathsArgument, parse_paths
from meercall.api.batch import JobStatistics, ProgressCallback, open_job
from meercall.api.bundles import ModelArgument, resolve_bundle
from meercall.api.options import DEFAULT_MODEL_PATH
from meercall.bundle.directory import Bundle, ThresholdOverride
from meercall.jobs.batch import BatchJob
from meercall.jobs.runner import run_job
from meercall.results.table import write_embeddings, write_results
from meercall.results.types import Result
from meercall.scoring.classifier import load_classifier
from meercall.scoring.scorer import Scorer


def score_to_file(
    paths: PathsArgument,
    *,
    model: ModelArgument = DEFAULT_MODEL_PATH,
    out: PathArgument | None = None,
    threshold: ThresholdOverride = None,
    channel: int | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    on_progress: ProgressCallback | None = None,
) -> JobStatistics:
    """Classify clips, and write a CSV row for each, in bounded memory.

    Args:
        paths: Audio files, directories, or tables of segments.
        model: The path of a bundle, or a loaded `Model`.
        out: The output file, which makes the job resumable. None means standard output.
        threshold: The minimum confidence for the status `ok`: a number, or a number by class.
        channel: The channel to read, counted from 1. None means all channels.
        jobs: The number of worker processes. None means one for each core.
        cluster: The address of a Dask scheduler to run on.
        on_progress: Called with the number of clips finished since the previous call.

    Returns:
        The number of rows of each status, the errors and the output conflicts.

    Raises:
        MeercallError: An argument or the bundle is invalid, or `paths` hold no audio.
    """
    with open_job(parse_paths("paths", paths), out, channel, jobs, cluster, on_progress) as job:
        _write_clip_results(job, resolve_bundle(model).override_thresholds(threshold), embed=False)
    return job.statistics


def embed_to_file(
    paths: PathsArgument,
    *,
    model: ModelArgument = DEFAULT_MODEL_PATH,
    out: PathArgument | None = None,
    channel: int | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    on_progress: ProgressCallback | None = None,
) -> JobStatistics:
    """Write the embedding of each clip: as a matrix if `out` ends in `.npy`, otherwise as CSV.

    The arguments, the result and the errors are those of `score_to_file`.
    """
    with open_job(parse_paths("paths", paths), out, channel, jobs, cluster, on_progress) as job:
        _write_clip_results(job, resolve_bundle(model), embed=True)
    return job.statistics


def _write_clip_results(job: BatchJob, bundle: Bundle, *, embed: bool) -> None:
    scorer, statistics = Scorer(bundle, embed), job.statistics
    segments, inputs = job.prepare_inputs(scorer.list_segments(job.paths, job.channel))
    with job.open_results_table(f"{'embed' if embed else 'score'} {bundle.digest}", inputs) as (
        out,
        journal,
    ):

        def generate_results() -> Iterator[Result]:
            for _, (result,) in run_job(scorer, segments, job.workers, journal):
                statistics.on_progress(1)
                if not (result.time or embed or result.status == "error"):
                    statistics.count_undated_file(result.file)
                yield statistics.count_result(result)

        if embed:
            write_embeddings(out, generate_results(), load_classifier(bundle).embedding_size)
        else:
            extra_columns = "time", *bundle.manifest.attribute_columns
            write_results(out, generate_results(), bundle.manifest.classes, extra_columns)
