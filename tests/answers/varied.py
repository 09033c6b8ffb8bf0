"""Synthetic answers, written from the student notebooks alone, without sight of the checks."""

from tests.answers import Answer, edit

ANSWERS = []


def right(exercise, name, source):
    ANSWERS.append(Answer(exercise, f"varied_{name}", source, None))


def wrong(exercise, name, cause, source):
    ANSWERS.append(Answer(exercise, f"varied_{name}", source, cause))


# Notebook 1

right(
    "attention_flops",
    "flops_lambda",
    "attention_flops = lambda T, d: sum(2.0 * math.prod(s) for s in [(T, d, T), (T, T, d)])",
)
wrong(
    "attention_flops",
    "flops_second_product_shape",
    "second matmul",
    "def attention_flops(T, d):\n    return 2 * T * d * T + 2 * T * d * d",
)
wrong(
    "naive_hbm_bytes",
    "traffic_writes_only",
    "each moved twice",
    "def naive_hbm_bytes(T, d, bytes_per_elem=2):\n"
    "    return (2 * T * T + 4 * T * d) * bytes_per_elem",
)
wrong(
    "roofline_time",
    "roofline_through_intensity",
    "ZeroDivisionError",
    """
def roofline_time(flops, n_bytes, flops_per_s, bytes_per_s):
    if flops / n_bytes > flops_per_s / bytes_per_s:
        return flops / flops_per_s
    return n_bytes / bytes_per_s
""",
)
wrong(
    "saved_probability_bytes",
    "saved_forgets_layers",
    "`layers` is not used",
    "def saved_probability_bytes(T, heads, batch=1, layers=1, bytes_per_elem=2):\n"
    "    return batch * heads * T**2 * bytes_per_elem",
)

# Notebook 2

NORMALIZER = """
def online_normalizer(xs):
    m, l = -math.inf, 0.0
    for x in xs:
        new = max(m, x)
        l = l * math.exp(m - new) + math.exp(x - new)
        m = new
    return m, l
"""
right(
    "online_normalizer",
    "normalizer_in_chunks",
    """
from itertools import islice

def online_normalizer(xs):
    stream, m, l = iter(xs), -np.inf, 0.0
    while (chunk := np.fromiter(islice(stream, 256), float)).size:
        new = max(m, chunk.max())
        m, l = new, l * np.exp(m - new) + np.exp(chunk - new).sum()
    return m, l
""",
)
wrong(
    "online_normalizer",
    "normalizer_float_min",
    "maximum starts at 0",
    "import sys\n" + edit(NORMALIZER, "-math.inf", "sys.float_info.min"),
)
wrong(
    "online_normalizer",
    "normalizer_zero_is_falsy",
    "maximum of 0",
    edit(
        NORMALIZER,
        "-math.inf",
        "None",
        "        new = max",
        "        if not m:\n            m, l = x, 1.0\n            continue\n        new = max",
    ),
)
wrong(
    "online_normalizer",
    "normalizer_tee",
    "memory grows",
    """
import itertools

def online_normalizer(xs):
    first, second = itertools.tee(xs)
    m = max(first)
    return m, sum(math.exp(x - m) for x in second)
""",
)
wrong(
    "online_normalizer",
    "normalizer_log_domain",
    "logsumexp|log l|rounding|rounds away",
    """
def online_normalizer(xs):
    m = L = -math.inf
    for x in xs:
        m, L = max(m, x), np.logaddexp(L, x)
    return m, math.exp(L - m)
""",
)

WEIGHTED = """
def online_weighted_sum(xs, vs):
    pairs = zip(xs, vs, strict=True)
    m, acc = next(pairs)
    l, acc = 1.0, np.array(acc, dtype=float)
    for x, v in pairs:
        if x > m:
            shrink = math.exp(m - x)
            l *= shrink
            acc *= shrink
            m = x
        l += math.exp(x - m)
        acc += math.exp(x - m) * v
    return m, l, acc[()]
"""
right("online_weighted_sum", "weighted_first_item_copied", WEIGHTED)
wrong(
    "online_weighted_sum",
    "weighted_first_item_aliased",
    "changed its input",
    edit(WEIGHTED, "np.array(acc", "np.asarray(acc"),
)
wrong(
    "online_weighted_sum",
    "weighted_lists_the_pairs",
    "memory grows",
    edit(WEIGHTED, "zip(xs, vs, strict=True)", "iter(list(zip(xs, vs)))"),
)

MERGE = """
def merge_states(a, b):
    low, high = sorted((a, b), key=lambda state: state[0])
    if low[1] == 0:
        return high
    factor = math.exp(low[0] - high[0])
    return high[0], high[1] + factor * low[1], high[2] + factor * low[2]
"""
right("merge_states", "merge_sorted", MERGE)
wrong(
    "merge_states",
    "merge_sorts_whole_tuples",
    "ambiguous",
    edit(MERGE, ", key=lambda state: state[0]", ""),
)
wrong(
    "merge_states",
    "merge_empty_by_identity",
    "two empty states",
    edit(MERGE, "low[1] == 0", "low[0] is -math.inf"),
)
wrong(
    "merge_states",
    "merge_zero_acc_is_empty",
    "acc can be 0",
    edit(MERGE, "low[1] == 0", "not np.any(low[2])"),
)

# Notebook 3

right(
    "count_blocks",
    "count_with_numpy",
    """
def count_blocks(T, block_q, block_k, causal=False):
    last = np.minimum(np.arange(0, T, block_q) + block_q, T) - 1
    return ((np.arange(0, T, block_k) <= last[:, None]) | (not causal)).sum()
""",
)
wrong(
    "count_blocks",
    "count_compares_block_numbers",
    "only for equal blocks",
    """
def count_blocks(T, block_q, block_k, causal=False):
    rows, columns = range(math.ceil(T / block_q)), range(math.ceil(T / block_k))
    return sum(j <= i or not causal for i in rows for j in columns)
""",
)
wrong(
    "extra_memory",
    "extra_keeps_m_and_l",
    "one number|m and l",
    "def extra_memory(T, bytes_per_elem=2):\n    return T * T * bytes_per_elem, 2 * T * 4",
)
wrong(
    "sram_bytes",
    "sram_acc_has_key_rows",
    "one row for each query",
    "def sram_bytes(block_q, block_k, d, bytes_per_elem=2):\n"
    "    return (block_q + 2 * block_k) * d * bytes_per_elem + 4 * block_k * (block_q + d)",
)
wrong(
    "flash_hbm_bytes",
    "traffic_pads_last_block",
    "own rows|padd|Q and O",
    "def flash_hbm_bytes(T, d, block_q, bytes_per_elem=2):\n"
    "    return math.ceil(T / block_q) * (2 * block_q + 2 * T) * d * bytes_per_elem",
)

FORWARD = """
def flash_attention(Q, K, V, block_q=16, block_k=16, causal=False):
    T, d = Q.shape
    O, L = np.empty((T, V.shape[1])), np.empty(T)
    for a in range(0, T, block_q):
        b = min(a + block_q, T)
        q = Q[a:b] / math.sqrt(d)
        m, l, acc = np.full(b - a, -np.inf), np.zeros(b - a), np.zeros((b - a, V.shape[1]))
        for c in range(0, T, block_k):
            e = min(c + block_k, T)
            if causal and c >= b:
                break
            S = q @ K[c:e].T
            if causal:
                S = np.where(np.arange(c, e) <= np.arange(a, b)[:, None], S, -np.inf)
            new = np.maximum(m, S.max(axis=1))
            alpha, P = np.exp(m - new), np.exp(S - new[:, None])
            l = alpha * l + P.sum(axis=1)
            acc = alpha[:, None] * acc + P @ V[c:e]
            m = new
        O[a:b], L[a:b] = acc / l[:, None], m + np.log(l)
    return O, L
"""
ALLOWED = "np.arange(c, e) <= np.arange(a, b)[:, None]"
MASK = f"S = np.where({ALLOWED}, S, -np.inf)"
SKIP = "            if causal and c >= b:\n                break\n"
SIZES = "    T, d = Q.shape\n"


def forward_right(name, *pairs):
    right("flash_attention", f"forward_{name}", edit(FORWARD, *pairs))


def forward_wrong(name, cause, *pairs):
    wrong("flash_attention", f"forward_{name}", cause, edit(FORWARD, *pairs))


forward_right(
    "base_two",
    "Q[a:b] / math.sqrt(d)",
    "Q[a:b] * (math.log2(math.e) / math.sqrt(d))",
    "np.exp(m - new), np.exp(S",
    "np.exp2(m - new), np.exp2(S",
    "m + np.log(l)",
    "(m + np.log2(l)) * math.log(2)",
)
forward_right(
    "masked_arrays",
    MASK,
    f"S = np.ma.array(S, mask=~({ALLOWED})).filled(-np.inf)",
    "q @ K[c:e].T",
    "np.inner(q, K[c:e])",
)
forward_right(
    "buffers_and_triu_indices",
    SIZES,
    SIZES + "    buffer = np.empty((min(block_q, T), min(block_k, T)))\n",
    "q @ K[c:e].T",
    "np.matmul(q, K[c:e].T, out=buffer[: b - a, : e - c])",
    MASK,
    "S[np.triu_indices(b - a, a - c + 1, e - c)] = -np.inf",
)
forward_right(
    "vecdot",
    "q @ K[c:e].T",
    "np.vecdot(q[:, None, :], K[None, c:e, :])",
    "P @ V[c:e]",
    "np.tensordot(P, V[c:e], axes=1)",
)
forward_right(
    "padded",
    SIZES,
    SIZES + "    K, V = (np.pad(X, ((0, -T % block_k), (0, 0))) for X in (K, V))\n",
    "min(c + block_k, T)",
    "c + block_k",
    "            if causal:\n",
    "            S[:, T - c :] = -np.inf\n            if causal:\n",
)
right(
    "flash_attention",
    "forward_keys_outside_reversed",
    """
def flash_attention(Q, K, V, block_q=16, block_k=16, causal=False):
    T, d = Q.shape
    O, m, l = np.zeros(V.shape), np.full(T, -np.inf), np.zeros(T)
    for keys in reversed(np.split(np.arange(T), range(block_k, T, block_k))):
        for rows in np.split(np.arange(T), range(block_q, T, block_q)):
            if causal and keys[0] > rows[-1]:
                continue
            S = np.einsum("kd,qd->kq", K.take(keys, axis=0), Q[rows]) * d**-0.5
            if causal:
                np.putmask(S, np.greater.outer(keys, rows), -np.inf)
            new = np.fmax(m[rows], S.max(0))
            safe = np.where(np.isneginf(new), 0, new)
            P, alpha = np.exp(S - safe), np.exp(m[rows] - safe)
            O[rows] = alpha[:, None] * O[rows] + P.T @ V[keys]
            m[rows], l[rows] = new, alpha * l[rows] + P.sum(0)
    return O / l[:, None], m + np.log(l)
""",
)
right(
    "flash_attention",
    "forward_two_passes",
    """
def flash_attention(Q, K, V, block_q=16, block_k=16, causal=False):
    T, d = Q.shape

    def tiles():
        for a in range(0, T, block_q):
            for c in range(0, min(a + block_q, T) if causal else T, block_k):
                rows, keys = slice(a, a + block_q), slice(c, c + block_k)
                S = Q[rows].dot(K[keys].T) / d**0.5
                if causal:
                    S += np.triu(np.full(S.shape, -np.inf), a - c + 1)
                yield rows, keys, S

    L, O = np.full(T, -np.inf), np.zeros(V.shape)
    for rows, _, S in tiles():
        L[rows] = np.logaddexp(L[rows], np.logaddexp.reduce(S, axis=1))
    for rows, keys, S in tiles():
        O[rows] += np.exp(S - L[rows, None]) @ V[keys]
    return O, L
""",
)
right(
    "flash_attention",
    "forward_row_by_row",
    """
def flash_attention(Q, K, V, block_q=16, block_k=16, causal=False):
    outputs, logs = [], []
    for i, q in enumerate(Q):
        m, l, acc = -math.inf, 0.0, 0.0
        stop = i + 1 if causal else len(K)
        for c in range(0, stop, block_k):
            keys = slice(c, min(c + block_k, stop))
            s = K[keys] @ q / math.sqrt(len(q))
            new = max(m, float(s.max()))
            p, alpha = np.exp(s - new), math.exp(m - new)
            m, l, acc = new, alpha * l + p.sum(), alpha * acc + p @ V[keys]
        outputs.append(acc / l)
        logs.append(m + math.log(l))
    return np.array(outputs), np.array(logs)
""",
)
forward_right(
    "ones_column",
    SIZES,
    SIZES + "    wide = np.hstack([V, np.ones((T, 1))])\n",
    "l = alpha * l + P.sum(axis=1)",
    "both = P @ wide[c:e]\n            l = alpha * l + both[:, -1]",
    "acc + P @ V[c:e]",
    "acc + both[:, :-1]",
)

forward_wrong(
    "mask_sliced_from_full",
    "T×T mask",
    SIZES,
    SIZES + "    allowed = np.tri(T, dtype=bool) if causal else None\n",
    ALLOWED,
    "allowed[a:b, c:e]",
)
forward_wrong(
    "mask_strip",
    "mask or scores larger than a tile",
    "        for c in",
    "        if causal:\n"
    "            allowed = np.arange(T) <= np.arange(a, b)[:, None]\n        for c in",
    f"np.where({ALLOWED}",
    "np.where(allowed[:, c:e]",
)
forward_wrong(
    "tiles_in_a_list",
    "tiles in a list",
    "        for c in",
    "        tiles = [q @ K[c : c + block_k].T for c in range(0, b if causal else T, block_k)]\n"
    "        for c in",
    "S = q @ K[c:e].T",
    "S = tiles[c // block_k]",
)
forward_wrong(
    "square_blocks",
    "larger than a tile",
    SIZES,
    SIZES + "    block_q = block_k = max(block_q, block_k)\n",
)
forward_wrong(
    "one_tile_when_short",
    "larger than a tile",
    SIZES,
    SIZES + "    if T <= block_q or T <= block_k:\n        block_q = block_k = T\n",
)
forward_wrong(
    "skips_after_scores",
    "arithmetic on fully masked tiles",
    SKIP,
    "",
    "            new =",
    "            if np.isneginf(S).all():\n                continue\n            new =",
)
forward_wrong("skips_one_late", "arithmetic on fully masked tiles", "c >= b", "c > b")
forward_wrong(
    "skips_by_full_block", "arithmetic on fully masked tiles", "c >= b", "c > a + block_q"
)
forward_wrong("skips_one_early", "that pair is allowed", "c >= b", "c >= max(b - 1, 1)")
forward_wrong(
    "masks_only_equal_starts",
    "does not pass through the tiles' corners",
    "if causal:",
    "if causal and c >= a:",
)
forward_wrong(
    "tril_offset_sign",
    "positions in the whole sequence",
    ALLOWED,
    "np.tri(b - a, e - c, c - a, dtype=bool)",
)
forward_wrong(
    "mask_by_zero_scores",
    "scores? (is |are |of )?(exactly )?(0|zero)|zero scores",
    MASK,
    "S = np.tril(S, a - c)\n                S[S == 0] = -np.inf",
)
forward_wrong(
    "masks_after_maximum",
    "Mask first",
    "            if causal:\n",
    "            new = np.maximum(m, S.max(axis=1))\n            if causal:\n",
    "-np.inf)\n            new = np.maximum(m, S.max(axis=1))",
    "-np.inf)",
)
forward_wrong("one_maximum_a_tile", "its own maximum", "S.max(axis=1)", "S.max()")
forward_wrong(
    "tile_maximum_only",
    "never go down",
    "np.maximum(m, S.max(axis=1))",
    "np.where(np.isneginf(S.max(axis=1)), m, S.max(axis=1))",
)
forward_wrong("epsilon", "epsilon", "acc / l[:, None]", "acc / (l[:, None] + 1e-5)")
forward_wrong(
    "float32_state",
    "float32|precision",
    "np.empty(T)",
    "np.empty(T, dtype=np.float32)",
)
forward_wrong(
    "scales_in_place",
    "changed its input",
    "q = Q[a:b] / math.sqrt(d)",
    "q = Q[a:b]\n        q /= d**0.5",
)
forward_wrong("scale_from_v", "scale uses dv", "math.sqrt(d)", "math.sqrt(V.shape[1])")
forward_wrong(
    "padding_unmasked",
    "Padded keys",
    SIZES,
    SIZES + "    K, V = (np.pad(X, ((0, -T % block_k), (0, 0))) for X in (K, V))\n",
    "min(c + block_k, T)",
    "c + block_k",
)
forward_wrong(
    "squeezes", "should have shape", "return O, L", "return O.squeeze(), L[:, None].squeeze()"
)

# Notebook 4

right(
    "softmax_backward",
    "softmax_row_loop",
    "def softmax_backward(P, dP):\n"
    "    return np.stack([p * g - p * np.vdot(p, g) for p, g in zip(P, dP)])",
)
wrong(
    "softmax_backward",
    "softmax_diagonal_of_product",
    "builds a rows × rows matrix",
    "def softmax_backward(P, dP):\n    return P * (dP - np.diag(P @ dP.T)[:, None])",
)
wrong(
    "softmax_backward",
    "softmax_jacobian_a_row",
    "Jacobian",
    "def softmax_backward(P, dP):\n"
    "    return np.array([(np.diag(p) - np.outer(p, p)) @ g for p, g in zip(P, dP)])",
)

BACKWARD = """
def flash_attention_backward(Q, K, V, O, L, dO, block_q=16, block_k=16, causal=False):
    T, d = Q.shape
    dQ, dK, dV = np.zeros_like(Q), np.zeros_like(K), np.zeros_like(V)
    D = (dO * O).sum(axis=1)
    for a in range(0, T, block_q):
        b = min(a + block_q, T)
        for c in range(0, T, block_k):
            e = min(c + block_k, T)
            if causal and c >= b:
                break
            S = Q[a:b] @ K[c:e].T / math.sqrt(d)
            if causal:
                S = np.where(np.arange(c, e) <= np.arange(a, b)[:, None], S, -np.inf)
            P = np.exp(S - L[a:b, None])
            dP = dO[a:b] @ V[c:e].T
            dS = P * (dP - D[a:b, None])
            dV[c:e] += P.T @ dO[a:b]
            dQ[a:b] += dS @ K[c:e] / math.sqrt(d)
            dK[c:e] += dS.T @ Q[a:b] / math.sqrt(d)
    return dQ, dK, dV
"""
WEIGHTS = "P = np.exp(S - L[a:b, None])"


def backward_right(name, *pairs):
    right("flash_attention_backward", f"backward_{name}", edit(BACKWARD, *pairs))


def backward_wrong(name, cause, *pairs):
    wrong("flash_attention_backward", f"backward_{name}", cause, edit(BACKWARD, *pairs))


backward_right(
    "exp_where",
    f"            if causal:\n                {MASK}\n",
    f"            keep = {ALLOWED} if causal else True\n",
    WEIGHTS,
    "P = np.exp(S - L[a:b, None], out=np.zeros_like(S), where=keep)",
)
backward_right(
    "zeroes_after_exp",
    f"            if causal:\n                {MASK}\n",
    "",
    WEIGHTS,
    "P = np.exp(np.minimum(S - L[a:b, None], 0))\n            P = np.tril(P, a - c) if causal else P",
)
backward_right(
    "offsets_as_columns",
    "    for a in",
    "    Q1, K1 = np.c_[Q / math.sqrt(d), -L], np.c_[K, np.ones(T)]\n"
    "    dO1, V1 = np.c_[dO, -D], np.c_[V, np.ones(T)]\n    for a in",
    "Q[a:b] @ K[c:e].T / math.sqrt(d)",
    "Q1[a:b] @ K1[c:e].T",
    WEIGHTS,
    "P = np.exp(S)",
    "dO[a:b] @ V[c:e].T",
    "dO1[a:b] @ V1[c:e].T",
    "(dP - D[a:b, None])",
    "dP",
)
backward_right(
    "broadcast_sums",
    "Q[a:b] @ K[c:e].T",
    "sum(np.outer(x, y) for x, y in zip(Q[a:b].T, K[c:e].T))",
    "(dO * O).sum(axis=1)",
    "(dO[:, None, :] @ O[:, :, None]).ravel()",
    "return dQ, dK, dV",
    "return [dQ, dK, dV]",
)
right(
    "flash_attention_backward",
    "backward_three_sweeps",
    """
import itertools

def flash_attention_backward(Q, K, V, O, L, dO, block_q=16, block_k=16, causal=False):
    T, scale = len(Q), Q.shape[1] ** -0.5

    def sweep():
        for c, a in itertools.product(range(0, T, block_k), range(0, T, block_q)):
            i, j = np.r_[a : min(a + block_q, T)], np.r_[c : min(c + block_k, T)]
            if not causal or j[0] <= i[-1]:
                S = np.einsum("id,jd->ij", Q[i], K[j], optimize=True) * scale
                if causal:
                    S[np.less.outer(i, j)] = float("-inf")
                yield i, j, np.exp(S.T - L[i]).T, dO[i] @ V[j].T

    D, dQ, dK, dV = np.zeros((T, 1)), np.zeros(Q.shape), np.zeros(K.shape), np.zeros(V.shape)
    for i, j, P, dP in sweep():
        D[i] += (P * dP).sum(1, keepdims=True)
    for i, j, P, dP in sweep():
        np.add.at(dQ, i, (P * (dP - D[i])) @ K[j])
    for i, j, P, dP in sweep():
        dK[j] += (P * (dP - D[i])).T @ Q[i]
        dV[j] += P.T @ dO[i]
    return dQ * scale, dK * scale, dV
""",
)

backward_wrong(
    "d_from_full_product",
    "size of a T×T array",
    "(dO * O).sum(axis=1)",
    "np.diag(dO @ O.T)",
)
backward_right(
    "d_from_block_product",
    "    D = (dO * O).sum(axis=1)\n",
    "    D = np.empty(T)\n",
    "        for c in",
    "        D[a:b] = np.diag(dO[a:b] @ O[a:b].T)\n        for c in",
)
backward_wrong(
    "dp_strip",
    "size of a strip",
    "        for c in",
    "        strip = dO[a:b] @ V[: b if causal else T].T\n        for c in",
    "dO[a:b] @ V[c:e].T",
    "strip[:, c:e][:, : e - c]",
    "min(c + block_k, T)",
    "min(c + block_k, b if causal else T)",
)
backward_wrong(
    "dp_before_skip",
    "arithmetic on fully masked tiles",
    "            dP = dO[a:b] @ V[c:e].T\n",
    "",
    SKIP,
    "            dP = dO[a:b] @ V[c:e].T\n" + SKIP,
)
# Wasteful, but rule 4 limits only scores, probabilities, masks and their gradients.
backward_right(
    "partial_sums_kept",
    "    for a in",
    "    parts = np.zeros((math.ceil(T / block_q), T, d))\n    for a in",
    "dK[c:e] +=",
    "parts[a // block_q, c:e] =",
    "return dQ, dK, dV",
    "return dQ, parts.sum(axis=0), dV",
)
backward_wrong(
    "mask_times_exp",
    "before the exp",
    f"            if causal:\n                {MASK}\n",
    "",
    WEIGHTS,
    f"{WEIGHTS}\n            if causal:\n                P *= {ALLOWED}",
)
backward_wrong("finite_mask", "finite mask value", "S, -np.inf)", "S, -1e9)")
backward_wrong("quotient_of_exps", "overflow", WEIGHTS, "P = np.exp(S) / np.exp(L[a:b, None])")
backward_wrong(
    "clipped_exponent",
    "clipped",
    WEIGHTS,
    "P = np.exp(np.clip(S - L[a:b, None], -30, 0))",
)
backward_wrong("dk_overwritten", "only the last tile", "dK[c:e] +=", "dK[c:e] =")
backward_wrong("d_in_place", "changed its input", "(dO * O).sum", "np.multiply(O, dO, out=O).sum")
backward_wrong(
    "aliased_gradients",
    "the same array",
    "dQ, dK, dV = np.zeros_like(Q), np.zeros_like(K), np.zeros_like(V)",
    "dQ = dK = np.zeros_like(Q)\n    dV = np.zeros_like(V)",
)
backward_wrong(
    "d_per_tile",
    "D is summed over one tile",
    "D[a:b, None])",
    "(P * dP).sum(axis=1, keepdims=True))",
)
backward_wrong("d_along_keys", "wrong axis", "D[a:b, None])", "D[c:e])")
backward_wrong("skips_by_first_row", "skip", "c >= b", "c > a")
backward_wrong(
    "scale_inside_dp",
    "then D, then dS, then the scale",
    "dO[a:b] @ V[c:e].T",
    "dO[a:b] @ V[c:e].T / math.sqrt(d)",
    "dS @ K[c:e] / math.sqrt(d)",
    "dS @ K[c:e]",
    "dS.T @ Q[a:b] / math.sqrt(d)",
    "dS.T @ Q[a:b]",
)

FUNCTION = """
def attention_function(forward, backward):
    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(ctx, Q, K, V, causal):
            O, L = forward(Q, K, V, causal=causal)
            ctx.save_for_backward(Q, K, V, O, L)
            ctx.causal = causal
            return O

        @staticmethod
        def backward(ctx, dO):
            return *backward(*ctx.saved_tensors, dO, causal=ctx.causal), None

    return Attention
"""
right(
    "attention_function",
    "function_partial_and_reordered",
    "import functools\n"
    + edit(
        FUNCTION,
        "(Q, K, V, O, L)",
        "(L, O, V, K, Q)",
        "ctx.causal = causal",
        "ctx.run = functools.partial(backward, causal=causal)",
        "        def backward",
        "        @torch.autograd.function.once_differentiable\n        def backward",
        "backward(*ctx.saved_tensors, dO, causal=ctx.causal)",
        "ctx.run(*ctx.saved_tensors[::-1], dO.contiguous())",
    ),
)
wrong(
    "attention_function",
    "function_flag_on_class",
    "on ctx",
    edit(FUNCTION, "ctx.causal = ", "Attention.causal = ", "=ctx.causal", "=Attention.causal"),
)
wrong(
    "attention_function",
    "function_weights_in_closure",
    "other tensor|keeps",
    edit(
        FUNCTION,
        "ctx.causal = causal",
        "P = torch.exp(Q @ K.T / Q.shape[1] ** 0.5 - L[:, None])\n"
        "            ctx.causal, ctx.weights = causal, lambda: P",
    ),
)
