# %% [markdown]
# # 9. Decoding: one query and a long KV cache
#
# So far all $T$ queries have arrived together. That is the case in training, and in [[prefill]],
# when a model reads a prompt. But a model *writes* one token at a time, which is called
# [[decoding]]. Each step has a single new query, so we lose two things that made FlashAttention
# fast. A key that has been loaded is no longer reused by a whole block of queries, and there are no
# query blocks to run in parallel across the GPU. This notebook recovers both the reuse and the
# parallelism.
#
# **By the end you can**
#
# - compute the size of a [[KV cache]], and say why decoding is [[memory-bound]];
# - let several heads share a cache without copying it, as [[GQA]] and [[MQA]] do;
# - spread one query's work over a whole GPU with [[split-KV]] (Flash-Decoding);
# - attend to a compressed cache without ever expanding it, as FlashMLA does.
#
# **Time:** about 75 minutes. **Needs:** notebooks 1 to 3. No GPU.

# %% given="setup"
import itertools
import math

import numpy as np

import flashcourse
from flashcourse import activations, checks, gpus, measure, plots, published

flashcourse.begin()


def softmax(S):
    """Softmax along the last axis. Returns the probabilities, and the logsumexp of each row."""
    m = S.max(axis=-1, keepdims=True)
    weights = np.exp(S - m)
    l = weights.sum(axis=-1, keepdims=True)
    return weights / l, (m + np.log(l))[..., 0]


# %% [markdown]
# ## What does a model keep between steps?
#
# Under the [[causal mask]], nothing about a token depends on the tokens after it. So its key and
# its value never change, and it would be a waste to compute them again at every step. They are kept
# in [[HBM]], in the KV cache. A decoding step appends one key and one value to the cache, and
# computes the *last row* of attention:
#
# $$o = \operatorname{softmax}\bigl(q K^\top / \sqrt d\bigr)\, V .$$
#
# No mask is needed, because the cache holds no token that comes after the query. There is also no
# $T \times T$ matrix to avoid. The scores are a single row, so in this notebook you may pass all of
# them at once to the `softmax` above. The largest array is now the cache itself.
#
# ### Exercise: `kv_cache_bytes`
#
# **Contract.** Return the size in bytes of the KV cache of one sequence of $T$ tokens. The model
# has `n_layers` layers, and each layer has `n_kv_heads` heads of keys and values. Keys and values
# both have the [[head dimension]] $d$, and each of their elements takes `bytes_per_elem` bytes.


# %% answer="kv_cache_bytes"
def kv_cache_bytes(T, n_layers, n_kv_heads, d, bytes_per_elem=2):
    """The size in bytes of one sequence's KV cache."""
    ### BEGIN SOLUTION
    return 2 * n_layers * n_kv_heads * T * d * bytes_per_elem
    ### END SOLUTION


# %% example=true
kv_cache_bytes(T=10, n_layers=3, n_kv_heads=2, d=4)

# %% test="cache_size" points=1
checks.decoding.cache_bytes(
    kv_cache_bytes,
    [
        ({"T": 1024, "n_layers": 12, "n_kv_heads": 12, "d": 64}, 36 * 2**20),
        ({"T": 10, "n_layers": 3, "n_kv_heads": 1, "d": 4, "bytes_per_elem": 1}, 240),
    ],
)
### BEGIN HIDDEN TESTS
checks.decoding.cache_bytes(
    kv_cache_bytes,
    [
        (
            {"T": T, "n_layers": n, "n_kv_heads": G, "d": d, "bytes_per_elem": b},
            2 * T * n * G * d * b,
        )
        for T, n, G, d, b in [(1, 1, 1, 1, 1), (333, 5, 3, 96, 4), (2**17, 80, 8, 128, 2)]
    ],
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. What must be stored for one token, in one head of one layer? Is its query ever needed again?
# 2. Count the elements for one token, one head and one layer. Then multiply by the numbers of
#    tokens, heads and layers, and by the size of an element.

# %% [markdown]
# Every step reads the *whole* cache to produce one token. For one head, the two matmuls cost $4Td$
# [[FLOP]].
#
# **Predict:** what is the [[arithmetic intensity]] of a step, in [[bf16]]? Does a longer cache
# raise it?

# %%
gpu, n_layers, n_heads, d = gpus.gpu("H100"), 32, 32, 128
print(f"{n_layers} layers of {n_heads} heads on an {gpu.name}. Modelled, for attention alone:")
for T in (1024, 16384, 131072):
    n_bytes, flops = kv_cache_bytes(T, n_layers, n_heads, d), 4 * T * d * n_heads * n_layers
    print(
        f"T = {T:6}: cache {n_bytes / 1e9:5.1f} GB, {flops / n_bytes:.0f} FLOP/B, "
        f"at most {gpu.bytes_per_s / n_bytes:5.0f} tokens a second"
    )
print(f"The GPU's ridge point is {gpus.ridge_point(gpu):.0f} FLOP/B.")

# %% [markdown]
# The intensity is 1 FLOP per byte at every sequence length, on a GPU whose [[ridge point]] is 295.
# That is far worse than the naive attention of notebook 1. Tiling cannot help, because each element
# is already read only once. A batch of many requests does not help either, because each request has
# its own cache.
#
# So the latency of a step is the size of the cache divided by the memory [[bandwidth]]. There are
# only two ways to reduce it: **make the cache smaller**, and **use the GPU's full bandwidth**.
#
# ## Can heads share their keys?
#
# In ordinary multi-head attention (MHA), each of the $H$ [[head|heads]] has its own keys and
# values. Grouped-query attention, [[GQA]]
# ([Ainslie et al., 2023](https://arxiv.org/abs/2305.13245)), keeps $H$ query heads but has only $G$
# heads of keys and values, called *KV heads*. Each KV head serves a group of $H/G$ consecutive
# query heads. With $H = 6$ and $G = 2$:
#
# | Query head | 0 | 1 | 2 | 3 | 4 | 5 |
# |---|---|---|---|---|---|---|
# | reads KV head | 0 | 0 | 0 | 1 | 1 | 1 |
#
# The heads of a group have different queries, but the same keys and values. The number of FLOP is
# unchanged and the cache is $H/G$ times smaller, so the intensity in bf16 is $H/G$. The case
# $G = H$ is MHA, and the case $G = 1$ is called multi-query attention, [[MQA]]. Sharing KV heads
# changes the model, so the model has to be trained that way.
#
# The easy way to implement GQA is to repeat each KV head $H/G$ times and call ordinary attention.
# That gives the right numbers but loses the whole gain, because the copies are as large as an MHA
# cache. Instead, read each KV head in place, and multiply all the queries of its group by it at
# once. For group $g$, stack those queries as the rows of a matrix:
#
# $$\underbrace{Q_g}_{(H/G,\ d)}\ \underbrace{K_g^\top}_{(d,\ T)} \;\to\; \underbrace{S_g}_{(H/G,\ T)} .$$
#
# This is the matmul of notebook 3, between a block of queries and the keys. The only difference is
# that the block has one row for each head of the group, in place of `block_q` rows for consecutive
# tokens.
#
# ### Exercise: `decode_attention`
#
# **Contract.** `q` has shape $(H, d)$, `K` has shape $(G, T, d)$ and `V` has shape $(G, T, d_v)$.
# All are float64, $G$ divides $H$, and $T \ge 1$.
#
# 1. Return `(o, lse)`, of shapes $(H, d_v)$ and $(H,)$. `o` is each query head's attention to all
#    $T$ tokens of its KV head. `lse` is the [[logsumexp]] (LSE) of that head's scaled scores, with
#    the natural logarithm. Both must be accurate to $10^{-6}$.
# 2. The first $H/G$ query heads use KV head 0, the next $H/G$ use KV head 1, and so on.
# 3. Scores may be in the thousands, positive or negative.
# 4. Do not copy a KV head once for each query head of its group, and do not build any other array
#    that large. You may hold all $H \times T$ scores at once, and you may make a plain copy of the
#    cache.
# 5. Leave the inputs unchanged. Use NumPy and the standard library only.


# %% answer="decode_attention"
def decode_attention(q, K, V):
    """q: (H, d). K: (G, T, d). V: (G, T, dv). Returns o: (H, dv) and lse: (H,)."""
    H, d = q.shape
    G = len(K)
    ### BEGIN SOLUTION
    groups = q.reshape(G, H // G, d)
    P, lse = softmax(groups @ K.transpose(0, 2, 1) / math.sqrt(d))
    return (P @ V).reshape(H, -1), lse.reshape(H)
    ### END SOLUTION


# %% example=true
q = np.array([[1.0], [0.0]])  # two heads, which share one KV head
K, V = np.array([[[1.0], [3], [2], [5]]]), np.array([[[10.0], [20], [30], [40]]])
decode_attention(q, K, V)

# %% [markdown] hints=true
# 1. Which rows of `q` belong to KV head `g`? If you look only at those rows, how does the task
#    differ from ordinary attention?
# 2. A loop over the $G$ groups is a good answer. `K[g]` is a view, so it takes no extra memory.
# 3. To avoid the loop, reshape `q` so that its first axis has length $G$. On arrays with three
#    axes, `@` is a batched matmul: the first axis is the batch, and the last two are multiplied.
#    Undo the reshape at the end.

# %% [markdown]
# In the tests below, each size is `(H, G, T, d, dv)`.

# %% test="grouped_heads" points=1.5
checks.decoding.equals_dense(decode_attention, [(8, 2, 50, 16, 16), (8, 1, 33, 8, 5)])
### BEGIN HIDDEN TESTS
checks.decoding.equals_dense(
    decode_attention,
    [(12, 4, 17, 6, 9), (9, 3, 3, 3, 3), (5, 5, 40, 1, 2), (7, 1, 2, 5, 1)],
    seed=901,
)
### END HIDDEN TESTS

# %% test="cache_not_copied" points=2.5
checks.decoding.shares_cache(decode_attention, H=32, G=2, d=64)
### BEGIN HIDDEN TESTS
checks.decoding.shares_cache(decode_attention, H=24, G=1, d=128)
### END HIDDEN TESTS

# %% [markdown]
# Let us decode some real data. The next cell gives 64 tokens, one at a time, to four heads of
# GPT-2, which uses MHA. Each step should reproduce one row of the output that causal attention
# computes all at once.

# %%
heads = activations.gpt2_heads(64)
Q, K, V = (np.stack([getattr(head, name) for head in heads]) for name in "QKV")
steps = [decode_attention(Q[:, t], K[:, : t + 1], V[:, : t + 1])[0] for t in range(64)]

S = np.where(np.tri(64, dtype=bool), Q @ K.mT / math.sqrt(64), -np.inf)
difference = np.abs(np.stack(steps, axis=1) - softmax(S)[0] @ V).max()
print(f"Largest difference from causal attention: {difference:.0e}")

# %% [markdown]
# ## How can one query keep every SM busy?
#
# A GPU reaches its full bandwidth only when many [[SM|SMs]] are loading data at once. In
# notebook 3, every block of queries was a [[program]] (a thread block), and there were thousands of
# them. In decoding there is only one program for each KV head of each sequence. So one request to a
# model with 8 KV heads launches 8 programs on an H100's 132 SMs. The other SMs are idle while those
# 8 programs loop over the whole cache, however long it is.
#
# The only long axis that remains is the sequence of keys. So split the cache along that axis into
# **chunks**, and give each chunk to a separate program. This is called [[split-KV]], and kernels
# often call the chunks *splits*. The program for chunk $i$ returns the same two things as
# `decode_attention`: an output $o_i$, computed as though the chunk's tokens were the only ones, and
# a logsumexp $L_i$. Are those enough to recover the true output?
#
# ### Two chunks by hand
#
# Take the row from notebook 3: scores $(1, 3 \mid 2, 5)$ and values $(10, 20 \mid 30, 40)$. The bar
# separates the two chunks.
#
# **Predict:** the chunks' outputs are 18.8 and 39.5. Is the true output their mean?

# %%
scores, values = np.array([1.0, 3, 2, 5]), np.array([10.0, 20, 30, 40])
for name, part in (("first", slice(0, 2)), ("second", slice(2, 4)), ("whole", slice(0, 4))):
    P, L = softmax(scores[part])
    print(f"{name:6}  o = {P @ values[part]:.3f}   L = {L:.3f}   exp(L) = {math.exp(L):5.1f}")

# %% [markdown]
# No: it is 36.9, which is much nearer to the second chunk's output. The last column shows why.
# $e^{L_i}$ is chunk $i$'s part of the softmax's denominator. These parts add up to the whole
# denominator, and the second chunk holds 87% of the total. Each $o_i$ has been divided by its own
# chunk's part. Multiplying it by $e^{L_i}$ undoes that division, and then we can divide by the true
# total:
#
# $$L = \log \sum_i e^{L_i}, \qquad o = \sum_i e^{\,L_i - L}\; o_i .$$
#
# This is the merge of notebook 2, applied to the states $(m, l, \mathrm{acc}) = (L_i, 1, o_i)$.
# Because the merge is associative, it does not matter where the chunks begin, or which chunk
# finishes first. Notebook 8 uses this merge across GPUs. Here we use it across the SMs of one GPU.
#
# Do not compute $e^{L_i}$ itself in code, because it can overflow. As before, exponentiate only
# differences, such as $L_i - L$.
#
# ### Exercise: `split_kv_attention`
#
# **Contract.** `q`, `K` and `V` are as above, and `attend(q, K, V)` behaves like
# `decode_attention`. `bounds` is a list that starts at 0, ends at $T$ and never decreases. Chunk
# $i$ is the tokens from `bounds[i]` up to, but not including, `bounds[i + 1]`.
#
# 1. Return the `(o, lse)` that `attend` would give for the whole cache, accurate to $10^{-6}$.
# 2. Call `attend` once for each chunk, with all the heads. The chunks may come in any order. Build
#    your result only from what `attend` returns, because the check's `attend` may compute its
#    scores differently from yours.
# 3. A chunk may be empty. That happens when a short sequence is split at the same positions as the
#    long ones in its batch. Do not call `attend` for an empty chunk.
# 4. Scores may be in the thousands, positive or negative. Leave the inputs unchanged.


# %% answer="split_kv_attention"
def split_kv_attention(attend, q, K, V, bounds):
    """q: (H, d). K: (G, T, d). V: (G, T, dv). Returns o: (H, dv) and lse: (H,)."""
    spans = list(itertools.pairwise(bounds))  # (start, stop) of each chunk
    ### BEGIN SOLUTION
    parts = [attend(q, K[:, start:stop], V[:, start:stop]) for start, stop in spans if start < stop]
    outputs = np.stack([o for o, _ in parts], axis=1)
    shares, lse = softmax(np.stack([L for _, L in parts], axis=1))
    return (shares[:, :, None] * outputs).sum(axis=1), lse
    ### END SOLUTION


# %% example=true
def attend(q, K, V):  # for one head, with d = 1
    print("attend got the keys", K.ravel())
    P, lse = softmax(q @ K[0].T)
    return P @ V[0], lse


K, V = np.array([[[1.0], [3], [2], [5]]]), np.array([[[10.0], [20], [30], [40]]])
split_kv_attention(attend, np.ones((1, 1)), K, V, bounds=[0, 2, 2, 4])

# %% [markdown] hints=true
# 1. The weights $e^{L_i - L}$ are positive and sum to 1. Which function that you know gives weights
#    like that?
# 2. The weights are the softmax of the $L_i$, taken over the chunks, and $L$ is that softmax's
#    logsumexp. So the merge is itself a small attention, in which the $L_i$ are the scores and the
#    $o_i$ are the values.
# 3. Slice `K` and `V` along the token axis, and collect each chunk's result. Stack the $L_i$ so
#    that the chunks lie along the last axis, because `softmax` works on that axis. Each head has
#    its own weights.

# %% test="any_split" points=1.5
checks.splitting.any_split(split_kv_attention, [[0, 16, 32, 48, 50], list(range(13))])
checks.splitting.extreme_scores(split_kv_attention, [0, 3, 4, 9])
### BEGIN HIDDEN TESTS
checks.splitting.any_split(
    split_kv_attention, [[0, 1], [0, 0, 1, 1], [0, 30, 31], [0, 1, 7, 7, 7, 20, 29]], seed=902
)
checks.splitting.extreme_scores(split_kv_attention, [0, 0, 5, 11, 12, 20], seed=903)
### END HIDDEN TESTS

# %% test="chunk_by_chunk" points=2.5
checks.splitting.chunk_by_chunk(split_kv_attention, [0, 2, 7, 10])
### BEGIN HIDDEN TESTS
checks.splitting.chunk_by_chunk(split_kv_attention, [0, 6, 6, 7, 19, 23], seed=904)
### END HIDDEN TESTS

# %% [markdown]
# The next cell decodes the last token of our GPT-2 text, with the cache split at random positions.

# %%
heads, rng = activations.gpt2_heads(512), np.random.default_rng(0)
Q, K, V = (np.stack([getattr(head, name) for head in heads]) for name in "QKV")
whole, _ = decode_attention(Q[:, -1], K, V)
differences = {}
for n_chunks in (2, 16, 400):
    bounds = [0, *sorted(rng.integers(0, 512, n_chunks - 1)), 512]
    o, _ = split_kv_attention(decode_attention, Q[:, -1], K, V, bounds)
    differences[n_chunks] = np.abs(o - whole).max()
    print(f"{n_chunks:3} chunks: largest difference {differences[n_chunks]:.0e}")

# %% [markdown]
# The results differ only by rounding. On a CPU your chunks run one after another, so there is no
# speed-up to measure here. On a GPU this method is **Flash-Decoding**
# ([Dao, Haziza, Massa and Sizov, 2023](https://crfm.stanford.edu/2023/10/12/flashdecoding.html)).
# One [[kernel]] processes all the chunks in parallel, and a small second kernel merges their
# results. The authors timed batches that all hold the same total number of tokens, from many short
# sequences to a single long one.
#
# **Predict:** every one of these batches reads the same number of bytes. Do they all take the same
# time?

# %%
table = published.quoted("flash_decoding")
before, after = table["flash_attention_us"], table["flash_decoding_us"]
plots.curves.times(
    table["T"],
    {"FlashAttention 2.0.9": before, "Flash-Decoding": after},
    x_name=f"sequence length in tokens (the batch size falls from {table['batch'][0]} to 1)",
    unit="µs",
    finding=f"With one long sequence, Flash-Decoding is {before[-1] / after[-1]:.0f} times faster",
    basis=f"Quoted from {table['source']}. {table['setting']}.",
)

# %% [markdown]
# Without split-KV, the time rises once the batch is too small to keep every SM busy. With split-KV,
# the time stays about constant, as the [[roofline]] predicts. (The gap at the far left has other
# causes, since those batches launch enough programs with no split.) For a whole model, the authors
# report generation up to 8 times faster.
#
# Each extra chunk has a cost: it writes a partial result to HBM, which the merge must read. So a
# kernel uses only as many chunks as it needs to give every SM some work.
#
# ## How small can the cache be?
#
# GQA shrinks the cache by making heads use *identical* keys and values. Multi-head latent
# attention, [[MLA]] ([DeepSeek-AI, 2024](https://arxiv.org/abs/2405.04434)), gives every head its
# own keys and values, but computes all of them from one *latent* vector of $c$ numbers for each
# token. Only the latent vectors are cached, as the rows of a $T \times c$ matrix $C$. Head $h$ has
# two learned *up-projection* matrices, $W^K_h$ and $W^V_h$, which expand $C$ into that head's keys
# and values:
#
# $$K_h = C\, W^K_h, \qquad V_h = C\, W^V_h .$$
#
# That saves storage. But suppose that every step rebuilt $K_h$ and $V_h$ for every head. Each of
# those arrays would cost $Tcd$ multiplications, and the step would then read as many bytes as if
# they had been cached.
#
# We can avoid rebuilding them. Matrix multiplication is associative, so we may multiply in another
# order:
#
# $$
# \begin{aligned}
# q_h K_h^\top &= q_h \bigl(C\, W^K_h\bigr)^{\!\top} = \bigl(q_h\, {W^K_h}^{\top}\bigr)\, C^\top
#   && \text{project the query into the latent space} \\
# p_h V_h &= p_h \bigl(C\, W^V_h\bigr) = \bigl(p_h\, C\bigr)\, W^V_h
#   && \text{average the latent vectors, then project}
# \end{aligned}
# $$
#
# where $p_h$ is the head's row of probabilities. Each matrix is now applied to one vector instead
# of $T$ vectors. This is called *weight absorption*: $W^K_h$ is absorbed into the query, and
# $W^V_h$ into the output.
#
# Here is a small case, with $c = 1$ and $d = 2$. Let $C = (1, 2, 3)^\top$, $W^K = (2, 1)$ and
# $q = (1, 3)$. The expanded keys are $(2, 1)$, $(4, 2)$ and $(6, 3)$, and their dot products with
# $q$ are 5, 10 and 15. In the other order, $q\,{W^K}^\top = 5$, and $5\,C^\top$ gives the same
# three numbers without computing any key.
#
# Between the two projections, every head attends to the *same* array $C$, which serves as both the
# keys and the values. So this part is MQA, the kind of attention with the highest intensity.
#
# ### Exercise: `latent_attention`
#
# **Contract.** `q` has shape $(H, d)$, `C` has shape $(T, c)$, `W_k` has shape $(H, c, d)$ and
# `W_v` has shape $(H, c, d_v)$. All are float64, and $T \ge 1$.
#
# 1. Return `o`, of shape $(H, d_v)$. Row $h$ is
#    $\operatorname{softmax}(q_h K_h^\top / \sqrt d)\, V_h$, accurate to $10^{-6}$. Scores may be in
#    the thousands, positive or negative.
# 2. Never compute keys or values, not even for one head or one token at a time. Do not build any
#    other array with $d$ or $d_v$ numbers for each token. You may hold all $H \times T$ scores at
#    once.
# 3. Leave the inputs unchanged. Use NumPy and the standard library only.


# %% answer="latent_attention"
def latent_attention(q, C, W_k, W_v):
    """q: (H, d). C: (T, c). W_k: (H, c, d). W_v: (H, c, dv). Returns o: (H, dv)."""
    ### BEGIN SOLUTION
    q_latent = np.einsum("hd,hcd->hc", q, W_k)
    P, _ = softmax(q_latent @ C.T / math.sqrt(q.shape[1]))
    return np.einsum("hc,hcv->hv", P @ C, W_v)
    ### END SOLUTION


# %% example=true
C = np.array([[1.0, 10], [3, 20], [2, 30], [5, 40]])  # each row is a token's key and value
latent_attention(np.ones((1, 1)), C, W_k=np.array([[[1.0], [0]]]), W_v=np.array([[[0.0], [1]]]))

# %% [markdown] hints=true
# 1. Follow one head through the computation. Its vector has length $d$, then $c$, then $T$, then
#    $c$ again, and finally $d_v$. Which product makes each of those steps?
# 2. Python evaluates `a @ b @ c` from left to right, so the brackets matter. If you ever multiply
#    `C` directly by `W_k` or `W_v`, you are expanding the cache.
# 3. A loop over the heads is fine. The projected query has length $c$, but the scores must be the
#    same numbers as before. Which length belongs in their scale?

# %% [markdown]
# In the tests below, each size is `(H, T, c, d, dv)`.

# %% test="latent_values" points=1.5
checks.latent.equals_expanded(latent_attention, [(8, 40, 12, 16, 16), (3, 1, 6, 2, 5)])
### BEGIN HIDDEN TESTS
checks.latent.equals_expanded(
    latent_attention, [(5, 23, 20, 7, 3), (1, 9, 1, 6, 1), (6, 6, 2, 1, 8)], seed=905
)
### END HIDDEN TESTS

# %% test="never_expanded" points=2.5
checks.latent.stays_latent(latent_attention, H=2, c=4, d=256)
### BEGIN HIDDEN TESTS
checks.latent.stays_latent(latent_attention, H=3, c=6, d=384)
### END HIDDEN TESTS

# %% [markdown]
# The next cell compares the memory and the time of the two orders of multiplication.

# %%
H, T, c, d = 16, 2048, 256, 64
rng = np.random.default_rng(0)
q, C = rng.standard_normal((H, d)), rng.standard_normal((T, c))
W_k, W_v = rng.standard_normal((2, H, c, d)) / math.sqrt(c)
methods = {
    "absorbed": lambda: latent_attention(q, C, W_k, W_v),
    "expanded": lambda: decode_attention(q, C @ W_k, C @ W_v)[0],
}
difference = np.abs(methods["absorbed"]() - methods["expanded"]()).max()
peaks = {name: measure.peak_bytes(method) for name, method in methods.items()}
print(f"Measured on one core. The results differ by {difference:.0e}.")
for name, method in methods.items():
    print(f"{name}: {peaks[name] / 1e6:5.1f} MB, {measure.seconds(method) * 1e3:6.1f} ms")

# %% [markdown]
# ## MHA, GQA and MLA compared
#
# Take the sizes of DeepSeek-V3, which uses MLA, and ask how large its cache would be with MHA or
# GQA.
#
# The count needs one more detail. Such models encode position with [[RoPE]] (rotary position
# embedding), which rotates each query and key by angles that depend on the token's position. A
# rotation that differs from key to key cannot be absorbed into the query, as $W^K_h$ was. So MLA
# applies RoPE only to 64 extra numbers for each token, which is called *decoupled RoPE*. They are
# cached beside the 512 latent numbers, and add one term to each score. Your function leaves them
# out, but the plots count them.

# %%
model = published.quoted("deepseek_v3")
n_layers, H, d = model["n_layers"], model["n_heads"], model["d"]
lengths = [1024, 4096, 16384, 65536, 131072]
caches = {
    "MHA": [kv_cache_bytes(T, n_layers, H, d) for T in lengths],
    "GQA, 8 KV heads": [kv_cache_bytes(T, n_layers, 8, d) for T in lengths],
    "MLA": [T * n_layers * (model["latent"] + model["rotary"]) * 2 for T in lengths],
}
plots.costs.memory(
    lengths,
    caches,
    finding=f"MLA's cache is {caches['MHA'][0] / caches['MLA'][0]:.0f} times smaller than MHA's",
    basis=f"Modelled: one sequence, {n_layers} layers, {H} query heads, d={d}, bf16.",
    cards=[gpus.gpu("H100")],
)

# %% [markdown]
# **Predict:** in MLA, each of the 128 heads uses each latent number twice, once in a key and once
# in a value. Where does that put MLA on the roofline?

# %%
model, gpu = published.quoted("deepseek_v3"), gpus.gpu("H100")
H, d, c, rotary = model["n_heads"], model["d"], model["latent"], model["rotary"]
intensities = {
    "MHA": 4 * H * d / kv_cache_bytes(1, 1, H, d),
    "GQA, 8 KV heads": 4 * H * d / kv_cache_bytes(1, 1, 8, d),
    "MLA, absorbed": 2 * H * ((c + rotary) + c) / (2 * (c + rotary)),
}
more_arithmetic = 2 * H * ((c + rotary) + c) / (4 * H * d)
plots.costs.roofline(
    gpu,
    intensities,
    finding=f"MLA does {more_arithmetic:.2f} times the arithmetic, and is close to the ridge point",
    basis=f"Modelled from the {gpu.name}'s peak rates: one new token, {H} query heads, bf16, a long cache.",
)

# %% [markdown]
# From MHA to GQA to MLA, the intensity goes from 1 to 16 to 242. Weight absorption has a cost. Each
# head now works with vectors of length 512 (576 for the scores) instead of 128, which is 4.25 times
# the arithmetic. Recomputation in notebook 4 made the same trade: when the arithmetic units are
# idle, it pays to do more FLOP in order to move fewer bytes. Prefill is different. There, many
# queries share the cost of expanding the cache, so expanding is the better choice.
#
# ## What the real systems add
#
# | System | What it adds to your version | Needs | Its authors report |
# |---|---|---|---|
# | Flash-Decoding, in [flash-attention](https://github.com/Dao-AILab/flash-attention) since 2.2 | It runs the tiled loop of notebook 3 inside each chunk. `flash_attn_with_kvcache` also appends the new token, and accepts sequences of different lengths and a [[paged cache]]. Its `num_splits` is the number of chunks | Ampere or later | The times plotted above, on an A100 |
# | [FlashMLA](https://github.com/deepseek-ai/FlashMLA) | It includes the 64 RoPE dimensions. It uses split-KV, and assigns the chunks so that all SMs finish together. It overlaps the softmax with the matmuls, as notebook 11 explains | Hopper for dense decoding; other kernels also run on Blackwell | On an H800, up to 3000 GB/s when memory-bound and 660 TFLOP/s when compute-bound |
#
# Decoding kernels are usually rated in GB/s alone. FlashMLA is also rated in TFLOP/s, because its
# intensity is so high. Its authors treat decoding with 128 heads as [[compute-bound]]: under load,
# a real GPU runs below its peak clock rate, which lowers its ridge point.
#
# ## Check yourself

# %% [markdown] quiz=true
# **1. A server decodes a batch of 64 requests instead of 1. What happens to the arithmetic
# intensity of attention?**
#
# - [ ] It becomes 64 times higher :: That is true of the matmuls with the model's weights, which
#   all requests share. But each request has its own KV cache.
# - [x] It stays the same :: There are 64 times as many FLOP and 64 times as many bytes of cache.
#   The batch does launch more programs, so there is less need for split-KV.
# - [ ] It becomes 64 times lower :: The number of bytes grows, but the number of FLOP grows
#   equally.

# %% [markdown] quiz=true within=0.1
# **2. Two chunks return the outputs 10 and 50, with the logsumexps 0 and log 3. What is the merged
# output?**
#
# - [ ] 30 :: That is the plain mean. But the chunks hold different shares of the denominator.
# - [x] 40 :: Their sums of exponentials are $e^0 = 1$ and $e^{\log 3} = 3$, so the weights are 1/4
#   and 3/4.
# - [ ] 50 :: A logsumexp of 0 means that the chunk's sum is 1. It does not mean a weight of 0.

# %% [markdown] quiz=true
# **3. Which of these changes can you make to a trained model without changing its output?**
#
# - [x] Splitting the cache into chunks :: Split-KV adds the same terms in another order.
# - [ ] Going from 32 KV heads to 8 :: The heads have learned different keys. Making them share keys
#   gives a different model, which needs more training.
# - [ ] Replacing the cache by latent vectors of 512 numbers :: Weight absorption is exact for a
#   model that was *trained* with MLA. Another model's keys and values may not fit into so few
#   numbers.

# %% [markdown]
# ## Summary
#
# - Decoding reads the whole KV cache for each token. With MHA in bf16, its intensity is 1 FLOP per
#   byte at any sequence length.
# - GQA and MQA raise the intensity to $H/G$, provided that no KV head is copied for each query
#   head.
# - Split-KV processes chunks of the cache in parallel, and merges them exactly from their outputs
#   and logsumexps.
# - Decoding with MLA never needs to expand the cache, because the up-projections can be applied to
#   the query and the output instead.
#
# **Next:** in every method so far, a query attends to every earlier token.
# [Notebook 10](10_sparse_and_linear.ipynb) asks what we save, and what we lose, if it does not.
