"""MLflow's web UI, served on the loopback interface."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from meercall.errors import MeercallError
from meercall_training.tracking import server_process
from meercall_training.tracking.store import VIEW_KEY, MlflowStore

HOST = "127.0.0.1"
STARTUP_TIMEOUT_SECONDS = 120


def serve_mlflow_ui(store: MlflowStore, port: int, on_ready: Callable[[str], None]) -> None:
    """Run MLflow's server until interrupted, and pass the UI's URL to `on_ready`.

    If the store is a remote server, this only passes that server's URL.
    """
    url_path = f"/#/experiments/{store.experiment_id}/runs?viewStateShareKey={VIEW_KEY}"
    url_path += "&workflowType=machine_learning"
    if store.uri.startswith("http"):
        on_ready(store.uri.rstrip("/") + url_path)
        return
    if _is_listening(port):
        raise MeercallError(f"port {port} is in use; choose another with --port")
    command = [sys.executable, "-m", server_process.__name__, str(os.getpid())]
    command += ["server", "--backend-store-uri", store.uri]
    command += ["--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    command += ["--default-artifact-root", store.artifact_root_uri]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    log_path = store.directory / "ui.log"
    with (
        log_path.open("w") as log_file,
        contextlib.suppress(KeyboardInterrupt),
        psutil.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file
        ) as server,
    ):
        try:
            _wait_until_listening(server, port, log_path)
            on_ready(f"http://{HOST}:{port}{url_path}")
            server.wait()
        finally:
            server_process.kill_process_tree(server)


def _wait_until_listening(server: psutil.Popen, port: int, log_path: Path) -> None:
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while not _is_listening(port):
        if server.poll() is not None:
            raise MeercallError(f"MLflow's server exited during startup; see {log_path}")
        if time.monotonic() > deadline:
            raise MeercallError(
                f"MLflow's server did not start in {STARTUP_TIMEOUT_SECONDS} s; see {log_path}"
            )
        time.sleep(server_process.POLL_INTERVAL_SECONDS)


def _is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0
