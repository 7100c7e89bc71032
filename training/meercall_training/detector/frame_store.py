"""Spectrogram frames and their training targets in a temporary file, which bounds memory use."""

import tempfile
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from meercall.dsp.mel import MEL_BAND_COUNT
from meercall.dsp.noise_floor import MEAN_NORMALISED_NOISE_POWER
from meercall_training.configs.detector import DetectorConfig, DetectorLossConfig
from meercall_training.detector.excerpts import SpectrogramExcerpt

NO_CALL_LABEL = -1
# A frame takes 106 bytes, which is 26 kB per second at 250 frames per second.
FRAME_DTYPE = np.dtype(
    [
        ("sqrt_power", "f2", MEL_BAND_COUNT),  # the square root keeps it in half precision's range
        ("labels", "i2", 2),  # the class indices of a call and of a call that overlaps it
        ("edges", "f2", 2),  # the Gaussian onset and offset targets
        ("weight", "f2"),  # the loss weight, which is 0 in unlabelled time
    ]
)
INDEX_STRIDE_FRAMES = 4  # the in-memory indices hold every fourth frame


class FrameStore:
    """The frames of all excerpts, concatenated on disk. Only the attributes are held in memory.

    Args:
        excerpts: The labelled audio, which is iterated once.
        classes: The class labels, in the order of the network's outputs.
        median_call_seconds: The duration of a call whose frames have the weight 1.
        excerpt_count: The number of excerpts, among which the background sample is divided.
        config: The detector's hyperparameters.

    Attributes:
        labelled_indices: The indices of labelled frames, subsampled by `INDEX_STRIDE_FRAMES`.
        call_indices: The indices of the frames within calls, subsampled likewise.
        call_labels: The class index of each frame in `call_indices`.
        call_weights: The sampling weight of each frame in `call_indices`. It is inversely
            proportional to the call's duration, so that every call has the same total weight.
        background_frames: The power over noise of a sample of the labelled frames without calls,
            with shape (frame_count, band_count). It is never empty.
    """

    def __init__(
        self,
        excerpts: Iterable[SpectrogramExcerpt],
        classes: Sequence[str],
        median_call_seconds: float,
        excerpt_count: int,
        config: DetectorConfig,
    ) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by __exit__
        self._frame_count = 0
        labelled_indices, call_indices, call_labels, call_weights, backgrounds = [], [], [], [], []
        max_background_frames = config.mixing.max_background_frames // excerpt_count + 1
        for excerpt in excerpts:
            frames = _encode_frames(excerpt, classes, median_call_seconds, config.loss)
            self._file.write(frames.tobytes())
            labels, weights = frames["labels"][:, 0], frames["weight"]
            rows = np.flatnonzero(labels != NO_CALL_LABEL)[::INDEX_STRIDE_FRAMES]
            call_indices.append(self._frame_count + rows)
            call_weights.append(weights[rows].astype(float) ** (1 / config.loss.duration_exponent))
            call_labels.append(labels[rows])
            labelled_rows = np.flatnonzero(weights)[::INDEX_STRIDE_FRAMES]
            labelled_indices.append(self._frame_count + labelled_rows)

            margin_seconds = config.mixing.background_margin_frames / excerpt.frame_rate
            is_near_call = excerpt.make_frame_mask(excerpt.pad_call_intervals(margin_seconds))
            background = excerpt.power_over_noise[(weights > 0) & ~is_near_call]
            backgrounds.append(background[:max_background_frames].copy())
            self._frame_count += len(frames)
        self.labelled_indices = np.concatenate(labelled_indices)
        self.call_indices = np.concatenate(call_indices)
        self.call_labels = np.concatenate(call_labels)
        self.call_weights = np.concatenate(call_weights)
        noise_floor_frame = np.full((1, MEL_BAND_COUNT), MEAN_NORMALISED_NOISE_POWER, np.float32)
        self.background_frames = np.concatenate([*backgrounds, noise_floor_frame])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def read_frames(self, indices: np.ndarray) -> np.ndarray:
        """Return the frames at `indices`, as an array of `FRAME_DTYPE`.

        Args:
            indices: In ascending order and close together, since their whole range is read. An
                index outside the store gives an unlabelled frame at the noise floor.
        """
        first, last = max(indices[0], 0), min(indices[-1], self._frame_count - 1)
        self._file.seek(first * FRAME_DTYPE.itemsize)
        block = np.frombuffer(
            self._file.read((last + 1 - first) * FRAME_DTYPE.itemsize), FRAME_DTYPE
        )
        frames = block[(indices - first).clip(0, len(block) - 1)]
        padding_frame = MEAN_NORMALISED_NOISE_POWER**0.5, NO_CALL_LABEL, 0, 0
        frames[(indices < first) | (indices > last)] = padding_frame
        return frames


def _encode_frames(
    excerpt: SpectrogramExcerpt,
    classes: Sequence[str],
    median_call_seconds: float,
    config: DetectorLossConfig,
) -> np.ndarray:
    """Return the excerpt's frames with their targets and weights, as an array of `FRAME_DTYPE`."""
    frames = np.zeros(len(excerpt.power_over_noise), FRAME_DTYPE)
    frames["sqrt_power"], frames["labels"] = np.sqrt(excerpt.power_over_noise), NO_CALL_LABEL
    frames["weight"] = excerpt.make_frame_mask(excerpt.labelled_intervals)
    frame_indices = np.arange(len(frames))
    for call in sorted(excerpt.calls, key=lambda call: (call.interval, call.label)):
        call_mask = excerpt.make_frame_mask([call.interval])
        frames["labels"][call_mask, 1] = frames["labels"][call_mask, 0]
        frames["labels"][call_mask, 0] = classes.index(call.label)
        weight = (median_call_seconds / call.seconds) ** config.duration_exponent
        frames["weight"][call_mask] = weight
        for targets, edge_s in zip(frames["edges"].T, call.interval, strict=True):
            z_scores = (frame_indices - edge_s * excerpt.frame_rate) / config.edge_std_frames
            is_near = np.abs(z_scores) < 4
            targets[is_near] = np.maximum(targets[is_near], np.exp(-0.5 * z_scores[is_near] ** 2))
    return frames
