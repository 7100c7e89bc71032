"""The report's text and plots, rendered from constructed predictions without training."""

import html
import re
from dataclasses import replace

import numpy as np
import pytest

from helpers import write_clips, write_recordings
from meercall.storage.table_writer import write_table
from meercall_training.data.context import create_study_context
from meercall_training.data.demo import DEMO_MARKER_COLUMN
from meercall_training.report import plots
from meercall_training.report.page import StudyOutcome, render_report_files
from meercall_training.settings import StudySettings
from meercall_training.validation.evaluation import build_leaderboard_row
from meercall_training.validation.leaderboard import LeaderboardRow, choose_winner

BASELINE_UARS = dict.fromkeys(
    ("linear", "linear_random", "nearest_call", "nearest_call_random"), 0.5
)
CLASS_METRICS = {"precision": 0.8, "recall": 0.9, "f1": 0.847, "calls": 40}
DETECTOR_METRICS = CLASS_METRICS | {
    "onset_error_ms": 4.0,
    "false_alarms_per_hour": 12.0,
    "seconds": 60.0,
    "classes": {"cc": CLASS_METRICS},
    "measured_on": "held-out recordings",
}
ATTRIBUTE_METRICS = {"focal": {"uar": 0.9, "uar_low": 0.8, "uar_high": 0.95, "calls": 36}}


def create_context(table_path, **options):
    return create_study_context(StudySettings((str(table_path),), fold_count=2, **options))


@pytest.fixture(scope="module")
def table_path(tmp_path_factory):
    return write_clips(tmp_path_factory.mktemp("clips"), clips_per_class=12, seed=0)


@pytest.fixture(scope="module")
def context(table_path):
    return create_context(table_path)


@pytest.fixture(scope="module")
def one_class_context(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recordings")
    return create_context(
        write_recordings(directory, recording_count=2, seed=0, classes=("cc",), duration_seconds=5)
    )


@pytest.fixture(autouse=True)
def plotted_axes(monkeypatch):
    """Collect each plot's axes by its title, and skip the slow rasterisation."""
    axes_by_title = {}

    def collect_axes(axes):
        axes_by_title[axes.figure.get_suptitle().partition("\n")[0]] = axes
        return b""

    monkeypatch.setattr(plots, "_encode_png", collect_axes)
    monkeypatch.setattr(plots, "_position_labels", lambda axes: None)
    return axes_by_title


def create_row(context, name="melnet", *, error_count=0, confidence=0.99, **details):
    """Create a row that misclassifies the first `error_count` calls of each class."""
    class_count = len(context.corpus.classes)

    def create_probabilities(labels):
        predictions = labels.copy()
        for label in range(class_count):
            predictions[np.flatnonzero(labels == label)[:error_count]] = (label + 1) % class_count
        is_predicted = np.eye(class_count, dtype=bool)[predictions]
        return np.where(is_predicted, confidence, (1 - confidence) / (class_count - 1))

    row = build_leaderboard_row(
        name,
        context,
        validation_probabilities=create_probabilities(context.labels),
        probabilities=create_probabilities(context.evaluation_labels),
        details=details,
        config=context.configs.blend,
    )
    return replace(row, metrics=row.metrics | {"ms_per_clip": 1.0})


def render_page(context, *rows, detector_metrics=None, detector_error="", attribute_metrics=None):
    winner, reason = choose_winner(list(rows), context.labels, context.grouping.groups)
    outcome = StudyOutcome(
        context=context,
        leaderboard=list(rows),
        winner=winner,
        selection_reason=reason,
        baseline_uars=BASELINE_UARS if len(context.corpus.classes) > 1 else {},
        detector_metrics=detector_metrics or {},
        detector_error=detector_error,
        attribute_metrics=attribute_metrics or {},
    )
    return render_report_files(outcome)["report.html"].decode()


def extract_text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def extract_summary(page):
    """Return the result, uncertainty and next step, and check that each is one sentence."""
    markup = re.search(r'</h1>\s*<div class="summary">(.*?)</div>', page, re.S)[1]
    sentences = [
        extract_text(paragraph) for paragraph in re.findall(r"</b>(.*?)</p>", markup, re.S)
    ]
    assert len(sentences) == 3
    assert all(sentence.endswith(".") and ". " not in sentence for sentence in sentences)
    return sentences


def test_summary_gives_the_result_its_interval_and_the_labels_to_check(context):
    row = create_row(context, error_count=3)
    result, uncertainty, next_step = extract_summary(render_page(context, row))
    assert result == (
        "The selected model, melnet, correctly classified 75% of the calls that it was not trained "
        "on, averaged over the classes (UAR 0.75), while guessing gives 33%."
    )
    assert f"{row.metrics['uar_low']:.2f} and {row.metrics['uar_high']:.2f}" in uncertainty
    assert "36 calls in 4 groups (by individual)" in uncertainty
    assert "Listen to the 9 calls" in next_step


def test_summary_warns_about_a_winner_at_chance(context):
    result, _, next_step = extract_summary(render_page(context, create_row(context, error_count=8)))
    assert "not clearly better than guessing: it correctly classified 33%" in result
    assert "Do not use this model" in next_step


def test_summary_says_that_demo_calls_are_generated(context):
    calls = [
        replace(call, columns={**call.columns, DEMO_MARKER_COLUMN: "yes"})
        for call in context.corpus.calls
    ]
    corpus = replace(context.corpus, dataset=replace(context.corpus.dataset, calls=calls))
    context = replace(context, corpus=corpus)
    result, uncertainty, next_step = extract_summary(render_page(context, create_row(context)))
    assert result.startswith("On generated demo calls")
    assert "nothing about real animals" in uncertainty
    assert "your own labelled calls" in next_step


@pytest.mark.parametrize(
    ("metrics", "expected_phrases"),
    [
        (DETECTOR_METRICS, ("detected 90% of", "40 calls in 60 seconds", "meercall detect")),
        (
            DETECTOR_METRICS | {"precision": 0, "recall": 0, "f1": 0, "onset_error_ms": None},
            ("detected none", "40 calls in 60 seconds", "Do not use this model"),
        ),
        ({}, ("too little labelled audio", "unknown", "meercall detect")),
    ],
    ids=["measured", "no detections", "not measured"],
)
def test_summary_of_a_one_class_study_describes_the_detector(
    one_class_context, metrics, expected_phrases
):
    row = LeaderboardRow("detector", metrics={"f1": metrics["f1"]} if metrics else {})
    page = render_page(one_class_context, row, detector_metrics=metrics)
    for phrase, sentence in zip(expected_phrases, extract_summary(page), strict=True):
        assert phrase in sentence
    assert "UAR" not in page


def test_summary_names_the_test_set_and_its_small_classes(table_path, tmp_path):
    test_path = write_clips(tmp_path, clips_per_class=2, seed=1)
    context = create_context(table_path, test_path=str(test_path))
    result, uncertainty, next_step = extract_summary(render_page(context, create_row(context)))
    assert "100% of the calls in the test set" in result
    assert uncertainty.startswith("According to the test set")
    assert next_step.startswith("Label more calls of agg, al, sn,")


def test_paper_protocol_adds_a_warning_and_the_papers_tables(context):
    context = replace(context, settings=replace(context.settings, protocol="paper"))
    row = create_row(context, "cnn", frequency_response=[0, 1], softmax_uar=0.9, class_cap=5)
    page = render_page(context, row, LeaderboardRow("wavlm-1", "skipped", "no checkpoint"))
    assert "overestimates" in extract_summary(page)[1]
    for phrase in ("Table 5", "Table 6", "Figure 4", "has UAR 0.900", "at most 5 calls"):
        assert phrase in page


def test_summary_refers_to_a_detector_failure(context):
    page = render_page(context, create_row(context), detector_error="out of memory")
    assert "why training the detector failed" in extract_summary(page)[2]
    assert "detector failed: out of memory" in page


def test_technical_terms_are_explained(context):
    page = render_page(
        context,
        create_row(context, "blend", members={"melnet": 0.6, "cnn": 0.4}),
        create_row(context, error_count=1),
        detector_metrics=DETECTOR_METRICS,
        attribute_metrics=ATTRIBUTE_METRICS,
    )
    assert "melnet (weight 0.60), cnn (weight 0.40)" in page
    assert "<td>focal</td><td>36</td>" in page
    assert set(re.findall("<dt>(.*?)</dt>", page)) >= {
        *("UAR", "Recall", "Fold", "Confidence interval", "Log loss", "Calibration", "Blend"),
        *("Precision", "F1", "IoU", "Training effort"),
    }


@pytest.mark.parametrize(
    ("error_count", "confidence", "expected"),
    [(3, 0.75, "Yes."), (3, 0.99, "No, it is too high."), (0, 0.6, "No, it is too low.")],
)
def test_calibration_question_is_answered_in_words(context, error_count, confidence, expected):
    row = create_row(context, error_count=error_count, confidence=confidence)
    text = extract_text(render_page(context, row))
    assert f"be trusted? {expected}" in text
    assert "based on only 36 calls" in text


def test_opposite_calibration_errors_do_not_cancel(context):
    row = create_row(context, error_count=3)
    is_correct = row.validation_predictions == context.labels
    underconfident = create_row(context, confidence=0.67).probabilities
    probabilities = np.where(is_correct[:, None], underconfident, row.probabilities)
    page = render_page(context, replace(row, probabilities=probabilities))
    assert "be trusted? No. It is too high for some calls and too low" in extract_text(page)


@pytest.mark.parametrize("error_count", [0, 1])
def test_page_says_when_no_classes_are_confused(context, error_count):
    page = render_page(context, create_row(context, error_count=error_count))
    assert ("No classes were confused" in page) == (error_count == 0)
    assert ('<td>agg</td><td class="text">al</td><td>1</td>' in page) == (error_count == 1)


def test_uar_axes_end_at_one(context, plotted_axes):
    render_page(context, create_row(context), create_row(context, "cnn", error_count=6))
    assert plotted_axes["UAR and its 95% confidence interval"].get_xlim() == (0, 1)
    assert plotted_axes["UAR and scoring time"].get_ylim()[1] == 1


def test_user_text_is_escaped(table_path, tmp_path):
    markup = "<img src=x>"
    rows = [
        (table_path.parent / f"{label}/{index}.wav", label + markup, f"{index % 2}{markup}")
        for label in ("agg", "sn")
        for index in range(8)
    ]
    write_table(tmp_path / "labels.csv", ("file", "label", "individual"), rows)
    context = create_context(tmp_path / "labels.csv")
    failed_row = LeaderboardRow("cnn", "failed", markup)
    page = render_page(context, create_row(context, f"hf:{markup}"), failed_row)
    assert markup not in page
    result, _, next_step = extract_summary(page)
    assert f"hf:{markup}" in result
    assert f"agg{markup}" in next_step
