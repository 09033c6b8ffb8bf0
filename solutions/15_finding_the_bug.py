# %% [markdown]
# # 15. Finding the bug
#
# So far, a check has told you on which input your kernel fails, and often why. At work, nobody does that. A user writes that the model's
# output became nonsense after an hour. The kernel passes all of its tests, and it raises no error.
#
# In this notebook you practise what comes next. We first go through one bug together. Then you get five case files, each with a bug report
# and a short kernel. We wrote the reports and the kernels, but each bug is modelled on a real one in a public project. At the end you write tests for attention,
# and we try them on implementations in which we have planted bugs.
#
# **By the end you can**
#
# - turn a vague report into a small input on which a kernel always fails;
# - choose the right tool for a wrong address, a NaN, a loss of precision, a [[race]] or a bad [[configuration]];
# - write tests that catch real bugs and accept every right kernel.
#
# **Time:** about 3 hours. **Needs:** notebooks 5 and 13, and Linux or WSL; 6 and 12 help. No GPU; with one, some kernels are also run compiled and timed.

# %% given="setup" seconds=120
import flashcourse
from flashcourse import checks, plots, workbench

flashcourse.begin()
workbench.start()

import functools

import torch
import triton
import triton.language as tl

# %% [markdown]
# ## How do you look for a bug?
#
# It is tempting to read the kernel, change a line that looks suspicious, and run the model again. That is slow, and when the symptom goes away you do not know why.
# These six steps are faster.
#
# 1. **Reproduce** the failure outside the model, with one call of the kernel and a reference in plain PyTorch.
# 2. **Shrink** the input until nothing more can be removed. The result is called a *minimal reproducer*.
# 3. **Look at where the error is.** The pattern of the wrong elements says more than the size of the largest error.
# 4. **Form one hypothesis,** and test it with a print or a trace, before you change the kernel.
# 5. **Fix** the cause.
# 6. **Keep the input** as a *regression test*, so that the bug cannot come back unnoticed.
#
# The function `compare` helps with steps 1 and 3. It runs a launcher under the tracer, compares the result with float64, and draws the wrong elements.


# %% given="compare"
def in_float64(plain, *inputs):
    """Run `plain` on the same inputs, converted to float64."""
    is_float = [torch.is_tensor(x) and x.is_floating_point() for x in inputs]
    return plain(*(x.double() if wide else x for x, wide in zip(inputs, is_float, strict=True)))


def compare(launcher, plain, *inputs):
    """Print the trace and the largest error, and plot any elements that are clearly wrong."""
    try:
        trace = workbench.tracer.trace(launcher, *inputs)
    except workbench.watching.OutOfBounds as error:
        print("Out of bounds:", error)
        return
    exact = in_float64(plain, *inputs)
    errors, limit = (trace.result - exact).abs(), 0.01 * max(1, exact.abs().max().item())
    print(f"{trace}\nLargest error: {errors.max():.2g}")
    if not errors.max() <= limit:
        plots.errors.error_map(errors, limit, launcher.__name__)


# %% [markdown]
# ### A worked example
#
# Some models add a learned *relative position bias* to each score. This kernel builds that bias. Distances are grouped in buckets of four, and a table has one number for each bucket:
#
# $$\text{bias}[i, j] = \text{table}\bigl[\,16 + \lfloor (p_i - j) / 4 \rfloor\,\bigr].$$
#
# There are $T \le 64$ keys. The $n$ queries are at the last $n$ positions, so $p_i = T - n + i$.
#
# > **Report.** The kernel has worked for months in our decoder. We now use it in an encoder, which has no causal mask, and the accuracy is lower than with PyTorch.


# %% given="bias_case"
@triton.jit
def buggy_bias_kernel(table_ptr, bias_ptr, n, T):
    row, keys = tl.program_id(0), tl.arange(0, 64)
    distances = T - n + row - keys
    bias = tl.load(table_ptr + 16 + distances // 4, mask=keys < T)
    tl.store(bias_ptr + row * T + keys, bias, mask=keys < T)


def buggy_bias(table, n, T):
    bias = table.new_empty(n, T)
    buggy_bias_kernel[(n,)](table, bias, n, T)
    return bias


def plain_bias(table, n, T):
    distances = torch.arange(T - n, T)[:, None] - torch.arange(T)
    return table[16 + distances // 4]


# %% [markdown]
# **Step 1: reproduce.** Ask what differs between the use that works and the use that fails. The author's test is a decoding step, with one query. An encoder has $n = T$.
# We fill the table with its own indices, so that each element of the result shows which entry was read. Inputs that you can read by eye are often more useful than random ones.
#
# **Predict:** the kernel and the reference have the same formula. In which part of the matrix can an encoder meet an error that a decoder never sees?

# %%
table = torch.arange(32.0)
compare(buggy_bias, plain_bias, table, 1, 24)  # the author's test
compare(buggy_bias, plain_bias, table, 24, 24)

# %% [markdown]
# The wrong elements all lie above the diagonal, where a causal mask would hide them. Every fourth diagonal is right.
#
# **Step 2: shrink.** A loop can do this for you. It tries smaller inputs, and keeps one whenever the kernel still fails on it. Libraries for property-based testing, such as Hypothesis, work in the same way.


# %%
def fails(n, T):
    table = torch.arange(32.0)
    return 1 <= n <= T and not torch.equal(buggy_bias(table, n, T), plain_bias(table, n, T))


n, T = 24, 24
while smaller := [size for size in [(n // 2, T // 2), (n - 1, T), (n, T - 1)] if fails(*size)]:
    n, T = smaller[0]
    print(f"It still fails with n={n}, T={T}.")
for function in (buggy_bias, plain_bias):
    print(function.__name__, function(torch.arange(32.0), n, T).tolist())

# %% [markdown]
# Four numbers are left, and one of them is wrong.
#
# **Step 3: look at where the error is.** The picture showed errors at the distances −1, −2, −3, −5 and so on. Many kinds of bug have a typical pattern:
#
# | The wrong elements are | Look first at |
# |---|---|
# | In the last rows or columns | The masks of the last block, the end of a loop, and the grid |
# | Everywhere except in the first row, column, head or block | Strides and offsets, since a wrong stride times index 0 is still 0 |
# | Along the edge of a mask | A comparison that is off by one |
# | Everywhere, with errors that grow with a size or a value | The dtype of each intermediate value |
# | NaN | The first operation that gives NaN, and memory that nobody wrote |
# | Different in each run | A race, or memory that nobody wrote |
#
# **Step 4: form one hypothesis.** Our hypothesis is that `//` rounds negative numbers differently in Triton. If so, the program for row 0 reads entry 16 twice, where it should read entries 16 and 15.
# The trace holds every access of every program, so we can look. We also try the operator alone.


# %%
@triton.jit
def division_kernel(unused_ptr):
    print("Triton:", (tl.arange(0, 8) - 5) // 4)


trace = workbench.tracer.trace(buggy_bias, torch.arange(32.0), 2, 2)
for access in trace.launches[0].programs[0].accesses:
    print(f"Program 0: {access.kind} of {access.argument}, elements {access.elements}")
division_kernel[(1,)](torch.empty(1))
print("PyTorch:", ((torch.arange(8) - 5) // 4).tolist())

# %% [markdown]
# The hypothesis holds. Python and PyTorch round down, but Triton's `//` rounds towards zero, as C does, on blocks and on scalars. Triton rounds down only when both numbers are compile-time constants. This has surprised others before
# ([Triton issue 955](https://github.com/triton-lang/triton/issues/955)).
#
# **Steps 5 and 6: fix it, and keep the input.** The kernel adds 16 after dividing. If we add $4 \times 16$ before dividing instead, the number that we divide is never negative. Then we check that the new test fails on the old kernel.
# A test that has never failed may be testing nothing.


# %%
@triton.jit
def fixed_bias_kernel(table_ptr, bias_ptr, n, T):
    row, keys = tl.program_id(0), tl.arange(0, 64)
    distances = T - n + row - keys
    bias = tl.load(table_ptr + (64 + distances) // 4, mask=keys < T)
    tl.store(bias_ptr + row * T + keys, bias, mask=keys < T)


def fixed_bias(table, n, T):
    bias = table.new_empty(n, T)
    fixed_bias_kernel[(n,)](table, bias, n, T)
    return bias


table = torch.arange(32.0)
for launcher in (buggy_bias, fixed_bias):
    passes = torch.equal(launcher(table, 2, 2), plain_bias(table, 2, 2))
    print(launcher.__name__, "passes" if passes else "fails", "the regression test.")

# %% [markdown]
# ## Which tool finds which bug?
#
# The tracer belongs to this course. These are the tools that you will meet in other projects. Triton's
# [guide to debugging](https://triton-lang.org/main/programming-guide/chapter-3/debugging.html) and the page of NVIDIA's [Compute Sanitizer](https://developer.nvidia.com/compute-sanitizer) say more.
#
# | Tool | What it does | Its limit |
# |---|---|---|
# | `TRITON_INTERPRET=1` | Runs kernels on the CPU, where `print` and a debugger work. Our interpreter is built on it | It runs one program at a time, so the values never show a race between programs |
# | `tl.device_print("x", x)` | Prints a value from the compiled kernel on a GPU | Every program prints, so shrink the input first |
# | `tl.device_assert(condition)` | Stops the compiled kernel if the condition is false | It runs only with `TRITON_DEBUG=1` |
# | `CUDA_LAUNCH_BLOCKING=1` | Makes each launch wait, so that an illegal memory access is reported at the launch that caused it | A wrong address inside another tensor is not illegal |
# | `compute-sanitizer python test.py` | Reports accesses out of bounds on a GPU | It checks only the bounds of each allocation, and PyTorch puts many tensors in one allocation. Set `PYTORCH_NO_CUDA_MEMORY_CACHING=1` |
# | `compute-sanitizer --tool racecheck` | Reports races in [[shared memory]] | It does not look for races in global memory, where tensors are |
# | `workbench.tracer.trace` | Reports accesses out of bounds, races between programs, unwritten outputs, and the line of the first NaN | It interprets the kernel, so it cannot show a bug of the compiler |
#
# Every one of these tools sees only the input that you give it. So each case file has two exercises: first you find an input that exposes the bug, and then you fix the kernel.
# Each case ends with a link to the real bug. Open it after you have solved the case, because it names the cause.
#
# **The rules for an input** hold in every exercise called `expose_…`:
#
# - Your function gets the [[head dimension]] `d`, which is 16, 32 or 64. It returns CPU inputs that the kernel's contract allows.
# - Each tensor has at most 16,384 elements, and its first axis has a length of at most 64.
# - The input exposes the bug if the trace shows an access out of bounds or a race, or if the result is clearly wrong.
#   A result is clearly wrong if it contains NaN or inf, or if its error exceeds all three of these limits: 0.01; 1% of the largest magnitude in the right result; and the rounding limit, which is defined below.
#
# **The rules for a fix** hold in every exercise called `fixed_…`:
#
# - The result is right for every input that the kernel's contract allows. Notebook 5's kernel rules hold, and the checks compile your kernel for the RTX 4080.
# - The error stays within the *rounding limit* of notebook 5: four times the error of the `plain_…` function in the same dtype, plus a few rounding errors.
# - Like the original, the launcher makes one launch, and allocates nothing but its result.
#
# Unless a kernel's contract says otherwise, its tensors are contiguous, and its data is in float16, [[bf16]] or float32, with values from −100 to 100. Every tensor has at least one element, and fewer than $2^{31}$ elements.
#
# ## Case 1: a new caller gets wrong values
#
# Many models normalise each query and key before attention. RMSNorm divides a row by its root mean square. In the kernel below, `tl.rsqrt(x)` is $1 / \sqrt x$.
#
# > **Report.** We rearranged our model's code to remove some copies, and did not touch the kernel. Since then the model writes nonsense. We saved the kernel's input as a list of numbers,
# > and made a tensor from that list in a test. There the kernel is right.
#
# **The kernel's contract.** `x` has shape $(N, d)$, for any $d$, and may be a view of another tensor. The result is $x / \sqrt{\operatorname{mean}(x^2) + 10^{-6}}$ for each row, in the dtype of `x`.


# %% given="rms_norm_case"
@triton.jit
def buggy_rms_norm_kernel(x_ptr, y_ptr, x_strides, d, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    x_ptr, y_ptr = x_ptr + row * x_strides[0], y_ptr + row * d
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, d, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + columns * x_strides[1], mask=columns < d, other=0.0).to(tl.float32)
        squares += x * x
    scale = tl.rsqrt(tl.sum(squares) / d + 1e-6)
    for start in range(0, d, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + columns, mask=columns < d, other=0.0).to(tl.float32)
        tl.store(y_ptr + columns, x * scale, mask=columns < d)


def buggy_rms_norm(x):
    y = x.new_empty(x.shape)
    buggy_rms_norm_kernel[(len(x),)](x, y, x.stride(), x.shape[1], BLOCK=32)
    return y


def plain_rms_norm(x):
    return x / (x.square().mean(dim=1, keepdim=True) + 1e-6).sqrt()


# %%
# The author's test. Change this cell to try your own ideas.
q, k, v = torch.randn(6, 3 * 40).chunk(3, dim=1)
compare(buggy_rms_norm, plain_rms_norm, k)

# %% [markdown]
# ### Exercise: `expose_rms_norm`
#
# **Contract.** The rules for an input hold. Return an `x` with `d` columns that exposes the bug.


# %% answer="expose_rms_norm"
def expose_rms_norm(d):
    """Returns x."""
    ### BEGIN SOLUTION
    return torch.randn(d, 2).T
    ### END SOLUTION


# %% example=true
x = expose_rms_norm(16)
buggy_rms_norm(x) - plain_rms_norm(x)

# %% test="rms_norm_exposed" points=2
checks.bugs.cases.RMS_NORM.exposes(expose_rms_norm, buggy_rms_norm, [16, 64])
### BEGIN HIDDEN TESTS
checks.bugs.cases.RMS_NORM.exposes(expose_rms_norm, buggy_rms_norm, [32])
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. The same numbers gave a right result in the test. What does a tensor have, apart from its numbers, its shape and its dtype?
# 2. The author's test does use a view. Print `k.stride()`. Which of the two numbers is the same as in a new tensor?
# 3. Notebook 5 shows an operation that changes that number and moves no data.

# %%
compare(buggy_rms_norm, plain_rms_norm, expose_rms_norm(16))

# %% [markdown]
# ### Exercise: `fixed_rms_norm`
#
# **Contract.** The rules for a fix hold. Copy the body of the kernel, and fix it. You may change anything in the cell.


# %% answer="fixed_rms_norm"
@triton.jit
def fixed_rms_norm_kernel(x_ptr, y_ptr, x_strides, d, BLOCK: tl.constexpr):
    ### BEGIN SOLUTION
    row = tl.program_id(0)
    x_ptr, y_ptr = x_ptr + row * x_strides[0], y_ptr + row * d
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, d, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + columns * x_strides[1], mask=columns < d, other=0.0).to(tl.float32)
        squares += x * x
    scale = tl.rsqrt(tl.sum(squares) / d + 1e-6)
    for start in range(0, d, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + columns * x_strides[1], mask=columns < d).to(tl.float32)
        tl.store(y_ptr + columns, x * scale, mask=columns < d)
    ### END SOLUTION


def fixed_rms_norm(x):
    y = x.new_empty(x.shape)
    fixed_rms_norm_kernel[(len(x),)](x, y, x.stride(), x.shape[1], BLOCK=32)
    return y


# %% example=true
fixed_rms_norm(torch.tensor([[3.0, 4.0], [1.0, -1.0]]))

# %% test="rms_norm_fixed" points=2
checks.bugs.cases.RMS_NORM.fixes(fixed_rms_norm, buggy_rms_norm)
### BEGIN HIDDEN TESTS
checks.bugs.cases.RMS_NORM.fixes_on(
    fixed_rms_norm,
    buggy_rms_norm,
    checks.bugs.cases.case(torch.float16, layout=1, seed=1501, N=3, d=129),
    checks.bugs.cases.case(layout=2, seed=1502, N=2, d=1),
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Trace your input, and print the `elements` of each access of program 0, as in the worked example.
# 2. The kernel reads each row twice. Does it read the same elements both times?

# %% [markdown]
# A launcher can often avoid a bug by copying its input into the form that the kernel expects. The rules for a fix forbid that, because every call then pays for the copy.
#
# **Predict:** by what factor does a copy of `x` raise the memory that a call allocates?


# %%
def copy_first(x):
    return buggy_rms_norm(x.new_empty(x.shape).copy_(x))


launchers = {"with a copy": copy_first, "your fix": fixed_rms_norm}
lengths = [2, 8, 32, 128]
inputs = [torch.randn(N, 64, dtype=torch.float16) for N in lengths]
allocated = {
    name: [workbench.tracer.trace(launcher, x).allocated_bytes for x in inputs]
    for name, launcher in launchers.items()
}
factor = allocated["with a copy"][-1] / allocated["your fix"][-1]
plots.costs.memory(
    lengths,
    allocated,
    finding=f"With a copy of its input, a call allocates {factor:g} times as much memory",
    basis="Measured by tracing: d=64, float16.",
    x_name="rows N",
)
print(workbench.timing.on_gpu(launchers, lambda: [torch.randn(2**18, 128, dtype=torch.float16)]))

# %% [markdown]
# The copy doubles the memory. It also reads and writes every element once more, and a kernel with so little arithmetic is [[memory-bound]], so that costs time too.
#
# The real bug is [LightLLM issue 1467](https://github.com/ModelTC/LightLLM/issues/1467). vLLM fixed a similar one [with a copy](https://github.com/vllm-project/vllm/pull/17091),
# and some weeks later [changed the kernel](https://github.com/vllm-project/vllm/pull/18046), because the copy had made some models slower.
#
# ## Case 2: long documents get worse answers
#
# [[RoPE]] tells attention where each token is. It pairs element $i$ of a row with element $i + d/2$, and rotates that pair by an angle: the token's position times the pair's frequency.
#
# > **Report.** Our model answers well in short chats. Near the end of a long document it confuses the order of words, and it gets worse as the document gets longer.
# > We ran the same weights on a larger GPU, without the settings that save memory, and there the problem does not occur.
#
# **The kernel's contract.** `x` has shape $(N, d)$, where $d$ is a power of two. `positions` has shape $(N,)$, is int32, and holds numbers from 0 to 131,071 in any order.
# `frequencies` has shape $(d/2,)$, is float32, and holds numbers from 0 to 1. The result is the rotated `x`, in its dtype.


# %% given="rope_case"
@triton.jit
def buggy_rope_kernel(x_ptr, y_ptr, positions_ptr, frequencies_ptr, d: tl.constexpr):
    row, pairs = tl.program_id(0), tl.arange(0, d // 2)
    offsets = row * d + pairs
    first, second = tl.load(x_ptr + offsets), tl.load(x_ptr + offsets + d // 2)
    position = tl.load(positions_ptr + row).to(first.dtype)
    angles = position.to(tl.float32) * tl.load(frequencies_ptr + pairs)
    cos, sin = tl.cos(angles), tl.sin(angles)
    tl.store(y_ptr + offsets, first * cos - second * sin)
    tl.store(y_ptr + offsets + d // 2, first * sin + second * cos)


def buggy_rope(x, positions, frequencies):
    y = torch.empty_like(x)
    buggy_rope_kernel[(len(x),)](x, y, positions, frequencies, x.shape[1])
    return y


def plain_rope(x, positions, frequencies):
    angles, (first, second) = positions[:, None] * frequencies, x.chunk(2, dim=1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=1).to(x.dtype)


def rope_frequencies(d):
    """The usual choice, which falls from 1 to nearly 1/10,000."""
    return 10_000 ** -(torch.arange(0, d, 2) / d)


# %%
# The author's tests. Change this cell to try your own ideas.
x, positions = torch.randn(8, 32), torch.arange(8, dtype=torch.int32)
compare(buggy_rope, plain_rope, x, positions + 100_000, rope_frequencies(32))
compare(buggy_rope, plain_rope, x.half(), positions, rope_frequencies(32))

# %% [markdown]
# ### Exercise: `expose_rope`
#
# **Contract.** The rules for an input hold. Return `x, positions, frequencies` that expose the bug. You may call `rope_frequencies`.


# %% answer="expose_rope"
def expose_rope(d):
    """Returns x, positions, frequencies."""
    ### BEGIN SOLUTION
    x = torch.ones(1, d, dtype=torch.bfloat16)
    return x, torch.tensor([257], dtype=torch.int32), rope_frequencies(d)
    ### END SOLUTION


# %% example=true
inputs = expose_rope(16)
buggy_rope(*inputs) - plain_rope(*inputs)

# %% test="rope_exposed" points=2
checks.bugs.cases.ROPE.exposes(expose_rope, buggy_rope, [16, 64])
### BEGIN HIDDEN TESTS
checks.bugs.cases.ROPE.exposes(expose_rope, buggy_rope, [32])
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. The report names two conditions. Which setting is the usual way to halve a model's memory?
# 2. Each of the author's two tests meets one of the conditions. Does either meet both?
# 3. You do not need a long document, since one token can have any position. If the position that you chose shows no error, try the positions next to it.

# %%
compare(buggy_rope, plain_rope, *expose_rope(32))

# %% [markdown]
# ### Exercise: `fixed_rope`
#
# **Contract.** The rules for a fix hold. Copy the body of the kernel, and fix it. You may change anything in the cell.


# %% answer="fixed_rope"
@triton.jit
def fixed_rope_kernel(x_ptr, y_ptr, positions_ptr, frequencies_ptr, d: tl.constexpr):
    ### BEGIN SOLUTION
    row, pairs = tl.program_id(0), tl.arange(0, d // 2)
    offsets = row * d + pairs
    first, second = tl.load(x_ptr + offsets), tl.load(x_ptr + offsets + d // 2)
    angles = tl.load(positions_ptr + row) * tl.load(frequencies_ptr + pairs)
    cos, sin = tl.cos(angles), tl.sin(angles)
    tl.store(y_ptr + offsets, first * cos - second * sin)
    tl.store(y_ptr + offsets + d // 2, first * sin + second * cos)
    ### END SOLUTION


def fixed_rope(x, positions, frequencies):
    y = torch.empty_like(x)
    fixed_rope_kernel[(len(x),)](x, y, positions, frequencies, x.shape[1])
    return y


# %% example=true
# The pair (1, 0), rotated by 0, 1 and 2 radians.
x = torch.tensor([[1.0, 0.0]]).repeat(3, 1)
fixed_rope(x, torch.arange(3, dtype=torch.int32), torch.ones(1))

# %% test="rope_fixed" points=2
checks.bugs.cases.ROPE.fixes(fixed_rope, buggy_rope)
### BEGIN HIDDEN TESTS
checks.bugs.cases.ROPE.fixes_on(
    fixed_rope,
    buggy_rope,
    checks.bugs.cases.case(torch.bfloat16, seed=1503, N=7, d=128, context=2000),
    checks.bugs.cases.case(torch.float16, seed=1504, N=3, d=16, context=9000),
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Which columns are wrong, those with high frequencies or those with low ones? So is the mistake in the angle, or in the rotation?
# 2. Write down the dtype of each value on the way to `angles`. Which integers can each of those dtypes hold exactly?

# %% [markdown]
# When an error depends on a size, plot it against that size. The place where the line jumps is often a number that you recognise. With a GPU, this cell runs the compiled kernels.
#
# **Predict:** will the error of the original kernel grow slowly with the position, or begin suddenly?

# %%
x, _, frequencies = expose_rope(32)
positions = (1.4 ** torch.arange(8, 33)).int() | 1
inputs = torch.ones(len(positions), 32, dtype=x.dtype), positions, frequencies
exact, errors = in_float64(plain_rope, *inputs), {}
with workbench.card() as device:
    for name, launcher in {"the original": buggy_rope, "your fix": fixed_rope}.items():
        launcher(*inputs)  # the interpreter first, which stops a wrong address before a GPU sees it
        y = launcher(*(tensor.to(device) for tensor in inputs)).cpu()
        errors[name] = (y - exact).abs().amax(dim=1).tolist()
plots.errors.growth(positions.tolist(), errors, "position", f"d=32, {x.dtype}, on {device}")

# %% [markdown]
# The error begins suddenly. Below that position the two kernels agree, so no test with a short sequence could have told them apart.
# bf16 holds every integer only up to 256, and float16 up to 2048. Above that, neighbouring positions round to the same number, which is why the model confuses the order of words.
# In float16, a position of 65,520 or more becomes inf, and the result is NaN. The error of your fix may rise a little at the largest positions, because the angle is rounded to float32.
#
# This bug has been found more than once: see [Megatron-LM issue 535](https://github.com/NVIDIA/Megatron-LM/issues/535) and [transformers pull request 29285](https://github.com/huggingface/transformers/pull/29285).
#
# ## Case 3: the server fails after some hours
#
# Methods that quantise keys, or that select only some of them, often need the mean of a sequence's keys. This kernel computes it from a [[paged cache]], for one KV head.
#
# > **Report.** After a restart, the server is right. Some hours later, a few requests begin to give NaN, and then more and more of them do. When we send one of those requests to a new server, it works.
# > We checked all the keys of a failing request, and they are ordinary numbers.
#
# **The kernel's contract.** `cache` has shape (pages, page size, $d$), where the page size and $d$ are powers of two. `block_table`, of shape ($B$, maximum pages per sequence), and `lengths`, of shape $(B,)$, are int32, as in notebook 13.
# Every sequence has at least one key. The sequences' keys lie within ±100. The contract promises nothing about the rest of the cache or the rest of the table. The result has shape $(B, d)$, in the dtype of the cache.


# %% given="mean_key_case"
@triton.jit
def buggy_mean_key_kernel(
    cache_ptr, table_ptr, lengths_ptr, mean_ptr, table_stride, PAGE: tl.constexpr, d: tl.constexpr
):
    sequence, slots, columns = tl.program_id(0), tl.arange(0, PAGE), tl.arange(0, d)
    length = tl.load(lengths_ptr + sequence)
    mean = tl.zeros([d], tl.float32)
    for number in range(0, tl.cdiv(length, PAGE)):
        page = tl.load(table_ptr + sequence * table_stride + number)
        keys = tl.load(cache_ptr + (page * PAGE + slots[:, None]) * d + columns[None, :])
        weights = tl.where(number * PAGE + slots < length, 1.0 / length, 0.0)
        mean += tl.sum(weights[:, None] * keys, axis=0)
    tl.store(mean_ptr + sequence * d + columns, mean)


def buggy_mean_key(cache, block_table, lengths):
    (_, page_size, d), B = cache.shape, len(lengths)
    mean = cache.new_empty(B, d)
    buggy_mean_key_kernel[(B,)](
        cache, block_table, lengths, mean, block_table.shape[1], page_size, d
    )
    return mean


def plain_mean_key(cache, block_table, lengths):
    means = []
    for row, length in zip(block_table, lengths.tolist(), strict=True):
        pages = row[: triton.cdiv(length, cache.shape[1])]
        means.append(cache[pages].flatten(0, 1)[:length].mean(dim=0))
    return torch.stack(means)


# %%
# The author's test. Change this cell to try your own ideas.
cache = torch.randn(8, 4, 16)
block_table = torch.tensor([[5, 2, 7], [0, -1, -1], [6, 3, -1]], dtype=torch.int32)
lengths = torch.tensor([10, 3, 8], dtype=torch.int32)
compare(buggy_mean_key, plain_mean_key, cache, block_table, lengths)

# %% [markdown]
# ### Exercise: `expose_mean_key`
#
# **Contract.** The rules for an input hold, and the table has at most 64 entries. Return `cache, block_table, lengths` that expose the bug.


# %% answer="expose_mean_key"
def expose_mean_key(d):
    """Returns cache, block_table, lengths."""
    ### BEGIN SOLUTION
    cache = torch.ones(1, 2, d)
    cache[0, 1] = torch.nan
    return cache, torch.tensor([[0]], dtype=torch.int32), torch.tensor([1], dtype=torch.int32)
    ### END SOLUTION


# %% example=true
buggy_mean_key(*expose_mean_key(16))

# %% test="mean_key_exposed" points=2
checks.bugs.cases.MEAN_KEY.exposes(expose_mean_key, buggy_mean_key, [16, 64])
### BEGIN HIDDEN TESTS
checks.bugs.cases.MEAN_KEY.exposes(expose_mean_key, buggy_mean_key, [32])
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. The request is the same on both servers. Which part of the kernel's input is different after some hours?
# 2. Which elements of the cache does the kernel load, although they belong to no sequence?
# 3. The author's test has random numbers there, and they do no harm. Does every float give 0 when it is multiplied by 0?

# %%
compare(buggy_mean_key, plain_mean_key, *expose_mean_key(16))

# %% [markdown]
# ### Exercise: `fixed_mean_key`
#
# **Contract.** The rules for a fix hold. Copy the body of the kernel, and fix it. You may change anything in the cell.


# %% answer="fixed_mean_key"
@triton.jit
def fixed_mean_key_kernel(
    cache_ptr, table_ptr, lengths_ptr, mean_ptr, table_stride, PAGE: tl.constexpr, d: tl.constexpr
):
    ### BEGIN SOLUTION
    sequence, slots, columns = tl.program_id(0), tl.arange(0, PAGE), tl.arange(0, d)
    length = tl.load(lengths_ptr + sequence)
    total = tl.zeros([d], tl.float32)
    for number in range(0, tl.cdiv(length, PAGE)):
        page = tl.load(table_ptr + sequence * table_stride + number)
        pointers = cache_ptr + (page * PAGE + slots[:, None]) * d + columns[None, :]
        keys = tl.load(pointers, mask=number * PAGE + slots[:, None] < length, other=0.0)
        total += tl.sum(keys.to(tl.float32), axis=0)
    tl.store(mean_ptr + sequence * d + columns, total / length)
    ### END SOLUTION


def fixed_mean_key(cache, block_table, lengths):
    (_, page_size, d), B = cache.shape, len(lengths)
    mean = cache.new_empty(B, d)
    fixed_mean_key_kernel[(B,)](
        cache, block_table, lengths, mean, block_table.shape[1], page_size, d
    )
    return mean


# %% example=true
# Each slot holds its page's number, so the result is the mean of four 2s and one 0.
cache = torch.arange(3.0)[:, None, None].repeat(1, 4, 2)
block_table, lengths = (torch.tensor(x, dtype=torch.int32) for x in ([[2, 0]], [5]))
fixed_mean_key(cache, block_table, lengths)

# %% test="mean_key_fixed" points=2
checks.bugs.cases.MEAN_KEY.fixes(fixed_mean_key, buggy_mean_key)
### BEGIN HIDDEN TESTS
checks.bugs.cases.MEAN_KEY.fixes_on(
    fixed_mean_key,
    buggy_mean_key,
    checks.bugs.cases.case(torch.float16, seed=1505, B=2, T=65, page_size=32, d=64),
    checks.bugs.cases.case(seed=1506, B=5, T=1, page_size=16, d=16),
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. The trace of your input names the line on which the first value that is not finite appears. On which line does it reach `mean`?
# 2. No multiplication can remove such a value. How can you replace it by 0 before any arithmetic is done on it?

# %% [markdown]
# A bug that seems to depend on time depends on some state. Find that state and make it part of the test's input. Then the test fails at once, on every run.
#
# The real bug has appeared in several attention kernels: see [FlashInfer issue 941](https://github.com/flashinfer-ai/flashinfer/issues/941) and [vLLM pull request 47305](https://github.com/vllm-project/vllm/pull/47305).
#
# ## Case 4: the gradients change from run to run
#
# In sparse attention, each of $n$ queries selects `topk` of the $T$ keys, and the forward pass gathers them: `selected = k[indices]`. This kernel is the backward pass of that gather.
# The gradient of a key is the sum of the gradients of all its copies.
#
# > **Report.** On a GPU, training is worse with this kernel than with PyTorch's. Two calls with the same input give gradients that differ by far more than rounding.
# > With `TRITON_INTERPRET=1`, every input that we try gives the right result.
#
# **The kernel's contract.** `grad` has shape $(n, \mathtt{topk}, d)$ and is float32. `topk` is 1, 2, 4, 8 or 16, and $d$ is a power of two, at most 128. `indices` has shape $(n, \mathtt{topk})$, is int32, and holds numbers from 0 to $T - 1$.
# A query never selects the same key twice. The result has shape $(T, d)$, and is float32.


# %% given="gather_backward_case"
@triton.jit
def buggy_gather_backward_kernel(
    grad_ptr, indices_ptr, dk_ptr, TOPK: tl.constexpr, d: tl.constexpr
):
    copies, columns = tl.program_id(0) * TOPK + tl.arange(0, TOPK), tl.arange(0, d)
    keys = tl.load(indices_ptr + copies)
    grad = tl.load(grad_ptr + copies[:, None] * d + columns[None, :])
    pointers = dk_ptr + keys[:, None] * d + columns[None, :]
    tl.store(pointers, tl.load(pointers) + grad)


def buggy_gather_backward(grad, indices, T):
    n, topk, d = grad.shape
    dk = grad.new_zeros(T, d)
    buggy_gather_backward_kernel[(n,)](grad, indices, dk, topk, d)
    return dk


def plain_gather_backward(grad, indices, T):
    return grad.new_zeros(T, grad.shape[2]).index_add_(0, indices.flatten(), grad.flatten(0, 1))


# %%
# The author's test. Change this cell to try your own ideas.
indices = torch.randperm(32, dtype=torch.int32)[:12].reshape(3, 4)
compare(buggy_gather_backward, plain_gather_backward, torch.randn(3, 4, 16), indices, 32)

# %% [markdown]
# ### Exercise: `expose_gather_backward`
#
# **Contract.** The rules for an input hold, and `T` is an int, at most 64. Return `grad, indices, T` that expose the bug.


# %% answer="expose_gather_backward"
def expose_gather_backward(d):
    """Returns grad, indices, T."""
    ### BEGIN SOLUTION
    return torch.ones(2, 1, d), torch.tensor([[0], [0]], dtype=torch.int32), 1
    ### END SOLUTION


# %% example=true
trace = workbench.tracer.trace(buggy_gather_backward, *expose_gather_backward(16))
[hazard.text for hazard in trace.hazards]

# %% test="gather_backward_exposed" points=2
checks.bugs.cases.GATHER_BACKWARD.exposes(expose_gather_backward, buggy_gather_backward, [16, 64])
### BEGIN HIDDEN TESTS
checks.bugs.cases.GATHER_BACKWARD.exposes(expose_gather_backward, buggy_gather_backward, [32])
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. What does a GPU do with the programs of a launch that the interpreter does not do? Read the trace, since the values will be right here.
# 2. Which rows of `dk` does one program write? What is special about indices that come from `randperm`?

# %% [markdown]
# The next cell draws which rows each program touches, on your input.

# %%
inputs = expose_gather_backward(16)
compare(buggy_gather_backward, plain_gather_backward, *inputs)
plots.errors.writers(workbench.tracer.trace(buggy_gather_backward, *inputs).launches[0], "dk_ptr")

# %% [markdown]
# ### Exercise: `fixed_gather_backward`
#
# **Contract.** The rules for a fix hold. The work stays parallel: one program writes at most 4,096 elements. Copy the body of the kernel, and fix it. You may change anything in the cell.


# %% answer="fixed_gather_backward"
@triton.jit
def fixed_gather_backward_kernel(
    grad_ptr, indices_ptr, dk_ptr, TOPK: tl.constexpr, d: tl.constexpr
):
    ### BEGIN SOLUTION
    copies, columns = tl.program_id(0) * TOPK + tl.arange(0, TOPK), tl.arange(0, d)
    keys = tl.load(indices_ptr + copies)
    grad = tl.load(grad_ptr + copies[:, None] * d + columns[None, :])
    tl.atomic_add(dk_ptr + keys[:, None] * d + columns[None, :], grad)
    ### END SOLUTION


def fixed_gather_backward(grad, indices, T):
    n, topk, d = grad.shape
    dk = grad.new_zeros(T, d)
    fixed_gather_backward_kernel[(n,)](grad, indices, dk, topk, d)
    return dk


# %% example=true
fixed_gather_backward(torch.ones(1, 2, 4), torch.tensor([[2, 0]], dtype=torch.int32), T=3)

# %% test="gather_backward_fixed" points=2
checks.bugs.cases.GATHER_BACKWARD.fixes(fixed_gather_backward, buggy_gather_backward)
### BEGIN HIDDEN TESTS
checks.bugs.cases.GATHER_BACKWARD.fixes_on(
    fixed_gather_backward,
    buggy_gather_backward,
    checks.bugs.cases.selection(n=9, topk=1, T=2, d=128, seed=1507),
    checks.bugs.cases.selection(n=7, topk=8, T=33, d=32, seed=1508),
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Two programs both load a row, both add to it, and both store it. What is in the row afterwards?
# 2. A [[barrier]] does not help, because it only makes the threads of one program wait for each other.
# 3. Notebook 5's kernel rules allow two ways. Either each element has one owner, or all programs update it with an [[atomic operation]], such as `tl.atomic_add`.

# %% [markdown]
# A race changes the result only if two programs use the same element at nearly the same moment, so on a GPU a small input may be right a thousand times in a row. To see a race in the values, you have to make the input *larger*.
# The next cell repeats your input until there are many programs.
#
# **Predict:** how many of five calls of the original kernel will be wrong in the interpreter? How many on a GPU?

# %%
grad, indices, T = expose_gather_backward(16)
with workbench.card() as device:
    repeats = 2 if device == "cpu" else 4096
    inputs = torch.ones_like(grad).repeat(repeats, 1, 1), indices.repeat(repeats, 1)
    exact = plain_gather_backward(*inputs, T)
    for launcher in (buggy_gather_backward, fixed_gather_backward):
        launcher(grad, indices, T)  # the interpreter first, to stop a wrong address
        results = [launcher(*(x.to(device) for x in inputs), T).cpu() for _ in range(5)]
        wrong = sum(not torch.equal(result, exact) for result in results)
        print(f"On {device}, {launcher.__name__} is wrong in {wrong} of 5 calls.")

# %% [markdown]
# In the interpreter no call is wrong. On a GPU, expect most calls of the original to be wrong. The tracer finds the race every time, because it compares the programs' addresses and not their results.
#
# The same mistake, in the backward pass of a convolution, is reported in [cherimoya issue 25](https://github.com/jmschrei/cherimoya/issues/25).
#
# ## Case 5: the loss jumps now and then
#
# Some models add a learned bias to every key. The gradient of that bias is the sum over all tokens of `dk`, the gradient of the keys. This kernel computes such column sums with eight programs, each of which takes every eighth block of rows.
# It uses [[autotuning]]: on the first call with each `N`, Triton times every configuration, and then keeps the fastest.
#
# > **Report.** In a few training steps, the gradient of the bias is thousands of times too large. That happens often at the start of a run, seldom later, and often again after a restart.
# > Our batches vary in length. If we repeat a bad step in the same process, its gradient is right. With only one configuration in the list, whichever we choose, the problem never occurs.
#
# **The kernel's contract.** `x` has shape $(N, d)$, where $d$ is a power of two, at most 128. The result has shape $(d,)$, is float32, and holds the sum of each column.
#
# Our interpreter cannot time anything, so it normally launches the first configuration, once. Inside `with chosen(ROWS=128):` it launches the configuration that you name.
# With `first_call=True` it also imitates the timing, as on a GPU when `N` is new.


# %% given="column_sums_case"
chosen = workbench.choosing.chosen
CONFIGURATIONS = [triton.Config({"ROWS": rows}) for rows in (64, 128, 32)]


@triton.jit
def column_sums_kernel(x_ptr, sums_ptr, N, d: tl.constexpr, ROWS: tl.constexpr):
    program, columns = tl.program_id(0), tl.arange(0, d)
    sums = tl.zeros([d], tl.float32)
    # tl.num_programs(0) is the length of the grid's first axis, which is 8 here.
    for start in range(program * ROWS, N, tl.num_programs(0) * ROWS):
        rows = start + tl.arange(0, ROWS)[:, None]
        x = tl.load(x_ptr + rows * d + columns[None, :], mask=rows < N, other=0.0)
        sums += tl.sum(x.to(tl.float32), axis=0)
    if N > ROWS:
        tl.atomic_add(sums_ptr + columns, sums)
    elif program == 0:  # it has all the rows
        tl.store(sums_ptr + columns, sums)


buggy_autotuner = triton.autotune(CONFIGURATIONS, key=["N"])(column_sums_kernel)


def buggy_column_sums(x):
    (N, d), sums = x.shape, x.new_zeros(x.shape[1], dtype=torch.float32)
    buggy_autotuner[(8,)](x, sums, N, d)
    return sums


def plain_column_sums(x):
    return x.double().sum(dim=0)


# %%
# The author's tests. Change this cell to try your own ideas.
for rows in (64, 128, 32):
    with chosen(ROWS=rows):
        compare(buggy_column_sums, plain_column_sums, torch.randn(200, 16))
with chosen(ROWS=128, first_call=True):
    compare(buggy_column_sums, plain_column_sums, torch.randn(50, 16))

# %% [markdown]
# ### Exercise: `expose_column_sums`
#
# **Contract.** The rules for an input hold. So `x` has at most 64 rows. Return `x, ROWS`, where the int `ROWS` names one of the configurations.
# Your `x` must expose the bug inside `with chosen(ROWS=ROWS, first_call=True)`.


# %% answer="expose_column_sums"
def expose_column_sums(d):
    """Returns x, ROWS."""
    ### BEGIN SOLUTION
    return torch.ones(33, d), 32
    ### END SOLUTION


# %% example=true
x, rows = expose_column_sums(16)
with chosen(ROWS=rows, first_call=True):
    sums = buggy_column_sums(x)
sums - plain_column_sums(x)

# %% test="column_sums_exposed" points=2
checks.bugs.cases.COLUMN_SUMS.exposes(expose_column_sums, buggy_column_sums, [16, 64])
### BEGIN HIDDEN TESTS
checks.bugs.cases.COLUMN_SUMS.exposes(expose_column_sums, buggy_column_sums, [32])
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Look at the trace of the author's last test. How many launches does one call make, and on which tensors?
# 2. The kernel ends with one of two branches. Which of them does that test reach? Which branch gives the same result however often it is repeated?
# 3. Your `x` may have at most 64 rows. Under which configuration can it reach the other branch?

# %%
x, rows = expose_column_sums(16)
with chosen(ROWS=rows, first_call=True):
    compare(buggy_column_sums, plain_column_sums, x)

# %% [markdown]
# ### Exercise: `fixed_column_sums`
#
# **Contract.** The rules for a fix hold, but the launches and copies that the autotuner adds to a first call do not count. The autotuner can still choose any of the three configurations for any input, and the result is right under each,
# in the first call and in later ones. The work stays parallel: for $N \ge 512$, no program loads more than half of `x`. You may change anything in the cell, and add a kernel of your own.


# %% answer="fixed_column_sums"
@functools.cache
def fixed_autotuner():
    """The autotuned kernel. It is made once, so that it remembers its choices."""
    ### BEGIN SOLUTION
    autotune = triton.autotune(CONFIGURATIONS, key=["N"], reset_to_zero=["sums_ptr"])
    return autotune(column_sums_kernel)
    ### END SOLUTION


def fixed_column_sums(x):
    (N, d), sums = x.shape, x.new_zeros(x.shape[1], dtype=torch.float32)
    fixed_autotuner()[(8,)](x, sums, N, d)
    return sums


# %% example=true
fixed_column_sums(torch.arange(8.0).reshape(4, 2))

# %% test="column_sums_fixed" points=2
checks.bugs.cases.COLUMN_SUMS.fixes(fixed_column_sums, buggy_column_sums)
### BEGIN HIDDEN TESTS
checks.bugs.cases.COLUMN_SUMS.fixes_on(
    fixed_column_sums,
    buggy_column_sums,
    *checks.bugs.cases.every_call(100, 64, torch.bfloat16, seed=1509),
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. What must `sums` hold when a launch begins? Who prepares it, and how often?
# 2. The launcher cannot run any code between the autotuner's launches, but the autotuner can. Read `help(triton.autotune)`.
# 3. Two of its arguments take a list of the kernel's parameter names, as strings. Either will do.

# %% [markdown]
# The next cell calls each launcher twice with the same input. With a GPU, Triton's real autotuner runs. It remembers each `N` that it has seen, so change `N` before you run the cell again.
#
# **Predict:** every column sums to 300. What will the original give in its first call, and in its second?

# %%
N = 300
fixed_column_sums(torch.ones(N, 16))  # the interpreter first, to stop a wrong address
with workbench.card() as device:
    x = torch.ones(N, 16, device=device)
    for launcher in (buggy_column_sums, fixed_column_sums):
        with chosen(first_call=True):  # this has no effect on a GPU
            first = launcher(x)
        second = launcher(x)
        print(f"On {device}, {launcher.__name__} gives {first[0]:g}, and then {second[0]:g}.")

# %% [markdown]
# In our imitation, the first result is three times too large. On a GPU the factor is far greater, because Triton launches each configuration many times to time it.
# A test that warms a kernel up before it compares the result can never see this bug.
#
# The real bug has been reported several times, for example in [Triton issue 4217](https://github.com/triton-lang/triton/issues/4217). The autotuner can also have the opposite effect: it can make the first call of a faulty kernel right, while later calls are wrong
# ([Triton issue 9230](https://github.com/triton-lang/triton/issues/9230)). So test the first call and a later one.
#
# ## Can a program do the search?
#
# A testing tool can do part of the search. For an attention kernel in a file of your own, this command tries many lengths, dtypes and strides, pages with stale values, and every configuration, all under the tracer:
#
# ```sh
# flashcourse verify my_kernels.py:attention --kind paged
# ```
#
# For any other kernel, you list the cases and give a reference. Here `verify` tests the kernel of the worked example. It also compiles the kernel for several GPUs, which takes some seconds.

# %%
from flashcourse import verify
from flashcourse.judging.diagnosis import Rung
from flashcourse.judging.kernel_spec import KernelSpec, Operands, against

table = {"E": 32}  # named sizes: the table has E entries
# A Rung is a kind of case. It has a description, advice to show on a failure (none here), and cases.
# Operands is one case: its named sizes, and the keyword arguments of the call.
difficulties = [
    Rung("with one query", "", Operands(table, options={"n": 1, "T": 24})),
    Rung("with several queries", "", Operands(table, options={"n": 24, "T": 24})),
]
# case.random("E") makes one random tensor of shape (E,). against(f) makes f the reference.
spec = KernelSpec("buggy_bias", lambda case: case.random("E"), against(plain_bias), difficulties)
print(verify.kernel(buggy_bias, spec))

# %% [markdown]
# It finds the bug only because we listed a case with several queries. Choosing the cases is still your job.
#
# ## What makes a good test?
#
# A numerical test has three parts: the inputs, the expected result, and a tolerance. In all five cases, the author's reference was right. The tests missed the bugs because of the inputs that the authors chose.
# To choose better ones, read the contract one condition at a time, and ask three questions.
#
# - **Which sizes are equal in my test, although they may differ?** If two sizes are equal, a kernel can confuse them and still pass. A size of 1 hides mistakes in the same way.
# - **Which sizes are powers of two?** Try sizes that are not, and sequences that are a little longer than one tile.
# - **Which values never occur?** `torch.randn` gives scores near 0, and values whose magnitude is about 1. Trained models can give much larger ones.
#
# The tolerance must be large enough for every right kernel, and right kernels round differently. Let $\varepsilon$ be `torch.finfo(dtype).eps`. One rounding changes a number by at most $\varepsilon / 2$ of its size.
# FlashAttention keeps its scores and sums in float32, and rounds to the input's dtype twice: the weights before they multiply $V$, and the result. The result is a weighted mean of the values, so together
#
# $$|\,\text{error}\,| \;\lesssim\; \tfrac{\varepsilon}{2} \max |v| + \tfrac{\varepsilon}{2} \max |v| \;=\; \varepsilon \max |v| .$$
#
# This bound leaves out the small errors of float32, so a tolerance needs some margin above it. Twice the bound is enough.
# The next cell measures seven right implementations. They differ in when they divide by the sum of the weights, and some subtract a number below the row's maximum, as a kernel does before it has seen every key.
#
# **Predict:** in float16, $\varepsilon$ is about 0.001. Will the right implementations below all have the same error? Will any exceed the bound?

# %%
torch.manual_seed(0)
q, k, v = torch.randn(3, 1, 2, 64, 32).half()
exact = in_float64(workbench.reference.batched, q, k, v)
errors = {
    name: (attention(q, k, v) - exact).abs().max().item()
    for name, attention in checks.bugs.implementations.right().items()
}
bound = torch.finfo(v.dtype).eps * v.abs().max().item()
plots.errors.rounding(errors, bound, setting="causal, T=64, d=32, float16")

# %% [markdown]
# Their errors differ, and all stay below the bound. So a tolerance that you fit to one kernel's error may reject the next right kernel. Derive your tolerance from the bound instead.
#
# ### Exercise: `attention_tests`
#
# You now test a function `attention(q, k, v)` that you cannot see. We run your tests on several right implementations, and on eight that each have one planted bug.
# This method of judging a test suite is called *mutation testing*.
#
# **The function's contract.** It computes causal attention with grouped heads, as `grouped_attention` does in notebook 13, and `workbench.reference.batched(q, k, v)` does in plain PyTorch.
#
# - `q` has shape $(B, H, n, d)$. `k` and `v` have shape $(B, H/\mathtt{group}, T, d)$, with $1 \le n \le T$. The head dimension $d$ is any number from 1 to 128.
# - All three are float16, or all are bf16. Entries of `q` and `k` lie within ±100, and all scores $q \cdot k / \sqrt d$ within ±500. Entries of `v` are finite, and lie within ±$10^6$.
# - An implementation may use tiles of up to 128 keys. A right implementation has no larger rounding errors than FlashAttention has.
#
# **Contract.** Return a list of at most 16 tests. A test is a tuple `(q, k, v, expected, tolerance)`, and an implementation passes it if
#
# ```python
# torch.testing.assert_close(attention(q, k, v).double(), expected.double(), atol=tolerance, rtol=0)
# ```
#
# raises no error. The inputs obey the function's contract, with $B \le 4$, $H \le 8$ and $T \le 256$. No tensor has more than 100,000 elements, and $B H n T \le$ 100,000.
# You earn one point for each bug that fails at least one test. If any right implementation fails any test, you earn no points.


# %% answer="attention_tests"
def attention_tests():
    """Returns a list of (q, k, v, expected, tolerance)."""
    torch.manual_seed(0)
    ### BEGIN SOLUTION

    def inputs(H=1, kv_heads=1, n=8, T=8, d=16, dtype=torch.float16):
        return torch.randn(1, H, n, d, dtype=dtype), *torch.randn(2, 1, kv_heads, T, d, dtype=dtype)

    def with_scores_near(score):
        q, k, v = inputs()
        q[..., 0], k[..., 0] = 40, score / 10
        return q, k, v

    q, k, v = inputs(dtype=torch.bfloat16)
    tests = []
    for qkv in [
        inputs(H=4, kv_heads=2, n=3),
        inputs(n=150, T=150, d=80),
        with_scores_near(300),
        with_scores_near(-300),
        (q, k, 1e5 * v),
    ]:
        tolerance = 2 * torch.finfo(qkv[2].dtype).eps * qkv[2].abs().max().item()
        tests.append((*qkv, in_float64(workbench.reference.batched, *qkv), tolerance))
    return tests
    ### END SOLUTION


# %% example=true
[(tuple(q.shape), tuple(k.shape), q.dtype, tol) for q, k, _, _, tol in attention_tests()]

# %% test="catches_bug_1" points=1
checks.bugs.suite.catches(attention_tests, bug=1)
### BEGIN HIDDEN TESTS
checks.bugs.suite.catches(attention_tests, bug=1, seed=1510)
### END HIDDEN TESTS

# %% test="catches_bug_2" points=1
checks.bugs.suite.catches(attention_tests, bug=2)
### BEGIN HIDDEN TESTS
checks.bugs.suite.catches(attention_tests, bug=2, seed=1510)
### END HIDDEN TESTS

# %% test="catches_bug_3" points=1
checks.bugs.suite.catches(attention_tests, bug=3)
### BEGIN HIDDEN TESTS
checks.bugs.suite.catches(attention_tests, bug=3, seed=1510)
### END HIDDEN TESTS

# %% test="catches_bug_4" points=1
checks.bugs.suite.catches(attention_tests, bug=4)
### BEGIN HIDDEN TESTS
checks.bugs.suite.catches(attention_tests, bug=4, seed=1510)
### END HIDDEN TESTS

# %% test="catches_bug_5" points=1
checks.bugs.suite.catches(attention_tests, bug=5)
### BEGIN HIDDEN TESTS
checks.bugs.suite.catches(attention_tests, bug=5, seed=1510)
### END HIDDEN TESTS

# %% test="catches_bug_6" points=1
checks.bugs.suite.catches(attention_tests, bug=6)
### BEGIN HIDDEN TESTS
checks.bugs.suite.catches(attention_tests, bug=6, seed=1510)
### END HIDDEN TESTS

# %% test="catches_bug_7" points=1
checks.bugs.suite.catches(attention_tests, bug=7)
### BEGIN HIDDEN TESTS
checks.bugs.suite.catches(attention_tests, bug=7, seed=1510)
### END HIDDEN TESTS

# %% test="catches_bug_8" points=1
checks.bugs.suite.catches(attention_tests, bug=8)
### BEGIN HIDDEN TESTS
checks.bugs.suite.catches(attention_tests, bug=8, seed=1510)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Write a helper that takes `q`, `k` and `v`, and returns a whole test. `in_float64` gives the expected result, and the bound above gives the tolerance. Begin with one ordinary test, and read the reports of the bugs that it misses.
# 2. Ask the three questions about each of $H$, `group`, $n$, $T$, $d$, the dtype, the scores and the values.
# 3. To move all the scores of a row by the same amount, set one column of `q` and the same column of `k` to constants. What happens to $e^s$ in float32 at each end of the allowed range?
# 4. The two dtypes differ in their largest number, and in how small a tolerance they permit.

# %% [markdown]
# **Predict:** will each bug be caught by most of your tests, or by only one or two?

# %%
plots.errors.coverage(checks.bugs.suite.caught(attention_tests()))

# %% [markdown]
# Most bugs show only on an input that was chosen for them. A thousand more tests with `torch.randn` and sizes that are powers of two would all miss the same bugs.
#
# ## Check yourself

# %% [markdown] quiz=true
# **1. A test fails if `(got - expected).abs().max() > 0.01`. The kernel returns NaN everywhere. What happens?**
#
# - [x] The test passes :: Every `>` with NaN is false. Assert that the error is *at most* the tolerance, or use `torch.testing.assert_close`.
# - [ ] The test fails :: The maximum is NaN, and NaN is not greater than 0.01.
# - [ ] PyTorch raises an error :: Arithmetic and comparisons with NaN raise nothing.

# %% [markdown] quiz=true
# **2. A kernel is right in the interpreter. On a GPU, its results differ in the last bit from run to run. It sums with `tl.atomic_add`. What is the most likely cause?**
#
# - [ ] A race that loses some terms :: A lost term changes the sum by the size of that term, which is far more than one bit.
# - [x] The terms are added in a different order in each run :: Each addition rounds, so the order matters. The kernel is right, but not deterministic.
# - [ ] It reads memory that nobody wrote :: Such memory can hold anything, so the differences would seldom be that small.

# %% [markdown] quiz=true
# **3. A kernel reads one row past the end of a tensor. On a GPU it raises no error. Why not?**
#
# - [ ] Triton checks each address, and returns zeros :: Triton checks nothing. Only your mask keeps an access in bounds.
# - [x] The address lies in other memory that the process owns :: PyTorch takes large blocks from the driver and puts many tensors in each. The kernel reads a neighbour's data.
# - [ ] Only stores can be illegal :: A load from an address that the process does not own is illegal too.

# %% [markdown] quiz=true within=0.01
# **4. In bf16, ε is 1/128. The largest value in `v` has magnitude 32. What is the bound on the error of a right attention kernel?**
#
# - [ ] 0.125 :: That counts one rounding. The weights are rounded, and so is the result.
# - [x] 0.25 :: It is $\varepsilon \max |v|$. A bug with a smaller effect needs a test in float16, where the bound is eight times smaller.
# - [ ] 0.0078 :: That is ε alone. A rounding error grows with the size of the numbers.

# %% [markdown]
# ## Summary
#
# - Reproduce the bug in one call, shrink the input, and look at where the error is. Test one hypothesis before you change the kernel, and keep the input as a test.
# - A kernel's input is more than its numbers. It includes the strides, the dtypes, the unused memory, the order of the programs, the configuration and the calls that came before.
# - Choose the inputs of a test from the contract, and its tolerance from the rounding. Then check that the test can fail.
#
# This is the end of the course. You began by counting the bytes that attention moves. You removed the $T \times T$ matrix with a softmax whose state can be merged, wrote that as a GPU kernel,
# and extended the kernel until it could serve a real model. You can now also find out why a kernel is wrong.
#
# **Next:** read the papers, and the source of the kernels that you use. `docs/reading.md` in the course's repository lists the papers in order, with what to look for in each.
