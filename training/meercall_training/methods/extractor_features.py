"""Catch22 and openSMILE features from `meercall.scoring.extractors`, with an SVM."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx

from meercall.audio.samples import FloatArray
from meercall.scoring.extractors import load_extractor
from meercall_training.methods.interface import FeatureSet, FeatureSetRequest
from meercall_training.methods.onnx_tools import parse_onnx_model
from meercall_training.methods.svm import fit_svm
from meercall_training.settings import FitSettings


def build_identity_graph() -> onnx.ModelProto:
    """Build a graph that copies `features`, which are computed outside ONNX, to `embedding`."""
    return parse_onnx_model(
        "identity (float[1, D] features) => (float[1, D] embedding) "
        "{ embedding = Identity(features) }"
    )


@dataclass(frozen=True)
class ExtractorFeatures:
    """The output of one feature extractor, as `FixedFeatures`."""

    extractor_name: str
    cache_key: str

    def compute_features(
        self, waveforms: Sequence[FloatArray], fit_settings: FitSettings
    ) -> dict[str, FloatArray]:
        extractor = load_extractor(self.extractor_name)
        vectors = [extractor(waveform, fit_settings.sample_rate) for waveform in waveforms]
        return {self.cache_key: np.stack(vectors)}

    def export_graph(self) -> onnx.ModelProto:
        return build_identity_graph()


def build_feature_set(request: FeatureSetRequest) -> FeatureSet:
    """Build the feature set of the extractor that `request.name` names."""
    extractor, config = load_extractor(request.name), request.configs.extractor
    cache_key = f"{request.name} {extractor.version} {request.sample_rate} Hz"
    return FeatureSet(
        fit=partial(fit_svm, config=config.svm),
        sample_rate=request.sample_rate,
        min_sample_count=round(config.min_clip_seconds * request.sample_rate),
        config=config,
        fixed_features=ExtractorFeatures(request.name, cache_key),
        max_training_rows=config.svm.max_training_rows,
        extractor_name=request.name,
        licence_note=extractor.licence_note,
    )
