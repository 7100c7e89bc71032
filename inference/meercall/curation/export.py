"""Export of a review's labels as annotation files for Raven, Audacity, Audition or Praat."""

from operator import attrgetter

from meercall.annotations.export import write_annotation_file
from meercall.audio.identity import Recording
from meercall.curation.review_index import ReviewIndex
from meercall.errors import FileError
from meercall.results.types import Result
from meercall.storage.guard import OutputConflict, OutputGuard


def export_labels(review_index: ReviewIndex, format_name: str) -> list[str]:
    """Write one annotation file for each recording, in a directory beside the corrections.

    Only reviewed calls and the user's annotations are written, never unreviewed predictions.

    Returns:
        Messages for the user: the label count and the output directory, then each recording that
        could not be read, then each existing file that was not overwritten.
    """
    corrections_path = review_index.corrections.path
    review_name = corrections_path.stem.removesuffix(".corrections")
    output_directory = corrections_path.with_name(f"{review_name}.{format_name}")
    conflicts: list[OutputConflict] = []
    error_messages = []
    label_count = 0
    with OutputGuard(output_directory, conflicts) as output_guard:
        for file in review_index.files:
            items = [
                item
                for item in review_index.get_file_items(file).values()
                if item.correction or item.status == "annotated"
            ]
            if not items and file not in review_index.corrections.read_rows_by_file():
                continue
            try:
                recording = Recording.from_path(file)
            except FileError as error:
                error_messages.append(str(error))
                continue
            calls = [
                Result(
                    file,
                    channel=item.channel or 1,
                    start_s=item.start_s or 0.0,
                    end_s=item.end_s or recording.duration_seconds,
                    label=item.label,
                    status="ok",
                )
                for item in sorted(items, key=attrgetter("interval"))
                if item.label
            ]
            write_annotation_file(output_guard, file, calls, format_name)
            label_count += len(calls)
    summary = f"Wrote {label_count} labels in {output_directory}"
    return [summary, *error_messages, *map(str, conflicts)]
