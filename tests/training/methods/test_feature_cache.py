from types import SimpleNamespace

import numpy as np

from meercall.jobs.workers import WorkerPool
from meercall_training.methods import feature_cache


def test_changed_code_fingerprint_invalidates_cached_features(tmp_path, monkeypatch):
    cache, waveforms = feature_cache.FeatureCache(tmp_path / "cache.db"), [np.ones(9, np.float32)]

    def extract_features(value, workers):
        features = SimpleNamespace(
            cache_key="k", compute_features=lambda *_: {"k": np.full((1, 1), value)}
        )
        cache.fill("constant", features, waveforms, None, workers)
        return cache.read(features, waveforms).item()

    with WorkerPool(1) as workers:
        assert [extract_features(1, workers), extract_features(2, workers)] == [1, 1]
        monkeypatch.setattr(feature_cache, "compute_training_fingerprint", lambda: "new code")
        assert extract_features(3, workers) == 3
