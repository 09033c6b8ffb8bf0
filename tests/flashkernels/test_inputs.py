"""What the kernels refuse."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
from flashkernels import attention, packed_attention, paged_attention, paged_decode

ONES, ROWS, CACHE = torch.ones(1, 2, 4, 16), torch.ones(4, 2, 16), torch.ones(3, 8, 2, 16)
ints = torch.tensor


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: attention(ONES[0], ONES[0], ONES[0]), "shape"),
        (lambda: attention(ONES, ONES, ONES[:, :, :3]), "shape"),
        (lambda: attention(ONES, *[ONES.repeat(2, 1, 1, 1)] * 2), "shape"),
        (lambda: attention(ONES, *[ONES[:, :, :0]] * 2), "non-empty"),
        (lambda: attention(ONES[:, :1], ONES, ONES), "shared evenly"),
        (lambda: attention(*[ONES[..., :12]] * 3), "multiple of 8 up to 256, not 12"),
        (lambda: attention(ONES, ONES, torch.ones(1, 2, 4, 264)), "up to 256, not 264"),
        (lambda: attention(ONES, ONES, ONES, softcap=0.0), "softcap must be"),
        (lambda: attention(ONES, ONES, ONES, softcap=3e38), "softcap must be"),
        (lambda: attention(ONES, ONES, ONES, scale=np.array(0.3)), "scale must be"),
        (lambda: attention(ONES.numpy(), ONES, ONES), "q must be a tensor, not ndarray"),
        (lambda: attention(ONES, ONES, ONES, ONES > 0), "not a mask"),
        (lambda: attention(torch.complex(ONES, ONES).conj().imag, ONES, ONES), "resolve_neg"),
        (lambda: attention(ONES, ONES, ONES, scale=torch.tensor(1.0)), "scale must be"),
        (lambda: attention(ONES, ONES, ONES, sinks=[0.0, 0.0]), "sinks must be a tensor"),
        (lambda: attention(ONES, ONES, ONES, sinks=torch.ones(3)), "H = 2"),
        (lambda: attention(ONES, ONES, ONES, key_mask=torch.ones(1, 4)), "torch.bool"),
        (lambda: attention(ONES, ONES, ONES, key_mask=ONES[0] > 0), "B = 1, Tk = 4"),
        (lambda: packed_attention(ROWS, ROWS[:3], ROWS[:3], ints([0, 3])), "shape"),
        (lambda: packed_attention(ROWS, ROWS, ROWS, ints([0, 4]), cu_seqlens_k=ints([0, 2, 4])), "cu_seqlens_k must have"),
        (lambda: packed_attention(ROWS, ROWS, ROWS, ints([0, 4]), cu_seqlens_k=ints([0, 5])), "cu_seqlens_k must start"),
        (lambda: paged_attention(ROWS, CACHE, CACHE, ints([[0]]), ints([4]), ints([0, 2, 4])), "cu_seqlens_q must have"),
        (lambda: paged_attention(ROWS, CACHE, CACHE, ints([[0]]), ints([3]), ints([0, 4])), "must count the new tokens"),
        (lambda: attention(ONES, ONES.half(), ONES.half()), "dtype"),
        (lambda: attention(ONES, ONES, ONES.to("meta")), "one device"),
        (lambda: attention(ONES, *[ONES[:, :, :3]] * 2, True), "at least as many keys"),
        (lambda: attention(ONES, *[ONES[:, :, :3]] * 2, window=2), "at least as many keys"),
        (lambda: attention(ONES, ONES, ONES, window=0), "window must be"),
        (lambda: attention(ONES, ONES, ONES, window=(2, 0)), "window must be"),
        (lambda: attention(ONES, ONES, ONES, scale=torch.nan), "scale must be"),
        (lambda: packed_attention(ONES, ONES, ONES, ints([0, 4])), "shape"),
        (lambda: packed_attention(ROWS, ROWS, ROWS, [0, 4]), "must be a tensor"),
        (lambda: packed_attention(ROWS, ROWS, ROWS, ints([1, 3])), "start at 0"),
        (lambda: packed_attention(ROWS, ROWS, ROWS, ints([0, 3, 2])), "never fall"),
        (lambda: packed_attention(ROWS, ROWS, ROWS, ints([0, 5])), "end by row 4"),
        (lambda: paged_decode(ROWS[:1], CACHE, CACHE, ints([[0]]), ints([1, 1])), "lengths must have"),
        (lambda: paged_decode(ROWS[:1], CACHE, CACHE, ints([[0]]), ints([9])), "from 0 to 8"),
        (lambda: paged_decode(ROWS[:1], CACHE, CACHE, ints([[0, 3]]), ints([9])), "outside the cache"),
        (lambda: paged_decode(ROWS[:1], CACHE, CACHE, ints([[0]]), ints([1]), 0), "splits must be"),
    ],
)  # fmt: skip
def test_unsupported_inputs_are_refused(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_numpys_numbers_are_numbers():
    q = torch.randn(1, 1, 4, 16)
    got = attention(q, q, q, window=np.int64(3), scale=np.float16(0.5), softcap=np.float32(2))
    assert torch.equal(got, attention(q, q, q, window=3, scale=0.5, softcap=2))


@pytest.mark.slow
@pytest.mark.parametrize(("interpret", "words"), [("0", "on an NVIDIA GPU"), pytest.param("1", "wrong results in bf16", marks=pytest.mark.ci)])  # fmt: skip
def test_cpu_tensors_without_the_workbench_are_told_the_way(interpret, words, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", interpret)
    code = (
        "import torch, flashkernels; flashkernels.attention(*torch.ones(3, 1, 1, 4, 16).bfloat16())"
    )
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert re.search(rf"{words}.*workbench\.start", ran.stderr.splitlines()[-1])
