"""A generated memory card for the tutorial: collar recordings, some with Raven annotations."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from meercall.annotations.formats import raven
from meercall.audio.samples import FloatArray
from meercall.errors import FileError
from meercall.storage.text import format_tsv_line
from meercall_training.data import demo

INDIVIDUALS = ("M1", "M2", "M3")
CLASSES = ("al", "cc", "sn")
RECORDING_SECONDS = 20
# AudioMoth's style of name, in UTC. Each recording spans the start of an hour.
ANNOTATED_STEM, UNANNOTATED_STEM = "20240501_055955Z", "20240502_055955Z"
RAVEN_COLUMNS = ("Selection", "Begin Time (s)", "End Time (s)", "Annotation")

type TimedLabels = list[tuple[float, float, str]]  # start and end in seconds, and label


def write_demo_card(directory: Path) -> None:
    """Write two recordings for each individual, and a Raven table for the first of them.

    Raises:
        FileError: `directory` exists and is not an empty directory.
    """
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise FileError(directory, "already exists and is not empty; name a new directory")
    for relative_path, samples, calls in generate_recordings():
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, samples, demo.SAMPLE_RATE)
        if path.stem == ANNOTATED_STEM:
            _write_raven_table(path.with_name(path.stem + raven.SUFFIX), calls)


def generate_recordings() -> Iterator[tuple[str, FloatArray, TimedLabels]]:
    """Yield each recording's path on the card, its samples and its calls."""
    rng = np.random.default_rng(0)
    for individual_index, individual in enumerate(INDIVIDUALS):
        for stem in (ANNOTATED_STEM, UNANNOTATED_STEM):
            samples, calls = demo.generate_recording(
                RECORDING_SECONDS, individual_index, rng, CLASSES, gap_seconds=0.3
            )
            yield f"{individual}/{stem}.WAV", samples, calls


def _write_raven_table(path: Path, calls: TimedLabels) -> None:
    header = (*RAVEN_COLUMNS, demo.DEMO_MARKER_COLUMN)
    rows = ((selection, *call, "yes") for selection, call in enumerate(calls, 1))
    path.write_text("".join(f"{format_tsv_line(row)}\n" for row in (header, *rows)), "utf-8")
