"""Call counts by recording, hour and class, for `detect --counts`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from meercall.results.types import Result
from meercall.storage.guard import OutputGuard
from meercall.storage.provenance import Provenance
from meercall.storage.table_writer import encode_csv_rows

HOURLY_COUNT_COLUMNS = ("file", "hour", "seconds", "label", "calls")


class HourlyCounts:
    """Accumulates calls and analysed seconds by hour, from the start of each recording."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._analysed_seconds: dict[tuple[str, int], float] = defaultdict(float)
        self._call_counts: Counter[tuple[str, int, str]] = Counter()

    def add_block(self, file: str, start_s: float, end_s: float, calls: Iterable[Result]) -> None:
        """Add an analysed block and its calls to the hour in which the block starts."""
        hour = int(start_s // 3600)
        self._analysed_seconds[file, hour] += end_s - start_s
        self._call_counts.update((file, hour, call.label) for call in calls)

    def write(self, guard: OutputGuard, path: Path, provenance: Provenance) -> Path:
        """Write the table, and return its path, which differs from `path` after a conflict."""
        rows = (
            (file, hour, round(seconds, 3), label, self._call_counts[file, hour, label])
            for (file, hour), seconds in self._analysed_seconds.items()
            for label in self._classes
        )
        return guard.write(path, encode_csv_rows([HOURLY_COUNT_COLUMNS, *rows]), provenance)

    @property
    def hour_count(self) -> int:
        """The number of hours that the longest recording spans."""
        return max((hour for _, hour in self._analysed_seconds), default=0) + 1

    def compute_rates(self) -> dict[str, list[float]]:
        """Return calls per hour of analysed audio, by class and hour, pooled over recordings."""
        analysed_hours = [0.0] * self.hour_count
        totals = {label: [0] * len(analysed_hours) for label in self._classes}
        for (_, hour), seconds in self._analysed_seconds.items():
            analysed_hours[hour] += seconds / 3600
        for (_, hour, label), count in self._call_counts.items():
            totals[label][hour] += count
        return {
            label: [
                count / hours if hours else 0
                for count, hours in zip(counts, analysed_hours, strict=True)
            ]
            for label, counts in totals.items()
        }
