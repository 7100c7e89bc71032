"""The command review."""

from pathlib import Path
from typing import Annotated

import typer

from meercall.api.options import AnnotationFormat
from meercall.cli import options as opt
from meercall.cli.messages import MAX_LISTED_COUNT, print_message
from meercall.jobs.process import pause_garbage_collection

app = typer.Typer()


@app.command("review", epilog="Example: meercall review card/   or   meercall review scores.csv")
def run_review(
    paths: Annotated[
        list[str],
        typer.Argument(help="Recordings, directories, annotation files, or tables of results."),
    ],
    corrections: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="The table that stores your decisions. Default: beside the first path.",
        ),
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The bundle that proposes calls and computes the similarity map."
        ),
    ] = None,
    sample: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Review a random sample of N detections, to estimate precision.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The random seed of --sample.")] = 0,
    attribute: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=A,B]",
            help="A further column that you can set for each call. Default: focal.",
        ),
    ] = None,
    export: Annotated[
        AnnotationFormat | None,
        typer.Option(
            case_sensitive=False, help="Write the labels in this format, and do not open the page."
        ),
    ] = None,
    label_column: opt.LabelColumnOption = None,
    label_map: opt.LabelMapOption = None,
    port: opt.PortOption = 0,
    no_browser: Annotated[
        bool,
        typer.Option("--no-browser", help="Print the page's address, and do not open a browser."),
    ] = False,
) -> None:
    """Annotate recordings, or listen to results and correct them, in a local page."""
    import webbrowser

    from meercall.api.review import export_review, open_review
    from meercall.review.server import open_server

    with pause_garbage_collection():
        session = open_review(
            paths,
            corrections=corrections,
            model=model,
            sample=sample,
            seed=seed,
            attribute=attribute,
            label_column=label_column,
            label_map=label_map,
        )
    if export:
        print_message(
            "\n".join([*export_review(session, export), *session.error_messages[:MAX_LISTED_COUNT]])
        )
        return
    with open_server(session, port) as server:
        address = f"http://127.0.0.1:{server.port}/"
        print_message(f"Reviewing at {address}")
        print_message(
            f"Decisions are saved in {session.corrections.path}. Ctrl-C stops the server."
        )
        for error_message in session.error_messages[:MAX_LISTED_COUNT]:
            print_message(f"not shown: {error_message}")
        if not no_browser:
            webbrowser.open(address)
        server.serve_forever()
