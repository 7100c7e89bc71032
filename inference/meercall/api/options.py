"""The defaults and choices of the options, for both the Python API and the CLI."""

from pathlib import Path
from typing import Literal

DEFAULT_MODELS_DIRECTORY = Path("models")
DEFAULT_MODEL_PATH = DEFAULT_MODELS_DIRECTORY / "champion"
DEFAULT_STORE_DIRECTORY = Path("mlruns")
DEFAULT_MODEL_NAME = "meercall"
DEFAULT_FOLD_COUNT = 5
DEFAULT_HIT_COUNT = 100
DEFAULT_PRECISION = 0.9
DEFAULT_UI_PORT = 5001

# Plain aliases, because `typing.get_args` does not look inside a `type` statement.
AnnotationFormat = Literal["raven", "audacity", "audition", "textgrid"]
OutputFormat = Literal["csv", AnnotationFormat]
CoverageName = Literal["span", "whole", "partial"]
DeviceName = Literal["auto", "cpu", "cuda"]
ProtocolName = Literal["grouped", "paper"]
