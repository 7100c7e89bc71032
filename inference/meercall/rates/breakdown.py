"""The rates of each series: in total, and by one more column.

A series is a class, or a class and a model if the results come from several models.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple

from meercall.rates.effort_bins import SECONDS_PER_HOUR
from meercall.rates.summary import RateAnalysis
from meercall.rates.tables import RateRow, compute_rate_table


class RateBreakdown(NamedTuple):
    """Rates by the values of one column. A value with no effort is absent.

    Attributes:
        rows: The rows of the rate table, by series name and then by value.
        analysed_hours: The effort, by value.
    """

    rows: dict[str, dict[Any, RateRow]]
    analysed_hours: dict[Any, float]


def compute_total_rates(analysis: RateAnalysis) -> dict[str, RateRow]:
    """Return the row of each series over all effort, by series name."""
    return dict(_compute_series_rows(analysis))


def compute_rate_breakdown(analysis: RateAnalysis, column: str) -> RateBreakdown:
    """Return the rates of each series, and the effort, for each value of `column`."""
    rows: dict[str, dict[Any, Any]] = defaultdict(dict)
    for name, row in _compute_series_rows(analysis, column):
        rows[name][row[column]] = row
    analysed_hours = {
        value: row["seconds"] / SECONDS_PER_HOUR
        for rows_by_value in rows.values()
        for value, row in rows_by_value.items()
    }
    return RateBreakdown(rows, analysed_hours)


def fill_date_gaps(dates: Sequence[Any], max_count: int) -> Sequence[str]:
    """Return every day from the first to the last of the sorted `dates`.

    Returns `dates` unchanged if that would be over `max_count` days, or if they are not ISO dates,
    as can happen when the user supplies the column `date`.
    """
    try:
        first_date, last_date = date.fromisoformat(dates[0]), date.fromisoformat(dates[-1])
    except IndexError, ValueError:
        return dates
    day_count = (last_date - first_date).days + 1
    if day_count > max_count:
        return dates
    return [str(first_date + timedelta(day_index)) for day_index in range(day_count)]


def _compute_series_rows(analysis: RateAnalysis, *extra_columns: str) -> list[tuple[str, RateRow]]:
    """Return each row of the rate table with the name of its series."""
    series_columns = ["label", "model"] if len(analysis.efforts) > 1 else ["label"]
    rows = compute_rate_table(analysis.rate_data, [*series_columns, *extra_columns])
    return [(", ".join(str(row[column]) for column in series_columns), row) for row in rows]
