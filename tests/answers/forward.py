"""Answers to `flash_attention`."""

from tests.answers import Answer, edit

HEAD = "def flash_attention(Q, K, V, block_q=16, block_k=16, causal=False):"

PLAIN = f"""
{HEAD}
    T, d = Q.shape
    O, L = np.zeros(V.shape), np.zeros(T)
    for i in range(0, T, block_q):
        q = Q[i : i + block_q]
        m, l, acc = np.full(len(q), -np.inf), np.zeros(len(q)), np.zeros((len(q), V.shape[1]))
        for j in range(0, T, block_k):
            k, v = K[j : j + block_k], V[j : j + block_k]
            if causal and j > i + len(q) - 1:
                continue
            S = q @ k.T / np.sqrt(d)
            if causal:
                keep = (j + np.arange(len(k)))[None, :] <= (i + np.arange(len(q)))[:, None]
                S = np.where(keep, S, -np.inf)
            new = np.maximum(m, S.max(axis=1))
            a = np.exp(m - new)
            P = np.exp(S - new[:, None])
            l = a * l + P.sum(axis=1)
            acc = a[:, None] * acc + P @ v
            m = new
        O[i : i + block_q] = acc / l[:, None]
        L[i : i + block_q] = m + np.log(l)
    return O, L
"""
SKIP = "            if causal and j > i + len(q) - 1:\n                continue\n"
SCORES = "            S = q @ k.T / np.sqrt(d)\n"
KEEP = "(j + np.arange(len(k)))[None, :] <= (i + np.arange(len(q)))[:, None]"
SETUP = "    T, d = Q.shape\n"

KEYS_OUTSIDE = f"""
{HEAD}
    T = len(Q)
    O, m, l = np.zeros_like(V), np.full((T, 1), -np.inf), np.zeros((T, 1))
    for j in range(0, T, block_k):
        for i in range(j if causal else 0, T, block_q):
            r, c = slice(i, i + block_q), slice(j, j + block_k)
            S = np.einsum("id,jd->ij", Q[r], K[c]) * Q.shape[1] ** -0.5
            if causal:
                S[np.triu(np.ones(S.shape, bool), i - j + 1)] = -np.inf
            top = np.maximum(m[r], S.max(1, keepdims=True))
            old, P = l[r] * np.exp(m[r] - top), np.exp(S - top)
            l[r], m[r] = old + P.sum(1, keepdims=True), top
            O[r] = (old * O[r] + P.dot(V[c])) / l[r]
    return [O, (m + np.log(l)).ravel()]
"""

PADDED_BASE_TWO = f"""
import warnings

def pad(x, block):
    return np.pad(x, ((0, -len(x) % block), (0, 0))).reshape(-1, block, x.shape[1])

{HEAD}
    warnings.warn("padding")
    T, d = Q.shape
    qs, ks, vs = pad(Q * np.log2(np.e) / math.sqrt(d), block_q), pad(K, block_k), pad(V, block_k)
    outs, sums = [], []
    for a, q in enumerate(qs):
        rows = a * block_q + np.arange(block_q)[:, None]
        m, l, acc = -np.inf, 0.0, 0.0
        for b, (k, v) in enumerate(zip(ks, vs)):
            cols = b * block_k + np.arange(block_k)
            if causal and cols[0] > rows[-1, 0]:
                break
            print(a, b)
            S = np.tensordot(q, k, (1, 1)) + np.where((cols < T) & ((cols <= rows) | (not causal)), 0, -np.inf)
            new = np.maximum(m, S.max(1, keepdims=True))
            P, a2 = np.exp2(S - new), np.exp2(m - new)
            m, l, acc = new, a2 * l + P.sum(1, keepdims=True), a2 * acc + P @ v
        outs.append(acc / l)
        sums.append((m + np.log2(l))[:, 0] * math.log(2))
    return np.concatenate(outs)[:T], np.concatenate(sums)[:T]
"""

MERGED = f"""
from functools import reduce

def partial(q, k, v, offset):
    S = np.inner(q, k) / math.sqrt(q.shape[1])
    if offset is not None:
        S = np.where(np.tri(*S.shape, offset, dtype=bool), S, -np.inf)
    m = S.max(1, keepdims=True)
    P = np.exp(S - np.where(np.isinf(m), 0, m))
    return m, P.sum(1, keepdims=True), P @ v

def merge(a, b):
    m = np.maximum(a[0], b[0])
    x, y = (np.exp(s[0] - np.where(np.isinf(m), 0, m)) for s in (a, b))
    return m, x * a[1] + y * b[1], x * a[2] + y * b[2]

@np.errstate(all="ignore")
{HEAD}
    T, done = len(Q), []
    for i in range(0, T, block_q):
        starts = range(0, min(i + block_q, T) if causal else T, block_k)
        parts = [
            partial(Q[i : i + block_q], K[j : j + block_k], V[j : j + block_k], i - j if causal else None)
            for j in reversed(starts)
        ]
        done.append(reduce(merge, parts))
    m, l, acc = map(np.vstack, zip(*done))
    return acc / l, (m + np.log(l))[:, 0]
"""

TWO_PASSES = f"""
from __future__ import annotations
from dataclasses import dataclass

@dataclass
class Tiles:
    Q: np.ndarray
    K: np.ndarray
    bq: int
    bk: int
    causal: bool

    def __iter__(self):
        at = np.arange(len(self.Q))
        for r in np.split(at, at[self.bq :: self.bq]):
            for c in np.split(at, at[self.bk :: self.bk]):
                if not (self.causal and c[0] > r[-1]):
                    S = (self.Q[r, None] * self.K[None, c]).sum(-1) / self.Q.shape[1] ** 0.5
                    yield r, c, np.where(self.causal & (c > r[:, None]), -np.inf, S)

{HEAD}
    tiles, O, L = Tiles(Q, K, block_q, block_k, causal), np.zeros(V.shape), np.full(len(Q), -np.inf)
    for r, _, S in tiles:
        L[r] = np.logaddexp(L[r], np.logaddexp.reduce(S, axis=1))
    for r, c, S in tiles:
        O[r] += np.exp(S - L[r, None]) @ V[c]
    return O, L
"""

LISTS = f"""
{HEAD}
    Q, K, V = Q.tolist(), K.tolist(), V.tolist()
    O, L, root = [], [], math.sqrt(len(Q[0]))
    for i, q in enumerate(Q):
        m, l, acc = -math.inf, 0.0, [0.0] * len(V[0])
        for j in range(i + 1 if causal else len(K)):
            s = sum(a * b for a, b in zip(q, K[j])) / root
            new = max(m, s)
            old, p = math.exp(m - new), math.exp(s - new)
            m, l, acc = new, l * old + p, [x * old + p * y for x, y in zip(acc, V[j])]
        O.append([x / l for x in acc])
        L.append(m + math.log(l))
    return O, L
"""

STRIPS = f"""
{HEAD}
    T, d = Q.shape
    O, L = np.zeros(V.shape), np.zeros(T)
    for i in range(0, T, block_q):
        q = Q[i : i + block_q]
        end = i + len(q) if causal else T
        S = q @ K[:end].T / np.sqrt(d)
        if causal:
            S[np.arange(end) > np.arange(i, end)[:, None]] = -np.inf
        m = S.max(axis=1, keepdims=True)
        S -= m
        np.exp(S, out=S)
        O[i : i + len(q)] = S @ V[:end] / S.sum(axis=1, keepdims=True)
        L[i : i + len(q)] = m[:, 0] + np.log(S.sum(axis=1))
    return O, L
"""


def variant(name, cause, *edits, base=PLAIN):
    return Answer("flash_attention", name, edit(base, *edits), cause)


ANSWERS = [
    variant("plain", None),
    variant("keys_outside_unaligned", None, base=KEYS_OUTSIDE),
    variant("padded_base_two_noisy", None, base=PADDED_BASE_TWO),
    variant("merged_in_reverse", None, base=MERGED),
    variant("two_passes", None, base=TWO_PASSES),
    Answer("flash_attention", "python_lists", LISTS, ci_only=True),
    variant("strict_errors", None, "def flash", "@np.errstate(over='raise', invalid='raise')\ndef flash"),
    variant("long_double", None, SETUP, SETUP + "    Q, K, V = (x.astype(np.longdouble) for x in (Q, K, V))\n"),
    variant("half_tiles", None, SETUP, SETUP + "    block_k = max(1, block_k // 2)\n"),
    variant("acc_not_rescaled", "What else was summed", "a[:, None] * acc", "acc"),
    variant("l_not_rescaled", "but l is not", "l = a * l", "l = l"),
    variant("inverted", "inverted", "np.exp(m - new)", "np.where(l > 0, np.exp(new - m), 0)"),
    variant("inverted_to_nan", "inverted", "np.exp(m - new)", "np.exp(new - m)"),
    variant("m_overwritten", "overwritten before", "            new = np", "            m = new = np"),
    variant("acc_overwritten", "acc is overwritten", "a[:, None] * acc + P @ v", "P @ v"),
    variant("never_divided", "never divided", "acc / l[:, None]", "acc"),
    variant("wrong_axis", "wrong axis", "S - new[:, None]", "S - new"),
    variant("alpha_wrong_axis", r"\[:, None\]", "a[:, None] * acc", "a * acc"),
    variant("max_starts_at_zero", "start at 0", "np.full(len(q), -np.inf)", "np.zeros(len(q))"),
    variant("max_starts_finite", "finite number", "np.full(len(q), -np.inf)", "np.full(len(q), -1e9)"),
    variant("no_max", "exp overflows", "np.maximum(m, S.max(axis=1))", "np.zeros(len(q))"),
    variant("one_max_a_tile", "its own maximum", "S.max(axis=1))", "S.max())"),
    variant("block_max", "never go down", "np.maximum(m, S.max(axis=1))", "np.where(np.isinf(S.max(1)), m, S.max(1))"),
    variant("finite_mask", "outweighs unmasked scores that are lower", "keep, S, -np.inf", "keep, S, -1e9"),
    variant("additive_finite_mask", "Adding a finite mask value", "np.where(keep, S, -np.inf)", "S - 1e4 * ~keep"),
    variant("zero_mask", "set to 0", "keep, S, -np.inf", "keep, S, 0"),
    variant("mask_times_inf", "0 × -inf", "np.where(keep, S, -np.inf)", "S + ~keep * -np.inf"),
    variant("clipped", "exactly zero", "np.exp(S - new[:, None])", "np.exp(np.maximum(S - new[:, None], -80))"),
    variant("mask_after_max", "Mask first", "S = np.where(keep, S, -np.inf)", "pass", "            l = a * l", "            P = P * keep if causal else P\n            l = a * l"),
    variant("mask_for_equal_blocks", "unequal blocks", KEEP, "np.tri(len(q), len(k), dtype=bool) | (i != j)"),
    variant("mask_by_local_index", "positions in the whole", KEEP, "np.tri(len(q), len(k), dtype=bool)"),
    variant("mask_hides_diagonal", "hides the diagonal", ":] <= (i", ":] < (i"),
    variant("ignores_causal", "`causal` is ignored", SETUP, SETUP + "    causal = False\n"),
    variant("skips_too_much", "unequal blocks", "j > i + len(q) - 1", "j > i"),
    variant("nan_on_masked_row", "fully masked", "P = np.exp(S - new[:, None])", "top = S.max(1, keepdims=True); P = np.exp(S - top) * np.exp(top - new[:, None])"),
    variant("drops_key_tail", "tail", "range(0, T, block_k)", "range(0, T - block_k + 1, block_k)"),
    variant("drops_query_tail", "tail", "range(0, T, block_q)", "range(0, T // block_q * block_q, block_q)"),
    variant("full_size_state", "tail", "np.full(len(q), -np.inf)", "np.full(block_q, -np.inf)"),
    variant("unmasked_padding", "Padded keys", "(cols < T) & ", "", base=PADDED_BASE_TWO),
    variant("L_in_base_two", "base 2", " * math.log(2)", "", base=PADDED_BASE_TWO),
    variant("L_without_max", "leaves out the maximum", "m + np.log(l)", "np.log(l)"),
    variant("L_is_a_column", "keepdims", "return O, L", "return O, L[:, None]"),
    variant("only_O", r"should return \(O, L\)", "return O, L", "return O"),
    variant("scale_from_V", "scale uses dv", "np.sqrt(d)", "np.sqrt(V.shape[1])"),
    variant("no_scale", "not scaled", " / np.sqrt(d)", ""),
    variant("output_d_wide", "V and O have head dimension dv", "np.zeros(V.shape)", "np.zeros(Q.shape)"),
    variant("float32", "float32", SETUP, SETUP + "    Q, K = Q.astype(np.float32), K.astype(np.float32)\n"),
    variant("scales_Q_in_place", "changed its input Q", SETUP, SETUP + "    Q /= np.sqrt(d); d = 1\n"),
    variant("validates", "not be validated", SETUP, SETUP + "    assert np.isfinite(V).all()\n"),
    variant("never_skips", "arithmetic on fully masked tiles", SKIP, ""),
    variant("skips_after_scoring", "arithmetic on fully masked tiles", SKIP + SCORES, SCORES + SKIP),
    variant("skips_one_late", "arithmetic on fully masked tiles", "j > i + len(q) - 1", "j > i + len(q)"),
    variant("silenced_scoring", "arithmetic on fully masked tiles", SKIP + SCORES, "            with np.errstate(all='ignore'):\n    " + SCORES + SKIP),
    variant("einsum_scoring", "arithmetic on fully masked tiles", SKIP + SCORES, "            S = np.einsum('id,jd->ij', q, k) / np.sqrt(d)\n" + SKIP),
    variant("sliced_full_matrix", "larger than a tile", SETUP, SETUP + "    full = Q @ K.T\n", "q @ k.T", "full[i : i + block_q, j : j + block_k]"),
    variant("keeps_every_tile", "memory for more than a tile", SETUP, SETUP + "    kept = []\n", "            m = new\n", "            m = new\n            kept.append(P)\n"),
    variant("full_mask", "a strip of whole rows or columns, or a T×T mask", SETUP, SETUP + "    whole = np.tri(T, dtype=bool) if causal else None\n", KEEP, "whole[i : i + block_q, j : j + block_k]"),
    variant("strip_of_mask", "holds a mask or scores larger than a tile", "        for j in", "        strip = np.tri(len(q), T, i, dtype=bool)\n        for j in", KEEP, "strip[:, j : j + block_k]"),
    variant("ignores_block_sizes", "block sizes that were passed in", SETUP, SETUP + "    block_q = block_k = 16\n"),
    variant("strips", "larger than a tile", base=STRIPS),
    variant("whole_rows", "larger than a tile", SETUP, SETUP + "    block_q = 1\n", base=STRIPS),
    variant("strip_filled_by_tiles", "or a function that it calls, computes the full matrix or whole rows", "q @ K[:end].T", "np.hstack([q @ K[j : min(j + block_k, end)].T for j in range(0, end, block_k)])", base=STRIPS),
    variant("torch", "uses torch", "def flash", "import torch\ndef flash", "q @ k.T", "(torch.tensor(q) @ torch.tensor(k).T).numpy()"),
    Answer("flash_attention", "calls_the_oracle", f"from flashcourse import dense\n{HEAD}\n    return dense.attention(Q, K, V, causal)", "a function that it calls"),
    variant("skips_the_last_rows_key", "do not skip the tile", "j > i + len(q) - 1", "j >= i + len(q) - 1 and j"),
    variant("leans_on_a_demo", "demo cells leave no names", "T, d = Q.shape", "T = len(Q)"),
]  # fmt: skip
