import contextlib
import struct

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from helpers import write_noise, write_wav
from meercall import MeercallError
from meercall.audio.audio_file import AudioFile
from meercall.audio.samples import resample_audio, tile_to_min_length


def read_whole_file(path):
    """Return all samples of an audio file, and its warning."""
    with AudioFile(str(path)) as audio:
        return audio.read(0, audio.duration_seconds), audio.warning


def test_short_clips_are_tiled_a_whole_number_of_times():
    assert tile_to_min_length(np.arange(3.0), 7).tolist() == [0, 1, 2] * 3
    assert tile_to_min_length(np.arange(7.0), 7).tolist() == list(range(7))


def test_resampling_preserves_a_dc_offset():
    signal = np.random.default_rng(0).normal(0, 0.01, 4800).astype(np.float32)
    np.testing.assert_allclose(
        resample_audio(signal + 0.5, 48_000, 16_000) - 0.5,
        resample_audio(signal, 48_000, 16_000),
        atol=1e-5,
    )


@pytest.mark.parametrize("declared_length", [0, 1000, 10**9, 2**32 - 1])
def test_wav_with_wrong_declared_length_is_read_in_full_with_a_warning(tmp_path, declared_length):
    path = write_noise(tmp_path / "x.wav", 1)
    expected, intact_warning = read_whole_file(path)
    data = bytearray(path.read_bytes())
    data[4:8], data[40:44] = (
        struct.pack("<I", min(declared_length + 36, 2**32 - 1)),
        struct.pack("<I", declared_length),
    )
    path.write_bytes(data)
    samples, warning = read_whole_file(path)
    assert np.array_equal(samples, expected)
    assert not intact_warning
    assert "wrong length" in warning


def test_id3_tag_after_the_samples_is_not_decoded(tmp_path):
    path = write_noise(tmp_path / "x.wav", 1)
    path.write_bytes(path.read_bytes() + b"TAG" + bytes(125))
    samples, warning = read_whole_file(path)
    assert (len(samples), warning) == (8000, "")


def test_truncated_flac_is_read_to_its_last_decodable_frame(tmp_path):
    path = write_noise(tmp_path / "x.flac", 40)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    samples, warning = read_whole_file(path)
    assert 18 < len(samples) / 8000 <= 20
    assert "wrong length" in warning


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3", "aiff"])
def test_read_does_not_depend_on_previous_reads(tmp_path, suffix):
    path = write_noise(tmp_path / f"x.{suffix}", 12, sample_rate=16_000)
    samples, _ = read_whole_file(path)
    with AudioFile(str(path)) as audio:
        for start in (7, 2, 2.25, 3, 11, 0):
            expected = samples[int(start * 16_000) : int((start + 0.25) * 16_000)]
            np.testing.assert_allclose(audio.read(start, start + 0.25), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "sample_rate", "reason"),
    [
        ((10, 33), 8000, "33 channels"),
        ((10, 1), 1_000_000, "1000000 Hz"),
        ((10, 1), 10, "10 Hz"),
        ((0, 1), 8000, "no samples"),
    ],
)
def test_audio_outside_the_limits_is_rejected(tmp_path, shape, sample_rate, reason):
    with pytest.raises(MeercallError, match=f"x.wav.*{reason}"):
        AudioFile(str(write_wav(tmp_path / "x.wav", np.zeros(shape), sample_rate)))


@given(
    suffix=st.sampled_from(["wav", "flac", "aiff", "ogg"]),
    corrupted_bytes=st.dictionaries(st.integers(0, 70), st.integers(0, 255), max_size=4),
    truncated_size=st.integers(0, 6000),
)
def test_corrupted_audio_gives_finite_samples_or_meercall_error(
    tmp_path, suffix, corrupted_bytes, truncated_size
):
    path = write_noise(tmp_path / f"x.{suffix}", 0.2)
    data = bytearray(path.read_bytes())
    for offset, byte in corrupted_bytes.items():
        data[offset] = byte
    path.write_bytes(data[:truncated_size])
    with contextlib.suppress(MeercallError), AudioFile(str(path)) as audio:
        assert np.isfinite(audio.read(0, min(audio.duration_seconds, 1))).all()


def test_files_from_real_recorders_match_soundfile(shared_data_directory):
    paths = list((shared_data_directory / "formats/recorders").iterdir())
    assert len(paths) == 4
    for path in paths:
        samples, warning = read_whole_file(path)
        assert np.array_equal(samples, soundfile.read(path, dtype="float32", always_2d=True)[0])
        assert not warning


def write_vbr_mp3(path, seconds, sample_rate=16_000, channel_count=1):
    """Write a variable-bit-rate MP3 that is loud at first, so that its frame sizes differ."""
    signal = np.random.default_rng(0).normal(0, 0.001, (seconds * sample_rate, channel_count))
    signal[: 2 * sample_rate] *= 200
    return write_wav(path, signal, sample_rate, bitrate_mode="VARIABLE")


@pytest.mark.parametrize(
    ("sample_rate", "channel_count", "seconds"), [(44_100, 2, 30), (16_000, 1, 80), (8000, 1, 150)]
)
def test_segmented_mp3_decoding_matches_soundfile(tmp_path, sample_rate, channel_count, seconds):
    path = write_vbr_mp3(tmp_path / "x.mp3", seconds, sample_rate, channel_count)
    expected = soundfile.read(path, dtype="float32", always_2d=True)[0]
    np.testing.assert_allclose(read_whole_file(path)[0], expected, atol=1e-6)
    with AudioFile(str(path)) as audio:
        np.testing.assert_allclose(
            audio.read(seconds - 2, seconds), expected[-2 * sample_rate :], atol=1e-6
        )


def test_concatenated_headerless_and_truncated_mp3s_have_their_actual_length(tmp_path):
    path = write_vbr_mp3(tmp_path / "x.mp3", 20)
    data, (expected, _) = path.read_bytes(), read_whole_file(path)
    path.write_bytes(data + b"TAG" + bytes(125) + b"ID3\4\0\0\0\0\0\2ab" + data)
    np.testing.assert_allclose(read_whole_file(path)[0], np.vstack([expected, expected]), atol=1e-6)
    path.write_bytes(data[data.index(data[:2], 200) :])
    assert len(read_whole_file(path)[0]) == pytest.approx(len(expected), abs=2000)
    path.write_bytes(data[: len(data) * 3 // 4])
    samples, warning = read_whole_file(path)
    assert 0.5 < len(samples) / len(expected) < 0.8
    np.testing.assert_allclose(samples, expected[: len(samples)], atol=1e-6)
    assert "wrong length" in warning


def test_all_streams_of_a_chained_ogg_are_read(tmp_path):
    paths = [write_noise(tmp_path / f"{seconds}.ogg", seconds) for seconds in (3, 2)]
    (tmp_path / "x.ogg").write_bytes(b"".join(path.read_bytes() for path in paths))
    assert np.array_equal(
        read_whole_file(tmp_path / "x.ogg")[0],
        np.vstack([read_whole_file(path)[0] for path in paths]),
    )


def test_unfinalised_rf64_and_wav_over_4_gib_are_read_in_full(tmp_path):
    signal = np.random.default_rng(0).normal(0, 0.1, 8000)
    path = write_wav(tmp_path / "x.wav", signal, 8000, format="RF64")
    expected, data = read_whole_file(path)[0], path.read_bytes()
    path.write_bytes(data[:20] + bytes(24) + data[44:])
    assert np.array_equal(read_whole_file(path)[0], expected)
    with write_wav(path, signal, 8000).open("r+b") as file:
        file.seek(44 + 2**32)  # a sparse file; its header's length has wrapped around
        file.write((expected * 2**15).astype("<i2").tobytes())
    with AudioFile(str(path)) as audio:
        assert np.array_equal(
            audio.read(audio.duration_seconds - 1, audio.duration_seconds), expected
        )
    path.unlink()


def test_gsm_supports_random_access(tmp_path):
    path = write_wav(
        tmp_path / "x.wav", np.random.default_rng(0).normal(0, 0.1, 32_000), 8000, subtype="GSM610"
    )
    with AudioFile(str(path)) as audio:
        assert np.array_equal(audio.read(2, 3), audio.read(0, 4)[16_000:24_000])


def test_read_fails_if_the_file_is_truncated_while_open(tmp_path):
    path = write_noise(tmp_path / "x.wav", 10)
    with AudioFile(str(path)) as audio, path.open("r+b") as file:
        file.truncate(44 + 16_000 * 4)
        with pytest.raises(MeercallError, match=r"after 4\.0 s"):
            audio.read(0, 10)


def test_silence_is_restored_in_a_triggered_audiomoth_recording(tmp_path):
    audio_before, audio_after = np.split(
        np.random.default_rng(0).integers(-99, 99, 2000, "int16"), [234 + 512]
    )
    marker_block = np.pad([1 if 1000 >> bit & 1 else -1 for bit in range(32)], (0, 224)).astype(
        "int16"
    )
    path = write_wav(
        tmp_path / "20240501_050000T.WAV", np.concatenate([audio_before, marker_block, audio_after])
    )
    assert np.array_equal(
        read_whole_file(path)[0][:, 0] * 2**15,
        np.concatenate([audio_before, np.zeros(256_000), audio_after]),
    )


def test_caf_is_scored_and_undecodable_files_and_broken_symlinks_give_error_rows(tmp_path, model):
    write_wav(tmp_path / "a.caf", np.random.default_rng(0).normal(0, 0.1, 2000))
    (tmp_path / "b.m4a").write_bytes(b"\0\0\0\x18ftypM4A " + bytes(400))
    (tmp_path / "c.wav").symlink_to("missing.wav")
    (tmp_path / "drive").symlink_to("missing")
    caf_result, *errors = model.score(tmp_path)
    assert caf_result.probabilities
    assert [result.status for result in errors] == ["error"] * 3
    assert "convert it" in errors[0].detail
