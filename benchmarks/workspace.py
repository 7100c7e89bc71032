"""The inputs and trained models of the benchmarks, each created on first use and then cached."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
import soxr

from benchmarks.measurement import MEERCALL_COMMAND, CommandLine, run_command
from meercall.annotations.dataset import read_dataset
from meercall.annotations.options import ReadOptions
from meercall.annotations.types import Annotation
from meercall.storage.table_writer import write_table
from meercall_training.data import demo

SHARED_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
SAMPLE_RATE = 48_000  # of the clips and recordings that are timed, so that they need resampling
MAX_DISTINCT_CLIP_COUNT = 20_000
CALL_TABLE_COLUMNS = ("file", "start_s", "end_s", "label")


def read_calls(table_path: Path) -> list[Annotation]:
    """Read the calls in a table of annotations, with the default options."""
    return read_dataset([str(table_path)], ReadOptions()).calls


class BenchmarkWorkspace:
    """A directory of generated audio and trained models that the sections share.

    Args:
        directory: The cache directory.
        real_data_directory: The directory with the data sets of `--real`, if it was given.
    """

    def __init__(self, directory: Path, real_data_directory: Path | None = None) -> None:
        self.directory = directory.resolve()
        self._real_data_directory = real_data_directory
        (self.directory / "scratch").mkdir(parents=True, exist_ok=True)

    def get_real_dataset(self, name: str) -> Path:
        """Return the directory of a data set in `--real`. Exit if it is missing."""
        if self._real_data_directory is None or not (self._real_data_directory / name).is_dir():
            raise SystemExit(f"this section needs --real DIRECTORY, with {name} in it")
        return self._real_data_directory / name

    def create_scratch_path(self, name: str) -> Path:
        """Return a path in a new directory, so that no command can resume or use a cache."""
        return Path(tempfile.mkdtemp(dir=self.directory / "scratch"), name)

    def get_or_create(self, name: str, create: Callable[[Path], object]) -> Path:
        """Return the cached path `name`. If it is missing, `create` writes it at a scratch path."""
        if not (path := self.directory / name).exists():
            create(scratch_path := self.create_scratch_path(name))
            shutil.move(scratch_path, path)
        return path

    def build_train_command(
        self, models_directory: Path, *arguments: object, store_name: str = ""
    ) -> CommandLine:
        """Build a `train` command. Studies with the same `store_name` share a feature cache."""
        store_directory = (
            self.directory / "stores" / store_name
            if store_name
            else self.create_scratch_path("mlruns")
        )
        output_options = "--models", models_directory, "--store", store_directory
        return *MEERCALL_COMMAND, "train", *arguments, *output_options

    def get_trained_models(self, name: str, *arguments: object, store_name: str = "") -> Path:
        """Return the models directory of a study with `arguments`, cached as `name`."""

        def run_study(models_directory: Path) -> None:
            run_command(
                self.build_train_command(models_directory, *arguments, store_name=store_name)
            )

        return self.get_or_create(name, run_study)

    def get_bundle(self, features: str = "melnet", *, has_detector: bool = True) -> Path:
        """Return a bundle that was trained on `get_training_table()`."""
        options = "--features", features, "--folds", 2, *([] if has_detector else ["--no-detector"])
        name = f"{features}-{has_detector}"
        return self.get_trained_models(name, self.get_training_table(), *options) / "champion"

    def get_training_table(self) -> Path:
        """Return the annotation table of eight generated recordings of one minute each."""

        def write_recordings(directory: Path) -> None:
            directory.mkdir()
            rng, rows = np.random.default_rng(1), []
            for index in range(8):
                samples, calls = demo.generate_recording(60, index, rng)
                soundfile.write(directory / f"{index}.wav", samples, demo.SAMPLE_RATE)
                rows += [(f"{index}.wav", *call) for call in calls]
            write_table(directory / "labels.csv", CALL_TABLE_COLUMNS, rows)

        return self.get_or_create("annotated", write_recordings) / "labels.csv"

    def get_clips(self, clip_count: int, suffix: str = "wav") -> Path:
        """Return a tree of class directories, with generated clips of 50 to 250 ms.

        Clips beyond `MAX_DISTINCT_CLIP_COUNT` are hard links to earlier ones.
        """

        def write_clips(directory: Path) -> None:
            rng = np.random.default_rng(2)
            labels = list(demo.CALL_TYPES)
            for label in labels:
                (directory / label).mkdir(parents=True)
            paths = [
                directory / labels[index % len(labels)] / f"{index:06}.{suffix}"
                for index in range(clip_count)
            ]
            distinct_paths = paths[:MAX_DISTINCT_CLIP_COUNT]
            for index, path in enumerate(distinct_paths):
                clip = demo.generate_clip(path.parent.name, 20 + index % 9, rng)
                clip = np.resize(clip, rng.integers(800, 4000))
                soundfile.write(
                    path, soxr.resample(clip, demo.SAMPLE_RATE, SAMPLE_RATE), SAMPLE_RATE
                )
            for link, target in zip(paths[len(distinct_paths) :], itertools.cycle(distinct_paths)):
                os.link(target, link)

        return self.get_or_create(f"clips-{clip_count}-{suffix}", write_clips)

    def get_long_recording(
        self, minutes: int, suffix: str = "wav", *, is_sparse: bool = False
    ) -> Path:
        """Return a generated recording. Its annotations are in `calls.csv` beside it.

        It has about one call per second, or one per minute if `is_sparse`.
        """
        file_name = f"long.{suffix}"

        def write_recording(directory: Path) -> None:
            directory.mkdir()
            rng, rows = np.random.default_rng(3), []
            with soundfile.SoundFile(directory / file_name, "w", SAMPLE_RATE, 1) as audio_file:
                for minute in range(minutes):
                    samples, calls = demo.generate_recording(
                        60, 20 + minute % 9, rng, gap_seconds=1e6 if is_sparse else 0.8
                    )
                    audio_file.write(soxr.resample(samples, demo.SAMPLE_RATE, SAMPLE_RATE))
                    rows += [
                        (file_name, start_s + 60 * minute, end_s + 60 * minute, label)
                        for start_s, end_s, label in calls
                    ]
            write_table(directory / "calls.csv", CALL_TABLE_COLUMNS, rows)

        name = f"{'sparse' if is_sparse else 'long'}-{minutes}-{suffix}"
        return self.get_or_create(name, write_recording) / file_name
