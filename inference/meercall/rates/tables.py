"""Tables of call rates, grouped by any choice of columns."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

import numpy as np

from meercall.rates.counting import CallCounts, GroupKey, check_row_count
from meercall.rates.effort_bins import SECONDS_PER_DAY, SECONDS_PER_HOUR, EffortBins
from meercall.rates.recordings import AnalysedRecording
from meercall.rates.uncertainty import (
    JackknifePartition,
    compute_agresti_coull_interval,
    compute_rate_interval,
)

CLOCK_COLUMNS = ("date", "clock_hour")
RATE_COLUMNS = ("calls", "seconds", "per_hour", "per_hour_low", "per_hour_high")
ADJUSTED_RATE_COLUMNS = tuple(
    f"{name}{suffix}"
    for name in ("precision", "adjusted_per_hour")
    for suffix in ("", "_low", "_high")
)
INDIVIDUAL_COLUMNS = ("individual", "animal")
# The number of individuals, directories or other units that a row needs for a jackknife over them.
MIN_INDIVIDUAL_COUNT, MIN_DIRECTORY_COUNT, MIN_UNIT_COUNT = 2, 3, 4
BOUT_WINDOW_SECONDS = 900  # long enough to contain most bouts entirely

type RateRow = dict[str, str | int | float | None]


@dataclass(frozen=True)
class RateData:
    """The effort and the call counts from which rate tables are computed.

    Attributes:
        recordings: The distinct recordings that have analysed audio.
        bins: The analysed audio of `recordings`.
        counts: The calls in each of `bins`.
        classes: The call classes of the models.
        call_columns: The column names of each `GroupKey.column_values`.
    """

    recordings: Sequence[AnalysedRecording]
    bins: EffortBins
    counts: CallCounts
    classes: Sequence[str]
    call_columns: Sequence[str]

    @cached_property
    def individual_column(self) -> str | None:
        """The column that identifies the animal of each recording, if there is one."""
        return next(
            (name for name in INDIVIDUAL_COLUMNS if name in self.recordings[0].columns), None
        )

    @cached_property
    def precision_estimates(self) -> dict[tuple[str, str], np.ndarray]:
        """The precision and its two bounds, for each (model, label) with a reviewed sample."""
        return {
            class_key: compute_agresti_coull_interval(*np.array(sample, float).T)
            for class_key, sample in self.counts.sampled_detections.items()
        }

    def factorise_column(self, column: str) -> tuple[Sequence[str | int], np.ndarray]:
        """Return the sorted distinct values of `column`, and each bin's index into them.

        `column` is a column of the recordings, or one of `CLOCK_COLUMNS`. An unknown clock time
        has the value "".
        """
        if column in self.recordings[0].columns:
            recording_values = [recording.columns[column] for recording in self.recordings]
            values, codes = np.unique(np.array(recording_values, object), return_inverse=True)
            return values.tolist(), codes[self.bins.recording_indices]
        timestamps = self.bins.local_timestamps
        if column == "date":
            days, codes = np.unique(timestamps // SECONDS_PER_DAY, return_inverse=True)
            return [
                "" if math.isnan(day) else str(date(1970, 1, 1) + timedelta(day))
                for day in days.tolist()
            ], codes
        hours, codes = np.unique(
            timestamps % SECONDS_PER_DAY // SECONDS_PER_HOUR, return_inverse=True
        )
        return ["" if math.isnan(hour) else int(hour) for hour in hours.tolist()], codes


def list_rate_columns(rate_data: RateData, group_columns: Sequence[str]) -> list[str]:
    """Return the column names of `compute_rate_table`, in order."""
    adjusted_columns = ADJUSTED_RATE_COLUMNS if rate_data.precision_estimates else ()
    return [*group_columns, *RATE_COLUMNS, *adjusted_columns]


def compute_rate_table(rate_data: RateData, group_columns: Sequence[str]) -> list[RateRow]:
    """Compute the call rate and its confidence interval for each group.

    Columns that describe calls, such as `label`, define the series. The other columns divide the
    effort. Every series has a row for every division of the effort, so zero counts are included.

    Returns:
        The rows, sorted by `group_columns`, with empty values last.

    Raises:
        MeercallError: The table would have over `limits.MAX_SUMMARY_ROW_COUNT` rows.
    """
    series_columns = [
        name for name in group_columns if name == "label" or name in rate_data.call_columns
    ]
    effort_columns = [name for name in group_columns if name not in series_columns]
    estimator = _RateEstimator(rate_data, effort_columns)
    groups_by_series = _group_by_series(rate_data, series_columns, len(estimator.row_keys))
    rows: list[RateRow] = []
    for series_values, groups in groups_by_series.items():
        # `fromkeys` puts the keys of each row in the order of `group_columns`.
        series_key = dict.fromkeys(group_columns) | dict(
            zip(series_columns, series_values, strict=True)
        )
        estimates = estimator.estimate_rates(groups)
        rows += [
            {**series_key, **row_key, **estimate}
            for row_key, estimate in zip(estimator.row_keys, estimates, strict=True)
        ]
    return sorted(rows, key=lambda row: [(row[name] == "", row[name]) for name in group_columns])


def _group_by_series(
    rate_data: RateData, series_columns: Sequence[str], rows_per_series: int
) -> Mapping[tuple[str, ...], list[GroupKey]]:
    """Return the call groups for every combination of the values of `series_columns`."""
    groups_by_series = defaultdict(list)
    for group in rate_data.counts.bin_counts_by_group:
        cells = dict(
            zip(rate_data.call_columns, group.column_values, strict=True), label=group.label
        )
        groups_by_series[tuple(cells[name] for name in series_columns)].append(group)
    value_sets = []
    for index, name in enumerate(series_columns):
        observed_values = {series_values[index] for series_values in groups_by_series}
        model_classes = set(rate_data.classes if name == "label" else ())
        value_sets.append((observed_values | model_classes) or {""})
    check_row_count(rows_per_series * math.prod(map(len, value_sets)))
    return {values: groups_by_series[values] for values in itertools.product(*value_sets)}


class _RateEstimator:
    """Divides the effort bins into rows, and estimates the rate of a series in each row.

    Attributes:
        row_keys: The values of the effort columns, which describe recordings and times, by row.
    """

    def __init__(self, rate_data: RateData, effort_columns: Sequence[str]) -> None:
        bins = rate_data.bins
        bin_count = len(bins.recording_indices)
        factorised_columns = {name: rate_data.factorise_column(name) for name in effort_columns}
        bin_row_indices = np.zeros(bin_count, int)
        for values, codes in factorised_columns.values():
            combined_codes = bin_row_indices * len(values) + codes
            bin_row_indices = np.unique(combined_codes, return_inverse=True)[1]
        first_bin_indices = np.unique(bin_row_indices, return_index=True)[1]
        self.row_keys = [
            {name: values[codes[bin_index]] for name, (values, codes) in factorised_columns.items()}
            for bin_index in first_bin_indices
        ]
        self._rate_data = rate_data
        self._bin_row_indices = bin_row_indices
        self._row_seconds = np.bincount(bin_row_indices, bins.analysed_seconds)
        self._row_models = [
            rate_data.recordings[recording_index].model_name
            for recording_index in bins.recording_indices[first_bin_indices]
        ]

        def create_partition(
            bin_keys: np.ndarray, min_unit_count: int = MIN_UNIT_COUNT
        ) -> JackknifePartition:
            return JackknifePartition.from_keys(
                bin_keys, bin_row_indices, bins.analysed_seconds, min_unit_count
            )

        bout_window_indices = np.cumsum(
            np.diff(bins.start_s // BOUT_WINDOW_SECONDS, prepend=0).astype(bool)
            | np.diff(bins.recording_indices, prepend=0).astype(bool)
        )
        self._window_partitions = [
            create_partition(np.arange(bin_count)),
            create_partition(bout_window_indices),
        ]
        # Without a column for the individual, the directory is the best available proxy.
        individual_column = rate_data.individual_column
        self._individual_partition = create_partition(
            rate_data.factorise_column(individual_column or "folder")[1],
            MIN_INDIVIDUAL_COUNT if individual_column else MIN_DIRECTORY_COUNT,
        )
        self._partitions = [
            *self._window_partitions,
            create_partition(bins.recording_indices),
            create_partition(rate_data.factorise_column("date")[1]),
            self._individual_partition,
        ]

    def estimate_rates(self, groups: Sequence[GroupKey]) -> Iterator[RateRow]:
        """Yield, for each row, the rate columns of the series that consists of `groups`."""
        bin_counts = sum(map(self._count_by_bin, groups), np.zeros(len(self._bin_row_indices)))
        row_counts = np.bincount(self._bin_row_indices, bin_counts)
        row_hours = self._row_seconds / SECONDS_PER_HOUR
        overdispersion_estimates = (
            partition.estimate_overdispersion(bin_counts, self._individual_partition)
            for partition in self._window_partitions
        )
        bounds_per_second = compute_rate_interval(
            bin_counts,
            self._bin_row_indices,
            self._row_seconds,
            self._partitions,
            overdispersion=max(1, *overdispersion_estimates),
        )
        rates = np.array([row_counts / row_hours, *SECONDS_PER_HOUR * bounds_per_second])
        columns = [row_counts.astype(int), self._row_seconds.round(6), *rates.round(4)]
        if self._rate_data.precision_estimates:
            columns += list(self._adjust_for_precision(groups, row_counts, rates).round(4))
        column_names = (*RATE_COLUMNS, *ADJUSTED_RATE_COLUMNS)
        for row_values in zip(*(column.tolist() for column in columns), strict=True):
            yield {
                name: None if math.isnan(value) else value
                for name, value in zip(column_names, row_values, strict=False)
            }

    def _count_by_bin(self, group: GroupKey) -> np.ndarray:
        """Return the number of calls of `group` in every bin."""
        bin_indices, call_counts = np.hstack(self._rate_data.counts.bin_counts_by_group[group])
        return np.bincount(bin_indices, call_counts, len(self._bin_row_indices))

    def _adjust_for_precision(
        self, groups: Sequence[GroupKey], row_counts: np.ndarray, rates: np.ndarray
    ) -> np.ndarray:
        """Subtract the estimated false positives among the unreviewed detections from the rates.

        Args:
            groups: The call groups of one series.
            row_counts: The number of calls of the series in each row.
            rates: The calls per hour, and their lower and upper bounds, with shape (3, row_count).

        Returns:
            The values of `ADJUSTED_RATE_COLUMNS`, with shape (6, row_count). They are NaN where
            they depend on a class with no reviewed sample.
        """
        estimates, counts = self._rate_data.precision_estimates, self._rate_data.counts
        models, unknown_precision = set(self._row_models), np.full(3, np.nan)
        # The first axis holds the value at the estimated precision, and at each of its bounds.
        weighted_precisions, false_positive_counts = np.zeros((2, 3, len(row_counts)))
        for group in groups:
            group_counts = np.bincount(self._bin_row_indices, self._count_by_bin(group))
            precision_by_model = {
                model: estimates.get((model, group.label), unknown_precision) for model in models
            }
            class_precisions = self._expand_to_rows(precision_by_model)
            weighted_precisions += np.where(group_counts > 0, group_counts * class_precisions, 0)
            if not group.is_reviewed:
                false_fractions = self._expand_to_rows(
                    {
                        model: _estimate_false_fraction(counts, (model, group.label), precision)
                        for model, precision in precision_by_model.items()
                    }
                )
                false_positive_counts += np.where(
                    group_counts > 0, group_counts * false_fractions, 0
                )
        if len({group.label for group in groups}) == 1:
            precisions = class_precisions
        else:
            precisions = weighted_precisions / np.where(row_counts > 0, row_counts, np.nan)

        raw_rate, raw_low, raw_high = rates
        factor, factor_low, factor_high = 1 - false_positive_counts / np.maximum(row_counts, 1)
        adjusted_rate = factor * raw_rate
        # The errors of the rate and of the precision are independent, so they add in quadrature.
        lower_margin = np.hypot(factor * (raw_rate - raw_low), (factor - factor_low) * raw_rate)
        upper_margin = np.hypot(factor * (raw_high - raw_rate), (factor_high - factor) * raw_rate)
        adjusted_low = np.maximum(adjusted_rate - lower_margin, 0)
        return np.array([*precisions, adjusted_rate, adjusted_low, adjusted_rate + upper_margin])

    def _expand_to_rows(self, estimate_by_model: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the estimate and the bounds of each row's model, with shape (3, row_count)."""
        return np.array([estimate_by_model[model] for model in self._row_models]).T


def _estimate_false_fraction(
    counts: CallCounts, class_key: tuple[str, str], precision: np.ndarray
) -> np.ndarray:
    """Estimate the fraction of false positives among a class's unreviewed detections.

    This is not 1 - `precision`, because a review of the least confident detections removes a
    disproportionate number of the false positives.

    Args:
        counts: The numbers of detections and of reviewed detections.
        class_key: The model and the label.
        precision: Values of the precision over all detections of the class.
    """
    detection_count = counts.detection_counts[class_key]
    reviewed_false_count = counts.reviewed_counts[*class_key, False]
    reviewed_true_count = counts.reviewed_counts[*class_key, True]
    unreviewed_count = detection_count - reviewed_false_count - reviewed_true_count
    unreviewed_false_count = (1 - precision) * detection_count - reviewed_false_count
    return (unreviewed_false_count / max(unreviewed_count, 1)).clip(0, 1)
