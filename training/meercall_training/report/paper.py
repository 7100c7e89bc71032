"""Tables 5 and 6 of the paper, computed from a study's leaderboard."""

from collections.abc import Sequence

from meercall_training.data.context import StudyContext
from meercall_training.methods.feature_sets import (
    LAYER_SELECTORS,
    SPEECH_MODELS,
    split_layer_selector,
)
from meercall_training.validation.leaderboard import LeaderboardRow

SET_B_CALL_COUNT = 6_428
SET_B_CLASSES = {"agg", "al", "cc", "ld", "mo", "sn", "soc"}
# Table 6 of Ben Mahmoud, Sarkar, Manser and Magimai.-Doss (2024), arXiv:2408.15296.
PUBLISHED_SET_B_UARS = {
    "egemaps": 0.66,
    "compare": 0.75,
    "catch22": 0.56,
    "wav2vec2": 0.79,
    "wavlm": 0.82,
    "hubert": 0.79,
    "wav2vec2-960h": None,
    "cnn": 0.84,
}

type PaperTable = list[list[object]]  # the first row is the header


def is_set_b(context: StudyContext) -> bool:
    """Return whether the labels have Set B's format, file names and classes.

    The audio itself cannot be checked.
    """
    corpus = context.corpus
    return (
        corpus.dataset.formats == ["set-b"]
        and all("___" in call.file for call in corpus.calls)
        and set(corpus.classes) <= SET_B_CLASSES
    )


def build_table_5(rows: Sequence[LeaderboardRow]) -> PaperTable:
    """Tabulate the UAR of each speech model by layer."""
    cells = {split_layer_selector(row.name): _format_uar(row) for row in rows}
    body = [
        [layer, *(cells.get((model, layer), "not run") for model in SPEECH_MODELS)]
        for layer in LAYER_SELECTORS
    ]
    return [["layer", *SPEECH_MODELS], *body]


def build_table_6(rows: Sequence[LeaderboardRow], *, has_published_column: bool) -> PaperTable:
    """Tabulate the UAR of each feature set. As in the paper, a speech model has its best layer."""
    table: PaperTable = [["features", "best row", "UAR here", "published on Set B"]]
    for model, published_uar in PUBLISHED_SET_B_UARS.items():
        model_rows = [row for row in rows if split_layer_selector(row.name)[0] == model]
        best_row = max(model_rows, key=lambda row: row.metrics.get("uar", -1), default=None)
        best_name = best_row.name if best_row and best_row.metrics else ""
        uar_text = _format_uar(best_row) if best_row else "not run"
        table.append([model, best_name, uar_text, published_uar or ""])
    return table if has_published_column else [cells[:-1] for cells in table]


def _format_uar(row: LeaderboardRow) -> object:
    """Return the row's UAR as text, or its status if it has none."""
    return f"{row.metrics['uar']:.3f}" if "uar" in row.metrics else row.status
