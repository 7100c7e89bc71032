"""Data augmentation for melnet and the detector.

Unless stated otherwise, a spectrogram is mel power with the shape (batch_size, frame_count,
band_count). `power_over_noise` is such a spectrogram divided by its noise floor, and `call_snr` is
that ratio in the strongest band, averaged over each example's calls, of shape (batch_size, 1, 1).

All random numbers come from torch's global generator, so the order of the draws determines the
model that a seed gives.
"""

import torch
from torch.nn import functional

from meercall.dsp.mel import MEL_BAND_COUNT
from meercall_training.configs.augmentation import AugmentationConfig, MixingGain

# A whistle is a synthetic negative: a tone with a random pitch contour and envelope.
MAX_WHISTLE_SWEEP_BANDS = 6  # the scale of the pitch contour
MIN_WHISTLE_WIDTH_BANDS = 0.6
MAX_EXTRA_WHISTLE_WIDTH_BANDS = 3
MAX_WHISTLE_LOG_GAIN = 7  # the natural logarithm of a power ratio to the noise floor
WHISTLE_PITCH_ORDER = 4  # the number of cosine terms
WHISTLE_ENVELOPE_ORDER = 3  # the number of cosine terms


def draw_uniform(*shape: int) -> torch.Tensor:
    """Draw from the uniform distribution on [-1, 1)."""
    return torch.rand(shape) * 2 - 1


def draw_smooth_curves(curve_count: int, length: int, order: int) -> torch.Tensor:
    """Draw random cosine series with `order` terms, for frequency responses and envelopes.

    Returns:
        Shape (curve_count, length).
    """
    harmonics = torch.arange(1, order + 1)[:, None]
    basis = torch.cos(harmonics * torch.linspace(0, torch.pi, length)) / harmonics**0.5
    return torch.randn(curve_count, order) @ basis


def draw_bernoulli_mask(batch_size: int, probability: float) -> torch.Tensor:
    """Draw a mask of shape (batch_size, 1, 1) that selects each example with `probability`."""
    return torch.rand(batch_size, 1, 1) < probability


def draw_noise_power(shape: torch.Size, degrees_of_freedom: torch.Tensor) -> torch.Tensor:
    """Draw a spectrogram of stationary noise from a log-normal distribution with mean 1.

    Adjacent frames are correlated, as those of overlapping STFT windows are.

    Args:
        shape: The spectrogram's shape.
        degrees_of_freedom: The number of independent values that a time-frequency bin averages in
            each band. Shape (band_count,).
    """
    gaussian = torch.randn(shape)
    correlated = (gaussian + gaussian.roll(1, 1)) / 2**0.5
    return torch.exp(correlated / degrees_of_freedom.sqrt() - 0.5 / degrees_of_freedom)


def replace_noise_floor(
    power: torch.Tensor, degrees_of_freedom: torch.Tensor, config: AugmentationConfig
) -> torch.Tensor:
    """Resynthesise the noise in the first examples, so that a network cannot memorise it."""
    selected, unchanged = power.tensor_split(
        [round(config.noise_replacement_fraction * len(power))]
    )
    smoothed = functional.avg_pool2d(selected[:, None], 3, 1, 1, count_include_pad=False)[:, 0]
    noise_floor = smoothed.kthvalue(selected.shape[1] // 3, 1, keepdim=True).values
    noise = 1.2 * noise_floor * draw_noise_power(selected.shape, degrees_of_freedom)
    return torch.cat([torch.where(smoothed < 2 * noise_floor, noise, selected), unchanged])


def draw_additive_noise(
    power: torch.Tensor, degrees_of_freedom: torch.Tensor, config: AugmentationConfig
) -> torch.Tensor:
    """Draw stationary noise to add to `power`.

    The noise has the geometric mean spectrum of the same example, that of another example, or a
    random spectrum.
    """
    batch_size = len(power)
    mean_spectrum = power.log().mean(1, keepdim=True).exp()
    random_spectrum = torch.exp(
        mean_spectrum.log().mean(2, keepdim=True) + _draw_log_responses(batch_size, config)
    )
    is_matched = draw_bernoulli_mask(batch_size, config.matched_noise_probability)
    unmatched_spectrum = torch.where(
        draw_bernoulli_mask(batch_size, 0.5), mean_spectrum.roll(1, 0), random_spectrum
    )
    spectrum = torch.where(is_matched, 2 * mean_spectrum, unmatched_spectrum)
    gains = _draw_mixing_gains(batch_size, config.noise)
    return gains * spectrum * draw_noise_power(power.shape, degrees_of_freedom)


def scale_background_clips(
    power: torch.Tensor, background_power: torch.Tensor, config: AugmentationConfig
) -> torch.Tensor:
    """Scale each background clip to a random fraction of its example's mean power."""
    gains = _draw_mixing_gains(len(power), config.background_clip)
    return (
        gains
        * background_power
        * _compute_mean_power(power)
        / _compute_mean_power(background_power)
    )


def synthesise_negatives(
    power: torch.Tensor, degrees_of_freedom: torch.Tensor, config: AugmentationConfig
) -> torch.Tensor:
    """Return a synthetic negative on the noise floor of each example.

    A negative is noise only, a whistle, or the example's call shifted by at least a sixth of the
    mel bands.
    """
    batch_size, frame_count, _ = power.shape
    noise_floor = 2 * power.kthvalue(frame_count // 4, 1, keepdim=True).values
    # A limit relative to the neighbouring bands removes sustained tones from the noise floor.
    local_minimum = -functional.max_pool1d(-noise_floor, 9, 1, 4)
    noise_floor = torch.minimum(noise_floor, local_minimum * 3)
    whistles = _synthesise_whistles(batch_size, frame_count)
    min_shift_bands = MEL_BAND_COUNT // 6
    shift_bands = int(torch.randint(min_shift_bands, MEL_BAND_COUNT - min_shift_bands, ()))
    shifted_calls = (power / noise_floor).roll(shift_bands, 2)
    is_whistle = draw_bernoulli_mask(batch_size, config.whistle_probability)
    has_foreground = draw_bernoulli_mask(batch_size, 1 - config.noise_negative_probability)
    foreground = torch.where(is_whistle, whistles, shifted_calls) * has_foreground
    return noise_floor * (draw_noise_power(power.shape, degrees_of_freedom) + foreground)


def perturb_recording_conditions(power: torch.Tensor, config: AugmentationConfig) -> torch.Tensor:
    """Apply a random frequency response, contrast exponent and temporal envelope."""
    batch_size, frame_count, _ = power.shape
    power = power * torch.exp(config.filter_strength * _draw_log_responses(batch_size, config))
    exponents = torch.exp(config.contrast_range * draw_uniform(batch_size, 1, 1))
    power = (power / _compute_mean_power(power)) ** exponents
    log_envelopes = draw_smooth_curves(batch_size, frame_count, config.envelope_order)
    return power * torch.exp(config.envelope_strength * log_envelopes)[:, :, None]


def shift_mel_bands(power: torch.Tensor, max_shift_bands: float) -> torch.Tensor:
    """Shift each example in frequency by a random number of bands, with linear interpolation."""
    bands = torch.arange(MEL_BAND_COUNT).float()
    shifts = max_shift_bands * draw_uniform(len(power), 1)
    source_bands = (bands + shifts).clamp(0, MEL_BAND_COUNT - 1)
    return power @ (1 - (source_bands[:, None] - bands[:, None]).abs()).clamp(min=0)


def perturb_negative_spectrum(power: torch.Tensor, config: AugmentationConfig) -> torch.Tensor:
    """Apply a random gain, frequency response and frequency shift to synthetic negatives."""
    gain = torch.exp(
        config.gain_range * draw_uniform(len(power), 1, 1)
        + config.background_filter_strength * _draw_log_responses(len(power), config)
    )
    return shift_mel_bands(power, config.negative_shift_bands) * gain


def perturb_call_gain(power_over_noise: torch.Tensor, config: AugmentationConfig) -> torch.Tensor:
    """Apply a random gain and frequency response to the power above twice the noise floor."""
    batch_size = len(power_over_noise)
    gain = torch.exp(
        config.gain_range * draw_uniform(batch_size, 1, 1)
        + config.gain_filter_strength * _draw_log_responses(batch_size, config)
    )
    return power_over_noise + (power_over_noise - 2).clamp(min=0) * (gain - 1)


def add_background(
    power_over_noise: torch.Tensor,
    call_snr: torch.Tensor,
    background: torch.Tensor,
    config: AugmentationConfig,
) -> torch.Tensor:
    """Mix in `background` with a random gain and frequency response, keeping the floor at 1."""
    batch_size = len(power_over_noise)
    log_gain = config.background_gain + config.background_gain_range * draw_uniform(
        batch_size, 1, 1
    )
    # Calls with a low SNR get less background, since a fully masked call would be label noise.
    snr_factor = (call_snr / config.high_snr).clamp(0.05, 1)
    gain = snr_factor * torch.exp(
        log_gain + config.background_filter_strength * _draw_log_responses(batch_size, config)
    )
    return (power_over_noise + gain * background) / (1 + gain)


def attenuate_calls(
    power_over_noise: torch.Tensor,
    call_snr: torch.Tensor,
    background: torch.Tensor,
    config: AugmentationConfig,
) -> torch.Tensor:
    """Simulate distance by fading examples into `background`, down to `min_attenuated_snr`."""
    batch_size = len(power_over_noise)
    # Attenuations are natural logarithms of power ratios.
    max_attenuation = (call_snr / config.min_attenuated_snr).clamp(min=1).log()
    is_attenuated = draw_bernoulli_mask(batch_size, config.attenuation_probability)
    attenuation = max_attenuation * is_attenuated * torch.rand(batch_size, 1, 1)
    log_responses = _draw_log_responses(batch_size, config)
    attenuation = attenuation * (1 + config.attenuation_filter_strength * log_responses)
    gain = torch.exp(-attenuation.clamp(min=0))
    return gain * power_over_noise + (1 - gain) * background


def add_distractors(
    power_over_noise: torch.Tensor,
    call_snr: torch.Tensor,
    negatives: torch.Tensor,
    config: AugmentationConfig,
) -> torch.Tensor:
    """Add synthetic negatives, scaled relative to `call_snr`, to examples with a high SNR."""
    gains = _draw_mixing_gains(len(power_over_noise), config.distractor)
    gains = gains * (call_snr > config.high_snr)
    negative_peaks = negatives.amax((1, 2), keepdim=True)
    return power_over_noise + gains * call_snr * negatives / (negative_peaks + 1)


def apply_noise_and_masks(network_input: torch.Tensor, config: AugmentationConfig) -> torch.Tensor:
    """Add Gaussian noise, then apply one frequency mask and one time mask (SpecAugment).

    Args:
        network_input: Shape (batch_size, channel_count, band_count, frame_count).
        config: The strengths of the noise and the masks.
    """
    batch_size, _, band_count, frame_count = network_input.shape
    noise_std = config.input_noise_std * torch.rand(batch_size, 1, 1, 1)
    noisy_input = network_input + noise_std * torch.randn(batch_size, 1, band_count, frame_count)
    band_mask = _draw_axis_mask(batch_size, band_count, config.max_mask_fraction)
    time_mask = _draw_axis_mask(batch_size, frame_count, config.max_mask_fraction)
    return noisy_input * band_mask[:, None, :, None] * time_mask[:, None, None]


def _draw_axis_mask(batch_size: int, axis_size: int, max_fraction: float) -> torch.Tensor:
    """Draw a mask of shape (batch_size, axis_size) that is False in one interval of each row."""
    width = max_fraction * axis_size * torch.rand(batch_size, 1)
    offsets = torch.arange(axis_size) - (axis_size - width) * torch.rand(batch_size, 1)
    return (offsets < 0) | (offsets >= width)


def _synthesise_whistles(batch_size: int, frame_count: int) -> torch.Tensor:
    """Return the power over the noise floor of tones with a Gaussian profile across the bands."""
    centre_band = MEL_BAND_COUNT * torch.rand(batch_size, 1)
    sweep_bands = MAX_WHISTLE_SWEEP_BANDS * torch.rand(batch_size, 1) ** 2
    contour = draw_smooth_curves(batch_size, frame_count, WHISTLE_PITCH_ORDER)
    pitch_bands = centre_band + sweep_bands * contour
    width_bands = (
        MIN_WHISTLE_WIDTH_BANDS + MAX_EXTRA_WHISTLE_WIDTH_BANDS * torch.rand(batch_size, 1, 1) ** 2
    )
    squared_distance = ((torch.arange(MEL_BAND_COUNT) - pitch_bands[:, :, None]) / width_bands) ** 2
    log_envelope = (
        draw_smooth_curves(batch_size, frame_count, WHISTLE_ENVELOPE_ORDER)
        - 2 * torch.linspace(-1, 1, frame_count) ** 2
    )
    log_gain = MAX_WHISTLE_LOG_GAIN * torch.rand(batch_size, 1, 1)
    log_power = log_envelope[:, :, None] - squared_distance + log_gain
    return torch.exp(log_power.clamp(min=-20))


def _draw_log_responses(batch_size: int, config: AugmentationConfig) -> torch.Tensor:
    """Draw the logarithms of smooth frequency responses, of shape (batch_size, 1, band_count)."""
    return draw_smooth_curves(batch_size, MEL_BAND_COUNT, config.filter_order)[:, None]


def _draw_mixing_gains(batch_size: int, gain: MixingGain) -> torch.Tensor:
    """Draw a log-uniform gain for each example, or 0 where the sound is not added."""
    gains = gain.max_gain * 10 ** (-gain.range_decades * torch.rand(batch_size, 1, 1))
    return gains * draw_bernoulli_mask(batch_size, gain.probability)


def _compute_mean_power(power: torch.Tensor) -> torch.Tensor:
    return power.mean((1, 2), keepdim=True)
