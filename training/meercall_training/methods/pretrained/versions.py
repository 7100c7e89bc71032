"""Version identifiers of checkpoint files, for the keys of the feature cache."""

from pathlib import Path

from meercall.checksums import compute_checksum


def compute_file_version(path: Path) -> str:
    """Hash the name, size and modification time of a file, or of each file in a directory."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    metadata = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return compute_checksum(repr(metadata).encode())[:12]
