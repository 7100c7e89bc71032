"""Interpreter settings for the processes that meercall owns: the CLI and its workers."""

import atexit
import gc
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from meercall.errors import MeercallWarning

LARGE_BLOCK_BYTES = 31 * 2**20
LOGGER_NAMES = ("meercall", "meercall_training")


class _StderrHandler(logging.Handler):
    """Print each message to the current `sys.stderr`, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            # tqdm is slow to import, and there can be no bar unless it has been imported.
            write_line = sys.modules["tqdm"].tqdm.write if "tqdm" in sys.modules else print
            write_line(self.format(record), file=sys.stderr)
        except Exception:  # as in the standard handlers, a logging failure must not end the job
            self.handleError(record)


def configure_process() -> None:
    """Tune memory management, print meercall's log messages, and hide the warnings of libraries.

    Setting PYTHONWARNINGS shows those warnings.
    """
    _tune_memory()
    _configure_logging()
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
        warnings.simplefilter("default", MeercallWarning)
        logging.lastResort = logging.NullHandler()


def _configure_logging() -> None:
    for logger in map(logging.getLogger, LOGGER_NAMES):
        logger.handlers = [_StderrHandler()]  # a forked worker has inherited its parent's handlers
        logger.setLevel(logging.INFO)
        logger.propagate = False


def _tune_memory() -> None:
    # Imports and large tables create many objects and almost no cycles, so most scans are wasted.
    gc.set_threshold(50_000)
    atexit.register(_skip_final_collection)
    # Freeing a block of this size raises glibc's mmap threshold, so that it reuses smaller blocks.
    # Otherwise every block of a recording causes new page faults.
    bytes(LARGE_BLOCK_BYTES)


def _skip_final_collection() -> None:
    # torch imports triton, whose nanobind reports every uncollected object as a leak at exit.
    if "triton" not in sys.modules:
        gc.freeze()


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Exclude the long-lived objects that the block creates from every later collection."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
