"""The options of a study, and the settings of a single fit."""

from dataclasses import dataclass, field
from pathlib import Path

from meercall.annotations.options import ReadOptions

# The sample rate in Hz and the minimum clip duration of the paper's recipe.
PAPER_SAMPLE_RATE = 16_000
PAPER_MIN_SECONDS = 0.1


@dataclass(frozen=True)
class StudySettings:
    """The options of `meercall train`.

    Attributes:
        data_paths: The labelled data. If empty, the study uses generated demo calls.
        feature_set_names: The methods to compare. If empty, the default methods are compared.
        protocol: The cross-validation protocol, "grouped" or "paper".
        group_column: The column whose groups are never split between folds. None chooses one.
        fold_count: The maximum number of cross-validation folds.
        test_path: A fixed test set. If given, the leaderboard's metrics are computed on it.
        is_detector_enabled: Whether to train the detector network, if the labels allow it.
        attribute_columns: Further columns to predict for each call, such as `focal`.
        sample_rate: The study's sample rate in Hz. None derives it from the calls' frequencies.
        seed: The seed of the folds and of the models.
        training_effort: The factor on the number of training steps (`--effort`).
        device: The torch device: "auto", "cpu" or "cuda".
        read_options: How the annotations are read.
        models_directory: The output directory for the bundles and the report.
        store_directory: The directory of the local MLflow store.
        name: The name of the MLflow experiment and of the registered model.
        worker_count: The number of worker processes. None derives it from the cores and memory.
        cluster_address: The address of a Dask scheduler to use instead of local workers.
    """

    data_paths: tuple[str, ...] = ()
    feature_set_names: tuple[str, ...] = ()
    protocol: str = "grouped"
    group_column: str | None = None
    fold_count: int = 5
    test_path: str | None = None
    is_detector_enabled: bool = True
    attribute_columns: tuple[str, ...] = ()
    sample_rate: int | None = None
    seed: int = 0
    training_effort: float = 1.0
    device: str = "auto"
    read_options: ReadOptions = field(default_factory=ReadOptions)
    models_directory: Path = Path("models")
    store_directory: Path = Path("mlruns")
    name: str = "meercall"
    worker_count: int | None = None
    cluster_address: str | None = None


@dataclass(frozen=True)
class FitSettings:
    """The settings that every model receives for a fit.

    Attributes:
        sample_rate: The sample rate of the model's input, in Hz.
        band_hz: The (low, high) band to analyse, which contains the training calls with a margin.
    """

    seed: int
    device: str
    training_effort: float
    sample_rate: int
    band_hz: tuple[float, float]
