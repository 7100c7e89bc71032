"""The cache key of the code that extracts features and trains models."""

from functools import cache
from pathlib import Path

from meercall.checksums import compute_checksum
from meercall.fingerprint import compute_code_fingerprint, compute_inference_fingerprint

TRAINING_LIBRARIES = (
    *("ai_edge_litert", "onnx", "onnxscript", "s3prl", "scikit_learn", "scipy", "skl2onnx"),
    *("torch", "transformers"),
)


@cache
def compute_training_fingerprint() -> str:
    """Return the fingerprint of both packages and of the libraries that training uses."""
    training = compute_code_fingerprint(Path(__file__).parent, TRAINING_LIBRARIES)
    return compute_checksum(f"{compute_inference_fingerprint()} {training}".encode())[:16]
