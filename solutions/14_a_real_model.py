# %% [markdown]
# # 14. A real model
#
# In notebook 13 you wrote four kernels, and each solved one problem. A server such as vLLM meets all of those problems in the same batch, and it must run
# whichever model it is given. So its Triton backend uses one attention kernel with several options. In this notebook you build such a kernel, and add one feature at a time.
# Each feature comes from an open model that cannot run without it.
#
# **By the end you can**
#
# - write one kernel that serves prompts and decoding together, from a paged cache with grouped heads;
# - add head dimensions that are not powers of two, a sliding window, soft-capping and attention sinks to it;
# - serve a pretrained model with your kernel, and show that it gives the same results as the model's own attention;
# - read the Triton attention kernel of vLLM.
#
# **Time:** about 3 hours. **Needs:** notebook 13, and Linux or WSL. No GPU; with one, the kernel is timed too.

# %% given="setup" seconds=180
import flashcourse
from flashcourse import checks, gpus, models, plots, workbench

flashcourse.begin()
workbench.start()

import torch
import triton
import triton.language as tl

from flashcourse.checks.unified.cases import Step  # a test case: the sequence lengths come first

# %% [markdown]
# ## What is in a server's batch?
#
# Requests arrive at different times, and their replies have different lengths. If a batch had to finish before the next one began, most of its requests would
# spend their time waiting. So a server forms a new batch at every **step**, which is one forward pass of the model. This is [[continuous batching]].
#
# A step has a **token budget**. This is the largest number of tokens that the step may process. Each request that is [[decoding]] uses one token of the budget, and the rest goes to prompts. A prompt that does not fit is processed a
# chunk at a time, so that it does not delay the other replies. This is [[chunked prefill]].
#
# The kernel does not need to know which request is of which kind. It describes every sequence with two numbers:
#
# - $n$, the number of **new tokens** in this step. Each new token has a query.
# - $T$, the sequence length. It includes the new tokens, because the server writes their keys and values into the [[KV cache]] before it calls attention.
#
# The other $T - n$ tokens were cached in earlier steps. Their number is called the **context length**.
#
# **Predict:** the budget is 8 tokens. Request A is decoding, and has 20 tokens in the cache. Request B has a prompt of 10 tokens, of which 6 are cached. Request C
# has just arrived, with a prompt of 9 tokens. What are $n$ and $T$ for each?

# %%
Request = models.engine.Request
requests = [
    Request([0] * 21, wanted=5, cached=20, logits=[None]),  # it has generated one token
    Request([0] * 10, wanted=5, cached=6),
    Request([0] * 9, wanted=5),
]
for chunk in models.engine.schedule(requests, step=0, budget=8):
    n, T = chunk.stop - chunk.start, chunk.stop
    print(f"{'ABC'[chunk.request]}: n = {n}, T = {T:2}, context length = {T - n}")

# %% [markdown]
# The eight queries are packed end to end, in the [[varlen]] layout of notebook 13, so `cu_seqlens` is `[0, 1, 5, 8]`. It now counts only the queries. The keys
# are in the [[paged cache]], and a second tensor, `lengths = [21, 10, 3]`, says how many keys each sequence has. The [[block table]] says where they are.
#
# ## Which rows does a program get?
#
# Our first model is SmolLM2-135M. It uses [[GQA]], with 9 query heads and 3 KV heads, so `group` is 3.
#
# In notebook 13, a prefill [[program]] had one row for each of several tokens, all in one head. A decoding program had one row for each of several heads, all for one token. One rule covers both. For
# one sequence and one KV head, list every pair of a new token and a query head of the group. That gives $n \times \mathtt{group}$ rows, which all read the same
# keys. Order them by token first and by head second, and give each program a block of `BLOCK_Q` of them.
#
# **Predict:** a sequence has $n = 3$ and $T = 10$, and its first query is token 5 of `q`. With `group` = 3 and `BLOCK_Q` = 4, which rows does block 1 have for KV head 2?

# %%
tokens_and_positions, heads = [(5, 7), (6, 8), (7, 9)], [6, 7, 8]
rows = [(token, head, position) for token, position in tokens_and_positions for head in heads]
for block, start in enumerate(range(0, len(rows), 4)):
    print(f"block {block}: (token, head, position) =", *rows[start : start + 4])

# %% [markdown]
# Block 1 has two heads of token 6 and two heads of token 7. Notice that a **token** is an index into `q`, while a **position** is an index into the token's own
# sequence. Addresses in `q` need the token, and the causal mask needs the position. Block 2 has only one row, so its other three rows must be masked.
#
# ## How does a program find its sequence?
#
# Notebook 13 gave every sequence as many programs as the longest one needed. Here that would be wasteful. If one chunk needs 96 blocks, and 200 decoding sequences need one each, then
# the [[grid]] would have $96 \times 201$ programs for 296 blocks of work.
#
# So we number the blocks of all the sequences along one axis of the grid, and each program works out which sequence its block belongs to. The exact number of blocks
# depends on `cu_seqlens`, which is on the GPU, and reading it would make the CPU wait. The launcher uses an upper bound instead. Let the step have $S$ sequences, with $N$ new tokens in total. Each sequence has at most one partial block.
# So $\lfloor N \cdot \mathtt{group} / \mathtt{BLOCK\_Q} \rfloor + S$ programs are always enough, and the few extra ones return immediately.
#
# `find_block` finds a program's sequence for you. `load_rows` and `store_rows` load and store a block of rows. Unlike the helpers of the same names in notebook 13, they take the address at which each row starts. `kernel_options` chooses the launcher's defaults, and `small_batch` makes small inputs for your own experiments.


# %% given="helpers"
@triton.jit
def find_block(cu_seqlens_ptr, S, group, BLOCK_Q: tl.constexpr, BLOCK_S: tl.constexpr):
    """This program's sequence, and its block within that sequence. An extra program gets S or more."""
    each = tl.arange(0, BLOCK_S)
    starts = tl.load(cu_seqlens_ptr + each, mask=each < S, other=0)
    stops = tl.load(cu_seqlens_ptr + each + 1, mask=each < S, other=0)
    blocks = tl.cdiv((stops - starts) * group, BLOCK_Q)
    is_earlier = tl.cumsum(blocks, 0) <= tl.program_id(0)
    return tl.sum(is_earlier.to(tl.int32)), tl.program_id(0) - tl.sum(
        tl.where(is_earlier, blocks, 0)
    )


@triton.jit
def load_rows(row_ptrs, exists, d: tl.constexpr, BLOCK_D: tl.constexpr):
    """A block of shape (rows, BLOCK_D), with zeros where `exists` is False. It needs d == BLOCK_D."""
    return tl.load(row_ptrs[:, None] + tl.arange(0, BLOCK_D), mask=exists[:, None], other=0.0)


@triton.jit
def store_rows(row_ptrs, exists, block, d: tl.constexpr, BLOCK_D: tl.constexpr):
    tl.store(row_ptrs[:, None] + tl.arange(0, BLOCK_D), block, mask=exists[:, None])


def kernel_options(q, S, group, given):
    """The configuration and the parts that a launch uses, unless the caller has given others."""
    N, _, d = q.shape
    rows = 32 if q.dtype == torch.float32 else 64
    options = {"BLOCK_Q": 16 if N * group <= 16 * S else rows, "BLOCK_K": rows // 2}
    options |= {"BLOCK_D": triton.next_power_of_2(d), "BLOCK_S": triton.next_power_of_2(S)}
    options |= dict.fromkeys(["LOAD", "STORE", "FIRST_KEY", "IN_WINDOW", "CAP", "FIRST_STATE"])
    options |= {"num_warps": 4, "num_stages": 2} | given
    if d == options["BLOCK_D"]:
        options |= {"LOAD": load_rows, "STORE": store_rows}
    return options


def small_batch(values, n, H=1, d=16):
    """Inputs for small trials: one sequence whose keys and queries are zero, so every score is 0."""
    v_cache = torch.tensor(values, dtype=torch.float32).view(-1, 1, 1, 1).repeat(1, 1, 1, d)
    indices = [list(range(len(values)))], [0, n], [len(values)]
    return torch.zeros(n, H, d), 0 * v_cache, v_cache, *(torch.tensor(x).int() for x in indices)


# %% [markdown]
# ### Exercise: `unified_attention`
#
# You write this kernel only once. Its outline already has a place for each later feature, in a line such as `if softcap is not None`. Triton decides such a condition when it compiles the
# kernel, so a feature that is switched off costs nothing. The code of a feature is a small `@triton.jit` function, which the kernel receives as a `tl.constexpr` argument.
# We call these functions **parts**, and write their names in capitals. For now you need only one of them: `LOAD` is `load_rows`.
#
# There are three TODOs: the rows of a block, one update of the [[online softmax]], and one tile's keys, values and scores. The checks need all three.
# Write the update like `absorb_safely` in notebook 13, because with a window a row may see no key in a tile.
#
# In the kernel, `S` is the number of sequences, and the tile of scores is called `s`. `cache_strides` holds the strides that both caches share, and `table_stride` is the stride between the rows of the block table.
#
# **Contract.** `q` has shape $(N, H, d)$, and both caches have shape (pages, page size, $H/\mathtt{group}$, $d$). They are contiguous, in float16, [[bf16]] or float32. $d$ is 16, 32, 64 or 128,
# the page size is a power of two, and `group` is any positive integer. `block_table`, `cu_seqlens` and `lengths` are int32.
#
# 1. The queries of sequence $s$ are the tokens from `cu_seqlens[s]` up to, but not including, `cu_seqlens[s + 1]`. They are the last $n$ of its $T$ = `lengths[s]` positions, with $0 \le n \le T$.
# 2. Each query sees the keys of its own sequence, up to and including its own position. Its scores are multiplied by `scale`. They may be positive or negative, and as large as several hundred.
# 3. Free slots may hold NaN, and unused entries of the table hold −1. A page's offset is computed in 64 bits.
# 4. One launch reads the caches in place. The query heads of a group share each load of keys, and no fully masked tile is computed.
# 5. Notebook 5's kernel rules and its limit on the error hold. The checks compile your kernel for float16 and the RTX 4080.


# %% answer="unified_attention"
@triton.jit
def block_rows(cu_seqlens_ptr, lengths_ptr, sequence, block, kv_head, group, BLOCK_Q: tl.constexpr):
    """Returns tokens, heads, positions, exists and k_stop.

    The first four have shape (BLOCK_Q,). They give each row's index in q, its query head, its
    position in the sequence, and whether the sequence has that row. k_stop is one number: it is
    one more than the last position among the rows that exist.
    """
    rows = block * BLOCK_Q + tl.arange(0, BLOCK_Q)
    ### BEGIN SOLUTION
    first_token = tl.load(cu_seqlens_ptr + sequence)
    n = tl.load(cu_seqlens_ptr + sequence + 1) - first_token
    context = tl.load(lengths_ptr + sequence) - n
    new, heads = rows // group, kv_head * group + rows % group
    k_stop = context + tl.minimum(tl.max(new) + 1, n)
    return first_token + new, heads, context + new, new < n, k_stop
    ### END SOLUTION


@triton.jit
def accumulate(m, l, acc, s, allowed, v):
    """Add one tile of scores `s`, where `allowed` is True, and its values. Returns m, l and acc."""
    ### BEGIN SOLUTION
    s = tl.where(allowed, s, float("-inf"))
    m_new = tl.maximum(m, tl.max(s, axis=1))
    shift = tl.where(m_new == float("-inf"), 0.0, m_new)  # under a window, a row may see no key yet
    alpha, p = tl.exp(m - shift), tl.exp(s - shift[:, None])
    acc = alpha[:, None] * acc + tl.dot(p.to(v.dtype), v, input_precision="ieee")
    return m_new, alpha * l + tl.sum(p, axis=1), acc
    ### END SOLUTION


@triton.jit
def unified_kernel(
    q_ptr, k_ptr, v_ptr, o_ptr, table_ptr, cu_seqlens_ptr, lengths_ptr, sinks_ptr,
    q_strides, cache_strides, table_stride, S, scale, window, softcap,
    group: tl.constexpr, d: tl.constexpr, PAGE: tl.constexpr,
    BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_S: tl.constexpr,
    LOAD: tl.constexpr, STORE: tl.constexpr, FIRST_KEY: tl.constexpr, IN_WINDOW: tl.constexpr,
    CAP: tl.constexpr, FIRST_STATE: tl.constexpr,
):  # fmt: skip
    sequence, block = find_block(cu_seqlens_ptr, S, group, BLOCK_Q, BLOCK_S)
    if sequence >= S:
        return
    kv_head = tl.program_id(1)
    tokens, heads, positions, exists, k_stop = block_rows(
        cu_seqlens_ptr, lengths_ptr, sequence, block, kv_head, group, BLOCK_Q
    )
    q_offsets = tokens.to(tl.int64) * q_strides[0] + heads * q_strides[1]  # o has q's strides
    q = LOAD(q_ptr + q_offsets, exists, d, BLOCK_D)

    m, l = tl.full([BLOCK_Q], float("-inf"), tl.float32), tl.zeros([BLOCK_Q], tl.float32)
    acc, k_first = tl.zeros([BLOCK_Q, BLOCK_D], tl.float32), 0
    if sinks_ptr is not None:
        m, l = FIRST_STATE(sinks_ptr, tl.where(exists, heads, 0))
    if window is not None:
        k_first = FIRST_KEY(tl.min(tl.where(exists, positions, k_stop)), window)

    for k_start in range(k_first, k_stop, BLOCK_K):
        keys = k_start + tl.arange(0, BLOCK_K)
        # Load these keys and their values v, with LOAD. Then set s to the scaled scores, with no
        # mask applied, and `allowed` to the causal mask. Both have shape (BLOCK_Q, BLOCK_K).
        ### BEGIN SOLUTION
        needed = keys < k_stop
        pages = tl.load(table_ptr + sequence * table_stride + keys // PAGE, mask=needed, other=0)
        offsets = pages.to(tl.int64) * cache_strides[0] + keys % PAGE * cache_strides[1]
        offsets += kv_head * cache_strides[2]
        k, v = LOAD(k_ptr + offsets, needed, d, BLOCK_D), LOAD(v_ptr + offsets, needed, d, BLOCK_D)
        s = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        allowed = keys[None, :] <= positions[:, None]
        ### END SOLUTION
        if softcap is not None:
            s = CAP(s, softcap)
        if window is not None:
            allowed = allowed & IN_WINDOW(positions, keys, window)
        m, l, acc = accumulate(m, l, acc, s, allowed, v)
    STORE(o_ptr + q_offsets, exists, acc / l[:, None], d, BLOCK_D)


def unified_attention(
    q, k_cache, v_cache, block_table, cu_seqlens, lengths,
    scale=None, window=None, softcap=None, sinks=None, **options,
):  # fmt: skip
    """q: (N, H, d). The caches: (pages, page size, H / group, d). Returns o, which is like q."""
    (N, H, d), (_, page, kv_heads, _), S = q.shape, k_cache.shape, len(lengths)
    group, o = H // kv_heads, torch.empty_like(q)
    options = kernel_options(q, S, group, options)
    unified_kernel[N * group // options["BLOCK_Q"] + S, kv_heads](
        q, k_cache, v_cache, o, block_table, cu_seqlens, lengths, sinks,
        q.stride(), k_cache.stride(), block_table.stride(0), S, scale or d**-0.5, window, softcap,
        group, d, page, **options,
    )  # fmt: skip
    return o


# %% example=true
# Five keys, of which the last two are new. Each output is the mean of the values that it sees.
unified_attention(*small_batch([0, 10, 20, 30, 40], n=2, H=3))[..., 0]

# %% test="unified_values" points=2
checks.unified.kernel.values(unified_attention, Step((40,), H=2, d=32, scale=0.3))
### BEGIN HIDDEN TESTS
checks.unified.kernel.values(unified_attention, Step((1,), d=128), Step((97,), d=64), seed=1401)
### END HIDDEN TESTS

# %% test="unified_groups" points=2
checks.unified.kernel.groups(unified_attention, Step((12,), H=9, kv_heads=3))
### BEGIN HIDDEN TESTS
checks.unified.kernel.groups(unified_attention, Step((3,), H=40, kv_heads=1), seed=1402)
### END HIDDEN TESTS

# %% test="unified_context" points=2
checks.unified.kernel.context(unified_attention, Step((50,), new=(7,), H=2))
### BEGIN HIDDEN TESTS
checks.unified.kernel.context(
    unified_attention, Step((34,), new=(33,)), Step((131,), new=(2,)), seed=1403
)
### END HIDDEN TESTS

# %% test="unified_pages" points=2
checks.unified.kernel.pages(unified_attention, Step((30,), H=2, page=8, shuffled=True))
### BEGIN HIDDEN TESTS
checks.unified.kernel.pages(unified_attention, Step((37,), page=1, shuffled=True), seed=1404)
### END HIDDEN TESTS

# %% test="unified_sequences" points=2
checks.unified.kernel.sequences(
    unified_attention, Step((21, 10, 3), new=(1, 4, 3), H=6, kv_heads=2, page=4, shuffled=True)
)
### BEGIN HIDDEN TESTS
checks.unified.kernel.sequences(
    unified_attention,
    Step((33, 7, 2, 60, 1), new=(1, 0, 2, 35, 1), H=2, kv_heads=1, shuffled=True),
    seed=1405,
)
### END HIDDEN TESTS

# %% test="unified_method" points=2
checks.unified.kernel.method(unified_attention, Step((192,), new=(160,)))
### BEGIN HIDDEN TESTS
checks.unified.kernel.method(unified_attention, Step((128,)))
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. In `block_rows`, load three numbers first: where the sequence starts in `q`, where the next one starts, and its length. What are $n$ and the context length?
# 2. In the example under "Which rows does a program get?", rows 0 to 8 belong to new tokens 0, 0, 0, 1, 1, 1, 2, 2, 2, and to heads 0, 1, 2, 0, 1, 2, 0, 1, 2 of the group. Which two operators give these lists?
#    Then add the right start to each: one for `tokens`, one for `positions` and one for `heads`.
# 3. `k_stop` is one more than the largest position among the rows that exist. `tl.max` of a block gives one number.
# 4. `accumulate` is your softmax update from notebook 13, except that it is given the scores. Start from the version that you wrote for the sliding window.
# 5. The loop finds its keys as your `split_kernel` did. `LOAD` needs one address for each key, which is that of `k_cache[page, slot, kv_head, 0]`. One mask serves the table and both caches.

# %% [markdown]
# One kernel now does both jobs, but the two jobs are still very different. A program loads a key once, and uses it for all of its rows. So more rows give more arithmetic for each byte.
#
# **Predict:** a sequence has 512 keys and `group` is 4. Where on the [[roofline]] is a step with 1 new token, with 4, and with 64?

# %%
intensities = {}
for name, n in {"decoding, n = 1": 1, "n = 4": 4, "a prefill chunk, n = 64": 64}.items():
    case = Step((512,), new=(n,), H=4, kv_heads=1, d=64, dtype=torch.float16)
    needed = 4 * case.H * case.d * int(workbench.reference.allowed(n, 512).sum())  # FLOP
    intensities[name] = (
        needed / workbench.tracer.trace(unified_attention, *case.arguments()).n_bytes
    )
plots.costs.roofline(
    gpus.gpu("H100"),
    intensities,
    finding="The intensity is close to the number of rows that share each load of a key",
    basis="Measured intensities (traced with no L2 cache: T=512, group=4, d=64, float16), under a roof modelled from the vendor's peak rates.",
)

# %% [markdown]
# Decoding has 4 rows for each key, so it is strongly [[memory-bound]]. Four new tokens read almost the same bytes as one. [[speculative decoding|Speculative decoding]] makes use of this: a cheap model guesses
# a few tokens, and the real model checks them all in one step. Your kernel already supports that step, since it is only a sequence with a small $n$.
#
# The chunk has 256 rows, but a program holds only 64 of them, so four programs load each key. The trace counts all four loads. On a GPU, the [[L2 cache]] can serve the repeated ones.
#
# ## What if the head dimension is not a power of two?
#
# Phi-3-mini has a hidden size of 3072 and 32 heads, so its [[head dimension]] is 96. But `tl.arange` accepts only a power of two.
#
# Padding the cache to 128 columns would make it a third larger. So we pad only the blocks inside the kernel: they get `BLOCK_D` = 128 columns, and the tensors keep $d$ = 96.
#
# **Predict:** here $d$ is 3 and `BLOCK_D` is 4. In memory, the query (1, 2, 3) is followed by a 7, and the key (1, 0, 1) by a 5. What is their dot product if the loads have no mask for the columns?

# %%
q_memory, k_memory = torch.tensor([1.0, 2, 3, 7]), torch.tensor([1.0, 0, 1, 5])
zeros_after_d = torch.tensor([1.0, 1, 1, 0])
print("three columns:        ", float(q_memory[:3] @ k_memory[:3]))
print("four, with no mask:   ", float(q_memory @ k_memory))
print("four, padded by zeros:", float((q_memory * zeros_after_d) @ (k_memory * zeros_after_d)))

# %% [markdown]
# The dot product is 39 instead of 4, because the fourth column belongs to the next head. Zeros add nothing to a dot product, so they give the right score. The scale must still be $1/\sqrt{96}$, and
# the launcher takes care of that.
#
# The output has the extra columns too. If a program stored them, it would overwrite the start of the next head. That is a [[race]], so on a GPU the result could change from run to run.
#
# ### Exercise: `padded_attention`
#
# **Contract.** The contract of `unified_attention` holds, but $d$ is any integer from 16 to 128. The parts `load_padded` and `store_padded` take the same arguments as `load_rows` and `store_rows`. They access no element
# in the columns from $d$ on, and `load_padded` gives zeros there. No tensor is copied or padded in memory.


# %% answer="padded_attention"
@triton.jit
def load_padded(row_ptrs, exists, d: tl.constexpr, BLOCK_D: tl.constexpr):
    """row_ptrs and exists have shape (rows,). Returns a block of shape (rows, BLOCK_D)."""
    ### BEGIN SOLUTION
    columns = tl.arange(0, BLOCK_D)[None, :]
    return tl.load(row_ptrs[:, None] + columns, mask=exists[:, None] & (columns < d), other=0.0)
    ### END SOLUTION


@triton.jit
def store_padded(row_ptrs, exists, block, d: tl.constexpr, BLOCK_D: tl.constexpr):
    """`block` has shape (rows, BLOCK_D)."""
    ### BEGIN SOLUTION
    columns = tl.arange(0, BLOCK_D)[None, :]
    tl.store(row_ptrs[:, None] + columns, block, mask=exists[:, None] & (columns < d))
    ### END SOLUTION


def padded_attention(*batch, **options):
    return unified_attention(*batch, LOAD=load_padded, STORE=store_padded, **options)


# %% example=true
# The last of five tokens, with a head dimension of 20. Every column is the mean of the values.
padded_attention(*small_batch([0, 10, 20, 30, 40], n=1, d=20))

# %% test="padded_columns" points=1
checks.unified.padding.columns(padded_attention, Step((64,), d=96))
### BEGIN HIDDEN TESTS
checks.unified.padding.columns(padded_attention, Step((64,), d=127), Step((64,), d=80), seed=1406)
### END HIDDEN TESTS

# %% test="padded_rows" points=1
checks.unified.padding.rows(padded_attention, Step((21, 10), new=(1, 4), H=2, d=96, shuffled=True))
### BEGIN HIDDEN TESTS
checks.unified.padding.rows(
    padded_attention, Step((9, 35), new=(9, 2), H=4, kv_heads=2, d=40, page=4), seed=1407
)
### END HIDDEN TESTS

# %% test="padded_method" points=1
checks.unified.padding.method(padded_attention, Step((64,), H=2, d=24))
### BEGIN HIDDEN TESTS
checks.unified.padding.method(padded_attention, Step((64,), H=2, d=33))
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Start from `load_rows` and `store_rows`. Which of the addresses that they compute are now outside the row?
# 2. The mask of the rows has shape (rows, 1), and the mask of the columns has shape (1, `BLOCK_D`). Join them with `&`, and put each comparison in parentheses.

# %% [markdown]
# **Predict:** compared with $d$ = 128, what share of the bytes does $d$ = 96 move? What share of the FLOP does it do?

# %%
for d in (64, 96, 128):
    batch = Step((256,), new=(16,), d=d, dtype=torch.float16).arguments()
    trace = workbench.tracer.trace(padded_attention, *batch)
    print(f"d = {d:3}: {trace.n_bytes:7,} bytes, {trace.flops:9,} FLOP in tl.dot")

# %% [markdown]
# It moves three quarters of the bytes, but it does all of the FLOP, because the [[tensor core|tensor cores]] multiply the zeros too. That matters little in decoding, which is memory-bound. In prefill, a quarter of the matmul work is wasted.
#
# ## Which keys can the server forget?
#
# Mistral 7B v0.1 has a [[sliding window]] of 4096 tokens. Gemma 2 has a window of 4096 tokens in every second layer, and gpt-oss has a window of 128 tokens in every second layer. As in notebook 13, the query at position $p$ sees the keys $p - w < j \le p$, where $w$ is the window.
#
# In a server the window saves memory as well as work. No later query will see a key that has left the window. So when all the keys of a page have left it, the server gives that page
# to another request. The positions do not change, and the block table keeps an entry for the page, but that entry no longer points at this sequence's keys.
#
# **Predict:** a sequence has $T = 14$ and $n = 2$. The window is 5, and a page has 4 slots. Which pages can be freed before this step?

# %%
plots.serving.masks(
    {"positions 12 and 13, window = 5": workbench.reference.allowed(2, 14, window=5)},
    finding="No new token sees keys 0 to 7, so their two pages can be freed",
)
table = Step((14,), new=(2,), window=5, page=4, freed=True).arguments()[3]
print("block_table:", table.tolist())

# %% [markdown]
# The first two pages can be freed. So the start of the loop now decides whether the kernel is correct, and not only how fast it is. Masking the scores of a freed page is not enough. Its weights would be 0, but
# its values may now hold anything, and $0 \times \mathrm{NaN}$ is NaN.
#
# The feature has two parts. `first_key` tells the loop where to start, for the block as a whole. `in_window` then masks each row, because the window of a later token starts at a later key.
#
# ### Exercise: `sliding_attention`
#
# **Contract.** The contract of `unified_attention` holds. The query at position $p$ sees the keys $p - \mathtt{window} < j \le p$, where `window` is at least 1 and may exceed $T$. If no query of the sequence sees any key
# of a page, the page's entry in the table may be −1. A row may see no key in a whole tile, and your `accumulate` must handle that case.


# %% answer="sliding_attention"
@triton.jit
def first_key(first_position, window):
    """The position of the earliest key that the query at `first_position` sees. It is one number."""
    ### BEGIN SOLUTION
    return tl.maximum(first_position - window + 1, 0)
    ### END SOLUTION


@triton.jit
def in_window(positions, keys, window):
    """A mask of shape (rows, keys), False where a key is too old. The kernel hides future keys."""
    ### BEGIN SOLUTION
    return positions[:, None] - keys[None, :] < window
    ### END SOLUTION


def sliding_attention(*batch, **options):
    return unified_attention(*batch, FIRST_KEY=first_key, IN_WINDOW=in_window, **options)


# %% example=true
# Each of five tokens gets the mean of its own value and the one before it.
sliding_attention(*small_batch([0, 10, 20, 30, 40], n=5), window=2)[:, 0, 0]

# %% test="sliding_edge" points=1
checks.unified.sliding.edge(sliding_attention, Step((14,), new=(2,), H=2, kv_heads=1, window=5))
### BEGIN HIDDEN TESTS
checks.unified.sliding.edge(sliding_attention, Step((40, 20), new=(1, 3), window=17), seed=1408)
### END HIDDEN TESTS

# %% test="sliding_far" points=1
checks.unified.sliding.far(sliding_attention, Step((90,), window=8))
### BEGIN HIDDEN TESTS
checks.unified.sliding.far(
    sliding_attention, Step((100, 9), new=(30, 9), H=3, kv_heads=1, window=41), seed=1409
)
### END HIDDEN TESTS

# %% test="sliding_method" points=1
checks.unified.sliding.method(sliding_attention, Step((200,), new=(3,), window=38))
### BEGIN HIDDEN TESTS
checks.unified.sliding.method(sliding_attention, Step((50, 90), new=(1, 2), window=9, page=2))
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. In the picture, the query at position 12 has a window of 5. Which is its first key? What would your formula give for the query at position 2?
# 2. `positions` and `keys` are both vectors. Make one a column and the other a row, so that their difference says how far back each key is from each query.
# 3. If you get NaN over several tiles, read "What if a row is fully masked in a tile?" in notebook 13 again. Change `accumulate` and run its cell. Then run the cell of this exercise again.

# %% [markdown]
# **Predict:** a decoding step has a window of 128, as in gpt-oss. How do the bytes that it moves change as $T$ grows from 128 to 2048?

# %%
for T in (128, 512, 2048):
    batch = Step((T,), new=(1,), H=8, kv_heads=1, d=64, dtype=torch.float16).arguments()
    full, windowed = (
        workbench.tracer.trace(sliding_attention, *batch, window=window, BLOCK_K=128).n_bytes
        for window in (None, 128)
    )
    print(f"T = {T:4}: {full:7,} bytes with no window, {windowed:6,} with the window")

# %% [markdown]
# They do not change. In a layer with a window, the cost of a decoding step stops growing once the sequence is longer than the window.
#
# ## What keeps the scores small?
#
# Scores can grow very large during training, and then one key takes all the weight. Gemma 2 limits them by [[soft-capping]], with a cap of $c = 50$:
#
# $$s' = c \tanh(s / c), \qquad \text{where } s = \mathtt{scale} \cdot q \cdot k .$$
#
# The model was trained with this formula, so a kernel has to apply it as well. The cap acts on each score separately, so the online softmax stays as it is.
#
# **Predict:** with $c = 50$, what do the scores 5, 50 and 500 become? What does a masked score of $-\infty$ become?

# %%
for s in (5, 50, 500, float("-inf")):
    print(f"{s:5} → {50 * torch.tanh(torch.tensor(s / 50)):6.2f}")
s = torch.linspace(-150, 150, 301)
plots.engine.capping(s, {"clipped": s.clamp(-50, 50), "soft-capped": 50 * torch.tanh(s / 50)}, 50)

# %% [markdown]
# A masked score becomes −50, which is an ordinary score, so a future key would get some weight. That is why your kernel scales first, then caps, and masks last.
#
# `triton.language` has no `tanh`, but you can build it from `tl.exp`. The usual definition is
#
# $$\tanh x = \frac{e^{x} - e^{-x}}{e^{x} + e^{-x}} .$$
#
# **Predict:** what does this formula give in float32, for $x = 10$ and for $x = 100$?

# %%
x = torch.tensor([10.0, 100.0])
print("exp(x):     ", x.exp().tolist())
print("the formula:", ((x.exp() - (-x).exp()) / (x.exp() + (-x).exp())).tolist())

# %% [markdown]
# For $x = 100$ it computes $\infty / \infty$, which is NaN. You met this overflow in the softmax of notebook 2, and a similar change to the fraction avoids it here.
#
# ### Exercise: `softcap_attention`
#
# **Contract.** The contract of `unified_attention` holds. Each scaled score $s$ becomes $\mathtt{softcap} \cdot \tanh(s / \mathtt{softcap})$ before the mask is applied. `softcap` is a float from 1 to 50, and a score may be
# hundreds of times larger than `softcap`. You may use any formula, or the `tanh` of `triton.language.extra.libdevice`.


# %% answer="softcap_attention"
@triton.jit
def soft_cap(s, softcap):
    """`s` is a tile of scaled scores, in float32. Returns the capped scores."""
    ### BEGIN SOLUTION
    decay = tl.exp(-2 * tl.abs(s) / softcap)  # at most 1, so it cannot overflow
    return tl.where(s < 0, -softcap, softcap) * (1 - decay) / (1 + decay)
    ### END SOLUTION


def softcap_attention(*batch, **options):
    return unified_attention(*batch, CAP=soft_cap, **options)


# %% example=true
# The scores are 0 and 400, and the values 0 and 1. With a cap of 1, the weights are as 1 to e.
q, k_cache, v_cache, *rest = small_batch([0, 1], n=1)
softcap_attention(q + 100, k_cache + v_cache, v_cache, *rest, softcap=1.0)[0, 0, 0]

# %% test="softcap_formula" points=1
checks.unified.softcap.formula(softcap_attention, Step((40,), H=2, softcap=1.5))
### BEGIN HIDDEN TESTS
checks.unified.softcap.formula(
    softcap_attention,
    Step((20, 45), new=(20, 1), H=2, kv_heads=1, softcap=30.0, scale=1.5),
    Step((33,), d=64, softcap=1.0),
    seed=1410,
)
### END HIDDEN TESTS

# %% test="softcap_large" points=1
checks.unified.softcap.large(softcap_attention, Step((20,), softcap=1.0, scores="apart"))
### BEGIN HIDDEN TESTS
checks.unified.softcap.large(
    softcap_attention, Step((40,), softcap=3.0, scores="rising"), seed=1411
)
### END HIDDEN TESTS

# %% test="softcap_method" points=1
checks.unified.softcap.method(softcap_attention, Step((12,), softcap=2.0))
### BEGIN HIDDEN TESTS
checks.unified.softcap.method(softcap_attention, Step((20, 3), H=2, softcap=5.0))
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. For a positive $x$, which term of the fraction is the largest? Divide the numerator and the denominator by it.
# 2. The new formula is safe for $x \ge 0$. For a negative $x$, use $\tanh(-x) = -\tanh x$, with `tl.abs` and `tl.where`.

# %% [markdown]
# ## Can a head attend to nothing?
#
# The weights of a softmax sum to 1, even if no key is useful to this query. Many models learn to put the unwanted weight on the first token, which is then called an [[attention sink]]. But a
# sliding window soon loses the first token.
#
# gpt-oss gives each query head $h$ a learned number $\sigma_h$ instead. It takes part in the softmax as one more score, but it has no value vector, so the weight that it receives is dropped:
#
# $$o = \frac{\sum_j e^{\,s_j}\, v_j}{e^{\,\sigma_h} + \sum_j e^{\,s_j}} .$$
#
# The sink is not scaled, capped or masked. Every query of the head sees it.
#
# **Predict:** a query gives two keys the score 0, and their values are 10 and 20. What is the output with a sink of $-\infty$, of 0, and of $\ln 8$?

# %%
for sink in (float("-inf"), 0.0, torch.tensor(8.0).log().item()):
    weights = torch.tensor([0.0, 0.0, sink]).softmax(0)
    output = weights[:2] @ torch.tensor([10.0, 20.0])
    print(
        f"sink = {sink:5.2f}: it takes {weights[2]:4.0%} of the weight, and the output is {output:.0f}"
    )

# %% [markdown]
# The outputs are 15, 10 and 3. A large sink lets the head return almost zero.
#
# A kernel does not need an extra column for the sink. The online softmax accepts scores in any order, so let the sink come first. The loop then starts from the state $(m, l, \mathrm{acc})$ of a row that has already seen
# one score, and the loop itself does not change.
#
# ### Exercise: `sink_attention`
#
# **Contract.** The contract of `unified_attention` holds. `sinks` is a float32 tensor of shape $(H,)$, and the output follows the formula above. A sink is finite. It may be positive or negative, and as large as several hundred.


# %% answer="sink_attention"
@triton.jit
def first_state(sinks_ptr, heads):
    """`heads` holds each row's query head. Returns m and l, in float32 and with the shape of `heads`."""
    ### BEGIN SOLUTION
    return tl.load(sinks_ptr + heads), tl.full(heads.shape, 1.0, tl.float32)
    ### END SOLUTION


def sink_attention(*batch, **options):
    return unified_attention(*batch, FIRST_STATE=first_state, **options)


# %% example=true
# The case by hand, with a head for each of three sinks.
sinks = torch.tensor([1e-9, 1, 8]).log()
sink_attention(*small_batch([10, 20], n=1, H=3), sinks=sinks)[0, :, 0]

# %% test="sink_weight" points=1
checks.unified.sinks.weight(sink_attention, Step((40,), new=(3,), sinks=(3.0,)))
### BEGIN HIDDEN TESTS
checks.unified.sinks.weight(
    sink_attention, Step((1,), sinks=(0.7,)), Step((9, 50), new=(9, 1), sinks=(4.0,)), seed=1412
)
### END HIDDEN TESTS

# %% test="sink_heads" points=1
checks.unified.sinks.heads(sink_attention, Step((20,), H=3, kv_heads=1, sinks=(0.5, 2.0, -2.0)))
### BEGIN HIDDEN TESTS
checks.unified.sinks.heads(
    sink_attention,
    Step((7, 12), new=(1, 12), H=6, kv_heads=2, sinks=(1.0, -1.0, 2.5, 0.2, 3.0, -2.0)),
    seed=1413,
)
### END HIDDEN TESTS

# %% test="sink_far" points=1
checks.unified.sinks.far(sink_attention, Step((20,), sinks=(200.0,)))
### BEGIN HIDDEN TESTS
checks.unified.sinks.far(sink_attention, Step((40,), sinks=(-250.0,), scores="rising"), seed=1414)
### END HIDDEN TESTS

# %% test="sink_method" points=1
checks.unified.sinks.method(sink_attention, Step((12,), sinks=(1.5,)))
### BEGIN HIDDEN TESTS
checks.unified.sinks.method(sink_attention, Step((20, 3), H=2, sinks=(1.0, 1.0)))
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Recall what the state means: $m$ is the largest score so far, and $l$ is the sum of $e^{s - m}$ over the scores so far. What are they after exactly one score?
# 2. `heads` is a block of indices, so one `tl.load` gives every row its own sink. `tl.full(heads.shape, value, tl.float32)` makes a block of that shape.

# %% [markdown]
# ## Serving a real model
#
# Your kernel is complete. `models.engine` is a small server that is built around it. At each step, the engine forms a batch, gives out pages, and runs the model once. In every layer it writes the new
# keys and values into the cache, and then calls your kernel. The model has already applied [[RoPE]] to the queries and keys, so the kernel needs positions only for its masks.
#
# The next cell serves three requests from [SmolLM2-135M](https://huggingface.co/HuggingFaceTB/SmolLM2-135M), which has 30 layers. For comparison, the stock model answers each prompt alone, with its own attention and no cache.
#
# The first run downloads about 270 MB, and the interpreter needs up to a minute. Without a network or the `transformers` package, the cell says so, and serves a small model with random weights instead.
#
# **Predict:** the budget is 10 tokens, and the prompts have 5, 12 and 4 tokens. The third request arrives at step 2. In which step does each request get its first token?

# %%
Prompt = models.open_models.Prompt
prompts = [
    Prompt("The capital of France is", new_tokens=4),
    Prompt("Monday, Tuesday, Wednesday, Thursday, Friday, Saturday and", new_tokens=2),
    Prompt("Once upon a time", new_tokens=3, arrives=2),
]
with workbench.card() as device:
    report = models.open_models.compare(unified_attention, prompts, budget=10, device=device)
print(report)
plots.engine.steps(report.steps, budget=10)

# %% [markdown]
# Request A gets its first token in step 0. The prompt of B is cut into two chunks, so B gets its first token in step 1, and C in step 2. When B finishes, its pages go back to the pool of free pages, with its keys still in them.
#
# Compare the model's output logits, from which it chooses the next token, and not only its text. A slightly wrong kernel often chooses the same tokens for a while. In float32, a right kernel differs from the stock model only by rounding.
#
# SmolLM2 needs none of your four features. The models that do need them have billions of parameters, which is too many for the interpreter. So the next cell builds a small version of each from its code in `transformers`, with two layers
# and random weights. The window is shortened to 5 and the cap is lowered to 2, so that they take effect on a short prompt.
#
# **Predict:** the cell runs a second time with a kernel that ignores the cap and the sinks. Will that raise an error?


# %%
def with_every_part(*batch, **options):
    parts = {"LOAD": load_padded, "STORE": store_padded, "CAP": soft_cap}
    parts |= {"FIRST_KEY": first_key, "IN_WINDOW": in_window, "FIRST_STATE": first_state}
    return unified_attention(*batch, **parts, **options)


def careless(*batch, softcap=None, sinks=None, **options):
    return with_every_part(*batch, **options)


with workbench.card() as device:
    print("Your kernel:", models.open_models.compare_families(with_every_part, device), sep="\n")
    print("\nNo cap, no sinks:", models.open_models.compare_families(careless, device), sep="\n")

# %% [markdown]
# It raises no error. Gemma 2 and gpt-oss simply compute something else. A kernel that lacks an option should therefore refuse it, and never ignore it.
#
# With a GPU, the next cell times one step with the head counts and head dimension of Mistral 7B. The step has a chunk of 512 tokens, and 31 decoding sequences. The baseline gathers each sequence's pages, and calls [[SDPA]] once for each sequence.


# %%
from torch.nn.attention.bias import causal_lower_right


def one_by_one(q, k_cache, v_cache, block_table, cu_seqlens, lengths):
    outputs, queries = [], q.split(cu_seqlens.diff().tolist())
    for own, pages, T in zip(queries, block_table, lengths.tolist(), strict=True):
        k, v = (x[pages].flatten(0, 1)[:T].repeat_interleave(4, 1) for x in (k_cache, v_cache))
        heads = (x.transpose(0, 1)[None] for x in (own, k, v))
        o = workbench.timing.sdpa(*heads, attn_mask=causal_lower_right(len(own), T))
        outputs.append(o[0].transpose(0, 1))
    return torch.cat(outputs)


def inputs(S=32, T=2048, chunk=512):
    cu_seqlens = torch.tensor([0, *range(chunk, chunk + S)]).int()
    q = torch.randn(chunk + S - 1, 32, 128, dtype=torch.float16)
    caches = torch.randn(2, S * T // 16, 16, 8, 128, dtype=torch.float16)
    table = torch.randperm(S * T // 16).view(S, -1).int()
    return q, *caches, table, cu_seqlens, torch.full([S], T).int()


implementations = {"gathering, then SDPA": one_by_one, "yours": unified_attention}
print(workbench.timing.on_gpu(implementations, inputs))

# %% [markdown]
# ## Reading vLLM's kernel
#
# Open [`triton_unified_attention.py` in vLLM 0.15.0](https://github.com/vllm-project/vllm/blob/v0.15.0/vllm/v1/attention/ops/triton_unified_attention.py). It has about 1,100 lines, and you have now written most of the ideas in it.
# Read it in the order of the questions below, and try to answer each one before you open its answer.
#
# ### Its names for what you know
#
# This table continues "The same names in other code" from notebook 5. Take care with the word **block**. In vLLM it usually means a page of the cache, and its `BLOCK_Q` is not the same as ours.
#
# | In vLLM | In this notebook |
# |---|---|
# | block, `BLOCK_SIZE`, `physical_block_idx` | page, `PAGE`, a page's number from the block table |
# | `BLOCK_M` | `BLOCK_Q`: the rows of a program |
# | `BLOCK_Q` | the number of *tokens* in those rows |
# | Q block | the tokens of one program |
# | `q_block_global_idx`, `q_block_local_idx` | a block's number in the whole batch, and within its own sequence |
# | `query_offset_0`, `query_offset_1` | `tokens` and `heads`: each row's token in `q`, and its query head |
# | `query_mask_0`, `query_mask_1` | `exists`, and a second mask that keeps the head in range |
# | `dim_mask`, `tile_mask`, `seq_mask` | the mask of the padded columns, `keys < k_stop`, and `allowed` |
# | `TILE_SIZE`, `seq_offset` | `BLOCK_K`, `keys`. `TILE_SIZE_PREFILL` and `TILE_SIZE_DECODE` are its values in the 2D and 3D kernels below |
# | `offs_m`, `offs_t`, `offs_d` | `tl.arange` over a block's rows, over a tile's keys, and over the columns |
# | `cur_batch_in_all_start_index` | the index in `q` of the sequence's first token |
# | tile pruning | skipping fully masked tiles |
# | OOB | out of bounds |
# | `HEAD_SIZE`, `HEAD_SIZE_PADDED` | `d`, `BLOCK_D` |
# | `num_queries_per_kv` | `group` |
# | `cu_seqlens_q`, `query_start_len` | `cu_seqlens` |
# | `seqused_k`, `seq_lens` | `lengths`: how many keys of each sequence are in use |
# | `cur_batch_query_len`, `context_len` | $n$, and $T - n$. In vLLM's names, `cur_batch` means the current sequence |
# | `max_seqlen_q`, `max_seqlen_k` | the largest $n$ and the largest $T$ of the step |
# | `query_pos`, `query_abs_pos` | a row's index among the new tokens, and its position |
# | `max_seq_prefix_len` | `k_stop` |
# | `softmax_scale` | `scale` |
# | `window_size` | a pair: how many keys a query sees to its left, and how many to its right. The first number is `window` − 1, or −1 for no window. This file ignores the second |
# | `M`, `L`, `S`, `P` | `m`, `l`, the scores and their weights. This `L` is not the logsumexp |
# | segment, `segm_max`, `segm_expsum` | a split of notebook 13, with its `m` and its `l`. It stores `acc` without dividing by `l`. `num_par_softmax_segments` is the number of splits |
# | `USE_SOFTCAP`, `USE_SINKS` and the like | the `is not None` tests. Each combination is compiled separately |
#
# ### What it has that yours does not
#
# | In vLLM | What it is |
# |---|---|
# | `alibi_slopes` | [[ALiBi]], which some models use in place of RoPE. Each head has a fixed number, called its slope. Each score is lowered by the slope times the distance between the query and the key. The code leaves out the query's position, because softmax ignores a shift of a whole row. `USE_ALIBI_SQRT` takes the square root of the distance |
# | `qq_bias` | A "query-query" bias, which is added to the scores between two *new* tokens. Speculative decoding can guess a tree of continuations, and a bias of $-\infty$ hides the other branches from each guess |
# | `k_descale`, `v_descale`, `k_scale`, `v_scale` | The cache may be stored in [[FP8]], as in notebook 11. A descale is the factor that turns the stored numbers back into real ones. With FP8, `tl.dot` needs a shared side of at least 32, so the tiles are larger |
# | `output_scale`, `USE_FP8` | The [[epilogue]] can quantise the output to FP8, ready for the next matmul. In the kernels, `out_scale` and `out_scale_inv` are both 1 / `output_scale` |
# | `mm_prefix_range`, PrefixLM | "mm" means multimodal. The tokens of one image see each other in both directions, so these ranges are exceptions to the causal mask |
# | 2D and 3D kernels | The names count the axes of the grid. The 2D kernel is like yours. The 3D kernel adds an axis of segments, which is [[split-KV]] |
#
# Some of its Triton is spelt differently from ours. It loads `K` already transposed, so it needs no `tl.trans`. It annotates strides with `: tl.int64`, where we call `.to(tl.int64)`.
# `tl.where(c, 1, 0).to(tl.int1)` is just the mask `c`. For `qq_bias` it joins two masks with `and`, where our kernel rules require `&`. `tl.clamp` limits values to a range, and `x.dtype.is_fp8()` is a test at compile time. The kernel loads the block table with no mask, so the table must be long enough
# for the whole of the last tile.
#
# The questions below refer to two more features of the server. With [[prefix caching]], requests that begin with the same tokens share the pages of those tokens. A [[CUDA graph]] records the launches of a step once and then replays them, which
# saves the CPU's time. Its grids and addresses are fixed, so a batch is padded to one of the recorded sizes.
#
# ### Questions
#
# **1.** Start with the launcher, [`unified_attention`](https://github.com/vllm-project/vllm/blob/v0.15.0/vllm/v1/attention/ops/triton_unified_attention.py#L882). What are `BLOCK_M` and `BLOCK_Q` for SmolLM2? Does a program use all of its rows?
#
# <details><summary>Answer</summary>
#
# `BLOCK_M` is 16 and `BLOCK_Q` is 5, so 15 rows hold the program's own five tokens. The blocks of vLLM always start at a token, while yours may start in the middle of a group. The sixteenth row is the first head of the next
# token, which the next program computes too. Our kernel rules would call that a race, but both programs store the same result, apart from rounding.
#
# </details>
#
# **2.** Why is `total_num_q_blocks` an upper bound, and not the exact number?
#
# <details><summary>Answer</summary>
#
# The reason is the same as in your launcher. The exact number depends on the contents of a tensor on the GPU, and the bound needs only shapes. A grid that depends only on shapes also stays valid when a CUDA graph replays it with other lengths.
#
# </details>
#
# **3.** Read [`find_seq_idx`](https://github.com/vllm-project/vllm/blob/v0.15.0/vllm/v1/attention/ops/triton_unified_attention.py#L34). How does it differ from `find_block`? With `cu_seqlens_q` = [0, 1, 5, 8] and its `BLOCK_Q` = 5, which program is the first of each sequence?
#
# <details><summary>Answer</summary>
#
# It is a binary search, so it loads about $\log_2 S$ entries, where `find_block` loads all of them. It needs no cumulative sum, because it *defines* a sequence's first program as its first token divided by `BLOCK_Q`, rounded down, plus the
# sequence's number. That gives programs 0, 1 and 3. Program 2 belongs to the second sequence but has no tokens, so it returns immediately.
#
# </details>
#
# **4.** In [`kernel_unified_attention_2d`](https://github.com/vllm-project/vllm/blob/v0.15.0/vllm/v1/attention/ops/triton_unified_attention.py#L57), `L` starts at 1 even when there are no sinks. Why is the result still right?
#
# <details><summary>Answer</summary>
#
# Without sinks, `M` starts at $-\infty$. The first iteration multiplies `L` by $e^{-\infty} = 0$, so its starting value does not matter. With sinks, that 1 is the weight of the sink.
#
# </details>
#
# **5.** With a window, the kernel [sets some rows of `V` to zero](https://github.com/vllm-project/vllm/blob/v0.15.0/vllm/v1/attention/ops/triton_unified_attention.py#L378), although their weights are already 0. Why does it need that, when your kernel does not?
#
# <details><summary>Answer</summary>
#
# Its loop starts at a multiple of `TILE_SIZE`, so its first tile can include keys from before the window. Their page may have been freed, and the table then points at a placeholder page whose contents mean nothing. A weight of 0 does not cancel a NaN there. Your
# loop starts exactly at the first key that is needed.
#
# </details>
#
# **6.** Compare [`apply_softcap`](https://github.com/vllm-project/vllm/blob/v0.15.0/vllm/v1/attention/ops/triton_unified_attention.py#L26) with your `soft_cap`. With Gemma 2's cap, how large must a score be before the two functions differ?
#
# <details><summary>Answer</summary>
#
# It uses the usual definition of tanh, and multiplies by $c$ before it divides. With $c = 50$, that product overflows once $|s| / c$ passes about 85, which takes a score of about 4,200. The code relies on real models never reaching such a score. When you read a kernel, look for the
# assumptions that it makes about its inputs.
#
# </details>
#
# **7.** When does the launcher choose the [3D kernel](https://github.com/vllm-project/vllm/blob/v0.15.0/vllm/v1/attention/ops/triton_unified_attention.py#L405), and why? Why does only segment 0 load the sink?
#
# <details><summary>Answer</summary>
#
# It chooses the 3D kernel when every sequence is decoding and there are at most `seq_threshold_3D` of them. Such a step has too few programs to fill the GPU, so the keys are split, as in your `paged_decode`. `reduce_segments` then merges the segments, as your `combine_kernel` did.
# If every segment started from the sink, the merged denominator would count the sink once for each segment. The caller allocates the segments' buffers in advance, so their addresses stay the same from step to step.
#
# </details>
#
# **8.** Which lines of the kernel implement prefix caching?
#
# <details><summary>Answer</summary>
#
# None do. Two rows of the block table list the same pages, and a request whose prefix is cached starts with a context length above 0. The kernel only reads the cache, so sharing is safe. Your kernel supports prefix caching too.
#
# </details>
#
# **9.** [Line 358](https://github.com/vllm-project/vllm/blob/v0.15.0/vllm/v1/attention/ops/triton_unified_attention.py#L358) replaces a maximum of $-\infty$ by 0, and the kernel then keeps that 0 in `M`. Our checks reject that. For which scores does it go wrong?
#
# <details><summary>Answer</summary>
#
# It goes wrong if a row is fully masked in its first tile, and all its real scores are below about −100. They are then measured against a maximum of 0, so every weight rounds to 0. This is question 2 of notebook 13's quiz.
# Such scores are rare, so the mistake can stay in a widely used kernel.
#
# </details>
#
# The file keeps changing. Later versions fix the problems of questions 6 and 9, and they also use split-KV for a few new tokens. In [vLLM 0.36.0](https://github.com/vllm-project/vllm/blob/v0.36.0/vllm/v1/attention/ops/triton_unified_attention.py), the 2D and 3D kernels are one kernel with an `IS_3D` flag, and small functions like your parts are in
# `triton_attention_helpers.py`. You will also meet these names there:
#
# | In vLLM 0.36.0 | What it is |
# |---|---|
# | split-K | Another name for split-KV |
# | `USE_TD` | Loads and stores through a [[tensor descriptor]], which this file uses on Intel's GPUs. Notebook 12 made its descriptors in the launcher, and `tl.make_tensor_descriptor` makes one inside the kernel |
# | `K_ALIGN`, `stride // K_ALIGN * K_ALIGN` | This leaves the stride unchanged, but proves to the compiler that it is a multiple of `K_ALIGN`. The compiler loads several elements with one instruction only if it knows that they are aligned |
# | `p_scale` | The weights are multiplied by up to 256 before they are cast to FP8, so that fewer of the small ones round to 0. The product is divided by the same number |
# | `WINDOW_SEGMENTS` | Split-KV over the keys of the window alone, so that no segment is left with nothing to do |
# | `KV_QUANT_MODE`, per-token-head scales | The format of the cache. It has one scale for the whole tensor, or one for each head of each token |
# | `CHUNK_SIZE`, `CHUNK_LOOKBACK` | A mask under which a token sees its own fixed chunk of the sequence, and some chunks before it. It has nothing to do with chunked prefill |
# | SW, SWA, R-SWA | Sliding window, and sliding-window attention. Under R-SWA the prompt stays visible, and only the generated tokens have a window |
# | `USE_PER_SEQ_CAUSAL` | Some sequences of a batch are causal, and others are not |
# | `maxnreg` | A limit on the registers of a thread, so that more thread blocks fit on an SM, as in step 3 of notebook 12 |
# | `tl.float8e4nv`, `tl.static_assert` | Triton's name for FP8 E4M3, and an assertion that is checked at compile time |
# | batch invariance | A mode in which a request's result does not depend on the other requests in the batch. It avoids split-KV, which changes the order of the sums |
# | ROCm, RDNA, `gfx1100`, Xe2 | ROCm is AMD's GPU software. RDNA and `gfx1100` name AMD's GPU architectures, and Xe2 is one of Intel's. PyTorch calls an Intel GPU an XPU. The same kernel runs on these GPUs with other [[configuration|configurations]] |
#
# ## Check yourself

# %% [markdown] quiz=true
# **1. A kernel gives the first new token of every sequence position 0. Which test still passes?**
#
# - [x] A batch of whole prompts :: Their context length is 0, so the first new token really is at position 0.
# - [ ] A decoding step :: The one query would see only the first key of its sequence.
# - [ ] The second chunk of a prompt :: Its queries would see the start of the prompt, and not the keys just before them.

# %% [markdown] quiz=true within=0
# **2. A step has 2 decoding sequences and a chunk of 100 tokens. There are 32 query heads and 8 KV heads, and BLOCK_Q is 64. How many programs have rows?**
#
# - [ ] 9 :: That is the number of blocks for one KV head.
# - [ ] 56 :: That would be right if a block could hold rows of several sequences. It cannot, because they read different keys.
# - [x] 72 :: The chunk has 400 rows, which make 7 blocks, and each decoding sequence has 1 block. Each of the 8 KV heads has these 9 blocks.

# %% [markdown] quiz=true within=0
# **3. Mistral 7B has 32 layers, 8 KV heads and d = 128. Its window is 4096, and old pages are freed. About how large is the float16 cache of a sequence of 32,768 tokens?**
#
# - [ ] 256 MiB :: That counts only the keys. The values take as much again.
# - [x] 512 MiB :: A token takes $32 \times 8 \times 128 \times 2 \times 2$ bytes, which is 128 KiB, and only 4096 tokens are kept.
# - [ ] 4096 MiB :: That is the size if no page is freed.

# %% [markdown] quiz=true
# **4. A head's sink is raised, and its scores stay the same. What happens to a query's output?**
#
# - [ ] It moves towards the first token's value :: That would happen if the sink were the first token. This sink has no value vector.
# - [x] It keeps its direction, and becomes shorter :: Only the denominator grows, so every weight shrinks by the same factor.
# - [ ] It does not change, because softmax ignores a shift :: Softmax ignores a shift of *all* its scores. Here only one of them moves.

# %% [markdown]
# ## Summary
#
# - A serving step describes each sequence by its new tokens and its length. Prefill, chunked prefill, decoding and speculative decoding are all cases of that.
# - The rows of a program are pairs of a token and a query head that share one KV head. The more rows share a key, the higher the arithmetic intensity is.
# - Each feature changes one place in the kernel: the head dimension changes the loads and stores, the window changes the loop's start and the mask, the cap changes the scores, and the sink changes the initial state of the online softmax.
# - A missing feature raises no error. Compare the logits with those of the stock model.
#
# **Next:** your kernel is right on every case that we tried. [Notebook 15](15_finding_the_bug.ipynb) is about kernels that pass their tests and are still wrong.
