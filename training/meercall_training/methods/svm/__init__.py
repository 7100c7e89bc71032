"""The paper's classifier: standardisation, then an SVM with a cross-validated grid search."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from meercall.audio.samples import FloatArray
from meercall_training.configs.classifiers import SvmConfig
from meercall_training.data.folds import assign_folds, get_fold_splits
from meercall_training.methods.interface import EstimatorOutput, TrainingExamples
from meercall_training.methods.svm.estimator import GridSearchSvm
from meercall_training.settings import FitSettings


@dataclass(frozen=True)
class SvmModel:
    """A fitted pipeline of `StandardScaler` and `GridSearchSvm`, as a `FittedEstimator`."""

    pipeline: Pipeline

    def predict(self, inputs: FloatArray) -> EstimatorOutput:
        return EstimatorOutput(logits=self.pipeline.transform(inputs), embeddings=inputs)

    def export_graphs(self) -> list[onnx.ModelProto]:
        from meercall_training.methods.svm.graph import export_svm_graph

        return [export_svm_graph(self.pipeline)]

    def get_details(self) -> dict[str, Any]:
        """Return the selected hyperparameters, and the cross-validated UAR of each grid point."""
        svm = self.pipeline[-1]
        grid = [
            {**hyperparameters._asdict(), "uar": uar}
            for hyperparameters, uar in svm.grid_scores_.items()
        ]
        return {"choice": svm.hyperparameters_._asdict(), "grid": grid}


def fit_svm(examples: TrainingExamples, fit_settings: FitSettings, config: SvmConfig) -> SvmModel:
    """Fit the scaler and the SVM, selecting hyperparameters by inner cross-validation."""
    seed = fit_settings.seed
    examples = examples.select_rows(subsample_rows(examples.labels, config.max_training_rows, seed))
    folds = assign_folds(examples.labels, examples.groups, config.inner_fold_count, seed)
    pipeline = Pipeline([("scaler", StandardScaler()), ("svm", GridSearchSvm(config))])
    return SvmModel(
        pipeline.fit(examples.inputs, examples.labels, svm__inner_splits=get_fold_splits(folds))
    )


def compute_class_limit(labels: np.ndarray, max_rows: int | None) -> int | None:
    """Return the limit per class that keeps the total within `max_rows`; None if all rows fit."""
    if max_rows is None or len(labels) <= max_rows:
        return None
    total_by_limit = np.minimum(np.bincount(labels), np.arange(max_rows + 1)[:, None]).sum(axis=1)
    return int(np.flatnonzero(total_by_limit <= max_rows)[-1])


def subsample_rows(labels: np.ndarray, max_rows: int | None, seed: int) -> np.ndarray:
    """Return at most `max_rows` sorted row indices, by undersampling the largest classes."""
    class_limit, rng = compute_class_limit(labels, max_rows), np.random.default_rng(seed)
    rows_by_class = [
        rng.permutation(np.flatnonzero(labels == label))[:class_limit]
        for label in np.unique(labels)
    ]
    return np.sort(np.concatenate(rows_by_class))
