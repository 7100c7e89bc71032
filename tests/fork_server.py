"""The client of programs/forking_cli.py. Each pytest process has one server."""

import atexit
import json
import subprocess
import sys
from functools import cache
from pathlib import Path

IS_SUPPORTED = sys.platform == "linux"


@cache
def start_server():
    server = subprocess.Popen(
        [sys.executable, Path(__file__).parent / "programs/forking_cli.py"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    )
    atexit.register(server.communicate)  # closes its stdin, and waits for it to exit
    return server


def run_command(arguments, directory, fault=None):
    server, arguments = start_server(), list(map(str, arguments))
    request = {"arguments": arguments, "directory": str(directory), "fault": fault}
    print(json.dumps(request), file=server.stdin, flush=True)
    return subprocess.CompletedProcess(arguments, *json.loads(server.stdout.readline()))
