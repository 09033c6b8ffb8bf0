"""Synthetic answers to the drills of notebooks 05 and 06."""

from tests.answers import variations

_HALF_MASK = "tile, mask=(i < M) & (j < N))", "tile, mask=i < M)"
_MINUS_INF = 'other=float("-inf")'

ANSWERS = [
    *variations(
        "triton_copy",
        larger_tiles=(None, "BLOCK=16", "BLOCK=32"),
        one_axis=("out of bounds", *_HALF_MASK),
        takes_the_strides_of_x=("out of bounds|not contiguous", "i * y_strides[0] + j * y_strides[1]", "i * x_strides[0] + j * x_strides[1]"),
    ),
    *variations(
        "triton_row_max",
        large_negative=(None, _MINUS_INF, "other=-3e38"),
        zeros=("a number that is never the maximum", _MINUS_INF, "other=0.0"),
        down_the_columns=("along axis 1", "axis=1", "axis=0"),
    ),
    *variations(
        "triton_row_softmax",
        keeps_the_axis=(None, "axis=1)[:, None])", "axis=1, keep_dims=True))"),
        zeros=("Padding must get no weight", _MINUS_INF, "other=0.0"),
        no_maximum=("Subtract each row's maximum", " - tl.max(tile, axis=1)[:, None]", ""),
        as_a_row=("lines up with the columns", "tl.sum(weights, axis=1)[:, None]", "tl.sum(weights, axis=1)"),
    ),
    *variations(
        "triton_row_sum",
        wider=(None, "BLOCK=16", "BLOCK=32"),
        overwrites=("next block of columns, and adds to the total", "total += ", "total = "),
        no_other=("undefined", ", other=0.0", ""),
    ),
    *variations(
        "triton_row_dots",
        one_cast=(None, "b_ptr + offsets, mask=rows[:, None] < M).to(tl.float32)", "b_ptr + offsets, rows[:, None] < M, 0.0)"),
        casts_late=(
            "before multiplying",
            *("tl.sum(a * b,", "tl.sum((a * b).to(a_ptr.dtype.element_ty).to(tl.float32),"),
        ),
    ),
]  # fmt: skip
