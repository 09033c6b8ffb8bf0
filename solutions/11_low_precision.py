# %% [markdown]
# # 11. Low precision and overlap
#
# Tiling moved attention to the right of the [[ridge point]], where it is [[compute-bound]]. Saving
# more memory traffic gains nothing there, because the limit is the GPU's peak arithmetic rate. Two
# ways to go faster remain. We can **raise the peak rate**, since recent
# [[tensor core|tensor cores]] multiply 8-bit numbers twice as fast as 16-bit ones. And we can **get
# closer to the peak rate**, by overlapping the matmuls with the other work, so that the tensor
# cores never wait.
#
# **By the end you can**
#
# - compute scores in [[INT8]], as SageAttention does, and in [[FP8]], as FlashAttention-3 does;
# - say which kind of [[outlier]] is handled by per-block scales, which by smoothing and which by a
#   rotation;
# - model a kernel whose copies, matmuls and softmax overlap, and say how FlashAttention-3 overlaps
#   them;
# - skip most of the online softmax's rescaling and still get the exact result, as FlashAttention-4
#   does.
#
# **Time:** about 90 minutes. **Needs:** notebooks 3 and 9. No GPU. We round to real 8-bit dtypes,
# so the errors that you measure are real, but the code here does not run faster.

# %% given="setup"
import math

import numpy as np
from threadpoolctl import threadpool_limits

import flashcourse
from flashcourse import activations, checks, gpus, plots, published

flashcourse.begin()
_ = threadpool_limits(1)  # these arrays are too small to gain from more threads


def to_fp8(X):
    """Round to the nearest FP8 (E4M3) number, and return it as float64. Keep |X| within 448."""
    import torch  # NumPy has no FP8

    return torch.tensor(np.array(X, dtype=float)).to(torch.float8_e4m3fn).double().numpy()


def causal_output(S, V):
    """The output of causal attention for the scaled scores S, computed in float64."""
    S = np.where(np.tri(len(S), dtype=bool), S, -np.inf)
    P = np.exp(S - S.max(axis=1, keepdims=True))
    return P @ V / P.sum(axis=1, keepdims=True)


def output_error(S, Q, K, V):
    """The relative error of the output when S replaces the exact scores."""
    exact = causal_output(Q @ K.T / math.sqrt(Q.shape[1]), V)
    return np.linalg.norm(causal_output(S, V) - exact) / np.linalg.norm(exact)


# %% [markdown]
# ## What do we gain from 8 bits?
#
# Going from 16 bits to 8 changes two things on the [[roofline]]. The peak arithmetic rate, which is
# the flat part of the roof, doubles. And the same work moves half as many bytes, so its
# [[arithmetic intensity]] doubles too.
#
# **Predict:** which of these two changes helps [[decoding]], and which helps the [[prefill]] of a
# long prompt?

# %%
T, group = 4096, 8
plots.precision.roofs(
    gpus.gpu("H100"),
    {
        f"decoding, {group} query heads per KV head": group,
        f"prefill, T={T}, K and V read once": T / 2,
    },
    finding="Going from 16 to 8 bits can double the rate on both sides of the ridge point",
)

# %% [markdown]
# Decoding is memory-bound, so it gains from the higher intensity: its KV cache is half as large.
# Prefill is compute-bound, so it gains from the higher peak rate. In both cases we can gain at most
# a factor of two, and we lose some accuracy. The next sections measure how much.
#
# ## Which numbers fit in one byte?
#
# A byte has 256 bit patterns, and the two formats assign different numbers to them. INT8 spaces its
# values evenly. FP8, in its E4M3 form, has a sign bit, four exponent bits and three mantissa
# (fraction) bits. So it has eight values between each power of two and the next, up to 448.

# %%
import torch

patterns = torch.arange(1, 127, dtype=torch.uint8)  # 127 is FP8's NaN
fp8 = patterns.view(torch.float8_e4m3fn).double().numpy()
plots.precision.grids(
    {"INT8": np.arange(1, 128), "FP8": fp8},
    finding="INT8 has finer steps near its largest value; FP8 covers a much wider range",
)

# %% [markdown]
# So the rounding error of INT8 has the same *absolute* limit for every entry. The error of FP8 is
# *relative*: it grows with the entry, and can reach 6% of it. This difference explains nearly every
# measurement below.
#
# ## How do floats become integers?
#
# The entries of real keys are not integers. In [[quantisation]] we store an integer *code* for each
# entry, and one float for many entries. That float is the *scale* $s$, the size of the step from
# one code to the next:
#
# $$x \approx s \cdot \mathrm{code}, \qquad s = \frac{\max |x|}{127}, \qquad \mathrm{code} = \operatorname{round}(x / s).$$
#
# This $s$ is the smallest scale with which the largest magnitude still fits. We leave the code
# $-128$ unused, so that the range is symmetric. Multiplying the codes by the scale, to get floats
# back, is called *dequantisation*.
#
# Here is a small case. The vector $(0.304, -1.27, 0.018)$ has $s = 0.01$ and the codes
# $(30, -127, 2)$. No entry has an error of more than half a step. Now append one outlier, 127. The
# scale becomes 1, and those three codes become $(0, -1, 0)$. **One large entry reduces the
# precision of every entry that shares its scale.**
#
# With a *per-tensor* scale, all the entries of $Q$ or of $K$ share one scale. The first fix is to
# use *per-block* scales instead. Each block of rows gets its own scale, so an outlier affects only
# its own block.
#
# ### Exercise: `quantize_int8`
#
# **Contract.** `X` is float64 and has shape $(T, d)$, with $T \ge 1$. Its entries may be very large
# or very small. It is divided into blocks of `block` rows, and the last block may be shorter.
#
# 1. Return `(codes, scales)`. `codes` is a NumPy array of dtype `int8` and shape $(T, d)$. `scales`
#    has one float for each block.
# 2. A block's scale is the $s$ above, with the maximum taken over the whole block. Round each code
#    to the nearest integer. You may break a tie either way.
# 3. For a block of zeros, the codes are zero, and the scale may be any positive, finite number.
# 4. Leave `X` unchanged.


# %% answer="quantize_int8"
def quantize_int8(X, block):
    """X: (T, d). Returns codes: (T, d) int8, and scales: (blocks,)."""
    codes, scales = np.empty(X.shape, dtype=np.int8), []
    for start in range(0, len(X), block):
        rows = slice(start, start + block)
        ### BEGIN SOLUTION
        scales.append(np.abs(X[rows]).max() / 127 or 1.0)
        codes[rows] = np.rint(X[rows] / scales[-1])
        ### END SOLUTION
    return codes, np.array(scales)


# %% example=true
quantize_int8(np.array([[1.27, -0.5], [0.1, 0.0], [254.0, 20.0]]), block=2)

# %% [markdown] hints=true
# 1. Which entry of the block determines the scale? Remember that it may be negative.
# 2. Storing a float in an integer array truncates it towards zero, so 1.8 becomes 1. `np.rint`
#    rounds to the nearest integer.
# 3. For a block of zeros, the formula gives a scale of 0, and the codes would be 0/0. Handle that
#    one case separately. Adding an epsilon to every scale would give wrong codes for a block whose
#    entries are all tiny.

# %% [markdown]
# In the test below, each size is `(T, d, block)`.

# %% test="int8_codes" points=2
checks.int8.codes(quantize_int8, [(64, 16, 16), (33, 8, 16)])
### BEGIN HIDDEN TESTS
checks.int8.codes(quantize_int8, [(1, 1, 1), (5, 3, 9), (29, 7, 4), (9, 2, 1)], seed=1101)
### END HIDDEN TESTS

# %% [markdown]
# ## Computing scores from the codes
#
# Why do we use blocks of *rows*? A scale that is the same along a whole row can be factored out of
# the dot product:
#
# $$q_i \cdot k_j \approx s^Q_i\, s^K_j \sum_{c=1}^{d} \mathrm{code}^Q_{ic}\; \mathrm{code}^K_{jc},$$
#
# where $s^Q_i$ is the scale of the block that holds row $i$ of $Q$, and $s^K_j$ is that of row $j$
# of $K$. The sum has only integers in it, so the tensor cores can compute it. Multiplying it by the
# two scales then dequantises the score. If the scales use the same blocks as the kernel, a whole
# [[tile]] has one pair of scales. The kernel combines them with the factor $1/\sqrt d$, so
# dequantisation costs almost nothing. A scale for each *column* (a *per-channel* scale) could not
# be factored out of the sum.
#
# A product of two codes can reach $127^2$, and we add $d$ such products, so tensor cores use a
# 32-bit [[accumulator]]. NumPy keeps the sum in `int8`, and does not warn when it overflows:

# %%
codes = np.array([100, 100], dtype=np.int8)
print("100·100 + 100·100 in int8 is", codes @ codes)

# %% [markdown]
# ### Smoothing removes an offset that all keys share
#
# Unfortunately, real outliers often fill whole columns. The authors of SageAttention
# ([Zhang et al., 2024](https://arxiv.org/abs/2410.02367)) found that in the models they studied,
# each key is the sum of a large vector that is common to all tokens and a small vector that is
# specific to its token. Every block contains the common vector, so per-block scales do not help.
#
# But the common vector has no effect on the softmax. If we subtract the same vector $\bar k$ from
# every key, then
#
# $$q_i \cdot (k_j - \bar k) = q_i \cdot k_j - \underbrace{q_i \cdot \bar k}_{\text{the same for all } j} .$$
#
# All the scores in a row change by the same constant, which leaves their softmax unchanged. We have
# used that fact since notebook 2 to subtract the maximum. So let $\bar k$ be the mean key, subtract
# it *before* quantising, and never add it back. This is called **smoothing**.
#
# For example, the one-dimensional keys $(99, 100, 101)$ need a scale of 0.8, which is almost as
# large as the differences between them. After smoothing they are $(-1, 0, 1)$, and their scale is a
# hundred times smaller.
#
# ### Exercise: `int8_scores`
#
# **Contract.** `Q` has shape $(T_q, d)$ and `K` has shape $(T, d)$. Both are float64.
# `quantize(X, block)` returns codes and scales in the same form as `quantize_int8`, but the check's
# `quantize` chooses its scales differently.
#
# 1. Call `quantize` once with all of `Q`, and once with all of `K`. It divides them into blocks
#    itself. Return the dequantised scores, divided by $\sqrt d$, as floats of shape $(T_q, T)$,
#    accurate to $10^{-6}$. You may compute the whole matrix at once.
# 2. If `smooth` is true, first subtract the mean of all $T$ keys from each key. Never smooth `Q`.
# 3. The last block of `Q` or of `K` may be shorter. Leave the inputs unchanged.


# %% answer="int8_scores"
def int8_scores(quantize, Q, K, block, smooth):
    """Q: (Tq, d). K: (T, d). Returns S: (Tq, T)."""
    ### BEGIN SOLUTION
    q_codes, q_scales = quantize(Q, block)
    k_codes, k_scales = quantize(K - K.mean(axis=0) if smooth else K, block)
    sums = q_codes.astype(np.int32) @ k_codes.astype(np.int32).T
    scales = np.outer(q_scales[np.arange(len(Q)) // block], k_scales[np.arange(len(K)) // block])
    return sums * scales / math.sqrt(Q.shape[1])
    ### END SOLUTION


# %% example=true
def whole_numbers(X, block):  # every scale is 1
    return np.round(X).astype(np.int8), np.ones(math.ceil(len(X) / block))


K = np.array([[100.0], [102], [104]])
int8_scores(whole_numbers, np.array([[1.0], [2]]), K, block=2, smooth=True)

# %% [markdown] hints=true
# 1. The mean key has $d$ entries. Along which axis do you average?
# 2. Convert both arrays of codes to `np.int32` before the matmul.
# 3. You have one scale for each block, but you need one for each row. Row $i$ is in block
#    `i // block`. The scales of `Q` multiply the rows of the score matrix, and the scales of `K`
#    multiply its columns.

# %% [markdown]
# In the tests below, each size is `(Tq, T, d, block)`.

# %% test="scores_from_codes" points=2
checks.int8.scores(int8_scores, [(32, 32, 64, 8), (10, 21, 16, 4)])
### BEGIN HIDDEN TESTS
checks.int8.scores(
    int8_scores, [(1, 1, 1, 1), (19, 6, 3, 5), (4, 9, 8, 20), (7, 7, 7, 1)], seed=1102
)
### END HIDDEN TESTS

# %% test="smoothing" points=2
checks.int8.smoothed_scores(int8_scores, [(32, 32, 64, 8), (10, 21, 16, 4)])
### BEGIN HIDDEN TESTS
checks.int8.smoothed_scores(
    int8_scores, [(2, 1, 3, 1), (19, 6, 3, 5), (4, 9, 8, 20), (7, 7, 7, 2)], seed=1103
)
### END HIDDEN TESTS

# %% [markdown]
# ## A rotation spreads an outlier over all the columns
#
# Some outliers are neither limited to a few tokens nor common to all tokens. For those there is a
# third fix. A dot product does not change if both vectors are rotated in the same way. If $R$ is an
# *orthogonal* matrix, which means that $RR^\top = I$, then
#
# $$(QR)(KR)^\top = Q\,RR^\top K^\top = QK^\top .$$
#
# So we may rotate $Q$ and $K$ before we quantise them. We want a rotation after which no entry is
# much larger than the others. A *Hadamard matrix* spreads each entry evenly over all the columns:
# its entries are all $\pm 1$, and its rows are orthogonal. It is built by repeatedly doubling its
# size:
#
# $$H_1 = (1), \qquad H_{2n} = \begin{pmatrix} H_n & H_n \\ H_n & -H_n \end{pmatrix}.$$
#
# Each row of $H_d$ has norm $\sqrt d$, so $H_d / \sqrt d$ is orthogonal. With $d = 4$, it turns
# $(8, 0, 0, 0)$ into $(4, 4, 4, 4)$. In general, a single large entry becomes $d$ entries that are
# $\sqrt d$ times smaller.
#
# But the same matrix can also create an outlier: it turns $(4, 4, 4, 4)$ into $(8, 0, 0, 0)$. To
# make that unlikely for any data, multiply each entry of the vector by a random sign *before*
# applying $H_d$:
#
# $$R = \operatorname{diag}(\text{signs})\; H_d / \sqrt d .$$
#
# FlashAttention-3 ([Shah et al., 2024](https://arxiv.org/abs/2407.08608)) calls this *incoherent
# processing*.
#
# ### Exercise: `hadamard_rotation`
#
# **Contract.** `signs` is an array of $d$ floats, each $+1$ or $-1$. $d$ is a power of two, and may
# be 1. Return the $d \times d$ matrix $R$ above, accurate to $10^{-9}$. You may use any fixed
# Hadamard matrix as $H_d$. Leave `signs` unchanged.


# %% answer="hadamard_rotation"
def hadamard_rotation(signs):
    """signs: (d,). Returns R: (d, d)."""
    ### BEGIN SOLUTION
    H = np.ones((1, 1))
    while len(H) < len(signs):
        H = np.block([[H, H], [H, -H]])
    return signs[:, None] * H / math.sqrt(len(signs))
    ### END SOLUTION


# %% example=true
hadamard_rotation(np.array([1.0, -1, 1, 1]))

# %% [markdown] hints=true
# 1. Start from the $1 \times 1$ matrix. How do you know when to stop doubling?
# 2. `np.block` builds a matrix from a nested list of matrices.
# 3. In `x @ R`, entry $i$ of `x` multiplies row $i$ of `R`. So should the signs multiply the rows
#    of the matrix, or its columns?

# %% test="rotation" points=2
checks.fp8.rotation(hadamard_rotation, [8, 64])
### BEGIN HIDDEN TESTS
checks.fp8.rotation(hadamard_rotation, [16, 32, 128], seed=1104)
### END HIDDEN TESTS

# %% [markdown]
# FlashAttention-3 first rotates $Q$ and $K$, and then quantises them to FP8 with per-block scales.
# FP8 needs a scale too, because its largest value is 448. The scale is chosen as before, with 448
# in place of 127, and `to_fp8` replaces the rounding to an integer. A CPU has no FP8 tensor core,
# so `to_fp8` returns the rounded values as float64.
#
# ### Exercise: `fp8_scores`
#
# **Contract.** `Q` has shape $(T_q, d)$ and `K` has shape $(T, d)$. `R`, of shape $(d, d)$, is any
# matrix with $RR^\top = I$. All are float64.
#
# 1. Divide $QR$ and $KR$ into blocks of `block` rows. The last block may be shorter. Scale each
#    block so that its largest magnitude is 448, and round it with `to_fp8`. A block of zeros stays
#    zero.
# 2. Return the dequantised scores, divided by $\sqrt d$. They have shape $(T_q, T)$, and must be
#    accurate to $10^{-6}$. Do not smooth `K`.
# 3. Leave the inputs unchanged.


# %% answer="fp8_scores"
def fp8_scores(Q, K, R, block):
    """Q: (Tq, d). K: (T, d). R: (d, d). Returns S: (Tq, T)."""

    def rounded(X):
        """X, quantised to FP8 with per-block scales and then dequantised."""
        ### BEGIN SOLUTION
        blocks = [X[start : start + block] for start in range(0, len(X), block)]
        scales = [np.abs(part).max() / 448 or 1.0 for part in blocks]
        return np.vstack([to_fp8(part / s) * s for part, s in zip(blocks, scales, strict=True)])
        ### END SOLUTION

    ### BEGIN SOLUTION
    return rounded(Q @ R) @ rounded(K @ R).T / math.sqrt(Q.shape[1])
    ### END SOLUTION


# %% example=true
Q, K = np.array([[1.0], [0.3]]), np.array([[10.0], [7], [2]])
print("exact:", (Q @ K.T).tolist())
fp8_scores(Q, K, R=np.eye(1), block=2)

# %% [markdown] hints=true
# 1. The purpose of the rotation is to reduce the largest magnitude. So which must come first,
#    rotating or choosing the scale?
# 2. `rounded` is your `quantize_int8` with two changes, followed by dequantisation: multiply each
#    block by its scale. Write the code again here, since each exercise is graded separately.
# 3. There is no need to undo the rotation. The two rotations cancel in the matmul.

# %% test="fp8_rounding" points=2
checks.fp8.scores(fp8_scores, [(32, 32, 16, 8), (10, 21, 8, 4)])
### BEGIN HIDDEN TESTS
checks.fp8.scores(
    fp8_scores, [(1, 1, 2, 1), (19, 6, 4, 5), (4, 9, 64, 20), (7, 7, 7, 1)], seed=1105
)
### END HIDDEN TESTS

# %% [markdown]
# ## How much does each fix help?
#
# We add four kinds of outlier to normally distributed data, and try each fix on each kind. Only $Q$
# and $K$ are quantised. We measure the relative error of the attention's *output*.
#
# **Predict:** which fix will help most with each kind of outlier? Will per-block scales matter as
# much for FP8 as for INT8?

# %%
T, d, block, rng = 256, 64, 32, np.random.default_rng(0)
kinds = [
    "no outliers",
    "one outlier token",
    "offset in all keys",
    "one outlier column",
    "rare large entries",
]
shape = (9, 3, T, d)  # nine samples of Q, K and V, because the error varies between samples
inputs = {kind: rng.standard_normal(shape) for kind in kinds}
inputs["one outlier token"][:, :2, 0] *= 30
inputs["offset in all keys"][:, 1, :, :4] += 30
inputs["one outlier column"][:, :2, :, 0] *= 8
inputs["rare large entries"] += 10 * rng.standard_normal(shape) * (rng.random(shape) < 0.001)
inputs |= {f"GPT-2 {head.name}": [(head.Q, head.K, head.V)] for head in activations.gpt2_heads(T)}

R = hadamard_rotation(rng.choice([-1.0, 1.0], d))
methods = {
    "INT8, per-tensor": lambda Q, K: int8_scores(quantize_int8, Q, K, T, False),
    "INT8, per-block": lambda Q, K: int8_scores(quantize_int8, Q, K, block, False),
    "INT8, per-block, smoothed": lambda Q, K: int8_scores(quantize_int8, Q, K, block, True),
    "INT8, per-block, rotated": lambda Q, K: int8_scores(quantize_int8, Q @ R, K @ R, block, False),
    "FP8, per-tensor": lambda Q, K: fp8_scores(Q, K, np.eye(d), T),
    "FP8, per-block": lambda Q, K: fp8_scores(Q, K, np.eye(d), block),
    "FP8, per-block, rotated": lambda Q, K: fp8_scores(Q, K, R, block),
}
errors = {
    kind: {
        name: np.median([output_error(scores(Q, K), Q, K, V) for Q, K, V in draws])
        for name, scores in methods.items()
    }
    for kind, draws in inputs.items()
}
plots.precision.error_table(
    errors,
    finding="Each fix helps with a different kind of outlier; GPT-2's heads gain little",
    basis=f"Measured: relative error of the causal output against float64. T={T}, d={d}, blocks of {block}. Synthetic rows are medians of nine samples.",
)

# %% [markdown]
# Read the table one row at a time.
#
# - **No outliers.** INT8 is about three times as accurate as FP8, because FP8 uses many of its bit
#   patterns for tiny values that hardly matter in this data. SageAttention uses INT8 for $Q$ and
#   $K$.
# - **One outlier token** causes a large error in INT8 with a per-tensor scale. *Per-block scales*
#   limit the coarse rounding to one block. They do not help FP8 here, because each FP8 number has an
#   exponent, which already acts as its own scale.
# - **An offset in all keys** is present in every block. *Smoothing* removes it completely. A
#   rotation only spreads it over all the columns. That does not help FP8, whose error is relative,
#   because then every entry has a large offset.
# - **One outlier column** has a mean of zero, so smoothing does not change it. The *rotation*
#   helps, in both formats. In FP8 it turns one large rounding error into many small ones that
#   partly cancel. (Per-block scales also help FP8 in this row, mostly through a side effect: each
#   block's largest entry becomes exactly 448, so it has no rounding error.)
# - **Rare large entries** are the test in the FlashAttention-3 paper. The rotation cuts the INT8
#   error to a third. These entries harm FP8 less, so the rotation also helps it less.
# - **GPT-2's heads** have only mild outliers. The fixes change the error little, and sometimes
#   increase it. INT8 is more accurate than FP8 on every head.
#
# So on these heads, the error reaches about 1% in INT8, and 4% in FP8. That is far more than the
# rounding error in notebook 3, but far less than most of the changes in notebook 10. This is why
# 8-bit attention can often be used in a trained model with no retraining. But four heads of one
# small model prove nothing about another model, so measure the error on your own.
#
# ## Why do the tensor cores wait?
#
# We now turn to the second way to go faster. Each tile needs three kinds of work, and an [[SM]] has
# separate hardware for each:
#
# | Stage | Done by | Work for each tile |
# |---|---|---|
# | Copy | The memory system. On Hopper GPUs such as the H100, a unit called [[TMA]] can do the copy | Copy a block of $K$ and a block of $V$ to [[shared memory]] |
# | Matmul | Tensor cores | $4d$ [[FLOP]] for each score |
# | Softmax | The special function units (SFUs) | One exponential for each score |
#
# With a [[head dimension]] of 128, one exponential seems negligible compared with $4d = 512$ FLOP.
# But an H100 does 989 TFLOP/s of matmul and only 3.9 trillion exponentials a second. So the
# exponentials take *half as long* as the matmuls. If the stages run one after another, the tensor
# cores are idle for all of that time.
#
# The stages can overlap instead. While the softmax works on tile 1, the tensor cores can multiply
# tile 2, and tile 3 can be copied. This is a *pipeline*. Here is its schedule if the three stages
# take 1, 3 and 2 units of time:
#
# | | Copy | Matmul | Softmax |
# |---|---|---|---|
# | tile 1 | 0 to 1 | 1 to 4 | 4 to 6 |
# | tile 2 | 1 to 2 | 4 to 7 | 7 to 9 |
# | tile 3 | 2 to 3 | 7 to 10 | 10 to 12 |
#
# **Predict:** when does tile 4 finish? When does tile 100 finish? Which stage would be worth making
# faster?

# %% [markdown]
# <details><summary>Compare with your guess</summary>
#
# Tile 4 finishes at time 15, and tile 100 at time 303. Only a faster matmul would shorten the time
# from one tile to the next.
#
# </details>
#
# ### Exercise: `pipeline_time`
#
# **Contract.** `stages` is a list of one or more durations, none of them negative. There are
# `n_tiles` $\ge 1$ tiles, and each tile passes through all the stages in order. Each stage has its
# own hardware unit, which works on one tile at a time. A unit starts on a tile as soon as the unit
# is free and the tile has finished the previous stage. Any number of tiles may wait between stages.
# Return the time at which the last tile finishes.


# %% answer="pipeline_time"
def pipeline_time(stages, n_tiles):
    """The time that n_tiles tiles take to pass through a pipeline with these stages."""
    ### BEGIN SOLUTION
    return sum(stages) + (n_tiles - 1) * max(stages)
    ### END SOLUTION


# %% example=true
pipeline_time([1, 3, 2], n_tiles=3)  # the table above

# %% [markdown] hints=true
# 1. The first tile never waits. When does it finish?
# 2. In the table, how long after one tile does the next one finish? Which stage has that duration?
#    Would the gap change if that stage came first, or last?

# %% test="overlap" points=1
checks.overlap.pipeline_time(
    pipeline_time,
    [
        ({"stages": [1, 3, 2], "n_tiles": 3}, 12),
        ({"stages": [5, 1], "n_tiles": 10}, 51),
        ({"stages": [2.5], "n_tiles": 4}, 10),
    ],
)
### BEGIN HIDDEN TESTS
checks.overlap.pipeline_time(
    pipeline_time,
    [
        ({"stages": stages, "n_tiles": n}, sum(stages) + (n - 1) * max(stages))
        for stages, n in [([2, 7, 1], 1), ([0, 4, 4], 9), ([0.5, 1, 0.25, 6], 200), ([3, 1, 2], 2)]
    ],
)
### END HIDDEN TESTS

# %%
stages = {"copy": 1, "matmul": 3, "softmax": 2}
durations = list(stages.values())
finishes = [[pipeline_time(durations[:unit], n) for n in range(1, 7)] for unit in (1, 2, 3)]
plots.overlap.schedule(stages, finishes)

# %% [markdown]
# Once the slowest unit has started, it is never idle, and the other units do their work at the same
# time. The [[roofline]] of notebook 1 assumed this kind of overlap: it took the *larger* of the
# memory time and the arithmetic time, not their sum.
#
# Now let us use the rates of real GPUs. Stages that run one after another count as one long stage,
# so your function can also model a schedule with less overlap. **This is a model, not a
# measurement.** It makes three simplifications:
#
# - It treats a tile's two matmuls as one stage, although one comes before the softmax and one
#   after.
# - Of the softmax's work, it counts only the exponentials.
# - It has to assume how much the [[L2 cache]] helps. We assume that each block read from [[HBM]] is
#   used by 8 programs.

# %%
fa3, fa4 = published.quoted("flash_attention_3"), published.quoted("flash_attention_4")
h100, b200 = gpus.gpu("H100"), gpus.gpu("B200")
b200_exp_per_s = b200.flops_per_s * fa4["exp_per_cycle"] / fa4["matmul_flops_per_cycle"]
d, block, n_tiles, sharing = 128, 128, 64, 8


def rates(gpu, exp_per_s, bytes_per_elem):
    flops = 4 * d * block**2
    copy = 2 * block * d * bytes_per_elem / sharing / gpu.bytes_per_s
    matmul = flops / (gpu.flops_per_s * 2 / bytes_per_elem)  # 8 bits double the rate
    softmax = block**2 / exp_per_s
    schedules = {
        "no overlap": [copy + matmul + softmax],
        "copies overlap": [copy, matmul + softmax],
        "all stages overlap": [copy, matmul, softmax],
    }
    return {k: n_tiles * flops / pipeline_time(s, n_tiles) / 1e12 for k, s in schedules.items()}


modelled = {
    "H100, 16 bits": rates(h100, fa3["exp_per_s"], 2),
    "H100, FP8": rates(h100, fa3["exp_per_s"], 1),
    "B200, 16 bits": rates(b200, b200_exp_per_s, 2),
}
plots.overlap.rates(
    modelled,
    dict(zip(modelled, [fa3["fp16_tflops"], fa3["fp8_tflops"], fa4["tflops"]], strict=True)),
    finding="With faster tensor cores, overlapping the softmax gains more",
    basis=f"Modelled from peak rates: d={d}, {n_tiles} tiles of {block}×{block}. Hatched bars are quoted from the "
    "FlashAttention-3 and FlashAttention-4 papers, each for the input shape on which it is fastest.",
)

# %% [markdown]
# In the model, overlapping the softmax with the matmuls gains a factor of 1.5 on an H100 in 16
# bits. In FP8, or on a B200, the matmuls are about twice as fast, but the exponentials are hardly
# any faster. The two stages then take equally long, and overlapping them gains a factor of 2.
#
# ### How FlashAttention-3 overlaps the stages
#
# A GPU's threads run in groups of 32, called [[warp|warps]]. On Hopper, four warps form a
# *warpgroup*. FlashAttention-3 uses them in three ways.
#
# - **[[software pipelining|Software pipelining]]** overlaps the copies with the arithmetic. Shared
#   memory has buffers for several blocks, so TMA can load the next blocks of $K$ and $V$ while the
#   current ones are in use.
# - **[[warp specialisation|Warp specialisation]]** gives different jobs to the warps of one
#   program. *Producer* warps only start the TMA copies. *Consumer* warps compute the softmax, and
#   start the matmuls with [[wgmma]], Hopper's asynchronous tensor core instruction.
# - **Ping-pong scheduling** overlaps the softmax with the matmuls. Two consumer warpgroups work on
#   different query rows. While one computes its softmax, the other runs its matmuls, and then they
#   swap roles.
#
# Real kernels stay well below the model's best rate. At this head dimension, the authors report
# that ping-pong scheduling takes FlashAttention-3 from 570 TFLOP/s to between 620 and 640. So use
# the model to find the stage that limits a kernel, but not to predict the kernel's throughput.
#
# ## Must we rescale at every tile?
#
# When the softmax takes as long as the matmuls, every operation in it affects the kernel's speed.
# One of those operations is the rescale: at each tile, the whole accumulator $\mathrm{acc}$ is
# multiplied by $\alpha = e^{m - m'}$.
#
# Does the reference value $m$ have to be the maximum? Recall from notebook 2 that for **any**
# number $m$, the sums
#
# $$l = \sum_j e^{\,S_j - m}, \qquad \mathrm{acc} = \sum_j e^{\,S_j - m}\, v_j$$
#
# give the exact output $\mathrm{acc}/l$, because the factor $e^{-m}$ cancels. We chose the maximum
# only to keep the exponentials from overflowing. For that purpose, a value *near* the maximum is
# good enough.
#
# So FlashAttention-4 ([Zadouri et al., 2026](https://arxiv.org/abs/2603.05451)) lets $m$ stay a
# little below the maximum. It updates $m$, and rescales, only when a score exceeds $m$ by more than
# a threshold $\tau$. This is called *conditional* or *lazy rescaling*. A weight $e^{S_j - m}$,
# which used to be at most 1, may now be as large as $e^\tau$. Here is a small case, with $\tau = 3$
# and one score in each block:
#
# | Score | Exceeds $m$ by | Rescale? | $m$ afterwards | The score's weight |
# |---|---|---|---|---|
# | 1 | | no, it sets $m$ | 1 | 1 |
# | 3 | 2 | no | 1 | $e^2$ |
# | 2 | 1 | no | 1 | $e^1$ |
# | 5 | 4 | **yes**, by $e^{-4}$ | 5 | 1 |
#
# The last score is only 2 above the largest earlier score, but we must compare it with $m$.
# Otherwise, scores that rose in many small steps would never cause a rescale, and their
# exponentials would overflow.
#
# In the kernel, the 32 threads of a warp each handle one row, and they all execute the same
# instructions. So skipping the rescale saves time only if all 32 rows skip it. We follow the same
# rule: if **any** row needs the rescale, **every** row is rescaled.
#
# ### Exercise: `lazy_softmax`
#
# **Contract.** `S`, of shape (rows, $T$), holds the scaled scores of one group of queries, and `V`
# has shape $(T, d_v)$. Both are float64. Scores may be in the thousands, positive or negative. They
# may also be $-\infty$, except in column 0. `threshold` is between 0 and 50. Loop over the columns
# from left to right, `block` columns at a time. The last block may be shorter.
#
# 1. For each row, $m$ starts as that row's maximum in the first block. This does not count as a
#    rescale.
# 2. A later block causes one rescale if, in any row, the block's maximum exceeds $m$ by more than
#    `threshold`. Then, in every row, $m$ becomes the larger of the old $m$ and that row's maximum
#    in this block. Otherwise $m$ does not change in any row.
# 3. Return `(m, l, acc, rescales)`. The first three have the shapes (rows,), (rows,) and (rows,
#    $d_v$), and `rescales` is the number of rescales. `l` and `acc` are the sums above for the
#    final $m$, accurate to $10^{-6}\,l$.
# 4. Leave the inputs unchanged.


# %% answer="lazy_softmax"
def lazy_softmax(S, V, block, threshold):
    """S: (rows, T). V: (T, dv). Returns m: (rows,), l: (rows,), acc: (rows, dv) and rescales."""
    m = S[:, :block].max(axis=1)
    l, acc, rescales = np.zeros(len(S)), np.zeros((len(S), V.shape[1])), 0
    for start in range(0, S.shape[1], block):
        tile, values = S[:, start : start + block], V[start : start + block]
        ### BEGIN SOLUTION
        top = tile.max(axis=1)
        if np.any(top - m > threshold):
            moved = np.maximum(m, top)
            shrink = np.exp(m - moved)
            m, l, acc, rescales = moved, shrink * l, shrink[:, None] * acc, rescales + 1
        weights = np.exp(tile - m[:, None])
        l, acc = l + weights.sum(axis=1), acc + weights @ values
        ### END SOLUTION
    return m, l, acc, rescales


# %% example=true
S, V = np.array([[1.0, 3, 2, 9]]), np.array([[10.0], [20], [30], [40]])
lazy_softmax(S, V, block=1, threshold=4)

# %% [markdown] hints=true
# 1. The update in notebook 3 has two parts: it rescales the old sums to a new $m$, and it adds the
#    tile. Which part is now conditional?
# 2. A rescale changes $m$, $l$ and $\mathrm{acc}$ together. Whether or not you rescale, compute the
#    tile's weights with the value that $m$ has *after* that decision.
# 3. You need one `if`, whose condition is `np.any` of a comparison. After it, add the tile. The
#    first block needs no special case, because it cannot exceed its own maximum.

# %% [markdown]
# In the first test below, each size is `(rows, T, block, threshold)`. In the second test, each case
# is `(S, block, threshold, m, rescales)`, where the last two are the expected results.

# %% test="still_exact" points=2.5
checks.rescaling.exact(lazy_softmax, [(8, 64, 8, 5.5), (5, 33, 4, 0)])
### BEGIN HIDDEN TESTS
checks.rescaling.exact(
    lazy_softmax, [(1, 1, 1, 1), (3, 7, 20, 2), (6, 41, 6, 50), (4, 30, 1, 1.5)], seed=1106
)
### END HIDDEN TESTS

# %% test="rescale_count" points=1.5
checks.rescaling.counts(
    lazy_softmax,
    [
        ([[1, 3, 2, 5]], 1, 3, [5], 1),
        ([[1, 3, 2, 5]], 1, 0, [5], 2),
        ([[0, 1, 2, 3, 4, 5], [9, 0, 0, 0, 10, 0]], 2, 2.5, [5, 10], 1),
    ],
)
### BEGIN HIDDEN TESTS
checks.rescaling.counts(
    lazy_softmax,
    [
        ([list(range(20))], 1, 4, [15], 3),
        ([list(range(20)), list(range(0, -20, -1))], 3, 4, [19, 0], 3),
        ([[2, 2, 2, 2, 2]], 2, 0, [2], 0),
        ([[0, 7, 7, 8, 30], [0, 1, 9, 9, 2], [-5, -9, -4, -1, -3]], 1, 6, [30, 9, -3], 3),
        ([[-40, 0, 9]], 1, 50, [-40], 0),
    ],
)
### END HIDDEN TESTS

# %% [markdown]
# FlashAttention-4 lets the weights reach 256, so its threshold is $\tau = \log 256$. The next cell
# tries several such limits. A limit of 1 means $\tau = 0$, which rescales whenever the maximum of
# some row increases. Notebook 3 rescaled at every tile, even when no maximum changed.
#
# **Predict:** on GPT-2, what share of the tiles still needs a rescale at a limit of 256? Which of
# the four heads will need the most rescales?

# %%
T, block, limits = 512, 32, [1, 4, 16, 64, 256, 1024]
counts, worst = {}, 0
for head in activations.gpt2_heads(T):
    S = np.where(np.tri(T, dtype=bool), head.Q @ head.K.T / math.sqrt(64), -np.inf)
    exact, counts[head.name] = causal_output(S, head.V), np.zeros(len(limits), dtype=int)
    for i, limit in enumerate(limits):
        for end in range(block, T + 1, block):
            rows = slice(end - block, end)
            _, l, acc, rescales = lazy_softmax(S[rows, :end], head.V[:end], block, math.log(limit))
            counts[head.name][i] += rescales
            worst = max(worst, np.abs(acc / l[:, None] - exact[rows]).max())

later_tiles, totals = sum(range(T // block)), sum(counts.values())
plots.curves.percentages(
    limits,
    {name: count / later_tiles for name, count in counts.items()},
    x_name="largest weight allowed, exp(threshold)",
    y_name="tiles that rescale",
    finding=f"Of {4 * later_tiles} tiles, {totals[0]} raise a row's maximum, and only {totals[4]} rescale at a limit of 256",
    basis=f"Measured: GPT-2 small, T={T}, causal, {block}×{block} tiles. Each query block's first tile is not counted.",
)
print(f"Largest error in any output, at any threshold: {worst:.0e}")

# %% [markdown]
# Of 480 rescales, 29 are left, and the error is still only float64 rounding. Three heads need no
# rescale at all. The fourth is the head that attends to the previous token. Its scores rise steeply
# as the keys approach the diagonal, by more than any practical threshold.
#
# Why is the limit 256? The plot shows that a higher limit would save little more. And there must be
# some limit, because the weights are rounded to 16 bits for the second matmul, and [[fp16]]
# overflows above 65504.
#
# ## What the real systems add
#
# | System | What it adds to your version | Needs | Its authors report |
# |---|---|---|---|
# | [SageAttention](https://github.com/thu-ml/SageAttention) | It has the tiled loop. Version 2 shares each scale among fewer entries, also smooths $Q$, and quantises $P$ and $V$ to FP8 | Ampere or later; Ada or later for FP8 | For [version 2++](https://arxiv.org/abs/2505.21136) on an RTX 4090, 3.0 times FlashAttention-2's speed with INT8, and 3.9 times with INT4 |
# | [FlashAttention-3](https://arxiv.org/abs/2407.08608) | It also quantises $P$ and $V$ to FP8. It rotates a vector with the fast Hadamard transform, which takes $d \log d$ operations and needs no matrix. It uses TMA, wgmma, warp specialisation and ping-pong scheduling | Hopper | On an H100, up to 740 TFLOP/s in fp16 and close to 1200 in FP8. On data with rare large entries, per-block scales and the rotation make the FP8 error 2.6 times smaller |
# | [FlashAttention-4](https://arxiv.org/abs/2603.05451) | It computes some of the exponentials with a polynomial on the ordinary arithmetic units, so that the SFUs have less to do. Separate warps do the rescales that remain | Designed for Blackwell; also runs on Hopper | On a B200, up to 1613 TFLOP/s in bf16 |
#
# In our table of errors, FP8 gained less than that factor of 2.6. The two experiments differ: the
# paper also quantises $V$, and compares two complete implementations.
#
# ## Check yourself

# %% [markdown] quiz=true
# **1. We subtract the mean from K and never add it back. Why can we not do the same for Q?**
#
# - [ ] Q has no outliers :: Q can have outliers too. The reason has to do with the softmax.
# - [x] Only for K does it shift each row of scores by a constant :: The softmax is taken along a
#   row, so such a shift does not change it. Subtracting the mean of Q would shift each *column* by
#   a different amount, so that shift would have to be added back.
# - [ ] The mean of K is zero anyway :: If it were zero, smoothing would do nothing. Smoothing helps
#   because the mean is large.

# %% [markdown] quiz=true
# **2. The copy, the matmul and the softmax take 1, 4 and 4 units of time, and overlap fully. FP8
# halves the matmul's time. How much faster is a loop over many tiles?**
#
# - [ ] Twice as fast :: That would be true only if the matmul took at least twice as long as every
#   other stage.
# - [ ] 9/7 times as fast :: That is the gain when the stages run one after another, with no
#   overlap.
# - [x] Hardly any faster :: The softmax still finishes only one tile every 4 units of time. That is
#   why FlashAttention-4 speeds up the softmax.

# %% [markdown] quiz=true
# **3. Which of these leave the output unchanged, apart from ordinary rounding?**
#
# - [x] Letting m stay below the maximum :: $l$ and $\mathrm{acc}$ use the same $m$, so it cancels
#   in $\mathrm{acc}/l$.
# - [x] Rotating Q and K by the same R :: The scores are the same. The rotation affects only the
#   error of a later quantisation.
# - [ ] Storing Q and K in 8 bits :: Quantisation is the one step that loses information. Smoothing
#   and rotation are exact, and their purpose is to reduce that loss.

# %% [markdown]
# ## Summary
#
# - 8-bit formats double the peak rate, and cost an error of about one to a few percent. Per-block
#   scales limit an outlier's effect to one block. Smoothing removes an offset that all keys share.
#   A rotation spreads an outlier over all the columns.
# - When the stages overlap, the slowest stage determines the throughput. On recent GPUs, the
#   exponentials can take as long as the matmuls.
# - The reference value $m$ only has to be near the maximum, so most rescales can be skipped, and
#   the result is still exact.
#
# **Next:** notebooks 12 to 15 continue with your Triton kernels from notebooks 5 and 6.
# [Notebook 12](12_making_it_fast.ipynb) makes the forward kernel fast, and
# [notebook 13](13_kernels_in_production.ipynb) adds the features that servers need. In notebook 14
# you run a real model on your kernel, and in notebook 15 you practise debugging. You can also read
# the papers now, since you have built the core of each. `docs/reading.md`, in the course's
# repository, lists them in order and says what to look for.
