"""The analysed audio, split into short bins that each lie in one recording and one clock hour."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from meercall.errors import MeercallError, format_truncated_list
from meercall.rates.recordings import AnalysedRecording

SECONDS_PER_HOUR, SECONDS_PER_DAY = 3600, 86_400
# Every time zone's UTC offset is a multiple of this, and changes only at a multiple of it.
UTC_OFFSET_STEP_SECONDS = 900
# The shortest duration that gives about `MAX_BIN_COUNT` bins or fewer is used, or else the longest.
BIN_DURATIONS_SECONDS = (15, 60, 300, UTC_OFFSET_STEP_SECONDS)
MAX_BIN_COUNT = 100_000
UTC_OFFSET_PATTERN = r"(?i)(?:UTC|GMT)?([+-])(0?\d|1[0-4])(?::?(00|15|30|45))?"


@dataclass(frozen=True)
class EffortBins:
    """Bins of analysed audio, sorted by recording and then by time.

    Attributes:
        recording_indices: The recording of each bin.
        start_s: The start of each bin, in seconds from the start of its recording.
        end_s: The end of each bin, likewise.
        local_timestamps: The local clock time at the middle of each bin, in seconds since
            1970-01-01 00:00. NaN if the recording has no clock time.
        first_bin_indices: The first bin of each recording, followed by the number of bins.
    """

    recording_indices: np.ndarray
    start_s: np.ndarray
    end_s: np.ndarray
    local_timestamps: np.ndarray
    first_bin_indices: np.ndarray

    @property
    def analysed_seconds(self) -> np.ndarray:
        return self.end_s - self.start_s

    def find_bin_indices(self, recording_index: int, times_s: np.ndarray) -> np.ndarray:
        """Return the bin of each time in one recording, or -1 for a time that was not analysed."""
        start, stop = self.first_bin_indices[recording_index : recording_index + 2]
        indices = start + np.searchsorted(self.start_s[start:stop], times_s, "right") - 1
        return np.where((indices >= start) & (times_s < self.end_s[indices]), indices, -1)


def split_into_bins(recordings: Sequence[AnalysedRecording], zone: tzinfo | None) -> EffortBins:
    """Split the analysed intervals at each multiple of the bin duration on the clock.

    Args:
        recordings: The recordings, with at least one analysed interval among them.
        zone: The time zone to which start times that have a zone are converted. Other start
            times, and all of them if `zone` is None, keep the recorder's clock.
    """
    total_seconds = sum(recording.analysed_seconds for recording in recordings)
    bin_seconds = next(
        (seconds for seconds in BIN_DURATIONS_SECONDS if total_seconds / seconds <= MAX_BIN_COUNT),
        BIN_DURATIONS_SECONDS[-1],
    )

    @cache
    def get_utc_offset_seconds(step_index: int) -> float:
        instant = datetime.fromtimestamp(step_index * UTC_OFFSET_STEP_SECONDS, zone)
        return (instant.utcoffset() or timedelta()).total_seconds()

    interval_bins = []
    for recording_index, recording in enumerate(recordings):
        started_at = recording.started_at
        should_convert = bool(zone and started_at and started_at.tzinfo)
        if started_at and not should_convert:
            started_at = started_at.replace(tzinfo=UTC)  # the timestamp is then the local clock
        origin = started_at.timestamp() if started_at else 0
        for start_s, end_s in recording.intervals:
            edge_indices = np.arange(
                (origin + start_s) // bin_seconds + 1, (origin + end_s) / bin_seconds
            )
            edges_s = np.concatenate([[start_s], edge_indices * bin_seconds - origin, [end_s]])
            starts_s, ends_s = edges_s[:-1], edges_s[1:]
            timestamps = origin + (starts_s + ends_s) / 2 if started_at else ends_s * np.nan
            if should_convert:
                step_indices = (timestamps // UTC_OFFSET_STEP_SECONDS).astype(int).tolist()
                timestamps += [get_utc_offset_seconds(index) for index in step_indices]
            interval_bins.append(
                np.array([np.full(len(timestamps), recording_index), starts_s, ends_s, timestamps])
            )
    recording_indices, starts_s, ends_s, timestamps = np.hstack(interval_bins)
    return EffortBins(
        recording_indices=recording_indices.astype(int),
        start_s=starts_s,
        end_s=ends_s,
        local_timestamps=timestamps,
        first_bin_indices=np.searchsorted(recording_indices, range(len(recordings) + 1)),
    )


def parse_timezone(name: str | None) -> tzinfo | None:
    """Parse an IANA time zone name, ignoring case, or a UTC offset such as `+02:00`.

    Raises:
        MeercallError: `name` is neither. The message suggests similar names.
    """
    if name is None:
        return None
    if offset_match := re.fullmatch(UTC_OFFSET_PATTERN, name):
        sign, hours, minutes = offset_match.groups()
        offset = timedelta(hours=int(hours), minutes=int(minutes or 0))
        return timezone(-offset if sign == "-" else offset)
    zone_names = {zone_name.casefold(): zone_name for zone_name in available_timezones()}
    if name.casefold() not in zone_names:
        city_prefix = name.casefold().rpartition("/")[2][:4]
        similar_names = [zone_names[key] for key in sorted(zone_names) if city_prefix in key]
        examples = format_truncated_list(similar_names or ["Africa/Johannesburg", "UTC", "+02:00"])
        raise MeercallError(f"--timezone: '{name}' is not a time zone. Examples: {examples}")
    return ZoneInfo(zone_names[name.casefold()])
