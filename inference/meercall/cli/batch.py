"""The commands that process audio in batches: score, embed, detect and search."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from meercall import limits
from meercall.api.options import DEFAULT_HIT_COUNT, DEFAULT_MODEL_PATH, OutputFormat
from meercall.cli import options as opt
from meercall.cli.messages import (
    MAX_LISTED_COUNT,
    exit_on_conflicts,
    handle_interrupt,
    print_message,
    show_progress,
)

if TYPE_CHECKING:
    from meercall.api.batch import JobStatistics

app = typer.Typer()


@app.command("score", epilog="Example: meercall score clips/ --out scores.csv")
def run_score(
    paths: opt.AudioPathsArgument,
    model: opt.ModelOption = DEFAULT_MODEL_PATH,
    out: opt.OutOption = None,
    threshold: opt.ThresholdOption = None,
    channel: opt.ChannelOption = None,
    jobs: opt.JobsOption = None,
    cluster: opt.ClusterOption = None,
) -> None:
    """Classify clips, and write one row for each clip."""
    from meercall.api.scoring import score_to_file

    with handle_interrupt(is_resumable=out is not None), show_progress("clips") as on_progress:
        statistics = score_to_file(
            paths,
            model=model,
            out=out,
            threshold=opt.parse_thresholds(threshold),
            channel=channel,
            jobs=jobs,
            cluster=cluster,
            on_progress=on_progress,
        )
    _report_job(statistics, out, "clips")


@app.command("detect", epilog="Example: meercall detect card/ --format raven --out selections/")
def run_detect(
    paths: opt.AudioPathsArgument,
    model: opt.ModelOption = DEFAULT_MODEL_PATH,
    out: Annotated[
        Path | None,
        typer.Option(help="The CSV file to write. With another --format, the output directory."),
    ] = None,
    format_name: Annotated[
        OutputFormat,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="One CSV table, or an annotation file for each recording.",
        ),
    ] = "csv",
    clips: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Also save each call as a WAV file, in a directory for each class."
        ),
    ] = None,
    counts: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Also write the number of calls by class and hour, with a plot."
        ),
    ] = None,
    unfamiliar: Annotated[
        bool,
        typer.Option(
            "--unfamiliar",
            help="Also list the sounds that were rejected as unlike the training calls.",
        ),
    ] = False,
    threshold: opt.ThresholdOption = None,
    channel: opt.ChannelOption = None,
    jobs: opt.JobsOption = None,
    cluster: opt.ClusterOption = None,
) -> None:
    """Detect the calls in long recordings, and write one row for each call."""
    from meercall.api.detection import detect_to_file

    with handle_interrupt(is_resumable=out is not None), show_progress("minutes") as on_progress:
        statistics = detect_to_file(
            paths,
            model=model,
            out=out,
            format=format_name,
            clips=clips,
            counts=counts,
            unfamiliar=unfamiliar,
            threshold=opt.parse_thresholds(threshold),
            channel=channel,
            jobs=jobs,
            cluster=cluster,
            on_progress=on_progress,
        )
    _report_job(statistics, out, "blocks")


@app.command("embed", epilog="Example: meercall embed clips/ --out vectors.csv  (or vectors.npy)")
def run_embed(
    paths: opt.AudioPathsArgument,
    model: opt.ModelOption = DEFAULT_MODEL_PATH,
    out: opt.OutOption = None,
    channel: opt.ChannelOption = None,
    jobs: opt.JobsOption = None,
    cluster: opt.ClusterOption = None,
) -> None:
    """Write each clip's embedding (feature vector)."""
    from meercall.api.scoring import embed_to_file

    with handle_interrupt(is_resumable=out is not None), show_progress("clips") as on_progress:
        statistics = embed_to_file(
            paths,
            model=model,
            out=out,
            channel=channel,
            jobs=jobs,
            cluster=cluster,
            on_progress=on_progress,
        )
    _report_job(statistics, out, "clips")


@app.command(
    "search",
    cls=opt.VariadicOptionCommand,
    epilog="Example: meercall search alarm.wav --in card/ --out hits.csv",
)
def run_search(
    examples: Annotated[
        list[str], typer.Argument(help="Example calls: clips, or a table of segments.")
    ],
    paths: Annotated[
        list[str],
        typer.Option("--in", metavar="PATH...", help="The recordings or directories to search."),
    ],
    top: Annotated[
        int,
        typer.Option(
            min=1, max=limits.MAX_HIT_COUNT, metavar="N", help="The number of hits to write."
        ),
    ] = DEFAULT_HIT_COUNT,
    model: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also use this bundle's embeddings to rank the hits."),
    ] = None,
    out: opt.OutOption = None,
    channel: opt.ChannelOption = None,
    jobs: opt.JobsOption = None,
    cluster: opt.ClusterOption = None,
) -> None:
    """Find the sounds that are most similar to some examples. This needs no model."""
    from meercall.api.search import search_to_file

    with handle_interrupt(is_resumable=out is not None), show_progress("minutes") as on_progress:
        statistics = search_to_file(
            examples,
            paths,
            top=top,
            model=model,
            out=out,
            channel=channel,
            jobs=jobs,
            cluster=cluster,
            on_progress=on_progress,
        )
    _report_job(statistics, out, "blocks")


def _report_job(statistics: JobStatistics, out: Path | None, work_unit: str) -> None:
    """Print a job's errors and totals. Exit with a non-zero status after errors or conflicts."""
    for message in statistics.error_messages:
        print_message(f"error: {message}")
    for file, note in statistics.notes.items():
        print_message(f"{file}: {note}")
    for file in statistics.files_without_calls[:MAX_LISTED_COUNT]:
        print_message(f"{file}: no calls found")
    print_message(_format_totals(statistics, work_unit))
    exit_on_conflicts(statistics.conflicts, out)
    if statistics.status_counts["error"]:
        raise typer.Exit(1)


def _format_totals(statistics: JobStatistics, work_unit: str) -> str:
    status_counts = statistics.status_counts.most_common()
    text = ", ".join(f"{count} {status}" for status, count in status_counts if count) or "no calls"
    if count := statistics.recording_count:
        text += (
            f"; {count} recordings analysed, {len(statistics.files_without_calls)} with no calls"
        )
    if count := statistics.unfamiliar_count:
        text += f"; {count} unfamiliar sounds rejected (--unfamiliar lists them)"
    if count := statistics.undated_file_count:
        text += f"; {count} files have no clock time"
    if count := statistics.reused_count:
        text += f" ({count} {work_unit} from the last run)"
    return text
