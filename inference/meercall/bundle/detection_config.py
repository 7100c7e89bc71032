"""The parameters of sound event detection, grouped by the step that uses them."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import msgspec

from meercall.dsp.mel import MEL_BAND_COUNT
from meercall.dsp.spectrogram import SpectrogramConfig
from meercall.limits import BoundedSeconds, NonNegativeFloat, PositiveInt


@dataclass(frozen=True, kw_only=True)
class DurationLimits:
    """The range of event durations.

    Attributes:
        min_seconds: Shorter events are discarded.
        max_seconds: Longer events are truncated.
    """

    min_seconds: BoundedSeconds
    max_seconds: BoundedSeconds


@dataclass(frozen=True, kw_only=True)
class DetectionThresholds:
    """The thresholds that turn the detector's outputs into events.

    Attributes:
        min_call_score: Events with a lower `call_score` are discarded.
        min_onset_score: A peak of onset probability above this splits an event in two.
        min_overlap_score: Frames with an overlap probability above this hold two calls.
        max_ood_score: Events with a higher out-of-distribution logit are `unfamiliar`. None if the
            graph has no such output.
    """

    min_call_score: NonNegativeFloat = 0.8
    min_onset_score: NonNegativeFloat = 0.5
    min_overlap_score: NonNegativeFloat = 0.5
    max_ood_score: float | None = None


@dataclass(frozen=True, kw_only=True)
class ScoreCalibration:
    """Platt scaling for `call_score`, and temperature scaling for the class probabilities.

    Attributes:
        frame_slope: The coefficient of the logit of an event's mean frame score.
        edge_slope: The coefficient of the sum of its onset and offset logits.
        bias: The intercept.
        inverse_temperature: The factor on the class logits.
    """

    frame_slope: float = 1.0
    edge_slope: float = 0.0
    bias: float = 0.0
    inverse_temperature: NonNegativeFloat = 1.0


@dataclass(frozen=True, kw_only=True)
class EnergyProfile:
    """The parameters of the energy detector, which runs where no network was trained.

    Attributes:
        band_weights: The weight of each mel band in the level. None if the network detects every
            class.
        max_gap_seconds: Pulses that are closer together than this are merged into one event.
    """

    band_weights: (
        Annotated[
            tuple[NonNegativeFloat, ...],
            msgspec.Meta(min_length=MEL_BAND_COUNT, max_length=MEL_BAND_COUNT),
        ]
        | None
    ) = None
    max_gap_seconds: BoundedSeconds = 0.0


@dataclass(frozen=True, kw_only=True)
class ClassPolicy:
    """How events get their labels, and which classes need special treatment.

    Attributes:
        non_call_classes: Classes that `score` reports and `detect` discards, such as noise.
        untrained_classes: Classes that were absent from the network's training data. The energy
            detector detects them.
        bout_weight: The weight of similar events nearby in an event's class probabilities.
    """

    non_call_classes: tuple[str, ...] = ()
    untrained_classes: tuple[str, ...] = ()
    bout_weight: NonNegativeFloat = 0.0


@dataclass(frozen=True, kw_only=True)
class DetectionConfig:
    """All parameters of `detect`. `detection_keys` maps them to the keys of `model.json`.

    Attributes:
        smoothing_frames: The length of the moving average over the network's call logits.
        skip_steady_noise: Whether the network skips intervals of stationary noise. This is safe
            only if all training calls have a high signal-to-noise ratio.
        clip_padding_seconds: The context on each side of an event that the classifier receives,
            to match its training clips.
    """

    spectrogram: SpectrogramConfig
    durations: DurationLimits
    thresholds: DetectionThresholds = DetectionThresholds()
    calibration: ScoreCalibration = ScoreCalibration()
    energy: EnergyProfile = EnergyProfile()
    class_policy: ClassPolicy = ClassPolicy()
    smoothing_frames: PositiveInt = 1
    skip_steady_noise: bool = False
    clip_padding_seconds: BoundedSeconds = 0.0

    def replace_thresholds(self, **changes: float) -> Self:
        """Return a copy in which the named fields of `thresholds` have new values."""
        return replace(self, thresholds=replace(self.thresholds, **changes))
