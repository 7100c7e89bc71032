"""The HTML report of `summarise`."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from meercall.rates.breakdown import compute_rate_breakdown, compute_total_rates, fill_date_gaps
from meercall.rates.summary import RateAnalysis
from meercall.reports.charts import ChartBar
from meercall.reports.rendering import render_template

MAX_CHART_COUNT = 24  # in one section
MAX_BAR_COUNT = 400  # in one chart
BAR_COLUMNS = ("per_hour", "per_hour_low", "per_hour_high")
LOW_PRECISION_THRESHOLD = 0.8  # below this, the report advises a higher confidence threshold


class ChartSection(NamedTuple):
    """The charts of rates by one column.

    Attributes:
        column: The name of the column.
        value_count: The number of its values. There are no bars if it is 0 or over `MAX_BAR_COUNT`.
        rate_bars: The bars of each series.
        effort_bars: The bars of analysed hours.
    """

    column: str
    value_count: int
    rate_bars: dict[str, list[ChartBar]]
    effort_bars: list[ChartBar]


def render_rates_report(analysis: RateAnalysis) -> bytes:
    """Return the report, with charts of the series that have the most calls."""
    rate_data = analysis.rate_data
    total_rows = compute_total_rates(analysis)
    call_counts = Counter({name: row["calls"] for name, row in total_rows.items()})
    charted_series = [name for name, _ in call_counts.most_common(MAX_CHART_COUNT)]
    dates = [value for value in rate_data.factorise_column("date")[0] if value]
    individual_column = rate_data.individual_column
    individuals = rate_data.factorise_column(individual_column)[0] if individual_column else []
    return render_template(
        "rates.html",
        analysis=analysis,
        rate_data=rate_data,
        total_rows=total_rows,
        leading_row=total_rows[charted_series[0]],
        chart_count=len(charted_series),
        dates=dates,
        individual_count=len(individuals),
        hour_section=_build_section(
            analysis, "clock_hour", range(24) if dates else (), charted_series
        ),
        individual_section=_build_section(
            analysis, individual_column or "", individuals, charted_series
        ),
        date_section=_build_section(
            analysis, "date", fill_date_gaps(dates, MAX_BAR_COUNT), charted_series
        ),
        low_precision_threshold=LOW_PRECISION_THRESHOLD,
    )


def _build_section(
    analysis: RateAnalysis, column: str, values: Sequence[Any], charted_series: Collection[str]
) -> ChartSection:
    """Build a bar for each of the `values` of `column`, for the effort and for each series."""
    if not 0 < len(values) <= MAX_BAR_COUNT:
        return ChartSection(column, len(values), {}, [])
    rows_by_series, analysed_hours = compute_rate_breakdown(analysis, column)
    rate_bars = {
        name: [_build_rate_bar(value, rows.get(value)) for value in values]
        for name, rows in rows_by_series.items()
        if name in charted_series
    }
    effort_bars = [ChartBar(str(value), analysed_hours.get(value)) for value in values]
    return ChartSection(column, len(values), rate_bars, effort_bars)


def _build_rate_bar(value: object, row: Mapping[str, Any] | None) -> ChartBar:
    return ChartBar(str(value), *map(row.get, BAR_COLUMNS)) if row else ChartBar(str(value), None)
