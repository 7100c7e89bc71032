"""The outcome of a study, and its rendering as `report.html` with plots and tables."""

import base64
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from meercall.annotations.inspection import find_single_source_classes
from meercall.annotations.types import Annotation
from meercall.evaluation.metrics import compute_uar
from meercall.span import SAME_CALL_IOU_THRESHOLD
from meercall.storage.table_writer import encode_csv_rows
from meercall_training.data.context import StudyContext
from meercall_training.report import paper, plots
from meercall_training.report.calibration_summary import summarise_calibration
from meercall_training.validation.leaderboard import (
    LEADERBOARD_COLUMNS,
    LeaderboardRow,
    is_better_than_chance,
)

MIN_CALLS_PER_CLASS = 10  # the report warns about a class with fewer training or evaluation calls
MAX_SUSPECT_LABEL_COUNT = 30
MAX_CONFUSED_PAIR_COUNT = 10
SUSPECT_PROBABILITY_THRESHOLD = 0.25  # a label is suspect only below this held-out probability


@dataclass(frozen=True)
class StudyOutcome:
    """Everything that a study measured.

    Attributes:
        context: The study's data and folds.
        leaderboard: All rows, in descending order of UAR.
        winner: The selected row.
        selection_reason: Why it was selected, as sentences for the user.
        baseline_uars: The result of `compute_baseline_uars`. Empty for a one-class study.
        detector_metrics: Empty if the detector was not trained or not measured.
        detector_error: Why training the detector failed. Empty if it did not fail.
        attribute_metrics: The metrics of each attribute, by name.
    """

    context: StudyContext
    leaderboard: list[LeaderboardRow]
    winner: LeaderboardRow
    selection_reason: str
    baseline_uars: dict[str, float]
    detector_metrics: dict[str, Any]
    detector_error: str
    attribute_metrics: dict[str, dict[str, float]]

    @property
    def scored_rows(self) -> list[LeaderboardRow]:
        """The rows that have a UAR. A one-class study has none."""
        return [row for row in self.leaderboard if "uar" in row.metrics]

    @property
    def is_winner_above_chance(self) -> bool:
        return is_better_than_chance(self.winner, self.context.labels, self.context.grouping.groups)

    @property
    def suspect_labels(self) -> list[tuple[Annotation, str, float]]:
        """The training calls whose labels the winner's held-out predictions contradict most.

        Each is a tuple of the call, the predicted class and that class's probability.
        """
        corpus, probabilities = self.context.corpus, self.winner.validation_probabilities
        if not len(probabilities):
            return []
        label_probabilities = probabilities[range(len(probabilities)), self.context.labels]
        margins = probabilities.max(axis=1) - label_probabilities
        # A probability of exactly 0 means that the fold had no training calls of that class.
        is_low = (label_probabilities > 0) & (label_probabilities < SUSPECT_PROBABILITY_THRESHOLD)
        indices = np.flatnonzero((margins > 0) & is_low)
        indices = indices[np.argsort(-margins[indices], kind="stable")]
        return [
            (corpus.calls[i], corpus.classes[probabilities[i].argmax()], probabilities[i].max())
            for i in indices[:MAX_SUSPECT_LABEL_COUNT]
        ]


def render_report_files(outcome: StudyOutcome) -> dict[str, bytes]:
    """Return `report.html`, `leaderboard.csv`, the plots and the paper's tables, by file name."""
    context = outcome.context
    images = _render_plots(outcome)
    paper_tables = {}
    if context.is_paper_protocol:
        paper_tables["table5.csv"] = paper.build_table_5(outcome.leaderboard)
        paper_tables["table6.csv"] = paper.build_table_6(
            outcome.leaderboard, has_published_column=paper.is_set_b(context)
        )
    leaderboard_rows = (row.to_csv_row(context.protocol) for row in outcome.leaderboard)
    return {
        **images,
        **{name: encode_csv_rows(table) for name, table in paper_tables.items()},
        "leaderboard.csv": encode_csv_rows([LEADERBOARD_COLUMNS, *leaderboard_rows]),
        "report.html": _render_page(outcome, images, paper_tables).encode(
            errors="backslashreplace"
        ),
    }


def _render_plots(outcome: StudyOutcome) -> dict[str, bytes]:
    context, winner, rows = outcome.context, outcome.winner, outcome.scored_rows
    images = {
        f"confusion-{row.directory_name}.png": plots.plot_confusion_matrix(context, row)
        for row in rows
    }
    if rows:
        images["leaderboard.png"] = plots.plot_leaderboard(context, rows)
        images["uar-by-time.png"] = plots.plot_uar_by_time(context, rows)
        images["reliability.png"] = plots.plot_reliability(context, winner)
        images["coverage.png"] = plots.plot_accuracy_by_coverage(context, winner)
    for row in rows:
        if "frequency_response" in row.details:
            images["frequency-response.png"] = plots.plot_frequency_response(context, row)
    return images


def _render_page(
    outcome: StudyOutcome, images: dict[str, bytes], paper_tables: dict[str, paper.PaperTable]
) -> str:
    context, rows = outcome.context, outcome.scored_rows
    call_counts = Counter(call.label for call in context.evaluation_calls)
    class_names = sorted({*context.corpus.classes, *call_counts})
    calibration = None
    if rows:
        calibration = summarise_calibration(outcome.winner.probabilities, context.evaluation_labels)
    return _load_template().render(
        **vars(outcome),
        scored_rows=rows,
        is_winner_above_chance=outcome.is_winner_above_chance,
        suspect_labels=outcome.suspect_labels,
        chance_uar=1 / len(context.corpus.classes),
        calibration=calibration,
        images={name: base64.b64encode(png).decode() for name, png in images.items()},
        paper_tables=paper_tables,
        is_set_b=paper.is_set_b(context),
        set_b_call_count=paper.SET_B_CALL_COUNT,
        call_counts=sorted(call_counts.items()),
        class_numbers={name: number for number, name in enumerate(class_names, 1)},
        confused_pairs=_count_confused_pairs(outcome) if rows else [],
        small_classes=_find_small_classes(context),
        min_calls_per_class=MIN_CALLS_PER_CLASS,
        iou_threshold=SAME_CALL_IOU_THRESHOLD,
        individual_uars=list(_compute_individual_uars(outcome)),
        single_source_classes=find_single_source_classes(context.corpus.calls),
        skipped_row_counts=Counter(row.reason for row in context.corpus.dataset.skipped_rows),
        date=date.today(),
    )


def _count_confused_pairs(outcome: StudyOutcome) -> list[tuple[tuple[str, str], int]]:
    """Return the winner's most frequent errors, as ((label, predicted label), count)."""
    labels = (call.label for call in outcome.context.evaluation_calls)
    pairs = zip(labels, outcome.winner.get_predicted_labels(outcome.context), strict=True)
    errors = Counter((label, predicted) for label, predicted in pairs if label != predicted)
    return errors.most_common(MAX_CONFUSED_PAIR_COUNT)


def _find_small_classes(context: StudyContext) -> list[str]:
    """Return the classes with fewer than `MIN_CALLS_PER_CLASS` training or evaluation calls."""
    return sorted(
        {
            label
            for calls in (context.corpus.calls, context.evaluation_calls)
            for label, count in Counter(call.label for call in calls).items()
            if count < MIN_CALLS_PER_CLASS
        }
    )


def _compute_individual_uars(outcome: StudyOutcome) -> Iterator[tuple[str, int, list[float]]]:
    """Yield each individual's name, call count, and UAR under each of the scored rows."""
    context = outcome.context
    labels, individuals = np.array(
        [(call.label, call.columns.get("individual", "")) for call in context.evaluation_calls]
    ).T
    predictions = [np.array(row.get_predicted_labels(context)) for row in outcome.scored_rows]
    for name in sorted(set(individuals) - {""}):
        mask = individuals == name
        uars = [compute_uar(labels[mask], predicted[mask]) for predicted in predictions]
        yield name, mask.sum(), uars


@cache
def _load_template() -> Template:
    loader = PackageLoader("meercall_training.report")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters["decimal"] = _format_decimal
    environment.filters["percent"] = "{:.0%}".format
    environment.filters["counted"] = _format_count
    return environment.get_template("report.html")


def _format_decimal(value: float | None, digit_count: int = 3) -> str:
    return "-" if value is None else f"{value:.{digit_count}f}"


def _format_count(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
