import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import list_call_tuples, load_dataset, read_csv_rows, write_noise
from meercall import MeercallError, limits
from meercall.storage.table_reader import read_table_with_columns
from meercall.storage.table_writer import write_table

VALID_TABLE = (
    "file,start_s,end_s,label\nsub/é.wav,0.5,1.25,NA\nsub/é.wav,2,2.5,007\nsub/é.wav,3,4,cri aigü\n"
)
EXPECTED_CALLS = [(0.5, 1.25, "NA"), (2, 2.5, "007"), (3, 4, "cri aigü")]
TABLE_VARIANTS = {
    "clean": VALID_TABLE.encode(),
    "semicolons and decimal commas": VALID_TABLE.replace(",", ";")
    .replace(".5", ",5")
    .replace(".25", ",25")
    .encode(),
    "tabs": VALID_TABLE.replace(",", "\t").encode(),
    "BOM": VALID_TABLE.encode("utf-8-sig"),
    "UTF-16": VALID_TABLE.encode("utf-16"),
    "Latin-1": VALID_TABLE.encode("latin-1"),
    "CRLF": VALID_TABLE.replace("\n", "\r\n").encode(),
    "CR": VALID_TABLE.replace("\n", "\r").encode(),
    "empty rows": VALID_TABLE.replace("\n", "\n,,,\n\n").encode(),
    "a title": f"Calls, 2019; site A\n\n{VALID_TABLE}".encode(),
    "other case": VALID_TABLE.replace(
        "file,start_s,end_s,label", "File,Start S,END_S,Label"
    ).encode(),
    "stray spaces": VALID_TABLE.replace(",", " , ").encode(),
    "backslashes": VALID_TABLE.replace("/", "\\").encode(),
    "decomposed accents": VALID_TABLE.replace("é", "e\u0301").replace("ü", "u\u0308").encode(),
    "clock times": VALID_TABLE.replace("1.25", "0:01.250").encode(),
    "a repeated header": (VALID_TABLE + VALID_TABLE.splitlines()[0]).encode(),
}


@pytest.fixture
def table_path(tmp_path):
    write_noise(tmp_path / "sub/é.wav")
    return tmp_path / "labels.csv"


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_encoding_and_formatting_variants_give_the_same_calls(table_path, variant):
    table_path.write_bytes(TABLE_VARIANTS[variant])
    dataset = load_dataset(table_path)
    assert (list_call_tuples(dataset), dataset.skipped_rows) == (EXPECTED_CALLS, [])


def test_labels_that_differ_in_case_are_merged_unless_case_sensitive(table_path):
    table_path.write_text(
        VALID_TABLE.replace("NA", "cc").replace("007", "CC ").replace("cri aigü", "cc"), "utf-8"
    )
    assert {call.label for call in load_dataset(table_path).calls} == {"cc"}
    case_sensitive_calls = load_dataset(table_path, is_case_sensitive=True).calls
    assert {call.label for call in case_sensitive_calls} == {"cc", "CC"}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("file,kind\na.wav,x\n", "no column 'label'"),
        ("path,label\na.wav,x\n", "column 'file'"),
        ("file,start_s,label\na.wav,1,x\n", "no column 'end_s'"),
        ("file,start,end,label\na.wav,1,2,x\n", "times are read from 'start_s'"),
        ("file,label,Label\na.wav,x,y\n", "two columns named 'label'"),
        ('file,label\na.wav,"x\nb.wav,y\n', "line 2: has a misplaced quotation mark"),
        ("PK\x03\x04\x00\x00", "not a text table"),
    ],
)
def test_error_names_the_invalid_table_and_the_reason(table_path, text, reason):
    table_path.write_text(text)
    with pytest.raises(MeercallError, match=f"labels.csv.*{reason}"):
        load_dataset(table_path)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("sub/é.wav,abc,2,x", "start_s is 'abc'"),
        ("sub/é.wav,-1,2,x", "start_s is '-1'"),
        ("sub/é.wav,1,nan,x", "end_s is 'nan'"),
        ("sub/é.wav,3,2,x", "before it starts"),
        ("sub/é.wav,1,5,2,5,x", "more cells"),
        ("sub/é.wav,11,12,x", "past the end"),
        ("missing.wav,1,2,x", "missing.wav"),
    ],
)
def test_invalid_row_is_skipped_with_a_reason_and_valid_rows_are_read(table_path, row, reason):
    table_path.write_text(VALID_TABLE + row, "utf-8")
    dataset = load_dataset(table_path)
    assert list_call_tuples(dataset) == EXPECTED_CALLS
    assert [
        reason in str(skipped_row) and skipped_row.is_error for skipped_row in dataset.skipped_rows
    ] == [True]


def test_tables_over_the_class_or_size_limit_are_rejected(table_path):
    extra_rows = "".join(
        f"sub/é.wav,1,2,class{index}\n" for index in range(limits.MAX_CLASS_COUNT + 1)
    )
    table_path.write_text(VALID_TABLE + extra_rows, "utf-8")
    with pytest.raises(MeercallError, match="the limit is 100"):
        load_dataset(table_path)
    with table_path.open("wb") as stream:
        stream.truncate(limits.MAX_TABLE_BYTES + 1)
    with pytest.raises(MeercallError, match="over the limit"):
        load_dataset(table_path)


@given(st.text("=+-@'\"a,;é \n", min_size=1).map(str.strip).filter(bool))
def test_formula_escaping_round_trips(tmp_path, text):
    write_table(tmp_path / "t.csv", ["label", "n"], [[text, 1]])
    assert read_csv_rows(tmp_path / "t.csv")[0]["label"][0] not in "=+-@"
    rows = read_table_with_columns(str(tmp_path / "t.csv"), "label")
    assert [row["label"] for row in rows] == [text]


HEADERS = [
    "",
    "file,start_s,end_s,label,channel",
    "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tBegin File\tFile Offset (s)\tCall",
    "Name\tStart\tDuration\tTime Format",
    "start_time_ms,end_time_ms,song,label",
    "Audiofilename,Starttime,Endtime,Q",
    "filename;label;indv",
    "file,start_s,end_s,label,decision,decided_at",
    "1\t2\tx",
]
CELLS = [
    "",
    "1",
    "2,5",
    "1e999",
    "1:2:3:4",
    "sub/é.wav",
    "é.wav",
    "POS",
    "0 Hz",
    "25 fps",
    '"',
    "\\",
    "start",
    "..",
]


@given(
    header=st.sampled_from(HEADERS),
    body=st.lists(st.lists(st.sampled_from(CELLS) | st.text(max_size=4), max_size=9), max_size=5),
    trailing_bytes=st.binary(max_size=6),
)
def test_arbitrary_table_gives_a_dataset_or_meercall_error(
    table_path, header, body, trailing_bytes
):
    delimiter = max("\t,;", key=header.count)
    table_path = table_path.with_name("é.csv")
    table_path.write_bytes(
        "\n".join([header, *map(delimiter.join, body)]).encode() + trailing_bytes
    )
    with contextlib.suppress(MeercallError):
        assert all(call.label for call in load_dataset(table_path).calls)
