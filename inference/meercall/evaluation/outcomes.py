"""The outcome of each annotation and each detection: a hit, or one of four kinds of error."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, cast

from meercall.annotations.types import Annotation
from meercall.evaluation.metrics import EvaluatedRecording, match_calls
from meercall.intervals import find_overlapping_intervals, merge_intervals
from meercall.results.types import Result

type OutcomeKind = Literal["hit", "wrong_label", "bad_boundary", "miss", "false_alarm"]


class EvaluationOutcome(NamedTuple):
    """An annotation paired with a prediction, or either one unpaired.

    Attributes:
        kind: A `bad_boundary` is a pair that overlaps with an IoU below the matching threshold.
        call: The annotation. None for a `false_alarm`.
        prediction: The detection, or the classifier's result for a clip. None for a `miss`.
    """

    kind: OutcomeKind
    call: Annotation | None
    prediction: Result | None


def assign_outcomes(recording: EvaluatedRecording) -> Iterator[EvaluationOutcome]:
    """Yield outcomes that cover each annotation and each evaluable detection exactly once.

    Hits are matched first, then wrong labels, and then any remaining pairs that overlap in time.
    """
    calls_by_id = {id(call): cast(Annotation, call) for call in recording.annotations}
    detections_by_id = {
        id(detection): cast(Result, detection)
        for detection in recording.select_evaluable_detections()
    }
    for require_same_label in (True, False):
        for call, detection in match_calls(
            [*calls_by_id.values()],
            [*detections_by_id.values()],
            require_same_label=require_same_label,
        ):
            yield EvaluationOutcome(
                "hit" if require_same_label else "wrong_label",
                calls_by_id.pop(id(call)),
                detections_by_id.pop(id(detection)),
            )

    unmatched_calls = sorted(calls_by_id.values(), key=lambda call: call.interval)
    unmatched_intervals = merge_intervals(call.interval for call in unmatched_calls)
    for prediction in detections_by_id.values():
        # A binary search of the merged intervals avoids the linear scan for most false alarms.
        may_overlap = find_overlapping_intervals(unmatched_intervals, prediction.interval)
        overlapping_calls = (
            call
            for call in (unmatched_calls if may_overlap else ())
            if find_overlapping_intervals([call.interval], prediction.interval)
        )
        if overlapping_call := next(overlapping_calls, None):
            unmatched_calls.remove(overlapping_call)
            yield EvaluationOutcome("bad_boundary", overlapping_call, prediction)
        else:
            yield EvaluationOutcome("false_alarm", None, prediction)
    yield from (EvaluationOutcome("miss", call, None) for call in unmatched_calls)
