"""An evaluation's outcomes by class, by class pair, by signal-to-noise ratio and by individual."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from meercall.annotations.types import Annotation
from meercall.dsp.spectrogram import SpectrogramConfig
from meercall.evaluation.outcomes import EvaluationOutcome, OutcomeKind
from meercall.evaluation.snr import compute_snr_by_span

SNR_BIN_DB = 5


class GroupRecall(NamedTuple):
    """The recall of a group of labelled calls."""

    recall: float
    call_count: int


def count_outcomes_by_class(
    outcomes: Sequence[EvaluationOutcome],
) -> dict[str, Counter[OutcomeKind]]:
    """Count each kind of outcome by class, in alphabetical order of class.

    An outcome belongs to the class of its labelled call, or of its detection for a false alarm.
    """
    counts_by_class: dict[str, Counter[OutcomeKind]] = defaultdict(Counter)
    for kind, call, prediction in outcomes:
        if subject := call or prediction:
            counts_by_class[subject.label][kind] += 1
    return dict(sorted(counts_by_class.items()))


def count_confusions(outcomes: Sequence[EvaluationOutcome]) -> Counter[tuple[str, str]]:
    """Count the misclassified calls by (true label, predicted label)."""
    return Counter(
        (call.label, prediction.label)
        for kind, call, prediction in outcomes
        if kind == "wrong_label" and call and prediction
    )


def compute_recall_by_snr(
    outcomes: Sequence[EvaluationOutcome], config: SpectrogramConfig
) -> dict[int, GroupRecall]:
    """Return the recall in bins of `SNR_BIN_DB`, keyed by the lower edge of each bin in dB."""
    snr_by_span = compute_snr_by_span((call for _, call, _ in outcomes if call), config)
    bin_by_span = {
        span: SNR_BIN_DB * math.floor(snr_db / SNR_BIN_DB) for span, snr_db in snr_by_span.items()
    }
    return _compute_recall_by_group(outcomes, lambda call: bin_by_span.get(call.span))


def compute_recall_by_individual(outcomes: Sequence[EvaluationOutcome]) -> dict[str, GroupRecall]:
    """Return the recall for each value of the annotations' column `individual`."""
    return _compute_recall_by_group(outcomes, lambda call: call.columns.get("individual") or None)


def _compute_recall_by_group[Group: (str, int)](
    outcomes: Sequence[EvaluationOutcome], get_group: Callable[[Annotation], Group | None]
) -> dict[Group, GroupRecall]:
    """Return the recall of each group, in sorted order. A call whose group is None is skipped."""
    hits_by_group: dict[Group, list[bool]] = defaultdict(list)
    for kind, call, _ in outcomes:
        if call and (group := get_group(call)) is not None:
            hits_by_group[group].append(kind == "hit")
    return {
        group: GroupRecall(sum(hits) / len(hits), len(hits))
        for group, hits in sorted(hits_by_group.items())
    }
