# %% [markdown]
# # 12. Making it fast
#
# Your kernel from notebook 5 never writes a $T \times T$ matrix to memory, so you might hope that it keeps the [[tensor core|tensor cores]] busy. But in its
# compiled loop, only about one instruction in ten is a tensor-core instruction. What do the other nine do?
#
# First you will read the compiled code. Then you will improve the kernel in five steps, and check the effect of each. No step changes the mathematics.
#
# **By the end you can**
#
# - read a kernel's inner loop as [[IR]], [[PTX]] and [[SASS]], and remove work from it;
# - explain [[coalescing]], [[bank conflict|bank conflicts]] and [[swizzle|swizzling]];
# - work out how many thread blocks fit on an [[SM]], and choose tiles, warps and stages for a GPU;
# - set up [[autotuning]], and test every configuration that it can choose.
#
# **Time:** about 3 hours. The compiled code takes 45 minutes, the five steps take 90, and autotuning and the rest take 45.
# **Needs:** your own solved and saved notebook 5, and Linux or WSL. You need no GPU. If you have one, each step is also timed.

# %% given="setup" seconds=180
import flashcourse
from flashcourse import checks, gpus, plots, workbench

flashcourse.begin()
workbench.start()

import functools

import numpy as np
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
# The address calculation and the launcher are those of notebook 5, but the launcher now takes the kernel as an argument. The dictionary `tuning`
# holds a [[configuration]]: the block sizes, the number of warps and the number of pipeline stages.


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
# On a long sequence, the kernel spends nearly all its time in the loop over keys, so we read only that loop. The
# compiler needs no GPU. `workbench.tally` compiles your kernel, and counts the loop's machine instructions by kind.
#
# **Predict:** for each score, the two matmuls take $4d = 256$ FLOP, and the softmax takes about five. Which needs more instructions?

# %%
from flashcourse.lesson import earlier

plain = workbench.tally.of(earlier.answer("triton_attention"))
print(plain.setting)
for kind, count in plain.build.loops[0].mix.items():
    print(f"{count:5} {kind}")

# %% [markdown]
# One tensor-core instruction does 4096 FLOP for a [[warp]], and an ordinary instruction does 32 or 64. So most instructions belong to the softmax, the masks
# and the addresses, which our FLOP counts have always ignored. These instructions take time too: an SM has four schedulers, and
# each starts at most one instruction per clock cycle.
#
# ## Read the compiled loop
#
# Triton translates your kernel from one form to the next, until it is machine code. Three of these forms are worth reading.
#
# | Form | What it is | One instruction works on |
# |---|---|---|
# | GPU [[IR]], or TTGIR | Triton's intermediate representation, after it has planned the use of shared memory | A whole block of values |
# | [[PTX]] | NVIDIA's assembly language for a virtual GPU, with unlimited registers | One thread's values |
# | [[SASS]] | The machine code that NVIDIA's assembler, `ptxas`, makes from the PTX | One thread's real registers |
#
# `workbench.compiler.code` gives all three, and ties each instruction to its line of your source. A whole listing has hundreds of lines, so we keep only the
# inner loop, and only four kinds of instruction. `brief()` prints them in order, and shortens the long ones.
#
# **Predict:** your loop loads $K$ and $V$ first, and then multiplies. Does the compiled loop keep that order?

# %%
from flashcourse.lesson import earlier

q = torch.empty(1, 2, 1024, 64, dtype=torch.float16)
(code,) = workbench.compiler.code("sm_89", earlier.answer("triton_attention"), q, q, q, True)
print(code.ir.inner_loop().of_kind("copy", "wait", "matrix", "exponential").brief())

# %% [markdown]
# It does not. Each `tl.load` has become an **asynchronous copy**, `async_copy_global_to_local`, from global memory (the GPU's main memory) to [[shared memory]].
# The threads start the copy and do not wait for it. The copies come after the last `tt.dot`, because they are for a *later* iteration. That iteration
# begins with `async_wait`, which waits until its blocks have arrived. This is [[software pipelining]], also called prefetching, and `num_stages` sets its depth.
#
# In the IR, one `tt.dot` is a whole matmul. In PTX and SASS, you see one thread's share of the work, which takes many instructions.
# So the next cell uses `summary()`. For each line of source, it shows one example of each instruction, and how many there are.
#
# **Predict:** a tile has 64 × 64 scores, and a program has 4 warps, or 128 threads. How many exponentials does one thread compute in an iteration?

# %%
from flashcourse.lesson import earlier

q = torch.empty(1, 2, 1024, 64, dtype=torch.float16)
(code,) = workbench.compiler.code("sm_89", earlier.answer("triton_attention"), q, q, q, True)
for listing in (code.ptx, code.sass):
    loop = listing.inner_loop()
    print(loop.of_kind("copy", "wait", "matrix", "exponential").summary(), end="\n\n")

# %% [markdown]
# Each thread computes 32 exponentials for its 32 scores, and two more for $\alpha$. The thread's scores lie in two rows of the tile, and each row has its own $\alpha$. Find each row of this table in your output.
#
# | Job | PTX | SASS | How many |
# |---|---|---|---|
# | Copy 16 bytes to shared memory | `cp.async.cg` | `LDGSTS` | A block of $K$ has 8192 bytes. That is 4 copies for each of 128 threads, and $V$ needs 4 more |
# | Wait for this thread's copies | `cp.async.wait_group` | `DEPBAR` | One wait serves both $K$ and $V$ |
# | Wait for the other threads, at a [[barrier]] | `bar.sync` | `BAR.SYNC` | One before the threads read the shared blocks, and one before they overwrite them |
# | Multiply a 16 × 16 by a 16 × 8 matrix | `mma.sync` | `HMMA.16816` | A matmul takes $2 \cdot 64^3$ FLOP. One instruction does 4096 FLOP, so each of the 4 warps issues 32 instructions |
# | Compute $2^x$ | `ex2` | `MUFU.EX2` | 32 + 2 |
#
# In SASS, `R4` is a [[register]], the result comes first, and square brackets hold an address.
#
# Now explore, by editing the cell above. `loop[:20]` gives the first 20 instructions in order. `loop.of_kind("shared")` gives the reads of shared memory, and
# `loop.from_line("tl.max")` gives all the instructions of one source line. Among those, `SHFL` passes a value between the threads of a warp. A row's maximum needs it, because the scores of one row are held by several threads.
#
# ## What the compiler did for you
#
# You never said which thread loads which element, or how a block is arranged in shared memory. In CUDA C++ you would have to decide both, and
# a poor choice makes a kernel much slower. Two short drills show why. They carry no points.
#
# ### Global memory is read in sectors
#
# A GPU reads global memory in [[sector|sectors]]: pieces of 32 bytes that start at multiples of 32. When a warp executes a load, the hardware fetches every sector that
# holds a requested byte, and fetches it once. If the threads read neighbouring addresses, they need few sectors, and we say that the load is [[coalescing|coalesced]].
#
# For example, take a float16 matrix with 64 elements in a row. Its element $(1, 20)$ is element number $64 + 20 = 84$. That element starts at byte 168, which is in sector 5.
#
# ### Drill: `sectors_touched`
#
# **Contract.** A warp loads `x[i, j]` for every `i` in `rows` and every `j` in `columns`. Both are one-dimensional NumPy arrays of integers. `x` starts at byte 0. Its two
# [[stride|strides]] are counted in elements, and an element has `itemsize` bytes: 1, 2, 4 or 8. Return the number of different sectors that the load touches.


# %% answer="sectors_touched"
def sectors_touched(rows, columns, strides, itemsize):
    ### BEGIN SOLUTION
    addresses = (rows[:, None] * strides[0] + columns[None, :] * strides[1]) * itemsize
    return len(np.unique(addresses // 32))
    ### END SOLUTION


# %% example=true
sectors_touched(rows=np.arange(2), columns=np.arange(20), strides=(64, 1), itemsize=2)

# %% test="sector_count" points=0
checks.memory_access.sectors(
    sectors_touched,
    [
        (checks.memory_access.load(range(2), range(20), (64, 1), 2), 4),
        (checks.memory_access.load(range(3), range(0, 96, 8), (128, 1), 2), 18),
        (checks.memory_access.load(range(8), range(4), (1, 100), 4), 6),
    ],
)
### BEGIN HIDDEN TESTS
checks.memory_access.sectors(
    sectors_touched,
    [
        (
            checks.memory_access.load(rows, columns, (a, b), size),
            len({(i * a + j * b) * size // 32 for i in rows for j in columns}),
        )
        for rows, columns in [([5], [3]), ([7, 2, 30], range(3, 19)), (range(32), [0, 33])]
        for a, b, size in [(35, 1, 1), (1, 37, 2), (0, 3, 8), (72, 2, 4)]
    ],
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. At which byte does `x[i, j]` start? Which sector holds that byte?
# 2. Compute all the addresses as one array, as `row_pointers` does: a column of rows, plus a row of columns.
# 3. `np.unique` keeps one copy of each value in an array.

# %% [markdown]
# **Predict:** a warp reads from a block of $K$ in float16, with $d = 64$. In each of the three loads below, what share of the fetched bytes did the warp ask for?

# %%
for n_rows, n_columns in [(32, 1), (32, 8), (4, 64)]:
    sectors = sectors_touched(np.arange(n_rows), np.arange(n_columns), (64, 1), 2)
    used = n_rows * n_columns * 2 / (sectors * 32)
    print(
        f"{n_rows:2} × {n_columns:<2} elements: {sectors} sectors, {used:.0%} of their bytes used"
    )

# %% [markdown]
# If each thread reads one element of its own row, the GPU fetches 16 times as many bytes as the warp uses. Only the last load wastes nothing: each thread reads 16 bytes, and
# eight neighbouring threads cover one row.
#
# ### Shared memory is read in banks
#
# Shared memory is made of 4-byte words, and has 32 **banks**. Word number $w$ is in bank $w \bmod 32$. In one pass, each bank can deliver one word, to any number of threads.
# If a read needs $n$ different words from one bank, it takes $n$ passes. This is an $n$-way [[bank conflict]], and we call $n$ its degree.
#
# Attention has the worst possible access pattern for the banks. To feed the tensor cores, the instruction `ldmatrix` (`LDSM` in SASS) reads 8 rows by 8 columns at a time. But a row of 64 float16 values is exactly
# 32 words long, so the same column of every row is in the same bank.
#
# The fix is a [[swizzle]]. Cut each row into **chunks** of 8 elements, and store the chunks of each row in a different order:
#
# $$\text{chunk } c \text{ of row } i \text{ is stored at position } c \oplus (i \bmod \texttt{max\_phase}),$$
#
# where $\oplus$ is the bitwise XOR, and $i \bmod \texttt{max\_phase}$ is called the row's phase. With `max_phase = 1`, nothing moves. This cell shows which chunk each position holds, for `max_phase = 8`. Follow chunk 0 down the rows.

# %%
for row in range(8):
    print(f"row {row}:", *(position ^ row for position in range(8)))

# %% [markdown]
# ### Drill: `conflict_degree`
#
# **Contract.** A block of float16 values starts at word 0 of shared memory. It is stored row after row, with `d` elements in a row, and is swizzled as above. An element keeps its
# place within its chunk. A warp reads element $(i, j)$ for every `i` in `rows` and every `j` in `columns`, which are one-dimensional NumPy arrays.
# Return the largest number of different words that one bank must deliver. `max_phase` is 1, 2, 4 or 8, and `d` is a multiple of `8 * max_phase`.


# %% answer="conflict_degree"
def conflict_degree(rows, columns, d, max_phase=1):
    ### BEGIN SOLUTION
    chunks = (columns // 8) ^ (rows[:, None] % max_phase)
    offsets = rows[:, None] * d + chunks * 8 + columns % 8
    words = np.unique(offsets // 2)
    return np.bincount(words % 32).max()
    ### END SOLUTION


# %% example=true
conflict_degree(rows=np.arange(2), columns=np.arange(8), d=64)

# %% test="bank_conflicts" points=0
checks.memory_access.conflicts(
    conflict_degree,
    [
        (checks.memory_access.read(range(8), range(8), d=16), 2),
        (checks.memory_access.read(range(5), range(8), d=32), 3),
        (checks.memory_access.read(range(16), range(8), d=128, max_phase=4), 4),
        (checks.memory_access.read(range(2), [8, 16], d=64, max_phase=4), 1),
        (checks.memory_access.read(range(2), [0, 10], d=64, max_phase=2), 1),
    ],
)
### BEGIN HIDDEN TESTS
checks.memory_access.conflicts(
    conflict_degree,
    [
        (checks.memory_access.read(rows, columns, d, max_phase), degree)
        for rows, columns, d, max_phase, degree in [
            ([3], [5], 8, 1, 1),
            ([0], range(128), 128, 1, 2),
            ([0], [7, 70], 128, 1, 2),
            ([0], [0, 1, 8, 9], 64, 1, 1),
            (range(8), range(8), 72, 1, 1),
            (range(32), [2], 64, 8, 4),
            ([3, 4, 7], [16, 40, 48], 56, 1, 2),
            ([0, 3], [8, 16], 64, 4, 2),
            ([0, 1], [7, 15], 64, 2, 2),
            (range(8), range(24, 32), 32, 4, 2),
        ]
    ],
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Start with no swizzle. How many elements come before element $(i, j)$? In which word is that element, and in which bank is that word?
# 2. Remove repeated words before you count. `np.bincount` counts how often each integer occurs in an array.
# 3. For the swizzle, split the column into a chunk and a place within the chunk, with `//` and `%`. Move the chunk, and then join the two parts again. Python writes XOR as `^`, and
#    applies it after `+`, so use brackets.

# %% [markdown]
# **Predict:** `ldmatrix` reads 8 rows by 8 columns, at $d = 64$. What is the degree of the conflict with no swizzle? Which `max_phase` removes the conflict?

# %%
for max_phase in (1, 2, 4, 8):
    degree = conflict_degree(np.arange(8), np.arange(8), 64, max_phase)
    print(f"max_phase = {max_phase}: degree {degree}")

# %% [markdown]
# Without a swizzle, each such read would take eight passes. With eight phases it takes one. Padding each row would also avoid the conflicts, but it would cost memory.
#
# Now find both decisions in your kernel's IR. There, the type of each block names a **layout**, which says where its elements are. The next cell prints the first
# asynchronous copy, and the layouts of its source and its destination.

# %%
from flashcourse.lesson import earlier

q = torch.empty(1, 2, 1024, 64, dtype=torch.float16)
(code,) = workbench.compiler.code("sm_89", earlier.answer("triton_attention"), q, q, q, True)
copy = code.ir.inner_loop().of_kind("copy")[:1]
print(copy, end="\n\n")
for name, layout in code.layouts.items():
    if any(f"{name}>" in each.text or f"{name}," in each.text for each in copy):
        print(name, "=", layout)

# %% [markdown]
# - The `blocked` layout assigns elements to threads. `sizePerThread = [1, 8]` gives each thread 8 neighbouring elements, and `threadsPerWarp = [4, 8]` arranges a warp as 4 rows of 8
#   threads. This is the coalesced load of 4 × 64 elements that you counted. CTA (cooperative thread array) is another name for a program, so `warpsPerCTA = [4, 1]` puts its four warps one below the other.
#   `order = [1, 0]` says that neighbouring elements lie along axis 1.
# - The `swizzled_shared` layout is your swizzle. `vec = 8` is the size of a chunk, and `maxPhase = 8` is `max_phase`. `perPhase = 1` means that the phase changes with every row.
#
# So Triton has already done the coalescing, the swizzling and the pipelining. It cannot remove the work that your own code asks for, and that is the job of the five steps.
#
# ## How we measure a step
#
# Our measure is **instructions per score**: the number of instructions that the loops issue, divided by the number of scores that the mask keeps. The list under "What is in the loop?" counts one iteration of one thread, which
# handles 32 scores. So the measure is roughly that list's total divided by 32. It is a little higher, because some scores above the diagonal are computed but not needed.
#
# **A count is not a speed.** Instructions differ in cost, and many run at the same time. A count shows that a change did what you intended.
# Only a timing shows that it helped. So the points in this notebook are for techniques, and the cells that time your kernels need a GPU.
#
# **The tuning rules** apply to the kernels of all five steps:
#
# - The contract of `triton_attention` in notebook 5 holds, in float16, [[bf16]] and float32. But `q`, `k` and `v` are contiguous, and the kernel reads them in place, with no copy.
# - No work is wasted. Each tile takes two matmuls. With `causal`, the kernel skips every fully masked tile.
# - The loop prefetches its next blocks, which needs `num_stages` of 2 or more.
# - The checks compile the kernel in float16, with `causal`, at [[head dimension]] $d = 64$, for the RTX 4080, unless the contract says otherwise.
# - A kernel earns points only if it uses the step's technique. Right values alone earn none, because your kernel from notebook 5 already gives them.
#
# ## Step 1: work in base 2
#
# As you saw in the SASS, the hardware computes $2^x$, and has no instruction for $e^x$. So `tl.exp(x)` is compiled as $2^{\,x \log_2 e}$. That adds a multiplication for every score, just
# after your own multiplication by $1/\sqrt d$. One constant can do both jobs. With $c = \log_2 e / \sqrt d$,
#
# $$e^{\,q \cdot k/\sqrt d} = 2^{\,c\, q \cdot k} .$$
#
# So keep the scores $S = c\,QK^\top$, their running maximum $m$, and the sum
# $l = \sum_j 2^{\,S_j - m}$. The weights are the same numbers as before, and so are $l$ and the [[accumulator]] $\mathrm{acc}$. Only $m$ is different.
#
# **Predict:** the next cell works in both bases. Are the two values of $l$ equal? Is $m + \log l$ still the [[logsumexp]] (LSE)?

# %%
scores = torch.tensor([1.0, 3.0, 2.0])
for name, s, power in (("base e", scores, torch.exp), ("base 2", scores * 1.442695, torch.exp2)):
    m = s.max()
    l = power(s - m).sum()
    print(f"{name}: m = {m:.3f}, l = {l:.3f}, m + log(l) = {m + l.log():.3f}")
print(f"logsumexp = {scores.logsumexp(0):.3f}")

# %% [markdown]
# The sums are equal, but the LSE needs a conversion. You make it once, in the [[epilogue]] after the loop, where it costs almost nothing.
#
# ### Exercise: `base2_attention`
#
# Paste the body of your `attention_kernel` from notebook 5, and change it to base 2. The set-up cell defines `LOG2_E`, which is $\log_2 e$, and `LN_2`, which is $\ln 2$.
#
# **Contract.** The tuning rules hold. `tl.exp2` computes the tile of weights, and a tile of scores is multiplied by a constant at most once.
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
# 1. Four lines change: the scores, the two exponentials, and `lse`. Which of these lines use $m$?
# 2. `s * scale * LOG2_E` multiplies the whole tile twice. With brackets, you can multiply the two constants first.
# 3. The true sum of the exponentials is $l \cdot 2^m$. Take its natural logarithm.

# %% [markdown]
# **Predict:** you removed one multiplication for each score. Will the count fall by exactly one?

# %%
from flashcourse.lesson import earlier

versions = {"notebook 5": earlier.answer("triton_attention"), "base 2": base2_attention}
plots.tuning.side_by_side({name: workbench.tally.of(f) for name, f in versions.items()})
print(workbench.timing.beside_flash(versions))

# %% [markdown]
# The count may fall by more than one. The SASS of the lines that call an exponential shows why.

# %%
from flashcourse.lesson import earlier

q = torch.empty(1, 2, 1024, 64, dtype=torch.float16)
for attention in (earlier.answer("triton_attention"), base2_attention):
    (code,) = workbench.compiler.code("sm_89", attention, q, q, q, True)
    print(code.sass.inner_loop().from_line(".exp").summary(), end="\n\n")

# %% [markdown]
# `tl.exp` also handles results that are too small for a normal float32. That costs a comparison with −126 (`FSETP`) and two more multiplications (`FMUL`)
# for each score. `tl.exp2` lets such results become 0. This is safe here, because a weight of $10^{-38}$ does not matter beside a weight of 1.
#
# ## Step 2: mask only the tiles that need it
#
# Look again at the two triangles of tiles in the plot of step 1. Your kernel applies a mask to every tile, but the mask hides something only in the tiles on the diagonal. In all the other tiles, the
# loop compares two positions and selects a value for each score, with no effect.
#
# You could test each tile with an `if` at run time, but the compiler could not pipeline the loads inside that `if`. So write two loops. The first loop takes the **unmasked** tiles, in which every key exists and
# every query may attend to every key. It has no masks at all, not even on its loads. The second loop takes the partly masked tiles.
#
# **Predict:** let $T = 300$, with tiles of 128 queries by 64 keys. For the block of queries that starts at 128, where must the first loop stop with `causal`? Where must it stop without `causal`?

# %%
T, BLOCK_Q, BLOCK_K, q_start = 300, 128, 64, 128
rows = torch.arange(q_start, q_start + BLOCK_Q)[:, None]
for causal in (True, False):
    print(f"causal={causal}:")
    for k_start in range(0, T, BLOCK_K):
        keys = torch.arange(k_start, k_start + BLOCK_K)[None, :]
        allowed = (keys < T) & ((keys <= rows) | (not causal))
        kind = "unmasked" if allowed.all() else "partly masked" if allowed.any() else "fully masked"
        print(f"  keys from {k_start:3}: {kind}")

# %% [markdown]
# ### Exercise: `two_loop_attention`
#
# Write the loop once, in `walk_keys`, and call it twice. `MASKED` is a `tl.constexpr`, so the compiler generates a different loop for each call.
# Put the rest of your kernel in `attend_rows`. This function receives its rows as an argument, and does not call `tl.program_id`. Steps 3 to 5 reuse both functions.
#
# **Contract.** The tuning rules hold. `BLOCK_Q` may be larger or smaller than `BLOCK_K`. Your kernel may apply a mask to a tile's scores, or to its loads of `k` and `v`, in only two cases:
#
# 1. The tile holds the last key.
# 2. `causal` is set, and the tile touches the diagonal.


# %% answer="two_loop_attention"
@triton.jit
def walk_keys(
    m, l, acc, q, rows, k_first, k_stop, k_ptr, v_ptr, k_strides, v_strides, batch, head, T, scale,
    d: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_K: tl.constexpr, MASKED: tl.constexpr,
):  # fmt: skip
    """Accumulate the blocks of keys that start in range(k_first, k_stop). Returns m, l and acc."""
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
    """Compute and store BLOCK_Q rows of o and lse, starting at row q_start."""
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
# 1. Move your loop into `walk_keys` unchanged, and call it once with `MASKED=True`. Check that the results equal those of `base2_attention`. Then split the call in two.
# 2. In `walk_keys`, put each use of a mask under `if MASKED:`. The loads need an `else` branch, with neither `mask` nor `other`.
# 3. The first loop stops where the second loop starts. Every key before that position must exist. With `causal`, the *first* query of the block must be allowed to attend to all those keys.
# 4. The first loop takes only whole blocks, so that position must be a multiple of `BLOCK_K`. `x // BLOCK_K * BLOCK_K` rounds `x` down to such a multiple.

# %%
versions = {"base 2": base2_attention, "two loops": two_loop_attention}
plots.tuning.side_by_side({name: workbench.tally.of(f) for name, f in versions.items()})
print(workbench.timing.beside_flash(versions))

# %% [markdown]
# Most of the comparisons are gone. The number of masked tiles grows with $T$, and the number of unmasked tiles grows with $T^2$. So on a long sequence, the second loop takes only a small share of the time.
#
# ## Step 3: fit the kernel to the GPU
#
# Each iteration has two phases that use different hardware: the matmuls and the softmax. The warps of a program wait for one another at barriers, so they tend to be in
# the same phase. If a *second* program runs on the same SM, it can multiply while the first computes exponentials or waits for memory.
#
# CUDA calls a program a **thread block**. In this step, the word "block" on its own means a thread block, and not a block of keys. The number of blocks, or of warps, that an SM holds at once is its [[occupancy]].
# A block keeps its resources until it ends, so an SM accepts blocks until one of four resources runs out:
#
# | Each block takes | The SM has |
# |---|---|
# | [[register|Registers]] for each of its threads. A warp has 32 threads, and a thread's registers are rounded up to a multiple of 8 | `sm.registers` |
# | Its [[shared memory]], and `sm.reserved_bytes` more for the driver | `sm.shared_bytes` |
# | Its warps | `sm.warps` |
# | One slot for a block | `sm.blocks` |
#
# Here are the limits of one SM of the RTX 4080.

# %%
print(gpus.sm("sm_89"))

# %% [markdown]
# **Predict:** a block has 4 warps, 168 registers per thread and 32 KiB of shared memory. How many such blocks fit on that SM? How many fit if each thread needs one more register?

# %% [markdown]
# <details><summary>Compare with your guess</summary>
#
# Three blocks fit. With one more register only two fit, because 169 is rounded up to 176.
#
# </details>
#
# ### Exercise: `resident_blocks`
#
# **Contract.** Return how many thread blocks one SM holds, or 0 if not even one fits. `registers` is the number per thread, from 1 to 255. `shared_bytes` is a positive multiple of 1024.
# `warps` is 4, 8 or 16. `sm` has the fields printed above.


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
# 1. Each row of the table sets its own limit: divide what the SM has by what one block takes, and round down. Which of the four limits decides?
# 2. Round the registers *up* before you multiply by the number of threads. `triton.cdiv` divides and rounds up.

# %% [markdown]
# One more register can cost a whole block. Because a small change can have such a large effect, people tune kernels by experiment. Each setting has a benefit and a cost:
#
# | If you raise | You gain | You pay |
# |---|---|---|
# | `BLOCK_Q` | Each loaded key serves more queries, so the [[arithmetic intensity]] rises | Registers for $S$ and $\mathrm{acc}$, and shared memory for $Q$ |
# | `BLOCK_K` | There are fewer iterations, so $\mathrm{acc}$ is rescaled less often | Registers for $S$, and shared memory for $K$ and $V$ |
# | `num_warps` | Each thread holds a smaller part of the tile | Each thread has its own addresses and counters, so the block takes more registers in total |
# | `num_stages` | The asynchronous copies start earlier | Shared memory for one more block of $K$ and of $V$ |
#
# A thread has at most 255 registers. If it needs more, the compiler keeps some values in memory, which is called a [[register spill]]. A few spills outside the loop cost almost nothing. A spill inside the loop is repeated in every iteration.
#
# Use the next cell for your experiments: change `d` and the list of configurations. Each one takes a few seconds to compile.
#
# **Predict:** the second configuration below has 8 warps, and so needs only about 170 registers per thread. Does that leave room for a second block?

# %%
d = 64
q = torch.empty(1, 2, 1024, d, dtype=torch.float16)
builds = {}
for rows, keys, warps, stages in [(64, 64, 4, 1), (128, 64, 8, 3), (128, 128, 4, 2)]:
    tuning = {"BLOCK_Q": rows, "BLOCK_K": keys, "num_warps": warps, "num_stages": stages}
    (built,) = workbench.compiler.build("sm_89", two_loop_attention, q, q, q, True, **tuning)
    builds[f"{rows}×{keys}, {warps} warps, num_stages={stages}"] = built
print(workbench.compiler.loop_table(builds))
needs = [(built.registers, built.shared_bytes, built.warps) for built in builds.values()]
print("By your formula:", [resident_blocks(*each, gpus.sm("sm_89")) for each in needs])

# %% [markdown]
# It does not, because the block has twice as many threads. Each of the three configurations has a different weakness: the first has no asynchronous copies, the second leaves no room for another block, and the third spills in the loop.
#
# **Two blocks per SM is one strategy, not a law.** Real attention kernels often run *one* large block on each SM. They spend all its registers and shared memory on a larger tile
# and a deeper pipeline, and they may accept a few spills. The course's own tuned kernel, `flashkernels`, runs one block per SM on this GPU at $d = 128$: its default is 128 × 64 tiles with 8 warps and 3 stages.
# Its loop needs fewer registers than yours, so the same configuration may spill in your kernel. `flashkernels` also times other configurations, including tiles smaller than the next exercise allows. Only a timing can say which strategy wins for a given problem.
#
# The next exercise asks for two blocks and no spills, because that is a budget which you can work out and check with no GPU. A configuration that it rejects may still be fast.
# At $d = 64$, two blocks of the default 64 × 64 tiles already fit. Your task is to make the tile larger without losing the second block.
#
# ### Exercise: `fitted_attention`
#
# Choose a configuration for each head dimension. The launcher passes it to `two_loop_attention`. There are several right answers.
#
# **Contract.** The tuning rules hold. In float16 and with `causal`, on the RTX 4080 (`sm_89`), at $d = 64$ and at $d = 128$:
#
# 1. An SM holds at least two thread blocks.
# 2. The unmasked loop has asynchronous copies, and no spills.
# 3. A tile has at least 32 keys. It has at least 128 queries at $d = 64$, and at least 64 queries at $d = 128$.
#
# For other head dimensions, and for float32, only the values must be right.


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
# 1. Start from the number of blocks that you need, and solve your formula for the resources. If two blocks must fit, how many registers may a thread have with 4 warps, and with 8 warps? How much shared memory may a block have?
# 2. Shared memory holds the program's rows of $Q$. For every stage after the first, it also holds about `BLOCK_K` rows each of $K$ and $V$. At $d = 128$, every row is twice as large.
# 3. Start from the smallest tile that the contract allows, and read the last column of the table. It names the resource that one more block would lack.

# %%
versions = {"two loops": two_loop_attention, "fitted": fitted_attention}
tallies = {name: workbench.tally.of(f) for name, f in versions.items()}
print(workbench.tally.table(tallies))
for name, tally in tallies.items():
    print(f"{name}: {tally.instructions:.1f} instructions per score")
print(workbench.timing.beside_flash(versions))
plots.costs.roofline(
    gpus.gpu("RTX 4080"),
    {name: tally.intensity for name, tally in tallies.items()},
    finding="Tiles with more queries load fewer bytes per FLOP",
    basis=f"Measured intensities (traced: {tallies['fitted'].setting}), under a roof modelled from the vendor's peak rates.",
)

# %% [markdown]
# The roofline counts the bytes that the kernel *requests*. As in notebook 5, the [[L2 cache]] serves many of them, so the true points are further to the right.
#
# This step improves the memory traffic, and **the instructions per score may get worse**, even for an answer with full marks. There are two reasons:
#
# - With more queries in a tile, the tiles on the diagonal cover more scores. So more scores go through the masked loop, and more are computed but not needed.
# - Some work is done once per iteration, and it does not shrink when the tile has fewer keys. Rescaling $\mathrm{acc}$ takes $d$ multiplications per query, or $d$ / `BLOCK_K` per score. At $d = 64$, that is 1 with 64 keys, and 2 with 32 keys.
#
# The first cost becomes less important on longer sequences, but the second does not. So if you chose 32 keys at $d = 64$, check whether 64 keys also fit. The counts can reject a bad configuration, but they
# cannot rank the good ones. That needs a timing, and you will set one up in the section on autotuning.
#
# ## Step 4: start the longest programs first
#
# With the [[causal mask]], programs have unequal work: the last block of queries loops over all the keys, and the first block loops over very few. A GPU tends to start programs
# in the order of their ids, **with axis 0 of the [[grid]] changing fastest**, and gives each to the first SM that has room. This order is not guaranteed, so rely on it for speed, but never for correctness.
#
# **Predict:** two SMs receive programs of 1, 2, 3 and 4 tiles, in that order. When does the last program end? When does it end if the order is reversed?

# %%
for work in ([1, 2, 3, 4], [4, 3, 2, 1]):
    print(work, "ends at", max(each.stop for each in workbench.tiles.schedule(work, sms=2)))

# %% [markdown]
# If the long programs start first, the short ones keep the other SMs busy at the end. In scheduling theory, this rule is called *longest processing time first*, or LPT.
#
# ### Exercise: `longest_first_attention`
#
# Make two small changes: which queries a program takes, and the order of the grid's axes. `tl.num_programs(axis)` is the size of the grid along an axis.
#
# **Contract.** The tuning rules hold. With `causal`, the programs start in order of their number of tiles, with the largest first. That order holds across all heads and batch entries.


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
    # Set q_start, batch and head from this program's position in your grid.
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
# 1. Suppose that there are 8 blocks of queries. Which block should the first program take, and which should the last take? Write that as a formula of the program's id.
# 2. Reversing the blocks is not enough. If they stay on axis 0, all the programs of head 0 start before the longest program of head 1.
# 3. The last axis changes most slowly. Which of the three ids belongs there? The kernel must read each id from the axis on which the grid puts it.

# %%
tuning = fitted_tuning(torch.empty(1, 1, 1, 64, dtype=torch.float16))
versions = {
    "in order": fitted_attention,
    "longest first": functools.partial(longest_first_attention, **tuning),
}
plots.tuning.schedules({name: workbench.tally.of(f) for name, f in versions.items()})
print(workbench.timing.beside_flash(versions))

# %% [markdown]
# The total work is the same, but the idle time, shown in grey, is shorter. The gain is largest when there are few programs per SM, as there are here.
#
# This order has a cost that the plot does not show. Programs that run at the same time now belong to different heads, so they no longer share their keys in the [[L2 cache]].
# For this reason, `flashkernels` takes only as many heads at a time as fit in the L2 cache, and starts the longest programs first within that group. The exercise asks for the simpler order, over all heads.
#
# ## Step 5: let TMA compute the addresses
#
# In each iteration, every thread still computes addresses for its pieces of $K$ and $V$, and starts its own small copies. From the H100 (`sm_90`) on, each SM has a
# Tensor Memory Accelerator, or [[TMA]], which copies a whole block with one instruction. You record a tensor's shape and strides once, in a [[tensor descriptor]]. The
# kernel then requests a block by the indices of its first element.
#
# **Predict:** the kernel below loads rows 4 to 7 of a matrix that has only 6 rows. What does it get?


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
# Rows outside the tensor are filled with zeros, so the loads need no mask. If those rows are keys, their *scores* still need a mask, as in notebook 5. The loaded block has as many axes as the tensor, so it needs a
# `reshape`. The indices must be 32-bit integers. TMA also requires that each row is contiguous, and starts at a multiple of 16 bytes. For GPUs before `sm_90`, Triton compiles
# descriptors to ordinary loads through pointers.
#
# ### Exercise: `described_attention`
#
# Copy your code from step 2: the body of `walk_keys` goes into `walk_described`, and your part of `attend_rows` goes into `described_kernel`. Then change how $K$ and $V$ are loaded. The launcher uses your grid from step 4, so copy the lines that read the program's ids as well.
#
# **Contract.** The tuning rules and the contract of step 2 hold, but the checks compile for the H100. Every block of `k` and of `v` is loaded through its descriptor.


# %% answer="described_attention"
@triton.jit
def walk_described(
    m, l, acc, q, rows, k_first, k_stop, k_described, v_described, batch, head, T, scale,
    d: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_K: tl.constexpr, MASKED: tl.constexpr,
):  # fmt: skip
    """Like walk_keys. A descriptor loads blocks of shape (1, 1, BLOCK_K, d)."""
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
    # Set q_start, batch and head as in step 4. Keep them in 32 bits, for the descriptors.
    ### BEGIN SOLUTION
    head, batch = tl.program_id(0), tl.program_id(1)
    q_start = (tl.cdiv(T, BLOCK_Q) - 1 - tl.program_id(2)) * BLOCK_Q
    ### END SOLUTION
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
    described_kernel[longest_first_grid(B, H, triton.cdiv(T, tuning["BLOCK_Q"]))](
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
# 1. The first element of a block of keys has four indices, one for each axis of `k`. Which index changes from one iteration to the next?
# 2. `tl.dot` needs two axes, so reshape the block to `(BLOCK_K, d)`. Both loops now load in the same way, and `MASKED` controls only the mask on the scores.

# %% [markdown]
# **Predict:** which kinds of instruction become fewer this time?

# %%
versions = {"pointers": longest_first_attention, "descriptors": described_attention}
# With square tiles the masked loop has one iteration, so the compiler would not keep it as a loop.
tile = {"BLOCK_Q": 128, "BLOCK_K": 64}
tallies = {name: workbench.tally.of(f, "sm_90", **tile) for name, f in versions.items()}
plots.tuning.side_by_side(tallies)
print(workbench.tally.table(tallies))
timed = {name: functools.partial(f, **tile) for name, f in versions.items()}
print(workbench.timing.beside_flash(timed))

# %% [markdown]
# Most of the address arithmetic has left the loop, and so have the threads' own copies. The total falls by less, because the threads need some instructions to start TMA and to wait for it.
# The table also shows that each thread needs fewer registers. Here are the instructions that replace the old ones:

# %%
q = torch.empty(1, 2, 1024, 64, dtype=torch.float16)
(code,) = workbench.compiler.code("sm_90", described_attention, q, q, q, True)
print(code.ptx.inner_loop().of_kind("copy", "matrix").summary())

# %% [markdown]
# One `cp.async.bulk.tensor` (`UTMALDG` in SASS) copies a whole block. The matmuls now use [[wgmma]] (`HGMMA`), which four warps issue together. It does far more work than `mma`, so 4 instructions replace 32.
#
# ## All the steps
#
# The next plot compiles every version for the H100, so that it can include step 5. A bar is blue if the step made that count better, and orange if it made the count worse.

# %%
from flashcourse.lesson import earlier

q = torch.empty(1, 1, 1, 64, dtype=torch.float16)
tuning = with_defaults(q, fitted_tuning(q))
versions = {
    "notebook 5": earlier.answer("triton_attention"),
    "1. base 2": base2_attention,
    "2. two loops": two_loop_attention,
    f"3. tiles of {tuning['BLOCK_Q']}×{tuning['BLOCK_K']}": fitted_attention,
    "4. longest first": functools.partial(longest_first_attention, **tuning),
    "5. descriptors": functools.partial(described_attention, **tuning),
}
plots.tuning.steps({name: workbench.tally.of(f, "sm_90") for name, f in versions.items()})
print(workbench.timing.beside_flash(versions))

# %% [markdown]
# An orange bar does not mean that your answer is wrong. Most steps trade one count for another:
#
# - Step 2 adds a second loop, which takes registers. So the SM may hold one block fewer.
# - Step 3 raises the number of FLOP per byte, but a larger share of the tiles is masked, and the SM often holds one block fewer. **If you chose 32 keys, the instructions per score rise by about a quarter**, because the work that is done once per iteration is
#   now done twice as often. You also chose that configuration for the RTX 4080, and the H100 has room for larger tiles.
# - Step 3 also makes fewer, longer programs, which leave the SMs idle for longer. Step 4 removes most of that idle time, and does not change the loop.
#
# Most of what remains in the loop is the softmax itself. Notebook 11 shows how FlashAttention-3 and -4 overlap it with the matmuls.
#
# ## What the steps gain in time
#
# Counts explain a kernel, but its users care about time. If your copy of the course includes times that were recorded on a GPU, the next plot shows them, with the GPU and the software versions.
# Otherwise it shows figures that other authors have published for similar steps, and says that they are quoted. In neither case does it time your own kernels.

# %%
plots.step_times.show()

# %% [markdown]
# ## Autotuning
#
# The best configuration depends on the GPU and on the problem, so real kernels often do not hard-code it. With [[autotuning]], Triton times a list of configurations
# on the first call, and reuses the fastest on later calls. `triton.autotune` wraps a kernel, and takes three things:
#
# | Argument | What it holds |
# |---|---|
# | `configs` | A list such as `[triton.Config({"BLOCK": 64}, num_warps=4, num_stages=3), ...]`. The autotuner passes these values to the kernel, so the launcher must not pass them |
# | `key` | A list of the names of some arguments of the kernel. The autotuner repeats its timing for each new combination of their values, and of the tensors' dtypes. This `key` has nothing to do with the keys of attention |
# | `prune_configs_by` | Optionally, a function that removes unsuitable configurations before any is compiled or timed. This is called pruning |
#
# Tuning can take seconds, so choose `key` with care. If it names too few arguments, a choice that was made for one problem is reused for a very different one. If it names too many, the autotuner runs too often. For example,
# a server sees a new sequence length in nearly every request. The usual solution is to put lengths into **buckets**. The kernel below has an extra argument, `T_bucket`, which is $T$ rounded up to a power of two. Only the
# autotuner uses it.
#
# ### Drill: `attention_autotuner`
#
# **Contract.** Return `bucketed_kernel`, wrapped by `triton.autotune`.
#
# 1. It has these six configurations, in any order. All have `num_stages=2`.
#
#    | `BLOCK_Q` × `BLOCK_K` | `num_warps` |
#    |---|---|
#    | 128 × 64, 128 × 32, 64 × 64, 64 × 32 and 32 × 32 | 4 |
#    | 128 × 64 | 8 |
#
# 2. It repeats the timing when the head dimension, the causal flag or the bucket changes. It does not repeat the timing for another length in the same bucket.
# 3. Pruning keeps the configurations whose `BLOCK_Q` is at most `T_bucket`. If there are none, it keeps those with the smallest `BLOCK_Q`.


# %% answer="attention_autotuner"
@triton.jit
def bucketed_kernel(
    q_ptr, k_ptr, v_ptr, o_ptr, lse_ptr, q_strides, k_strides, v_strides, o_strides, H, T, scale, T_bucket,
    d: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    attend_rows(
        tl.program_id(0) * BLOCK_Q, tl.program_id(2), tl.program_id(1),
        q_ptr, k_ptr, v_ptr, o_ptr, lse_ptr, q_strides, k_strides, v_strides, o_strides, H, T, scale,
        d, CAUSAL, BLOCK_Q, BLOCK_K,
    )  # fmt: skip


def prune_tall_tiles(configs, named_args, **kwargs):
    """Return the configurations to time. `config.kwargs` is the dictionary of a triton.Config."""
    arguments = named_args | kwargs  # the kernel's arguments, by name
    ### BEGIN SOLUTION
    shortest = min(config.kwargs["BLOCK_Q"] for config in configs)
    tallest = max(arguments["T_bucket"], shortest)
    return [config for config in configs if config.kwargs["BLOCK_Q"] <= tallest]
    ### END SOLUTION


@functools.cache  # the autotuner remembers its choices, so every launch must use the same one
def attention_autotuner():
    # Set configs and key.
    ### BEGIN SOLUTION
    settings = [(128, 64, 4), (128, 32, 4), (64, 64, 4), (64, 32, 4), (32, 32, 4), (128, 64, 8)]
    configs = [
        triton.Config({"BLOCK_Q": rows, "BLOCK_K": keys}, num_warps=warps, num_stages=2)
        for rows, keys, warps in settings
    ]
    key = ["d", "CAUSAL", "T_bucket"]
    ### END SOLUTION
    pruning = {"early_config_prune": prune_tall_tiles}
    return triton.autotune(configs, key, prune_configs_by=pruning)(bucketed_kernel)


# %% example=true
kept = prune_tall_tiles(attention_autotuner().configs, {"T": 50, "T_bucket": 64})
[config.kwargs for config in kept]

# %% test="autotuner_choices" points=0
checks.autotuning.configurations(
    attention_autotuner,
    [(128, 64, 8, 2), (32, 32, 4, 2), *((q, k, 4, 2) for q in (64, 128) for k in (32, 64))],
)
checks.autotuning.key(attention_autotuner)
checks.autotuning.pruning(
    attention_autotuner, [(1000, 1024, [32, 64, 128]), (50, 64, [32, 64]), (9, 16, [32])]
)
### BEGIN HIDDEN TESTS
checks.autotuning.pruning(
    attention_autotuner, [(1, 1, [32]), (32, 32, [32]), (65, 128, [32, 64, 128])]
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. For the key, read the signature of `bucketed_kernel`. Which arguments change the best configuration, and which of those change with nearly every call?
# 2. A `tl.constexpr` is not in the key unless you list it. Spell each name as the kernel does, because some releases of Triton silently ignore a name that they do not find.
# 3. For pruning, filter `configs` by `config.kwargs["BLOCK_Q"]`. Then consider `T_bucket = 16`: Triton needs at least one configuration to launch.

# %% [markdown]
# An autotuned kernel is really several kernels, and a test on one GPU checks only the one that was fastest there. `workbench.configurations.results` calls a launcher once for each configuration, on the CPU.
#
# **Predict:** the launcher below was adapted from one that always used 64 × 64 tiles. It has a bug. Under which of the six configurations is the output wrong?


# %%
def buggy_attention(q, k, v, causal=False):
    B, H, T, d = q.shape
    o, lse = torch.zeros_like(q), q.new_zeros((B, H, T), dtype=torch.float32)
    attention_autotuner()[triton.cdiv(T, 64), H, B](
        q, k, v, o, lse, q.stride(), k.stride(), v.stride(), o.stride(), H, T, d**-0.5,
        triton.next_power_of_2(T), d=d, CAUSAL=causal,
    )  # fmt: skip
    return o, lse


torch.manual_seed(0)
q, k, v = torch.randn(3, 1, 1, 128, 16).half()
right, _ = plain_attention(q.float(), k.float(), v.float())
for name, (o, _) in workbench.configurations.results(buggy_attention, q, k, v).items():
    wrong_rows = ((o - right).abs().amax(-1) > 0.01).sum()
    print(f"{name:52} {wrong_rows:3} wrong rows of 128")

# %% [markdown]
# Five configurations hide the bug, and one shows it. Find out which rows are wrong, and why, before you go on.
#
# ### Drill: `autotuned_attention`
#
# Copy the launch from `buggy_attention`, and fix it. You will need one more fact about Triton: a grid may be a function. Triton calls it with a dictionary of all the kernel's arguments,
# including those of the configuration, and the function returns the tuple.
#
# **Contract.** `q`, `k` and `v` are contiguous float16 tensors. Launch `attention_autotuner()` once, with $T$ rounded up to a power of two as `T_bucket`. Under every configuration, `o` and `lse` are right, and the grid has
# exactly one program for each block of queries of each head.


# %% answer="autotuned_attention"
def autotuned_attention(q, k, v, causal=False):
    B, H, T, d = q.shape
    o, lse = torch.empty_like(q), q.new_empty((B, H, T), dtype=torch.float32)

    ### BEGIN SOLUTION
    def grid(meta):
        return triton.cdiv(T, meta["BLOCK_Q"]), H, B

    attention_autotuner()[grid](
        q, k, v, o, lse, q.stride(), k.stride(), v.stride(), o.stride(), H, T, d**-0.5,
        triton.next_power_of_2(T), d=d, CAUSAL=causal,
    )  # fmt: skip
    ### END SOLUTION
    return o, lse


# %% example=true
torch.manual_seed(0)
q, k, v = torch.randn(3, 1, 1, 40, 16).half()
print("PyTorch:", plain_attention(q, k, v, causal=True)[0][0, 0, -1, :4])
results = workbench.configurations.results(lambda: autotuned_attention(q, k, v, causal=True))
{name: o[0, 0, -1, :4] for name, (o, lse) in results.items()}

# %% test="every_configuration" points=0
checks.autotuning.every_configuration(autotuned_attention, [(1, 2, 70, 16)], causal=True)
### BEGIN HIDDEN TESTS
checks.autotuning.every_configuration(autotuned_attention, [(2, 1, 5, 32)], causal=False, seed=1210)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. With $T = 128$, how many programs does `buggy_attention` launch? How many rows does each program compute under the configuration that fails?
# 2. The launcher cannot know the block size, because the autotuner chooses it later. Which part of the launch depends on the block size?
# 3. Define a function of one argument, often called `meta`, and put the function itself between the square brackets. Inside it, `meta["BLOCK_Q"]` is the chosen block size.

# %% [markdown]
# This kind of bug is hard to find on a GPU, for two reasons. The autotuner compares only times, never outputs, so a configuration that skips half of the work is likely to win. And during the first call, all the configurations write to the same
# output, so the correct ones fill in the missing rows. The first result is then right, and only later results are wrong. So test every configuration, and not only the winner.
#
# The next cell repeats the test with your launcher. With a GPU, it also times the autotuner's choice beside your own from step 3.

# %%
torch.manual_seed(0)
q, k, v = torch.randn(3, 1, 1, 128, 16).half()
right, _ = plain_attention(q.float(), k.float(), v.float())
for name, (o, _) in workbench.configurations.results(autotuned_attention, q, k, v).items():
    print(f"{name:52} largest error {(o - right).abs().max():.0e}")
versions = {"fitted": fitted_attention, "autotuned": autotuned_attention}
print(workbench.timing.beside_flash(versions))

# %% [markdown]
# ## Beyond Triton
#
# The fastest attention kernels, such as FlashAttention-3 and -4, are written with NVIDIA's CUTLASS library, which gives control over each warp. You will meet two more techniques in their source.
#
# **[[warp specialisation|Warp specialisation]]** gives different warps different jobs. In your kernel, every warp runs the same loop. In a specialised kernel, *producer* warps only start TMA copies, and *consumer* warps
# do the matmuls and the softmax. They signal one another through barriers in shared memory. Producers need few registers, so consumers can have more. And one group of consumers can compute its softmax while another
# uses the tensor cores. In step 3, that overlap needed two thread blocks. Here it happens inside one, which is why such kernels do well with one block per SM. On some GPUs, Triton can specialise a loop for you, with `tl.range(..., warp_specialize=True)`.
#
# **A [[persistent kernel]]** launches only as many programs as the GPU can run at once, often one per SM. Each program loops over many blocks of queries, which it takes from a fixed schedule or from an atomic counter.
# A program can then load its next block while it stores the previous one. The kernel also controls the order of the work, which in step 4 you could only suggest to the hardware.
#
# ### Start with Nsight Compute
#
# The counts in this notebook say what the loop contains. [[Nsight Compute]] reads a GPU's hardware counters, and says what the loop *waits for*. To use it, put your kernel in a script that calls it a few times with one fixed
# configuration. Then run this command, which skips two warm-up launches and profiles the third:
#
# ```
# ncu --set full --kernel-name two_loop_kernel --launch-skip 2 --launch-count 1 -o attention python script.py
# ```
#
# Open `attention.ncu-rep` in `ncu-ui`, and read these parts in order.
#
# | Part of the report | The question that it answers |
# |---|---|
# | GPU Speed Of Light | How close are the arithmetic and the memory traffic to their peak rates? |
# | Occupancy | How many blocks fit on an SM, and which resource sets the limit? Compare it with your `resident_blocks` |
# | Warp State Statistics | Why do warps stall, that is, wait before their next instruction? *Long Scoreboard* is a wait for global memory, and *Short Scoreboard* is usually a wait for shared memory. *Math Pipe Throttle* means that an arithmetic unit is busy |
# | Memory Workload Analysis | How many sectors does a load touch, and are there bank conflicts? |
# | Source | At which SASS instructions, and at which lines of your code, do the stalls occur? |
#
# The profiler runs the kernel many times, and by default it changes the GPU's clock rate and clears its caches. So take your timings from a benchmark, as in notebook 7. If `ncu` reports `ERR_NVGPUCTRPERM`, ask the machine's administrator
# for access to the counters. NVIDIA's [Profiling Guide](https://docs.nvidia.com/nsight-compute/ProfilingGuide) explains each metric.
#
# ## Check yourself

# %% [markdown] quiz=true
# **1. Suppose that, with num_stages=1, a kernel's loop gets shorter and one more thread block fits on an SM. Is the kernel faster?**
#
# - [ ] Yes: both counts improved :: They did, but the asynchronous copies are gone. Neither count shows how long the loop now waits for its loads.
# - [ ] No: fewer stages are always slower :: The extra block may hide the latency of the loads, although it usually does not hide all of it.
# - [x] The counts cannot say :: You traded one cost for another. Only a timing can compare them.

# %% [markdown] quiz=true within=0
# **2. A causal kernel has T = 4096, and tiles of 128 queries by 64 keys. How many of a head's 1056 tiles need a mask?**
#
# - [ ] 32 :: That is one for each block of queries. But within each block, the diagonal crosses 128 keys, which is two tiles.
# - [x] 64 :: There are two for each of the 32 blocks of queries. That is 6% of the tiles.
# - [ ] 528 :: Half of the square is masked, but the fully masked tiles are skipped, and are not among the 1056.

# %% [markdown] quiz=true within=0
# **3. An SM has 65,536 registers. A block of 8 warps uses 136 per thread. How many may a thread use if two blocks must fit?**
#
# - [ ] 135 :: That is rounded up to 136 again.
# - [x] 128 :: Two blocks have 512 threads, and 512 × 128 is exactly 65,536.
# - [ ] 68 :: One block takes only a little more than half of the registers, so you do not need to halve them.

# %% [markdown] quiz=true
# **4. You find LDGSTS instructions at the end of a loop, after its last HMMA. What do they do?**
#
# - [ ] They store this iteration's results :: The results stay in registers until the epilogue. `LDGSTS` loads from global memory and stores to shared memory.
# - [x] They start copying K and V for a later iteration :: This is software pipelining. The iteration that needs those blocks waits for them, with `DEPBAR`.
# - [ ] They spill registers :: Spills appear as `STL` and `LDL`, which use a thread's local memory.

# %% [markdown]
# ## Summary
#
# - Triton compiles a kernel to IR, then to PTX, then to SASS. It coalesces the loads, swizzles shared memory and pipelines the loop for you.
# - Most instructions in an attention loop are not matmuls. Base 2, an unmasked loop and TMA each remove one kind.
# - Thread blocks share an SM until its registers or its shared memory run out. Real kernels use several small blocks or one large block, whichever is faster.
# - Start the longest programs first, so that the short ones keep the SMs busy at the end.
# - Counts explain a kernel, but only a timing ranks configurations. An autotuner does the timing, and you must test every configuration that it can choose.
#
# **Next:** this kernel needs as many KV heads as query heads, and sequences of equal length. [Notebook 13](13_kernels_in_production.ipynb) adds what a real model needs.
