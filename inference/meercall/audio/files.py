"""Finding audio files and tables in a directory tree."""

import os
import unicodedata
from collections.abc import Iterable, Iterator

from meercall.errors import FileError

WAV_SUFFIXES = (".wav", ".rf64", ".w64", ".bwf")
# These count as audio, so that each such file gets an error row and is not silently skipped.
UNDECODABLE_SUFFIXES = (
    ".m4a",
    ".aac",
    ".wv",
    ".w4v",
    ".wac",
    ".wma",
    ".ape",
    ".amr",
    ".sud",
    ".mp2",
)
AUDIO_SUFFIXES = (
    *WAV_SUFFIXES,
    ".flac",
    ".ogg",
    ".oga",
    ".opus",
    ".mp3",
    ".aif",
    ".aiff",
    ".aifc",
    ".caf",
    ".au",
    *UNDECODABLE_SUFFIXES,
)
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
SYSTEM_DIRECTORY_NAMES = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information"}


def is_audio(path: str) -> bool:
    """Return whether `path` has the suffix of an audio file."""
    return path.lower().endswith(AUDIO_SUFFIXES)


def is_table(path: str) -> bool:
    """Return whether `path` has the suffix of a delimited table."""
    return path.lower().endswith(TABLE_SUFFIXES)


def walk_files(directory: str) -> Iterator[str]:
    """Yield every visible file below `directory` in a deterministic order, following symlinks.

    A directory that cannot be listed is yielded with a trailing separator, so that the caller can
    report it and continue.
    """
    visited_real_paths = set()
    listing_errors: list[OSError] = []
    for parent, subdirectories, file_names in os.walk(
        directory, onerror=listing_errors.append, followlinks=True
    ):
        real_path = os.path.realpath(parent)
        if real_path in visited_real_paths:
            subdirectories.clear()
            continue
        visited_real_paths.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if _is_visible(name))
        prefix = "" if parent == os.curdir else os.path.join(parent, "")
        file_names.sort()
        for path in (prefix + name for name in file_names if _is_visible(name)):
            # A broken symlink with no suffix probably points to a directory on an unmounted drive.
            yield path if os.path.splitext(path)[1] or os.path.exists(path) else path + os.sep
    yield from (os.path.join(error.filename, "") for error in listing_errors)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in SYSTEM_DIRECTORY_NAMES


def check_paths_exist(paths: Iterable[str]) -> None:
    """Raise `FileError` for the first path that does not exist. A broken symlink passes."""
    for path in paths:
        if not os.path.lexists(path):
            raise FileError(path, "does not exist")


def normalise_file_name(name: str) -> str:
    """Return `name` in NFC and case-folded, because file systems differ in both respects."""
    return unicodedata.normalize("NFC", name).casefold()
