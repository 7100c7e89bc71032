from types import SimpleNamespace

import loky
import pytest

from meercall_training import work_units
from meercall_training.settings import StudySettings


@pytest.mark.parametrize(
    ("gigabytes", "call_count", "requested_count", "expected_count"),
    [
        (8, 60_000, None, 3),
        (8, 500, None, 7),
        (1, 60_000, None, 1),
        (200, 500, None, 16),
        (8, 60_000, 12, 12),
    ],
)
def test_the_default_worker_count_fits_in_memory(
    monkeypatch, gigabytes, call_count, requested_count, expected_count
):
    monkeypatch.setattr(loky, "cpu_count", lambda: 16)
    monkeypatch.setattr(work_units, "get_available_bytes", lambda: gigabytes * 1e9)
    settings = StudySettings(worker_count=requested_count)
    context = SimpleNamespace(settings=settings, labels=range(call_count))
    assert work_units.create_training_workers(context).size == expected_count
