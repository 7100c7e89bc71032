"""The MeerKAT data set's HDF5 label files."""

from collections.abc import Iterator
from functools import partial

from meercall.annotations.label_map import FOCAL_COLUMN
from meercall.annotations.types import Annotation, AnnotationKind, UnreadableRowError
from meercall.errors import FileError, require_extra
from meercall.span import Span

NON_CALL_LABELS = {"beep", "synch", "eating"}
OTHER_CALL_LABEL = "oth"  # the catch-all for other call types, which is not used as a class
FOCAL_VALUE_BY_CALLER = dict.fromkeys(("focal", "true", "1"), "yes")
FOCAL_VALUE_BY_CALLER |= dict.fromkeys(("non-focal", "nonfocal", "false", "0"), "no")
MAX_LABEL_COUNT = 1_000_000


def read_label_file(path: str) -> Iterator[Annotation | UnreadableRowError]:
    """Yield each label's annotation with an empty `file`, or an error if its times are invalid.

    Raises:
        FileError: `path` is not a MeerKAT label file.
        UnavailableError: h5py is not installed.
    """
    with require_extra("train"):
        import h5py
    try:
        with h5py.File(path, "r") as h5_file:
            columns = [h5_file[name] for name in ("start_time_lbl", "end_time_lbl", "lbl")]
            if max(column.size or 0 for column in columns) > MAX_LABEL_COUNT:
                raise ValueError(f"it has over {MAX_LABEL_COUNT} labels")
            if not columns[0].size:
                return
            starts, ends = (column[:].astype(float).tolist() for column in columns[:2])
            callers = (
                h5_file["foc"][: len(starts)].astype(str)
                if "foc" in h5_file
                else [""] * len(starts)
            )
            rows = list(zip(starts, ends, columns[2].asstr()[:], callers, strict=True))
    except (OSError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise FileError(path, f"is not a MeerKAT label file: {error}") from None
    for number, (start_s, end_s, label, caller) in enumerate(rows, 1):
        origin = f"{path}, label {number}"
        if not 0 <= start_s <= end_s:
            reason = f"has invalid times: {start_s:g} to {end_s:g} s"
            yield UnreadableRowError(origin, reason, Span("", None, start_s, end_s))
            continue
        create_annotation = partial(Annotation, "", None, start_s, end_s, label, origin)
        if label in NON_CALL_LABELS:
            yield create_annotation(kind=AnnotationKind.BACKGROUND, skip_reason="not a call")
        elif label == OTHER_CALL_LABEL:
            yield create_annotation(kind=AnnotationKind.UNSURE, skip_reason="no single call type")
        else:
            focal_value = FOCAL_VALUE_BY_CALLER.get(caller.casefold(), "")
            yield create_annotation(columns={FOCAL_COLUMN: focal_value})
