"""pyproject.toml declares every library that the source imports, with bounds that are tested."""

import ast
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
RUNTIME_EXTRAS = [name for name in EXTRAS if name != "dev"]


def list_requirements(extras):
    lines = [*PROJECT["dependencies"], *(line for extra in extras for line in EXTRAS[extra])]
    return [item for item in map(Requirement, lines) if item.name != "meercall"]


def find_imported_modules(directory):
    for path in directory.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_every_imported_library_is_declared():
    modules = {
        *find_imported_modules(ROOT / "inference"),
        *find_imported_modules(ROOT / "training"),
    }
    modules -= {*sys.stdlib_module_names, "meercall", "meercall_training"}
    declared = {canonicalize_name(item.name) for item in list_requirements(RUNTIME_EXTRAS)}
    providers = metadata.packages_distributions()
    assert "jinja2" in modules
    assert [m for m in modules if declared.isdisjoint(map(canonicalize_name, providers[m]))] == []


@pytest.mark.parametrize("requirement", list_requirements(RUNTIME_EXTRAS), ids=lambda r: r.name)
def test_the_lower_bound_is_the_locked_version(requirement):
    (bound,) = (item.version for item in requirement.specifier if item.operator == ">=")
    assert Version(bound) == Version(Version(metadata.version(requirement.name)).public)
