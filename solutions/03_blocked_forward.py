# %% [markdown]
# # 3. The blocked forward pass
#
# Notebook 1 showed that attention spends most of its time writing two $T \times T$ matrices to memory
# and reading them back. Notebook 2 showed that a softmax-weighted average can be computed one block at
# a time. Here you combine the two ideas, and the result is FlashAttention.
#
# **By the end you can**
#
# - compute exact attention while holding only one small [[tile]] of scores at a time;
# - apply a causal mask, and skip nearly half of the work;
# - choose a tile size that fits on the chip, and predict the memory traffic.
#
# **Time:** about 90 minutes. **Needs:** notebook 2. No GPU.

# %% given="setup" seconds=10
import math

import numpy as np

import flashcourse
from flashcourse import activations, checks, gpus, measure, plots

flashcourse.begin()


def naive_attention(Q, K, V, causal=False):
    """Q, K: (T, d). V: (T, dv). Returns O: (T, dv)."""
    S = Q @ K.T / math.sqrt(Q.shape[1])
    if causal:
        S = np.where(np.tri(len(S), dtype=bool), S, -np.inf)
    P = np.exp(S - S.max(axis=1, keepdims=True))
    P /= P.sum(axis=1, keepdims=True)
    return P @ V


# %% [markdown]
# ## What has to be on the chip at once?
#
# Each of a GPU's [[SM|SMs]] has about 100 KiB of fast on-chip memory, called [[SRAM]]. Using data that
# is in SRAM causes no [[HBM]] traffic. If one [[kernel]] did all three steps of attention, and the
# scores never left SRAM, we would avoid most of the traffic that we counted in notebook 1. Combining
# steps in one kernel is called [[kernel fusion]].
#
# But the scores do not fit in SRAM: at $T = 4096$ they take 32 MiB. Do we ever need all of them at
# once?
#
# - Row $i$ of the output depends on row $i$ of $Q$, and on no other query. So we can split the queries
#   into independent blocks of `block_q` rows.
# - Within a row, softmax depends on all the keys. But notebook 2 showed that the state
#   $(m, l, \mathrm{acc})$ can accumulate the scores block by block. So we can also split the keys, into
#   blocks of `block_k` rows.
#
# The scores of one block of queries against one block of keys are a tile. We compute a tile, use it to
# update the state, and discard it. This technique is called tiling.

# %%
plots.diagrams.blocked_traffic(gpus.gpu("RTX 4080"))

# %% [markdown]
# ## From one score to one tile
#
# From here on, $i$ and $j$ are the indices of single rows, and $I$ and $J$ are blocks of rows. The
# [[head dimension]] of $Q$ and $K$ is $d$. The head dimension of $V$ may be different, so we call it
# $d_v$.
#
# Take a block of queries $Q_I$, and keep one state for each of its rows. Before any key has been
# seen, $m = -\infty$, $l = 0$ and $\mathrm{acc} = 0$. For each block of keys $K_J$ and values $V_J$:
#
# $$
# \begin{aligned}
# S &= Q_I K_J^\top / \sqrt{d} && \text{the tile} \\
# m' &= \max\bigl(m,\ \operatorname{rowmax}(S)\bigr) && \text{the new running maximum} \\
# \alpha &= e^{\,m - m'} && \text{the rescaling factor for the old sums} \\
# \tilde P &= e^{\,S - m'} && \text{weights, not yet normalised} \\
# l' &= \alpha\, l + \operatorname{rowsum}(\tilde P) \\
# \mathrm{acc}' &= \alpha\, \mathrm{acc} + \tilde P\, V_J
# \end{aligned}
# $$
#
# This is the merge from notebook 2, for many rows at once. Nearly all the work is now in two matmuls,
# and [[tensor core|tensor cores]] do matmuls very fast.
#
# | Array | Shape |
# |---|---|
# | $S$, $\tilde P$ | (rows, keys) |
# | $m$, $l$, $\alpha$ | (rows,): one number for each query |
# | $\mathrm{acc}$ | (rows, $d_v$) |
#
# NumPy's broadcasting aligns shapes from the last axis. So to combine a matrix with a vector that has
# one number for each *row*, you must write `m[:, None]`. If you forget this on a square tile, you get a
# wrong answer and no error.
#
# The step after the last key block is called the [[epilogue]]. It divides by $l$, and combines $m$ and
# $l$ into a single number, the [[logsumexp]] (LSE):
#
# $$O_I = \mathrm{acc} / l, \qquad L_I = \log \sum_{\text{keys}} e^{S} = m + \log l .$$
#
# The forward pass does not use $L$. We save it for the backward pass, which can recompute any
# probability as $e^{S - L}$. That is how notebook 4 computes gradients without storing $P$.
#
# ### One row by hand
#
# A query has the scores $(1, 3, 2, 5)$ for four keys. The values are $(10, 20, 30, 40)$, and `block_k`
# is 2. After the first tile, $m = 3$, $l = e^{-2} + 1$ and $\mathrm{acc} = 10e^{-2} + 20$.
#
# **Predict:** what is $\alpha$ for the second tile? Will the output be nearer 20 or 40?

# %%
l_first, acc_first = math.exp(-2) + 1, 10 * math.exp(-2) + 20
alpha = math.exp(3 - 5)
l = alpha * l_first + math.exp(2 - 5) + 1
acc = alpha * acc_first + 30 * math.exp(2 - 5) + 40
print(f"alpha = {alpha:.4f}, l = {l:.4f}, acc = {acc:.3f}, output = {acc / l:.3f}")

scores, values = np.array([1.0, 3, 2, 5]), np.array([10.0, 20, 30, 40])
print(f"all four at once: {np.exp(scores) @ values / np.exp(scores).sum():.3f}")

# %% [markdown]
# ## Which tiles does a causal model need?
#
# A language model must not see future tokens. So under the [[causal mask]], query $i$ attends only to
# the keys $j \le i$, and we call those query-key pairs *allowed*. Naive attention computes all the
# scores and then discards half of them. With tiles there are three cases.
#
# - A tile below the diagonal is *unmasked*. It is **computed**, and needs no mask.
# - A tile that the diagonal crosses is *partly masked*. It is computed and then **masked**: where
#   $j > i$, the score becomes $-\infty$.
# - A tile above the diagonal is *fully masked*, so it is **skipped**. We can tell this from its
#   position, before we load any data.
#
# Step through the tiles in the picture. The two block sizes are different and do not divide $T$,
# because such sizes expose most bugs. The diagonal does not pass through the corners of the tiles, and
# some partly masked tiles have rows with no allowed key. Can you find such a tile?

# %%
plots.tiles.slider(T=22, block_q=6, block_k=4, causal=True)

# %% [markdown]
# ### Exercise: `count_blocks`
#
# First work out which tiles are needed. This exercise has no softmax in it.
#
# **Contract.** Return the number of tiles that are computed, including the partly masked ones. Blocks
# start at position 0, and the last query block and the last key block may be partial: shorter than the
# others. Without `causal`, every tile counts. With `causal`, a tile counts if it holds at least one
# pair with key $j \le$ query $i$, where both positions are below $T$. All sizes are positive integers,
# and a block size may be larger than $T$.


# %% answer="count_blocks"
def count_blocks(T, block_q, block_k, causal=False):
    """How many tiles the forward pass computes."""
    ### BEGIN SOLUTION
    count = 0
    for q_start in range(0, T, block_q):
        last_row = min(q_start + block_q, T) - 1
        count += sum(not causal or k_start <= last_row for k_start in range(0, T, block_k))
    return count
    ### END SOLUTION


# %% example=true
count_blocks(T=22, block_q=6, block_k=4, causal=True)  # the picture above

# %% test="tile_count" points=2
checks.tile_counts.count_blocks(
    count_blocks,
    [
        ({"T": 4096, "block_q": 128, "block_k": 128}, 1024),
        ({"T": 4096, "block_q": 128, "block_k": 128, "causal": True}, 528),
        ({"T": 22, "block_q": 6, "block_k": 4}, 24),
        ({"T": 22, "block_q": 6, "block_k": 4, "causal": True}, 16),
        ({"T": 5, "block_q": 4, "block_k": 1, "causal": True}, 9),
    ],
)
### BEGIN HIDDEN TESTS
checks.tile_counts.count_blocks(
    count_blocks,
    [
        (
            {"T": T, "block_q": bq, "block_k": bk, "causal": causal},
            len({(i // bq, j // bk) for i in range(T) for j in range(i + 1 if causal else T)}),
        )
        for T, bq, bk in [(1, 1, 1), (3, 8, 5), (9, 1, 4), (17, 5, 3), (23, 4, 9), (30, 16, 2)]
        for causal in (False, True)
    ],
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Which corner of a tile is the most likely to be an allowed pair?
# 2. A pair is more likely to be allowed if its query is late and its key is early. If the tile's most
#    likely pair is masked, then all its other pairs are masked too. Check your rule against the picture
#    above.
# 3. Loop over the starts of the query blocks and of the key blocks with `range(0, T, block)`. The last
#    query block may be partial: its last row is always `T - 1`.

# %%
for T in (256, 1024, 4096, 16384):
    needed, total = count_blocks(T, 128, 128, causal=True), count_blocks(T, 128, 128)
    print(f"T = {T:5}: {needed:5} of {total:5} tiles, {needed / total:.1%}")

# %% [markdown]
# The fraction falls towards one half. Only the tiles on the diagonal compute scores that are then
# masked, and in a longer sequence they are a smaller part of the total.
#
# ## Masking inside a tile
#
# An index inside a tile is not a position in the sequence. Entry $(0, 0)$ of a tile may be the score of
# query 6 against key 8, so the mask has to compare positions *in the sequence*. To build the mask for a
# tile of any shape, compare a column of query positions with a row of key positions:

# %%
query_positions, key_positions = np.arange(6, 12), np.arange(8, 12)
print(key_positions[None, :] <= query_positions[:, None])

# %% [markdown]
# For the mask to be exact, three details must be right.
#
# 1. **Use $-\infty$, not a large negative number.** Softmax depends only on the differences between
#    scores. If the unmasked scores are near $-10^{10}$, a "masked" score of $-10^9$ is the largest in
#    the row, and it gets all the weight.
# 2. **Mask before taking the maximum.** Otherwise a future key with a high score can set $m$, and then
#    the weights of all the allowed keys round to zero.
# 3. **Take care with fully masked rows**, like the first two above. Their maximum *within the tile* is
#    $-\infty$, and $-\infty - (-\infty)$ is NaN. Our formulas subtract the *running* maximum instead.
#    If you loop over the keys from the start, the running maximum is already finite, because every
#    query attends to key 0. In any other order, you need the special case from `merge_states`.
#
# ### Exercise: `flash_attention`
#
# First make your function work without the mask, which is enough for the first two checks. Then add
# `causal`.
#
# **Contract.** `Q` and `K` have shape $(T, d)$ and `V` has shape $(T, d_v)$; all are float64, and $T \ge 1$.
#
# 1. Return `(O, L)`. `O`, of shape $(T, d_v)$, is $\operatorname{softmax}(QK^\top/\sqrt d)\,V$. `L`, of
#    shape $(T,)$, is the logsumexp of each row of scaled, masked scores, with the natural logarithm.
#    Each entry must be within $10^{-6}$ of the exact value.
# 2. Any positive block sizes must work. They may be different from each other, equal to 1, or larger
#    than $T$. If a block size does not divide $T$, the last block is partial; it is also called the
#    tail.
# 3. Scores may be very large, very negative or widely spread, up to $\pm 10^{10}$. Such scores have
#    larger rounding errors, so the tolerance grows with them, up to a few times $10^{-4}$. A masked key
#    must have a weight of exactly zero, however low the unmasked scores are.
# 4. Do not hold any array of scores, probabilities or mask values that is larger than `block_q` ×
#    `block_k`. This rules out a $T \times T$ array, and also any whole rows of it that are larger than
#    a tile. Copies and padding of size $O(Td)$ are allowed.
# 5. With `causal`, query $i$ attends to the keys $j \le i$. Do no arithmetic for a fully masked tile:
#    do not even compute its scores.
# 6. Leave the inputs unchanged. Do not validate them, because a check may put a NaN in an input to see
#    which tiles you read. Use only NumPy and the standard library.
#
# Any answer that follows these rules is accepted, with the loops in any order.


# %% answer="flash_attention"
def flash_attention(Q, K, V, block_q=16, block_k=16, causal=False):
    """Q, K: (T, d). V: (T, dv). Returns O: (T, dv) and L: (T,)."""
    T, d = Q.shape
    O = np.empty((T, V.shape[1]), dtype=Q.dtype)
    L = np.empty(T, dtype=Q.dtype)
    for q_start in range(0, T, block_q):
        q_end = min(q_start + block_q, T)
        # Loop over the key blocks, then fill O[q_start:q_end] and L[q_start:q_end].
        ### BEGIN SOLUTION
        q = Q[q_start:q_end] / math.sqrt(d)
        m = np.full(len(q), -np.inf, dtype=Q.dtype)
        l = np.zeros(len(q), dtype=Q.dtype)
        acc = np.zeros((len(q), V.shape[1]), dtype=Q.dtype)
        for k_start in range(0, q_end if causal else T, block_k):
            k_end = min(k_start + block_k, T)
            S = q @ K[k_start:k_end].T
            if causal and k_end - 1 > q_start:
                allowed = np.arange(k_start, k_end) <= np.arange(q_start, q_end)[:, None]
                S = np.where(allowed, S, -np.inf)
            m_new = np.maximum(m, S.max(axis=1))
            alpha = np.exp(m - m_new)
            P = np.exp(S - m_new[:, None])
            l = alpha * l + P.sum(axis=1)
            acc = alpha[:, None] * acc + P @ V[k_start:k_end]
            m = m_new
        O[q_start:q_end] = acc / l[:, None]
        L[q_start:q_end] = m + np.log(l)
        ### END SOLUTION
    return O, L


# %% example=true
Q, K = np.ones((4, 1)), np.array([[1.0], [3], [2], [5]])  # every row is the example done by hand
V = np.array([[10.0], [20], [30], [40]])
flash_attention(Q, K, V, block_q=2, block_k=2)

# %% [markdown] hints=true
# 1. Which arrays must be kept from one key block to the next, and what are their shapes? What should
#    they hold before the first key block, so that the first iteration needs no special case?
# 2. Each of the six formulas is one line of NumPy. You need both $m$ and $m'$ to compute $\alpha$, so
#    overwrite $m$ last. The state has `q_end - q_start` rows, which is less than `block_q` in a partial
#    last block.
# 3. Inside the query loop, initialise the state and then loop over `k_start`. In each iteration, slice
#    `K` and `V`, compute the tile, mask it, and update the state. After the key loop, write this
#    block's rows of `O` and `L`.
# 4. For `causal`, end the key loop with the rule that you found in `count_blocks`. Choose between `S`
#    and `-np.inf` with `np.where` and a mask like the one printed above.

# %% [markdown]
# Each check tests one part of the contract. Sizes are given as `(T, block_q, block_k)`, and the `real`
# cases use activations from GPT-2.

# %% test="equals_naive" points=2
checks.forward.equals_naive(flash_attention, [(16, 16, 16), (64, 16, 16)], real=[(128, 32, 32)])
### BEGIN HIDDEN TESTS
checks.forward.equals_naive(
    flash_attention,
    [(48, 8, 8), (40, 20, 20), (36, 6, 6), (24, 12, 12), (32, 8, 8)],
    real=[(96, 48, 48), (64, 16, 16)],
    seed=301,
)
### END HIDDEN TESTS

# %% test="ragged" points=2
checks.forward.any_blocks(flash_attention, [(33, 16, 16), (24, 4, 6), (7, 16, 32), (5, 1, 1)])
### BEGIN HIDDEN TESTS
checks.forward.any_blocks(
    flash_attention,
    [
        (1, 1, 1),
        (1, 4, 3),
        (29, 7, 5),
        (31, 3, 11),
        (13, 1, 6),
        (13, 6, 1),
        (19, 50, 4),
        (19, 4, 50),
    ],
    seed=302,
)
### END HIDDEN TESTS

# %% test="causal" points=2
checks.forward.causal(
    flash_attention, [(32, 8, 8), (22, 6, 4), (22, 4, 6), (5, 1, 1)], real=[(100, 32, 16)]
)
### BEGIN HIDDEN TESTS
checks.forward.causal(
    flash_attention,
    [
        (1, 3, 2),
        (29, 7, 5),
        (31, 3, 11),
        (13, 1, 6),
        (13, 6, 1),
        (19, 50, 4),
        (19, 4, 50),
        (24, 4, 8),
    ],
    real=[(77, 16, 24), (90, 40, 16)],
    seed=303,
)
### END HIDDEN TESTS

# %% test="logsumexp" points=2
checks.forward.logsumexp(flash_attention, [(32, 8, 8), (22, 6, 4)])
checks.forward.logsumexp(flash_attention, [(22, 6, 4)], causal=True)
### BEGIN HIDDEN TESTS
checks.forward.logsumexp(flash_attention, [(1, 2, 2), (27, 5, 8), (9, 1, 20)], seed=304)
checks.forward.logsumexp(
    flash_attention, [(1, 1, 1), (27, 8, 5), (14, 3, 7)], causal=True, seed=305
)
### END HIDDEN TESTS

# %% test="extreme_scores" points=2
checks.forward.extreme_scores(flash_attention, T=6, block_q=2, block_k=2)
### BEGIN HIDDEN TESTS
checks.forward.extreme_scores(flash_attention, T=17, block_q=7, block_k=4, seed=306)
### END HIDDEN TESTS

# %% test="memory_and_skipping" points=4 seconds=60
checks.forward.tiles(flash_attention, T=24, block_q=4, block_k=3)
checks.forward.memory(flash_attention)
checks.forward.skipping(flash_attention, T=24, block_q=4, block_k=3)
### BEGIN HIDDEN TESTS
checks.forward.tiles(flash_attention, T=20, block_q=2, block_k=5)
checks.forward.skipping(flash_attention, T=20, block_q=2, block_k=5)
### END HIDDEN TESTS

# %% [markdown]
# ## Is it really exact?
#
# We did not drop any term or approximate any function. We only added the same numbers in a different
# order, so the only error should be rounding error.
#
# **Predict:** float64, float32 and [[fp16]] have about 16, 7 and 3 significant digits. The blocked
# version rescales its sums at every tile. Will it lose more digits than the naive version?

# %%
rng = np.random.default_rng(0)
head = activations.gpt2_heads(256)[3]
inputs = {"random": rng.standard_normal((3, 256, 64)), "GPT-2": np.stack([head.Q, head.K, head.V])}
methods = {
    "naive": lambda Q, K, V: naive_attention(Q, K, V, causal=True),
    "blocked": lambda Q, K, V: flash_attention(Q, K, V, 32, 32, causal=True)[0],
}


def error(method, QKV, dtype):
    exact = naive_attention(*QKV.astype(np.longdouble), causal=True)
    return float(np.abs(method(*QKV.astype(dtype)) - exact).max() / np.abs(exact).max())


plots.numerics.rounding(
    {
        f"{name}, {source}": {t: error(method, QKV, t) for t in ("float64", "float32", "float16")}
        for source, QKV in inputs.items()
        for name, method in methods.items()
    },
    finding="The error depends on the dtype; tiling hardly changes it",
    basis="Measured against naive attention in NumPy's most precise float type: T=256, d=64, causal.",
)

# %% [markdown]
# The errors are near $10^{-16}$, $10^{-7}$ and $10^{-3}$ for both methods, on real activations as well
# as on random inputs. (If your answer always keeps its state in float64, it will be a little more
# accurate than naive attention.) Real kernels use mixed precision. Their inputs are 2-byte floats,
# which need half the traffic of float32. They keep the scores and the state in float32, which adds no
# traffic because those arrays stay on the chip.
#
# ## How much memory does it need?
#
# ### Exercise: `extra_memory`
#
# Both methods need $Q$, $K$, $V$ and $O$. They differ in what else they store for the backward pass.
#
# **Contract.** For one head, return the pair `(naive, flash)`: the extra bytes that each method stores.
# Naive attention stores $P$, with `bytes_per_elem` bytes for each entry. FlashAttention stores $L$,
# always in float32.


# %% answer="extra_memory"
def extra_memory(T, bytes_per_elem=2):
    """Bytes kept besides Q, K, V and O, as (naive, flash)."""
    ### BEGIN SOLUTION
    return T * T * bytes_per_elem, 4 * T
    ### END SOLUTION


# %% example=true
extra_memory(T=8)

# %% test="extra_bytes" points=1
checks.tile_counts.extra_memory(
    extra_memory,
    [({"T": 4096}, (32 * 2**20, 16 * 2**10)), ({"T": 10, "bytes_per_elem": 8}, (800, 40))],
)
### BEGIN HIDDEN TESTS
checks.tile_counts.extra_memory(
    extra_memory,
    [
        ({"T": T, "bytes_per_elem": b}, (T * T * b, 4 * T))
        for T, b in [(1, 1), (333, 4), (2**17, 2)]
    ],
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. What are the shapes of $P$ and of $L$?
# 2. Multiply the number of entries by the size of one entry. Only one of the two results depends on
#    `bytes_per_elem`. A float32 takes 4 bytes.

# %% [markdown]
# Those sizes are calculated. The next cell measures the peak memory use of the two functions while they
# run.
#
# **Predict:** when $T$ doubles, by what factor does the peak memory of each function grow?

# %%
lengths = [128, 256, 512, 1024, 2048]
inputs = [np.random.default_rng(0).standard_normal((3, T, 64)) for T in lengths]
blocked = [measure.peak_bytes(flash_attention, *QKV, 64, 64) for QKV in inputs]
naive = [measure.peak_bytes(naive_attention, *QKV) for QKV in inputs]
plots.costs.memory(
    lengths,
    {"naive": naive, "blocked": blocked},
    finding=f"At T={lengths[-1]} naive attention needs {naive[-1] / blocked[-1]:.0f} times the memory of the blocked pass",
    basis="Measured with tracemalloc: d=64, float64, 64×64 tiles. The output is included.",
)

# %% [markdown]
# The peak memory of naive attention grows four times. The peak of the blocked version at most doubles,
# and the part that grows is the output.
#
# ## How large should a tile be?
#
# Very small and very large tiles are both slow. Every tile has a fixed overhead, and a very small tile
# does little work for that cost. A tile that covers the whole matrix is the same as naive attention.
#
# **Predict:** NumPy gives you no control over SRAM, and you have added two Python loops. Can the
# blocked version ever be faster than the naive version?

# %%
T, blocks = 2000, [16, 32, 64, 128, 256, 512, 1000, 2000]
Q, K, V = np.random.default_rng(0).standard_normal((3, T, 64))
times = [measure.seconds(flash_attention, Q, K, V, block, block) for block in blocks]
plots.costs.block_times(blocks, times, measure.seconds(naive_attention, Q, K, V), T)

# %% [markdown]
# On most machines it can. Small blocks are slow because of Python's overhead. But a tile of a few
# hundred rows stays in the CPU's cache during the matmul, the maximum, the exponential and the sum. The
# naive version moves the whole matrix to or from main memory at each of those steps. A GPU gains for
# the same reason, and it gains more.
#
# On a GPU, the tile size has a strict upper limit. A kernel runs as many copies of the same code. Each
# copy is called a [[program]] in Triton, or a thread block in CUDA. A program runs on one SM, so the
# data that it works on must fit in that SM's SRAM.
#
# ### Exercise: `sram_bytes`
#
# **Contract.** Return the bytes of SRAM that are needed for one tile, with $d_v = d$. Count one block
# each of $Q$, $K$ and $V$, with `bytes_per_elem` bytes for each entry. Count the scores and
# $\mathrm{acc}$ in float32. $\tilde P$ overwrites the scores, so it needs no more space. Leave out $m$
# and $l$, which are very small.


# %% answer="sram_bytes"
def sram_bytes(block_q, block_k, d, bytes_per_elem=2):
    """Bytes that one program holds on the chip."""
    ### BEGIN SOLUTION
    inputs = (block_q + 2 * block_k) * d * bytes_per_elem
    return inputs + 4 * block_q * (block_k + d)
    ### END SOLUTION


# %% example=true
sram_bytes(block_q=4, block_k=2, d=8)

# %% test="sram_budget" points=2
checks.tile_counts.sram_bytes(
    sram_bytes,
    [
        ({"block_q": 64, "block_k": 64, "d": 64}, 56 * 1024),
        ({"block_q": 128, "block_k": 32, "d": 64, "bytes_per_elem": 4}, 96 * 1024),
    ],
)
### BEGIN HIDDEN TESTS
checks.tile_counts.sram_bytes(
    sram_bytes,
    [
        (
            {"block_q": bq, "block_k": bk, "d": d, "bytes_per_elem": b},
            (bq + 2 * bk) * d * b + 4 * bq * (bk + d),
        )
        for bq, bk, d, b in [(1, 1, 1, 2), (16, 128, 96, 1), (48, 20, 128, 2)]
    ],
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. List the five arrays in the upper half of the diagram at the start of this notebook. Which have
#    `block_q` rows, and which have `block_k` rows?
# 2. Four of the arrays have $d$ columns, but the scores do not. Count the entries of the three inputs
#    separately from those of the two float32 arrays, because the entries have different sizes.

# %%
gpu = gpus.gpu("RTX 4080")
print(f"The {gpu.name} gives a program up to {gpu.shared_bytes // 1024} KiB of shared memory.")
for block_q, block_k in [(32, 32), (64, 64), (128, 64), (128, 128), (256, 128)]:
    needed = sram_bytes(block_q, block_k, d=64)
    verdict = "fits" if needed <= gpu.shared_bytes else "too large"
    print(f"{block_q:4} × {block_k:<4}{needed / 1024:5.0f} KiB  {verdict}")

batch, heads, T, block_q = 8, 12, 4096, 128
print(f"GPT-2 small, batch {batch}: {batch * heads * T // block_q} programs for {gpu.sms} SMs")

# %% [markdown]
# This is why tiles have 64 or 128 rows, and not thousands. (Our count is only a first estimate. SRAM
# has two parts: [[register|registers]] and [[shared memory]]. A compiler keeps the scores and
# $\mathrm{acc}$ in registers, and uses shared memory to prefetch the next blocks, which means to load
# them before they are needed.)
#
# Small query blocks also give more parallelism. The query blocks are independent, so on a GPU the
# iterations of your outer loop run in parallel. Each query block of each head is a separate program,
# and there are enough programs to keep every SM busy.
#
# ## How much traffic did we save?
#
# You might expect that $Q$, $K$, $V$ and $O$ are now each read or written only once. That would be
# $8Td$ bytes in [[bf16]] for $4T^2d$ FLOP, which is an [[arithmetic intensity]] of $T/2$. But look at
# your inner loop: *every* query block reads all of $K$ and $V$.
#
# ### Exercise: `flash_hbm_bytes`
#
# **Contract.** Return the bytes that one head reads from and writes to HBM, without a mask and with
# $d_v = d$. Each query block reads its own rows of $Q$, reads all of $K$ and $V$, and writes its own
# rows of $O$. The last block may be partial. Leave out $L$, and assume that there is no cache.


# %% answer="flash_hbm_bytes"
def flash_hbm_bytes(T, d, block_q, bytes_per_elem=2):
    """Bytes that the blocked forward pass moves to and from HBM."""
    ### BEGIN SOLUTION
    query_blocks = math.ceil(T / block_q)
    return 2 * T * d * (1 + query_blocks) * bytes_per_elem
    ### END SOLUTION


# %% example=true
flash_hbm_bytes(T=8, d=4, block_q=2)

# %% test="flash_traffic" points=1
checks.tile_counts.flash_hbm_bytes(
    flash_hbm_bytes,
    [
        ({"T": 4096, "d": 64, "block_q": 128}, 33 * 2**20),
        ({"T": 10, "d": 2, "block_q": 4, "bytes_per_elem": 4}, 640),
    ],
)
### BEGIN HIDDEN TESTS
checks.tile_counts.flash_hbm_bytes(
    flash_hbm_bytes,
    [
        ({"T": T, "d": d, "block_q": bq, "bytes_per_elem": b}, 2 * T * d * (1 - T // -bq) * b)
        for T, d, bq, b in [(1, 8, 16, 2), (1000, 128, 64, 1), (8192, 96, 32, 4)]
    ],
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. In the whole forward pass, how many times is each row of $Q$ read? How many times is each row of
#    $K$ read?
# 2. All four matrices have $Td$ entries. Two of them are read or written once, and the other two are
#    read once for each query block. A partial last block reads as much of $K$ and $V$ as a full block
#    does.

# %%
T, d, gpu = 4096, 64, gpus.gpu("RTX 4080")
flops = 4 * T**2 * d
plots.costs.roofline(
    gpu,
    {
        "naive": d / (2 + 2 * d / T),  # notebook 1's intensity, just under d / 2
        "64 query rows": flops / flash_hbm_bytes(T, d, 64),
        "128 query rows": flops / flash_hbm_bytes(T, d, 128),
        "K and V read once": flops / flash_hbm_bytes(T, d, T),
    },
    finding=f"Tiling brings attention close to the {gpu.name}'s ridge point, even with no cache",
    basis=f"Modelled from the vendor's peak rates: T={T}, d={d}, bf16.",
)

# %% [markdown]
# The intensity is about `block_q`, because each key that is loaded is used by `block_q` queries. It
# does not depend on `block_k`. With 64 or 128 rows, attention is still to the left of this GPU's
# [[ridge point]], so in our model it is still memory-bound.
#
# In practice, the [[L2 cache]] raises the intensity further. One head's $K$ and $V$ take 1 MiB, and the
# programs for that head run at about the same time. So most of the repeated reads are served by the
# cache and not by HBM. A real kernel lies between the points "128 query rows" and "K and V read once".
# The cache does not help naive attention in this way, because $S$ and $P$ for a whole batch take
# gigabytes.
#
# The FlashAttention paper ([Dao et al., 2022](https://arxiv.org/abs/2205.14135)) calls the amount of
# HBM traffic the IO complexity, and gives it for an SRAM that holds $M$ entries. A block has about
# $M/d$ rows, so there are $Td/M$ passes over $Td$ entries. The traffic is
#
# $$\Theta(T^2 d^2 / M) \quad\text{against}\quad \Theta(Td + T^2) \text{ for naive attention.}$$
#
# The traffic is still quadratic in $T$, but it is smaller by a factor of about $M/d^2$. Only the
# *memory use* has become linear.
#
# ## Check yourself

# %% [markdown] quiz=true
# **1. Is FlashAttention exact or approximate?**
#
# - [ ] Approximate: each softmax sees only one block of keys :: A tile's weights are not final, but the
#   later rescaling corrects them. At the end, every key has its exact weight.
# - [x] Exact, up to rounding :: It adds the same terms as naive attention, in a different order. The
#   two results are not identical bit for bit, but they are equally accurate.
# - [ ] Exact only when the block sizes divide T :: A partial last block is merged in the same way as a
#   full block.

# %% [markdown] quiz=true within=0
# **2. With T = 2048, blocks of 128 and a causal mask, how many tiles are computed?**
#
# - [ ] 120 :: That is the number of tiles below the diagonal. The 16 tiles on the diagonal also hold
#   allowed pairs.
# - [ ] 128 :: That is half of 256, but each tile on the diagonal is computed in full and then masked.
# - [x] 136 :: There are 16 query blocks, and each needs one more tile than the previous block:
#   $1 + 2 + \dots + 16$.
# - [ ] 256 :: That is the number of all tiles. The tiles above the diagonal are skipped.

# %% [markdown] quiz=true
# **3. You have unused SRAM. Which change reduces HBM traffic?**
#
# - [x] Doubling block_q :: There are half as many query blocks, so K and V are read half as often.
# - [ ] Doubling block_k :: Each query block still reads all of K and V. It only reads them in larger
#   blocks.
# - [ ] Neither: traffic is already linear in T :: The memory use is linear. The traffic is still
#   quadratic, with a smaller constant.

# %% [markdown] quiz=true
# **4. A tile raises a row's maximum. Which of these must be multiplied by α?**
#
# - [x] That row's l :: It was computed relative to the old maximum.
# - [x] That row's acc :: Like $l$, it was computed relative to the old maximum.
# - [ ] The new tile's weights :: They are already computed relative to the new maximum.
# - [ ] The outputs of earlier query blocks :: Those rows are finished, and each row has its own state.

# %% [markdown]
# ## Summary
#
# - Split the queries and the keys into blocks, and accumulate each tile into $(m, l, \mathrm{acc})$.
#   The result is exact.
# - The memory use grows as $T$ instead of $T^2$. The arithmetic intensity rises to about `block_q`, or
#   higher with the L2 cache.
# - With a causal mask, skip the fully masked tiles. In the partly masked tiles, set the masked scores
#   to $-\infty$.
#
# **Next:** training needs gradients, and the usual backward pass needs $P$, which you no longer store.
# [Notebook 4](04_backward.ipynb) recomputes it from $L$.
