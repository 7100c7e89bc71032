"""The time and memory that training takes."""

import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.measurement import (
    MEERCALL_COMMAND,
    CommandLine,
    format_speedup,
    measure_peak_megabytes,
    time_commands,
)
from benchmarks.workspace import SHARED_DATA_DIRECTORY, BenchmarkWorkspace
from meercall.audio.samples import tile_to_min_length
from meercall.scoring.extractors import load_extractor
from meercall.storage.table_writer import write_table
from meercall_training.configs.classifiers import SvmConfig
from meercall_training.data import demo
from meercall_training.data.context import create_study_context
from meercall_training.data.folds import assign_folds, get_fold_splits
from meercall_training.methods.svm.search import run_grid_search
from meercall_training.settings import PAPER_MIN_SECONDS, PAPER_SAMPLE_RATE, StudySettings

SET_B_INDIVIDUAL_COUNT = 22
COPIES_PER_CLIP = 10


def measure_svm_search_speed(_: BenchmarkWorkspace) -> Iterator[str]:
    """Compare the CPU time and the result of the SVM grid search with those of `GridSearchCV`."""
    table_path = SHARED_DATA_DIRECTORY / "finch-forest/train.csv"
    context = create_study_context(StudySettings(data_paths=(str(table_path),)))
    extract_features = load_extractor("compare")
    min_sample_count = round(PAPER_MIN_SECONDS * PAPER_SAMPLE_RATE)
    raw_features = [
        extract_features(tile_to_min_length(call.samples, min_sample_count), PAPER_SAMPLE_RATE)
        for call in context.corpus.audio_by_rate[PAPER_SAMPLE_RATE]
    ]
    features = StandardScaler().fit_transform(np.array(raw_features, float))
    labels, config = context.labels, SvmConfig()
    splits = get_fold_splits(assign_folds(labels, None, 5, 0))
    grid = {"C": config.c_values, "gamma": config.gamma_values, "kernel": config.kernels}
    baseline = GridSearchCV(SVC(), grid, scoring="balanced_accuracy", cv=splits, refit=False)
    with threadpool_limits(1):
        start_time = time.process_time()
        scores = run_grid_search(features @ features.T, labels, splits, config)
        baseline_start_time = time.process_time()
        baseline.fit(features, labels)
        end_time = time.process_time()
    yield format_speedup(
        f"the SVM search, {len(features)} ComParE rows",
        baseline_start_time - start_time,
        "GridSearchCV",
        end_time - baseline_start_time,
    )
    best_hyperparameters = max(scores, key=scores.__getitem__)
    yield f"same hyperparameters: {best_hyperparameters._asdict() == baseline.best_params_}"


def measure_parallel_study_speedup(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Time a study of five feature sets with two jobs and with one."""

    def build_command(jobs: int) -> CommandLine:
        return workspace.build_train_command(
            workspace.create_scratch_path("models"),
            SHARED_DATA_DIRECTORY / "finch/train.csv",
            *("--features", "catch22,egemaps,compare,cnn,melnet", "--jobs", jobs),
        )

    two_job_seconds, one_job_seconds = time_commands(
        partial(build_command, 2), partial(build_command, 1), repeat_count=1
    )
    yield format_speedup(
        "a study of finch, cold cache, --jobs 2", two_job_seconds, "--jobs 1", one_job_seconds
    )


def measure_large_study_cost(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Measure a ComParE study at the size of Set B, and then at the size of MeerKAT.

    The second study repeats each clip of the first, so its features come from the cache.
    """
    labels = [
        label for label, call_type in demo.CALL_TYPES.items() for _ in range(call_type.set_b_count)
    ]

    def write_clips(directory: Path) -> None:
        directory.mkdir()
        rng, rows = np.random.default_rng(4), []
        for index, label in enumerate(labels):
            individual, path = index % SET_B_INDIVIDUAL_COUNT, directory / f"{index}.wav"
            soundfile.write(path, demo.generate_clip(label, individual, rng), demo.SAMPLE_RATE)
            for copy in range(COPIES_PER_CLIP):
                os.link(path, directory / f"{index}-{copy}.wav")
                rows.append((f"{index}-{copy}.wav", label, individual))
        columns = "file", "label", "individual"
        write_table(directory / "1.csv", columns, rows[::COPIES_PER_CLIP])
        write_table(directory / f"{COPIES_PER_CLIP}.csv", columns, rows)

    data_directory = workspace.get_or_create("set-b", write_clips)
    options = (
        *("--features", "compare", "--jobs", 2),
        *("--models", workspace.create_scratch_path("models")),
        *("--store", workspace.create_scratch_path("mlruns")),
    )
    for copy_count in (1, COPIES_PER_CLIP):
        command = *MEERCALL_COMMAND, "train", data_directory / f"{copy_count}.csv", *options
        start_time = time.perf_counter()
        largest_mb, total_mb = measure_peak_megabytes(command)
        yield (
            f"ComParE, {copy_count * len(labels)} clips: {time.perf_counter() - start_time:.0f} s, "
            f"{largest_mb:.0f} MB in the largest process, {total_mb:.0f} MB in total"
        )
