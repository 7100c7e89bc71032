"""The model versions in MLflow's registry, and the alias `champion`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import mlflow

from meercall.bundle.champion import CHAMPION_ALIAS, describe_manifest_mismatch
from meercall.bundle.directory import Bundle, read_bundle
from meercall.bundle.manifest import MANIFEST_FILE_NAME, Manifest
from meercall.errors import FileError, MeercallError
from meercall_training.tracking.champion_marker import clear_champion_markers, mark_champion_run
from meercall_training.tracking.store import MlflowStore

PREDICTIONS_FILE = "predictions.csv"


@dataclass(frozen=True)
class RegisteredVersion:
    """One version of the registered model, and the run that trained it."""

    version: int
    tags: dict[str, str]
    is_champion: bool
    run_id: str

    @property
    def is_production_model(self) -> bool:
        """Whether it was trained on real data, with the default protocol."""
        return self.tags.get("demo") != "True" and self.tags.get("protocol") != "paper"


@dataclass(frozen=True)
class ModelRegistry:
    """The versions of the registered model `store.name`."""

    store: MlflowStore

    def register_version(
        self, model_id: str, run_id: str, manifest: Manifest, data_name: str
    ) -> int:
        """Register a logged model as a new version, and return its version number."""
        client, name = self.store.client, self.store.name
        tags = {
            "features": manifest.features,
            "protocol": manifest.protocol,
            "demo": manifest.demo,
            "data": data_name,
        }
        if "uar" in manifest.metrics:
            tags["uar"] = f"{manifest.metrics['uar']:.3f}"
        try:
            client.create_registered_model(name)
        except mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        source = f"models:/{model_id}"
        model_version = client.create_model_version(name, source, run_id, tags, model_id=model_id)
        return int(model_version.version)

    def list_versions(self) -> list[RegisteredVersion]:
        """Return the versions, oldest first."""
        with self.store.translate_errors():
            try:
                aliases = self.store.client.get_registered_model(self.store.name).aliases
            except mlflow.MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
                return []
            model_versions = mlflow.search_model_versions()
        champion_number = str(aliases.get(CHAMPION_ALIAS))
        versions = [
            RegisteredVersion(
                version=int(model_version.version),
                tags=model_version.tags,
                is_champion=str(model_version.version) == champion_number,
                run_id=model_version.run_id,
            )
            for model_version in model_versions
            if model_version.name == self.store.name
        ]
        return sorted(versions, key=lambda version: version.version)

    def get_champion(self) -> RegisteredVersion | None:
        return next((version for version in self.list_versions() if version.is_champion), None)

    def set_champion(self, version: RegisteredVersion) -> None:
        """Move the alias to `version`, and mark its run as the champion's.

        In this order, a kill can leave the marker missing but never on another version's run.
        Calling this again repairs it.
        """
        store = self.store
        with store.translate_errors():
            clear_champion_markers(store)
            store.client.set_registered_model_alias(
                store.name, CHAMPION_ALIAS, str(version.version)
            )
            mark_champion_run(store, version.run_id, version.version)

    def find_version(self, selector: str) -> RegisteredVersion:
        """Return the newest version that matches a number, `champion` or a feature set's name."""
        for version in reversed(self.list_versions()):
            if selector in (str(version.version), version.tags.get("features")) or (
                version.is_champion and selector == CHAMPION_ALIAS
            ):
                return version
        raise MeercallError(
            f"the model '{self.store.name}' has no version '{selector}'. "
            "To see its versions, run: meercall models list"
        )

    def has_bundle(self, directory: Path) -> bool:
        """Return whether the bundle in `directory` is identical to a registered version."""
        try:
            bundle = read_bundle(directory)
            bundle.verify_all_graphs()
        except FileError:
            return False
        return any(
            self._read_bundle_metadata(version).digest == bundle.digest
            for version in self.list_versions()
            if version.tags.get("features") == bundle.manifest.features
        )

    def describe_champion_mismatch(self, directory: Path) -> str:
        """Return how the bundle in `directory` differs from the champion, or an empty string."""
        if not (champion := self.get_champion()) or not (directory / MANIFEST_FILE_NAME).exists():
            return ""
        local_manifest = read_bundle(directory).manifest
        registered_manifest = self._read_bundle_metadata(champion).manifest
        return describe_manifest_mismatch(
            directory, local_manifest, champion.version, registered_manifest
        )

    @contextmanager
    def download_bundle(self, version: RegisteredVersion) -> Iterator[Path]:
        """Yield a temporary directory with the bundle of `version`, after verifying its graphs."""
        with tempfile.TemporaryDirectory() as temporary_directory:
            bundle_path = self._download_bundle_artifact(version, "", temporary_directory)
            read_bundle(bundle_path).verify_all_graphs()
            yield bundle_path

    def download_predictions(self, version: RegisteredVersion) -> bytes | None:
        """Return the content of the version's `predictions.csv`, or None if its run has none."""
        client, run_id = self.store.client, version.run_id
        with tempfile.TemporaryDirectory() as temporary_directory, self.store.translate_errors():
            if all(file.path != PREDICTIONS_FILE for file in client.list_artifacts(run_id)):
                return None
            path = client.download_artifacts(run_id, PREDICTIONS_FILE, temporary_directory)
            return Path(path).read_bytes()

    def _read_bundle_metadata(self, version: RegisteredVersion) -> Bundle:
        """Download only the manifest. The result has a digest, but its graphs cannot be loaded."""
        with tempfile.TemporaryDirectory() as temporary_directory:
            manifest_path = self._download_bundle_artifact(
                version, f"/{MANIFEST_FILE_NAME}", temporary_directory
            )
            return read_bundle(manifest_path.parent)

    def _download_bundle_artifact(
        self, version: RegisteredVersion, uri_suffix: str, output_directory: str
    ) -> Path:
        """Download the file at `uri_suffix` in a version's bundle, or all files if it is empty."""
        store = self.store
        with store.translate_errors():
            model_uri = store.client.get_model_version_download_uri(
                store.name, str(version.version)
            )
            uri = f"{model_uri}/artifacts/bundle{uri_suffix}"
            return Path(mlflow.artifacts.download_artifacts(uri, dst_path=output_directory))
