"""Run MLflow's CLI until a parent process exits: `python -m <this module> PARENT_PID ARGUMENTS`."""

import contextlib
import runpy
import sys
import threading
import time

import psutil

POLL_INTERVAL_SECONDS = 0.2


def kill_process_tree(root: psutil.Process) -> None:
    """Kill the descendants of `root`, then `root`. Processes that have exited are skipped."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in (*root.children(recursive=True), root):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def _exit_with_parent(parent_pid: int) -> None:
    # On Windows, a thread that blocks on piped stdin would deadlock the import of NumPy.
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(POLL_INTERVAL_SECONDS)
    kill_process_tree(psutil.Process())


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, args=[int(sys.argv.pop(1))], daemon=True).start()
    runpy.run_module("mlflow", run_name="__main__")
