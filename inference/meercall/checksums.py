"""SHA-256 checksums of bytes and files."""

import hashlib
from pathlib import Path


def compute_checksum(data: bytes) -> str:
    """Return the SHA-256 digest of `data`, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()


def compute_file_checksum(path: Path) -> str:
    """Return the SHA-256 digest of a file's content, in hexadecimal."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
