# %% [markdown]
# # 10. Sparse and linear attention: doing less work
#
# FlashAttention makes attention cheaper to *run*, but it computes the same function: every query is
# still scored against every earlier key. The work is still quadratic in the sequence length $T$,
# and each step of [[decoding]] still reads a [[KV cache]] that grows with every token. No
# reordering of the computation can change that. To do less work, we have to compute **a different
# function**.
#
# So this notebook differs from the earlier ones. Its three methods *change the result*. For each
# method we ask two questions: what does it save, and how far is its output from that of full
# attention?
#
# **By the end you can**
#
# - compute [[sliding window]] attention in time linear in $T$;
# - choose the key blocks that matter to a query and read no others, as Native Sparse Attention
#   does;
# - sum all earlier tokens into a state of fixed size, as Lightning Attention does;
# - say, from measurements on GPT-2, why a model should be trained with such a method from the
#   start.
#
# **Time:** about 90 minutes. **Needs:** notebooks 3 and 9. No GPU.

# %% given="setup"
import math

import numpy as np
from threadpoolctl import threadpool_limits

import flashcourse
from flashcourse import activations, checks, plots, published

flashcourse.begin()
_ = threadpool_limits(1)  # these arrays are too small to gain from more threads


def softmax(S):
    """Softmax along the last axis. Returns the probabilities, and the logsumexp of each row."""
    m = S.max(axis=-1, keepdims=True)
    weights = np.exp(S - m)
    l = weights.sum(axis=-1, keepdims=True)
    return weights / l, (m + np.log(l))[..., 0]


def causal_weights(head):
    """The T×T probabilities of full causal attention, for one head of GPT-2."""
    S = head.Q @ head.K.T / math.sqrt(head.Q.shape[1])
    return softmax(np.where(np.tri(len(S), dtype=bool), S, -np.inf))[0]


def change(O, head):
    """The relative error of O, compared with the output of full attention."""
    exact = causal_weights(head) @ head.V
    return np.linalg.norm(O - exact) / np.linalg.norm(exact)


def block_means(K, block):
    """The mean key of each block: shape (blocks, d). The last block may be shorter."""
    return np.array([K[start : start + block].mean(axis=0) for start in range(0, len(K), block)])


# %% [markdown]
# ## Which keys get the weight?
#
# A softmax often gives most of its weight to a few keys. If we knew which keys those were, we could
# skip the rest, and the output would hardly change. Here are the weights of four real
# [[head|heads]], chosen because their patterns differ.

# %%
plots.patterns.weights(
    {head.name: causal_weights(head) for head in activations.gpt2_heads(64)},
    finding="A head may attend to many tokens, to the previous token or to the first token",
    basis="Measured: GPT-2 small on the first 64 tokens of the course's text.",
)

# %% [markdown]
# ## Are the latest tokens enough?
#
# The simplest guess is that the nearest keys matter most. With a sliding window of $w$ keys, also
# called *local attention*, query $i$ attends to the keys $j$ with
#
# $$i - w < j \le i .$$
#
# Those are its own key and the $w - 1$ keys before it. The work falls from about $T^2/2$ scores to
# $Tw$. In decoding, keys that have left the window can be dropped from the cache. Information can
# still travel further than $w$ tokens, but only indirectly: each layer reads tokens that have read
# their own windows in the layer before.
#
# A mask alone saves no work. The saving comes from never computing the masked scores. So, as in
# notebook 3, take a block of queries and ask which keys it needs. Here are queries 4 to 7, with
# $w = 3$:
#
# | key | 0 | 1 | 2 | 3 | 4 | 5 | 6 | 7 | 8 |
# |---|---|---|---|---|---|---|---|---|---|
# | **query 4** | | | ● | ● | ● | | | | |
# | **query 5** | | | | ● | ● | ● | | | |
# | **query 6** | | | | | ● | ● | ● | | |
# | **query 7** | | | | | | ● | ● | ● | |
#
# Together these queries need keys 2 to 7. That is one slice of $K$, and its length does not depend
# on $T$. Inside the slice, a mask hides the lower left and upper right corners. A kernel would loop
# over the slice in [[tile|tiles]]. You have written such a loop already, so here you may pass all
# the slice's scores to `softmax` at once.
#
# ### Exercise: `window_attention`
#
# **Contract.** `Q` and `K` have shape $(T, d)$ and `V` has shape $(T, d_v)$. All are float64, and
# $T \ge 1$.
#
# 1. Return `O`, of shape $(T, d_v)$, accurate to $10^{-6}$. Row $i$ is softmax attention, with
#    scores scaled by $1/\sqrt d$, to the keys $j \ge 0$ with $i - \mathtt{window} < j \le i$.
# 2. `window` and `block` are any positive integers. Scores may be in the tens of thousands,
#    positive or negative.
# 3. Do no arithmetic between a query and a key or value that lies `2 * block` or more positions
#    outside that query's window, on either side. Do not build a $T \times T$ array.
# 4. Leave the inputs unchanged. Do not validate them, because a check may put a NaN in them to see
#    what you read. Use NumPy and the standard library only.


# %% answer="window_attention"
def window_attention(Q, K, V, window, block):
    """Q, K: (T, d). V: (T, dv). Returns O: (T, dv)."""
    T, d = Q.shape
    O = np.empty((T, V.shape[1]))
    for q_start in range(0, T, block):
        q_end = min(q_start + block, T)
        # Fill O[q_start:q_end] from the keys in these queries' windows.
        ### BEGIN SOLUTION
        k_start = max(0, q_start - window + 1)
        S = Q[q_start:q_end] @ K[k_start:q_end].T / math.sqrt(d)
        age = np.arange(q_start, q_end)[:, None] - np.arange(k_start, q_end)
        P, _ = softmax(np.where((age >= 0) & (age < window), S, -np.inf))
        O[q_start:q_end] = P @ V[k_start:q_end]
        ### END SOLUTION
    return O


# %% example=true
Q = K = np.zeros((6, 1))  # with equal scores, each output is the mean of its window's values
window_attention(Q, K, np.arange(6.0)[:, None], window=3, block=2)

# %% [markdown] hints=true
# 1. Which query of the block needs the earliest key, and which key is that? Which query needs the
#    latest key?
# 2. Near the start of the sequence, the index of that earliest key would be negative, and NumPy
#    would count it from the end of the array. Do not let it go below 0.
# 3. Slice the keys, compute the scores, mask them, take the softmax, and multiply by the values.
#    For the mask, subtract a row of key positions from a column of query positions. That gives the
#    distance from each query back to each key. Which distances are allowed?

# %% [markdown]
# In the tests below, each size is `(T, window, block)`.

# %% test="window_values" points=1.5
checks.window.equals_dense(window_attention, [(40, 8, 8), (33, 5, 16)], real=[(100, 24, 16)])
### BEGIN HIDDEN TESTS
checks.window.equals_dense(
    window_attention,
    [(1, 1, 1), (1, 4, 3), (29, 11, 4), (23, 2, 9), (13, 6, 1), (9, 4, 50), (17, 17, 5)],
    real=[(77, 40, 12)],
    seed=1001,
)
### END HIDDEN TESTS

# %% test="window_skipping" points=2.5
checks.window.skips(window_attention, T=32, window=5, block=4)
### BEGIN HIDDEN TESTS
checks.window.skips(window_attention, T=29, window=8, block=3)
### END HIDDEN TESTS

# %% [markdown]
# Now use your function in GPT-2's heads, which were trained with full attention. `change` measures
# the relative error of the output. 0% means no change, and 100% is the error that an output of
# zeros would have.
#
# **Predict:** look at the four pictures again. Which head's output will stay the same? Which will
# change most?

# %%
windows, heads = [16, 32, 64, 128, 256], activations.gpt2_heads(512)
changes = {
    head.name: [change(window_attention(head.Q, head.K, head.V, w, 64), head) for w in windows]
    for head in heads
}
plots.curves.percentages(
    windows,
    changes,
    x_name="window size (keys)",
    y_name="change in the output",
    finding="A window leaves one head's output unchanged, and changes another's completely",
    basis="Measured against full attention: GPT-2 small, T=512, no retraining.",
)
on_first = {head.name: causal_weights(head)[256:, 0].mean() for head in heads}
for name, weight in on_first.items():
    print(f"{name}: the last 256 queries give token 0 {weight:.0%} of their weight")

# %% [markdown]
# Layer 4's head attends to the previous token, so its output stays the same. The output of layer
# 5's head changes by 173% even when the window is half the text. That head gives nearly all its
# weight to token 0, although token 0 is only the word "The".
#
# The weights of a softmax must sum to 1, even when no key is useful to the head. So models learn to
# put the weight that they do not need on a token that every query can see. Such a token is called
# an [[attention sink]] ([Xiao et al., 2023](https://arxiv.org/abs/2309.17453)). If a window hides
# the sink, its weight moves to keys that the head had learned to ignore. So any sparse method
# should **always keep the first tokens**.
#
# ## Can a query choose its keys?
#
# A window chooses keys by their position, without looking at the data. But the key that matters may
# be anywhere, such as a name that appeared ten pages earlier. We would like each query to choose
# its own keys. That raises two difficulties.
#
# 1. **Scattered keys are slow.** Memory is fastest when it is read in long contiguous pieces, and
#    [[tensor core|tensor cores]] work on whole tiles. So we choose *blocks* of keys. This is called
#    *block-sparse attention*.
# 2. **We must find the highest scores without computing all the scores.** So each block gets a
#    summary, which is computed once and cached. Our summary of block $b$ is its mean key
#    $\bar k_b$. Then $q \cdot \bar k_b$ is exactly the mean of the block's scores, and it costs
#    only one dot product.
#
# As in notebook 9, we decode one new token with a [[GQA]] group: $H$ query heads that share one KV
# head. All the heads must use the same blocks. If each head chose its own, the group as a whole
# could still read most of the cache. So each head takes a softmax over the $B$ blocks, and a
# block's *importance* is the sum of the probabilities that the heads give it:
#
# $$\text{importance}_b = \sum_{h} \operatorname{softmax}_b\bigl(q_h \cdot \bar k_b / \sqrt d\bigr).$$
#
# Why not add the raw scores? One head with large scores would then decide for the whole group.
# After the softmax, every head contributes a total of 1.
#
# Two blocks are always kept, whatever their importance. The first block holds the sink, and the
# last block holds the newest tokens. Here is a small case:
#
# | | block 0 | 1 | 2 | 3 | 4 |
# |---|---|---|---|---|---|
# | head 0 | 0.1 | 0.5 | 0.3 | 0.0 | 0.1 |
# | head 1 | 0.1 | 0.0 | 0.3 | 0.4 | 0.2 |
# | importance | 0.2 | 0.5 | **0.6** | 0.4 | 0.3 |
#
# If we may read $n = 3$ blocks, we keep blocks 0, 2 and 4. Block 2 has the highest importance,
# although neither head ranks it first.
#
# ### Exercise: `choose_blocks`
#
# **Contract.** `q` has shape $(H, d)$. `means` holds the mean key of each block, and has shape
# $(B, d)$. You may assume that $B \ge 1$ and $n \ge 2$.
#
# 1. Return $\min(n, B)$ different block numbers, each from 0 to $B - 1$. Return them in increasing
#    order, as a list or an array of integers.
# 2. Always include the first and the last block. From the other blocks, choose those with the
#    highest importance. The softmax is over all $B$ blocks, and you may break a tie either way.
# 3. Scores may be in the thousands, positive or negative. Leave the inputs unchanged.


# %% answer="choose_blocks"
def choose_blocks(q, means, n):
    """q: (H, d). means: (B, d). Returns the numbers of the blocks to read."""
    ### BEGIN SOLUTION
    importance = softmax(q @ means.T / math.sqrt(q.shape[1]))[0].sum(axis=0)
    importance[[0, -1]] = np.inf
    return sorted(np.argsort(-importance)[:n].tolist())
    ### END SOLUTION


# %% example=true
choose_blocks(np.ones((1, 1)), means=np.array([[0.0], [1], [5], [2], [0]]), n=3)

# %% [markdown] hints=true
# 1. The scores form an $(H, B)$ array. Along which axis do you take the softmax, and along which
#    axis the sum?
# 2. `np.argsort` returns indices, ordered from the smallest value to the largest.
# 3. What importance would guarantee that a block is chosen? If you give that importance to the
#    first and the last block, you need no special cases, even for $B = 1$.

# %% [markdown]
# In the test below, each size is `(H, B, n)`.

# %% test="top_blocks" points=2
checks.selection.top_blocks(choose_blocks, [(1, 32, 4), (8, 50, 16)])
### BEGIN HIDDEN TESTS
checks.selection.top_blocks(
    choose_blocks, [(3, 2, 2), (2, 7, 7), (5, 8, 7), (16, 90, 3), (3, 120, 50)], seed=1002
)
### END HIDDEN TESTS

# %% [markdown]
# Now attend to the chosen blocks and to nothing else. The time of a decoding step depends on the
# bytes that it reads, so the other blocks must **never be read**. Scoring and then masking them
# would read them. So would multiplying them by zero, or copying them.
#
# The chosen tokens share *one* softmax. You can gather them into a short cache and attend to that.
# Or you can process one block at a time and merge the results, as you did with the chunks in
# notebook 9. That is [[split-KV]] with most of the chunks left out.
#
# ### Exercise: `selected_attention`
#
# **Contract.** `q` has shape $(H, d)$, `K` has shape $(T, d)$ and `V` has shape $(T, d_v)$. All are
# float64. Block $b$ holds `block` tokens and starts at token `b * block`. The last block may be
# shorter. `chosen` is a list of one or more different block numbers, in any order.
#
# 1. Return `o`, of shape $(H, d_v)$, accurate to $10^{-6}$. It is each head's softmax attention to
#    the tokens of the chosen blocks, with scores scaled by $1/\sqrt d$. Scores may be in the
#    thousands, positive or negative.
# 2. Do not read the other rows of `K` and `V` at all. They may hold NaN.
# 3. Leave the inputs unchanged. Use NumPy and the standard library only.


# %% answer="selected_attention"
def selected_attention(q, K, V, chosen, block):
    """q: (H, d). K: (T, d). V: (T, dv). Returns o: (H, dv)."""
    ### BEGIN SOLUTION
    tokens = np.concatenate([np.arange(b * block, min((b + 1) * block, len(K))) for b in chosen])
    P, _ = softmax(q @ K[tokens].T / math.sqrt(q.shape[1]))
    return P @ V[tokens]
    ### END SOLUTION


# %% example=true
q, K = np.zeros((1, 1)), np.zeros((6, 1))  # with equal scores, o is the mean of the chosen values
selected_attention(q, K, np.arange(6.0)[:, None], chosen=[0, 2], block=2)

# %% [markdown] hints=true
# 1. With `block = 4`, $T = 10$ and `chosen = [0, 2]`, which tokens do you need? There are six.
# 2. A slice that goes past the end of an array stops at the end. But a list of indices that goes
#    past the end raises an error.
# 3. Join the chosen rows into a short `K` and a short `V`. The rest is ordinary attention.

# %% [markdown]
# In the tests below, each case is `(T, block, chosen)`.

# %% test="selected_values" points=1.5
checks.selection.equals_dense(selected_attention, [(64, 8, [0, 3, 7]), (21, 4, [0, 1, 2, 3, 4, 5])])
### BEGIN HIDDEN TESTS
checks.selection.equals_dense(
    selected_attention,
    [(1, 1, [0]), (3, 8, [0]), (37, 6, [6]), (37, 6, [4, 6, 1]), (9, 1, [8, 2, 3])],
    seed=1003,
)
### END HIDDEN TESTS

# %% test="others_unread" points=2.5
checks.selection.reads_only_chosen(selected_attention, T=40, block=4, chosen=[0, 4, 9])
### BEGIN HIDDEN TESTS
checks.selection.reads_only_chosen(selected_attention, T=47, block=5, chosen=[6, 2])
### END HIDDEN TESTS

# %% [markdown]
# The next cell decodes all 512 tokens with your two functions, in blocks of 16. With `n = 16`, a
# query reads at most 256 keys, as it does with a window of 256.
#
# **Predict:** for the same number of keys, is block selection more accurate than the window on
# every head?

# %%
block, budgets = 16, [32, 64, 128, 256]


def decode_sparsely(head, n):
    finished, rows = block_means(head.K, block), []
    for t in range(len(head.Q)):
        q, K, V = head.Q[t : t + 1], head.K[: t + 1], head.V[: t + 1]
        start = t - t % block  # the newest block's mean must not include future keys
        means = np.vstack([finished[: t // block], block_means(K[start:], block)])
        rows.append(selected_attention(q, K, V, list(choose_blocks(q, means, n)), block))
    return np.vstack(rows)


changes = {
    head.name: [change(decode_sparsely(head, keys // block), head) for keys in budgets]
    for head in activations.gpt2_heads(512)
}
plots.curves.percentages(
    budgets,
    changes,
    x_name="maximum number of keys read for each query",
    y_name="change in the output",
    finding=f"With {budgets[-1]} keys for each query, no head's output changes by more than {max(c[-1] for c in changes.values()):.0%}",
    basis="Measured against full attention: GPT-2 small, T=512, blocks of 16, no retraining.",
)

# %% [markdown]
# With 256 keys, the change in layer 5's head has fallen from 173% to 3%. But block selection is not
# always better. With 32 keys, only the first and the last block are read, and layer 4's head now
# changes by 26%. That head needs the previous token. At the start of each new block, the previous
# token is in a block that was not kept. So the two methods fail in different places. Native Sparse
# Attention always keeps the last *two* blocks, and uses a window as well.
#
# Even a change of a few percent is enormous compared with the rounding errors of $10^{-16}$ in
# notebook 3. Sparse attention is a different function from full attention.
#
# ## Can one running sum replace the cache?
#
# Sparse methods keep a cache and read less of it. A more radical idea is to keep no cache at all.
# Look at the accumulator of notebook 2, written here without the subtracted maximum:
#
# $$\mathrm{acc}_i = \sum_{j \le i} e^{\,q_i \cdot k_j}\; v_j .$$
#
# This sum must be computed again for each query, because $q_i$ is inside the exponential and cannot
# be factored out. Suppose that we simply **drop the exponential**. Then, with vectors written as
# rows, the query does factor out of the sum:
#
# $$o_i = \sum_{j \le i} (q_i \cdot k_j)\, v_j = q_i \underbrace{\sum_{j \le i} k_j^\top v_j}_{\text{the state } M_i} .$$
#
# This is [[linear attention]]. Like MLA, it changes the order of two matmuls: $(QK^\top)V$ becomes
# $Q(K^\top V)$. The state is one $d \times d_v$ matrix, at any sequence length. Each token adds its
# outer product $k^\top v$ to the state, and its key and value are never needed again. To merge two
# states, we add them. That is the merge of notebook 2 without a maximum, so nothing has to be
# rescaled.
#
# Here is a small case, with $d = d_v = 1$. The keys $(1, 2, 3)$ and the values $(10, 20, 30)$ give
# the states 10, 50 and 140. If the third query is 2, its output is $2 \times 140 = 280$. Scoring
# each key separately gives the same: $2 \cdot 10 + 4 \cdot 20 + 6 \cdot 30$.
#
# There are now two ways to compute the same output, and both are slow on a GPU.
#
# | Form | Work | Why it is slow |
# |---|---|---|
# | Quadratic (or *parallel*): mask $QK^\top$, then multiply by $V$ | $T^2 d$ | The work is still quadratic in $T$ |
# | Recurrent: update $M$ one token at a time | $T d^2$ | It takes $T$ small sequential steps, and none is a matmul that could use the tensor cores |
#
# Without the causal mask, one $K^\top V$ would serve all the rows. Notebook 3 showed that only the
# tiles on the diagonal are partly masked, and that the tiles to their left are unmasked. So use
# **both** forms: the quadratic form for the diagonal tile, and the state for everything to its
# left. Let $Q_b$, $K_b$ and $V_b$ be one block of rows, and let $M$ be the state of all the tokens
# before that block:
#
# $$
# \begin{aligned}
# O_b &= \underbrace{Q_b\, M}_{\text{earlier blocks}}
#   + \underbrace{\operatorname{tril}\bigl(Q_b K_b^\top\bigr)\, V_b}_{\text{this block}} \\
# M' &= M + K_b^\top V_b
# \end{aligned}
# $$
#
# where $\operatorname{tril}$ sets the entries above the diagonal to zero. The single matmul $Q_b M$
# replaces all the tiles to the left of the diagonal. This is called the *chunkwise* form, and it is
# the core of Lightning Attention ([Qin et al., 2024](https://arxiv.org/abs/2401.04658)).
#
# ### Exercise: `linear_attention`
#
# **Contract.** `Q` and `K` have shape $(T, d)$, and `V` has shape $(T, d_v)$. `state`, of shape
# $(d, d_v)$, is the state of all the tokens before these. At the start of a text it is all zeros.
# All are float64, and $T \ge 1$.
#
# 1. Return `(O, state)`, accurate to $10^{-6}$. Row $i$ of `O` is $q_i M_i$, where $M_i$ is the
#    given state plus $k_j^\top v_j$ for all $j \le i$. The state that you return is the last $M_i$.
#    Do not scale the scores, and do not normalise the output.
# 2. `block` is any positive integer, and the last block may be shorter.
# 3. Score a query only against the keys of its own block. Add a whole block to the state at once.
# 4. Do not build a $T \times T$ array, and do not keep a separate state for each token or each
#    block. Copies of size $O(Td)$ are fine.
# 5. Leave the inputs unchanged, including `state`. Use NumPy and the standard library only.


# %% answer="linear_attention"
def linear_attention(Q, K, V, state, block):
    """Q, K: (T, d). V: (T, dv). state: (d, dv). Returns O: (T, dv) and the new state."""
    O = np.empty(V.shape)
    for start in range(0, len(Q), block):
        rows = slice(start, start + block)
        ### BEGIN SOLUTION
        O[rows] = Q[rows] @ state + np.tril(Q[rows] @ K[rows].T) @ V[rows]
        state = state + K[rows].T @ V[rows]
        ### END SOLUTION
    return O, state


# %% example=true
Q = K = np.ones((5, 1))  # every score is 1, so the output is the running sum of V
linear_attention(Q, K, np.arange(5.0)[:, None], state=np.zeros((1, 1)), block=2)

# %% [markdown] hints=true
# 1. A row needs all the earlier blocks, and its own block up to its own position. Which tokens does
#    the state hold before you add the block to it? Which does it hold afterwards?
# 2. In softmax attention, masked scores are $-\infty$ only because $e^{-\infty} = 0$. With no
#    exponential, what should they be?
# 3. Compute the block's output first, and then the new state. Using `+=` on `state` would change
#    the caller's array.

# %% [markdown]
# In the tests below, each size is `(T, block)`.

# %% test="quadratic_form" points=1.5
checks.linear.equals_quadratic(linear_attention, [(64, 16), (33, 8), (7, 1)])
### BEGIN HIDDEN TESTS
checks.linear.equals_quadratic(linear_attention, [(1, 1), (29, 5), (6, 40), (50, 49)], seed=1004)
### END HIDDEN TESTS

# %% test="fixed_state" points=2.5
checks.linear.fixed_state(linear_attention, T=32, block=8)
### BEGIN HIDDEN TESTS
checks.linear.fixed_state(linear_attention, T=45, block=12)
### END HIDDEN TESTS

# %% [markdown]
# Your function computes *linear* attention exactly. How close is that to softmax attention? To make
# the comparison fair, we follow [Katharopoulos et al., 2020](https://arxiv.org/abs/2006.16236). We
# pass the queries and keys through a *feature map*, a function that makes their entries positive,
# and we divide each output by the sum of its weights. That sum corresponds to the softmax's
# denominator $l$. To get it, we append a column of ones to $V$, and read the last column of the
# output.


# %%
def positive(X):
    return np.where(X > 0, X + 1, np.exp(X))


changes = {}
for head in activations.gpt2_heads(512):
    with_ones = np.column_stack([head.V, np.ones(512)])
    O, _ = linear_attention(positive(head.Q), positive(head.K), with_ones, np.zeros((64, 65)), 64)
    changes[head.name] = change(O[:, :-1] / O[:, -1:], head)
    print(f"{head.name}: the output changes by {changes[head.name]:.0%}")

# %% [markdown]
# The outputs change by between 46% and 241%. So linear attention is not an approximation of softmax
# attention, but a different kind of layer. It lacks the exponential, which lets one key get more
# weight than hundreds of others together.
#
# Training can adapt a model to that difference. But training cannot remove a second limit: a state
# of fixed size can hold only a fixed amount of information. To measure this limit, we store $T$
# random values under $T$ random keys. Then we use each key as a query. A value counts as recalled
# if the output is nearer to it than to any other value.
#
# **Predict:** with $d = d_v = 64$, at roughly what $T$ does linear attention begin to recall wrong
# values?

# %%
d, lengths, rng = 64, [32, 64, 128, 256, 512, 1024, 2048], np.random.default_rng(0)
recalled = {"softmax attention": [], "linear attention": []}
for T in lengths:
    K, V = rng.standard_normal((2, T, d))
    K, V = (X / np.linalg.norm(X, axis=1, keepdims=True) for X in (K, V))
    _, state = linear_attention(K, K, V, np.zeros((d, d)), 64)
    # The factor 20 sharpens the softmax. In linear attention it would only scale the output.
    outputs = {"softmax attention": softmax(20 * K @ K.T)[0] @ V, "linear attention": K @ state}
    for name, O in outputs.items():
        recalled[name].append(np.mean((O @ V.T).argmax(axis=1) == np.arange(T)))
plots.curves.percentages(
    lengths,
    recalled,
    x_name="key-value pairs stored",
    y_name="values recalled",
    finding="Linear attention recalls fewer values as more are stored; softmax recalls all",
    basis=f"Measured on random unit vectors, d={d}. Nothing is trained.",
)

# %% [markdown]
# Each query gets its own value back, plus a little of every other value, because at most $d$ keys
# can be orthogonal to one another. When the state holds a few times $d$ pairs, that noise begins to
# hide the right value. So models that use linear attention are often *hybrid* models, which keep
# some softmax layers. For example, MiniMax-Text-01 has a softmax layer after every 7 linear layers.
#
# ## How many bytes does each method save?
#
# On the [[roofline]], decoding is still [[memory-bound]], because each method does few FLOP for
# each byte that it reads. The gain is that it reads fewer bytes. The next plot shows the bytes for
# one step. It uses the settings of Native Sparse Attention (NSA), which reads the summaries, the
# chosen blocks and a window.

# %%
nsa, d = published.quoted("native_sparse_attention"), 128
lengths = [2048, 8192, 32768, 65536, 262144]
token_bytes = 2 * d * 2
fixed_keys = nsa["n_blocks"] * nsa["block"] + nsa["window"]
read = {
    "full attention": [T * token_bytes for T in lengths],
    "NSA": [(T // nsa["summary_stride"] + fixed_keys) * token_bytes for T in lengths],
    "sliding window": [nsa["window"] * token_bytes for T in lengths],
    "linear attention": [d * d * 4 for T in lengths],
}
saving = read["full attention"][3] / read["NSA"][3]
plots.costs.memory(
    lengths,
    read,
    finding=f"At T={lengths[3]:,}, full attention reads {saving:.1f} times as many bytes as NSA",
    basis=f"Modelled: bytes read by one step of one KV head, d={d}. KV caches are in bf16, and the linear state is in float32.",
)

# %% [markdown]
# NSA's line still rises, because the number of summaries grows with $T$. The plot shows only what
# is *read*. NSA must still *store* every token, since the next query may choose any block. A
# sliding window and linear attention store only a fixed amount.
#
# ## What the real systems add
#
# | System | What it adds to your version | Needs | Its authors report |
# |---|---|---|---|
# | Sliding windows, in [flash-attention](https://github.com/Dao-AILab/flash-attention) | It has a tiled loop and a backward pass. Our `window=w` is its `window_size=(w - 1, 0)` | Ampere or later | |
# | [Native Sparse Attention](https://arxiv.org/abs/2502.11089) | A small learned network computes the summaries. Each query attends separately to the summaries, to 16 chosen blocks of 64 and to a window of 512, and learned gates mix the three outputs. The first block and the last two are always kept | A GPU that runs Triton, and a GQA model trained with NSA | A speed-up of 9 in the forward pass and 6 in the backward pass, at $T$ = 65,536 on an A100. NSA is written in Triton, and the baseline is FlashAttention-2 in Triton, not the official CUDA kernels |
# | [Lightning Attention](https://github.com/OpenNLPLab/lightning-attention) | Each head has a decay factor, so that old tokens count less in the state. It is one fused kernel, and has a backward pass | A GPU that runs Triton, and a model trained with linear attention | Its time is proportional to $T$. It is slower than FlashAttention-2 on short sequences |
#
# We measured each method in four heads of a model that was trained with full attention. Our results
# show that the function changes. They do not show how good a model would be if it were *trained*
# with the method. The word "native" in NSA's name means that the model is trained with it, and
# NSA's authors report that their model matches or beats full attention on their benchmarks.
#
# ## Check yourself

# %% [markdown] quiz=true
# **1. Which of these returns the same output as naive causal attention, apart from rounding?**
#
# - [x] FlashAttention, skipping the tiles above the diagonal :: Those tiles are fully masked, so
#   their weights are exactly zero. Every method in this notebook drops or changes weights that are
#   not zero.
# - [ ] Attention to the 16 most important blocks of 100 :: The weights of the other blocks may be
#   small, but they are not zero. A summary can also underestimate a block's importance.
# - [ ] Chunkwise linear attention :: It equals the quadratic form of *linear* attention, which has
#   no softmax.

# %% [markdown] quiz=true
# **2. A head gives 90% of its weight to token 0. A window hides that token. What happens to the
# weights of the keys in the window?**
#
# - [ ] They stay the same :: The softmax is taken over the window, so these weights must now sum
#   to 1.
# - [x] They become at least 10 times larger :: They summed to at most 10%, and now they sum to
#   100%. Values that the head almost ignored now make up its whole output.
# - [ ] They become smaller :: Removing a key makes the denominator smaller, so every other weight
#   grows.

# %% [markdown] quiz=true
# **3. The text grows from 100,000 tokens to 200,000. Which method must store twice as much?**
#
# - [ ] A sliding window :: A key that has left the window is never needed again.
# - [x] Choosing the most important blocks :: Each step reads few blocks, but the next step may
#   choose any block, so all of them must be stored.
# - [ ] Linear attention :: Its state has $d \times d_v$ entries at any sequence length. That is
#   also why it can recall only a limited number of values.

# %% [markdown]
# ## Summary
#
# - Sparse and linear attention compute a different function from full attention. FlashAttention
#   computes the same function.
# - Sparsity saves time only when whole blocks are never read. Always keep the first tokens and the
#   latest tokens.
# - Without the exponential, all earlier tokens sum to one $d \times d_v$ state. The chunkwise form
#   updates that state with matmuls. Its fixed size limits what the model can recall.
#
# **Next:** [notebook 11](11_low_precision.ipynb) returns to full attention. It gains speed by using
# 8-bit numbers, and by keeping the GPU's different units busy at the same time.
