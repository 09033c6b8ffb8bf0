# %% [markdown]
# # 5. The forward pass in Triton
#
# Your NumPy version has the right arithmetic, but nothing in it keeps a tile on the chip. Translate
# it to PyTorch line by line, and each line would be a [[kernel]] of its own that fetches its inputs
# from [[HBM]] and sends its result back. To fuse the lines, we have to write the kernel ourselves.
#
# [[Triton]] makes that a short step: you write Python on small arrays, and its compiler turns
# that into GPU code. We get there in three kernels, with four short drills on the way.
#
# **By the end you can**
#
# - write a Triton kernel with a grid, pointers and masks, and read its trace;
# - write FlashAttention's forward pass for whole batches, in any memory layout;
# - tell, without a GPU, how many bytes a kernel moves and whether it fits on a given card.
#
# **Time:** about 2 hours. **Needs:** notebook 3, and Linux or WSL. No GPU.

# %% given="setup"
import flashcourse
from flashcourse import checks, gpus, plots, workbench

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
# ## Who runs the outer loop?
#
# Here is a loop that squares a vector, a block at a time:
#
# ```python
# for start in range(0, n, BLOCK):
#     y[start : start + BLOCK] = x[start : start + BLOCK] ** 2
# ```
#
# Its turns do not depend on one another, so they could all happen at once. In Triton you write only
# the *body*, and ask for a [[grid]] of copies of it. Each copy is a [[program]]. The GPU deals the
# programs out to its [[SM|SMs]], in no promised order, and all that tells them apart is a number,
# `tl.program_id`.
#
# The body cannot slice, because a kernel is not given tensors. It is given a **pointer** to each
# one's first element, and it works out the addresses that it wants:
#
# | NumPy | Triton |
# |---|---|
# | the loop's turn | `tl.program_id(0)` |
# | `start : start + BLOCK` | `start + tl.arange(0, BLOCK)`, a block of offsets |
# | read `x[...]` | `tl.load(x_ptr + offsets)`: from HBM to the chip |
# | write `y[...] =` | `tl.store(y_ptr + offsets, values)`: from the chip to HBM |
#
# Everything between a load and a store happens on the chip. That is the control we were missing.
# `@triton.jit` makes a function a kernel, and `kernel[grid](...)` launches it. The grid is a tuple,
# with the number of programs along each axis.
#
# A block's size is fixed when the kernel is compiled, which is what `tl.constexpr` declares, and it
# must be a power of two. So the last block cannot be shorter, as a slice can. It overhangs, and a
# **mask** switches off the positions that lie outside. Both ends of a `tl.arange` must be such constants,
# which is why `start` is added afterwards.
#
# **Predict:** with 10 elements and blocks of 4, how many programs run, and how many bytes move?


# %%
@triton.jit
def square_kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n)
    tl.store(y_ptr + offsets, x * x, mask=offsets < n)


def square(x):
    y = torch.empty_like(x)
    grid = (triton.cdiv(len(x), 4),)  # division that rounds up
    square_kernel[grid](x, y, len(x), BLOCK=4)
    return y


trace = workbench.tracer.trace(square, torch.arange(10.0))
print(trace.result, trace, sep="\n")
plots.kernels.footprints(
    trace.launches[0],
    finding="Each program takes one block, and the last is cut short by its mask",
    setting="n=10, BLOCK=4, float32",
    unit="element",
)

# %% [markdown]
# Three programs, and 80 bytes: masked positions cost no traffic. The function around the kernel, which
# allocates the output and chooses the grid, is its **launcher**.
#
# That ran without a GPU. In this course a kernel that is launched on CPU tensors goes to Triton's
# **interpreter**, which runs the programs one by one in NumPy; the same code on CUDA tensors is compiled.
# The interpreter is slow, so keep inputs small. In return, `print` works inside a kernel (take it out
# afterwards: the compiler may refuse it), and every access is watched. Forget a mask on a GPU and you read, or overwrite, whatever lies next in memory,
# usually with no error. Here:


# %%
@triton.jit
def careless_kernel(x_ptr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    print("program", tl.program_id(0), "has offsets", offsets)
    tl.store(x_ptr + offsets, 0.0)


try:
    careless_kernel[(3,)](torch.ones(10), BLOCK=4)
except IndexError as error:
    print("Stopped:", error)

# %% [markdown]
# ### Exercise: `triton_add`
#
# **Contract.** `x` and `y` are contiguous float32 vectors of one length $n \ge 1$. Return their sum in a
# new tensor. One program stores at most 4096 elements.
#
# **The kernel rules** hold for every Triton exercise in the course:
#
# - Kernels do the arithmetic. torch may only allocate, fill, view, copy and cast.
# - No access is out of bounds, every element of an output is written, and inputs are left unchanged.
# - A masked load with no `other` leaves its hidden lanes undefined. They must not reach an output.
# - `if`, `and`, `or` and `not` are for single values. Blocks have `tl.where`, `&`, `|` and `~`.
# - No [[race]]: within a launch, an element that one program writes is neither read nor written by
#   another, unless all do so by atomic operations.
# - The kernels compile for the A100, RTX 4080 and H100 (`sm_80`, `sm_89` and `sm_90`), and fit in each
#   one's shared memory.
# - The launcher accepts CPU tensors, and the kernels use only `tl` and other `@triton.jit` functions.


# %% answer="triton_add"
@triton.jit
def add_kernel(x_ptr, y_ptr, sum_ptr, n, BLOCK: tl.constexpr):
    ### BEGIN SOLUTION
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < n
    total = tl.load(x_ptr + offsets, mask=inside) + tl.load(y_ptr + offsets, mask=inside)
    tl.store(sum_ptr + offsets, total, mask=inside)
    ### END SOLUTION


def triton_add(x, y):
    """x, y: (n,). Returns x + y."""
    ### BEGIN SOLUTION
    total = torch.empty_like(x)
    add_kernel[(triton.cdiv(len(x), 1024),)](x, y, total, len(x), BLOCK=1024)
    return total
    ### END SOLUTION


# %% example=true
x = torch.arange(5.0)
triton_add(x, 10 * x)

# %% test="add_kernel_works" points=2
checks.kernel_basics.add(triton_add, [8192, 1000, 1])
checks.kernel_basics.add_compiles(triton_add, n=8192)
### BEGIN HIDDEN TESTS
checks.kernel_basics.add(triton_add, [2, 127, 4097, 10_001], seed=501)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Which elements belong to program 2? Which of the last program's offsets do not exist?
# 2. Each of the three accesses uses the same offsets and the same mask, with its own pointer.
# 3. The launcher allocates the result, launches enough programs to cover `len(x)`, and returns the
#    result: a kernel returns nothing. A grid is a tuple even when it has one axis.

# %% [markdown]
# ## How do you point at a tile?
#
# Memory is one long row. A matrix lies in it according to its [[stride|strides]], the number of
# elements that one step along each axis skips:
#
# $$\text{address of } x[i, j] = \text{pointer} + i \cdot \text{stride}_0 + j \cdot \text{stride}_1 .$$
#
# A fresh $3 \times 4$ matrix has strides $(4, 1)$. But a transpose or a slice moves no data: it is the same
# memory with other strides. A kernel that assumes $(4, 1)$ then reads the wrong numbers, and raises nothing.
#
# For a whole tile, put a column of row numbers and a row of column numbers into that formula, and
# broadcasting gives a matrix of addresses. Here it is in plain torch, where each value is its own address.
#
# **Predict:** what are the strides of `x.T`?

# %%
x = torch.arange(12).reshape(3, 4)
rows, columns = torch.tensor([1, 2]), torch.tensor([0, 1, 2])
for name, view in (("x", x), ("x.T", x.T)):
    offsets = rows[:, None] * view.stride(0) + columns[None, :] * view.stride(1)
    print(f"{name}: strides {view.stride()}")
    print(f"  offsets {offsets.tolist()}, and by slicing {view[1:3, 0:3].tolist()}")

# %% [markdown]
# A tile can overhang along either axis. In memory there is no edge to stop it.
#
# **Predict:** in a 3 × 6 matrix, a tile takes rows 1 to 3, and columns 4 to 7. What lies at the address of `x[1, 6]`?

# %%
plots.addresses.pointers((3, 6), rows=range(1, 4), columns=range(4, 8))

# %% [markdown]
# `x[1, 6]` is `x[2, 0]`: a real element, and the wrong one. So the mask needs both axes, `(rows[:, None] < M) & (columns[None, :] < N)`.
#
# ### Drill: `triton_copy`
#
# A drill is a few lines that practise one idea. It is checked, but carries no points.
#
# **Contract.** `x` is a float32 matrix with any strides. Return a copy, made by the kernel.


# %% answer="triton_copy"
@triton.jit
def copy_kernel(x_ptr, y_ptr, x_strides, y_strides, M, N, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    # Copy x[rows, columns] to y. Strides arrive as tuples: x_strides[0], x_strides[1].
    ### BEGIN SOLUTION
    i, j = rows[:, None], columns[None, :]
    tile = tl.load(x_ptr + i * x_strides[0] + j * x_strides[1], mask=(i < M) & (j < N))
    tl.store(y_ptr + i * y_strides[0] + j * y_strides[1], tile, mask=(i < M) & (j < N))
    ### END SOLUTION


def triton_copy(x):
    (M, N), y = x.shape, x.new_empty(x.shape)
    grid = (triton.cdiv(M, 16), triton.cdiv(N, 16))
    copy_kernel[grid](x, y, x.stride(), y.stride(), M, N, BLOCK=16)
    return y


# %% example=true
x = torch.arange(6.0).reshape(2, 3)
triton_copy(x.T)

# %% test="copy_drill" points=0
checks.drills.copy(triton_copy, [(3, 6)])
### BEGIN HIDDEN TESTS
checks.drills.copy(triton_copy, [(17, 33)], seed=511)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. `rows[:, None]` is a column and `columns[None, :]` is a row. Put them into the formula for an address.
# 2. One load and one store, with one mask. Each tensor has its own pointer and its own strides.

# %% [markdown]
# ## How do you sum along a row?
#
# `tl.max(tile, axis=1)` and `tl.sum(tile, axis=1)` reduce each row of a tile to one number. They take in the overhang too, so it now matters what
# a masked load puts there. You choose that with `other=`. Without it those lanes are undefined: a GPU may leave any bits there, and our interpreter leaves NaN.
#
# **Predict:** a row is $(-3, -1, -2)$, in a block of four. With `other=0.0`, what is its maximum? Its sum?

# %%
for other in (0.0, float("-inf")):
    row = torch.tensor([-3.0, -1.0, -2.0, other])
    print(f"other={other}: maximum {row.max()}, sum {row.sum()}")

# %% [markdown]
# Each reduction has its own harmless padding. In these three drills `x` is a contiguous float32 matrix of shape $(M, N)$, and a program has 16 of its rows.
#
# ### Drill: `triton_row_max`
#
# **Contract.** Return each row's maximum. A whole row fits in the tile.


# %% answer="triton_row_max"
@triton.jit
def row_max_kernel(x_ptr, top_ptr, M, N, WIDTH: tl.constexpr):
    rows, columns = tl.program_id(0) * 16 + tl.arange(0, 16), tl.arange(0, WIDTH)
    pointers = x_ptr + rows[:, None] * N + columns[None, :]
    inside = (rows[:, None] < M) & (columns[None, :] < N)
    # Store these rows' maxima in top, a vector of length M.
    ### BEGIN SOLUTION
    tile = tl.load(pointers, mask=inside, other=float("-inf"))
    tl.store(top_ptr + rows, tl.max(tile, axis=1), mask=rows < M)
    ### END SOLUTION


def triton_row_max(x):
    (M, N), top = x.shape, x.new_empty(len(x))
    row_max_kernel[(triton.cdiv(M, 16),)](x, top, M, N, triton.next_power_of_2(N))
    return top


# %% example=true
x = torch.arange(6.0).reshape(2, 3)
triton_row_max(x - 4)

# %% test="row_max_drill" points=0
checks.drills.row_max(triton_row_max, [(1, 3)])
### BEGIN HIDDEN TESTS
checks.drills.row_max(triton_row_max, [(17, 33)], seed=512)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Which padding can never be the maximum? Python writes it `float("-inf")`.
# 2. The result has one axis, so its pointers and its mask have one too. `inside` has two.

# %% [markdown]
# ### Drill: `triton_row_softmax`
#
# **Contract.** Return the softmax of each row. A whole row fits in the tile, and entries may be in the hundreds. The exponential is `tl.exp`.


# %% answer="triton_row_softmax"
@triton.jit
def row_softmax_kernel(x_ptr, p_ptr, M, N, WIDTH: tl.constexpr):
    rows, columns = tl.program_id(0) * 16 + tl.arange(0, 16), tl.arange(0, WIDTH)
    offsets = rows[:, None] * N + columns[None, :]
    inside = (rows[:, None] < M) & (columns[None, :] < N)
    ### BEGIN SOLUTION
    tile = tl.load(x_ptr + offsets, mask=inside, other=float("-inf"))
    weights = tl.exp(tile - tl.max(tile, axis=1)[:, None])
    tl.store(p_ptr + offsets, weights / tl.sum(weights, axis=1)[:, None], mask=inside)
    ### END SOLUTION


def triton_row_softmax(x):
    (M, N), p = x.shape, torch.empty_like(x)
    row_softmax_kernel[(triton.cdiv(M, 16),)](x, p, M, N, triton.next_power_of_2(N))
    return p


# %% example=true
x = torch.arange(6.0).reshape(2, 3)
triton_row_softmax(x)

# %% test="row_softmax_drill" points=0
checks.drills.row_softmax(triton_row_softmax, [(1, 3)])
### BEGIN HIDDEN TESTS
checks.drills.row_softmax(triton_row_softmax, [(17, 33)], seed=513)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. The padding that loses every maximum also has an exponential of 0, so one load serves both reductions.
# 2. A reduction gives a vector. To take it from each *row* of the tile, make it a column with `[:, None]`.

# %% [markdown]
# ### Drill: `triton_row_sum`
#
# A row of any length does not fit in a tile. So loop over its blocks, with an ordinary `for start in range(0, N, BLOCK)`, and carry a total.
#
# **Contract.** Return each row's sum, loading `BLOCK` columns at a time.


# %% answer="triton_row_sum"
@triton.jit
def row_sum_kernel(x_ptr, total_ptr, M, N, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * 16 + tl.arange(0, 16)
    total = tl.zeros([16], tl.float32)
    ### BEGIN SOLUTION
    for start in range(0, N, BLOCK):
        i, j = rows[:, None], start + tl.arange(0, BLOCK)[None, :]
        total += tl.sum(tl.load(x_ptr + i * N + j, mask=(i < M) & (j < N), other=0.0), axis=1)
    ### END SOLUTION
    tl.store(total_ptr + rows, total, mask=rows < M)


def triton_row_sum(x):
    (M, N), total = x.shape, x.new_empty(len(x))
    row_sum_kernel[(triton.cdiv(M, 16),)](x, total, M, N, BLOCK=16)
    return total


# %% example=true
triton_row_sum(torch.ones(2, 40))

# %% test="row_sum_drill" points=0
checks.drills.row_sum(triton_row_sum, [(1, 100)])
### BEGIN HIDDEN TESTS
checks.drills.row_sum(triton_row_sum, [(17, 33)], seed=514)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. What changes from turn to turn? The columns do, and so the pointers and the mask.
# 2. The columns are `start + tl.arange(0, BLOCK)`. Which padding adds nothing to a sum?

# %% [markdown]
# ## How do you multiply tiles?
#
# Now we can multiply matrices. In $C = AB$, with $A$ of shape $(M, K)$ and $B$ of shape $(K, N)$, give each
# program one tile of $C$, on a grid with two axes. That tile is a sum of small products, along a band of
# $A$'s rows and down a band of $B$'s columns:
#
# $$C_{IJ} = \sum_{R} A_{IR}\, B_{RJ} \qquad (I, J \text{ and } R \text{ are blocks of indices, so every factor is a tile}).$$
#
# The sum is an ordinary `for` loop *inside* the program. Notice the pattern, because attention has the
# same one: **what is independent goes in the grid, and what is summed goes in a loop.**
#
# | You need | Triton | Mind |
# |---|---|---|
# | A running sum | `tl.zeros([ROWS, COLUMNS], tl.float32)` | Keep it in float32 whatever the inputs are. `tl.store` converts to the output's dtype |
# | A product of tiles | `tl.dot(a, b, input_precision="ieee")` | Both have one dtype, and no side is under 16. The result is float32 |
# | A mask with two axes | `(rows[:, None] < M) & (columns[None, :] < N)` | `&`, not `and` |
# | Zeros where it is off | `tl.load(..., mask=..., other=0.0)` | Zeros add nothing to a sum. |
#
# `tl.dot` is what reaches the [[tensor core|tensor cores]]. They have no true float32 mode, so by default
# float32 factors are first rounded to [[TF32]], with three digits. `"ieee"` asks for all seven, and changes nothing
# for fp16. Our interpreter rounds as a GPU would, so you will notice if you leave it out.
#
# ### Exercise: `triton_matmul`
#
# **Contract.** `a` has shape $(M, K)$ and `b` has shape $(K, N)$, with any sizes from 1 and any strides, 0 included. Both
# are float16 or both float32. Return $ab$ in that dtype, with at most four times the error of PyTorch's own
# product, plus a few roundings. `tl.dot` does the products, on tiles whose sides are from 16 to 128. The kernel
# rules hold; compiling is tried in float16.


# %% answer="triton_matmul"
@triton.jit
def matmul_kernel(a_ptr, b_ptr, c_ptr, a_strides, b_strides, c_strides, M, K, N, BLOCK: tl.constexpr):  # fmt: skip
    # In 64 bits, because an index times a stride can pass 2**31.
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.program_id(1).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    # Compute and store c[rows, columns]. Strides arrive as tuples: a_strides[0], a_strides[1].
    ### BEGIN SOLUTION
    rows, columns = rows[:, None], columns[None, :]
    total = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, K, BLOCK):
        inner = start + tl.arange(0, BLOCK).to(tl.int64)
        a_tile = a_ptr + rows * a_strides[0] + inner[None, :] * a_strides[1]
        b_tile = b_ptr + inner[:, None] * b_strides[0] + columns * b_strides[1]
        a = tl.load(a_tile, mask=(rows < M) & (inner[None, :] < K), other=0.0)
        b = tl.load(b_tile, mask=(inner[:, None] < K) & (columns < N), other=0.0)
        total += tl.dot(a, b, input_precision="ieee")
    c_tile = c_ptr + rows * c_strides[0] + columns * c_strides[1]
    tl.store(c_tile, total, mask=(rows < M) & (columns < N))
    ### END SOLUTION


def triton_matmul(a, b):
    """a: (M, K). b: (K, N). Returns a @ b."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty((M, N))
    grid = (triton.cdiv(M, 64), triton.cdiv(N, 64))
    matmul_kernel[grid](a, b, c, a.stride(), b.stride(), c.stride(), M, K, N, BLOCK=64)
    return c


# %% example=true
x = torch.arange(6.0).reshape(2, 3)
triton_matmul(x, x.T)

# %% test="matmul_values" points=1.5
checks.kernel_basics.matmul(triton_matmul, [(128, 128, 128), (70, 150, 33)])
### BEGIN HIDDEN TESTS
checks.kernel_basics.matmul(
    triton_matmul, [(1, 1, 1), (131, 7, 140), (3, 1000, 18), (20, 129, 1)], seed=502
)
### END HIDDEN TESTS

# %% test="matmul_compiles" points=2.5
checks.kernel_basics.matmul_compiles(triton_matmul, (512, 512, 512))
### BEGIN HIDDEN TESTS
checks.kernel_basics.matmul_compiles(triton_matmul, (300, 1024, 256))
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. On one turn of the loop, which rows and columns of `a` do you need, and which of `b`? Which
#    range do the two share?
# 2. The shared range is a third block of indices, which moves with the loop. It numbers the columns
#    of `a`'s tile, so it is a row vector there, and the rows of `b`'s, so it is a column vector there.
# 3. Start a float32 sum; loop with `range(0, K, BLOCK)`; form two tiles of addresses, each with its
#    own two-axis mask; load, multiply and add. Store once, after the loop, under a third mask.

# %% [markdown]
# ## What changes between NumPy and the kernel?
#
# Attention is that loop with a softmax in the middle. Query blocks are independent, and so are heads and
# batch entries: those are the three axes of the grid. Key blocks are summed: they are the loop. Each turn is
# the update from notebook 3, starting from $m = -\infty$, $l = 0$ and $\mathrm{acc} = 0$:
#
# $$
# \begin{aligned}
# S &= Q_I K_J^\top / \sqrt{d} & m' &= \max\bigl(m,\ \operatorname{rowmax}(S)\bigr) \\
# \tilde P &= e^{\,S - m'} & \alpha &= e^{\,m - m'} \\
# l' &= \alpha\, l + \operatorname{rowsum}(\tilde P) & \mathrm{acc}' &= \alpha\, \mathrm{acc} + \tilde P\, V_J
# \end{aligned}
# $$
#
# At the end, $O_I = \mathrm{acc}/l$ and $L_I = m + \log l$, which the code calls `lse`. Most of the
# translation is spelling:
#
# | NumPy | Triton |
# |---|---|
# | `np.full(n, -np.inf)` | `tl.full([N], float("-inf"), tl.float32)` |
# | `x.T`, `x.astype(y.dtype)` | `tl.trans(x)`, `x.to(y.dtype)` |
# | `x.max(axis=1)`, `x.sum(axis=1)` | `tl.max(x, axis=1)`, `tl.sum(x, axis=1)` |
# | `np.maximum`, `np.minimum`, `np.where`, `np.exp`, `np.log` | The same names, in `tl` |
# | `x[hidden] = value` | `tl.where(hidden, value, x)`: a block cannot be sliced, or assigned to in part |
#
# Three things are more than spelling.
#
# **The tail needs two masks.** In the matrix product, zeros were harmless padding. Are they here? Take
# one real key with score 0 and value 10, in a block of four.
#
# **Predict:** the right output is 10. What comes out if the other three keys are loaded as zeros?

# %%
scores, values = torch.tensor([0.0, 0, 0, 0]), torch.tensor([10.0, 0, 0, 0])
exists = torch.arange(4) < 1
print("padded with zeros:", (scores.softmax(0) @ values).item())
print("and then hidden:  ", (scores.where(exists, float("-inf")).softmax(0) @ values).item())

# %% [markdown]
# A key of zeros scores 0, and $e^0$ is a full share of the weight. So the mask on the *load* protects memory,
# and a second mask, which sets the *scores* to $-\infty$, protects the softmax. The causal mask joins that
# second one. Queries past $T$ need only the first: rows do not mix, and you will not store theirs.
#
# **There are two precisions.** Tensor cores are fast on 2-byte inputs, while sums and exponentials need float32.
# So $Q$, $K$ and $V$ stay as they were loaded; $S$, $m$, $l$ and $\mathrm{acc}$ are float32; and $\tilde P$ is cast
# down to $V$'s dtype just as it enters its product. It lies between 0 and 1, so that cast cannot overflow.
#
# **The compiler accepts less than Python does.** A variable keeps one type and shape through a loop, so $m$ must
# start as a vector and not as a bare `float("-inf")`. There is no `break` or `continue`: to skip future tiles, end
# the loop's `range` sooner; its bounds, unlike those of `tl.arange`, may be computed as the kernel runs.
# An `if` on a `tl.constexpr` such as `CAUSAL` is free, because the compiler builds one kernel for each
# value. The interpreter would let a changed shape or a `break` pass, which is why the last check compiles.
#
# ### Exercise: `triton_attention`
#
# The launcher and the addresses are written for you. Read them first, then fill in the kernel. The first check
# needs no masks at all; add those for the tail, then the causal one.
#
# **Contract.** `q`, `k` and `v` have one shape $(B, H, T, d)$ and any strides, 0 included, with $T \ge 1$ and $d$ one of 16,
# 32, 64 and 128. They are float16, [[bf16]] or float32.
#
# 1. Return `(o, lse)`. `o` has the inputs' shape and dtype. `lse` is float32, of shape $(B, H, T)$: the natural
#    [[logsumexp]] of each row of scaled, masked scores.
# 2. Against float64, the error is at most four times that of `plain_attention` in the same dtype, plus a few
#    roundings. That holds for scores of several hundred, of either sign, and for `v` in the hundreds.
# 3. `tl.dot` does both products, on tiles whose sides are from 16 to 128. The memory that you use grows no
#    faster than $T$: there is no $T \times T$ buffer.
# 4. With `causal`, row $i$ attends to keys $j \le i$, and a tile with no such pair costs no arithmetic.
# 5. The kernel rules hold. Compiling is tried in float16 at $d = 64$.
#
# You may change anything in the cell. If the launcher takes `BLOCK_Q` and `BLOCK_K`, as this one does, it must be
# right when they differ, or else refuse them with an `assert`. The demos below pass them too.


# %% answer="triton_attention"
@triton.jit
def row_pointers(x_ptr, strides, batch, head, rows, d: tl.constexpr):
    """The addresses of x[batch, head, rows, :], as a block of shape (len(rows), d)."""
    first = x_ptr + batch * strides[0] + head * strides[1]
    rows, columns = rows.to(tl.int64)[:, None], tl.arange(0, d).to(tl.int64)[None, :]
    return first + rows * strides[2] + columns * strides[3]


@triton.jit
def attention_kernel(
    q_ptr, k_ptr, v_ptr, o_ptr, lse_ptr, q_strides, k_strides, v_strides, o_strides, H, T, scale,
    d: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    # In 64 bits, like the rows above: a tensor can hold more than 2**31 elements.
    head, batch = tl.program_id(1).to(tl.int64), tl.program_id(2).to(tl.int64)
    q_start = tl.program_id(0) * BLOCK_Q
    rows = q_start + tl.arange(0, BLOCK_Q)
    lse_pointers = lse_ptr + (batch * H + head) * T + rows
    # Load these rows of q, walk through the key blocks, then store these rows of o and lse.
    ### BEGIN SOLUTION
    inside = rows[:, None] < T
    q = tl.load(row_pointers(q_ptr, q_strides, batch, head, rows, d), mask=inside, other=0.0)
    m = tl.full([BLOCK_Q], float("-inf"), tl.float32)
    l = tl.zeros([BLOCK_Q], tl.float32)
    acc = tl.zeros([BLOCK_Q, d], tl.float32)
    k_stop = T
    if CAUSAL:
        k_stop = tl.minimum(q_start + BLOCK_Q, T)
    for k_start in range(0, k_stop, BLOCK_K):
        keys = k_start + tl.arange(0, BLOCK_K)
        exists = keys[:, None] < T
        k = tl.load(row_pointers(k_ptr, k_strides, batch, head, keys, d), mask=exists, other=0.0)
        v = tl.load(row_pointers(v_ptr, v_strides, batch, head, keys, d), mask=exists, other=0.0)
        s = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        allowed = keys[None, :] < T
        if CAUSAL:
            allowed = allowed & (keys[None, :] <= rows[:, None])
        s = tl.where(allowed, s, float("-inf"))
        m_new = tl.maximum(m, tl.max(s, axis=1))
        alpha = tl.exp(m - m_new)
        p = tl.exp(s - m_new[:, None])
        l = alpha * l + tl.sum(p, axis=1)
        acc = alpha[:, None] * acc + tl.dot(p.to(v.dtype), v, input_precision="ieee")
        m = m_new
    tl.store(row_pointers(o_ptr, o_strides, batch, head, rows, d), acc / l[:, None], mask=inside)
    tl.store(lse_pointers, m + tl.log(l), mask=rows < T)
    ### END SOLUTION


def triton_attention(q, k, v, causal=False, **tuning):
    """q, k, v: (B, H, T, d). Returns o: (B, H, T, d) and lse: (B, H, T)."""
    B, H, T, d = q.shape
    # Exact float32 products take so many registers that wide rows need smaller tiles.
    block = {16: 64, 32: 32, 64: 32, 128: 16}[d] if q.dtype == torch.float32 else 64
    tuning = {"BLOCK_Q": block, "BLOCK_K": block, "num_warps": 4, "num_stages": 2} | tuning
    o, lse = q.new_empty(q.shape), q.new_empty((B, H, T), dtype=torch.float32)
    grid = (triton.cdiv(T, tuning["BLOCK_Q"]), H, B)
    attention_kernel[grid](
        q, k, v, o, lse, q.stride(), k.stride(), v.stride(), o.stride(), H, T, d**-0.5,
        d=d, CAUSAL=causal, **tuning,
    )  # fmt: skip
    return o, lse


# %% example=true
torch.manual_seed(0)
q, k, v = torch.randn(3, 1, 1, 40, 16)
o, lse = triton_attention(q, k, v, causal=True)
print("PyTorch:", plain_attention(q, k, v, causal=True)[0][0, 0, -1, :4])
o[0, 0, -1, :4], lse[0, 0, :3]

# %% [markdown] hints=true
# 1. Put your `flash_attention` beside this cell. Its outer loop is now the grid. Which of its lines
#    run before the key loop, which inside it, and which after?
# 2. Each slice of `Q`, `K`, `V` or `O` becomes a load or a store at `row_pointers(...)`, with that
#    tensor's pointer and strides. Inside the loop you need the keys' positions, made as `rows` is.
# 3. The mask of a load has one entry for each row of that block, so it is a column. In the tile of
#    scores the keys run along the *columns*, so there the same test is a row.
# 4. For `CAUSAL`, compare the keys' positions with `rows`, and stop the loop after the last key that
#    this block's last row may see. Work that bound out before the loop.

# %% [markdown]
# Shapes are `(B, H, T, d)`, and take turns at float32 and float16. The first checks try bf16 too. Each check owns one difficulty, so a mistake
# costs points once. A note under a tick costs nothing.

# %% test="kernel_values" points=3
checks.kernel_forward.values(triton_attention, [(1, 1, 256, 16), (1, 2, 128, 64)])
### BEGIN HIDDEN TESTS
checks.kernel_forward.values(triton_attention, [(2, 3, 128, 32), (1, 1, 128, 128)], seed=503)
### END HIDDEN TESTS

# %% test="kernel_ragged" points=2
checks.kernel_forward.any_length(triton_attention, [(1, 1, 130, 16), (1, 1, 1, 32)])
### BEGIN HIDDEN TESTS
checks.kernel_forward.any_length(
    triton_attention, [(2, 1, 1, 64), (1, 2, 65, 16), (1, 1, 143, 128), (3, 1, 15, 32)], seed=504
)
### END HIDDEN TESTS

# %% test="kernel_causal" points=2
checks.kernel_forward.causal(triton_attention, [(1, 1, 256, 16), (1, 2, 70, 64)])
### BEGIN HIDDEN TESTS
checks.kernel_forward.causal(
    triton_attention, [(1, 1, 257, 32), (2, 1, 1, 16), (2, 2, 33, 128)], seed=505
)
### END HIDDEN TESTS

# %% test="kernel_strides" points=1
checks.kernel_forward.any_strides(triton_attention, [(1, 2, 20, 16), (2, 1, 24, 32)])
### BEGIN HIDDEN TESTS
checks.kernel_forward.any_strides(
    triton_attention, [(3, 2, 17, 16), (1, 2, 9, 64), (1, 1, 131, 16)], seed=506
)
### END HIDDEN TESTS

# %% test="kernel_lse" points=2
checks.kernel_forward.logsumexp(triton_attention, [(1, 1, 256, 16), (1, 2, 128, 64)])
### BEGIN HIDDEN TESTS
checks.kernel_forward.logsumexp(triton_attention, [(2, 3, 128, 32), (1, 1, 128, 128)], seed=503)
### END HIDDEN TESTS

# %% test="kernel_extreme_scores" points=2
checks.kernel_forward.extreme_scores(triton_attention, T=20, d=16)
### BEGIN HIDDEN TESTS
checks.kernel_forward.extreme_scores(triton_attention, T=133, d=32, seed=507)
### END HIDDEN TESTS

# %% test="kernel_trace" points=3 seconds=120
checks.kernel_forward.no_races(triton_attention, [(1, 1, 130, 16)])
checks.kernel_forward.blocked(triton_attention, T=256, d=16)
### BEGIN HIDDEN TESTS
checks.kernel_forward.no_races(triton_attention, [(2, 2, 35, 32)])
checks.kernel_forward.blocked(triton_attention, T=256, d=64)
### END HIDDEN TESTS

# %% test="kernel_compiles" points=3 seconds=180
checks.kernel_forward.compiles(triton_attention, T=1024, causal=True)
### BEGIN HIDDEN TESTS
checks.kernel_forward.compiles(triton_attention, T=2000, causal=False)
### END HIDDEN TESTS

# %% [markdown]
# The next cell measures the errors themselves, in each dtype. With a GPU it runs your *compiled* kernel.

# %%
with workbench.card() as device:
    print(workbench.accuracy.report(triton_attention, device))

# %% [markdown]
# ## What did each program touch?
#
# **Predict:** in a causal pass over one head, which tensors have rows that several programs read? Do all the
# programs have the same amount of work?

# %%
q, k, v = torch.randn(3, 1, 1, 384, 64, dtype=torch.float16)
trace = workbench.tracer.trace(triton_attention, q, k, v, causal=True)
print(trace)
plots.kernels.footprints(
    trace.launches[-1],
    finding="A program owns its rows of q, o and lse, and shares the earlier rows of k and v",
    setting="one head, T=384, d=64, causal",
)

# %% [markdown]
# Every written row has one owner, so there is nothing to race for. The staircase is the causal skip: the last
# program has six times the work of the first. And no panel is $T \times T$, since the scores never had an address.
#
# In notebook 3 you derived a formula for the traffic. Now we can count the bytes, and see whether it was true.

# %%
from flashcourse.lesson import earlier

flash_hbm_bytes = earlier.answer("flash_hbm_bytes")
lengths, traced, formula = [128, 256, 512, 1024], {}, {}
inputs = [torch.randn(3, 1, 1, T, 64, dtype=torch.float16) for T in lengths]
for block in (32, 128):
    name, tiles = f"{block} query rows", {"BLOCK_Q": block, "BLOCK_K": 128}
    traced[name] = [workbench.tracer.trace(triton_attention, *x, **tiles).n_bytes for x in inputs]
    formula[name] = [flash_hbm_bytes(T, 64, block) for T in lengths]
plots.kernels.traffic(lengths, traced, formula, setting="one head, d=64, float16, no mask")

# %% [markdown]
# The small excess is `lse`, which the formula left out. The trace also counts the FLOP in `tl.dot`, so it gives your
# kernel's [[arithmetic intensity]] with no formula at all.

# %%
q, k, v = torch.randn(3, 1, 1, 1024, 64, dtype=torch.float16)
intensities = {}
for block in (32, 64, 128):
    trace = workbench.tracer.trace(triton_attention, q, k, v, BLOCK_Q=block, BLOCK_K=128)
    intensities[f"{block} query rows"] = trace.flops / trace.n_bytes
plots.costs.roofline(
    gpus.gpu("RTX 4080"),
    intensities,
    finding="Doubling the query block nearly doubles your kernel's intensity",
    basis="Measured intensities (traced: T=1024, d=64, float16), under a roof modelled from the vendor's peak rates.",
)

# %% [markdown]
# These are the bytes that the kernel *asks* for. On a card, the [[L2 cache]] serves many of the repeated reads, so
# the true points lie further right. Either way, taller tiles look better. Why stop at 128?
#
# ## Would it fit?
#
# A compiler needs no GPU, only a GPU's name. It reports on two kinds of [[SRAM]], which fail differently.
#
# - [[shared memory|Shared memory]] holds the blocks of $Q$, $K$ and $V$ on their way to the tensor cores. With
#   `num_stages` above 1, the next blocks are fetched while this one is multiplied, which takes more buffers.
#   Ask for more than the card has, and the kernel **does not launch**.
# - [[register|Registers]] hold $S$ and $\mathrm{acc}$, divided among the program's threads: `num_warps` [[warp|warps]] of 32.
#   A thread may have 255. What does not fit **spills** to far slower memory, and nothing warns you.
#
# **Predict:** 4 warps are 128 threads, and a register holds one float32. How many registers of each thread do
# $S$ and $\mathrm{acc}$ fill, at $d = 64$, with a 64 × 64 tile? With 128 × 128?

# %%
q = torch.empty(1, 1, 1024, 64, dtype=torch.float16)
compiler = workbench.compiler
builds = [compiler.build(arch, triton_attention, q, q, q, True)[-1] for arch in compiler.TARGETS]
print(compiler.table(builds))

by_tile = {}
for rows, keys in [(32, 32), (64, 64), (128, 64), (128, 128), (128, 256)]:
    tuning = {"BLOCK_Q": rows, "BLOCK_K": keys, "num_warps": 4, "num_stages": 3}
    by_tile[f"{rows}×{keys}"] = compiler.build("sm_89", triton_attention, q, q, q, True, **tuning)[
        -1
    ]
plots.kernels.resources(by_tile, setting="d=64, float16, causal, 4 warps, 3 stages")

# %% [markdown]
# They fill 64 and 192, before any address, mask or input. So registers run out first, and shared memory soon after.
# In the table, `mma` is the tensor-core instruction that one warp issues, and `wgmma` is the H100's larger one, which
# four warps issue together.
#
# ## You have written version 2
#
# The first FlashAttention had the same tiles as yours, arranged differently. FlashAttention-2
# ([Dao, 2023](https://arxiv.org/abs/2307.08691)) reports 1.7 to 3 times its speed on an A100, from three changes.
#
# 1. **One division, at the end.** Version 1 kept the output normalised after every tile. That is only a few operations
#    for each entry, but they run on the ordinary units, which on an A100 have a sixteenth of the tensor cores' rate.
# 2. **Programs along the sequence.** Version 1 had one program for each head of each batch entry, with the key loop
#    outermost. Long sequences come in small batches: one sequence with 12 heads gave work to 12 of the A100's 108 SMs.
#    With query blocks in the grid, the longer the sequence, the more programs there are.
# 3. **Warps split by query rows.** Version 1 gave each warp some of the *keys*. Each then held a partial sum for the
#    same rows, and they had to stop and add them up through shared memory. Give each warp its own *rows*, and they have
#    nothing to exchange. It is the grid's rule again, one level down: divide what is independent, not what is summed.
#
# You wrote the first two. The third is the compiler's job in Triton, and you steer it with the tile's shape and `num_warps`.
#
# [Notebook 12](12_making_it_fast.ipynb) goes on from here: it opens your kernel's compiled loop, and tunes it step by step. After the course,
# `flashcourse verify` runs checks like these on a kernel in a file of your own.
#
# ## Check yourself

# %% [markdown] quiz=true
# **1. T = 100, BLOCK_K = 64, and keys past T are loaded as zeros. Without a causal mask, what else do they need?**
#
# - [ ] Nothing: zeros add nothing :: They add nothing to acc, but each scores 0 and adds its weight to $l$.
#   The output comes out too small.
# - [x] Their scores must be set to minus infinity :: Only that gives them a weight of exactly zero.
# - [ ] They should be loaded as minus infinity instead :: A score is a dot product, and a query has entries of both
#   signs. You would get NaN.

# %% [markdown] quiz=true within=0
# **2. With B = 2, H = 12, T = 1000 and tiles of 128 queries by 64 keys, how many programs run?**
#
# - [ ] 168 :: That rounds 1000 / 128 down, and leaves the last 104 rows of each head unwritten.
# - [x] 192 :: There are 8 query blocks for each of 24 heads.
# - [ ] 3072 :: That is the number of tiles. Key blocks are turns of a loop inside a program.

# %% [markdown] quiz=true
# **3. A kernel needs 120 KiB of shared memory, and gives the right values in the interpreter. Where does it run?**
#
# - [ ] On any card, more slowly on the small ones :: That is what happens with too many registers. Shared memory does not spill.
# - [x] On an A100, but not on an RTX 4080 :: They give a program 163 and 99 KiB. The newer card is the smaller here.
# - [ ] Nowhere: it would not have compiled :: It compiles. The error comes at launch, which is why the check compares the sizes.

# %% [markdown]
# ## Summary
#
# - A kernel is a loop's body. Independent work goes in the grid, and sums go in a loop inside the program.
# - Addresses come from strides. One mask keeps loads in bounds, and another keeps padding out of the softmax.
# - Tall tiles raise the intensity, until registers and shared memory run out. The compiler can tell you when.
#
# **Next:** in the backward pass, no one way of dividing the work gives every result a single owner.
# [Notebook 6](06_triton_backward.ipynb) solves that, and puts your kernels into GPT-2.
