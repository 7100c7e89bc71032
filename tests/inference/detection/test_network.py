import numpy as np
import pytest

from helpers import CLASSES, SAMPLE_RATE
from meercall.detection.detector import load_detector_session
from meercall.detection.events import decode_events
from meercall.detection.network import (
    BACKGROUND_LOGIT,
    PROMINENCE_THRESHOLD,
    compute_prominence,
    run_network,
)
from meercall.dsp.noise_floor import compute_normalised_spectrogram
from meercall.dsp.spectrogram import SpectrogramConfig
from meercall.span import Call
from meercall_training.configs.detector import DetectorTuningConfig
from meercall_training.data import demo
from meercall_training.detector.excerpts import SpectrogramExcerpt
from meercall_training.detector.fitting import has_high_snr


@pytest.mark.parametrize(
    ("sample_rate", "frame_rate", "window_seconds"),
    [(16_000, 250, 0.016), (96_000, 1000, 0.004), (2000, 50, 0.08)],
)
def test_stationary_noise_rarely_reaches_the_prominence_threshold(
    sample_rate, frame_rate, window_seconds
):
    config = SpectrogramConfig(
        sample_rate=sample_rate,
        noise_floor_seconds=375 / frame_rate,
        frame_rate=frame_rate,
        window_seconds=window_seconds,
    )
    noise = demo.generate_noise(20_000 * sample_rate // frame_rate, np.random.default_rng(0))
    power_over_noise = compute_normalised_spectrogram(noise, config).power_over_noise
    assert np.mean(compute_prominence(power_over_noise, config) >= PROMINENCE_THRESHOLD) < 0.01


def test_skipping_stationary_noise_saves_work_and_changes_no_event(model):
    config, session = model.bundle.manifest.detection, load_detector_session(model.bundle)
    assert config.skip_steady_noise
    samples, calls = demo.generate_recording(
        120, 1, np.random.default_rng(0), CLASSES, gap_seconds=8
    )
    power_over_noise = compute_normalised_spectrogram(samples, config.spectrogram).power_over_noise
    sparse_outputs, full_outputs = (
        run_network(session, power_over_noise, config.spectrogram, skip_steady_noise=skip)
        for skip in (True, False)
    )
    assert np.mean(sparse_outputs[0] == BACKGROUND_LOGIT) > 0.75
    actual, expected = (
        [(event.start_s, event.end_s, event.score) for event in decode_events(outputs, config)]
        for outputs in (sparse_outputs, full_outputs)
    )
    assert len(actual) >= len(calls)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(("amplitude", "expected"), [(2, True), (0.1, False)])
def test_skipping_is_allowed_only_for_calls_with_a_high_snr(amplitude, expected):
    config = SpectrogramConfig(sample_rate=SAMPLE_RATE, noise_floor_seconds=1.5)
    samples = np.random.default_rng(0).normal(size=5 * SAMPLE_RATE).astype(np.float32)
    samples[2 * SAMPLE_RATE :][:1600] += amplitude * np.sin(np.arange(1600))
    calls = [Call("x", None, 2, 2.1, "a")]
    power_over_noise = compute_normalised_spectrogram(samples, config).power_over_noise
    excerpt = SpectrogramExcerpt("x", power_over_noise, calls, [(0, 5)], [(0, 5)], 250)
    assert has_high_snr([excerpt], config, DetectorTuningConfig()) == expected
