import h5py
import numpy as np
import pytest

from helpers import (
    CLASSES,
    SAMPLE_RATE,
    load_dataset,
    read_csv_rows,
    read_manifest_json,
    run_cli,
    write_noise,
    write_wav,
)
from meercall import MeercallError, load
from meercall.evaluation.metrics import compute_uar, match_calls
from meercall.storage.table_writer import write_table
from meercall_training.attributes import check_attributes
from meercall_training.data import demo
from meercall_training.data.context import create_study_context
from meercall_training.settings import StudySettings

HEADER = "file", "start_s", "end_s", "label"


def write_collar_recordings(directory, individuals):
    """Write recordings whose focal calls are about 15 dB above the non-focal (`nf`) calls."""
    rows = []
    for individual in individuals:
        rng = np.random.default_rng(individual)
        samples = 0.003 * demo.generate_noise(20 * SAMPLE_RATE, rng)
        for index in range(30):
            label, is_focal = CLASSES[index % 3], index % 2
            call = demo.generate_call(label, individual if is_focal else 20 + index % 5, rng)
            start = (1 + index) * SAMPLE_RATE * 6 // 10
            samples[start:][: len(call)] += call * 10 ** (rng.normal(15 * is_focal - 38, 3) / 20)
            interval = start / SAMPLE_RATE, (start + len(call)) / SAMPLE_RATE
            rows.append((f"{individual}.wav", *interval, label if is_focal else f"{label} nf"))
        write_wav(directory / f"{individual}.wav", samples)
    write_table(directory / "labels.csv", HEADER, rows)
    return directory / "labels.csv"


def test_focal_is_learned_and_written_by_score_and_detect(tmp_path):
    training_table = write_collar_recordings(tmp_path / "train", range(3))
    options = "--label-map meerkat --attribute Focal --features egemaps --no-detector"
    run_cli("train", training_table, *options.split(), cwd=tmp_path)
    metrics = read_manifest_json(tmp_path / "models/champion")["metrics"]
    assert metrics["attributes"]["focal"]["uar"] > 0.9

    test_table = write_collar_recordings(tmp_path / "new", [7])
    calls = load_dataset(test_table, label_map="meerkat").calls
    rows = read_csv_rows(run_cli("score", test_table, cwd=tmp_path).stdout)
    assert list(rows[0])[-4:] == ["p_sn", "time", "focal", "focal_confidence"]
    expected = [call.columns["focal"] for call in calls]
    assert compute_uar(expected, (row["focal"] for row in rows)) > 0.9

    detections = load(tmp_path / "models/champion").detect(test_table)
    matches = match_calls(calls, detections, require_same_label=False)
    assert len(matches) > 15
    is_correct = [
        call.columns["focal"] == detection.attributes["focal"] for call, detection in matches
    ]
    assert np.mean(is_correct) > 0.9
    for _ in range(2):  # the second run reads the journal
        run_cli("detect", test_table, "--out", "calls.csv", cwd=tmp_path)
        assert {row["focal"] for row in read_csv_rows(tmp_path / "calls.csv")} == {"yes", "no"}


def test_focal_is_read_from_label_flags_or_the_hdf5_foc_dataset(tmp_path):
    write_noise(tmp_path / "a/x.wav")
    labels = "cc", "cc nf", "CC*", "cc nf *", "ccx"
    rows = [("x.wav", index, index + 0.5, label) for index, label in enumerate(labels)]
    write_table(tmp_path / "a/x.csv", HEADER, rows)
    calls = load_dataset(tmp_path / "a", label_map="meerkat").calls
    expected = [("cc", focal) for focal in ("yes", "no", "", "", "yes")]
    assert [(call.label, call.columns["focal"]) for call in calls] == expected

    write_noise(tmp_path / "b/x.wav")
    with h5py.File(tmp_path / "b/x.h5", "w") as hdf5_file:
        hdf5_file.update(start_time_lbl=[1, 2], end_time_lbl=[1.5, 2.5], lbl=["cc", "sn"])
        hdf5_file["foc"] = ["non-focal", "focal"]
    calls = load_dataset(tmp_path / "b", label_map="meerkat").calls
    assert [call.columns["focal"] for call in calls] == ["no", "yes"]


@pytest.mark.parametrize(
    ("column", "message"), [("sex", "no column 'sex'"), ("label", "'label' is reserved")]
)
def test_a_missing_or_reserved_attribute_column_is_rejected(tmp_path, column, message):
    table_path = write_collar_recordings(tmp_path, [0, 1])
    context = create_study_context(StudySettings((str(table_path),), attribute_columns=(column,)))
    with pytest.raises(MeercallError, match=message):
        check_attributes(context)
