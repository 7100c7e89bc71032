"""The recordings of results tables: their deduplication, and the columns that describe them."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path, PurePosixPath

from meercall.audio.files import normalise_file_name
from meercall.errors import FileError, MeercallError, format_truncated_list
from meercall.intervals import Interval, sum_durations
from meercall.results.effort import DetectionEffort, RecordingEffort
from meercall.storage.table_reader import (
    DelimitedRow,
    normalise_column_name,
    read_table_with_columns,
)

# A token of `--path` is a {column}, a wildcard or a literal character.
PATH_TOKEN_PATTERN = re.compile(r"\{([^{}/]+)\}|(\*\*/?|\*|\?)|(.)")
REGEX_BY_WILDCARD = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
# A date as year-month-day or as day.month.year, and then a time with an optional UTC offset.
START_TIME_PATTERN = re.compile(
    r"(?:(?P<year>\d{4})[-/.]?(?P<month>\d\d?)[-/.]?(?P<day>\d\d?)"
    r"|(?P<dmy_day>\d\d?)\.(?P<dmy_month>\d\d?)\.(?P<dmy_year>\d{4}))"
    r"[ T_]+(?P<hour>\d\d?)(?P<after_hour>(?::\d\d|\d\d).*)"
)


@dataclass
class AnalysedRecording:
    """One recording in one results table.

    Attributes:
        results_path: The results table.
        model_name: The model that analysed the recording, with any threshold overrides.
        effort: Its record in the table's `.effort.json` file.
        path_keys: Its normalised path at the time of detection, and the path that it would have
            if it had been moved together with the table.
        started_at: The clock time of its start, if known.
        columns: The values that describe it, which `--by` can group by.
        duplicates: Other occurrences of the same audio, which are not counted.
    """

    results_path: Path
    model_name: str
    effort: RecordingEffort
    path_keys: tuple[str, ...]
    started_at: datetime | None
    columns: dict[str, str] = field(default_factory=dict)
    duplicates: list[AnalysedRecording] = field(default_factory=list)

    @property
    def path(self) -> str:
        return self.effort.path

    @property
    def intervals(self) -> list[Interval]:
        """The intervals that were analysed."""
        return self.effort.intervals

    @property
    def analysed_seconds(self) -> float:
        return sum_durations(self.intervals)

    @property
    def all_copies(self) -> tuple[AnalysedRecording, ...]:
        """This recording, followed by its duplicates."""
        return self, *self.duplicates


def iterate_recordings(results_path: Path, effort: DetectionEffort) -> Iterator[AnalysedRecording]:
    """Yield each recording in `effort`, which is the effort file of the table `results_path`."""
    table_directory = results_path.resolve().parent
    for recording_effort in effort.recordings:
        path, start_text = recording_effort.path, recording_effort.started_at
        relative_path = posixpath.relpath(f"/{path}", f"/{effort.table_directory}")
        path_keys = tuple(make_path_key(table_directory, file) for file in (path, relative_path))
        started_at = datetime.fromisoformat(start_text) if start_text else None
        yield AnalysedRecording(
            results_path, effort.model.name, recording_effort, path_keys, started_at
        )


def make_path_key(table_directory: str | Path, file: str) -> str:
    """Return the normalised path of `file` in a table in `table_directory`. It need not exist."""
    path = os.path.join(table_directory, file.replace("\\", "/"))
    return unicodedata.normalize("NFC", os.path.normpath(path))


def deduplicate_recordings(recordings: Iterable[AnalysedRecording]) -> list[AnalysedRecording]:
    """Return the distinct recordings, sorted by path.

    Among copies of one recording, the one with the most analysed audio is retained, and a tie goes
    to one with a clock time. The other copies are appended to its `duplicates`.
    """
    recordings_by_key: dict[tuple[object, ...], list[AnalysedRecording]] = defaultdict(list)
    distinct_recordings = []
    for recording in sorted(
        recordings, key=lambda recording: (-recording.analysed_seconds, not recording.started_at)
    ):
        effort = recording.effort
        identity_keys: list[tuple[object, ...]] = []
        if effort.audio_digest:
            identity_keys.append((recording.model_name, effort.audio_digest))
        # Memory cards that were mounted in turn have the same paths, so a path is a key only
        # together with a clock time, or if there is no digest.
        if effort.started_at or not effort.audio_digest:
            identity_keys.append((recording.model_name, effort.path, effort.started_at))
        originals = (
            candidate
            for key in identity_keys
            for candidate in recordings_by_key[key]
            if _can_be_duplicates(recording, candidate)
        )
        if original := next(originals, None):
            original.duplicates.append(recording)
        else:
            distinct_recordings.append(recording)
            for key in identity_keys:
                recordings_by_key[key].append(recording)
    return sorted(distinct_recordings, key=lambda recording: recording.path)


def _can_be_duplicates(first: AnalysedRecording, second: AnalysedRecording) -> bool:
    """Return whether the channels and the start times agree, wherever both are known."""
    channels = {first.effort.channel, second.effort.channel} - {None}
    return len(channels) < 2 and len({first.started_at, second.started_at} - {None}) < 2


def add_path_columns(recordings: Sequence[AnalysedRecording], pattern: str) -> list[str]:
    """Add the columns that `pattern` extracts from the end of each recording's path.

    Args:
        recordings: The recordings, whose `columns` are updated.
        pattern: The value of `--path`, such as `{group}/{individual}/*`.

    Returns:
        The names of the columns.

    Raises:
        MeercallError: `pattern` does not match every recording.
    """
    column_names, regex_parts = [], []
    for name, wildcard, character in PATH_TOKEN_PATTERN.findall(pattern.replace("\\", "/")):
        if name:
            column_names.append(normalise_column_name(name))
            regex_parts.append("([^/]+?)")
        else:
            regex_parts.append(REGEX_BY_WILDCARD.get(wildcard) or re.escape(character))
    # The optional last group keeps the file extension out of a column that ends the pattern.
    path_regex = re.compile(rf"(?:^|/){''.join(regex_parts)}(?:\.\w+)?$", re.IGNORECASE)
    unmatched_paths = []
    for recording in recordings:
        matches = (path_regex.search(copy.path) for copy in recording.all_copies)
        if match := next(filter(None, matches), None):
            recording.columns |= zip(column_names, match.groups(), strict=True)
        else:
            unmatched_paths.append(recording.path)
    if unmatched_paths:
        raise MeercallError(
            f"--path '{pattern}' must match the end of every recording's path, but does not match "
            f"{len(unmatched_paths)} of {len(recordings)}: {format_truncated_list(unmatched_paths)}"
        )
    return column_names


def add_metadata_columns(recordings: Sequence[AnalysedRecording], metadata_path: str) -> list[str]:
    """Add to each recording the columns of its row in the table of `--recordings`.

    A value in the column `started_at` replaces the recording's start time.

    Returns:
        The names of the table's columns.

    Raises:
        FileError: A recording has no row or conflicting rows, or a start time is invalid or
            applies to several recordings.
    """
    table = read_table_with_columns(metadata_path, "file")
    table_directory = Path(metadata_path).resolve().parent
    column_names = [name for name in table.columns if name]
    rows_by_name: dict[str, list[DelimitedRow]] = defaultdict(list)
    for row in table:
        for name in {row["file"].replace("\\", "/"), make_path_key(table_directory, row["file"])}:
            rows_by_name[normalise_file_name(name).removeprefix("./")].append(row)
    missing_paths = []
    recording_by_line: dict[int, AnalysedRecording] = {}
    for recording in recordings:
        rows = next(filter(None, map(rows_by_name.get, _iterate_lookup_names(recording))), None)
        if not rows:
            missing_paths.append(recording.path)
            continue
        row = rows[0]
        if conflict := next((repeat for repeat in rows if repeat.cells != row.cells), None):
            raise FileError(
                conflict.origin,
                f"{row['file']} is also on line {row.line_number}, with different values. "
                "Keep one row for each recording",
            )
        recording.columns |= {name: row[name] for name in column_names}
        if row["started_at"]:
            first_recording = recording_by_line.setdefault(row.line_number, recording)
            if first_recording.path != recording.path:
                raise FileError(
                    row.origin,
                    f"has one started_at, but matches both {first_recording.path} and "
                    f"{recording.path}. Include the directory in the column 'file'",
                )
            recording.started_at = _parse_start_time(row)
    if missing_paths:
        listed_files = format_truncated_list([row["file"] for row in table])
        raise FileError(
            metadata_path,
            f"has no row for {len(missing_paths)} of the recordings: "
            f"{format_truncated_list(missing_paths)}. Its column 'file' has: {listed_files}",
        )
    return column_names


def _iterate_lookup_names(recording: AnalysedRecording) -> Iterator[str]:
    """Yield the normalised names that a table can use for `recording`, most specific first."""
    for copy in recording.all_copies:
        parts = PurePosixPath(copy.path).parts
        partial_paths = ["/".join(parts[index:]) for index in range(1, len(parts))]
        stems = (posixpath.splitext(path)[0] for path in partial_paths)
        yield from map(normalise_file_name, (*copy.path_keys, *partial_paths, *stems))


def _parse_start_time(row: DelimitedRow) -> datetime:
    """Parse `started_at`. A date such as 01/05/2024 is rejected, because it is ambiguous."""
    text = row["started_at"]
    with suppress(ValueError):
        if match := START_TIME_PATTERN.fullmatch(re.sub(r" ?UTC$", "Z", text)):
            year, month, day = (
                match[part] or match[f"dmy_{part}"] for part in ("year", "month", "day")
            )
            time = f"{match['hour']:0>2}{match['after_hour'].replace(' ', '')}"
            return datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{time}")
    raise FileError(
        row.origin,
        f"started_at is {text!r}; write it as 2024-05-01 05:30:00, "
        "or with a UTC offset, as 2024-05-01 05:30:00+02:00",
    )
