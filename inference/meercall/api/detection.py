"""The command `detect`. `Model.detect` returns the same values."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from meercall.api.arguments import (
    PathArgument,
    PathsArgument,
    parse_choice,
    parse_flag,
    parse_optional,
    parse_path,
    parse_paths,
)
from meercall.api.batch import JobStatistics, ProgressCallback, open_job
from meercall.api.bundles import ModelArgument, resolve_bundle
from meercall.api.options import DEFAULT_MODEL_PATH, OutputFormat
from meercall.bundle.directory import ThresholdOverride
from meercall.detection.detector import Detector
from meercall.detection.run import DetectionRun
from meercall.errors import FileError, MeercallError
from meercall.jobs.inputs import find_recordings
from meercall.results.effort import DetectionEffort
from meercall.results.table import write_results
from meercall.results.types import DETECTION_COLUMNS
from meercall.storage.provenance import Provenance

# The writers of the optional outputs are imported where they are used, to shorten start-up.
if TYPE_CHECKING:
    from meercall.jobs.batch import BatchJob
    from meercall.results.counts import HourlyCounts


def detect_to_file(
    paths: PathsArgument,
    *,
    model: ModelArgument = DEFAULT_MODEL_PATH,
    out: PathArgument | None = None,
    format: OutputFormat = "csv",
    clips: PathArgument | None = None,
    counts: PathArgument | None = None,
    unfamiliar: bool = False,
    threshold: ThresholdOverride = None,
    channel: int | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    on_progress: ProgressCallback | None = None,
) -> JobStatistics:
    """Detect the calls in recordings, and write them, in bounded memory.

    Args:
        paths: Audio files, directories, or tables that name recordings.
        model: The path of a bundle, or a loaded `Model`.
        out: The CSV file, beside which the effort file is written, or the directory for an
            annotation format. Either makes the job resumable. None means standard output.
        format: `csv`, or an annotation format, which has one file for each recording.
        clips: A directory in which to save each call as a WAV file, by class.
        counts: A CSV file for the number of calls by class and hour. A plot is written beside it.
        unfamiliar: Whether to include the events with the status `unfamiliar`.
        threshold: The minimum confidence for the status `ok`: a number, or a number by class.
        channel: The channel to read, counted from 1. None means all channels.
        jobs: The number of worker processes. None means one for each core.
        cluster: The address of a Dask scheduler to run on.
        on_progress: Called with the minutes of audio analysed since the previous call.

    Returns:
        The number of rows of each status, the errors and the output conflicts.

    Raises:
        MeercallError: An argument or the bundle is invalid, or `paths` hold no audio.
    """
    format_name = parse_choice("format", format, OutputFormat)
    clips = parse_optional(parse_path, "clips", clips)
    counts = parse_optional(parse_path, "counts", counts)
    unfamiliar = parse_flag("unfamiliar", unfamiliar)
    with open_job(parse_paths("paths", paths), out, channel, jobs, cluster, on_progress) as job:
        bundle = resolve_bundle(model).override_thresholds(threshold)
        manifest, settings = bundle.manifest, f"detect {bundle.digest}"
        annotation_directory = _get_annotation_directory(job.output_path, format_name)
        _check_counts_path(counts, job.output_path)
        recordings, inputs = job.prepare_inputs(find_recordings(job.paths, channel=job.channel))
        effort = DetectionEffort.from_bundle(bundle, job.output_path or Path("-"))
        run = DetectionRun(job, Detector(bundle), list(recordings), effort, unfamiliar)
        with ExitStack() as stack:
            if counts:
                from meercall.results.counts import HourlyCounts

                run.hourly_counts = HourlyCounts(manifest.call_classes)
            if clips:
                from meercall.results.clips import ClipExporter

                guard = stack.enter_context(job.create_guard(clips))
                run.clip_exporter = ClipExporter(guard, manifest.classes, job.channel)
            if annotation_directory is None:
                _write_table(run, settings, inputs)
            else:
                _write_annotations(run, settings, annotation_directory, format_name)
        if counts and run.hourly_counts:
            _write_counts(job, run.hourly_counts, counts, inputs)
    return job.statistics


def _write_table(run: DetectionRun, settings: str, inputs: Provenance) -> None:
    manifest = run.detector.bundle.manifest
    extra_columns = "time", *DETECTION_COLUMNS, *manifest.attribute_columns
    with run.job.open_results_table(settings, inputs, run.effort.to_json) as (out, journal):
        rows = (row for _, file_rows in run.detect_by_recording(journal) for row in file_rows)
        write_results(out, rows, manifest.classes, extra_columns)


def _write_annotations(run: DetectionRun, settings: str, directory: Path, format_name: str) -> None:
    from meercall.annotations.export import write_annotation_file

    job = run.job
    with (
        job.open_journal(directory / ".meercall", settings) as journal,
        job.create_guard(directory) as guard,
    ):
        for file, rows in run.detect_by_recording(journal):
            calls = list(rows)
            # After an error, the annotation file would cover only part of the recording.
            if all(call.status != "error" for call in calls):
                write_annotation_file(guard, file, calls, format_name, is_unreviewed=True)


def _write_counts(
    job: BatchJob, hourly_counts: HourlyCounts, path: Path, inputs: Provenance
) -> None:
    from meercall.reports.counts import render_counts_plot

    with job.create_guard(path.resolve().parent) as guard:
        table_path = hourly_counts.write(guard, path, inputs)
        guard.write(table_path.with_suffix(".svg"), render_counts_plot(hourly_counts), inputs)


def _check_counts_path(counts: Path | None, out: Path | None) -> None:
    if counts is None:
        return
    if counts.suffix.lower() == ".svg" or counts.is_dir():
        raise FileError(counts, "--counts needs a name for the table, such as counts.csv")
    if out and out.resolve() in (counts.resolve(), counts.with_suffix(".svg").resolve()):
        raise MeercallError("--counts and --out need different files")


def _get_annotation_directory(out: Path | None, format_name: str) -> Path | None:
    """Return the directory for the annotation files, or None if the output is a CSV table."""
    if format_name == "csv":
        return None
    if out is None or out.is_file() or out.suffix.lower() == ".csv":
        raise MeercallError(
            f"--format {format_name} writes one file for each recording: give --out DIRECTORY"
        )
    return out
