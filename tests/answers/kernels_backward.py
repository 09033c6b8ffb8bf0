"""Synthetic answers to notebook 06."""

from tests.answers import Answer, edit
from tests.support import course

EXERCISE = "triton_attention_backward"
REFERENCE = course.assignment("06_triton_backward").exercises[EXERCISE].source

# One kernel with transposed tiles. It remakes D for each tile, and adds to dQ atomically.
ATOMIC = """
@triton.jit
def at(x, positions, D: tl.constexpr):
    return x + positions[:, None] * D + tl.arange(0, D)

@triton.jit
def fused(Q, K, V, O, L, DO, DQ, DK, DV, T, scale, D: tl.constexpr, CAUSAL: tl.constexpr):
    base = tl.program_id(1) * T
    j = tl.program_id(0) * 64 + tl.arange(0, 64)
    k = tl.load(at(K, base + j, D), j[:, None] < T, 0.0)
    v = tl.load(at(V, base + j, D), j[:, None] < T, 0.0)
    dk, dv = tl.zeros([64, D], tl.float32), tl.zeros([64, D], tl.float32)
    for start in range(tl.program_id(0) * 64 if CAUSAL else 0, T, 32):
        i = start + tl.arange(0, 32)
        real = i[:, None] < T
        q = tl.load(at(Q, base + i, D), real, 0.0)
        o = tl.load(at(O, base + i, D), real, 0.0)
        do = tl.load(at(DO, base + i, D), real, 0.0)
        s = tl.dot(k, q.T, input_precision="ieee") * scale
        s = tl.where(j[:, None] <= (i[None, :] if CAUSAL else T - 1), s, -float("inf"))
        p = tl.exp(s - tl.load(L + base + i, i < T, float("inf")))
        ds = p * (tl.dot(v, do.T, input_precision="ieee") - tl.sum(o.to(tl.float32) * do, 1))
        ds = (ds * scale).to(q.dtype)
        dv += tl.dot(p.to(q.dtype), do, input_precision="ieee")
        dk += tl.dot(ds, q, input_precision="ieee")
        term, where = tl.dot(ds.T, k, input_precision="ieee"), at(DQ, base + i, D)
        tl.atomic_add(where, term, real, sem="relaxed")
    tl.store(at(DK, base + j, D), dk, j[:, None] < T)
    tl.store(at(DV, base + j, D), dv, j[:, None] < T)

def triton_attention_backward(q, k, v, o, lse, do, causal=False):
    B, H, T, d = q.shape
    q, k, v, o, lse, do = (x.contiguous() for x in (q, k, v, o, lse, do))
    dq = torch.zeros_like(q, dtype=torch.float32)
    dk, dv = torch.empty_like(k), torch.empty_like(v)
    fused[triton.cdiv(T, 64), B * H](q, k, v, o, lse, do, dq, dk, dv, T, d**-0.5, d, causal, num_stages=1)
    return dq.to(q.dtype), dk, dv
"""


def wrong(name, cause, *edits, source=REFERENCE):
    return Answer(EXERCISE, name, edit(source, *edits), cause, ci_only=True)


ANSWERS = [
    Answer(EXERCISE, "atomic", ATOMIC, ci_only=True),
    wrong(
        "racing_dq",
        r"(?s)race on DQ.*tl.store\(where.*tl.atomic_add",
        'tl.atomic_add(where, term, real, sem="relaxed")',
        "tl.store(where, tl.load(where, real) + term, real)",
        source=ATOMIC,
    ),
    wrong("atomic_into_empty", "Allocate it with zeros", "zeros_like", "empty_like", source=ATOMIC),
    wrong(
        "delta_from_torch",
        r"computes with torch \(`mul`\)",
        "row_deltas(o, do))",
        "(o.float() * do.float()).sum(-1))",
    ),
    wrong("dk_unscaled", "(?s)dk is wrong.*√d times too large", "dk * scale", "dk"),
    wrong("delta_zero", "D is missing", "tl.sum(o * do, axis=1)", "0 * tl.sum(o * do, axis=1)"),
    wrong(
        "skips_diagonal",
        "every tile that the diagonal touches",
        "q_first = k_start",
        "q_first = k_start + 64",
    ),
    wrong(
        "multiplies_by_mask",
        "do not multiply by the mask",
        "tl.where(allowed, tl.exp(s - lse[:, None]), 0.0)",
        "tl.exp(s - lse[:, None]) * allowed",
    ),
    wrong("lse_strides", "not contiguous", "lse.contiguous()", "lse"),
    wrong(
        "visits_the_future",
        "tiles that are fully masked",
        "tl.program_id(0) * 64 if CAUSAL else 0",
        "0",
        source=ATOMIC,
    ),
]
