"""Checking that `models/champion` is the registry's champion, without importing MLflow."""

import json
import os
from contextlib import closing, suppress
from pathlib import Path

from meercall.bundle.manifest import MANIFEST_FILE_NAME, Manifest, parse_manifest
from meercall.errors import FileError

CHAMPION_ALIAS = "champion"
# This file is beside the champion. It holds the path of the MLflow store (empty for a tracking
# server) and the name of the registered model.
REGISTRY_POINTER_FILE_NAME = ".registry.json"
DEFAULT_REGISTRY_POINTER = {"store": "../mlruns", "name": "meercall"}
DATABASE_FILE_NAME = "mlflow.db"
ALIAS_VERSION_QUERY = """
SELECT version, source FROM registered_model_aliases JOIN model_versions USING (name, version)
WHERE name = ? AND alias = ?
"""


def describe_manifest_mismatch(
    directory: Path, installed: Manifest, version: int, registered: Manifest
) -> str:
    """Return a warning if an installed bundle differs from the registry's champion, or else "".

    Args:
        directory: The directory of the installed bundle.
        installed: The manifest in `directory`.
        version: The champion's version in the registry.
        registered: The manifest of that version.
    """
    if installed.name == registered.name:
        return ""
    if installed.checksums == registered.checksums:
        return f"{directory} is the registry's champion (version {version}) with edited settings"
    return (
        f"{directory} contains {installed.name}, but the registry's champion is version {version} "
        f"({registered.name}). To use that version, run: meercall models promote {version}"
    )


def describe_local_registry_mismatch(directory: Path, installed: Manifest) -> str:
    """Compare the bundle in `directory` with the champion of a local SQLite registry.

    Returns:
        A warning, or "" if they are equal, `directory` is not named `champion`, or there is no
        readable local registry, as on a field laptop.
    """
    models_directory, bundle_name = os.path.split(os.path.abspath(directory))
    pointer_path = Path(models_directory, REGISTRY_POINTER_FILE_NAME)
    with suppress(OSError, ValueError, FileError):
        pointer = (
            json.loads(pointer_path.read_bytes())
            if pointer_path.exists()
            else DEFAULT_REGISTRY_POINTER
        )
        store = Path(models_directory, pointer["store"]).resolve()
        if (
            bundle_name == CHAMPION_ALIAS
            and pointer["store"]
            and (store / DATABASE_FILE_NAME).is_file()
        ):
            for version, source_uri in _fetch_champion_versions(store, pointer["name"]):
                logged_model = store / "artifacts/models" / source_uri.removeprefix("models:/")
                manifest_path = logged_model / "artifacts/artifacts/bundle" / MANIFEST_FILE_NAME
                registered = parse_manifest(manifest_path.read_bytes(), manifest_path)
                return describe_manifest_mismatch(directory, installed, version, registered)
    return ""


def _fetch_champion_versions(store: Path, model_name: str) -> list[tuple[int, str]]:
    """Return the champion's (version, source URI) in a list, or [] if it cannot be found."""
    import sqlite3  # imported late to start faster, as most runs have no registry to query

    database_uri = f"{(store / DATABASE_FILE_NAME).as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(database_uri, uri=True)) as database:
        return database.execute(ALIAS_VERSION_QUERY, (model_name, CHAMPION_ALIAS)).fetchall()
    return []
