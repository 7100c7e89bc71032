"""The Jinja environment of the reports, and the functions that format numbers in them."""

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from meercall.reports.charts import compute_axis_limit, compute_label_step


def render_template(template_name: str, **variables: object) -> bytes:
    """Render a template as UTF-8, with every variable escaped for HTML and SVG."""
    environment = Environment(
        loader=PackageLoader("meercall.reports"), autoescape=True, undefined=StrictUndefined
    )
    environment.globals |= {
        "compute_axis_limit": compute_axis_limit,
        "compute_label_step": compute_label_step,
    }
    environment.filters |= {
        "format_count": format_count,
        "format_duration": format_duration,
        "format_number": format_number,
        "format_proportion": format_proportion,
    }
    # A file name that is not valid Unicode contains surrogates, which UTF-8 cannot encode.
    text = environment.get_template(template_name).render(variables)
    return text.encode(errors="backslashreplace")


def format_number(value: float) -> str:
    """Format `value` with no exponent: as an integer from 100, else to 3 significant digits."""
    if value >= 100:
        return f"{value:.0f}"
    return np.format_float_positional(float(value), precision=3, fractional=False, trim="-")


def format_proportion(value: float) -> str:
    """Format a metric from 0 to 1 with the 3 decimal places that the commands print."""
    return f"{value:.3f}"


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or the regular plural of `noun`, as in "2 classes"."""
    plural_suffix = "es" if noun.endswith("s") else "s"
    return f"{count} {noun}{'' if count == 1 else plural_suffix}"


def format_duration(seconds: float) -> str:
    """Format a duration in the largest of hours, minutes and seconds that gives at least 2."""
    for unit, unit_seconds in (("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{format_number(seconds / unit_seconds)} {unit}"
    return f"{format_number(seconds)} seconds"
