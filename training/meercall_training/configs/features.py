"""The hyperparameters of the methods whose features come from a library or a pretrained model."""

from dataclasses import dataclass, field

from meercall_training.configs.classifiers import LinearProbeConfig, SvmConfig
from meercall_training.settings import PAPER_MIN_SECONDS


@dataclass(frozen=True, kw_only=True)
class ExtractorConfig:
    """Catch22 or openSMILE features, and an SVM.

    Attributes:
        min_clip_seconds: Shorter clips are repeated to this length.
    """

    min_clip_seconds: float = PAPER_MIN_SECONDS
    svm: SvmConfig = field(default_factory=SvmConfig)


@dataclass(frozen=True, kw_only=True)
class SpeechConfig:
    """A mean-pooled hidden state of a speech model, and an SVM.

    The feature set's name selects the model and the layer.

    Attributes:
        min_clip_seconds: Shorter clips are repeated to this length.
        batch_sample_count: The approximate total length of a batch of clips, in samples.
    """

    min_clip_seconds: float = PAPER_MIN_SECONDS
    batch_sample_count: int = 160_000
    svm: SvmConfig = field(default_factory=SvmConfig)


@dataclass(frozen=True, kw_only=True)
class WhisperConfig:
    """Statistics of the first hidden states of Whisper's encoder, and a linear probe.

    Attributes:
        layer_count: The number of transformer layers whose outputs are pooled.
        rms_level: The RMS amplitude to which each clip is scaled, as a fraction of full scale.
            The default is typical of speech.
    """

    layer_count: int = 3
    rms_level: float = 0.05
    probe: LinearProbeConfig = field(default_factory=LinearProbeConfig)


@dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    """The embedding of BirdNET or of a user's ONNX encoder, and a linear probe.

    Attributes:
        min_clip_seconds: Shorter clips are repeated to this length, unless the encoder has a
            fixed window.
    """

    min_clip_seconds: float = PAPER_MIN_SECONDS
    probe: LinearProbeConfig = field(default_factory=LinearProbeConfig)
