"""Atomic, durable replacement of files."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from meercall.errors import FileError


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block raises no exception."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise FileError(path, "is not a regular file, so it cannot be written")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        yield temporary_path
        rename_durably(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def rename_durably(source: Path, destination: Path) -> None:
    """Flush and rename a file or a flat directory.

    After a power failure, `destination` holds either its old content or all of the new content.
    """
    for file in source.iterdir() if source.is_dir() else [source]:
        with file.open("ab") as stream:
            _flush_to_disk(stream.fileno())
    source.replace(destination)
    _sync_directory(destination.parent)


def _flush_to_disk(descriptor: int) -> None:
    if sys.platform == "darwin":  # macOS's fsync leaves the data in the drive's cache
        import fcntl

        with suppress(OSError):  # network and FAT volumes do not support F_FULLFSYNC
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def _sync_directory(directory: Path) -> None:
    """Flush a directory to make a rename durable. Windows does not support this."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            _flush_to_disk(descriptor)
        finally:
            os.close(descriptor)
