"""Train classifiers of animal calls, detect calls in recordings, and compute call rates.

`load` returns a `Model`, which scores, embeds and detects. The other functions each run one
command, and take its options under the same names:

    train      run_study
    evaluate   evaluate_model
    search     search_recordings
    summarise  summarise_rates
    inspect    read_annotations

Every list of results or rows can be passed to `pandas.DataFrame`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from meercall.errors import MeercallError, MeercallWarning
from meercall.version import __version__

if TYPE_CHECKING:
    from meercall.api.annotations import AnnotationSet, LabelledCall, read_annotations
    from meercall.api.evaluation import EvaluationResult, evaluate_model
    from meercall.api.model import Model, load
    from meercall.api.rates import RateSummary, summarise_rates
    from meercall.api.search import search_recordings
    from meercall.api.study import StudyResult, run_study
    from meercall.results.types import DetectionResult, Result, SearchHit

__all__ = [
    "AnnotationSet",
    "DetectionResult",
    "EvaluationResult",
    "LabelledCall",
    "MeercallError",
    "MeercallWarning",
    "Model",
    "RateSummary",
    "Result",
    "SearchHit",
    "StudyResult",
    "__version__",
    "evaluate_model",
    "load",
    "read_annotations",
    "run_study",
    "search_recordings",
    "summarise_rates",
]

# Imported on first use, so that each command and worker loads only the modules that it needs.
_EXPORTS_BY_MODULE = {
    "api.annotations": ("AnnotationSet", "LabelledCall", "read_annotations"),
    "api.evaluation": ("EvaluationResult", "evaluate_model"),
    "api.model": ("Model", "load"),
    "api.rates": ("RateSummary", "summarise_rates"),
    "api.search": ("search_recordings",),
    "api.study": ("StudyResult", "run_study"),
    "results.types": ("DetectionResult", "Result", "SearchHit"),
}


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"meercall.{module}"), name)
    raise AttributeError(f"module 'meercall' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
