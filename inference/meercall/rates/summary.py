"""The pipeline of `summarise`: read results, effort and corrections, and count the calls."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from meercall.annotations.corrections_table import CorrectionsTable, get_default_corrections_path
from meercall.annotations.formats.corrections import get_extra_cells
from meercall.audio.files import check_paths_exist, normalise_file_name
from meercall.errors import MeercallError, format_truncated_list
from meercall.rates.corrections import ScopedCorrection
from meercall.rates.counting import CallCounter, CallCounts
from meercall.rates.detections import read_column_names
from meercall.rates.effort_bins import parse_timezone, split_into_bins
from meercall.rates.notes import describe_counts, describe_recordings
from meercall.rates.recordings import (
    AnalysedRecording,
    add_metadata_columns,
    add_path_columns,
    deduplicate_recordings,
    iterate_recordings,
    make_path_key,
)
from meercall.rates.tables import CLOCK_COLUMNS, RateData
from meercall.results.effort import DetectionEffort, read_effort
from meercall.storage.table_reader import normalise_column_name

BUILT_IN_RECORDING_COLUMNS = ("recording", "file", "folder", "model")


@dataclass(frozen=True)
class RateOptions:
    """The options of `summarise`.

    Attributes:
        results_paths: The tables that `detect` wrote.
        group_by: The values of `--by`, each a comma-separated list of column names.
        path_pattern: The value of `--path`.
        metadata_path: The table of `--recordings`.
        timezone: The value of `--timezone`.
        corrections_paths: Corrections to apply in addition to those beside the results.
    """

    results_paths: Sequence[Path]
    group_by: Sequence[str] = ("label",)
    path_pattern: str | None = None
    metadata_path: Path | None = None
    timezone: str | None = None
    corrections_paths: Sequence[Path] = ()

    @property
    def group_columns(self) -> list[str]:
        """The distinct, normalised column names in `group_by`."""
        names = (normalise_column_name(name) for text in self.group_by for name in text.split(","))
        return list(dict.fromkeys(filter(None, names)))


@dataclass(frozen=True)
class RateAnalysis:
    """The result of `build_rate_analysis`.

    Attributes:
        options: The options that it was built with.
        rate_data: The effort and the call counts.
        efforts: One effort file for each model, for the model's metadata.
        notes: Messages for the user on what was counted and skipped.
        modified_tables: The results tables whose number of detections is not what `detect` wrote.
        unreadable_recording_count: The number of recordings that could not be read completely.
    """

    options: RateOptions
    rate_data: RateData
    efforts: list[DetectionEffort]
    notes: list[str]
    modified_tables: list[Path]
    unreadable_recording_count: int


def build_rate_analysis(options: RateOptions) -> RateAnalysis:
    """Count the calls of the results tables in bins of analysed audio, with corrections applied.

    Raises:
        MeercallError: An option or an input file is invalid, there is no analysed audio, or the
            tables come from different models and `model` is not a group column.
    """
    check_paths_exist(map(str, [*options.results_paths, *options.corrections_paths]))
    zone, group_columns = parse_timezone(options.timezone), options.group_columns
    results_paths = list({path.resolve(): path for path in options.results_paths}.values())
    results_columns = [name for path in results_paths for name in read_column_names(str(path))]
    effort_by_table = {path: read_effort(path) for path in results_paths}
    effort_by_model = {effort.model.name: effort for effort in effort_by_table.values()}
    if len(effort_by_model) > 1 and "model" not in group_columns:
        raise MeercallError(
            "these results come from different models or thresholds "
            f"({format_truncated_list([*effort_by_model])}), so their counts cannot be added "
            "together. Add 'model' to --by, or run detect again with one model and threshold"
        )

    all_recordings = deduplicate_recordings(
        recording
        for path, effort in effort_by_table.items()
        for recording in iterate_recordings(path, effort)
    )
    recordings = [recording for recording in all_recordings if recording.analysed_seconds]
    unanalysed = [recording for recording in all_recordings if not recording.analysed_seconds]
    if not recordings:
        raise MeercallError(
            f"{format_truncated_list(list(map(str, results_paths)))}: there is no analysed audio, "
            "because detect could not read any recording"
        )
    recording_columns = _add_recording_columns(recordings, options)

    scope_by_corrections_path: dict[Path, Path | None] = {
        get_default_corrections_path(path).resolve(): path for path in results_paths
    }
    scope_by_corrections_path |= dict.fromkeys(path.resolve() for path in options.corrections_paths)
    classes = sorted({name for effort in effort_by_table.values() for name in effort.model.classes})
    corrections = list(_read_corrections(scope_by_corrections_path, classes))
    results_columns += [name for row, _ in corrections for name in get_extra_cells(row.columns)]
    call_columns = _select_call_columns(group_columns, recording_columns, results_columns)

    bins = split_into_bins(recordings, zone)
    counter = CallCounter(recordings, bins, call_columns, corrections)
    for path in results_paths:
        counter.count_table(path, unanalysed)
    rate_data = RateData(recordings, bins, counter.finalise_counts(), classes, call_columns)

    modified_tables = _find_modified_tables(effort_by_table, rate_data.counts)
    notes = [
        *describe_counts(rate_data, modified_tables),
        *describe_recordings(rate_data, all_recordings, options.timezone),
        *(f"read corrections from {path}" for path in scope_by_corrections_path if path.exists()),
    ]
    return RateAnalysis(
        options=options,
        rate_data=rate_data,
        efforts=list(effort_by_model.values()),
        notes=notes,
        modified_tables=list(modified_tables),
        unreadable_recording_count=sum(
            bool(recording.effort.error_message) for recording in all_recordings
        ),
    )


def _add_recording_columns(
    recordings: Sequence[AnalysedRecording], options: RateOptions
) -> list[str]:
    """Set the built-in columns and those of `--path` and `--recordings`. Return their names."""
    directories = {posixpath.dirname(recording.path).lstrip("/") for recording in recordings}
    common_directory = posixpath.commonpath(directories)
    for recording in recordings:
        path = recording.path.lstrip("/").removeprefix(common_directory).lstrip("/")
        values = path, path, posixpath.dirname(path), recording.model_name
        recording.columns = dict(zip(BUILT_IN_RECORDING_COLUMNS, values, strict=True))
    column_names = []
    if options.path_pattern:
        column_names += add_path_columns(recordings, options.path_pattern)
    if options.metadata_path:
        column_names += add_metadata_columns(recordings, str(options.metadata_path))
    return [name for name in (*column_names, *BUILT_IN_RECORDING_COLUMNS) if name != "label"]


def _read_corrections(
    scope_by_corrections_path: Mapping[Path, Path | None], classes: Sequence[str]
) -> Iterator[ScopedCorrection]:
    """Yield the corrections in each file, with normalised paths and labels.

    A label that differs only in case or Unicode form from a class, or from an earlier label, takes
    that spelling.

    Args:
        scope_by_corrections_path: The results table that each file applies to, or None for all.
        classes: The classes of the models.
    """
    canonical_labels = {normalise_file_name(name): name for name in classes}
    canonical_labels |= {name: name for name in classes}
    for corrections_path, results_path in scope_by_corrections_path.items():
        for row in CorrectionsTable(corrections_path).read_rows():
            label = canonical_labels.get(row.label) or canonical_labels.setdefault(
                normalise_file_name(row.label), row.label
            )
            annotation = replace(row, file=make_path_key("", row.file), label=label)
            yield ScopedCorrection(annotation, results_path)


def _select_call_columns(
    group_columns: Sequence[str], recording_columns: Sequence[str], results_columns: Sequence[str]
) -> list[str]:
    """Return the group columns, other than `label`, that are read from each detection's row.

    Raises:
        MeercallError: A group column does not exist.
    """
    standard_columns = ["label", *recording_columns, *CLOCK_COLUMNS]
    available_columns = list(dict.fromkeys([*standard_columns, *filter(None, results_columns)]))
    if unknown_columns := [name for name in group_columns if name not in available_columns]:
        raise MeercallError(
            f"--by: there is no column '{unknown_columns[0]}'. The columns are: "
            f"{', '.join(available_columns)}. Add more with --path or --recordings"
        )
    return [name for name in group_columns if name not in standard_columns]


def _find_modified_tables(
    effort_by_table: Mapping[Path, DetectionEffort], counts: CallCounts
) -> dict[Path, int]:
    """Return the number of detections that `detect` wrote, for each table that now has another."""
    original_counts = {
        path: sum(recording.row_count for recording in effort.recordings)
        for path, effort in effort_by_table.items()
    }
    return {
        path: count for path, count in original_counts.items() if count != counts.row_counts[path]
    }
