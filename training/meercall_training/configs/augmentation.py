"""The strengths of data augmentation, for melnet and the detector."""

from dataclasses import dataclass, field

from meercall_training.configs.piecewise import PiecewiseLinear


@dataclass(frozen=True, kw_only=True)
class MixingGain:
    """The random gain with which a sound is added to an example.

    Attributes:
        probability: The probability that the sound is added.
        max_gain: The highest gain, as a power ratio.
        range_decades: The width of the log-uniform range below `max_gain`, in powers of ten.
    """

    probability: float
    max_gain: float
    range_decades: float


@dataclass(frozen=True, kw_only=True)
class AugmentationConfig:
    """The random transformations of training examples.

    A log factor is the natural logarithm of a factor. A range is the half-width of a uniform
    distribution. An SNR is a power ratio to the noise floor. A soundscape is one of the detector's
    training examples.

    Both models read `filter_order`. melnet reads the fields from `boundary_jitter_seconds` to
    `max_mask_fraction`, and the detector reads those after them. melnet's filter, envelope and
    contrast are weak, because timbre and envelope distinguish call types.

    Attributes:
        filter_order: The number of cosine terms in a random frequency response.
        boundary_jitter_seconds: The largest shift of a clip's onset or offset.
        max_boundary_jitter_fraction: The limit on that shift, as a fraction of the duration.
        max_trim_fraction: The largest fraction of the duration that is cropped from each end.
        time_warp: The amplitude of time warping, as a fraction of the duration.
        pitch_warp: The range of frequency warping (vocal tract length perturbation), as a log
            factor.
        pitch_warp_step_count: The number of precomputed filter banks within that range.
        duration_jitter: The standard deviation of the duration input, as a log factor.
        filter_strength: The scale of the random frequency response, as a log factor of power.
        envelope_strength: The scale of the random temporal envelope, as a log factor of power.
        envelope_order: The number of cosine terms in that envelope.
        contrast_range: The range of the exponent on the power, as a log factor.
        noise_replacement_fraction: The fraction of a batch whose noise floor is resynthesised.
        noise: The gain of additive stationary noise, relative to the clip's mean spectrum.
        matched_noise_probability: The probability that this noise has the clip's own spectrum.
        background_clip: The gain of an added background clip, relative to the call's power.
        background_negative_probability: The probability that a negative is a background clip, if
            the data has any. The other negatives are synthetic.
        noise_negative_probability: The probability that a synthetic negative is noise only.
        whistle_probability: The probability that the sound in any other synthetic negative is a
            whistle and not a pitch-shifted call.
        input_noise_std: The largest standard deviation of Gaussian noise on the network's input.
        max_mask_fraction: The largest fraction of the bands, and of the time axis, that is masked
            (SpecAugment).
        time_stretch: The range of time stretching, as a log factor.
        shift_bands_by_call_count: The range of a soundscape's frequency shift in mel bands, by
            the number of training calls. A small training set covers little of the pitch range.
        negative_shift_bands: The range of a synthetic negative's frequency shift, in mel bands.
        background_shift_bands: The range of a background's frequency shift, in mel bands.
        gain_range: The range of the gain of calls and synthetic negatives, as a log factor.
        gain_filter_strength: The scale of the calls' frequency response, as a log factor.
        background_gain: The mean gain of added background, as a log factor.
        background_gain_range: The range of that gain, as a log factor.
        background_filter_strength: The scale of the frequency response of added background and
            of synthetic negatives, as a log factor.
        attenuation_probability: The probability that a soundscape is attenuated, to simulate
            distance.
        min_attenuated_snr: The SNR at which attenuation stops.
        attenuation_filter_strength: The variation of the attenuation with frequency, as a fraction
            of the attenuation.
        high_snr: The SNR below which calls get less background and no distractors.
        distractor: The gain of synthetic negatives added to a soundscape, relative to its calls.
        paste_probability: The probability that a second call is mixed into a soundscape.
        low_snr_paste_factor: The factor on that probability for a call below `high_snr`.
        overlap_probability: The probability that the second call is aligned with the first.
    """

    filter_order: int = 6

    boundary_jitter_seconds: float = 0.024
    max_boundary_jitter_fraction: float = 0.35
    max_trim_fraction: float = 0.15
    time_warp: float = 0.1
    pitch_warp: float = 0.06
    pitch_warp_step_count: int = 21
    duration_jitter: float = 0.15
    filter_strength: float = 0.25
    envelope_strength: float = 0.4
    envelope_order: int = 3
    contrast_range: float = 0.1
    noise_replacement_fraction: float = 0.2
    noise: MixingGain = MixingGain(probability=0.4, max_gain=4.0, range_decades=1.5)
    matched_noise_probability: float = 0.4
    background_clip: MixingGain = MixingGain(probability=0.3, max_gain=0.3, range_decades=2)
    background_negative_probability: float = 0.5
    noise_negative_probability: float = 0.3
    whistle_probability: float = 0.5
    input_noise_std: float = 0.25
    max_mask_fraction: float = 0.2

    time_stretch: float = 0.12
    shift_bands_by_call_count: PiecewiseLinear = field(
        default_factory=lambda: PiecewiseLinear((100, 400), (2.5, 1.2))
    )
    negative_shift_bands: float = 1.5
    background_shift_bands: float = 5.0
    gain_range: float = 1.0
    gain_filter_strength: float = 0.5
    background_gain: float = 0.5
    background_gain_range: float = 2
    background_filter_strength: float = 0.7
    attenuation_probability: float = 0.5
    min_attenuated_snr: float = 30
    attenuation_filter_strength: float = 0.25
    high_snr: float = 25
    distractor: MixingGain = MixingGain(probability=0.25, max_gain=1, range_decades=2)
    paste_probability: float = 0.4
    low_snr_paste_factor: float = 0.5
    overlap_probability: float = 0.6
