"""Creating deterministic onnxruntime sessions, without logging or telemetry."""

import os
from pathlib import Path
from typing import Any

from meercall.errors import FileError


def create_onnx_session(graph: Path | bytes, *, use_memory_arena: bool = False) -> Any:
    """Return a single-threaded CPU `InferenceSession`.

    Args:
        graph: The path of an ONNX file, or its content.
        use_memory_arena: Whether to keep allocations between runs. Without the arena, memory is
            released after a long clip, but a series of large inputs fragments malloc's heap.

    Raises:
        FileError: onnxruntime cannot load the graph.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads this when it is imported
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Worker processes provide the parallelism. One thread also makes sums independent of --jobs.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # it would cache an allocation plan per input length
    options.enable_cpu_mem_arena = use_memory_arena
    options.log_severity_level = 4  # fatal errors only
    try:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no common base class
        name = graph if isinstance(graph, Path) else "the exported graph"
        raise FileError(name, f"cannot be loaded by onnxruntime: {error}") from None
