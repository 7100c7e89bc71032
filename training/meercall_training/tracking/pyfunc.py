"""The MLflow pyfunc wrapper of a bundle.

MLflow stores a copy of this file with each model version, and runs that copy. So this file may use
only meercall's public names.
"""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel

import meercall

SPAN_COLUMNS = ["file", "channel", "start_s", "end_s"]
RESULT_COLUMNS = [*SPAN_COLUMNS, "label", "confidence", "status", "detail", "model"]


class BundleModel(PythonModel):
    """An MLflow model that scores clips with the bundle in its artifacts."""

    _skip_type_hint_validation = True  # otherwise MLflow validates the input against the type hints

    def load_context(self, context: Any) -> None:
        self.model = meercall.load(context.artifacts["bundle"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """Return a row for each clip, with the columns of `meercall score`.

        Args:
            context: Unused.
            model_input: A data frame with the column `file` and optionally `channel`, a list of
                paths, or waveforms at the bundle's sample rate.
            params: Unused.
        """
        if isinstance(model_input, dict):  # MLflow's server passes {"inputs": {...}} as a dict
            model_input = pd.DataFrame(
                {name: np.atleast_1d(values) for name, values in model_input.items()}
            )
        rows = [
            vars(result)
            | result.attributes
            | {f"p_{name}": value for name, value in result.probabilities.items()}
            for result in self._score_input(model_input)
        ]
        probability_columns = [f"p_{name}" for name in self.model.classes]
        columns = [*RESULT_COLUMNS, *probability_columns, "time", *self.model.attribute_columns]
        frame = pd.DataFrame(rows, columns=columns)
        # Missing values become None, since JSON has no NaN.
        nullable_columns = frame.columns[frame.isna().any()]
        return frame.astype(dict.fromkeys(nullable_columns, object)).where(frame.notna(), None)

    def _score_input(self, sources: Any) -> list[meercall.Result]:
        sample_rate = self.model.bundle.manifest.preprocessing.sample_rate
        if isinstance(sources, np.ndarray):
            is_waveform = sources.dtype.kind in "fi"
            sources = list(np.atleast_2d(sources)) if is_waveform else sources.tolist()
        if not isinstance(sources, pd.DataFrame):
            return self.model.score(sources, sample_rate)
        if "start_s" in sources:
            raise meercall.MeercallError(
                "the input column 'start_s' is not supported. To score segments, save them as a "
                "table, and give the path of that table"
            )
        channels = sources["channel"].fillna(0) if "channel" in sources else [0] * len(sources)
        rows = zip(sources["file"], channels, strict=True)
        # Consecutive rows with the same channel are scored in one batch.
        return [
            result
            for channel, batch in itertools.groupby(rows, lambda row: int(row[1]))
            for result in self.model.score([file for file, _ in batch], channel=channel or None)
        ]


set_model(BundleModel())
