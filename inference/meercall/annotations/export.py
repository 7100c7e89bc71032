"""Writing a recording's calls as an annotation file for Raven, Audacity, Audition or Praat."""

from collections.abc import Sequence
from typing import Any

from meercall.annotations.formats import audacity, audition, raven, textgrid
from meercall.audio.identity import Recording
from meercall.results.types import DetectionResult, Result
from meercall.storage.file_names import mirror_recording_path
from meercall.storage.guard import OutputGuard
from meercall.storage.provenance import Provenance

# Each module has `SUFFIX` and `format_lines(calls, duration_seconds)`.
ANNOTATION_WRITERS = {
    "raven": raven,
    "audacity": audacity,
    "audition": audition,
    "textgrid": textgrid,
}
OOD_LABEL = "?"  # the exported label of a detection with the status `unfamiliar`


def write_annotation_file(
    output_guard: OutputGuard,
    recording_path: str,
    calls: Sequence[Result],
    format_name: str,
    *,
    is_unreviewed: bool = False,
) -> None:
    """Write one recording's calls to an annotation file that is named after the recording.

    Args:
        output_guard: The guard of the output directory.
        recording_path: The audio file that holds the calls.
        calls: The calls to write.
        format_name: A key of `ANNOTATION_WRITERS`.
        is_unreviewed: Whether the calls are a model's detections that nobody has reviewed. The
            ledger records this, so that training does not mistake them for manual annotations.
    """
    writer = ANNOTATION_WRITERS[format_name]
    stem = mirror_recording_path(recording_path, output_guard.directory)
    recording = Recording.from_path(recording_path)
    boxes = [_make_box(call, recording.sample_rate / 2) for call in calls]
    text = "".join(f"{line}\n" for line in writer.format_lines(boxes, recording.duration_seconds))
    output_guard.write(
        stem.with_name(stem.name + writer.SUFFIX),
        text.encode(errors="backslashreplace"),
        Provenance([recording_path], [recording_path], is_unreviewed),
        writer.SUFFIX,
    )


def _make_box(call: Result, nyquist_hz: float) -> DetectionResult:
    """Return `call` with both frequency bounds set. Raven rejects a bound above `nyquist_hz`."""
    changes: dict[str, Any] = {
        "label": OOD_LABEL if call.status == "unfamiliar" else call.label,
        "low_hz": min(call.low_hz or 0, nyquist_hz),
        "high_hz": min(call.high_hz or nyquist_hz, nyquist_hz),
    }
    return DetectionResult(**(vars(call) | changes))
