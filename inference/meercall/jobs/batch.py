"""The inputs, outputs and progress statistics that the batch commands have in common.

The modules that only an output file needs are imported on first use, to shorten start-up.
"""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from meercall.audio.files import check_paths_exist
from meercall.checksums import compute_file_checksum
from meercall.errors import FileError, MeercallError
from meercall.jobs.inputs import Segment
from meercall.jobs.workers import WorkerPool
from meercall.results.table import TableDestination
from meercall.results.types import Result
from meercall.storage.provenance import Provenance

if TYPE_CHECKING:
    from meercall.jobs.journal import Journal
    from meercall.storage.guard import OutputConflict, OutputGuard

MAX_ERROR_MESSAGE_COUNT = 20
# The files of this many leading segments identify a job's input in its provenance.
PROVENANCE_SEGMENT_COUNT = 8


class JobStatistics:
    """The progress of a batch job.

    Attributes:
        on_progress: Called with the clips, or the minutes of audio, since the previous call.
        status_counts: The number of results with each status.
        error_messages: The first distinct errors.
        unfamiliar_count: The number of detections with the status `unfamiliar`.
        recording_count: The number of recordings that were analysed with no error.
        files_without_calls: The recordings that gave no row.
        notes: Warnings about the audio, by file.
        reused_count: The number of clips or blocks whose results came from the journal.
        undated_file_count: The number of files with no known start time.
        conflicts: The existing output files that were not replaced.
    """

    def __init__(self, on_progress: Callable[[float], object] | None = None) -> None:
        self.on_progress = on_progress or (lambda _: None)
        self.status_counts: Counter[str] = Counter()
        self.error_messages: list[str] = []
        self.unfamiliar_count = 0
        self.recording_count = 0
        self.files_without_calls: list[str] = []
        self.notes: dict[str, str] = {}
        self.reused_count = 0
        self.undated_file_count = 0
        self.conflicts: list[OutputConflict] = []
        self._last_undated_file = ""

    def count_result(self, result: Result) -> Result:
        """Count `result` under its status, and return it."""
        self.status_counts[result.status] += 1
        if result.status == "error" and len(self.error_messages) < MAX_ERROR_MESSAGE_COUNT:
            message = f"{result.file}: {result.detail}"
            if message not in self.error_messages:
                self.error_messages.append(message)
        return result

    def count_undated_file(self, file: str) -> None:
        """Count a file with no start time. Consecutive calls for one file count once."""
        self.undated_file_count += file != self._last_undated_file
        self._last_undated_file = file

    def count_block(self, block: Segment) -> None:
        """Report the progress of a finished block, and store its warning."""
        if block.warning:
            self.notes[block.file] = block.warning
        self.on_progress(block.seconds / 60)

    def count_recording(self, file: str, status_counts: Counter[str]) -> None:
        """Count a finished recording, whose rows have `status_counts`."""
        self.recording_count += not status_counts["error"]
        if not status_counts:
            self.files_without_calls.append(file)


class BatchJob(NamedTuple):
    """The inputs, the output and the workers of one batch command.

    Attributes:
        paths: The input files, directories and tables, as the user gave them.
        output_path: The value of `--out`. None means standard output.
        channel: The channel to analyse, counted from 1. None means all channels.
    """

    paths: Sequence[str]
    output_path: Path | None
    channel: int | None
    workers: WorkerPool
    statistics: JobStatistics

    def prepare_inputs(self, segments: Iterator[Segment]) -> tuple[Iterator[Segment], Provenance]:
        """Check that the job has input, and return all `segments` with the output's provenance.

        Raises:
            MeercallError: If the only input path does not exist, or `segments` is empty.
        """
        if len(self.paths) == 1:  # among several paths, a missing one only gives an error row
            check_paths_exist(self.paths)
        if not (first_segments := list(itertools.islice(segments, PROVENANCE_SEGMENT_COUNT))):
            raise MeercallError(f"{', '.join(self.paths)}: no audio found")
        audio_files = list(dict.fromkeys(segment.file for segment in first_segments))
        return itertools.chain(first_segments, segments), Provenance(self.paths, audio_files)

    def create_guard(self, directory: Path) -> OutputGuard:
        """Return an overwrite guard for `directory` that adds its conflicts to `statistics`."""
        from meercall.storage.guard import OutputGuard

        return OutputGuard(directory, self.statistics.conflicts)

    @contextmanager
    def open_journal(self, path: Path, cache_key: str) -> Iterator[Journal]:
        """Open the journal at `path`, and copy its `reused_count` to `statistics` on success."""
        from meercall.jobs.journal import open_journal

        with open_journal(path, cache_key) as journal:
            yield journal
            self.statistics.reused_count = journal.reused_count

    @contextmanager
    def open_results_table(
        self,
        cache_key: str,
        provenance: Provenance,
        serialise_effort: Callable[[], bytes] | None = None,
    ) -> Iterator[tuple[TableDestination, Journal | None]]:
        """Provide a temporary file for the results, and commit it to `output_path` on success.

        Args:
            cache_key: Identifies the model and the options on which the results depend.
            provenance: The inputs of the table.
            serialise_effort: Returns the contents of the table's effort file. It is called after
                the table is complete.

        Yields:
            The destination of the table, and the job's journal. Without `output_path`, these are
            standard output and None.
        """
        if (output_path := self.output_path) is None:
            yield TableDestination(), None
            return
        from meercall.results.effort import get_effort_path
        from meercall.storage.file_names import truncate_file_name

        if output_path.exists() and not output_path.is_file():
            raise FileError(output_path, "is not a file; --out needs a file name here")
        directory = output_path.resolve().parent
        journal_path = output_path.with_name(f".{truncate_file_name(output_path.name)}.meercall")
        with (
            self.open_journal(journal_path, cache_key) as journal,
            self.create_guard(directory) as guard,
        ):
            temporary_path = guard.make_temporary_path().with_suffix(output_path.suffix)
            # Paths in a table are relative to the table, but the input paths are relative to the
            # working directory.
            base_directory = "" if directory == Path.cwd().resolve() else os.getcwd()
            yield TableDestination(temporary_path, base_directory), journal
            with guard.hold_lock():
                if serialise_effort:
                    checksum = compute_file_checksum(temporary_path)
                    table_path = guard.choose_target_path(checksum, output_path, provenance)
                    guard.write(get_effort_path(table_path), serialise_effort(), provenance)
                guard.commit_file(temporary_path, output_path, provenance)
