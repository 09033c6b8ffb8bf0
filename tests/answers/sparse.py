"""Synthetic answers to notebook 10."""

from tests.answers import Answer, edit
from tests.answers.decoding import family

SLICED = """
def window_attention(Q, K, V, window, block):
    T, d = Q.shape
    O = np.empty((T, V.shape[1]))
    for a in range(0, T, block):
        b = min(a + block, T)
        lo, hi = max(a - window + 1, 0), b
        i, j = np.arange(a, b)[:, None], np.arange(lo, hi)[None, :]
        S = Q[a:b] @ K[lo:hi].T / math.sqrt(d)
        S = np.where((j <= i) & (j > i - window), S, -np.inf)
        O[a:b] = softmax(S)[0] @ V[lo:hi]
    return O
"""

BY_ROW = """
def window_attention(Q, K, V, window, block):
    rows = []
    for i, q in enumerate(Q):
        keys, values = K[: i + 1][-window:], V[: i + 1][-window:]
        rows.append(softmax(np.einsum("d,td->t", q, keys) / len(q) ** 0.5)[0] @ values)
    return rows
"""

ALIGNED_TILES = """
def window_attention(Q, K, V, window, block):
    T, d = Q.shape
    out = []
    for a in range(0, T, block):
        i = np.arange(a, min(a + block, T))[:, None]
        m, l, acc = np.full(i.shape, -np.inf), 0, 0
        for k in range(a, -1, -block):
            if k + block - 1 <= a - window:
                break
            j = np.arange(k, min(k + block, T))
            S = np.where((j <= i) & (i - j < window), Q[i[:, 0]] @ K[j].T / d**0.5, -np.inf)
            new = np.maximum(m, S.max(1, keepdims=True))
            P, alpha = np.exp(S - new), np.exp(m - new)
            m, l, acc = new, alpha * l + P.sum(1, keepdims=True), alpha * acc + P @ V[j]
        out.append(acc / l)
    return np.vstack(out)
"""

RANKED = """
def choose_blocks(q, means, n):
    B = len(means)
    S = q @ means.T / math.sqrt(q.shape[1])
    votes = softmax(S)[0].sum(axis=0)
    middle = sorted(range(1, B - 1), key=lambda b: -votes[b])
    return sorted({0, B - 1, *middle[: n - 2]})
"""

PARTITIONED = """
def choose_blocks(q, means, n):
    if n >= len(means):
        return np.arange(len(means))
    votes = softmax(q.dot(means.T) * q.shape[1] ** -0.5)[0].mean(0)
    votes[0] = votes[-1] = 2
    return np.sort(np.argpartition(votes, -n)[-n:]).astype(np.int32)
"""

GATHERED = """
def selected_attention(q, K, V, chosen, block):
    parts = [slice(b * block, (b + 1) * block) for b in chosen]
    keys = np.vstack([K[part] for part in parts])
    values = np.vstack([V[part] for part in parts])
    S = q @ keys.T / math.sqrt(q.shape[1])
    return softmax(S)[0] @ values
"""

MERGED = """
def selected_attention(q, K, V, chosen, block):
    outputs, logs = [], []
    for b in chosen:
        P, L = softmax(q @ K[b * block :][:block].T / math.sqrt(q.shape[1]))
        outputs.append(P @ V[b * block :][:block])
        logs.append(L)
    return np.einsum("hb,bhv->hv", softmax(np.transpose(logs))[0], np.array(outputs))
"""

MASKED = """
def selected_attention(q, K, V, chosen, block):
    keep = np.isin(np.arange(len(K)) // block, chosen)
    S = q @ K[keep].T
    return softmax(S / math.sqrt(q.shape[1]))[0] @ V[keep]
"""

BLOCKED = """
def linear_attention(Q, K, V, state, block):
    M, out = state.copy(), []
    for a in range(0, len(Q), block):
        q, k, v = Q[a : a + block], K[a : a + block], V[a : a + block]
        tile = (q @ k.T) * np.tri(len(q))
        out.append(q @ M + tile @ v)
        M += k.T @ v
    return np.vstack(out), M
"""

PADDED = """
def linear_attention(Q, K, V, state, block):
    T = len(Q)
    Q, K, V = (np.pad(X, ((0, -T % block), (0, 0))).reshape(-1, block, X.shape[1]) for X in (Q, K, V))
    O = np.tril(np.einsum("nid,njd->nij", Q, K)) @ V
    for n in range(len(Q)):
        O[n] += Q[n] @ state
        state = state + np.einsum("jd,jv->dv", K[n], V[n])
    return [O.reshape(-1, V.shape[2])[:T], state]
"""

QUADRATIC = """
def linear_attention(Q, K, V, state, block):
    return Q @ state + np.tril(Q @ K.T) @ V, state + K.T @ V
"""

RECURRENT = """
def linear_attention(Q, K, V, state, block):
    O = np.empty(V.shape)
    for i in range(len(Q)):
        state = state + np.outer(K[i], V[i])
        O[i] = Q[i] @ state
    return O, state
"""

CUMULATIVE = """
def linear_attention(Q, K, V, state, block):
    states = state + np.cumsum(K[:, :, None] * V[:, None, :], axis=0)
    return np.einsum("td,tdv->tv", Q, states), states[-1]
"""

window = family("window_attention", SLICED)
choose = family("choose_blocks", RANKED)
selected = family("selected_attention", GATHERED)
masked = family("selected_attention", MASKED)
linear = family("linear_attention", BLOCKED)
FIRST_KEY, VOTES = "max(a - window + 1, 0)", "softmax(S)[0].sum(axis=0)"
MASK = "(j <= i) & (j > i - window)"

ANSWERS = [
    window("sliced", None),
    window("one_key_to_spare", None, FIRST_KEY, "max(a - window, 0)"),
    Answer("window_attention", "by_row", BY_ROW),
    Answer("window_attention", "aligned_tiles", ALIGNED_TILES),
    window("too_long", "one key too long", "j > i", "j >= i"),
    window("too_short", "one key too short", "j > i - window", "j > i - window + 1"),
    window("both_sides", "attend to future keys", MASK, "abs(i - j) < window"),
    window("causal_only", "`window` is ignored", MASK, "j <= i"),
    window("own_block", "only to their own block", FIRST_KEY, "a"),
    window("one_block_back", "One earlier block", FIRST_KEY, "max(a - block, 0)"),
    window("negative_start", "negative slice start", FIRST_KEY, "a - window + 1"),
    window("local_positions", "whole sequence", "np.arange(a, b)", "np.arange(b - a)"),
    window("zero_mask", "set to 0", "-np.inf", "0"),
    window("finite_mask", "Mask with -inf", "-np.inf", "-1e4"),
    window("two_keys_too_far", "far before the window", FIRST_KEY, "max(0, a - window - 1)"),
    window("whole_past", "far before the window", FIRST_KEY, "0"),
    window("whole_future", "far in the future", "0), b", "0), T"),
    window(
        "scores_then_slices",
        "far before the window",
        "Q[a:b] @ K[lo:hi].T",
        "(Q[a:b] @ K[:hi].T)[:, lo:]",
    ),
    window(
        "whole_mask",
        "T×T array",
        MASK,
        "band[a:b, lo:hi]",
        "    for a",
        "    band = np.tri(T, dtype=bool) & ~np.tri(T, k=-window, dtype=bool)\n    for a",
    ),
    choose("ranked", None),
    Answer("choose_blocks", "partitioned", PARTITIONED),
    choose("least", "least important", "-votes[b]", "votes[b]"),
    choose("raw_scores", "raw scores are added", VOTES, "S.sum(axis=0)"),
    choose("first_head", "Only the first head", VOTES, "S[0]"),
    choose("loudest_head", "by their maximum", ".sum(axis=0)", ".max(axis=0)"),
    choose("unscaled", "not scaled", " / math.sqrt(q.shape[1])", ""),
    choose("two_extra", "count towards n", "n - 2", "n"),
    choose("no_sink", "first or last block is missing", "{0, B", "{B", "n - 2", "n - 1"),
    choose(
        "by_rank",
        "out of order",
        "sorted({0, B - 1, *middle[: n - 2]})",
        "[0, B - 1, *middle[: n - 2]]",
    ),
    choose("one_block_twice", "chosen twice", "{0,", "[0,", "]})", "]])"),
    choose(
        "a_mask",
        "list of block numbers",
        "return sorted(",
        "return np.isin(range(B), list(",
        "]})",
        "]}))",
    ),
    choose(
        "softmax_over_the_middle",
        "over all the blocks",
        "    votes",
        "    if B > 2:\n        S[:, [0, -1]] = -np.inf\n    votes",
    ),
    selected("gathered", None),
    Answer("selected_attention", "merged", MERGED),
    masked("boolean_index", None),
    masked(
        "list_of_tokens",
        None,
        "np.isin(np.arange(len(K)) // block, chosen)",
        "[j for j in list(range(len(K))) if j // block in chosen]",
    ),
    masked("scores_everything", "computed, and then masked", "q @ K[keep].T", "(q @ K.T)[:, keep]"),
    masked(
        "zero_weights",
        "NaNs in those blocks",
        "@ V[keep]",
        "@ (np.eye(len(K))[keep] @ V)",
    ),
    masked("copies_the_cache", "all of K or V is copied", "K[keep]", "K.copy()[keep]"),
    masked("token_numbers", "used as token numbers", " // block", ""),
    masked(
        "whole_denominator",
        "blocks that were not chosen",
        "K[keep]",
        "K",
        "[0] @ V[keep]",
        "[0][:, keep] @ V[keep]",
    ),
    selected("no_clamp", "shorter last block", "slice(", "np.arange("),
    selected(
        "values_sorted",
        "out of order",
        "[V[part] for part in parts]",
        "[V[p] for p in sorted(parts, key=lambda p: p.start)]",
    ),
    Answer(
        "selected_attention",
        "blocks_averaged",
        edit(MERGED, "np.transpose(logs)", "0 * np.transpose(logs)"),
        "normalised separately",
    ),
    linear("blocked", None),
    linear("outer_products", None, "k.T @ v", "(k[:, :, None] * v[:, None]).sum(0)"),
    linear(
        "row_by_row_within_a_block",
        None,
        "(q @ k.T) * np.tri(len(q))",
        "np.array([[x @ y if j <= i else 0 for j, y in enumerate(k)] for i, x in enumerate(q)])",
    ),
    Answer("linear_attention", "padded_and_batched", PADDED),
    Answer("linear_attention", "quadratic", QUADRATIC, "outside their own block"),
    Answer("linear_attention", "recurrent", RECURRENT, "one token at a time"),
    Answer("linear_attention", "cumulative", CUMULATIVE, "a state for every token"),
    linear(
        "keeps_every_state",
        "a state for every token or block",
        "M, out = state.copy(), []",
        "M, out, kept = state.copy(), [], []",
        "M += k.T @ v",
        "M = M + k.T @ v; kept.append(M)",
    ),
    linear(
        "whole_mask",
        "T×T array",
        "np.tri(len(q))",
        "np.tri(len(Q))[: len(q), : len(q)]",
    ),
    linear("in_place", "changed its input state", "state.copy()", "state"),
    linear("no_mask", "Mask the tile", " * np.tri(len(q))", ""),
    linear("no_diagonal", "own key", "np.tri(len(q))", "np.tri(len(q), k=-1)"),
    linear(
        "minus_infinity",
        "must be 0, not -inf",
        "(q @ k.T) * np.tri(len(q))",
        "np.where(np.tri(len(q)), q @ k.T, -np.inf)",
    ),
    linear("state_too_early", "counted twice", "q @ M", "q @ (M + k.T @ v)"),
    linear("overwritten", "overwrites the state", "M +=", "M ="),
    linear("forgets", "Earlier blocks are left out", "q @ M + ", ""),
    linear("fresh_state", "passed in is ignored", "state.copy()", "np.zeros_like(state)"),
    linear("old_state_returned", "returned unchanged", "(out), M", "(out), state"),
    linear("scaled", "no scale here", "np.vstack(out)", "np.vstack(out) / Q.shape[1] ** 0.5"),
    linear("full_size_mask", "shorter last block", "np.tri(len(q))", "np.tri(block)"),
]
