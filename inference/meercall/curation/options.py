"""The options of a review, and the defaults for its bundle and its attributes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from meercall.annotations.formats.corrections import CORRECTION_COLUMNS
from meercall.annotations.label_map import FOCAL_COLUMN
from meercall.annotations.options import ReadOptions
from meercall.bundle.directory import Bundle, open_bundle, read_bundle
from meercall.bundle.manifest import MANIFEST_FILE_NAME
from meercall.errors import MeercallError
from meercall.storage.table_reader import normalise_column_name


@dataclass(frozen=True)
class ReviewOptions:
    """The parsed options of the `review` command.

    Attributes:
        paths: Recordings, directories of recordings, annotation files, or tables of results.
        corrections_path: The table that stores the decisions. None means the result of
            `get_default_corrections_path` for the first path.
        bundle: The model that detects and embeds calls. None means the result of
            `find_default_bundle` for the first path.
        attributes: The extra columns that the reviewer can set, each as `NAME` or `NAME=A,B`.
        read_options: The label column and the label map for annotation files.
        sample_size: The number of detections to draw at random. None means all calls.
        seed: The random seed of the sample.
    """

    paths: Sequence[str]
    corrections_path: Path | None = None
    bundle: Bundle | None = None
    attributes: Sequence[str] = ()
    read_options: ReadOptions = field(default_factory=ReadOptions)
    sample_size: int | None = None
    seed: int = 0


def resolve_attributes(
    attribute_options: Sequence[str], bundle: Bundle | None
) -> dict[str, list[str]]:
    """Return the possible values of each attribute that the reviewer can set.

    The attributes of `--attribute` come first, then the bundle's. If there are none, the only
    attribute is `focal`.

    Args:
        attribute_options: The values of `--attribute`, each as `NAME` or `NAME=A,B`. A name alone
            has the bundle's values for that attribute, or else `yes` and `no`.
        bundle: The review's model, if it has one.

    Raises:
        MeercallError: A name is empty, or is a standard column of the corrections table.
    """
    bundle_attributes = bundle.manifest.attributes if bundle else ()
    bundle_values = {attribute.name: attribute.values for attribute in bundle_attributes}
    attributes = {}
    for name, _, values_text in (option.partition("=") for option in attribute_options):
        if (name := normalise_column_name(name)) in ("", *CORRECTION_COLUMNS):
            raise MeercallError(
                f"--attribute: the name '{name}' cannot be used. It must not be empty, or one of "
                f"the corrections table's columns ({', '.join(CORRECTION_COLUMNS)})"
            )
        option_values = list(filter(None, map(str.strip, values_text.split(","))))
        attributes[name] = option_values or bundle_values.get(name, ["yes", "no"])
    attributes |= {name: values for name, values in bundle_values.items() if name not in attributes}
    return attributes or {FOCAL_COLUMN: ["yes", "no"]}


def find_default_bundle(reviewed_path: Path) -> Bundle | None:
    """Open the bundle that contains `reviewed_path`, or else the champion. Skip demo bundles."""
    for directory in (reviewed_path.parent, Path("models/champion")):
        if (directory / MANIFEST_FILE_NAME).exists() and not read_bundle(directory).manifest.demo:
            return open_bundle(directory)
    return None
