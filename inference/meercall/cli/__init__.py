"""The command line. It parses the arguments, calls `meercall.api`, and prints the result.

Each command imports its API module when it is called, so that none pays for another's libraries.
"""

import errno
import io
import os
import sys
import warnings
from typing import Annotated

import typer

from meercall.cli import batch, data, rates, registry, review, training
from meercall.cli.messages import print_message
from meercall.errors import MeercallError, OutputConflictWarning
from meercall.jobs.process import configure_process
from meercall.version import __version__

app = typer.Typer(
    help="Train call classifiers, compare them, and score clips and field recordings offline.",
    epilog="Example: meercall train calls/ && meercall score new-clips/ --out scores.csv",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (data, training, batch, review, rates, registry):
    app.add_typer(commands.app)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"meercall {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command in `sys.argv`, and turn expected errors into messages with exit status 2."""
    # OpenBLAS's idle threads would otherwise busy-wait beside the workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    configure_process()
    warnings.simplefilter("ignore", OutputConflictWarning)  # each command lists them at its end
    warnings.showwarning = lambda message, *_, **__: print_message(f"warning: {message}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(
            encoding="utf-8", errors="backslashreplace", newline="\n", write_through=False
        )
    try:
        try:
            app(prog_name="meercall")
        finally:
            sys.stdout.flush()
    except MeercallError as error:
        print_message(f"error: {error}")
        sys.exit(2)
    except OSError as error:
        advice = "; finished work is kept, so free some disk space and run the same command again"
        prefix = f"{error.filename}: " if error.filename else ""
        is_disk_full = error.errno in (errno.ENOSPC, errno.EFBIG)
        reason = error.strerror or error
        print_message(f"error: {prefix}{reason}{advice if is_disk_full else ''}")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python retries the flush at exit
        sys.exit(2)
    except MemoryError:
        print_message("error: out of memory; try a lower --jobs")
        sys.exit(2)
