"""texture: statistics of random filters on mel spectrograms at several resolutions.

The spectrograms have a fixed hop, so they keep details that melnet's grid averages out, such as
pulses, roughness and closely spaced harmonics. Only the kernel ridge classifier is trained, so two
calls per class are enough, and no checkpoint is downloaded.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional

from meercall.audio.samples import FloatArray
from meercall.checksums import compute_checksum
from meercall.dsp.mel import MIN_FREQUENCY_HZ, make_mel_filter_bank
from meercall_training.configs.texture import TextureConfig
from meercall_training.methods.front_end import MelSpectrogram
from meercall_training.methods.interface import FeatureSet, FeatureSetRequest
from meercall_training.methods.kernel_ridge import fit_kernel_ridge
from meercall_training.methods.pretrained.speech_transformers import standardise_waveforms
from meercall_training.methods.torch_tools import export_module, use_torch_seed
from meercall_training.settings import FitSettings

# The centre of each third of a call, as a fraction of its duration.
TIME_SEGMENT_CENTRES = torch.tensor([1, 3, 5]) / 6
SCORING_COST = 5  # relative to melnet


def _build_spectrogram(
    sample_rate: int, window_ms: int, hop_ms: int, band_count: int
) -> MelSpectrogram:
    # Both sizes are rounded to an even number of samples.
    window_size, hop_size = (2 * round(ms * sample_rate / 2000) for ms in (window_ms, hop_ms))
    bank = make_mel_filter_bank(
        sample_rate, window_size, (MIN_FREQUENCY_HZ, sample_rate / 2), band_count=band_count
    )
    return MelSpectrogram(bank, window_size=window_size, hop_size=hop_size)


class TextureEncoder(nn.Module):
    """Filter statistics, band statistics, the modulation spectrum and the duration of a clip."""

    filters: torch.Tensor
    modulation_hz: torch.Tensor

    def __init__(self, sample_rate: int, config: TextureConfig) -> None:
        super().__init__()
        self._config = config
        nominal_sample_rate = min(sample_rate, config.max_sample_rate)
        resolutions = zip(config.window_ms, config.hop_ms, config.band_counts, strict=True)
        self.spectrograms = nn.ModuleList(
            _build_spectrogram(nominal_sample_rate, *resolution) for resolution in resolutions
        )
        filter_shape = config.filter_count, 1, config.filter_size, config.filter_size
        filters = np.random.default_rng(config.filter_seed).normal(size=filter_shape)
        filters -= filters.mean(axis=(2, 3), keepdims=True)
        self.register_buffer("filters", torch.tensor(filters).float())
        modulation_hz = np.geomspace(*config.modulation_range_hz, config.modulation_bin_count)
        self.register_buffer("modulation_hz", torch.tensor(modulation_hz).float())

    def forward(self, waveform: torch.Tensor) -> torch.Tensor:
        """Map shape (1, sample_count) to (1, feature_count)."""
        standardised = standardise_waveforms(waveform, epsilon=1e-14)
        powers = [spectrogram(standardised) + 1e-12 for spectrogram in self.spectrograms]
        powers = [power / power.mean() for power in powers]
        log_duration = torch.log(torch.ones(self._config.duration_weight) * waveform.shape[1])
        statistics = []
        for power in powers:
            statistics += self._compute_filter_statistics(power)
            statistics += _compute_band_statistics(power, self._config.power_floor)
        statistics += [self._compute_modulation_spectrum(powers[0]), log_duration]
        return torch.cat([statistic.flatten() for statistic in statistics])[None]

    def _compute_filter_statistics(self, power: torch.Tensor) -> list[torch.Tensor]:
        """Pool each filter's rectified response to `power`, of shape (band_count, frame_count).

        Returns:
            The amplitude-weighted mean and the maximum over time in each frequency zone, of shape
            (2, filter_count, zone_count), and the log of the amplitude-weighted mean over the whole
            spectrogram, of shape (filter_count,).
        """
        config = self._config
        log_power = (power + config.power_floor).log()
        padded = functional.pad(log_power[None, None], (config.filter_size // 2,) * 4, "replicate")
        responses = functional.conv2d(padded, self.filters, stride=(1, 2))[0].relu()
        amplitude = power[:, ::2].sqrt()
        frame_weights = amplitude.sum(0)
        band_means = (responses * frame_weights).sum(2) / frame_weights.sum()
        by_band = torch.stack([band_means, responses.amax(2)])
        overall_means = (responses * amplitude).sum((1, 2)) / amplitude.sum()
        by_zone = by_band.reshape(2, config.filter_count, config.zone_count, -1).mean(3)
        return [by_zone, (overall_means + config.power_floor).log()]

    def _compute_modulation_spectrum(self, power: torch.Tensor) -> torch.Tensor:
        """Return the log power spectrum of the amplitude envelope in each frequency zone."""
        config, frame_count = self._config, power.shape[1]
        zones = (power + config.power_floor).reshape(config.modulation_zone_count, -1, frame_count)
        envelope = zones.mean(1).sqrt()
        envelope = envelope / envelope.mean(1, keepdim=True) - 1
        radians_per_hz = 2e-3 * np.pi * config.hop_ms[0]
        angles = torch.arange(frame_count)[:, None] * self.modulation_hz * radians_per_hz
        spectrum = (envelope @ angles.cos()).square() + (envelope @ angles.sin()).square()
        return (spectrum / frame_count + config.modulation_floor**2).log()


def _compute_band_statistics(power: torch.Tensor, power_floor: float) -> list[torch.Tensor]:
    """Summarise each band of `power`, of shape (band_count, frame_count), over time.

    Returns:
        The mean, standard deviation and maximum of the log power, the log of the mean power, and
        the Gaussian-weighted mean log power around each of `TIME_SEGMENT_CENTRES`.
    """
    log_power = (power + power_floor).log()
    mean = log_power.mean(1)
    std = ((log_power - mean[:, None]).square().mean(1) + power_floor).sqrt()
    relative_times = (torch.arange(power.shape[1])[:, None] + 0.5) / power.shape[1]
    segment_weights = torch.softmax(-(6 * (relative_times - TIME_SEGMENT_CENTRES)).square(), 0)
    segment_means = log_power @ segment_weights
    return [mean, std, log_power.amax(1), (power.mean(1) + power_floor).log(), segment_means]


@dataclass(frozen=True)
class TextureFeatures:
    """The output of `TextureEncoder`, as `FixedFeatures`."""

    sample_rate: int
    config: TextureConfig

    @property
    def cache_key(self) -> str:
        return f"texture {self.sample_rate} Hz {compute_checksum(repr(self.config).encode())[:12]}"

    def compute_features(
        self, waveforms: Sequence[FloatArray], _fit_settings: FitSettings
    ) -> dict[str, FloatArray]:
        with use_torch_seed(0), torch.no_grad():
            encoder = TextureEncoder(self.sample_rate, self.config)
            embeddings = [encoder(torch.from_numpy(waveform)[None]) for waveform in waveforms]
        return {self.cache_key: torch.cat(embeddings).numpy()}

    def export_graph(self) -> onnx.ModelProto:
        return export_module(
            TextureEncoder(self.sample_rate, self.config),
            {"waveform": torch.ones(1, 4000)},
            ["embedding"],
        )


def build_feature_set(request: FeatureSetRequest) -> FeatureSet:
    """Build the `texture` feature set."""
    config, sample_rate = request.configs.texture, request.sample_rate
    max_window_size = config.window_ms[-1] * min(sample_rate, config.max_sample_rate) // 1000
    return FeatureSet(
        fit=partial(fit_kernel_ridge, config=config.kernel_ridge),
        sample_rate=sample_rate,
        min_sample_count=max_window_size,
        config=config,
        fixed_features=TextureFeatures(sample_rate, config),
        max_training_rows=config.kernel_ridge.max_training_rows,
        scoring_cost=SCORING_COST,
    )
