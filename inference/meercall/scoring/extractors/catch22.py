"""The catch22 time-series features, with the mean and the standard deviation: 24 values."""

from importlib.metadata import version

import numpy as np
import pycatch22

from meercall.audio.samples import FloatArray
from meercall.scoring.extractors import FeatureExtractor


def _compute_features(waveform: FloatArray, _sample_rate: int) -> FloatArray:
    values = pycatch22.catch22_all(waveform.astype(np.float64), catch24=True)["values"]
    return np.array(values, np.float32)


CATCH22 = FeatureExtractor(
    _compute_features,
    version=f"pycatch22 {version('pycatch22').split('.')[0]}.x",
    licence_note="Scoring with this bundle needs pycatch22, which is under the GPL.",
)
