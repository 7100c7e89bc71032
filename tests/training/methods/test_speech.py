"""Speech model features, on tiny models with random weights and on one real checkpoint."""

from pathlib import Path

import numpy as np
import pytest
import torch

from helpers import (
    FAST_TRAINING_OPTIONS,
    read_csv_rows,
    read_leaderboard,
    run_cli,
    save_tiny_speech_model,
    write_clips,
)
from meercall import load
from meercall.bundle.onnx_session import create_onnx_session
from meercall.errors import UnavailableError
from meercall_training.methods import feature_sets
from meercall_training.methods.interface import FeatureSetRequest
from meercall_training.methods.pretrained import hub
from meercall_training.settings import FitSettings

FIT_SETTINGS = FitSettings(0, "cpu", 1, 16_000, (60, 8000))
CLIPS = [
    np.random.default_rng(seed).normal(0.1, 0.1, size).astype(np.float32)
    for seed, size in enumerate([1600, 1600, 5555])
]


def compute_features(names, clips=CLIPS):
    """Return the `SpeechFeatures` and the feature matrix of each name, from one forward pass."""
    all_features = [
        feature_sets.build_feature_set(FeatureSetRequest(name, 16_000, names)).fixed_features
        for name in names
    ]
    matrices = all_features[0].compute_features(clips, FIT_SETTINGS)
    return all_features, [matrices[features.cache_key] for features in all_features]


def assert_exported_graph_matches(features, expected):
    session = create_onnx_session(features.export_graph().SerializeToString())
    exported = [session.run(None, {"waveform": clip[None]})[0][0] for clip in CLIPS]
    np.testing.assert_allclose(exported, expected, atol=2e-3)


@pytest.mark.parametrize(
    ("architecture", "has_stable_layer_norm"),
    [("wav2vec2", False), ("wav2vec2", True), ("hubert", False), ("wavlm", False)],
)
@torch.no_grad()
def test_each_layer_selector_matches_the_full_model_in_torch_and_onnx(
    tmp_path, architecture, has_stable_layer_norm
):
    model = save_tiny_speech_model(
        tmp_path, architecture, do_stable_layer_norm=has_stable_layer_norm
    )
    outputs = [model(torch.from_numpy(clip)[None], output_hidden_states=True) for clip in CLIPS]
    states = np.array(
        [
            torch.cat([*output.hidden_states[:3], output.last_hidden_state]).mean(1)
            for output in outputs
        ]
    )
    expected = {
        "cnn": states[:, 0],
        "2": states[:, 2],
        "last": states[:, 3],
        "mean": states[:, 1:].mean(1),
    }
    names = [f"hf:{tmp_path}:{selector}" for selector in expected]
    all_features, matrices = compute_features(names)
    for features, matrix, expected_matrix in zip(
        all_features, matrices, expected.values(), strict=True
    ):
        np.testing.assert_allclose(matrix, expected_matrix, atol=1e-3)
        assert_exported_graph_matches(features, expected_matrix)
    layer_2_nodes = all_features[1].export_graph().graph.node
    attention_nodes = [node for node in layer_2_nodes if node.op_type == "Softmax"]
    assert len(attention_nodes) == 2


def test_layer_beyond_the_last_raises_an_error(tmp_path):
    save_tiny_speech_model(tmp_path, "hubert")
    with pytest.raises(UnavailableError, match="only 3 layers"):
        compute_features([f"hf:{tmp_path}:6"])


def test_paper_models_do_not_normalise_the_waveform(tmp_path, monkeypatch):
    directory = str(tmp_path / "hubert")
    monkeypatch.setitem(feature_sets.SPEECH_MODELS, "hubert", directory)
    save_tiny_speech_model(directory, "hubert")
    quiet_clips = [clip / 1000 for clip in CLIPS]
    _, unnormalised = compute_features([f"hf:{directory}"], quiet_clips)
    Path(directory, "preprocessor_config.json").unlink()
    _, without_config = compute_features([f"hf:{directory}"], quiet_clips)
    Path(directory, "preprocessor_config.json").write_text('{"do_normalize": true}')
    _, paper_features = compute_features(["hubert"], quiet_clips)
    _, normalised = compute_features([f"hf:{directory}"], quiet_clips)
    np.testing.assert_array_equal([paper_features, without_config], [unnormalised, unnormalised])
    assert not np.allclose(normalised, unnormalised, atol=1e-3)


@pytest.mark.parametrize("missing_file", ["", "preprocessor_config.json", "model.safetensors"])
def test_cached_pinned_revision_is_used_only_if_complete(tmp_path, monkeypatch, missing_file):
    name = "facebook/hubert-base-ls960"
    snapshot = (
        tmp_path / "models--facebook--hubert-base-ls960/snapshots" / hub.PINNED_REVISIONS[name]
    )
    save_tiny_speech_model(snapshot, "hubert")
    if missing_file:
        (snapshot / missing_file).unlink()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    result = hub._fetch_checkpoint.__wrapped__(name)
    assert "cannot be downloaded" in result if missing_file else result == snapshot


def test_paper_protocol_produces_all_tables_and_figures(tmp_path):
    """Local directories with the names of the Hub repositories replace the real checkpoints."""
    for model, name in feature_sets.SPEECH_MODELS.items():
        save_tiny_speech_model(tmp_path / name, model.partition("-")[0], num_hidden_layers=7)
    write_clips(tmp_path / "calls", clips_per_class=6, seed=0, classes=("agg", "sn"))
    options = "--protocol", "paper", "--features", "paper", "--jobs", 1
    run_cli("train", "calls/labels.csv", *options, *FAST_TRAINING_OPTIONS, cwd=tmp_path)
    leaderboard = read_leaderboard(tmp_path)
    assert [row["status"] for row in leaderboard.values()] == ["ok"] * 28
    (study_directory,) = tmp_path.glob("mlruns/**/study")
    table = {
        (model, row["layer"]): float(row[model])
        for row in read_csv_rows(study_directory / "table5.csv")
        for model in feature_sets.SPEECH_MODELS
    }
    assert len(table) == 24
    assert table == {
        key: pytest.approx(float(leaderboard[":".join(key)]["uar"]), abs=1e-3) for key in table
    }
    assert len(read_csv_rows(study_directory / "table6.csv")) == 8
    report_html = (tmp_path / "models/report.html").read_text("utf-8")
    assert all(f'<img alt="{name}"' in report_html for name in leaderboard)
    assert "Figure 4" in report_html
    assert load(tmp_path / "models/wavlm-2").embed(tmp_path / "calls/sn").shape == (6, 16)


@torch.no_grad()
def test_s3prl_features_match_the_upstream_in_torch_and_onnx(tmp_path):
    from s3prl.upstream.wavlm import WavLM, hubconf

    config = {
        "encoder_layers": 3,
        "encoder_embed_dim": 16,
        "encoder_ffn_embed_dim": 16,
        "encoder_attention_heads": 2,
        "conv_feature_layers": "[(8,10,5)] + [(8,3,2)] * 4 + [(8,2,2)] * 2",
        "relative_position_embedding": True,
        "gru_rel_pos": True,
        "normalize": True,
    }
    torch.save(
        {"cfg": config, "model": WavLM.WavLM(WavLM.WavLMConfig(config)).state_dict()},
        tmp_path / "w.pt",
    )
    upstream = hubconf.wavlm_local(str(tmp_path / "w.pt")).eval()
    expected = [upstream([torch.from_numpy(clip)])["hidden_states"][2][0].mean(0) for clip in CLIPS]
    (features,), (matrix,) = compute_features([f"s3prl:wavlm_local@{tmp_path / 'w.pt'}:2"])
    np.testing.assert_allclose(matrix, expected, atol=1e-4)
    assert_exported_graph_matches(features, expected)


@torch.no_grad()
def test_transformers_and_s3prl_agree_on_a_real_checkpoint():
    from s3prl.upstream.hf_wav2vec2.hubconf import hf_wav2vec2_custom

    try:
        (features, *_), transformers_matrices = compute_features(
            ["wav2vec2-960h", "wav2vec2-960h:last"]
        )
    except UnavailableError as error:
        pytest.skip(str(error))
    directory = features.checkpoint.source
    _, s3prl_matrices = compute_features(
        [f"s3prl:hf_wav2vec2_custom@{directory}:{selector}" for selector in ("1", "last")]
    )
    upstream = hf_wav2vec2_custom(directory).eval()
    states = [upstream([torch.from_numpy(clip)])["hidden_states"] for clip in CLIPS]
    expected = [[state[layer][0].mean(0) for state in states] for layer in (1, 12)]
    np.testing.assert_allclose(transformers_matrices, expected, atol=1e-3)
    np.testing.assert_allclose(s3prl_matrices, expected, atol=1e-3)
