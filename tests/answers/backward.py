"""Answers to notebook 04."""

from tests.answers import Answer, edit

HEAD = "def flash_attention_backward(Q, K, V, O, L, dO, block_q=16, block_k=16, causal=False):"

PLAIN = f"""
{HEAD}
    T, d = Q.shape
    dQ, dK, dV = np.zeros(Q.shape), np.zeros(K.shape), np.zeros(V.shape)
    D = np.einsum("ij,ij->i", dO, O)
    for j in range(0, T, block_k):
        for i in range(0, T, block_q):
            r, c = slice(i, i + block_q), slice(j, j + block_k)
            if causal and j >= i + block_q:
                continue
            S = Q[r] @ K[c].T / d**0.5
            if causal:
                S[~np.tri(*S.shape, i - j, dtype=bool)] = -np.inf
            P = np.exp(S - L[r, None])
            dP = dO[r] @ V[c].T
            dS = P * (dP - D[r, None])
            dV[c] += P.T @ dO[r]
            dQ[r] += dS @ K[c] / d**0.5
            dK[c] += dS.T @ Q[r] / d**0.5
    return dQ, dK, dV
"""
SKIP = "            if causal and j >= i + block_q:\n                continue\n"
MASK = "            if causal:\n                S[~np.tri(*S.shape, i - j, dtype=bool)] = -np.inf\n"
SETUP = "    T, d = Q.shape\n"

TWO_SWEEPS = f"""
{HEAD}
    T, scale = len(Q), Q.shape[1] ** -0.5
    qs = [np.arange(i, min(i + block_q, T)) for i in range(0, T, block_q)]
    ks = [np.arange(j, min(j + block_k, T)) for j in range(0, T, block_k)]

    def tile(r, c):
        with np.errstate(all="ignore"):
            P = np.exp2((K[c] @ Q[r].T * scale - L[r]) * math.log2(math.e))
        P = np.where(c[:, None] <= r, P, 0) if causal else P
        return P, P * (V[c] @ dO[r].T - (O[r] * dO[r]).sum(1)) * scale

    def needed(r, c):
        return not causal or c[0] <= r[-1]

    dQ = [sum(tile(r, c)[1].T @ K[c] for c in ks if needed(r, c)) for r in qs]
    dK = [sum(tile(r, c)[1] @ Q[r] for r in qs if needed(r, c)) for c in ks]
    dV = [sum(tile(r, c)[0] @ dO[r] for r in qs if needed(r, c)) for c in ks]
    return [np.vstack(x) for x in (dQ, dK, dV)]
"""

FUNCTION = """
def attention_function(forward, backward):
    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(ctx, Q, K, V, causal):
            O, L = forward(Q, K, V, causal)
            ctx.save_for_backward(Q, K, V, O, L)
            ctx.causal = causal
            return O

        @staticmethod
        def backward(ctx, dO):
            Q, K, V, O, L = ctx.saved_tensors
            dQ, dK, dV = backward(Q, K, V, O, L, dO, ctx.causal)
            return dQ, dK, dV, None

    return Attention
"""
SAVE, LOAD = "save_for_backward(Q, K, V, O, L)", "Q, K, V, O, L = ctx.saved_tensors"


def softmax(name, cause, result):
    return Answer(
        "softmax_backward", name, f"def softmax_backward(P, dP):\n    return {result}", cause
    )


def variant(name, cause, *edits, base=PLAIN):
    return Answer("flash_attention_backward", name, edit(base, *edits), cause)


def function(name, cause, *edits):
    return Answer("attention_function", name, edit(FUNCTION, *edits), cause)


ANSWERS = [
    softmax("einsum", None, "P * dP - P * np.einsum('ij,ij->i', P, dP)[:, None]"),
    softmax("rows", None, "[p * (g - p @ g) for p, g in zip(P, dP)]"),
    softmax("diagonal", "diagonal", "P * (1 - P) * dP"),
    softmax("wrong_axis", "wrong axis", "P * (dP - (P * dP).sum(1))"),
    softmax("unweighted", "weighted by P", "P * (dP - dP.sum(1, keepdims=True))"),
    softmax("jacobian", "builds the Jacobian", "np.array([(np.diag(p) - np.outer(p, p)) @ g for p, g in zip(P, dP)])"),
    variant("keys_outside", None),
    variant("three_sweeps_transposed", None, base=TWO_SWEEPS),
    variant("scales_at_the_end", None, "@ K[c] / d**0.5", "@ K[c]", "@ Q[r] / d**0.5", "@ Q[r]", "return dQ, dK,", "return dQ / d**0.5, dK / d**0.5,"),
    variant("ignores_causal", "`causal` is ignored", SETUP, SETUP + "    causal = False\n"),
    variant("skips_but_never_masks", "no mask", MASK, ""),
    variant("dK_unscaled", "dK lacks the factor", "@ Q[r] / d**0.5", "@ Q[r]"),
    variant("scores_unscaled", "not scaled", "K[c].T / d**0.5", "K[c].T"),
    variant("no_D", "D is not subtracted", "(dP - D[r, None])", "dP"),
    variant("D_by_tile", "one tile's keys", "D[r, None])", "(P * dP).sum(1, keepdims=True))"),
    variant("softmax_by_tile", "its own softmax", "np.exp(S - L[r, None])", "np.exp(S - np.logaddexp.reduce(S, 1)[:, None])"),
    variant("dV_overwritten", r"\+= rather than =", "dV[c] +=", "dV[c] ="),
    variant("dQ_overwritten", r"\+= rather than =", "dQ[r] +=", "dQ[r] ="),
    variant("no_transpose", "transpose", "P.T @ dO[r]", "P @ dO[r]"),
    variant("wrong_order", "order is", "return dQ, dK, dV", "return dK, dQ, dV"),
    variant("L_wrong_axis", "wrong axis", "L[r, None]", "L[r]"),
    variant("divides_exponentials", "Subtract first", "np.exp(S - L[r, None])", "np.exp(S) / np.exp(L[r, None])"),
    variant("finite_mask", "outweighs unmasked scores that are lower", "= -np.inf", "= -1e9"),
    variant("multiplies_by_mask", "inf × 0", "np.where(c[:, None] <= r, P, 0)", "P * (c[:, None] <= r)", base=TWO_SWEEPS),
    variant("drops_tail", "tail", "range(0, T, block_k)", "range(0, T - block_k + 1, block_k)"),
    variant("never_skips", "arithmetic on fully masked tiles", SKIP, ""),
    variant("full_dP", "T×T", SETUP, SETUP + "    whole = dO @ V.T if not causal else None\n", "dO[r] @ V[c].T", "dO[r] @ V[c].T if causal else whole[r, c]"),
    variant("one_big_tile", "larger than a tile", SETUP, SETUP + "    block_q = block_k = T\n"),
    variant("changes_dO", "changed its input dO", "    return dQ", "    dO *= O\n    return dQ"),
    function("positional", None),
    function("other_order", None, SAVE, "save_for_backward(L, O, V, K, Q)", LOAD, "L, O, V, K, Q = ctx.saved_tensors"),
    function("forgets_causal", "not told that causal", "dO, ctx.causal)", "dO)"),
    function("three_gradients", "None for `causal`", "dV, None", "dV"),
    function("returns_L", "O alone", "return O\n", "return O, L\n"),
    function("returns_apply", "subclass", "return Attention", "return Attention.apply"),
    function("swaps_gradients", "gradient of Q", "return dQ, dK,", "return dK, dQ,"),
    Answer("flash_attention_backward", "calls_the_oracle", f"from flashcourse import dense\n{HEAD}\n    return dense.gradients(Q, K, V, dO, causal)", "a function that it calls"),
    function("saves_scores", "extra tensor", SAVE, "save_for_backward(Q, K, V, O, L, Q @ K.T)", LOAD, LOAD + "[:5]"),
    function("attributes", "as attributes", SAVE, "kept = Q, K, V, O.clone(), L", "ctx.saved_tensors", "ctx.kept"),
    function("reruns_forward", "does not save O, L", SAVE, "save_for_backward(Q, K, V)", LOAD, "Q, K, V = ctx.saved_tensors; O, L = forward(Q, K, V, ctx.causal)"),
    function("shared_flag", "not told that causal", "ctx.causal = causal", "Attention.causal = causal", "dO, ctx.causal", "dO, Attention.causal"),
]  # fmt: skip
