"""Synthetic answers to notebook 05."""

from tests.answers import Answer, edit
from tests.support import course

ADD, MATMUL, ATTENTION = (
    course.assignment("05_triton_forward").exercises[name].source
    for name in ("triton_add", "triton_matmul", "triton_attention")
)

ADD_IN_A_LOOP = """
@triton.jit
def plus(out, a, b, count, STEP: tl.constexpr):
    for part in tl.static_range(4):
        i = (4 * tl.program_id(axis=0) + part) * STEP + tl.arange(0, STEP)
        tl.atomic_add(out + i, tl.load(a + i, i < count) + tl.load(b + i, i < count), i < count)

def triton_add(a, b):
    out = torch.zeros(a.numel())
    plus[lambda meta: (triton.cdiv(a.numel(), 4 * meta["STEP"]),)](out, a, b, a.numel(), STEP=128)
    return out
"""

MATMUL_MOVING_POINTERS = """
@triton.jit
def product(A, B, C, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    across = tl.cdiv(N, BN)
    m = tl.program_id(0) // across * BM + tl.arange(0, BM)
    n = tl.program_id(0) % across * BN + tl.arange(0, BN)
    k = tl.arange(0, BK)
    A += (m % M)[:, None] * K + k
    B += k[:, None] * N + n % N
    c = tl.zeros((BM, BN), dtype=tl.float32)
    for left in range(K, 0, -BK):
        a, b = tl.load(A, k[None, :] < left, 0.0), tl.load(B, k[:, None] < left, 0.0)
        c = tl.dot(a, b, c, allow_tf32=False)
        A += BK
        B += BK * N
    tl.store(C + m[:, None] * N + n, c, (m < M)[:, None] & (n < N))

def triton_matmul(a, b):
    M, K, N = *a.shape, b.shape[1]
    c = torch.empty(M, N)
    grid = (triton.cdiv(M, 128) * triton.cdiv(N, 32),)
    product[grid](a.contiguous(), b.contiguous(), c, M, N, K, 128, 32, 32)
    return c.to(a.dtype)
"""

# Pads in torch so that no load needs a mask, normalises after every tile, and loops with `while`.
PADDED = """
import torch.nn.functional as F

@triton.jit
def padded_kernel(Q, K, V, O, L, T, PADDED, causal, D: tl.constexpr, N: tl.constexpr):
    first = tl.program_id(0) * PADDED
    i = tl.program_id(1) * N + tl.arange(0, N)
    wide = tl.arange(0, D)
    q = tl.load(Q + (first + i)[:, None] * D + wide)
    q = (q * tl.rsqrt(D * 1.0)).to(q.dtype)
    total = tl.zeros([N], tl.float32) - 1e30
    out = tl.zeros([N, D], tl.float32)
    stop = tl.where(causal, tl.max(i) + 1, PADDED)
    start = 0
    while start < stop:
        j = start + tl.arange(0, N)
        keys_t = tl.load(K + (first + j)[None, :] * D + wide[:, None])
        s = tl.dot(q, keys_t, input_precision="ieee")
        s += tl.where((j[None, :] >= T) | (causal & (j[None, :] > i[:, None])), -1e6, 0.0)
        top = tl.maximum(total, tl.max(s, 1))
        grown = top + tl.log(tl.exp(total - top) + tl.sum(tl.exp(s - top[:, None]), 1))
        v = tl.load(V + (first + j)[:, None] * D + wide)
        p = tl.exp(s - grown[:, None]).to(v.dtype)
        out = out * tl.exp(total - grown)[:, None] + tl.dot(p, v, input_precision="ieee")
        total = grown
        start += N
    tl.store(O + (first + i)[:, None] * D + wide, out)
    tl.store(L + first + i, total)

def triton_attention(q, k, v, causal=False):
    B, H, T, d = q.shape
    q, k, v = (F.pad(x, (0, 0, 0, -T % 32)).contiguous() for x in (q, k, v))
    o, lse = torch.empty_like(q), torch.empty(q.shape[:3])
    padded_kernel[B * H, q.shape[2] // 32](q, k, v, o, lse, T, q.shape[2], causal, d, 32)
    print("launched")
    return [o[:, :, :T], lse[:, :, :T].clone()]
"""

# Autotuned, in base 2, through tensor descriptors, with the keys visited from the last.
DESCRIBED = """
from triton.tools.tensor_descriptor import TensorDescriptor

LOG2_E = tl.constexpr(1.4426950408889634)

@triton.autotune([triton.Config({}, num_warps=8, num_stages=n) for n in (2, 3)], key=["T"])
@triton.heuristics({"RAGGED": lambda args: args["T"] % 64 != 0})
@triton.jit
def described_kernel(Q, K, V, O, L, T, scale, D: tl.constexpr, CAUSAL: tl.constexpr, RAGGED: tl.constexpr):
    head, first = tl.program_id(1), tl.program_id(0) * 128
    i = first + tl.arange(0, 128)
    q = Q.load([head, first, 0]).reshape(128, D)
    m, l = tl.full([128], -1e20, tl.float32), tl.zeros([128], tl.float32)
    acc = tl.zeros([128, D], tl.float32)
    blocks = tl.cdiv(min(T, first + 128) if CAUSAL else T, 64)
    for step in tl.range(blocks):
        start = (blocks - 1 - step) * 64
        j = start + tl.arange(0, 64)
        s = tl.dot(q, K.load([head, start, 0]).reshape(64, D).T, input_precision="ieee")
        s *= scale * LOG2_E
        if CAUSAL:
            s = tl.where(i[:, None] >= j, s, -float("inf"))
        elif RAGGED:
            s = tl.where(j < T, s, -float("inf"))
        top = tl.maximum(m, s.max(1))
        p, fade = tl.math.exp2(s - top[:, None]), tl.math.exp2(m - top)
        v = V.load([head, start, 0]).reshape(64, D)
        acc = tl.dot(p.to(v.dtype), v, acc * fade[:, None], input_precision="ieee")
        m, l = top, l * fade + p.sum(1)
    O.store([head, first, 0], (acc / l[:, None]).to(q.dtype).reshape(1, 128, D))
    tl.store(L + head * T + i, (m + tl.log2(l)) / LOG2_E, i < T)

def triton_attention(q, k, v, causal=False):
    B, H, T, d = q.shape
    o, lse = torch.empty(q.shape, dtype=q.dtype), torch.empty(B, H, T)
    fresh = [x.clone(memory_format=torch.contiguous_format) for x in (q, k, v)]
    parts = [
        TensorDescriptor.from_tensor(x.view(B * H, T, d), [1, rows, d])
        for x, rows in zip([*fresh, o], (128, 64, 64, 128))
    ]
    described_kernel[triton.cdiv(T, 128), B * H](*parts, lse, T, d**-0.5, d, causal)
    return o, lse
"""

FROM_NUMPY = """
@triton.jit
def copy_kernel(x, y, n):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(y + i, tl.load(x + i, i < n), i < n)

def triton_add(x, y):
    total = torch.empty_like(x)
    copy_kernel[(triton.cdiv(len(x), 1024),)](torch.from_numpy(x.numpy() + y.numpy()), total, len(x))
    return total
"""

TILES = '"BLOCK_Q": block, "BLOCK_K": block, "num_warps": 4, "num_stages": 2'
LAST_BLOCK = "k_stop = tl.minimum(q_start + BLOCK_Q, T)"


def wrong_add(name, cause, *edits, ci_only=True):
    return Answer("triton_add", name, edit(ADD, *edits), cause, ci_only)


def wrong_matmul(name, cause, *edits, ci_only=True):
    return Answer("triton_matmul", name, edit(MATMUL, *edits), cause, ci_only)


def wrong(name, cause, *edits, ci_only=True):
    return Answer("triton_attention", name, edit(ATTENTION, *edits), cause, ci_only)


ANSWERS = [
    Answer(
        "triton_add",
        "asks_for_the_interpreter",
        f"import os\nos.environ['TRITON_INTERPRET'] = '1'\n{ADD}",
        ci_only=True,
    ),
    wrong_add(
        "insists_on_cuda",
        "pass CPU tensors",
        "    total = torch",
        "    assert x.is_cuda\n    total = torch",
    ),
    Answer("triton_add", "atomic_loop", ADD_IN_A_LOOP, ci_only=True),
    Answer("triton_add", "from_numpy", FROM_NUMPY, "does not come from the inputs", ci_only=True),
    wrong_add(
        "unmasked_store",
        r"(?s)out of bounds when n is not a multiple.*writes 1,021 elements past the end of sum_ptr.*tl.store",
        "total, mask=inside)",
        "total)",
        ci_only=False,
    ),
    wrong_add("grid_rounds_down", "never written", "triton.cdiv(len(x), 1024)", "len(x) // 1024"),
    wrong_add("in_place", "changed its input x", "torch.empty_like(x)", "x"),
    wrong_add("one_program", "one program stores 8,192", "BLOCK=1024", "BLOCK=16384"),
    Answer("triton_matmul", "moving_pointers", MATMUL_MOVING_POINTERS, ci_only=True),
    wrong_matmul("tf32", r"(?s)Line \d+.*tl.dot.*TF32", ', input_precision="ieee"', ""),
    wrong_matmul("unmasked_inner", "does not divide K", " & (inner[None, :] < K)", ""),
    wrong_matmul(
        "no_dot",
        "never uses tl.dot",
        'tl.dot(a, b, input_precision="ieee")',
        "tl.sum(a.to(tl.float32)[:, :, None] * b[None, :, :], axis=1)",
    ),
    Answer("triton_attention", "padded", PADDED, ci_only=True),
    Answer("triton_attention", "described", DESCRIBED, ci_only=True),
    Answer(
        "triton_attention",
        "uneven_tiles",
        edit(ATTENTION, TILES, '"BLOCK_Q": 16, "BLOCK_K": 128, "num_stages": 1'),
        ci_only=True,
    ),
    wrong(
        "from_torch",
        r"computes with torch \(`bmm`\)",
        "    return o, lse",
        "    return plain_attention(q, k, v, causal)",
    ),
    wrong(
        "unmasked_load",
        r"(?s)out of bounds when T is not a multiple.*past the end of v_ptr.*v = tl.load",
        "v_strides, batch, head, keys, d), mask=exists, other=0.0",
        "v_strides, batch, head, keys, d)",
    ),
    wrong(
        "padding_weighs",
        "Keys past T are getting weight",
        "keys[None, :] < T",
        "keys[None, :] >= 0",
    ),
    wrong("acc_not_rescaled", "both l and acc", "alpha[:, None] * acc", "acc"),
    wrong("unscaled", "not scaled", '"ieee") * scale', '"ieee")'),
    wrong("lse_base_2", "base 2", "m + tl.log(l)", "m * 1.442695 + tl.log2(l)"),
    wrong(
        "lse_without_batch",
        "(?s)never written with several heads",
        "(batch * H + head) * T",
        "head * T",
    ),
    wrong("ignored_strides", "not contiguous", "columns * strides[3]", "columns"),
    wrong(
        "hides_diagonal",
        "The mask hides the diagonal",
        "keys[None, :] <= rows",
        "keys[None, :] < rows",
    ),
    wrong("maximum_from_zero", "Start m at -inf", '[BLOCK_Q], float("-inf")', "[BLOCK_Q], 0.0"),
    wrong(
        "one_block_too_many",
        "tiles that are fully masked",
        LAST_BLOCK,
        "k_stop = tl.minimum(q_start + BLOCK_Q + 1, T)",
    ),
    wrong(
        "square_buffer",
        "memory grows faster than T",
        "    grid = (",
        "    scratch = torch.zeros(T, T, dtype=torch.bool)\n    grid = (",
    ),
    wrong("maximum_not_carried", "Only the last tile counts", "        m = m_new\n", ""),
    wrong(
        "square_buffer_made_earlier",
        "fills 16,384 elements of one tensor at T=128",
        "o_ptr, lse_ptr,",
        "o_ptr, lse_ptr, s_ptr,",
        "        m = m_new",
        "        spot = s_ptr + ((batch * H + head) * T + rows[:, None]) * T + keys[None, :]\n"
        "        tl.store(spot, s, mask=inside & allowed)\n"
        "        m = m_new",
        "def triton_attention(",
        "SCRATCH = torch.zeros(2**19)\ndef triton_attention(",
        "q, k, v, o, lse,",
        "q, k, v, o, lse, SCRATCH,",
    ),
    wrong(
        "scalar_maximum",
        r"(?s)does not compile for sm_80.*one type and one shape",
        'tl.full([BLOCK_Q], float("-inf"), tl.float32)',
        'float("-inf")',
    ),
    wrong(
        "half_means_float16",
        r"(?s)bfloat16.*A hard-coded dtype suits only some inputs",
        "p.to(v.dtype)",
        "p.to(tl.float32 if v.dtype == tl.float32 else tl.float16)",
    ),
    wrong(
        "overflows_ada",
        r"(?s)would not launch on the RTX 4080 \(sm_89\).*gives a program 99",
        TILES,
        '"BLOCK_Q": 64, "BLOCK_K": 128, "num_warps": 8, "num_stages": 4',
    ),
]
