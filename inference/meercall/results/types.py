"""The results of scoring, embedding, detection and search."""

from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from typing import Literal

from meercall.audio.timestamps import format_timestamp
from meercall.span import Call

type ResultStatus = Literal["ok", "uncertain", "unfamiliar", "silent", "too_long", "error"]

RESULT_COLUMNS = (
    *(column.name for column in fields(Call)),
    "confidence",
    "status",
    "detail",
    "model",
)
DETECTION_COLUMNS = ("call_score", "level_db", "snr_db", "low_hz", "high_hz", "peak_hz")


class _DetectionDefaults:
    """Defaults that make the detection columns read as None on a result without those fields."""

    call_score: float | None = None
    level_db: float | None = None
    snr_db: float | None = None
    low_hz: float | None = None
    high_hz: float | None = None
    peak_hz: float | None = None


@dataclass(frozen=True)
class Result(Call, _DetectionDefaults):
    """The classification of one clip, and the base class of all results.

    The columns that only `detect` computes, such as `call_score`, read as None on a scored clip.

    Attributes:
        file: The path of the audio, or `array[i]` for the array at index `i`.
        channel: The channel that was analysed, counted from 1.
        start_s: The start time in the recording, in seconds.
        end_s: The end time in the recording, in seconds.
        label: The predicted class. Empty unless `status` is `ok` or `uncertain`.
        confidence: The probability of the most probable class.
        status: `ok`, `uncertain`, `unfamiliar`, `silent`, `too_long` or `error`.
        detail: The error message, or a warning about the audio.
        model: The name of the bundle.
        probabilities: The probability of each class.
        attributes: The predicted attributes and their confidences, by column name.
        time: The start time in ISO 8601. Empty if the recording's start time is unknown.

    Examples:
        >>> import meercall
        >>> import pandas
        >>> results = meercall.load().score("clips")
        >>> list(results[0].probabilities)
        ['agg', 'al', 'sn']
        >>> table = pandas.DataFrame(results)[["file", "label", "confidence", "status"]]
        >>> table.shape
        (24, 4)
    """

    confidence: float | None = None
    status: ResultStatus = "error"
    detail: str = ""
    model: str = ""
    probabilities: dict[str, float] = field(default_factory=dict)
    attributes: dict[str, str | float] = field(default_factory=dict)
    time: str = ""


@dataclass(frozen=True)
class EmbeddingResult(Result):
    """A result with a feature vector."""

    embedding: list[float] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class DetectionResult(Result):
    """A call that was detected in a recording, with its acoustic measurements.

    It also has the attributes of `Result`.

    Attributes:
        call_score: The probability that the event is a call of any class.
        level_db: The RMS level, in dB relative to full scale.
        snr_db: The signal-to-noise ratio between `low_hz` and `high_hz`, in dB.
        low_hz: The frequency below which 5% of the call's power lies.
        high_hz: The frequency below which 95% of the call's power lies.
        peak_hz: The frequency with the most power.

    Examples:
        >>> import meercall
        >>> call = meercall.load().detect("card")[0]
        >>> call.low_hz < call.high_hz
        True
        >>> call.time
        '2024-05-01T06:00:0...+00:00'
    """

    call_score: float | None = None
    level_db: float | None = None
    snr_db: float | None = None
    low_hz: float | None = None
    high_hz: float | None = None
    peak_hz: float | None = None


@dataclass(frozen=True, repr=False)
class SearchHit(DetectionResult):
    """A sound that resembles the examples of a search.

    It also has the attributes of `DetectionResult`, but no `call_score` or `confidence`.

    Attributes:
        similarity: The template-matching score against the examples; higher is more similar. None
            for a recording that could not be read.

    Examples:
        >>> import meercall
        >>> meercall.search_recordings("alarm.wav", "card", top=1)
        [<meercall.SearchHit card... at ... s: similarity 0...>]
    """

    similarity: float | None = None

    def __repr__(self) -> str:
        if self.status == "error":
            return f"<meercall.SearchHit {self.file}: error: {self.detail}>"
        location = f"{self.file} at {self.interval[0]:.3f} s"
        return f"<meercall.SearchHit {location}: similarity {self.similarity}>"


RESULT_TYPES = (Result, EmbeddingResult, DetectionResult, SearchHit)


def add_timestamps(results: list[Result], started_at: datetime | None) -> list[Result]:
    """Return `results` with `time` set from their recording's start time, if that is known."""
    if started_at is None:
        return results
    return [
        replace(result, time=format_timestamp(started_at, result.interval[0])) for result in results
    ]
