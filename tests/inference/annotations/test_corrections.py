import numpy as np
import pytest
import soundfile

from helpers import SAMPLE_RATE, list_call_tuples, load_dataset, write_noise, write_wav


def test_corrections_override_annotations_and_add_calls(tmp_path):
    audio_path = write_noise(tmp_path / "r.wav", 20)
    (tmp_path / "t.csv").write_text(
        "file,start_s,end_s,label,individual\nr.wav,1,2,a,M\nr.wav,3,4,a,M\nr.wav,5,6,a,M\n"
    )
    (tmp_path / "c.csv").write_text(
        "file,start_s,end_s,label,decision,decided_at\n"
        "r.wav,1.1,2.1,b,relabelled,\nr.wav,3,4,,not_a_call,\nr.wav,15,16,a,accepted,\n"
    )
    dataset = load_dataset(tmp_path / "c.csv", tmp_path / "t.csv")
    assert list_call_tuples(dataset) == [(1.1, 2.1, "b"), (5, 6, "a"), (15, 16, "a")]
    assert {call.columns["individual"] for call in dataset.calls} == {"M"}
    assert dataset.labelled_intervals == {str(audio_path): [(1, 6), (15, 16)]}


def load_corrected_dataset(directory, annotation_rows, *correction_tables):
    (directory / "t.csv").write_text(f"file,channel,start_s,end_s,label\n{annotation_rows}")
    paths = [directory / f"c{index}.csv" for index in range(len(correction_tables))]
    for path, text in zip(paths, correction_tables, strict=True):
        path.write_text(f"file,channel,start_s,end_s,label,decision,decided_at\n{text}")
    return load_dataset(directory / "t.csv", *paths)


@pytest.mark.parametrize("start_s", [1, 1.01])
def test_latest_correction_applies_regardless_of_row_order(tmp_path, start_s):
    write_noise(tmp_path / "r.wav")
    later = "r.wav,1,1,2,late,relabelled,2024-05-01T10:00:00+00:00\n"
    earlier = f"r.wav,1,{start_s},2,early,relabelled,2024-05-01T11:00:00+02:00\n"
    for tables in ([later + earlier], [earlier + later], [later, earlier]):
        assert list_call_tuples(load_corrected_dataset(tmp_path, "r.wav,1,1,2,a", *tables)) == [
            (1, 2, "late")
        ]


@pytest.mark.parametrize(
    ("channel", "is_same_sound", "is_call_retained"),
    [(1, False, True), (1, True, True), ("", False, True), ("", True, False), (2, False, False)],
)
def test_not_a_call_applies_only_to_its_channel(tmp_path, channel, is_same_sound, is_call_retained):
    samples = np.random.default_rng(0).normal(0, 0.1, (5 * SAMPLE_RATE, 2))
    write_wav(tmp_path / "r.wav", samples[:, [0, 0]] if is_same_sound else samples)
    dataset = load_corrected_dataset(tmp_path, f"r.wav,{channel},1,2,a", "r.wav,2,1,2,,not_a_call,")
    assert list_call_tuples(dataset) == [(1, 2, "a")] * is_call_retained


def test_correcting_a_clip_corrects_its_source_call(tmp_path):
    samples = soundfile.read(write_noise(tmp_path / "r.wav"))[0]
    write_wav(tmp_path / "clip.wav", samples[8000:16_000], 8000)
    dataset = load_corrected_dataset(
        tmp_path, "r.wav,,1,2,a\nr.wav,,3,4,a", "clip.wav,1,0,1,b,relabelled,"
    )
    assert list_call_tuples(dataset) == [(1, 2, "b"), (3, 4, "a"), (None, None, "b")]
