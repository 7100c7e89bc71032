"""Synthetic demo calls. They imitate the seven call types of Set B, and are not real meerkats."""

import io
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from meercall.audio.samples import FloatArray
from meercall.storage.atomic import replace_atomically
from meercall.storage.guard import OutputGuard
from meercall.storage.table_writer import encode_csv_rows

logger = logging.getLogger(__name__)

SAMPLE_RATE = 16_000
LABELLED_CALL_COUNT = 560
INDIVIDUAL_COUNT = 8
UNLABELLED_CLIP_COUNT = 21
DEMO_MARKER_COLUMN = "meercall_demo"  # a study recognises demo calls by this column


@dataclass(frozen=True)
class DemoCallType:
    """The synthesis parameters of a call type.

    Attributes:
        set_b_count: The number of calls of this type in Set B, which sets the class proportions.
        duration_seconds: The median duration.
        pitch_hz: The typical fundamental frequency.
        sweep_octaves: The change of the fundamental frequency from onset to offset.
        pulse_rate_hz: The rate of amplitude modulation, or 0 for none.
        roughness: The relative standard deviation of the frequency jitter in each sample.
    """

    set_b_count: int
    duration_seconds: float
    pitch_hz: float
    sweep_octaves: float
    pulse_rate_hz: float
    roughness: float


CALL_TYPES = {
    "agg": DemoCallType(375, 0.28, 330, -0.1, 55, 0.7),
    "al": DemoCallType(645, 0.13, 1150, -0.4, 0, 0.15),
    "cc": DemoCallType(1477, 0.13, 640, 0.0, 38, 0.15),
    "ld": DemoCallType(164, 0.19, 740, 0.2, 34, 0.1),
    "mo": DemoCallType(759, 0.21, 800, 0.25, 0, 0.05),
    "sn": DemoCallType(1854, 0.045, 820, -0.1, 0, 0.05),
    "soc": DemoCallType(1154, 0.2, 560, -0.25, 26, 0.3),
}


def generate_call(
    label: str, individual: int, rng: np.random.Generator, sample_rate: int = SAMPLE_RATE
) -> FloatArray:
    """Return the waveform of one noise-free call of unit power.

    Args:
        label: A key of `CALL_TYPES`.
        individual: The seed of the caller's pitch offset, spectral tilt and formant.
        rng: The source of the variation between calls.
        sample_rate: In Hz.
    """
    call_type, individual_rng = CALL_TYPES[label], np.random.default_rng(individual)
    sample_count = int(sample_rate * call_type.duration_seconds * rng.lognormal(0, 0.22))
    times = np.arange(sample_count) / sample_rate
    relative_times = times / times[-1]
    octaves = (
        individual_rng.normal(0, 0.16)
        + rng.normal(0, 0.08)
        + (call_type.sweep_octaves + rng.normal(0, 0.12)) * (relative_times - 0.5)
    )
    pitch_hz = call_type.pitch_hz * 2 ** (octaves + 0.12 * np.sin(np.pi * relative_times))
    jitter = 1 + call_type.roughness * rng.normal(size=sample_count)
    phase = 2 * np.pi * np.cumsum(pitch_hz * jitter) / sample_rate

    tilt, formant_hz = individual_rng.uniform(0.8, 1.6), individual_rng.uniform(1200, 2600)
    samples = np.zeros(sample_count)
    for harmonic in range(1, min(9, int(sample_rate / 2 / pitch_hz.max()))):
        resonance = 1 + 2 * np.exp(-(((harmonic * pitch_hz - formant_hz) / 400) ** 2))
        samples += np.sin(harmonic * phase) * resonance / harmonic**tilt

    modulation_depth = rng.uniform(0.3, 1) * bool(call_type.pulse_rate_hz)
    pulse_phase = np.pi * call_type.pulse_rate_hz * rng.lognormal(0, 0.15) * times
    modulation = 1 - modulation_depth * np.sin(pulse_phase) ** 2
    samples *= modulation * np.sin(np.pi * relative_times).clip(0) ** 0.5
    return (samples / samples.std()).astype(np.float32)


def generate_noise(sample_count: int, rng: np.random.Generator) -> FloatArray:
    """Return coloured noise of unit power, whose falling spectrum resembles wind."""
    spectrum = np.fft.rfft(rng.normal(size=sample_count))
    attenuation = (0.02 + np.linspace(0, 1, len(spectrum))) ** rng.uniform(0.3, 0.9)
    samples = np.fft.irfft(spectrum / attenuation, sample_count)
    return (samples / samples.std()).astype(np.float32)


def generate_clip(
    label: str, individual: int, rng: np.random.Generator, sample_rate: int = SAMPLE_RATE
) -> FloatArray:
    """Return one call in noise, at an SNR of 0 to 20 dB and with a random peak amplitude."""
    call = generate_call(label, individual, rng, sample_rate)
    mixture = call + generate_noise(len(call), rng) * 10 ** (-rng.uniform(0, 20) / 20)
    return (mixture / np.abs(mixture).max() * rng.uniform(0.1, 0.8)).astype(np.float32)


def generate_recording(
    duration_seconds: float,
    individual: int,
    rng: np.random.Generator,
    labels: tuple[str, ...] = tuple(CALL_TYPES),
    gap_seconds: float = 0.8,
) -> tuple[FloatArray, list[tuple[float, float, str]]]:
    """Generate noise with calls at random times, at an SNR of 6 to 18 dB.

    Args:
        duration_seconds: The length of the recording.
        individual: The caller, as in `generate_call`.
        rng: The source of all other randomness.
        labels: The call types, which are equally probable.
        gap_seconds: The mean of the exponential part of the gap between calls, which adds to 0.1 s.

    Returns:
        The waveform at `SAMPLE_RATE`, and each call's (start_s, end_s, label).
    """
    samples, events = 0.01 * generate_noise(int(duration_seconds * SAMPLE_RATE), rng), []
    start = SAMPLE_RATE // 2
    while start < len(samples) - SAMPLE_RATE:
        label = str(rng.choice(labels))
        call = generate_call(label, individual, rng) * 0.01 * 10 ** (rng.uniform(6, 18) / 20)
        samples[start : start + len(call)] += call
        events.append((start / SAMPLE_RATE, (start + len(call)) / SAMPLE_RATE, label))
        start += len(call) + int(SAMPLE_RATE * (0.1 + rng.exponential(gap_seconds)))
    return samples, events


def get_demo_directory(models_directory: Path) -> Path:
    """Return the directory of the demo data, which is a sibling of `models_directory`."""
    return models_directory.parent / "demo-calls"


def write_demo_dataset(directory: Path) -> Path:
    """Write labelled clips, unlabelled clips and a recording, and return the label table's path."""
    rng = np.random.default_rng(0)
    set_b_call_count = sum(call_type.set_b_count for call_type in CALL_TYPES.values())
    labels = [
        label
        for label, call_type in CALL_TYPES.items()
        for _ in range(round(LABELLED_CALL_COUNT * call_type.set_b_count / set_b_call_count))
    ]
    rows = []
    for index, label in enumerate(labels):
        individual = index % INDIVIDUAL_COUNT
        file = f"labelled/{label}_{index:03}.wav"
        _write_wav_if_missing(directory / file, generate_clip(label, individual, rng))
        recording = f"demo{individual}-day{rng.integers(3)}"
        rows.append((file, label, f"demo{individual}", recording, "yes"))

    unseen_individual = INDIVIDUAL_COUNT
    for index in range(UNLABELLED_CLIP_COUNT):
        clip = generate_clip(str(rng.choice(labels)), unseen_individual, rng)
        _write_wav_if_missing(directory / f"unlabelled/{index:02}.wav", clip)
    samples, _ = generate_recording(60, unseen_individual, rng)
    _write_wav_if_missing(directory / "recording.wav", samples)

    header = "file", "label", "individual", "recording", DEMO_MARKER_COLUMN
    with OutputGuard(directory, []) as output_guard:
        table_path = output_guard.write(directory / "labels.csv", encode_csv_rows([header, *rows]))
    for conflict in output_guard.conflicts:
        logger.warning("%s", conflict)
    return table_path


def _write_wav_if_missing(path: Path, samples: FloatArray) -> None:
    # The write is atomic, because a concurrent study may be reading the same files.
    if not path.exists():
        soundfile.write(buffer := io.BytesIO(), samples, SAMPLE_RATE, format="WAV")
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(buffer.getvalue())
