import contextlib
import csv
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import soundfile

import fork_server
from meercall.annotations.dataset import read_dataset
from meercall.annotations.options import ReadOptions
from meercall.storage.table_writer import write_table
from meercall_training.data import demo

SHARED_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
MEERCALL_COMMAND = (sys.executable, "-m", "meercall")
FAST_TRAINING_OPTIONS = ("--folds", 2, "--effort", 0.2)
CLASSES = ("agg", "al", "sn")
SAMPLE_RATE = demo.SAMPLE_RATE


def run_cli(*arguments, expected_status=0, **options):
    """Run the CLI. Training commands are forked from a server that has imported their libraries."""
    is_slow_to_start = arguments[:1] in (("train",), ("models",))
    can_fork = fork_server.IS_SUPPORTED and options.keys() == {"cwd"}
    if is_slow_to_start and can_fork:
        result = fork_server.run_command(arguments, options["cwd"])
    else:
        result = subprocess.run(
            [*MEERCALL_COMMAND, *map(str, arguments)],
            capture_output=True,
            encoding="utf-8",
            **options,
        )
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == expected_status, result.stderr
    return result


def create_offline_environment(log_path):
    """Return environment variables under which each process logs and refuses its connections."""
    # Without the switches that this process has set, and those by which libraries detect a test.
    switches = ("MLFLOW", "ORT_", "HF_HUB_DISABLE", "PYTEST", "CI")
    environment = {name: v for name, v in os.environ.items() if not name.startswith(switches)}
    site_directory = Path(__file__).parent / "programs/no_network"
    return environment | {"PYTHONPATH": str(site_directory), "NETWORK_LOG": str(log_path)}


@contextlib.contextmanager
def run_in_background(*command, **options):
    """Yield a process, and kill it and its descendants when the block ends."""
    import psutil

    process = psutil.Popen(list(map(str, command)), encoding="utf-8", **options)
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


def wait_until(condition, timeout_seconds=90):
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.02)
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def request_json(url, body=None):
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


def read_csv_rows(source):
    text = source.read_text(encoding="utf-8") if isinstance(source, Path) else source
    return list(csv.DictReader(io.StringIO(text)))


def load_dataset(*paths, **options):
    return read_dataset(list(map(str, paths)), ReadOptions(**options))


def list_call_tuples(dataset):
    return [(call.start_s, call.end_s, call.label) for call in dataset.calls]


def write_wav(path, samples, sample_rate=SAMPLE_RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, sample_rate, **options)
    return path


def write_noise(path, duration_seconds=10.0, channel_count=1, sample_rate=8000):
    seed = sum(str(path.name).encode())
    return write_wav(
        path,
        np.random.default_rng(seed).normal(
            0, 0.05, (int(duration_seconds * sample_rate), channel_count)
        ),
        sample_rate,
    )


def write_clips(
    directory, *, clips_per_class, seed, classes=CLASSES, has_recording_noise_level=False
):
    """Write a directory for each class, and return a table that also names four individuals."""
    rng, table = np.random.default_rng(seed), []
    for label in classes:
        for index in range(clips_per_class):
            samples = demo.generate_clip(label, index % 4, rng)
            if has_recording_noise_level:  # as they are in the recordings
                samples = demo.generate_call(label, index % 4, rng)
                samples = 0.1 * samples + 0.02 * demo.generate_noise(len(samples), rng)
            write_wav(directory / label / f"{index}.wav", samples)
            table.append((f"{label}/{index}.wav", label, f"m{index % 4}"))
    write_table(directory / "labels.csv", ("file", "label", "individual"), table)
    return directory / "labels.csv"


def write_recordings(directory, *, recording_count, seed, classes=CLASSES, duration_seconds=20):
    rng, table = np.random.default_rng(seed), []
    for index in range(recording_count):
        samples, events = demo.generate_recording(
            duration_seconds, index, rng, classes, gap_seconds=0.3
        )
        write_wav(directory / f"rec{index}.wav", samples)
        table += [(f"rec{index}.wav", *event) for event in events]
    write_table(directory / "labels.csv", ("file", "start_s", "end_s", "label"), table)
    return directory / "labels.csv"


def read_leaderboard(project):
    return {row["features"]: row for row in read_csv_rows(project / "models/leaderboard.csv")}


def read_manifest_json(bundle):
    return json.loads((bundle / "model.json").read_bytes())


def create_directory_copier(source, directory):
    """Return a function that replaces `directory` with a new copy of `source`."""

    def copy_directory():
        shutil.rmtree(directory, ignore_errors=True)
        return shutil.copytree(source, directory)

    return copy_directory


def read_visible_files(directory):
    """Return the bytes of each file that is not hidden, by relative path."""
    files = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    visible = (path for path in files if not any(part[0] == "." for part in path.parts))
    return {path.as_posix(): (directory / path).read_bytes() for path in visible}


def edit_manifest(bundle, part, **values):
    fields = read_manifest_json(bundle)
    fields[part] |= values
    (bundle / "model.json").write_text(json.dumps(fields))


TINY_SPEECH_MODEL_CONFIG = {
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "conv_dim": [8] * 7,
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
    "initializer_range": 0.5,
}


def save_tiny_speech_model(directory, model_type, **options):
    import torch
    import transformers

    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(model_type, **TINY_SPEECH_MODEL_CONFIG | options)
    )
    model.save_pretrained(directory)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(directory)
    return model.eval()
