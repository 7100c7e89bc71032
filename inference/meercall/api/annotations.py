"""The commands `inspect` and `label-map`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from meercall.annotations.dataset import read_dataset, require_calls
from meercall.annotations.inspection import inspect_dataset
from meercall.annotations.label_map import LABEL_MAP_PRESETS
from meercall.annotations.types import SkippedRow, format_skipped_rows
from meercall.api.arguments import PathArgument, PathsArgument, parse_paths
from meercall.api.options import CoverageName
from meercall.api.read_options import parse_read_options
from meercall.errors import MeercallError
from meercall.span import Call


@dataclass(frozen=True)
class LabelledCall(Call):
    """One call from the user's annotations.

    Attributes:
        file: The absolute path of the audio.
        channel: The channel, counted from 1. None if the annotation names no channel.
        start_s: The start time in the file, in seconds. None if the call is the whole file.
        end_s: The end time in the file, in seconds. None if the call is the whole file.
        label: The class, after the label map has been applied.
        duration_s: The duration, in seconds.
        individual: The name of the animal. Empty if it is unknown.
        recording: The recording that the call comes from. Empty if it is unknown.
        origin: The file and the line that the annotation was read from.
        columns: All cells of the annotation's row, by column name.

    Examples:
        >>> import meercall
        >>> call = meercall.read_annotations("clips/labels.csv").calls[0]
        >>> call.label, call.individual, call.start_s
        ('agg', 'm0', None)
    """

    duration_s: float = 0.0
    individual: str = ""
    recording: str = ""
    origin: str = field(default="", repr=False)
    columns: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, repr=False)
class AnnotationSet:
    """The result of `read_annotations`.

    Attributes:
        calls: The usable calls.
        skipped_rows: A dictionary for each row or file that gave no call, with the keys `origin`,
            `reason`, `detail` and `fault`. `fault` is True if the input needs to be repaired, and
            False if the labels themselves exclude the row.
        summary: The object that `inspect --json` prints. It includes `classes` (the number of
            calls in each), `individuals`, `duplicates` and `notes`.

    Examples:
        >>> import meercall
        >>> import pandas
        >>> annotations = meercall.read_annotations("clips/labels.csv")
        >>> pandas.DataFrame(annotations.calls)["individual"].nunique()
        4
    """

    calls: list[LabelledCall]
    skipped_rows: list[dict[str, Any]]
    summary: dict[str, Any]

    def __repr__(self) -> str:
        return (
            f"<meercall.AnnotationSet: {len(self.calls)} calls, "
            f"{len(self.summary['classes'])} classes, {len(self.skipped_rows)} skipped rows>"
        )


class NoCallsError(MeercallError):
    """The data holds no usable call.

    Attributes:
        annotations: What was read. Its `skipped_rows` give the reasons.
    """

    annotations: AnnotationSet


def read_annotations(
    data: PathsArgument,
    *,
    channel: int | None = None,
    label_column: str | None = None,
    label_map: PathArgument | None = None,
    individual: str | None = None,
    labelled: CoverageName = "span",
    case_sensitive: bool = False,
) -> AnnotationSet:
    """Read labelled data in any supported format, as training reads it.

    This is `meercall inspect`. It also decodes the audio of each call, to find unreadable files
    and duplicates.

    Args:
        data: Directories with a subdirectory for each class, tables of calls, or directories of
            recordings with their annotation files.
        channel: The channel to read, counted from 1.
        label_column: The column that holds the labels. None means the format's usual column.
        label_map: A CSV file with the columns `from` and `to`, or the preset `meerkat`.
        individual: A regular expression that extracts the animal's name from a file's path.
        labelled: The part of each recording in which every call is labelled. `span` is between
            the span markers, or from the first label to the last. `whole` is all of it, and
            `partial` is none of it.
        case_sensitive: Whether labels that differ only in case are different classes.

    Returns:
        The calls, the skipped rows, and a summary.

    Raises:
        MeercallError: An argument is invalid, a path does not exist, or no call is usable. In the
            last case, the error's attribute `annotations` holds the skipped rows.

    Examples:
        >>> import meercall
        >>> annotations = meercall.read_annotations("clips/labels.csv")
        >>> annotations
        <meercall.AnnotationSet: 24 calls, 3 classes, 0 skipped rows>
        >>> annotations.summary["classes"]
        {'agg': 8, 'al': 8, 'sn': 8}
    """
    options = parse_read_options(
        label_column, label_map, individual, labelled, channel, case_sensitive
    )
    dataset = read_dataset(parse_paths("data", data), options)
    events, summary = inspect_dataset(dataset)
    calls = [
        LabelledCall(
            event.file,
            event.channel,
            event.start_s,
            event.end_s,
            event.label,
            dataset.get_duration_seconds(event),
            event.columns.get("individual", ""),
            event.columns.get("recording", ""),
            event.origin,
            dict(event.columns),
        )
        for event in events
    ]
    annotations = AnnotationSet(calls, summary["left_out"], summary)
    try:
        require_calls(dataset)
    except MeercallError as no_calls_error:
        error = NoCallsError(str(no_calls_error))
        error.annotations = annotations
        raise error from None
    return annotations


def describe_skipped_rows(skipped_rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return lines that count `skipped_rows` by reason, and name the first few of each."""
    return list(format_skipped_rows([SkippedRow.from_dict(row) for row in skipped_rows]))


def read_label_map_preset(preset: str = "meerkat") -> str:
    """Return the CSV text of the built-in label map named `preset`.

    Raises:
        MeercallError: There is no such preset.
    """
    if preset not in LABEL_MAP_PRESETS:
        raise MeercallError(
            f"there is no preset '{preset}'; there is: {', '.join(LABEL_MAP_PRESETS)}"
        )
    return LABEL_MAP_PRESETS[preset].read_text(encoding="utf-8")
