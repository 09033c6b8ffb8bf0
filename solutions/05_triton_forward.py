# %% [markdown]
# # 5. The forward pass in Triton
#
# Your NumPy version has the right arithmetic, but it cannot keep a tile in the GPU's on-chip memory. If you
# translated it to PyTorch line by line, each line would be a separate [[kernel]]. Each kernel would read its inputs
# from [[HBM]], which CUDA calls global memory, and write its result back there. To
# [[kernel fusion|fuse]] the lines into one kernel, we have to write that kernel ourselves.
#
# With [[Triton]], you write Python that works on small arrays, called blocks, and its compiler turns that into
# GPU code. You will write three kernels: a vector addition, a matrix multiplication, and attention. Four short
# drills prepare you for them.
#
# **By the end you can**
#
# - write a Triton kernel with a grid, pointers and masks, and read its trace;
# - write FlashAttention's forward pass for whole batches, in any memory layout;
# - tell, without running it on a GPU, how many bytes a kernel moves and whether it fits on a given GPU.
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
# ## How does a loop become a kernel?
#
# Here is a loop that squares a vector, a block at a time:
#
# ```python
# for start in range(0, n, BLOCK):
#     y[start : start + BLOCK] = x[start : start + BLOCK] ** 2
# ```
#
# The iterations do not depend on one another, so they could all run at the same time. In Triton you write only
# the *body* of the loop, and you launch a [[grid]] of copies of it. Each copy is a [[program]], which CUDA calls a
# thread block. The GPU assigns the programs to its [[SM|SMs]], in no guaranteed order. All programs run the
# same code, and each finds its own part of the work from its index, `tl.program_id`.
#
# A kernel cannot slice a tensor, because it does not receive tensors. It receives a **pointer** to the first
# element of each tensor, and it computes the addresses of the elements that it needs:
#
# | NumPy | Triton |
# |---|---|
# | the index of the iteration | `tl.program_id(0)` |
# | `start : start + BLOCK` | `start + tl.arange(0, BLOCK)`, a block of offsets |
# | read `x[...]` | `tl.load(x_ptr + offsets)`: from HBM to the chip |
# | write `y[...] =` | `tl.store(y_ptr + offsets, values)`: from the chip to HBM |
#
# All the computation between a load and a store happens on the chip, so you decide exactly what moves to and from HBM.
# `@triton.jit` makes a function a kernel, and `kernel[grid](...)` launches it. The grid is a tuple,
# with the number of programs along each axis.
#
# The size of a block must be a power of two, and it must be known at compile time. The annotation `tl.constexpr`
# declares such a compile-time constant. Both arguments of `tl.arange` must be constants too, which is why we add `start` afterwards.
#
# A NumPy slice can be shorter at the end of a vector, but a Triton block cannot. If $n$ is not a multiple of the block size,
# the last block extends past the end of the vector. We call it a *partial block*, or the *tail*. A **mask** tells a load or a store
# which positions of the block to use: it skips those where the mask is false.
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
    finding="Each program handles one block, and the mask skips the positions past the end",
    setting="n=10, BLOCK=4, float32",
    unit="element",
)

# %% [markdown]
# Three programs run, and they move 80 bytes, because masked positions cause no memory traffic. The Python function that
# allocates the output, chooses the grid and launches the kernel is called the kernel's **launcher**.
#
# That cell ran without a GPU. In this course, a kernel that is launched on CPU tensors runs in Triton's
# **interpreter**, which executes the programs one by one in NumPy. On CUDA tensors, the same code is compiled.
#
# The interpreter is slow, so keep your inputs small. It has two advantages. First, `print` works inside a kernel. (Remove it
# afterwards, because the compiler may refuse it.) Second, our **tracer** records every load and store, and that record is called a **trace**. (A trace names a program by three indices, of which the unused ones are 0.)
# If you forget a mask on a GPU, the kernel reads or
# overwrites whatever comes next in memory, usually with no error. Here the same mistake raises an error:


# %%
@triton.jit
def unmasked_kernel(x_ptr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    print("program", tl.program_id(0), "has offsets", offsets)
    tl.store(x_ptr + offsets, 0.0)


try:
    unmasked_kernel[(3,)](torch.ones(10), BLOCK=4)
except IndexError as error:
    print("Stopped:", error)

# %% [markdown]
# ### Exercise: `triton_add`
#
# **Contract.** `x` and `y` are contiguous float32 vectors of the same length $n \ge 1$. Return their sum in a
# new tensor. One program may store at most 4096 elements.
#
# **The kernel rules** hold for every Triton exercise in the course:
#
# - Kernels do the arithmetic. The launcher may use torch only to allocate, fill, view, copy and cast tensors.
# - No access is out of bounds, every element of an output is written, and inputs are left unchanged.
# - A position in a block is called a *lane*. After a masked load, the masked lanes hold undefined values, unless the load's
#   argument `other` gives them a value. Undefined values must not affect an output.
# - Use `if`, `and`, `or` and `not` only on single values. On blocks, use `tl.where`, `&`, `|` and `~`.
# - There is no [[race]]. Within one launch, if a program writes an element, no other program reads or writes it,
#   unless all of these accesses are [[atomic operation|atomic operations]].
# - The kernels compile for the A100, RTX 4080 and H100, whose architectures are called `sm_80`, `sm_89` and `sm_90`. They fit in
#   the [[shared memory]] of each of these GPUs.
# - The launcher accepts CPU tensors, and the kernels call only `tl` functions and other `@triton.jit` functions.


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
# 1. Which elements belong to program 2? Which offsets of the last program are past the end of the vectors?
# 2. The two loads and the store use the same offsets and the same mask. Each has its own pointer.
# 3. A kernel returns nothing. So the launcher allocates the result, launches enough programs to cover `len(x)`
#    elements, and returns the result. A grid is a tuple even when it has only one axis.

# %% [markdown]
# ## How do you address a tile?
#
# Memory is one long sequence of elements. The [[stride|strides]] of a matrix say where each of its entries is. The stride of an axis is
# the number of elements in memory from one index on that axis to the next:
#
# $$\text{address of } x[i, j] = \text{pointer} + i \cdot \text{stride}_0 + j \cdot \text{stride}_1 .$$
#
# A new, contiguous $3 \times 4$ matrix has strides $(4, 1)$. But a transpose or a slice moves no data: it is a view of the same
# memory, with its own shape and strides. A kernel that assumes $(4, 1)$ then reads the wrong numbers, and it raises no error.
#
# From here on, a *tile* is any block with two axes. To address a whole tile, use a column vector of row indices for $i$, and a row vector of column indices for $j$.
# Broadcasting then gives a matrix of addresses. The next cell does this in plain torch. Each value in `x` equals its own offset in memory, so you can compare the computed offsets with the values of a slice.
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
# The strides of `x.T` are $(1, 4)$: a transpose swaps them.
#
# A tile can extend past the matrix along either axis. In memory, nothing marks the end of a row.
#
# **Predict:** in a 3 × 6 matrix, a tile covers rows 1 to 3, and columns 4 to 7. What is stored at the address of `x[1, 6]`?

# %%
plots.addresses.pointers((3, 6), rows=range(1, 4), columns=range(4, 8))

# %% [markdown]
# The address of `x[1, 6]` holds `x[2, 0]`, which is a real element but the wrong one. So the mask must test both axes: `(rows[:, None] < M) & (columns[None, :] < N)`.
#
# ### Drill: `triton_copy`
#
# A drill is an exercise of a few lines that practises one idea. It is checked, but it has no points.
#
# **Contract.** `x` is a float32 matrix with any strides. Return a copy, made by the kernel.


# %% answer="triton_copy"
@triton.jit
def copy_kernel(x_ptr, y_ptr, x_strides, y_strides, M, N, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    # Copy x[rows, columns] to y. The strides are tuples: x_strides[0], x_strides[1].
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
# 1. `rows[:, None]` is a column and `columns[None, :]` is a row. Use them as $i$ and $j$ in the formula for an address.
# 2. You need one load and one store, with the same mask. Each tensor has its own pointer and its own strides.

# %% [markdown]
# ## How do you sum along a row?
#
# `tl.max(tile, axis=1)` and `tl.sum(tile, axis=1)` are *reductions*: they reduce each row of a tile to one number. A reduction includes the masked lanes, so
# their values now matter. You choose this padding with the load's argument `other=`. Without it, those lanes are undefined: a GPU may leave any bits there, and our interpreter leaves NaN.
#
# **Predict:** a row is $(-3, -1, -2)$, in a block of four. With `other=0.0`, what is its maximum, and what is its sum?

# %%
for other in (0.0, float("-inf")):
    row = torch.tensor([-3.0, -1.0, -2.0, other])
    print(f"other={other}: maximum {row.max()}, sum {row.sum()}")

# %% [markdown]
# With zeros as padding, the sum is right but the maximum is wrong. So each reduction needs padding that cannot change its result.
#
# In the next three drills, `x` is a contiguous float32 matrix of shape $(M, N)$, and each program handles 16 of its rows.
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
# 1. Which padding value can never exceed a real entry? In Python it is written `float("-inf")`.
# 2. The result has one axis, so the pointers and the mask of the store need one axis too. `inside` has two.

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
# 1. The padding that cannot change a maximum also has an exponential of 0, so one load is enough for both reductions.
# 2. A reduction gives a vector. To subtract one of its entries from each *row* of the tile, make it a column vector with `[:, None]`.

# %% [markdown]
# ### Drill: `triton_row_sum`
#
# A long row does not fit in a tile. So loop over its blocks with an ordinary `for start in range(0, N, BLOCK)`, and keep a running total.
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
# 1. What changes from one iteration to the next? The column indices change, and so do the pointers and the mask.
# 2. The columns are `start + tl.arange(0, BLOCK)`. Which padding adds nothing to a sum?

# %% [markdown]
# ## How do you multiply tiles?
#
# Now we can write a matrix multiplication, which is also called a matmul or a GEMM. In $C = AB$, $A$ has shape $(M, K)$ and $B$ has shape $(K, N)$.
# We use a grid with two axes, and each program computes one tile of $C$. That tile is a sum of products of tiles. The factors come from one
# block of $A$'s rows and one block of $B$'s columns:
#
# $$C_{IJ} = \sum_{R} A_{IR}\, B_{RJ} \qquad (I, J \text{ and } R \text{ are blocks of indices, so every factor is a tile}).$$
#
# The sum is an ordinary `for` loop *inside* the program, and the running sum is called the [[accumulator]]. Attention follows the
# same rule: **independent work goes in the grid, and a sum goes in a loop.**
#
# | You need | Triton | Note |
# |---|---|---|
# | An accumulator | `tl.zeros([ROWS, COLUMNS], tl.float32)` | Keep it in float32, whatever the dtype of the inputs. `tl.store` converts it to the output's dtype |
# | A product of tiles | `tl.dot(a, b, input_precision="ieee")` | Both tiles must have the same dtype, and the side that they share must be at least 16. The result is float32 |
# | A mask with two axes | `(rows[:, None] < M) & (columns[None, :] < N)` | Write `&`, not `and` |
# | Zeros in the masked lanes | `tl.load(..., mask=..., other=0.0)` | Zeros add nothing to a sum |
#
# `tl.dot` is the operation that uses the [[tensor core|tensor cores]]. They have no true float32 mode, so by default
# float32 operands are first rounded to [[TF32]], which has about three decimal digits. `input_precision="ieee"` keeps all seven digits of float32, and it has no effect on
# float16 operands. Our interpreter rounds as a GPU would, so the checks fail if you leave it out.
#
# ### Exercise: `triton_matmul`
#
# **Contract.** `a` has shape $(M, K)$ and `b` has shape $(K, N)$. Each size is at least 1, and the strides may have any value, including 0. The inputs
# are both float16 or both float32. Return $ab$ in that dtype. The error may be at most four times that of PyTorch's own
# matmul, plus a few rounding errors. Use `tl.dot` for the products, on tiles whose sides are from 16 to 128. The kernel
# rules hold, and the checks compile the kernel for float16.


# %% answer="triton_matmul"
@triton.jit
def matmul_kernel(a_ptr, b_ptr, c_ptr, a_strides, b_strides, c_strides, M, K, N, BLOCK: tl.constexpr):  # fmt: skip
    # The indices have 64 bits, because an index times a stride can exceed 2**31.
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.program_id(1).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    # Compute and store c[rows, columns]. The strides are tuples: a_strides[0], a_strides[1].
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
# 1. In one iteration of the loop, which rows and columns of `a` do you need, and which of `b`? Which
#    range of indices do the two tiles share?
# 2. The shared range is a third block of indices, which advances with the loop. It indexes the columns
#    of `a`'s tile, so there it is a row vector. It indexes the rows of `b`'s tile, so there it is a column vector.
# 3. Create a float32 accumulator, and loop with `range(0, K, BLOCK)`. In the loop, compute two tiles of addresses, each with its
#    own two-axis mask. Then load, multiply and add. After the loop, store once, with a third mask.

# %% [markdown]
# ## What changes between NumPy and the kernel?
#
# Attention is the same kind of loop, with a softmax between two matmuls. The inputs have shape $(B, H, T, d)$: the batch size, the number of heads, the sequence length and the
# [[head dimension]]. Query blocks, heads and batch entries are independent, so they are the three axes of the grid. The output is a sum over key blocks, so
# the loop runs over those. Each iteration is the update from notebook 3. The loop starts with $m = -\infty$, $l = 0$ and $\mathrm{acc} = 0$:
#
# $$
# \begin{aligned}
# S &= Q_I K_J^\top / \sqrt{d} & m' &= \max\bigl(m,\ \operatorname{rowmax}(S)\bigr) \\
# \tilde P &= e^{\,S - m'} & \alpha &= e^{\,m - m'} \\
# l' &= \alpha\, l + \operatorname{rowsum}(\tilde P) & \mathrm{acc}' &= \alpha\, \mathrm{acc} + \tilde P\, V_J
# \end{aligned}
# $$
#
# After the loop comes the [[epilogue]]. It computes $O_I = \mathrm{acc}/l$ and the logsumexp (LSE), $L_I = m + \log l$, which the code calls `lse`. Most
# NumPy operations only need another name in Triton:
#
# | NumPy | Triton |
# |---|---|
# | `np.full(n, -np.inf)` | `tl.full([N], float("-inf"), tl.float32)` |
# | `x.T`, `x.astype(y.dtype)` | `tl.trans(x)`, `x.to(y.dtype)` |
# | `x.max(axis=1)`, `x.sum(axis=1)` | `tl.max(x, axis=1)`, `tl.sum(x, axis=1)` |
# | `np.maximum`, `np.minimum`, `np.where`, `np.exp`, `np.log` | The same names, in `tl` |
# | `x[hidden] = value` | `tl.where(hidden, value, x)`: you cannot slice a block, or assign to a part of it |
#
# Three differences need more thought.
#
# **A partial block of keys needs two masks.** In the matmul, padding with zeros did not change the result. Is that true here? Consider
# one real key, with score 0 and value 10, in a block of four.
#
# **Predict:** the right output is 10. What is the output if the other three keys are loaded as zeros?

# %%
scores, values = torch.tensor([0.0, 0, 0, 0]), torch.tensor([10.0, 0, 0, 0])
exists = torch.arange(4) < 1
print("padded with zeros:     ", (scores.softmax(0) @ values).item())
print("with the scores masked:", (scores.where(exists, float("-inf")).softmax(0) @ values).item())

# %% [markdown]
# The output is 2.5. A key of zeros has a score of 0, so it gets a weight of $e^0 = 1$, just as the real key does. So you need two masks. The mask on the *load* keeps
# the accesses in bounds. A second mask sets the *scores* of the padding to $-\infty$, which keeps the softmax right. The causal mask becomes part of this
# second mask. Queries past $T$ need no mask on their scores. Each row is computed independently, and you will not store the rows of those queries.
#
# **The kernel uses mixed precision.** Tensor cores are fast on 2-byte inputs, while sums and exponentials need float32.
# So $Q$, $K$ and $V$ keep the dtype in which they were loaded, and $S$, $m$, $l$ and $\mathrm{acc}$ are float32. $\tilde P$ is cast
# to $V$'s dtype just before it is multiplied by $V$. Its entries are between 0 and 1, so that cast cannot overflow.
#
# **The compiler accepts only a part of Python.**
#
# - A variable must keep the same type and shape throughout a loop. So $m$ must start as a vector, and not as the scalar `float("-inf")`.
# - There is no `break` or `continue`. To skip the tiles that the causal mask hides completely, end the loop's `range` earlier. Unlike the
#   arguments of `tl.arange`, the bounds of a `range` may be computed at run time.
# - An `if` on a `tl.constexpr`, such as `CAUSAL`, costs nothing at run time, because the compiler builds a separate kernel for each value.
#
# The interpreter does not enforce these limits: it accepts a variable that changes shape, and it accepts `break`. So the last check also compiles your kernel.
#
# ### Exercise: `triton_attention`
#
# The launcher and the address calculations are written for you. Read them first, and then complete the kernel. The first check
# needs no masks at all. When it passes, add the masks for the partial last block, and then the causal mask.
#
# **Contract.** `q`, `k` and `v` have the same shape $(B, H, T, d)$, where $T \ge 1$ and the head dimension $d$ is 16,
# 32, 64 or 128. Their strides may have any value, including 0. They are float16, [[bf16]] or float32.
#
# 1. Return `(o, lse)`. `o` has the inputs' shape and dtype. `lse` is float32, of shape $(B, H, T)$. It holds the
#    [[logsumexp]] of each row of scaled, masked scores, as a natural logarithm.
# 2. The error is measured against a float64 result. It may be at most four times the error of `plain_attention` in the same dtype, plus a few
#    rounding errors. This must also hold for positive and negative scores of several hundred, and for values of `v` in the hundreds.
# 3. Use `tl.dot` for both matrix products, on tiles whose sides are from 16 to 128. The memory that you use grows no
#    faster than $T$, so there is no $T \times T$ buffer.
# 4. With `causal`, row $i$ attends to keys $j \le i$. A tile in which no row may attend to any key is called *fully masked*. Your kernel must do no arithmetic for such a tile.
# 5. The kernel rules hold. The checks compile the kernel for float16 and $d = 64$.
#
# You may change anything in the cell. This launcher accepts a [[configuration]] as keyword arguments: `BLOCK_Q`, `BLOCK_K`, `num_warps` and `num_stages`. The demos below
# use them. `num_warps` and `num_stages` are explained after the exercise, so leave them as they are. If your launcher accepts `BLOCK_Q` and `BLOCK_K`, your kernel must also be right
# when they differ, unless the launcher rejects different sizes with an `assert`.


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
    # These indices have 64 bits, because a tensor can hold more than 2**31 elements.
    head, batch = tl.program_id(1).to(tl.int64), tl.program_id(2).to(tl.int64)
    q_start = tl.program_id(0) * BLOCK_Q
    rows = q_start + tl.arange(0, BLOCK_Q)
    lse_pointers = lse_ptr + (batch * H + head) * T + rows
    # Load these rows of q, loop over the key blocks, then store these rows of o and lse.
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
    # Exact float32 products use many registers, so a large head dimension needs smaller tiles.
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
# 1. Open your `flash_attention` from notebook 3 beside this cell. Its outer loop is now the grid. Which of its lines
#    run before the loop over keys, which run inside it, and which run after it?
# 2. Each slice of `Q`, `K`, `V` or `O` becomes a load or a store at `row_pointers(...)`, with that
#    tensor's pointer and strides. Inside the loop you need the keys' positions. Compute them in the same way as `rows`.
# 3. The mask of a load has one entry for each row of the loaded block, so it is a column vector. In the tile of
#    scores, each key is a *column*, so there the same condition must be a row vector.
# 4. For `CAUSAL`, compare the keys' positions with `rows`. End the loop after the last key that
#    this block's last row may see. Compute that bound before the loop.

# %% [markdown]
# In the checks below, each shape is `(B, H, T, d)`, and the cases alternate between float32 and float16. The first checks also try bf16. Each check tests one
# difficulty, and most mistakes fail only one. A mistake in the main loop can fail them all, so fix the first failure first. A check that passes may still print a note with advice. Such a note costs no points.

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
# The next cell prints your kernel's error in each dtype. If you have a GPU, it runs your *compiled* kernel.

# %%
with workbench.card() as device:
    print(workbench.accuracy.report(triton_attention, device))

# %% [markdown]
# ## What does each program read and write?
#
# **Predict:** in a causal pass over one head, which tensors have rows that several programs read? Do all the
# programs have the same amount of work?

# %%
q, k, v = torch.randn(3, 1, 1, 384, 64, dtype=torch.float16)
trace = workbench.tracer.trace(triton_attention, q, k, v, causal=True)
print(trace)
plots.kernels.footprints(
    trace.launches[-1],
    finding="Programs have their own rows of q, o and lse, but share rows of k and v",
    setting="one head, T=384, d=64, causal",
)

# %% [markdown]
# Several programs read the same rows of `k` and `v`. But only one program writes each row of `o` and `lse`, so there is no race. The panels of `k` and `v` look like staircases because
# the loop skips fully masked tiles: the last program has six times the work of the first. No panel is $T \times T$, because the scores are never stored in HBM.
#
# In notebook 3 you derived a formula for the memory traffic. Now we can count the bytes that your kernel moves, and compare.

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
# The traced traffic is slightly higher because the formula leaves out `lse`. The trace also counts the FLOP in `tl.dot`, so we can measure your
# kernel's [[arithmetic intensity]] directly.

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
# The trace counts the bytes that the kernel *requests*. On a GPU, the [[L2 cache]] serves many of the repeated reads, so
# fewer bytes come from HBM, and the true points are further to the right in this plot. With or without the cache, a larger query block gives a higher intensity. Why not use more than 128 rows?
#
# ## Does the kernel fit on the GPU?
#
# The compiler does not need a GPU, only the name of a GPU architecture. It reports the kernel's use of two kinds of [[SRAM]]: shared memory and registers. Running out of one has a different effect from running out of the other.
#
# - [[shared memory|Shared memory]] holds the blocks of $Q$, $K$ and $V$ before the tensor cores use them. With
#   `num_stages` above 1, the kernel prefetches the next blocks while it multiplies the current ones. This is [[software pipelining]], and it needs more buffers.
#   If a kernel needs more shared memory than the GPU has, it **does not launch**.
# - [[register|Registers]] hold $S$ and $\mathrm{acc}$, which are divided among the program's threads. A program has `num_warps` [[warp|warps]] of 32 threads each.
#   A thread may use at most 255 registers. Values that do not fit are **[[register spill|spilled]]** to much slower memory, with no warning.
#
# **Predict:** 4 warps are 128 threads, and a register holds one float32. At $d = 64$, how many registers per thread do
# $S$ and $\mathrm{acc}$ need with a 64 × 64 tile? How many do they need with a 128 × 128 tile?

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
# Together, the scores and the accumulator need 64 registers per thread with the smaller tile, and 192 with the larger tile. Addresses, masks and inputs need further registers. So as the tile grows, the registers run out first, and shared memory runs out soon after.
# In the table, `mma` is the tensor-core instruction that one warp issues. [[wgmma]] is the H100's larger instruction, which
# four warps issue together.
#
# ## You have written FlashAttention-2
#
# The first FlashAttention computed the same tiles as your kernel, but it divided the work differently. FlashAttention-2
# ([Dao, 2023](https://arxiv.org/abs/2307.08691)) reports 1.7 to 3 times the speed of version 1 on an A100. It made three changes.
#
# 1. **It divides only once, at the end.** Version 1 normalised the output after every tile. That takes only a few operations
#    for each entry. But these operations cannot use the tensor cores, and on an A100 the other arithmetic units have a sixteenth of the tensor cores' throughput.
# 2. **It is parallel along the sequence.** Version 1 had one program for each head of each batch entry, and its outer loop
#    was over the keys. Long sequences usually come in small batches, and one sequence with 12 heads gave work to only 12 of the A100's 108 SMs.
#    When query blocks are an axis of the grid, a longer sequence gives more programs.
# 3. **It divides a tile among the warps by query rows.** Version 1 gave each warp some of the *keys*. Each warp then held a partial sum for the
#    same rows, so the warps had to wait for one another and add their sums through shared memory. When each warp has its own *rows*, the warps have
#    nothing to exchange. This is our rule for the grid, applied to warps: divide the independent work, and do not divide a sum.
#
# Your kernel has the first two changes. In Triton, the compiler divides a tile among the warps, and you influence it through the tile's shape and `num_warps`.
#
# [Notebook 12](12_making_it_fast.ipynb) continues from here: it shows your kernel's compiled loop, and optimises it step by step. After the course, you can use
# `flashcourse verify` to run checks like these on a kernel in a file of your own.
#
# ## The same names in other code
#
# You now know the main loop of most attention kernels, but other authors name its variables differently. This table translates our notation for four sources:
#
# - the [FlashAttention](https://arxiv.org/abs/2205.14135) and [FlashAttention-2](https://arxiv.org/abs/2307.08691) papers;
# - Triton's tutorial, [`06-fused-attention.py`](https://github.com/triton-lang/triton/blob/main/python/tutorials/06-fused-attention.py);
# - the library flash-attn: its [Python interface](https://github.com/Dao-AILab/flash-attention/blob/main/flash_attn/flash_attn_interface.py), and its CUDA code in
#   [`flash_fwd_kernel.h`](https://github.com/Dao-AILab/flash-attention/blob/main/csrc/flash_attn/src/flash_fwd_kernel.h) and `softmax.h`;
# - vLLM's [`triton_unified_attention.py`](https://github.com/vllm-project/vllm/blob/main/vllm/v1/attention/ops/triton_unified_attention.py).
#
# | Meaning | This course | The papers | Triton's tutorial | flash-attn | vLLM |
# |---|---|---|---|---|---|
# | Batch size | $B$ | | `Z` | `batch_size` | `num_seqs` |
# | Number of heads | $H$ | | `H` | `nheads`, `num_heads` | `num_query_heads` |
# | Sequence length | $T$ | $N$ | `N_CTX` | `seqlen_q`, `seqlen_k` | `cur_batch_query_len`, `seq_len` |
# | Head dimension | $d$ | $d$ | `HEAD_DIM` | `headdim`, `kHeadDim` | `HEAD_SIZE` |
# | Softmax scale, $1/\sqrt d$ | `scale` | $\tau$, in the first paper | `sm_scale` | `softmax_scale` | `scale` |
# | Rows in a tile | `BLOCK_Q` | $B_r$ | `BLOCK_M` | `kBlockM` | `BLOCK_M` |
# | Keys in a tile | `BLOCK_K` | $B_c$ | `BLOCK_N` | `kBlockN` | `TILE_SIZE` |
# | Tile of scores | $S$ | $\mathbf S$ | `qk` | `acc_s` | `S` |
# | Unnormalised weights | $\tilde P$ | $\tilde{\mathbf P}$ | `p` | `acc_s`, overwritten | `P` |
# | Running maximum | $m$ | $m$ | `m_i` | `row_max` | `M` |
# | Running sum | $l$ | $\ell$ | `l_i` | `row_sum` | `L` |
# | Rescaling factor | $\alpha$ | | `alpha` | `scores_scale` | `alpha` |
# | Output accumulator | `acc` | $\tilde{\mathbf O}$, in the second paper | `acc` | `acc_o` | `acc` |
# | Logsumexp | $L$, `lse` | $L$, in the second paper | `M` | `softmax_lse` | Not returned |
#
# Where there are two names for the sequence length, the first is the number of queries and the second is the number of keys. Four differences can mislead you:
#
# - In vLLM, `L` is our running sum $l$, and not the logsumexp.
# - In the tutorial, the tensor `M` holds the logsumexp, and not the maximum. It is a logarithm in base 2, for a reason that notebook 12 explains.
# - vLLM also has a `BLOCK_Q`, which counts tokens. Its tile can hold several heads of each token, as yours will in notebook 14. So `BLOCK_M` can be larger than `BLOCK_Q`.
#   Its `BLOCK_SIZE` is not a tile size: it is the page size of the cache, which notebook 13 introduces.
# - flash-attn's functions take tensors of shape $(B, T, H, d)$. Our functions and PyTorch's take $(B, H, T, d)$.
#
# ## Check yourself

# %% [markdown] quiz=true
# **1. T = 100, BLOCK_K = 64, and keys past T are loaded as zeros. Without a causal mask, what else do they need?**
#
# - [ ] Nothing, because zeros add nothing :: They add nothing to acc, but each has a score of 0 and adds its weight to $l$.
#   So the output is too small.
# - [x] Their scores must be set to minus infinity :: Only that gives them a weight of exactly zero.
# - [ ] They should be loaded as minus infinity instead :: A score is a dot product, and a query has both positive and
#   negative entries. The sum of their products with minus infinity would be NaN.

# %% [markdown] quiz=true within=0
# **2. With B = 2, H = 12, T = 1000 and tiles of 128 queries by 64 keys, how many programs run?**
#
# - [ ] 168 :: That rounds 1000 / 128 down, and leaves the last 104 rows of each head unwritten.
# - [x] 192 :: There are 8 query blocks for each of 24 heads.
# - [ ] 3072 :: That is the number of tiles. Key blocks are iterations of a loop inside a program.

# %% [markdown] quiz=true
# **3. A kernel needs 120 KiB of shared memory, and gives the right values in the interpreter. Where does it run?**
#
# - [ ] On any GPU, but more slowly on the small ones :: That happens when a kernel needs too many registers. Shared memory cannot spill.
# - [x] On an A100, but not on an RTX 4080 :: The A100 gives a program at most 163 KiB, and the RTX 4080 gives 99 KiB. Here the newer GPU has less.
# - [ ] Nowhere, because it would not compile :: It does compile. The error comes at launch, which is why the check compares the size with each GPU's limit.

# %% [markdown]
# ## Summary
#
# - A kernel is the body of a loop. Independent work goes in the grid, and a sum goes in a loop inside the program.
# - A kernel computes addresses from strides. One mask keeps the loads in bounds, and another keeps the padding out of the softmax.
# - A larger query block raises the arithmetic intensity, but it needs more registers and shared memory. The compiler tells you when they run out.
#
# **Next:** in the backward pass, however you divide the work, several programs contribute to the same gradient.
# [Notebook 6](06_triton_backward.ipynb) solves that problem, and runs your kernels inside GPT-2.
