"""The inputs of a detector fit. This module does not import torch, which only workers load."""

from dataclasses import dataclass

from meercall.bundle.detection_config import DetectionConfig
from meercall_training.configs.detector import DetectorConfig
from meercall_training.settings import FitSettings


@dataclass(frozen=True)
class DetectorFitContext:
    """Everything that `fit_detector` needs, apart from the audio.

    Attributes:
        classes: The class labels, in the order of the network's outputs.
        detection_config: The parameters of `detect` before tuning.
        detector_config: The hyperparameters of training.
        fit_settings: The seed, the device and the training effort.
        is_partial_labelling_possible: False if the user has declared that every call is labelled.
    """

    classes: list[str]
    detection_config: DetectionConfig
    detector_config: DetectorConfig
    fit_settings: FitSettings
    is_partial_labelling_possible: bool
