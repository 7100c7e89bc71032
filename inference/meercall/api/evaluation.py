"""The command `evaluate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meercall.annotations.dataset import read_dataset, require_calls
from meercall.api.arguments import (
    PathArgument,
    PathsArgument,
    parse_flag,
    parse_number,
    parse_optional,
    parse_path,
    parse_paths,
)
from meercall.api.batch import create_workers
from meercall.api.bundles import ModelArgument, resolve_bundle
from meercall.api.conflicts import OutputConflicts, warn_about_conflicts
from meercall.api.options import DEFAULT_MODEL_PATH, DEFAULT_PRECISION, CoverageName
from meercall.api.read_options import parse_read_options
from meercall.evaluation.bundle_evaluation import evaluate_bundle
from meercall.evaluation.error_rows import ERROR_COLUMNS, build_error_rows
from meercall.storage.guard import write_guarded_file
from meercall.storage.provenance import Provenance
from meercall.storage.table_writer import encode_table


@dataclass(frozen=True, repr=False)
class EvaluationResult:
    """The result of `evaluate_model`.

    Attributes:
        uar: The unweighted average recall of the classifier on the labelled calls. None with
            `ignore_labels`, or if the model only detects.
        recall: The recall of each class. Empty if `uar` is None.
        detection: The detection metrics: `precision`, `recall`, `f1`, `calls`, `onset_error_ms`,
            `false_alarms_per_hour`, `seconds`, and the first four for each class under `classes`.
            A detection is correct if it has the label of a call and an intersection over union
            (IoU) of at least 0.5 with it. None if no recording has fully labelled time.
        errors: A dictionary for each error, with the columns of `--errors`. Its `error` is `miss`,
            `false_alarm`, `wrong_label` or `bad_boundary`.
        metrics: The object that `evaluate --json` prints.
        skipped_rows: The rows and files that gave no call, as in `AnnotationSet`.
        notes: Remarks on how the labels were read.
        errors_path: The file to which `errors` were written, or None.
        report_path: The file to which the HTML report was written, or None.
        conflicts: The existing files that were not replaced. The new file then has another name.

    Examples:
        >>> import meercall
        >>> import pandas
        >>> evaluation = meercall.evaluate_model("labels.csv")
        >>> sorted(evaluation.recall)
        ['agg', 'al', 'sn']
        >>> by_class = pandas.DataFrame(evaluation.detection["classes"]).T
        >>> list(by_class.columns)
        ['precision', 'recall', 'f1', 'calls']
        >>> errors = pandas.DataFrame(evaluation.errors)
    """

    uar: float | None
    recall: dict[str, float]
    detection: dict[str, Any] | None
    errors: list[dict[str, Any]]
    metrics: dict[str, Any]
    skipped_rows: list[dict[str, Any]]
    notes: list[str]
    errors_path: Path | None
    report_path: Path | None
    conflicts: OutputConflicts

    def __repr__(self) -> str:
        parts = [f"{self.metrics['calls']} calls"]
        if self.uar is not None:
            parts.append(f"UAR {self.uar:.3f}")
        if self.detection:
            parts.append(f"detection F1 {self.detection['f1']:.3f}")
        parts += [f"{len(self.errors)} errors", f"{len(self.skipped_rows)} skipped rows"]
        return f"<meercall.EvaluationResult: {', '.join(parts)}>"


def evaluate_model(
    data: PathsArgument,
    *,
    model: ModelArgument = DEFAULT_MODEL_PATH,
    report: PathArgument | None = None,
    errors: PathArgument | None = None,
    precision: float = DEFAULT_PRECISION,
    ignore_labels: bool = False,
    individual: str | None = None,
    channel: int | None = None,
    label_column: str | None = None,
    label_map: PathArgument | None = None,
    labelled: CoverageName = "span",
    case_sensitive: bool = False,
    jobs: int | None = None,
    cluster: str | None = None,
) -> EvaluationResult:
    """Measure a trained model against labelled data.

    This is `meercall evaluate`. It classifies each labelled call. If the data includes fully
    labelled recordings, it also runs detection on them.

    Args:
        data: Labelled data, as for `read_annotations`. Use data that the model was not trained on.
        model: The path of a bundle, or a loaded `Model`.
        report: An HTML file to write, with precision and recall by threshold.
        errors: A CSV file to write, with a row for each error. `meercall review` opens it.
        precision: The target precision, from 0 to 1, for the thresholds that the report suggests.
        ignore_labels: Whether to measure only detection, and treat all calls as one class.
        individual: A regular expression that extracts the animal's name from a file's path.
        channel: The channel to read, counted from 1.
        label_column: The column that holds the labels. None means the format's usual column.
        label_map: A CSV file with the columns `from` and `to`, or the preset `meerkat`.
        labelled: The part of each recording in which every call is labelled: `span`, `whole` or
            `partial`, as for `read_annotations`.
        case_sensitive: Whether labels that differ only in case are different classes.
        jobs: The number of worker processes. None means one for each core.
        cluster: The address of a Dask scheduler to run on.

    Returns:
        The classification metrics, the detection metrics and the errors.

    Raises:
        MeercallError: An argument or the bundle is invalid, no call is usable, or only detection
            can be measured and no recording has fully labelled time.

    Examples:
        >>> import meercall
        >>> evaluation = meercall.evaluate_model("labels.csv", model="models/champion")
        >>> evaluation
        <meercall.EvaluationResult: ... calls, UAR ..., detection F1 ..., 0 skipped rows>
        >>> meercall.evaluate_model("clips/labels.csv", report="report.html").report_path.name
        'report.html'
    """
    paths = parse_paths("data", data)
    report_path = parse_optional(parse_path, "report", report)
    errors_path = parse_optional(parse_path, "errors", errors)
    precision = parse_number("precision", precision, 0, 1)
    ignore_labels = parse_flag("ignore_labels", ignore_labels)
    options = parse_read_options(
        label_column, label_map, individual, labelled, channel, case_sensitive
    )
    with create_workers(jobs, cluster) as workers:
        bundle = resolve_bundle(model)
        dataset = read_dataset(paths, options)
        require_calls(dataset)
        evaluation = evaluate_bundle(bundle, dataset, workers, ignore_labels=ignore_labels)

    metrics, error_rows = evaluation.metrics, build_error_rows(evaluation)
    conflicts: OutputConflicts = []
    if errors_path:
        table = encode_table(ERROR_COLUMNS, error_rows)
        errors_path = write_guarded_file(errors_path, table, Provenance(paths), conflicts)
    if report_path:
        from meercall.reports.evaluation import render_evaluation_report  # jinja2 imports slowly

        page = render_evaluation_report(evaluation, bundle, paths, precision)
        report_path = write_guarded_file(report_path, page, Provenance(paths), conflicts)
    warn_about_conflicts(conflicts)
    return EvaluationResult(
        uar=metrics.get("uar"),
        recall=metrics.get("recall", {}),
        detection=metrics.get("detection"),
        errors=error_rows,
        metrics=metrics,
        skipped_rows=metrics["left_out"],
        notes=dataset.notes,
        errors_path=errors_path,
        report_path=report_path,
        conflicts=conflicts,
    )
