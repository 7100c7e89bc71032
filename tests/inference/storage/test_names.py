import ntpath
import re
from pathlib import Path

import pytest

from meercall.storage.file_names import make_class_directory_names, mirror_recording_path


@pytest.mark.parametrize(
    ("recording", "output_directory", "expected"),
    [
        ("/p/card/day1/x.wav", "/p/sel", "/p/sel/card/day1/x"),
        ("/p/card/day1/x.wav", "/p/card", "/p/card/day1/x"),
        ("/p/x.1.wav", "/p/sel", "/p/sel/x.1"),
        ("/media/card/x.wav", "/p/sel", "/p/sel/media/card/x"),
    ],
)
def test_output_path_mirrors_the_recording_path(recording, output_directory, expected):
    assert mirror_recording_path(recording, Path(output_directory)) == Path(expected)


def test_class_directory_names_are_unique_and_portable():
    classes = ["a", "A", "CON", "nul.x", "x/y", "x_y", "..", "é" * 200, "é" * 201, "cc"]
    names = make_class_directory_names(classes)
    assert len({name.casefold() for name in names.values()}) == len(classes)
    assert not any(ntpath.isreserved(name) for name in names.values())
    assert all(
        re.fullmatch(r"[\w~.]*\w", name) and len(name.encode()) < 255 for name in names.values()
    )
    assert names["cc"] == "cc"
