# %% [markdown]
# # 13. Kernels in production
#
# Try to serve a real model with your kernel, and it refuses the first call. There are fewer heads of keys than of queries. The prompts differ in length.
# After the prompt there is one query, and its keys are scattered through a cache. And the model is compiled, by a compiler that has never heard of your function.
#
# None of this changes the online softmax. Each is a question of *addresses and bounds*: which rows are mine, and which keys may they see?
#
# **By the end you can**
#
# - write kernels for grouped heads, sliding windows, packed sequences and a paged cache;
# - make a kernel an operator that `torch.compile` accepts;
# - generate text for a batch of prompts on attention that is all your own, and tell when not to write a kernel.
#
# **Time:** about 3 hours. **Needs:** notebooks 5 and 9, and Linux or WSL; 10 helps. No GPU; with one, the kernels are timed too.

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
# In every layout below, one head is a matrix: a first address, and a stride from row to row. These helpers load and store its rows.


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
# - Notebook 5's kernel rules and its limit on the error hold. Compiling is tried in float16 at $d = 64$, for the RTX 4080.
# - Inputs are contiguous, in float16, [[bf16]] or float32, with $d$ one of 16, 32, 64 and 128. Scores may be several hundred, of either sign.
#   A mistake that shows only in bf16 gets a note, and costs no points.
# - Attention is always causal. Return only `o`, with the shape and dtype of `q`.
# - Kernels read `q`, `k` and `v` where they lie, with no copy and no padding.
# - `tl.dot` does a tile's two products, with sides from 16 to 128. In the first three kernels, a tile in which no query may see any key is not visited.
#
# ## Whose keys are these?
#
# With [[GQA]], each run of `group` neighbouring query heads shares one head of $K$ and $V$. In notebook 9 that took a reshape. In a kernel it takes one division:
# a program reads its queries from one head, and its keys from another. The sharing costs nothing, and programs of one group find each other's keys in the [[L2 cache]].
#
# The second change is that there may be fewer queries than keys. A long prompt is often taken in chunks, and a chunk's queries come *after* all that is in the [[KV cache]].
# So a row's *number* is no longer its *position*.
#
# **Predict:** there are 3 new queries and 8 keys, their own included. Which keys does row 0 see?

# %%
rows, keys = torch.arange(3)[:, None], torch.arange(8)[None, :]
plots.serving.masks(
    {"by row number: wrong": keys <= rows, "by position: right": keys <= rows + 8 - 3},
    finding="With fewer queries than keys, the diagonal ends in the last corner",
)

# %% [markdown]
# The left picture is an easy bug to write, since it raises nothing: the new tokens simply ignore most of their past. It is also what PyTorch's `is_causal=True` means for unequal lengths.
#
# ### Exercise: `grouped_attention`
#
# First move one turn of your loop from notebook 5 into `absorb`. The next three kernels can call it too, so you write the softmax for the last time.
#
# **Contract.** The serving rules hold. `q` has shape $(B, H, n, d)$, and `k` and `v` have shape $(B, H/\mathtt{group}, T, d)$, with $1 \le n \le T$.
# Query heads 0 to `group` − 1 use KV head 0, the next `group` use KV head 1, and so on. The last query is at position $T - 1$, and each sees the keys up to its own position.


# %% answer="grouped_attention"
@triton.jit
def absorb(m, l, acc, q, k, v, allowed, scale):
    """Take in one block of keys and values. `allowed` masks the scores. Returns m, l and acc."""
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
    # Walk through this head's keys, and update m, l and acc.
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
# Equal scores, so each row is the mean of the positions that it sees.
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
# 1. Make the first check pass as if `group` were 1 and $n = T$. Then ask of each line whether it means a row of `q`, or a position.
# 2. With `group` = 3, query heads 0 to 5 read KV heads 0, 0, 0, 1, 1, 1. Which operator gives that?
# 3. Row $n - 1$ is at position $T - 1$, so every row is shifted by the same amount. The shift belongs in the mask, and in the loop's end.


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
# ## What if a row sees nothing?
#
# Under a [[sliding window]], row $i$ sees only the keys $i - w < j \le i$. The loop already stops early. Now it starts late as well, and the work grows with $Tw$, not $T^2$.
#
# But the window breaks something that you have relied on without knowing it. So far every row saw key 0, so after the first tile its $m$ was a real number.
#
# **Predict:** a program has rows 4 to 7, and takes keys two at a time. With $w = 3$, what do its last rows see in its first tile? What will their $l$ be?

# %%
back = torch.arange(8)[:, None] - torch.arange(8)[None, :]
allowed = (back >= 0) & (back < 3)
plots.serving.masks(
    {"window = 3": allowed},
    finding="The first tile of rows 4 to 7 is keys 2 and 3, and rows 6 and 7 see neither",
)
s = torch.zeros(4, 2).where(allowed[4:8, 2:4], float("-inf"))
m = s.max(dim=1).values
print("m:", m.tolist())
print("l:", torch.exp(s - m[:, None]).sum(dim=1).tolist())

# %% [markdown]
# Their maximum is $-\infty$, and $-\infty - (-\infty)$ is NaN. No later tile can repair that, since even $0 \times \mathrm{NaN}$ is NaN.
#
# Remember that what you subtract is only a unit: any finite number gives the right weights. For a row that has seen nothing, subtract 0. Its scores are
# all $-\infty$, so its weights are 0, as they should be. But let its *stored* $m$ stay $-\infty$, or the real scores that come later will be measured against a maximum that never occurred.
#
# ### Exercise: `windowed_attention`
#
# **Contract.** The serving rules hold. `q`, `k` and `v` have one shape $(B, H, T, d)$. Row $i$ sees the keys $i - \mathtt{window} < j \le i$, where `window` is
# at least 1 and may exceed $T$. If the launcher takes `BLOCK_Q` and `BLOCK_K`, they may differ.


# %% answer="windowed_attention"
@triton.jit
def absorb_safely(m, l, acc, q, k, v, allowed, scale):
    """As absorb, but a row may have no allowed key, here or in any block so far."""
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
    # Walk through the keys that any of these rows sees, and update m, l and acc.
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
# Equal scores, so each row is the mean of the positions that it sees.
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
# 1. Which of the block's rows reaches furthest back, and to which key? Near the start of the sequence that key does not exist.
# 2. The loop's bounds serve the block as a whole. Each row still needs a mask on both sides, joined with `&`.
# 3. Copy `absorb`. Two subtractions use the new maximum. Give both a stand-in made with `tl.where`, and return the real one.

# %% [markdown]
# **Predict:** will your kernel compute about as many scores as the mask keeps, or twice as many?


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
# A block of rows needs $w + \mathtt{BLOCK\_Q} - 1$ keys, of which each row uses $w$. So a window no longer than the tile wastes half. Real windows have hundreds or thousands of keys.
#
# ## How do you batch unequal prompts?
#
# A tensor of shape $(B, H, T, d)$ makes every sequence as long as the longest. The alternative is to lay the sequences end to end, in one tensor of shape $(N, H, d)$, and
# to list where each begins. That list is called `cu_seqlens`, for *cumulative sequence lengths*. It starts at 0 and ends at $N$.
#
# **Predict:** for lengths 3, 1 and 6, what is `cu_seqlens`? How many rows would padding take?

# %%
lengths = torch.tensor([3, 1, 6])
cu_seqlens = torch.cat([torch.tensor([0]), lengths.cumsum(0)])
print(f"cu_seqlens = {cu_seqlens.tolist()}: {lengths.sum()} rows, against {3 * lengths.max()}")
owner, causal = torch.repeat_interleave(lengths), torch.ones(10, 10, dtype=torch.bool).tril()
plots.serving.masks(
    {"causal alone: wrong": causal, "packed: right": causal & (owner[:, None] == owner[None, :])},
    finding="Each packed sequence has a triangle of its own",
)

# %% [markdown]
# On the left, one user's tokens read another's. Nothing may cross a boundary: no key, and no *store*, since the row after your last is someone else's first.
#
# The kernel is simpler than the picture. Give the sequence an axis of the grid, where the batch was. A program loads its sequence's two ends, moves its
# pointers to the start, and from there on it is ordinary causal attention with a $T$ of its own. A `tl.load` of one address gives one number, and that can bound a loop.
#
# A grid is a box, so every sequence gets as many programs as the longest needs. The spare ones must do nothing: outside a loop, a kernel may end early
# with a bare `return`. (The caller passes `longest`, because reading it back from a GPU
# would make the CPU wait.)
#
# ### Exercise: `packed_attention`
#
# **Contract.** The serving rules hold. `q`, `k` and `v` have one shape $(N, H, d)$, with $N \ge 1$. Sequence $s$ is the rows from `cu_seqlens[s]` up to `cu_seqlens[s + 1]`, and may be empty.
# `cu_seqlens` is int32, and `longest` is the largest length. A row sees the rows of its own sequence, up to itself. One launch serves all the sequences, and a program with no rows does no product.
# A sequence's offset is computed in 64 bits.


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
# Equal scores, so each row is the mean of the row numbers that it sees.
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
# 1. Two loads from `cu_seqlens_ptr` give the sequence's first row and its length. Which stride goes from one row to the next, in this layout?
# 2. One offset serves all four tensors: to the sequence's first row, and to this head. Convert the row to `tl.int64` before you multiply.
# 3. A program is spare if its `q_start` is not below the sequence's length. The rest is the loop of `grouped_kernel`, with no shift.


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
# The tiles start afresh at each boundary. That was the [[prefill]]: all the prompts in one launch. Next comes [[decoding]].
#
# ## Where does the cache live?
#
# Nobody knows how long a reply will be. Reserving room for the longest possible one wastes most of the memory, and moving a cache when it outgrows its room is slow. So
# a server does what an operating system does ([Kwon et al., 2023](https://arxiv.org/abs/2309.06180)). It cuts its memory into small pages, and gives a sequence another whenever the last is full. In this [[paged cache]], a
# `block_table` lists each sequence's pages in order.
#
# **Predict:** with the table below, and pages of 4 slots, where is position 6 of sequence 0?

# %%
block_table, lengths = torch.tensor([[5, 2, 7], [0, -1, -1], [6, 3, -1]]), torch.tensor([10, 3, 8])
plots.serving.pages(block_table, lengths, total=8, page=4)
positions = torch.arange(10)
print("pages:", block_table[0, positions // 4].tolist())
print("slots:", (positions % 4).tolist())

# %% [markdown]
# Page 2, slot 2. In the kernel that is two loads where there was one: a block of page numbers from the table, and then the rows that they point at. A tile need not lie in one page.
#
# The rest is notebook 9. There is one query for each head, so a program takes a whole *group* of heads as its rows, padded to the 16 that `tl.dot` needs, and reads their shared keys once.
# That leaves too few programs to fill a GPU, so the keys are cut into **splits**. Each split stores its own $o_i$ and logsumexp $L_i$, and a second kernel combines them:
#
# $$o = \frac{\sum_i e^{\,L_i - m}\, o_i}{\sum_i e^{\,L_i - m}}, \qquad m = \max_i L_i .$$
#
# Three things go wrong here in real servers.
#
# - **Empty splits.** One launch has the same number of splits for a sequence of 3 keys as for one of 30,000. An empty split has $l = 0$. It must store $L_i = -\infty$, and zeros for $o_i$, not $0/0$.
#   A free place in the batch has no keys at all.
# - **Stale memory.** Free slots hold whatever the last user left, and unused entries of the table hold −1. Mask both loads.
# - **32-bit offsets.** The table is int32, and one layer's cache can have more than $2^{31}$ elements. Page × stride then wraps round, silently, and only when the server is full.
#
# ### Exercise: `paged_decode`
#
# Write `split_kernel`, then `combine_kernel`. The checks need both.
#
# **Contract.** The serving rules hold. `q` has shape $(B, H, d)$: one query for each sequence and head. Both caches have shape (pages, page size, $H/\mathtt{group}$, $d$), where the page size is a power of
# two and `group` is at most 16. `block_table`, of shape ($B$, most pages), and `lengths`, of shape $(B,)$, are int32.
#
# 1. A query sees all `lengths[b]` keys of its sequence. With no keys, its output is zeros.
# 2. `splits` is any positive integer. Each key is loaded by one split, and no split has more than `lengths[b] / splits + 128` keys.
# 3. Free slots may hold NaN, and unused entries of the table are not pages.
# 4. A page's offset is computed in 64 bits.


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
    # Walk through this split's keys. Then set o, of shape (16, d), and lse, of shape (16,).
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
# Equal scores, and each slot holds its page's number: o is the mean of four 2s and one 0.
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
# 1. Load the sequence's length, and divide it by `splits`, rounding up. Where does this split begin, and where does it end? The last ones may end early, or have nothing.
# 2. One mask, for the keys before the *split's* end, serves the table, both caches and the scores. `load_rows` cannot help with the caches: their rows are not evenly spaced.
# 3. The address of `k_cache[page, slot, kv_head, column]` has four terms. The first two differ from key to key, so they are a column of the block.
# 4. An empty split leaves `l` at 0 and `m` at $-\infty$. If you replace that 0 by 1, what become of `acc / l` and `m + log(l)`?
# 5. In `combine_kernel`, load the logsumexps with `other=float("-inf")`. If *all* are $-\infty$, you meet the window's NaN again, and then a $0/0$.

# %% [markdown]
# **Predict:** 16 query heads share one KV head, or have one each. Where on the [[roofline]] is each?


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
    finding="Decoding is memory-bound, so sharing keys is what speeds it up",
    basis="Measured intensities (traced: T=1024, d=64, float16, 4 splits), under a roof modelled from the vendor's peak rates.",
)
contestants = {"gathering the pages, then SDPA": gathered, "yours": paged_decode}
print(workbench.timing.on_gpu(contestants, lambda: inputs(8, 16384, 4, 16)))

# %% [markdown]
# All are far left of the ridge, so the padded rows cost nothing that matters. A decoding kernel is judged by the share of the [[bandwidth]] that it reaches.
#
# ## Can PyTorch compile round it?
#
# `torch.compile` runs a model once on **fake tensors**, which have shapes, dtypes and strides but no data, and records each operation in a graph. Code that it cannot follow causes a
# **graph break**: the graph ends, Python takes over, and a new graph begins. It can follow plain Triton launches, but not every launcher, nor a library in another language.
#
# An **operator** is a function that PyTorch knows by name and never looks into. You owe it three things:
#
# | You give | With | For |
# |---|---|---|
# | The real function, with its types | `op = torch.library.custom_op(name, function, mutates_args=())` | Running |
# | A *fake*: outputs like the real ones, with no values | `op.register_fake(function)` | Tracing |
# | Its gradient | `op.register_autograd(gradient, setup_context=remember)` | Training |
#
# Here are all three for a cube, which NumPy computes so that torch cannot see inside.
#
# **Predict:** `fullgraph=True` makes a graph break an error. What would go wrong if `gradient` called NumPy too?


# %%
def cube(x: Tensor) -> Tensor:
    return torch.from_numpy(x.numpy(force=True) ** 3)


def remember(ctx, inputs, output):  # both are tuples if there are several
    ctx.save_for_backward(inputs[0])


def gradient(ctx, dy):  # takes one for each output, and returns one for each input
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
# The gradient is traced with fake tensors as well, and NumPy would ask them for data. So kernels in a backward pass need an operator of their own, with its own fake.
# `torch.library.opcheck` compares what you declared with what the function really does. (`aot_eager` traces both passes as usual, but generates no code, so it needs no C++ compiler.)
#
# ### Exercise: `attention_operator`
#
# This is notebook 4's `attention_function` again, as an operator.
#
# **Contract.** `forward(q, k, v, causal)` returns `(o, lse)`, and `backward(q, k, v, o, lse, do, causal)` returns `(dq, dk, dv)`, as your launchers of notebooks 5 and 6 do. Their inputs have any
# strides, their outputs are new and contiguous, and `lse` is float32. They work only on real tensors.
#
# 1. Register an operator called `name`, which takes `(q, k, v, causal)` and returns `(o, lse)`. Return it.
# 2. Gradients flow from `o` to `q`, `k` and `v`. Ignore the gradient of `lse`.
# 3. It passes `opcheck`, and goes through `torch.compile(fullgraph=True)` with its gradient.


# %% answer="attention_operator"
def attention_operator(name, forward, backward):
    """`name` is like "course::attention". For a second operator, add to its end."""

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
# Stand-ins for the two passes: o is q * k * v.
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
# 1. Make two operators and two fakes. Only the forward one needs a gradient. Each check needs one more piece than the last.
# 2. A fake takes the operator's own arguments. `torch.empty_like(q)` would inherit `q`'s strides, and the real `o` does not.
# 3. `remember` saves five tensors, and keeps `causal` as an attribute of `ctx`. `gradient` is given two gradients and returns four, the last being `None`.

# %% [markdown]
# Now with your real kernels inside. (Solve and save notebooks 5 and 6 for this one.)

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
print("One graph, and a gradient of shape", tuple(x.grad.shape))

# %% [markdown]
# ## A server of your own
#
# Here is DistilGPT-2, answering three prompts at once. They go through your `packed_attention` together. Their keys go into pages of 4 slots, dealt out in turn, and every further token
# goes through your `paged_decode`. The stock model, for comparison, takes each prompt alone and keeps no cache.
#
# The first run downloads about 350 MB. Without a network, it uses the GPT-2 activations that come with the course.
#
# **Predict:** if your packed kernel let rows see across a boundary, which of the three would still be right?

# %%
with workbench.card() as device:
    report = models.serving.compare(
        packed_attention,
        paged_decode,
        ["The capital of France is", "One, two, three, four, five, six,", "Once upon"],
        new_tokens=3,  # the interpreter takes several seconds for each
        device=device,
    )
print(report)

# %% [markdown]
# Only the first, which has nothing before it. That is why such a bug survives every test with one prompt.
#
# ## When not to write a kernel
#
# Three of your four kernels differ only in which keys a row may see. PyTorch's FlexAttention ([Dong et al., 2024](https://arxiv.org/abs/2412.05496)) takes just that, as a Python function of positions. From it, it works out which
# tiles are empty, clear or masked, and under `torch.compile` it generates a kernel like yours, with a backward pass.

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
rules = {"window": within(40), "packed": same(torch.repeat_interleave(cu_seqlens.diff()))}
yours = {
    "window": windowed_attention(q, k, v, 40),
    "packed": packed_attention(*(x.view(T, 1, 16) for x in (q, k, v)), cu_seqlens, 126),
}
with warnings.catch_warnings(action="ignore"):  # it warns that, uncompiled, it is not fused
    for name, rule in rules.items():
        mask = create_block_mask(rule, 1, 1, T, T, device="cpu", BLOCK_SIZE=32)
        error = (flex_attention(q, k, v, block_mask=mask) - yours[name].view_as(q)).abs().max()
        print(
            f"{name}: skips {mask.sparsity():.0f}% of the tiles, and is within {error:.0e} of yours"
        )

# %% [markdown]
# One line for each. So take the first row of this table that fits:
#
# | You need | Use |
# |---|---|
# | Plain or causal attention, grouped or not | [[SDPA]] |
# | Another mask, or a change to the scores | FlexAttention |
# | To serve a model | A serving library's paged kernels |
# | Another state, number format or layout than any of those has | A kernel. Check it with `flashcourse verify`, and time it against the rows above |
#
# What you have learnt is as useful in the first three rows: you can tell what each should cost, and see when it costs more.
#
# ## Check yourself

# %% [markdown] quiz=true
# **1. There are 8 query heads and 2 KV heads. A kernel reads KV head `head % 2`. Which test catches it?**
#
# - [ ] One with a single KV head :: Then every formula gives head 0.
# - [ ] One with as many KV heads as query heads :: Then `head % H` is the head itself, which is right.
# - [x] Only one with several KV heads, each shared :: Both extremes hide the mistake. Test the middle.

# %% [markdown] quiz=true
# **2. To avoid the NaN, a kernel sets m to 0 for a row that has seen no key. What happens when its real scores are near -300?**
#
# - [ ] Nothing: the unit cancels :: It would on paper. In float32, $e^{-300}$ is 0.
# - [x] Every weight rounds to 0, and the output is 0/0 :: The maximum stays at the invented 0. That is why only the subtraction gets the stand-in.
# - [ ] The weights overflow :: The exponents are near −300, not +300.

# %% [markdown] quiz=true within=0
# **3. A cache has pages of 16 slots, 8 KV heads and d = 128. From which page on does a 32-bit offset wrap?**
#
# - [ ] 65536 :: That is where the *bytes* reach $2^{31}$. Offsets count elements.
# - [x] 131072 :: A page has $2^{14}$ elements, so it is page $2^{17}$: about two million tokens, or 4 GiB in float16.
# - [ ] 262144 :: That is where the offset reaches $2^{32}$. It is signed, so it wraps at half of that.

# %% [markdown]
# ## Summary
#
# - Grouped heads, windows, packing and paging change addresses and bounds. The softmax is the same in all.
# - Whenever a row or a split can be empty, $-\infty - (-\infty)$ and $0/0$ are waiting. Keep the true state, and guard the arithmetic.
# - An operator needs a fake and a gradient, and then the compiler can work round it.
# - Write a kernel when no library has your state or your layout.
#
# That is the end of the course. Nearly all of it came from two ideas: count the bytes before the FLOP, and keep a state that can be merged.
#
# **Next:** the papers. `docs/reading.md` in the course's repository lists them in order, with what to look for.
