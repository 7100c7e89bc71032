"""The speed and memory of scoring, detection and review, measured on whole processes."""

import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.measurement import (
    BASELINE_COMMAND,
    MEERCALL_COMMAND,
    CommandFactory,
    format_speedup,
    format_time_ratio,
    measure_peak_megabytes,
    run_command,
    time_commands,
)
from benchmarks.workspace import BenchmarkWorkspace

CLIP_COUNT = 20_000
SMALL_CLIP_COUNT = 2_000  # for the slow feature sets
READ_BASELINE_NAME = "reading and resampling"


def create_command_factory(
    workspace: BenchmarkWorkspace, subcommand: str, source: Path, bundle: Path, jobs: int = 1
) -> CommandFactory:
    """Return a factory of `score`, `detect` or `embed` commands, each with a new output file."""
    command = *MEERCALL_COMMAND, subcommand, source, "--model", bundle, "--jobs", jobs
    return lambda: (*command, "--out", workspace.create_scratch_path("out.csv"))


def create_script_factory(function_name: str, *arguments: object) -> CommandFactory:
    """Return a factory of the command that runs one function of `baselines.py`."""
    return lambda: (*BASELINE_COMMAND, function_name, *arguments)


def measure_score_speed(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Time `score` on many clips with one and two jobs, and its start-up on one clip."""
    clips, bundle = workspace.get_clips(CLIP_COUNT), workspace.get_bundle()
    score_seconds, read_seconds = time_commands(
        create_command_factory(workspace, "score", clips, bundle),
        create_script_factory("read_clips", clips),
        is_single_core=True,
    )
    yield format_time_ratio(
        f"score, {CLIP_COUNT} clips, one core", score_seconds, READ_BASELINE_NAME, read_seconds
    )
    yield _measure_two_job_speedup(workspace, "score", clips, bundle)
    (svc_seconds,) = time_commands(
        create_script_factory("run_compare_svc", workspace.get_clips(SMALL_CLIP_COUNT)),
        is_single_core=True,
        repeat_count=1,
    )
    yield format_speedup(
        "the same, one core",
        score_seconds,
        f"a ComParE and SVC script, scaled up from {SMALL_CLIP_COUNT} clips",
        svc_seconds * CLIP_COUNT / SMALL_CLIP_COUNT,
    )
    clip = next(clips.rglob("*.wav"))
    startup_seconds, import_seconds = time_commands(
        lambda: (*MEERCALL_COMMAND, "score", clip, "--model", bundle),
        lambda: (sys.executable, "-c", "import onnxruntime, soundfile, soxr, typer"),
        repeat_count=10,
    )
    yield format_time_ratio(
        "score, one clip", startup_seconds, "importing its libraries", import_seconds
    )


def measure_detect_speed(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Time `detect` on 100 minutes of audio with dense calls, and with sparse calls."""
    bundle = workspace.get_bundle()

    def time_detect_and_read(recording: Path) -> list[float]:
        return time_commands(
            create_command_factory(workspace, "detect", recording, bundle),
            create_script_factory("read_recording", recording),
            is_single_core=True,
        )

    dense_recording = workspace.get_long_recording(100)
    detect_seconds, read_seconds = time_detect_and_read(dense_recording)
    title = f"detect, 100 minutes, one core ({6000 / detect_seconds:.0f} times real time)"
    yield format_time_ratio(title, detect_seconds, READ_BASELINE_NAME, read_seconds)
    yield _measure_two_job_speedup(workspace, "detect", dense_recording, bundle)
    sparse_recording = workspace.get_long_recording(100, is_sparse=True)
    detect_seconds, read_seconds = time_detect_and_read(sparse_recording)
    title = "detect, 100 minutes with one call per minute, one core"
    yield format_time_ratio(title, detect_seconds, READ_BASELINE_NAME, read_seconds)


def measure_inference_memory(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Measure the peak memory of `detect` and `score` at two input sizes."""
    cases = (
        ("detect", "10 minutes", workspace.get_long_recording(10)),
        ("detect", "100 minutes", workspace.get_long_recording(100)),
        ("score", f"{CLIP_COUNT} clips", workspace.get_clips(CLIP_COUNT)),
        ("score", f"{10 * CLIP_COUNT} clips", workspace.get_clips(10 * CLIP_COUNT)),
    )
    for subcommand, size, source in cases:
        factory = create_command_factory(workspace, subcommand, source, workspace.get_bundle(), 2)
        largest_mb, _ = measure_peak_megabytes(factory())
        yield f"{subcommand}, {size}: {largest_mb:.0f} MB in the largest process"


def measure_code_path_speeds(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Time the other commands, the Python API, compressed audio and other feature sets."""
    create_factory = partial(create_command_factory, workspace)
    bundle = workspace.get_bundle()
    clips, small_clip_set = workspace.get_clips(CLIP_COUNT), workspace.get_clips(SMALL_CLIP_COUNT)
    recording = workspace.get_long_recording(100)
    table_path = recording.with_name("calls.csv")
    clip_baseline = create_script_factory("read_clips", clips)
    recording_baseline = create_script_factory("read_recording", recording)
    # Each case is a command and its baseline.
    cases: dict[str, tuple[CommandFactory, CommandFactory]] = {
        "score, a table of segments": (
            create_factory("score", table_path, bundle),
            create_script_factory("read_segments", table_path),
        ),
        "embed": (create_factory("embed", clips, bundle), clip_baseline),
        "evaluate": (
            lambda: (*MEERCALL_COMMAND, "evaluate", clips, "--model", bundle),
            clip_baseline,
        ),
        "inspect": (lambda: (*MEERCALL_COMMAND, "inspect", clips), clip_baseline),
        "Python, score on files": (
            create_script_factory("call_model_method", bundle, "score", clips),
            clip_baseline,
        ),
        "Python, score on arrays": (
            create_script_factory("score_arrays", bundle, clips),
            clip_baseline,
        ),
        "Python, detect": (
            create_script_factory("call_model_method", bundle, "detect", recording),
            recording_baseline,
        ),
        "detect, no detector": (
            create_factory("detect", recording, workspace.get_bundle(has_detector=False)),
            recording_baseline,
        ),
    }
    for suffix in ("flac", "mp3"):
        compressed_clips = workspace.get_clips(CLIP_COUNT // 4, suffix)
        compressed_recording = workspace.get_long_recording(30, suffix)
        cases[f"score, {suffix}"] = (
            create_factory("score", compressed_clips, bundle),
            create_script_factory("read_clips", compressed_clips),
        )
        cases[f"detect, {suffix}"] = (
            create_factory("detect", compressed_recording, bundle),
            create_script_factory("read_recording", compressed_recording),
        )
    for features in ("cnn", "catch22", "egemaps", "compare", "wav2vec2-960h"):
        classifier_bundle = workspace.get_bundle(features, has_detector=False)
        cases[f"score, {features}, {SMALL_CLIP_COUNT} clips"] = (
            create_factory("score", small_clip_set, classifier_bundle),
            create_script_factory("read_clips", small_clip_set),
        )
    for title, factories in cases.items():
        seconds, read_seconds = time_commands(*factories, is_single_core=True, repeat_count=1)
        yield format_time_ratio(title, seconds, READ_BASELINE_NAME, read_seconds)


def measure_review_startup(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Time `review` from the command to the first 24 spectrograms, at two table sizes."""
    clips, bundle = workspace.get_clips(CLIP_COUNT), workspace.get_bundle()
    header, *rows = run_command((*MEERCALL_COMMAND, "score", clips, "--model", bundle)).splitlines()
    # Review merges rows with the same span, so each clip's five copies get different start times.
    rows = [row.replace(",0.0,", f",0.00{copy},", 1) for row in rows for copy in range(5)]
    for row_count in (len(rows) // 10, len(rows)):
        results_path = workspace.create_scratch_path("scores.csv")
        results_path.write_text("\n".join([header, *rows[:row_count]]))
        latencies = []
        for _ in range(3):
            with open_review_page(results_path) as (page, start_time):
                page.locator(".card.drawn").nth(23).wait_for()
                latencies.append(time.perf_counter() - start_time)
        yield (
            f"review, {row_count} rows: "
            f"24 spectrograms drawn {min(latencies):.2f} s after the command"
        )


@contextmanager
def open_review_page(path: Path) -> Iterator[tuple[Any, float]]:
    """Start `review` on `path`, and load its page in a browser that is already running.

    Yields:
        The Playwright page, and the value of `time.perf_counter` when the command started.
    """
    from playwright.sync_api import sync_playwright

    command = [*MEERCALL_COMMAND, "review", str(path), "--no-browser"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start_time = time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                url_matches = (re.search(r"http://\S+", line) for line in server.stderr or ())
                page.goto(next(filter(None, url_matches))[0])
                yield page, start_time
            finally:
                server.terminate()


def _measure_two_job_speedup(
    workspace: BenchmarkWorkspace, subcommand: str, source: Path, bundle: Path
) -> str:
    one_job_seconds, two_job_seconds = time_commands(
        *(create_command_factory(workspace, subcommand, source, bundle, jobs) for jobs in (1, 2))
    )
    return format_speedup("the same, --jobs 2", two_job_seconds, "--jobs 1", one_job_seconds)
