import shutil

import pytest

from helpers import edit_manifest
from meercall import MeercallError, load


def replace_manifest_text(bundle, old, new):
    (bundle / "model.json").write_text((bundle / "model.json").read_text().replace(old, new))


@pytest.mark.parametrize(
    ("corrupt_bundle", "reason"),
    [
        (lambda copy: (copy / "model.onnx").write_bytes(b"x"), "model.onnx: is damaged"),
        (lambda copy: (copy / "detector.onnx").unlink(), "detector.onnx: is missing"),
        (lambda copy: (copy / "model.json").write_text("[1"), "model.json: is damaged"),
        (
            lambda copy: (copy / "model.json").write_text('{"format_version": 1}'),
            "model.json: is damaged",
        ),
        (lambda copy: (copy / "model.json").write_text('{"format_version": 99}'), "newer meercall"),
        (
            lambda copy: replace_manifest_text(copy, '"floor_s": ', '"floor_s": -'),
            "model.json: is damaged.*floor_s",
        ),
        (lambda copy: (copy / "model.json").unlink(), "not a bundle"),
    ],
)
def test_error_names_the_damaged_file_of_a_bundle(bundle, tmp_path, corrupt_bundle, reason):
    corrupt_bundle(shutil.copytree(bundle, tmp_path / "copy"))
    with pytest.raises(MeercallError, match=reason):
        load(tmp_path / "copy")


def test_load_rejects_another_extractor_version(clip_project, tmp_path):
    replace_manifest_text(
        shutil.copytree(clip_project / "models/catch22", tmp_path / "copy"),
        "catch22 1.x",
        "catch22 0.x",
    )
    with pytest.raises(MeercallError, match=r"pycatch22 0\.x"):
        load(tmp_path / "copy")


@pytest.mark.parametrize(
    ("section", "values"),
    [
        ("thresholds", {"confidence": "high"}),
        ("preprocessing", {"sample_rate": 0}),
        ("preprocessing", {"extractor": 3}),
        ("detection", {"band_weights": [1]}),
        ("detection", {"smoothing_frames": 2.5}),
        ("checksums", {"model.onnx": None}),
    ],
)
def test_error_names_the_manifest_section_with_an_invalid_value(bundle, tmp_path, section, values):
    edit_manifest(shutil.copytree(bundle, tmp_path / "copy"), section, **values)
    with pytest.raises(MeercallError, match=rf"model\.json: is damaged.*{section}"):
        load(tmp_path / "copy")


def test_bundle_name_changes_with_its_settings(bundle, model, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "copy")
    names = []
    for section, values in (
        ("metrics", {}),
        ("thresholds", {"confidence": 0.123}),
        ("detection", {"min_score": 0.1}),
    ):
        edit_manifest(copy, section, **values)
        names.append(load(copy).bundle.name)
    assert len(set(names)) == 3
    assert names[0] == model.bundle.name
