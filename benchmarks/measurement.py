"""Measuring the wall-clock time and the peak memory of whole processes."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable

import psutil

MEERCALL_COMMAND = (sys.executable, "-m", "meercall")
BASELINE_COMMAND = (sys.executable, os.path.join(os.path.dirname(__file__), "baselines.py"))
MEMORY_POLL_SECONDS = 0.05

type CommandLine = tuple[object, ...]
# It is called before each run, so that each run can have new output paths.
type CommandFactory = Callable[[], CommandLine]


def run_command(command: CommandLine, *, is_single_core: bool = False) -> str:
    """Run `command` and return its standard output. Exit if it fails.

    `is_single_core` pins the process to one core, on systems that support it.
    """

    def set_single_core_affinity() -> None:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    should_pin = is_single_core and hasattr(os, "sched_setaffinity")
    arguments = list(map(str, command))
    process = subprocess.run(
        arguments,
        capture_output=True,
        text=True,
        preexec_fn=set_single_core_affinity if should_pin else None,
    )
    if process.returncode:
        raise SystemExit(f"{' '.join(arguments)}\n{process.stderr}")
    return process.stdout


def time_commands(
    *factories: CommandFactory, is_single_core: bool = False, repeat_count: int = 3
) -> list[float]:
    """Return the minimum wall-clock time of each command, in seconds.

    The runs are interleaved, so that a period of high system load affects all commands equally.
    """

    def time_command(command: CommandLine) -> float:
        start_time = time.perf_counter()
        run_command(command, is_single_core=is_single_core)
        return time.perf_counter() - start_time

    rounds = [[time_command(factory()) for factory in factories] for _ in range(repeat_count)]
    return [min(times) for times in zip(*rounds, strict=True)]


def measure_peak_megabytes(command: CommandLine) -> tuple[float, float]:
    """Return the peak resident memory of the largest process, and of the whole process tree."""
    process = psutil.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    largest_bytes = total_bytes = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            process_tree = process, *process.children(recursive=True)
            sizes = [member.memory_info().rss for member in process_tree]
            largest_bytes, total_bytes = max(largest_bytes, *sizes), max(total_bytes, sum(sizes))
        time.sleep(MEMORY_POLL_SECONDS)
    if process.returncode:
        raise SystemExit(f"exit status {process.returncode}: {command}")
    return largest_bytes / 1e6, total_bytes / 1e6


def format_time_ratio(title: str, seconds: float, baseline: str, baseline_seconds: float) -> str:
    """Format a time as a multiple of the baseline's time."""
    ratio = seconds / baseline_seconds
    return f"{title}: {seconds:.2f} s, {ratio:.2f} times {baseline} ({baseline_seconds:.2f} s)"


def format_speedup(title: str, seconds: float, baseline: str, baseline_seconds: float) -> str:
    """Format a time with its speed-up over the baseline."""
    return (
        f"{title}: {seconds:.2f} s, {baseline_seconds / seconds:.2f} times faster than {baseline} "
        f"({baseline_seconds:.2f} s)"
    )
