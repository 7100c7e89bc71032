"""Device selection, seeding, the training loop and ONNX export for the torch models."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import onnx
import torch
from torch import nn

from meercall.errors import MeercallError
from meercall.scoring.classifier import PADDING_INPUT_NAME
from meercall_training.configs.optimiser import OptimiserConfig
from meercall_training.methods.interface import OPSET_VERSION

# torch's random generator and exporter have global state, and a cluster worker may run threads.
_TORCH_STATE_LOCK = threading.RLock()
EXPORTER_LOGGER_NAMES = ("torch.onnx", "onnxscript", "onnx_ir")


def select_device(name: str) -> torch.device:
    """Return the device for `--device`, and make cuDNN deterministic and full-precision.

    Raises:
        MeercallError: `name` is `cuda`, but no GPU is available.
    """
    if name == "cuda" and not torch.cuda.is_available():
        raise MeercallError(
            "--device cuda: no GPU is available to torch. "
            "Check that a CUDA build of torch is installed, or use --device cpu"
        )
    # With TF32's reduced precision, the network's outputs would differ from the exported graph's.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def use_torch_seed(seed: int) -> Iterator[None]:
    """Run a block reproducibly: seeded, on one thread, and with exclusive use of the generator.

    Denormal numbers, which are slow on a CPU, are flushed to zero within the block.
    """
    with _TORCH_STATE_LOCK:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        torch.manual_seed(seed)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)


def train_one_cycle(
    network: nn.Module,
    compute_batch_loss: Callable[[], torch.Tensor],
    step_count: int,
    config: OptimiserConfig,
) -> None:
    """Train `network` with AdamW and a one-cycle schedule, and leave it on the CPU."""
    step_count = max(step_count, config.min_step_count)
    optimiser = torch.optim.AdamW(
        network.parameters(), config.learning_rate, weight_decay=config.weight_decay, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, config.learning_rate, step_count, pct_start=config.warmup_fraction
    )
    network.train()
    for _ in range(step_count):
        optimiser.zero_grad()
        compute_batch_loss().backward()
        optimiser.step()
        schedule.step()
    network.eval().cpu()


def build_conv_block(
    in_channels: int, out_channels: int, stride: int | tuple[int, int] = 1
) -> nn.Sequential:
    """Build a padded 3x3 convolution, followed by batch normalisation and ReLU."""
    convolution = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def export_module(
    module: nn.Module, example_inputs: Mapping[str, torch.Tensor], output_names: list[str]
) -> onnx.ModelProto:
    """Export `module` to ONNX.

    Args:
        module: The module, which is switched to evaluation mode.
        example_inputs: An example of each input, by name. Axis 1 of the first is time, and is
            dynamic. If one is named `PADDING_INPUT_NAME`, axis 0 of every input is dynamic too. A
            dynamic axis needs an example size of 2 or more.
        output_names: The name of each output.
    """
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass, NameFixPass

    for name in EXPORTER_LOGGER_NAMES:
        logging.getLogger(name).setLevel(logging.ERROR)
    batch_axis = {0: "clips"} if PADDING_INPUT_NAME in example_inputs else {}
    dynamic_shapes = (batch_axis | {1: "time"}, *[batch_axis] * (len(example_inputs) - 1))
    with _TORCH_STATE_LOCK, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            tuple(example_inputs.values()),
            input_names=list(example_inputs),
            output_names=output_names,
            dynamic_shapes=dynamic_shapes,
            opset_version=OPSET_VERSION,
            verbose=False,
        )
    assert program
    # The metadata holds stack traces with local file paths.
    ClearMetadataAndDocStringPass()(program.model)
    # An intermediate value takes its operator's name, which can equal an output's (`embedding`).
    NameFixPass()(program.model)
    return program.model_proto
