"""An SQLite cache of the features that do not depend on the training data."""

import errno
import logging
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from meercall.audio.samples import FloatArray
from meercall.checksums import compute_checksum
from meercall.errors import MeercallError
from meercall.jobs.workers import WorkerPool
from meercall_training.fingerprint import compute_training_fingerprint
from meercall_training.methods.interface import FixedFeatures
from meercall_training.progress import track_progress
from meercall_training.settings import FitSettings
from meercall_training.work_units import WorkUnitResults

logger = logging.getLogger(__name__)

BATCH_SIZE = 64  # the clips in one work unit and in one transaction
SCHEMA = "CREATE TABLE IF NOT EXISTS features (key, audio, vector, PRIMARY KEY (key, audio))"


def _qualify_key(cache_key: str) -> str:
    """Prefix the code fingerprint, so that a change of code invalidates the cached features."""
    return f"{compute_training_fingerprint()} {cache_key}"


class FeatureCache:
    """Feature vectors, keyed by code fingerprint, `FixedFeatures.cache_key` and audio checksum."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)

    def fill(
        self,
        feature_set_name: str,
        features: FixedFeatures,
        waveforms: Sequence[FloatArray],
        fit_settings: FitSettings,
        workers: WorkerPool,
    ) -> None:
        """Compute and store the features of the waveforms that are not in the cache.

        Raises:
            MeercallError: A feature is NaN or infinite.
            OSError: The database cannot be read or written.
        """
        with self._open_database() as database:
            query = "SELECT audio FROM features WHERE key = ?"
            cursor = database.execute(query, (_qualify_key(features.cache_key),))
            cached_checksums = {checksum for (checksum,) in cursor}
            missing_waveforms = {
                checksum: waveform
                for waveform in waveforms
                if (checksum := compute_checksum(waveform.tobytes())) not in cached_checksums
            }
            logger.info(
                "%s: extracting %d clips, %d cached",
                feature_set_name,
                len(missing_waveforms),
                len(waveforms) - len(missing_waveforms),
            )
            # Sorting by length lets a model batch clips of equal length.
            checksums = sorted(missing_waveforms, key=lambda key: len(missing_waveforms[key]))
            batches = [
                checksums[start : start + BATCH_SIZE]
                for start in range(0, len(checksums), BATCH_SIZE)
            ]
            work_units = (
                partial(
                    features.compute_features,
                    [missing_waveforms[checksum] for checksum in batch],
                    fit_settings,
                )
                for batch in batches
            )
            results = track_progress(
                WorkUnitResults(work_units, workers), feature_set_name, len(batches)
            )
            for batch, matrices in zip(batches, results, strict=True):
                if not all(np.isfinite(matrix).all() for matrix in matrices.values()):
                    raise MeercallError(
                        f"{feature_set_name} gives NaN or infinite features for some calls"
                    )
                rows = [
                    (_qualify_key(cache_key), checksum, vector.astype(np.float32).tobytes())
                    for cache_key, matrix in matrices.items()
                    for checksum, vector in zip(batch, matrix, strict=True)
                ]
                with database:
                    database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)

    def read(self, features: FixedFeatures, waveforms: Sequence[FloatArray]) -> FloatArray:
        """Return the features that `fill` stored, of shape (clip_count, feature_count)."""
        with self._open_database() as database:

            def read_vector(waveform: FloatArray) -> FloatArray:
                query = "SELECT vector FROM features WHERE key = ? AND audio = ?"
                (vector_bytes,) = database.execute(
                    query, (_qualify_key(features.cache_key), compute_checksum(waveform.tobytes()))
                ).fetchone()
                return np.frombuffer(vector_bytes, np.float32)

            row_dtype = np.dtype((np.float32, len(read_vector(waveforms[0]))))
            return np.fromiter(map(read_vector, waveforms), row_dtype, len(waveforms))

    @contextmanager
    def _open_database(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=120)) as database:
                database.execute(SCHEMA)
                yield database
        except sqlite3.Error as error:
            # An OSError ends the study. The failure is not specific to the current feature set.
            reason = f"{error}; free some disk space, or delete this cache"
            raise OSError(errno.EIO, reason, str(self._path)) from None
