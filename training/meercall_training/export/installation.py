"""Atomic installation of a bundle: a kill at any step leaves the old bundle or the new one."""

import shutil
from contextlib import suppress
from pathlib import Path

from meercall.bundle.directory import STAGING_DIRECTORY_NAME
from meercall.bundle.manifest import (
    ATTRIBUTE_FILE_NAMES,
    CLASSIFIER_FILE_NAME,
    DETECTOR_FILE_NAME,
    MANIFEST_FILE_NAME,
)
from meercall.checksums import compute_file_checksum
from meercall.errors import MeercallError
from meercall.storage.atomic import rename_durably
from meercall.storage.guard import OutputConflict, OutputGuard

# In the order of writing. The manifest is written last and removed first.
BUNDLE_FILES = (CLASSIFIER_FILE_NAME, DETECTOR_FILE_NAME, *ATTRIBUTE_FILE_NAMES, MANIFEST_FILE_NAME)


def find_bundle_conflict(target: Path, guard: OutputGuard) -> OutputConflict | None:
    """Return the conflict that prevents writing a bundle to the directory `target`, if any.

    Files that the user added to a bundle's directory are not conflicts, since they are preserved.
    """
    for path in (target / name for name in reversed(BUNDLE_FILES)):
        if conflict_reason := guard.get_conflict_reason(path):
            return OutputConflict(path, conflict_reason)
    is_occupied = target.is_file() or any(target.glob("[!.]*"))
    if is_occupied and not guard.is_tracked(target / MANIFEST_FILE_NAME):
        return OutputConflict(target, "exists and is not a bundle")
    return None


def install_bundle(source: Path, target: Path, guard: OutputGuard) -> None:
    """Copy the bundle in `source` to `target`. One rename commits the installation.

    Raises:
        MeercallError: `target` holds files that may not be replaced.
    """
    with guard.hold_lock():
        if conflict := find_bundle_conflict(target, guard):
            raise MeercallError(f"{conflict}. Move or rename it, then run the command again")
        target = target.resolve()
        _finish_installation(target)
        temporary_directory = target.with_name(f".{target.name}.staged")
        shutil.rmtree(temporary_directory, ignore_errors=True)
        temporary_directory.mkdir(parents=True)
        for name in (name for name in BUNDLE_FILES if (source / name).exists()):
            copy_path = shutil.copyfile(source / name, temporary_directory / name)
            guard.record_pending_write(target / name, compute_file_checksum(copy_path))
        destination = target / STAGING_DIRECTORY_NAME if target.exists() else target
        rename_durably(temporary_directory, destination)
        _finish_installation(target)


def remove_bundle(target: Path, guard: OutputGuard) -> None:
    """Remove the bundle in `target`, or record a conflict if it may not be removed."""
    if conflict := find_bundle_conflict(target, guard):
        guard.conflicts.append(conflict)
        return
    _finish_installation(target)
    for name in reversed(BUNDLE_FILES):
        guard.remove(target / name)
    with suppress(OSError):  # the directory remains if the user added files to it
        target.rmdir()


def _finish_installation(target: Path) -> None:
    """Copy a staged bundle, if there is one, into `target`.

    Readers use the staged bundle until its manifest is removed, so this can be repeated after a
    kill.
    """
    staging_directory = target / STAGING_DIRECTORY_NAME
    if (staging_directory / MANIFEST_FILE_NAME).exists():
        for name in BUNDLE_FILES:
            if (staging_directory / name).exists():
                copy_path = shutil.copyfile(staging_directory / name, staging_directory / "copy")
                rename_durably(copy_path, target / name)
            else:
                (target / name).unlink(missing_ok=True)
        (staging_directory / MANIFEST_FILE_NAME).unlink()
    shutil.rmtree(staging_directory, ignore_errors=True)
