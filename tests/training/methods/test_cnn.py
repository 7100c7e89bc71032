import numpy as np
import torch

from meercall_training.configs.cnn import CnnConfig
from meercall_training.methods import cnn


def test_packed_batch_embeddings_equal_single_clip_embeddings():
    config = CnnConfig()
    network = cnn.RawWaveformCnn(3, config)
    clips = [
        np.random.default_rng(size).normal(size=size).astype(np.float32)
        for size in range(1600, 2200, 37)
    ]
    packed = network.embed_packed_batch([cnn.align_to_stride(clip, config) for clip in clips])
    expected = torch.cat([network(torch.from_numpy(clip)[None]) for clip in clips])
    torch.testing.assert_close(packed, expected, atol=1e-5, rtol=1e-4)
