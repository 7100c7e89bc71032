"""openSMILE's eGeMAPSv02 (88 values) and ComParE 2016 (6,373 values)."""

import shutil
import tempfile
from functools import cache, partial

import numpy as np
import opensmile

from meercall.audio.samples import FloatArray
from meercall.errors import UnavailableError
from meercall.scoring.extractors import FeatureExtractor

# openSMILE casts to int16: a higher peak would overflow, and a much lower one would round to zero.
PEAK_AMPLITUDE_RANGE = (0.003, 0.9999)
VERSION = f"opensmile {opensmile.__version__.split('.')[0]}.x"
LICENCE_NOTE = (
    "Built on openSMILE features. audEERING's licence allows research use only, "
    "and covers models trained on those features."
)


@cache
def _copy_to_ascii_path(directory: str) -> tempfile.TemporaryDirectory[str]:
    """Return a temporary copy of `directory`, which the cache keeps until the process exits."""
    temporary_directory = tempfile.TemporaryDirectory()
    if not temporary_directory.name.isascii():
        raise UnavailableError(
            f"openSMILE cannot open '{temporary_directory.name}', because the path has non-ASCII "
            "characters; set TMPDIR to a directory whose path has only ASCII characters"
        )
    shutil.copytree(directory, temporary_directory.name, dirs_exist_ok=True)
    return temporary_directory


class _AsciiPathSmile(opensmile.Smile):
    """Works around openSMILE's failure to open configuration files with non-ASCII paths."""

    @property
    def default_config_root(self) -> str:
        directory = super().default_config_root
        return directory if directory.isascii() else _copy_to_ascii_path(directory).name


@cache
def _load_smile(feature_set: str) -> opensmile.Smile:
    return _AsciiPathSmile(opensmile.FeatureSet[feature_set], opensmile.FeatureLevel.Functionals)


def _compute_features(feature_set: str, waveform: FloatArray, sample_rate: int) -> FloatArray:
    peak = float(np.abs(waveform).max())
    gain = np.float32(np.clip(peak, *PEAK_AMPLITUDE_RANGE) / peak if peak else 1)
    features = _load_smile(feature_set)(waveform[None] * gain, sample_rate)
    return np.array(features, np.float32).ravel()


EGEMAPS = FeatureExtractor(partial(_compute_features, "eGeMAPSv02"), VERSION, LICENCE_NOTE)
COMPARE = FeatureExtractor(partial(_compute_features, "ComParE_2016"), VERSION, LICENCE_NOTE)
