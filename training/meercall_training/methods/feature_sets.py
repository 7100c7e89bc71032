"""The registry of feature sets, and the parsing of their names.

A name is a family, optionally followed by a colon and an argument: `melnet`, `hubert:6` or
`onnx:encoder.onnx`.
"""

import pkgutil
from contextlib import suppress

from meercall.errors import MeercallError
from meercall.scoring.extractors import EXTRACTORS
from meercall_training.methods.interface import FeatureSet, FeatureSetRequest
from meercall_training.settings import PAPER_SAMPLE_RATE, StudySettings

# The Hugging Face checkpoint of each speech model.
SPEECH_MODELS = {
    "wav2vec2": "facebook/wav2vec2-base",
    "hubert": "facebook/hubert-base-ls960",
    "wavlm": "microsoft/wavlm-base",
    "wav2vec2-960h": "facebook/wav2vec2-base-960h",
}
# The hidden states that the paper compares. Any other layer number is valid too.
LAYER_SELECTORS = ("cnn", "1", "2", "6", "last", "mean")

# The function that builds each family, as `module:function`. It is imported on first use.
FEATURE_SETS = {
    **dict.fromkeys(EXTRACTORS, "extractor_features:build_feature_set"),
    **dict.fromkeys(SPEECH_MODELS, "pretrained.speech_transformers:build_feature_set"),
    "cnn": "cnn:build_feature_set",
    "melnet": "melnet:build_feature_set",
    "texture": "texture:build_feature_set",
    "whisper": "pretrained.whisper:build_feature_set",
    "birdnet": "pretrained.birdnet:build_feature_set",
    "onnx": "pretrained.onnx_encoder:build_feature_set",
    "hf": "pretrained.speech_transformers:build_feature_set",
    "s3prl": "pretrained.speech_s3prl:build_feature_set",
}
FAMILIES_REQUIRING_ARGUMENT = ("hf", "s3prl", "onnx")
FAMILIES_ACCEPTING_ARGUMENT = (*FAMILIES_REQUIRING_ARGUMENT, "whisper", "birdnet")
BLEND_NAME = "blend"
# These are added to a study that has the blend and fewer than two other feature sets.
DEFAULT_BLEND_MEMBERS = ("melnet", "texture", "whisper")

DEMO_FEATURE_SETS = ("catch22", "egemaps", "compare", "cnn", "melnet")
DEFAULT_FEATURE_SETS = (
    *("catch22", "egemaps", "compare", "wav2vec2-960h", "hubert", "wavlm"),
    *("cnn", "melnet", "texture", "whisper", BLEND_NAME),
)
PAPER_FEATURE_SETS = (
    *("catch22", "egemaps", "compare"),
    *(f"{model}:{selector}" for model in SPEECH_MODELS for selector in LAYER_SELECTORS),
    "cnn",
)


def split_layer_selector(name: str) -> tuple[str, str]:
    """Split a name such as `hubert:6` into the model and the layer selector, by default `1`."""
    model_name, _, suffix = name.rpartition(":")
    is_selector = suffix in LAYER_SELECTORS or suffix.isdecimal()
    if is_selector and model_name not in ("", *FAMILIES_REQUIRING_ARGUMENT):
        return model_name, suffix
    return name, "1"


def resolve_feature_set_names(settings: StudySettings) -> list[str]:
    """Return a study's feature sets without duplicates, with defaults and `paper` expanded.

    Raises:
        MeercallError: A name is unknown.
    """
    requested_names = settings.feature_set_names or (
        DEFAULT_FEATURE_SETS if settings.data_paths else DEMO_FEATURE_SETS
    )
    names = [
        name
        for requested_name in requested_names
        for name in (PAPER_FEATURE_SETS if requested_name == "paper" else [requested_name])
    ]
    for name in names:
        _validate_feature_set_name(name)
    if BLEND_NAME in names and len(set(names)) <= 2:
        names = [*DEFAULT_BLEND_MEMBERS, *names]
    return list(dict.fromkeys(names))


def _validate_feature_set_name(name: str) -> None:
    family, _, argument = name.partition(":")
    if (
        (name in (*FEATURE_SETS, BLEND_NAME) and name not in FAMILIES_REQUIRING_ARGUMENT)
        or split_layer_selector(name)[0] in SPEECH_MODELS
        or (family in FAMILIES_ACCEPTING_ARGUMENT and argument)
    ):
        return
    choices = [
        f"{choice}:<name>" if choice in FAMILIES_REQUIRING_ARGUMENT else choice
        for choice in FEATURE_SETS
    ]
    raise MeercallError(
        f"there is no feature set '{name}'; choose from: {', '.join(choices)}, blend, paper. "
        f"To select a speech model's layer, add one of :{', :'.join(LAYER_SELECTORS)}"
    )


def build_feature_set(request: FeatureSetRequest) -> FeatureSet:
    """Import the module of the requested family, and build its feature set."""
    builder_path = FEATURE_SETS[request.name.partition(":")[0]]
    feature_set: FeatureSet = pkgutil.resolve_name(f"{__package__}.{builder_path}")(request)
    return feature_set


def read_encoder_sample_rates(names: list[str]) -> set[int]:
    """Return the sample rates, in Hz, that the ONNX and BirdNET encoders among `names` require.

    An unreadable encoder is skipped. It fails again later, and its leaderboard row reports why.
    """
    sample_rates = set()
    for name in names:
        if name.startswith(("onnx:", "birdnet")):
            with suppress(MeercallError):
                request = FeatureSetRequest(name, PAPER_SAMPLE_RATE, names)
                sample_rates.add(build_feature_set(request).sample_rate)
    return sample_rates
