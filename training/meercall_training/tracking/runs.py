"""Logging of a study's leaderboard rows and detector as MLflow runs."""

import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import mlflow

import meercall
from meercall.bundle.detection_keys import serialise_detection_config
from meercall.bundle.directory import read_bundle
from meercall.storage.table_writer import encode_csv_rows
from meercall_training.configs.flattening import flatten_config
from meercall_training.data.context import StudyContext
from meercall_training.detector.training import TrainedDetector
from meercall_training.report.plots import render_run_plots
from meercall_training.report.predictions import build_predictions_table
from meercall_training.tracking.registry import PREDICTIONS_FILE, ModelRegistry
from meercall_training.tracking.store import MlflowStore
from meercall_training.validation.leaderboard import LeaderboardRow


def log_leaderboard_row(
    store: MlflowStore, context: StudyContext, row: LeaderboardRow, bundle_path: Path
) -> LeaderboardRow:
    """Log a row as a run, and register its bundle as a new version.

    Returns:
        The row with its `run_id` and `version` set.
    """
    artifacts = render_run_plots(context, row) if len(row.probabilities) else {}
    if table := build_predictions_table(row, context, context.settings.models_directory):
        artifacts[PREDICTIONS_FILE] = table
    if grid := row.details.get("grid"):
        grid_rows = [grid[0].keys(), *(point.values() for point in grid)]
        artifacts["grid.csv"] = encode_csv_rows(grid_rows)
    recall_metrics = {
        _make_metric_name("recall", label): recall
        for label, recall in row.details.get("recall", {}).items()
    }
    with (
        _start_run(store, context, row.name) as run_id,
        tempfile.TemporaryDirectory() as temporary_directory,
    ):
        mlflow.log_params(row.details.get("choice", {}) | row.details["config"])
        mlflow.log_metrics(row.metrics | recall_metrics)
        for fold, uar in enumerate(row.details.get("fold_uar", []), 1):
            mlflow.log_metric("fold_uar", uar, step=fold)
        for name, content in artifacts.items():
            Path(temporary_directory, name).write_bytes(content)
        mlflow.log_artifacts(temporary_directory)
        model_id = _log_pyfunc_model(row, bundle_path, Path(temporary_directory))
        version = ModelRegistry(store).register_version(
            model_id, run_id, read_bundle(bundle_path).manifest, context.data_name
        )
    if "softmax_uar" in row.details:
        with _start_run(store, context, f"{row.name}-softmax"):
            mlflow.log_metric("uar", row.details["softmax_uar"])
    return replace(row, run_id=run_id, version=version)


def log_detector(store: MlflowStore, context: StudyContext, detector: TrainedDetector) -> None:
    """Log the parameters and metrics of the detector that the study's bundles share."""
    parameters = serialise_detection_config(detector.config)
    del parameters["sample_rate"]  # every run logs the study's sample rate under this name
    f1_metrics = {
        _make_metric_name("f1", label): metrics["f1"]
        for label, metrics in detector.metrics.get("classes", {}).items()
    }
    with _start_run(store, context, "detector"):
        mlflow.log_params(parameters | flatten_config(context.configs.detector))
        mlflow.log_metrics(detector.summary_metrics)
        mlflow.log_metrics(f1_metrics)


def _log_pyfunc_model(row: LeaderboardRow, bundle_path: Path, temporary_directory: Path) -> str:
    """Log a bundle as a pyfunc model of the active run, and return its model ID."""
    # MLflow records the source paths. Copies keep the user's paths out of a shared store.
    bundle_copy = shutil.copytree(bundle_path, temporary_directory / "bundle")
    wrapper_copy = shutil.copy(Path(__file__).with_name("pyfunc.py"), temporary_directory)
    with warnings.catch_warnings(action="ignore"):
        return mlflow.pyfunc.log_model(
            name=re.sub(r"[^\w-]+", "-", row.directory_name),
            python_model=str(wrapper_copy),
            artifacts={"bundle": str(bundle_copy)},
            # meercall is not on PyPI, so the model includes the inference package.
            code_paths=[str(Path(meercall.__file__).parent)],
            pip_requirements=_list_requirements(row.required_extra),
        ).model_id


def _list_requirements(extra: str) -> list[str]:
    """Return the requirements of the base install and of `extra`, which may be empty."""
    requirements = (line.partition(";") for line in metadata.requires("meercall") or ())
    return [
        specifier.strip()
        for specifier, _, marker in requirements
        if not marker or f"'{extra}'" in marker.replace('"', "'")
    ]


@contextmanager
def _start_run(store: MlflowStore, context: StudyContext, name: str) -> Iterator[str]:
    """Start a run with the study's parameters, and yield its ID while holding the store's lock."""
    with (
        store.lock,
        store.translate_errors(),
        mlflow.start_run(
            experiment_id=store.experiment_id, run_name=name, tags={"study": context.cache_key}
        ) as run,
    ):
        mlflow.log_params(
            {
                "features": name,
                "protocol": context.protocol,
                "data": context.data_name,
                "fingerprint": context.corpus.fingerprint,
                "calls": len(context.labels),
                "folds": context.folds.max() + 1,
                "group": context.group_column,
                "seed": context.settings.seed,
                "effort": context.settings.training_effort,
                "sample_rate": context.sample_rate,
            }
        )
        yield run.info.run_id


def _make_metric_name(metric: str, label: str) -> str:
    """Return `<metric>_<label>`, with the characters that MLflow rejects as code points."""
    escaped_label = re.sub(r"[^\w -]", lambda match: f"u{ord(match[0]):04x}", label)
    return f"{metric}_{escaped_label[:200]}"
