"""The commands for labelled data: demo, inspect, evaluate and label-map."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from meercall.api.options import DEFAULT_MODEL_PATH, DEFAULT_PRECISION
from meercall.cli import options as opt
from meercall.cli.messages import (
    MAX_LISTED_COUNT,
    exit_on_conflicts,
    format_table,
    format_value,
    print_message,
)

if TYPE_CHECKING:
    from meercall.api.annotations import AnnotationSet

app = typer.Typer()


@app.command("demo", epilog="Example: meercall demo card")
def run_demo(
    directory: Annotated[Path, typer.Argument(help="The directory to create.")] = Path("demo-card"),
) -> None:
    """Write generated recordings with annotations, to try meercall on."""
    from meercall.api.demo import create_demo_card

    create_demo_card(directory)
    print_message(f"wrote generated recordings and Raven tables in {directory}")


@app.command("inspect", epilog="Example: meercall inspect card/ --label-map meerkat")
def run_inspect(
    data: opt.DataArgument,
    as_json: opt.JsonOption = False,
    channel: opt.ChannelOption = None,
    label_column: opt.LabelColumnOption = None,
    label_map: opt.LabelMapOption = None,
    individual: opt.IndividualOption = None,
    labelled: opt.LabelledOption = "span",
    case_sensitive: opt.CaseSensitiveOption = False,
) -> None:
    """Summarise labelled data, and list the files and rows that are skipped."""
    from meercall.api.annotations import NoCallsError, read_annotations

    try:
        annotations = read_annotations(
            data,
            channel=channel,
            label_column=label_column,
            label_map=label_map,
            individual=individual,
            labelled=labelled,
            case_sensitive=case_sensitive,
        )
    except NoCallsError as error:
        _print_inspection(error.annotations, as_json)
        raise
    _print_inspection(annotations, as_json)
    _exit_on_errors(annotations.skipped_rows)


@app.command("evaluate", epilog="Example: meercall evaluate new-labels.csv --model models/melnet")
def run_evaluate(
    data: opt.DataArgument,
    model: opt.ModelOption = DEFAULT_MODEL_PATH,
    as_json: opt.JsonOption = False,
    report: Annotated[
        Path | None,
        typer.Option(
            "--report", metavar="FILE", help="Write an HTML report with thresholds and errors."
        ),
    ] = None,
    errors: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a table of the errors, which review can open."),
    ] = None,
    precision: Annotated[
        float,
        typer.Option(
            min=0,
            max=1,
            metavar="P",
            help="The report gives the thresholds that reach this precision.",
        ),
    ] = DEFAULT_PRECISION,
    ignore_labels: Annotated[
        bool,
        typer.Option(
            "--ignore-labels", help="Measure only detection, and treat all calls as one class."
        ),
    ] = False,
    individual: opt.IndividualOption = None,
    channel: opt.ChannelOption = None,
    label_column: opt.LabelColumnOption = None,
    label_map: opt.LabelMapOption = None,
    labelled: opt.LabelledOption = "span",
    case_sensitive: opt.CaseSensitiveOption = False,
    jobs: opt.JobsOption = None,
    cluster: opt.ClusterOption = None,
) -> None:
    """Measure a model's accuracy on labelled data that it was not trained on."""
    from meercall.api.annotations import describe_skipped_rows
    from meercall.api.evaluation import evaluate_model

    result = evaluate_model(
        data,
        model=model,
        report=report,
        errors=errors,
        precision=precision,
        ignore_labels=ignore_labels,
        individual=individual,
        channel=channel,
        label_column=label_column,
        label_map=label_map,
        labelled=labelled,
        case_sensitive=case_sensitive,
        jobs=jobs,
        cluster=cluster,
    )
    metrics = result.metrics
    print(json.dumps(metrics, indent=2) if as_json else "\n".join(_format_evaluation(metrics)))
    for line in (*result.notes[:MAX_LISTED_COUNT], *describe_skipped_rows(result.skipped_rows)):
        print_message(line)
    exit_on_conflicts(result.conflicts, errors)
    _exit_on_errors(result.skipped_rows)


@app.command("label-map", epilog="Example: meercall label-map meerkat > my-labels.csv")
def show_label_map(
    preset: Annotated[str, typer.Argument(help="The name of the preset.")] = "meerkat",
) -> None:
    """Print a preset label map, which you can edit and pass to --label-map."""
    from meercall.api.annotations import read_label_map_preset

    print(read_label_map_preset(preset), end="")


def _exit_on_errors(skipped_rows: list[dict[str, Any]]) -> None:
    if error_count := sum(row["fault"] for row in skipped_rows):
        print_message(f"{error_count} files or rows could not be used")
        raise typer.Exit(1)


def _print_inspection(annotations: AnnotationSet, as_json: bool) -> None:
    summary = annotations.summary
    print(json.dumps(summary, indent=2) if as_json else "\n".join(_format_inspection(summary)))


def _format_inspection(summary: dict[str, Any]) -> Iterator[str]:
    from meercall.api.annotations import describe_skipped_rows

    yield f"{summary['events']} calls in {summary['files']} files ({', '.join(summary['formats'])})"
    yield "{call_seconds:.1f} s of calls, {background_seconds:.1f} s of background".format(
        **summary
    )
    individual_count, recording_count = len(summary["individuals"]), len(summary["recordings"])
    yield f"{individual_count} individuals, {recording_count} named recordings"
    if summary["classes"]:
        yield f"sample rates: {', '.join(summary['sample_rates'])} Hz\n"
        yield format_table([("class", "calls"), *summary["classes"].items()]) + "\n"
    for label, source in summary["single_source_classes"].items():
        yield f"class {label} comes from one source only: {source}"
    if summary["duplicates"]:
        yield f"duplicate audio: {len(summary['duplicates'])} identical sets"
        yield from (
            f"  {' = '.join(origins)}" for origins in summary["duplicates"][:MAX_LISTED_COUNT]
        )
    yield from describe_skipped_rows(summary["left_out"])
    yield from (f"note: {note}" for note in summary["notes"])


def _format_evaluation(metrics: dict[str, Any]) -> Iterator[str]:
    yield f"Model {metrics['model']}, evaluated on {metrics['calls']} labelled calls"
    if unknown_classes := ", ".join(metrics["unknown_classes"]):
        yield f"Classes that the model was not trained on, and always misses: {unknown_classes}"
    if "uar" in metrics:
        yield "\nClassification of the labelled calls"
        yield f"UAR (the mean recall of the classes): {metrics['uar']:.3f}"
        yield f"Fraction of calls with the status ok: {metrics['answered']:.3f}"
        yield f"Accuracy of those calls: {format_value(metrics['accuracy_when_answered'])}"
        yield "\n" + format_table([("class", "recall"), *metrics["recall"].items()])
    if detection := metrics.get("detection"):
        columns = ("precision", "recall", "f1", "calls")
        by_class = {**detection["classes"], "(all)": detection}
        rows = ((label, *map(values.get, columns)) for label, values in by_class.items())
        yield "\nDetection (a match has IoU of at least 0.5 and the same label)"
        yield f"F1: {detection['f1']:.3f}"
        yield f"Median onset error: {format_value(detection['onset_error_ms'])} ms"
        yield f"False alarms per hour: {format_value(detection['false_alarms_per_hour'])}\n"
        yield format_table([("class", *columns), *rows])
