# %% [markdown]
# # 2. Softmax in one pass
#
# We want to compute a few scores, use them, and discard them. Softmax seems to make that impossible.
# Each weight is divided by a sum over the whole row, so no weight is known until the last score has
# been computed.
#
# This notebook solves that problem for a single row, with no matrices. The solution is a one-line
# formula, and the rest of the course is built on it.
#
# **By the end you can**
#
# - compute a softmax-weighted average from a stream of scores, while keeping only three numbers;
# - merge the results of two blocks of scores that were processed separately;
# - say why neither step can overflow.
#
# **Time:** about 45 minutes. **Needs:** notebook 1, which explains why we want this. No GPU.

# %% given="setup" seconds=10
import math

import numpy as np

import flashcourse
from flashcourse import activations, checks, measure, plots

flashcourse.begin()

# %% [markdown]
# ## Why not just add up the exponentials?
#
# For scores $x_1, \dots, x_T$ and values $v_1, \dots, v_T$, one row of attention is
#
# $$o = \frac{\sum_j e^{x_j}\, v_j}{\sum_j e^{x_j}} .$$
#
# In exact arithmetic this is easy: keep two running sums, and divide at the end. But in floating point,
# $e^x$ overflows even for quite small $x$.
#
# **Predict:** the largest [[fp16]] number is 65504. What is the largest score whose exponential fits in
# fp16? Do real models have larger scores?

# %%
largest = {name: float(np.finfo(name).max) for name in ("float16", "float32", "float64")}
largest = {"bfloat16": (2 - 2**-7) * 2**127} | largest
plots.numerics.overflow(
    {name: math.log(largest[name]) for name in sorted(largest, key=largest.get)},
    {head.name: np.tril(head.Q @ head.K.T / 8).max() for head in activations.gpt2_heads()},
)

# %% [markdown]
# Even a model as small as GPT-2 has scores far above the limit for fp16, and not far below the limit
# for float32. Underflow is a problem too. If all the scores are very negative, every exponential rounds
# to zero, and we divide 0 by 0.
#
# We can fix both problems, because softmax depends only on the *differences* between scores. If we
# subtract any number $m$ from every score, the factor $e^{-m}$ cancels between the numerator and the
# denominator. The best choice for this shift is the maximum:
#
# $$m = \max_j x_j, \qquad l = \sum_j e^{x_j - m}, \qquad \mathrm{acc} = \sum_j e^{x_j - m}\, v_j, \qquad o = \frac{\mathrm{acc}}{l} .$$
#
# No exponent is positive, so nothing overflows. One exponent is zero, so $l \ge 1$ and the division is
# safe. The name acc is short for [[accumulator]].
#
# This method is called safe softmax, and it needs three passes over the scores. The first finds $m$,
# the second finds $l$, and the third computes the weights. The scores must be stored between the
# passes, so we still need the $T \times T$ matrix that we wanted to remove.
#
# ## Use the running maximum, and rescale when it changes
#
# The number $l$ is the true sum $\sum_j e^{x_j}$ divided by $e^m$. So $m$ is only a *reference value*.
# To change to another reference value, we do not have to add up the terms again. We can multiply the
# total by one factor, which is called **rescaling**.
#
# So let $m$ be the **running maximum**: the largest score seen so far. When a larger score $m'$
# arrives, every old term must change by the same factor, and we can take that factor out of the sum:
#
# $$\sum_j e^{x_j - m'} = \sum_j e^{x_j - m}\, e^{m - m'} = l \cdot e^{m - m'} .$$
#
# The right-hand side does not need the old scores. This gives the [[online softmax]] of
# [Milakov and Gimelshein (2018)](https://arxiv.org/abs/1805.02867). For each new score $x$:
#
# $$m' = \max(m, x), \qquad l' = l\, e^{m - m'} + e^{x - m'} .$$
#
# If the maximum does not change, the rescaling factor is $e^0 = 1$. If the maximum grows, the factor is
# below 1. So this step cannot overflow either.
#
# ### By hand
#
# Take $x = (1, 3, 2)$. Check each row of this table by hand.
#
# | Score | $m'$ | Old sum, rescaled | New term | $l'$ |
# |---|---|---|---|---|
# | 1 | 1 | nothing yet | $e^0$ | $1$ |
# | 3 | 3 | $1 \cdot e^{1-3}$ | $e^0$ | $e^{-2} + 1$ |
# | 2 | 3 | unchanged | $e^{2-3}$ | $e^{-2} + 1 + e^{-1}$ |
#
# The last entry is $e^{1-3} + e^{3-3} + e^{2-3}$. We would have got the same sum if we had known from
# the start that $m = 3$.
#
# Now take a longer row, one score at a time. Watch what a new maximum does to the old terms.

# %%
plots.pictures.online_softmax(scores=[1, 3, 2, 2.5, 5, 0, 4, 5.5])

# %% [markdown]
# ### Exercise: `online_normalizer`
#
# **Contract.** `xs` is any non-empty iterable of finite floats, of any magnitude or sign. Return
# `(m, l)`: the maximum, and $\sum_j e^{x_j - m}$ with a relative error of at most $10^{-9}$. Read `xs`
# only once, since it may be a generator. Use constant memory, so do not store the scores. Leave the
# input unchanged.


# %% answer="online_normalizer"
def online_normalizer(xs):
    """The maximum m of the scores, and l = sum(exp(x - m)), in one pass."""
    ### BEGIN SOLUTION
    m, l = -math.inf, 0.0
    for x in xs:
        m_new = max(m, x)
        l = l * math.exp(m - m_new) + math.exp(x - m_new)
        m = m_new
    return m, l
    ### END SOLUTION


# %% example=true
online_normalizer([1.0, 3.0, 2.0])  # the table above

# %% test="normalizer_values" points=1.5
checks.streaming.normalizer_values(
    online_normalizer, [[1.0, 3.0, 2.0], [2.0, 2.0], [-3.0, -5.0, -4.0]]
)
### BEGIN HIDDEN TESTS
checks.streaming.normalizer_values(
    online_normalizer,
    [[0.25], [0.0, -1.5, 0.0, 0.5], *np.random.default_rng(201).normal(0, 4, (4, 60)).tolist()],
)
### END HIDDEN TESTS

# %% test="one_pass" points=2.5
checks.streaming.normalizer_streams(
    online_normalizer, [[1.0, 3.0, 2.0], [1000.0, 999.0], [0.0, 1e4, 0.0], [-1e308, -1e308]]
)
### BEGIN HIDDEN TESTS
checks.streaming.normalizer_streams(
    online_normalizer,
    [
        [7.5, -2.0, 9.0, 9.0],
        [-1e4, -10001.5],
        [1e308, -1e308, 1e308],
        [-1e308, 1e308],
        [1e15, 1e15 + 1],
    ],
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. What should $m$ and $l$ be before the first score, so that the first iteration needs no special
#    case? Remember that every score might be negative.
# 2. The maximum of no scores is $-\infty$, written `-math.inf`, and the sum of no terms is 0. In
#    Python, `math.exp(-math.inf)` returns 0 with no error.
# 3. Use one `for` loop. The update of $l$ needs both the old maximum and the new one, so keep the new
#    one in its own variable, and overwrite `m` last.

# %% [markdown]
# The next cell runs your function on the scores from the table, and then on a longer stream.
#
# **Predict:** $l$ is a sum of positive terms. Can it ever go down?

# %%
xs = [1.0, 3.0, 2.0]
for n in (1, 2, 3):
    m, l = online_normalizer(xs[:n])
    print(f"after {xs[:n]}: m = {m:g}, l = {l:.4f}")

xs = (np.random.default_rng(4).normal(0, 1, 40) + np.linspace(0, 2.5, 40)).tolist()
plots.numerics.running_state(xs, [online_normalizer(xs[:n]) for n in range(1, len(xs) + 1)])

# %% [markdown]
# It can. At the dotted lines the maximum grows, and the old sum is scaled down. The true sum, $l\,e^m$,
# never goes down. Its logarithm, $m + \log l$, is called the [[logsumexp]], or LSE. Later notebooks
# write it as $L$.
#
# ## Accumulating the values in the same pass
#
# We still seem to need a second pass, to multiply each value by its weight. But attention does not
# return the weights. It needs only the weighted sum of the values,
# $\mathrm{acc} = \sum_j e^{x_j - m} v_j$. This sum has the same reference value as $l$, so the same
# factor rescales both.
#
# With the scores $(1, 3, 2)$ and the values $v = (10, 20, 30)$, acc is first $10$, then
# $10e^{-2} + 20$, and then $10e^{-2} + 20 + 30e^{-1}$. We divide by $l$ only once, when we need the
# output.
#
# ### Exercise: `online_weighted_sum`
#
# **Contract.** `xs` is as in `online_normalizer`. `vs` is an iterable of the same length, whose items
# are all floats or all 1-D arrays of one shape. Return the **state** `(m, l, acc)`, in which `acc` is
# not yet divided by `l`. The tolerance is the same as before. Read each input only once, use constant
# memory, and leave the inputs unchanged.


# %% answer="online_weighted_sum"
def online_weighted_sum(xs, vs):
    """The state (m, l, acc). The softmax-weighted average of vs is acc / l."""
    ### BEGIN SOLUTION
    m, l, acc = -math.inf, 0.0, 0.0
    for x, v in zip(xs, vs, strict=True):
        m_new = max(m, x)
        alpha, p = math.exp(m - m_new), math.exp(x - m_new)
        m, l, acc = m_new, alpha * l + p, alpha * acc + p * v
    return m, l, acc
    ### END SOLUTION


# %% example=true
online_weighted_sum([1.0, 3.0, 2.0], [10.0, 20.0, 30.0])

# %% test="weighted_values" points=1
checks.streaming.weighted_values(
    online_weighted_sum, [[1.0, 3.0, 2.0], [-3.0, -5.0], [0.0, 1e4, 9999.0], [-1e308, -1e308]]
)
### BEGIN HIDDEN TESTS
checks.streaming.weighted_values(
    online_weighted_sum,
    [
        [0.25],
        [4.0, 4.0, 1.0],
        [1e308, -1e308],
        *np.random.default_rng(202).normal(0, 4, (3, 40)).tolist(),
    ],
    seed=202,
)
### END HIDDEN TESTS

# %% test="weighted_one_pass" points=2
checks.streaming.weighted_streams(online_weighted_sum, [1.0, 3.0, 2.0])
### BEGIN HIDDEN TESTS
checks.streaming.weighted_streams(online_weighted_sum, [6.0, -1.0, 8.5, 8.0], seed=203)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. If every value were 1, acc would equal $l$. So how does the update of acc differ from the update of
#    $l$?
# 2. Each iteration has two factors: one rescales the old sums, and the other is the weight of the new
#    value. Compute each factor once, and use it twice.
# 3. Loop over `zip(xs, vs)`. If acc starts as the number 0, NumPy will turn it into an array when the
#    first array is added. Avoid `*=` on anything that might be one of the caller's arrays.

# %% [markdown]
# Now measure how much memory this saves. Here the scores come from a generator, and in a kernel they
# will come from a matmul on the chip. The three-pass method has to store the scores, but your function
# does not.

# %%
m, l, acc = online_weighted_sum([1.0, 3.0, 2.0], [10.0, 20.0, 30.0])
print(f"acc = {acc:.2f}, o = {acc / l:.3f}")


def three_passes(xs, vs):
    x, v = np.fromiter(xs, float), np.fromiter(vs, float)
    weights = np.exp(x - x.max())
    return weights @ v / weights.sum()


def peak(method, T):
    return measure.peak_bytes(method, map(math.sin, range(T)), map(math.cos, range(T)))


lengths = [100, 1000, 10_000, 100_000]
plots.costs.memory(
    lengths,
    {
        "three passes": [peak(three_passes, T) for T in lengths],
        "one pass": [peak(online_weighted_sum, T) for T in lengths],
    },
    finding="Three passes need memory for the whole row; one pass needs almost none",
    basis="Measured with tracemalloc, on one row of scores.",
    x_name="scores in the row, T",
)

# %% [markdown]
# ## Merging two states
#
# Processing one score at a time would leave most of a GPU idle. We would like to split a row into
# blocks, process the blocks separately, and merge the results.
#
# Suppose that block $a$ and block $b$ each have a state. We cannot simply add their sums, because they
# have different reference values, $m_a$ and $m_b$. First rescale both sums to the larger maximum:
#
# $$m = \max(m_a, m_b), \qquad l = l_a\, e^{m_a - m} + l_b\, e^{m_b - m},$$
#
# and do the same for acc. You have already done this. A single score $x$ with the value $v$ has the
# state $(x, 1, v)$, and your loop merged such states one at a time.
#
# ### The empty state
#
# A block with no scores has the state $(-\infty, 0, 0)$. A block whose scores are all *masked* has the
# same state, because a mask sets scores to $-\infty$ so that their weights are zero. Attention often
# uses masks, so let us see how the update formula handles a masked score.
#
# **Predict:** does it matter whether the masked score comes first or second?

# %%
for xs in ([2.0, -math.inf], [-math.inf, 2.0]):
    with np.errstate(invalid="ignore"):
        m, l = online_normalizer(xs)
    print(f"{xs}: m = {m}, l = {l}")
print("-inf - (-inf) =", -math.inf - -math.inf)

# %% [markdown]
# The right answer is $l = 1$ both times. But when $-\infty$ comes first, the old and the new maximum
# are both $-\infty$. The formula subtracts one from the other and gets NaN, and every later sum is then
# NaN too. (If you see no NaN in the second line, your code already avoids this subtraction.) The
# contract of `online_normalizer` allowed only finite scores, but the next exercise must handle this
# case.
#
# ### Exercise: `merge_states`
#
# **Contract.** `a` and `b` are states `(m, l, acc)`: `m` and `l` are floats, and `acc` is a float or a
# 1-D array. Return the state of both blocks together, with the same tolerance as before. The maxima may
# be of any magnitude or sign. Either state, or both, may be the empty state `(-inf, 0.0, 0.0)`. Merging
# two empty states gives an empty state. Leave the inputs unchanged.


# %% answer="merge_states"
def merge_states(a, b):
    """The state (m, l, acc) of all the scores that a and b cover."""
    m_a, l_a, acc_a = a
    m_b, l_b, acc_b = b
    ### BEGIN SOLUTION
    m = max(m_a, m_b)
    if m == -math.inf:
        return a
    alpha, beta = math.exp(m_a - m), math.exp(m_b - m)
    return m, alpha * l_a + beta * l_b, alpha * acc_a + beta * acc_b
    ### END SOLUTION


# %% example=true
merge_states((1.0, 1.0, 10.0), (3.0, 1.0, 20.0))  # the scores 1 and 3, with the values 10 and 20

# %% test="merge_values" points=2
checks.streaming.merge_values(merge_states, [[1.0, 3.0, 2.0, 5.0], [-1e300, -1e300]])
### BEGIN HIDDEN TESTS
checks.streaming.merge_values(
    merge_states,
    [
        [-2e3, -2001.0, -1999.5],
        [1e308, -1e308],
        *np.random.default_rng(204).normal(0, 5, (2, 7)).tolist(),
    ],
    seed=204,
)
### END HIDDEN TESTS

# %% test="merge_empty" points=1
checks.streaming.merge_empty(merge_states, [1.0, 3.0])
### BEGIN HIDDEN TESTS
checks.streaming.merge_empty(merge_states, [-1e200, -1e200], seed=205)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Which of the two states must be rescaled? Can you write one formula that works in both cases?
# 2. Give each state its own factor, $e^{m_a - m}$ and $e^{m_b - m}$. One of the factors will be 1.
#    Multiply both sums of a state by that state's factor.
# 3. One empty state causes no problem, since its factor is $e^{-\infty} = 0$. You get NaN only when the
#    *merged* maximum is $-\infty$. Handle that case before you compute any factor.

# %% [markdown]
# ## States can be merged in any order
#
# A state depends only on *which* scores it covers, and not on the order in which they were merged. So
# the merge is associative and commutative, like addition. The next cell tests this on a real row of a
# GPT-2 head, in which the last token attends to all 512 tokens.

# %%
from functools import reduce

head = activations.gpt2_heads()[3]
xs, vs = head.K @ head.Q[-1] / math.sqrt(64), head.V
weights = np.exp(xs - xs.max())
expected = weights @ vs / weights.sum()

blocks = [online_weighted_sum(xs[j : j + 64], vs[j : j + 64]) for j in range(0, 512, 64)]


def tree(states):
    half = len(states) // 2
    return merge_states(tree(states[:half]), tree(states[half:])) if half else states[0]


orders = {
    "left to right": reduce(merge_states, blocks),
    "as a tree": tree(blocks),
    "starting in the middle": reduce(merge_states, blocks[5:] + blocks[:5]),
}
for name, (_, l, acc) in orders.items():
    print(f"{name:23} largest error {np.abs(acc / l - expected).max():.0e}")

# %% [markdown]
# Each of these three orders is used by a well-known algorithm.
#
# | Order | Where the blocks are processed | Name | Notebook |
# |---|---|---|---|
# | Left to right | On one SM, one after another | FlashAttention | 3 |
# | In parallel, then merged | On many SMs, for one query | Split-KV (Flash-Decoding) | 9 |
# | Starting in the middle, and wrapping around | On several GPUs, which pass keys and values around a ring | Ring attention (context parallelism) | 8 |
#
# ## Check yourself

# %% [markdown] quiz=true within=0.01
# **1. What is $l$ after the scores (2, 5), to two decimals?**
#
# - [ ] 2 :: That is 1 + 1: the first term was not rescaled when the maximum grew.
# - [x] 1.05 :: The old sum, 1, is multiplied by $e^{2-5}$, and the new maximum adds $e^0$.
# - [ ] 21.09 :: That is $e^{5-2} + 1$. The factor is inverted: the old sum must shrink when the maximum
#   grows.
# - [ ] 155.8 :: That is $e^2 + e^5$, the sum with nothing subtracted.

# %% [markdown] quiz=true
# **2. Someone starts with $m = 0$ instead of $-\infty$. When is $\mathrm{acc} / l$ wrong?**
#
# - [ ] Whenever a score is negative :: Any $m$ cancels between $\mathrm{acc}$ and $l$, so in exact arithmetic the
#   ratio is still right.
# - [x] When all the scores are far below zero :: Then m stays at 0, every exponential rounds to zero, and the ratio
#   is 0/0. Ordinary tests miss this, which is why ours try extreme scores.
# - [ ] Never :: That is true only in exact arithmetic. In floating point, m has to be near the largest
#   score.

# %% [markdown] quiz=true
# **3. For each of two blocks, you know only its output $\mathrm{acc} / l$. Can you compute the output of the whole
# row?**
#
# - [ ] Yes: weight each output by the number of scores in its block :: One high score can have more
#   weight than a thousand low scores.
# - [x] No: you also need each block's total weight :: The total weight is $l\,e^m$, and its logarithm
#   is the LSE. So a block's output and its LSE are enough to merge it with another block.
# - [ ] No: you need all the scores :: Your merge function combined two blocks without seeing any of
#   their scores.

# %% [markdown]
# ## Summary
#
# - Subtracting the maximum prevents overflow in softmax. The *running* maximum is enough, if the old
#   sums are multiplied by $e^{m - m'}$ when it grows.
# - The state $(m, l, \mathrm{acc})$ summarises any number of scores, and the output is
#   $\mathrm{acc}/l$.
# - States can be merged in any order. The only special case is the merge of two empty states.
#
# **Next:** [notebook 3](03_blocked_forward.ipynb) does this for many rows at once, with matmuls. The
# result is FlashAttention.
