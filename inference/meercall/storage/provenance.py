"""The inputs of an output file, which decide whether a later run may replace it."""

from collections.abc import Sequence
from typing import NamedTuple


class Provenance(NamedTuple):
    """The inputs of one output file.

    Attributes:
        input_paths: The input paths, as the user gave them.
        audio_files: Some of the audio files that `input_paths` refer to.
        is_unreviewed: Whether the output holds unreviewed detections in an annotation format.
    """

    input_paths: Sequence[str] = ()
    audio_files: Sequence[str] = ()
    is_unreviewed: bool = False


EMPTY_PROVENANCE = Provenance()
