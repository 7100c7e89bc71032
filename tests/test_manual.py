"""The tutorial's commands run and print what it shows, and the manual's references are complete."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
import typer.main

import meercall
from helpers import (
    MEERCALL_COMMAND,
    read_csv_rows,
    request_json,
    run_cli,
    run_in_background,
)
from meercall.cli import app
from meercall.curation.items import parse_item_id
from meercall.evaluation.metrics import match_calls
from meercall.span import Call
from meercall_training.data import demo_card

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def read_page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def review_sample(arguments, directory, true_calls):
    """Judge each sampled detection against `true_calls`, and return what the command printed."""
    command = *MEERCALL_COMMAND, *arguments, "--no-browser"
    with run_in_background(*command, cwd=directory, stderr=subprocess.PIPE) as server:
        output = ""
        while "Ctrl-C" not in output:
            output += next(server.stderr)
        address = re.search(r"http://\S+", output)[0]
        for item_id in request_json(f"{address}api/selection"):
            pairs = match_calls(true_calls, [parse_item_id(item_id)], require_same_label=False)
            edit = (
                {"action": "label", "label": pairs[0][0].label} if pairs else {"action": "reject"}
            )
            request_json(f"{address}api/edit", edit | {"ids": [item_id]})
    return output


def run_tutorial_command(command, directory):
    program, *arguments = shlex.split(command)
    if program != "meercall":
        return subprocess.check_output([program, *arguments], cwd=directory, text=True)
    if arguments[0] == "review":
        return review_sample(arguments, directory, list_true_calls(directory / "card"))
    result = run_cli(*arguments, cwd=directory)
    return result.stderr + result.stdout


def list_true_calls(card):
    return [
        Call(str(card / path), 1, *call)
        for path, _, calls in demo_card.generate_recordings()
        for call in calls
    ]


def mask_numbers(text):
    """Hide what depends on the processor: numbers, and whether some detections are uncertain."""
    text = re.sub(r", \d+ uncertain|; \d+ unfamiliar.*", "", text)
    return re.sub(r" +", " ", re.sub(r"\d+(\.\d+)?", "0", text))


def test_the_tutorial_runs_from_a_memory_card_to_call_rates(tmp_path):
    steps = re.findall(r"```console\n\$ (.*?)\n(.*?)```", read_page("tutorial.md"), re.S)
    for command, shown_output in steps:
        output = mask_numbers(run_tutorial_command(command, tmp_path))
        assert shown_output
        for line in mask_numbers(shown_output).splitlines():
            assert re.search(".*".join(map(re.escape, line.split("…"))), output), (line, output)
    table, true_call_count = read_csv_rows(tmp_path / "rates.csv"), len(list_true_calls(tmp_path))
    assert [(row["label"], row["clock_hour"], row["seconds"]) for row in table] == [
        (label, *hour) for label in ("al", "cc", "sn") for hour in (("7", "30.0"), ("8", "90.0"))
    ]
    assert 0.6 * true_call_count < sum(int(row["calls"]) for row in table) <= true_call_count
    assert all(float(row["precision"]) > 0.6 for row in table)
    assert "from 3 individuals" in (tmp_path / "rates.html").read_text("utf-8")
    assert "not empty" in run_cli("demo", "card", cwd=tmp_path, expected_status=2).stderr


def iter_commands(command, path=()):
    yield " ".join(path), command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iter_commands(subcommand, (*path, name))


def test_the_reference_names_every_command_option_and_python_export():
    names = {name for name in meercall.__all__ if name != "__version__"}
    for path, command in iter_commands(typer.main.get_command(app)):
        options = (option for parameter in command.params for option in parameter.opts)
        names |= {path, *(option for option in options if option.startswith("--"))}
    reference = read_page("reference.md")
    assert [name for name in names if not re.search(rf"`{name}(?![\w-])", reference) and name] == []


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_a_target(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.is_file(), file
        assert not anchor or anchor in list_anchors(target), f"{file}#{anchor}"
