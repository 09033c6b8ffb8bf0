# %% [markdown]
# # 6. The backward pass in Triton
#
# Notebook 4 gave you the backward pass as two nested loops, and notebook 5 showed how a loop becomes a
# [[grid]]. This looks like one more translation. But one line that was harmless in NumPy, `dQ += ...`, goes
# wrong when the turns of the loop run at once, and it decides the shape of the whole solution.
#
# **By the end you can**
#
# - spot a [[race]] between programs, and weigh its two cures;
# - write FlashAttention's backward pass as three Triton kernels;
# - run and train a language model on attention that is all your own.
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
# ## Who owns each gradient?
#
# Here is what notebook 4 found. With $D = \operatorname{rowsum}(dO \circ O)$ known in advance, the [[tile]] of query
# block $I$ and key block $J$ is rebuilt from $L$, which the code calls `lse`:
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
# Look at the indices under the sums. $dK$ and $dV$ add up a *column* of tiles, and $dQ$ adds up a *row*. Our rule
# was to put what is independent in the grid, and what is summed in a loop. Give each program a key block, and it owns
# its $dK_J$ and $dV_J$, but it has only one term of every $dQ_I$. Give each a query block, and the trouble changes sides.
#
# Why not let every program add its term to $dQ$ in memory? Because `+=` is three steps: load, add, store. Let two
# programs add 1 and 2 to an entry that holds 0:
#
# | Time | Program A | Program B | Memory |
# |---|---|---|---|
# | 1 | loads 0 | | 0 |
# | 2 | | loads 0 | 0 |
# | 3 | stores 0 + 1 | | 1 |
# | 4 | | stores 0 + 2 | **2** |
#
# A's term is lost. Whether that happens depends on timing, so it may pass a small test and fail in training.
#
# **Predict:** the kernel below sums the rows of a matrix in that way, one program for each row. The interpreter runs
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
# In the interpreter it is right, and no comparison of values could find the bug. The trace finds it by asking another
# question: did two programs use one element, and did one of them write?
#
# ## Two cures
#
# **Make the addition indivisible.** An [[atomic operation]] such as `tl.atomic_add` loads, adds and stores as one step, so
# no term is lost. But the terms still arrive in any order, and floating-point addition depends on order:

# %%
big, small = torch.tensor(1e8), torch.tensor(1.0)
print((big - big + small).item(), "against", (big + small - big).item())

# %% [markdown]
# Real gradients differ only in their last bits, but that is enough to make two training runs drift apart.
#
# **Or give every sum an owner.** Launch two kernels: one with a program for each key block, which makes $dK$ and $dV$,
# and one with a program for each query block, which makes $dQ$. Both need $P$ and $dS$, so each tile is rebuilt twice.
#
# **Predict:** count the matrix products for one tile in each design. The forward pass has two.

# %% [markdown]
# <details><summary>Compare the two</summary>
#
# | | One kernel, atomic $dQ$ | Two kernels |
# |---|---|---|
# | Products for each tile | 5: $S$, $dP$, $dV$, $dK$, $dQ$ | 7: $S$ and $dP$ are made twice |
# | $dQ$ in memory | A zeroed float32 buffer, updated by every tile, then cast | Stored once |
# | The same bits on every run | No | Yes |
#
# </details>
#
# FlashAttention-2 ([Dao, 2023](https://arxiv.org/abs/2307.08691)) takes the first cure. We take the second, which is the
# course's usual trade of arithmetic for traffic. The checks accept either.
#
# ## Three kernels
#
# Programs in one launch cannot wait for one another. But launches run in order, and each sees all that the one before
# it stored. So $D$, which every tile needs, gets a small launch of its own.
#
# | Step | A program has | It loads once | Its loop loads | It stores |
# |---|---|---|---|---|
# | 1. $D$ | a query block | $O_I$, $dO_I$ | no loop | $D_I$ |
# | 2. $dK$, $dV$ | a key block | $K_J$, $V_J$ | $Q_I$, $dO_I$, $L_I$, $D_I$ | $dK_J$, $dV_J$ |
# | 3. $dQ$ | a query block | $Q_I$, $dO_I$, $L_I$, $D_I$ | $K_J$, $V_J$ | $dQ_I$ |
#
# There is no running maximum and no rescaling, since $L$ already holds the final answer. As before, sums are float32, and
# $P$ and $dS$ are cast to the inputs' dtype as they enter a product. $D$ is subtracted from numbers of about its own size,
# so convert $O$ and $dO$ to float32 *before* multiplying them.
#
# ### Drill: `triton_row_dots`
#
# This is step 1 for a single head. It is checked, but carries no points.
#
# **Contract.** `a` and `b` are contiguous, of one shape $(M, N)$, where $N$ is a power of two. They are float16 or float32. Return the
# dot product of each row of `a` with the same row of `b`, in float32 and to float32's precision.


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
# 1. You want only the diagonal of $ab^\top$, so this is no job for `tl.dot`. Multiply entry by entry, and sum.
# 2. `.to(tl.float32)` converts a block. The loads' mask is a column, and the store's is a vector.

# %% [markdown]
# ### Where does each causal loop run?
#
# **Predict:** with four blocks and the causal mask, which program of step 2 has the most tiles? Which of step 3?

# %%
plots.addresses.owners(blocks=4)

# %% [markdown]
# Every tile is computed twice, once in each picture, and every block of a gradient has one owner.
#
# Step 3 walks along a row of tiles, like the forward pass, and *stops* at the diagonal. Step 2 walks down a column. A key
# is seen only by queries from its own position on, so this loop *starts* at the diagonal and runs to the end.
#
# **Predict:** with $T = 256$ and blocks of 64, which query blocks does the program for keys 128 to 191 visit?

# %%
for k_start in range(0, 256, 64):
    seen_by = [q_start for q_start in range(0, 256, 64) if q_start + 63 >= k_start]
    print(f"keys from {k_start:3} are seen by the query blocks that start at {seen_by}")

# %% [markdown]
# ### What does padding do this time?
#
# In the forward pass we subtracted the maximum of whatever was in the tile, so no exponential could exceed 1. Now we subtract
# $L$, which knows only the real, allowed keys. Suppose a row's real scores are all near $-300$. Then so is $L$, and a key past $T$,
# loaded as zeros, scores 0.
#
# **Predict:** what is that key's $P$? Can we get rid of it by multiplying with the mask?

# %%
scores, lse = torch.tensor([-300.0, 0.0]), -300.0
exists = torch.tensor([True, False])
p = torch.exp(scores - lse)
print("unmasked:  ", p.tolist())
print("multiplied:", (p * exists).tolist())
print("selected:  ", torch.where(exists, p, 0.0).tolist())

# %% [markdown]
# It overflows, and $0 \times \infty$ is NaN. So *select*, with `tl.where`: either the scores before the exponential, or $P$
# after it. The same goes for keys in the future.
#
# Queries past $T$ now matter too, since step 2 sums over them. Load their $Q$, $dO$, $L$ and $D$ as zeros. Then their $P$ is a
# harmless 1, and their $dO$ and $dS$ are zero, so they add nothing.
#
# ### Exercise: `triton_attention_backward`
#
# Take the steps in order. The demo under the hints tests step 1, the first check needs steps 1 and 2, and the rest need
# all three. Steps 2 and 3 build the same tile, so you may want a `@triton.jit` helper for it; a helper can return a tuple.
#
# **Contract.** `q`, `k`, `v`, `o` and `do` have one shape $(B, H, T, d)$, with $T \ge 1$ and $d$ one of 16, 32, 64 and 128.
# They are float16, [[bf16]] or float32. `o` and the float32 `lse`, of shape $(B, H, T)$, are what the forward pass
# returned. All six may have any strides: after `o.sum().backward()`, those of `do` are all 0.
#
# 1. Return `(dq, dk, dv)`, each of the inputs' shape and dtype.
# 2. Against float64, the error is at most four times that of autograd through `plain_attention` in the same dtype, plus a few
#    roundings. That holds for scores of several hundred, of either sign, and for `do` in the thousands.
# 3. `tl.dot` does the matrix products, on tiles whose sides are from 16 to 128. The memory that you use grows no faster
#    than $T$: there is no $T \times T$ buffer, and no copy of $dQ$ for each key block.
# 4. With `causal`, row $i$ attends to keys $j \le i$, and a tile with no such pair costs no arithmetic.
# 5. Kernels do the arithmetic, $D$ included. torch may only allocate, fill, view, copy and cast.
# 6. No access is out of bounds, every element of an output is written, and inputs are left unchanged. Within a launch, an
#    element that one program writes is neither read nor written by another, unless all do so by atomic operations.
#    No undefined lane reaches an output, and no block is used as a condition.
# 7. In float16 at $d = 64$, the kernels compile for `sm_80`, `sm_89` and `sm_90`, and fit in each one's shared memory. The
#    launcher accepts CPU tensors, and the kernels use only `tl` and other `@triton.jit` functions.
#
# You may change anything in the cell. The checks call only `triton_attention_backward`. If it takes `BLOCK_Q` and
# `BLOCK_K`, it must be right when they differ, or else refuse them with an `assert`. The demos use those, and `row_deltas`.


# %% answer="triton_attention_backward"
# In these helpers, a program's head and batch entry are axes 1 and 2 of its grid.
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
    # Step 2: walk through the query blocks, then store these rows of dk and dv.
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
    # Step 3: walk through the key blocks, then store these rows of dq.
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
    block, warps = 64 if d <= 64 else 32, 4  # wide rows fill the registers
    if q.dtype == torch.float32:  # and exact products take more of them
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
# 1. For each kernel, read its row of the table: what is loaded before the loop, what inside it, and
#    which float32 sums live through it? What are their shapes?
# 2. Step 1 is two loads, a product and a sum along axis 1. `row_numbers` gives only addresses, so its
#    loads and stores need a mask of their own, with one axis.
# 3. In step 2 a tile has shape `(BLOCK_Q, BLOCK_K)`, and the sums have `BLOCK_K` rows, so $P$ and $dS$ go
#    through `tl.trans`. $L$ and $D$ belong to the tile's rows. The scale appears twice: in the scores, and
#    once more on the finished $dK$, but never on $dV$.
# 4. Step 3 has the loop and the masks of your forward kernel, and the tile of step 2. In step 2, the first
#    query that can see any of this program's keys is at the position of its first key.

# %%
o, do = torch.randn(2, 2, 3, 70, 16, dtype=torch.float16)
error = (row_deltas(o, do) - torch.linalg.vecdot(o.double(), do.double())).abs().max()
print(
    f"Step 1: the largest error in D is {error:.0e}, which is",
    "fine." if error < 1e-4 else "too large.",
)

# %% [markdown]
# Shapes are `(B, H, T, d)`, and take turns at float32 and float16. The first checks try bf16 too. The checks supply `o` and `lse`, so they do not depend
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
# With a GPU, the next cell runs your compiled kernels.

# %%
with workbench.card() as device:
    print(workbench.accuracy.report(triton_attention_backward, device, backward=True))

# %% [markdown]
# ## What did the cure cost?
#
# **Predict:** the forward pass drew a staircase on $K$ and $V$. On which tensors does step 2 draw one, and which way does it face?

# %%
q, k, v, do = torch.randn(4, 1, 1, 384, 64, dtype=torch.float16)
o, lse = plain_attention(q, k, v, causal=True)
trace = workbench.tracer.trace(triton_attention_backward, q, k, v, o, lse.float(), do, causal=True)
print(trace)
plots.kernels.footprints(
    max(trace.launches, key=lambda launch: launch.flops),
    finding="A program owns one block of keys, and reads every query from there on",
    setting="one head, T=384, d=64, causal",
)

# %% [markdown]
# It is the forward picture turned round: now the *first* program has the most work. Each written row again has one owner.
#
# Next, count the work without a mask. One product over a whole head is $2T^2d$ FLOP.

# %%
T, d = 512, 64
q, k, v, do = torch.randn(4, 1, 1, T, d, dtype=torch.float16)
o, lse = plain_attention(q, k, v)
trace = workbench.tracer.trace(triton_attention_backward, q, k, v, o, lse.float(), do)
for launch in trace.launches:
    products = launch.flops / (2 * T**2 * d)
    print(f"{launch.kernel:14}{products:3.0f} products {launch.n_bytes / 1e6:5.2f} MB")
plots.costs.roofline(
    gpus.gpu("RTX 4080"),
    {launch.kernel: launch.flops / launch.n_bytes for launch in trace.launches if launch.flops},
    finding="With more products for each load, the backward kernels come nearer the ridge",
    basis=f"Measured intensities (traced: T={T}, d={d}, float16), under a roof modelled from the vendor's peak rates.",
)

# %% [markdown]
# Seven products against the forward pass's two: expect the backward pass to take about three and a half times as long. Each
# turn of either loop still loads just two blocks, so for the same tile both kernels have a higher [[arithmetic intensity]] than the
# forward one.
#
# ## Your kernels inside GPT-2
#
# You now have every part: the forward kernel from notebook 5, the backward kernels from above, and `attention_function` from
# notebook 4, which joins them for [[autograd]]. (Save those two notebooks, so that this one can read your answers.)
#
# The next cell replaces the attention in every layer of DistilGPT-2, a six-layer GPT-2, with yours. The model hands you $Q$, $K$
# and $V$ as transposed slices of one array, so this is where the strides earn their keep. The first run downloads about 350 MB.
# Without a network, it uses the GPT-2 activations that come with the course.
#
# **Predict:** will the logits be identical? Will the text?

# %%
from flashcourse.lesson import earlier

wrap, forward = earlier.answer("attention_function"), earlier.answer("triton_attention")
Attention = wrap(forward, triton_attention_backward)
with workbench.card() as device:
    report = models.gpt2.compare(
        lambda q, k, v: Attention.apply(q, k, v, True),
        prompt="The fastest way to move data is",
        new_tokens=8,  # the interpreter takes about a second for each
        name="distilbert/distilgpt2",  # with a GPU, try "openai-community/gpt2"
        device=device,
    )
print(report)

# %% [markdown]
# With the model, the logits agree to about six digits, but not bit for bit, because you add the same terms in another order. That is far less than
# the usual gap between the best token and the next, so the text is the same. The model was never trained with your kernels, and did
# not need to be: this is what *exact* means.
#
# Training is the harder test, since each step's error is carried into the next. We train a tiny GPT twice from the same weights,
# once with PyTorch's `scaled_dot_product_attention` and once with yours.

# %%
from flashcourse.lesson import earlier

wrap, forward = earlier.answer("attention_function"), earlier.answer("triton_attention")
Attention = wrap(forward, triton_attention_backward)
sdpa = torch.nn.functional.scaled_dot_product_attention
with workbench.card() as device:
    yours = models.tiny_gpt.losses(lambda q, k, v: Attention.apply(q, k, v, True), 20, device)
    its_own = models.tiny_gpt.losses(lambda q, k, v: sdpa(q, k, v, is_causal=True), 20, device)
setting = "2 layers, 2 heads, d=16, T=64, float32, predicting the next letter"
plots.kernels.losses(yours, its_own, setting)

# %% [markdown]
# ## Tuning your kernels
#
# This part is optional. [Notebook 12](12_making_it_fast.ipynb) tunes the forward kernel, and all its steps apply here. The backward pass adds four of its
# own. Make one at a time in your answer, run the checks, and watch the cell below.
#
# | Change | Think | What moves |
# |---|---|---|
# | Build step 2's tile already transposed | Transposing $P$ and $dS$ moves them between threads. Which product gives $S^\top$ directly? Along which axis do $L$ and $D$ then lie? | Shared memory, in `dkdv_kernel` |
# | Give each kernel its own tile | Traffic falls with the side that a program *owns*, so one kernel wants a tall tile and the other a wide one | Bytes fall; registers rise, and step 2 spills first |
# | Drop a launch | Step 3 already loads $dO_I$, and owns those rows. Could it make $D$ too? Which launch must then come first? | One line fewer in the trace |
# | Try the other cure | Add $dQ$'s term inside step 2 with `tl.atomic_add`, into float32 zeros, and delete step 3 | FLOP fall by two sevenths, and bytes rise |
#
# These are counts. Which version is faster depends on the card.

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
# **1. One kernel has a program for each key block, and updates all three gradients with a load, an add and a store. Its values match in the interpreter. Which can you trust on a GPU?**
#
# - [ ] dQ :: Every program adds to the same rows of $dQ$. The interpreter runs one program at a time, so it never loses an update.
# - [x] dK :: Each program has its own rows of it. They would race if each program had a *query* block.
# - [x] dV :: Like $dK$, it has one owner for each row.

# %% [markdown] quiz=true
# **2. With atomic additions to dQ, two runs on the same inputs differ in their last bits. Why?**
#
# - [ ] Now and then an update is lost :: That is what the atomic operation prevents.
# - [x] The terms arrive in a different order :: Each addition rounds, so the order shows in the result.
# - [ ] Recomputing P gives different values each time :: The same instructions on the same inputs give the same bits.

# %% [markdown] quiz=true within=0
# **3. Causal, T = 1024, blocks of 128. How many tiles does the dK and dV program for the first key block compute?**
#
# - [ ] 1 :: That is the first *query* block, in the forward pass or for $dQ$.
# - [ ] 7 :: The tile on the diagonal counts too.
# - [x] 8 :: Every query may see the first keys. The program for the last key block computes just one.

# %% [markdown]
# ## Summary
#
# - $dK$ and $dV$ sum over queries, and $dQ$ over keys, so no single grid gives all three an owner.
# - Atomic additions cure the race with five products, in no fixed order. Two kernels cure it with seven, and repeat exactly.
# - Mask by selecting, never by multiplying: $e^{S - L}$ can overflow where the mask is off.
# - Your kernels give a real model's logits, text and gradients, up to rounding.
#
# **Next:** they are right, and they fit. Are they fast? [Notebook 7](07_gpu_lab.ipynb) measures them against PyTorch's.
