import pytest

from helpers import write_recordings
from meercall.intervals import subtract_intervals
from meercall_training.data.context import create_study_context
from meercall_training.detector.validation_split import split_validation_audio
from meercall_training.settings import StudySettings


@pytest.mark.parametrize(
    ("recording_count", "description"), [(1, "the last part"), (4, "held-out recordings")]
)
def test_a_quarter_of_the_calls_is_held_out_from_training(tmp_path, recording_count, description):
    table_path = write_recordings(tmp_path, recording_count=recording_count, seed=0)
    context = create_study_context(StudySettings((str(table_path),)))
    split = split_validation_audio(context, context.corpus.dataset)
    assert description in split.description
    training_fraction = len(split.training_dataset.calls) / len(context.corpus.calls)
    assert training_fraction == pytest.approx(0.75, abs=0.05)
    ((file, intervals),) = split.validation_dataset.labelled_intervals.items()
    assert not subtract_intervals(intervals, split.training_dataset.held_out_intervals[file])
