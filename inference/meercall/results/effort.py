"""The effort file, which records the audio that `detect` analysed for a results table.

A call rate is a count divided by this recording effort.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from meercall.audio.identity import Recording
from meercall.bundle.directory import Bundle
from meercall.checksums import compute_checksum
from meercall.errors import FileError
from meercall.intervals import Interval, merge_intervals
from meercall.results.types import Result
from meercall.span import Span
from meercall.storage.file_names import truncate_file_name
from meercall.version import __version__

FORMAT_VERSION = 1


class RecordingEffort(msgspec.Struct):
    """The analysed audio of one recording.

    Attributes:
        path: The absolute path on the machine that ran `detect`, with forward slashes.
        channel: The analysed channel, counted from 1. None for all channels.
        started_at: The start time in ISO 8601. Empty if it is unknown.
        audio_digest: A digest that is equal for copies of the recording that one model analysed.
            Empty if the recording is unreadable, or silent at both ends.
        intervals: The analysed intervals, merged.
        row_count: The number of the recording's rows in the table that have a label.
        error_message: The first error in the recording, if any.
    """

    path: str
    channel: int | None = None
    started_at: str = ""
    audio_digest: str = msgspec.field(default="", name="sound")
    intervals: list[Interval] = []
    row_count: int = msgspec.field(default=0, name="rows")
    error_message: str = msgspec.field(default="", name="problem")


@dataclass(frozen=True)
class ModelMetadata:
    """The facts about a bundle that reports need, so that they work without the bundle.

    Attributes:
        name: `Bundle.name`, as in the `model` column.
        classes: The call classes, which are those that `detect` reports.
        thresholds: The confidence threshold of each class.
        protocol: As in `Manifest`.
        demo: As in `Manifest`.
        data: As in `Manifest`.
        metrics: As in `Manifest`.
    """

    name: str
    classes: list[str]
    thresholds: dict[str, float]
    protocol: str
    demo: bool
    data: dict[str, Any]
    metrics: dict[str, Any]


class DetectionEffort(msgspec.Struct, frozen=True):
    """The content of an `.effort.json` file.

    Attributes:
        model: The model that `detect` used.
        table_directory: The absolute path of the directory in which the table was written.
        recordings: The effort of each recording, in the order of analysis.
        meercall_version: The release that wrote the file.
        format_version: The version of the file's format.
    """

    model: ModelMetadata
    table_directory: str = msgspec.field(name="folder")
    recordings: list[RecordingEffort] = []
    meercall_version: str = msgspec.field(default=__version__, name="meercall")
    format_version: int = FORMAT_VERSION

    @classmethod
    def from_bundle(cls, bundle: Bundle, table_path: Path) -> DetectionEffort:
        """Return the effort, without recordings yet, of a run that writes to `table_path`."""
        manifest = bundle.manifest
        model = ModelMetadata(
            name=bundle.name,
            classes=manifest.call_classes,
            thresholds=dict(zip(manifest.classes, bundle.thresholds, strict=True)),
            protocol=manifest.protocol,
            demo=manifest.demo,
            data=manifest.data,
            metrics=manifest.metrics,
        )
        return cls(model, _format_absolute_path(table_path.resolve().parent))

    def add_block(self, block: Span, results: list[Result]) -> RecordingEffort:
        """Add a block of audio and its results, and return the effort of its recording.

        The blocks of a recording must be added in order. One with an error does not count as
        analysed.
        """
        if not block.start_s:
            self.recordings.append(_create_recording_effort(block))
        effort = self.recordings[-1]
        effort.row_count += sum(bool(result.label) for result in results)
        errors = (result.detail for result in results if result.status == "error")
        if error_message := next(errors, ""):
            effort.error_message = effort.error_message or _escape_surrogates(error_message)
        else:
            effort.intervals = merge_intervals([*effort.intervals, block.interval])
        if effort.audio_digest:
            # The detection times represent the audio between the two ends, with no extra reading.
            digest_input = repr([effort.audio_digest, *(result.interval for result in results)])
            effort.audio_digest = compute_checksum(digest_input.encode())[:16]
        return effort

    def to_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1)


def get_effort_path(table_path: Path) -> Path:
    """Return the path of a results table's effort file, such as `calls.effort.json`."""
    return table_path.with_name(f"{truncate_file_name(table_path.stem)}.effort.json")


def read_effort(table_path: Path) -> DetectionEffort:
    """Read the effort file of a results table.

    Raises:
        FileError: The effort file is missing, damaged or in a newer format.
    """
    if not (path := get_effort_path(table_path)).is_file():
        raise FileError(
            table_path,
            f"has no {path.name} beside it, which records the analysed audio. "
            "Copy that file too, or create both with: meercall detect … --out FILE",
        )
    try:
        effort = msgspec.json.decode(path.read_bytes(), type=DetectionEffort)
    except msgspec.DecodeError as error:
        raise FileError(path, f"is damaged: {error}") from None
    if effort.format_version > FORMAT_VERSION:
        raise FileError(path, "was written by a newer meercall; upgrade to use it")
    return effort


def _create_recording_effort(first_block: Span) -> RecordingEffort:
    effort = RecordingEffort(_format_absolute_path(first_block.file), first_block.channel)
    try:
        recording = Recording.from_path(first_block.file)
    except FileError:
        return effort
    effort.channel = 1 if recording.channel_count == 1 else first_block.channel
    effort.started_at = recording.started_at.isoformat() if recording.started_at else ""
    if digests := recording.boundary_digests:
        effort.audio_digest = "".join(digests) + str(recording.duration_seconds)
    return effort


def _format_absolute_path(path: str | Path) -> str:
    return _escape_surrogates(os.path.abspath(path).replace(os.sep, "/"))


def _escape_surrogates(text: str) -> str:
    """Escape the undecodable bytes of a file name in the same way as a results table does."""
    return text.encode(errors="backslashreplace").decode()
