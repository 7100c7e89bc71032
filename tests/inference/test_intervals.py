from hypothesis import given
from hypothesis import strategies as st

from meercall.intervals import subtract_intervals

INTERVAL_LISTS = st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), max_size=5)


def to_point_set(intervals):
    return {point for start, end in intervals for point in range(start, end)}


@given(INTERVAL_LISTS, INTERVAL_LISTS)
def test_subtract_intervals_equals_set_difference(intervals, excluded_intervals):
    expected = to_point_set(intervals) - to_point_set(excluded_intervals)
    assert to_point_set(subtract_intervals(intervals, excluded_intervals)) == expected
