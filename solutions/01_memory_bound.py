# %% [markdown]
# # 1. Why attention is slow
#
# FlashAttention computes the same function as ordinary attention. In training it does *more*
# arithmetic, and yet it is several times faster. In this notebook you will see why, and you will
# predict the result from two numbers on a GPU's data sheet.
#
# **By the end you can**
#
# - count the arithmetic and the memory traffic of attention;
# - use a [[roofline]] model to tell which of the two limits the speed;
# - find the sequence length at which a model no longer fits in a GPU's memory.
#
# **Time:** about 45 minutes. **Needs:** NumPy and softmax. You need no GPU, and no knowledge of GPUs.
#
# ### How these notebooks work
#
# **Answer cells** have a `TODO`. The **contract** above an answer cell lists every rule that your
# answer is graded on. There are four buttons under each answer cell.
#
# - **Run** tries your code on a small example, and shows the result.
# - **Check** tests your code, and tries to name your mistake. When you hand in your work, hidden tests
#   check the same rules on other inputs.
# - **Hint** gives the next hint.
# - **Reset** restores the starter code, and saves a copy of your code.
#
# In a notebook, run the cells in order with Shift+Enter. If your editor shows no buttons, run the
# **check cells** under the answer. The hints are in collapsed sections next to those cells.
#
# **Demo cells** run experiments with your functions, and you can change them freely. A demo's variables
# are deleted when it ends, so an answer cannot depend on them by accident. On the website the demos
# have already been run, with the reference answers.
#
# A word with a dotted underline, like [[bandwidth]], has a definition. Point at the word or tap it to
# read the definition.

# %% given="setup" seconds=10
import math

import numpy as np

import flashcourse
from flashcourse import checks, gpus, measure, plots

flashcourse.begin()

# %% [markdown]
# ## The function that attention computes
#
# One attention [[head]] takes a sequence of tokens. Their number, $T$, is the **sequence length**. Each
# token has three vectors: a query, a key and a value. Each vector has $d$ entries, and $d$ is called
# the [[head dimension]]. Stack the vectors as the rows of the matrices $Q$, $K$ and $V$. Then
#
# $$S = QK^\top/\sqrt d, \qquad P = \operatorname{softmax}(S) \text{ along each row}, \qquad O = PV .$$
#
# The score $S_{ij}$, also called a logit, says how well query $i$ matches key $j$. Softmax turns each
# row of scores into weights that sum to 1, also called probabilities. Row $i$ of $O$ is the weighted
# average of the values. With a [[causal mask]], a token attends only to itself and to earlier tokens.


# %% given="naive"
def naive_attention(Q, K, V, causal=False):
    """Q, K: (T, d). V: (T, dv). Returns O: (T, dv)."""
    S = Q @ K.T / math.sqrt(Q.shape[1])
    if causal:
        S = np.where(np.tri(len(S), dtype=bool), S, -np.inf)
    P = np.exp(S - S.max(axis=1, keepdims=True))
    P /= P.sum(axis=1, keepdims=True)
    return P @ V


# %% [markdown]
# Look at the shapes. The inputs and the output are $T \times d$, and the head dimension $d$ is small,
# usually 64 or 128. The two intermediate matrices are $T \times T$. Throughout this notebook, our
# example is one head with $T = 4096$ and $d = 64$, stored in [[bf16]], which takes 2 bytes for each
# number.

# %%
T, d, bytes_per_elem = 4096, 64, 2
print(f"Q, K, V or O: {T * d * bytes_per_elem / 2**20:4.1f} MiB")
print(f"S or P:       {T * T * bytes_per_elem / 2**20:4.1f} MiB")

# %% [markdown]
# $S$ and $P$ are only intermediate results, but they are far larger than the inputs and the output.
#
# (Units: a MiB is $2^{20}$ bytes and a MB is $10^6$; a GiB is $2^{30}$ and a GB is $10^9$.)
#
# ## A GPU in two numbers
#
# A GPU is a chip with memory beside it. The chip holds about a hundred small processors, called
# [[SM|streaming multiprocessors]] (SMs). Each SM has [[tensor core|tensor cores]], which multiply
# matrices. The memory holds the tensors. We call it [[HBM]] on every GPU, and CUDA calls it global
# memory. Arithmetic happens only on the chip, so every input must be read from HBM, and every result
# must be written back. We call the bytes that are read and written the **memory traffic**.
#
# So a GPU has two speed limits. Its arithmetic throughput is the number of floating-point operations
# ([[FLOP]]) that the chip can do in a second. Its memory bandwidth is the number of bytes that HBM can
# deliver in a second.

# %%
print(f"{'GPU':9}{'TFLOP/s':>9}{'GB/s':>7}{'FLOP per byte':>15}")
for gpu in gpus.all_gpus():
    rates = f"{gpu.flops_per_s / 1e12:9.1f}{gpu.bytes_per_s / 1e9:7.0f}"
    print(f"{gpu.name:9}{rates}{gpus.ridge_point(gpu):15.0f}")

# %% [markdown]
# The last column is the throughput divided by the bandwidth. In the time that an RTX 4080 takes to read
# *one byte*, it could do over a hundred operations. So to predict how long a computation takes, we must
# count both its arithmetic and its memory traffic.
#
# ## Counting the arithmetic
#
# A matrix multiplication is called a **matmul** for short, or a GEMM in GPU libraries. Multiply an
# $n \times k$ matrix by a $k \times p$ matrix. The result has $np$ entries. Each entry is a sum of $k$
# products, so it takes $k$ multiplications and about $k$ additions. The total is $2nkp$ FLOP.
#
# For example, the product of a $2 \times 3$ matrix and a $3 \times 4$ matrix has 8 entries. Each takes
# 6 FLOP, so the total is 48.
#
# ### Exercise: `attention_flops`
#
# **Contract.** Return the FLOP of the matmuls in one head. There is no mask, and $V$ also has $d$
# columns. Count $2nkp$ for each matmul. Leave out the softmax and the scaling, which add only a few
# operations for each score.


# %% answer="attention_flops"
def attention_flops(T, d):
    """FLOP of one head's forward pass."""
    ### BEGIN SOLUTION
    return 4 * T * T * d
    ### END SOLUTION


# %% example=true
attention_flops(T=8, d=4)

# %% test="flop_count" points=2
checks.costs.attention_flops(
    attention_flops, [({"T": 4096, "d": 64}, 2**32), ({"T": 5, "d": 3}, 300)]
)
### BEGIN HIDDEN TESTS
checks.costs.attention_flops(
    attention_flops,
    [({"T": T, "d": d}, 4 * T * T * d) for T, d in [(1, 1), (77, 128), (2**17, 96)]],
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. How many `@` signs does `naive_attention` have? What are $n$, $k$ and $p$ for each?
# 2. $QK^\top$ is $(T \times d)$ times $(d \times T)$. Write the shapes of $PV$ in the same way. Apply
#    $2nkp$ to both matmuls, and add the results.

# %% [markdown]
# ## Counting the memory traffic
#
# A GPU runs one [[kernel]] after another. A kernel reads its inputs from HBM, computes, and writes its
# output to HBM. Nothing stays on the chip for the next kernel. Naive attention, which follows the
# formulas directly, needs at least three kernels. The first reads $Q$ and $K$ and writes $S$. The
# second reads $S$ and writes $P$. The third reads $P$ and $V$ and writes $O$.

# %%
plots.diagrams.naive_traffic(gpus.gpu("RTX 4080"))

# %% [markdown]
# ### Exercise: `naive_hbm_bytes`
#
# **Contract.** Return the bytes that one head reads from and writes to HBM. Each arrow in the diagram
# is one read or one write of a whole matrix. $Q$, $K$, $V$ and $O$ are all $T \times d$, and every
# entry takes `bytes_per_elem` bytes.


# %% answer="naive_hbm_bytes"
def naive_hbm_bytes(T, d, bytes_per_elem=2):
    """Bytes that the three kernels read and write."""
    ### BEGIN SOLUTION
    return (4 * T * T + 4 * T * d) * bytes_per_elem
    ### END SOLUTION


# %% example=true
naive_hbm_bytes(T=8, d=4, bytes_per_elem=2)

# %% test="naive_traffic" points=3
checks.costs.naive_hbm_bytes(
    naive_hbm_bytes,
    [({"T": 4096, "d": 64}, 130 * 2**20), ({"T": 7, "d": 3, "bytes_per_elem": 4}, 1120)],
)
### BEGIN HIDDEN TESTS
checks.costs.naive_hbm_bytes(
    naive_hbm_bytes,
    [
        ({"T": T, "d": d, "bytes_per_elem": b}, 4 * T * (T + d) * b)
        for T, d, b in [(1, 1, 1), (50, 128, 4), (2**17, 96, 2)]
    ],
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. How many thick arrows are there, and how many thin ones?
# 2. A thick arrow moves a $T \times T$ matrix, and a thin arrow moves a $T \times d$ matrix. Add up the
#    entries first, and then convert the total to bytes.

# %% [markdown]
# ## Does the arithmetic or the traffic limit the speed?
#
# A well-written kernel loads its next inputs while it computes on the current ones. So the time for the
# arithmetic and the time for the traffic overlap, and we do not add them. The kernel finishes when the
# slower of the two finishes.
#
# Take a toy machine that does 10 FLOP and moves 2 bytes each second. A job of 30 FLOP and 8 bytes needs
# 3 seconds for its arithmetic and 4 seconds for its traffic, so it takes 4 seconds. Doubling the
# arithmetic throughput would not make it faster: the job is [[memory-bound]]. With 50 FLOP the job
# would take 5 seconds, and it would be [[compute-bound]].
#
# ### Exercise: `roofline_time`
#
# **Contract.** Return the time in seconds for `flops` of arithmetic and `n_bytes` of traffic, when the
# two overlap perfectly. Either amount may be zero. Both rates are positive.


# %% answer="roofline_time"
def roofline_time(flops, n_bytes, flops_per_s, bytes_per_s):
    """Seconds that a computation takes at best."""
    ### BEGIN SOLUTION
    return max(flops / flops_per_s, n_bytes / bytes_per_s)
    ### END SOLUTION


# %% example=true
roofline_time(flops=30, n_bytes=8, flops_per_s=10, bytes_per_s=2)  # the toy machine

# %% test="roofline" points=3
checks.costs.roofline_time(
    roofline_time,
    [
        ({"flops": 30, "n_bytes": 9, "flops_per_s": 10, "bytes_per_s": 2}, 4.5),
        ({"flops": 50, "n_bytes": 8, "flops_per_s": 10, "bytes_per_s": 2}, 5.0),
        ({"flops": 0, "n_bytes": 1e6, "flops_per_s": 1e14, "bytes_per_s": 1e12}, 1e-6),
    ],
)
### BEGIN HIDDEN TESTS
checks.costs.roofline_time(
    roofline_time,
    [
        (
            {"flops": f, "n_bytes": n, "flops_per_s": 3e14, "bytes_per_s": 2e12},
            max(f / 3e14, n / 2e12),
        )
        for f, n in [(7e9, 1e8), (7e12, 1e8), (1.5e10, 1e8), (5e9, 0)]
    ],
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. How long would the arithmetic take alone? How long would the traffic take alone?
# 2. Each time is an amount divided by a rate. The arithmetic and the traffic start together. When have
#    both finished?

# %% [markdown]
# **Predict:** when an RTX 4080 computes our example head, for what fraction of the time are its tensor
# cores busy?

# %%
T, d, gpu = 4096, 64, gpus.gpu("RTX 4080")
flops, n_bytes = attention_flops(T, d), naive_hbm_bytes(T, d)
seconds = roofline_time(flops, n_bytes, gpu.flops_per_s, gpu.bytes_per_s)
print(f"arithmetic: {flops / 1e9:5.1f} GFLOP  {flops / gpu.flops_per_s * 1e3:.3f} ms")
print(f"traffic:    {n_bytes / 1e6:5.0f} MB     {n_bytes / gpu.bytes_per_s * 1e3:.3f} ms")
print(f"The tensor cores are busy for {flops / gpu.flops_per_s / seconds:.0%} of the time.")

# %% [markdown]
# The tensor cores are idle for three quarters of the time. They wait while $S$ and $P$ are written to
# HBM and read back.
#
# ## The roofline
#
# Whether a job is memory-bound depends on one ratio, its [[arithmetic intensity]]:
#
# $$I = \frac{\text{FLOP}}{\text{bytes moved}} .$$
#
# Memory with a bandwidth of $B$ bytes per second can supply the data for $I \cdot B$ FLOP per second.
# The chip cannot exceed its peak throughput $F$. So the best possible throughput is
# $\min(F,\ I \cdot B)$. Its graph against $I$ is a rising line and then a flat line, and is called the
# roofline. The two lines meet at the [[ridge point]], $I = F/B$, which is the last column of the table
# above.
#
# **Predict:** a longer sequence needs more arithmetic. Does it raise attention's intensity, and move
# its point to the right?

# %%
gpu = gpus.gpu("RTX 4080")  # try "T4", "A100" or "H100"
n = 4096
plots.costs.roofline(
    gpu,
    {
        "attention at T=4096": attention_flops(4096, 64) / naive_hbm_bytes(4096, 64),
        "attention at T=131072": attention_flops(2**17, 64) / naive_hbm_bytes(2**17, 64),
        "attention with d=128": attention_flops(4096, 128) / naive_hbm_bytes(4096, 128),
        f"a {n}×{n} matmul": 2 * n**3 / (3 * n**2 * 2),
    },
)

# %% [markdown]
# It does not: the points for the two sequence lengths overlap. Each new score adds arithmetic, but it
# also adds two writes and two reads. In bf16 the intensity stays just under $d/2$ however large $T$ is.
# That is left of the ridge point on every GPU in the table. A newer GPU does not change this. From the
# A100 to the H100, the arithmetic throughput tripled but the bandwidth did not even double. So the
# ridge point moved *further* to the right.
#
# The square matmul is compute-bound, because it uses each number that it loads thousands of times.
#
# Try other GPUs, sequence lengths and head dimensions. The second point shows where attention would be
# if $Q$, $K$, $V$ and $O$ were each read or written once, and $S$ and $P$ never left the chip. Can you
# make naive attention, the first point, compute-bound?

# %%
plots.pictures.roofline(card="RTX 4080", T=4096, d=64)

# %% [markdown]
# **What this model leaves out.** The chip has an [[L2 cache]], which holds 64 MB on the RTX 4080. One
# head's $S$ would fit in that cache, so a single head might avoid most of this HBM traffic. But a real
# layer runs dozens of heads at once (multi-head attention, or MHA), and their scores take gigabytes. So
# our figures describe one head's share of a whole batch.
#
# ## The roofline of your own machine
#
# The roofline model applies to CPUs too. The next cell measures the peak throughput and the bandwidth
# of one core of your CPU. Then it times three jobs, and plots them under that core's roofline.
#
# **Predict:** a CPU's ridge point is far lower than a GPU's. Will attention be to the left or to the
# right of it?

# %%
T, d = 2048, 64
flops, n_bytes = attention_flops(T, d), naive_hbm_bytes(T, d, bytes_per_elem=4)
Q, K, V = np.random.default_rng(0).standard_normal((3, T, d), dtype=np.float32)
square, long = np.ones((1024, 1024), np.float32), np.ones(2**25, np.float32)
jobs = {
    "adding 1 to a vector": (long.size, 2 * long.nbytes, lambda: np.add(long, 1, out=long)),
    "naive attention": (flops, n_bytes, lambda: naive_attention(Q, K, V)),
    "matmul": (2 * 1024**3, 3 * square.nbytes, lambda: square @ square),
}
machine = measure.this_machine()
rates = {name: work / measure.seconds(job) for name, (work, _, job) in jobs.items()}
plots.costs.roofline(
    machine,
    {name: work / traffic for name, (work, traffic, _) in jobs.items()},
    achieved=rates,
    finding=f"On one core, naive attention reaches {rates['naive attention'] / machine.flops_per_s:.0%} "
    "of the throughput of a plain matmul",
    basis="Measured on this machine, in float32. The intensities are modelled.",
)

# %% [markdown]
# The two simple jobs reach the roofline. Attention is probably near your ridge point or to the right of
# it, but well below the line. A roofline is only an upper limit, and real naive code is slower than our
# model for two reasons. First, NumPy makes a separate pass over the $T \times T$ matrix for each step:
# the scaling, the maximum, the subtraction, the exponential, the sum and the division. Second, our
# count left out the exponentials, which are slow on a CPU.
#
# ## The second problem: running out of memory
#
# The $T \times T$ matrices make attention slow, and in training they can also fill the GPU's memory.
# The backward pass needs $P$. So every layer keeps its $P$, for every head and every sequence in the
# batch, until the backward pass reaches that layer.
#
# ### Exercise: `saved_probability_bytes`
#
# **Contract.** Return the bytes of all the $P$ matrices that are held at the end of the forward pass.
# `heads` is the number of heads in one layer, and `batch` is the number of sequences. $S$ is not kept.


# %% answer="saved_probability_bytes"
def saved_probability_bytes(T, heads, batch=1, layers=1, bytes_per_elem=2):
    """Bytes of attention weights that are saved for the backward pass."""
    ### BEGIN SOLUTION
    return layers * batch * heads * T * T * bytes_per_elem
    ### END SOLUTION


# %% example=true
saved_probability_bytes(T=8, heads=2, batch=3, layers=1)

# %% test="saved_bytes" points=2
checks.costs.saved_probability_bytes(
    saved_probability_bytes,
    [
        ({"T": 8192, "heads": 32}, 4 * 2**30),
        ({"T": 10, "heads": 2, "batch": 3, "layers": 5, "bytes_per_elem": 4}, 12000),
    ],
)
### BEGIN HIDDEN TESTS
checks.costs.saved_probability_bytes(
    saved_probability_bytes,
    [
        ({"T": T, "heads": h, "batch": n, "layers": k, "bytes_per_elem": b}, T * T * h * n * k * b)
        for T, h, n, k, b in [(1, 1, 1, 1, 1), (999, 7, 3, 24, 2), (2**17, 64, 2, 80, 4)]
    ],
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. How large is one $P$? Does its size depend on $d$?
# 2. No $P$ is shared. Each head of each sequence in each layer has its own matrix.

# %%
gpt2 = saved_probability_bytes(4096, heads=12, batch=8)
print(
    f"GPT-2 small, batch 8, T=4096: {gpt2 / 1e9:.1f} GB per layer, {12 * gpt2 / 1e9:.1f} GB for 12 layers"
)
for T in (8192, 131072):
    print(
        f"Llama 3 8B, one sequence, T={T}: {saved_probability_bytes(T, 32) / 2**30:,.0f} GiB per layer"
    )

lengths = [2**k for k in range(10, 18)]
sizes = {
    "GPT-2 small, batch 8,\nall 12 layers": [
        saved_probability_bytes(T, 12, 8, 12) for T in lengths
    ],
    "Llama 3 8B, one sequence,\none layer": [saved_probability_bytes(T, 32) for T in lengths],
}
plots.costs.memory(
    lengths,
    sizes,
    finding="Twice the sequence length takes four times the memory",
    basis="Modelled by your saved_probability_bytes, in bf16. Weights and other activations are not included.",
    cards=[gpus.gpu("RTX 4080"), gpus.gpu("H200")],
)

# %% [markdown]
# GPT-2 small's weights take a quarter of a gigabyte in bf16. At a sequence length of 4096, its saved
# $P$ matrices take more than twice the memory of a 16 GB GPU. A GPU with nine times the memory allows
# only three times the sequence length.
#
# Both problems have the same cause, so they have the same fix: **never write $S$ or $P$ to HBM.**
# Compute a small block of them on the chip, use it, and discard it.
#
# ## Check yourself

# %% [markdown] quiz=true within=0.1
# **1. GPT-2 small has 12 heads. With a batch size of 8, T = 4096 and bf16, how many GB do one layer's P
# matrices take?**
#
# - [ ] 0.034 GB :: That is one head of one sequence. There are 96 such matrices.
# - [ ] 1.6 GB :: That is the number of entries. Each entry takes 2 bytes.
# - [ ] 3.0 GB :: That is the size in GiB. A GB is $10^9$ bytes.
# - [x] 3.2 GB :: 8 sequences × 12 heads × 4096² entries × 2 bytes.
# - [ ] 38.7 GB :: That is all 12 layers together.

# %% [markdown] quiz=true
# **2. A new GPU has twice the arithmetic throughput and the same bandwidth. How long does naive
# attention take on it?**
#
# - [ ] half the time :: That would be true if it were compute-bound. But the tensor cores were already
#   waiting for memory.
# - [x] the same time :: It is memory-bound, and neither the bytes nor the bandwidth have changed.
# - [ ] three quarters of the time :: The arithmetic overlaps with the traffic. It already takes less
#   time than the traffic, so making it faster gains nothing.

# %% [markdown] quiz=true
# **3. A new version of our example does 25% more arithmetic and moves a tenth of the bytes. How fast is
# it on the RTX 4080?**
#
# - [ ] 25% slower :: That counts only the FLOP. The original was memory-bound, so its time was set by
#   the traffic.
# - [ ] 10 times faster :: The time for the traffic falls to 0.019 ms, but the arithmetic then takes
#   longer than that.
# - [x] about 3.5 times faster :: It becomes compute-bound and takes 1.25 × 0.044 ms. The original took
#   0.19 ms.

# %% [markdown]
# ## Summary
#
# - A kernel takes as long as the slower of its arithmetic and its memory traffic. It is memory-bound if
#   its arithmetic intensity is below the ridge point, and compute-bound otherwise.
# - Naive attention has an intensity near $d/2$ at any sequence length, so the tensor cores are mostly
#   idle.
# - Its $T \times T$ matrices cause nearly all of its memory traffic and of its memory use.
#
# **Next:** softmax makes this fix difficult. Each weight is divided by a sum over its *whole* row, so
# how can we use one block of the row before we have computed the rest?
# [Notebook 2](02_online_softmax.ipynb) shows how.
