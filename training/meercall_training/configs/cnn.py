"""The hyperparameters of the paper's raw-waveform CNN."""

import math
from dataclasses import dataclass, field

from meercall_training.configs.classifiers import SvmConfig
from meercall_training.settings import PAPER_MIN_SECONDS


@dataclass(frozen=True, kw_only=True)
class CnnConfig:
    """The network, its training with Adam, and the SVM on its hidden layer.

    Attributes:
        filter_counts: The output channels of each convolution.
        kernel_sizes: The kernel size of each convolution, in samples or frames of its input.
        strides: The stride of each convolution, in the same unit.
        pool_size: The size and stride of the max pooling after each convolution, in frames.
        hidden_size: The units of the hidden layer, whose output is the embedding.
        epoch_count: The passes over the training calls at a training effort of 1.
        learning_rate: Adam's constant learning rate.
        batch_size: The calls in a batch.
        min_clip_seconds: Shorter clips are repeated to this length.
        min_sample_count: The same limit in samples, so that the last block outputs a few frames
            at any sample rate.
    """

    filter_counts: tuple[int, ...] = (40, 40, 80)
    kernel_sizes: tuple[int, ...] = (40, 7, 3)
    strides: tuple[int, ...] = (30, 1, 1)
    pool_size: int = 2
    hidden_size: int = 80
    epoch_count: int = 100
    learning_rate: float = 0.003
    batch_size: int = 32
    min_clip_seconds: float = PAPER_MIN_SECONDS
    min_sample_count: int = 1600
    svm: SvmConfig = field(default_factory=SvmConfig)

    @property
    def total_stride(self) -> int:
        """The distance between the last block's frames, in samples."""
        return math.prod(stride * self.pool_size for stride in self.strides)
