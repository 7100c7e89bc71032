"""Validation of the options with which several commands read labelled data."""

from meercall.annotations.options import LabelCoverage, ReadOptions
from meercall.api.arguments import (
    PathArgument,
    parse_choice,
    parse_flag,
    parse_integer,
    parse_optional,
    parse_path_string,
    parse_string,
)
from meercall.api.options import CoverageName


def parse_read_options(
    label_column: str | None,
    label_map: PathArgument | None,
    individual: str | None = None,
    labelled: CoverageName = "span",
    channel: int | None = None,
    case_sensitive: bool = False,
) -> ReadOptions:
    """Validate the options that `read_annotations` documents, and return them as one object."""
    return ReadOptions(
        parse_optional(parse_string, "label_column", label_column),
        parse_optional(parse_path_string, "label_map", label_map),
        parse_optional(parse_string, "individual", individual),
        LabelCoverage(parse_choice("labelled", labelled, CoverageName)),
        parse_optional(parse_integer, "channel", channel, 1),
        parse_flag("case_sensitive", case_sensitive),
    )
