"""Synthetic answers to notebook 11."""

from dataclasses import replace

from tests.answers import Answer, edit
from tests.answers.decoding import family

LOOPED = """
def quantize_int8(X, block):
    codes, scales = [], []
    for a in range(0, len(X), block):
        part = X[a : a + block]
        top = np.abs(part).max()
        s = top / 127 if top != 0 else 1.0
        codes.append(np.round(part / s))
        scales.append(s)
    return np.vstack(codes).astype(np.int8), np.array(scales)
"""

REDUCEAT = """
def quantize_int8(X, block):
    tops = np.maximum.reduceat(abs(X).max(axis=1), np.arange(0, len(X), block))
    scales = np.maximum(tops / 127, np.finfo(float).tiny)
    steps = X / scales.repeat(block)[: len(X), None]
    return [np.floor(steps + 0.5).astype("i1"), scales.tolist()]
"""

WIDENED = """
def int8_scores(quantize, Q, K, block, smooth):
    if smooth:
        K = K - K.mean(axis=0)
    (a, sa), (b, sb) = quantize(Q, block), quantize(K, block)
    S = a.astype(np.int64) @ b.astype(np.int64).T
    S = S * np.repeat(sa, block)[: len(Q), None] * np.repeat(sb, block)[: len(K)]
    return S / math.sqrt(Q.shape[1])
"""

TILED = """
def int8_scores(quantize, Q, K, block, smooth):
    a, sa = quantize(Q, block=block)
    b, sb = quantize(K - smooth * K.sum(0) / len(K), block=block)
    cut = lambda X, n: X[n * block : (n + 1) * block].astype(float)
    return np.block([
        [cut(a, i) @ cut(b, j).T * (x * y / Q.shape[1] ** 0.5) for j, y in enumerate(sb)]
        for i, x in enumerate(sa)
    ])
"""

KRON = """
def hadamard_rotation(signs):
    d = len(signs)
    H = np.eye(1)
    for _ in range(d.bit_length() - 1):
        H = np.kron([[1, 1], [1, -1]], H)
    return np.diag(signs) @ H / np.sqrt(d)
"""

PARITY = """
def hadamard_rotation(signs):
    d = len(signs)
    return [[s * (-1) ** (i & j).bit_count() / d**0.5 for j in range(d)] for i, s in enumerate(signs)]
"""

FP8 = """
def fp8_scores(Q, K, R, block):
    def rounded(X):
        out = np.zeros_like(X)
        for a in range(0, len(X), block):
            part = X[a : a + block]
            top = np.abs(part).max()
            if top != 0:
                out[a : a + block] = to_fp8(part * (448 / top)) * (top / 448)
        return out

    return rounded(Q @ R) @ rounded(K @ R).T / math.sqrt(Q.shape[1])
"""

FP8_BY_HAND = """
def fp8_scores(Q, K, R, block):
    def encode(X):
        tops = np.array([abs(X[i - i % block :][:block]).max() for i in range(len(X))])
        scales = np.where(tops > 0, tops / 448, 1)
        X = X / scales[:, None]
        step = 2.0 ** np.maximum(np.frexp(X)[1] - 4, -9)
        return np.rint(X / step) * step, scales

    (a, sa), (b, sb) = encode(Q.dot(R)), encode(K.dot(R))
    return a @ b.T * np.outer(sa, sb) / len(R) ** 0.5
"""

FORMULA = """
def pipeline_time(stages, n_tiles):
    slowest = max(stages)
    return n_tiles * slowest + (sum(stages) - slowest)
"""

SIMULATED = """
def pipeline_time(stages, n_tiles):
    free = [0] * len(stages)
    for _ in range(n_tiles):
        ready = 0
        for unit, duration in enumerate(stages):
            ready = free[unit] = max(ready, free[unit]) + duration
    return free[-1]
"""

LAZY = """
def lazy_softmax(S, V, block, threshold):
    m = S[:, :block].max(axis=1)
    l, acc, count = np.zeros(len(S)), np.zeros((len(S), V.shape[1])), 0
    for a in range(0, S.shape[1], block):
        tile = S[:, a : a + block]
        top = tile.max(axis=1)
        if (top > m + threshold).any():
            new = np.maximum(m, top)
            l *= np.exp(m - new)
            acc *= np.exp(m - new)[:, None]
            m = new
            count += 1
        P = np.exp(tile - m[:, None])
        l += P.sum(axis=1)
        acc += P @ V[a : a + block]
    return m, l, acc, count
"""

LAZY_BASE_TWO = """
def lazy_softmax(S, V, block, threshold):
    cuts = range(block, S.shape[1], block)
    m, sums, moves = None, 0, []
    with_ones = np.c_[V, np.ones(len(V))]
    for tile, values in zip(np.split(S, cuts, axis=1), np.split(with_ones, cuts)):
        top = tile.max(1, keepdims=True)
        if m is None:
            m = top
        elif (top - m).max() > threshold:
            moves.append(np.fmax(m, top))
            sums, m = sums * np.exp(m - moves[-1]), moves[-1]
        sums = sums + np.exp2((tile - m) * np.log2(np.e)) @ values
    return [m.ravel(), sums[:, -1], sums[:, :-1], np.int64(len(moves))]
"""

codes = family("quantize_int8", LOOPED)
scores = family("int8_scores", WIDENED)
rotation = family("hadamard_rotation", KRON)
fp8 = family("fp8_scores", FP8)
pipeline = family("pipeline_time", FORMULA)
lazy = family("lazy_softmax", LAZY)
WIDE = "a.astype(np.int64) @ b.astype(np.int64).T"
TIME = "n_tiles * slowest + (sum(stages) - slowest)"
RULE = "(top > m + threshold).any()"

# Each of these loads torch in a process of its own.
FP8_MISTAKES = [
    fp8("one_scale", "Each block of rows needs its own scale", "np.abs(part)", "np.abs(X)"),
    fp8("signed_maximum", "largest magnitude becomes 448", "np.abs(part)", "part"),
    fp8("int8_range", "becomes 448", "(448 / top)) * (top / 448)", "(127 / top)) * (top / 127)"),
    fp8("only_q_rounded", "Only Q is rounded", "rounded(K @ R)", "(K @ R)"),
    fp8("only_q_rotated", "both Q and K by R", "K @ R", "K"),
    fp8(
        "rotated_after",
        "before any scale",
        "rounded(Q @ R) @ rounded(K @ R)",
        "rounded(Q) @ R @ (rounded(K) @ R)",
    ),
    fp8("zero_block", "0/0 is NaN", "top != 0", "True"),
]

ANSWERS = [
    codes("looped", None),
    Answer("quantize_int8", "reduceat", REDUCEAT),
    codes("float32_scales", None, "np.array(scales)", "np.float32(scales)"),
    codes("truncated", "truncates it towards zero", "np.round(part / s)", "part / s"),
    codes("wraps", "128 overflows", "top / 127", "top / 128"),
    codes("signed_maximum", "that of a negative entry", "np.abs(part)", "part"),
    codes("one_scale", "a per-tensor scale", "np.abs(part)", "np.abs(X)"),
    codes("inverse_scale", "reciprocal of the scale", "scales.append(s)", "scales.append(1 / s)"),
    codes("zero_block", "block of zeros", " if top != 0 else 1.0", ""),
    codes("epsilon", "very small", "top / 127 if top != 0 else 1.0", "top / 127 + 1e-12"),
    codes("still_floats", "not a NumPy array of int8", ".astype(np.int8)", ""),
    codes(
        "scale_for_each_row",
        "one scale for each block",
        "scales.append(s)",
        "scales += [s] * len(part)",
    ),
    scores("widened", None),
    Answer("int8_scores", "tiled", TILED),
    scores("narrow", "is int8, and overflows", WIDE, "a @ b.T"),
    scores("sixteen_bits", "overflows 16 bits", WIDE, WIDE.replace("64", "16")),
    scores("exact", "These scores are exact", "return S /", "return Q @ K.T /"),
    scores("unscaled", "not scaled", " / math.sqrt(Q.shape[1])", ""),
    scores("scales_tiled", "Rows take their scales", "np.repeat(sa, block)", "np.tile(sa, block)"),
    scores("never_smoothed", "K is not smoothed", "if smooth", "if False"),
    scores("always_smoothed", "smooth is False", "if smooth", "if True"),
    scores("wrong_axis", "key's own mean", "axis=0", "axis=1, keepdims=True"),
    scores("one_number", "One number", "axis=0", ""),
    scores(
        "q_too",
        "Q is smoothed too",
        "K = K - K.mean(axis=0)",
        "Q, K = Q - Q.mean(0), K - K.mean(0)",
    ),
    scores("in_place", "changed its input K", "K = K -", "K -="),
    rotation("kron", None),
    Answer("hadamard_rotation", "parity", PARITY),
    rotation("another_hadamard", None, "[[1, 1], [1, -1]]", "[[1, 1], [-1, 1]]"),
    rotation("not_normalised", "Divide by √d", " / np.sqrt(d)", ""),
    rotation("no_minus", "not orthogonal", "[1, -1]", "[1, 1]"),
    rotation("signs_only", "spread an entry evenly", " @ H / np.sqrt(d)", ""),
    rotation("no_signs", "`signs` is ignored", "np.diag(signs) @ ", ""),
    rotation("signs_on_columns", "multiply the columns", "np.diag(signs) @ H", "signs * H"),
    fp8("looped", None),
    Answer(
        "fp8_scores",
        "float32_scales",
        edit(FP8_BY_HAND, "np.outer(sa, sb)", "np.outer(np.float32(sa), sb)"),
    ),
    Answer("fp8_scores", "rounded_by_hand", FP8_BY_HAND),
    fp8("not_rounded", "nothing was rounded", "to_fp8(", "("),
    Answer(
        "fp8_scores", "not_rotated", edit(FP8_BY_HAND, "Q.dot(R)", "Q", "K.dot(R)", "K"), "by R"
    ),
    *(replace(answer, ci_only=True) for answer in FP8_MISTAKES),
    pipeline("formula", None),
    Answer("pipeline_time", "simulated", SIMULATED),
    pipeline("serial", "no overlap", TIME, "n_tiles * sum(stages)"),
    pipeline("roofline", "slowest unit's work alone", TIME, "n_tiles * slowest"),
    pipeline("one_too_many", "one tile too many", " - slowest)", ")"),
    pipeline("lock_step", "as slow as the slowest", TIME, "(n_tiles + len(stages) - 1) * slowest"),
    pipeline("last_stage", "need not be the last", "max(stages)", "stages[-1]"),
    lazy("lazy", None),
    Answer("lazy_softmax", "base_two", LAZY_BASE_TWO),
    lazy("always", "within the threshold", "m + threshold", "m"),
    lazy("never", "An increase above the threshold sets m", RULE, "False"),
    lazy("at_the_threshold", "exactly the threshold", "top > m", "top >= m"),
    lazy("all_rows", "any one row", ".any()", ".all()"),
    lazy("falls_too", "Only an increase", "top > m + threshold", "abs(top - m) > threshold"),
    lazy(
        "m_moves_alone",
        "leave m unchanged",
        "        P =",
        "        m = np.maximum(m, top)\n        P =",
    ),
    lazy("acc_not_rescaled", "both l and acc", "acc *= np.exp(m - new)[:, None]", "pass"),
    lazy("normalised", "already divided", "l, acc, count\n", "l, acc / l[:, None], count\n"),
    lazy("counts_rows", "rescale, not the rows", "count += 1", "count += len(S)"),
    lazy("counts_the_first", "first block sets m", "V.shape[1])), 0", "V.shape[1])), 1"),
    lazy(
        "only_the_rows_in_need",
        "update m in every row",
        "np.maximum(m, top)",
        "np.where(top > m + threshold, top, m)",
    ),
    lazy("m_falls", "never decrease", "np.maximum(m, top)", "top"),
    lazy(
        "starts_at_zero",
        "The first block sets m",
        "S[:, :block].max(axis=1)",
        "np.zeros(len(S))",
    ),
]
