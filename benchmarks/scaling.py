"""How each command's time grows when its input is ten times larger."""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.annotation import build_search_command
from benchmarks.measurement import MEERCALL_COMMAND, CommandLine, format_time_ratio, time_commands
from benchmarks.speed import create_command_factory
from benchmarks.workspace import BenchmarkWorkspace

SCALE_FACTOR = 10


def measure_time_scaling(workspace: BenchmarkWorkspace) -> Iterator[str]:
    """Time commands at two input sizes. The sections `summarise` and `review` do so themselves."""
    bundle = workspace.get_bundle()

    def build_mp3_detect_command(minutes: int) -> CommandLine:
        recording = workspace.get_long_recording(minutes, "mp3")
        return create_command_factory(workspace, "detect", recording, bundle)()

    def build_mp3_score_command(minutes: int) -> CommandLine:
        table_path = workspace.get_long_recording(minutes, "mp3").with_name("calls.csv")
        return create_command_factory(workspace, "score", table_path, bundle)()

    def build_inspect_command(recording_count: int) -> CommandLine:
        return *MEERCALL_COMMAND, "inspect", _get_same_name_recordings(workspace, recording_count)

    def build_one_example_search_command(minutes: int) -> CommandLine:
        recording = workspace.get_long_recording(minutes)
        return build_search_command(workspace, recording, example_count=1, jobs=1)

    def build_evaluate_command(minutes: int) -> CommandLine:
        table_path = workspace.get_long_recording(minutes).with_name("calls.csv")
        return (
            *(*MEERCALL_COMMAND, "evaluate", table_path, "--model", bundle, "--jobs", 1),
            *("--report", workspace.create_scratch_path("report.html")),
            *("--errors", workspace.create_scratch_path("errors.csv")),
        )

    def build_export_command(minutes: int) -> CommandLine:
        # The export is written beside its input, so each run gets a new copy.
        directory = workspace.create_scratch_path("recordings")
        source_directory = workspace.get_long_recording(minutes).parent
        shutil.copytree(source_directory, directory, copy_function=os.link)
        return *MEERCALL_COMMAND, "review", directory, "--export", "textgrid"

    cases = (
        ("detect, minutes of MP3", 24, build_mp3_detect_command),
        ("score, segments from minutes of MP3", 24, build_mp3_score_command),
        ("inspect, annotated recordings with the same name", 500, build_inspect_command),
        ("search, minutes", 10, build_one_example_search_command),
        ("evaluate with its report and errors, minutes", 10, build_evaluate_command),
        ("review --export, minutes", 10, build_export_command),
    )
    for title, size, build_command in cases:
        small_seconds, large_seconds = time_commands(
            partial(build_command, size),
            partial(build_command, SCALE_FACTOR * size),
            is_single_core=True,
            repeat_count=2,
        )
        yield format_time_ratio(
            f"{title}: {SCALE_FACTOR * size}", large_seconds, f"that of {size}", small_seconds
        )


def _get_same_name_recordings(workspace: BenchmarkWorkspace, recording_count: int) -> Path:
    """Return a tree of recordings that are all named ZOOM0001, with a parallel tree of labels."""

    def write_recordings(directory: Path) -> None:
        rng = np.random.default_rng(7)
        for index in range(recording_count):
            audio_directory = directory / "audio" / f"day{index}"
            label_directory = directory / "labels" / f"day{index}"
            audio_directory.mkdir(parents=True)
            label_directory.mkdir(parents=True)
            soundfile.write(audio_directory / "ZOOM0001.wav", rng.normal(0, 0.1, 8000), 8000)
            (label_directory / "ZOOM0001.txt").write_text("0.1\t0.2\tcc\n0.6\t0.8\tal\n")

    return workspace.get_or_create(f"same-name-{recording_count}", write_recordings)
