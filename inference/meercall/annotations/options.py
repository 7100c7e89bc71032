"""The options that control how labelled data is read."""

from dataclasses import dataclass
from enum import StrEnum


class LabelCoverage(StrEnum):
    """The part of an annotated recording in which every call is labelled."""

    SPAN = "span"  # between the span markers, or else from the first annotation to the last
    WHOLE = "whole"  # the whole recording
    PARTIAL = "partial"  # no part, so the time between annotations is not background


@dataclass(frozen=True)
class ReadOptions:
    """The options of `read_dataset`.

    Attributes:
        label_column: The column or TextGrid tier that holds the labels. None means the format's
            default.
        label_map: The name of a preset, or the path of a table with the columns `from` and `to`.
        individual_pattern: A regular expression that extracts the animal's name from a path.
        coverage: The part of each recording in which every call is labelled.
        channel: The only channel to use, counted from 1. None keeps each annotation's channel.
        is_case_sensitive: Whether labels that differ only in case are different classes.
    """

    label_column: str | None = None
    label_map: str | None = None
    individual_pattern: str | None = None
    coverage: LabelCoverage = LabelCoverage.SPAN
    channel: int | None = None
    is_case_sensitive: bool = False
