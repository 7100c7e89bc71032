"""Parsing the source recording and the start time from the file name of a clip."""

import os
import re
from typing import NamedTuple, Self

CLIP_NAME_SEPARATOR = "___"
# The names of exported clips, such as `rec-0123456789ab___3.0000-4.0000_ch1.wav`.
CLIP_NAME_PATTERN = re.compile(
    r"(?P<stem>.*?)(?:-(?P<fingerprint>[0-9a-f]{12}))?"
    r"___(?P<start_s>\d+\.\d{4})-(?P<end_s>\d+\.\d{4})_ch(?P<channel>\d+)\.wav"
)
# The start time in the clip names of the meerkat Set B: `[hours_]minutes_seconds_milliseconds`.
SET_B_TIME_PATTERN = re.compile(r"(?:(\d+)_)?(\d+)_(\d\d)_(\d{3})")


class ParsedClipName(NamedTuple):
    """The fields of a file name of the form `recording___suffix`. Absent fields are None.

    Attributes:
        recording_name: The name of the source recording.
        start_s: The start time of the clip in that recording.
        channel: The channel that the clip was cut from, counted from 1.
        fingerprint: The `Recording.fingerprint` of the source recording.
    """

    recording_name: str
    start_s: float | None = None
    channel: int | None = None
    fingerprint: str | None = None

    @classmethod
    def from_path(cls, path: str) -> Self | None:
        """Parse the file name of `path`, or return None if it is not the name of a clip."""
        name = os.path.basename(path)
        if match := CLIP_NAME_PATTERN.fullmatch(name):
            start_s = float(match["start_s"])
            # A clip that was cut from another clip refers to that clip's recording.
            if parent_clip := cls.from_path(match["stem"] + ".wav"):
                if parent_clip.start_s is None:
                    return parent_clip
                return parent_clip._replace(start_s=parent_clip.start_s + start_s)
            return cls(match["stem"], start_s, int(match["channel"]), match["fingerprint"])
        recording_name, separator, suffix = os.path.splitext(name)[0].partition(CLIP_NAME_SEPARATOR)
        if match := SET_B_TIME_PATTERN.fullmatch(suffix):
            hours, minutes, seconds, milliseconds = (int(group or 0) for group in match.groups())
            return cls(recording_name, 3600 * hours + 60 * minutes + seconds + milliseconds / 1000)
        return cls(recording_name) if separator else None

    @property
    def recording_key(self) -> str:
        """An identifier that is equal for all clips of one recording."""
        return (
            f"{self.recording_name}-{self.fingerprint}" if self.fingerprint else self.recording_name
        )
