import os
import subprocess
import sys

import pytest
import typer.main
from typer.testing import CliRunner

from helpers import run_cli
from meercall import __version__
from meercall.cli import app


def iter_command_paths(group, path=()):
    yield path
    for name, command in getattr(group, "commands", {}).items():
        yield from iter_command_paths(command, (*path, name))


@pytest.mark.parametrize(
    "path", list(iter_command_paths(typer.main.get_command(app))), ids=" ".join
)
def test_every_help_has_an_example(path):
    assert "Example: meercall" in CliRunner().invoke(app, [*path, "--help"]).output


def test_version_and_completion():
    assert run_cli("--version").stdout == f"meercall {__version__}\n"
    asking = {
        "_MEERCALL_COMPLETE": "complete_bash",
        "COMP_WORDS": "meercall det",
        "COMP_CWORD": "1",
    }
    assert run_cli(env=os.environ | asking).stdout.split() == ["detect"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["score", "x.wav"], "is not a bundle"),
        (["inspect", "nowhere"], "nowhere: does not exist"),
        (["models", "list"], "train a model first"),
        (["train", "nowhere", "--name", "lab/meerkat"], "not a valid MLflow model name"),
        (["train", "nowhere", "--name", ".."], "not a valid MLflow model name"),
        (["review", "nothing.csv"], "nothing.csv"),
    ],
)
def test_a_wrong_call_exits_with_2(tmp_path, arguments, message):
    assert message in run_cli(*arguments, cwd=tmp_path, expected_status=2).stderr


def test_only_meercall_warnings_reach_the_user():
    code = """
import logging, warnings
from meercall.errors import MeercallWarning
from meercall.jobs.process import configure_process
configure_process()
warnings.warn("from a library", FutureWarning)
logging.getLogger("library").warning("from a library")
warnings.warn("from meercall", MeercallWarning)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ("from meercall" in result.stderr, "from a library" in result.stderr) == (True, False)


@pytest.mark.parametrize("imports", ["sys", "sys, tqdm"])
def test_log_messages_are_printed_once_by_the_process_and_its_workers(imports):
    code = f"""
import logging, {imports}
from meercall.jobs.process import configure_process
from meercall.jobs.workers import WorkerPool
logging.basicConfig(level=logging.DEBUG)
configure_process()
configure_process()
logging.getLogger("meercall.scoring").debug("hidden")
logging.getLogger("meercall.scoring").info("from the %s", "parent")
with WorkerPool(1) as workers:
    log = logging.getLogger("meercall_training.study").info
    list(workers.map(log, ["from a worker"], on_crash=sys.exit))
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("", "from the parent\nfrom a worker\n")


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['sklearn'] = None; from meercall.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", code, "train"], capture_output=True, text=True)
    assert (result.returncode, 'uv tool install --python 3.14 ".[train]"' in result.stderr) == (
        2,
        True,
    )
