"""The hyperparameters of every model, as frozen dataclasses. No module here imports torch."""

from dataclasses import dataclass, field

from meercall_training.configs.blend import BlendConfig
from meercall_training.configs.classifiers import SvmConfig
from meercall_training.configs.cnn import CnnConfig
from meercall_training.configs.detector import DetectorConfig
from meercall_training.configs.features import (
    EncoderConfig,
    ExtractorConfig,
    SpeechConfig,
    WhisperConfig,
)
from meercall_training.configs.melnet import MelnetConfig
from meercall_training.configs.ood import OodConfig
from meercall_training.configs.texture import TextureConfig


@dataclass(frozen=True, kw_only=True)
class ModelConfigs:
    """The config of each model that a study can train."""

    melnet: MelnetConfig = field(default_factory=MelnetConfig)
    cnn: CnnConfig = field(default_factory=CnnConfig)
    texture: TextureConfig = field(default_factory=TextureConfig)
    extractor: ExtractorConfig = field(default_factory=ExtractorConfig)
    speech: SpeechConfig = field(default_factory=SpeechConfig)
    whisper: WhisperConfig = field(default_factory=WhisperConfig)
    encoder: EncoderConfig = field(default_factory=EncoderConfig)
    blend: BlendConfig = field(default_factory=BlendConfig)
    ood: OodConfig = field(default_factory=OodConfig)
    attribute_svm: SvmConfig = field(default_factory=SvmConfig)
    detector: DetectorConfig = field(default_factory=DetectorConfig)
