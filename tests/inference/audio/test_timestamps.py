import struct

import numpy as np
import pytest
import soundfile

from helpers import read_csv_rows, run_cli, write_noise
from meercall.audio.identity import Recording


def read_start_time(path):
    started_at = Recording.from_path(str(path)).started_at
    return started_at and started_at.isoformat()


def append_chunk(path, chunk_id, body):
    chunk = struct.pack("<4sI", chunk_id, len(body)) + body + b"\0" * (len(body) % 2)
    content = path.read_bytes() + chunk
    path.write_bytes(content[:4] + struct.pack("<I", len(content) - 8) + content[8:])
    return path


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("20240501_053000.WAV", "2024-05-01T05:30:00"),
        ("SMM01234_20240501$053000_000.wav", "2024-05-01T05:30:00"),
        ("2024-05-01 05.30.00 den.flac", "2024-05-01T05:30:00"),
        ("20240501T053000Z.wav", "2024-05-01T05:30:00+00:00"),
        ("20240501T053000-0300.wav", "2024-05-01T05:30:00-03:00"),
        ("20240501_053000-0100.wav", "2024-05-01T05:30:00"),
        ("20240501_053000-0123456789ab___61.5000-62.0000_ch1.wav", "2024-05-01T05:31:01.500000"),
        ("20240501_053000___7.wav", None),
        ("19700101_000012.WAV", None),
        ("20241301_053000.wav", None),
        ("120240501_053000.wav", None),
        ("ZOOM0001.wav", None),
    ],
)
def test_start_time_is_parsed_from_the_file_name(tmp_path, name, expected):
    assert read_start_time(write_noise(tmp_path / name, 0.1)) == expected


@pytest.mark.parametrize(
    ("zone", "offset"),
    [("(UTC) ", "+00:00"), ("(UTC-3:30) ", "-03:30"), ("(UTC+10) ", "+10:00"), ("", "+00:00")],
)
@pytest.mark.parametrize("suffix", ["wav", "flac"])
def test_audiomoth_comment_takes_priority_over_the_file_name(tmp_path, zone, offset, suffix):
    path = tmp_path / f"20200202_020202.{suffix}"
    with soundfile.SoundFile(path, "w", 8000, 1) as sound_file:
        sound_file.comment = f"Recorded at 04:00:00 02/05/2021 {zone}by AudioMoth 247AA5075E06337D"
        sound_file.write(np.zeros(800))
    assert read_start_time(path) == f"2021-05-02T04:00:00{offset}"


@pytest.mark.parametrize(
    ("chunk_id", "body", "expected"),
    [
        (
            b"guan",
            b"GUANO|Version: 1.0\nTimestamp: 2024-05-01 05:30:00+02:00\n",
            "2024-05-01T05:30:00+02:00",
        ),
        (b"guan", b"GUANO|Version:1.0\r\nTimestamp:2024-05-01T05:30:00\0", "2024-05-01T05:30:00"),
        (b"guan", b"GUANO|Version: 1.0\nTimestamp: soon", None),
        (b"bext", bytes(320) + b"2024:05:0105-30-00" + bytes(264), "2024-05-01T05:30:00"),
        (b"bext", bytes(320) + b"2000-01-0100:03:11" + bytes(264), None),
    ],
)
def test_start_time_is_parsed_from_guano_and_bext_chunks(tmp_path, chunk_id, body, expected):
    assert (
        read_start_time(append_chunk(write_noise(tmp_path / "r.wav", 0.1), chunk_id, body))
        == expected
    )


def test_start_times_of_files_from_real_recorders(shared_data_directory):
    directory = shared_data_directory / "formats/recorders"
    assert read_start_time(directory / "20210502_040000.WAV") == "2021-05-02T04:00:00+00:00"
    assert read_start_time(directory / "STE-000.wav") == "2023-11-05T17:54:35"
    assert read_start_time(directory / "A101_3.WAV").startswith("2018-12-31T")


def test_score_writes_timestamps_and_counts_files_without_a_start_time(tmp_path, bundle):
    for name in ("20240501_235959.wav", "r.wav"):
        write_noise(tmp_path / name)
    (tmp_path / "t.csv").write_text(
        "file,start_s,end_s\n20240501_235959.wav,1.5,2\nr.wav,1,2\nr.wav,3,4"
    )
    process = run_cli("score", "t.csv", "--model", bundle, cwd=tmp_path)
    times = [row["time"] for row in read_csv_rows(process.stdout)]
    assert times == ["2024-05-02T00:00:00.500", "", ""]
    assert "1 files have no clock time" in process.stderr
