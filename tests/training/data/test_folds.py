import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from meercall_training.data.folds import assign_folds


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=2, max_size=40),
    st.integers(2, 6),
)
def test_folds_never_split_a_group(label_group_pairs, fold_count):
    labels, groups = np.array(label_group_pairs).T
    folds = assign_folds(labels, groups, fold_count, 0)
    assert 2 <= len(set(folds)) == folds.max() + 1 <= fold_count
    assert len(set(groups)) == 1 or all(len(set(folds[groups == group])) == 1 for group in groups)
