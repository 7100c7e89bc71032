"""The commands that use the MLflow store: models list, models promote, models export and ui."""

from pathlib import Path
from typing import Annotated

import typer

from meercall import limits
from meercall.api.options import (
    DEFAULT_MODEL_NAME,
    DEFAULT_MODELS_DIRECTORY,
    DEFAULT_STORE_DIRECTORY,
    DEFAULT_UI_PORT,
)
from meercall.cli import options as opt
from meercall.cli.messages import format_table, print_message

app = typer.Typer()
models_app = typer.Typer(
    help="List, promote and export the trained models in the registry.",
    epilog="Example: meercall models list",
    no_args_is_help=True,
    rich_markup_mode=None,
)
app.add_typer(models_app, name="models")

VersionArgument = Annotated[
    str, typer.Argument(help="A version number, a feature set, or 'champion'.")
]


@models_app.command("list", epilog="Example: meercall models list")
def list_versions(
    models: opt.ModelsOption = DEFAULT_MODELS_DIRECTORY,
    store: opt.StoreOption = DEFAULT_STORE_DIRECTORY,
    name: opt.NameOption = DEFAULT_MODEL_NAME,
) -> None:
    """Show every registered version."""
    from meercall.api import registry

    tags = ("features", "uar", "protocol", "data")
    rows = [
        (version.version, *map(version.tags.get, tags), "champion" if version.is_champion else "")
        for version in registry.list_versions(store=store, name=name)
    ]
    print(format_table([("version", *tags, "alias"), *rows]))
    _warn_of_champion_mismatch(models, store, name)


@models_app.command("promote", epilog="Example: meercall models promote 3")
def run_promote(
    version: VersionArgument,
    models: opt.ModelsOption = DEFAULT_MODELS_DIRECTORY,
    store: opt.StoreOption = DEFAULT_STORE_DIRECTORY,
    name: opt.NameOption = DEFAULT_MODEL_NAME,
) -> None:
    """Make a version the champion, in the registry and in models/champion."""
    from meercall.api.registry import promote_version

    promotion = promote_version(version, models=models, store=store, name=name)
    print_message(f"version {promotion.version} is the champion, in {promotion.bundle_path}")
    for conflict in promotion.conflicts:
        print_message(str(conflict))


@models_app.command("export", epilog="Example: meercall models export 3 --out field-model")
def run_export(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory to write the bundle to.")],
    version: VersionArgument = "champion",
    models: opt.ModelsOption = DEFAULT_MODELS_DIRECTORY,
    store: opt.StoreOption = DEFAULT_STORE_DIRECTORY,
    name: opt.NameOption = DEFAULT_MODEL_NAME,
) -> None:
    """Copy a version's bundle out of the registry."""
    from meercall.api.registry import export_version

    version_number = export_version(version, out=out, store=store, name=name)
    print_message(f"version {version_number} is in {out}")
    if version == "champion":
        _warn_of_champion_mismatch(models, store, name)


@app.command("ui", epilog="Example: meercall ui --port 5001")
def run_ui(
    store: opt.StoreOption = DEFAULT_STORE_DIRECTORY,
    name: opt.NameOption = DEFAULT_MODEL_NAME,
    port: Annotated[
        int, typer.Option(min=1, max=limits.MAX_PORT, help="The port on this computer.")
    ] = DEFAULT_UI_PORT,
) -> None:
    """Serve MLflow's web interface, to compare training runs."""
    from meercall.api.registry import serve_ui

    serve_ui(
        store=store,
        name=name,
        port=port,
        on_ready=lambda url: print_message(f"Open {url}\nPress Ctrl-C to stop the server."),
    )


def _warn_of_champion_mismatch(models: Path, store: Path, name: str) -> None:
    from meercall.api.registry import describe_champion_mismatch

    if mismatch := describe_champion_mismatch(models=models, store=store, name=name):
        print_message(f"warning: {mismatch}")
