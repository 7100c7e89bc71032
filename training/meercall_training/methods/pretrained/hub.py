"""Loading transformers checkpoints from the Hugging Face Hub or from a local directory."""

import json
import logging
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

import torch

from meercall.errors import MeercallError, UnavailableError

logger = logging.getLogger(__name__)

WEIGHT_FILE_NAMES = ("model.safetensors", "pytorch_model.bin")  # in order of preference
MODEL_CONFIG_FILE_NAME = "config.json"
PREPROCESSOR_CONFIG_FILE_NAME = "preprocessor_config.json"
CONFIG_FILE_NAMES = (MODEL_CONFIG_FILE_NAME, PREPROCESSOR_CONFIG_FILE_NAME)
# A checkpoint that is not listed here uses its latest revision.
PINNED_REVISIONS = {
    "facebook/hubert-base-ls960": "dba3bb02fda4248b6e082697eee756de8fe8aa8a",
    "facebook/wav2vec2-base": "0b5b8e868dd84f03fd87d01f9c4ff0f080fecfe8",
    "facebook/wav2vec2-base-960h": "22aad52d435eb6dbaf354bdad9b0da84ce7d6156",
    "microsoft/wavlm-base": "efa81aae7ff777e464159e0f877d54eac5b84f81",
    "openai/whisper-base": "e37978b90ca9030d5170a5c07aadb050351a65bb",
}


def find_checkpoint(name: str, architectures: Collection[str]) -> tuple[Path, dict[str, Any]]:
    """Return a checkpoint's directory and parsed `config.json`, downloading it if necessary.

    Args:
        name: A local directory, or a repository on the Hub.
        architectures: The accepted values of `model_type`.

    Raises:
        UnavailableError: The checkpoint cannot be downloaded or read, or has another architecture.
    """
    directory_or_error = _fetch_checkpoint(name)
    if isinstance(directory_or_error, str):
        raise UnavailableError(directory_or_error)
    directory = directory_or_error
    try:
        model_config = json.loads((directory / MODEL_CONFIG_FILE_NAME).read_bytes())
        if model_config["model_type"] not in architectures:
            raise UnavailableError(
                f"{name} has the model type '{model_config['model_type']}'; "
                f"this feature set supports: {', '.join(architectures)}"
            )
    except (OSError, ValueError, KeyError) as error:
        raise UnavailableError(f"{name} is not a transformers checkpoint: {error}") from None
    return directory, model_config


def load_model(directory: str) -> Any:
    """Load a transformers model in float32, with eager attention.

    Raises:
        MeercallError: The checkpoint cannot be read, or lacks weights.
    """
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, loading_info = transformers.AutoModel.from_pretrained(
            directory, output_loading_info=True, attn_implementation="eager", dtype=torch.float32
        )
    except Exception as error:  # The errors of the weight formats have no common base class.
        raise MeercallError(f"{directory} cannot be read: {error}") from None
    # `masked_spec_embed` is used only in training.
    if missing_keys := sorted(set(loading_info["missing_keys"]) - {"masked_spec_embed"}):
        raise UnavailableError(f"{directory} lacks weights, such as {missing_keys[0]}")
    return model


@cache
def _fetch_checkpoint(name: str) -> Path | str:
    """Return the checkpoint's local directory, or an error message.

    The message is returned and not raised, so that a failed download is cached and not repeated.
    """
    import huggingface_hub as hub

    if Path(name).is_dir():
        return Path(name).resolve()
    revision = PINNED_REVISIONS.get(name)
    try:
        cached_directories = {
            file: Path(path).parent
            for file in (*CONFIG_FILE_NAMES, *WEIGHT_FILE_NAMES)
            if isinstance(path := hub.try_to_load_from_cache(name, file, revision=revision), str)
        }
        # Another program may have cached only some files, so require both configs and the weights.
        if cached_directories.keys() > set(CONFIG_FILE_NAMES):
            return cached_directories[MODEL_CONFIG_FILE_NAME]
        model_info = hub.model_info(name, revision=revision, files_metadata=True, timeout=15)
        file_sizes = {file.rfilename: file.size for file in model_info.siblings or []}
        weight_file = next(file for file in WEIGHT_FILE_NAMES if file in file_sizes)
        if weight_file not in cached_directories:
            size_text = f" ({size / 1e6:.0f} MB)" if (size := file_sizes[weight_file]) else ""
            logger.info("downloading %s%s from huggingface.co", name, size_text)
        required_files = [*CONFIG_FILE_NAMES, weight_file]
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=required_files))
    except Exception as error:  # The Hub client's errors have no common base class.
        # The StopIteration from a repository without a weight file has no message.
        reason = (str(error).strip().splitlines() or ["it has no weights"])[0]
        reason = reason.removesuffix(": None.")
        return f"{name} is not a local directory, and cannot be downloaded: {reason}"
