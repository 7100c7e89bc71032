"""The config dataclasses control the models, and are logged to MLflow."""

import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from meercall_training.configs import ModelConfigs
from meercall_training.configs.flattening import flatten_config
from meercall_training.data import demo
from meercall_training.data.corpus import CallAudio
from meercall_training.methods import feature_sets
from meercall_training.methods.interface import FeatureSetRequest, TrainingExamples
from meercall_training.settings import FitSettings
from meercall_training.tracking.store import MlflowStore
from meercall_training.validation.fitting import fit_and_score_model

DEFAULT_CONFIGS = ModelConfigs()
FIT_SETTINGS = FitSettings(0, "cpu", 0.01, demo.SAMPLE_RATE, (60, 8000))


def replace_nested_field(config, path, value):
    name, _, nested_path = path.partition(".")
    if nested_path:
        value = replace_nested_field(getattr(config, name), nested_path, value)
    return replace(config, **{name: value})


def read_run_parameters(project_directory, copy_directory):
    store = MlflowStore(shutil.copytree(project_directory / "mlruns", copy_directory), "meercall")
    runs = store.client.search_runs([store.experiment_id])
    return {run.info.run_name: run.data.params for run in runs}


@cache
def compute_scores(name, configs):
    """Fit a method to twelve calls, and return their logits and OOD distances as columns."""
    feature_set = feature_sets.build_feature_set(
        FeatureSetRequest(name, demo.SAMPLE_RATE, [name], configs)
    )
    rng, labels = np.random.default_rng(0), np.arange(12) % 2
    clips = [np.resize(demo.generate_clip(("agg", "sn")[label], 0, rng), 2000) for label in labels]
    if features := feature_set.fixed_features:
        inputs = features.compute_features(clips, FIT_SETTINGS)[features.cache_key]
    else:
        inputs = np.array([CallAudio(clip, clip[:0], clip[:0]) for clip in clips], object)
    examples = TrainingExamples(inputs, labels, None)
    scores = fit_and_score_model(
        feature_set, examples, inputs, 2, FIT_SETTINGS, configs.ood, "scores"
    ).scores
    return np.column_stack([scores.logits, scores.distances])


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("melnet", "melnet.augmentation.pitch_warp", 0.3),
        ("melnet", "melnet.optimiser.weight_decay", 5.0),
        ("melnet", "melnet.network.channel_counts", (4, 4, 4, 4, 4)),
        ("cnn", "cnn.strides", (20, 1, 1)),
        ("texture", "texture.filter_count", 4),
        ("texture", "texture.kernel_ridge.alpha", 1.0),
        ("texture", "ood.shrinkage", 1.0),
        ("catch22", "extractor.svm.kernels", ("poly",)),
    ],
)
def test_changing_a_field_changes_the_scores(name, path, value):
    changed_scores = compute_scores(name, replace_nested_field(DEFAULT_CONFIGS, path, value))
    assert np.isfinite(changed_scores).all()
    assert not np.allclose(changed_scores, compute_scores(name, DEFAULT_CONFIGS))


def test_equal_configs_give_equal_scores():
    scores = compute_scores.__wrapped__("melnet", DEFAULT_CONFIGS)
    np.testing.assert_array_equal(scores, compute_scores("melnet", DEFAULT_CONFIGS))


def test_changing_a_feature_parameter_changes_the_cache_key():
    changed_configs = replace_nested_field(DEFAULT_CONFIGS, "texture.filter_count", 4)
    cache_keys = {
        feature_sets.build_feature_set(
            FeatureSetRequest("texture", demo.SAMPLE_RATE, [], configs)
        ).fixed_features.cache_key
        for configs in (DEFAULT_CONFIGS, changed_configs)
    }
    assert len(cache_keys) == 2


def test_each_run_logs_the_config_of_its_model(recording_project, clip_project, tmp_path):
    runs = read_run_parameters(recording_project, tmp_path / "field")
    runs |= read_run_parameters(clip_project, tmp_path / "study")
    assert runs["melnet"]["config.augmentation.pitch_warp"] == "0.06"
    assert runs["detector"]["config.optimiser.learning_rate"] == "0.008"
    assert runs["catch22"]["config.svm.c_values"] == "(0.1, 1, 10, 100)"
    ood_parameters = flatten_config(DEFAULT_CONFIGS.ood, "config.ood")
    expected = {
        "melnet": flatten_config(DEFAULT_CONFIGS.melnet) | ood_parameters,
        "cnn": flatten_config(DEFAULT_CONFIGS.cnn) | ood_parameters,
        "catch22": flatten_config(DEFAULT_CONFIGS.extractor) | ood_parameters,
        "detector": flatten_config(DEFAULT_CONFIGS.detector),
    }
    for name, parameters in expected.items():
        logged = {key: value for key, value in runs[name].items() if key.startswith("config.")}
        assert logged == parameters


def test_configs_do_not_import_torch():
    script = "import sys, meercall_training.configs; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
