"""Pairing annotation files with their audio files."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import PurePath

import numpy as np

from meercall.annotations.formats import AnnotationTable
from meercall.audio.files import UNDECODABLE_SUFFIXES, is_audio, normalise_file_name, walk_files
from meercall.errors import FileError

# These formats give usable paths. The others give a file name, or a path on another computer.
FORMATS_WITH_PATHS = {"table", "set-b", "corrections"}

type DirectoryKey = str | tuple[int, str]  # a directory's name, or its depth and name


class AudioIndex:
    """The audio files below some directories, indexed by name on first use."""

    def __init__(self, directories: Iterable[str]) -> None:
        self._directories = list(dict.fromkeys(directories))
        # A reference is the audio's name or path as the annotation file spells it. Both mappings
        # have the annotation file's path as the first part of the key.
        self._audio_by_reference: dict[tuple[str, str], str] = {}
        self._reference_by_audio: dict[tuple[str, str], str] = {}

    @cached_property
    def _files_by_name(self) -> dict[str, _SameNameFiles]:
        """The audio files by normalised name, both with and without the suffix."""
        audio_files = {
            file
            for directory in self._directories
            for file in walk_files(directory)
            if is_audio(file)
        }
        files_by_name = defaultdict(list)
        for file in sorted(audio_files):
            name = normalise_file_name(os.path.basename(file))
            files_by_name[name].append(file)
            files_by_name[os.path.splitext(name)[0]].append(file)
        return {name: _SameNameFiles(files) for name, files in files_by_name.items()}

    def locate_audio(self, annotation_table: AnnotationTable, reference: str) -> str:
        """Return the path of the audio file that a row of `annotation_table` refers to."""
        if annotation_table.format_name in FORMATS_WITH_PATHS:
            return annotation_table.table.resolve_path(reference)
        return self.find_matching_audio(annotation_table.table.path, reference)

    def find_matching_audio(self, annotation_path: str, reference: str = "") -> str:
        """Find the audio file of an annotation file by name.

        Args:
            annotation_path: The path of the annotation file.
            reference: The audio's name or path, as the annotation file spells it. If it is empty,
                the audio's name must be a prefix of the annotation file's name.

        Raises:
            FileError: No file matches, several match equally well, or references to two different
                directories resolve to the same file.
        """
        if (annotation_path, reference) not in self._audio_by_reference:
            candidates = self._find_candidates(annotation_path, reference)
            audio = candidates.select_nearest(annotation_path, reference)
            previous = self._reference_by_audio.setdefault((annotation_path, audio), reference)
            parents = {os.path.dirname(path.replace("\\", "/")) for path in (reference, previous)}
            if len(parents - {""}) > 1:
                raise FileError(
                    annotation_path,
                    f"refers to {previous} and {reference}, but only {audio} was found",
                )
            self._audio_by_reference[annotation_path, reference] = audio
        return self._audio_by_reference[annotation_path, reference]

    def has_audio_for(self, annotation_path: str) -> bool:
        """Return whether the name of an audio file is a prefix of the annotation file's name."""
        with suppress(FileError):
            return bool(self._find_candidates(annotation_path, ""))
        return False

    def _find_candidates(self, annotation_path: str, reference: str) -> _SameNameFiles:
        """Return the files with the longest matching name, or raise `FileError`."""
        if reference:
            name = normalise_file_name(reference.replace("\\", "/").rpartition("/")[2])
            names = [name, os.path.splitext(name)[0]] if is_audio(name) else [name]
        else:
            name = normalise_file_name(os.path.basename(annotation_path))
            # A word must follow the audio's name, so rec_2.txt does not match rec.wav.
            prefix_ends = [match.start() for match in re.finditer(r"[\W_]+(?![\W_\d])", name)]
            names = [name[:end] for end in reversed(prefix_ends)]
        if candidates := next(filter(None, map(self._files_by_name.get, names)), None):
            return candidates
        description = f"named {reference}" if reference else "with a matching name"
        raise FileError(
            annotation_path,
            f"has no audio: there is no file {description} in {' or '.join(self._directories)}",
        )


class _SameNameFiles:
    """Audio files that have the same name.

    There may be thousands, one for each memory card, so an inverted index of their directories
    chooses between them.
    """

    def __init__(self, files: list[str]) -> None:
        decodable = [file for file in files if not file.lower().endswith(UNDECODABLE_SUFFIXES)]
        self._files = decodable or files

    @cached_property
    def _indices_by_directory(self) -> dict[DirectoryKey, np.ndarray]:
        """The indices of the files below each directory."""
        indices_by_key: dict[DirectoryKey, list[int]] = defaultdict(list)
        for index, file in enumerate(self._files):
            parts = PurePath(file).parent.parts
            for name in set(parts):
                indices_by_key[name].append(index)
            for depth_and_name in enumerate(parts):
                indices_by_key[depth_and_name].append(index)
        return {key: np.array(indices) for key, indices in indices_by_key.items()}

    @cached_property
    def _depths(self) -> np.ndarray:
        return np.array([len(PurePath(file).parent.parts) for file in self._files])

    def select_nearest(self, annotation_path: str, reference: str) -> str:
        """Select the file that has the most directory names in common with `reference`.

        Ties are broken by the names in common with `annotation_path`, and then by the distance to
        it in the directory tree.

        Raises:
            FileError: Several files are still tied.
        """
        if len(self._files) == 1:
            return self._files[0]
        annotation_parts = PurePath(annotation_path).parent.parts
        best_indices = np.arange(len(self._files))
        for scores in (
            self._count_common_directories(reference.replace("\\", "/").split("/")[:-1]),
            self._count_common_directories(annotation_parts),
            2 * self._count_common_directories(enumerate(annotation_parts)) - self._depths,
        ):
            best_indices = best_indices[scores[best_indices] == scores[best_indices].max()]
        if len(best_indices) > 1:
            first, second = (self._files[index] for index in best_indices[:2])
            raise FileError(
                annotation_path, f"matches both {first} and {second}; rename or move one of them"
            )
        return self._files[best_indices[0]]

    def _count_common_directories(self, keys: Iterable[DirectoryKey]) -> np.ndarray:
        """Return how many of `keys` occur in each file's path, with shape (file_count,)."""
        counts = np.zeros(len(self._files), int)
        for key in self._indices_by_directory.keys() & set(keys):
            counts[self._indices_by_directory[key]] += 1
        return counts
