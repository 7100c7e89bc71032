"""Loading of the recordings, annotations and results that the paths of `review` contain."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from meercall.annotations.dataset import build_dataset
from meercall.annotations.formats import open_annotation_table
from meercall.annotations.options import ReadOptions
from meercall.annotations.sources import is_non_table_annotation_file, read_annotation_sources
from meercall.audio.files import check_paths_exist, is_audio, is_table
from meercall.curation.items import ReviewItem, parse_review_items
from meercall.curation.options import ReviewOptions
from meercall.curation.sampling import draw_sample
from meercall.errors import FileError, MeercallError
from meercall.jobs.inputs import find_recordings


@dataclass
class ReviewInputs:
    """The contents of a review's input paths.

    Attributes:
        items: The existing annotations and results.
        recording_paths: The recordings in which to detect candidates.
        classes: The class names in the items' labels and in the tables' probability columns.
        error_messages: A message for each row that was skipped because of an error.
    """

    items: list[ReviewItem] = field(default_factory=list)
    recording_paths: list[str] = field(default_factory=list)
    classes: set[str] = field(default_factory=set)
    error_messages: list[str] = field(default_factory=list)


def read_review_inputs(options: ReviewOptions, attribute_names: list[str]) -> ReviewInputs:
    """Read `options.paths`, or only a random sample of them if `options.sample_size` is set.

    Args:
        options: The options of the review.
        attribute_names: The extra columns to read from tables of results.

    Raises:
        MeercallError: A path cannot be read, or the paths contain nothing to review.
    """
    paths, read_options = options.paths, options.read_options
    check_paths_exist(paths)
    if options.sample_size:
        items = draw_sample(paths, options.sample_size, options.seed, attribute_names)
        return ReviewInputs(items, classes={item.label for item in items})
    inputs = ReviewInputs()
    annotation_paths: list[str] = []
    for path in map(os.path.abspath, paths):
        if os.path.isdir(path) or is_audio(path):
            inputs.recording_paths += [
                recording.file for recording in find_recordings([path]) if is_audio(recording.file)
            ]
            annotation_paths += [path] if os.path.isdir(path) else _find_sidecar_annotations(path)
        elif is_non_table_annotation_file(path) or not _try_add_results(
            path, inputs, read_options, attribute_names
        ):
            annotation_paths.append(path)
    if annotation_paths:
        _add_annotations(annotation_paths, inputs, read_options)
    if not inputs.items and not inputs.recording_paths:
        reason = f"{', '.join(paths)}: no recordings and no calls to review"
        raise MeercallError("\n  ".join([reason, *inputs.error_messages[:5]]))
    inputs.classes |= {item.label for item in inputs.items}
    return inputs


def _try_add_results(
    path: str, inputs: ReviewInputs, read_options: ReadOptions, attribute_names: list[str]
) -> bool:
    """Add the rows of a table of results, or the recordings of a corrections table, to `inputs`.

    Returns:
        False if the table must be read as annotations instead.
    """
    annotation_table = open_annotation_table(path)
    table, format_name = annotation_table.table, annotation_table.format_name
    if format_name == "corrections":
        inputs.recording_paths += sorted({table.resolve_path(row["file"]) for row in table})
    elif format_name == "table" and not (read_options.label_column or read_options.label_map):
        table.require_columns("label")
        inputs.classes |= {
            header.removeprefix("p_") for header in table.header_cells if header.startswith("p_")
        }
        for item_or_error in parse_review_items(table, table, attribute_names):
            if isinstance(item_or_error, ReviewItem):
                inputs.items.append(item_or_error)
            else:
                inputs.error_messages.append(str(item_or_error))
    else:
        return False
    return True


def _add_annotations(paths: list[str], inputs: ReviewInputs, read_options: ReadOptions) -> None:
    """Add the annotated calls in `paths` to `inputs`, or their recordings if there are no calls."""
    sources = read_annotation_sources(
        paths, read_options.label_column, allow_class_directories=False
    )
    dataset = build_dataset(
        paths, [source for source in sources if source.format_name != "corrections"], read_options
    )
    inputs.error_messages += [str(row) for row in dataset.skipped_rows if row.is_error]
    inputs.items += [
        ReviewItem(
            call.file,
            call.channel,
            call.start_s,
            call.end_s,
            call.label,
            original_label=call.label,
            status="annotated",
            cells=call.columns,
        )
        for call in dataset.calls
    ]
    if not dataset.calls:
        inputs.recording_paths += dataset.files


def _find_sidecar_annotations(recording_path: str) -> Iterator[str]:
    """Yield the annotation files beside a recording whose names start with its stem and a dot."""
    directory, stem = os.path.split(os.path.splitext(recording_path)[0])
    for name in sorted(os.listdir(directory)):
        if name.startswith(f"{stem}.") and _is_annotation(path := os.path.join(directory, name)):
            yield path


def _is_annotation(path: str) -> bool:
    """Return whether `path` is an annotation file, other than a generic or a corrections table."""
    with suppress(FileError):
        if is_table(path):
            return open_annotation_table(path).format_name not in ("table", "corrections")
    return is_non_table_annotation_file(path)
