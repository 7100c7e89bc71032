"""The tag and description that identify the champion's run in MLflow's UI.

MLflow's run page does not show the aliases of the run's model version. The tag is set before the
description and removed after it, so a search for the tag also locates a partly written marker.
"""

import re

from mlflow.entities import Run

from meercall.bundle.champion import CHAMPION_ALIAS
from meercall_training.tracking.store import MlflowStore

CHAMPION_TAG = CHAMPION_ALIAS
DESCRIPTION_TAG = "mlflow.note.content"  # MLflow shows this tag as the run's description
DESCRIPTION_PREFIX = "**Champion:** this run trained version"


def mark_champion_run(store: MlflowStore, run_id: str, version: int) -> None:
    """Tag a run as the champion's, and say so before any description that the user wrote."""
    if not store.has_run(run_id):  # MLflow does not allow changes to a deleted run
        return
    user_description = _get_user_description(store.client.get_run(run_id))
    marker = f"{DESCRIPTION_PREFIX} {version}, which has the alias `{CHAMPION_ALIAS}`."
    store.client.set_tag(run_id, CHAMPION_TAG, f"version {version}")
    store.client.set_tag(run_id, DESCRIPTION_TAG, f"{marker}\n\n{user_description}".rstrip())


def clear_champion_markers(store: MlflowStore) -> None:
    """Remove the marker from every run of the experiment, preserving the user's descriptions."""
    for run in store.client.search_runs([store.experiment_id], f"tags.{CHAMPION_TAG} LIKE '%'"):
        if user_description := _get_user_description(run):
            store.client.set_tag(run.info.run_id, DESCRIPTION_TAG, user_description)
        elif DESCRIPTION_TAG in run.data.tags:
            store.client.delete_tag(run.info.run_id, DESCRIPTION_TAG)
        store.client.delete_tag(run.info.run_id, CHAMPION_TAG)


def _get_user_description(run: Run) -> str:
    """Return a run's description without the marker."""
    marker_pattern = rf"{re.escape(DESCRIPTION_PREFIX)} \d+, [^.\n]*\.\s*"
    return re.sub(marker_pattern, "", run.data.tags.get(DESCRIPTION_TAG, ""))
