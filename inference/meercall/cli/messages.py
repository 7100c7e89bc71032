"""Progress and messages, which go to standard error."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from meercall.api.conflicts import OutputConflicts

MAX_LISTED_COUNT = 10


def print_message(message: str) -> None:
    """Print `message` to standard error."""
    print(message, file=sys.stderr)


@contextmanager
def show_progress(unit: str) -> Iterator[Callable[[float], object]]:
    """Yield a function that advances a progress bar, which is shown only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # its thread would keep workers from being forked
    with tqdm(unit=f" {unit}", unit_scale=True, delay=1, leave=False) as bar:
        yield bar.update


@contextmanager
def handle_interrupt(*, is_resumable: bool) -> Iterator[None]:
    """On Ctrl-C, say whether the command can resume, and exit with status 130."""
    try:
        yield
    except KeyboardInterrupt:
        print_message(
            "interrupted: finished work is kept; run the same command again to resume"
            if is_resumable
            else "interrupted: the output is incomplete; with --out, a run can resume"
        )
        raise typer.Exit(130) from None


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """Return `rows` as text with left-aligned columns."""
    cells = [[format_value(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)


def format_value(value: object) -> str:
    """Return a float with three decimals, and None as a dash."""
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)


def exit_on_conflicts(conflicts: OutputConflicts, table_path: Path | None) -> None:
    """Print any conflicts and exit, with status 2 if one is `table_path` and otherwise with 1."""
    for conflict in conflicts:
        print_message(str(conflict))
    if conflicts:  # 2 stops a script from reading the old table as the new one
        raise typer.Exit(2 if any(conflict.path == table_path for conflict in conflicts) else 1)
