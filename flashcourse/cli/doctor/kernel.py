"""The Triton kernel that the doctor launches on each GPU."""

import triton
import triton.language as tl


@triton.jit
def double(x_ptr, N: tl.constexpr):  # type: ignore[no-untyped-def]
    entries = x_ptr + tl.arange(0, N)
    tl.store(entries, 2 * tl.load(entries))
