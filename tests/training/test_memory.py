from types import SimpleNamespace

import psutil
import pytest

from meercall_training import memory


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        pytest.param(None, {}, 64, id="not Linux"),
        pytest.param("0::/user", {"user/memory.max": "max"}, 64, id="no limit"),
        pytest.param("0::/", {"memory.max": 4}, 4, id="a container"),
        pytest.param("0::/", {"memory.max": 128}, 64, id="limit above the free memory"),
        pytest.param(
            "0::/slurm/job_7/step_0",
            {"slurm/job_7/step_0/memory.max": "max", "slurm/job_7/memory.max": 8},
            8,
            id="a SLURM job step",
        ),
        pytest.param(
            "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/",
            {"memory/memory.limit_in_bytes": 2},
            2,
            id="a container with cgroup v1",
        ),
    ],
)
def test_available_memory_is_the_lowest_limit(monkeypatch, tmp_path, membership, limits, expected):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64))
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_PATH", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    if membership:
        memory.CGROUP_MEMBERSHIP_PATH.write_text(f"{membership}\n")
    for name, limit in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    assert memory.get_available_bytes() == expected
