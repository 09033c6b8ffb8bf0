"""Small synthetic kernels for `flashcourse verify`, and a quick way to run the command on one."""

import json
import sys

from typer.testing import CliRunner

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
from flashcourse import gpus
from flashcourse.cli import app
from flashcourse.verify import attention_plan, fitting

IMPORTS = "import functools, torch, triton, triton.language as tl\n"
TILE = """
@triton.jit
def absorb(m, l, acc, q, k, v, seen, scale):
    s = tl.where(seen, tl.dot(q, tl.trans(k), input_precision="ieee") * scale, float("-inf"))
    top = tl.maximum(m, tl.max(s, 1))
    shift = tl.where(top == float("-inf"), 0.0, top)
    p, kept = tl.exp(s - shift[:, None]), tl.exp(m - shift)
    return top, kept * l + tl.sum(p, 1), kept[:, None] * acc + tl.dot(p.to(v.dtype), v, input_precision="ieee")

@triton.jit
def begin(ROWS: tl.constexpr, D: tl.constexpr):
    return tl.full([ROWS], float("-inf"), tl.float32), tl.zeros([ROWS], tl.float32), tl.zeros([ROWS, D], tl.float32)
"""
DENSE = (
    TILE
    + """
CONFIGS = [triton.Config({"ROWS": 128, "KEYS": 128})]

@triton.autotune(CONFIGS, key=["T"])
@triton.jit
def kernel(Q, K, V, O, T, d, scale, D: tl.constexpr, CAUSAL: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr):
    head, rows = tl.program_id(0).to(tl.int64) * T * d, tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    columns = tl.arange(0, D)[None, :]
    mine, inside = head + rows[:, None].to(tl.int64) * d + columns, (rows[:, None] < T) & (columns < d)
    q = tl.load(Q + mine, inside, other=0.0)
    m, l, acc = begin(ROWS, D)
    for start in range(0, T, KEYS):
        keys = start + tl.arange(0, KEYS)
        theirs, there = head + keys[:, None].to(tl.int64) * d + columns, (keys[:, None] < T) & (columns < d)
        seen = (keys[None, :] < T) & ((keys[None, :] <= rows[:, None]) | (not CAUSAL))
        m, l, acc = absorb(m, l, acc, q, tl.load(K + theirs, there, other=0.0), tl.load(V + theirs, there, other=0.0), seen, scale)
    o = acc / l[:, None]
    tl.store(O + mine, o, inside)

def attention(q, k, v, causal=False):
    assert q.shape == k.shape == v.shape, "one shape"
    (B, H, T, d), (q, k, v) = q.shape, (x.contiguous() for x in (q, k, v))
    o = torch.zeros_like(q)
    kernel[lambda c: (B * H, triton.cdiv(T, c["ROWS"]))](q, k, v, o, T, d, d**-0.5, triton.next_power_of_2(d), causal)
    return o
"""
)
VARLEN = (
    TILE
    + """
@triton.jit
def kernel(Q, K, V, O, STARTS, H, scale, D: tl.constexpr, CAUSAL: tl.constexpr):
    first = tl.load(STARTS + tl.program_id(0)).to(tl.int64)
    T = tl.load(STARTS + tl.program_id(0) + 1) - first
    rows, columns = tl.program_id(2) * 128 + tl.arange(0, 128), tl.program_id(1) * D + tl.arange(0, D)[None, :]
    mine = (first + rows[:, None]) * H * D + columns
    q = tl.load(Q + mine, rows[:, None] < T, other=0.0)
    m, l, acc = begin(128, D)
    for start in range(0, T, 128):
        keys = start + tl.arange(0, 128)
        theirs, there = (first + keys[:, None]) * H * D + columns, keys[:, None] < T
        seen = (keys[None, :] < T) & ((keys[None, :] <= rows[:, None]) | (not CAUSAL))
        m, l, acc = absorb(m, l, acc, q, tl.load(K + theirs, there, other=0.0), tl.load(V + theirs, there, other=0.0), seen, scale)
    tl.store(O + mine, acc / l[:, None], rows[:, None] < T)

def attention(q, k, v, cu_seqlens, max_seqlen, causal=False):
    assert q.shape == k.shape == v.shape
    (_, H, d), (q, k, v) = q.shape, (x.contiguous() for x in (q, k, v))
    o = torch.empty_like(q)
    kernel[len(cu_seqlens) - 1, H, triton.cdiv(max_seqlen, 128)](q, k, v, o, cu_seqlens, H, d**-0.5, d, causal)
    return o
"""
)
PAGED = (
    TILE
    + """
@triton.jit
def kernel(Q, K, V, O, TABLE, LENGTHS, STARTS, H, width, page, scale, D: tl.constexpr):
    b, columns = tl.program_id(0), tl.program_id(1) * D + tl.arange(0, D)[None, :]
    first, T, rows = tl.load(STARTS + b).to(tl.int64), tl.load(LENGTHS + b), tl.arange(0, 128)
    n = tl.load(STARTS + b + 1) - first
    mine = (first + rows[:, None]) * H * D + columns
    q = tl.load(Q + mine, rows[:, None] < n, other=0.0)
    m, l, acc = begin(128, D)
    for start in range(0, T, 128):
        keys = start + tl.arange(0, 128)
        pages = tl.load(TABLE + b * width + keys // page, keys < T, other=0).to(tl.int64)
        theirs, there = (pages * page + keys % page)[:, None] * H * D + columns, keys[:, None] < T
        seen = (keys[None, :] < T) & (keys[None, :] <= rows[:, None] + T - n)
        m, l, acc = absorb(m, l, acc, q, tl.load(K + theirs, there, other=0.0), tl.load(V + theirs, there, other=0.0), seen, scale)
    tl.store(O + mine, acc / l[:, None], rows[:, None] < n)

def attention(q, k_cache, v_cache, block_table, lengths, cu_seqlens_q):
    assert q.shape[1:] == k_cache.shape[2:] == v_cache.shape[2:]
    (_, H, d), (q, k, v) = q.shape, (x.contiguous() for x in (q, k_cache, v_cache))
    o = torch.empty_like(q)
    kernel[len(lengths), H](q, k, v, o, block_table, lengths, cu_seqlens_q, H, block_table.shape[1], k.shape[1], d**-0.5, d)
    return o
"""
)


def runner(folder, monkeypatch):
    """`run(source, *options)` gives the command's result and its JSON. It compiles only if asked."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(fitting, "every_gpu", lambda: [gpus.gpu("RTX 4080")])
    compile_all = attention_plan._compile

    def run(source, *options, name="attention", compiles=False, d="16", dtype="float16"):
        monkeypatch.setattr(
            attention_plan, "_compile", compile_all if compiles else lambda *_: None
        )
        file = folder / f"my kernel {len(list(folder.iterdir()))}.py"
        saved = file.with_suffix(".json")
        file.write_text(IMPORTS + source, "utf-8")
        words = ["verify", f"{file}:{name}", "-d", d, "--dtype", dtype, "--json", str(saved)]
        words += [option.replace("FILE:", f"{file}:") for option in options]
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        return done, json.loads(saved.read_text("utf-8")) if saved.exists() else None

    return run


def states(report):
    return {row["feature"]: row["state"] for row in report["coverage"]}


def only_finding(report):
    assert len(report["findings"]) == 1, report["findings"]
    return report["findings"][0]
