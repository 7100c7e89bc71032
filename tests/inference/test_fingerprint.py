import os
import shutil

import meercall
from helpers import run_cli
from meercall.fingerprint import compute_code_fingerprint


def test_fingerprint_changes_only_with_the_source_and_the_listed_libraries(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (source := tmp_path / "package/nested/module.py").parent.mkdir(parents=True)
    source.write_text("GAIN = 1")
    (library := tmp_path / "listed-1.0.dist-info").mkdir()

    def compute_fingerprint():
        return compute_code_fingerprint(tmp_path / "package", ["listed"])

    original = compute_fingerprint()
    (tmp_path / "listed_plugin-1.0.dist-info").mkdir()
    os.utime(source, (0, 0))
    assert compute_fingerprint() == original
    source.write_text("GAIN = 2")
    edited = compute_fingerprint()
    library.rename(tmp_path / "listed-1.1.dist-info")
    assert len({original, edited, compute_fingerprint()}) == 3


def test_journal_is_not_reused_after_a_code_change_with_the_same_version(fixed_bundle, tmp_path):
    package = shutil.copytree(meercall.__path__[0], tmp_path / "source/meercall")
    arguments = "detect", fixed_bundle.parents[1] / "audio/rec0.wav", "--model", fixed_bundle

    def is_journal_reused():
        environment = os.environ | {"PYTHONPATH": str(package.parent)}
        result = run_cli(*arguments, "--out", tmp_path / "calls.csv", env=environment)
        return "from the last run" in result.stderr

    assert [is_journal_reused(), is_journal_reused()] == [False, True]
    with (package / "limits.py").open("a") as stream:
        stream.write("NEW_LIMIT = 1\n")
    assert not is_journal_reused()
