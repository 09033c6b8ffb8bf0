# %% [markdown]
# # 12. Making it fast
#
# Your kernel from notebook 5 no longer waits on a $T \times T$ matrix, so you might hope that it keeps the [[tensor core|tensor cores]] busy. But open the
# compiled code, and only about one instruction in ten is for them. What are the other nine doing?
#
# We will look, change one thing, and look again, five times over. None of the changes touches the mathematics.
#
# **By the end you can**
#
# - read a compiled kernel's inner loop, and take work out of it;
# - work out how many programs share an SM, and choose tiles, warps and stages for a card;
# - say what each counter tells you, and how it can mislead.
#
# **Time:** about 2 hours. **Needs:** your own solved and saved notebook 5, and Linux or WSL. No GPU; with one, each step is timed too.

# %% given="setup" seconds=180
import flashcourse
from flashcourse import checks, gpus, plots, workbench

flashcourse.begin()
workbench.start()

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

LOG2_E = tl.constexpr(1.4426950408889634)  # a kernel can read a global only if it is a constexpr
LN_2 = tl.constexpr(0.6931471805599453)


def plain_attention(q, k, v, causal=False):
    """q, k, v: (B, H, T, d). Returns o: (B, H, T, d) and lse: (B, H, T)."""
    s = q @ k.mT / q.shape[-1] ** 0.5
    if causal:
        s = s.masked_fill(torch.ones_like(s, dtype=torch.bool).triu(1), float("-inf"))
    return s.softmax(-1) @ v, s.logsumexp(-1)


# %% [markdown]
# The addresses and the launcher are those of notebook 5. The launcher is now shared: it takes the kernel as an argument.


# %% given="launcher"
@triton.jit
def row_pointers(x_ptr, strides, batch, head, rows, d: tl.constexpr):
    """The addresses of x[batch, head, rows, :], as a block of shape (len(rows), d)."""
    first = x_ptr + batch * strides[0] + head * strides[1]
    rows, columns = rows.to(tl.int64)[:, None], tl.arange(0, d).to(tl.int64)[None, :]
    return first + rows * strides[2] + columns * strides[3]


def with_defaults(q, tuning):
    block, warps = 64, 4
    if q.dtype == torch.float32:  # exact products take more registers
        block, warps = {16: 64, 32: 32, 64: 32, 128: 16}[q.shape[-1]], 8
    return {"BLOCK_Q": block, "BLOCK_K": block, "num_warps": warps, "num_stages": 2} | tuning


def launch(kernel, q, k, v, causal, tuning, grid=lambda B, H, blocks: (blocks, H, B)):
    """Returns o and lse. `grid` orders the batch entries, the heads and the blocks of queries."""
    (B, H, T, d), tuning = q.shape, with_defaults(q, tuning)
    o, lse = q.new_empty(q.shape), q.new_empty((B, H, T), dtype=torch.float32)
    kernel[grid(B, H, triton.cdiv(T, tuning["BLOCK_Q"]))](
        q, k, v, o, lse, q.stride(), k.stride(), v.stride(), o.stride(), H, T, d**-0.5,
        d=d, CAUSAL=causal, **tuning,
    )  # fmt: skip
    return o, lse


# %% [markdown]
# ## What is in the loop?
#
# A long sequence spends nearly all its time in the loop over keys, so that is the only part worth reading. The
# compiler needs no GPU, and `workbench.tally` sorts the loop's machine instructions by kind.
#
# **Predict:** for each score, the two products are $4d = 256$ FLOP, and the softmax is about five. Which takes more instructions?

# %%
from flashcourse.lesson import earlier

plain = workbench.tally.of(earlier.answer("triton_attention"))
print(plain.setting)
for kind, count in plain.build.loops[0].mix.items():
    print(f"{count:5} {kind}")

# %% [markdown]
# One tensor-core instruction does 4096 FLOP for a [[warp]], and an ordinary one does 32 or 64. So the softmax, the masks and the
# addresses, which our FLOP counts have always ignored, are most of the program. They also take time: each quarter of
# an [[SM]] starts at most one instruction in a clock tick, of whatever kind.
#
# Our yardstick will be **the loop's instructions, for each score that the problem needs**. The list above is one thread's turn, and the 128 threads of a
# 64 × 64 tile have 32 scores each: so divide by 32, and add a little for the scores above the diagonal, which are computed and thrown away. Dividing by what is *needed* matters.
# The tensor cores' share of the loop sounds better, but you could raise that by adding useless products.
#
# **A count is not a speed.** Instructions differ in cost, and many overlap. A count tells you that a change did what you meant;
# only a clock tells you that it helped. So the points here are for techniques, and the cells that time them need a GPU.
#
# **The tuning rules** hold for all five kernels of this notebook:
#
# - The contract of `triton_attention` in notebook 5 holds, in float16, [[bf16]] and float32, but `q`, `k` and `v` are contiguous, and the kernel reads them where they lie.
# - Nothing is wasted. A tile takes two products, and with `causal` a tile that lies wholly in the future is not visited.
# - The loop fetches its next blocks ahead, which needs `num_stages` of 2 or more.
# - Compiling is tried in float16, with `causal`, at $d = 64$ for the RTX 4080, unless the contract says otherwise.
# - Without the step's technique, right values earn nothing: you had those already.
#
# ## Step 1: work in base 2
#
# The hardware has no $e^x$. It has $2^x$, so `tl.exp(x)` is really $2^{\,x \log_2 e}$: a hidden multiplication for every score, just
# after your own by $1/\sqrt d$. One constant can do both jobs. With $c = \log_2 e / \sqrt d$,
#
# $$e^{\,q \cdot k/\sqrt d} = 2^{\,c\, q \cdot k} .$$
#
# In notebook 2 we called $m$ a unit. Now we change the unit of the scores themselves: keep $S = c\,QK^\top$, its maximum $m$, and
# $l = \sum_j 2^{\,S_j - m}$. The weights are the very same numbers, and so are $l$ and $\mathrm{acc}$. Only $m$ is different.
#
# **Predict:** below, are the two sums equal? Is $m + \log l$ still the [[logsumexp]]?

# %%
scores = torch.tensor([1.0, 3.0, 2.0])
for name, s, power in (("base e", scores, torch.exp), ("base 2", scores * 1.442695, torch.exp2)):
    m = s.max()
    l = power(s - m).sum()
    print(f"{name}: m = {m:.3f}, l = {l:.3f}, m + log(l) = {m + l.log():.3f}")
print(f"logsumexp = {scores.logsumexp(0):.3f}")

# %% [markdown]
# So there is one conversion to make, after the loop, where it costs nothing.
#
# ### Exercise: `base2_attention`
#
# Paste the body of your `attention_kernel` from notebook 5, and change its base. The set-up cell defines `LOG2_E`, and `LN_2`, which is $\ln 2$.
#
# **Contract.** The tuning rules hold. The tile of weights is made by `tl.exp2`, and a tile of scores is multiplied at most once.
# `lse` is still a natural logarithm.


# %% answer="base2_attention"
@triton.jit
def base2_kernel(
    q_ptr, k_ptr, v_ptr, o_ptr, lse_ptr, q_strides, k_strides, v_strides, o_strides, H, T, scale,
    d: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    head, batch = tl.program_id(1).to(tl.int64), tl.program_id(2).to(tl.int64)
    q_start = tl.program_id(0) * BLOCK_Q
    rows = q_start + tl.arange(0, BLOCK_Q)
    lse_pointers = lse_ptr + (batch * H + head) * T + rows
    ### BEGIN SOLUTION
    inside = rows[:, None] < T
    q = tl.load(row_pointers(q_ptr, q_strides, batch, head, rows, d), mask=inside, other=0.0)
    m = tl.full([BLOCK_Q], float("-inf"), tl.float32)
    l = tl.zeros([BLOCK_Q], tl.float32)
    acc = tl.zeros([BLOCK_Q, d], tl.float32)
    k_stop = tl.minimum(q_start + BLOCK_Q, T) if CAUSAL else T
    for k_start in range(0, k_stop, BLOCK_K):
        keys = k_start + tl.arange(0, BLOCK_K)
        exists = keys[:, None] < T
        k = tl.load(row_pointers(k_ptr, k_strides, batch, head, keys, d), mask=exists, other=0.0)
        v = tl.load(row_pointers(v_ptr, v_strides, batch, head, keys, d), mask=exists, other=0.0)
        s = tl.dot(q, tl.trans(k), input_precision="ieee") * (scale * LOG2_E)
        allowed = keys[None, :] < T
        if CAUSAL:
            allowed = allowed & (keys[None, :] <= rows[:, None])
        s = tl.where(allowed, s, float("-inf"))
        m_new = tl.maximum(m, tl.max(s, axis=1))
        alpha = tl.exp2(m - m_new)
        p = tl.exp2(s - m_new[:, None])
        l = alpha * l + tl.sum(p, axis=1)
        acc = alpha[:, None] * acc + tl.dot(p.to(v.dtype), v, input_precision="ieee")
        m = m_new
    tl.store(row_pointers(o_ptr, o_strides, batch, head, rows, d), acc / l[:, None], mask=inside)
    tl.store(lse_pointers, m * LN_2 + tl.log(l), mask=rows < T)
    ### END SOLUTION


def base2_attention(q, k, v, causal=False, **tuning):
    return launch(base2_kernel, q, k, v, causal, tuning)


# %% example=true
torch.manual_seed(0)
q, k, v = torch.randn(3, 1, 1, 40, 16)
o, lse = base2_attention(q, k, v, causal=True)
print("PyTorch:", plain_attention(q, k, v, causal=True)[0][0, 0, -1, :4])
o[0, 0, -1, :4], lse[0, 0, :3]

# %% test="base2_values" points=1.5
checks.inner_loop.base2_values(base2_attention, [(1, 1, 70, 32)])
### BEGIN HIDDEN TESTS
checks.inner_loop.base2_values(base2_attention, [(2, 1, 1, 64), (1, 2, 75, 128)], seed=1201)
### END HIDDEN TESTS

# %% test="base2_lse" points=1
checks.inner_loop.base2_lse(base2_attention, [(1, 1, 128, 32)])
### BEGIN HIDDEN TESTS
checks.inner_loop.base2_lse(base2_attention, [(1, 1, 128, 128)], seed=1202)
### END HIDDEN TESTS

# %% test="base2_counts" points=1.5
checks.inner_loop.base2_counts(base2_attention, T=384)
### BEGIN HIDDEN TESTS
checks.inner_loop.base2_counts(base2_attention, T=128)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Four lines change: the scores, the two exponentials, and `lse`. Which of them hold $m$?
# 2. `s * scale * LOG2_E` multiplies the tile twice. Brackets can make it once.
# 3. The true sum is $l \cdot 2^m$. Take its natural logarithm.

# %% [markdown]
# **Predict:** you removed one multiplication for each score. Will the count fall by exactly one?

# %%
from flashcourse.lesson import earlier

versions = {"notebook 5": earlier.answer("triton_attention"), "base 2": base2_attention}
plots.tuning.side_by_side({name: workbench.tally.of(f) for name, f in versions.items()})
print(workbench.timing.beside_flash(versions))

# %% [markdown]
# It may fall by more. `tl.exp` also takes care over results that are too small for a normal float32, with a comparison and two further
# multiplications, and `tl.exp2` lets them become 0. A weight of $10^{-38}$ beside one of 1 is no loss.
#
# ## Step 2: do not mask what needs no mask
#
# Look at the triangles above. Every tile is masked, yet in all but the diagonal ones the mask is true everywhere. For each score the
# loop compares two positions and selects, and for nothing.
#
# An `if` in the loop would keep the compiler from fetching ahead. So write two loops. The first takes the tiles in which every key exists, and
# every row may see every key. It has no masks at all, not even on its loads. The second takes the rest.
#
# **Predict:** $T = 300$, with tiles of 128 queries by 64 keys. For the rows from 128, where must the first loop stop with `causal`, and without?

# %%
T, BLOCK_Q, BLOCK_K, q_start = 300, 128, 64, 128
rows = torch.arange(q_start, q_start + BLOCK_Q)[:, None]
for causal in (True, False):
    print(f"causal={causal}:")
    for k_start in range(0, T, BLOCK_K):
        keys = torch.arange(k_start, k_start + BLOCK_K)[None, :]
        allowed = (keys < T) & ((keys <= rows) | (not causal))
        kind = "clear" if allowed.all() else "masked" if allowed.any() else "skipped"
        print(f"  keys from {k_start:3}: {kind}")

# %% [markdown]
# ### Exercise: `two_loop_attention`
#
# You write the loop once, in `walk_keys`, and call it twice. `MASKED` is a `tl.constexpr`, so the compiler makes two different loops of it.
# The rest of your kernel goes in `attend_rows`, which is told its rows, and does not ask for its program's id. Steps 3 to 5 reuse both.
#
# **Contract.** The tuning rules hold. A tile has a mask, on its scores or on its loads of `k` and `v`, only if it holds the last key, or if `causal` is set and
# it touches the diagonal. `BLOCK_Q` and `BLOCK_K` may differ, either way round.


# %% answer="two_loop_attention"
@triton.jit
def walk_keys(
    m, l, acc, q, rows, k_first, k_stop, k_ptr, v_ptr, k_strides, v_strides, batch, head, T, scale,
    d: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_K: tl.constexpr, MASKED: tl.constexpr,
):  # fmt: skip
    """Take in the blocks of keys that start in range(k_first, k_stop). Returns m, l and acc."""
    ### BEGIN SOLUTION
    for k_start in range(k_first, k_stop, BLOCK_K):
        keys = k_start + tl.arange(0, BLOCK_K)
        k_pointers = row_pointers(k_ptr, k_strides, batch, head, keys, d)
        v_pointers = row_pointers(v_ptr, v_strides, batch, head, keys, d)
        if MASKED:
            k = tl.load(k_pointers, mask=keys[:, None] < T, other=0.0)
            v = tl.load(v_pointers, mask=keys[:, None] < T, other=0.0)
        else:
            k, v = tl.load(k_pointers), tl.load(v_pointers)
        s = tl.dot(q, tl.trans(k), input_precision="ieee") * (scale * LOG2_E)
        if MASKED:
            allowed = keys[None, :] <= rows[:, None] if CAUSAL else keys[None, :] < T
            s = tl.where(allowed, s, float("-inf"))
        m_new = tl.maximum(m, tl.max(s, axis=1))
        alpha = tl.exp2(m - m_new)
        p = tl.exp2(s - m_new[:, None])
        l = alpha * l + tl.sum(p, axis=1)
        acc = alpha[:, None] * acc + tl.dot(p.to(v.dtype), v, input_precision="ieee")
        m = m_new
    return m, l, acc
    ### END SOLUTION


@triton.jit
def attend_rows(
    q_start, batch, head,
    q_ptr, k_ptr, v_ptr, o_ptr, lse_ptr, q_strides, k_strides, v_strides, o_strides, H, T, scale,
    d: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Compute and store BLOCK_Q rows of o and lse, from q_start."""
    batch, head = batch.to(tl.int64), head.to(tl.int64)
    rows = q_start + tl.arange(0, BLOCK_Q)
    lse_pointers = lse_ptr + (batch * H + head) * T + rows
    ### BEGIN SOLUTION
    inside = rows[:, None] < T
    q = tl.load(row_pointers(q_ptr, q_strides, batch, head, rows, d), mask=inside, other=0.0)
    m = tl.full([BLOCK_Q], float("-inf"), tl.float32)
    l = tl.zeros([BLOCK_Q], tl.float32)
    acc = tl.zeros([BLOCK_Q, d], tl.float32)
    clear_stop = (q_start if CAUSAL else T) // BLOCK_K * BLOCK_K
    k_stop = tl.minimum(q_start + BLOCK_Q, T) if CAUSAL else T
    m, l, acc = walk_keys(
        m, l, acc, q, rows, 0, clear_stop, k_ptr, v_ptr, k_strides, v_strides, batch, head, T, scale,
        d, CAUSAL, BLOCK_K, MASKED=False,
    )  # fmt: skip
    m, l, acc = walk_keys(
        m, l, acc, q, rows, clear_stop, k_stop, k_ptr, v_ptr, k_strides, v_strides, batch, head, T, scale,
        d, CAUSAL, BLOCK_K, MASKED=True,
    )  # fmt: skip
    tl.store(row_pointers(o_ptr, o_strides, batch, head, rows, d), acc / l[:, None], mask=inside)
    tl.store(lse_pointers, m * LN_2 + tl.log(l), mask=rows < T)
    ### END SOLUTION


@triton.jit
def two_loop_kernel(
    q_ptr, k_ptr, v_ptr, o_ptr, lse_ptr, q_strides, k_strides, v_strides, o_strides, H, T, scale,
    d: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    attend_rows(
        tl.program_id(0) * BLOCK_Q, tl.program_id(2), tl.program_id(1),
        q_ptr, k_ptr, v_ptr, o_ptr, lse_ptr, q_strides, k_strides, v_strides, o_strides, H, T, scale,
        d, CAUSAL, BLOCK_Q, BLOCK_K,
    )  # fmt: skip


def two_loop_attention(q, k, v, causal=False, **tuning):
    return launch(two_loop_kernel, q, k, v, causal, tuning)


# %% example=true
torch.manual_seed(0)
q, k, v = torch.randn(3, 1, 1, 40, 16)
o, lse = two_loop_attention(q, k, v, causal=True)
print("PyTorch:", plain_attention(q, k, v, causal=True)[0][0, 0, -1, :4])
o[0, 0, -1, :4], lse[0, 0, :3]

# %% test="two_loop_values" points=1
checks.inner_loop.two_loop_values(two_loop_attention, [(1, 1, 128, 32)])
### BEGIN HIDDEN TESTS
checks.inner_loop.two_loop_values(two_loop_attention, [(1, 1, 128, 128)], seed=1203)
### END HIDDEN TESTS

# %% test="two_loop_tail" points=1
checks.inner_loop.two_loop_tail(two_loop_attention, [(1, 1, 1, 16), (1, 1, 191, 32)])
### BEGIN HIDDEN TESTS
checks.inner_loop.two_loop_tail(two_loop_attention, [(1, 2, 63, 64), (2, 1, 65, 16)], seed=1204)
### END HIDDEN TESTS

# %% test="two_loop_diagonal" points=1
checks.inner_loop.two_loop_diagonal(two_loop_attention, [(1, 1, 1, 16), (1, 1, 191, 32)])
### BEGIN HIDDEN TESTS
checks.inner_loop.two_loop_diagonal(two_loop_attention, [(1, 2, 97, 64), (2, 1, 65, 16)], seed=1205)
### END HIDDEN TESTS

# %% test="two_loop_counts" points=2
checks.inner_loop.two_loop_counts(two_loop_attention, T=300)
### BEGIN HIDDEN TESTS
checks.inner_loop.two_loop_counts(two_loop_attention, T=256)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Move your loop into `walk_keys` as it is, call it once with `MASKED=True`, and see that the results are still those of `base2_attention`. Only then split it.
# 2. In `walk_keys`, put each use of a mask under `if MASKED:`. The loads need an `else`, with neither `mask` nor `other`.
# 3. Both calls meet at one position. Every key before it must exist, and with `causal` the block's *first* row must see them all.
# 4. The first loop takes whole blocks, so that position must be a multiple of `BLOCK_K`. Round down: `x // BLOCK_K * BLOCK_K`.

# %%
versions = {"base 2": base2_attention, "two loops": two_loop_attention}
plots.tuning.side_by_side({name: workbench.tally.of(f) for name, f in versions.items()})
print(workbench.timing.beside_flash(versions))

# %% [markdown]
# The comparisons have all but gone. The masked tiles grow with $T$ and the clear ones with $T^2$, so the longer the sequence, the less the second loop matters.
#
# ## Step 3: fit the card
#
# A program's turn has two phases that use different units: products, then softmax. Its warps wait for one another between turns, so they tend to be in
# the same phase. Put a *second* program on the SM, and one can multiply while the other exponentiates or waits for memory.
#
# CUDA calls a program a *thread block*, and in this step **block** means that, not a block of keys. How many an SM holds at once is its [[occupancy]]. A block keeps all that it was given until it ends, so the SM admits blocks
# until the first of four things runs out:
#
# | Each block takes | Out of |
# |---|---|
# | Its [[register|registers]], for each of its threads: 32 to a warp. A thread's are handed out in eights | `sm.registers` |
# | Its [[shared memory]], and `sm.reserved_bytes` more for the driver | `sm.shared_bytes` |
# | Its warps | `sm.warps` |
# | One place | `sm.blocks` |
#
# Here are the limits of one SM of the RTX 4080.

# %%
print(gpus.sm("sm_89"))

# %% [markdown]
# **Predict:** a block has 4 warps, 168 registers a thread and 32 KiB of shared memory. How many fit on that SM? What if it needs one more register?

# %% [markdown]
# <details><summary>Compare with your guess</summary>
#
# Three. With one more register only two fit, since 169 is rounded up to 176.
#
# </details>
#
# ### Exercise: `resident_blocks`
#
# **Contract.** Return how many blocks one SM holds, or 0 if not even one fits. `registers` is for each thread, from 1 to 255. `shared_bytes` is a positive multiple of 1024.
# `warps` is 4, 8 or 16. `sm` is like the one above.


# %% answer="resident_blocks"
def resident_blocks(registers, shared_bytes, warps, sm):
    ### BEGIN SOLUTION
    block_registers = triton.cdiv(registers, 8) * 8 * 32 * warps
    by_shared = sm.shared_bytes // (shared_bytes + sm.reserved_bytes)
    return min(sm.registers // block_registers, by_shared, sm.warps // warps, sm.blocks)
    ### END SOLUTION


# %% example=true
resident_blocks(registers=168, shared_bytes=32 * 1024, warps=4, sm=gpus.sm("sm_89"))

# %% test="blocks_by_registers" points=1
checks.occupancy.by_registers(resident_blocks, [(168, 8, 4, "sm_89"), (169, 8, 4, "sm_89")])
### BEGIN HIDDEN TESTS
checks.occupancy.by_registers(
    resident_blocks, [(255, 2, 4, "sm_80"), (81, 1, 8, "sm_86"), (129, 4, 16, "sm_90")]
)
### END HIDDEN TESTS

# %% test="blocks_by_the_rest" points=1
checks.occupancy.by_the_rest(resident_blocks, [(32, 49, 4, "sm_89"), (32, 50, 4, "sm_89")])
### BEGIN HIDDEN TESTS
checks.occupancy.by_the_rest(
    resident_blocks,
    [(24, 57, 4, "sm_90"), (16, 41, 8, "sm_80"), (9, 1, 16, "sm_86"), (8, 2, 4, "sm_90")],
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Each row of the table gives a limit of its own: what the SM has, over what one block takes, rounded down. Which of the four counts?
# 2. Round the registers *up* before you multiply by the threads. `triton.cdiv` divides and rounds up.

# %% [markdown]
# Three blocks, and with one more register only two. Such cliffs are why tuning is done by trial. Each knob gains something and costs something:
#
# | More | Gains | Costs |
# |---|---|---|
# | Rows, `BLOCK_Q` | Each key that is loaded serves more queries: a higher [[arithmetic intensity]] | Registers, for $S$ and $\mathrm{acc}$; shared memory, for $Q$ |
# | Keys, `BLOCK_K` | Fewer turns, so $\mathrm{acc}$ is rescaled less often | Registers, for $S$; shared memory, for $K$ and $V$ |
# | `num_warps` | Each thread holds less of the tile | Each repeats the loop's overhead, so the block takes more registers in all |
# | `num_stages` | Loads start earlier, as **asynchronous copies** that nobody waits for | Another buffer for $K$ and $V$ |
#
# A thread that needs more than 255 registers **spills** to memory. A few spills before the loop cost nothing; in the loop they are paid on every turn.
#
# The next cell is your test bench: change `d` and the list. Each line takes a few seconds to compile.
#
# **Predict:** the second line below has 8 warps, and so needs only about 170 registers a thread. Does that leave room for a second block?

# %%
d = 64
q = torch.empty(1, 2, 1024, d, dtype=torch.float16)
builds = {}
for rows, keys, warps, stages in [(64, 64, 4, 1), (128, 64, 8, 3), (128, 128, 4, 2)]:
    tuning = {"BLOCK_Q": rows, "BLOCK_K": keys, "num_warps": warps, "num_stages": stages}
    (built,) = workbench.compiler.build("sm_89", two_loop_attention, q, q, q, True, **tuning)
    builds[f"{rows}×{keys}, {warps} warps, {stages} stages"] = built
print(workbench.compiler.loop_table(builds))
needs = [(built.registers, built.shared_bytes, built.warps) for built in builds.values()]
print("By your formula:", [resident_blocks(*each, gpus.sm("sm_89")) for each in needs])

# %% [markdown]
# All three fail, each in its own way: no copies ahead, no second block, and spills in the loop.
#
# ### Exercise: `fitted_attention`
#
# Choose a tuning for each width, and pass it to `two_loop_attention`. Several will do.
#
# **Contract.** The tuning rules hold. In float16 and with `causal`, on the RTX 4080 (`sm_89`), at $d = 64$ and at $d = 128$:
#
# 1. An SM holds at least two blocks.
# 2. The loop with no masks has asynchronous copies, and no spills.
# 3. A tile has at least 32 keys. It has at least 128 rows at $d = 64$, and at least 64 at $d = 128$.
#
# For other widths, and for float32, it need only be right.


# %% answer="fitted_attention"
def fitted_tuning(q):
    """The keyword arguments for two_loop_attention: BLOCK_Q, BLOCK_K, num_warps and num_stages."""
    if q.dtype == torch.float32:
        return {}
    ### BEGIN SOLUTION
    if q.shape[-1] == 128:
        return {"BLOCK_Q": 64, "BLOCK_K": 32, "num_warps": 4, "num_stages": 2}
    return {"BLOCK_Q": 128, "BLOCK_K": 64, "num_warps": 4, "num_stages": 2}
    ### END SOLUTION


def fitted_attention(q, k, v, causal=False):
    return two_loop_attention(q, k, v, causal, **fitted_tuning(q))


# %% example=true
torch.manual_seed(0)
q, k, v = torch.randn(3, 1, 1, 40, 64).half()
print(fitted_tuning(q))
o, lse = fitted_attention(q, k, v, causal=True)
print("PyTorch:", plain_attention(q, k, v, causal=True)[0][0, 0, -1, :4])
o[0, 0, -1, :4], lse[0, 0, :3]

# %% test="fitted_values" points=1
checks.occupancy.fitted_values(fitted_attention, [(1, 1, 20, 32), (1, 1, 200, 64)])
### BEGIN HIDDEN TESTS
checks.occupancy.fitted_values(fitted_attention, [(1, 1, 9, 64), (1, 1, 150, 128)], seed=1206)
### END HIDDEN TESTS

# %% test="fitted_narrow" points=1
checks.occupancy.fitted(fitted_attention, d=64)
### BEGIN HIDDEN TESTS
checks.occupancy.fitted(fitted_attention, d=64, T=384)
### END HIDDEN TESTS

# %% test="fitted_wide" points=1
checks.occupancy.fitted(fitted_attention, d=128)
### BEGIN HIDDEN TESTS
checks.occupancy.fitted(fitted_attention, d=128, T=384)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Use your formula backwards. For two blocks, how many registers may a thread have with 4 warps, and with 8? How much shared memory may a block have?
# 2. Shared memory holds a block of $Q$, and about one block each of $K$ and $V$ for every stage after the first. At $d = 128$ all are twice as large.
# 3. Start from the smallest tile that is allowed, and read the last column of the table: it names what a further block would lack.

# %%
versions = {"two loops": two_loop_attention, "fitted": fitted_attention}
tallies = {name: workbench.tally.of(f) for name, f in versions.items()}
print(workbench.tally.table(tallies))
print(workbench.timing.beside_flash(versions))
plots.costs.roofline(
    gpus.gpu("RTX 4080"),
    {name: tally.intensity for name, tally in tallies.items()},
    finding="Taller tiles fetch less for each product",
    basis=f"Measured intensities (traced: {tallies['fitted'].setting}), under a roof modelled from the vendor's peak rates.",
)

# %% [markdown]
# The roofline counts the bytes that are *asked* for; as in notebook 5, the [[L2 cache]] moves the true points to the right.
#
# The loop is longer, but a turn now does more scores. More blocks were not the aim: two are enough to overlap, and the room beyond that went into taller tiles.
# The counters ruled out the bad choices, and only a clock can rank the rest. On a
# GPU, `triton.autotune` times a list of them on first use, and keeps the best.
#
# ## Step 4: start the longest programs first
#
# With the [[causal mask]] the programs are unequal: the last block of rows walks through every key, and the first through one block. A GPU tends to start programs
# in the order of their ids, **with axis 0 of the grid changing fastest**, and gives the next to whichever SM is free. Nothing promises that order, so use it for speed, never for correctness.
#
# **Predict:** two SMs get programs of 1, 2, 3 and 4 tiles, in that order. When does the last one end? And in the opposite order?

# %%
for work in ([1, 2, 3, 4], [4, 3, 2, 1]):
    print(work, "ends at", max(turn.stop for turn in workbench.tiles.schedule(work, sms=2)))

# %% [markdown]
# It is how you pack a suitcase: large things first, and small ones into the gaps.
#
# ### Exercise: `longest_first_attention`
#
# Two small changes: which rows a program takes, and the order of the grid's axes. `tl.num_programs(axis)` is the grid's size along an axis.
#
# **Contract.** The tuning rules hold. With `causal`, no program starts before one that has more tiles, whatever head and batch entry each belongs to.


# %% answer="longest_first_attention"
def longest_first_grid(B, H, blocks):
    """The grid, for B batch entries of H heads, each with this many blocks of queries."""
    ### BEGIN SOLUTION
    return (H, B, blocks)
    ### END SOLUTION


@triton.jit
def longest_first_kernel(
    q_ptr, k_ptr, v_ptr, o_ptr, lse_ptr, q_strides, k_strides, v_strides, o_strides, H, T, scale,
    d: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    # Set q_start, batch and head from this program's place in your grid.
    ### BEGIN SOLUTION
    head, batch = tl.program_id(0), tl.program_id(1)
    q_start = (tl.num_programs(2) - 1 - tl.program_id(2)) * BLOCK_Q
    ### END SOLUTION
    attend_rows(
        q_start, batch, head,
        q_ptr, k_ptr, v_ptr, o_ptr, lse_ptr, q_strides, k_strides, v_strides, o_strides, H, T, scale,
        d, CAUSAL, BLOCK_Q, BLOCK_K,
    )  # fmt: skip


def longest_first_attention(q, k, v, causal=False, **tuning):
    return launch(longest_first_kernel, q, k, v, causal, tuning, longest_first_grid)


# %% example=true
torch.manual_seed(0)
q, k, v = torch.randn(3, 1, 1, 40, 16)
o, lse = longest_first_attention(q, k, v, causal=True)
print("PyTorch:", plain_attention(q, k, v, causal=True)[0][0, 0, -1, :4])
o[0, 0, -1, :4], lse[0, 0, :3]

# %% test="longest_values" points=1
checks.occupancy.longest_values(longest_first_attention, [(1, 1, 20, 32), (2, 3, 70, 16)])
### BEGIN HIDDEN TESTS
checks.occupancy.longest_values(longest_first_attention, [(3, 2, 33, 16)], seed=1207)
### END HIDDEN TESTS

# %% test="longest_of_a_head" points=1
checks.occupancy.longest_of_a_head(longest_first_attention, T=384)
### BEGIN HIDDEN TESTS
checks.occupancy.longest_of_a_head(longest_first_attention, T=270)
### END HIDDEN TESTS

# %% test="longest_of_all" points=1
checks.occupancy.longest_of_all(longest_first_attention, B=2, H=2)
### BEGIN HIDDEN TESTS
checks.occupancy.longest_of_all(longest_first_attention, B=3, H=3)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. With 8 blocks of rows, which should the first program take, and which the last? Write that as a formula of the id.
# 2. Reversing the blocks is not enough. If they stay on axis 0, all of head 0 starts before the longest program of head 1.
# 3. The last axis changes most slowly. What belongs there? The kernel must read each id from the axis on which the grid put it.

# %%
import functools

tuning = fitted_tuning(torch.empty(1, 1, 1, 64, dtype=torch.float16))
versions = {
    "in order": fitted_attention,
    "longest first": functools.partial(longest_first_attention, **tuning),
}
plots.tuning.schedules({name: workbench.tally.of(f) for name, f in versions.items()})
print(workbench.timing.beside_flash(versions))

# %% [markdown]
# The work is the same, and the grey has shrunk. This gains most when there are few programs for each SM, as here.
#
# It has a price that the picture does not show. Programs that run together now belong to different heads, so they no longer share their keys in the [[L2 cache]].
# With many long heads, it can be better to order a few heads at a time. A clock decides.
#
# ## Step 5: let the hardware do the addresses
#
# Each turn, every thread still works out addresses for its pieces of $K$ and $V$, and starts its own small copies. From the H100 (`sm_90`) on, an SM has a
# copying unit, the Tensor Memory Accelerator, that does this for a whole block. You tell it a tensor's shape and strides once, in a [[tensor descriptor]]. The
# kernel then asks for a block by its corner.
#
# **Predict:** the block below is 4 rows from row 4 on, of a matrix with 6 rows. What comes back?


# %%
@triton.jit
def peek_kernel(x_described, out_ptr):
    block = x_described.load([1, 4, 0])  # x[1:2, 4:8, 0:4]
    offsets = tl.arange(0, 4)[:, None] * 4 + tl.arange(0, 4)[None, :]
    tl.store(out_ptr + offsets, block.reshape(4, 4))


x, out = torch.arange(48.0).reshape(2, 6, 4), torch.empty(4, 4)
peek_kernel[(1,)](TensorDescriptor.from_tensor(x, block_shape=[1, 4, 4]), out)
print(out)

# %% [markdown]
# Rows outside come back as zeros, so the loads need no mask. Their *scores* still do, as in notebook 5. The block has as many axes as the tensor, hence the
# `reshape`, and the corner is given in 32-bit integers. In return, rows must be contiguous and start on multiples of 16 bytes. Before `sm_90`, Triton turns
# descriptors back into pointers.
#
# ### Exercise: `described_attention`
#
# Copy your two functions from step 2, and change where $K$ and $V$ come from. The launcher is written, and so is the order of step 4.
#
# **Contract.** The tuning rules and step 2's contract hold, but compiling is tried for the H100. Every block of `k` and of `v` is loaded through its descriptor.


# %% answer="described_attention"
@triton.jit
def walk_described(
    m, l, acc, q, rows, k_first, k_stop, k_described, v_described, batch, head, T, scale,
    d: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_K: tl.constexpr, MASKED: tl.constexpr,
):  # fmt: skip
    """As walk_keys. A descriptor gives blocks of shape (1, 1, BLOCK_K, d)."""
    ### BEGIN SOLUTION
    for k_start in range(k_first, k_stop, BLOCK_K):
        k = k_described.load([batch, head, k_start, 0]).reshape(BLOCK_K, d)
        v = v_described.load([batch, head, k_start, 0]).reshape(BLOCK_K, d)
        s = tl.dot(q, tl.trans(k), input_precision="ieee") * (scale * LOG2_E)
        if MASKED:
            keys = k_start + tl.arange(0, BLOCK_K)[None, :]
            s = tl.where(keys <= rows[:, None] if CAUSAL else keys < T, s, float("-inf"))
        m_new = tl.maximum(m, tl.max(s, axis=1))
        alpha = tl.exp2(m - m_new)
        p = tl.exp2(s - m_new[:, None])
        l = alpha * l + tl.sum(p, axis=1)
        acc = alpha[:, None] * acc + tl.dot(p.to(v.dtype), v, input_precision="ieee")
        m = m_new
    return m, l, acc
    ### END SOLUTION


@triton.jit
def described_kernel(
    q_ptr, k_described, v_described, o_ptr, lse_ptr, strides, H, T, scale,
    d: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    head, batch = tl.program_id(0), tl.program_id(1)  # in 32 bits, for the descriptors
    q_start = (tl.cdiv(T, BLOCK_Q) - 1 - tl.program_id(2)) * BLOCK_Q
    rows = q_start + tl.arange(0, BLOCK_Q)
    q_pointers = row_pointers(q_ptr, strides, batch.to(tl.int64), head.to(tl.int64), rows, d)
    o_pointers = row_pointers(o_ptr, strides, batch.to(tl.int64), head.to(tl.int64), rows, d)
    lse_pointers = lse_ptr + (batch.to(tl.int64) * H + head) * T + rows
    ### BEGIN SOLUTION
    q = tl.load(q_pointers, mask=rows[:, None] < T, other=0.0)
    m = tl.full([BLOCK_Q], float("-inf"), tl.float32)
    l = tl.zeros([BLOCK_Q], tl.float32)
    acc = tl.zeros([BLOCK_Q, d], tl.float32)
    clear_stop = (q_start if CAUSAL else T) // BLOCK_K * BLOCK_K
    k_stop = tl.minimum(q_start + BLOCK_Q, T) if CAUSAL else T
    m, l, acc = walk_described(
        m, l, acc, q, rows, 0, clear_stop, k_described, v_described, batch, head, T, scale,
        d, CAUSAL, BLOCK_K, MASKED=False,
    )  # fmt: skip
    m, l, acc = walk_described(
        m, l, acc, q, rows, clear_stop, k_stop, k_described, v_described, batch, head, T, scale,
        d, CAUSAL, BLOCK_K, MASKED=True,
    )  # fmt: skip
    tl.store(o_pointers, acc / l[:, None], mask=rows[:, None] < T)
    tl.store(lse_pointers, m * LN_2 + tl.log(l), mask=rows < T)
    ### END SOLUTION


def described_attention(q, k, v, causal=False, **tuning):
    (B, H, T, d), tuning = q.shape, with_defaults(q, tuning)
    o, lse = torch.empty_like(q), q.new_empty((B, H, T), dtype=torch.float32)
    k, v = (TensorDescriptor.from_tensor(x, [1, 1, tuning["BLOCK_K"], d]) for x in (k, v))
    described_kernel[H, B, triton.cdiv(T, tuning["BLOCK_Q"])](
        q, k, v, o, lse, q.stride(), H, T, d**-0.5, d=d, CAUSAL=causal, **tuning
    )
    return o, lse


# %% example=true
torch.manual_seed(0)
q, k, v = torch.randn(3, 1, 1, 40, 16)
o, lse = described_attention(q, k, v, causal=True)
print("PyTorch:", plain_attention(q, k, v, causal=True)[0][0, 0, -1, :4])
o[0, 0, -1, :4], lse[0, 0, :3]

# %% test="described_values" points=1
checks.inner_loop.described_values(described_attention, [(1, 1, 128, 32)])
### BEGIN HIDDEN TESTS
checks.inner_loop.described_values(described_attention, [(1, 1, 5, 128), (3, 2, 70, 16)], seed=1208)
### END HIDDEN TESTS

# %% test="described_tail" points=1
checks.inner_loop.described_tail(described_attention, [(1, 1, 1, 16), (1, 2, 70, 32)])
### BEGIN HIDDEN TESTS
checks.inner_loop.described_tail(described_attention, [(2, 1, 33, 64)], seed=1209)
### END HIDDEN TESTS

# %% test="described_counts" points=1
checks.inner_loop.described_counts(described_attention, T=300)
### BEGIN HIDDEN TESTS
checks.inner_loop.described_counts(described_attention, T=256)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. The corner of a block of keys has four numbers, one for each axis of `k`. Which of them moves with the loop?
# 2. `tl.dot` wants two axes: reshape the block to `(BLOCK_K, d)`. Both loops now load alike, and `MASKED` guards only the scores.

# %% [markdown]
# **Predict:** which colour shrinks this time?

# %%
versions = {"pointers": longest_first_attention, "descriptors": described_attention}
tallies = {name: workbench.tally.of(f, "sm_90") for name, f in versions.items()}
plots.tuning.side_by_side(tallies)
print(workbench.tally.table(tallies))
print(workbench.timing.beside_flash(versions))

# %% [markdown]
# The threads' addresses have nearly left the loop, and so have their copies. The total moves less, since talking to the copying unit takes instructions too;
# but the table shows registers set free. The tensor cores' slice is thin here, because one instruction of the H100 does far more.
#
# ## All the steps
#
# Here they are together, compiled for the H100 so that the last can join in. Orange marks a counter that the step moved.

# %%
import functools

from flashcourse.lesson import earlier

tuning = fitted_tuning(torch.empty(1, 1, 1, 64, dtype=torch.float16))
versions = {
    "notebook 5": earlier.answer("triton_attention"),
    "1. base 2": base2_attention,
    "2. two loops": two_loop_attention,
    "3. fitted": fitted_attention,
    "4. longest first": functools.partial(longest_first_attention, **tuning),
    "5. descriptors": functools.partial(described_attention, **tuning),
}
plots.tuning.steps({name: workbench.tally.of(f, "sm_90") for name, f in versions.items()})
print(workbench.timing.beside_flash(versions))

# %% [markdown]
# No counter tells the whole story, and a step can worsen one. A second loop takes registers, so step 2 may cost a block. Step 3's taller tiles cover more of the
# diagonal, so more are masked, and its fewer, longer programs leave more SMs idle. Step 4 wins that back without changing the loop.
#
# What is left in the loop is mostly the softmax itself. Notebook 11 shows how FlashAttention-3 and -4 hide that behind the products.
#
# ## Check yourself

# %% [markdown] quiz=true
# **1. You set num_stages to 1. The loop gets shorter, and one more block fits on an SM. Is the kernel faster?**
#
# - [ ] Yes: both counters improved :: They did, but the asynchronous copies are gone, and neither counter shows the waiting that replaces them.
# - [ ] No: fewer stages are always slower :: The extra block may hide the wait. It usually does not hide all of it.
# - [x] The counters cannot say :: One cost was traded for another. Only a clock weighs them.

# %% [markdown] quiz=true within=0
# **2. Causal, T = 4096, tiles of 128 queries by 64 keys. How many of a head's 1056 tiles need a mask?**
#
# - [ ] 32 :: That is one for each block of rows. But the diagonal crosses 128 keys there, which is two tiles.
# - [x] 64 :: Two for each of 32 blocks of rows: 6% of the tiles.
# - [ ] 528 :: Half of the square is masked, but those tiles are skipped, and are not among the 1056.

# %% [markdown] quiz=true within=0
# **3. An SM has 65,536 registers. A block of 8 warps uses 136 a thread. To fit a second block, how many may it use?**
#
# - [ ] 135 :: That is rounded up to 136 again.
# - [x] 128 :: Two blocks are 512 threads, and 512 × 128 is exactly 65,536.
# - [ ] 68 :: One block takes only a little over half of the registers now, so there is no need to halve it.

# %% [markdown]
# ## Summary
#
# - Most instructions of an attention loop are not products. Base 2, a loop with no masks, and descriptors each remove one kind.
# - Blocks share an SM until registers or shared memory run out. Tiles, warps and stages trade those against traffic and waiting.
# - Start long programs first, and the short ones fill the gaps.
# - Count against what the problem needs. Counts explain and rule out; a clock decides.
#
# **Next:** the kernel is lean, but it serves only equal heads and equal lengths. [Notebook 13](13_kernels_in_production.ipynb) makes it fit for a real model.
