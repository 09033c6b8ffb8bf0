# %% [markdown]
# # 6. The backward pass in Triton
#
# In notebook 4 you wrote the backward pass as two nested loops, and notebook 5 showed how a loop becomes a
# [[grid]]. So you might expect another direct translation. But the line `dQ += ...`, which is correct in NumPy, gives
# wrong results when the iterations of the loop run at the same time. That one line decides the design of the kernels.
#
# **By the end you can**
#
# - find a [[race]] between programs, and compare two ways to fix it;
# - write FlashAttention's backward pass as three Triton kernels;
# - run and train a language model with your own attention kernels.
#
# **Time:** about 2 hours. **Needs:** notebooks 4 and 5, and Linux or WSL. No GPU.

# %% given="setup"
import flashcourse
from flashcourse import checks, gpus, models, plots, workbench

flashcourse.begin()
DEVICE = workbench.start()

import torch
import triton
import triton.language as tl


def plain_attention(q, k, v, causal=False):
    """q, k, v: (B, H, T, d). Returns o: (B, H, T, d) and lse: (B, H, T)."""
    s = q @ k.mT / q.shape[-1] ** 0.5
    if causal:
        s = s.masked_fill(torch.ones_like(s, dtype=torch.bool).triu(1), float("-inf"))
    return s.softmax(-1) @ v, s.logsumexp(-1)


# %% [markdown]
# ## Which program writes each gradient?
#
# These are the formulas from notebook 4. We first compute $D = \operatorname{rowsum}(dO \circ O)$. Then we recompute the [[tile]] of query
# block $I$ and key block $J$ from the logsumexp $L$, which the code calls `lse`:
#
# $$
# P_{IJ} = \exp\bigl(Q_I K_J^\top/\sqrt d - L_I\bigr), \qquad dS_{IJ} = P_{IJ} \circ \bigl(dO_I\, V_J^\top - D_I\bigr),
# $$
#
# where $L_I$ and $D_I$ hold one number for each row. Each tile then adds to three sums:
#
# $$
# dV_J = \sum_I P_{IJ}^\top\, dO_I, \qquad
# dK_J = \frac{1}{\sqrt d}\sum_I dS_{IJ}^\top\, Q_I, \qquad
# dQ_I = \frac{1}{\sqrt d}\sum_J dS_{IJ}\, K_J .
# $$
#
# Look at the indices under the sums. $dK$ and $dV$ are sums over a *column* of tiles, and $dQ$ is a sum over a *row* of tiles. Our rule
# was that independent work goes in the grid, and a sum goes in a loop. Suppose that each program has one key block. Then it computes
# all of $dK_J$ and $dV_J$, and we say that it *owns* them. But it has only one term of each $dQ_I$. If each program has one query block instead, it owns $dQ_I$, and
# the same problem appears for $dK$ and $dV$.
#
# Why can every program not simply add its term to $dQ$ in memory? The reason is that `+=` takes three steps: a load, an addition and a store. Suppose that two
# programs add 1 and 2 to an entry that holds 0:
#
# | Time | Program A | Program B | Memory |
# |---|---|---|---|
# | 1 | loads 0 | | 0 |
# | 2 | | loads 0 | 0 |
# | 3 | stores 0 + 1 | | 1 |
# | 4 | | stores 0 + 2 | **2** |
#
# Program A's term is lost. This is a race: the result depends on timing, so the kernel may pass a small test and then fail in training.
#
# **Predict:** the kernel below sums the rows of a matrix in that way, with one program for each row. The interpreter runs
# programs one after another. Will its result be wrong?


# %%
@triton.jit
def sum_rows_kernel(x_ptr, total_ptr, WIDTH: tl.constexpr, ATOMIC: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    row = tl.load(x_ptr + tl.program_id(0) * WIDTH + columns)
    if ATOMIC:
        tl.atomic_add(total_ptr + columns, row)
    else:
        tl.store(total_ptr + columns, tl.load(total_ptr + columns) + row)


def sum_rows(x, atomic):
    total = x.new_zeros(x.shape[1])
    sum_rows_kernel[(len(x),)](x, total, WIDTH=x.shape[1], ATOMIC=atomic)
    return total


for atomic in (False, True):
    trace = workbench.tracer.trace(sum_rows, torch.ones(100, 4), atomic)
    print(f"atomic={atomic}: {trace.result.tolist()}\n{trace}\n")
    with workbench.card() as device:
        if device != "cpu":
            on_gpu = sum_rows(torch.ones(100, 4, device=device), atomic)
            print(f"On your GPU: {on_gpu.tolist()}\n")

# %% [markdown]
# In the interpreter the result is right, so no comparison of values could find the bug there. The trace finds it with another
# test: did two programs access the same element, and did at least one of them write it?
#
# ## Two ways to fix the race
#
# **The first fix is an atomic addition.** An [[atomic operation]] such as `tl.atomic_add` loads, adds and stores in one indivisible step, so
# no term is lost. But the terms still arrive in any order, and the result of floating-point addition depends on the order:

# %%
big, small = torch.tensor(1e8), torch.tensor(1.0)
print("(1e8 - 1e8) + 1 =", (big - big + small).item())
print("(1e8 + 1) - 1e8 =", (big + small - big).item())

# %% [markdown]
# So a kernel with atomic additions is *non-deterministic*. Real gradients differ only in their last bits from run to run, but that is enough to make two training runs gradually diverge.
#
# **The second fix gives every sum one owner.** We launch two kernels. The first has a program for each key block, and computes $dK$ and $dV$.
# The second has a program for each query block, and computes $dQ$. Both kernels need $P$ and $dS$, so each tile is recomputed twice.
#
# **Predict:** how many matmuls does one tile need in each design? In the forward pass it needs two.

# %% [markdown]
# <details><summary>Compare the two designs</summary>
#
# | | One kernel, atomic $dQ$ | Two kernels |
# |---|---|---|
# | Matmuls for each tile | 5: $S$, $dP$, $dV$, $dK$, $dQ$ | 7: $S$ and $dP$ are computed twice |
# | $dQ$ in memory | A zeroed float32 buffer, updated by every tile, then cast | Stored once |
# | Deterministic: the same bits on every run | No | Yes |
#
# </details>
#
# FlashAttention-2 ([Dao, 2023](https://arxiv.org/abs/2307.08691)) uses atomic additions. We use two kernels, which do more
# arithmetic in return for less memory traffic. The checks accept either design.
#
# ## Three kernels
#
# Programs in one launch cannot wait for one another. But launches run in order, and each launch sees everything that the earlier ones
# stored. Every tile needs $D$, so a small preprocessing kernel computes $D$ first.
#
# | Step | A program handles | It loads once | Its loop loads | It stores |
# |---|---|---|---|---|
# | 1. $D$ | a query block | $O_I$, $dO_I$ | no loop | $D_I$ |
# | 2. $dK$, $dV$ | a key block | $K_J$, $V_J$ | $Q_I$, $dO_I$, $L_I$, $D_I$ | $dK_J$, $dV_J$ |
# | 3. $dQ$ | a query block | $Q_I$, $dO_I$, $L_I$, $D_I$ | $K_J$, $V_J$ | $dQ_I$ |
#
# There is no running maximum and no rescaling, because $L$ already holds each row's final normalisation. As before, the [[accumulator|accumulators]] are float32, and
# $P$ and $dS$ are cast to the inputs' dtype just before each matmul. $D$ is subtracted from numbers of about the same size, so a small error in $D$ can be a large
# part of the difference. For that reason, convert $O$ and $dO$ to float32 *before* you multiply them.
#
# ### Drill: `triton_row_dots`
#
# This is step 1 for a single head. It is checked, but it has no points.
#
# **Contract.** `a` and `b` are contiguous, and have the same shape $(M, N)$, where $N$ is a power of two. They are float16 or float32. Return the
# dot product of each row of `a` with the same row of `b`, as float32 and with the precision of float32.


# %% answer="triton_row_dots"
@triton.jit
def row_dots_kernel(a_ptr, b_ptr, dots_ptr, M, N: tl.constexpr):
    rows = tl.program_id(0) * 16 + tl.arange(0, 16)
    offsets = rows[:, None] * N + tl.arange(0, N)[None, :]
    ### BEGIN SOLUTION
    a = tl.load(a_ptr + offsets, mask=rows[:, None] < M).to(tl.float32)
    b = tl.load(b_ptr + offsets, mask=rows[:, None] < M).to(tl.float32)
    tl.store(dots_ptr + rows, tl.sum(a * b, axis=1), mask=rows < M)
    ### END SOLUTION


def triton_row_dots(a, b):
    (M, N), dots = a.shape, a.new_empty(len(a), dtype=torch.float32)
    row_dots_kernel[(triton.cdiv(M, 16),)](a, b, dots, M, N)
    return dots


# %% example=true
x = torch.arange(8.0).reshape(2, 4)
triton_row_dots(x, x)

# %% test="row_dots_drill" points=0
checks.drills.row_dots(triton_row_dots, [(1, 32)])
### BEGIN HIDDEN TESTS
checks.drills.row_dots(triton_row_dots, [(33, 128)], seed=611)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. You need only the diagonal of $ab^\top$, so you do not need `tl.dot`. Multiply entry by entry, and sum.
# 2. `.to(tl.float32)` converts a block. The mask of the loads is a column vector. The mask of the store has one axis.

# %% [markdown]
# ### Which tiles does each loop visit under the causal mask?
#
# **Predict:** with four blocks and the causal mask, which program of step 2 has the most tiles? Which program of step 3 has the most?

# %%
plots.addresses.owners(blocks=4)

# %% [markdown]
# In step 2 the first program has the most tiles, and in step 3 the last program has the most. Every tile is computed twice, once in each picture, and every block of a gradient has one owner.
#
# Step 3 loops over a row of tiles, like the forward pass, and *stops* at the diagonal. Step 2 loops over a column of tiles. A key
# is seen only by the queries at or after its own position, so this loop *starts* at the diagonal and runs to the end of the sequence.
#
# **Predict:** with $T = 256$ and blocks of 64, which query blocks does the program for keys 128 to 191 visit?

# %%
for k_start in range(0, 256, 64):
    seen_by = [q_start for q_start in range(0, 256, 64) if q_start + 63 >= k_start]
    print(f"keys from {k_start:3} are seen by the query blocks that start at {seen_by}")

# %% [markdown]
# ### What does padding do in the backward pass?
#
# In the forward pass we subtracted a maximum that included every score in the tile, so no exponential could exceed 1. Now we subtract
# $L$, which was computed only from the real, unmasked keys. Suppose that a row's real scores are all near $-300$. Then $L$ is also near $-300$. But a key past $T$
# is loaded as zeros, so its score is 0.
#
# **Predict:** what is that key's $P$? Can we remove it by multiplying $P$ by the mask?

# %%
scores, lse = torch.tensor([-300.0, 0.0]), -300.0
exists = torch.tensor([True, False])
p = torch.exp(scores - lse)
print("unmasked:  ", p.tolist())
print("multiplied:", (p * exists).tolist())
print("selected:  ", torch.where(exists, p, 0.0).tolist())

# %% [markdown]
# That key's $P$ is $e^{300}$, which overflows to $\infty$, and $0 \times \infty$ is NaN. So do not multiply by the mask. *Select* with `tl.where`, either on the scores before the exponential or on $P$
# after it. Do the same for the keys that the causal mask hides.
#
# Queries past $T$ now matter too, because step 2 sums over the queries. Load their $Q$, $dO$, $L$ and $D$ as zeros. Then their $P$ is 1, which is
# finite, and their $dO$ and $dS$ are zero. So they add nothing to the sums.
#
# ### Exercise: `triton_attention_backward`
#
# Write the steps in order. The demo under the hints tests step 1. The first check needs steps 1 and 2, and the other checks need
# all three. Steps 2 and 3 compute the same tile, so you may want to write a `@triton.jit` helper for it. A helper can return a tuple.
#
# **Contract.** `q`, `k`, `v`, `o` and `do` have the same shape $(B, H, T, d)$, where $T \ge 1$ and the [[head dimension]] $d$ is 16, 32, 64 or 128.
# They are float16, [[bf16]] or float32. `o` and `lse` are the results of the forward pass, so `lse` is float32, of shape $(B, H, T)$.
# All six inputs may have any strides. For example, after `o.sum().backward()`, all the strides of `do` are 0.
#
# 1. Return `(dq, dk, dv)`. Each has the inputs' shape and dtype.
# 2. The error is measured against a float64 result. It may be at most four times the error of autograd through `plain_attention` in the same dtype, plus a few
#    rounding errors. This must also hold for positive and negative scores of several hundred, and for values of `do` in the thousands.
# 3. Use `tl.dot` for the matrix products, on tiles whose sides are from 16 to 128. The memory that you use grows no faster
#    than $T$, so there is no $T \times T$ buffer, and no separate copy of $dQ$ for each key block.
# 4. With `causal`, row $i$ attends to keys $j \le i$. A fully masked tile, which has no such pair, must cost no arithmetic.
# 5. Kernels do all the arithmetic, including that for $D$. torch may only allocate, fill, view, copy and cast.
# 6. No access is out of bounds, every element of an output is written, and inputs are left unchanged. Within one launch, if a
#    program writes an element, no other program reads or writes it, unless all of these accesses are atomic operations.
#    The undefined lanes of a masked load do not affect an output, and no block is used as a condition.
# 7. For float16 and $d = 64$, the kernels compile for `sm_80`, `sm_89` and `sm_90`, and fit in the shared memory of each. The
#    launcher accepts CPU tensors, and the kernels call only `tl` functions and other `@triton.jit` functions.
#
# You may change anything in the cell. The checks call only `triton_attention_backward`. If it accepts `BLOCK_Q` and
# `BLOCK_K`, your kernels must also be right when they differ, unless the launcher refuses that with an `assert`. The demos use these two arguments, and they also call `row_deltas`.


# %% answer="triton_attention_backward"
# These helpers take the head from axis 1 of the grid, and the batch entry from axis 2.
@triton.jit
def head_rows(x_ptr, strides, rows, d: tl.constexpr):
    """The addresses of x[batch, head, rows, :], as a block of shape (len(rows), d)."""
    head, batch = tl.program_id(1).to(tl.int64), tl.program_id(2).to(tl.int64)
    first = x_ptr + batch * strides[0] + head * strides[1]
    rows, columns = rows.to(tl.int64)[:, None], tl.arange(0, d).to(tl.int64)[None, :]
    return first + rows * strides[2] + columns * strides[3]


@triton.jit
def load_rows(x_ptr, strides, rows, T, d: tl.constexpr):
    """x[batch, head, rows, :], with zeros for the rows past T."""
    return tl.load(head_rows(x_ptr, strides, rows, d), mask=rows[:, None] < T, other=0.0)


@triton.jit
def store_rows(x_ptr, strides, rows, T, d: tl.constexpr, block):
    tl.store(head_rows(x_ptr, strides, rows, d), block, mask=rows[:, None] < T)


@triton.jit
def row_numbers(x_ptr, rows, T):
    """The addresses of x[batch, head, rows], for lse or delta: contiguous, of shape (B, H, T)."""
    head, batch = tl.program_id(1).to(tl.int64), tl.program_id(2).to(tl.int64)
    return x_ptr + (batch * tl.num_programs(1) + head) * T + rows


@triton.jit
def delta_kernel(o_ptr, do_ptr, delta_ptr, o_strides, do_strides, T, d: tl.constexpr, BLOCK_Q: tl.constexpr):  # fmt: skip
    rows = tl.program_id(0) * BLOCK_Q + tl.arange(0, BLOCK_Q)
    # Step 1: store D for these rows in delta.
    ### BEGIN SOLUTION
    o = load_rows(o_ptr, o_strides, rows, T, d).to(tl.float32)
    do = load_rows(do_ptr, do_strides, rows, T, d).to(tl.float32)
    tl.store(row_numbers(delta_ptr, rows, T), tl.sum(o * do, axis=1), mask=rows < T)
    ### END SOLUTION


@triton.jit
def dkdv_kernel(
    q_ptr, k_ptr, v_ptr, do_ptr, lse_ptr, delta_ptr, dk_ptr, dv_ptr,
    q_strides, k_strides, v_strides, do_strides, out_strides, T, scale,
    d: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    k_start = tl.program_id(0) * BLOCK_K
    keys = k_start + tl.arange(0, BLOCK_K)
    # Step 2: loop over the query blocks, then store these rows of dk and dv.
    ### BEGIN SOLUTION
    k = load_rows(k_ptr, k_strides, keys, T, d)
    v = load_rows(v_ptr, v_strides, keys, T, d)
    dk = tl.zeros([BLOCK_K, d], tl.float32)
    dv = tl.zeros([BLOCK_K, d], tl.float32)
    q_first = 0
    if CAUSAL:
        q_first = k_start
    for q_start in range(q_first, T, BLOCK_Q):
        rows = q_start + tl.arange(0, BLOCK_Q)
        q = load_rows(q_ptr, q_strides, rows, T, d)
        do = load_rows(do_ptr, do_strides, rows, T, d)
        lse = tl.load(row_numbers(lse_ptr, rows, T), mask=rows < T, other=0.0)
        delta = tl.load(row_numbers(delta_ptr, rows, T), mask=rows < T, other=0.0)
        # Keys past T need no mask: they spoil only their own rows of dk and dv, never stored.
        p = tl.exp(tl.dot(q, tl.trans(k), input_precision="ieee") * scale - lse[:, None])
        if CAUSAL:
            p = tl.where(keys[None, :] <= rows[:, None], p, 0.0)
        ds = p * (tl.dot(do, tl.trans(v), input_precision="ieee") - delta[:, None])
        dv += tl.dot(tl.trans(p.to(do.dtype)), do, input_precision="ieee")
        dk += tl.dot(tl.trans(ds.to(q.dtype)), q, input_precision="ieee")
    store_rows(dk_ptr, out_strides, keys, T, d, dk * scale)
    store_rows(dv_ptr, out_strides, keys, T, d, dv)
    ### END SOLUTION


@triton.jit
def dq_kernel(
    q_ptr, k_ptr, v_ptr, do_ptr, lse_ptr, delta_ptr, dq_ptr,
    q_strides, k_strides, v_strides, do_strides, out_strides, T, scale,
    d: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    q_start = tl.program_id(0) * BLOCK_Q
    rows = q_start + tl.arange(0, BLOCK_Q)
    # Step 3: loop over the key blocks, then store these rows of dq.
    ### BEGIN SOLUTION
    q = load_rows(q_ptr, q_strides, rows, T, d)
    do = load_rows(do_ptr, do_strides, rows, T, d)
    lse = tl.load(row_numbers(lse_ptr, rows, T), mask=rows < T, other=0.0)
    delta = tl.load(row_numbers(delta_ptr, rows, T), mask=rows < T, other=0.0)
    dq = tl.zeros([BLOCK_Q, d], tl.float32)
    k_stop = T
    if CAUSAL:
        k_stop = tl.minimum(q_start + BLOCK_Q, T)
    for k_start in range(0, k_stop, BLOCK_K):
        keys = k_start + tl.arange(0, BLOCK_K)
        k = load_rows(k_ptr, k_strides, keys, T, d)
        v = load_rows(v_ptr, v_strides, keys, T, d)
        allowed = keys[None, :] < T
        if CAUSAL:
            allowed = allowed & (keys[None, :] <= rows[:, None])
        s = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        p = tl.where(allowed, tl.exp(s - lse[:, None]), 0.0)
        dp = tl.dot(do, tl.trans(v), input_precision="ieee")
        dq += tl.dot((p * (dp - delta[:, None])).to(k.dtype), k, input_precision="ieee")
    store_rows(dq_ptr, out_strides, rows, T, d, dq * scale)
    ### END SOLUTION


def row_deltas(o, do):
    """o, do: (B, H, T, d). Returns D: (B, H, T), in float32."""
    B, H, T, d = o.shape
    delta = o.new_empty((B, H, T), dtype=torch.float32)
    grid = (triton.cdiv(T, 64), H, B)
    delta_kernel[grid](o, do, delta, o.stride(), do.stride(), T, d=d, BLOCK_Q=64)
    return delta


def triton_attention_backward(q, k, v, o, lse, do, causal=False, **tuning):
    """lse: (B, H, T). The rest: (B, H, T, d). Returns dq, dk and dv."""
    B, H, T, d = q.shape
    block, warps = 64 if d <= 64 else 32, 4  # a large head dimension needs more registers
    if q.dtype == torch.float32:  # so do exact float32 products
        block, warps = {16: 64, 32: 64, 64: 32, 128: 16}[d], 8
    tuning = {"BLOCK_Q": block, "BLOCK_K": block, "num_warps": warps, "num_stages": 2} | tuning
    dq, dk, dv = (q.new_empty(q.shape) for _ in range(3))
    inputs = (q, k, v, do, lse.contiguous(), row_deltas(o, do))
    rest = (q.stride(), k.stride(), v.stride(), do.stride(), dq.stride(), T, d**-0.5, d, causal)
    dkdv_kernel[triton.cdiv(T, tuning["BLOCK_K"]), H, B](*inputs, dk, dv, *rest, **tuning)
    dq_kernel[triton.cdiv(T, tuning["BLOCK_Q"]), H, B](*inputs, dq, *rest, **tuning)
    return dq, dk, dv


# %% example=true
torch.manual_seed(0)
q, k, v, do = torch.randn(4, 1, 1, 40, 16)
inputs = [x.clone().requires_grad_() for x in (q, k, v)]
o, lse = plain_attention(*inputs, causal=True)
print("PyTorch:", [x[0, 0, 1, :3] for x in torch.autograd.grad(o, inputs, do)])
gradients = triton_attention_backward(q, k, v, o.detach(), lse.detach(), do, causal=True)
[x[0, 0, 1, :3] for x in gradients]

# %% [markdown] hints=true
# 1. For each kernel, read its row of the table. What does it load before the loop, and what does it load inside the loop?
#    Which float32 accumulators does it need, and what are their shapes?
# 2. Step 1 needs two loads, an element-wise product and a sum along axis 1. `row_numbers` returns only addresses, so a
#    load or a store at those addresses needs its own mask, with one axis.
# 3. In step 2, a tile has shape `(BLOCK_Q, BLOCK_K)` and the accumulators have `BLOCK_K` rows, so you must transpose $P$ and $dS$
#    with `tl.trans`. $L$ and $D$ have one entry for each row of the tile. Apply the scale to the scores, and
#    once more to the finished $dK$. Do not apply it to $dV$.
# 4. Step 3 has the same loop and masks as your forward kernel, and it computes the same tile as step 2. In step 2, the first
#    query that can see any of this program's keys is at the position of the program's first key.

# %%
o, do = torch.randn(2, 2, 3, 70, 16, dtype=torch.float16)
error = (row_deltas(o, do) - torch.linalg.vecdot(o.double(), do.double())).abs().max()
print(
    f"Step 1: the largest error in D is {error:.0e}, which is",
    "fine." if error < 1e-4 else "too large.",
)

# %% [markdown]
# In the checks below, each shape is `(B, H, T, d)`, and the cases alternate between float32 and float16. The first checks also try bf16. The checks supply `o` and `lse`, so they do not depend
# on your forward kernel.

# %% test="kernel_dk_dv" points=4
checks.kernel_backward.key_gradients(triton_attention_backward, [(1, 1, 256, 16), (1, 1, 128, 64)])
### BEGIN HIDDEN TESTS
checks.kernel_backward.key_gradients(
    triton_attention_backward, [(1, 2, 128, 32), (1, 1, 128, 128)], seed=601
)
### END HIDDEN TESTS

# %% test="kernel_dq" points=3
checks.kernel_backward.query_gradient(triton_attention_backward, [(1, 1, 256, 16), (1, 1, 128, 64)])
### BEGIN HIDDEN TESTS
checks.kernel_backward.query_gradient(
    triton_attention_backward, [(1, 2, 128, 32), (1, 1, 128, 128)], seed=601
)
### END HIDDEN TESTS

# %% test="gradients_ragged" points=2
checks.kernel_backward.any_length(triton_attention_backward, [(1, 1, 130, 16), (1, 1, 1, 32)])
### BEGIN HIDDEN TESTS
checks.kernel_backward.any_length(
    triton_attention_backward, [(2, 1, 1, 64), (1, 2, 65, 16), (1, 1, 47, 128)], seed=603
)
### END HIDDEN TESTS

# %% test="gradients_causal" points=2
checks.kernel_backward.causal(triton_attention_backward, [(1, 1, 256, 16), (1, 1, 70, 64)])
### BEGIN HIDDEN TESTS
checks.kernel_backward.causal(
    triton_attention_backward, [(1, 1, 193, 32), (2, 1, 1, 16), (1, 2, 33, 128)], seed=604
)
### END HIDDEN TESTS

# %% test="gradients_strides" points=1
checks.kernel_backward.any_strides(triton_attention_backward, [(1, 2, 20, 16), (2, 1, 24, 32)])
### BEGIN HIDDEN TESTS
checks.kernel_backward.any_strides(
    triton_attention_backward, [(3, 2, 17, 16), (1, 2, 9, 64), (1, 1, 131, 16)], seed=606
)
### END HIDDEN TESTS

# %% test="gradients_extreme_scores" points=2 seconds=120
checks.kernel_backward.extreme_scores(triton_attention_backward, T=20, d=16)
### BEGIN HIDDEN TESTS
checks.kernel_backward.extreme_scores(triton_attention_backward, T=69, d=32, seed=607)
### END HIDDEN TESTS

# %% test="gradients_trace" points=3 seconds=180
checks.kernel_backward.no_races(triton_attention_backward, [(1, 1, 130, 16)])
checks.kernel_backward.blocked(triton_attention_backward, T=256, d=16)
### BEGIN HIDDEN TESTS
checks.kernel_backward.no_races(triton_attention_backward, [(2, 2, 35, 32)])
### END HIDDEN TESTS

# %% test="gradients_compile" points=3 seconds=300
checks.kernel_backward.compiles(triton_attention_backward, T=1024, causal=True)
### BEGIN HIDDEN TESTS
checks.kernel_backward.compiles(triton_attention_backward, T=2000, causal=False)
### END HIDDEN TESTS

# %% [markdown]
# The next cell prints the gradients' errors in each dtype. If you have a GPU, it runs your compiled kernels.

# %%
with workbench.card() as device:
    print(workbench.accuracy.report(triton_attention_backward, device, backward=True))

# %% [markdown]
# ## What do two kernels cost?
#
# **Predict:** in the causal forward pass, each program read more rows of $K$ and $V$ than the program before it. In step 2, for which tensors does the number of rows differ between programs? Which program reads the most?

# %%
q, k, v, do = torch.randn(4, 1, 1, 384, 64, dtype=torch.float16)
o, lse = plain_attention(q, k, v, causal=True)
trace = workbench.tracer.trace(triton_attention_backward, q, k, v, o, lse.float(), do, causal=True)
print(trace)
plots.kernels.footprints(
    max(trace.launches, key=lambda launch: launch.flops),
    finding="A program owns one block of keys, and reads every query at or after those keys",
    setting="one head, T=384, d=64, causal",
)

# %% [markdown]
# The number of rows differs for $Q$, $dO$, $L$ and $D$. The order is the reverse of the forward pass: now the *first* program has the most work. Again, only one program writes each row.
#
# Next we count the work with no causal mask. One matmul over a whole head takes $2T^2d$ FLOP.

# %%
T, d = 512, 64
q, k, v, do = torch.randn(4, 1, 1, T, d, dtype=torch.float16)
o, lse = plain_attention(q, k, v)
trace = workbench.tracer.trace(triton_attention_backward, q, k, v, o, lse.float(), do)
for launch in trace.launches:
    products = launch.flops / (2 * T**2 * d)
    print(f"{launch.kernel:14}{products:3.0f} matmuls {launch.n_bytes / 1e6:5.2f} MB")
plots.costs.roofline(
    gpus.gpu("RTX 4080"),
    {launch.kernel: launch.flops / launch.n_bytes for launch in trace.launches if launch.flops},
    finding="With more matmuls for each load, the backward kernels are nearer the ridge point",
    basis=f"Measured intensities (traced: T={T}, d={d}, float16), under a roof modelled from the vendor's peak rates.",
)

# %% [markdown]
# The backward pass does seven matmuls and the forward pass does two, so expect the backward pass to take about three and a half times as long. Each
# iteration of either loop still loads only two blocks. So with the same tile size, both kernels have a higher [[arithmetic intensity]] than the
# forward kernel.
#
# ## Your kernels inside GPT-2
#
# You now have every part: the forward kernel from notebook 5, the backward kernels from above, and `attention_function` from
# notebook 4, which joins them for [[autograd]]. (Save those two notebooks, so that this one can read your answers.)
#
# The next cell replaces the attention in every layer of DistilGPT-2, a six-layer GPT-2, with yours. The model passes $Q$, $K$
# and $V$ as transposed slices of one array, so your kernels must handle their strides correctly. The first run downloads about 350 MB.
# Without a network, the cell uses the GPT-2 activations that come with the course.
#
# **Predict:** will the logits be identical to those of the original model? Will the generated text be identical?

# %%
from flashcourse.lesson import earlier

wrap, forward = earlier.answer("attention_function"), earlier.answer("triton_attention")
Attention = wrap(forward, triton_attention_backward)
with workbench.card() as device:
    report = models.gpt2.compare(
        lambda q, k, v: Attention.apply(q, k, v, True),
        prompt="The fastest way to move data is",
        new_tokens=8,  # the interpreter takes about a second for each token
        name="distilbert/distilgpt2",  # with a GPU, try "openai-community/gpt2"
        device=device,
    )
print(report)

# %% [markdown]
# If the model was downloaded, the logits agree to about six digits. They are not identical, because your kernel adds the same terms in another order. The difference is much smaller than
# the usual gap between the two highest logits, so the text is the same. The model was never trained with your kernels, and it did
# not need to be. This is why FlashAttention is called *exact* attention.
#
# Training is a harder test, because each step's error is carried into the next step. We train a tiny GPT twice from the same weights,
# once with PyTorch's `scaled_dot_product_attention` and once with yours.

# %%
from flashcourse.lesson import earlier

wrap, forward = earlier.answer("attention_function"), earlier.answer("triton_attention")
Attention = wrap(forward, triton_attention_backward)
sdpa = torch.nn.functional.scaled_dot_product_attention
with workbench.card() as device:
    yours = models.tiny_gpt.losses(lambda q, k, v: Attention.apply(q, k, v, True), 20, device)
    its_own = models.tiny_gpt.losses(lambda q, k, v: sdpa(q, k, v, is_causal=True), 20, device)
setting = "2 layers, 2 heads, d=16, T=64, float32, predicting the next character"
plots.kernels.losses(yours, its_own, setting)

# %% [markdown]
# ## Tuning your kernels
#
# This part is optional. [Notebook 12](12_making_it_fast.ipynb) optimises the forward kernel, and all of its steps apply here too. The table lists four more changes, which apply only to the
# backward pass. Make one change at a time in your answer, run the checks, and then run the cell below.
#
# | Change | What to consider | What changes in the counts |
# |---|---|---|
# | Compute step 2's tile already transposed | Transposing $P$ and $dS$ moves their entries between threads. Which product gives $S^\top$ directly? Along which axis must $L$ and $D$ then be broadcast? | The shared memory of `dkdv_kernel` |
# | Give each kernel its own block sizes | Traffic falls when the block that a program *owns* grows. So one kernel needs a large `BLOCK_Q`, and the other needs a large `BLOCK_K` | Fewer bytes move, and more registers are needed. Step 2 spills registers first |
# | Remove a launch | Step 3 already loads $dO_I$, and it owns those rows. Could it also compute $D$? Which launch must then come first? | The trace has one launch fewer |
# | Use atomic additions | In step 2, add each term of $dQ$ to a zeroed float32 buffer with `tl.atomic_add`. Then delete step 3 | The FLOP fall by two sevenths, and more bytes move |
#
# The cell prints counts, and not times. Which version is faster depends on the GPU.

# %%
q, k, v, do = torch.randn(4, 1, 1, 512, 64, dtype=torch.float16)
o, lse = plain_attention(q, k, v, causal=True)
arguments = (triton_attention_backward, q, k, v, o, lse.float(), do, True)
print(workbench.tracer.trace(*arguments), end="\n\n")
builds = workbench.compiler.build("sm_89", *arguments)
print(workbench.compiler.loop_table({built.kernel: built for built in builds}))

# %% [markdown]
# ## Check yourself

# %% [markdown] quiz=true
# **1. One kernel has a program for each key block, and updates all three gradients with a load, an add and a store. Its values match in the interpreter. Which gradients can you trust on a GPU?**
#
# - [ ] dQ :: Every program adds to the same rows of $dQ$. The interpreter runs one program at a time, so it never loses an update.
# - [x] dK :: Each program writes its own rows of $dK$. The programs would race if each program had a *query* block.
# - [x] dV :: As with $dK$, only one program writes each row.

# %% [markdown] quiz=true
# **2. With atomic additions to dQ, two runs on the same inputs differ in their last bits. Why?**
#
# - [ ] Sometimes an update is lost :: The atomic operation prevents that.
# - [x] The terms arrive in a different order :: Each addition rounds, so the result depends on the order.
# - [ ] Recomputing P gives different values each time :: The same instructions on the same inputs give the same bits.

# %% [markdown] quiz=true within=0
# **3. The mask is causal, T = 1024, and the blocks have 128 rows. How many tiles does the dK and dV program for the first key block compute?**
#
# - [ ] 1 :: That is the count for the first *query* block, in the forward pass or for $dQ$.
# - [ ] 7 :: The tile on the diagonal counts too.
# - [x] 8 :: Every query may see the first keys. The program for the last key block computes just one.

# %% [markdown]
# ## Summary
#
# - $dK$ and $dV$ are sums over queries, and $dQ$ is a sum over keys. So with a single grid, several programs must add to the same gradient.
# - Atomic additions fix the race with five matmuls for each tile, but they are not deterministic. Two kernels fix it with seven matmuls, and they are deterministic.
# - Apply a mask with `tl.where`, and never by multiplying, because $e^{S - L}$ can overflow for a masked key.
# - Your kernels give the same logits, text and gradients as a real model's own attention, apart from rounding errors.
#
# **Next:** your kernels are correct, and they fit on the GPU. Are they fast? [Notebook 7](07_gpu_lab.ipynb) benchmarks them against PyTorch's kernels.
