"""The command `summarise`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meercall.api.arguments import (
    PathArgument,
    PathsArgument,
    StringsArgument,
    parse_optional,
    parse_path,
    parse_paths,
    parse_string,
    parse_strings,
)
from meercall.api.conflicts import OutputConflicts, warn_about_conflicts
from meercall.errors import FileError
from meercall.rates.summary import RateOptions, build_rate_analysis
from meercall.rates.tables import compute_rate_table, list_rate_columns
from meercall.storage.guard import write_guarded_file
from meercall.storage.provenance import Provenance
from meercall.storage.table_writer import encode_table


@dataclass(frozen=True, repr=False)
class RateSummary:
    """The result of `summarise_rates`.

    Attributes:
        columns: The column names: those of `by`, then `calls`, `seconds` (the effort, which is the
            duration of analysed audio), `per_hour`, `per_hour_low` and `per_hour_high` (its 95%
            confidence interval). After `review --sample`, `precision` and `adjusted_per_hour`
            follow, each with its interval.
        rows: A dictionary for each group, with the keys of `columns`.
        notes: What was counted, what was excluded, and any warnings. Read them before you report
            the rates.
        table_path: The file to which the table was written, or None.
        report_path: The file to which the HTML report was written, or None.
        conflicts: The existing files that were not replaced. The new file then has another name.

    Examples:
        >>> import meercall
        >>> import pandas
        >>> rates = meercall.summarise_rates("calls.csv")
        >>> list(pandas.DataFrame(rates.rows).columns)
        ['label', 'calls', 'seconds', 'per_hour', 'per_hour_low', 'per_hour_high']
    """

    columns: list[str]
    rows: list[dict[str, Any]]
    notes: list[str]
    table_path: Path | None
    report_path: Path | None
    conflicts: OutputConflicts

    def __repr__(self) -> str:
        return f"<meercall.RateSummary: {len(self.rows)} rows, {len(self.notes)} notes>"

    def format_csv(self) -> str:
        """Format the rows as the command prints them.

        Returns:
            CSV text, with a header line.

        Examples:
            >>> import meercall
            >>> meercall.summarise_rates("calls.csv").format_csv().splitlines()[0]
            'label,calls,seconds,per_hour,per_hour_low,per_hour_high'
        """
        return encode_table(self.columns, self.rows).decode()


def summarise_rates(
    results: PathsArgument,
    *,
    by: StringsArgument = "label",
    path: str | None = None,
    recordings: PathArgument | None = None,
    timezone: str | None = None,
    corrections: PathsArgument | None = None,
    out: PathArgument | None = None,
) -> RateSummary:
    """Compute call rates, with 95% confidence intervals, from tables of detections.

    This is `meercall summarise`. It applies the corrections that were saved beside each table.

    Args:
        results: CSV files that `meercall detect --out` wrote. Each needs its `.effort.json` file
            beside it, which records the audio that was analysed.
        by: The columns to group by, as a list or a comma-separated string: `label`, `recording`,
            `date`, `clock_hour`, or a column from `path`, `recordings` or `results`.
        path: A pattern that names the last components of each recording's path, and so adds
            columns. An example is `{group}/{individual}/*`.
        recordings: A CSV file with the column `file`, and other columns that describe each
            recording, such as `individual` or `started_at`.
        timezone: The time zone of `date` and `clock_hour`, such as `Africa/Johannesburg` or
            `+02:00`. None keeps the clock of each recorder.
        corrections: Further files of corrections from `meercall review`.
        out: A CSV file in which to save the table. An HTML report is written beside it.

    Returns:
        A row for each group, including groups with no calls, and notes on what was counted.

    Raises:
        MeercallError: An argument is invalid, a table or its effort file cannot be read, or the
            tables come from different models and `by` does not include `model`.

    Examples:
        >>> import meercall
        >>> rates = meercall.summarise_rates(
        ...     "calls.csv", by=["individual", "label"], path="{individual}/*"
        ... )
        >>> [(row["individual"], row["label"], row["seconds"]) for row in rates.rows[:3]]
        [('M1', 'agg', 10.0), ('M1', 'al', 10.0), ('M1', 'sn', 10.0)]
    """
    correction_paths = parse_optional(parse_paths, "corrections", corrections, allow_empty=True)
    options = RateOptions(
        list(map(Path, parse_paths("results", results))),
        parse_strings("by", by) or ["label"],
        parse_optional(parse_string, "path", path),
        parse_optional(parse_path, "recordings", recordings),
        parse_optional(parse_string, "timezone", timezone),
        list(map(Path, correction_paths or ())),
    )
    table_path, report_path = parse_optional(parse_path, "out", out), None
    if table_path and (table_path.is_dir() or table_path.suffix.lower() == ".html"):
        reason = "--out needs a name for the table, such as rates.csv; the page goes beside it"
        raise FileError(table_path, reason)

    summary = build_rate_analysis(options)
    columns = list_rate_columns(summary.rate_data, options.group_columns)
    rows = compute_rate_table(summary.rate_data, options.group_columns)
    conflicts: OutputConflicts = []
    if table_path:
        from meercall.reports.rates import render_rates_report  # jinja2 imports slowly

        page, inputs = (
            render_rates_report(summary),
            Provenance(list(map(str, options.results_paths))),
        )
        table_path = write_guarded_file(table_path, encode_table(columns, rows), inputs, conflicts)
        report_path = write_guarded_file(table_path.with_suffix(".html"), page, inputs, conflicts)
    warn_about_conflicts(conflicts)
    return RateSummary(columns, rows, summary.notes, table_path, report_path, conflicts)
