"""No sample of a held-out call reaches training. Every sample here has a unique value."""

import shutil
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import SAMPLE_RATE, write_wav
from meercall.annotations.clips import read_clips
from meercall.audio.identity import Recording
from meercall.bundle.detection_config import DurationLimits
from meercall.dsp.spectrogram import SpectrogramConfig
from meercall.intervals import find_overlapping_intervals
from meercall.storage.table_writer import write_table
from meercall_training.data.context import create_study_context
from meercall_training.data.corpus import load_background_clips
from meercall_training.data.folds import get_fold_splits
from meercall_training.detector import excerpts
from meercall_training.detector.validation_split import split_validation_audio
from meercall_training.settings import StudySettings

DURATION_SECONDS = 6
SAMPLES_PER_MS = SAMPLE_RATE // 1000
UNIQUE_SAMPLES = np.random.default_rng(0).permutation(2 * DURATION_SECONDS * SAMPLE_RATE) / 2**18
WAVEFORMS = UNIQUE_SAMPLES.astype(np.float32).reshape(2, -1)
CLIP_NAME_TEMPLATES = {
    "meercall's clip": "x-{fingerprint}___{start_s:.4f}-{end_s:.4f}_ch1.wav",
    "Set B's clip": "rec{recording}___0_{seconds:02}_{ms:03}.wav",
    "numbered clip": "rec{recording}___{index}.wav",
    "clip of any name": "{index}.wav",
}
ANNOTATION_KINDS = "segment", "segment of a copy", "correction", "not a call", *CLIP_NAME_TEMPLATES
EXTRA_ANNOTATIONS = st.lists(
    st.tuples(
        st.sampled_from(["train", "test"]),
        st.sampled_from(ANNOTATION_KINDS),
        st.booleans(),  # whether a clip's row has times
        st.integers(0, 1),  # the recording
        st.integers(1000, 2500),  # the start in ms; the narrow range makes overlaps common
        st.integers(40, 300),  # the duration in ms
    ),
    max_size=14,
)


def write_datasets(directory, extra_annotations, recording_count, has_individuals):
    """Write recordings, copies and clips, with labels and corrections in `train` and `test`."""
    tables = {split: {"labels": [], "corrections": []} for split in ("train", "test")}
    for recording in range(recording_count):
        write_wav(directory / f"rec{recording}.wav", WAVEFORMS[recording], subtype="FLOAT")
        shutil.copy(directory / f"rec{recording}.wav", directory / f"copy{recording}.wav")
        for index, start_s in enumerate((0.2, 0.31, 3.5, 3.61, 5.0, 5.5)):
            row = f"../rec{recording}.wav", start_s, start_s + 0.1, "ab"[index % 2]
            tables["train"]["labels"].append((*row, f"m{index // 2}" if has_individuals else ""))
    tables["test"]["labels"].append(("../rec0.wav", 3.72, 3.8, "a"))
    for index, annotation in enumerate(extra_annotations):
        split, kind, has_times, recording, start_ms, duration_ms = annotation
        recording %= recording_count
        file, interval = f"rec{recording}.wav", (start_ms / 1000, (start_ms + duration_ms) / 1000)
        if kind in (*CLIP_NAME_TEMPLATES, "not a call"):
            clip_name = CLIP_NAME_TEMPLATES.get(kind, "{index}.wav").format(
                fingerprint=Recording.from_path(str(directory / file)).fingerprint,
                start_s=interval[0],
                end_s=interval[1],
                seconds=start_ms // 1000,
                ms=start_ms % 1000,
                recording=recording,
                index=index,
            )
            file = f"cut{index}/{clip_name}"
            clip = WAVEFORMS[recording][SAMPLES_PER_MS * start_ms :][: SAMPLES_PER_MS * duration_ms]
            write_wav(directory / file, clip, subtype="FLOAT")
            interval = (0, duration_ms / 1000) if has_times else ("", "")
        elif kind == "segment of a copy":
            file = f"copy{recording}.wav"
        row = f"../{file}", *interval, "ab"[index % 2]
        if kind in ("correction", "not a call"):
            decision = "accepted" if kind == "correction" else "not_a_call"
            tables[split]["corrections"].append((*row, decision))
        else:
            tables[split]["labels"].append((*row, f"m{index % 3}" if has_individuals else ""))
    header = "file", "start_s", "end_s", "label"
    for split, rows in tables.items():
        write_table(directory / split / "labels.csv", (*header, "individual"), rows["labels"])
        write_table(
            directory / split / "more.csv", (*header, "decision", "decided_at"), rows["corrections"]
        )


def read_call_samples(calls):
    return np.concatenate([[], *(clip.samples for clip in read_clips(calls))])


def collect_classifier_samples(corpus, rows):
    """Return every sample that a classifier receives when it is trained on `rows`."""
    call_audio = [corpus.audio_by_rate[SAMPLE_RATE][row] for row in rows]
    waveforms = [waveform for audio in call_audio for waveform in vars(audio).values()]
    background = load_background_clips(corpus.dataset.background_clips, SAMPLE_RATE)
    return np.concatenate([*background, *waveforms])


def collect_detector_samples(dataset):
    """Return every sample that the detector's front end receives from `dataset`."""
    config = SpectrogramConfig(sample_rate=SAMPLE_RATE, noise_floor_seconds=1.5)
    durations = DurationLimits(min_seconds=0.01, max_seconds=2)
    cells = list(excerpts.split_into_cells(dataset, durations, None))
    with mock.patch.object(
        excerpts, "compute_normalised_spectrogram", wraps=excerpts.compute_normalised_spectrogram
    ) as front_end:
        list(excerpts.read_excerpts(cells, config, durations))
    return np.concatenate([call.args[0] for call in front_end.call_args_list])


def count_leaked_samples(training_samples, held_out_samples):
    return len(np.intersect1d(training_samples, held_out_samples))


@settings(max_examples=150)
@given(
    extra_annotations=EXTRA_ANNOTATIONS,
    recording_count=st.integers(1, 2),
    has_individuals=st.booleans(),
    has_test_set=st.booleans(),
)
def test_no_held_out_sample_is_used_for_training(
    tmp_path_factory, extra_annotations, recording_count, has_individuals, has_test_set
):
    directory = tmp_path_factory.mktemp("datasets")
    write_datasets(directory, extra_annotations, recording_count, has_individuals)
    test_path = str(directory / "test") if has_test_set else None
    context = create_study_context(StudySettings((str(directory / "train"),), test_path=test_path))
    corpus = context.corpus
    test_samples = read_call_samples(context.test_corpus.calls if has_test_set else [])
    assert len(corpus.calls) >= 6 * recording_count
    for training_rows, held_out_rows in get_fold_splits(context.folds):
        held_out_samples = read_call_samples([corpus.calls[row] for row in held_out_rows])
        training_samples = collect_classifier_samples(corpus, training_rows)
        assert count_leaked_samples(training_samples, [*held_out_samples, *test_samples]) == 0

    training_dataset, validation_dataset, _ = split_validation_audio(context, corpus.dataset)
    validation_intervals = validation_dataset.labelled_intervals
    validation_calls = [
        call
        for call in validation_dataset.calls
        if find_overlapping_intervals(validation_intervals.get(call.file, []), call.interval)
        and find_overlapping_intervals(
            validation_intervals[call.file], (sum(call.interval) / 2,) * 2
        )
    ]
    assert len(validation_calls) > 0
    assert count_leaked_samples(collect_detector_samples(corpus.dataset), test_samples) == 0
    held_out_samples = [*read_call_samples(validation_calls), *test_samples]
    assert count_leaked_samples(collect_detector_samples(training_dataset), held_out_samples) == 0
    shutil.rmtree(directory)
