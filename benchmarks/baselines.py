"""Scripts that are timed as whole processes: `python baselines.py FUNCTION ARGUMENT...`.

Each function imports only what it needs, because the import time is part of the measurement.
"""

import csv
import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr

TARGET_SAMPLE_RATE = 16_000
MIN_SAMPLE_COUNT = 1600  # 100 ms, to which the paper tiles shorter clips


def list_clips(directory: str) -> list[Path]:
    """Return the files below `directory` in sorted order."""
    return sorted(Path(directory).rglob("*.*"))


def read_resampled_audio(path: Path) -> np.ndarray:
    """Read a whole file and resample it to `TARGET_SAMPLE_RATE`."""
    samples, sample_rate = soundfile.read(path, dtype="float32")
    return soxr.resample(samples, sample_rate, TARGET_SAMPLE_RATE)


def read_clips(directory: str) -> None:
    """Read and resample every file below `directory`."""
    for path in list_clips(directory):
        read_resampled_audio(path)


def read_recording(path: str) -> None:
    """Read and resample a long mono recording in blocks."""
    with soundfile.SoundFile(path) as audio_file:
        resampler = soxr.ResampleStream(audio_file.samplerate, TARGET_SAMPLE_RATE, 1)
        for block in audio_file.blocks(2**18, dtype="float32"):
            resampler.resample_chunk(block)


def read_segments(table_path: str) -> None:
    """Read and resample each segment in a table of `file`, `start_s` and `end_s`."""
    with open(table_path, newline="") as stream:
        for row in csv.DictReader(stream):
            with soundfile.SoundFile(Path(table_path).parent / row["file"]) as audio_file:
                sample_rate = audio_file.samplerate
                start, end = (round(float(row[key]) * sample_rate) for key in ("start_s", "end_s"))
                audio_file.seek(start)
                samples = audio_file.read(end - start, "float32")
                soxr.resample(samples, sample_rate, TARGET_SAMPLE_RATE)


def parse_csv(table_path: str) -> None:
    """Parse every row of a table with the `csv` module."""
    with open(table_path, encoding="utf-8", newline="") as stream:
        for _ in csv.reader(stream):
            pass


def run_compare_svc(directory: str) -> None:
    """Classify clips with ComParE, the paper's best hand-crafted features, and an SVC.

    The SVC is fitted to arbitrary labels on the first 100 clips, since only the time matters.
    """
    import opensmile
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC

    smile = opensmile.Smile(opensmile.FeatureSet.ComParE_2016, opensmile.FeatureLevel.Functionals)
    clips = map(read_resampled_audio, list_clips(directory))
    tiled_clips = (np.tile(clip, -(-MIN_SAMPLE_COUNT // len(clip))) for clip in clips)
    features = np.array([smile(clip, TARGET_SAMPLE_RATE).ravel() for clip in tiled_clips])
    make_pipeline(StandardScaler(), SVC()).fit(features[:100], np.arange(100) % 7).predict(features)


def call_model_method(bundle_path: str, method_name: str, source_path: str) -> None:
    """Call a method of `meercall.Model` on a file or directory."""
    import meercall

    getattr(meercall.load(bundle_path), method_name)(source_path, jobs=1)


def score_arrays(bundle_path: str, directory: str) -> None:
    """Read the 48 kHz clips below `directory`, and score them as arrays."""
    import meercall

    arrays = [soundfile.read(path, dtype="float32")[0] for path in list_clips(directory)]
    meercall.load(bundle_path).score(arrays, 48_000, jobs=1)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
