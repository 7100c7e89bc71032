"""Recovery of long jobs from signals, crashes and resource limits, with real processes."""

import os
import re
import shutil
import signal
import struct
import subprocess
import sys

import numpy as np
import psutil
import pytest
import soundfile

from helpers import (
    MEERCALL_COMMAND,
    SAMPLE_RATE,
    find_free_port,
    is_listening,
    read_csv_rows,
    run_cli,
    run_in_background,
    wait_until,
    write_noise,
    write_wav,
)
from meercall.jobs.inputs import Segment
from meercall.jobs.runner import run_job
from meercall.jobs.workers import WorkerPool
from meercall.results.types import Result

DASK_COMMAND = sys.executable, "-m", "dask"
LOOPBACK_OPTIONS = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"

posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and limits")


@pytest.fixture(scope="module")
def long_job_directory(get_cached_directory, recording_project, bundle):
    """For `score` and `detect`: inputs that take a few seconds, and an uninterrupted run's CSV."""

    def write_files(directory):
        (directory / "score").mkdir()
        clips = sorted(recording_project.glob("clips/*/*.wav"))
        for index in range(6000):
            shutil.copy(clips[index % len(clips)], directory / f"score/{index:04}.wav")
        samples = np.tile(soundfile.read(recording_project / "new/rec0.wav")[0], 120)
        write_wav(directory / "detect/long.wav", samples, SAMPLE_RATE)
        for command in ("score", "detect"):
            process = run_cli(command, directory / command, "--model", bundle, "--jobs", 1)
            (directory / f"{command}.csv").write_text(process.stdout, newline="")

    return get_cached_directory("long_jobs", write_files)


def has_partial_output(directory):
    partial_files = directory.glob(".meercall-outputs/*.partial/*")
    return sum(path.stat().st_size for path in partial_files) > 60_000


def parse_reused_count(process):
    return int(re.search(r"\((\d+) \w+ from the last run", process.stderr)[1])


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@posix_only
@pytest.mark.parametrize(
    ("command", "signal_name"), [("score", "SIGKILL"), ("detect", "SIGKILL"), ("score", "SIGINT")]
)
def test_an_interrupted_job_resumes_with_identical_output(
    long_job_directory, bundle, tmp_path, command, signal_name
):
    input_path, output_path = long_job_directory / command, tmp_path / "out.csv"
    arguments = command, input_path, "--model", bundle, "--out", output_path, "--jobs", 2
    with run_in_background(
        *MEERCALL_COMMAND,
        *arguments,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as job:
        wait_until(lambda: has_partial_output(tmp_path))
        workers = job.children(recursive=True)
        job.send_signal(getattr(signal, signal_name))
        stderr = job.communicate(timeout=60)[1]
    assert not output_path.exists()
    if signal_name != "SIGKILL":
        assert "finished work is kept" in stderr
        assert "Traceback" not in stderr
    wait_until(lambda: not any(map(is_alive, workers)))
    assert parse_reused_count(run_cli(*arguments)) > 0
    assert output_path.read_bytes() == (long_job_directory / f"{command}.csv").read_bytes()


@posix_only
def test_a_job_reports_a_full_disk_and_then_resumes(long_job_directory, bundle, tmp_path):
    import resource

    output_path = tmp_path / "out.csv"
    arguments = "score", long_job_directory / "score", "--model", bundle, "--out", output_path
    failed_run = run_cli(
        *arguments,
        expected_status=2,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500_000,) * 2),
    )
    assert "work is kept" in failed_run.stderr
    assert not output_path.exists()
    assert parse_reused_count(run_cli(*arguments)) > 0
    assert output_path.read_bytes() == (long_job_directory / "score.csv").read_bytes()


def test_results_are_reused_only_for_unchanged_files_options_and_model(
    recording_project, bundle, clip_project, tmp_path
):
    shutil.copytree(recording_project / "clips/al", tmp_path / "in")
    arguments = "score", "in", "--out", "out.csv", "--model"
    run_cli(*arguments, bundle, cwd=tmp_path)
    shutil.copy(recording_project / "clips/sn/0.wav", tmp_path / "in/0.wav")
    shutil.copy(recording_project / "clips/agg/0.wav", tmp_path / "in/new.wav")
    assert parse_reused_count(run_cli(*arguments, bundle, cwd=tmp_path)) == 5
    assert [row["label"] for row in read_csv_rows(tmp_path / "out.csv")][::6] == ["sn", "agg"]
    assert "last run" not in run_cli(*arguments, bundle, "--channel", 1, cwd=tmp_path).stderr
    assert "last run" not in run_cli(*arguments, clip_project / "models/cnn", cwd=tmp_path).stderr


def test_a_worker_crash_gives_an_error_for_only_one_segment():
    class CrashingTask:
        batch_size = 2

        def __call__(self, segments):
            if any(segment.file == "5" for segment in segments):
                os._exit(139)
            return [[Result(segment.file, status="ok")] for segment in segments]

        def make_error_result(self, segment, reason):
            return segment.make_error_result(reason, "")

    segments = (Segment(str(index)) for index in range(12))
    with WorkerPool(2) as workers:
        results = [result for _, (result,) in run_job(CrashingTask(), segments, workers)]
    assert [result.file for result in results] == list(map(str, range(12)))
    errors = [result for result in results if result.status == "error"]
    assert [(error.file, "crashed" in error.detail) for error in errors] == [("5", True)]


@posix_only
def test_headers_with_huge_sizes_are_handled_within_a_memory_limit(bundle, tmp_path):
    import resource

    flac_path = write_noise(tmp_path / "a.flac", 0.5)
    data = bytearray(flac_path.read_bytes())
    data[21:26] = bytes([data[21] | 0x0F]) + b"\xff" * 4  # 2**36 samples
    flac_path.write_bytes(data)
    header = write_noise(tmp_path / "b.wav", 0.5).read_bytes()[:40]
    with (tmp_path / "b.wav").open("wb") as stream:
        stream.write(header + struct.pack("<I", 3 * 2**30))
        stream.truncate(3 * 2**30 + 44)
    write_wav(tmp_path / "c.wav", np.zeros((10, 200)))

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30,) * 2)

    process = run_cli(
        *("score", tmp_path, "--model", bundle),
        expected_status=1,
        preexec_fn=limit_memory,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        timeout=30,
    )
    rows = read_csv_rows(process.stdout)
    assert [row["status"] for row in rows[1:]] == ["too_long", "error"]
    assert rows[0]["detail"]
    assert float(rows[0]["end_s"] or 0) <= 0.5


def test_a_cluster_gives_the_same_results_when_a_worker_is_killed(
    long_job_directory, bundle, clip_project, tmp_path
):
    port, output_path = find_free_port(), tmp_path / "out.csv"
    address = f"tcp://127.0.0.1:{port}"
    scheduler_command = *DASK_COMMAND, "scheduler", "--port", port, *LOOPBACK_OPTIONS
    worker_command = (
        *(*DASK_COMMAND, "worker", address, *LOOPBACK_OPTIONS),
        *("--nthreads", 1, "--no-nanny", "--local-directory", tmp_path),
    )
    popen_options = {
        "stderr": subprocess.DEVNULL,
        "env": os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    }
    options = "--model", bundle, "--cluster", address
    with (
        run_in_background(*scheduler_command, **popen_options),
        run_in_background(*worker_command, **popen_options),
        run_in_background(*worker_command, **popen_options) as worker_to_kill,
    ):
        wait_until(lambda: is_listening(port) and worker_to_kill.net_connections())
        with run_in_background(
            *MEERCALL_COMMAND, "score", long_job_directory / "score", "--out", output_path, *options
        ) as job:
            wait_until(lambda: has_partial_output(tmp_path))
            worker_to_kill.kill()
            assert job.wait(120) == 0
        assert output_path.read_bytes() == (long_job_directory / "score.csv").read_bytes()
        detect_output = run_cli("detect", long_job_directory / "detect", *options).stdout
        assert detect_output == (long_job_directory / "detect.csv").read_text()
        training_options = "--features", "egemaps", "--folds", 2, "--cluster", address
        run_cli("train", clip_project / "calls/labels.csv", *training_options, cwd=tmp_path)
    cluster_rows = read_csv_rows(tmp_path / "models/egemaps/predictions.csv")
    local_rows = read_csv_rows(clip_project / "models/egemaps/predictions.csv")
    assert [row["confidence"] for row in cluster_rows] == [row["confidence"] for row in local_rows]


def test_a_cluster_with_no_worker_causes_a_warning(bundle, recording_project):
    port = find_free_port()
    scheduler_command = *DASK_COMMAND, "scheduler", "--port", port, *LOOPBACK_OPTIONS
    score_command = *MEERCALL_COMMAND, "score", recording_project / "clips", "--model", bundle
    with run_in_background(*scheduler_command, stderr=subprocess.DEVNULL):
        wait_until(lambda: is_listening(port))
        with run_in_background(
            *score_command, "--cluster", f"tcp://127.0.0.1:{port}", stderr=subprocess.PIPE
        ) as job:
            assert "has no worker" in job.stderr.readline()
