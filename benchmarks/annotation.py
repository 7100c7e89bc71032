"""The annotation workflow: search by example, the timeline, and a simulated annotator."""

import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.accuracy import MIN_TEST_CALLS_PER_CLASS
from benchmarks.detection import evaluate_bundle_detections
from benchmarks.measurement import (
    MEERCALL_COMMAND,
    CommandLine,
    format_time_ratio,
    measure_peak_megabytes,
    run_command,
    time_commands,
)
from benchmarks.speed import READ_BASELINE_NAME, create_script_factory, open_review_page
from benchmarks.workspace import SHARED_DATA_DIRECTORY, BenchmarkWorkspace, read_calls
from meercall.audio.identity import Recording
from meercall.curation.edits import ReviewEdit
from meercall.curation.items import format_item_id
from meercall.curation.options import ReviewOptions
from meercall.curation.session import ReviewSession
from meercall.evaluation.metrics import match_calls
from meercall.intervals import compute_iou
from meercall.jobs.inputs import Segment
from meercall.jobs.runner import run_job
from meercall.jobs.workers import WorkerPool
from meercall.search.examples import read_queries
from meercall.search.pipeline import SearchPipeline
from meercall.span import Call, Span, group_timed_spans_by_file
from meercall.storage.table_writer import write_table

DECISION_COUNT = 150  # the simulated annotator's budget
CHECKED_RECORDING_COUNT = 4  # the recordings that are annotated in full
REDRAW_IOU_THRESHOLD = 0.7  # the annotator redraws a candidate whose IoU with the call is lower


def measure_search_accuracy(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Measure the R-precision of `search`, with each class's last training call as the query."""
    for directory in (
        SHARED_DATA_DIRECTORY / "finch-forest",
        SHARED_DATA_DIRECTORY / "finch-faint",
        workspace.get_real_dataset("nips4b"),
    ):
        training_calls = read_calls(directory / "train.csv")
        test_calls = read_calls(directory / "test.csv")
        test_files = sorted({call.file for call in test_calls})
        examples = {
            call.label: Call(**vars(call.span), label=call.label) for call in training_calls
        }
        r_precisions = []
        with WorkerPool() as workers:
            for label, call_count in Counter(call.label for call in test_calls).items():
                if call_count >= MIN_TEST_CALLS_PER_CLASS and label in examples:
                    hits = _search_files(examples[label], test_files, call_count, workers)
                    r_precisions.append(len(match_calls(test_calls, hits)) / call_count)
        yield (
            f"{directory.name}: R-precision {statistics.fmean(r_precisions):.3f}, "
            f"{len(r_precisions)} classes"
        )


def build_search_command(
    workspace: BenchmarkWorkspace, recording: Path, example_count: int, jobs: int
) -> CommandLine:
    """Build a command that searches `recording`, with its first `cc` calls as the examples."""
    calls = [call for call in read_calls(recording.with_name("calls.csv")) if call.label == "cc"]
    rows = [(call.file, *call.interval) for call in calls[:example_count]]
    examples_path = workspace.create_scratch_path("examples.csv")
    write_table(examples_path, ("file", "start_s", "end_s"), rows)
    options = "--jobs", jobs, "--out", workspace.create_scratch_path("hits.csv")
    return *MEERCALL_COMMAND, "search", examples_path, "--in", recording, *options


def measure_search_speed(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Measure the time and the memory of `search` on 10 and 100 minutes of audio."""
    for minutes in (10, 100):
        recording = workspace.get_long_recording(minutes)
        build_command = partial(build_search_command, workspace, recording)
        *search_seconds, read_seconds = time_commands(
            partial(build_command, example_count=1, jobs=1),
            partial(build_command, example_count=10, jobs=1),
            create_script_factory("read_recording", recording),
            is_single_core=True,
            repeat_count=2,
        )
        for examples, seconds in zip(("one example", "ten examples"), search_seconds, strict=True):
            title = f"search, {minutes} minutes, {examples}, one core"
            yield format_time_ratio(title, seconds, READ_BASELINE_NAME, read_seconds)
        largest_mb, _ = measure_peak_megabytes(build_command(example_count=1, jobs=2))
        yield f"search, {minutes} minutes: {largest_mb:.0f} MB in the largest process"


def measure_timeline_latency(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Time the timeline's first screen, and jumps to random times, in a 10-hour recording."""

    def write_recording(directory: Path) -> None:
        directory.mkdir()
        samples, sample_rate = soundfile.read(workspace.get_long_recording(10), dtype="int16")
        with soundfile.SoundFile(directory / "night.wav", "w", sample_rate, 1) as audio_file:
            for _ in range(60):
                audio_file.write(samples)

    recording = workspace.get_or_create("ten-hours", write_recording) / "night.wav"
    latencies = []
    with open_review_page(recording) as (page, start_time):
        page.locator("#plot[data-shows]").wait_for()
        startup_seconds = time.perf_counter() - start_time
        yield f"10 hours: the first screen {startup_seconds:.2f} s after the command"
        for target_s in np.random.default_rng(0).integers(10, 35_990, 20):
            page.fill("#go-to", str(target_s))
            start_time = time.perf_counter()
            page.keyboard.press("Enter")
            # The view is centred on the target, so it starts 3 s earlier.
            is_drawn = (
                f"document.querySelector('#plot').dataset.shows.startsWith('{target_s - 3}.')"
            )
            page.wait_for_function(f"() => {is_drawn}", polling=5)
            latencies.append(time.perf_counter() - start_time)
    yield f"20 jumps: median {statistics.median(latencies):.2f} s, slowest {max(latencies):.2f} s"


def simulate_annotation_loop(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Annotate `finch-forest` with a simulated annotator, and evaluate a model trained on that.

    The training table is the oracle. One decision labels, rejects or draws one call, or marks one
    recording as checked.
    """
    data_directory = SHARED_DATA_DIRECTORY / "finch-forest"
    corrections_path = workspace.create_scratch_path("recordings.corrections.csv")
    true_calls = read_calls(data_directory / "train.csv")
    calls_by_file = group_timed_spans_by_file(true_calls)
    session = ReviewSession(ReviewOptions(list(calls_by_file), corrections_path))
    session.candidate_generator.process_blocks()
    decision_counts: Counter[str] = Counter()

    def apply_edit(edit: ReviewEdit) -> None:
        session.apply_edit(edit)
        decision_counts[edit.action] += 1

    def draw_call(call: Call) -> None:
        apply_edit(ReviewEdit("redraw", spans=[replace(call.span, channel=1)], label=call.label))

    def label_items(items: Sequence[Call]) -> None:
        matches = match_calls(true_calls, items, require_same_label=False)
        call_by_item_identity = {id(item): call for call, item in matches}
        for item in items[: DECISION_COUNT - decision_counts.total()]:
            if (call := call_by_item_identity.get(id(item))) is None:
                apply_edit(ReviewEdit("reject", ids=[format_item_id(item)]))
            elif compute_iou(call.interval, item.interval) >= REDRAW_IOU_THRESHOLD:
                apply_edit(ReviewEdit("label", ids=[format_item_id(item)], label=call.label))
            else:
                draw_call(call)

    # Annotate a few evenly spaced recordings in full.
    file_step = len(calls_by_file) // CHECKED_RECORDING_COUNT
    for file in list(calls_by_file)[::file_step][:CHECKED_RECORDING_COUNT]:
        candidates = list(session.review_index.get_file_items(file).values())
        matches = match_calls(calls_by_file[file], candidates, require_same_label=False)
        label_items([item for _, item in matches])
        for call in calls_by_file[file]:
            if all(call is not matched_call for matched_call, _ in matches):
                draw_call(call)
        duration_seconds = Recording.from_path(file).duration_seconds
        apply_edit(ReviewEdit("check", spans=[Span(file, 1, 0, duration_seconds)]))
    # Spend the remaining decisions on search hits for whichever class has the fewest labels.
    while decision_counts.total() < DECISION_COUNT:
        labelled_items = [item for _, item in session.review_index.iter_items() if item.label]
        rarest_label = Counter(item.label for item in labelled_items).most_common()[-1][0]
        examples = [item for item in labelled_items if item.label == rarest_label]
        hits = session.review_index.find_items(session.search_similar_calls(examples)["ids"])
        label_items([hit for hit in hits if not hit.correction][:5])

    models_directory = workspace.create_scratch_path("models")
    options = "--features", "melnet", "--folds", 2
    run_command(workspace.build_train_command(models_directory, corrections_path, *options))
    metrics = evaluate_bundle_detections(models_directory / "champion", data_directory / "test.csv")
    yield (
        f"finch-forest: typed F1 {metrics['typed F1']:.3f} "
        f"after {decision_counts.total()} decisions ({dict(decision_counts)})"
    )


def _search_files(
    example: Call, files: Sequence[str], hit_count: int, workers: WorkerPool
) -> Sequence[Call]:
    """Return the best `hit_count` hits for one example, without a model."""
    spectrogram_config, queries, _ = read_queries([example])
    pipeline = SearchPipeline(spectrogram_config, queries, hit_count, None, workers)
    blocks = (block for file in files for block in pipeline.matcher.split_recording(Segment(file)))
    block_results = run_job(pipeline.matcher, blocks, workers)
    return pipeline.select_best_hits(hit for _, hits in block_results for hit in hits)
