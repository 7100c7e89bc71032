"""The rates report, the evaluation report and the plot of hourly counts."""

import html
import itertools
import re
from collections import Counter
from datetime import date, timedelta
from xml.etree import ElementTree

import numpy as np
import pytest
from benchmarks.call_rates import write_detection_results

import meercall
from helpers import read_csv_rows
from meercall.curation.edits import ReviewEdit
from meercall.curation.options import ReviewOptions
from meercall.curation.session import ReviewSession
from meercall.reports.charts import ChartBar, compute_axis_limit
from meercall.reports.counts import render_counts_plot
from meercall.results.counts import HourlyCounts
from meercall.results.effort import RecordingEffort
from meercall.results.types import Result
from meercall.storage.table_writer import write_table

LONG_NAMES = [f"Kalahari_Whiskers_group_adult_{index:02}" for index in range(14)]
DATES = [str(date(2024, 5, 1) + timedelta(index)) for index in range(70)]
MARKUP = '<i x="1">&'
DIGIT_WIDTH = 7.7  # in DejaVu Sans, a wide typeface, at the charts' font size of 12
# A pattern for each technical term, which a page must define if its text matches.
TERM_PATTERNS = (
    *("UAR", "recall", "precision", "F1", "IoU", "SNR", "effort", "confidence interval"),
    *("adjusted rate", "threshold", "jackknife", "cross-validation", "quasi-Poisson", "clip"),
)


def extract_text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", markup)).split())


def extract_summary(page):
    """Return the three sentences that follow the page's heading."""
    summary = re.search(r'</h1>\s*<div id="summary">(.*?)</div>', page, re.S)[1]
    sentences = [extract_text(text) for text in re.findall(r"<p>(.*?)</p>", summary, re.S)]
    assert len(sentences) == 3
    assert all(sentence.endswith(".") and ". " not in sentence for sentence in sentences)
    return sentences


def parse_figures(page):
    return [ElementTree.fromstring(text) for text in re.findall(r"<figure.*?</figure>", page, re.S)]


def find_by_class(element, css_class):
    return [child for child in element.iter() if css_class in child.get("class", "").split()]


def select_figures(page, axis_title):
    """Return the figures that have an axis whose title starts with `axis_title`."""
    return [
        figure
        for figure in parse_figures(page)
        if any(title.text.startswith(axis_title) for title in find_by_class(figure, "axis-title"))
    ]


def assert_page_conventions(page):
    """Check that a page is self-contained, defines its terms, and has a title on every axis."""
    assert not re.search(r"<script|src=|url\(|@import|href=\"(?!#|data:)", page)
    assert all(f'id="{anchor}"' in page for anchor in re.findall(r'href="#(\w+)"', page))
    body, glossary = page.partition("</style>")[2].split('<h2 id="terms">')
    defined_terms = " ".join(re.findall(r"<dt>(.*?)</dt>", glossary))
    for pattern in TERM_PATTERNS:
        if re.search(rf"\b{pattern}", extract_text(body), re.I):
            assert re.search(pattern, defined_terms, re.I), pattern
    for figure in parse_figures(page):
        axis_titles = [title.text for title in find_by_class(figure, "axis-title")]
        assert len(axis_titles) == 2
        assert all(re.search(r"\(.+\)$|per hour$|^Animal$", title) for title in axis_titles)


def write_long_study(results_path):
    """Write 70 days of results. Each day but the 31st has short recordings of 2 of 14 animals."""
    rng = np.random.default_rng(0)
    rates_per_hour = dict(zip(LONG_NAMES, rng.lognormal(4, 0.5, len(LONG_NAMES)), strict=True))
    efforts, detections = [], []
    for day, offset in itertools.product(range(len(DATES)), range(2)):
        if day == 30:
            continue
        name = LONG_NAMES[(2 * day + offset) % len(LONG_NAMES)]
        path, started_at = f"/f/{name}/{day}.wav", f"{DATES[day]}T{rng.integers(5, 19):02}:00:00"
        efforts.append(RecordingEffort(path, 1, started_at, "", [(0, 900)]))
        for label, fraction in (("alarm", 0.1), ("close call", 0.9)):
            onsets_s = rng.uniform(0, 899, rng.poisson(fraction * rates_per_hour[name] / 4))
            detections += [(path, onset_s, label, 0.9, "ok") for onset_s in onsets_s.tolist()]
    return write_detection_results(results_path, efforts, detections, ["alarm", "close call"])


def write_short_study(results_path, call_count=40, *, label="a", error_message="", model="m"):
    path = f"/f/{label}/r.wav"
    effort = RecordingEffort(path, 1, "", "", [(0, 1800)], error_message=error_message)
    detections = [(path, index, label, 0.9, "ok") for index in range(call_count)]
    return write_detection_results(results_path, [effort], detections, [label], model=model)


def render_rates_page(results_path, **options):
    summary = meercall.summarise_rates(
        results_path, out=results_path.with_name("rates.csv"), **options
    )
    page = summary.report_path.read_text("utf-8")
    assert_page_conventions(page)
    return page, summary.rows


def review_sample(results_path, rejected_count):
    session = ReviewSession(ReviewOptions([str(results_path)], sample_size=20))
    item_ids = session.select_item_ids({})
    session.apply_edit(ReviewEdit("reject", item_ids[:rejected_count]))
    session.apply_edit(ReviewEdit("accept", item_ids[rejected_count:]))


@pytest.fixture(scope="module")
def long_study_page(tmp_path_factory):
    results_path = write_long_study(tmp_path_factory.mktemp("study") / "calls.csv")
    return render_rates_page(results_path, path="{individual}/*")[0]


def test_intervals_are_drawn_behind_the_bars(long_study_page):
    figures = [
        figure for figure in parse_figures(long_study_page) if find_by_class(figure, "interval")
    ]
    assert len(figures) == 6
    for figure in figures:
        css_classes = [element.get("class") for element in figure.iter()]
        drawing_order = [name for name in css_classes if name in ("interval", "bar")]
        assert drawing_order == ["interval", "bar"] * (len(drawing_order) // 2)


def test_wide_intervals_do_not_flatten_the_bars():
    assert compute_axis_limit([ChartBar("a", 10, 0, 10_000)]) == 20
    assert compute_axis_limit([ChartBar("a", 10, 5, 15)]) == 16
    assert compute_axis_limit([ChartBar("a", 0, 0, 370)]) == 400
    assert compute_axis_limit([ChartBar("a", None)]) == 1


@pytest.mark.parametrize(("axis_title", "bar_count"), [("Date", 70), ("Clock time", 24)])
def test_axis_labels_do_not_touch(long_study_page, axis_title, bar_count):
    figures = select_figures(long_study_page, axis_title)
    assert len(figures) == 3
    for figure in figures:
        slots = figure.findall("svg/g")
        assert len(slots) == bar_count
        labels = [
            (float(re.search(r"[\d.]+", slot.get("transform"))[0]), label.text)
            for slot in slots
            for label in find_by_class(slot, "label")
        ]
        assert len(labels) >= 10
        for (left_x, _), (right_x, text) in itertools.pairwise(labels):
            assert right_x - left_x > DIGIT_WIDTH * (len(text) + 1)


def test_date_with_no_effort_is_marked(long_study_page):
    for figure in select_figures(long_study_page, "Date"):
        slots = figure.findall("svg/g")
        titles = [slot.findtext("title") for slot in slots if find_by_class(slot, "no-effort")]
        assert titles == [f"{DATES[30]}: no analysed audio"]


def test_long_animal_names_are_complete(long_study_page):
    figures = select_figures(long_study_page, "Animal")
    assert len(figures) == 3
    for figure in figures:
        assert [cell.text for cell in figure.findall(".//th[@scope='row']")] == LONG_NAMES


def test_rates_summary_gives_the_rate_and_the_interval_of_the_table(tmp_path):
    page, (row,) = render_rates_page(write_short_study(tmp_path / "c.csv"))
    result, uncertainty, next_step = extract_summary(page)
    assert "“a”, with 80 calls per hour: 40 calls in 30 minutes of analysed audio" in result
    assert f"is {row['per_hour_low']:.3g} to {row['per_hour_high']:.0f} calls" in uncertainty
    assert "meercall review c.csv --sample" in next_step


def test_rates_summary_names_the_most_frequent_class(long_study_page):
    assert extract_summary(long_study_page)[0].startswith("The most frequent class was “close")


def test_rates_summary_names_the_model_if_there_are_several(tmp_path):
    tables = [
        write_short_study(tmp_path / f"{count}.csv", count, model=f"m{count}") for count in (3, 5)
    ]
    summary = meercall.summarise_rates(tables, by="model", out=tmp_path / "rates.csv")
    result = extract_summary(summary.report_path.read_text("utf-8"))[0]
    assert "(model m5), with 10 calls per hour: 5 calls in 30 minutes" in result


def test_rates_summary_with_no_calls(tmp_path):
    page, _ = render_rates_page(write_short_study(tmp_path / "c.csv", 0))
    result, uncertainty, next_step = extract_summary(page)
    assert result == "No calls were counted in 30 minutes of analysed audio."
    assert "is 0 to 7.3" in uncertainty
    assert "whether the model missed calls" in next_step


def test_next_step_reports_an_unreadable_recording(tmp_path):
    page, _ = render_rates_page(write_short_study(tmp_path / "c.csv", error_message="is damaged"))
    assert "check the 1 recording that could not be read" in extract_summary(page)[2]


def test_next_step_reports_a_modified_table(tmp_path):
    results_path = write_short_study(tmp_path / "c.csv")
    results_path.write_text("".join(results_path.read_text().splitlines(keepends=True)[:-1]))
    page, _ = render_rates_page(results_path)
    assert "c.csv has changed" in extract_summary(page)[2]
    assert "has 39 detections, but detect wrote 40" in page


@pytest.mark.parametrize(
    ("rejected_count", "path_pattern", "expected_text"),
    [
        (10, None, "adjusted rate of 40 calls per hour"),
        (1, None, "name the animal"),
        (1, "{individual}/*", "meercall evaluate"),
    ],
)
def test_next_step_and_methods_after_a_reviewed_sample(
    tmp_path, rejected_count, path_pattern, expected_text
):
    results_path = write_short_study(tmp_path / "c.csv")
    review_sample(results_path, rejected_count)
    page, _ = render_rates_page(results_path, path=path_pattern)
    assert expected_text in extract_summary(page)[2]
    methods = extract_text(re.search(r'<p id="methods">(.*?)</p>', page, re.S)[1])
    for method in ("jackknife", "Student's t", "quasi-Poisson", "Garwood", "Agresti", "stratified"):
        assert method in methods


def test_rates_page_escapes_user_text(tmp_path):
    results_path = write_short_study(tmp_path / "c.csv", label=MARKUP, model=MARKUP)
    (tmp_path / "r.csv").write_text("file,date\nr.wav,<i>day\n")
    page, _ = render_rates_page(results_path, path="{individual}/*", recordings=tmp_path / "r.csv")
    assert "<i" not in page
    assert MARKUP in extract_summary(page)[0]
    assert select_figures(page, "Animal")[0].findtext(".//th[@scope='row']") == MARKUP


def read_stored_annotations(fixed_bundle):
    audio_directory = fixed_bundle.parents[1] / "audio"
    rows = read_csv_rows(audio_directory / "labels.csv")
    return [row | {"file": audio_directory / row["file"]} for row in rows]


def render_evaluation_page(directory, fixed_bundle, rows, **options):
    write_table(directory / "labels.csv", rows[0], (row.values() for row in rows))
    result = meercall.evaluate_model(
        directory / "labels.csv", model=fixed_bundle, report=directory / "r.html", jobs=1, **options
    )
    page = result.report_path.read_text("utf-8")
    assert_page_conventions(page)
    return page, result


def parse_outcome_table(page):
    """Return the table of outcomes as {class: {column heading: count}}."""
    table = ElementTree.fromstring(re.search(r'<table id="outcomes">.*?</table>', page, re.S)[0])
    (_, *headings), *rows = ([cell.text for cell in row] for row in table.iter("tr"))
    return {label: dict(zip(headings, map(int, counts), strict=True)) for label, *counts in rows}


def parse_interval(sentence):
    return map(float, re.search(r"interval of \w+ is ([\d.]+) to ([\d.]+),", sentence).groups())


def test_evaluation_page_counts_misses_by_class(tmp_path, fixed_bundle):
    rows = read_stored_annotations(fixed_bundle)
    # Annotate the silence in the middle of three gaps between calls.
    for label, (previous, following) in zip(
        ("al", "sn", "sn"), itertools.pairwise(rows.copy()), strict=False
    ):
        middle_s = (float(previous["end_s"]) + float(following["start_s"])) / 2
        rows.append(previous | {"start_s": middle_s, "end_s": middle_s + 0.02, "label": label})
    page, result = render_evaluation_page(tmp_path, fixed_bundle, rows)
    table = parse_outcome_table(page)
    miss_counts = Counter(row["label"] for row in result.errors if row["error"] == "miss")
    assert miss_counts >= Counter(al=1, sn=2)
    assert table.pop("All classes")["Missed call"] == miss_counts.total()
    for label, counts in table.items():
        assert counts["Missed call"] == miss_counts[label]
        assert counts.pop("Labelled calls") == sum(counts.values()) - counts["False alarm"]

    summary, uncertainty, next_step = extract_summary(page)
    assert f"of {len(rows)} labelled calls" in summary
    assert f"F1 of {result.detection['f1']:.3f}" in summary
    low, high = parse_interval(uncertainty)
    assert low < result.detection["f1"] < high
    assert "not differences between recordings, animals or sites" in uncertainty
    assert f"“missed call”, which occurred {miss_counts.total()} times" in next_step
    assert "in the class “sn”" in next_step


def test_evaluation_page_for_clips_gives_uar(tmp_path, fixed_bundle):
    rows = read_stored_annotations(fixed_bundle)
    page, result = render_evaluation_page(tmp_path, fixed_bundle, rows, labelled="partial")
    summary, uncertainty, _ = extract_summary(page)
    assert result.detection is None
    assert f"(UAR) of {result.uar:.3f}" in summary
    low, high = parse_interval(uncertainty)
    assert low < result.uar <= high
    assert "False alarm" not in parse_outcome_table(page)["All classes"]


def test_evaluation_page_explains_ignore_labels(tmp_path, fixed_bundle):
    rows = read_stored_annotations(fixed_bundle)
    page, _ = render_evaluation_page(tmp_path, fixed_bundle, rows, ignore_labels=True)
    assert "correctly labelled" not in extract_summary(page)[0]
    assert list(parse_outcome_table(page)) == ["call", "All classes"]
    assert select_figures(page, "Threshold on call_score")


def test_evaluation_page_escapes_user_text_and_keeps_long_names(tmp_path, fixed_bundle):
    rows = [
        row | {"individual": LONG_NAMES[index % 2] + MARKUP}
        for index, row in enumerate(read_stored_annotations(fixed_bundle))
    ]
    rows[0]["label"] = MARKUP
    page, _ = render_evaluation_page(tmp_path, fixed_bundle, rows, precision=0)
    assert "<i" not in page
    assert f"was not trained on “{MARKUP}”" in extract_summary(page)[2]
    (figure,) = select_figures(page, "Animal")
    names = [cell.text.partition(" (")[0] for cell in figure.findall(".//th[@scope='row']")]
    assert names == [name + MARKUP for name in LONG_NAMES[:2]]


@pytest.mark.parametrize("hour_count", [1, 1680])
def test_counts_plot_has_complete_names_axis_titles_and_separate_labels(hour_count):
    classes = [*LONG_NAMES[:2], MARKUP]
    counts = HourlyCounts(classes)
    for hour in range(hour_count):
        counts.add_block("r", 3600 * hour, 3600 * hour + 60, [Result("r", label=classes[0])])
    plot = ElementTree.fromstring(render_counts_plot(counts))
    texts = plot.findall(".//{*}text")
    axis_titles = "Calls per hour", "Time from the start of each recording (hours)"
    assert {text.text for text in texts} >= {*classes, *axis_titles, "60"}
    hour_labels = [text for text in texts if text.get("y") == "20"]
    assert len(hour_labels) >= 2
    for left, right in itertools.pairwise(hour_labels):
        assert float(right.get("x")) - float(left.get("x")) > DIGIT_WIDTH * (len(right.text) + 1)
