"""The plots of a study. Each function returns the content of a PNG file."""

import io
import warnings
from collections.abc import Sequence
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from sklearn.metrics import confusion_matrix

from meercall_training.data.context import StudyContext
from meercall_training.methods.feature_sets import split_layer_selector
from meercall_training.validation.calibration import compute_reliability_bins
from meercall_training.validation.leaderboard import LeaderboardRow

PRIMARY_COLOUR = "#a4531a"
SECONDARY_COLOUR = "#9a9a9a"
GRID_COLOUR = "#eee"
MAX_LABEL_LENGTH = 18
MAX_TITLE_NAME_LENGTH = 48
# The candidate positions of a point's label, as offsets in typographic points.
LABEL_POSITIONS = [
    {"position": (x, y), "horizontalalignment": "left" if x > 0 else "right"}
    for y in (5, -11)
    for x in (4, -4)
]
FIRST_UNSUPPORTED_CHARACTER = "\u0530"  # the font covers Latin, Greek and Cyrillic


def render_run_plots(context: StudyContext, row: LeaderboardRow) -> dict[str, bytes]:
    """Return the plots to log with a row's MLflow run, by file name."""
    images = {"confusion.png": plot_confusion_matrix(context, row)}
    if "frequency_response" in row.details:
        images["frequency-response.png"] = plot_frequency_response(context, row)
    return images


def plot_leaderboard(context: StudyContext, rows: Sequence[LeaderboardRow]) -> bytes:
    """Plot each row's UAR with its confidence interval, and the chance level."""
    uars, lows, highs = (
        np.array([row.metrics[key] for row in rows]) for key in ("uar", "uar_low", "uar_high")
    )
    axes = _create_axes(context, "UAR and its 95% confidence interval", 6, 1.6 + 0.3 * len(rows))
    axes.errorbar(
        uars,
        range(len(rows)),
        xerr=[uars - lows, highs - uars],
        fmt="o",
        color=PRIMARY_COLOUR,
        ecolor=SECONDARY_COLOUR,
        clip_on=False,
    )
    axes.axvline(1 / len(context.corpus.classes), linestyle="--", color=SECONDARY_COLOUR, zorder=1)
    axes.set_yticks(range(len(rows)), _format_labels([row.name for row in rows], 30))
    axes.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5), xlabel="UAR (dashed line: chance)")
    axes.grid(axis="x", color=GRID_COLOUR)
    return _encode_png(axes)


def plot_uar_by_time(context: StudyContext, rows: Sequence[LeaderboardRow]) -> bytes:
    """Plot each row's UAR against its time to score one clip."""
    axes = _create_axes(context, "UAR and scoring time", 6, 3.6)
    # Only a speech model's best layer is labelled, since the labels of all layers would overlap.
    ascending_rows = sorted(rows, key=lambda row: row.metrics.get("uar", -1))
    best_name_by_model = {split_layer_selector(row.name)[0]: row.name for row in ascending_rows}
    for row, label in zip(rows, _format_labels([row.name for row in rows], 24), strict=True):
        if milliseconds := row.metrics.get("ms_per_clip"):
            point = milliseconds, row.metrics["uar"]
            colour = SECONDARY_COLOUR if row.required_extra else PRIMARY_COLOUR
            axes.plot(*point, "o", color=colour, clip_on=False)
            if row.name in best_name_by_model.values():
                axes.annotate(label, point, (0, 0), textcoords="offset points", fontsize=8)
    x_label = "milliseconds to score one clip, on one processor core"
    if any(row.required_extra for row in rows):
        x_label += "\n(grey: needs an extra installation)"
    axes.set(xscale="log", xlabel=x_label, ylabel="UAR")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.margins(0.15)
    axes.set_ylim(max(0, ascending_rows[0].metrics["uar"] - 0.1), 1)
    with warnings.catch_warnings(action="ignore"):  # about glyphs that the font lacks
        _position_labels(axes)
    return _encode_png(axes)


def plot_confusion_matrix(context: StudyContext, row: LeaderboardRow) -> bytes:
    """Plot a confusion matrix, with colours normalised by the labelled class.

    If a class name is too long or not in the font, all classes get their numbers from the report.
    """
    labels = [call.label for call in context.evaluation_calls]
    class_names = sorted({*context.corpus.classes, *labels})
    class_count = len(class_names)
    counts = confusion_matrix(labels, row.get_predicted_labels(context), labels=class_names)
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side_inches = float(np.clip(1.8 + 0.3 * class_count, 4.2, 14))
    title = row.name[-MAX_TITLE_NAME_LENGTH:]
    axes = _create_axes(context, title, side_inches + 0.8, side_inches + 0.3)
    image = axes.imshow(fractions, cmap="Oranges", vmin=0, vmax=1)
    cast(Figure, axes.figure).colorbar(image, shrink=0.6, label="fraction of the row's calls")
    are_names_legible = all(
        len(name) <= MAX_LABEL_LENGTH and max(name) < FIRST_UNSUPPORTED_CHARACTER
        for name in class_names
    )
    class_numbers = [str(number) for number in range(1, class_count + 1)]
    tick_labels = _format_labels(class_names) if are_names_legible else class_numbers
    font_size = min(10, 600 / class_count)
    rotation = 90 if are_names_legible or font_size < 10 else 0
    axes.set_xticks(range(class_count), tick_labels, rotation=rotation, size=font_size)
    axes.set_yticks(range(class_count), tick_labels, size=font_size)
    axes.set(xlabel="predicted class", ylabel="your label")
    for i, j in np.argwhere(counts).tolist():
        colour = "white" if fractions[i, j] > 0.6 else "black"
        axes.text(j, i, counts[i, j], ha="center", va="center", size=0.8 * font_size, color=colour)
    return _encode_png(axes)


def plot_frequency_response(context: StudyContext, row: LeaderboardRow) -> bytes:
    """Plot the cumulative frequency response of the CNN's first layer."""
    response = row.details["frequency_response"]
    frequencies_khz = np.linspace(0, context.sample_rate / 2000, len(response))
    axes = _create_axes(context, "Frequency response of the first layer of cnn", 6, 3.4)
    axes.plot(frequencies_khz, response, color=PRIMARY_COLOUR)
    axes.set(xlabel="frequency (kHz)", ylabel="summed filter magnitude (log)")
    return _encode_png(axes)


def plot_reliability(context: StudyContext, row: LeaderboardRow) -> bytes:
    """Plot a reliability diagram. The area of a point shows its fraction of the calls."""
    bins = compute_reliability_bins(row.probabilities, context.evaluation_labels)
    call_fractions, confidence, accuracy = bins.T
    axes = _create_axes(context, "Accuracy at each level of confidence", 5, 4)
    axes.plot([0, 1], [0, 1], "--", color=SECONDARY_COLOUR)
    areas = 8 + 500 * call_fractions
    axes.scatter(confidence, accuracy, areas, PRIMARY_COLOUR, alpha=0.8, clip_on=False)
    axes.set(xlabel="confidence", ylabel="accuracy", xlim=(0, 1), ylim=(0, 1))
    return _encode_png(axes)


def plot_accuracy_by_coverage(context: StudyContext, row: LeaderboardRow) -> bytes:
    """Plot selective accuracy against coverage, accepting the most confident calls first."""
    order = np.argsort(-row.probabilities.max(axis=1), kind="stable")
    is_correct = (row.probabilities.argmax(axis=1) == context.evaluation_labels)[order]
    accepted_counts = np.arange(1, len(is_correct) + 1)
    coverage, accuracy = accepted_counts / len(is_correct), np.cumsum(is_correct) / accepted_counts
    axes = _create_axes(context, "Accuracy of the most confident predictions", 5, 4)
    axes.plot(coverage, accuracy, color=PRIMARY_COLOUR, clip_on=False)
    axes.set(xlabel="fraction of calls kept, most confident first", ylabel="accuracy", xlim=(0, 1))
    axes.set_ylim(np.clip(axes.get_ylim()[0], 0, 0.9), 1)
    axes.grid(color=GRID_COLOUR)
    return _encode_png(axes)


def _create_axes(
    context: StudyContext, title: str, width_inches: float, height_inches: float
) -> Axes:
    """Create a figure whose title names the data and the protocol, and return its axes."""
    figure = Figure((width_inches, height_inches), layout="constrained")
    subtitle = f"{context.data_name[-MAX_TITLE_NAME_LENGTH:]}, {context.protocol} protocol"
    figure.suptitle(_escape_mathtext(f"{title}\n{subtitle}"), size=10)
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _encode_png(axes: Axes) -> bytes:
    with warnings.catch_warnings(action="ignore"):  # about glyphs that the font lacks
        cast(Figure, axes.figure).savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return buffer.getvalue()


def _escape_mathtext(text: str) -> str:
    return text.replace("$", r"\$")


def _format_labels(names: Sequence[str], max_length: int = MAX_LABEL_LENGTH) -> list[str]:
    """Truncate and escape the user's names for use as plot labels."""
    return [
        _escape_mathtext(name if len(name) <= max_length else name[: max_length - 1] + "…")
        for name in names
    ]


def _position_labels(axes: Axes) -> None:
    """Greedily move each label to the position that overlaps the fewest points and labels."""
    cast(Figure, axes.figure).draw_without_rendering()
    occupied_boxes = [point.get_window_extent() for point in axes.lines]
    for label in axes.texts:
        candidate_boxes = []
        for position in LABEL_POSITIONS:
            label.update(position)
            candidate_boxes.append(label.get_window_extent())
        best_index = np.argmin([box.count_overlaps(occupied_boxes) for box in candidate_boxes])
        label.update(LABEL_POSITIONS[best_index])
        occupied_boxes.append(candidate_boxes[best_index])
