# %% [markdown]
# # 13. Kernels in production
#
# Your kernel from notebook 5 cannot yet serve a real model, for four reasons. The model has fewer key and value heads than query heads. The prompts in a batch have different lengths.
# After the prompt, each step has one query, and its keys are scattered through a cache. And the model runs under `torch.compile`, which must be able to trace your function.
#
# None of this changes the online softmax. The new kernels differ only in their *addresses and loop bounds*: which query rows does a program handle, and which keys may those rows see?
#
# **By the end you can**
#
# - write kernels for grouped-query attention, chunked prefill, sliding windows, variable-length (varlen) batches, and split-KV decoding over a paged cache;
# - register a kernel as a custom operator that `torch.compile` accepts;
# - generate text for a batch of prompts with your own attention kernels, and decide when not to write a kernel.
#
# **Time:** about 3 hours. **Needs:** notebooks 5 and 9, and Linux or WSL. Notebook 10 helps too, and one demo uses your answer from notebook 6. No GPU is needed, but if you have one, the kernels are also timed.

# %% given="setup" seconds=180
import flashcourse
from flashcourse import checks, gpus, models, plots, workbench

flashcourse.begin()
workbench.start()

import torch
import triton
import triton.language as tl
from torch import Tensor

from flashcourse.checks.attention_kernels.cases import Batch  # the checks' cases: lengths first

# %% [markdown]
# One head is a matrix. If its rows are evenly spaced in memory, we can describe it by its first address and by the stride from one row to the next. These helpers load and store rows of such a matrix.


# %% given="helpers"
@triton.jit
def load_rows(first, stride, rows, n, d: tl.constexpr):
    """These rows of the matrix that begins at the address `first`, with zeros for rows from n on."""
    pointers = first + rows.to(tl.int64)[:, None] * stride + tl.arange(0, d)[None, :]
    return tl.load(pointers, mask=rows[:, None] < n, other=0.0)


@triton.jit
def store_rows(first, stride, rows, n, block):
    pointers = first + rows.to(tl.int64)[:, None] * stride + tl.arange(0, block.shape[1])[None, :]
    tl.store(pointers, block, mask=rows[:, None] < n)


def with_defaults(q, tuning):
    rows = 32 if q.dtype == torch.float32 and q.shape[-1] > 16 else 64
    return {"BLOCK_Q": rows, "BLOCK_K": rows // 2, "num_warps": 4, "num_stages": 2} | tuning


# %% [markdown]
# **The serving rules** hold for all four kernels of this notebook:
#
# - Notebook 5's kernel rules hold, and so does its limit on the error. The checks compile your kernels for float16, $d = 64$ and the RTX 4080.
# - Inputs are contiguous, in float16, [[bf16]] or float32. The [[head dimension]] $d$ is 16, 32, 64 or 128. Scores may be positive or negative, and as large as several hundred.
#   If a mistake appears only in bf16, the check prints a note about it, and you lose no points.
# - Attention is always causal. Return only `o`, with the shape and dtype of `q`.
# - Kernels read `q`, `k` and `v` in place, with no copy and no padding.
# - Use `tl.dot` for a tile's two matrix products, with sides from 16 to 128. The first three kernels must skip every *fully masked* tile, in which no query may see any key.
#
# ## Which keys does a query see?
#
# In grouped-query attention ([[GQA]]), each set of `group` neighbouring query heads shares one head of $K$ and $V$, which is called a *KV head*. Multi-head attention (MHA) is the case `group` = 1, and
# multi-query attention ([[MQA]]) has a single KV head. In notebook 9 you implemented GQA with a reshape. In a kernel, GQA needs only one integer division:
# a program reads its queries from one head index, and its keys from another. Nothing is copied, and the programs of one group read the same keys, so they often find them in the [[L2 cache]].
#
# The second change is that there may be fewer queries than keys. A server often processes a long prompt in chunks, which is called [[chunked prefill]]. The queries of a chunk come *after* all the tokens that are already in the [[KV cache]].
# So a query's *row index* in `q` is no longer its *position* in the sequence.
#
# **Predict:** there are 3 new queries and 8 keys. The last 3 keys belong to the new tokens. Which keys does row 0 see?

# %%
rows, keys = torch.arange(3)[:, None], torch.arange(8)[None, :]
plots.serving.masks(
    {
        "top-left alignment: wrong": keys <= rows,
        "bottom-right alignment: correct": keys <= rows + 8 - 3,
    },
    finding="With fewer queries than keys, the diagonal ends in the bottom-right corner",
)

# %% [markdown]
# Row 0 is at position 5, so it sees keys 0 to 5. This is called **bottom-right causal alignment**, and flash-attn uses it. The first picture compares the keys with row indices instead, which is called top-left alignment.
# That bug is easy to write, and it raises no error: the new tokens simply ignore most of the earlier ones. Be careful with PyTorch's `is_causal=True`, which uses top-left alignment when the lengths differ.
#
# ### Exercise: `grouped_attention`
#
# First move one iteration of your loop from notebook 5 into the helper `absorb`, which accumulates one block of keys and values. Its argument `allowed` is a mask for the tile of scores, and is true where the query may see the key. Later kernels can reuse this helper. Then complete `grouped_kernel`.
#
# **Contract.** The serving rules hold. `q` has shape $(B, H, n, d)$, and `k` and `v` have shape $(B, H/\mathtt{group}, T, d)$, with $1 \le n \le T$.
# Query heads 0 to `group` − 1 use KV head 0, the next `group` use KV head 1, and so on. The last query is at position $T - 1$, and each query sees the keys up to and including its own position.


# %% answer="grouped_attention"
@triton.jit
def absorb(m, l, acc, q, k, v, allowed, scale):
    """Accumulate one block of keys and values. `allowed` masks the scores. Returns m, l and acc."""
    ### BEGIN SOLUTION
    s = tl.where(allowed, tl.dot(q, tl.trans(k), input_precision="ieee") * scale, float("-inf"))
    m_new = tl.maximum(m, tl.max(s, axis=1))
    alpha, p = tl.exp(m - m_new), tl.exp(s - m_new[:, None])
    acc = alpha[:, None] * acc + tl.dot(p.to(v.dtype), v, input_precision="ieee")
    return m_new, alpha * l + tl.sum(p, axis=1), acc
    ### END SOLUTION


@triton.jit
def grouped_kernel(
    q_ptr, k_ptr, v_ptr, o_ptr, q_strides, kv_strides, group, n, T, scale,
    d: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    head, batch = tl.program_id(1).to(tl.int64), tl.program_id(2).to(tl.int64)
    q_start = tl.program_id(0) * BLOCK_Q
    rows = q_start + tl.arange(0, BLOCK_Q)
    q_offset = batch * q_strides[0] + head * q_strides[1]  # o has q's strides, and v has k's
    q = load_rows(q_ptr + q_offset, q_strides[2], rows, n, d)
    m = tl.full([BLOCK_Q], float("-inf"), tl.float32)
    l = tl.zeros([BLOCK_Q], tl.float32)
    acc = tl.zeros([BLOCK_Q, d], tl.float32)
    # Loop over this head's keys, and update m, l and acc.
    ### BEGIN SOLUTION
    kv_offset = batch * kv_strides[0] + head // group * kv_strides[1]
    positions = rows + T - n
    for k_start in range(0, tl.minimum(q_start + BLOCK_Q + T - n, T), BLOCK_K):
        keys = k_start + tl.arange(0, BLOCK_K)
        k = load_rows(k_ptr + kv_offset, kv_strides[2], keys, T, d)
        v = load_rows(v_ptr + kv_offset, kv_strides[2], keys, T, d)
        m, l, acc = absorb(m, l, acc, q, k, v, keys[None, :] <= positions[:, None], scale)
    ### END SOLUTION
    store_rows(o_ptr + q_offset, q_strides[2], rows, n, acc / l[:, None])


def grouped_attention(q, k, v, **tuning):
    """q: (B, H, n, d). k, v: (B, H / group, T, d). Returns o."""
    (B, H, n, d), o, tuning = q.shape, torch.empty_like(q), with_defaults(q, tuning)
    grouped_kernel[triton.cdiv(n, tuning["BLOCK_Q"]), H, B](
        q, k, v, o, q.stride(), k.stride(), H // k.shape[1], n, k.shape[2], d**-0.5, d, **tuning
    )
    return o


# %% example=true
# All scores are equal, so each output row is the mean of the positions that it sees.
v = torch.arange(8.0)[:, None].repeat(1, 1, 1, 16)
q = torch.zeros(1, 2, 3, 16)  # two heads, with three new queries
grouped_attention(q, 0 * v, v)[0, :, :, 0]

# %% test="grouped_values" points=1
checks.masks.grouped_values(grouped_attention, Batch((40, 40), H=2, d=32))
### BEGIN HIDDEN TESTS
checks.masks.grouped_values(
    grouped_attention, Batch((1,), d=128), Batch((131,), H=2, d=64), seed=1301
)
### END HIDDEN TESTS

# %% test="grouped_heads" points=1
checks.masks.grouped_heads(grouped_attention, Batch((40,), H=8, kv_heads=2))
### BEGIN HIDDEN TESTS
checks.masks.grouped_heads(grouped_attention, Batch((9, 9, 9), H=6, kv_heads=3, d=32), seed=1302)
### END HIDDEN TESTS

# %% test="grouped_offset" points=1
checks.masks.grouped_offset(grouped_attention, Batch((100, 100), H=2, queries=7))
### BEGIN HIDDEN TESTS
checks.masks.grouped_offset(
    grouped_attention, Batch((66,), queries=65), Batch((257,), queries=128), seed=1303
)
### END HIDDEN TESTS

# %% test="grouped_tiles" points=1
checks.masks.grouped_tiles(grouped_attention, T=384, queries=256)
### BEGIN HIDDEN TESTS
checks.masks.grouped_tiles(grouped_attention, T=256, queries=256)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Begin by making the first check pass, as if `group` were 1 and $n = T$. Then look at each use of a row: does it need the row index in `q`, or the position in the sequence?
# 2. With `group` = 3, query heads 0 to 5 read KV heads 0, 0, 0, 1, 1, 1. Which operator gives that?
# 3. Row $n - 1$ is at position $T - 1$, and every other row is shifted by the same amount. Use the shift in the mask, and in the upper bound of the loop.


# %%
def repeated(q, k, v):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
    return workbench.timing.flash(q, k, v, True)


q, k, v = (torch.randn(1, 1, n, 16, dtype=torch.float16) for n in (192, 448, 448))
tiles = workbench.tiles.visited(workbench.tracer.trace(grouped_attention, q, k, v))
plots.serving.visited(workbench.reference.allowed(192, 448), tiles, "192 queries, 448 keys")
print(
    workbench.timing.on_gpu(
        {"copies of k and v, then SDPA": repeated, "yours": grouped_attention},
        lambda: [torch.randn(4, H, 4096, 64, dtype=torch.float16) for H in (16, 2, 2)],
    )
)

# %% [markdown]
# ## What if a row is fully masked in a tile?
#
# Under a [[sliding window]] of $w$ keys, row $i$ sees only the keys $i - w < j \le i$. The causal loop already stops at the diagonal. Now it can also skip the keys before the window, so the work grows with $Tw$ and not with $T^2$.
#
# But the window breaks an assumption of your online softmax. Until now every row saw key 0, so every row's $m$ was finite after the first tile.
#
# **Predict:** a program has rows 4 to 7, and loads two keys at a time. With $w = 3$, which keys of the first tile do its last two rows see? What will their $l$ be?

# %%
back = torch.arange(8)[:, None] - torch.arange(8)[None, :]
allowed = (back >= 0) & (back < 3)
plots.serving.masks(
    {"window = 3": allowed},
    finding="The first tile for rows 4 to 7 has keys 2 and 3. Rows 6 and 7 see neither key",
)
s = torch.zeros(4, 2).where(allowed[4:8, 2:4], float("-inf"))
m = s.max(dim=1).values
print("m:", m.tolist())
print("l:", torch.exp(s - m[:, None]).sum(dim=1).tolist())

# %% [markdown]
# Rows 6 and 7 see no key in that tile, so their maximum is $-\infty$. Their $l$ is NaN, because $-\infty - (-\infty)$ is NaN. No later tile can repair that, because even $0 \times \mathrm{NaN}$ is NaN.
#
# Recall from notebook 2 that the number you subtract is only a *reference value*: it cancels when you normalise. So for a row that has seen no key, use 0 as the reference value instead of $-\infty$. The row's scores are
# all $-\infty$, so its weights are 0, which is correct. But the $m$ that you *keep* for the next tile must stay $-\infty$. Otherwise, the real scores that come later would be compared with a maximum of 0, which no score ever had.
#
# ### Exercise: `windowed_attention`
#
# **Contract.** The serving rules hold. `q`, `k` and `v` have the same shape $(B, H, T, d)$. Row $i$ sees the keys $i - \mathtt{window} < j \le i$, where `window` is
# at least 1 and may exceed $T$. If the launcher accepts `BLOCK_Q` and `BLOCK_K`, the result must also be right when these two sizes differ.


# %% answer="windowed_attention"
@triton.jit
def absorb_safely(m, l, acc, q, k, v, allowed, scale):
    """Like absorb, but a row may be fully masked in this block and in all earlier blocks."""
    ### BEGIN SOLUTION
    s = tl.where(allowed, tl.dot(q, tl.trans(k), input_precision="ieee") * scale, float("-inf"))
    m_new = tl.maximum(m, tl.max(s, axis=1))
    unit = tl.where(m_new == float("-inf"), 0.0, m_new)
    alpha, p = tl.exp(m - unit), tl.exp(s - unit[:, None])
    acc = alpha[:, None] * acc + tl.dot(p.to(v.dtype), v, input_precision="ieee")
    return m_new, alpha * l + tl.sum(p, axis=1), acc
    ### END SOLUTION


@triton.jit
def windowed_kernel(
    q_ptr, k_ptr, v_ptr, o_ptr, strides, T, window, scale,
    d: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    offset = tl.program_id(2).to(tl.int64) * strides[0] + tl.program_id(1).to(tl.int64) * strides[1]
    q_start = tl.program_id(0) * BLOCK_Q
    rows = q_start + tl.arange(0, BLOCK_Q)
    q = load_rows(q_ptr + offset, strides[2], rows, T, d)
    m = tl.full([BLOCK_Q], float("-inf"), tl.float32)
    l = tl.zeros([BLOCK_Q], tl.float32)
    acc = tl.zeros([BLOCK_Q, d], tl.float32)
    # Loop over the keys that any of these rows sees, and update m, l and acc.
    ### BEGIN SOLUTION
    k_first = tl.maximum(q_start - window + 1, 0)
    for k_start in range(k_first, tl.minimum(q_start + BLOCK_Q, T), BLOCK_K):
        keys = k_start + tl.arange(0, BLOCK_K)
        k = load_rows(k_ptr + offset, strides[2], keys, T, d)
        v = load_rows(v_ptr + offset, strides[2], keys, T, d)
        back = rows[:, None] - keys[None, :]
        m, l, acc = absorb_safely(m, l, acc, q, k, v, (back >= 0) & (back < window), scale)
    ### END SOLUTION
    store_rows(o_ptr + offset, strides[2], rows, T, acc / l[:, None])


def windowed_attention(q, k, v, window, **tuning):
    """q, k, v: (B, H, T, d). Returns o."""
    (B, H, T, d), o, tuning = q.shape, torch.empty_like(q), with_defaults(q, tuning)
    windowed_kernel[triton.cdiv(T, tuning["BLOCK_Q"]), H, B](
        q, k, v, o, q.stride(), T, window, d**-0.5, d, **tuning
    )
    return o


# %% example=true
# All scores are equal, so each output row is the mean of the positions that it sees.
v = torch.arange(8.0)[:, None].repeat(1, 1, 1, 16)
windowed_attention(0 * v, 0 * v, v, window=3)[0, 0, :, 0]

# %% test="windowed_values" points=1
checks.masks.window_values(windowed_attention, Batch((40, 40), H=2, d=32, window=40))
### BEGIN HIDDEN TESTS
checks.masks.window_values(
    windowed_attention,
    Batch((1,), d=128, window=1),
    Batch((131,), d=64, window=4096),
    seed=1304,
)
### END HIDDEN TESTS

# %% test="windowed_edge" points=1
checks.masks.window_edge(windowed_attention, Batch((16,), H=2, window=3))
### BEGIN HIDDEN TESTS
checks.masks.window_edge(windowed_attention, Batch((15,), window=14), seed=1305)
### END HIDDEN TESTS

# %% test="windowed_far" points=1
checks.masks.window_far(windowed_attention, Batch((150,), window=8, scores="low"))
### BEGIN HIDDEN TESTS
checks.masks.window_far(
    windowed_attention,
    Batch((140,), window=2, scores="high"),
    Batch((300,), window=130, d=32),
    seed=1306,
)
### END HIDDEN TESTS

# %% test="windowed_tiles" points=1
checks.masks.window_tiles(windowed_attention, T=512, window=100)
### BEGIN HIDDEN TESTS
checks.masks.window_tiles(windowed_attention, T=384, window=65)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Which row of the block sees the earliest key, and which key is that? Near the start of the sequence, that index would be negative.
# 2. The loop's bounds apply to the whole block. Each row still needs a mask for both ends of its own window. Join the two conditions with `&`.
# 3. Copy `absorb`. It subtracts the new maximum in two places. In both, subtract a finite replacement that you choose with `tl.where`. Return the true maximum.

# %% [markdown]
# **Predict:** with a window of 64 keys and blocks of 64 rows, will your kernel compute about as many scores as the mask keeps, or about twice as many?


# %%
def dense_mask(q, k, v, window):
    back = torch.arange(q.shape[2], device=q.device)
    back = back[:, None] - back[None, :]
    return workbench.timing.sdpa(q, k, v, attn_mask=(back >= 0) & (back < window))


q, k, v = torch.randn(3, 1, 1, 512, 16, dtype=torch.float16)
tiles = workbench.tiles.visited(workbench.tracer.trace(windowed_attention, q, k, v, 64))
plots.serving.visited(workbench.reference.allowed(512, 512, 64), tiles, "T=512, window=64")
print(
    workbench.timing.on_gpu(
        {"SDPA with a T×T mask": dense_mask, "yours": windowed_attention},
        lambda: [*torch.randn(3, 2, 16, 8192, 64, dtype=torch.float16), 512],
    )
)

# %% [markdown]
# It computes about twice as many. A block of rows needs $w + \mathtt{BLOCK\_Q} - 1$ keys, and each row uses only $w$ of them. So when the window is as short as the block, half of the work is wasted. Real windows have hundreds or thousands of keys, so they waste much less.
#
# ## How do you batch prompts of different lengths?
#
# In a tensor of shape $(B, H, T, d)$, every sequence must be padded to the length of the longest. The alternative is to *pack* the sequences one after another in a tensor of shape $(N, H, d)$, where $N$ is the total number of tokens.
# This layout is called **[[varlen]]**, for variable length, as in flash-attn's `flash_attn_varlen_func`. A second tensor lists the row at which each sequence begins. It is called `cu_seqlens`, for *cumulative sequence lengths*. Its first entry is 0 and its last entry is $N$.
#
# **Predict:** for lengths 3, 1 and 6, what is `cu_seqlens`? How many rows would a padded batch have?

# %%
lengths = torch.tensor([3, 1, 6])
cu_seqlens = torch.cat([torch.tensor([0]), lengths.cumsum(0)])
print("cu_seqlens =", cu_seqlens.tolist())
print(f"The packed batch has {lengths.sum()} rows. A padded batch would have {3 * lengths.max()}.")
owner, causal = torch.repeat_interleave(lengths), torch.ones(10, 10, dtype=torch.bool).tril()
plots.serving.masks(
    {
        "one causal mask: wrong": causal,
        "varlen: correct": causal & (owner[:, None] == owner[None, :]),
    },
    finding="In a varlen batch, each sequence has its own causal mask",
)

# %% [markdown]
# In the first picture, one user's tokens attend to another user's tokens. No query may see a key of another sequence. The *store* must also stop at the end of the sequence, because the next row belongs to the next sequence.
#
# The kernel does not need the mask in the second picture. Instead, the sequence index replaces the batch index as an axis of the grid. A program loads the start and the end of its sequence from `cu_seqlens`, and moves its
# pointers to that start. The rest is ordinary causal attention, with that sequence's own length $T$. A `tl.load` of a single address returns a scalar, which you can use as a loop bound.
#
# A grid has one fixed size along each axis, so every sequence gets as many programs as the longest sequence needs. For a shorter sequence, some programs have no rows, and they must do nothing. Outside a loop, a kernel may end early
# with a plain `return`.
#
# The caller passes the length of the longest sequence as `longest`, which flash-attn calls `max_seqlen_q`. If the launcher computed it from `cu_seqlens`, the CPU would have to wait for the GPU.
#
# ### Exercise: `packed_attention`
#
# **Contract.** The serving rules hold. `q`, `k` and `v` have the same shape $(N, H, d)$, with $N \ge 1$. Sequence $s$ has the rows from `cu_seqlens[s]` up to, but not including, `cu_seqlens[s + 1]`. It may be empty.
# `cu_seqlens` is int32, and `longest` is the largest length. A row sees the rows of its own sequence, up to and including itself. Use one launch for all the sequences. A program with no rows must do no matrix product.
# Compute a sequence's offset in 64 bits.


# %% answer="packed_attention"
@triton.jit
def packed_kernel(
    q_ptr, k_ptr, v_ptr, o_ptr, cu_seqlens_ptr, strides, scale,
    d: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    head, sequence = tl.program_id(1).to(tl.int64), tl.program_id(2)
    q_start = tl.program_id(0) * BLOCK_Q
    rows = q_start + tl.arange(0, BLOCK_Q)  # counted from the start of this sequence
    ### BEGIN SOLUTION
    first = tl.load(cu_seqlens_ptr + sequence)
    T = tl.load(cu_seqlens_ptr + sequence + 1) - first
    if q_start >= T:
        return
    offset = first.to(tl.int64) * strides[0] + head * strides[1]
    q = load_rows(q_ptr + offset, strides[0], rows, T, d)
    m = tl.full([BLOCK_Q], float("-inf"), tl.float32)
    l = tl.zeros([BLOCK_Q], tl.float32)
    acc = tl.zeros([BLOCK_Q, d], tl.float32)
    for k_start in range(0, tl.minimum(q_start + BLOCK_Q, T), BLOCK_K):
        keys = k_start + tl.arange(0, BLOCK_K)
        k = load_rows(k_ptr + offset, strides[0], keys, T, d)
        v = load_rows(v_ptr + offset, strides[0], keys, T, d)
        m, l, acc = absorb(m, l, acc, q, k, v, keys[None, :] <= rows[:, None], scale)
    store_rows(o_ptr + offset, strides[0], rows, T, acc / l[:, None])
    ### END SOLUTION


def packed_attention(q, k, v, cu_seqlens, longest, **tuning):
    """q, k, v: (N, H, d). Returns o."""
    (_, H, d), o, tuning = q.shape, torch.empty_like(q), with_defaults(q, tuning)
    packed_kernel[triton.cdiv(longest, tuning["BLOCK_Q"]), H, len(cu_seqlens) - 1](
        q, k, v, o, cu_seqlens, q.stride(), d**-0.5, d, **tuning
    )
    return o


# %% example=true
# All scores are equal, so each output row is the mean of the row numbers that it sees.
v = torch.arange(10.0)[:, None, None].repeat(1, 1, 16)
cu_seqlens = torch.tensor([0, 3, 4, 10], dtype=torch.int32)
packed_attention(0 * v, 0 * v, v, cu_seqlens, longest=6)[:, 0, 0]

# %% test="packed_values" points=1
checks.masks.packed_values(packed_attention, Batch((40,), H=3, d=32))
### BEGIN HIDDEN TESTS
checks.masks.packed_values(
    packed_attention, Batch((1,), d=128), Batch((131,), H=2, d=64), seed=1307
)
### END HIDDEN TESTS

# %% test="packed_boundaries" points=1
checks.masks.packed_boundaries(packed_attention, Batch((128, 128), d=32))
### BEGIN HIDDEN TESTS
checks.masks.packed_boundaries(packed_attention, Batch((128, 128, 128)), seed=1308)
### END HIDDEN TESTS

# %% test="packed_uneven" points=1
checks.masks.packed_uneven(packed_attention, Batch((3, 1, 0, 66, 6), H=2))
### BEGIN HIDDEN TESTS
checks.masks.packed_uneven(
    packed_attention, Batch((33, 0, 1, 65)), Batch((65, 129, 1, 0), H=2), seed=1309
)
### END HIDDEN TESTS

# %% test="packed_tiles" points=1
checks.masks.packed_tiles(packed_attention, lengths=(128, 256))
### BEGIN HIDDEN TESTS
checks.masks.packed_tiles(packed_attention, lengths=(256, 0, 128))
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Two loads from `cu_seqlens_ptr` give you the sequence's first row and its length. In this layout, which stride goes from one row to the next?
# 2. All four tensors use the same offset, which leads to the sequence's first row and to this head. Convert the row index to `tl.int64` before you multiply it by the stride.
# 3. A program has no rows if its `q_start` is at least the sequence's length. The rest is the loop of `grouped_kernel`, but here a row's index in its sequence equals its position.


# %%
def padded(q, k, v, cu_seqlens, longest):
    ends = cu_seqlens[1:-1].tolist()
    pad = torch.nn.utils.rnn.pad_sequence
    q, k, v = (pad(x.tensor_split(ends), batch_first=True).transpose(1, 2) for x in (q, k, v))
    o = workbench.timing.flash(q, k, v, True).transpose(1, 2)
    return o[torch.arange(longest, device=o.device) < cu_seqlens.diff()[:, None]]


cu_seqlens = torch.tensor([0, 100, 130, 400, 512], dtype=torch.int32)
q, k, v = torch.randn(3, 512, 1, 16, dtype=torch.float16)
trace = workbench.tracer.trace(packed_attention, q, k, v, cu_seqlens, 270)
allowed = workbench.reference.same_sequence(cu_seqlens).tril()
plots.serving.visited(allowed, workbench.tiles.visited(trace, axis=0), "lengths 100, 30, 270, 112")
print(
    workbench.timing.on_gpu(
        {"padding, then SDPA": padded, "yours": packed_attention},
        lambda: [*torch.randn(3, 16384, 16, 64, dtype=torch.float16), 32 * cu_seqlens.cuda(), 8640],
    )
)

# %% [markdown]
# The tiles start again at the beginning of each sequence. You can now run the [[prefill]] of all the prompts in one launch. The next kernel is for [[decoding]].
#
# ## How does a server store the KV cache?
#
# A server does not know in advance how long a reply will be. If it reserves memory for the longest possible reply, most of that memory is wasted. If it moves a cache whenever the cache needs more room, it loses time. So
# a server manages memory as an operating system does. It divides the memory into small **pages**, each with a fixed number of *slots* for tokens. A sequence gets a new page whenever its last page is full.
#
# This is a [[paged cache]], and attention over it is called PagedAttention ([Kwon et al., 2023](https://arxiv.org/abs/2309.06180)). A [[block table]] lists the pages of each sequence in order. It has that name because vLLM calls
# the pages *blocks*, and the page size the *block size*. We say "page", so that you do not confuse a page with a block that a kernel loads.
#
# **Predict:** a page has 4 slots, and the block table lists pages 5, 2 and 7 for sequence 0. In which page and slot is position 6 of that sequence?

# %%
block_table, lengths = torch.tensor([[5, 2, 7], [0, -1, -1], [6, 3, -1]]), torch.tensor([10, 3, 8])
plots.serving.pages(block_table, lengths, total=8, page=4)
positions = torch.arange(10)
print("pages:", block_table[0, positions // 4].tolist())
print("slots:", (positions % 4).tolist())

# %% [markdown]
# Position 6 is in page 2, at slot 2. So the kernel now needs two loads to get a block of keys. It first loads a page number for each key from the block table, and then it loads the keys from those pages. The keys of one tile may be in several pages.
#
# The rest follows notebook 9. In decoding, each query head has only one query. So a program's tile has one row for each query head of one *group*, and the program reads their shared keys once. The number of rows is padded to 16, because the matrix instruction `mma.sync` works on 16 rows at a time.
#
# With one program for each KV head of each sequence, there are often too few programs to keep a GPU busy. So we also divide each sequence's keys into **splits**, with one program for each split. This is called **[[split-KV]]**, or Flash-Decoding. Split $i$ stores its own output $o_i$ and logsumexp $L_i$, and a second kernel combines them:
#
# $$o = \frac{\sum_i e^{\,L_i - m}\, o_i}{\sum_i e^{\,L_i - m}}, \qquad m = \max_i L_i .$$
#
# In a real server, this kernel must handle three more problems.
#
# - **Empty splits.** In one launch, a sequence of 3 keys has as many splits as a sequence of 30,000 keys, so some splits have no keys. An empty split has $l = 0$. It must store $L_i = -\infty$ and $o_i = 0$, and it must not compute $0/0$.
#   A server may also pad its batch with sequences that have no keys at all. All the splits of such a sequence are empty.
# - **Stale memory.** Free slots hold whatever an earlier sequence left there, and unused entries of the block table hold −1. Mask the loads from the cache and from the block table.
# - **32-bit offsets.** The block table is int32, and one layer's cache can have more than $2^{31}$ elements. A page number times its stride then overflows, with no error. This happens only for high page numbers, so it may not appear until the server is full.
#
# ### Exercise: `paged_decode`
#
# Write `split_kernel`, then `combine_kernel`. The checks need both.
#
# **Contract.** The serving rules hold. `q` has shape $(B, H, d)$, so there is one query for each sequence and head. Both caches have shape (number of pages, page size, $H/\mathtt{group}$, $d$), where the page size is a power of
# two and `group` is at most 16. `block_table` has shape ($B$, maximum pages per sequence), and `lengths` has shape $(B,)$. Both are int32.
#
# 1. The query of sequence `b` sees all `lengths[b]` keys of that sequence. If there are no keys, its output is zeros.
# 2. `splits` may be any positive integer. Each key is loaded by exactly one split, and no split has more than `lengths[b] / splits + 128` keys.
# 3. Free slots may hold NaN, and unused entries of the block table are not valid page numbers.
# 4. Compute a page's offset in 64 bits.


# %% answer="paged_decode"
@triton.jit
def split_kernel(
    q_ptr, k_ptr, v_ptr, table_ptr, lengths_ptr, part_o_ptr, part_lse_ptr,
    cache_strides, table_stride, H, group, splits, scale,
    d: tl.constexpr, PAGE: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    split, kv_head, sequence = tl.program_id(0), tl.program_id(1), tl.program_id(2).to(tl.int64)
    rows = tl.arange(0, 16)  # the first `group` of them are query heads
    first_head = sequence * H + kv_head * group
    q = load_rows(q_ptr + first_head * d, d, rows, group, d)
    m = tl.full([16], float("-inf"), tl.float32)
    l = tl.zeros([16], tl.float32)
    acc = tl.zeros([16, d], tl.float32)
    # Loop over this split's keys. Then set o, of shape (16, d), and lse, of shape (16,).
    ### BEGIN SOLUTION
    T = tl.load(lengths_ptr + sequence)
    share = tl.cdiv(T, splits)
    k_stop = tl.minimum((split + 1) * share, T)
    for k_start in range(split * share, k_stop, BLOCK_K):
        keys = k_start + tl.arange(0, BLOCK_K)
        mine = keys < k_stop
        pages = tl.load(table_ptr + sequence * table_stride + keys // PAGE, mask=mine, other=0)
        starts = pages.to(tl.int64) * cache_strides[0] + keys % PAGE * cache_strides[1]
        offsets = starts[:, None] + kv_head * cache_strides[2] + tl.arange(0, d)[None, :]
        k = tl.load(k_ptr + offsets, mask=mine[:, None], other=0.0)
        v = tl.load(v_ptr + offsets, mask=mine[:, None], other=0.0)
        m, l, acc = absorb(m, l, acc, q, k, v, mine[None, :], scale)
    l = tl.where(l == 0, 1.0, l)
    o, lse = acc / l[:, None], m + tl.log(l)
    ### END SOLUTION
    store_rows(part_o_ptr + (first_head * splits + split) * d, splits * d, rows, group, o)
    tl.store(part_lse_ptr + (first_head + rows) * splits + split, lse, mask=rows < group)


@triton.jit
def combine_kernel(part_o_ptr, part_lse_ptr, o_ptr, splits, d: tl.constexpr, BLOCK_S: tl.constexpr):
    """One program for each head of each sequence. BLOCK_S is a power of two, at least `splits`."""
    head = tl.program_id(0).to(tl.int64)
    parts = tl.arange(0, BLOCK_S)
    part_o = load_rows(part_o_ptr + head * splits * d, d, parts, splits, d)  # (BLOCK_S, d)
    lse_pointers = part_lse_ptr + head * splits + parts
    # Set o, of shape (d,).
    ### BEGIN SOLUTION
    lse = tl.load(lse_pointers, mask=parts < splits, other=float("-inf"))
    top = tl.max(lse, axis=0)
    weights = tl.exp(lse - tl.where(top == float("-inf"), 0.0, top))
    # The largest weight is 1, unless all are 0.
    o = tl.sum(weights[:, None] * part_o, axis=0) / tl.maximum(tl.sum(weights, axis=0), 1.0)
    ### END SOLUTION
    tl.store(o_ptr + head * d + tl.arange(0, d), o)


def paged_decode(q, k_cache, v_cache, block_table, lengths, splits):
    """q: (B, H, d). The caches: (pages, page size, H / group, d). Returns o."""
    (B, H, d), (_, page, kv_heads, _), o = q.shape, k_cache.shape, torch.empty_like(q)
    part_o = q.new_empty((B, H, splits, d), dtype=torch.float32)
    part_lse = q.new_empty((B, H, splits), dtype=torch.float32)
    split_kernel[splits, kv_heads, B](
        q, k_cache, v_cache, block_table, lengths, part_o, part_lse,
        k_cache.stride(), block_table.stride(0), H, H // kv_heads, splits, d**-0.5,
        d, page, BLOCK_K=128 // q.itemsize, num_stages=2,
    )  # fmt: skip
    combine_kernel[(B * H,)](part_o, part_lse, o, splits, d, triton.next_power_of_2(splits))
    return o


# %% example=true
# All scores are equal, and each slot holds its page's number. So o is the mean of four 2s and one 0.
v_cache = torch.arange(3.0)[:, None, None, None].repeat(1, 4, 1, 16)
table, lengths = (torch.tensor(x, dtype=torch.int32) for x in ([[2, 0]], [5]))
q = torch.zeros(1, 1, 16)
paged_decode(q, 0 * v_cache, v_cache, table, lengths, splits=2)[..., 0]

# %% test="paged_values" points=1
checks.paging.values(paged_decode, Batch((40,), H=6, kv_heads=2, d=32))
### BEGIN HIDDEN TESTS
checks.paging.values(
    paged_decode, Batch((1,), d=128), Batch((131,), H=16, kv_heads=1, d=64), seed=1310
)
### END HIDDEN TESTS

# %% test="paged_table" points=1
checks.paging.pages(paged_decode, Batch((10, 3, 8), page=4))
### BEGIN HIDDEN TESTS
checks.paging.pages(
    paged_decode,
    Batch((17, 70), H=4, kv_heads=2, page=2),
    Batch((300, 1), page=256),
    seed=1311,
)
### END HIDDEN TESTS

# %% test="paged_splits" points=1
checks.paging.splits(paged_decode, Batch((512,), H=2, kv_heads=1, splits=4))
### BEGIN HIDDEN TESTS
checks.paging.splits(
    paged_decode,
    Batch((383, 381), splits=3, shuffled=True),
    Batch((637,), H=4, kv_heads=2, splits=5),
    seed=1312,
)
### END HIDDEN TESTS

# %% test="paged_empty" points=1
checks.paging.empty(paged_decode, Batch((1, 200, 0), splits=7))
### BEGIN HIDDEN TESTS
checks.paging.empty(
    paged_decode,
    Batch((2, 90), splits=3, scores="low"),
    Batch((0, 5), H=2, splits=9, shuffled=True),
    seed=1313,
)
### END HIDDEN TESTS

# %% test="paged_method" points=1
checks.paging.method(paged_decode, T=1024, splits=4)
### BEGIN HIDDEN TESTS
checks.paging.method(paged_decode, T=900, splits=7)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Load the sequence's length, and divide it by `splits`, rounding up. Where does this split begin, and where does it end? The last splits may be shorter, or empty.
# 2. You need one mask, which is true for the keys before the end of this *split*. Use it for the block table, both caches and the scores. You cannot use `load_rows` for the caches, because a sequence's rows are not evenly spaced there.
# 3. The address of `k_cache[page, slot, kv_head, column]` has four terms. The first two differ from key to key, so they form a column vector.
# 4. An empty split leaves `l` at 0 and `m` at $-\infty$. If you replace that 0 by 1, what are `acc / l` and `m + log(l)`?
# 5. In `combine_kernel`, load the logsumexps with `other=float("-inf")`. If *all* of them are $-\infty$, subtracting their maximum gives NaN, as it did with the sliding window. When you have fixed that, the sum of the weights is 0, so you must also avoid $0/0$.

# %% [markdown]
# **Predict:** there are 16 query heads. Where on the [[roofline]] is decoding if they all share one KV head (MQA)? Where is it if each has its own KV head (MHA)?


# %%
def gathered(q, k_cache, v_cache, block_table, lengths, splits):
    k, v = (x[block_table].flatten(1, 2).transpose(1, 2) for x in (k_cache, v_cache))
    return workbench.timing.sdpa(q[:, :, None], k, v, enable_gqa=True)[:, :, 0]


def inputs(B, T, kv_heads, splits):
    table, lengths = torch.randperm(B * T // 16).view(B, -1).int(), torch.full([B], T).int()
    caches = torch.randn(2, B * T // 16, 16, kv_heads, 64, dtype=torch.float16)
    return torch.randn(B, 16, 64, dtype=torch.float16), *caches, table, lengths, splits


needed = 4 * 16 * 1024 * 64  # FLOP: the padded rows do not count
traced = {G: workbench.tracer.trace(paged_decode, *inputs(1, 1024, G, 4)) for G in (16, 4, 1)}
plots.costs.roofline(
    gpus.gpu("H100"),
    {f"groups of {16 // G}": needed / trace.n_bytes for G, trace in traced.items()},
    finding="Decoding is memory-bound, so sharing KV heads makes it faster",
    basis="Measured intensities (traced: T=1024, d=64, float16, 4 splits), under a roof modelled from the vendor's peak rates.",
)
implementations = {"gathering the pages, then SDPA": gathered, "yours": paged_decode}
print(workbench.timing.on_gpu(implementations, lambda: inputs(8, 16384, 4, 16)))

# %% [markdown]
# Sharing a KV head raises the intensity, but all three points are far to the left of the [[ridge point]]. So the arithmetic on the padded rows does not limit the speed. To judge a decoding kernel, measure what fraction of the memory [[bandwidth]] it reaches.
#
# ## Can `torch.compile` trace through your kernel?
#
# `torch.compile` *traces* a model: it runs the model once on **fake tensors**, which have shapes, dtypes and strides but no data, and it records each operation in a graph. (This has nothing to do with our tracer, which records loads and stores.) Code that it cannot trace causes a
# **graph break**: the graph ends, that code runs as ordinary Python, and a new graph begins after it. `torch.compile` can trace plain Triton launches. But it cannot trace every launcher, and it cannot trace a library that is written in another language.
#
# A **custom operator** avoids the graph break. It is a function that you register with PyTorch under a name. The compiler records a call to it as one operation, and never looks inside. You must provide three things:
#
# | You provide | How you register it | It is needed for |
# |---|---|---|
# | The real function, with type annotations | `op = torch.library.custom_op(name, function, mutates_args=())` | Running |
# | A *fake implementation*, which returns empty tensors with the shapes, dtypes and strides of the real outputs | `op.register_fake(function)` | Tracing |
# | A function that computes the gradient | `op.register_autograd(gradient, setup_context=remember)` | Training |
#
# The next cell provides all three for $x^3$. It computes the cube in NumPy, which stands for code that torch cannot trace.
#
# **Predict:** `fullgraph=True` makes a graph break an error. What would go wrong if `gradient` called NumPy too?


# %%
def cube(x: Tensor) -> Tensor:
    return torch.from_numpy(x.numpy(force=True) ** 3)


def remember(ctx, inputs, output):  # both are tuples if there are several
    ctx.save_for_backward(inputs[0])


def gradient(ctx, dy):  # takes a gradient for each output, and returns one for each input
    (x,) = ctx.saved_tensors
    return 3 * x * x * dy


op = torch.library.custom_op("lesson::cube", cube, mutates_args=())
op.register_fake(lambda x: x.new_empty(x.shape))
op.register_autograd(gradient, setup_context=remember)

x = torch.tensor([1.0, 2.0], requires_grad=True)
print(torch.library.opcheck(op, (x,)))
torch.compile(lambda x: op(x).sum(), fullgraph=True, backend="aot_eager")(x).backward()
print(x.grad)

# %% [markdown]
# Tracing would fail. The gradient function is also traced with fake tensors, and they have no data to give to NumPy. So the kernels of a backward pass need their own operator, with its own fake implementation.
#
# `torch.library.opcheck` compares what you declared with what the function really does. The backend `aot_eager` traces the forward and the backward pass as usual, but it generates no code, so it needs no C++ compiler.
#
# ### Exercise: `attention_operator`
#
# This exercise does the same job as `attention_function` in notebook 4, but with a custom operator.
#
# **Contract.** `forward(q, k, v, causal)` returns `(o, lse)`, and `backward(q, k, v, o, lse, do, causal)` returns `(dq, dk, dv)`, as your launchers of notebooks 5 and 6 do. Their inputs may have any
# strides, their outputs are new and contiguous, and `lse` is float32. They work only on real tensors.
#
# 1. Register an operator called `name`, which takes `(q, k, v, causal)` and returns `(o, lse)`. Return the operator.
# 2. Gradients flow from `o` to `q`, `k` and `v`. Ignore the gradient of `lse`.
# 3. The operator passes `opcheck`, and `torch.compile(fullgraph=True)` traces both the operator and its gradient with no graph break.


# %% answer="attention_operator"
def attention_operator(name, forward, backward):
    """`name` is like "course::attention". To name a second operator, add a suffix to it."""

    def run_forward(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> tuple[Tensor, Tensor]:
        return forward(q, k, v, causal)

    def run_backward(
        q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, do: Tensor, causal: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        return backward(q, k, v, o, lse, do, causal)

    ### BEGIN SOLUTION
    op = torch.library.custom_op(name, run_forward, mutates_args=())
    backward_op = torch.library.custom_op(f"{name}_backward", run_backward, mutates_args=())

    @op.register_fake
    def _(q, k, v, causal):
        return q.new_empty(q.shape), q.new_empty(q.shape[:3], dtype=torch.float32)

    @backward_op.register_fake
    def _(q, k, v, o, lse, do, causal):
        return q.new_empty(q.shape), k.new_empty(k.shape), v.new_empty(v.shape)

    def remember(ctx, inputs, output):
        q, k, v, ctx.causal = inputs
        ctx.save_for_backward(q, k, v, *output)

    def gradient(ctx, do, dlse):
        return *backward_op(*ctx.saved_tensors, do, ctx.causal), None

    op.register_autograd(gradient, setup_context=remember)
    return op
    ### END SOLUTION


# %% example=true
# Simple placeholders for the forward and backward passes: o is q * k * v.
op = attention_operator(
    "example::attention",
    lambda q, k, v, causal: (q * k * v, q.sum(-1)),
    lambda q, k, v, o, lse, do, causal: (do * k * v, do * q * v, do * q * k),
)
inputs = [torch.full((1, 1, 1, 1), x, requires_grad=True) for x in (2.0, 3.0, 5.0)]
torch.autograd.grad(op(*inputs, False)[0], inputs)

# %% test="operator_values" points=0.75
checks.operators.values(attention_operator, (1, 2, 5, 16))
### BEGIN HIDDEN TESTS
checks.operators.values(attention_operator, (2, 3, 9, 32))
### END HIDDEN TESTS

# %% test="operator_gradients" points=0.75
checks.operators.gradients(attention_operator, (1, 2, 5, 16))
### BEGIN HIDDEN TESTS
checks.operators.gradients(attention_operator, (2, 3, 9, 32))
### END HIDDEN TESTS

# %% test="operator_compiles" points=0.75
checks.operators.compiles(attention_operator, (2, 3, 5, 16))
### BEGIN HIDDEN TESTS
checks.operators.compiles(attention_operator, (3, 2, 7, 32))
### END HIDDEN TESTS

# %% test="operator_gradient_compiles" points=0.75
checks.operators.gradient_compiles(attention_operator, (2, 3, 5, 16))
### BEGIN HIDDEN TESTS
checks.operators.gradient_compiles(attention_operator, (3, 2, 7, 32))
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Register two operators, each with a fake implementation. Only the forward operator needs a gradient. The checks test these parts one after another, so you can add them one at a time.
# 2. A fake implementation takes the same arguments as its operator. `torch.empty_like(q)` would copy the strides of `q`, but the real `o` is always contiguous.
# 3. `remember` saves five tensors, and keeps `causal` as an attribute of `ctx`. `gradient` receives two gradients and returns four values, of which the last is `None`.

# %% [markdown]
# The next cell puts your real kernels inside the operator, and prints the operations in the graph. It needs your solved and saved notebooks 5 and 6.

# %%
from flashcourse.lesson import earlier

forward, backward = earlier.answer("triton_attention"), earlier.answer("triton_attention_backward")
op = attention_operator("lesson::attention", forward, backward)


def show(graph, inputs):
    print(*(node.target for node in graph.graph.nodes if node.op.startswith("call")), sep="\n")
    return graph


def layer(x):
    return x + op(x, x, x, True)[0]


x = torch.randn(1, 2, 20, 16, requires_grad=True)
torch.compile(layer, fullgraph=True, backend=show)(x).sum().backward()
print("There was no graph break. The gradient has shape", tuple(x.grad.shape))

# %% [markdown]
# ## Serve a model with your kernels
#
# In the next cell, DistilGPT-2 continues three prompts at once. The prefill is one varlen batch, which uses your `packed_attention`. The keys and values are stored in pages of 4 slots, and the sequences take turns to get new pages. Every further token
# is decoded with your `paged_decode`. For comparison, the stock (unmodified) model runs each prompt separately, with no KV cache.
#
# The first run downloads about 350 MB. Without a network, the cell uses the GPT-2 activations that come with the course.
#
# **Predict:** suppose that your varlen kernel let a query see the keys of earlier sequences. Which of the three replies would still be right?

# %%
with workbench.card() as device:
    report = models.serving.compare(
        packed_attention,
        paged_decode,
        ["The capital of France is", "One, two, three, four, five, six,", "Once upon"],
        new_tokens=3,  # the interpreter takes several seconds for each token
        device=device,
    )
print(report)

# %% [markdown]
# Only the first reply would be right, because no other sequence comes before the first prompt. That is why a test with a single prompt never finds such a bug.
#
# ## When not to write a kernel
#
# Three of your four kernels differ mainly in which keys a query may see. PyTorch's FlexAttention ([Dong et al., 2024](https://arxiv.org/abs/2412.05496)) lets you write only that rule, as a Python function of the positions. It uses the function to find which
# tiles are fully masked, partly masked or unmasked. Under `torch.compile`, it then generates a kernel like yours, with a backward pass.

# %%
import warnings

from torch.nn.attention.flex_attention import create_block_mask, flex_attention


def within(window):
    return lambda batch, head, i, j: (j <= i) & (i - j < window)


def same(owner):
    return lambda batch, head, i, j: (j <= i) & (owner[i] == owner[j])


T = 256
cu_seqlens = torch.tensor([0, 100, 130, 256], dtype=torch.int32)
q, k, v = torch.randn(3, 1, 1, T, 16)
rules = {"window": within(40), "varlen": same(torch.repeat_interleave(cu_seqlens.diff()))}
yours = {
    "window": windowed_attention(q, k, v, 40),
    "varlen": packed_attention(*(x.view(T, 1, 16) for x in (q, k, v)), cu_seqlens, 126),
}
# Without torch.compile, flex_attention warns that it is not fused.
with warnings.catch_warnings(action="ignore"):
    for name, rule in rules.items():
        mask = create_block_mask(rule, 1, 1, T, T, device="cpu", BLOCK_SIZE=32)
        error = (flex_attention(q, k, v, block_mask=mask) - yours[name].view_as(q)).abs().max()
        print(
            f"{name}: skips {mask.sparsity():.0f}% of the tiles, and is within {error:.0e} of yours"
        )

# %% [markdown]
# With FlexAttention, each mask took one line of code. So before you write a kernel, look for the first row of this table that meets your need:
#
# | You need | Use |
# |---|---|
# | Plain or causal attention, with or without GQA | [[SDPA]] |
# | Another mask, or a change to the scores | FlexAttention |
# | To serve a model | A serving library's paged kernels |
# | A running state, number format or memory layout that none of these supports | Your own kernel. Check it with `flashcourse verify`, and benchmark it against the options above |
#
# What you have learnt is also useful when you choose a library: you can estimate how long a call should take, and notice when it takes longer.
#
# ## Check yourself

# %% [markdown] quiz=true
# **1. A GQA kernel reads KV head `head % kv_heads`, where `kv_heads` is the number of KV heads. Which test catches this bug?**
#
# - [ ] A test with a single KV head :: Then every formula gives KV head 0.
# - [ ] A test with as many KV heads as query heads :: Then `head % kv_heads` equals the query head, which is right.
# - [x] Only a test with several KV heads, each of them shared :: MQA and MHA both hide the mistake. Test a case between these two extremes.

# %% [markdown] quiz=true
# **2. To avoid the NaN, a kernel sets m to 0 for a row that has seen no key. What happens when its real scores are near -300?**
#
# - [ ] Nothing, because the reference value cancels :: It would cancel in exact arithmetic. But in float32, $e^{-300}$ underflows to 0.
# - [x] Every weight rounds to 0, and the output is 0/0 :: The maximum stays at 0, although no score was that high. That is why you replace $-\infty$ only in the subtraction, and not in the $m$ that you keep.
# - [ ] The weights overflow :: The exponents are near −300, not +300.

# %% [markdown] quiz=true within=0
# **3. A cache has pages of 16 slots, 8 KV heads and d = 128. What is the first page number whose offset overflows a 32-bit integer?**
#
# - [ ] 65536 :: At that page the number of *bytes* reaches $2^{31}$ in float16. But offsets count elements.
# - [x] 131072 :: A page has $2^{14}$ elements, so the answer is page $2^{17}$. The pages before it hold about two million tokens, or 4 GiB in float16.
# - [ ] 262144 :: At that page the offset reaches $2^{32}$. But the offset is a signed integer, so it overflows at $2^{31}$.

# %% [markdown]
# ## Summary
#
# - GQA, chunked prefill, sliding windows, varlen batches and a paged cache change only addresses, masks and loop bounds. The online softmax is the same in all of them.
# - When a row can be fully masked or a split can be empty, $-\infty - (-\infty)$ and $0/0$ give NaN. Keep the true running state, and replace only the value that you subtract or divide by.
# - A custom operator needs a fake implementation and a gradient. Then `torch.compile` traces through it with no graph break.
# - Write your own kernel when no library supports the state, number format or layout that you need.
#
# **Next:** you have written four separate kernels, but a real server needs their features together. In [notebook 14](14_a_real_model.ipynb) you build one kernel that serves a real model.
# After that, in [notebook 15](15_finding_the_bug.ipynb), you practise finding bugs in kernels.
