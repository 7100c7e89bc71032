"""`predictions.csv`: each evaluation call's prediction from a model that was not trained on it."""

import os
from collections.abc import Iterator
from pathlib import Path

from meercall.storage.table_writer import encode_csv_rows
from meercall_training.data.context import StudyContext
from meercall_training.validation.leaderboard import LeaderboardRow

PREDICTION_COLUMNS = (
    "file",
    "start_s",
    "end_s",
    "label",
    "predicted",
    "fold",
    "channel",
    "confidence",
)


def build_predictions_table(
    row: LeaderboardRow, context: StudyContext, output_directory: Path
) -> bytes | None:
    """Return the content of a row's `predictions.csv`, or None if it has no predictions.

    Audio paths inside the project are relative, so that the project can be moved. They are valid
    for a table in any direct subdirectory of `output_directory`.
    """
    if not len(row.probabilities):
        return None
    table_directory = output_directory.resolve() / row.directory_name
    csv_rows = _generate_prediction_rows(row, context, table_directory)
    return encode_csv_rows([PREDICTION_COLUMNS, *csv_rows])


def _generate_prediction_rows(
    row: LeaderboardRow, context: StudyContext, table_directory: Path
) -> Iterator[list[object]]:
    project_directory = context.settings.models_directory.resolve().parent
    dataset, calls = (context.test_corpus or context.corpus).dataset, context.evaluation_calls
    folds = ["test"] * len(calls) if context.test_corpus else (context.folds + 1).tolist()
    confidences = row.probabilities.max(axis=1).round(4).tolist()
    for call, predicted_label, fold, confidence in zip(
        calls, row.get_predicted_labels(context), folds, confidences, strict=True
    ):
        is_in_project = Path(call.file).is_relative_to(project_directory)
        file = os.path.relpath(call.file, table_directory) if is_in_project else call.file
        interval = call.start_s or 0.0, call.end_s or round(dataset.get_duration_seconds(call), 6)
        yield [file, *interval, call.label, predicted_label, fold, call.channel or 1, confidence]
