"""The `model` argument, which is a path or a loaded `Model`."""

import os
from typing import TYPE_CHECKING

from meercall.api.arguments import PathArgument, make_argument_error
from meercall.bundle.directory import Bundle, open_bundle

if TYPE_CHECKING:
    from meercall.api.model import Model

# A `type` statement is evaluated lazily, so `inspect.signature` works without importing `Model`.
type ModelArgument = PathArgument | Model


def resolve_bundle(model: ModelArgument) -> Bundle:
    """Return the bundle of a loaded `Model`, or open the bundle at a path."""
    if isinstance(model, str | os.PathLike):
        return open_bundle(model)
    from meercall.api.model import Model  # it imports the detector, which `score` does not need

    if isinstance(model, Model):
        return model.bundle
    raise make_argument_error("model", model, "the path of a bundle, or a Model from load()")
