"""Publication of a finished study: its files in `models/`, and the promotion of its winner."""

from dataclasses import dataclass
from pathlib import Path

from meercall.bundle.champion import CHAMPION_ALIAS
from meercall.bundle.directory import read_bundle
from meercall.bundle.manifest import MANIFEST_FILE_NAME
from meercall.errors import FileError
from meercall.storage.guard import OutputConflict
from meercall_training.report.page import StudyOutcome, render_report_files
from meercall_training.report.predictions import build_predictions_table
from meercall_training.tracking.models_directory import (
    LEADERBOARD_FILE,
    REPORT_FILE,
    ModelsDirectory,
    make_predictions_filename,
    make_study_directory_name,
    open_models_directory,
)
from meercall_training.tracking.registry import ModelRegistry
from meercall_training.tracking.workspace import StudyWorkspace


@dataclass(frozen=True)
class PublishedStudy:
    """The result of `publish_study`.

    Attributes:
        bundle_path: The directory of the winner's bundle.
        report_path: The HTML report.
        not_champion_reason: Why the winner was not promoted. Empty if it was.
        previous_champion_version: The version number of the champion that it replaced, or None.
        conflicts: The existing files that were not replaced.
    """

    bundle_path: Path
    report_path: Path
    not_champion_reason: str
    previous_champion_version: int | None
    conflicts: list[OutputConflict]


def publish_study(
    outcome: StudyOutcome, registry: ModelRegistry, workspace: StudyWorkspace
) -> PublishedStudy:
    """Write a study's bundles and report, and promote its winner if it qualifies.

    A demo or paper-protocol study never replaces a production champion. If there is one, the study
    is written to the subdirectory `demo` or `paper`.
    """
    context, winner = outcome.context, outcome.winner
    report_files = render_report_files(outcome)
    _log_report_files(report_files, winner.run_id, registry, workspace)
    with open_models_directory(context.settings.models_directory, registry) as models:
        directory, previous_champion = models.guard.directory, registry.get_champion()
        has_production_champion = _has_production_champion(directory) or bool(
            previous_champion and previous_champion.is_production_model
        )
        reason = ""
        if has_production_champion and (context.is_demo or context.is_paper_protocol):
            directory /= "demo" if context.is_demo else "paper"
            reason = (
                f"a {'demo study' if context.is_demo else 'study with --protocol paper'} does not "
                "replace a champion that was trained on real data with the default protocol"
            )
        models.archive_legacy_study(directory)
        bundle_path, report_path = _write_study_files(
            outcome, report_files, models, directory, workspace
        )
        if reason := reason or _check_promotion(outcome, models, bundle_path):
            return PublishedStudy(bundle_path, report_path, reason, None, models.guard.conflicts)
        models.promote_version(registry.find_version(str(winner.version)))
        previous_version = previous_champion.version if previous_champion else None
        return PublishedStudy(
            models.champion_path, report_path, "", previous_version, models.guard.conflicts
        )


def _log_report_files(
    report_files: dict[str, bytes], run_id: str, registry: ModelRegistry, workspace: StudyWorkspace
) -> None:
    """Log the report and its plots and tables as artifacts of a run, under `study/`."""
    (directory := workspace.directory / "study").mkdir(exist_ok=True)
    for name, content in report_files.items():
        (directory / name).write_bytes(content)
    with registry.store.translate_errors():
        registry.store.client.log_artifacts(run_id, str(directory), "study")


def _write_study_files(
    outcome: StudyOutcome,
    report_files: dict[str, bytes],
    models: ModelsDirectory,
    directory: Path,
    workspace: StudyWorkspace,
) -> tuple[Path, Path]:
    """Write the bundles, predictions, leaderboard and report, and archive all but the bundles.

    Returns:
        The paths of the winner's bundle and of the report.
    """
    run_info = models.registry.store.client.get_run(outcome.winner.run_id).info
    archive_name = make_study_directory_name(run_info.start_time / 1000, run_info.run_id)
    archive_directory = directory / archive_name
    bundle_paths = {}
    for row in (row for row in outcome.leaderboard if row.status == "ok"):
        if table := build_predictions_table(row, outcome.context, directory):
            file_name = make_predictions_filename(row.directory_name)
            models.guard.write(archive_directory / file_name, table)
        bundle_paths[row.name] = models.write_bundle(
            workspace.get_bundle_path(row.name), directory / row.directory_name
        )
        models.write_predictions(bundle_paths[row.name], table)
    models.remove_bundles(directory, retained_paths=bundle_paths.values())
    written_paths = {}
    for name in (LEADERBOARD_FILE, REPORT_FILE):
        models.guard.write(archive_directory / name, report_files[name])
        written_paths[name] = models.guard.write(directory / name, report_files[name])
    return bundle_paths[outcome.winner.name], written_paths[REPORT_FILE]


def _check_promotion(outcome: StudyOutcome, models: ModelsDirectory, bundle_path: Path) -> str:
    """Return why the winner cannot be promoted, or an empty string if it can.

    This backs up an unregistered champion, and records a conflict for an edited one.
    """
    if not outcome.is_winner_above_chance:
        return "it is no better than chance on the held-out calls"
    models.back_up_unregistered_champion()
    if conflict := models.find_conflict(models.champion_path):
        models.guard.conflicts.append(conflict._replace(alternative_path=bundle_path))
        return (
            f"{models.champion_path} holds files that meercall may not replace. "
            f"Move or rename it, then promote version {outcome.winner.version}"
        )
    return ""


def _has_production_champion(models_directory: Path) -> bool:
    """Return whether the champion on disk was trained on real data, with the default protocol."""
    champion_path = models_directory / CHAMPION_ALIAS
    if not (champion_path / MANIFEST_FILE_NAME).exists():
        return False
    try:
        manifest = read_bundle(champion_path).manifest
    except FileError:
        return True  # an unreadable bundle may be a production model, so it is protected
    return not manifest.demo and manifest.protocol != "paper"
