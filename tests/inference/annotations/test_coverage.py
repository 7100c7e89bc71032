import pytest

from helpers import load_dataset, write_noise

VALID_TABLE = "file,start_s,end_s,label,channel\nr.wav,1,2,a,1\nr.wav,18,19,a,1\n"


def read_labelled_intervals(directory, text, name="t.csv", **options):
    write_noise(directory / "r.wav", 20, channel_count=2)
    (directory / name).write_text(text)
    return list(load_dataset(directory / name, **options).labelled_intervals.values())


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("r.wav,5,6,a,left", [(1, 5), (6, 19)]),
        (",5,6,a,1", [(1, 5), (6, 19)]),
        ("r.wav,5,n/a,a,1", [(1, 4), (6, 19)]),
        ("r.wav,5x,6,a,1", [(1, 5), (7, 19)]),
        ("r.wav,6,5,a,1", [(1, 4), (7, 19)]),
        ("r.wav,?,?,a,1", [(1, 2), (18, 19)]),
        ("r.wav,5,5,6,5,a,1", [(1, 2), (18, 19)]),
        ("other.wav,?,?,a,1", [(1, 19)]),
    ],
)
def test_unreadable_row_is_excluded_from_background(tmp_path, row, expected):
    assert read_labelled_intervals(tmp_path, VALID_TABLE + row) == [expected]


@pytest.mark.parametrize(
    "text",
    [
        "1\t2\ta\n5\tx\ta\n18\t19\ta\nchecked in May\n",
        "Name\tStart\tDuration\na\t1\t1\na\t5\tx\na\t18\t1\n",
        "Selection\tBegin Time (s)\tEnd Time (s)\tCall\n1\t1\t2\ta\n2\t5\tx\ta\n3\t18\t19\ta\n",
        "start_time_ms,end_time_ms,song,label\n1000,2000,r,a\n5000,x,r,a\n18000,19000,r,a\n",
        "Audiofilename,Starttime,Endtime,a\nr.wav,1,2,POS\nr.wav,4,6,what\nr.wav,18,19,POS\n",
    ],
)
def test_unreadable_row_is_excluded_from_background_in_each_format(tmp_path, text):
    assert read_labelled_intervals(tmp_path, text, "r.txt") == [[(1, 4), (6, 19)]]


def test_call_on_another_channel_is_neither_call_nor_background(tmp_path):
    text = VALID_TABLE + "r.wav,5,6,b,2\nr.wav,8,9,a,"
    assert read_labelled_intervals(tmp_path, text, channel=1) == [[(1, 5), (6, 19)]]
    calls = load_dataset(tmp_path / "t.csv", channel=1).calls
    assert [call.start_s for call in calls] == [1, 18, 8]


def test_unit_line_does_not_change_labelled_intervals(tmp_path):
    assert read_labelled_intervals(tmp_path, VALID_TABLE.replace("\n", "\n,s,s,,\n", 1)) == [
        [(1, 19)]
    ]
