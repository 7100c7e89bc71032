"""Tests of the review session and its HTTP API, without a browser."""

import io
import mimetypes
import shutil

import numpy as np
import pytest
import soundfile

from helpers import (
    list_call_tuples,
    load_dataset,
    read_csv_rows,
    run_cli,
    write_noise,
    write_recordings,
    write_wav,
)
from meercall import MeercallError
from meercall.annotations.corrections_table import CorrectionChange, get_default_corrections_path
from meercall.annotations.dataset import select_fully_labelled
from meercall.bundle.directory import read_bundle
from meercall.curation import media
from meercall.curation.edits import ReviewEdit
from meercall.curation.options import ReviewOptions
from meercall.curation.session import ReviewSession
from meercall.evaluation.metrics import match_calls
from meercall.review.server import create_app
from meercall.span import Span

CSV_HEADER = "file,channel,start_s,end_s,label"


def open_session(path, **options):
    return ReviewSession(ReviewOptions([str(path)], **options))


def create_results_session(directory, *csv_lines):
    """Write the recording `r.wav` and the results `s.csv`, and open a review of the results."""
    write_noise(directory / "r.wav")
    (directory / "s.csv").write_text("\n".join([CSV_HEADER, *csv_lines]))
    return open_session(directory / "s.csv")


def list_item_ids(session, **filters):
    return session.select_item_ids({"order": "table", **filters})


def list_item_tuples(session):
    """Return (start_s, end_s, label) for each item, with the corrections applied."""
    return [(*item.interval, item.label) for _, item in session.review_index.iter_items()]


def undo_changes(session, changes):
    return session.corrections.apply(
        CorrectionChange(change.after, change.before, change.row_index) for change in changes[::-1]
    )


def test_server_rejects_cross_site_requests_and_files_outside_the_review(scored_project):
    session = open_session(scored_project / "scores.csv")
    client = create_app(session).test_client()
    valid_edit = {"action": "reject", "ids": list_item_ids(session)[:1]}
    valid_query = {"file": session.review_index.files[0]}
    assert client.get("/audio", query_string=valid_query).status_code == 200
    for headers in (
        {"Host": "other.example"},
        {"Origin": "http://other.example"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert client.get("/audio", query_string=valid_query, headers=headers).status_code == 403
        assert client.post("/api/edit", json=valid_edit, headers=headers).status_code == 403
    unlisted_file = str(write_noise(scored_project / "other.wav"))
    unlisted_span = {"file": unlisted_file, "start_s": 0, "end_s": 1}
    for route in ("/audio", "/spectrogram", "/api/recording"):
        assert client.get(route, query_string=unlisted_span).status_code == 422
    for invalid_edit in (
        {"action": "check", "spans": [unlisted_span]},
        {"action": "x"},
        {"action": "reject", "ids": ["0"]},
    ):
        assert client.post("/api/edit", json=invalid_edit).status_code == 422
    assert client.get("/static/../server.py").status_code == 404
    assert not (scored_project / "scores.corrections.csv").exists()


def test_javascript_mime_type_overrides_the_system_setting(tmp_path):
    mimetypes.add_type("text/plain", ".js")
    client = create_app(create_results_session(tmp_path, "r.wav,1,1,2,a")).test_client()
    assert client.get("/static/review.js").mimetype == "text/javascript"


def test_edits_from_two_sessions_and_a_spreadsheet_are_all_preserved(tmp_path):
    first_session, second_session = (
        create_results_session(tmp_path, "r.wav,1,1,2,a", "r.wav,1,3,4,a") for _ in range(2)
    )
    corrections_path = tmp_path / "s.corrections.csv"
    first_session.apply_edit(ReviewEdit("label", list_item_ids(first_session)[:1], label="é"))
    header, line = corrections_path.read_text("utf-8").replace(",", ";").splitlines()
    corrections_path.write_text(f"{header};Field Notes\r\n{line};faint\r\n", "utf-16")
    second_session.apply_edit(ReviewEdit("reject", list_item_ids(second_session)[1:]))
    assert first_session.build_summary()["decided"] == 2
    rows = read_csv_rows(corrections_path)
    assert [(row["label"], row["Field Notes"]) for row in rows] == [("é", "faint"), ("", "")]


def test_undo_restores_the_corrections_table_byte_for_byte(tmp_path):
    session = create_results_session(tmp_path, "r.wav,1,1,2,a", "r.wav,1,3,4,a", "r.wav,1,5,6,a")
    session.apply_edit(ReviewEdit("accept", list_item_ids(session)))
    original_bytes = session.corrections.path.read_bytes()
    edited_ids = list_item_ids(session)[:2]
    merged_span = Span(str(tmp_path / "r.wav"), 1, 1, 4)
    for edit in (
        ReviewEdit("reject", edited_ids),
        ReviewEdit("redraw", edited_ids, [merged_span]),
        ReviewEdit("check", (), [merged_span]),
    ):
        changes = session.apply_edit(edit)
        assert session.corrections.path.read_bytes() != original_bytes
        undo_changes(session, changes)
        assert session.corrections.path.read_bytes() == original_bytes


def test_failed_write_names_the_table_and_keeps_the_previous_decision(tmp_path, monkeypatch):
    def raise_permission_error(*_):
        """Fail as `os.replace` does on Windows while Excel has the file open."""
        raise PermissionError

    session = create_results_session(tmp_path, "r.wav,1,1,2,a")
    session.apply_edit(ReviewEdit("accept", list_item_ids(session)))
    monkeypatch.setattr("os.replace", raise_permission_error)
    with pytest.raises(MeercallError, match=r"s\.corrections\.csv: .*another program"):
        session.apply_edit(ReviewEdit("reject", list_item_ids(session)))
    assert list_item_tuples(session) == [(1, 2, "a")]


def test_decisions_and_stale_ids_still_apply_after_the_results_are_regenerated(tmp_path):
    old_session = create_results_session(
        tmp_path, "r.wav,1,1,2,a", "r.wav,1,3,4,a", "r.wav,1,5,6,a"
    )
    stale_ids = list_item_ids(old_session)
    old_session.apply_edit(ReviewEdit("label", stale_ids[:1], label="b"))
    new_session = create_results_session(
        tmp_path, "r.wav,1,0.1,0.2,c", "r.wav,1,1.0003,2,a", "r.wav,1,3.01,4,a"
    )
    new_session.apply_edit(ReviewEdit("reject", stale_ids[1:2]))
    new_session.apply_edit(ReviewEdit("accept", stale_ids[2:], label="a"))
    expected_items = [(0.1, 0.2, "c"), (1, 2, "b"), (3.01, 4, ""), (5, 6, "a")]
    assert list_item_tuples(new_session) == expected_items


def test_latest_decision_takes_precedence_and_applies_only_to_its_channel(tmp_path):
    (tmp_path / "s.corrections.csv").write_text(
        f"{CSV_HEADER},decision,decided_at\n"
        "r.wav,1,1,2,late,relabelled,2024-05-02\nr.wav,1,1.01,2,early,relabelled,2024-05-01\n"
    )
    session = create_results_session(tmp_path, "r.wav,1,1.003,2,a", "r.wav,2,1,2,a")
    assert list_item_tuples(session) == [(1, 2, "late"), (1, 2, "a")]


def test_bulk_edits_skip_rejected_items_and_accept_skips_unlabelled_items(tmp_path):
    session = create_results_session(tmp_path, "r.wav,1,1,2,a", "r.wav,1,3,4,", "r.wav,1,5,6,a")
    session.apply_edit(ReviewEdit("reject", list_item_ids(session)[:1]))
    session.apply_edit(ReviewEdit("accept", list_item_ids(session)))
    decisions = [row["decision"] for row in read_csv_rows(session.corrections.path)]
    assert decisions == ["not_a_call", "accepted"]
    session.apply_edit(ReviewEdit("label", list_item_ids(session), label="b"))
    assert list_item_ids(session, status="not_a_call") == list_item_ids(session)[:1]


def test_overlapping_detections_get_independent_decisions(tmp_path):
    session = create_results_session(
        tmp_path, "r.wav,1,1,2,a", "r.wav,1,1.1,2,b", "r.wav,1,1.2,2,c"
    )
    for action, item_id in zip(("accept", "accept", "reject"), list_item_ids(session), strict=True):
        session.apply_edit(ReviewEdit(action, [item_id]))
    assert (
        list_item_tuples(session)
        == list_call_tuples(load_dataset(session.corrections.path))
        == [(1, 2, "a"), (1.1, 2, "b")]
    )


def test_only_checked_intervals_count_as_fully_labelled(tmp_path):
    session = create_results_session(tmp_path, "r.wav,1,1,2,a", "r.wav,1,6,7,a", "r.wav,1,8,9,a")
    file = str(tmp_path / "r.wav")
    session.apply_edit(ReviewEdit("accept", list_item_ids(session)[1:2]))
    session.apply_edit(ReviewEdit("reject", list_item_ids(session)[2:]))
    for action, *interval in (("check", 0, 3), ("check", 3, 5), ("uncheck", 3, 4)):
        session.apply_edit(ReviewEdit(action, (), [Span(file, 1, *interval)]))
    dataset = load_dataset(session.corrections.path)
    assert list_call_tuples(dataset) == [(1, 2, "a"), (6, 7, "a")]
    assert dataset.labelled_intervals == {file: [(0, 3), (4, 5), (6, 7), (8, 9)]}
    assert select_fully_labelled(dataset).labelled_intervals == {file: [(0, 3), (4, 5)]}
    assert list_call_tuples(select_fully_labelled(dataset)) == [(1, 2, "a")]


def test_directory_of_annotated_recordings_is_not_read_as_a_class(tmp_path):
    file = str(write_noise(tmp_path / "card/day1/r.wav"))
    open_session(tmp_path / "card").apply_edit(ReviewEdit("redraw", (), [Span(file, 1, 1, 2)], "a"))
    dataset = load_dataset(tmp_path / "card", tmp_path / "card.corrections.csv")
    assert list_call_tuples(dataset) == [(1, 2, "a")]


def test_recording_filter_matches_whole_path_components(tmp_path):
    session = create_results_session(
        tmp_path, *(f"{name},1,1,2,a" for name in ("a/1.wav", "a/11.wav", "b/1.wav"))
    )
    indices_by_query = {"1.wav": [0, 2], "b/1.wav": [2], "a": [0, 1], "11": [1]}
    for query, expected_indices in indices_by_query.items():
        expected_ids = [list_item_ids(session)[index] for index in expected_indices]
        assert list_item_ids(session, recording=query) == expected_ids


@pytest.mark.parametrize("has_model", [False, True])
def test_candidates_come_from_the_model_or_the_energy_detector(tmp_path, bundle, has_model):
    true_calls = load_dataset(
        write_recordings(tmp_path / "card", recording_count=1, seed=8, duration_seconds=40)
    ).calls
    (tmp_path / "card/labels.csv").unlink()
    (tmp_path / "card/broken.wav").write_text("no audio")
    session = open_session(tmp_path / "card", bundle=read_bundle(bundle) if has_model else None)
    session.candidate_generator.process_blocks()
    candidates = [item for _, item in session.review_index.iter_items()]
    matches = match_calls(true_calls, candidates, require_same_label=has_model)
    assert len(matches) > 0.8 * max(len(true_calls), len(candidates))
    assert "broken.wav" in session.build_summary()["problems"][0]
    assert len(session.compute_projection({})["points"]) == len(candidates)


@pytest.mark.parametrize("format_name", ["raven", "audacity", "audition"])
def test_export_contains_reviewed_calls_but_no_unreviewed_predictions(tmp_path, format_name):
    session = create_results_session(tmp_path, "r.wav,1,1,2,a", "r.wav,1,3,4,a", "r.wav,1,5,6,a")
    session.apply_edit(ReviewEdit("label", list_item_ids(session)[:1], label="b"))
    session.apply_edit(ReviewEdit("reject", list_item_ids(session)[1:2]))
    run_cli("review", "s.csv", "--export", format_name, cwd=tmp_path)
    (exported_path,) = (tmp_path / f"s.{format_name}").glob("r.*")
    assert list_call_tuples(load_dataset(shutil.copy(exported_path, tmp_path))) == [(1, 2, "b")]


@pytest.mark.parametrize("duration_seconds", [0.01, 1, 40])
def test_ultrasonic_tone_has_the_expected_spectrogram_row_and_slowed_frequency(
    tmp_path, duration_seconds
):
    sample_rate = 250_000
    sample_indices = np.arange(round(duration_seconds * sample_rate))
    tone = 0.5 * np.sin(2 * np.pi * 60_000 * sample_indices / sample_rate)
    span = Span(str(write_wav(tmp_path / "bat.wav", tone, sample_rate)), 1, 0, duration_seconds)
    viewport = media.SpectrogramViewport(low_hz=20_000, high_hz=120_000, width=200, height=100)
    pixels = media.render_spectrogram(span, viewport).pixels
    assert pixels.mean(axis=1).argmax() in (59, 60)
    wav_bytes = media.render_audio(span, slowdown_factor=10)
    samples, playback_sample_rate = soundfile.read(io.BytesIO(wav_bytes), frames=4800)
    peak_hz = np.abs(np.fft.rfft(samples)).argmax() * playback_sample_rate / len(samples)
    assert peak_hz == pytest.approx(6000, abs=20)


def test_annotation_table_is_rejected_as_the_corrections_path(scored_project):
    annotations_path = scored_project / "clips/labels.csv"
    with pytest.raises(MeercallError, match="not a table of corrections"):
        open_session(scored_project / "scores.csv", corrections_path=annotations_path)


def test_review_of_predictions_lists_contradicted_labels_first_and_saves_outside_models(
    clip_project,
):
    predictions_path = clip_project / "models/catch22/predictions.csv"
    session = open_session(predictions_path)
    error_count = sum(row["label"] != row["predicted"] for row in read_csv_rows(predictions_path))
    items = session.review_index.find_items(session.select_item_ids({}))
    assert [item.status == "contradicted" for item in items] == [i < error_count for i in range(48)]
    assert error_count > 0
    assert (
        get_default_corrections_path(predictions_path)
        == clip_project / "predictions.corrections.csv"
    )


def test_default_corrections_path_is_beside_the_results_despite_a_sibling_bundle(bundle, tmp_path):
    shutil.copytree(bundle, tmp_path / "site/champion")
    corrections_path = get_default_corrections_path(tmp_path / "site/calls.csv")
    assert corrections_path == tmp_path / "site/calls.corrections.csv"
