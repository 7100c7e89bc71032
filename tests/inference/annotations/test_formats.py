import os
import struct

import crowsetta
import parselmouth
import pytest
from parselmouth.praat import call as call_praat

from helpers import list_call_tuples, load_dataset, run_cli, write_noise
from meercall.annotations.export import write_annotation_file
from meercall.results.types import DetectionResult
from meercall.storage.guard import OutputGuard

RAVEN_HEADER = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)"
EXPECTED_CALLS = [(1, 1.2, "cc"), (2, 2.2, "al")]


def build_raven_file(extra_columns, *extra_cells):
    lines = [
        f"{n}\tSpectrogram 1\t1\t{n}.0\t{n}.2\t{cells}" for n, cells in enumerate(extra_cells, 1)
    ]
    return "rec.Table.1.selections.txt", "\n".join([f"{RAVEN_HEADER}\t{extra_columns}", *lines])


def write_annotated_recording(directory, name, text):
    write_noise(directory / "bird1/rec.wav", 4)
    (directory / "bird1" / name).write_text(text)
    return directory


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("rec.wav.csv", "onset_s,label,offset_s\n1,cc,1.2\n2,al,2.2"),
        (
            "all.csv",
            "label,onset_s,offset_s,notated_path\ncc,1,1.2,D:\\x\\rec.wav\nal,2,2.2,D:\\x\\rec.wav",
        ),
        (
            "rec_annotations.csv",
            "name,start_seconds,stop_seconds,channel\nx,,,-1\ncc,1,1.2,0\nal,2,2.2,-1",
        ),
        (
            "rec.TextGrid",
            '"ooTextFile"\n"TextGrid"\n0 4 <exists> 1 ! 7\n'
            '"IntervalTier" "t" 0 4 3\n1 1.2 "cc"\n1.2 2 ""\n2 2.2 "al"',
        ),
        (
            "rec.csv",
            "Name\tStart\tDuration\tType\nTrack 01\t0\t4\tTrack\ncc\t1\t0.2\tCue\nal\t2\t0.2\tCue",
        ),
        build_raven_file("Annotation\tNotes", "cc\t", 'al\t"peep" then trill'),
        build_raven_file("Call type (final)", "cc", "al"),
        build_raven_file("channel\tAnnotation", "1\tcc", "1\tal"),
        build_raven_file("Species\tVocalization", "meerkat\tcc", "meerkat\tal"),
        build_raven_file("Call ID:\tType#:\tComments:", "c1\tcc\t", "c2\tal\tx"),
        build_raven_file("Begin File\tAnnotation", "rec.wav\tcc", "rec.wav\tal\n\t\t\ts\ts\t\t"),
    ],
)
def test_each_format_variant_gives_the_same_calls(tmp_path, name, text):
    assert (
        list_call_tuples(load_dataset(write_annotated_recording(tmp_path, name, text)))
        == EXPECTED_CALLS
    )


def test_audacity_quotes_are_literal(tmp_path):
    directory = write_annotated_recording(tmp_path, "rec.txt", '0.2\t0.4\t"\n1\t1.2\tcc\n3\t3.2\t"')
    assert [call.label for call in load_dataset(directory).calls] == ['"', "cc", '"']


def test_raven_measurement_is_not_used_as_label(tmp_path):
    directory = write_annotated_recording(
        tmp_path, *build_raven_file("Peak Time Relative\tAnnotation", "0.3\t", "0.7\t")
    )
    assert {call.label for call in load_dataset(directory).calls} == {"call"}


@pytest.mark.parametrize(
    ("name", "text", "expected_detail"),
    [
        (*build_raven_file("Quality\tNotes", "good\tcc", "poor\tal"), "'quality' or 'notes'"),
        (*build_raven_file("Species\tSound", "meerkat\tcc", "meerkat\tal"), "'species' or 'sound'"),
        ("rec.csv", "what,from,to\ncc,1,2", "has no header"),
        ("rec.eaf", "<ANNOTATION_DOCUMENT/>", "does not read"),
        (
            "rec.TextGrid",
            '"ooTextFile" "TextGrid" 0 4 1 "IntervalTier" "t" 0 4 2 1 2 "a"',
            "not a complete TextGrid in text format: the file ends early",
        ),
    ],
)
def test_unreadable_annotation_file_is_reported_and_disables_class_directories(
    tmp_path, name, text, expected_detail
):
    dataset = load_dataset(write_annotated_recording(tmp_path, name, text))
    assert not dataset.calls
    assert any(row.is_error and expected_detail in row.detail for row in dataset.skipped_rows)


def test_birdnet_results_are_labels_only_if_their_path_is_given(tmp_path):
    text = "Start (s),End (s),Scientific name,Common name,Confidence,File\n"
    text += "0,3,T m,Blackbird,0.8,/x/rec.wav"
    directory = write_annotated_recording(tmp_path, "rec.BirdNET.results.csv", text) / "bird1"
    assert list_call_tuples(load_dataset(directory / "rec.BirdNET.results.csv")) == [
        (0, 3, "Blackbird")
    ]
    assert not load_dataset(directory).calls


def test_wav_cue_markers_are_read(tmp_path):
    def build_chunk(name, data):
        return name + struct.pack("<I", len(data)) + data + b"\0" * (len(data) % 2)

    path, cue_points, adtl_list = write_noise(tmp_path / "bird1/rec.wav", 4), b"", b"adtl"
    for cue_id, (start_s, _, label) in enumerate(EXPECTED_CALLS, 1):
        cue_points += struct.pack("<II4sIII", cue_id, 0, b"data", 0, 0, 8000 * start_s)
        adtl_list += build_chunk(b"labl", struct.pack("<I", cue_id) + label.encode() + b"\0")
        adtl_list += build_chunk(b"ltxt", struct.pack("<II4s8x", cue_id, 1600, b"rgn "))
    body = (
        path.read_bytes()[8:]
        + build_chunk(b"cue ", struct.pack("<I", 2) + cue_points)
        + build_chunk(b"LIST", adtl_list)
    )
    path.write_bytes(build_chunk(b"RIFF", body))
    assert list_call_tuples(load_dataset(tmp_path)) == EXPECTED_CALLS


def test_begin_path_distinguishes_recordings_with_the_same_name(tmp_path):
    files = [write_noise(tmp_path / f"{recorder}/x.wav", 4) for recorder in "AB"]
    text = build_raven_file(
        "Begin Path\tFile Offset (s)\tAnnotation", "E:\\B\\x.wav\t1\tcc", "E:\\A\\x.wav\t2\tal"
    )[1]
    (tmp_path / "A/all.txt").write_text(text)
    assert [call.file for call in load_dataset(tmp_path).calls] == list(map(str, files[::-1]))
    files[1].unlink()
    assert "but only" in " ".join(map(str, load_dataset(tmp_path).skipped_rows))


def test_notes_report_fallback_encoding_and_unused_label_map_entries(tmp_path):
    write_noise(tmp_path / "0.wav", 0.2)
    (tmp_path / "t.csv").write_text("file,label\n0.wav,křik", "cp1250")
    (tmp_path / "map.csv").write_text("from,to\nalram,al")
    notes = " ".join(load_dataset(tmp_path / "t.csv", label_map=str(tmp_path / "map.csv")).notes)
    assert "Windows-1252" in notes
    assert "match no label: alram" in notes


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_with_table_suffix_is_rejected(tmp_path):
    os.mkfifo(tmp_path / "t.csv")
    assert "is a pipe" in run_cli("inspect", tmp_path, expected_status=2, timeout=60).stderr


def test_praat_and_crowsetta_read_exported_files(tmp_path):
    file = str(write_noise(tmp_path / "r.wav", 4))
    spans = [(1.0, 2.0, 'say "é"'), (1.5, 3.0, "b")]
    with OutputGuard(tmp_path, []) as output_guard:
        for name in ("raven", "audacity", "textgrid"):
            write_annotation_file(
                output_guard,
                file,
                [DetectionResult(file, 1, *span, high_hz=7000) for span in spans],
                name,
            )
    grid = parselmouth.read(str(tmp_path / "r.TextGrid"))
    queries = "Get start time of interval", "Get end time of interval", "Get label of interval"
    assert [
        tuple(call_praat(grid, query, tier, 2) for query in queries) for tier in (1, 2)
    ] == spans
    assert list_call_tuples(load_dataset(tmp_path / "r.TextGrid")) == spans
    call_praat(grid, "Save as short text file", str(tmp_path / "r.TextGrid"))
    assert list_call_tuples(load_dataset(tmp_path / "r.TextGrid")) == spans
    track = crowsetta.formats.seq.AudSeq.from_file(tmp_path / "r.txt")
    assert list(zip(track.start_times, track.end_times, track.labels, strict=True)) == spans
    boxes = crowsetta.formats.bbox.Raven.from_file(tmp_path / "r.Table.1.selections.txt").to_bbox()
    assert [(box.onset, box.offset, box.label) for box in boxes] == spans
    assert {box.high_freq for box in boxes} == {4000}
