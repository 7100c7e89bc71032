"""The hyperparameters with which the detector is trained.

Training produces a `DetectionConfig`, which holds the parameters of `detect`. An SNR here is a
power ratio to the noise floor, unless its name ends in `db`. A cell is a fixed-length part of one
channel of a recording (`RecordingCell`).
"""

from dataclasses import dataclass, field

from meercall.bundle.detection_config import ScoreCalibration
from meercall_training.configs.augmentation import AugmentationConfig
from meercall_training.configs.optimiser import OptimiserConfig
from meercall_training.configs.piecewise import PiecewiseLinear

LARGE_CLASS_COUNT = 26


@dataclass(frozen=True, kw_only=True)
class TemporalConvolutionConfig:
    """A stack of dilated residual convolutions along time.

    Attributes:
        channel_count: The number of channels in each layer.
        dilations: The dilation of each layer, at half the frame rate. The receptive field must
            stay within `NETWORK_REACH_FRAMES`.
        example_frame_count: The length of a training example, in frames.
    """

    channel_count: int
    dilations: tuple[int, ...]
    example_frame_count: int


@dataclass(frozen=True, kw_only=True)
class DetectorNetworkConfig:
    """The detector's architecture.

    Attributes:
        filter_count: The number of channels in the time-frequency convolutions.
        dropout: The dropout probability after those convolutions.
        small: The temporal layers for fewer than `large_class_count` classes.
        large: The temporal layers for more classes. They take twice as long to run.
        large_class_count: The minimum number of classes for which `large` is used.
    """

    filter_count: int = 16
    dropout: float = 0.15
    small: TemporalConvolutionConfig = TemporalConvolutionConfig(
        channel_count=64, dilations=(1, 2, 4, 8, 16, 1), example_frame_count=256
    )
    large: TemporalConvolutionConfig = TemporalConvolutionConfig(
        channel_count=128, dilations=(1, 2, 4, 8, 16, 32, 1), example_frame_count=352
    )
    large_class_count: int = LARGE_CLASS_COUNT


@dataclass(frozen=True, kw_only=True)
class DetectorScheduleConfig:
    """The length of training without the validation audio, and of fine-tuning on all audio.

    Attributes:
        steps_per_call: The minimum number of optimiser steps for each training call.
        frames_per_step: The maximum number of labelled frames for each step.
        step_count_range: The limits on the resulting steps, at a training effort of 1.
        fine_tuning_step_fraction: The steps of fine-tuning, as a fraction of that result.
        fine_tuning_learning_rate_factor: The factor on the learning rate in fine-tuning.
    """

    steps_per_call: float = 2
    frames_per_step: float = 1_000
    step_count_range: tuple[int, int] = (1_700, 40_000)
    fine_tuning_step_fraction: float = 0.4
    fine_tuning_learning_rate_factor: float = 0.6


@dataclass(frozen=True, kw_only=True)
class DetectorMixingConfig:
    """The composition of a training batch.

    Attributes:
        batch_size: The number of examples that are cropped from labelled recordings.
        hard_examples_per_batch: How many of those examples hard-negative mining draws from all
            labelled time. Each remaining example is cropped around a call.
        negatives_per_batch: The number of additional examples, which hold synthetic negatives.
        position_range: The largest offset of a call from the centre of its example, as a fraction
            of the example's length.
        initial_sampling_weight: The weight in hard-negative mining of an example not yet drawn.
        min_sampling_weight: Added to an example's error, which is from 0 to 1, to give its weight.
        synthetic_negative_count: The number of synthetic negatives at a training effort of 1 or
            more.
        min_synthetic_negative_count: The lower limit on that number at a low training effort.
        synthetic_background_probability: The probability that a background is synthetic.
        audible_snr: The SNR above which a synthetic negative counts as present in a frame.
        distractor_weight: The loss weight of frames that hold only a synthetic negative, which may
            resemble a call.
        background_margin_frames: The minimum distance between sampled background and any call.
        max_background_frames: The limit on the frames of background that are kept in memory.
    """

    batch_size: int = 12
    hard_examples_per_batch: int = 3
    negatives_per_batch: int = 2
    position_range: float = 0.4
    initial_sampling_weight: float = 0.3
    min_sampling_weight: float = 0.05
    synthetic_negative_count: int = 3_000
    min_synthetic_negative_count: int = 100
    synthetic_background_probability: float = 0.6
    audible_snr: float = 3
    distractor_weight: float = 0.2
    background_margin_frames: int = 4
    max_background_frames: int = 300_000


@dataclass(frozen=True, kw_only=True)
class DetectorLossConfig:
    """The terms of the loss, and their targets. Weights have no unit.

    Attributes:
        frame_weight: The weight of the call, onset and offset terms.
        class_weight: The weight of the cross-entropy over classes.
        overlap_weight: The weight of the term for overlapping calls.
        ood_weight: The weight of the out-of-distribution (OOD) term.
        positive_weight: The weight of a call's frames, relative to background.
        in_distribution_weight: The weight of calls in the OOD term, relative to negatives.
            Rejecting a call is worse than accepting a sound that resembles one.
        min_negative_weight: The weight in the OOD term of a negative that is not detected.
        label_smoothing: The probability mass that the class targets spread over all classes.
        partial_label_exponent: With partial labels, background frames are weighted by their
            predicted probability of being background, raised to this power.
        duration_exponent: A call's frames are weighted by the median duration over the call's
            duration, raised to this power, so that long calls do not dominate.
        edge_std_frames: The standard deviation of the Gaussian onset and offset targets.
        faint_call_quantile: The quantile of the calls' peak SNR at which
            `background_weight_by_snr_db` is evaluated.
        background_weight_by_snr_db: The weight of the background between synthetic negatives, as a
            function of that SNR. Non-stationary background resembles faint calls.
    """

    frame_weight: float = 2.0
    class_weight: float = 0.8
    overlap_weight: float = 0.5
    ood_weight: float = 0.3
    positive_weight: float = 2.0
    in_distribution_weight: float = 2.0
    min_negative_weight: float = 0.1
    label_smoothing: float = 0.02
    partial_label_exponent: float = 3
    duration_exponent: float = 0.7
    edge_std_frames: float = 2.5
    faint_call_quantile: float = 0.1
    background_weight_by_snr_db: PiecewiseLinear = field(
        default_factory=lambda: PiecewiseLinear((10, 25), (0.03, 0.5))
    )


@dataclass(frozen=True, kw_only=True)
class PartialLabelConfig:
    """The template matching that finds unlabelled calls, to exclude them from the background.

    Attributes:
        max_template_count: The limit on the labelled calls that serve as templates.
        template_column_count: The number of time steps in a template. It must be even.
        template_duration_factor: A template's length, as a multiple of the median call duration.
        duration_quantile: The quantile of the call durations that `exclusion_radius_factor`
            multiplies.
        exclusion_radius_factor: The time that a match covers on each side, as a multiple of that
            duration.
        calls_per_match: Labels are partial if the background has one match for this many calls.
        min_match_count: The minimum number of matches for labels to count as partial.
        similarity_quantile: The quantile of the correlations between each template and its nearest
            neighbour from which the threshold for exclusion is derived.
        similarity_margin: The distance of that threshold below the quantile, as a correlation.
    """

    max_template_count: int = 120
    template_column_count: int = 12
    template_duration_factor: float = 1.3
    duration_quantile: float = 0.9
    exclusion_radius_factor: float = 0.75
    calls_per_match: float = 4
    min_match_count: int = 5
    similarity_quantile: float = 0.1
    similarity_margin: float = 0.3


@dataclass(frozen=True, kw_only=True)
class DetectorTuningConfig:
    """The choice of the calibration and thresholds that are stored in the bundle.

    Attributes:
        validation_fraction: The fraction of the groups, or else of the calls, that is held out.
        max_evaluation_cells: The limit on the cells of validation or test audio that are scored.
        initial_calibration: The mean of the prior in Platt scaling, and the calibration if there
            is no validation audio.
        prior_strengths: The L2 penalty on each deviation from that mean: for the frame slope, the
            edge slope and the bias.
        onset_score_candidates: The alternatives to the default `min_onset_score`.
        overlap_score_candidates: The alternatives to the default `min_overlap_score`.
        call_score_candidates: The alternatives to the default `min_call_score`. A lower threshold
            misses fewer calls whose boundaries are unclear.
        bout_weight_candidates: The alternatives to a `bout_weight` of 0.
        min_bout_class_count: The minimum number of classes at which those are tried. With fewer, a
            rare class would too often take the label of the surrounding bout.
        min_gain_calls: An alternative must gain more than this, in F1 times the number of calls.
        initial_max_ood_score: The OOD threshold if there is no validation audio, as a logit.
        ood_quantile: The OOD threshold lies halfway between this quantile of the validation calls'
            scores and the upper limit.
        ood_threshold_range: The limits on the OOD threshold, as logits.
        prominence_quantile: The quantile of the training calls' prominence that decides
            `skip_steady_noise`.
        prominence_margin: The factor by which it must exceed `PROMINENCE_THRESHOLD`. The margin is
            needed because the network detects calls that are fainter than its training calls.
    """

    validation_fraction: float = 0.25
    max_evaluation_cells: int = 240
    initial_calibration: ScoreCalibration = field(
        default_factory=lambda: ScoreCalibration(frame_slope=1.2, edge_slope=0.4, bias=-1.0)
    )
    prior_strengths: tuple[float, float, float] = (0.5, 2, 0.25)
    onset_score_candidates: tuple[float, ...] = (0.2, 0.3, 0.7, 1.0)
    overlap_score_candidates: tuple[float, ...] = (0.75, 1.0)
    call_score_candidates: tuple[float, ...] = (0.15, 0.25, 0.35)
    bout_weight_candidates: tuple[float, ...] = (1.0, 4.0)
    min_bout_class_count: int = LARGE_CLASS_COUNT
    min_gain_calls: float = 2
    initial_max_ood_score: float = 4.0
    ood_quantile: float = 0.98
    ood_threshold_range: tuple[float, float] = (1.0, 7.0)
    prominence_quantile: float = 0.02
    prominence_margin: float = 4


@dataclass(frozen=True, kw_only=True)
class DetectorConfig:
    """The architecture, training and tuning of the detector.

    Attributes:
        max_statistics_cells: The maximum number of training cells from which the calls' SNR,
            prominence and templates are computed.
    """

    max_statistics_cells: int = 60
    network: DetectorNetworkConfig = DetectorNetworkConfig()
    optimiser: OptimiserConfig = field(default_factory=lambda: OptimiserConfig(learning_rate=8e-3))
    schedule: DetectorScheduleConfig = DetectorScheduleConfig()
    mixing: DetectorMixingConfig = DetectorMixingConfig()
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)
    loss: DetectorLossConfig = DetectorLossConfig()
    partial_labels: PartialLabelConfig = PartialLabelConfig()
    tuning: DetectorTuningConfig = DetectorTuningConfig()
