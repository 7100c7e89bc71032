"""Output conflicts: existing files that meercall did not replace."""

from typing import TYPE_CHECKING

from meercall.errors import OutputConflictWarning, warn_user

if TYPE_CHECKING:
    from meercall.storage.guard import OutputConflict

type OutputConflicts = list[OutputConflict]


def warn_about_conflicts(conflicts: OutputConflicts) -> None:
    """Warn of each conflict, so that the caller does not read the old file as the new one."""
    for conflict in conflicts:
        warn_user(str(conflict), OutputConflictWarning)
