"""The memory available to a study, which in a container or SLURM job is limited by a cgroup."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# The controller's name is empty in cgroup v2, and "memory" in cgroup v1.
LIMIT_FILE_BY_CONTROLLER = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def get_available_bytes() -> int:
    """Return the machine's available memory or the lowest cgroup limit, whichever is less."""
    return int(min([psutil.virtual_memory().available, *_read_cgroup_limits()]))


def _read_cgroup_limits() -> Iterator[int]:
    """Yield the memory limits, in bytes, of this process's cgroup and of its ancestors."""
    membership = CGROUP_MEMBERSHIP_PATH.read_text() if CGROUP_MEMBERSHIP_PATH.exists() else ""
    for controller, cgroup in re.findall(r"^\d+:(memory|):/(.*)", membership, re.MULTILINE):
        for directory in (Path(cgroup), *Path(cgroup).parents):
            limit_path = CGROUP_ROOT / controller / directory / LIMIT_FILE_BY_CONTROLLER[controller]
            with suppress(OSError, ValueError):  # the file is missing, or contains "max"
                yield int(limit_path.read_text())
