"""Reading an annotation table of any format as a list of segments to score."""

import os
from collections.abc import Iterator

from meercall.annotations.formats import open_annotation_table
from meercall.annotations.pairing import AudioIndex
from meercall.errors import FileError
from meercall.span import Call


def read_table_segments(path: str) -> Iterator[Call | FileError]:
    """Yield each row's span with its label, if it has one, or the error of an unreadable row."""
    annotation_table = open_annotation_table(path)
    audio_index = AudioIndex([os.path.dirname(path) or os.curdir])
    columns = annotation_table.table.columns
    label_column = next((name for name in ("label", "annotation") if name in columns), None)
    # Labels are optional here, but the readers need a column, so any existing one will do.
    for annotation in annotation_table.read_annotations(
        label_column or next(filter(None, columns))
    ):
        try:
            if isinstance(annotation, FileError):
                raise annotation
            file = audio_index.locate_audio(annotation_table, annotation.file)
            label = annotation.label if label_column else ""
            yield Call(file, annotation.channel, annotation.start_s, annotation.end_s, label)
        except FileError as error:
            yield error
