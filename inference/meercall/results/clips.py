"""Exporting detections as audio clips, in one directory per class."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from meercall.audio.audio_file import AudioFile
from meercall.audio.clip_names import CLIP_NAME_PATTERN
from meercall.audio.identity import Recording
from meercall.audio.wav import encode_float_wav
from meercall.results.types import Result
from meercall.span import Span, find_matching_spans
from meercall.storage.file_names import make_class_directory_names, truncate_file_name
from meercall.storage.guard import OutputGuard


class ClipExporter:
    """Writes a WAV clip for each detection, and preserves the user's changes to earlier clips.

    A call whose clip the user has moved, edited or deleted is never exported again. The unmodified
    clips of a recording are replaced by those of the new run.

    Args:
        guard: The guard on the output directory.
        classes: The class labels.
        channel: The channel that the run analyses, counted from 1, or None for all channels.
    """

    def __init__(self, guard: OutputGuard, classes: Sequence[str], channel: int | None) -> None:
        self._guard, self._channel = guard, channel
        self._directory_names = make_class_directory_names(classes)
        self._previous_clips_by_fingerprint = defaultdict(list)
        for path, state in guard.iterate_file_states():
            if match := CLIP_NAME_PATTERN.fullmatch(path.name):
                interval = float(match["start_s"]), float(match["end_s"])
                clip = path, state, Span("", int(match["channel"]), *interval)
                self._previous_clips_by_fingerprint[match["fingerprint"]].append(clip)

    def export_clips(self, file: str, calls: Sequence[Result], *, is_complete: bool) -> None:
        """Write the clips of one recording.

        Args:
            file: The path of the recording.
            calls: Its detections.
            is_complete: Whether all of it was analysed. Only then are stale clips removed.
        """
        guard, recording = self._guard, Recording.from_path(file)
        previous_clips = self._previous_clips_by_fingerprint[recording.fingerprint]
        stale_clips = {path: span for path, _, span in previous_clips if guard.is_unmodified(path)}
        # These spans have no channel, because another model may detect the call on another one.
        reviewed_spans = [
            Span(file, None, *span.interval)
            for path, state, span in previous_clips
            if state == "written" and path not in stale_clips
        ]
        reviewed_indices = {index for _, index, _ in find_matching_spans(calls, reviewed_spans)}
        stem = truncate_file_name(Path(file).stem)
        with AudioFile(file) as audio:
            for index, call in enumerate(calls):
                if index in reviewed_indices:
                    continue
                class_directory = guard.directory / self._directory_names[call.label]
                path = class_directory / recording.format_clip_name(stem, call)
                samples = audio.read(*call.interval)[:, audio.get_channel_indices(call.channel)]
                written_path = guard.write(path, encode_float_wav(samples, audio.sample_rate))
                stale_clips.pop(written_path, None)
        for path, span in stale_clips.items():
            if is_complete and self._channel in (None, span.channel):
                guard.remove(path)
