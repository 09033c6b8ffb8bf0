"""Synthetic answers to notebooks 9 to 11, written from the student notebooks alone."""

from tests.answers import Answer, edit

CACHE = """
def kv_cache_bytes(T, n_layers, n_kv_heads, d, bytes_per_elem=2):
    keys = math.prod([n_layers, n_kv_heads, T, d]) * bytes_per_elem
    return keys + keys
"""

DECODE = """
def decode_attention(q, K, V):
    H, d = q.shape
    G = len(K)
    outputs, sums = [], []
    for queries, keys, values in zip(np.split(q, G), K, V):
        P, L = softmax(queries @ keys.T / np.sqrt(d))
        outputs.append(P @ values)
        sums.append(L)
    return np.concatenate(outputs), np.concatenate(sums)
"""

DECODE_EINSUM = """
def decode_attention(q, K, V):
    H, d = q.shape
    S = np.einsum("gnd,gtd->gnt", q.reshape(len(K), -1, d), K * d**-0.5)
    lse = np.logaddexp.reduce(S, axis=2)
    o = np.einsum("gnt,gte->gne", np.exp(S - lse[:, :, None]), V)
    return o.reshape(H, -1), lse.ravel()
"""

DECODE_BROADCAST = """
def decode_attention(q, K, V):
    H, d = q.shape
    G = len(K)
    P, L = softmax((q.reshape(G, -1, 1, d) * K[:, None]).sum(-1) / math.sqrt(d))
    return (P @ V).reshape(H, -1), L.reshape(H)
"""

SPLIT = """
def split_kv_attention(attend, q, K, V, bounds):
    parts = [attend(q, K[:, a:b], V[:, a:b]) for a, b in itertools.pairwise(bounds) if b > a]
    weights, lse = softmax(np.array([L for _, L in parts]).T)
    return np.einsum("hc,che->he", weights, np.array([o for o, _ in parts])), lse
"""

SPLIT_TREE = """
def split_kv_attention(attend, q, K, V, bounds):
    cuts = np.unique(bounds)
    if len(cuts) == 2:
        tokens = np.arange(*cuts)
        return attend(q, K.take(tokens, axis=1), V.take(tokens, axis=1))
    middle = len(cuts) // 2
    right, R = split_kv_attention(attend, q, K, V, cuts[middle:])
    left, L = split_kv_attention(attend, q, K, V, cuts[: middle + 1])
    share = (1 + np.tanh((R - L) / 2)) / 2
    return left + share[:, None] * (right - left), np.logaddexp(L, R)
"""

SPLIT_RUNNING = """
def split_kv_attention(attend, q, K, V, bounds):
    o, lse = np.zeros((len(q), V.shape[2])), np.zeros(len(q))
    for a, b in itertools.pairwise(bounds):
        if a < b:
            part, L = attend(q, K[:, a:b], V[:, a:b])
            new = np.logaddexp(lse, L)
            o = np.exp(lse - new)[:, None] * o + np.exp(L - new)[:, None] * part
            lse = new
    return o, lse
"""

LATENT = """
def latent_attention(q, C, W_k, W_v):
    rows = []
    for h in range(len(q)):
        p, _ = softmax(C @ (W_k[h] @ q[h]) / math.sqrt(q.shape[1]))
        rows.append((p @ C) @ W_v[h])
    return np.array(rows)
"""

LATENT_EINSUM = """
def latent_attention(q, C, W_k, W_v):
    S = np.einsum("hd,hcd,tc->ht", q, W_k, C, optimize="optimal") / q.shape[1] ** 0.5
    return np.einsum("ht,tc,hce->he", softmax(S)[0], C, W_v, optimize="optimal")
"""

WINDOW = """
def window_attention(Q, K, V, window, block):
    T, d = Q.shape
    O = np.empty((T, V.shape[1]))
    for q_start in range(0, T, block):
        q_end = min(q_start + block, T)
        first = max(0, q_start - window + 1)
        S = Q[q_start:q_end] @ K[first:q_end].T / math.sqrt(d)
        i, j = np.ogrid[q_start:q_end, first:q_end]
        S[(j > i) | (j <= i - window)] = -np.inf
        O[q_start:q_end] = softmax(S)[0] @ V[first:q_end]
    return O
"""

WINDOW_DIAGONALS = """
def window_attention(Q, K, V, window, block):
    T, d = Q.shape
    lse, O = (Q * K).sum(1) / d**0.5, V.copy()
    for age in range(1, min(window, T)):
        s = (Q[age:] * K[:-age]).sum(1) / d**0.5
        new = np.logaddexp(lse[age:], s)
        O[age:] = np.exp(lse[age:] - new)[:, None] * O[age:] + np.exp(s - new)[:, None] * V[:-age]
        lse[age:] = new
    return O
"""

CHOOSE = """
def choose_blocks(q, means, n):
    B = len(means)
    importance = softmax(q @ means.T / math.sqrt(q.shape[1]))[0].sum(axis=0)
    middle = sorted(range(1, B - 1), key=lambda b: -importance[b])
    return sorted({0, B - 1, *middle[: n - 2]})
"""

CHOOSE_BY_FORCE = """
def choose_blocks(q, means, n):
    importance = softmax(q @ means.T / math.sqrt(q.shape[1]))[0].sum(axis=0)
    importance[[0, -1]] = np.inf
    return sorted(np.argsort(importance)[-n:])
"""

CHOOSE_IN_LOGS = """
def choose_blocks(q, means, n):
    S = means @ q.T / q.shape[1] ** 0.5
    votes = np.logaddexp.reduce(S - np.logaddexp.reduce(S, axis=0), axis=1)
    kept = np.ones(len(means), dtype=bool)
    votes[[0, -1]] = np.inf
    while kept.sum() > n:
        kept[np.where(kept, votes, np.inf).argmin()] = False
    return np.flatnonzero(kept)
"""

SELECTED = """
def selected_attention(q, K, V, chosen, block):
    tokens = [t for b in chosen for t in range(b * block, min((b + 1) * block, len(K)))]
    return softmax(q @ K[tokens].T / math.sqrt(q.shape[1]))[0] @ V[tokens]
"""

SELECTED_MASK = """
def selected_attention(q, K, V, chosen, block):
    keep = np.isin(np.arange(len(K)) // block, chosen)
    S = np.inner(q, np.compress(keep, K, axis=0)) / np.sqrt(K.shape[1])
    return np.array([np.average(V[keep], axis=0, weights=np.exp(s - s.max())) for s in S])
"""

LINEAR = """
def linear_attention(Q, K, V, state, block):
    O = np.empty(V.shape)
    for start in range(0, len(Q), block):
        rows = slice(start, start + block)
        O[rows] = Q[rows] @ state + np.tril(Q[rows] @ K[rows].T) @ V[rows]
        state = state + K[rows].T @ V[rows]
    return O, state
"""

LINEAR_SUBTRACTING = """
def linear_attention(Q, K, V, state, block):
    cuts, M, pieces = range(block, len(Q), block), state.copy(), []
    for q, k, v in zip(*(np.split(X, cuts) for X in (Q, K, V))):
        M += np.tensordot(k, v, axes=(0, 0))
        pieces.append(q.dot(M) - np.triu(np.inner(q, k), 1).dot(v))
    return np.vstack(pieces), M
"""

QUANTIZE = """
def quantize_int8(X, block):
    codes, scales = np.empty(X.shape, dtype=np.int8), []
    for start in range(0, len(X), block):
        rows = slice(start, start + block)
        scale = np.abs(X[rows]).max() / 127 or 1.0
        codes[rows] = np.round(X[rows] / scale)
        scales.append(scale)
    return codes, np.array(scales)
"""

QUANTIZE_REDUCEAT = """
def quantize_int8(X, block):
    tops = np.maximum.reduceat(abs(X).max(axis=1), np.arange(0, len(X), block))
    tops[tops == 0] = 127
    unit = X / tops.repeat(block)[: len(X), None]
    return np.floor(127 * unit + 0.5).astype("int8"), (tops / 127).tolist()
"""

INT8 = """
def int8_scores(quantize, Q, K, block, smooth):
    if smooth:
        K = K - K.mean(axis=0)
    (q, q_scales), (k, k_scales) = quantize(Q, block), quantize(K, block)
    scales = np.outer(q_scales[np.arange(len(Q)) // block], k_scales[np.arange(len(K)) // block])
    return (q.astype(np.int32) @ k.astype(np.int32).T) * scales / math.sqrt(Q.shape[1])
"""

INT8_DECODED = """
def int8_scores(quantize, Q, K, block, smooth):
    def decoded(X):
        codes, scales = quantize(X, block=block)
        return np.array([row * float(scales[i // block]) for i, row in enumerate(codes)])

    keys = decoded(K - smooth * K.sum(0) / len(K))
    return np.inner(decoded(Q), keys) * Q.shape[1] ** -0.5
"""

HADAMARD = """
def hadamard_rotation(signs):
    H = np.ones((1, 1))
    while len(H) < len(signs):
        H = np.kron([[1, 1], [1, -1]], H)
    return np.diag(signs) @ H / math.sqrt(len(signs))
"""

HADAMARD_BITS = """
def hadamard_rotation(signs):
    d = len(signs)
    return np.array(
        [[s * (-1) ** (i & j).bit_count() for j in reversed(range(d))] for i, s in enumerate(signs)]
    ) / d**0.5
"""

FP8 = """
def fp8_scores(Q, K, R, block):
    def rounded(X):
        out = np.zeros_like(X)
        for start in range(0, len(X), block):
            part = X[start : start + block]
            top = np.abs(part).max()
            if top > 0:
                out[start : start + block] = to_fp8(part * (448 / top)) * top / 448
        return out

    return rounded(Q @ R) @ rounded(K @ R).T / math.sqrt(Q.shape[1])
"""

FP8_SCALES_LAST = """
def fp8_scores(Q, K, R, block):
    def coded(X):
        tops = np.maximum.reduceat(abs(X).max(axis=1), np.arange(0, len(X), block))
        scales = np.where(tops > 0, tops / 448, 1).repeat(block)[: len(X), None]
        return to_fp8(np.clip(X / scales, -448, 448)), scales

    (q, a), (k, b) = coded(Q.dot(R)), coded(K.dot(R))
    return a * np.inner(q, k) * b.T / len(R) ** 0.5
"""

PIPELINE = """
def pipeline_time(stages, n_tiles):
    return sum(stages) + (n_tiles - 1) * max(stages)
"""

PIPELINE_SIMULATED = """
def pipeline_time(stages, n_tiles):
    free = [0] * len(stages)
    for _ in range(n_tiles):
        now = 0
        for unit, duration in enumerate(stages):
            now = free[unit] = max(now, free[unit]) + duration
    return now
"""

LAZY = """
def lazy_softmax(S, V, block, threshold):
    m = S[:, :block].max(axis=1)
    l, acc, rescales = np.zeros(len(S)), np.zeros((len(S), V.shape[1])), 0
    for start in range(0, S.shape[1], block):
        tile, values = S[:, start : start + block], V[start : start + block]
        top = tile.max(axis=1)
        if (top > m + threshold).any():
            new = np.maximum(m, top)
            alpha = np.exp(m - new)
            m, l, acc, rescales = new, l * alpha, acc * alpha[:, None], rescales + 1
        P = np.exp(tile - m[:, None])
        l, acc = l + P.sum(axis=1), acc + P @ values
    return m, l, acc, rescales
"""

LAZY_TWO_PASSES = """
def lazy_softmax(S, V, block, threshold):
    m, *later = np.maximum.reduceat(S, np.arange(0, S.shape[1], block), axis=1).T
    rescales = np.int64(0)
    for top in later:
        if max(top - m) > threshold:
            m, rescales = np.fmax(m, top), rescales + 1
    P = np.exp(S.T - m)
    return m, P.sum(0), P.T @ V, rescales
"""


def answer(exercise, name, source, cause=None):
    return Answer(exercise, f"varied_{name}", source, cause, ci_only=exercise == "fp8_scores")


ANSWERS = [
    answer("kv_cache_bytes", "keys_twice", CACHE),
    answer(
        "kv_cache_bytes",
        "two_bytes_always",
        edit(CACHE, "* bytes_per_elem", "* 2"),
        "takes bytes_per_elem",
    ),
    answer("decode_attention", "split_queries", DECODE),
    answer("decode_attention", "einsum", DECODE_EINSUM),
    answer("decode_attention", "broadcast_product", DECODE_BROADCAST, "broadcast"),
    answer(
        "decode_attention",
        "scaled_by_dv",
        edit(DECODE, "sqrt(d)", "sqrt(V.shape[2])"),
        "head dimension of V",
    ),
    answer(
        "decode_attention",
        "dealt_like_cards",
        edit(DECODE, "np.split(q, G)", "[q[g::G] for g in range(G)]"),
        "H/G consecutive query heads",
    ),
    answer("split_kv_attention", "stacked", SPLIT),
    answer("split_kv_attention", "tree", SPLIT_TREE),
    answer("split_kv_attention", "lse_starts_at_zero", SPLIT_RUNNING, "lse starts at 0"),
    answer(
        "split_kv_attention",
        "skips_single_tokens",
        edit(SPLIT, "b > a", "b > a + 1"),
        "chunk of one token",
    ),
    answer(
        "split_kv_attention",
        "one_maximum_for_all_heads",
        edit(
            SPLIT,
            "weights, lse = softmax(np.array([L for _, L in parts]).T)",
            "Ls = np.array([L for _, L in parts]).T\n"
            "    lse = Ls.max() + np.log(np.exp(Ls - Ls.max()).sum(axis=1))\n"
            "    weights = np.exp(Ls - lse[:, None])",
        ),
        "each head its own maximum",
    ),
    answer("latent_attention", "head_by_head", LATENT),
    answer("latent_attention", "einsum_finds_the_order", LATENT_EINSUM),
    answer(
        "latent_attention",
        "values_expanded",
        edit(LATENT, "(p @ C) @ W_v[h]", "p @ (C @ W_v[h])"),
        "into values",
    ),
    answer(
        "latent_attention",
        "brackets_left_out",
        edit(LATENT, "(W_k[h] @ q[h])", "W_k[h] @ q[h]"),
        "into keys",
    ),
    answer("window_attention", "one_slice", WINDOW),
    answer("window_attention", "by_diagonals", WINDOW_DIAGONALS),
    answer(
        "window_attention",
        "slice_from_last_row",
        edit(WINDOW, "q_start - window + 1", "q_end - window"),
        "block's last row",
    ),
    answer(
        "window_attention",
        "slice_one_short",
        edit(WINDOW, "window + 1", "window + 2"),
        "one key too late",
    ),
    answer(
        "window_attention",
        "mask_of_ten_thousand",
        edit(WINDOW, "-np.inf", "-1e4"),
        "Mask with -inf",
    ),
    answer("choose_blocks", "sorted_middle", CHOOSE),
    answer("choose_blocks", "drops_the_weakest", CHOOSE_IN_LOGS),
    answer(
        "choose_blocks",
        "last_zero_places",
        edit(CHOOSE, "-importance[b]", "importance[b]", "[: n - 2]", "[-(n - 2) :]"),
        "is the whole of x",
    ),
    answer(
        "choose_blocks", "ends_given_one_vote", edit(CHOOSE_BY_FORCE, "np.inf", "1"), "as high as H"
    ),
    answer(
        "choose_blocks",
        "ends_given_every_vote",
        edit(CHOOSE_BY_FORCE, "np.inf", "len(q)"),
        "as high as H",
    ),
    answer(
        "choose_blocks",
        "softmax_over_the_middle",
        edit(
            CHOOSE,
            "    importance =",
            "    if B <= n:\n        return list(range(B))\n    importance =",
            "means.T",
            "means[1:-1].T",
            "importance[b]",
            "importance[b - 1]",
        ),
        "over all the blocks",
    ),
    answer("selected_attention", "token_list", SELECTED),
    answer("selected_attention", "boolean_mask", SELECTED_MASK),
    answer(
        "selected_attention",
        "last_token_repeated",
        edit(
            SELECTED,
            "[t for",
            "[min(t, len(K) - 1) for",
            "min((b + 1) * block, len(K))",
            "(b + 1) * block",
        ),
        "last block ends",
    ),
    answer(
        "selected_attention",
        "scales_the_whole_cache",
        edit(
            SELECTED, "K[tokens].T / math.sqrt(q.shape[1])", "(K / math.sqrt(q.shape[1]))[tokens].T"
        ),
        "all of K or V is copied",
    ),
    answer("linear_attention", "as_written", LINEAR),
    answer("linear_attention", "subtracts_the_future", LINEAR_SUBTRACTING),
    answer(
        "linear_attention",
        "own_key_subtracted",
        edit(LINEAR_SUBTRACTING, "k), 1)", "k))"),
        "diagonal is masked",
    ),
    answer(
        "linear_attention",
        "state_by_outer_products",
        edit(
            LINEAR,
            "K[rows].T @ V[rows]\n",
            "sum(np.outer(k, v) for k, v in zip(K[rows], V[rows]))\n",
        ),
        "one token at a time",
    ),
    answer("quantize_int8", "loop", QUANTIZE),
    answer("quantize_int8", "reduceat", QUANTIZE_REDUCEAT),
    answer(
        "quantize_int8",
        "half_added_then_cut",
        edit(QUANTIZE, "np.round(X[rows] / scale)", "X[rows] / scale + 0.5"),
        "only positive numbers",
    ),
    answer(
        "quantize_int8",
        "nearly_zero_is_zero",
        edit(
            QUANTIZE,
            "np.abs(X[rows]).max() / 127 or 1.0",
            "1.0 if np.allclose(X[rows], 0) else np.abs(X[rows]).max() / 127",
        ),
        "exact zeros",
    ),
    answer(
        "quantize_int8",
        "floor_under_the_maximum",
        edit(
            QUANTIZE,
            "np.abs(X[rows]).max() / 127 or 1.0",
            "max(np.abs(X[rows]).max(), 1e-12) / 127",
        ),
        "set no minimum scale",
    ),
    answer("int8_scores", "outer_scales", INT8),
    answer("int8_scores", "decoded_first", INT8_DECODED),
    answer("int8_scores", "sixteen_bit_sum", INT8.replace("int32", "int16"), "overflows 16 bits"),
    answer(
        "int8_scores",
        "one_mean_for_everything",
        edit(INT8, "mean(axis=0)", "mean()"),
        "One number is subtracted",
    ),
    answer("hadamard_rotation", "kron", HADAMARD),
    answer("hadamard_rotation", "bit_counts", HADAMARD_BITS),
    answer(
        "hadamard_rotation",
        "signs_broadcast",
        edit(HADAMARD, "np.diag(signs) @ H", "signs * H"),
        "multiply the columns",
    ),
    answer("fp8_scores", "loop", FP8),
    answer("fp8_scores", "scales_last", FP8_SCALES_LAST),
    answer(
        "fp8_scores",
        "only_scales_down",
        edit(FP8, "np.abs(part).max()", "max(np.abs(part).max(), 448)"),
        "becomes 448",
    ),
    answer("pipeline_time", "formula", PIPELINE),
    answer("pipeline_time", "simulated", PIPELINE_SIMULATED),
    answer(
        "pipeline_time",
        "in_lockstep",
        edit(PIPELINE, "sum(stages) + (n_tiles - 1)", "(len(stages) + n_tiles - 1)"),
        "as slow as the slowest",
    ),
    answer("lazy_softmax", "one_if", LAZY),
    answer("lazy_softmax", "two_passes", LAZY_TWO_PASSES),
    answer(
        "lazy_softmax",
        "only_rows_over_move",
        edit(LAZY, "np.maximum(m, top)", "np.where(top > m + threshold, top, m)"),
        "update m in every row",
    ),
    answer(
        "lazy_softmax",
        "maxima_of_whole_tile",
        edit(LAZY, "(top > m + threshold).any()", "top.max() > m.max() + threshold"),
        "any one row",
    ),
]
