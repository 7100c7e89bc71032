"""The limits on inputs and options. The manual documents these values."""

from typing import Annotated

import msgspec

MAX_CLIP_SECONDS = 10.0  # for a clip to score, and for an example to search with
MAX_TRAINING_CALL_SECONDS = 60.0
MIN_SAMPLE_RATE_HZ = 1_000
MAX_SAMPLE_RATE_HZ = 768_000
MAX_SAMPLE_MAGNITUDE = 2.0**32  # some programs write floats on the scale of 32-bit integers
MAX_CHANNEL_COUNT = 32
MAX_CLASS_COUNT = 100
MAX_EXAMPLE_COUNT = 1_000  # in one search
MAX_SUMMARY_ROW_COUNT = 1_000_000
MAX_HIT_COUNT = 100_000  # in one search
MAX_TABLE_BYTES = 256 * 2**20

# The ranges of options.
MIN_FOLD_COUNT = 2
MIN_MODEL_SAMPLE_RATE_HZ = 8_000
MIN_TRAINING_EFFORT, MAX_TRAINING_EFFORT = 0.001, 100
MAX_SEED = 2**32 - 1
MAX_PORT = 65_535

# Constrained types, with which msgspec validates a bundle's manifest.
type SampleRate = Annotated[int, msgspec.Meta(ge=MIN_SAMPLE_RATE_HZ, le=MAX_SAMPLE_RATE_HZ)]
type PositiveInt = Annotated[int, msgspec.Meta(ge=1)]
type NonNegativeFloat = Annotated[float, msgspec.Meta(ge=0)]
type BoundedSeconds = Annotated[float, msgspec.Meta(ge=0, le=3600)]
