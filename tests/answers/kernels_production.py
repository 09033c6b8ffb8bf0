"""Synthetic Triton answers with the faults that reach production, and others that skip the method."""

from tests.answers import Answer, edit
from tests.answers.kernels_backward import EXERCISE as BACKWARD
from tests.answers.kernels_backward import wrong as wrong_backward
from tests.answers.kernels_forward import ATTENTION, LAST_BLOCK, wrong, wrong_add, wrong_matmul

RELEASED_ADDRESSES = edit(
    ATTENTION,
    "rows.to(tl.int64)[:, None], tl.arange(0, d).to(tl.int64)",
    "rows[:, None], tl.arange(0, d)",
)
V_LOAD = "tl.load(row_pointers(v_ptr, v_strides, batch, head, keys, d), mask=exists, other=0.0)"
V_BLOCK = (
    "tl.load(tl.make_block_ptr(v_ptr + batch * v_strides[0] + head * v_strides[1], (T, d), "
    "(v_strides[2], v_strides[3]), (k_start, 0), (BLOCK_K, d), (1, 0))"
)
HIDE = 's = tl.where(allowed, s, float("-inf"))'
ADDS_A_MILLION = edit(ATTENTION, HIDE, "s += tl.where(allowed, 0.0, -1e6)")
ACCUMULATE = 'alpha[:, None] * acc + tl.dot(p.to(v.dtype), v, input_precision="ieee")'

THREE_STEPS = """
@triton.jit
def scores(Q, K, S, T, scale, D: tl.constexpr):
    i, j = tl.program_id(0) * 64 + tl.arange(0, 64), tl.program_id(1) * 64 + tl.arange(0, 64)
    first, c = tl.program_id(2) * T, tl.arange(0, D)
    q = tl.load(Q + (first + i[:, None]) * D + c, i[:, None] < T, 0.0)
    k = tl.load(K + (first + j[:, None]) * D + c, j[:, None] < T, 0.0)
    s = tl.dot(q, k.T, input_precision="ieee") * scale
    tl.store(S + (first + i[:, None]) * T + j, s, (i[:, None] < T) & (j < T))

@triton.jit
def weigh(S, V, O, L, T, D: tl.constexpr, N: tl.constexpr, CAUSAL: tl.constexpr):
    i, j = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, N)
    first, c = tl.program_id(1) * T, tl.arange(0, D)
    s = tl.load(S + (first + i[:, None]) * T + j, (i[:, None] < T) & (j < T), 0.0)
    s = tl.where(j <= (i[:, None] if CAUSAL else T - 1), s, -float("inf"))
    p = tl.exp(s - tl.max(s, 1)[:, None])
    v = tl.load(V + (first + j[:, None]) * D + c, j[:, None] < T, 0.0)
    o = tl.dot(p.to(v.dtype), v, input_precision="ieee") / tl.sum(p, 1)[:, None]
    tl.store(O + (first + i[:, None]) * D + c, o, i[:, None] < T)
    tl.store(L + first + i, tl.max(s, 1) + tl.log(tl.sum(p, 1)), i < T)

def triton_attention(q, k, v, causal=False):
    B, H, T, d = q.shape
    q, k, v = (x.contiguous() for x in (q, k, v))
    s, o, lse, n = torch.empty(B, H, T, T), torch.empty_like(q), torch.empty(B, H, T), triton.cdiv(T, 64)
    scores[n, n, B * H](q, k, s, T, d**-0.5, d)
    weigh[n, B * H](s, v, o, lse, T, d, max(16, triton.next_power_of_2(T)), causal)
    return o, lse
"""

AUTOGRAD = """
def triton_attention_backward(q, k, v, o, lse, do, causal=False):
    q, k, v = (x.detach().requires_grad_() for x in (q, k, v))
    return torch.autograd.grad((plain_attention(q, k, v, causal)[0] * do).sum(), (q, k, v))
"""


def right(name, source):
    return Answer("triton_attention", name, source, ci_only=True)


ANSWERS = [
    right("released_addresses", RELEASED_ADDRESSES),
    right("adds_a_million", ADDS_A_MILLION),
    right("block_pointer", edit(ATTENTION, V_LOAD, f'{V_BLOCK}, boundary_check=(0,), padding_option="zero")')),
    right("undefined_lanes_are_hidden", edit(ATTENTION, "k_strides, batch, head, keys, d), mask=exists, other=0.0", "k_strides, batch, head, keys, d), mask=exists", "mask=inside, other=0.0", "mask=inside")),
    right("refuses_other_tiles", edit(ATTENTION, LAST_BLOCK, "tl.static_assert(BLOCK_Q == BLOCK_K)\n        k_stop = tl.minimum(q_start + BLOCK_K, T)")),
    right(
        "one_product_more",
        edit(
            ATTENTION,
            '"BLOCK_Q": block, "BLOCK_K": block', '"BLOCK_Q": 128, "BLOCK_K": 128',
            "    k_stop = T\n",
            "    same = (tl.arange(0, d)[:, None] == tl.arange(0, d)).to(q.dtype)\n"
            '    q = tl.dot(q, same, input_precision="ieee").to(q.dtype)\n    k_stop = T\n',
        ),
    ),
    Answer("triton_attention", "three_steps", THREE_STEPS, "stores a T×T matrix", ci_only=True),
    wrong("all_keys_at_once", "a whole head at once", '"BLOCK_K": block', '"BLOCK_K": max(16, triton.next_power_of_2(T))'),
    wrong("wide_tiles", "from 16 to 128", '"BLOCK_K": block', '"BLOCK_K": 256', '"num_stages": 2', '"num_stages": 1'),
    wrong("tf32", "rounds float32 to TF32", 'k), input_precision="ieee")', "k))", 'v, input_precision="ieee")', "v)"),
    wrong("half_accumulator", "(?s)first inf comes from an overflow of float16.*acc = .*limit of 65,504", "tl.zeros([BLOCK_Q, d], tl.float32)", "tl.zeros([BLOCK_Q, d], q.dtype)", ACCUMULATE, f"({ACCUMULATE}).to(q.dtype)"),
    wrong("maximum_not_a_column", "Is m broadcast so that each row gets its own", "m_new[:, None]", "m_new"),
    wrong("no_other", r"(?s)no `other`.*reach an output.*v = tl.load.*other=0.0", V_LOAD, V_LOAD.replace(", other=0.0", "")),
    wrong("no_padding", "(?s)no padding.*padding_option", V_LOAD, f"{V_BLOCK}, boundary_check=(0,))"),
    wrong("no_boundary_check", "List in `boundary_check` each axis", V_LOAD, f"{V_BLOCK})"),
    wrong("stop_uses_block_k", "BLOCK_K used where BLOCK_Q belongs", LAST_BLOCK, LAST_BLOCK.replace("_Q", "_K")),
    wrong("subtracts_a_hundred", "Masked scores must be -inf", HIDE, 's = tl.where(keys[None, :] < T, s, float("-inf")) - tl.where(allowed, 0, 100)'),
    wrong("p_cast_by_name", "Cast to the other operand's", "p.to(v.dtype)", "p.to(tl.float16)"),
    wrong("and_between_masks", "`and` is applied to a block", "allowed & (", "allowed and ("),
    wrong("output_strides_from_q", "(?s)not contiguous.*its own strides", "o_ptr, o_strides, batch", "o_ptr, q_strides, batch"),
    wrong("zero_stride_as_one", "A stride may be 0", "k.stride(),", "tuple(s or 1 for s in k.stride()),"),
    wrong("l_not_rescaled", "both l and acc", "alpha * l +", "l +"),
    wrong("never_divides", "never divided by l", "acc / l[:, None]", "acc"),
    wrong("lse_in_half", "lse is torch.float16", "(B, H, T), dtype=torch.float32", "(B, H, T)"),
    wrong("print_left_in", "Remove it", "    k_stop = T\n", '    print("program", head, "has rows", rows)\n    k_stop = T\n'),
    wrong_add("forgot_load", "A pointer is an address", "tl.load(y_ptr + offsets, mask=inside)", "(y_ptr + offsets)"),
    wrong_add("if_on_a_block", r"(?s)if inside:.*`if` needs one value", "    tl.store(sum_ptr + offsets, total, mask=inside)", "    if inside:\n        tl.store(sum_ptr + offsets, total)"),
    wrong_matmul("and_between_masks", "`and` is applied to a block", "(rows < M) & (inner", "(rows < M) and (inner"),
    wrong_matmul("at_operator", r"Use tl.dot\(a, b\)", 'tl.dot(a, b, input_precision="ieee")', "a @ b"),
    wrong_matmul("no_other", "no `other`", "(columns < N), other=0.0", "(columns < N)"),
    wrong_matmul("overwrites_the_sum", "adds their product", "total +=", "total ="),
    wrong_matmul("from_torch", "computes with torch", "    return c", "    return a @ b"),
    Answer(BACKWARD, "autograd", AUTOGRAD, "computes with torch", ci_only=True),
    wrong_backward("tf32", "rounds float32 to TF32", 'do.dtype)), do, input_precision="ieee")', "do.dtype)), do)"),
    wrong_backward("half_dv", "limit of 65,504", "dv = tl.zeros([BLOCK_K, d], tl.float32)", "dv = tl.zeros([BLOCK_K, d], v.dtype)", 'do.dtype)), do, input_precision="ieee")', 'do.dtype)), do, input_precision="ieee").to(v.dtype)'),
    wrong_backward("half_delta", "in float32 until the store", "o_strides, rows, T, d).to(tl.float32)\n    do = load_rows(do_ptr, do_strides, rows, T, d).to(tl.float32)", "o_strides, rows, T, d)\n    do = load_rows(do_ptr, do_strides, rows, T, d)"),
    wrong_backward("no_other", "no `other`", "mask=rows[:, None] < T, other=0.0", "mask=rows[:, None] < T"),
    wrong_backward("stop_uses_block_k", "BLOCK_K used where BLOCK_Q belongs", LAST_BLOCK, LAST_BLOCK.replace("_Q", "_K")),
    wrong_backward("dq_unscaled", "(?s)dq is wrong.*√d times too large", "dq * scale", "dq"),
    wrong_backward("delta_doubled", "compare each line", "tl.sum(o * do, axis=1)", "2 * tl.sum(o * do, axis=1)"),
    wrong_backward("overwrites_dk", "add to it", "dk +=", "dk ="),
    wrong_backward("do_has_the_strides_of_o", "its own strides", "o.stride(), do.stride(), T", "o.stride(), o.stride(), T"),
]  # fmt: skip
