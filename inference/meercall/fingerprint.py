"""Cache keys that change whenever the code that computes the cached values changes."""

import hashlib
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

# Distributions that affect scores and detections, spelled as in their `.dist-info` directories.
INFERENCE_LIBRARIES = ("numpy", "onnxruntime", "opensmile", "pycatch22", "soundfile", "soxr")


@cache
def compute_inference_fingerprint() -> str:
    """Return the fingerprint of the code that scores, detects and searches."""
    return compute_code_fingerprint(Path(__file__).parent, INFERENCE_LIBRARIES)


def compute_code_fingerprint(package_directory: Path, libraries: Iterable[str]) -> str:
    """Return a SHA-256 digest of a package's source and of the installed `libraries`' versions."""
    digest = hashlib.sha256()
    for path in sorted(package_directory.rglob("*.py")):
        digest.update(path.read_bytes())
    # The directory names hold the versions. importlib.metadata would add 25 ms to every command.
    prefixes = tuple(f"{library}-" for library in libraries)
    installed = (path.name for root in sys.path for path in Path(root).glob("*.dist-info"))
    digest.update(repr(sorted({name for name in installed if name.startswith(prefixes)})).encode())
    return digest.hexdigest()
