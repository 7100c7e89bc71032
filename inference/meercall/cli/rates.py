"""The command summarise."""

from pathlib import Path
from typing import Annotated

import typer

from meercall.cli.messages import exit_on_conflicts, print_message

app = typer.Typer()


@app.command(
    "summarise",
    epilog="Example: meercall summarise calls.csv --by label,clock_hour --out rates.csv",
)
def run_summarise(
    results: Annotated[list[Path], typer.Argument(help="Tables that detect wrote with --out.")],
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B",
            help="The columns to group by: label (the default), recording, date, clock_hour, "
            "or any other column.",
        ),
    ] = None,
    path: Annotated[
        str | None,
        typer.Option(
            "--path",
            metavar="PATTERN",
            help="Read columns from each recording's path. For example, '{individual}/*' takes "
            "the individual from the name of the recording's directory.",
        ),
    ] = None,
    recordings: Annotated[
        Path | None,
        typer.Option(
            metavar="TABLE",
            help="A table that describes the recordings: the column file, "
            "and others such as individual or started_at.",
        ),
    ] = None,
    timezone: Annotated[
        str | None,
        typer.Option(
            metavar="TZ", help="The time zone of clock_hour and date, such as Africa/Johannesburg."
        ),
    ] = None,
    corrections: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="Also apply this corrections table. The one beside the results is always applied.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Write the table to this file, and an HTML report beside it."
        ),
    ] = None,
) -> None:
    """Compute calls per hour of analysed audio, with 95% confidence intervals."""
    from meercall.api.rates import summarise_rates

    summary = summarise_rates(
        results,
        by=by or "label",
        path=path,
        recordings=recordings,
        timezone=timezone,
        corrections=corrections,
        out=out,
    )
    if out:
        last_line = f"wrote {summary.table_path} and {summary.report_path}"
    else:
        print(summary.format_csv(), end="")
        last_line = "with --out, summarise also writes an HTML report with charts and methods"
    print_message("\n".join([*summary.notes, last_line]))
    exit_on_conflicts(summary.conflicts, out)
