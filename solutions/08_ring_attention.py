# %% [markdown]
# # 8. Ring attention
#
# FlashAttention makes memory linear in the sequence length $T$, but a long enough sequence still fills
# a GPU. Take one layer with 32 heads and a [[head dimension]] of 128. At a million tokens, its $Q$,
# $K$, $V$ and $O$ take 32 GiB in [[bf16]], and training keeps them for every layer. The solution is to
# split the sequence among several GPUs, which is called [[context parallelism]]. But every query needs
# every key, and most of the keys are now on other GPUs.
#
# You have solved a similar problem before. In notebook 3 the keys did not fit in [[SRAM]], so you
# processed them one block at a time. Here they do not fit in one GPU's [[HBM]], and the same method
# works between GPUs.
#
# **By the end you can**
#
# - write a program that runs on four devices at once, and find out why it hangs;
# - compute exact attention when no device ever holds the whole sequence;
# - balance the work of causal attention among the devices, and say how long a sequence must be for the
#   computation to hide the communication.
#
# **Time:** about 90 minutes. **Needs:** notebooks 2 and 3. If there are two or more GPUs, the demos use
# all of them, and on a shared machine they wait until the GPUs are free. Otherwise the demos run the
# same code in four processes on your CPU. The checks always run on the CPU.

# %% given="setup"
import math

import torch
import torch.distributed as dist

import flashcourse
from flashcourse import checks, plots, ring

flashcourse.begin()

# %% [markdown]
# ## Which tensors move between the devices?
#
# We run $R$ processes, one for each device. Each process is called a [[rank]], and the ranks are
# numbered from 0. PyTorch calls $R$ the *world size*. Each rank owns a [[shard]]: about $n = T/R$ rows
# of $Q$, $K$ and $V$. It must compute the same rows of $O$.
#
# The simplest plan is an *all-gather*, in which every rank collects all of $K$ and $V$. But then each
# rank holds two tensors as long as the whole sequence, and we split the sequence because such tensors
# do not fit. So we arrange the ranks in a ring instead. The queries never move. In each step, a rank
# computes attention over the keys and values that it holds, sends them to the next rank, and receives
# new ones from the previous rank.
#
# **Predict:** with four ranks, which rank's keys does rank 1 hold after two transfers?

# %%
plots.ring.rotation(ranks=4)

# %% [markdown]
# After $R$ steps, every query has attended to every key exactly once. This method is ring attention
# ([Liu, Zaharia and Abbeel, 2023](https://arxiv.org/abs/2310.01889)). It has two parts, which we build
# in turn: merging the results of the steps, and moving the shards between the ranks.
#
# ## Merging two partial results
#
# In each step, a rank runs an ordinary FlashAttention kernel on one shard of keys and values. The
# kernel does not return its running state $(m, l, \mathrm{acc})$. It returns the normalised output $O$
# and the [[logsumexp]] $L$ (LSE, or `lse` in most code) for the keys that it was given. Are $O$ and $L$
# enough to merge the results of two steps?
#
# For one query, let $O_a, L_a$ come from one set of keys and $O_b, L_b$ from another. By the definition
# of $L$, $e^{L_a}$ is the softmax denominator of the first set, so $e^{L_a} O_a$ is its numerator. To
# merge the two sets, we add the denominators and add the numerators:
#
# $$e^{L} = e^{L_a} + e^{L_b}, \qquad O = \frac{e^{L_a} O_a + e^{L_b} O_b}{e^{L}} .$$
#
# So $O$ is a weighted average of the two outputs, and the weight of each output is its share of the
# total denominator. This is the same merge as in notebook 2: a pair $(O, L)$ is the state $m = L$,
# $l = 1$, $\mathrm{acc} = O$. The order of merging does not change the result. We need that property,
# because every rank receives the shards in a different order.
#
# **Predict:** one part gives $O_a = 10$ with $L_a = 0$, and the other gives $O_b = 20$ with
# $L_b = \log 3$. What are $O$ and $L$?

# %%
# All the scores are 0. The first part has one value, 10. The second has three, with a mean of 20.
scores, values = torch.zeros(4), torch.tensor([10.0, 15, 20, 25])
for name, keys in {"first part": slice(0, 1), "second part": slice(1, 4), "all": slice(4)}.items():
    O, L = scores[keys].softmax(0) @ values[keys], scores[keys].logsumexp(0)
    print(f"{name:12} O = {O:.1f}, L = {L:.4f} = log {L.exp():.0f}")

# %% [markdown]
# We cannot use the formula directly as code, for two reasons.
#
# - $L$ is at least the row's highest score, and $e^{L}$ overflows float32 at $L = 89$. As in the
#   earlier notebooks, we must exponentiate only *differences*.
# - With a causal mask, all the keys of a shard may be masked for a row. We then call the row's result
#   for that shard *empty*: $L = \log 0 = -\infty$, and by convention $O = 0$. Merging a part with an
#   empty part must leave it unchanged. Merging two empty parts must give an empty part, not NaN.
#
# From here on the arrays are PyTorch tensors, because ranks can send only tensors. `torch.exp`,
# `torch.maximum`, `torch.where`, `torch.logaddexp` and `x[..., None]` work as they do in NumPy.
#
# ### Exercise: `merge_outputs`
#
# **Contract.** `a` and `b` are pairs `(O, L)` of tensors for the same queries and different keys. `O`
# has shape $(\dots, d)$ and `L` has shape $(\dots)$, with one or more leading axes.
#
# 1. Return the pair `(O, L)` for all the keys together, as tensors of the inputs' dtype. The error must
#    be within $10^{-6}$ in float64, and within $10^{-4}$ in float32.
# 2. In float64, `L` may have any value from $-10^6$ to $10^6$.
# 3. Any row may be empty in either part, or in both. A row that is empty in both parts is empty in the
#    result.
# 4. Leave the inputs unchanged.


# %% answer="merge_outputs"
def merge_outputs(a, b):
    """a, b: (O, L) over two sets of keys. Returns (O, L) over both."""
    (O_a, L_a), (O_b, L_b) = a, b
    ### BEGIN SOLUTION
    L = torch.logaddexp(L_a, L_b)
    reference = torch.where(L.isneginf(), 0, L)
    share_a, share_b = torch.exp(L_a - reference), torch.exp(L_b - reference)
    O = share_a[..., None] * O_a + share_b[..., None] * O_b
    ### END SOLUTION
    return O, L


# %% example=true
a = torch.tensor([[10.0]]), torch.tensor([0.0])
b = torch.tensor([[20.0]]), torch.tensor([math.log(3)])
merge_outputs(a, b)

# %% test="merged_values" points=2
checks.sharding.merge_values(merge_outputs, shapes=[(5,), (2, 4)])
### BEGIN HIDDEN TESTS
checks.sharding.merge_values(merge_outputs, shapes=[(4,), (1, 1), (3, 7), (2, 3, 5)], seed=801)
### END HIDDEN TESTS

# %% test="merged_extremes" points=2
# Each pair gives the offsets that are added to the scores of the two parts.
checks.sharding.merge_extremes(
    merge_outputs, [(1000, 1000), (-1000, -1000), (0, -math.inf), (-math.inf, -math.inf)]
)
### BEGIN HIDDEN TESTS
checks.sharding.merge_extremes(
    merge_outputs,
    [
        (9e5, -9e5),
        (-9e5, 9e5),
        (9e5, 9e5),
        (-9e5, -9e5),
        (-math.inf, 3),
        (-math.inf, -9e5),
        (9e5, -math.inf),
        (-math.inf, -math.inf),
    ],
    seed=802,
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Compute $L$ first. Then write each part's weight as a single exponential. Can its exponent ever be
#    positive?
# 2. The first part's weight is $e^{L_a - L}$, and `torch.logaddexp` computes $L$ without overflow. If
#    only one part is empty, its weight is $e^{-\infty} = 0$, so it needs no special handling.
# 3. The remaining case is a row in which $L$ itself is $-\infty$. In that row, subtract any finite
#    number instead of $L$, so that both weights are 0. The $L$ that you return must still be $-\infty$.

# %% [markdown]
# ## Sending tensors between ranks
#
# With `torch.distributed` you write one function, and every rank runs it. The ranks share no memory.
# The only difference between them is the value of `dist.get_rank()`, and they communicate only by
# sending tensors. A communication library carries the messages: [[NCCL]] between GPUs, and gloo between
# CPU processes.
#
# `ring.ranks.run(function)` starts the ranks, and returns a list of their results. Here is a first
# attempt at a ring. Every rank sends a number to the next rank, and then receives a number from the
# previous rank. `dist.recv` writes the message into a tensor that you supply.
#
# **Predict:** what happens? (This cell always runs on the CPU, and it contains a deliberate mistake.)


# %%
def send_then_receive():
    rank, size = dist.get_rank(), dist.get_world_size()
    mine, theirs = torch.tensor([10 * rank]), torch.tensor([0])
    dist.send(mine, (rank + 1) % size)
    dist.recv(theirs, (rank - 1) % size)
    return theirs.item()


print(ring.ranks.launch([send_then_receive], ring.ranks.on_cpu()).failure)

# %% [markdown]
# The program is in a [[deadlock]]. `dist.send` is *blocking*: it returns only when the other rank
# receives the message. But the other rank is also blocked in its own `dist.send`. Normally such a
# program hangs, with no output, until it times out many minutes later. Here the course's launcher
# detects the deadlock, stops the ranks, and shows the line at which each rank was waiting.
#
# The fix is *non-blocking* communication, which separates *starting* a transfer from *waiting* for it.
# Describe each transfer with a `P2POp` (a point-to-point operation), and start them all together with
# `batch_isend_irecv`. That call returns a list of *requests* immediately, and you wait for them later:


# %%
def swap_with_neighbours():
    rank, size = dist.get_rank(), dist.get_world_size()
    mine = torch.tensor([10 * rank], device=ring.ranks.device())
    theirs = mine.new_empty(1)  # the same dtype and device
    requests = dist.batch_isend_irecv(
        [
            dist.P2POp(dist.isend, mine, (rank + 1) % size),
            dist.P2POp(dist.irecv, theirs, (rank - 1) % size),
        ]
    )
    # The transfers are now in progress, and this rank could do other work here.
    for request in requests:
        request.wait()
    return theirs.item()


print(ring.ranks.run(swap_with_neighbours))

# %% [markdown]
# Non-blocking transfers have three rules.
#
# - **A message holds only bytes, with no shape or dtype.** The receiver must first allocate a buffer of
#   the right shape and dtype, and both tensors must be contiguous. Two messages between the same ranks
#   arrive in the order in which they were started.
# - **Until `wait` returns, the tensors are in use.** You may read a tensor that is being sent, but you
#   must not change it. A buffer that is being received into holds undefined values. So a rank cannot
#   receive into the tensor that it is sending.
# - **Start all the transfers of a step in one batch.** gloo also accepts separate `isend` and `irecv`
#   calls, but NCCL runs such calls in order, which can cause the same deadlock. An empty batch is an
#   error.
#
# Look at the comment in the middle of that function: between starting the transfers and waiting for
# them, a rank can do other work. Ring attention uses this to *overlap* communication with computation.
# A rank attends to a shard *while* it sends that shard and receives the next one. If the computation
# takes longer than the transfer, the transfer adds no time, and we say that it is *hidden*.
#
# ## The ring
#
# The computation in one step is the attention that you wrote in notebook 3, so it is given to you, as
# `attend`:
#
# | Call | What it returns |
# |---|---|
# | `attend(q, k, v)` | `(O, L)` for these queries over these keys and values, with no mask |
# | `attend(q, k, v, q_positions, k_positions)` | `(O, L)` with a causal mask: a query sees only the keys at or before its own position. The function skips later keys, and returns an empty result for a row that sees no key |
#
# As with a tile in notebook 3, the mask needs positions *in the whole sequence*. Every rank is given
# the positions of all the ranks, as a list with one tensor for each rank. So positions never need to be
# sent. If you know which rank owns the shard that you hold, you can look up that shard's positions, and
# also the number of rows in the next shard.
#
# For example, take three ranks with `positions = [[0, 1, 2], [3, 4], [5]]`. Rank 1 does this:
#
# | Step | It holds the shard of | It attends to keys | At the same time, it sends | It receives |
# |---|---|---|---|---|
# | 0 | rank 1 | 3, 4 | 2 rows | 3 rows |
# | 1 | rank 0 | 0, 1, 2 | 3 rows | 1 row |
# | 2 | rank 2 | 5 | nothing | nothing |
#
# With a causal mask, rank 0 needs only its own shard. It must still receive rank 2's shard and send it
# to rank 1, which is waiting for it.
#
# ### Exercise: `ring_attention`
#
# Start with equal shards and no mask, which is all that the first check needs. Allocate your buffers
# with `k.new_empty(...)`, so that the same code also runs on GPUs.
#
# **Contract.** All the ranks call the function at the same time, in a ring of any size $R \ge 1$. `q`,
# `k` and `v` are this rank's rows. They are contiguous, and all have shape $(H, n, d)$. `positions[r]`
# holds the positions of rank $r$'s rows, which are in ascending order but not always consecutive. Ranks
# may have different numbers of rows, and each rank has at least one. `attend` is described above, and
# `merge` behaves like your `merge_outputs`.
#
# 1. Return `(O, L)` for this rank's queries over the whole sequence, with shapes $(H, n, d)$ and
#    $(H, n)$. The error must be within $10^{-6}$. If `causal` is true, a query sees only the keys at or
#    before its position.
# 2. Send only to rank + 1, and receive only from rank − 1, modulo $R$. Use no *collective* (an
#    operation in which all the ranks take part), such as `all_gather` or `broadcast`. A barrier is
#    allowed, but is not needed.
# 3. Send only shards of K and V, with no padding. Never send a shard back to its owner.
# 4. Hold only a few shards at a time: their number must not grow with $R$.
# 5. Start a step's sends and receives together, in one `batch_isend_irecv`. If `causal` is false, call
#    `attend` after you start each transfer and before you wait for it.
# 6. Wait for every request. Until that wait returns, do not change a tensor that is being sent, and do
#    not use a buffer that is being received into. Leave the inputs unchanged.


# %% answer="ring_attention"
def ring_attention(q, k, v, positions, attend, merge, causal=False):
    """q, k, v: (H, n, d), this rank's rows. Returns O: (H, n, d) and L: (H, n)."""
    rank, size = dist.get_rank(), dist.get_world_size()
    H, n, d = q.shape
    result = torch.zeros_like(q), q.new_full((H, n), -math.inf)  # empty: no keys seen yet
    for step in range(size):
        # Attend to the current shard and merge into `result`, while the next shard is transferred.
        ### BEGIN SOLUTION
        owner, last = (rank - step) % size, step == size - 1
        if not last:
            rows = len(positions[(owner - 1) % size])
            incoming = k.new_empty(H, rows, d), v.new_empty(H, rows, d)
            requests = dist.batch_isend_irecv(
                [dist.P2POp(dist.isend, x, (rank + 1) % size) for x in (k, v)]
                + [dist.P2POp(dist.irecv, x, (rank - 1) % size) for x in incoming]
            )
        mask = (positions[rank], positions[owner]) if causal else ()
        result = merge(result, attend(q, k, v, *mask))
        if not last:
            for request in requests:
                request.wait()
            k, v = incoming
        ### END SOLUTION
    return result


# %% example=true
# Two ranks. All scores are equal, so each output is the mean of the positions that its query sees.
positions = ring.shards.contiguous(6, 2)


def on_each_rank():
    v = torch.as_tensor(positions[dist.get_rank()]).double().reshape(1, 3, 1)
    O, L = ring_attention(0 * v, 0 * v, v, positions, ring.shards.attend, merge_outputs, True)
    return O.flatten()


ring.ranks.run(on_each_rank, devices=ring.ranks.on_cpu(2))

# %% [markdown] hints=true
# 1. Look at the first picture in this notebook. At step $s$, which rank's shard does rank $r$ hold?
#    Which rank's shard does it receive next?
# 2. At each step, every shard moves to the next rank. So the shard that rank $r$ holds now belongs to
#    rank $(r - s) \bmod R$, and the next shard belongs to the rank before that one. `positions` gives
#    you the length of each shard.
# 3. A step has four parts. First, allocate two new buffers and start four transfers: a send and a
#    receive for each of K and V. Second, attend and merge. Third, wait. Fourth, assign the received
#    buffers to `k` and `v`. The last step has only the second part.
# 4. `causal` changes only the arguments of `attend`. The queries' positions are the same at every step.
#    The keys' positions are those of the rank that owns the shard.

# %% [markdown]
# Each tuple in the checks below describes one ring: it gives the number of rows on each rank. The
# checks fill each receive buffer with NaN until its `wait` returns. So code that reads a buffer too
# early always fails here, although in a real run it would fail only sometimes.

# %% test="ring_equal_shards" points=2 seconds=120
checks.ring.exact(ring_attention, [(3, 3, 3, 3)])
### BEGIN HIDDEN TESTS
checks.ring.exact(ring_attention, [(5, 5), (1, 1, 1), (6,)], seed=803)
### END HIDDEN TESTS

# %% test="ring_uneven_shards" points=2 seconds=120
checks.ring.exact(ring_attention, [(3, 2, 1, 4)])
### BEGIN HIDDEN TESTS
checks.ring.exact(ring_attention, [(1, 9, 4, 2), (140, 3, 3, 17)], seed=804)
### END HIDDEN TESTS

# %% test="ring_causal" points=3 seconds=120
checks.ring.causal(ring_attention, [(3, 3, 3, 3), (3, 2, 1, 4)])
### BEGIN HIDDEN TESTS
checks.ring.causal(ring_attention, [(1, 1, 1), (7, 1, 12), (135, 20, 6)], seed=805)
### END HIDDEN TESTS

# %% test="ring_traffic" points=2 seconds=120
checks.ring.traffic(ring_attention, [(3, 3, 3, 3)])
### BEGIN HIDDEN TESTS
checks.ring.traffic(ring_attention, [(2, 6, 5)], seed=806)
### END HIDDEN TESTS

# %% test="ring_memory" points=2 seconds=120
checks.ring.memory(ring_attention)
### BEGIN HIDDEN TESTS
checks.ring.memory(ring_attention, causal=True)
### END HIDDEN TESTS

# %% [markdown]
# ## One sequence, four devices
#
# The next cell runs your ring with your own `merge_outputs`, on this machine's hardware. The sequence
# length is a prime number, so the shards have different lengths. The sequence is short enough to fit on
# one device too, so that we can check the result. Each rank copies only its own rows to its device.

# %%
devices = ring.ranks.choose()
T = 8191 if devices[0].is_gpu else 1021
Q, K, V = (torch.randn(1, 2, T, 64) for _ in range(3))
positions = ring.shards.contiguous(T, len(devices))


def on_each_rank():
    mine = positions[dist.get_rank()]
    q, k, v = (X[0, :, mine].to(ring.ranks.device()) for X in (Q, K, V))
    return ring_attention(q, k, v, positions, ring.shards.attend, merge_outputs, causal=True)[0]


outputs = ring.ranks.run(on_each_rank, devices=devices)
whole = torch.nn.functional.scaled_dot_product_attention(Q, K, V, is_causal=True)[0]
print(f"Measured on {ring.ranks.hardware(devices)}, in float32")
print("Rows on each rank:", [len(part) for part in positions])
difference = (torch.cat(outputs, dim=1) - whole).abs().max()
print(f"Largest difference from attention on one device: {difference:.1e}")

# %% [markdown]
# The difference is only rounding error, as in notebook 3.
#
# **Predict:** with $R$ ranks, does each rank need $1/R$ of the memory that a single device needs?

# %%
devices = ring.ranks.choose()
lengths = [T * (8 if devices[0].is_gpu else 1) for T in (512, 1024, 2048, 4096)]
peaks = {}
for name, group in {"one device": devices[:1], f"each of {len(devices)} ranks": devices}.items():
    layouts = [ring.shards.contiguous(T, len(group)) for T in lengths]
    passes = ring.experiments.passes(ring_attention, merge_outputs, layouts, group)
    peaks[name] = [max(reading.peak_bytes for reading in ranks) for ranks in passes]
alone, shared = (line[-1] for line in peaks.values())
plots.costs.memory(
    lengths,
    peaks,
    finding=f"With {len(devices)} ranks, each needs {shared / alone:.0%} of the memory that one device needs",
    basis=f"Measured on {ring.ranks.hardware(devices)}: peak memory including the inputs, H=2, d=64, float32.",
)

# %% [markdown]
# Each rank needs more than $1/R$ of that memory. Besides its own rows, it holds the shard that it is
# attending to and the shard that it is receiving. But all of this memory is proportional to $n = T/R$.
# So with twice as many ranks you can process a sequence twice as long, with the same memory on each
# rank. The time does not stay the same: the total work grows as $T^2$, so each rank then has twice as
# much work.
#
# ## Is the work balanced among the ranks?
#
# With a causal mask, row $i$ attends to $i + 1$ keys. So early rows need little work, and late rows
# need much more.
#
# **Predict:** with four shards of consecutive rows, how many times as much work does the last rank have
# as the first?

# %%
plots.ring.ownership({"consecutive shards": ring.shards.contiguous(24, 4)})

# %% [markdown]
# For long shards, the work of the four ranks is in the ratio $1 : 3 : 5 : 7$. The forward pass ends
# only when the slowest rank has finished. So it takes 7 units of time, while an equal division would
# take 4. On average, the devices are idle for nearly half of the time. This problem is called *load
# imbalance*.
#
# A shard does not have to consist of consecutive rows. The other layers of the model process each token
# separately, and your `ring_attention` accepts any positions. Striped Attention
# ([Brandon et al., 2023](https://arxiv.org/abs/2311.09431)) assigns the rows round-robin: row $i$ goes
# to rank $i \bmod R$. That makes the work nearly equal.
#
# The work can also be made exactly equal, with long runs of consecutive rows. A kernel with an ordinary
# causal mask can process such runs directly. To find this layout, think of the quick way to compute the
# sum $1 + 2 + \dots + 100$ by grouping its terms.
#
# ### Exercise: `balanced_positions`
#
# **Contract.** `T` is a positive multiple of `2 * ranks`. Return a list that holds, for each rank, a
# list of its positions. A rank's positions may also be a tensor or an array, but not a `range` object.
#
# 1. Every position from 0 to $T - 1$ appears exactly once, and each list is in ascending order.
# 2. All ranks have the same number of rows, and exactly the same number of unmasked pairs of a query
#    and a key.
# 3. A rank's positions form at most two runs of consecutive numbers.


# %% answer="balanced_positions"
def balanced_positions(T, ranks):
    """Each rank's positions, such that all ranks have equal work with a causal mask."""
    ### BEGIN SOLUTION
    run = T // (2 * ranks)
    return [
        [*range(r * run, (r + 1) * run), *range(T - (r + 1) * run, T - r * run)]
        for r in range(ranks)
    ]
    ### END SOLUTION


# %% example=true
balanced_positions(T=12, ranks=3)

# %% test="equal_work" points=2
checks.sharding.balanced(balanced_positions, [(4, 2), (8, 2), (24, 4)])
### BEGIN HIDDEN TESTS
checks.sharding.balanced(balanced_positions, [(2, 1), (6, 3), (30, 5), (70, 7), (4096, 8)])
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. Try $T = 4$ with two ranks. The four rows attend to 1, 2, 3 and 4 keys. Which rows should go to the
#    same rank?
# 2. Rows $i$ and $T - 1 - i$ together attend to $T + 1$ keys, for every $i$.
# 3. Cut the sequence into equal chunks, twice as many as there are ranks. One rank gets the chunk with
#    the least work. Which other chunk should that rank get?

# %%
plots.ring.ownership(
    {"consecutive shards": ring.shards.contiguous(24, 4), "your shards": balanced_positions(24, 4)}
)
devices = ring.ranks.choose()
size = len(devices)
T = size * (8192 if devices[0].is_gpu else 1024)
layouts = {
    "consecutive shards": ring.shards.contiguous(T, size),
    "your shards": balanced_positions(T, size),
}
passes = ring.experiments.passes(
    ring_attention, merge_outputs, layouts.values(), devices, causal=True
)
plots.ring.work(
    {name: [r.scores for r in ranks] for name, ranks in zip(layouts, passes, strict=True)},
    basis=f"Measured on {ring.ranks.hardware(devices)}: scores computed by attend, T={T}, H=2, causal.",
)

# %% [markdown]
# Each bar is divided into segments, one for each step. The ranks wait for one another at every step, so
# equal totals would not be enough. With your shards, the ranks also have equal work in each step. This
# layout is known as *zigzag*.
#
# ## When does the computation hide the communication?
#
# To answer that, we first count the bytes that a rank sends.
#
# ### Exercise: `ring_bytes`
#
# **Contract.** Return the bytes that *one* rank sends in one forward pass of your `ring_attention`. `T`
# is a multiple of `ranks`, and the shards are equal. K and V each have `heads` heads, and the head
# dimension is `d`.


# %% answer="ring_bytes"
def ring_bytes(T, ranks, heads, d, bytes_per_elem=2):
    """Bytes that one rank sends in one forward pass."""
    ### BEGIN SOLUTION
    shard = 2 * heads * (T // ranks) * d * bytes_per_elem
    return (ranks - 1) * shard
    ### END SOLUTION


# %% example=true
ring_bytes(T=8, ranks=4, heads=1, d=2)

# %% test="bytes_sent" points=1
checks.sharding.ring_bytes(
    ring_bytes,
    [
        ({"T": 2**20, "ranks": 4, "heads": 32, "d": 128}, 12 * 2**30),
        ({"T": 6, "ranks": 3, "heads": 1, "d": 5, "bytes_per_elem": 4}, 160),
    ],
)
### BEGIN HIDDEN TESTS
checks.sharding.ring_bytes(
    ring_bytes,
    [
        (
            {"T": n * P, "ranks": P, "heads": H, "d": d, "bytes_per_elem": b},
            2 * n * H * d * b * (P - 1),
        )
        for n, P, H, d, b in [(9, 1, 2, 8, 2), (1, 2, 1, 1, 1), (1000, 7, 12, 96, 4)]
    ],
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. In the first picture in this notebook, how many of the steps have arrows?
# 2. At each of those steps, a rank sends two tensors of shape $(H, T/R, d)$.

# %%
devices = ring.ranks.choose()
size = len(devices)
predicted = ring_bytes(256 * size, size, heads=2, d=64, bytes_per_elem=4)
layout = ring.shards.contiguous(256 * size, size)
(readings,) = ring.experiments.passes(ring_attention, merge_outputs, [layout], devices)
print(f"Your ring_bytes predicts {predicted:,} bytes for each rank.")
print(f"Bytes that each rank sent, measured on {ring.ranks.hardware(devices)}:")
print(*(f"{reading.sent_bytes:,}" for reading in readings), sep="   ")

# %% [markdown]
# Now compare the time of the computation with the time of the transfer, in one step with no mask. A
# rank computes attention for $n$ queries over $n$ keys, which is $4n^2d$ [[FLOP]] for each head. At the
# same time, it sends $n$ keys and $n$ values over the *interconnect*: the link between the GPUs, such
# as NVLink or PCIe. The computation grows as $n^2$, and the transfer grows as $n$. So if the shards are
# long enough, the computation takes longer than the transfer, and hides it.
#
# This is the [[roofline]] model again, with the interconnect's [[bandwidth]] in place of HBM's. In
# bf16, a rank does $n$ FLOP for each byte that it sends. If the GPU computes $F$ FLOP/s and the
# interconnect carries $W$ bytes per second, the transfer is hidden when
#
# $$n \ge F / W .$$
#
# **Predict:** an H100 computes ten times faster than an RTX 4080. Which of the two needs longer shards
# to hide the transfer?

# %%
lengths, ratios = [64, 256, 1024, 4096, 16384], {}
for link in ring.links.all_links():
    rate = link.gpu.flops_per_s
    ratios[f"{link.name}: hidden from n = {rate / link.bytes_per_s:,.0f}"] = {
        n: (4 * n * n * 64 / rate) / (ring_bytes(2 * n, 2, heads=1, d=64) / link.bytes_per_s)
        for n in lengths
    }
devices = ring.ranks.choose()
measured = lengths if devices[0].is_gpu else lengths[:3]
ratios["measured here"] = ring.experiments.step_ratios(measured, devices)
plots.ring.hiding(
    ratios,
    finding="On these GPUs, the transfer is hidden once a shard has a few thousand rows",
    basis="Modelled from the vendors' peak rates, in bf16. The line 'measured here' uses the given "
    f"attend in float32, on {ring.ranks.hardware(devices)}.",
)

# %% [markdown]
# The RTX 4080 needs the longer shards. It computes more slowly than the H100, but its interconnect is
# slower by an even larger factor. On all of these GPUs, a few thousand rows for each rank are enough,
# and ring attention is used only for sequences that are longer than that.
#
# The measured line usually reaches 1 at shorter shards. Our `attend` is much slower than a fused
# kernel, and a slow computation hides a transfer more easily. A causal mask halves the computation but
# not the bytes, so it doubles the shard length that you need.
#
# Training also needs a backward pass. In it, $dK$ and $dV$ move around the ring together with their
# shard, and each rank adds its contribution to them. Training frameworks offer the whole method under
# the name *context parallelism* (CP).
#
# ## Check yourself

# %% [markdown] quiz=true
# **1. Why must a rank's kernel return L as well as O?**
#
# - [ ] To mask the next shard :: The mask depends only on positions.
# - [x] O alone does not say how much weight its keys had :: Each O has already been divided by its
#   softmax denominator, $e^L$. The merge needs the denominators to weight the two outputs.
# - [ ] Only for the backward pass :: That is true on one device. In a ring, the forward pass needs L
#   too.

# %% [markdown] quiz=true
# **2. You go from 4 ranks to 8, with the same T. What happens to the bytes that each rank sends?**
#
# - [ ] They halve :: Each shard is half the size, but a rank sends 7 shards instead of 3.
# - [x] They rise a little :: A rank sent 3/4 of K and V, and now sends 7/8. Its computation does halve.
#   So if you keep adding ranks for the same sequence, the interconnect becomes the bottleneck.
# - [ ] They double :: A rank sends more than twice as many shards, but each is half the size.

# %% [markdown] quiz=true
# **3. With consecutive shards and a causal mask, rank 0 needs no other rank's keys. Suppose that it returns after its first call of attend, and starts no transfer. What happens?**
#
# - [ ] Nothing: the others do not need rank 0's result :: The other ranks need rank 0's keys and
#   values. Also, rank 3 cannot finish a send until rank 0 receives it.
# - [ ] The results are slightly wrong :: The other ranks return no results. A receive waits until its
#   message arrives.
# - [x] A deadlock :: Its neighbours wait for transfers that it never starts. A rank can decide alone to
#   skip a computation. It can skip a transfer only if the rank at the other end skips it too.

# %% [markdown]
# ## Summary
#
# - The queries stay on their rank, and the keys and values move around the ring. The partial results
#   are merged using the logsumexp $L$, so the output is exact.
# - A rank's memory depends on $T/R$, so the maximum sequence length grows with the number of devices.
# - To overlap communication with computation, start the transfers, compute, and then wait. If a shard
#   has at least $F/W$ rows, the transfers are hidden.
# - To balance the work of causal attention, give each rank both early and late rows (the zigzag
#   layout).
#
# **Next:** when a model generates text, each step has one query and many earlier keys.
# [Notebook 9](09_decoding.ipynb), on decoding, uses the same merge to split those keys among parallel
# programs.
