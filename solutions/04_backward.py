# %% [markdown]
# # 4. The backward pass: recompute, don't store
#
# Your forward pass never stores $P$. But the backward pass needs $P$, and that is why ordinary
# attention keeps it, at a cost of gigabytes. If our backward pass built the whole $T \times T$ matrix
# again, training would still need memory for it.
#
# We will compute the exact gradients from $Q$, $K$, $V$, $O$ and one number for each row.
#
# **By the end you can**
#
# - derive the gradients of attention, including the gradient of softmax;
# - compute them one [[tile]] at a time, by [[recomputation]];
# - connect both passes to PyTorch, and measure how much memory that saves.
#
# **Time:** about 90 minutes. **Needs:** notebook 3, and the chain rule. No GPU.

# %% given="setup" seconds=10
import math

import numpy as np
import torch

import flashcourse
from flashcourse import activations, checks, plots, published

flashcourse.begin()


def naive_forward(Q, K, V, causal=False):
    """O and L by the dense formulas, so that this notebook does not need your notebook 3."""
    S = Q @ K.T / math.sqrt(Q.shape[1])
    if causal:
        S = np.where(np.tri(len(S), dtype=bool), S, -np.inf)
    L = np.logaddexp.reduce(S, axis=1)
    return np.exp(S - L[:, None]) @ V, L


# %% [markdown]
# ## The gradients of the matmuls
#
# The forward pass is
#
# $$S = QK^\top/\sqrt d, \qquad P = \operatorname{softmax}(S), \qquad O = PV .$$
#
# Write $dX$ for the gradient of the loss with respect to $X$. It has the same shape as $X$. (A $d$ on
# its own is still the [[head dimension]] of $Q$ and $K$, and $d_v$ is that of $V$.) The backward pass
# receives $dO$ from the next layer, and must return $dQ$, $dK$ and $dV$.
#
# Two of the three steps are matmuls, and one rule covers both. If $C = AB$, then $A_{ik}$ affects every
# entry $C_{ij}$ in its row, and the derivative of that entry is $B_{kj}$. So
# $dA_{ik} = \sum_j dC_{ij} B_{kj}$. The same argument applies to $B$, and in matrix form:
#
# $$dA = dC\, B^\top, \qquad dB = A^\top dC .$$
#
# Apply this rule to the last step and to the first step:
#
# $$dV = P^\top dO, \qquad dP = dO\, V^\top, \qquad\qquad dQ = dS\, K/\sqrt d, \qquad dK = dS^\top Q/\sqrt d .$$
#
# We still need to get from $dP$ to $dS$.
#
# ## The gradient of softmax
#
# Take one row, with scores $s_j$ and weights $p_j = e^{s_j} / \sum_k e^{s_k}$.
#
# **Predict:** if you add the same amount to every score, the weights do not change. What does that tell
# you about the sum of a row of $dS$?

# %% [markdown]
# That sum is the rate at which the loss changes when all the scores rise together, so it must be zero.
# We will use this fact to test the formula that we derive next.
#
# Raising $s_j$ has two effects. It raises the numerator of $p_j$, and it raises the denominator that
# all the weights share:
#
# $$\frac{\partial p_k}{\partial s_j} = \begin{cases} p_j - p_j\,p_j & k = j \\ \phantom{p_j} - p_k\, p_j & k \ne j . \end{cases}$$
#
# These derivatives form a $T \times T$ Jacobian matrix for *each row*, but we never have to build it.
# Substitute them into the chain rule, and $p_j$ becomes a common factor:
#
# $$ds_j = \sum_k dp_k \frac{\partial p_k}{\partial s_j} = p_j\, dp_j - p_j \sum_k p_k\, dp_k = p_j\,(dp_j - D),
# \qquad D = \sum_k p_k\, dp_k .$$
#
# $D$ is the weighted average of $dp$ over the row. Kernels often call it `delta`. The weights always
# sum to 1, so one key can gain weight only if the others lose it. That is why a key's gradient depends
# on how far its $dp$ is *above the average*. The formula passes our test: the row sums to $D - D = 0$.
#
# Here is a small case by hand. With $p = (\tfrac14, \tfrac34)$ and $dp = (8, 4)$, we get
# $D = 2 + 3 = 5$, so $ds = (\tfrac34, -\tfrac34)$.
#
# ### Exercise: `softmax_backward`
#
# **Contract.** `P` and `dP` are float64 arrays of the same shape, (rows, keys). Each row of `P` is the
# output of a softmax, and may contain zeros. Return `dS`, of the same shape, with an error of at most
# $10^{-9}$. Your memory use must be proportional to the size of `P`, so do not build a Jacobian. Leave
# the inputs unchanged.


# %% answer="softmax_backward"
def softmax_backward(P, dP):
    """P, dP: (rows, keys). Returns dS: (rows, keys)."""
    ### BEGIN SOLUTION
    row_means = (P * dP).sum(axis=1, keepdims=True)
    return P * (dP - row_means)
    ### END SOLUTION


# %% example=true
softmax_backward(np.array([[0.25, 0.75]]), np.array([[8.0, 4.0]]))  # the row done by hand

# %% test="softmax_gradient" points=3
checks.backward.softmax(softmax_backward, [(3, 3), (2, 5)])
### BEGIN HIDDEN TESTS
checks.backward.softmax(softmax_backward, [(1, 1), (1, 6), (7, 2), (16, 16)], seed=401)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. How many values of $D$ are there for a matrix with several rows?
# 2. There is one for each row: an elementwise product, summed along the key axis. You must then
#    subtract it from every entry of its own row, so keep that axis with `keepdims=True`.

# %% [markdown]
# Before we split the computation into tiles, let us check the five formulas. The next cell applies them
# to whole matrices, and compares the results with PyTorch's [[autograd]].

# %%
T, d = 64, 16
Q, K, V, dO = np.random.default_rng(0).standard_normal((4, T, d))
q, k, v = (torch.tensor(x, requires_grad=True) for x in (Q, K, V))
weights = torch.softmax(q @ k.T / math.sqrt(d), dim=1)
(weights @ v).backward(torch.tensor(dO))

P = weights.detach().numpy()
dS = softmax_backward(P, dO @ V.T)
ours = {"dQ": dS @ K / math.sqrt(d), "dK": dS.T @ Q / math.sqrt(d), "dV": P.T @ dO}
for (name, gradient), x in zip(ours.items(), (q, k, v), strict=True):
    print(f"{name}: largest difference from autograd {np.abs(gradient - x.grad.numpy()).max():.0e}")

# %% [markdown]
# ## Two sums that depend on the whole row
#
# Now try to apply the formulas to one tile. In two places, they need data from outside the tile.
#
# **$P$ needs the softmax denominator of its whole row.** This is why the forward pass saved the LSE,
# $L$. Since $L_i = \log \sum_j e^{S_{ij}}$,
#
# $$P_{ij} = e^{\,S_{ij} - L_i} .$$
#
# So one matmul and one exponential recompute any tile of $P$, already normalised. We need no running
# maximum and no rescaling this time. The exponential cannot overflow, because an unmasked score is
# never above its row's $L$.
#
# **$D$ is a sum over all the keys of a row.** Calling `softmax_backward` on a tile would give a wrong
# result, because it would sum over that tile's keys only. So we seem to need an extra pass over the
# keys. But substitute $dP_{ij} = dO_i \cdot V_j$ into the sum:
#
# $$D_i = \sum_j P_{ij}\,(dO_i \cdot V_j) = dO_i \cdot \sum_j P_{ij} V_j = dO_i \cdot O_i .$$
#
# The forward pass has already computed this sum over the keys: it is the output, $O$. So
# $D = \operatorname{rowsum}(dO \circ O)$, where $\circ$ is the elementwise product, and we need no
# $T \times T$ matrix. The next cell checks both formulas on real activations.

# %%
head = activations.gpt2_heads(256)[3]
Q, K, V = head.Q, head.K, head.V
dO = np.random.default_rng(0).standard_normal(V.shape)
O, L = naive_forward(Q, K, V)
P = torch.softmax(torch.tensor(Q @ K.T / 8), dim=1).numpy()

rows, keys = slice(64, 96), slice(32, 48)
tile = np.exp(Q[rows] @ K[keys].T / 8 - L[rows, None])
print(f"a tile of P from L: error {np.abs(tile - P[rows, keys]).max():.0e}")
print(f"D from O:           error {np.abs((dO * O).sum(1) - (P * (dO @ V.T)).sum(1)).max():.0e}")

# %% [markdown]
# ## The algorithm
#
# Compute $D$ once, and initialise the three gradients to zero. Then, for each query block $I$ and each
# key block $J$, add the contribution of their tile:
#
# $$
# \begin{aligned}
# P &= \exp\bigl(Q_I K_J^\top/\sqrt d - L_I\bigr) & dV_J &\mathrel{+}= P^\top dO_I \\
# dS &= P \circ \bigl(dO_I V_J^\top - D_I\bigr) & dQ_I &\mathrel{+}= dS\, K_J/\sqrt d \\
# & & dK_J &\mathrel{+}= dS^\top Q_I/\sqrt d
# \end{aligned}
# $$
#
# $L_I$ and $D_I$ hold one number for each row of the tile. A tile only adds to the three gradients, and
# does not depend on any other tile. So you can process the tiles in any order.
#
# Use the same [[causal mask]] as the forward pass, because $L$ includes only the allowed keys. A masked
# score of $-\infty$ gives $P = 0$ and so $dS = 0$: it adds nothing to any gradient. Apply the mask
# *before* the exponential. The score of a future key can be far above $L$, so its exponential can
# overflow, and $\infty \times 0$ is NaN. Fully masked tiles add nothing, so skip them.
#
# Notice that $dQ_I$ is a sum over a *row* of tiles, while $dK_J$ and $dV_J$ are sums over a *column* of
# tiles. In a Python loop this makes no difference. On a GPU, where tiles are processed in parallel, it
# is the main difficulty. Notebook 6 deals with it.
#
# ### Exercise: `flash_attention_backward`
#
# **Contract.** `Q` and `K` have shape $(T, d)$; `V`, `O` and `dO` have shape $(T, d_v)$; `L` has shape
# $(T,)$. All are float64, and $T \ge 1$. `O` and `L` come from a forward pass with the same `causal`.
# The rules are the same as for the forward pass:
#
# 1. Return `(dQ, dK, dV)`, with the shapes of `Q`, `K` and `V`. Each entry must be within $10^{-6}$ of
#    the exact value.
# 2. Any positive block sizes must work. They may be different from each other, equal to 1, or larger
#    than $T$. If a block size does not divide $T$, the last block is partial; it is also called the
#    tail.
# 3. Scores may reach $\pm 10^{10}$, and the tolerance grows with their rounding errors. A masked key
#    must have a weight of exactly zero.
# 4. Do not hold any array of scores, probabilities, their gradients or mask values that is larger than
#    `block_q` × `block_k`. Copies and padding of size $O(Td)$ are allowed.
# 5. With `causal`, query $i$ attends to the keys $j \le i$. Do no arithmetic for a fully masked tile.
# 6. Leave the inputs unchanged, and do not validate them. Use only NumPy and the standard library.


# %% answer="flash_attention_backward"
def flash_attention_backward(Q, K, V, O, L, dO, block_q=16, block_k=16, causal=False):
    """Q, K: (T, d). V, O, dO: (T, dv). L: (T,). Returns dQ, dK, dV."""
    T, d = Q.shape
    dQ, dK, dV = np.zeros_like(Q), np.zeros_like(K), np.zeros_like(V)
    ### BEGIN SOLUTION
    scale = 1 / math.sqrt(d)
    D = (dO * O).sum(axis=1)
    for q_start in range(0, T, block_q):
        q_end = min(q_start + block_q, T)
        i = slice(q_start, q_end)
        for k_start in range(0, q_end if causal else T, block_k):
            k_end = min(k_start + block_k, T)
            j = slice(k_start, k_end)
            S = Q[i] @ K[j].T * scale
            if causal and k_end - 1 > q_start:
                allowed = np.arange(k_start, k_end) <= np.arange(q_start, q_end)[:, None]
                S = np.where(allowed, S, -np.inf)
            P = np.exp(S - L[i, None])
            dS = P * (dO[i] @ V[j].T - D[i, None])
            dV[j] += P.T @ dO[i]
            dQ[i] += dS @ K[j] * scale
            dK[j] += dS.T @ Q[i] * scale
    ### END SOLUTION
    return dQ, dK, dV


# %% example=true
Q = K = np.array([[1.0, 0], [0, 2], [1, 1]])
V, dO = np.array([[10.0], [20], [30]]), np.ones((3, 1))
O, L = naive_forward(Q, K, V)
flash_attention_backward(Q, K, V, O, L, dO, block_q=2, block_k=2)

# %% [markdown] hints=true
# 1. What can you compute once, before the loops? Which parts of your forward pass can you reuse?
# 2. The two loops, the skipping of tiles, the scores and the mask are the same as in notebook 3.
#    Replace the update of the running state with the five formulas above.
# 3. Slice `Q`, `dO`, `L` and `D` by the query block, and `K` and `V` by the key block. `L` and `D` need
#    `[:, None]`. Get $dV$ right first, because it needs only your $P$ and one more matmul. The check
#    says which gradients are right.

# %% test="gradients" points=3
checks.backward.gradients(flash_attention_backward, [(16, 16, 16), (48, 8, 8)], real=[(64, 32, 32)])
### BEGIN HIDDEN TESTS
checks.backward.gradients(
    flash_attention_backward,
    [(40, 20, 20), (36, 6, 6), (24, 12, 12), (32, 8, 8), (20, 5, 5)],
    real=[(48, 16, 16), (48, 24, 24)],
    seed=402,
)
### END HIDDEN TESTS

# %% test="backward_ragged" points=2
checks.backward.gradients(
    flash_attention_backward, [(33, 16, 16), (24, 4, 6), (7, 16, 32), (5, 1, 1)]
)
### BEGIN HIDDEN TESTS
checks.backward.gradients(
    flash_attention_backward,
    [(1, 1, 1), (29, 7, 5), (31, 3, 11), (13, 1, 6), (13, 6, 1), (19, 50, 4), (19, 4, 50)],
    seed=403,
)
### END HIDDEN TESTS

# %% test="backward_causal" points=3
checks.backward.causal(
    flash_attention_backward, [(32, 8, 8), (22, 6, 4), (22, 4, 6), (5, 1, 1)], real=[(70, 32, 16)]
)
### BEGIN HIDDEN TESTS
checks.backward.causal(
    flash_attention_backward,
    [(1, 3, 2), (29, 7, 5), (31, 3, 11), (13, 1, 6), (13, 6, 1), (19, 50, 4), (19, 4, 50)],
    real=[(53, 16, 24), (45, 20, 8)],
    seed=404,
)
### END HIDDEN TESTS

# %% test="backward_extreme_scores" points=2
checks.backward.extreme_scores(flash_attention_backward, T=6, block_q=2, block_k=2)
### BEGIN HIDDEN TESTS
checks.backward.extreme_scores(flash_attention_backward, T=15, block_q=4, block_k=7, seed=405)
### END HIDDEN TESTS

# %% test="backward_memory_and_skipping" points=4 seconds=90
checks.backward.tiles(flash_attention_backward, T=24, block_q=4, block_k=3)
checks.backward.memory(flash_attention_backward)
checks.backward.skipping(flash_attention_backward, T=24, block_q=4, block_k=3)
### BEGIN HIDDEN TESTS
checks.backward.tiles(flash_attention_backward, T=20, block_q=2, block_k=5)
checks.backward.skipping(flash_attention_backward, T=20, block_q=2, block_k=5)
### END HIDDEN TESTS

# %% [markdown]
# ## Connecting both passes to PyTorch
#
# By default, autograd records every operation in the forward pass, and saves the tensors that each
# operation's gradient needs. For your blocked loop it would save every tile, and together the tiles are
# as large as $P$. So we must tell autograd to treat attention as *one* operation, with our own backward
# pass.
#
# A subclass of `torch.autograd.Function` defines such an operation. Here is an example for $y = x^n$:


# %%
class Power(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, n):
        ctx.save_for_backward(x)  # tensors are saved like this
        ctx.n = n  # anything else is saved as an attribute
        return x**n

    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        return dy * ctx.n * x ** (ctx.n - 1), None  # one result for each argument of forward


x = torch.tensor(2.0, requires_grad=True)
Power.apply(x, 3).backward()
print(x.grad)

# %% [markdown]
# Autograd records nothing inside `forward`. Each call gets its own context object, `ctx`, so each layer
# of a model has its own. Only what you save on `ctx` is kept from the forward pass to the backward
# pass, so those tensors are the operation's whole memory cost.
#
# ### Exercise: `attention_function`
#
# **Contract.** You are given two functions that take and return tensors:
#
# - `forward(Q, K, V, causal=False)` returns `(O, L)`;
# - `backward(Q, K, V, O, L, dO, causal=False)` returns `(dQ, dK, dV)`.
#
# Return a subclass of `torch.autograd.Function`. Its `apply(Q, K, V, causal)` must return only `O`, and
# its gradients must come from the given `backward`. It must save exactly $Q$, $K$, $V$, $O$ and $L$,
# with `ctx.save_for_backward`, and keep no other tensor. It must pass `torch.autograd.gradcheck`, which
# compares gradients with finite differences.


# %% answer="attention_function"
def attention_function(forward, backward):
    """Wrap a forward and a backward pass as one differentiable operation."""

    # Inside these methods, the bare names `forward` and `backward` mean the arguments above.
    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(ctx, Q, K, V, causal):
            ### BEGIN SOLUTION
            O, L = forward(Q, K, V, causal=causal)
            ctx.save_for_backward(Q, K, V, O, L)
            ctx.causal = causal
            return O
            ### END SOLUTION

        @staticmethod
        def backward(ctx, dO):
            ### BEGIN SOLUTION
            return *backward(*ctx.saved_tensors, dO, causal=ctx.causal), None
            ### END SOLUTION

    return Attention


# %% example=true
# Two simple placeholders for the passes, in which O is Q * K * V.
Product = attention_function(
    lambda Q, K, V, causal=False: (Q * K * V, Q.sum(1)),
    lambda Q, K, V, O, L, dO, causal=False: (dO * K * V, dO * Q * V, dO * Q * K),
)
inputs = [torch.tensor([[x]], requires_grad=True) for x in (2.0, 3.0, 5.0)]
torch.autograd.grad(Product.apply(*inputs, False), inputs)

# %% test="gradcheck" points=2 seconds=30
checks.autograd.gradcheck(attention_function, T=4, d=3, dv=3)
### BEGIN HIDDEN TESTS
checks.autograd.gradcheck(attention_function, T=5, d=2, dv=3, seed=406)
### END HIDDEN TESTS

# %% test="saved_tensors" points=1
checks.autograd.saved(attention_function, T=5, d=2, dv=3)
### BEGIN HIDDEN TESTS
checks.autograd.saved(attention_function, T=3, d=2, dv=2, causal=True, seed=407)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. The given `backward` takes seven arguments, and autograd passes you only one of them. Where must
#    the other six come from?
# 2. Five of the six are tensors, and one is not. `Power` shows how to save each kind. Your `forward`
#    has four arguments after `ctx`, so how many results must your `backward` return?

# %% [markdown]
# ## How much memory did we save?
#
# PyTorch can call a function of ours, a hook, whenever it saves a tensor for the backward pass. This
# cell uses a hook to add up the sizes of those tensors, for plain attention and for your function. Then
# it checks your gradients on a real GPT-2 head.
#
# **Predict:** at what $T$ does $P$ become as large as $Q$, $K$, $V$ and $O$ together?


# %%
def on_tensors(function, **options):
    def wrapped(*tensors, causal=False):
        arrays = (x.detach().numpy() for x in tensors)
        return tuple(map(torch.as_tensor, function(*arrays, causal=causal, **options)))

    return wrapped


Flash = attention_function(
    on_tensors(naive_forward), on_tensors(flash_attention_backward, block_q=64, block_k=64)
)


def plain(Q, K, V):
    return torch.softmax(Q @ K.T / math.sqrt(Q.shape[1]), dim=1) @ V


def flash(Q, K, V):
    return Flash.apply(Q, K, V, False)


def saved_bytes(attention, T):
    sizes = {}  # by address, since one tensor may be saved by two operations

    def note(tensor):
        sizes[tensor.data_ptr()] = tensor.nbytes
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        attention(*(torch.randn(T, 64, requires_grad=True) for _ in "QKV"))
    return sum(sizes.values())


lengths = [64, 128, 256, 512, 1024, 2048, 4096]
saved = {f.__name__: [saved_bytes(f, T) for T in lengths] for f in (flash, plain)}
plots.costs.memory(
    lengths,
    {"plain": saved["plain"], "recomputing": saved["flash"]},
    finding=f"At T={lengths[-1]}, plain attention stores {saved['plain'][-1] / saved['flash'][-1]:.0f} times "
    "as much for the backward pass",
    basis="Measured with PyTorch's saved-tensor hooks: one head, d=64, float32. Q, K and V are included.",
)

head = activations.gpt2_heads()[3]
inputs = [torch.tensor(x, requires_grad=True) for x in (head.Q, head.K, head.V)]
ours, theirs = (torch.autograd.grad(f(*inputs).square().sum(), inputs) for f in (flash, plain))
errors = [(a - b).abs().max() / b.abs().max() for a, b in zip(ours, theirs, strict=True)]
print(f"GPT-2 {head.name}: relative difference from autograd's gradients {max(errors):.0e}")

# %% [markdown]
# $P$ is as large as the other four at $T = 4d$, which is only 256 tokens. For longer sequences, it
# takes most of the memory.
#
# ## More arithmetic, less time
#
# Recomputation costs extra arithmetic. Count the matmuls, each of which takes $2T^2d$ FLOP. The forward
# pass has two. The ordinary backward pass has four, for $dV$, $dP$, $dQ$ and $dK$. Our backward pass
# has a fifth, which recomputes $S$. So we do seven matmuls instead of six, which is one sixth more
# arithmetic.
#
# Now compare that with the memory traffic, as in notebook 1. Recomputing one score costs $2d = 128$
# FLOP. Storing it costs at least one write and one read, which is 4 bytes in [[bf16]]. In the time that
# an RTX 4080 takes to move those bytes, it could do more than 500 FLOP. *Recomputing a score is faster
# than storing it and loading it.* In addition, $dP$ and $dS$, which are also $T \times T$ matrices, now
# never leave the chip.
#
# Here is what the authors of FlashAttention measured.

# %%
paper = published.quoted("dao2022_figure2")
plots.costs.paper_comparison(paper)
print(
    f"By our count, the forward pass alone is {64 * 16 * 2 * (2 * 1024**2 * 64) / 1e9:.0f} GFLOP."
)

# %% [markdown]
# The time fell because the traffic fell, although the arithmetic increased. Compare only the paper's
# *ratios* with ours. Its FLOP counts are smaller than our count for the forward pass alone, so the
# authors must have counted in a different way.
#
# ## Check yourself

# %% [markdown] quiz=true
# **1. Besides Q, K and V, which of these does FlashAttention save for the backward pass?**
#
# - [ ] P, in tiles :: All the tiles together are as large as P. They are recomputed instead.
# - [x] O :: It is needed to compute D, and it is no larger than V.
# - [x] L :: It is one number for each row, and it turns the recomputed scores into probabilities.
# - [ ] D :: D depends on dO, which does not exist until the backward pass.

# %% [markdown] quiz=true
# **2. FlashAttention's backward pass does more arithmetic than the ordinary one. Why is it faster?**
#
# - [x] The ordinary one is memory-bound :: Its tensor cores mostly wait for memory. Recomputation uses
#   that idle time, and removes the traffic that they were waiting for.
# - [ ] The recomputed P is less precise :: It is the same P, up to rounding.
# - [ ] It skips the masked tiles :: That helps too, but it is faster even with no mask.

# %% [markdown] quiz=true
# **3. Why does the backward pass need no running maximum?**
#
# - [ ] Gradients are too small to overflow :: The exponential is applied to the scores, which are as
#   large as in the forward pass.
# - [x] L is already known :: L is at least as large as the row's maximum, so $S - L$ is never positive.
#   Its exponential is the final probability.
# - [ ] D replaces it :: D is a weighted average of dP. It does not limit the size of the exponent.

# %% [markdown]
# ## Summary
#
# - The gradient of softmax is $dS = P \circ (dP - D)$. The other gradients are matmuls.
# - With $P = e^{S - L}$ and $D = \operatorname{rowsum}(dO \circ O)$, each tile can be processed
#   independently.
# - At the cost of one more matmul, no $T \times T$ array is ever stored in HBM.
#
# You now know the whole FlashAttention algorithm. The next step is to make it fast.
#
# **Next:** [notebook 5](05_triton_forward.ipynb) turns your forward pass into a real GPU kernel, which you can write and
# test without a GPU.
