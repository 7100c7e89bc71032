from helpers import read_visible_files
from meercall.storage.atomic import replace_atomically
from meercall.storage.guard import OutputGuard
from meercall.storage.provenance import Provenance


def test_concurrent_writers_leave_only_complete_files(tmp_path):
    with OutputGuard(tmp_path, []) as outer_guard, replace_atomically(tmp_path / "b") as slow_path:
        (temporary_path := outer_guard.make_temporary_path()).write_bytes(b"one")
        slow_path.write_bytes(b"slow")
        with (
            OutputGuard(tmp_path, []) as inner_guard,
            replace_atomically(tmp_path / "b") as quick_path,
        ):
            inner_guard.write(tmp_path / "a", b"two", Provenance(["two"]))
            quick_path.write_bytes(b"quick")
        outer_guard.commit_file(temporary_path, tmp_path / "a", Provenance(["one"]))
    assert read_visible_files(tmp_path) == {"a": b"two", "a.2": b"one", "b": b"slow"}


def test_truncated_ledger_line_does_not_affect_other_entries(tmp_path):
    for data in (b"1", b"2", b"3"):
        with OutputGuard(tmp_path, []) as guard:
            guard.write(tmp_path / "a", data)
        with (tmp_path / ".meercall-outputs/ledger.jsonl").open("a") as ledger:
            ledger.write('\n{"name": "a", "chec')
    assert read_visible_files(tmp_path) == {"a": b"3"}


def test_empty_file_is_replaced_unless_it_is_an_annotation_file(tmp_path):
    with OutputGuard(tmp_path, []) as guard:
        for name in ("a.csv", "a.txt"):
            (tmp_path / name).touch()
            guard.write(tmp_path / name, b"new")
    assert read_visible_files(tmp_path) == {"a.csv": b"new", "a.txt": b"", "a.2.txt": b"new"}
