"""BirdNET 2.4's embedding, from the `birdnet` package or `birdnet:FILE`, with a linear probe."""

from functools import partial
from pathlib import Path

import numpy as np
import onnx

from meercall.bundle.onnx_session import create_onnx_session
from meercall.errors import FileError, UnavailableError, require_extra
from meercall_training.methods.interface import FeatureSet, FeatureSetRequest
from meercall_training.methods.linear_probe import fit_linear_probe
from meercall_training.methods.pretrained.onnx_encoder import OnnxEncoderFeatures
from meercall_training.methods.pretrained.versions import compute_file_version

SAMPLE_RATE = 48_000
WINDOW_SECONDS = 3
WINDOW_SIZE = SAMPLE_RATE * WINDOW_SECONDS
EMBEDDING_TOLERANCE = 0.01  # the largest absolute difference between the ONNX and LiteRT outputs
LICENCE_NOTE = (
    "Holds weights of BirdNET (Kahl et al. 2021), under CC BY-NC-SA 4.0: "
    "for non-commercial use only, and to be shared alike."
)


def load_birdnet_as_onnx(file: Path) -> onnx.ModelProto:
    """Convert BirdNET's `.tflite` file to ONNX, and check the embedding against LiteRT's."""
    # Imported here since onnxscript is slow to import, and cached features need no conversion.
    from meercall_training.methods.pretrained.tflite import convert_tflite_to_onnx

    model, example_input, expected = convert_tflite_to_onnx(file)
    (actual,) = create_onnx_session(model.SerializeToString()).run(None, {"audio": example_input})
    if example_input.size != WINDOW_SIZE or not np.allclose(
        actual, expected, atol=EMBEDDING_TOLERANCE
    ):
        raise FileError(
            file,
            f"is not BirdNET 2.4 in FP32: its input is not {WINDOW_SIZE} samples, or its ONNX "
            f"embedding differs from LiteRT's by more than {EMBEDDING_TOLERANCE}",
        )
    return model


def _download_birdnet() -> Path:
    """Return the path of the `.tflite` file, which the `birdnet` package downloads once."""
    with require_extra("birdnet"):
        import birdnet
    try:
        return Path(birdnet.load("acoustic", "2.4", "tf", library="litert").model_path)
    except Exception as error:  # The download's errors have no common base class.
        raise UnavailableError(
            f"BirdNET cannot be downloaded ({error}); "
            "to use a local .tflite file, give --features birdnet:FILE"
        ) from None


def build_feature_set(request: FeatureSetRequest) -> FeatureSet:
    """Build the `birdnet` or `birdnet:FILE` feature set."""
    path_argument = request.name.partition(":")[2]
    file = Path(path_argument).expanduser().resolve() if path_argument else _download_birdnet()
    if not file.is_file():
        raise FileError(file, "is not a readable file")
    config = request.configs.encoder
    return FeatureSet(
        fit=partial(fit_linear_probe, config=config.probe),
        sample_rate=SAMPLE_RATE,
        min_sample_count=1,
        config=config,
        fixed_features=OnnxEncoderFeatures(
            file=file,
            window_size=WINDOW_SIZE,
            cache_key=f"birdnet {compute_file_version(file)}",
            load_model=load_birdnet_as_onnx,
        ),
        max_training_rows=config.probe.max_training_rows,
        licence_note=LICENCE_NOTE,
        scoring_cost=300,
    )
