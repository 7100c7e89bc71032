"""The commands `models list`, `models promote`, `models export` and `ui`.

All need the `train` extra, and raise `MeercallError` if it is missing or the store cannot be read.
They share three options: `store` is MLflow's directory, `name` is the registered model, and
`models` is the directory of bundles. A `version` is a version number, `champion`, or the name of a
feature set, which selects its newest version.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from meercall import limits
from meercall.api.arguments import PathArgument, parse_integer, parse_path, parse_string
from meercall.api.conflicts import OutputConflicts, warn_about_conflicts
from meercall.api.options import (
    DEFAULT_MODEL_NAME,
    DEFAULT_MODELS_DIRECTORY,
    DEFAULT_STORE_DIRECTORY,
    DEFAULT_UI_PORT,
)
from meercall.errors import require_extra

if TYPE_CHECKING:
    from meercall_training.tracking.registry import ModelRegistry, RegisteredVersion


class Promotion(NamedTuple):
    """The result of `promote_version`.

    Attributes:
        version: The version number of the new champion.
        bundle_path: The directory that holds its bundle.
        conflicts: The existing files that were not replaced.
    """

    version: int
    bundle_path: Path
    conflicts: OutputConflicts


def list_versions(
    *, store: PathArgument = DEFAULT_STORE_DIRECTORY, name: str = DEFAULT_MODEL_NAME
) -> list[RegisteredVersion]:
    """Return the registered versions, oldest first."""
    return _open_registry(store, name).list_versions()


def promote_version(
    version: int | str,
    *,
    models: PathArgument = DEFAULT_MODELS_DIRECTORY,
    store: PathArgument = DEFAULT_STORE_DIRECTORY,
    name: str = DEFAULT_MODEL_NAME,
) -> Promotion:
    """Make `version` the champion, both in the registry and in `<models>/champion`."""
    models_path, registry = parse_path("models", models), _open_registry(store, name)
    from meercall_training.tracking.models_directory import open_models_directory

    with open_models_directory(models_path, registry) as directory:
        directory.promote_version(selected := registry.find_version(str(version)))
    warn_about_conflicts(directory.guard.conflicts)
    return Promotion(selected.version, directory.champion_path, directory.guard.conflicts)


def export_version(
    version: int | str = "champion",
    *,
    out: PathArgument,
    store: PathArgument = DEFAULT_STORE_DIRECTORY,
    name: str = DEFAULT_MODEL_NAME,
) -> int:
    """Copy the bundle of `version` to the directory `out`, and return its version number."""
    out_path, registry = parse_path("out", out), _open_registry(store, name)
    from meercall_training.tracking.models_directory import open_models_directory

    with open_models_directory(out_path.resolve().parent, registry) as directory:
        directory.export_version(selected := registry.find_version(str(version)), out_path)
    return selected.version


def describe_champion_mismatch(
    *,
    models: PathArgument = DEFAULT_MODELS_DIRECTORY,
    store: PathArgument = DEFAULT_STORE_DIRECTORY,
    name: str = DEFAULT_MODEL_NAME,
) -> str:
    """Return how `<models>/champion` differs from the registry's champion, or an empty string."""
    return _open_registry(store, name).describe_champion_mismatch(
        parse_path("models", models) / "champion"
    )


def serve_ui(
    *,
    store: PathArgument = DEFAULT_STORE_DIRECTORY,
    name: str = DEFAULT_MODEL_NAME,
    port: int = DEFAULT_UI_PORT,
    on_ready: Callable[[str], None] = print,
) -> None:
    """Run MLflow's UI on the loopback `port` until interrupted. `on_ready` receives its URL."""
    port = parse_integer("port", port, 1, limits.MAX_PORT)
    registry = _open_registry(store, name)
    from meercall_training.tracking.ui import serve_mlflow_ui

    serve_mlflow_ui(registry.store, port, on_ready)


def _open_registry(store: PathArgument, name: str) -> ModelRegistry:
    store_path, name = parse_path("store", store), parse_string("name", name)
    with require_extra("train"):
        from meercall_training.tracking.registry import ModelRegistry
        from meercall_training.tracking.store import open_existing_store
    return ModelRegistry(open_existing_store(store_path, name))
