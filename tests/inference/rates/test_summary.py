import shutil
from collections import Counter

import numpy as np
import pytest
from benchmarks.call_rates import simulate_rate_estimates, write_detection_results
from hypothesis import given
from hypothesis import strategies as st

from helpers import SAMPLE_RATE, read_csv_rows, run_cli, write_wav
from meercall import MeercallError
from meercall.curation.edits import ReviewEdit
from meercall.curation.options import ReviewOptions
from meercall.curation.session import ReviewSession
from meercall.rates.summary import RateOptions, build_rate_analysis
from meercall.rates.tables import compute_rate_table
from meercall.results.effort import RecordingEffort
from meercall.span import Span
from meercall.storage import table_reader

RECORDING_PATH = "/field/g/m1/r.wav"


def make_effort(path=RECORDING_PATH, started_at="", seconds=3600):
    return RecordingEffort(path, 1, started_at, "", [(0, seconds)])


def make_detections(*onsets_s, path=RECORDING_PATH, label="a", status="ok"):
    return [(path, onset_s, label, 0.9, status) for onset_s in onsets_s]


def compute_rows(results_path, by="label", **options):
    rate_options = RateOptions([results_path], [by], **options)
    rate_data = build_rate_analysis(rate_options).rate_data
    return compute_rate_table(rate_data, rate_options.group_columns)


def count_calls(results_path, by="label", **options):
    """Return (*group values, calls, seconds) for each row of the rate table."""
    return [
        (*(row[name] for name in by.split(",")), row["calls"], row["seconds"])
        for row in compute_rows(results_path, by, **options)
    ]


def test_summarise_works_on_moved_results_without_the_audio(tmp_path, bundle, demo_recording):
    audio_directory = tmp_path / "card"
    original_path = write_wav(audio_directory / "m1/20240501_235950.wav", demo_recording[0])
    noise = np.random.default_rng(0).normal(0, 0.01, 7 * SAMPLE_RATE)
    write_wav(audio_directory / "m2/quiet.wav", noise)
    (audio_directory / "m2/corrupt.wav").write_text("no audio")
    shutil.copy(original_path, audio_directory / "m1/copy.wav")
    detect_command = "detect", "card", "--model", bundle, "--out", "site/calls.csv"
    run_cli(*detect_command, expected_status=1, cwd=tmp_path)
    detections = [
        row
        for row in read_csv_rows(tmp_path / "site/calls.csv")
        if "2024" in row["file"] and row["status"] == "ok"
    ]
    shutil.rmtree(audio_directory)
    moved_directory = shutil.copytree(
        tmp_path / "site", tmp_path / "office", ignore=shutil.ignore_patterns(".*")
    )

    options = "--path", "{individual}/*", "--by", "individual,date", "--out", "rates.csv"
    stderr = run_cli("summarise", "calls.csv", "./calls.csv", *options, cwd=moved_directory).stderr
    counts_by_date = Counter(row["time"][:10] for row in detections)
    rate_rows = read_csv_rows(moved_directory / "rates.csv")
    assert [tuple(row.values())[:4] for row in rate_rows] == [
        ("m1", "2024-05-01", str(counts_by_date["2024-05-01"]), "10.0"),
        ("m1", "2024-05-02", str(counts_by_date["2024-05-02"]), "15.0"),
        ("m2", "", "0", "7.0"),
    ]
    assert float(rate_rows[-1]["per_hour_high"]) > 0
    for expected_text in ("corrupt.wav", "given twice", "recordings with no clock time (1)"):
        assert expected_text in stderr
    assert detections[0]["model"] in (moved_directory / "rates.html").read_text("utf-8")

    (moved_directory / "calls.effort.json").unlink()
    stderr = run_cli("summarise", "calls.csv", expected_status=2, cwd=moved_directory).stderr
    assert "calls.effort.json" in stderr


def test_timezone_follows_daylight_saving_and_leaves_naive_times_unchanged(tmp_path):
    aware_effort = make_effort(started_at="2024-10-26T23:30:00+00:00", seconds=10_800)
    naive_effort = make_effort("/field/b.wav", "2024-10-27T12:00:00")
    table = write_detection_results(
        tmp_path / "c.csv", [aware_effort, naive_effort], make_detections(10, 2000, 6000, 10_000)
    )
    assert count_calls(table, "clock_hour", timezone="Europe/Zurich") == [
        (1, 1, 1800),
        (2, 2, 7200),
        (3, 1, 1800),
        (12, 0, 3600),
    ]
    assert count_calls(table, "date") == [("2024-10-26", 1, 1800), ("2024-10-27", 3, 12_600)]
    assert count_calls(table, "clock_hour", timezone="+05:45")[0] == (5, 2, 2700)
    assert count_calls(table, "clock_hour", timezone="utc-3:30")[1] == (20, 2, 3600)


def test_unanalysed_audio_gives_neither_effort_nor_calls(tmp_path):
    partial_effort = RecordingEffort(
        RECORDING_PATH, 1, "", "", [(0, 90), (180, 200)], error_message="is damaged"
    )
    detections = make_detections(1, 100, 190) + make_detections(2, status="uncertain")
    table = write_detection_results(tmp_path / "c.csv", [partial_effort], detections, "ab")
    assert count_calls(table) == [("a", 2, 110), ("b", 0, 110)]
    notes = build_rate_analysis(RateOptions([table])).notes
    assert "skipped detections with the status uncertain: 1" in notes
    assert "skipped calls outside the analysed audio: 1" in notes


@given(
    st.lists(
        st.tuples(
            st.none() | st.integers(0, 300_000),
            st.floats(0.5, 20_000),
            st.lists(st.tuples(st.floats(0, 0.999), st.sampled_from("ab"))),
        ),
        min_size=1,
        max_size=4,
    ),
    st.sets(st.sampled_from(["label", "individual", "recording", "date", "clock_hour", "channel"])),
    st.sampled_from([None, "Australia/Lord_Howe", "Asia/Kathmandu"]),
)
def test_any_grouping_sums_to_the_same_totals(tmp_path_factory, recordings, by, zone):
    epoch = np.datetime64("2024-04-05T00:00:00")
    efforts = [
        make_effort(
            f"/f/m{index % 2}/{index}.wav",
            "" if offset_s is None else f"{epoch + np.timedelta64(offset_s, 's')}+02:00",
            seconds,
        )
        for index, (offset_s, seconds, _) in enumerate(recordings)
    ]
    detections = [
        (effort.path, fraction * seconds, label, 0.9, "ok")
        for effort, (_, seconds, calls) in zip(efforts, recordings, strict=True)
        for fraction, label in calls
    ]
    results_path = tmp_path_factory.mktemp("results") / "c.csv"
    table = write_detection_results(results_path, efforts, detections, "ab")
    rows = compute_rows(table, ",".join(sorted(by)), path_pattern="{individual}/*", timezone=zone)
    assert sum(row["calls"] for row in rows) == len(detections)
    total_seconds = sum(row["seconds"] for row in rows if row.get("label", "a") == "a")
    assert total_seconds == pytest.approx(sum(seconds for _, seconds, _ in recordings), abs=1e-3)
    assert all(row["per_hour_low"] <= row["per_hour"] <= row["per_hour_high"] for row in rows)


def test_corrections_and_added_calls_are_counted(tmp_path):
    detections = make_detections(1, 2, 3, 4, 5) + make_detections(6, status="uncertain")
    table = write_detection_results(tmp_path / "c.csv", [make_effort()], detections, "ab")
    session = ReviewSession(ReviewOptions([str(table)]))
    item_ids = session.select_item_ids({"order": "table"})
    halves = [Span(RECORDING_PATH, 1, 3, 3.05), Span(RECORDING_PATH, 1, 3.05, 3.1)]
    session.apply_edit(ReviewEdit("reject", item_ids[:1]))
    session.apply_edit(ReviewEdit("label", item_ids[1:2], label="B"))
    session.apply_edit(ReviewEdit("redraw", item_ids[2:3], halves))
    session.apply_edit(ReviewEdit("accept", item_ids[5:]))
    session.apply_edit(ReviewEdit("redraw", (), [Span(RECORDING_PATH, 1, 9, 10)], "new"))
    session.apply_edit(ReviewEdit("attribute", item_ids[3:4], attribute=("focal", "yes")))
    assert count_calls(table) == [("a", 5, 3600), ("b", 1, 3600), ("new", 1, 3600)]
    assert count_calls(table, "focal") == [("yes", 1, 3600), ("", 6, 3600)]
    assert "precision" not in compute_rows(table)[0]


def test_only_the_random_sample_estimates_precision(tmp_path):
    detections = [(RECORDING_PATH, index, "a", 0.5 + index / 2000, "ok") for index in range(1000)]
    detections += make_detections(2000, 2001, label="b")
    table = write_detection_results(tmp_path / "c.csv", [make_effort()], detections, "ab")
    # Without --sample, the least confident detections come first.
    ranked_session = ReviewSession(ReviewOptions([str(table)]))
    ranked_session.apply_edit(ReviewEdit("reject", ranked_session.select_item_ids({})[:100]))
    session, same_seed_session, new_seed_session = (
        ReviewSession(ReviewOptions([str(table)], sample_size=52, seed=seed)) for seed in (0, 0, 1)
    )
    item_ids = session.select_item_ids({})
    assert item_ids == same_seed_session.select_item_ids({}) != new_seed_session.select_item_ids({})
    items = dict(zip(item_ids, session.review_index.find_items(item_ids), strict=True))
    assert Counter(item.label for item in items.values()) == {"a": 50, "b": 2}
    false_ids = [item_id for item_id, item in items.items() if item.start_s < 200]
    session.apply_edit(ReviewEdit("reject", false_ids))
    session.apply_edit(ReviewEdit("accept", list(items)))
    row = compute_rows(table)[0]
    assert (row["calls"], row["precision"], row["adjusted_per_hour"]) == (895, 0.8, 800)
    assert row["precision_low"] < 0.7 < 0.85 < row["precision_high"]


@pytest.mark.parametrize("individual_count", [3, 10])
def test_intervals_cover_the_true_values_in_simulations(tmp_path, individual_count):
    rng = np.random.default_rng(1)
    trials = [
        simulate_rate_estimates(tmp_path / "s", individual_count, 0.5, rng) for _ in range(40)
    ]
    for column in trials[0]:
        estimates = (trial[column] for trial in trials)
        assert sum(low <= true_value <= high for true_value, _, low, high in estimates) >= 35


def test_counts_of_different_models_or_thresholds_are_not_summed(tmp_path):
    tables = [
        write_detection_results(
            tmp_path / f"{count}.csv", [make_effort()], make_detections(*range(count)), model=name
        )
        for count, name in ((3, "m"), (2, "m@0.9"))
    ]
    with pytest.raises(MeercallError, match=r"m, m@0\.9"):
        build_rate_analysis(RateOptions(tables))
    rate_data = build_rate_analysis(RateOptions(tables, ["model"])).rate_data
    rows = compute_rate_table(rate_data, ["model"])
    assert [(row["model"], row["calls"], row["seconds"]) for row in rows] == [
        ("m", 3, 3600),
        ("m@0.9", 2, 3600),
    ]


@pytest.mark.parametrize(
    "started_at",
    [
        "2024-05-01 5:30",
        "2024/05/01 05:30:00",
        "1.5.2024 05:30",
        "20240501_053000",
        "2024-05-01T03:30:00Z",
    ],
)
def test_started_at_column_overrides_the_start_time_in_the_effort_file(tmp_path, started_at):
    table = write_detection_results(
        tmp_path / "c.csv", [make_effort(started_at="2020-01-01T12:00:00")], make_detections(1)
    )
    metadata_path = tmp_path / "r.csv"
    metadata_path.write_text(f"File;Started at;Sex\r\nm1\\r.WAV;{started_at};F\r\n", "utf-16")
    assert count_calls(table, "sex,clock_hour", metadata_path=metadata_path, timezone="+2") == [
        ("F", 5, 1, 1800),
        ("F", 6, 0, 1800),
    ]


@pytest.mark.parametrize(
    ("options", "metadata_row", "message"),
    [
        ({"path_pattern": "x/{individual}/*"}, "", "does not match 1 of 1: /field/g/m1/r.wav"),
        (
            {"by": "animal", "path_pattern": "{group}/{individual}/*"},
            "",
            "no column 'animal'. The columns are: label, group, individual",
        ),
        ({"timezone": "Johannesburg"}, "", "Africa/Johannesburg"),
        (
            {},
            "other.wav,",
            "no row for 1 of the recordings: /field/g/m1/r.wav. Its column 'file' has: other.wav",
        ),
        ({}, "r.wav,01/05/2024 05:30", "line 2: started_at"),
    ],
)
def test_invalid_option_error_names_the_value_and_the_alternatives(
    tmp_path, options, metadata_row, message
):
    (tmp_path / "r.csv").write_text(f"file,started_at\n{metadata_row}")
    table = write_detection_results(tmp_path / "c.csv", [make_effort()], make_detections(1))
    with pytest.raises(MeercallError, match=message):
        compute_rows(table, metadata_path=tmp_path / "r.csv" if metadata_row else None, **options)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("header_search_bytes", [401, 2**20])
def test_results_saved_by_a_spreadsheet_are_read(
    tmp_path, monkeypatch, encoding, header_search_bytes
):
    character_bytes = 2 if encoding == "utf-16" else 1
    monkeypatch.setattr(table_reader, "HEADER_SEARCH_BYTES", header_search_bytes * character_bytes)
    detections = make_detections(*np.arange(9.5), path="/é", label="=é")
    table = write_detection_results(tmp_path / "c.csv", [make_effort("/é")], detections, ["=é"])
    table.write_text(
        table.read_text("utf-8").replace(",", ";").replace(".", ",") + ";;\n\n", encoding
    )
    assert count_calls(table) == [("=é", 10, 3600)]


def test_corrections_do_not_apply_to_different_audio_at_the_same_path(tmp_path):
    tables = [
        write_detection_results(
            tmp_path / f"{digest}.csv",
            [RecordingEffort(RECORDING_PATH, 1, "", digest, [(0, 60)])],
            make_detections(1, 2),
        )
        for digest in "xy"
    ]
    session = ReviewSession(ReviewOptions([str(tables[0])]))
    session.apply_edit(ReviewEdit("reject", session.select_item_ids({})))
    (row,) = compute_rate_table(build_rate_analysis(RateOptions(tables)).rate_data, ["label"])
    assert (row["calls"], row["seconds"]) == (2, 120)


@pytest.mark.parametrize(("valid_cell", "invalid_cell"), [(",ok,", ",good,"), (",1.1,", ",nan,")])
def test_invalid_cell_error_names_the_recording_and_the_value(tmp_path, valid_cell, invalid_cell):
    table = write_detection_results(tmp_path / "c.csv", [make_effort()], make_detections(1))
    table.write_text(table.read_text().replace(valid_cell, invalid_cell))
    with pytest.raises(MeercallError, match=f"r.wav: .* is '{invalid_cell[1:-1]}'"):
        compute_rows(table)
