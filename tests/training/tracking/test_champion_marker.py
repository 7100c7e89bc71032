"""The champion's marker on MLflow's run page."""

import itertools
import shutil

import pytest

from meercall.api.registry import promote_version
from meercall_training.tracking.registry import ModelRegistry
from meercall_training.tracking.store import MlflowStore

DESCRIPTION_TAG = "mlflow.note.content"


class SimulatedKillError(Exception):
    pass


@pytest.fixture
def registry(clip_project, tmp_path):
    return ModelRegistry(
        MlflowStore(shutil.copytree(clip_project / "mlruns", tmp_path / "mlruns"), "meercall")
    )


def list_marked_versions(registry):
    """Return the version numbers whose run has the tag, and those whose run has the description."""
    client = registry.store.client
    tags = {v.version: client.get_run(v.run_id).data.tags for v in registry.list_versions()}
    return (
        [number for number in tags if "champion" in tags[number]],
        [number for number in tags if "Champion" in tags[number].get(DESCRIPTION_TAG, "")],
    )


def fail_at_write(monkeypatch, client, write_index):
    """Raise before the write with this index. Each write is one transaction, as for a kill."""
    counter = itertools.count()

    def wrap_write(write):
        def write_or_fail(*arguments):
            if next(counter) == write_index:
                raise SimulatedKillError
            write(*arguments)

        return write_or_fail

    for name in ("set_tag", "delete_tag", "set_registered_model_alias"):
        monkeypatch.setattr(client, name, wrap_write(getattr(client, name)))


def test_training_marks_the_champions_run(registry):
    assert list_marked_versions(registry) == ([registry.get_champion().version],) * 2


def test_marker_moves_with_the_alias_and_preserves_the_users_description(registry):
    client = registry.store.client
    first, second = registry.list_versions()[:2]
    client.set_tag(second.run_id, DESCRIPTION_TAG, "For the 2027 season.")
    for _ in range(2):
        registry.set_champion(second)
    tags = client.get_run(second.run_id).data.tags
    assert tags["champion"] == "version 2"
    assert tags[DESCRIPTION_TAG] == (
        "**Champion:** this run trained version 2, which has the alias `champion`.\n\n"
        "For the 2027 season."
    )
    registry.set_champion(first)
    assert list_marked_versions(registry) == ([1], [1])
    assert client.get_run(second.run_id).data.tags[DESCRIPTION_TAG] == "For the 2027 season."


def test_an_interrupted_promotion_never_marks_the_wrong_run(registry, monkeypatch):
    first, second = registry.list_versions()[:2]
    for write_index in range(5):  # two removals, the alias, and two additions
        registry.set_champion(first)
        with monkeypatch.context() as patch, pytest.raises(SimulatedKillError):
            fail_at_write(patch, registry.store.client, write_index)
            registry.set_champion(second)
        for marked_versions in list_marked_versions(registry):
            assert marked_versions in ([], [registry.get_champion().version])
        registry.set_champion(second)
        assert list_marked_versions(registry) == ([2], [2])


def test_promote_repairs_the_marker_after_the_alias_was_moved_in_mlflow(registry, tmp_path):
    registry.set_champion(registry.find_version("1"))
    registry.store.client.set_registered_model_alias("meercall", "champion", "2")
    promote_version("champion", models=tmp_path / "models", store=tmp_path / "mlruns")
    assert list_marked_versions(registry) == ([2], [2])


def test_deleted_runs_do_not_prevent_promotion(registry):
    first, second = registry.list_versions()[:2]
    registry.set_champion(first)
    for version in (first, second):
        registry.store.client.delete_run(version.run_id)
    registry.set_champion(second)
    assert registry.get_champion().version == 2
