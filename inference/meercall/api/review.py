"""The command `review`, apart from its HTTP server."""

from meercall.api.arguments import (
    PathArgument,
    PathsArgument,
    StringsArgument,
    parse_choice,
    parse_integer,
    parse_optional,
    parse_path,
    parse_paths,
    parse_strings,
)
from meercall.api.bundles import ModelArgument, resolve_bundle
from meercall.api.options import AnnotationFormat
from meercall.api.read_options import parse_read_options
from meercall.curation.export import export_labels
from meercall.curation.options import ReviewOptions
from meercall.curation.session import ReviewSession


def open_review(
    paths: PathsArgument,
    *,
    corrections: PathArgument | None = None,
    model: ModelArgument | None = None,
    sample: int | None = None,
    seed: int = 0,
    attribute: StringsArgument | None = None,
    label_column: str | None = None,
    label_map: PathArgument | None = None,
) -> ReviewSession:
    """Load the calls to review, and the decisions that were already made on them.

    Args:
        paths: Recordings, directories of recordings, annotation files, or tables of results.
        corrections: The CSV file that stores the decisions. By default it is beside the first path.
        model: The path of a bundle, or a loaded `Model`, which proposes and embeds calls. By
            default it is the bundle that contains the first path, or `models/champion`, if either
            exists and was not trained on demo data.
        sample: The number of detections to draw at random, to estimate precision.
        seed: The random seed of the sample.
        attribute: The further columns that the reviewer can set, each as `NAME` or `NAME=A,B`.
        label_column: The column that holds the labels. None means the format's usual column.
        label_map: A CSV file with the columns `from` and `to`, or the preset `meerkat`.

    Returns:
        The session, which `meercall.review.server` serves.

    Raises:
        MeercallError: An argument or the bundle is invalid, or `paths` hold nothing to review.
    """
    options = ReviewOptions(
        parse_paths("paths", paths),
        parse_optional(parse_path, "corrections", corrections),
        None if model is None else resolve_bundle(model),
        parse_strings("attribute", attribute),
        parse_read_options(label_column, label_map),
        parse_optional(parse_integer, "sample", sample, 1),
        parse_integer("seed", seed, 0),
    )
    return ReviewSession(options)


def export_review(session: ReviewSession, format: AnnotationFormat) -> list[str]:
    """Write the reviewed labels as annotation files, in a directory beside the corrections.

    Args:
        session: The result of `open_review`.
        format: The annotation format.

    Returns:
        Messages that name the directory, and any files that were not written.

    Raises:
        MeercallError: `format` is invalid.
    """
    return export_labels(session.review_index, parse_choice("format", format, AnnotationFormat))
