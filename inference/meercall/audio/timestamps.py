"""Parsing the start time of a recording from its metadata or its file name.

File system timestamps are never used, because they change when a file is copied.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta

from meercall.audio.clip_names import CLIP_NAME_SEPARATOR, ParsedClipName

GUANO_TIMESTAMP_PATTERN = re.compile(rb"^Timestamp:\s*([^\r\n\0]+)", re.MULTILINE)
# The earliest AudioMoth firmware writes no time zone, and uses UTC.
AUDIOMOTH_TIMESTAMP_PATTERN = re.compile(
    r"Recorded at (\d\d:\d\d:\d\d) (\d\d)/(\d\d)/(\d{4}) "
    r"(?:\(UTC(?:([+-])(\d\d?)(?::(\d\d))?)?\)|by AudioMoth)"
)
# The OriginationDate and OriginationTime fields of a Broadcast Wave `bext` chunk.
BEXT_TIMESTAMP_SLICE = slice(320, 338)
BEXT_TIMESTAMP_PATTERN = re.compile(r"(\d{4}).(\d\d).(\d\d)(\d\d).(\d\d).(\d\d)")
FILE_NAME_TIMESTAMP_PATTERN = re.compile(
    r"(?<!\d)((?:19|20)\d\d)([-_.]?)(\d\d)\2(\d\d)([-_T $]{1,3})(\d\d)([-_.:]?)(\d\d)\7(\d\d)"
    r"(?!\d)(Z(?![a-z])|[+-][01]\d(?:00|30|45)(?!\d))?"
)


def parse_start_time(
    path: str, metadata_chunks: Mapping[bytes, bytes], comment: str
) -> datetime | None:
    """Return the start time of a recording, or None if it has no plausible timestamp.

    The sources, in order of priority, are GUANO metadata, an AudioMoth comment, a Broadcast Wave
    `bext` chunk and the file name. The result is naive if its source has no time zone.
    """
    for text, offset_s in _find_timestamps(os.path.basename(path), metadata_chunks, comment):
        with suppress(ValueError):
            if _is_clock_set(timestamp := datetime.fromisoformat(text)):
                return timestamp + timedelta(seconds=offset_s)
    return None


def format_timestamp(started_at: datetime | None, offset_s: float) -> str:
    """Return `started_at + offset_s` in ISO 8601, with its UTC offset if any, or "" for None."""
    if started_at is None:
        return ""
    return (started_at + timedelta(seconds=offset_s)).isoformat(timespec="milliseconds")


def _find_timestamps(
    file_name: str, chunks: Mapping[bytes, bytes], comment: str
) -> Iterator[tuple[str, float]]:
    """Yield ISO 8601 timestamps by priority, each with the seconds from it to the file's start."""
    if chunks and (match := GUANO_TIMESTAMP_PATTERN.search(chunks.get(b"guan", b""))):
        yield match[1].decode("latin-1").strip(), 0
    if comment and (audiomoth_match := AUDIOMOTH_TIMESTAMP_PATTERN.search(comment)):
        time, day, month, year, sign, hours, minutes = audiomoth_match.groups()
        yield f"{year}-{month}-{day}T{time}{sign or '+'}{hours or '':0>2}:{minutes or '00'}", 0
    if chunks:
        bext_text = chunks.get(b"bext", b"")[BEXT_TIMESTAMP_SLICE].decode("latin-1")
        if bext_match := BEXT_TIMESTAMP_PATTERN.fullmatch(bext_text):
            yield "{}-{}-{}T{}:{}:{}".format(*bext_match.groups()), 0
    parsed_name = (
        ParsedClipName.from_path(file_name)
        if CLIP_NAME_SEPARATOR in file_name
        else ParsedClipName(file_name, start_s=0)
    )
    if (
        parsed_name
        and parsed_name.start_s is not None
        and (name_match := FILE_NAME_TIMESTAMP_PATTERN.search(parsed_name.recording_name))
    ):
        year, _, month, day, separator, hour, _, minute, second, zone = name_match.groups("")
        # Outside ISO 8601's own form, a suffix such as -0100 may be a serial number.
        zone = zone if separator == "T" or not zone.startswith("-") else ""
        yield f"{year}-{month}-{day}T{hour}:{minute}:{second}{zone}", parsed_name.start_s


def _is_clock_set(timestamp: datetime) -> bool:
    """Return False for the dates of a clock that was never set: from 1970, 1980 or 2000."""
    return 1980 < timestamp.year < 2100 and (timestamp.year, timestamp.month) != (2000, 1)
