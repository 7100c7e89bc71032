from pathlib import Path

import numpy as np
import pytest
import soundfile

from helpers import SAMPLE_RATE, read_csv_rows, write_recordings, write_wav
from meercall.annotations.options import ReadOptions
from meercall.errors import MeercallError
from meercall.storage.table_writer import write_table
from meercall_training.data.context import create_study_context
from meercall_training.settings import StudySettings


def create_context(directory, *paths, **settings):
    data_paths = tuple(str(directory / path) for path in paths)
    return create_study_context(StudySettings(data_paths, **settings))


def write_clip_table(directory, audio_ids, labels="aaaa", **columns):
    """Write clips and `t.csv`. Each string has a character per clip; equal ids give equal audio."""
    files = [f"{index}.wav" for index in range(len(audio_ids))]
    for file, audio_id in zip(files, audio_ids, strict=True):
        write_wav(directory / file, np.random.default_rng(ord(audio_id)).normal(0, 0.1, 800))
    write_table(
        directory / "t.csv",
        ["file", "label", *columns],
        zip(files, labels, *columns.values(), strict=True),
    )


@pytest.mark.parametrize(
    ("columns", "audio_ids", "expected"),
    [
        ({"individual": "AABB", "recording": "pqrs"}, "wxyz", ("individual", [0, 0, 1, 1])),
        ({"individual": "AAAA", "recording": "ppqr"}, "wxyz", ("recording", [0, 0, 1, 2])),
        ({"individual": "ABCC"}, "wwyz", ("individual", [0, 0, 1, 1])),
        ({"individual": "A BB", "recording": "ppqr"}, "wxyz", ("individual", [0, 0, 1, 1])),
        ({"individual": "ABBC", "recording": "ppqr"}, "wxyz", ("individual", [0, 0, 0, 1])),
        ({"individual": "ABAB", "recording": "ppqq"}, "wxyz", ("recording", [0, 0, 1, 1])),
        ({"individual": "ABAB", "recording": "pppp"}, "wxyz", ("individual", [0, 1, 0, 1])),
        ({"recording": "pqrs"}, "wxyz", (None, [0, 1, 2, 3])),
        ({"site": "ABCD"}, "wxyw", (None, [0, 1, 2, 0])),
    ],
)
def test_the_strictest_usable_grouping_is_chosen(tmp_path, columns, audio_ids, expected):
    write_clip_table(tmp_path, audio_ids, **columns)
    grouping = create_context(tmp_path, "t.csv").grouping
    assert (grouping.column, grouping.groups.tolist()) == expected


def test_the_group_column_ignores_case_and_must_exist(tmp_path):
    write_clip_table(tmp_path, "wxyz", site="AABB")
    assert create_context(tmp_path, "t.csv", group_column="Site").grouping.column == "site"
    with pytest.raises(MeercallError, match="no column 'burrow'"):
        create_context(tmp_path, "t.csv", group_column="burrow")


def test_groups_that_are_confounded_with_the_label_are_not_used(tmp_path):
    options = ReadOptions(label_column="individual")
    write_clip_table(tmp_path, "stuvwxyz", "a" * 8, individual="AAAABBBB", recording="ppqqrrss")
    assert create_context(tmp_path, "t.csv", read_options=options).grouping.column == "recording"
    write_clip_table(tmp_path, "wxyz", individual="AABB", recording="ppqq")
    with pytest.raises(MeercallError, match="more than one individual"):
        create_context(tmp_path, "t.csv", read_options=options)


@pytest.mark.parametrize("interval", [(), (0, 0.1), (0.01, 0.09)])
def test_a_recording_and_its_clips_are_one_group(tmp_path, interval):
    table_path = write_recordings(tmp_path / "card", recording_count=4, seed=0, duration_seconds=6)
    clip_rows = []
    for index, row in enumerate(read_csv_rows(table_path)):
        samples = soundfile.read(tmp_path / "card" / row["file"])[0]
        start = round(float(row["start_s"]) * SAMPLE_RATE)
        clip_name = f"{row['file'][:-4]}___{index}.wav"
        write_wav(tmp_path / "cut" / clip_name, 0.9 * samples[start:][:1600])
        clip_rows.append((clip_name, row["label"], *interval))
    header = ("file", "label", "start_s", "end_s")[: len(clip_rows[0])]
    write_table(tmp_path / "cut/t.csv", header, clip_rows)
    for paths in (["cut"], ["card", "cut"]):
        context = create_context(tmp_path, *paths)
        recordings = (Path(call.file).name[:4] for call in context.corpus.calls)
        assert len(set(zip(recordings, context.folds, strict=True))) == len(set(context.folds)) == 4
