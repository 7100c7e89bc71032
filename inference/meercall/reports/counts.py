"""The plot of calls per class and hour that `detect --counts` writes."""

from meercall.reports.charts import ChartBar, compute_axis_limit
from meercall.reports.rendering import render_template
from meercall.results.counts import HourlyCounts


def render_counts_plot(counts: HourlyCounts) -> bytes:
    """Return an SVG with a bar chart of each class's call rate by hour, all on one scale."""
    bars_by_class = {
        label: [ChartBar(str(hour), rate) for hour, rate in enumerate(rates)]
        for label, rates in counts.compute_rates().items()
    }
    return render_template(
        "counts.svg",
        bars_by_class=bars_by_class,
        hour_count=counts.hour_count,
        axis_limit=compute_axis_limit([bar for bars in bars_by_class.values() for bar in bars]),
    )
