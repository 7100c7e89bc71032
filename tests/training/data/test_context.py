from collections import Counter

import numpy as np
import pytest
import soundfile

from helpers import write_clips, write_recordings, write_wav
from meercall import MeercallError
from meercall_training.data import demo
from meercall_training.data.context import create_study_context
from meercall_training.settings import StudySettings


def test_test_calls_are_neither_training_calls_nor_background(tmp_path):
    header, *lines = write_recordings(tmp_path, recording_count=1, seed=0).read_text().splitlines()
    (tmp_path / "train.csv").write_text("\n".join([header, *lines[::2], lines[1]]))
    (tmp_path / "test.csv").write_text("\n".join([header, *lines[1::2]]))
    context = create_study_context(
        StudySettings((str(tmp_path / "train.csv"),), test_path=str(tmp_path / "test.csv"))
    )
    (labelled_intervals,) = context.corpus.dataset.labelled_intervals.values()
    assert len(context.corpus.calls) == len(lines[::2])
    assert not any(
        start_s < call.end_s and call.start_s < end_s
        for start_s, end_s in labelled_intervals
        for call in context.test_corpus.calls
    )


def test_a_singleton_class_and_differing_channels_are_reported(tmp_path):
    write_clips(tmp_path, clips_per_class=3, seed=0).unlink()
    samples = soundfile.read(tmp_path / "al/0.wav")[0]
    write_wav(tmp_path / "rare/0.wav", np.stack([samples, samples / 2], 1))
    context = create_study_context(StudySettings((str(tmp_path),)))
    (skipped_row,) = context.corpus.dataset.skipped_rows
    assert "class 'rare' has one call" in str(skipped_row)
    assert context.protocol == "ungrouped"

    noise = demo.generate_noise(len(samples), np.random.default_rng(0)) / 9
    write_wav(tmp_path / "al/0.wav", np.stack([samples, noise], 1))
    with pytest.raises(
        MeercallError, match=r"0\.wav: its channels carry different sounds.*--channel"
    ):
        create_study_context(StudySettings((str(tmp_path),)))


def test_a_correction_of_a_test_call_is_applied_to_the_test_set_only(tmp_path):
    training_path, test_path = (
        write_clips(tmp_path / name, clips_per_class=4, seed=seed) for seed, name in enumerate("ab")
    )
    duration_seconds = soundfile.info(tmp_path / "b/al/0.wav").duration
    corrections_path = tmp_path / "c.csv"
    corrections_path.write_text(
        "file,channel,start_s,end_s,label,decision,decided_at\n"
        f"b/al/0.wav,1,0,{duration_seconds},sn,relabelled,"
    )
    context = create_study_context(
        StudySettings((str(training_path), str(corrections_path)), test_path=str(test_path))
    )
    assert Counter(call.label for call in context.test_corpus.calls) == {"agg": 4, "al": 3, "sn": 5}
    assert len(context.corpus.calls) == 12
    assert "applied to the test set" in context.test_corpus.dataset.notes[0]
