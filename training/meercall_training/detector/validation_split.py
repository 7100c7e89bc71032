"""Hold out the validation audio, on which the detector is tuned and evaluated."""

import math
from typing import NamedTuple

import numpy as np

from meercall.annotations.dataset import Dataset, subtract_labelled_intervals
from meercall.intervals import subtract_intervals
from meercall.span import Span
from meercall_training.data.context import StudyContext
from meercall_training.data.leakage import exclude_held_out_intervals, find_shared_intervals


class DetectorValidationSplit(NamedTuple):
    """Two datasets with disjoint labelled intervals.

    Attributes:
        description: What the validation audio is. It is stored as the metrics' `measured_on`.
    """

    training_dataset: Dataset
    validation_dataset: Dataset
    description: str


def split_validation_audio(context: StudyContext, dataset: Dataset) -> DetectorValidationSplit:
    """Hold out randomly chosen groups of recordings or, with a single group, the last calls."""
    fraction = context.configs.detector.tuning.validation_fraction
    origins = dataset.origins
    group_by_recording = {
        origins.get_source_recording(call): group
        for call, group in zip(context.corpus.calls, context.grouping.groups, strict=True)
    }
    group_by_file = {}
    for file in dataset.labelled_intervals:
        # A recording without calls forms a separate group.
        recording = origins.get_source_recording(Span(file))
        group_by_file[file] = str(group_by_recording.get(recording, recording))
    rng = np.random.default_rng(context.settings.seed)
    groups = rng.permutation(sorted(set(group_by_file.values())))
    if len(groups) > 1:
        validation_groups = set(groups[: math.ceil(fraction * len(groups))])
        spans = [Span(file) for file, group in group_by_file.items() if group in validation_groups]
        description = "held-out recordings"
    else:
        spans = _select_final_spans(dataset, fraction)
        description = "the last part of the labelled audio"
    validation_intervals = find_shared_intervals(spans, origins)
    training_intervals = {
        file: subtract_intervals(intervals, validation_intervals.get(file, ()))
        for file, intervals in dataset.labelled_intervals.items()
    }
    return DetectorValidationSplit(
        training_dataset=exclude_held_out_intervals(dataset, validation_intervals),
        validation_dataset=subtract_labelled_intervals(dataset, training_intervals),
        description=description,
    )


def _select_final_spans(dataset: Dataset, fraction: float) -> list[Span]:
    """Return the spans that hold the last `fraction` of the calls, in order of file and time.

    The first span starts halfway between two calls.
    """
    calls = sorted((call.file, call.interval) for call in dataset.calls if call.start_s is not None)
    split_index = int((1 - fraction) * len(calls))
    split_file, (onset_s, _) = calls[split_index]
    earlier_offsets_s = (
        end_s for file, (_, end_s) in calls[:split_index] if file == split_file and end_s <= onset_s
    )
    split_s = (max(earlier_offsets_s, default=0) + onset_s) / 2
    first_span = Span(split_file, None, split_s, dataset.files[split_file].duration_seconds)
    return [first_span, *(Span(file) for file in dataset.labelled_intervals if file > split_file)]
