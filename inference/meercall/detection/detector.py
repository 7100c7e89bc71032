"""The detection pipeline for one block of a recording: detect, classify, measure and merge."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

import numpy as np

from meercall.audio.audio_file import AudioFile
from meercall.audio.samples import FloatArray, is_silent, resample_audio
from meercall.bundle.detection_config import DurationLimits
from meercall.bundle.directory import Bundle
from meercall.bundle.manifest import CLASSIFIER_FILE_NAME, DETECTOR_FILE_NAME
from meercall.bundle.onnx_session import create_onnx_session
from meercall.detection.bouts import BOUT_RADIUS_SECONDS, smooth_over_bout
from meercall.detection.classification import classify_events
from meercall.detection.energy import find_energy_events
from meercall.detection.events import DetectedEvent, decode_events
from meercall.detection.measurements import compute_measurements
from meercall.detection.network import NETWORK_CONTEXT_FRAMES, run_network
from meercall.dsp.bandwidth import estimate_bandwidth_hz
from meercall.dsp.noise_floor import (
    NormalisedSpectrogram,
    compute_context_seconds,
    compute_normalised_spectrogram,
)
from meercall.errors import FileError
from meercall.intervals import compute_iou
from meercall.jobs.blocks import generate_fixed_blocks, split_into_blocks
from meercall.jobs.inputs import InMemoryAudio, Segment, find_recordings
from meercall.results.types import DetectionResult, Result, add_timestamps
from meercall.scoring.attributes import load_attribute_sessions, predict_attributes
from meercall.scoring.classifier import load_classifier
from meercall.scoring.scorer import apply_thresholds, mark_uncertain
from meercall.span import find_matching_spans

# Sample rates, and the default block duration at each, for linear interpolation. Longer blocks
# spend less time on their margins, but need too much memory at high sample rates.
BLOCK_SECONDS_BY_RATE = ((16_000, 32_000), (180, 90))
CROSS_CHANNEL_IOU_THRESHOLD = 0.3
MAX_CHANNEL_DELAY_SECONDS = 0.1  # the travel time of sound between microphones 34 m apart

# Takes `start_s`, `end_s` and a sample rate, and returns the resampled audio of the selected
# channels, of shape (sample_count, channel_count).
type SampleReader = Callable[[float, float, int], FloatArray]


@lru_cache(maxsize=4)
def load_detector_session(bundle: Bundle) -> Any:
    """Return the ONNX Runtime session of the detector network, cached in this process."""
    return create_onnx_session(bundle.verify_graph(DETECTOR_FILE_NAME), use_memory_arena=True)


def open_graphs(bundle: Bundle) -> None:
    """Load every graph of `bundle`, so that an invalid bundle raises before any audio is read."""
    if bundle.has_graph(CLASSIFIER_FILE_NAME):
        load_classifier(bundle)
    if bundle.has_graph(DETECTOR_FILE_NAME):
        load_detector_session(bundle)
    load_attribute_sessions(bundle)


@dataclass(frozen=True)
class Detector:
    """The `SegmentTask` of `detect`, which gives the detections that start in each block.

    Out-of-distribution detections are included, with the status `unfamiliar`.

    Attributes:
        block_seconds: The duration of a block. None selects it from the model's sample rate.
        base_directory: The base of relative paths, since a worker's working directory may differ.
    """

    bundle: Bundle
    block_seconds: int | None = None
    base_directory: str = field(default_factory=os.getcwd)
    batch_size = 1

    def list_segments(self, paths: Sequence[str], channel: int | None) -> Iterator[Segment]:
        """Return the blocks of every recording that `paths` refer to."""
        recordings = find_recordings(paths, channel=channel)
        return (block for recording in recordings for block in self.split_recording(recording))

    def split_recording(self, recording: Segment) -> Iterator[Segment]:
        return split_into_blocks(recording, self._generate_blocks, self.base_directory)

    def __call__(self, segments: Sequence[Segment]) -> list[list[Result]]:
        open_graphs(self.bundle)
        return [self._detect_in_file_block(block) for block in segments]

    def make_error_result(self, segment: Segment, reason: str) -> Result:
        return segment.make_error_result(reason, self.bundle.name, DetectionResult)

    def process_arrays(self, recordings: Iterable[InMemoryAudio | Segment]) -> Iterator[Result]:
        """Detect calls in memory. A `Segment` represents an invalid array, and gives its error."""
        for recording in recordings:
            if isinstance(recording, InMemoryAudio):
                yield from self._detect_in_array(recording)
            else:
                yield self.make_error_result(recording, recording.error_message)

    def _detect_in_array(self, recording: InMemoryAudio) -> Iterator[Result]:
        segment, samples, sample_rate, channel_indices, _ = recording

        def read_samples(start_s: float, end_s: float, target_rate: int) -> FloatArray:
            window = samples[round(start_s * sample_rate) : round(end_s * sample_rate)]
            channels = [
                resample_audio(window[:, index], sample_rate, target_rate)
                for index in channel_indices
            ]
            return np.stack(channels, axis=1)

        duration_seconds = len(samples) / sample_rate
        for block in self._generate_blocks(Segment(segment.file), duration_seconds, sample_rate):
            if block.error_message:
                yield self.make_error_result(block, block.error_message)
            else:
                yield from self._detect_in_block(block, read_samples, sample_rate, channel_indices)

    def _generate_blocks(
        self, recording: Segment, duration_seconds: float, source_rate: int
    ) -> Iterator[Segment]:
        """Yield the blocks, or one error segment if all calls are above the Nyquist frequency."""
        manifest, nyquist_hz = self.bundle.manifest, source_rate / 2
        if (call_band := manifest.call_band) and nyquist_hz <= call_band[0]:
            yield replace(recording, error_message=manifest.get_bandwidth_error_message(nyquist_hz))
            return
        model_rate = manifest.detection.spectrogram.sample_rate
        block_seconds = self.block_seconds or int(np.interp(model_rate, *BLOCK_SECONDS_BY_RATE))
        yield from generate_fixed_blocks(recording, duration_seconds, block_seconds)

    def _detect_in_file_block(self, block: Segment) -> list[Result]:
        if block.error_message:
            return [self.make_error_result(block, block.error_message)]
        try:
            with AudioFile(os.path.join(self.base_directory, block.file)) as audio:
                # This raises if the file has been truncated since it was split into blocks.
                audio.resolve_interval(*block.interval)
                channel_indices = audio.get_channel_indices(block.channel)
                read_samples = partial(audio.read_resampled, channel_indices)
                detections = self._detect_in_block(
                    block, read_samples, audio.sample_rate, channel_indices
                )
                return add_timestamps(detections, audio.started_at)
        except FileError as error:
            return [self.make_error_result(block, error.reason)]

    def _detect_in_block(
        self,
        block: Segment,
        read_samples: SampleReader,
        source_rate: int,
        channel_indices: list[int],
    ) -> list[Result]:
        """Return the detections that start in `block`, merged across channels.

        The block is read with a margin that covers the context of every step, so that results do
        not depend on the block boundaries.
        """
        config = self.bundle.manifest.detection
        start_s, end_s = block.interval
        context_seconds = (
            compute_context_seconds(config.spectrogram)
            + NETWORK_CONTEXT_FRAMES / config.spectrogram.frame_rate
            + config.clip_padding_seconds
        )
        bout_seconds = BOUT_RADIUS_SECONDS if config.class_policy.bout_weight else 0
        margin_seconds = math.ceil(context_seconds + config.durations.max_seconds + bout_seconds)
        read_start_s = max(start_s - margin_seconds, 0)
        samples = read_samples(read_start_s, end_s + margin_seconds, config.spectrogram.sample_rate)
        detections: list[Result] = []
        bandwidths_hz = []
        for channel_index, channel_samples in zip(channel_indices, samples.T, strict=True):
            if len(channel_samples) and not is_silent(channel_samples):
                spectrogram = compute_normalised_spectrogram(channel_samples, config.spectrogram)
                bandwidths_hz.append(
                    estimate_bandwidth_hz(spectrogram.pooled_power, config.spectrogram)
                )
                source = replace(block, channel=channel_index + 1, start_s=read_start_s)
                detections += self._detect_in_channel(source, channel_samples, spectrogram)
        if len(channel_indices) > 1:
            detections = _merge_channels(detections)
        detections = [
            detection for detection in detections if start_s <= detection.interval[0] < end_s
        ]
        bandwidth_hz = min(source_rate / 2, max(bandwidths_hz, default=source_rate))
        if bandwidth_error := self.bundle.manifest.get_bandwidth_error_message(bandwidth_hz):
            # Calls may have been missed. The error row excludes the block from recording effort.
            return [
                self.make_error_result(block, bandwidth_error),
                *(mark_uncertain(detection, bandwidth_error) for detection in detections),
            ]
        return detections

    def _detect_in_channel(
        self, source: Segment, samples: FloatArray, spectrogram: NormalisedSpectrogram
    ) -> list[Result]:
        """Run the network on one channel, and the energy detector for classes that it lacks.

        Args:
            source: The file and the channel of `samples`. Its `start_s` is their start time.
            samples: Mono audio at the detector's sample rate.
            spectrogram: The normalised spectrogram of `samples`.
        """
        config = self.bundle.manifest.detection
        build_detections = partial(self._build_detections, source, samples, spectrogram)
        detect_energy_events = partial(
            find_energy_events,
            spectrogram.power_over_noise,
            config.spectrogram.frame_rate,
            config.energy,
            config.durations,
        )
        if not self.bundle.has_graph(DETECTOR_FILE_NAME):
            return list(build_detections(detect_energy_events()))
        outputs = run_network(
            load_detector_session(self.bundle),
            spectrogram.power_over_noise,
            config.spectrogram,
            skip_steady_noise=config.skip_steady_noise,
        )
        detections = list(build_detections(decode_events(outputs, config)))
        if not (untrained_classes := config.class_policy.untrained_classes):
            return detections
        energy_detections = [
            detection
            for detection in build_detections(detect_energy_events())
            if detection.label in untrained_classes
        ]
        # The network gives a call of an untrained class a wrong label, so its detection is dropped.
        replaced_indices = {
            index for _, index, _ in find_matching_spans(detections, energy_detections)
        }
        detections = [
            detection for index, detection in enumerate(detections) if index not in replaced_indices
        ]
        return sorted(detections + energy_detections, key=attrgetter("interval"))

    def _build_detections(
        self,
        source: Segment,
        samples: FloatArray,
        spectrogram: NormalisedSpectrogram,
        candidates: Iterable[DetectedEvent],
    ) -> Iterator[Result]:
        """Classify and measure `candidates`, whose times are relative to the start of `samples`.

        Candidates of a non-call class are dropped, as are in-distribution candidates with a score
        below `min_call_score`.
        """
        config, offset_s = self.bundle.manifest.detection, source.interval[0]
        sample_rate, policy = config.spectrogram.sample_rate, config.class_policy
        min_call_score, model_name = config.thresholds.min_call_score, self.bundle.name
        audio_seconds = len(samples) / sample_rate
        events = list(_truncate_events(candidates, audio_seconds, sample_rate, config.durations))
        if not events:
            return
        intervals = np.array([(event.start_s, event.end_s) for event in events])
        padding_seconds = np.array([-1, 1]) * config.clip_padding_seconds
        clip_bounds = np.rint((intervals + padding_seconds) * sample_rate).astype(int)
        clips = [samples[max(start, 0) : stop] for start, stop in clip_bounds.tolist()]
        probabilities, call_scores, is_in_distribution = classify_events(self.bundle, events, clips)
        predictions = apply_thresholds(
            self.bundle, smooth_over_bout(probabilities, intervals[:, 0], policy.bout_weight)
        )
        measurements = compute_measurements(
            samples, config.spectrogram, spectrogram.pooled_power, intervals
        )
        for index, (label, confidence, status, class_probabilities) in enumerate(predictions):
            call_score, is_rejected = float(call_scores[index]), not is_in_distribution[index]
            if label in policy.non_call_classes:
                continue
            if not is_rejected and call_score < min_call_score:
                continue
            level_db, snr_db, low_hz, high_hz, peak_hz = measurements[index]
            yield DetectionResult(
                source.file,
                source.channel,
                round(offset_s + events[index].start_s, 4),
                round(offset_s + events[index].end_s, 4),
                "" if is_rejected else label,
                confidence,
                "unfamiliar" if is_rejected else status,
                source.warning,
                model_name,
                class_probabilities,
                call_score=round(call_score, 4),
                level_db=level_db,
                snr_db=snr_db,
                low_hz=low_hz,
                high_hz=high_hz,
                peak_hz=peak_hz,
                attributes=predict_attributes(self.bundle, clips[index], sample_rate),
            )


def _truncate_events(
    events: Iterable[DetectedEvent],
    audio_seconds: float,
    sample_rate: int,
    durations: DurationLimits,
) -> Iterator[DetectedEvent]:
    """Truncate events at the end of the audio and at `max_seconds`, and drop any that is empty."""
    for event in events:
        end_s = min(event.end_s, event.start_s + durations.max_seconds, audio_seconds)
        if round(event.start_s * sample_rate) < round(end_s * sample_rate):
            yield event if end_s == event.end_s else replace(event, end_s=end_s)


def _merge_channels(detections: list[Result]) -> list[Result]:
    """Group the detections of one sound on several channels, and keep the best of each group.

    A group has at most one detection from each channel. The best is the most confident one that
    is not `unfamiliar`, if there is any.
    """

    def get_priority(detection: Result) -> tuple[bool, float]:
        return detection.status != "unfamiliar", detection.confidence or 0

    groups: list[list[Result]] = []
    active_groups: list[list[Result]] = []
    for detection in sorted(detections, key=attrgetter("interval")):
        active_groups = [
            group
            for group in active_groups
            if group[0].interval[1] + MAX_CHANNEL_DELAY_SECONDS > detection.interval[0]
        ]
        matching_groups = (
            group
            for group in active_groups
            if all(member.channel != detection.channel for member in group)
            and _is_same_sound(group[0], detection)
        )
        if matching_group := next(matching_groups, None):
            matching_group.append(detection)
        else:
            groups.append([detection])
            active_groups.append(groups[-1])
    return sorted((max(group, key=get_priority) for group in groups), key=attrgetter("interval"))


def _is_same_sound(earlier: Result, later: Result) -> bool:
    """Return whether detections on two channels are of the same sound.

    A short call reaches spaced microphones at intervals that hardly overlap, so equal labels with
    a short delay also match.
    """
    delay_seconds = later.interval[0] - earlier.interval[0]
    is_delayed = earlier.label == later.label and delay_seconds <= MAX_CHANNEL_DELAY_SECONDS
    is_simultaneous = compute_iou(earlier.interval, later.interval) >= CROSS_CHANNEL_IOU_THRESHOLD
    return is_delayed or is_simultaneous
