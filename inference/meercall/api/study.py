"""The command `train`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from meercall import limits
from meercall.api.arguments import (
    PathArgument,
    PathsArgument,
    StringsArgument,
    parse_choice,
    parse_flag,
    parse_integer,
    parse_number,
    parse_optional,
    parse_path,
    parse_path_string,
    parse_paths,
    parse_string,
    parse_strings,
)
from meercall.api.conflicts import OutputConflicts, warn_about_conflicts
from meercall.api.options import (
    DEFAULT_FOLD_COUNT,
    DEFAULT_MODEL_NAME,
    DEFAULT_MODELS_DIRECTORY,
    DEFAULT_STORE_DIRECTORY,
    CoverageName,
    DeviceName,
    ProtocolName,
)
from meercall.api.read_options import parse_read_options
from meercall.errors import require_extra

if TYPE_CHECKING:
    from meercall_training.report.page import StudyOutcome
    from meercall_training.tracking.publication import PublishedStudy
    from meercall_training.validation.leaderboard import LeaderboardRow

LEADERBOARD_METRICS = ("uar", "uar_low", "uar_high", "ms_per_clip")


@dataclass(frozen=True, repr=False, kw_only=True)
class StudyResult:
    """The result of `run_study`.

    Attributes:
        leaderboard: A dictionary for each feature set, in descending order of unweighted average
            recall (UAR). The keys are the columns of `leaderboard.csv`, with unrounded values, and
            `reason`, which says why the `status` is `skipped` or `failed`.
        winner: The name of the selected feature set.
        selection_reason: Why it was selected.
        bundle_path: The directory of the winner's bundle, which `load` opens.
        report_path: The HTML report.
        version: The winner's version number in the registry.
        not_champion_reason: Why the winner did not become the champion. Empty if it did.
        previous_champion_version: The version number of the champion that it replaced, or None.
        required_extra: The extra that scoring with the winner needs. Empty for the base install.
        data_name: A short name for the training data.
        protocol: How the metrics were measured: `grouped`, `ungrouped`, `test` or `paper`.
        classes: The class names.
        detector_metrics: The detector's metrics, such as `f1`. Empty if none were measured.
        detector_error: Why training the detector failed. Empty if it did not fail.
        attribute_metrics: The metrics of each attribute, such as its `uar`.
        suspect_labels: The training calls whose labels the held-out predictions contradict most.
            Each is a dictionary with the keys `file`, `channel`, `start_s`, `end_s`, `label`,
            `predicted` and `confidence`.
        demo_clips_path: After a study of the demo data, a directory of unlabelled clips to score.
        conflicts: The existing files that were not replaced.

    Examples:
        With `study` from the example of `run_study`:

        >>> import pandas
        >>> pandas.DataFrame(study.leaderboard)[["features", "protocol", "status"]]
          features protocol status
        0  catch22  grouped     ok
    """

    leaderboard: list[dict[str, Any]]
    winner: str
    selection_reason: str
    bundle_path: Path
    report_path: Path
    version: int
    not_champion_reason: str
    previous_champion_version: int | None
    required_extra: str
    data_name: str
    protocol: str
    classes: list[str]
    detector_metrics: dict[str, Any]
    detector_error: str
    attribute_metrics: dict[str, dict[str, float]]
    suspect_labels: list[dict[str, Any]]
    demo_clips_path: Path | None
    conflicts: OutputConflicts

    def __repr__(self) -> str:
        uar = next(row["uar"] for row in self.leaderboard if row["features"] == self.winner)
        uar_text = "" if uar is None else f", UAR {uar:.3f}"
        return f"<meercall.StudyResult: {self.winner}{uar_text}, in {self.bundle_path}>"


def run_study(
    data: PathsArgument | None = None,
    *,
    features: StringsArgument | None = None,
    protocol: ProtocolName = "grouped",
    group: str | None = None,
    folds: int = DEFAULT_FOLD_COUNT,
    test: PathArgument | None = None,
    attribute: StringsArgument | None = None,
    no_detector: bool = False,
    sample_rate: int | None = None,
    effort: float = 1.0,
    seed: int = 0,
    device: DeviceName = "auto",
    models: PathArgument = DEFAULT_MODELS_DIRECTORY,
    store: PathArgument = DEFAULT_STORE_DIRECTORY,
    name: str = DEFAULT_MODEL_NAME,
    channel: int | None = None,
    label_column: str | None = None,
    label_map: PathArgument | None = None,
    individual: str | None = None,
    labelled: CoverageName = "span",
    case_sensitive: bool = False,
    jobs: int | None = None,
    cluster: str | None = None,
) -> StudyResult:
    """Train and cross-validate classifiers, log them to MLflow, and export the best.

    This is `meercall train`, and needs the `train` extra. It writes the bundles and the report to
    `models`, and the runs to `store`. A script needs no `if __name__ == "__main__"` guard. Progress
    messages go to the logger `meercall_training`, at the level INFO.

    Args:
        data: Labelled data, as for `read_annotations`, and any files of corrections. None means
            generated demo calls.
        features: The feature sets to compare, as a list or a comma-separated string. `paper`
            stands for all of the paper's. None means the default comparison.
        protocol: `grouped` keeps the calls of each group in one fold. `paper` uses random folds,
            as the paper did.
        group: The column that defines the groups. None selects it from the data.
        folds: The maximum number of cross-validation folds.
        test: Labelled data on which to measure the models, as a fixed test set.
        attribute: Further columns to predict for each call, such as `focal`.
        no_detector: Whether to skip training the detector network.
        sample_rate: The sample rate of the models, in Hz. None selects it from the calls.
        effort: A factor on the training time of the networks. It is unrelated to the recording
            effort of `summarise_rates`.
        seed: The random seed.
        device: Where the networks are trained: `auto`, `cpu` or `cuda`.
        models: The output directory for bundles and reports.
        store: MLflow's directory.
        name: The name of the registered model and of the MLflow experiment.
        channel: The channel to read, counted from 1.
        label_column: The column that holds the labels. None means the format's usual column.
        label_map: A CSV file with the columns `from` and `to`, or the preset `meerkat`.
        individual: A regular expression that extracts the animal's name from a file's path.
        labelled: The part of each recording in which every call is labelled: `span`, `whole` or
            `partial`, as for `read_annotations`.
        case_sensitive: Whether labels that differ only in case are different classes.
        jobs: The number of worker processes. None means one for each core, if memory allows.
        cluster: The address of a Dask scheduler to run on.

    Returns:
        The leaderboard, and the paths of the winner's bundle and of the report. A feature set that
        fails does not raise: its row has the status `failed`.

    Raises:
        MeercallError: The `train` extra is missing, an argument is invalid, the data is unusable,
            or no model could be trained.

    Examples:
        >>> import meercall
        >>> study = meercall.run_study(
        ...     "clips/labels.csv", features="catch22", folds=2, no_detector=True, jobs=1
        ... )
        >>> study.winner
        'catch22'
        >>> meercall.load(study.bundle_path).classes
        ['agg', 'al', 'sn']
    """
    from meercall_training.settings import StudySettings

    feature_names = ",".join(parse_strings("features", features)).split(",")
    settings = StudySettings(
        data_paths=tuple(parse_optional(parse_paths, "data", data) or ()),
        feature_set_names=tuple(filter(None, map(str.strip, feature_names))),
        protocol=parse_choice("protocol", protocol, ProtocolName),
        group_column=parse_optional(parse_string, "group", group),
        fold_count=parse_integer("folds", folds, limits.MIN_FOLD_COUNT),
        test_path=parse_optional(parse_path_string, "test", test),
        is_detector_enabled=not parse_flag("no_detector", no_detector),
        attribute_columns=tuple(parse_strings("attribute", attribute)),
        sample_rate=parse_optional(
            parse_integer,
            "sample_rate",
            sample_rate,
            limits.MIN_MODEL_SAMPLE_RATE_HZ,
            limits.MAX_SAMPLE_RATE_HZ,
        ),
        seed=parse_integer("seed", seed, 0, limits.MAX_SEED),
        training_effort=parse_number(
            "effort", effort, limits.MIN_TRAINING_EFFORT, limits.MAX_TRAINING_EFFORT
        ),
        device=parse_choice("device", device, DeviceName),
        read_options=parse_read_options(
            label_column, label_map, individual, labelled, channel, case_sensitive
        ),
        models_directory=parse_path("models", models),
        store_directory=parse_path("store", store),
        name=parse_string("name", name),
        worker_count=parse_optional(parse_integer, "jobs", jobs, 1),
        cluster_address=parse_optional(parse_string, "cluster", cluster),
    )
    with require_extra("train"):
        import meercall_training.study

    result = _build_study_result(*meercall_training.study.run_study(settings))
    warn_about_conflicts(result.conflicts)
    return result


def _build_study_result(outcome: StudyOutcome, published: PublishedStudy) -> StudyResult:
    context = outcome.context
    suspect_labels = [
        vars(call.span) | {"label": call.label, "predicted": label, "confidence": float(confidence)}
        for call, label, confidence in outcome.suspect_labels
    ]
    return StudyResult(
        leaderboard=[_build_leaderboard_row(row, context.protocol) for row in outcome.leaderboard],
        winner=outcome.winner.name,
        selection_reason=outcome.selection_reason,
        bundle_path=published.bundle_path,
        report_path=published.report_path,
        version=outcome.winner.version,
        not_champion_reason=published.not_champion_reason,
        previous_champion_version=published.previous_champion_version,
        required_extra=outcome.winner.required_extra,
        data_name=context.data_name,
        protocol=context.protocol,
        classes=list(context.corpus.classes),
        detector_metrics=outcome.detector_metrics,
        detector_error=outcome.detector_error,
        attribute_metrics=outcome.attribute_metrics,
        suspect_labels=suspect_labels,
        demo_clips_path=context.demo_clips_path,
        conflicts=published.conflicts,
    )


def _build_leaderboard_row(row: LeaderboardRow, protocol: str) -> dict[str, Any]:
    metrics = row.metrics
    return {
        "features": row.name,
        "protocol": protocol,
        **{key: float(metrics[key]) if key in metrics else None for key in LEADERBOARD_METRICS},
        "run_id": row.run_id,
        "status": row.status,
        "reason": row.reason,
    }
