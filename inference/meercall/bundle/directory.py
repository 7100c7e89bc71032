"""Opening a bundle's directory, verifying its graphs and overriding its thresholds."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from meercall.bundle.champion import describe_local_registry_mismatch
from meercall.bundle.manifest import MANIFEST_FILE_NAME, Manifest, parse_manifest
from meercall.checksums import compute_checksum, compute_file_checksum
from meercall.errors import FileError, MeercallError, warn_user

# While a bundle is being replaced, or if that was interrupted, the complete new bundle is in this
# subdirectory.
STAGING_DIRECTORY_NAME = ".incoming"
DEMO_WARNING = "this model was trained on generated demo calls; it is not valid for real animals"

# One confidence threshold for all classes, or a mapping by class whose key None is the default.
type ThresholdOverride = float | Mapping[str | None, float] | None


@dataclass(frozen=True)
class Bundle:
    """A trained model on disk. It is hashable, so that it can be a cache key.

    Attributes:
        directory: The absolute path of the directory that holds the graphs.
        digest: The checksum of `model.json`, followed by any threshold overrides.
        manifest: The content of `model.json`.
        threshold_overrides: The confidence threshold of each class, in the order of
            `manifest.classes`. Empty if the manifest's threshold applies.
    """

    directory: Path
    digest: str
    manifest: Manifest = field(compare=False)
    threshold_overrides: tuple[float, ...] = ()

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def name(self) -> str:
        """The manifest's name, with any overrides after an `@` so that every row records them."""
        common_threshold = max(self.thresholds, key=self.thresholds.count)
        class_thresholds = "".join(
            f" {label}={threshold:g}"
            for label, threshold in zip(self.manifest.classes, self.thresholds, strict=True)
            if threshold != common_threshold
        )
        suffix = f"@{common_threshold:g}{class_thresholds}" if self.threshold_overrides else ""
        return self.manifest.name + suffix

    @cached_property
    def thresholds(self) -> tuple[float, ...]:
        """The minimum confidence for the status `ok`, in the order of `manifest.classes`."""
        class_count = len(self.manifest.classes)
        return self.threshold_overrides or (self.manifest.thresholds.confidence,) * class_count

    def override_thresholds(self, threshold: ThresholdOverride) -> Bundle:
        """Return a bundle with other confidence thresholds, or this one if none changes.

        Raises:
            MeercallError: A class is unknown, or a threshold is not from 0 to 1.
        """
        classes = self.manifest.classes
        requested = threshold if isinstance(threshold, Mapping) else {None: threshold}
        overrides = {label: value for label, value in requested.items() if value is not None}
        if unknown_labels := [label for label in overrides if label not in (None, *classes)]:
            raise MeercallError(
                f"there is no class '{unknown_labels[0]}'; there are: {', '.join(classes)}"
            )
        if invalid_values := [value for value in overrides.values() if not 0 <= value <= 1]:
            raise MeercallError(f"threshold must be from 0 to 1, got {invalid_values[0]}")
        thresholds = tuple(
            float(overrides.get(label, overrides.get(None, current)))
            for label, current in zip(classes, self.thresholds, strict=True)
        )
        if thresholds == self.thresholds:
            return self
        return replace(self, digest=f"{self.digest} {thresholds}", threshold_overrides=thresholds)

    def has_graph(self, file_name: str) -> bool:
        return file_name in self.manifest.checksums

    def verify_all_graphs(self) -> None:
        for file_name in self.manifest.checksums:
            self.verify_graph(file_name)

    def verify_graph(self, file_name: str) -> Path:
        """Return the path of an ONNX graph, after checking it against the manifest's checksum.

        Raises:
            FileError: The file is missing or has another checksum.
        """
        path = self.directory / file_name
        if not path.is_file():
            raise FileError(path, "is missing from the bundle")
        if compute_file_checksum(path) != self.manifest.checksums[file_name]:
            reason = f"is damaged or was replaced: its checksum does not match {MANIFEST_FILE_NAME}"
            raise FileError(path, reason)
        return path


def read_bundle(directory: str | os.PathLike[str]) -> Bundle:
    """Read the manifest of a bundle. Its graphs are verified later, when they are opened.

    Raises:
        FileError: `directory` has no manifest, or the manifest is invalid.
    """
    manifest_path = Path(directory, STAGING_DIRECTORY_NAME, MANIFEST_FILE_NAME)
    if not manifest_path.is_file():
        manifest_path = Path(directory, MANIFEST_FILE_NAME)
    if not manifest_path.is_file():
        raise FileError(
            directory,
            f"is not a bundle (it has no {MANIFEST_FILE_NAME}); "
            "train a model, or give a bundle's directory with --model",
        )
    data = manifest_path.read_bytes()
    manifest = parse_manifest(data, manifest_path)
    return Bundle(manifest_path.parent.absolute(), compute_checksum(data), manifest)


def open_bundle(directory: str | os.PathLike[str]) -> Bundle:
    """Read a bundle, and warn if it is a demo model or differs from the registry's champion."""
    bundle = read_bundle(directory)
    if bundle.manifest.demo:
        warn_user(DEMO_WARNING)
    if mismatch := describe_local_registry_mismatch(Path(directory), bundle.manifest):
        warn_user(mismatch)
    return bundle
