import json
import shutil

import numpy as np
import pytest
import soundfile
import soxr

from helpers import (
    CLASSES,
    SAMPLE_RATE,
    list_call_tuples,
    load_dataset,
    read_csv_rows,
    read_visible_files,
    run_cli,
    write_wav,
)
from meercall.annotations.export import write_annotation_file
from meercall.audio.clip_names import ParsedClipName
from meercall.audio.wav import encode_float_wav
from meercall.results.types import Result
from meercall.storage.guard import OutputGuard


def run_detect(directory, bundle, *arguments, **options):
    return run_cli("detect", *arguments, "--model", bundle, cwd=directory, **options)


@pytest.mark.parametrize("annotation_format", ["raven", "audacity", "audition"])
def test_annotation_files_round_trip_and_edits_are_preserved(
    bundle, model, demo_recording, tmp_path, annotation_format
):
    paths = [write_wav(tmp_path / day / "rec.wav", demo_recording[0]) for day in ("mon", "tue")]
    write_wav(tmp_path / "tue/quiet.wav", np.zeros(SAMPLE_RATE))
    output_options = "--format", annotation_format, "--out", tmp_path
    command = "detect", tmp_path, "--model", bundle, *output_options
    run_cli(*command)
    dataset = load_dataset(tmp_path)
    expected = [(call.start_s, call.end_s, call.label) for call in model.detect(paths)]
    assert (dataset.formats, dataset.skipped_rows) == ([annotation_format], [])
    assert list_call_tuples(dataset) == [
        (pytest.approx(start_s, abs=1e-3), pytest.approx(end_s, abs=1e-3), label)
        for start_s, end_s, label in expected
    ]

    edited_file, unedited_file = (
        next(path.parent.glob("rec.*.*" if annotation_format != "audacity" else "rec.txt"))
        for path in paths
    )
    edited_file.write_text("edited by the user")
    original_text = unedited_file.read_text()
    write_wav(paths[1], demo_recording[0][SAMPLE_RATE:])
    assert "was not replaced" in run_cli(*command, expected_status=1).stderr
    assert edited_file.read_text() == "edited by the user"
    assert (
        edited_file.with_name(edited_file.name.replace("rec", "rec.2")).read_text() == original_text
    )
    assert unedited_file.read_text() != original_text


def test_clips_and_counts_agree_with_the_detections(bundle, recording_project, tmp_path):
    shutil.copy(recording_project / "new/rec0.wav", tmp_path)
    process = run_detect(tmp_path, bundle, "rec0.wav", "--clips", "clips", "--counts", "counts.csv")
    detections = read_csv_rows(process.stdout)
    counts_by_label = {
        row["label"]: int(row["calls"]) for row in read_csv_rows(tmp_path / "counts.csv")
    }
    assert (
        counts_by_label
        == json.loads(run_cli("inspect", tmp_path / "clips", "--json").stdout)["classes"]
    )
    assert sum(counts_by_label.values()) == len(detections)
    seconds = sum(soundfile.info(path).duration for path in tmp_path.glob("clips/*/*.wav"))
    assert seconds == pytest.approx(
        sum(float(row["end_s"]) - float(row["start_s"]) for row in detections), abs=0.01
    )
    assert (tmp_path / "counts.svg").read_text().count("<rect x") == len(CLASSES)


def test_recordings_with_the_same_name_get_separate_outputs(bundle, demo_recording, tmp_path):
    raven_options = "--format", "raven", "--out"
    for card, start_s in (("one", 0), ("two", 8)):
        write_wav(
            tmp_path / card / "ZOOM0001.wav",
            demo_recording[0][start_s * SAMPLE_RATE :][: 8 * SAMPLE_RATE],
        )
        run_detect(tmp_path, bundle, card, *raven_options, "separate", "--clips", "separate/clips")
    run_detect(
        tmp_path, bundle, "one", "two", *raven_options, "combined", "--clips", "combined/clips"
    )
    expected = read_visible_files(tmp_path / "combined")
    assert read_visible_files(tmp_path / "separate") == expected

    # This simulates another memory card that is mounted at the same path.
    shutil.copy(tmp_path / "two/ZOOM0001.wav", tmp_path / "one")
    assert (
        "another input"
        in run_detect(tmp_path, bundle, "one", *raven_options, "separate", expected_status=1).stderr
    )
    second_table = expected["two/ZOOM0001.Table.1.selections.txt"]
    assert read_visible_files(tmp_path / "separate") == expected | {
        "one/ZOOM0001.2.Table.1.selections.txt": second_table
    }


def test_clips_that_the_user_moved_or_deleted_are_not_exported_again(
    bundle, clip_project, demo_recording, tmp_path
):
    write_wav(tmp_path / "card" / f"{'é' * 120}.wav", demo_recording[0])
    command, clip_directory = ("card", "--clips", "card/clips"), tmp_path / "card/clips"
    detections = read_csv_rows(run_detect(tmp_path, bundle, *command).stdout)
    moved_clip, deleted_clip, *_ = sorted(clip_directory.glob("al/*"))
    moved_clip = moved_clip.rename(clip_directory / "sn" / moved_clip.name)
    deleted_clip.unlink()
    sorted_files = read_visible_files(clip_directory)
    assert read_csv_rows(run_detect(tmp_path, bundle, *command).stdout) == detections
    assert read_visible_files(clip_directory) == sorted_files

    other_model_detections = read_csv_rows(
        run_detect(tmp_path, clip_project / "models/compare", *command).stdout
    )
    moved_start, deleted_start = (
        ParsedClipName.from_path(path.name).start_s for path in (moved_clip, deleted_clip)
    )
    starts = [float(row["start_s"]) for row in other_model_detections]
    exported_starts = [
        start
        for start in starts
        if min(abs(start - moved_start), abs(start - deleted_start)) > 0.02
    ]
    assert len(exported_starts) == len(starts) - 2
    assert sorted(
        ParsedClipName.from_path(name).start_s for name in read_visible_files(clip_directory)
    ) == sorted([*exported_starts, moved_start])


def test_float_wav_is_lossless_and_has_no_timestamp(tmp_path):
    samples = np.array([[0.1], [-2.5], [1e-9]], np.float32)
    (tmp_path / "x.wav").write_bytes(data := encode_float_wav(samples, 8000))
    assert np.array_equal(soundfile.read(tmp_path / "x.wav", dtype="float32")[0], samples[:, 0])
    assert b"PEAK" not in data  # this chunk holds the current time


def test_counts_table_cannot_be_named_svg_and_is_not_read_as_annotations(
    bundle, recording_project, tmp_path
):
    directory = shutil.copytree(recording_project / "new", tmp_path / "new")
    assert (
        "name for the table"
        in run_detect(directory, bundle, ".", "--counts", "counts.svg", expected_status=2).stderr
    )
    expected = list_call_tuples(load_dataset(directory))
    run_detect(directory, bundle, ".", "--counts", "counts.csv", "--out", "calls.csv")
    assert list_call_tuples(load_dataset(directory)) == expected


def test_raven_selections_have_the_frequency_ranges_of_the_calls(
    bundle, model, demo_recording, tmp_path
):
    path = write_wav(tmp_path / "x.wav", soxr.resample(demo_recording[0], SAMPLE_RATE, 8000), 8000)
    run_detect(tmp_path, bundle, "x.wav", "--format", "raven", "--out", ".")
    table = read_csv_rows((tmp_path / "x.Table.1.selections.txt").read_text().replace("\t", ","))
    boxes = [(float(row["Low Freq (Hz)"]), float(row["High Freq (Hz)"])) for row in table]
    assert boxes == [(call.low_hz, call.high_hz) for call in model.detect(path)] != []
    assert all(0 < low < high <= 4000 for low, high in boxes)


def test_unreviewed_detections_are_not_mixed_with_annotations(bundle, demo_recording, tmp_path):
    card = tmp_path / "card"
    for name, gain in (("a/x.wav", 1), ("b/y.wav", 0.5)):
        write_wav(card / name, gain * demo_recording[0])
    run_cli("detect", card, "--model", bundle, "--format", "audacity", "--out", card)
    lines = (card / "a/x.txt").read_text().splitlines()
    assert len(load_dataset(card).calls) == 2 * len(lines)
    assert "a model's unreviewed detections" in load_dataset(card).notes[0]
    (card / "a/x.txt").write_text("\n".join(lines[1:]))
    assert len(load_dataset(card).calls) == len(lines) - 1
    assert "model's results" in str(load_dataset(card).skipped_rows)
    assert len(load_dataset(card, card / "b/y.txt").calls) == 2 * len(lines) - 1


def test_rejected_detection_is_exported_with_a_question_mark(tmp_path):
    file = str(write_wav(tmp_path / "x.wav", np.zeros(3 * SAMPLE_RATE)))
    with OutputGuard(tmp_path, []) as guard:
        write_annotation_file(guard, file, [Result(file, 1, 1, 2, status="unfamiliar")], "audacity")
    assert (tmp_path / "x.txt").read_text().split()[2] == "?"
