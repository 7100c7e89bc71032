"""The detector's training loss."""

from dataclasses import dataclass, replace

import torch
from torch.nn import functional
from torch.nn.functional import binary_cross_entropy_with_logits

from meercall.detection.events import CALL_ROW, FIRST_CLASS_ROW, ONSET_ROW
from meercall_training.configs.detector import DetectorLossConfig
from meercall_training.detector.frame_store import NO_CALL_LABEL
from meercall_training.detector.network import DetectorNetwork
from meercall_training.detector.soundscapes import SoundscapeMixer, TrainingBatch, dilate_mask


@dataclass(frozen=True)
class DetectorLoss:
    """Draws a batch and returns its loss, and updates the weights for hard-negative mining.

    In the examples of synthetic negatives, the negatives train only the out-of-distribution (OOD)
    head, so a negative that resembles a call does not lower recall.

    Attributes:
        background_weight: The loss weight of the non-stationary background between those negatives.
        has_partial_labels: Whether the labelled background may contain unlabelled calls.
    """

    network: DetectorNetwork
    mixer: SoundscapeMixer
    background_weight: float
    has_partial_labels: bool
    config: DetectorLossConfig

    def __call__(self) -> torch.Tensor:
        device, mixer, config = self.network.head.weight.device, self.mixer, self.config
        batch = TrainingBatch(
            *(tensor.to(device) for tensor in vars(mixer.draw_labelled_batch()).values())
        )
        negatives, is_audible = (tensor.to(device) for tensor in mixer.draw_negative_batch())
        # The network's batch consists of the labelled examples, followed by the negative examples.
        labelled, negative = slice(mixer.config.batch_size), slice(mixer.config.batch_size, None)
        logits, ood_logits, overlap_logits = self.network(
            torch.cat([batch.power_over_noise, negatives])
        )
        call_probabilities = torch.sigmoid(logits[:, CALL_ROW].detach())
        is_near_call = dilate_mask(batch.is_in_call)
        if self.has_partial_labels:
            # Background that the network scores as a call may be an unlabelled call.
            reliability = (1 - call_probabilities[labelled]) ** config.partial_label_exponent
            batch = replace(
                batch, weights=batch.weights * torch.where(is_near_call, 1, reliability)
            )

        false_alarms = call_probabilities[labelled] * ((batch.weights > 0) & ~is_near_call)
        mixer.labelled_sampler.update_weights(
            false_alarms[: mixer.config.hard_examples_per_batch].amax(1)
        )
        false_accepts = call_probabilities[negative] * torch.sigmoid(-ood_logits[negative].detach())
        mixer.negative_sampler.update_weights(false_accepts.amax(1))

        call_ood_loss = _compute_weighted_mean(
            functional.softplus(ood_logits[labelled]), batch.is_in_call * batch.weights
        )
        negative_weights = call_probabilities[negative] + config.min_negative_weight * is_audible
        negative_ood_loss = _compute_weighted_mean(
            functional.softplus(-ood_logits[negative]), negative_weights
        )
        is_background = ~dilate_mask(is_audible)
        background_losses = functional.softplus(logits[negative, CALL_ROW]) * is_background
        return (
            config.frame_weight * _compute_frame_loss(logits[labelled], batch, config)
            + _compute_class_loss(logits[labelled], overlap_logits[labelled], batch, config)
            + self.background_weight * background_losses.mean()
            + config.ood_weight
            * (config.in_distribution_weight * call_ood_loss + negative_ood_loss)
        )


def _compute_frame_loss(
    logits: torch.Tensor, batch: TrainingBatch, config: DetectorLossConfig
) -> torch.Tensor:
    """Return the binary cross-entropy of the call output plus that of the onsets and offsets."""
    weights = batch.weights * torch.where(batch.is_in_call, config.positive_weight, 1)
    is_labelled = (batch.weights > 0).float()[:, None]
    edge_loss = binary_cross_entropy_with_logits(
        logits[:, ONSET_ROW:FIRST_CLASS_ROW], batch.edge_targets.transpose(1, 2), is_labelled
    )
    call_loss = binary_cross_entropy_with_logits(
        logits[:, CALL_ROW], batch.is_in_call.float(), weights
    )
    return call_loss + edge_loss


def _compute_class_loss(
    logits: torch.Tensor,
    overlap_logits: torch.Tensor,
    batch: TrainingBatch,
    config: DetectorLossConfig,
) -> torch.Tensor:
    """Return the class and overlap cross-entropies, averaged over the frames within calls.

    Where two calls overlap, each call's class has a target probability of 0.5.
    """
    is_in_call = batch.is_in_call
    label_pairs = batch.labels[is_in_call]
    class_logits = logits[:, FIRST_CLASS_ROW:].transpose(1, 2)[is_in_call]
    # Where there is a single call, its label fills both entries of the pair.
    target_pairs = label_pairs.where(label_pairs != NO_CALL_LABEL, label_pairs[:, :1])
    targets = functional.one_hot(target_pairs, class_logits.shape[1]).float().mean(1)
    class_losses = functional.cross_entropy(
        class_logits, targets, reduction="none", label_smoothing=config.label_smoothing
    )
    overlap_losses = binary_cross_entropy_with_logits(
        overlap_logits[is_in_call], (label_pairs[:, 1] != NO_CALL_LABEL).float(), reduction="none"
    )
    losses = config.class_weight * class_losses + config.overlap_weight * overlap_losses
    losses = losses * batch.weights[is_in_call]
    return losses.sum() / max(len(losses), 1)


def _compute_weighted_mean(losses: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Return the weighted mean, with 1 added to the denominator because all weights may be 0."""
    return (losses * weights).sum() / (weights.sum() + 1)
