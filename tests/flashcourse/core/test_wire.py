"""Replies from the student's process are data, whatever the student returns."""

import json
import struct

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from flashcourse.core import wire

seeded = settings(derandomize=True, deadline=None, database=None)
leaves = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
)
values = st.recursive(
    leaves, lambda v: st.lists(v) | st.tuples(v, v) | st.dictionaries(leaves, v), max_leaves=8
)


@seeded
@given(values)
def test_plain_values_cross_unchanged(value):
    assert wire.decode(wire.encode(value)) == value


@seeded
@given(
    arrays.arrays(
        arrays.floating_dtypes() | arrays.integer_dtypes(),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_arrays_cross_unchanged(array):
    np.testing.assert_array_equal(wire.decode(wire.encode(array.T)), array.T, strict=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.bool])
def test_tensors_cross_unchanged(dtype):
    tensor = torch.arange(6).reshape(2, 3).to(dtype).T
    back = wire.decode(wire.encode(tensor))
    assert back.dtype == dtype and torch.equal(back.float(), tensor.float())


def test_objects_do_not_cross():
    assert wire.decode(wire.encode(np.array([print], dtype=object))) == [
        wire.Opaque("builtin_function_or_method")
    ]
    forged = json.dumps(["array", "|O", [1], [0, 8]]).encode()
    with pytest.raises(ValueError, match="do not cross"):
        wire.decode(struct.pack("<Q", len(forged)) + forged + bytes(8))
