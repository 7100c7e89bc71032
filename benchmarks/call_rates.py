"""`summarise` on simulated detections: the coverage of its confidence intervals, and its speed."""

import itertools
import shutil
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measurement import (
    MEERCALL_COMMAND,
    CommandLine,
    format_time_ratio,
    measure_peak_megabytes,
    time_commands,
)
from benchmarks.speed import create_script_factory
from benchmarks.workspace import BenchmarkWorkspace
from meercall.curation.edits import ReviewEdit
from meercall.curation.options import ReviewOptions
from meercall.curation.session import ReviewSession
from meercall.rates.summary import RateOptions, build_rate_analysis
from meercall.rates.tables import compute_rate_table
from meercall.results.effort import DetectionEffort, ModelMetadata, RecordingEffort, get_effort_path
from meercall.results.types import DETECTION_COLUMNS, RESULT_COLUMNS
from meercall.storage.table_writer import write_rows
from meercall_training.data.demo import CALL_TYPES

TRIAL_COUNT = 300
PRIORITY_REVIEW_COUNT = 20  # the least confident detections, which are reviewed first
REVIEW_SAMPLE_SIZE = 60
BOUTS_PER_HOUR = 4
CALLS_PER_BOUT = 8
LOG_DAILY_RATE_STD = 0.3
PRECISION_BETA_PARAMETERS = 8, 2  # of the distribution of precision over animals
MEAN_PRECISION = PRECISION_BETA_PARAMETERS[0] / sum(PRECISION_BETA_PARAMETERS)
DETECTIONS_PER_RECORDING = 1000  # in the speed benchmark

type SimulatedDetection = tuple[str, float, str, float, str]


def write_detection_results(
    table_path: Path,
    recordings: list[RecordingEffort],
    detections: Iterable[SimulatedDetection],
    classes: Iterable[str] = "a",
    model: str = "m",
) -> Path:
    """Write a results table and its effort file, as `detect` does.

    Args:
        table_path: The table to write, which is also returned.
        recordings: The effort of each recording. Their `row_count` is increased in place.
        detections: Tuples of `(path, start_s, label, confidence, status)`. Each lasts 0.1 s.
        classes: The model's class names.
        model: The model's name.
    """
    metadata = ModelMetadata(
        model, list(classes), dict.fromkeys(classes, 0.5), "grouped", False, {}, {}
    )
    recordings_by_path = {recording.path: recording for recording in recordings}
    # The probabilities, `time` and `DETECTION_COLUMNS`, with cells of a realistic length.
    constant_cells = (
        *[0.012345] * len(metadata.classes),
        *("2024-05-01T05:30:00.000+00:00", 0.9876, -32.1, 12.3, 480.0, 2310.0, 812.0),
    )

    def generate_rows() -> Iterator[tuple[object, ...]]:
        probability_columns = (f"p_{name}" for name in metadata.classes)
        yield *RESULT_COLUMNS, *probability_columns, "time", *DETECTION_COLUMNS
        for path, start_s, label, confidence, status in detections:
            recordings_by_path[path].row_count += 1
            end_s = round(start_s + 0.1, 4)
            yield path, 1, start_s, end_s, label, confidence, status, "", model, *constant_cells

    table_path.parent.mkdir(parents=True, exist_ok=True)
    with table_path.open("w", encoding="utf-8", newline="") as stream:
        write_rows(stream, generate_rows())
    effort = DetectionEffort(metadata, table_path.parent.as_posix(), recordings)
    get_effort_path(table_path).write_bytes(effort.to_json())
    return table_path


def simulate_rate_estimates(
    directory: Path, animal_count: int, log_rate_std: float, rng: np.random.Generator
) -> dict[str, tuple[Any, ...]]:
    """Simulate the detections of one field study, review some, and estimate the call rate.

    Animals differ in rate, recording effort and precision, days differ in rate, and calls come in
    bouts. False positives tend to have lower confidence. The least confident detections are
    reviewed first, and then a random sample.

    Args:
        directory: A scratch directory, which is deleted afterwards.
        animal_count: The number of animals.
        log_rate_std: The standard deviation of the logarithm of their call rates.
        rng: The random generator.

    Returns:
        `(true_value, estimate, low, high)` for `per_hour`, `precision` and `adjusted_per_hour`.
        Empty if there were no detections.
    """
    recordings, detections, is_true_positive = [], [], {}
    for animal in range(animal_count):
        rate_factor = rng.lognormal(-(log_rate_std**2) / 2, log_rate_std)
        precision = rng.beta(*PRECISION_BETA_PARAMETERS)
        for day in range(1, rng.integers(3, 7)):
            path = f"/field/m{animal}/{day}.wav"
            recordings.append(RecordingEffort(path, 1, f"2024-05-0{day}T06:00:00", "", [(0, 3600)]))
            daily_factor = rng.lognormal(-(LOG_DAILY_RATE_STD**2) / 2, LOG_DAILY_RATE_STD)
            bout_count = rng.poisson(BOUTS_PER_HOUR * rate_factor * daily_factor)
            for bout_start_s in rng.uniform(0, 3600, bout_count):
                gaps_s = 0.2 + rng.exponential(2, rng.geometric(1 / CALLS_PER_BOUT))
                for start_s in ((bout_start_s + gaps_s.cumsum()) % 3600).round(4).tolist():
                    is_call = is_true_positive[path, start_s] = rng.random() < precision
                    confidence = round(rng.beta(2 + 3 * is_call, 2), 4)
                    detections.append((path, start_s, "a", confidence, "ok"))
    table_path = write_detection_results(directory / "calls.csv", recordings, detections)
    if not detections:
        return {}
    options = RateOptions([table_path], path_pattern="{individual}/*")
    (unreviewed_row,) = compute_rate_table(build_rate_analysis(options).rate_data, ["label"])
    for sample_size in (None, REVIEW_SAMPLE_SIZE):
        session = ReviewSession(
            ReviewOptions([str(table_path)], sample_size=sample_size, seed=int(rng.integers(10**9)))
        )
        ids = session.select_item_ids({})[: sample_size or PRIORITY_REVIEW_COUNT]
        items = session.review_index.find_items(ids)
        are_calls = [is_true_positive[item.file, item.start_s] for item in items]
        accepted_ids = list(itertools.compress(ids, are_calls))
        session.apply_edit(ReviewEdit("accept", accepted_ids))
        session.apply_edit(ReviewEdit("reject", [id_ for id_ in ids if id_ not in accepted_ids]))
    (reviewed_row,) = compute_rate_table(build_rate_analysis(options).rate_data, ["label"])
    shutil.rmtree(directory)
    detections_per_hour = BOUTS_PER_HOUR * CALLS_PER_BOUT
    cases = (
        (unreviewed_row, "per_hour", detections_per_hour),
        (reviewed_row, "precision", np.mean([*is_true_positive.values()])),
        (reviewed_row, "adjusted_per_hour", MEAN_PRECISION * detections_per_hour),
    )
    return {
        column: (true_value, row[column], row[f"{column}_low"], row[f"{column}_high"])
        for row, column, true_value in cases
    }


def measure_rate_interval_coverage(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Measure the coverage and the width of the 95% confidence intervals of `summarise`."""
    rng = np.random.default_rng(0)
    for log_rate_std, animal_count in itertools.product((0.4, 0.8), (3, 10, 30)):
        directories = (workspace.create_scratch_path("trial") for _ in range(TRIAL_COUNT))
        trials = [
            estimates
            for directory in directories
            if (estimates := simulate_rate_estimates(directory, animal_count, log_rate_std, rng))
        ]
        for column in trials[0]:
            true_values, values, low, high = np.array([trial[column] for trial in trials]).T
            # The width that would suffice if the distribution of the errors were known.
            ideal_width = np.ptp(np.quantile(values - true_values, (0.025, 0.975)))
            coverage = np.mean((low <= true_values) & (true_values <= high))
            yield (
                f"{animal_count} animals, log rate std {log_rate_std}, {column}: "
                f"coverage {coverage:.1%}, "
                f"median width {np.median(high - low) / ideal_width:.2f} times the ideal"
            )


def measure_summarise_speed(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Measure the time and the memory of `summarise` on 0.5 and 5 million rows."""

    def build_command(table_path: Path) -> CommandLine:
        return (
            *(*MEERCALL_COMMAND, "summarise", table_path, "--path", "{individual}/*"),
            *("--by", "label,individual,clock_hour", "--timezone", "Europe/Zurich"),
            *("--out", workspace.create_scratch_path("rates.csv")),
        )

    for recording_count in (500, 5_000):
        directory = workspace.get_or_create(
            f"detections-{recording_count}", partial(_write_large_results, recording_count)
        )
        table_path = directory / "calls.csv"
        seconds, parse_seconds = time_commands(
            partial(build_command, table_path),
            create_script_factory("parse_csv", table_path),
            is_single_core=True,
            repeat_count=2,
        )
        title = f"summarise, {recording_count * DETECTIONS_PER_RECORDING:,} rows"
        yield format_time_ratio(title, seconds, "parsing them with csv", parse_seconds)
        yield f"its memory: {measure_peak_megabytes(build_command(table_path))[0]:.0f} MB"


def _write_large_results(recording_count: int, directory: Path) -> None:
    """Write detections for 20 animals, each recorded for one hour in every five."""
    rng, labels = np.random.default_rng(0), list(CALL_TYPES)
    start_times = (
        np.datetime64("2024-05-01T05:30:00") + np.timedelta64(i // 20 * 5, "h")
        for i in range(recording_count)
    )
    recordings = [
        RecordingEffort(f"/field/m{i % 20}/{i}.wav", 1, f"{start_time}+00:00", "", [(0, 3600)])
        for i, start_time in enumerate(start_times)
    ]
    detections = (
        (recording.path, start_s, labels[i % 7], 0.987654, "ok" if i % 10 else "uncertain")
        for recording in recordings
        for i, start_s in enumerate(
            np.sort(rng.uniform(0, 3600, DETECTIONS_PER_RECORDING)).round(4).tolist()
        )
    )
    write_detection_results(
        directory / "calls.csv", recordings, detections, labels, "melnet-0123abcd-456789"
    )
