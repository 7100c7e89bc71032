import numpy as np
import pytest

from helpers import SAMPLE_RATE, write_noise, write_wav
from meercall.audio.identity import Recording
from meercall.audio.origins import trace_origins
from meercall.span import Span


@pytest.fixture
def source_samples(tmp_path):
    samples = np.random.default_rng(0).integers(-3000, 3000, (80 * SAMPLE_RATE, 2), np.int16)
    write_wav(tmp_path / "day1/rec.wav", samples)
    return samples


def locate_clip(directory, clip_name):
    """Return each possible (channel, start_s, end_s) of a clip in the annotated `rec.wav`."""
    annotation = Span(str(directory / "day1/rec.wav"), None, 0, 1)
    clip = Span(str(directory / clip_name))
    origins = trace_origins(
        {span.file: Recording.from_path(span.file) for span in (annotation, clip)},
        [(annotation, ""), (clip, "")],
    )
    return [
        (span.channel, *np.round(span.interval, 4))
        for span in origins.find_possible_source_spans(clip)
        if span.file == annotation.file
    ]


def test_fingerprint_depends_only_on_the_samples(tmp_path, source_samples):
    write_wav(tmp_path / "copy.flac", source_samples)
    write_wav(
        tmp_path / "modified.wav", np.concatenate([source_samples[:-100], source_samples[:100]])
    )
    files = "day1/rec.wav", "copy.flac", "modified.wav"
    original, copy, modified = (
        Recording.from_path(str(tmp_path / file)).fingerprint for file in files
    )
    assert original == copy != modified


@pytest.mark.parametrize("start", [0, 2**20 - 1000, 2**20 - 3, 78 * SAMPLE_RATE])
@pytest.mark.parametrize("name", ["any name.flac", "rec___7.wav"])
def test_lossless_clip_is_located_by_its_samples(tmp_path, source_samples, start, name):
    write_wav(tmp_path / name, source_samples[start : start + 2 * SAMPLE_RATE, 1])
    assert locate_clip(tmp_path, name) == [
        (2, *np.round([start / SAMPLE_RATE, start / SAMPLE_RATE + 2], 4))
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("rec___1_05_500.wav", [(None, 65.5, 66.5)]),
        ("day1_rec___3.0000-4.0000_ch2.wav", [(2, 3, 4)]),
        ("renamed-{fingerprint}___3.0000-4.0000_ch2.wav", [(2, 3, 4)]),
        ("rec-{fingerprint}___3.0000-9.0000_ch2-0123456789ab___2.0000-3.0000_ch1.wav", [(2, 5, 6)]),
        ("REC___7.wav", [(None, 0, 80)]),
        ("rec-0123456789ab___3.0000-4.0000_ch2.wav", []),
        ("other___7.wav", []),
    ],
)
def test_clip_without_matching_samples_is_located_by_its_name(
    tmp_path, source_samples, name, expected
):
    name = name.format(fingerprint=Recording.from_path(str(tmp_path / "day1/rec.wav")).fingerprint)
    write_noise(tmp_path / name, 1)
    assert locate_clip(tmp_path, name) == expected
