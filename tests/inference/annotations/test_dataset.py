import json
import shutil

import h5py
import numpy as np
import pytest

from helpers import list_call_tuples, load_dataset, run_cli, write_noise, write_wav
from meercall.annotations.inspection import inspect_dataset
from meercall.annotations.options import LabelCoverage

RAVEN_HEADER = (
    "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)"
)
AUDITION_HEADER = "Name\tStart\tDuration\tTime Format\tType\tDescription\n"
EQUIVALENT_ANNOTATION_FILES = {
    "rec 1.Table.1.selections.txt": f"{RAVEN_HEADER}\tWhat\tNotes\n"
    "1\tWaveform 1\t1\t0\t1.5\t0\t9\tcc\n"
    "1\tSpectrogram 1\t1\t0\t1.5\t0\t9\tcc\n2\tSpectrogram 1\t1\t4\t4.5\t0\t9\tsn\tfaint\n",
    "all.selections.txt": f"{RAVEN_HEADER}\tBegin Path\tFile Offset (s)\tCall\n"
    "1\tS\t1\t600\t601.5\t0\t9\tD:\\x\\rec 1.WAV\t0\tcc\n"
    "2\tS\t1\t604\t604.5\t0\t9\tD:\\x\\rec 1.WAV\t4\tsn\n",
    "rec 1_label.txt": "0\t1.5\tcc\n\\\t100\t900\n4,0\t4,5\tsn\n",
    "rec 1_markers.csv": f"{AUDITION_HEADER}cc\t0:00.000\t0:01.500\tdecimal\tCue\t\n"
    "sn\t32000\t4000\t8000 Hz\tCue\t\n",
    "koe.csv": '"start_time_ms","end_time_ms","song","label"\n'
    '"","1500","rec 1","cc"\n"4000","4500","rec 1","sn"\n',
    "dcase.csv": "Audiofilename,Starttime,Endtime,cc,sn\n"
    "rec 1.wav,0,1.5,POS,NEG\nrec 1.wav,4,4.5,UNK,POS\n",
    "table.csv": "file,start_s,end_s,label\nrec 1.WAV,0,1.5,cc\nrec 1.WAV,4,4.5,sn\n",
}


def write_audition_markers(directory, *markers):
    write_noise(directory / "rec.wav", 20)
    body = "".join(
        f"{name}\t0:{start_s:06.3f}\t0:{duration_s:06.3f}\tdecimal\tCue\t\n"
        for name, start_s, duration_s in markers
    )
    (directory / "rec_labels.csv").write_text(AUDITION_HEADER + body, "latin-1")
    return directory


@pytest.mark.parametrize("name", EQUIVALENT_ANNOTATION_FILES)
def test_each_format_is_recognised_and_paired(tmp_path, name):
    audio_path = write_noise(tmp_path / "rec 1.WAV")
    write_noise(tmp_path / "rec.wav")
    (tmp_path / name).write_text(EQUIVALENT_ANNOTATION_FILES[name])
    (tmp_path / "README.txt").write_text("Recorded in May.")
    (tmp_path / "._rec 1.WAV").write_bytes(b"not audio")
    dataset = load_dataset(tmp_path)
    assert list_call_tuples(dataset) == [(0, 1.5, "cc"), (4, 4.5, "sn")]
    assert dataset.labelled_intervals == {str(audio_path): [(0, 4.5)]}
    assert sorted(row.reason for row in dataset.skipped_rows) == [
        "audio with no labels",
        "not an annotation file",
    ]


def test_meerkat_hdf5_label_files_are_read(tmp_path):
    calls_by_name = {"x": [(1, 2, "cc"), (3, 4, "beep")], "y": []}
    for name, calls in calls_by_name.items():
        write_noise(tmp_path / f"wav/08000Hz/{name}.wav")
        (tmp_path / "lbl/08000Hz").mkdir(parents=True, exist_ok=True)
        with h5py.File(tmp_path / f"lbl/08000Hz/{name}.h5", "w") as h5_file:
            for index, column in enumerate(("start_time_lbl", "end_time_lbl", "lbl")):
                h5_file[column] = [call[index] for call in calls]
    dataset = load_dataset(tmp_path)
    assert list_call_tuples(dataset) == [(1, 2, "cc")]
    assert list(dataset.labelled_intervals.values()) == [[(1, 4)]]


def test_invalid_files_are_reported_and_valid_files_are_read(tmp_path):
    for name in "abc":
        write_noise(tmp_path / f"{name}.wav")
    (tmp_path / "a.txt").write_text("1\t2\tcc\n")
    (tmp_path / "b.Table.1.selections.txt").write_text(
        f"{RAVEN_HEADER}\tSpecies\tSound\n1\tS\t1\t1\t2\t0\t9\tm\tcc\n"
    )
    (tmp_path / "c.txt").write_text("1\t200\tcc\n")
    (tmp_path / "a_2.txt").write_text("1\t2\tcc\n")
    stdout = run_cli("inspect", tmp_path, expected_status=1).stdout
    for expected in (
        "1 calls",
        "'species' or 'sound'",
        "past the end",
        "a_2.txt: has no audio",
    ):
        assert expected in stdout
    assert len(load_dataset(tmp_path, label_column="Sound").calls) == 2


def test_recordings_with_the_same_name_pair_with_the_nearest_labels(tmp_path):
    for site in ("north", "south"):
        write_noise(tmp_path / f"audio/{site}/rec.wav")
        (tmp_path / "labels" / site).mkdir(parents=True)
        (tmp_path / "labels" / site / "rec.txt").write_text(f"1\t2\t{site}\n")
    calls = load_dataset(tmp_path).calls
    assert [call.label in call.file.split("audio")[-1] for call in calls] == [True, True]


def test_audio_and_labels_in_separate_directories_are_paired(tmp_path):
    write_noise(tmp_path / "audio/site/rec.wav")
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/rec.txt").write_text("Site A\n0.5\tn/a\tsn\n1\t2\tcc\n")
    dataset = load_dataset(tmp_path / "audio", tmp_path / "labels")
    assert list_call_tuples(dataset) == [(1, 2, "cc")]
    assert [row.detail for row in dataset.skipped_rows] == [
        "end is 'n/a', not a time of 0 s or more"
    ]


def test_span_markers_and_unsure_calls_bound_the_background(tmp_path):
    directory = write_audition_markers(
        tmp_path,
        ("START", 1, 0),
        ("Marque 12", 2, 0.5),
        ("cc?", 4, 1),
        ("skipon", 7, 0),
        ("skipoff", 9, 0),
        ("synch 1:02:03", 10, 1),
        ("sn", 12, 0),
        ("end", 15, 0),
    )
    dataset = load_dataset(directory, label_map="meerkat")
    assert list_call_tuples(dataset) == [(2, 2.5, "cc")]
    assert list(dataset.labelled_intervals.values()) == [[(1, 4), (5, 7), (9, 11.7), (12.3, 15)]]


@pytest.mark.parametrize(
    ("coverage", "expected"),
    [
        (LabelCoverage.SPAN, [(2, 6)]),
        (LabelCoverage.WHOLE, [(0, 20)]),
        (LabelCoverage.PARTIAL, [(2, 3), (5, 6)]),
    ],
)
def test_coverage_option_sets_labelled_intervals(tmp_path, coverage, expected):
    dataset = load_dataset(
        write_audition_markers(tmp_path, ("cc", 2, 1), ("sn", 5, 1)), coverage=coverage
    )
    assert list(dataset.labelled_intervals.values()) == [expected]


def test_custom_label_map_merges_and_drops_classes(tmp_path):
    directory = write_audition_markers(
        tmp_path / "data", ("bark", 1, 1), ("yap", 3, 1), ("odd", 5, 1), ("cc", 7, 1)
    )
    map_path = tmp_path / "map.csv"
    map_path.write_text(run_cli("label-map").stdout + "yap,bark\nodd,\n")
    calls = load_dataset(directory, label_map=str(map_path)).calls
    assert [call.label for call in calls] == ["bark", "bark", "cc"]


def test_inspect_reports_class_directories_duplicates_and_single_source_classes(tmp_path):
    for name in ("cc/M1_a.wav", "cc/deep/F2_b.wav", "sn/M1_c.wav", "sn/M1_dd.wav"):
        write_noise(tmp_path / name, 0.25)
    shutil.copy(tmp_path / "cc/M1_a.wav", tmp_path / "cc/F2_copy.wav")
    write_wav(tmp_path / "sn/M1_silent.wav", np.zeros(100))
    summary = json.loads(
        run_cli(
            "inspect", tmp_path, "--json", "--individual", r"^([MF]\d)_", expected_status=1
        ).stdout
    )
    assert summary["events"] == 5
    assert summary["classes"] == {"cc": 3, "sn": 2}
    assert summary["call_seconds"] == 1.25
    assert summary["individuals"] == {"F2": 2, "M1": 3}
    assert summary["single_source_classes"] == {"sn": "individual M1"}
    assert [len(copies) for copies in summary["duplicates"]] == [2]
    assert ["silent" in row["detail"] for row in summary["left_out"]] == [True]


def test_set_b_layout_is_read(tmp_path):
    for name in ("r1___1_00_000.wav", "r2___2_00_000.wav"):
        write_noise(tmp_path / "audio" / name, 0.2)
    (tmp_path / "data").mkdir()
    lines = (
        "filename;label;indv;ori_label\nr1___1_00_000.wav;cc;A;CC\nr2___2_00_000.wav;unknown;B;x\n"
    )
    (tmp_path / "data/info_file.csv").write_text(lines)
    for path in (tmp_path, tmp_path / "data/info_file.csv"):
        _, summary = inspect_dataset(load_dataset(path))
        assert summary["classes"] == {"cc": 1}
        assert summary["individuals"] == {"A": 1}
        assert summary["recordings"] == {"r1": 1}


def test_model_results_in_a_directory_are_not_read_as_labels(tmp_path):
    write_audition_markers(tmp_path, ("cc", 1, 1))
    (tmp_path / "detections.csv").write_text(
        "file,start_s,end_s,label,status,detail,model\nrec.wav,5,6,sn,ok,,m\n"
    )
    assert list_call_tuples(load_dataset(tmp_path)) == [(1, 2, "cc")]


def test_real_annotation_files_are_read(shared_data_directory, tmp_path):
    outcomes = {}
    for path in shared_data_directory.glob("formats/[ra]*/*.[tc][xs][tv]"):
        directory = tmp_path / path.name
        write_wav(directory / f"{path.name.split('.')[0]}.flac", np.zeros(700_000), 1000)
        shutil.copy(path, directory)
        dataset = load_dataset(directory)
        lines = [line for line in path.read_text().splitlines() if line[0].isdigit()]
        assert not any(row.is_error for row in dataset.skipped_rows)
        assert len(dataset.calls) == sum(bool(line.split("\t")[:8][-1]) for line in lines)
        outcomes[path.name] = list_call_tuples(dataset)[:1], len(dataset.skipped_rows)
    assert len(outcomes) == 10
    assert outcomes["spinetail.txt"] == ([(0.101385, 0.36752, "SP")], 0)
    assert outcomes["Recording_1_Segment_02.Table.1.selections.txt"] == (
        [(154.387792767, 154.911598217, "EATO")],
        0,
    )
    assert outcomes["example_markers.csv"] == ([], 2)
