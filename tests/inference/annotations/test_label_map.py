import pytest

from helpers import read_csv_rows
from meercall.annotations.label_map import read_label_map
from meercall.annotations.types import AnnotationKind


@pytest.mark.parametrize(
    ("raw_label", "expected"),
    [
        ("CCX", "cc"),
        ("Marker 3", "cc"),
        ("s nf", "sn"),
        ("soc * %", "soc"),
        ("so", "soc"),
        ("LEAD CC", "ld"),
        ("bark *", "bark"),
        ("fu cc+soc", AnnotationKind.UNSURE),
        ("hyb:soc", AnnotationKind.UNSURE),
        ("cc #", AnnotationKind.UNSURE),
        ("cc+agg", AnnotationKind.UNSURE),
        ("beep", AnnotationKind.BACKGROUND),
        ("stop", AnnotationKind.STOP),
    ],
)
def test_meerkat_preset_maps_labels_to_classes_and_kinds(raw_label, expected):
    label, kind, _ = read_label_map("meerkat").interpret_label(raw_label)
    assert (label if kind is AnnotationKind.CALL else kind) == expected


def test_meerkat_preset_agrees_with_set_b_classes(shared_data_directory):
    rows = read_csv_rows(
        (shared_data_directory / "set-b/info_file.csv").read_text("latin-1").replace(";", ",")
    )
    label_map = read_label_map("meerkat")
    pairs = [(label_map.interpret_label(row["ori_label"]), row["label"]) for row in rows]
    agreements = [
        label == expected for (label, kind, _), expected in pairs if kind is AnnotationKind.CALL
    ]
    assert all(agreements)
    assert len(agreements) > 0.995 * len(rows)


@pytest.mark.parametrize(
    "raw_label", ["cc?", "? cc", "not cc", "no cc", "cc or sn", "cc-like", "maybe CC"]
)
def test_label_with_unmapped_word_or_question_mark_is_unsure(tmp_path, raw_label):
    (tmp_path / "map.csv").write_text("from,to\ncc,close\nloud,<flag>\n")
    interpret_label = read_label_map(str(tmp_path / "map.csv")).interpret_label
    assert interpret_label(raw_label)[1] is AnnotationKind.UNSURE
    classes = [interpret_label(label)[0] for label in ("CC 12", "loud cc!", "bark")]
    assert classes == ["close", "close", "bark"]
