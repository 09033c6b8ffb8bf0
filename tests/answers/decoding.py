"""Synthetic answers to notebook 09."""

from tests.answers import Answer, edit

CACHE = """
def kv_cache_bytes(T, n_layers, n_kv_heads, d, bytes_per_elem=2):
    per_token = n_layers * n_kv_heads * (d + d)
    return T * per_token * bytes_per_elem
"""

BY_GROUP = """
def decode_attention(q, K, V):
    H, d = q.shape
    G = len(K)
    size = H // G
    o, lse = np.empty((H, V.shape[2])), np.empty(H)
    for g in range(G):
        mine = slice(g * size, (g + 1) * size)
        S = q[mine] @ K[g].T / math.sqrt(d)
        P, lse[mine] = softmax(S)
        o[mine] = P @ V[g]
    return o, lse
"""

BY_HEAD = """
def decode_attention(query, keys, values):
    rows, logs = [], []
    for h, x in enumerate(query):
        g = h * len(keys) // len(query)
        s = keys[g].dot(x) * len(x) ** -0.5
        logs.append(np.logaddexp.reduce(s))
        rows.append(np.exp(s - logs[-1]).dot(values[g]))
    return [np.array(rows), logs]
"""

EINSUM = """
def decode_attention(q, K, V):
    G, T, d = K.shape
    S = np.einsum("gnd,gtd->gnt", q.reshape(G, -1, d), K / np.sqrt(d), optimize=True)
    P, lse = softmax(S)
    print("scores", S.shape)
    return np.einsum("gnt,gtv->gnv", P, V.copy()).reshape(len(q), -1), lse.ravel()
"""

REPEATED = """
def decode_attention(q, K, V):
    K, V = np.repeat(K, len(q) // len(K), axis=0), np.repeat(V, len(q) // len(V), axis=0)
    P, lse = softmax(np.einsum("hd,htd->ht", q, K) / math.sqrt(q.shape[1]))
    return np.einsum("ht,htv->hv", P, V), lse
"""

STACKED = """
def split_kv_attention(attend, q, K, V, bounds):
    os, Ls = [], []
    for a, b in zip(bounds, bounds[1:]):
        if a == b:
            continue
        o, L = attend(q, K[:, a:b], V[:, a:b])
        os.append(o)
        Ls.append(L)
    os, Ls = np.array(os), np.array(Ls)
    top = Ls.max(axis=0)
    lse = top + np.log(np.exp(Ls - top).sum(axis=0))
    w = np.exp(Ls - lse)
    return (w[:, :, None] * os).sum(axis=0), lse
"""

RUNNING = """
def split_kv_attention(attend, q, K, V, bounds):
    o, lse = 0.0, np.full(len(q), -np.inf)
    cuts = sorted(set(bounds))
    for a, b in reversed(list(itertools.pairwise(cuts))):
        part, L = attend(q=q, K=K[:, a:b].copy(), V=V[:, a:b].copy())
        total = np.logaddexp(lse, L)
        o = np.exp(lse - total)[:, None] * o + np.exp(L - total)[:, None] * part
        lse = total
    return o, lse
"""

TREE = """
def split_kv_attention(attend, q, K, V, bounds):
    bounds = list(dict.fromkeys(bounds))
    if len(bounds) == 2:
        tokens = np.arange(*bounds)
        return attend(q, K.take(tokens, 1), V.take(tokens, 1))
    half = len(bounds) // 2
    o1, L1 = split_kv_attention(attend, q, K, V, bounds[: half + 1])
    o2, L2 = split_kv_attention(attend, q, K, V, bounds[half:])
    L = np.logaddexp(L1, L2)
    return o1 + np.exp(L2 - L)[:, None] * (o2 - o1), L
"""

ABSORBED = """
def latent_attention(q, C, W_k, W_v):
    H, d = q.shape
    o = np.empty((H, W_v.shape[2]))
    for h in range(H):
        s = C @ (W_k[h] @ q[h]) / math.sqrt(d)
        p = softmax(s)[0]
        o[h] = (p @ C) @ W_v[h]
    return o
"""

BATCHED = """
def latent_attention(q, C, W_k, W_v):
    S = q[:, None] @ (W_k / q.shape[1] ** 0.5).mT @ C.T
    return (softmax(S)[0] @ C @ W_v)[:, 0]
"""

ONE_EINSUM = """
def latent_attention(q, C, W_k, W_v):
    z = (q[:, None, :] * W_k).sum(-1)
    P = softmax(np.einsum("hc,tc->ht", z, C) / np.sqrt(q.shape[1]))[0]
    return np.einsum("hc,hcv->hv", np.einsum("ht,tc->hc", P, C), W_v).tolist()
"""

STREAMED = """
def latent_attention(q, C, W_k, W_v):
    z = np.stack([W @ x for W, x in zip(W_k, q)]) * np.log2(np.e) / q.shape[1] ** 0.5
    m, l, acc = np.full((len(q), 1), -np.inf), 0, 0
    for a in range(0, len(C), 7):
        S = z @ C[a : a + 7].T
        new = np.maximum(m, S.max(1, keepdims=True))
        P, alpha = np.exp2(S - new), np.exp2(m - new)
        m, l, acc = new, alpha * l + P.sum(1, keepdims=True), alpha * acc + P @ C[a : a + 7]
    return ((acc / l)[:, :, None] * W_v).sum(1)
"""

PLANNED = """
def latent_attention(q, C, W_k, W_v):
    S = np.einsum("hd,hcd,tc->ht", q, W_k, C, optimize=True) / math.sqrt(q.shape[1])
    return np.einsum("ht,tc,hcv->hv", softmax(S)[0], C, W_v, optimize=True)
"""


def family(exercise, base):
    """Makes variants of `base`: right ones have no cause."""
    return lambda name, cause, *pairs: Answer(exercise, name, edit(base, *pairs), cause)


cache = family("kv_cache_bytes", CACHE)
decode = family("decode_attention", BY_GROUP)
split = family("split_kv_attention", STACKED)
latent = family("latent_attention", ABSORBED)
SCORES = "C @ (W_k[h] @ q[h])"

ANSWERS = [
    cache("per_token", None),
    cache("numpy_float", None, "return T", "return np.float64(T)"),
    cache("keys_only", "only one of them", "(d + d)", "d"),
    cache("with_queries", "Queries are not cached", "(d + d)", "3 * d"),
    cache("one_layer", "Every layer", "n_layers * n_kv", "n_kv"),
    cache("entries", "bytes_per_elem bytes", " * bytes_per_elem", ""),
    decode("by_group", None),
    Answer("decode_attention", "by_head", BY_HEAD),
    Answer("decode_attention", "einsum_with_plain_copies", EINSUM),
    Answer("decode_attention", "repeated", REPEATED, "copies the cache for each query head"),
    decode(
        "broadcast_product",
        "copies the cache for each query head",
        "q[mine] @ K[g].T",
        "(q[mine, None] * K[g]).sum(-1)",
    ),
    decode(
        "values_copied",
        "copies the cache for each query head",
        "P @ V[g]",
        "(P[:, None] @ V[[g] * size])[:, 0]",
    ),
    decode("dealt_in_turn", "alternate between KV heads", "g * size, (g + 1) * size", "g, H, G"),
    decode("first_kv_head", "reads KV head 0", "K[g]", "K[0]", "V[g]", "V[0]"),
    decode("unscaled", "not scaled", " / math.sqrt(d)", ""),
    decode("scaled_by_length", "number of tokens", "sqrt(d)", "sqrt(K.shape[1])"),
    decode(
        "masked", "no causal mask", "softmax(S)", "softmax(S - 1e9 * (np.arange(len(S.T)) > 0))"
    ),
    decode("base_two", "base 2", "return o, lse", "return o, lse / np.log(2)"),
    decode("no_lse", r"should return \(o, lse\)", "return o, lse", "return o"),
    decode("output_is_d_wide", "dv differs from d", "V.shape[2]", "d"),
    decode(
        "unshifted",
        "exp overflows",
        "P, lse[mine] = softmax(S)",
        "lse[mine] = np.log(np.exp(S).sum(1)); P = np.exp(S - lse[mine, None])",
    ),
    decode(
        "scales_q_in_place",
        "changed its input q",
        " / math.sqrt(d)",
        "",
        "    size",
        "    q /= d**0.5; size",
    ),
    split("stacked", None),
    Answer("split_kv_attention", "running_backwards", RUNNING),
    Answer("split_kv_attention", "tree", TREE),
    split("mean", "equal weights", "np.exp(Ls - lse)", "np.ones_like(Ls) / len(Ls)"),
    split(
        "by_length", "by their length", "np.exp(Ls - lse)", "np.diff(bounds)[:, None] / bounds[-1]"
    ),
    split("weights_are_logs", "a logarithm", "np.exp(Ls - lse)", "Ls / Ls.sum(axis=0)"),
    split("not_normalised", "do not sum to 1", "Ls - lse", "Ls - top"),
    split("softmax_over_heads", "across heads", "np.exp(Ls - lse)", "softmax(Ls)[0]"),
    split("lse_added", "lse values are added", "axis=0), lse", "axis=0), Ls.sum(axis=0)"),
    split(
        "half_lse",
        "rounded to float16",
        "    top = ",
        "    Ls = Ls.astype(np.float16).astype(float)\n    top = ",
    ),
    split("only_32_chunks", "a fixed number of chunks", "bounds[1:])", "bounds[1:33])"),
    split("empty_chunk", "when a chunk is empty", "a == b", "False"),
    split("slices_heads", "tokens lie along axis 1", "K[:, a:b], V[:, a:b]", "K[a:b], V[a:b]"),
    split("unshifted", "only differences", "Ls.max(axis=0)", "0"),
    split("one_maximum", "each head its own maximum", "Ls.max(axis=0)", "Ls.max()"),
    split("no_split", "once for each chunk", "zip(bounds, bounds[1:])", "[(0, bounds[-1])]"),
    Answer(
        "split_kv_attention",
        "own_scores",
        edit(
            STACKED,
            "        os.append(o)",
            "        S = q.reshape(len(K), -1, 4) @ K[:, a:b].mT / 2\n"
            "        L = softmax(S)[1].ravel()\n"
            "        os.append(o)",
        ),
        "scores of your own",
    ),
    Answer(
        "split_kv_attention",
        "stale_lse",
        edit(RUNNING, "lse = total", "lse = np.maximum(lse, L)"),
        "largest chunk's lse",
    ),
    latent("by_head", None),
    Answer("latent_attention", "batched", BATCHED),
    Answer("latent_attention", "streamed", STREAMED),
    Answer("latent_attention", "planned_by_einsum", PLANNED),
    latent("weights_from_lse", None, "softmax(s)[0]", "np.exp(s - np.logaddexp.reduce(s))"),
    latent("multi_dot", None, SCORES, "np.linalg.multi_dot([C, W_k[h], q[h]])"),
    Answer("latent_attention", "einsum", ONE_EINSUM),
    latent("left_to_right", "expands the cache into keys", SCORES, "C @ W_k[h] @ q[h]"),
    latent("values_expanded", "into values", "(p @ C) @ W_v[h]", "p @ (C @ W_v[h])"),
    latent(
        "a_key_at_a_time",
        "into keys",
        SCORES,
        "np.array([(row @ W_k[h]) @ q[h] for row in C])",
    ),
    latent("einsum_keys", "into keys", SCORES, 'np.einsum("tc,cd->td", C, W_k[h]) @ q[h]'),
    latent("wide_scores", "as large as the expanded", SCORES, "(C @ (W_k[h] * q[h])).sum(1)"),
    latent("latent_scale", "still 1/√d", "sqrt(d)", "sqrt(C.shape[1])"),
    latent("transposed", "shape after each product", "W_k[h] @", "W_k[h].T @"),
    latent("shared_matrices", "head 0's", "W_k[h]", "W_k[0]", "W_v[h]", "W_v[0]"),
    latent("unshifted", "exp overflows", "softmax(s)[0]", "np.exp(s) / np.exp(s).sum()"),
]
