"""The median in one process; test_library.py repeats it on several ranks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from athena_py._ranks import Ranks

values = st.floats(-1e300, 1e300) | st.sampled_from([0.0, -0.0, 1.0, 5e-324])


@given(
    st.lists(st.tuples(values, st.integers(0, 4)), min_size=1), st.sampled_from([1, 0.1, 1e-200])
)
def test_weights_are_repeated_rows(pairs, unit):
    numbers, counts = (np.array(column) for column in zip(*pairs, strict=True))
    counts[0] += 1
    rows = np.repeat(numbers, counts)
    assert Ranks().median(numbers, counts * unit) == Ranks().median(rows) == np.median(rows)


@pytest.mark.parametrize("size", [200_000, 200_001])
def test_equal_weights_tie_exactly(size):
    numbers = np.random.default_rng(0).normal(size=size)
    before = numbers.copy()
    assert Ranks().median(numbers, np.full(size, 0.1)) == Ranks().median(numbers)
    assert (numbers == before).all()


def test_a_heavy_row_that_the_sample_misses():
    weights = np.ones(100_000)
    weights[1] = 1e6
    assert Ranks().median(np.arange(100_000.0), weights) == 1


def test_nan_of_weight_zero():
    assert Ranks().median(np.array([np.nan, 1, 2]), np.array([0, 1.0, 1])) == 1.5
