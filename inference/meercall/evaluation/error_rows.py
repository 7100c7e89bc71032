"""The table of an evaluation's errors."""

from typing import Any

from meercall.evaluation.bundle_evaluation import BundleEvaluation
from meercall.results.types import RESULT_COLUMNS

ERROR_COLUMNS = (*RESULT_COLUMNS, "error", "predicted", "found_start_s", "found_end_s")


def build_error_rows(evaluation: BundleEvaluation) -> list[dict[str, Any]]:
    """Return a row of `ERROR_COLUMNS` for each outcome but a hit, ordered by file and time.

    A row has the span and the label of the labelled call, or of the detection for a false alarm.
    """
    rows: list[dict[str, Any]] = [
        {
            **vars(subject.span),
            "label": subject.label,
            "confidence": prediction.confidence if prediction else None,
            "status": prediction.status if prediction else "",
            "detail": prediction.detail if prediction else "",
            "model": evaluation.metrics["model"],
            "error": kind,
            "predicted": prediction.label if prediction else "",
            "found_start_s": prediction.start_s if prediction else None,
            "found_end_s": prediction.end_s if prediction else None,
        }
        for kind, call, prediction in evaluation.outcomes
        if kind != "hit" and (subject := call or prediction)
    ]
    return sorted(rows, key=lambda row: (row["file"], row["start_s"] or 0))
