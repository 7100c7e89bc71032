"""Portable names for output files.

The name of a recording's output does not depend on which other recordings are in the run.
"""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from meercall.audio.files import normalise_file_name
from meercall.checksums import compute_checksum

MAX_STEM_BYTES = 180  # file systems allow 255 bytes, which must include the suffixes
FORBIDDEN_CHARACTER_PATTERN = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^\.|[. ]$')
WINDOWS_DEVICE_NAME_PATTERN = re.compile(
    r"^(con|prn|aux|nul|com[\d¹²³]|lpt[\d¹²³])(?= *(\.|$))", re.IGNORECASE
)


def mirror_recording_path(recording_path: str, output_directory: Path) -> Path:
    """Return the path, without a suffix, of a recording's output in `output_directory`.

    It repeats the recording's path below the common ancestor of the two. For example,
    `/p/card/x.wav` and `/p/out` give `/p/out/card/x`.
    """
    path = Path(os.path.abspath(recording_path))
    absolute_directory = Path(os.path.abspath(output_directory))
    common_ancestor = next(
        (parent for parent in path.parents if absolute_directory.is_relative_to(parent)), None
    )
    if common_ancestor:
        relative_path = path.relative_to(common_ancestor)
    else:  # on another Windows drive
        relative_path = Path(sanitise_file_name(path.drive), *path.parts[1:])
    return output_directory / relative_path.parent / truncate_file_name(path.stem)


def make_class_directory_names(classes: Sequence[str]) -> dict[str, str]:
    """Return a directory name for each class, unique even on a case-insensitive file system."""
    names = {label: sanitise_file_name(label) for label in classes}
    name_counts = Counter(map(normalise_file_name, names.values()))
    return {
        label: name if name_counts[normalise_file_name(name)] == 1 else _append_hash(name, label)
        for label, name in names.items()
    }


def sanitise_file_name(text: str) -> str:
    """Convert arbitrary text to one non-empty path component that is valid on every platform."""
    name = FORBIDDEN_CHARACTER_PATTERN.sub("_", text)
    return truncate_file_name(WINDOWS_DEVICE_NAME_PATTERN.sub(r"\1_", name)) or "_"


def truncate_file_name(name: str) -> str:
    """Truncate a name that exceeds `MAX_STEM_BYTES`, and append a hash to keep it unique."""
    encoded_name = os.fsencode(name)
    if len(encoded_name) <= MAX_STEM_BYTES:
        return name
    return _append_hash(encoded_name[:MAX_STEM_BYTES].decode(errors="ignore"), name)


def _append_hash(name: str, original_text: str) -> str:
    return f"{name}~{compute_checksum(os.fsencode(original_text))[:6]}"
