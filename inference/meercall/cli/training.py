"""The command train, and the summary that it prints."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from meercall import limits
from meercall.api.options import (
    DEFAULT_FOLD_COUNT,
    DEFAULT_MODEL_NAME,
    DEFAULT_MODEL_PATH,
    DEFAULT_MODELS_DIRECTORY,
    DEFAULT_STORE_DIRECTORY,
    DeviceName,
    ProtocolName,
)
from meercall.cli import options as opt
from meercall.cli.messages import format_table, format_value, handle_interrupt, print_message
from meercall.errors import format_install_command

if TYPE_CHECKING:
    from meercall.api.study import StudyResult

app = typer.Typer()
MAX_PRINTED_SUSPECT_COUNT = 5


@app.command("train", epilog="Example: meercall train calls/ --features melnet,compare")
def run_train(
    data: Annotated[
        list[str] | None,
        typer.Argument(help="Labelled data and corrections tables. Default: generated demo calls."),
    ] = None,
    features: Annotated[
        str,
        Option(
            metavar="A,B",
            help="The feature sets (methods) to compare, such as melnet,compare. "
            "'paper' selects all those of the paper.",
        ),
    ] = "",
    protocol: Annotated[
        ProtocolName,
        Option(
            help="How to split the calls into folds: by individual or recording (grouped), "
            "or at random as in the paper (paper)."
        ),
    ] = "grouped",
    group: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="Calls with the same value in this column stay in one fold. "
            "Default: individual, or else recording.",
        ),
    ] = None,
    folds: Annotated[
        int,
        Option(
            min=limits.MIN_FOLD_COUNT,
            metavar="N",
            help="The maximum number of cross-validation folds.",
        ),
    ] = DEFAULT_FOLD_COUNT,
    test: Annotated[
        str | None,
        Option(
            metavar="DATA",
            help="Measure accuracy on this labelled test set, which is not trained on.",
        ),
    ] = None,
    attribute: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Also learn to predict this column, such as focal."),
    ] = None,
    no_detector: Annotated[
        bool, Option("--no-detector", help="Train only the classifiers.")
    ] = False,
    sample_rate: Annotated[
        int | None,
        Option(
            min=limits.MIN_MODEL_SAMPLE_RATE_HZ,
            max=limits.MAX_SAMPLE_RATE_HZ,
            metavar="HZ",
            help="The model's sample rate. Default: chosen from the calls' frequencies.",
        ),
    ] = None,
    effort: Annotated[
        float,
        Option(
            min=limits.MIN_TRAINING_EFFORT,
            max=limits.MAX_TRAINING_EFFORT,
            metavar="X",
            help="Training effort: a multiplier of the networks' training time. "
            "It is not related to recording effort.",
        ),
    ] = 1.0,
    seed: Annotated[
        int,
        Option(
            min=0,
            max=limits.MAX_SEED,
            metavar="N",
            help="The random seed. The same seed gives the same results.",
        ),
    ] = 0,
    device: Annotated[
        DeviceName,
        Option(
            help="Train networks on the CPU or on a GPU (cuda). auto uses a GPU if there is one."
        ),
    ] = "auto",
    models: opt.ModelsOption = DEFAULT_MODELS_DIRECTORY,
    store: opt.StoreOption = DEFAULT_STORE_DIRECTORY,
    name: opt.NameOption = DEFAULT_MODEL_NAME,
    channel: opt.ChannelOption = None,
    label_column: opt.LabelColumnOption = None,
    label_map: opt.LabelMapOption = None,
    individual: opt.IndividualOption = None,
    labelled: opt.LabelledOption = "span",
    case_sensitive: opt.CaseSensitiveOption = False,
    jobs: opt.JobsOption = None,
    cluster: opt.ClusterOption = None,
) -> None:
    """Train and compare classifiers, log them to MLflow, and export the best."""
    with handle_interrupt(is_resumable=True):
        from meercall.api.study import run_study

        study = run_study(
            data or None,
            features=features,
            protocol=protocol,
            group=group,
            folds=folds,
            test=test,
            attribute=attribute,
            no_detector=no_detector,
            sample_rate=sample_rate,
            effort=effort,
            seed=seed,
            device=device,
            models=models,
            store=store,
            name=name,
            channel=channel,
            label_column=label_column,
            label_map=label_map,
            individual=individual,
            labelled=labelled,
            case_sensitive=case_sensitive,
            jobs=jobs,
            cluster=cluster,
        )
    print("\n".join(_format_leaderboard(study)), flush=True)
    print_message("\n".join(_format_next_steps(study, models, store, name)))
    is_diverted = any(conflict.alternative_path for conflict in study.conflicts)
    has_failed_method = any(row["status"] == "failed" for row in study.leaderboard)
    if is_diverted or has_failed_method or study.detector_error:
        raise typer.Exit(1)


def _format_leaderboard(study: StudyResult) -> Iterator[str]:
    header = ("features", "uar", "uar_low", "uar_high", "ms_per_clip", "status")
    yield f"\nLeaderboard for {study.data_name}, {study.protocol} protocol"
    yield format_table([header, *([row[name] for name in header] for row in study.leaderboard)])
    if detector := study.detector_metrics:
        yield f"detector: F1 {format_value(detector['f1'])} on {detector['measured_on']}"
    if study.detector_error:
        yield f"detector: failed: {study.detector_error}"
    for name, metrics in study.attribute_metrics.items():
        yield f"{name}: UAR {format_value(metrics['uar'])} in the folds of the training data"
    yield f"\n{study.selection_reason}"


def _format_next_steps(study: StudyResult, models: Path, store: Path, name: str) -> Iterator[str]:
    bundle_path = study.bundle_path
    model_options = _format_option("--model", bundle_path, DEFAULT_MODEL_PATH)
    registry_options = (
        *_format_option("--store", store, DEFAULT_STORE_DIRECTORY),
        *_format_option("--name", name, DEFAULT_MODEL_NAME),
    )
    yield from map(str, study.conflicts)
    if study.not_champion_reason:
        yield f"The winner, in {bundle_path}, is not the champion: {study.not_champion_reason}."
    else:
        yield f"The winner is now the champion (version {study.version}), in {bundle_path}."
    if extra := study.required_extra:
        yield f"To score with it, a field laptop needs: {format_install_command(extra)}"
    if previous_version := study.previous_champion_version:
        models_options = _format_option("--models", models, DEFAULT_MODELS_DIRECTORY)
        command = _format_command(
            "models", "promote", previous_version, *registry_options, *models_options
        )
        yield f"To restore the previous champion: {command}"
    if study.suspect_labels:
        yield "\nThese labels may be wrong, because cross-validation predicts another class:"
    for row in study.suspect_labels[:MAX_PRINTED_SUSPECT_COUNT]:
        time = "" if row["start_s"] is None else f" at {row['start_s']:.3f} s"
        yield f"  {row['file']}{time}: labelled {row['label']}, predicted {row['predicted']}"
    subcommand = "score" if len(study.classes) > 1 else "detect"
    audio_path = study.demo_clips_path or "DIRECTORY"
    yield f"\nThe report is {study.report_path}. Next, you can run:"
    yield "  " + _format_command(subcommand, audio_path, *model_options, "--out", "scores.csv")
    yield "  " + _format_command("review", "scores.csv", *model_options)
    yield "  " + _format_command("ui", *registry_options)


def _format_option(option: str, value: object, default: object) -> tuple[object, ...]:
    """Return the option and its value, or nothing if the value is the default."""
    return () if value == default else (option, value)


def _format_command(*arguments: object) -> str:
    """Return a shell command. It names this program by its path if that is not on the PATH."""
    is_on_path = shutil.which("meercall") or sys.argv[0].endswith(".py")
    return shlex.join(["meercall" if is_on_path else sys.argv[0], *map(str, arguments)])
