"""Build the detector's training batches by cropping, augmenting and mixing spectrograms.

All spectrograms are in power over the noise floor, so backgrounds from different recordings can be
joined without a discontinuity.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch

from meercall.dsp.noise_floor import MAX_POWER_OVER_NOISE, MEAN_NORMALISED_NOISE_POWER
from meercall_training.configs.augmentation import AugmentationConfig
from meercall_training.configs.detector import DetectorConfig, DetectorMixingConfig
from meercall_training.detector.frame_store import (
    FRAME_DTYPE,
    INDEX_STRIDE_FRAMES,
    NO_CALL_LABEL,
    FrameStore,
)
from meercall_training.detector.synthetic_negatives import SyntheticSpectrograms
from meercall_training.methods import augmentation
from meercall_training.methods.augmentation import draw_uniform


@dataclass(frozen=True)
class TrainingBatch:
    """Training examples and their targets. Each shape begins with (batch_size, frame_count).

    Attributes:
        power_over_noise: The spectrograms. The last axis is the mel band.
        labels: The class indices of a call and of a call that overlaps it, or `NO_CALL_LABEL`.
        edge_targets: The Gaussian onset target and offset target, from 0 to 1.
        weights: The loss weight of each frame, which is 0 in unlabelled time.
    """

    power_over_noise: torch.Tensor
    labels: torch.Tensor
    edge_targets: torch.Tensor
    weights: torch.Tensor

    @property
    def is_in_call(self) -> torch.Tensor:
        """The mask of the frames within calls, with shape (batch_size, frame_count)."""
        return self.labels[:, :, 0] != NO_CALL_LABEL


class HardExampleSampler:
    """Hard-negative mining: draws each example with a weight that grows with its latest error."""

    def __init__(self, example_count: int, config: DetectorMixingConfig) -> None:
        self._weights = torch.full((example_count,), float(config.initial_sampling_weight))
        self._min_weight = config.min_sampling_weight

    def draw_indices(self, count: int) -> torch.Tensor:
        """Draw `count` example indices, with replacement."""
        self._last_indices = torch.multinomial(self._weights, count, replacement=True)
        return self._last_indices

    def update_weights(self, errors: torch.Tensor) -> None:
        """Record the network's error, from 0 to 1, on each example of the last draw."""
        self._weights[self._last_indices] = self._min_weight + errors.cpu()


class SoundscapeMixer:
    """Draws augmented batches of labelled audio, and batches of synthetic negatives.

    Args:
        frame_store: The labelled audio.
        synthetic_spectrograms: The synthetic negatives and backgrounds.
        call_count: The number of training calls, which sets the range of the frequency shift.
        frame_count: The length of each example, in frames.
        config: The detector's hyperparameters.
    """

    def __init__(
        self,
        frame_store: FrameStore,
        synthetic_spectrograms: SyntheticSpectrograms,
        call_count: int,
        frame_count: int,
        config: DetectorConfig,
    ) -> None:
        self._frame_store, self._frame_count = frame_store, frame_count
        self.config, self._augmentation = config.mixing, config.augmentation
        shift_by_call_count = config.augmentation.shift_bands_by_call_count
        self._max_shift_bands = shift_by_call_count.interpolate_value(call_count)
        self._recorded_background = torch.from_numpy(frame_store.background_frames)
        self._synthetic_background = torch.from_numpy(synthetic_spectrograms.backgrounds)
        # Square-root sampling: rare classes are oversampled, but not to a uniform distribution.
        class_weights = np.bincount(frame_store.call_labels, frame_store.call_weights)
        call_weights = frame_store.call_weights / np.sqrt(class_weights[frame_store.call_labels])
        self._cumulative_call_weights = torch.from_numpy(np.cumsum(call_weights))
        # Hard-negative mining chooses among labelled frames that are half an example apart.
        self._mining_anchors = torch.from_numpy(
            frame_store.labelled_indices[:: frame_count // 2 // INDEX_STRIDE_FRAMES].copy()
        )
        negatives = torch.from_numpy(synthetic_spectrograms.negatives)
        self._negatives = negatives.unfold(0, frame_count, frame_count).transpose(1, 2)
        self.labelled_sampler = HardExampleSampler(len(self._mining_anchors), config.mixing)
        self.negative_sampler = HardExampleSampler(len(self._negatives), config.mixing)

    def draw_labelled_batch(self) -> TrainingBatch:
        """Draw an augmented batch of labelled audio.

        The first `hard_examples_per_batch` examples come from `labelled_sampler`. Each remaining
        example is cropped around a call.
        """
        batch_size, hard_count = self.config.batch_size, self.config.hard_examples_per_batch
        config = self._augmentation
        hard_anchors = self._mining_anchors[self.labelled_sampler.draw_indices(hard_count)]
        offsets = self.config.position_range * draw_uniform(batch_size, 1)
        positions = (self._frame_count * (0.5 + offsets)).long()
        anchors = torch.cat([hard_anchors, self._draw_call_frames(batch_size - hard_count)])
        batch = self._crop_examples(anchors, positions)

        is_overlapping = torch.rand(batch_size, 1) < config.overlap_probability
        paste_positions = torch.where(is_overlapping, positions, positions.roll(1, 0))
        source_batch = self._crop_examples(self._draw_call_frames(batch_size), paste_positions)
        batch = _paste_calls(batch, source_batch, paste_positions, config)

        power = augmentation.perturb_call_gain(batch.power_over_noise, config)
        power = augmentation.add_background(
            power, _compute_call_snr(power, batch), self._draw_recorded_noise(batch_size), config
        )
        power = augmentation.attenuate_calls(
            power, _compute_call_snr(power, batch), self._draw_backgrounds(batch_size), config
        )
        batch = replace(batch, power_over_noise=power.clamp(max=MAX_POWER_OVER_NOISE))
        return self._add_distractors(batch)

    def draw_negative_batch(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Draw examples of synthetic negatives over a background.

        Returns:
            The power over noise, with shape (negatives_per_batch, frame_count, band_count), and the
            mask of the frames in which a negative is audible.
        """
        count = self.config.negatives_per_batch
        negatives = self._negatives[self.negative_sampler.draw_indices(count)]
        negatives = augmentation.perturb_negative_spectrum(negatives, self._augmentation)
        power = (self._draw_backgrounds(count) + negatives).clamp(max=MAX_POWER_OVER_NOISE)
        return power, negatives.amax(2) > self.config.audible_snr

    def _add_distractors(self, batch: TrainingBatch) -> TrainingBatch:
        """Mix in synthetic negatives, and down-weight the frames that contain only a negative.

        The weight is lower because a negative may be indistinguishable from a call.
        """
        negatives = self._negatives[torch.randint(len(self._negatives), (self.config.batch_size,))]
        power = augmentation.add_distractors(
            batch.power_over_noise,
            _compute_call_snr(batch.power_over_noise, batch),
            negatives,
            self._augmentation,
        )
        is_audible = (power - batch.power_over_noise).amax(2) > self.config.audible_snr
        weight_factors = torch.where(
            is_audible & ~batch.is_in_call, self.config.distractor_weight, 1
        )
        return replace(batch, power_over_noise=power, weights=weight_factors * batch.weights)

    def _draw_call_frames(self, count: int) -> torch.Tensor:
        """Draw the store indices of `count` frames within calls, by inverse transform sampling."""
        cumulative = self._cumulative_call_weights
        indices = torch.searchsorted(cumulative, torch.rand(count).double() * cumulative[-1])
        return torch.from_numpy(self._frame_store.call_indices)[indices]

    def _crop_examples(self, anchors: torch.Tensor, positions: torch.Tensor) -> TrainingBatch:
        """Crop an example around each anchor, with a random time stretch and frequency shift.

        Args:
            anchors: Frame indices in the store, with shape (batch_size,).
            positions: The index of each anchor within its example, with shape (batch_size, 1).
        """
        time_scales = torch.exp(self._augmentation.time_stretch * draw_uniform(len(positions), 1))
        offsets = (torch.arange(self._frame_count) - positions) * time_scales
        frame_indices = anchors[:, None] + offsets.round().long()
        frames = np.stack([self._frame_store.read_frames(row) for row in frame_indices.numpy()])
        sqrt_power, labels, edge_targets, weights = (
            torch.from_numpy(frames[name].copy()) for name in FRAME_DTYPE.names or ()
        )
        power = augmentation.shift_mel_bands(sqrt_power.float().square(), self._max_shift_bands)
        return TrainingBatch(power, labels.long(), edge_targets.float(), weights.float())

    def _draw_backgrounds(self, count: int) -> torch.Tensor:
        """Draw `count` backgrounds, each of which is either synthetic or recorded."""
        is_synthetic = augmentation.draw_bernoulli_mask(
            count, self.config.synthetic_background_probability
        )
        synthetic_noise = self._draw_segments(self._synthetic_background, count)
        return torch.where(is_synthetic, synthetic_noise, self._draw_recorded_noise(count))

    def _draw_recorded_noise(self, count: int) -> torch.Tensor:
        """Draw `count` backgrounds from the recordings, each with a random frequency shift."""
        segments = self._draw_segments(self._recorded_background, count)
        return augmentation.shift_mel_bands(segments, self._augmentation.background_shift_bands)

    def _draw_segments(self, frames: torch.Tensor, count: int) -> torch.Tensor:
        """Draw `count` circular segments of `frames`, each reversed with probability 0.5."""
        offsets = torch.arange(self._frame_count) * draw_uniform(count, 1).sign().long()
        return frames[(torch.randint(len(frames), (count, 1)) + offsets) % len(frames)]


def _compute_call_snr(power_over_noise: torch.Tensor, batch: TrainingBatch) -> torch.Tensor:
    """Return the geometric mean of the strongest band over each example's call frames.

    The result has the shape (batch_size, 1, 1), and is 1 for an example without calls.
    """
    is_in_call = batch.is_in_call
    # Digital silence has a power of 0, whose logarithm would make the loss NaN.
    log_peaks = power_over_noise.amax(2).clamp(min=MEAN_NORMALISED_NOISE_POWER).log()
    return ((log_peaks * is_in_call).sum(1) / (is_in_call.sum(1) + 1)).exp()[:, None, None]


def _paste_calls(
    batch: TrainingBatch, source: TrainingBatch, positions: torch.Tensor, config: AugmentationConfig
) -> TrainingBatch:
    """Add a call from `source` to some examples, to create adjacent and overlapping calls.

    Args:
        batch: The examples to which calls are added.
        source: An example for each of those. A call that already overlaps another is not pasted.
        positions: A frame of the call to paste in each source example. Shape (batch_size, 1).
        config: The probability of pasting, which is lower for faint calls.
    """
    source_labels = source.labels[:, :, 0]
    run_indices = (source_labels != source_labels.roll(1, 1)).cumsum(1)
    has_high_snr = _compute_call_snr(source.power_over_noise, source)[:, 0] > config.high_snr
    snr_factors = torch.where(has_high_snr, 1, config.low_snr_paste_factor)
    is_selected = torch.rand(len(positions), 1) < config.paste_probability * snr_factors
    mask = (run_indices == run_indices.gather(1, positions)) & is_selected
    mask &= ~(mask & (source.labels[:, :, 1] != NO_CALL_LABEL)).any(1, keepdim=True)

    # Subtracting 2 removes most of the source's noise, so that only the call is added.
    call_power = (source.power_over_noise - 2).clamp(min=0) * dilate_mask(mask, 1)[:, :, None]
    label_pairs = torch.stack([source_labels, batch.labels[:, :, 0]], 2)
    source_edge_targets = source.edge_targets * dilate_mask(mask)[:, :, None]
    return TrainingBatch(
        power_over_noise=batch.power_over_noise + call_power,
        labels=torch.where(mask[:, :, None], label_pairs, batch.labels),
        edge_targets=torch.maximum(batch.edge_targets, source_edge_targets),
        weights=torch.where(mask, source.weights, batch.weights),
    )


def dilate_mask(mask: torch.Tensor, radius_frames: int = 4) -> torch.Tensor:
    """Extend each run of a (batch_size, frame_count) mask by `radius_frames` on both sides."""
    return torch.max_pool1d(mask.float(), 2 * radius_frames + 1, 1, radius_frames) > 0
