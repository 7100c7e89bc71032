import numpy as np
import pytest
import soundfile

from helpers import SAMPLE_RATE, load_dataset, read_csv_rows, run_cli, write_recordings, write_wav
from meercall.evaluation.metrics import match_calls
from meercall.results.types import DETECTION_COLUMNS, RESULT_COLUMNS
from meercall.span import Call
from meercall_training.data import demo


@pytest.fixture
def annotations(tmp_path):
    """The calls in two recordings, which this fixture writes to `recordings/`."""
    dataset_path = write_recordings(
        tmp_path / "recordings", recording_count=2, seed=6, duration_seconds=100
    )
    return load_dataset(dataset_path).calls


def convert_to_calls(rows, directory, label=None):
    """Convert result rows to calls. `label` replaces the rows' labels."""
    return [
        Call(
            file=str(directory / row["file"]),
            start_s=float(row["start_s"]),
            end_s=float(row["end_s"]),
            label=label or row["label"],
        )
        for row in rows
    ]


@pytest.mark.parametrize("example_format", ["table", "exact clip", "padded clip", "clip and model"])
def test_hits_have_the_class_of_the_example(tmp_path, annotations, bundle, example_format):
    expected = [call for call in annotations if call.label == "al"]
    example = expected[0]
    if example_format == "table":
        example_path = tmp_path / "e.csv"
        example_path.write_text(
            f"file,start_s,end_s\n{example.file},{example.start_s},{example.end_s}"
        )
    else:
        start, stop = (round(seconds * SAMPLE_RATE) for seconds in example.interval)
        samples = soundfile.read(example.file)[0][start:stop]
        if example_format == "padded clip":
            padding = 0.01 * demo.generate_noise(SAMPLE_RATE, np.random.default_rng(0))
            samples = np.concatenate([padding, samples, padding])
        example_path = write_wav(tmp_path / "e.wav", samples)
    command = "search", example_path, "--in", "recordings/rec0.wav", "recordings/rec1.wav"
    model_options = ("--model", bundle) if example_format == "clip and model" else ()
    rows = read_csv_rows(run_cli(*command, "--top", 30, *model_options, cwd=tmp_path).stdout)
    assert list(rows[0]) == [*RESULT_COLUMNS, "time", *DETECTION_COLUMNS, "similarity"]
    similarities = [float(row["similarity"]) for row in rows]
    assert similarities == sorted(similarities, reverse=True)
    assert len(match_calls(expected, convert_to_calls(rows, tmp_path, label="al"))) >= 27


def test_search_resumes_and_does_not_depend_on_the_job_count(tmp_path, annotations):
    lines = [f"{call.file},{call.start_s},{call.end_s},{call.label}" for call in annotations[:8]]
    (tmp_path / "e.csv").write_text("\n".join(["file,start_s,end_s,label", *lines]))
    command = "search", "e.csv", "--in", "recordings", "--out"
    run_cli(*command, "a.csv", "--jobs", 1, cwd=tmp_path)
    first_output = (tmp_path / "a.csv").read_text()
    assert "4 blocks from the last run" in run_cli(*command, "a.csv", cwd=tmp_path).stderr
    run_cli(*command, "b.csv", "--jobs", 2, cwd=tmp_path)
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text() == first_output
    hits = convert_to_calls(read_csv_rows(first_output), tmp_path)
    assert len(match_calls(annotations, hits)) >= 90


def test_invalid_examples_and_recordings_are_reported(tmp_path):
    rng = np.random.default_rng(0)
    write_wav(tmp_path / "silent.wav", np.zeros(800))
    (tmp_path / "corrupt.wav").write_text("no audio")
    write_wav(tmp_path / "valid.wav", demo.generate_clip("al", 0, rng))
    write_wav(tmp_path / "recordings/tiny.wav", rng.normal(0, 0.1, 50))
    write_wav(tmp_path / "recordings/r.wav", demo.generate_recording(10, 0, rng)[0])
    (tmp_path / "recordings/bad.wav").write_text("no audio")
    command = "search", "silent.wav", "corrupt.wav", "--in", "recordings"
    stderr = run_cli(*command, expected_status=2, cwd=tmp_path).stderr
    assert "silent.wav: is silent" in stderr
    assert "corrupt.wav: is not readable" in stderr
    command = "search", "silent.wav", "valid.wav", "--in", "recordings", "--top", 2
    process = run_cli(*command, expected_status=1, cwd=tmp_path)
    assert "silent.wav" in process.stderr
    assert [row["status"] for row in read_csv_rows(process.stdout)] == ["ok", "ok", "error"]


@pytest.mark.parametrize(
    ("sample_rate", "call_hz", "call_seconds"), [(250_000, 60_000, 0.006), (8_000, 40, 2)]
)
def test_ultrasonic_and_low_frequency_calls_are_found(tmp_path, sample_rate, call_hz, call_seconds):
    def generate_sweep(start_hz):
        times = np.arange(round(call_seconds * sample_rate)) / sample_rate
        phases = 2 * np.pi * start_hz * times * (1 - 0.1 * times / call_seconds)
        return 0.1 * np.sin(phases) * np.hanning(len(times))

    samples = np.random.default_rng(0).normal(0, 0.003, round(100 * call_seconds * sample_rate))
    for index in range(8):
        # Every second sweep is a distractor at a higher frequency.
        sweep = generate_sweep(call_hz * (1 + 0.6 * (index % 2)))
        samples[round((10 * index + 5) * call_seconds * sample_rate) :][: len(sweep)] += sweep
    write_wav(tmp_path / "r.wav", samples, sample_rate)
    write_wav(tmp_path / "e.wav", generate_sweep(call_hz), sample_rate)
    process = run_cli("search", "e.wav", "--in", "r.wav", "--top", 4, cwd=tmp_path)
    starts = [round(float(row["start_s"]) / call_seconds) for row in read_csv_rows(process.stdout)]
    assert sorted(starts) == [5, 25, 45, 65]
