"""Feature sets that a library computes outside the ONNX graph."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from meercall.audio.samples import FloatArray
from meercall.errors import MeercallError, require_extra

# Maps each feature set to the extra that installs its library, and its extractor's import path.
EXTRACTORS = {
    "catch22": ("catch22", "meercall.scoring.extractors.catch22:CATCH22"),
    "egemaps": ("opensmile", "meercall.scoring.extractors.smile:EGEMAPS"),
    "compare": ("opensmile", "meercall.scoring.extractors.smile:COMPARE"),
}


@dataclass(frozen=True)
class FeatureExtractor:
    """A callable that returns a fixed-length vector of finite features for a mono waveform.

    Attributes:
        compute_features: Takes the waveform and its sample rate. It may return NaN or infinity.
        version: Changes whenever the feature values may change.
        licence_note: The library's licence terms that affect the user of a bundle.
    """

    compute_features: Callable[[FloatArray, int], FloatArray]
    version: str
    licence_note: str

    def __call__(self, waveform: FloatArray, sample_rate: int) -> FloatArray:
        # A feature that is undefined for a clip is NaN, which would propagate through every kernel.
        return np.nan_to_num(
            self.compute_features(waveform, sample_rate), nan=0, posinf=0, neginf=0
        )


@cache
def load_extractor(name: str) -> FeatureExtractor:
    """Import and return the extractor of the feature set `name`.

    Raises:
        MeercallError: If `name` is not in `EXTRACTORS`, or its library is not installed.
    """
    if name not in EXTRACTORS:
        raise MeercallError(
            f"this version of meercall has no feature set '{name}'; upgrade meercall to use it"
        )
    extra, import_path = EXTRACTORS[name]
    with require_extra(extra):
        extractor: FeatureExtractor = pkgutil.resolve_name(import_path)
    return extractor
