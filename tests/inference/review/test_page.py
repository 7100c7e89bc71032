"""End-to-end tests of the review page, with a real server and a headless browser."""

import contextlib
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import replace

import pytest
from filelock import FileLock
from playwright.sync_api import expect, sync_playwright

from helpers import (
    MEERCALL_COMMAND,
    find_free_port,
    list_call_tuples,
    load_dataset,
    read_csv_rows,
    read_visible_files,
    run_cli,
    run_in_background,
    write_noise,
    write_recordings,
)
from meercall import load
from meercall.evaluation.metrics import match_calls

# The page must not parse this label as HTML, and a spreadsheet must not read it as a formula.
MARKUP_LABEL = "=<img src=x onerror=alert(1)>"
PLOT_LEFT_MARGIN_PIXELS = 46


@pytest.fixture(scope="module")
def browser():
    if not (chromium_path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=chromium_path)


@pytest.fixture
def page(browser):
    """A browser tab. The test fails if a script throws an uncaught error."""
    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        uncaught_errors = []
        context.on("weberror", lambda web_error: uncaught_errors.append(web_error.error))
        yield context.new_page()
        assert not uncaught_errors


@contextlib.contextmanager
def run_review_server(directory, *arguments):
    """Run `meercall review` and yield its URL. On exit it is killed, with no graceful shutdown."""
    command = *MEERCALL_COMMAND, "review", *arguments, "--no-browser"
    with run_in_background(*command, cwd=directory, stderr=subprocess.PIPE) as server:
        yield re.search(r"http://\S+", server.stderr.readline())[0]


def open_grid(page, url):
    """Open the grid of `scored_project` in table order, and wait for all thumbnails."""
    page.goto(f"{url}#order=table")
    expect(page.locator(".card.drawn")).to_have_count(18)


def press_keys(page, *keys, expected_message=None):
    """Clear the page's message, press `keys`, and wait for `expected_message` if it is set."""
    page.evaluate("document.querySelector('#message').textContent = ''")
    for key in keys:
        page.keyboard.press(key)
    if expected_message:
        expect(page.locator("#message")).to_contain_text(expected_message)


def label_selection(page, label):
    page.keyboard.press("l")
    page.keyboard.type(label)
    press_keys(page, "Enter", expected_message=f"labelled {label}")


def drag_on_timeline(page, start_s, end_s):
    plot = page.locator("#plot")
    view_start_s, view_end_s = map(float, plot.get_attribute("data-shows").split())
    box = plot.bounding_box()
    left, width = box["x"] + PLOT_LEFT_MARGIN_PIXELS, box["width"] - PLOT_LEFT_MARGIN_PIXELS
    start_x, end_x = (
        left + width * (time_s - view_start_s) / (view_end_s - view_start_s)
        for time_s in (start_s, end_s)
    )
    page.mouse.move(start_x, 400)
    page.mouse.down()
    page.mouse.move(end_x, 400)
    page.mouse.up()


def test_corrections_and_undo_history_persist_after_the_server_is_killed(page, scored_project):
    original_scores = (scored_project / "scores.csv").read_bytes()
    port_option = "--port", find_free_port()
    with run_review_server(scored_project, "scores.csv", *port_option) as url:
        open_grid(page, url)
        with page.expect_response(re.compile("/audio.*agg")) as audio_response:
            press_keys(page, "Space")
        assert audio_response.value.ok
        press_keys(page, "a", "3", "x", "x", "u", *["Shift+ArrowRight"] * 2, "Shift+ArrowLeft")
        label_selection(page, MARKUP_LABEL)
        expect(page.locator("#message")).to_contain_text("Saved: 2")
    press_keys(page, "a", expected_message="does not respond")
    with run_review_server(scored_project, "scores.csv", *port_option):
        press_keys(page, "u", "y", expected_message="redone")
        page.select_option("[name=label]", MARKUP_LABEL)
        page.wait_for_url(re.compile("label=.3D"))
        page.reload()
        expect(page.locator("#review-progress")).to_contain_text("5 of 18")
        expect(page.locator(".card .label")).to_have_text([MARKUP_LABEL] * 2)
        expect(page.locator("img")).to_have_count(0)

    corrections_path = scored_project / "scores.corrections.csv"
    saved_labels = [row["label"] for row in read_csv_rows(corrections_path)]
    assert saved_labels == ["agg", "sn", "", *[f"'{MARKUP_LABEL}"] * 2]
    assert (scored_project / "scores.csv").read_bytes() == original_scores
    dataset = load_dataset(scored_project / "clips", corrections_path)
    assert len(dataset.background_clips) == 1
    label_counts = Counter(call.label for call in dataset.calls)
    assert label_counts == {"agg": 2, "al": 6, "sn": 7, MARKUP_LABEL: 2}


def test_from_no_labels_to_a_model(page, tmp_path):
    audio_directory = tmp_path / "card"
    true_calls = load_dataset(
        write_recordings(
            audio_directory, recording_count=3, seed=4, classes=("al", "sn"), duration_seconds=6
        )
    ).calls
    (audio_directory / "labels.csv").unlink()
    original_files = read_visible_files(audio_directory)
    new_labels = {"al": "alarm aerial", "sn": "alarm terrestrial"}
    with run_review_server(tmp_path, "card") as url:
        for file in sorted({call.file for call in true_calls}):
            page.goto("about:blank")
            page.goto(f"{url}#file={file}")
            expect(page.locator("#plot")).to_have_attribute("data-shows", "0.000 6.000")
            for call in (call for call in true_calls if call.file == file):
                drag_on_timeline(page, *call.interval)
                label_selection(page, new_labels[call.label])
            press_keys(page, "Escape", "k", expected_message="Saved")
        press_keys(page, "Home", "ArrowRight", "q", expected_message="most similar calls")
        expect(page.locator(".card .label").nth(1)).to_contain_text("alarm")
        page.click("#export [value=raven]")
        expect(page.locator("#message")).to_contain_text(f"Wrote {len(true_calls)} labels")
    assert read_visible_files(audio_directory) == original_files
    corrections_path = tmp_path / "card.corrections.csv"
    exported_dataset = load_dataset(audio_directory, tmp_path / "card.raven")
    assert list_call_tuples(exported_dataset) == list_call_tuples(load_dataset(corrections_path))
    train_options = "--features", "egemaps", "--folds", 2, "--effort", 0.1
    run_cli("train", corrections_path, *train_options, cwd=tmp_path)
    detections = load(tmp_path / "models/champion").detect(audio_directory)
    expected_calls = [replace(call, label=new_labels[call.label]) for call in true_calls]
    assert len(match_calls(expected_calls, detections)) > 0.7 * len(true_calls)


def test_timeline_resizes_splits_merges_and_deletes_calls(page, tmp_path):
    write_noise(tmp_path / "r.wav", 6)
    (labels_path := tmp_path / "r.txt").write_text("1\t2\ta\n")
    corrections_path = tmp_path / "r.corrections.csv"

    def read_corrected_calls():
        calls = load_dataset(labels_path, corrections_path).calls
        return [(round(call.start_s, 1), round(call.end_s, 1), call.label) for call in calls]

    with run_review_server(tmp_path, "r.wav") as url:
        page.goto(url)
        expect(page.locator(".card.drawn")).to_have_count(1)
        press_keys(page, "t")
        expect(page.locator("#timeline-status")).to_contain_text("0:01.000 to 0:02.000")
        expect(page.locator("#plot")).to_have_attribute("data-shows", "0.000 6.000")
        drag_on_timeline(page, 2, 4)
        expect(page.locator("#timeline-status")).to_contain_text("added")
        assert read_corrected_calls() == [(1, 4, "a")]
        drag_on_timeline(page, 3, 3)
        press_keys(page, "b", expected_message="Saved")
        assert read_corrected_calls() == [(1, 3, "a"), (3, 4, "a")]
        press_keys(page, "j", "f", expected_message="focal yes")
        assert read_corrected_calls() == [(1, 4, "a")]
        press_keys(page, "Escape", "i", *"." * 16, "o")
        label_selection(page, "b")
        press_keys(page, *"," * 48, "i", expected_message="Saved")
        assert read_corrected_calls() == [(1, 4, "a"), (1.1, 4, "b")]
        press_keys(page, "Delete", expected_message="Saved")
        assert read_corrected_calls() == [(1, 4, "a")]
        assert load_dataset(labels_path, corrections_path).calls[0].columns["focal"] == "yes"
        for _ in range(7):
            press_keys(page, "u", expected_message="undone")
    assert read_corrected_calls() == [(1, 2, "a")]
    assert labels_path.read_text() == "1\t2\ta\n"


def test_decision_applies_to_all_calls_in_a_map_region(page, scored_project):
    with run_review_server(scored_project, "scores.csv") as url:
        open_grid(page, url)
        page.keyboard.press("m")
        expect(page.locator("#map p")).to_contain_text("18 of 18 calls, by embeddings")
        box = page.locator("#map canvas").bounding_box()
        page.mouse.move(box["x"] + 1, box["y"] + 1)
        page.mouse.down()
        for x, y in ((0.5, 0), (0.5, 1), (0, 1)):
            page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        page.mouse.up()
        expect(page.locator("#page-range")).to_contain_text("in the region")
        selected_count = page.locator(".card").count()
        page.keyboard.press("x")
        expect(page.locator("#message")).to_contain_text(f"Saved: {selected_count} marked")
    assert 0 < len(read_csv_rows(scored_project / "scores.corrections.csv")) == selected_count < 18


def test_undo_does_not_overwrite_a_decision_from_a_second_tab(page, scored_project):
    with run_review_server(scored_project, "scores.csv") as url:
        open_grid(page, url)
        open_grid(second_page := page.context.new_page(), url)
        label_selection(page, "zz")
        label_selection(second_page, "aa")
        press_keys(page, "u", expected_message="Not undone")
        page.evaluate("dispatchEvent(new Event('focus'))")
        press_keys(page, "5", expected_message="labelled aa")
        press_keys(second_page, "ArrowRight", "5", expected_message="labelled aa")
    rows = read_csv_rows(scored_project / "scores.corrections.csv")
    assert [row["label"] for row in rows] == ["aa"] * 3


def test_nothing_is_saved_for_keys_in_a_menu_or_while_the_table_is_locked(page, scored_project):
    corrections_path = scored_project / "scores.corrections.csv"
    with run_review_server(scored_project, "scores.csv") as url:
        open_grid(page, url)
        press_keys(page, "a", expected_message="Saved")
        page.focus("[name=status]")
        press_keys(page, "ArrowDown", "ArrowDown", "Enter")
        page.focus("[name=label]")
        press_keys(page, *"chuck", "Escape")
        expect(page.locator(".card")).to_have_count(1)
        original_bytes = corrections_path.read_bytes()
        assert [row["decision"] for row in read_csv_rows(corrections_path)] == ["accepted"]
        with FileLock(scored_project / f".{corrections_path.name}.meercall-lock"):
            press_keys(page, "x", expected_message="another program has it open")
        (libreoffice_lock_path := scored_project / f".~lock.{corrections_path.name}#").touch()
        press_keys(page, "x", expected_message=libreoffice_lock_path.name)
        assert corrections_path.read_bytes() == original_bytes
        libreoffice_lock_path.unlink()
        press_keys(page, "x", expected_message="Saved: 1")
