"""The detector's network, which maps a noise-normalised spectrogram to logits for each frame."""

import torch
from torch import nn

from meercall.detection.events import FIRST_CLASS_ROW
from meercall.dsp.mel import MEL_BAND_COUNT
from meercall_training.configs.detector import DetectorNetworkConfig
from meercall_training.methods.torch_tools import build_conv_block


def _build_temporal_layer(channel_count: int, dilation: int) -> nn.Sequential:
    convolution = nn.Conv2d(
        channel_count,
        channel_count,
        kernel_size=(1, 3),
        padding=(0, dilation),
        dilation=(1, dilation),
        bias=False,
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(channel_count), nn.ReLU(inplace=True))


class DetectorNetwork(nn.Module):
    """Time-frequency convolutions, followed by a residual temporal convolutional network (TCN).

    The TCN runs at half the frame rate, and the head predicts two frames at each step. All
    convolutions are 2-D, because onnxruntime's fast kernels are.
    """

    def __init__(self, class_count: int, config: DetectorNetworkConfig) -> None:
        super().__init__()
        temporal_config = config.large if class_count >= config.large_class_count else config.small
        channel_count, filter_count = temporal_config.channel_count, config.filter_count
        self.example_frame_count = temporal_config.example_frame_count
        self._dropout = config.dropout
        # The last two outputs are the OOD logit and the overlap logit.
        self.output_channel_count = FIRST_CLASS_ROW + class_count + 2
        self.time_frequency_layers = nn.Sequential(
            nn.Conv2d(1, filter_count, kernel_size=(5, 4), stride=2, padding=(2, 1), bias=False),
            nn.BatchNorm2d(filter_count),
            nn.ReLU(inplace=True),
            build_conv_block(filter_count, filter_count, (2, 1)),
        )
        self.band_projection = nn.Sequential(
            nn.Conv2d(filter_count, channel_count, (MEL_BAND_COUNT // 4, 1), bias=False),
            nn.BatchNorm2d(channel_count),
            nn.ReLU(inplace=True),
        )
        self.temporal_layers = nn.ModuleList(
            _build_temporal_layer(channel_count, dilation) for dilation in temporal_config.dilations
        )
        self.head = nn.Conv2d(channel_count, 2 * self.output_channel_count, 1)

    def forward(self, power_over_noise: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Compute the outputs that `DETECTOR_OUTPUT_NAMES` names.

        Args:
            power_over_noise: Shape (batch_size, frame_count, band_count). `frame_count` is even.

        Returns:
            The call, onset, offset and class logits, with shape (batch_size, row_count,
            frame_count), then the OOD logits and the overlap logits, each with shape (batch_size,
            frame_count).
        """
        log_spectrogram = (torch.log(power_over_noise + 0.5) * 0.5).transpose(1, 2)[:, None]
        hidden = self.time_frequency_layers(log_spectrogram)
        if self.training:  # one dropout mask for all frames is much faster to draw
            hidden = hidden * nn.functional.dropout(torch.ones_like(hidden[..., :1]), self._dropout)
        hidden = self.band_projection(hidden)
        for layer in self.temporal_layers:
            hidden = hidden + layer(hidden)
        frame_pairs: torch.Tensor = self.head(hidden).reshape(
            power_over_noise.shape[0], self.output_channel_count, 2, -1
        )
        logits = frame_pairs.transpose(2, 3).flatten(2)
        return logits[:, :-2], logits[:, -2], logits[:, -1]
