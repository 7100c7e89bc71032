import tarfile
from dataclasses import asdict
from pathlib import Path

import msgspec
import pytest

from meercall.bundle.detection_keys import (
    FIELD_PATH_BY_KEY,
    parse_detection_config,
    serialise_detection_config,
)
from meercall.bundle.manifest import parse_manifest

ARCHIVE_DIRECTORY = Path(__file__).parents[2] / "stored"
REQUIRED_VALUES = {"sample_rate": 16_000, "floor_s": 1.5, "shortest_s": 0.01, "longest_s": 2.0}


def test_every_field_has_exactly_one_stored_key():
    paths = []
    for name, value in asdict(parse_detection_config(REQUIRED_VALUES)).items():
        paths += [f"{name}.{field}" for field in value] if isinstance(value, dict) else [name]
    assert sorted(paths) == sorted(FIELD_PATH_BY_KEY.values())


def test_stored_values_round_trip():
    stored = REQUIRED_VALUES | {"most_strangeness": 3.5, "untaught": ("whine",), "padding_s": 0.2}
    config = parse_detection_config(stored)
    assert config.thresholds.max_ood_score == 3.5
    assert stored.items() <= serialise_detection_config(config).items()
    assert parse_detection_config(serialise_detection_config(config)) == config


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (
            REQUIRED_VALUES | {"class_sharpness": -1},
            r">= 0.0 - at `\$\.detection\.class_sharpness`",
        ),
        ({"sample_rate": 16_000}, r"missing required field `floor_s` - at `\$\.detection`"),
        ([], r"Expected `object`, got `array` - at `\$\.detection`"),
    ],
)
def test_validation_errors_name_the_stored_key(stored, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        parse_detection_config(stored)


@pytest.mark.parametrize(
    ("archive_name", "directory", "expected"),
    [
        ("format-1", "clips-only", "cnn-d6d11548-779f4d"),
        ("format-1", "models", "melnet-a3421b0c-29c4d0"),
        ("format-2", "clips-only", "cnn-d6d11548-0045ca"),
        ("format-2", "models", "melnet-707bb1a1-6d5d59"),
    ],
)
def test_bundles_that_lack_optional_keys_keep_their_names(archive_name, directory, expected):
    path = f"project/{directory}/champion/model.json"
    with tarfile.open(ARCHIVE_DIRECTORY / f"{archive_name}.tar.xz") as archive:
        assert parse_manifest(archive.extractfile(path).read(), Path(path)).name == expected
