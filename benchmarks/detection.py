"""Detection accuracy on public recordings, and false alarms in out-of-distribution audio."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import soxr

import meercall
from benchmarks.accuracy import DIGITS_TABLE_PATH, SEEDS
from benchmarks.measurement import measure_peak_megabytes
from benchmarks.workspace import (
    CALL_TABLE_COLUMNS,
    SHARED_DATA_DIRECTORY,
    BenchmarkWorkspace,
    read_calls,
)
from meercall.annotations.clips import read_clips
from meercall.annotations.dataset import read_dataset
from meercall.annotations.options import LabelCoverage, ReadOptions
from meercall.evaluation.metrics import EvaluatedRecording, compute_detection_metrics, match_calls
from meercall.intervals import compute_iou, find_overlapping_intervals
from meercall.span import group_timed_spans_by_file
from meercall.storage.table_reader import read_table_with_columns
from meercall.storage.table_writer import write_table
from meercall_training.data import demo

SAMPLE_RATE = 16_000
CALLS_PER_CLASS = 5  # in the few-shot training set


def measure_detector_accuracy(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Measure detection metrics on the finch data sets, and false alarms in speech and noises."""
    ood_audio = {
        "speech": [_build_speech_recording()],
        "noises": _read_table_audio(SHARED_DATA_DIRECTORY / "noises/labels.csv"),
    }
    for dataset_name in ("finch", "finch-forest", "finch-faint"):
        directory = SHARED_DATA_DIRECTORY / dataset_name
        runs = [
            evaluate_bundle_detections(bundle, directory / "test.csv")
            | _measure_false_alarm_rates(bundle, ood_audio)
            for bundle in _train_detectors(workspace, dataset_name, directory / "train.csv")
        ]
        yield from _format_mean_metrics(dataset_name, runs)


def measure_few_shot_accuracy(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Measure detection metrics after training on five calls per class of `finch-forest`."""
    test_path = SHARED_DATA_DIRECTORY / "finch-forest/test.csv"
    runs = []
    for seed in SEEDS:
        table_path = workspace.get_or_create(
            f"few-{seed}.csv", partial(_write_few_shot_table, seed)
        )
        bundle = _train_detector(workspace, "five", seed, table_path)
        runs.append(evaluate_bundle_detections(bundle, test_path))
    yield from _format_mean_metrics("five calls per class", runs)


def measure_overlap_recall(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Measure the recall of overlapping calls, after training with and without overlaps."""
    train_directory, test_directory = (
        workspace.get_or_create(
            f"overlapping-{split}",
            partial(write_overlapping_calls, SHARED_DATA_DIRECTORY / f"finch/{split}.csv"),
        )
        for split in ("train", "test")
    )
    training_tables = {
        "mixture": train_directory / "labels.csv",
        "finch-forest": SHARED_DATA_DIRECTORY / "finch-forest/train.csv",
    }
    for name, table_path in training_tables.items():
        runs = [
            compute_overlap_metrics(bundle, test_directory / "labels.csv")
            for bundle in _train_detectors(workspace, name, table_path)
        ]
        yield from _format_mean_metrics(f"trained on {name}", runs)


def measure_nips4b_accuracy(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Measure detection metrics on `nips4b`, whose recordings are labelled in full."""
    directory = workspace.get_real_dataset("nips4b")
    bundles = _train_detectors(workspace, "nips4b", directory / "train.csv", "--labelled", "whole")
    runs = [
        evaluate_bundle_detections(bundle, directory / "test.csv", LabelCoverage.WHOLE)
        for bundle in bundles
    ]
    yield from _format_mean_metrics("nips4b", runs)


def measure_first_pass_recall(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Count the detections that skipping steady noise (the first pass) loses or adds.

    This uses the bundles that other sections left in the workspace, and the test set of the
    section `overlaps`.
    """
    cases = [
        (workspace.get_bundle(), workspace.get_long_recording(100, is_sparse=is_sparse))
        for is_sparse in (False, True)
    ]
    test_paths = (
        SHARED_DATA_DIRECTORY / "finch-faint/test.csv",
        SHARED_DATA_DIRECTORY / "finch-forest/test.csv",
        SHARED_DATA_DIRECTORY / "finch/test.csv",
        workspace.directory / "overlapping-test/labels.csv",
    )
    for bundle_path in sorted(workspace.directory.glob("detector */melnet")):
        cases += [(bundle_path, test_path) for test_path in test_paths]
    counts: Counter[str] = Counter()
    for bundle_path, source in cases:
        model = meercall.load(bundle_path)
        manifest = model.bundle.manifest
        if not manifest.detection.skip_steady_noise:
            counts["runs with a bundle that does not use it"] += 1
            continue
        config = replace(manifest.detection, skip_steady_noise=False)
        reference_bundle = replace(model.bundle, manifest=replace(manifest, detection=config))
        detections = model.detect(source)
        reference_detections = meercall.Model(reference_bundle).detect(source)
        match_count = len(match_calls(reference_detections, detections))
        counts.update(
            detections=len(reference_detections),
            lost=len(reference_detections) - match_count,
            added=len(detections) - match_count,
        )
    yield f"first pass: {dict(counts)}"


def measure_detector_training_memory(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Measure the peak memory of training on 20 labelled hours, at a low training effort."""
    data_directory = workspace.get_or_create("hours", _write_hour_long_recordings)
    options = "--features", "melnet", "--folds", 2, "--effort", 0.02, "--jobs", 2
    models_directory = workspace.create_scratch_path("models")
    largest_mb, total_mb = measure_peak_megabytes(
        workspace.build_train_command(models_directory, data_directory, *options)
    )
    yield (
        f"training on 20 hours: {largest_mb:.0f} MB in the largest process, "
        f"{total_mb:.0f} MB in total"
    )


def write_overlapping_calls(table_path: Path, output_directory: Path, seed: int = 0) -> None:
    """Mix the calls of a table into six noise recordings, in random order, at 0 to 15 dB SNR.

    Every third call starts during the previous one.
    """
    output_directory.mkdir()
    rng, rows = np.random.default_rng(seed), []
    clips = list(read_clips(read_calls(table_path)))
    for file_index, clip_indices in enumerate(np.array_split(rng.permutation(len(clips)), 6)):
        file_name = f"{file_index}.wav"
        mixture = 0.01 * demo.generate_noise(SAMPLE_RATE * (len(clip_indices) // 2 + 2), rng)
        previous_start = latest_end = SAMPLE_RATE // 2
        for call_index, clip in enumerate(clips[i] for i in clip_indices):
            samples = soxr.resample(clip.samples, clip.sample_rate, SAMPLE_RATE)
            start = int(latest_end + SAMPLE_RATE * rng.uniform(0.1, 0.6))
            if call_index % 3 == 2:
                start = int(rng.integers(previous_start, latest_end))
            end = start + len(samples)
            mixture[start:end] += samples / samples.std() * 10 ** (rng.uniform(0, 15) / 20 - 2)
            rows.append((file_name, start / SAMPLE_RATE, end / SAMPLE_RATE, clip.annotation.label))
            previous_start, latest_end = start, max(end, latest_end)
        soundfile.write(
            output_directory / file_name, mixture[: latest_end + SAMPLE_RATE], SAMPLE_RATE
        )
    write_table(output_directory / "labels.csv", CALL_TABLE_COLUMNS, rows)


def compute_overlap_metrics(bundle: Path, test_path: Path) -> dict[str, float]:
    """Return the recall of overlapping calls, the recall of isolated calls, and the precision."""
    calls = read_calls(test_path)
    detections = meercall.load(bundle).detect(test_path)
    matched_identities = {id(call) for call, _ in match_calls(calls, detections)}
    outcomes_by_kind = defaultdict(list)
    for call in calls:
        overlap_count = sum(
            other.file == call.file and compute_iou(other.interval, call.interval) > 0
            for other in calls
        )
        kind = "overlapping" if overlap_count > 1 else "isolated"  # the count includes `call`
        outcomes_by_kind[kind].append(id(call) in matched_identities)
    recalls = {
        f"recall of {len(outcomes)} {kind} calls": statistics.fmean(outcomes)
        for kind, outcomes in outcomes_by_kind.items()
    }
    return recalls | {"precision": len(matched_identities) / len(detections)}


def evaluate_bundle_detections(
    bundle: Path, test_path: Path, coverage: LabelCoverage = LabelCoverage.SPAN
) -> dict[str, float]:
    """Run `detect` on a test table's recordings, and return event-based metrics by name.

    "Typed F1" counts a detection as correct only if its label is correct too.
    """
    dataset = read_dataset([str(test_path)], ReadOptions(coverage=coverage))
    calls_by_file = group_timed_spans_by_file(dataset.calls)
    detections_by_file = group_timed_spans_by_file(meercall.load(bundle).detect(test_path))
    recordings = [
        EvaluatedRecording(calls_by_file[file], detections_by_file[file], labelled_intervals)
        for file, labelled_intervals in dataset.labelled_intervals.items()
    ]
    typed_metrics = compute_detection_metrics(recordings)
    untyped_metrics = compute_detection_metrics(recordings, require_same_label=False)
    return {
        "typed F1": typed_metrics["f1"],
        "F1 with labels ignored": untyped_metrics["f1"],
        "onset error in ms": typed_metrics["onset_error_ms"],
        "calibration error of call_score": _compute_calibration_error(recordings),
    }


def _train_detector(
    workspace: BenchmarkWorkspace, name: str, seed: int, *data_arguments: object
) -> Path:
    """Return a melnet bundle with a detector, cached by `name` and `seed`."""
    arguments = *data_arguments, "--features", "melnet", "--folds", 2, "--seed", seed
    return workspace.get_trained_models(f"detector {name} {seed}", *arguments) / "melnet"


def _train_detectors(
    workspace: BenchmarkWorkspace, name: str, *data_arguments: object
) -> Iterator[Path]:
    """Return a bundle for each of `SEEDS`."""
    return (_train_detector(workspace, name, seed, *data_arguments) for seed in SEEDS)


def _format_mean_metrics(title: str, runs: list[dict[str, float]]) -> Iterator[str]:
    """Yield a line for each metric, with its mean and its value in each run."""
    for metric_name in runs[0]:
        values = [round(float(metrics[metric_name]), 3) for metrics in runs]
        yield f"{title}: {metric_name} {statistics.fmean(values):.3f} {values}"


def _measure_false_alarm_rates(
    bundle: Path, ood_audio: dict[str, list[np.ndarray]]
) -> dict[str, float]:
    """Return the detections per minute in each set of recordings, none of which holds a call."""
    model, rates = meercall.load(bundle), {}
    for name, recordings in ood_audio.items():
        results = model.detect(recordings, SAMPLE_RATE)
        minutes = sum(map(len, recordings)) / SAMPLE_RATE / 60
        ok_count = sum(result.status == "ok" for result in results)
        detection_count = sum(bool(result.label) for result in results)
        rates[f"ok detections per minute in {name}"] = ok_count / minutes
        rates[f"all detections per minute in {name}"] = detection_count / minutes
    return rates


def _compute_calibration_error(recordings: list[EvaluatedRecording]) -> float:
    """Return the expected calibration error of `call_score` in labelled time, over ten bins."""
    scores, are_calls = [], []
    for recording in recordings:
        matches = match_calls(recording.annotations, recording.detections, require_same_label=False)
        matched_identities = {id(detection) for _, detection in matches}
        for detection in recording.detections:
            midpoint_s = sum(detection.interval) / 2
            if find_overlapping_intervals(recording.labelled_intervals, (midpoint_s, midpoint_s)):
                scores.append(detection.call_score)
                are_calls.append(id(detection) in matched_identities)
    bins = (10 * np.array(scores)).clip(max=9).astype(int)
    return np.abs(np.bincount(bins, np.subtract(scores, are_calls))).sum() / len(scores)


def _write_few_shot_table(seed: int, path: Path) -> None:
    """Write a table with `CALLS_PER_CLASS` random training calls of each `finch-forest` class."""
    calls = read_calls(SHARED_DATA_DIRECTORY / "finch-forest/train.csv")
    rows_by_class = defaultdict(list)
    for index in np.random.default_rng(seed).permutation(len(calls)):
        call = calls[index]
        rows_by_class[call.label].append((call.file, *call.interval, call.label))
    selected_rows = (row for rows in rows_by_class.values() for row in rows[:CALLS_PER_CLASS])
    write_table(path, CALL_TABLE_COLUMNS, sorted(selected_rows))


def _write_hour_long_recordings(directory: Path) -> None:
    """Write 20 annotated hours with one call per 5 s, by shuffling 60 generated minutes."""
    directory.mkdir()
    rng, rows = np.random.default_rng(5), []
    minute_samples, minute_calls = zip(
        *(demo.generate_recording(60, index % 9, rng, gap_seconds=5) for index in range(60)),
        strict=True,
    )
    for hour in range(20):
        order = rng.permutation(60)
        samples = np.concatenate([minute_samples[i] * rng.uniform(0.5, 1) for i in order])
        soundfile.write(directory / f"{hour}.wav", samples, demo.SAMPLE_RATE)
        for minute, i in enumerate(order):
            rows += [
                (f"{hour}.wav", start_s + 60 * minute, end_s + 60 * minute, label)
                for start_s, end_s, label in minute_calls[i]
            ]
    write_table(directory / "labels.csv", CALL_TABLE_COLUMNS, rows)


def _build_speech_recording() -> np.ndarray:
    """Concatenate every eighth digit, with 0.25 s after each, over white noise at -60 dBFS."""
    digits = _read_table_audio(DIGITS_TABLE_PATH)[::8]
    samples = np.concatenate([np.pad(digit, (0, SAMPLE_RATE // 4)) for digit in digits])
    return samples + np.random.default_rng(0).normal(0, 0.001, len(samples))


def _read_table_audio(table_path: Path) -> list[np.ndarray]:
    """Read each file in a table, resampled to `SAMPLE_RATE`."""
    rows = read_table_with_columns(str(table_path), "file")
    paths = (table_path.parent / row["file"] for row in rows)
    return [soxr.resample(*soundfile.read(path), SAMPLE_RATE) for path in paths]
