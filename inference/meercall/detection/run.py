"""Running the detector over many recordings, and accumulating effort, counts and clips."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from meercall.detection.detector import Detector
from meercall.errors import FileError
from meercall.jobs.batch import BatchJob
from meercall.jobs.inputs import Segment
from meercall.jobs.runner import run_job
from meercall.results.effort import DetectionEffort
from meercall.results.types import Result

if TYPE_CHECKING:
    from meercall.jobs.journal import Journal
    from meercall.results.clips import ClipExporter
    from meercall.results.counts import HourlyCounts


class DetectionRun:
    """One run of `detect`.

    Attributes:
        effort: Receives the analysed intervals of each recording.
        hourly_counts: If it is set, receives the calls of each block.
        clip_exporter: If it is set, exports each recording's calls as clips.
    """

    def __init__(
        self,
        job: BatchJob,
        detector: Detector,
        recordings: Sequence[Segment],
        effort: DetectionEffort,
        include_unfamiliar: bool,
    ) -> None:
        self.job, self.detector, self.effort = job, detector, effort
        self._recordings, self._include_unfamiliar = recordings, include_unfamiliar
        self.hourly_counts: HourlyCounts | None = None
        self.clip_exporter: ClipExporter | None = None

    def detect_by_recording(
        self, journal: Journal | None
    ) -> Iterator[tuple[str, Iterator[Result]]]:
        """Yield each recording's path and rows. Consume the rows before the next recording."""
        blocks = itertools.chain.from_iterable(map(self.detector.split_recording, self._recordings))
        block_results = run_job(self.detector, blocks, self.job.workers, journal)
        for file, file_results in itertools.groupby(block_results, lambda pair: pair[0].file):
            yield file, self._generate_rows(file, file_results)

    def _generate_rows(
        self, file: str, block_results: Iterable[tuple[Segment, list[Result]]]
    ) -> Iterator[Result]:
        """Yield the rows of one recording, and update the effort, counts and statistics.

        A block with an error adds nothing to the hourly counts or the exported clips.
        """
        statistics, exporter = self.job.statistics, self.clip_exporter
        previous_status_counts, calls_to_export = statistics.status_counts.copy(), []
        for block, detections in block_results:
            rows = [detection for detection in detections if detection.status != "unfamiliar"]
            statistics.unfamiliar_count += len(detections) - len(rows)
            if all(row.status != "error" for row in rows):
                if self.hourly_counts:
                    self.hourly_counts.add_block(file, *block.interval, rows)
                calls_to_export += rows if exporter else []
            recording_effort = self.effort.add_block(block, rows)
            if recording_effort.intervals and not recording_effort.started_at:
                statistics.count_undated_file(file)
            statistics.count_block(block)
            for row in rows:
                statistics.count_result(row)
            yield from detections if self._include_unfamiliar else rows
        status_counts = statistics.status_counts - previous_status_counts
        statistics.count_recording(file, status_counts)
        if exporter and (calls_to_export or not status_counts["error"]):
            try:
                exporter.export_clips(file, calls_to_export, is_complete=not status_counts["error"])
            except FileError as error:
                detail = f"cannot export its clips: {error.reason}"
                statistics.count_result(Result(file, detail=detail))
