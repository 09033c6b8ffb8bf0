"""Synthetic answers to notebook 15: inputs that expose a bug, fixes, and tests of attention."""

import textwrap

from tests.answers import Answer, edit, variations
from tests.support import course

_NOT_EXPOSED = "does not expose the bug"
_STILL, _NEW = "the bug is not fixed yet", "compare your copy with it"
_GIVEN = course.assignment("15_finding_the_bug").given


def _inputs(name, **bodies):
    """Each is a cause, and the body of the function."""
    head = f"def expose_{name}(d):\n    ints = lambda x: torch.tensor(x, dtype=torch.int32)\n"
    return [
        Answer(f"expose_{name}", label, head + textwrap.indent(body, "    "), cause, ci_only=True)
        for label, (cause, body) in bodies.items()
    ]


def _copied(name):
    """The case's own kernel and launcher, under the answer's names and with the bug."""
    cell = _GIVEN[f"{name}_case"].partition("\n")[2].partition("def plain_")[0]
    return cell.replace("buggy_", "fixed_")


def _fixes(name, **changes):
    return variations(f"fixed_{name}", _copied(name), ci_only=True, **changes)


_SECOND_LOAD = "x_ptr + columns, mask"
_RMS_LAUNCH = "    fixed_rms_norm_kernel[(len(x),)]"
_ONE_PASS = """
@triton.jit
def norm(X, Y, row_stride, column_stride, d, WIDTH: tl.constexpr):
    i, j = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    x = tl.load(X + i * row_stride + j * column_stride, j < d, 0).to(tl.float32)
    tl.store(Y + i * d + j, x / tl.sqrt(tl.sum(x * x) / d + 1e-6), j < d)

def fixed_rms_norm(x):
    y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    norm[(x.size(0),)](x, y, *x.stride(), x.size(1), triton.next_power_of_2(x.size(1)))
    return y
"""

_CAST = ".to(first.dtype)"
_ROPE = "return torch.ones(1, d, dtype=torch.{}), ints([{}]), rope_frequencies(d)"

_CACHE = "cache = torch.randn(3, 4, d)\n{}\nreturn cache, ints([[2, 0, -1]]), ints([{}])"
_PRODUCT = "weights[:, None] * keys"

_UPDATE = "tl.store(pointers, tl.load(pointers) + grad)"
_OWNERS = """
@triton.jit
def owner_kernel(grad_ptr, indices_ptr, dk_ptr, copies, T, d: tl.constexpr):
    keys, columns = tl.program_id(0) * 32 + tl.arange(0, 32), tl.arange(0, d)
    total = tl.zeros([32, d], tl.float32)
    for start in range(0, copies, 16):
        rows = start + tl.arange(0, 16)
        chosen = tl.load(indices_ptr + rows, rows < copies, -1)
        grad = tl.load(grad_ptr + rows[:, None] * d + columns, rows[:, None] < copies, 0.0)
        total += tl.dot((keys[:, None] == chosen).to(tl.float32), grad, input_precision="ieee")
    tl.store(dk_ptr + keys[:, None] * d + columns, total, keys[:, None] < T)

def fixed_gather_backward(grad, indices, T):
    dk = grad.new_empty(T, grad.shape[2])
    owner_kernel[(triton.cdiv(T, 32),)](grad, indices, dk, indices.numel(), T, grad.shape[2])
    return dk
"""
_SERIAL = """
@triton.jit
def serial_kernel(grad_ptr, indices_ptr, dk_ptr, copies, d: tl.constexpr):
    for copy in range(copies):
        pointers = dk_ptr + tl.load(indices_ptr + copy) * d + tl.arange(0, d)
        tl.store(pointers, tl.load(pointers) + tl.load(grad_ptr + copy * d + tl.arange(0, d)))

def fixed_gather_backward(grad, indices, T):
    dk = grad.new_zeros(T, grad.shape[2])
    serial_kernel[(1,)](grad, indices, dk, indices.numel(), grad.shape[2])
    return dk
"""
_GATHER_LAUNCH = "fixed_gather_backward_kernel[(n,)](grad, indices, dk, topk, d)"

_RESET, _TUNED_LAUNCH = ', reset_to_zero=["sums_ptr"]', "fixed_autotuner()[(8,)](x, sums, N, d)"
_COLUMN_OWNERS = """
@triton.autotune(CONFIGURATIONS, key=["N"])
@triton.jit
def by_columns(x_ptr, sums_ptr, N, d, ROWS: tl.constexpr):
    columns = tl.program_id(0) * 16 + tl.arange(0, 16)
    tile = tl.zeros([ROWS, 16], tl.float32)
    for start in range(0, N, ROWS):
        rows = start + tl.arange(0, ROWS)[:, None]
        tile += tl.load(x_ptr + rows * d + columns, (rows < N) & (columns < d), 0.0)
    tl.store(sums_ptr + columns, tl.sum(tile, 0), columns < d)

def fixed_column_sums(x):
    sums = torch.empty(x.shape[1], device=x.device)
    by_columns[(triton.cdiv(x.shape[1], 16),)](x, sums, *x.shape)
    return sums
"""
_DROPPED = "does not keep the three configurations"

_TABLE = """
def attention_tests():
    tests = []
    for B, H, kv, n, T, d, dtype, gain, size in [
        (2, 6, 3, 5, 19, 24, torch.float16, 1, 1),
        (1, 2, 1, 1, 200, 64, torch.float16, 3, 1),
        (1, 4, 4, 40, 40, 32, torch.bfloat16, 1, 2e5),
        (2, 2, 2, 30, 30, 16, torch.float16, 20, 1),
    ]:
        q = (gain * torch.randn(B, n, H, d)).to(dtype).transpose(1, 2)
        k, v = (2 * torch.randn(B, kv, T, d)).to(dtype), (size * torch.randn(B, kv, T, d)).to(dtype)
        mask = torch.ones(n, T).tril(T - n).bool()
        o = torch.nn.functional.scaled_dot_product_attention(q.double(), k.double(), v.double(), mask, enable_gqa=True)
        tests.append([q, k, v, o.float(), 1.5 * torch.finfo(dtype).eps * v.abs().max().float()])
    return tests
"""
_TOLERANCE = "2 * torch.finfo(qkv[2].dtype).eps * qkv[2].abs().max().item()"
_FIRST = "inputs(H=4, kv_heads=2, n=3)"

ANSWERS = [
    *_inputs(
        "rms_norm",
        every_second_column=(None, "return (torch.randn(3, 2 * d).half()[:, ::2],)"),
        one_column_broadcast=(None, "return torch.ones(2, 1).expand(2, d)"),
        a_slice_of_rows=(_NOT_EXPOSED, "return torch.randn(8, d)[::2]"),
        overflows=("where -100 to 100 is allowed", "return torch.full((1, d), 1e30)"),
        ignores_d=(r"should have \(N, 64\)", "return torch.randn(16, 2).T"),
        huge=("16,000,000 elements. The limit", "return torch.ones(1, 1).expand(10**6, d)"),
        far_apart=("spans more than", "return torch.zeros(d, 20_000)[:, :2].T"),
        many_rows=("first axis of x has size 65", "return torch.randn(d, 65).T"),
        empty=("x is empty", "return torch.randn(d, 0).T"),
        from_numpy=("x should be a tensor", "return torch.randn(d, 2).numpy().T"),
    ),
    *_fixes(
        "rms_norm",
        unchanged=(_STILL,),
        loses_the_mean=(
            _NEW,
            _SECOND_LOAD,
            "x_ptr + columns * x_strides[1], mask",
            " / d + ",
            " + ",
        ),
        copies=(
            "allocates more than its result",
            _RMS_LAUNCH,
            f"    x = x.contiguous()\n{_RMS_LAUNCH}",
        ),
        refuses=(
            "raised AssertionError",
            _RMS_LAUNCH,
            f"    assert x.stride(1) == 1\n{_RMS_LAUNCH}",
        ),
    ),
    Answer("fixed_rms_norm", "one_pass", _ONE_PASS),
    Answer(
        "fixed_rms_norm",
        "from_torch",
        "def fixed_rms_norm(x):\n    return plain_rms_norm(x)",
        "computes with torch",
        True,
    ),
    *_inputs(
        "rope",
        float16=(None, _ROPE.format("float16", 2049)),
        overflows_float16=(None, _ROPE.format("float16", 100_000)),
        round_position=(_NOT_EXPOSED, _ROPE.format("bfloat16", 4096)),
        float32_rounding=(_NOT_EXPOSED, _ROPE.format("float32", 131_071)),
        past_the_context=("in positions, where 0 to 131,071", _ROPE.format("float32", 2**24 + 1)),
        int64=(
            "positions is torch.int64",
            "return torch.ones(1, d), torch.tensor([257]), rope_frequencies(d)",
        ),
        strided=(
            "x is not contiguous",
            "return torch.randn(d, 2).T, ints([1, 2]), rope_frequencies(d)",
        ),
        two_values=(
            "should be `x, positions, frequencies`",
            "return torch.ones(1, d), ints([257])",
        ),
    ),
    *_fixes(
        "rope",
        to_float32=(None, _CAST, ".to(tl.float32)"),
        rotates_in_the_dtype=(
            None,
            _CAST,
            "",
            "tl.cos(angles), tl.sin(angles)",
            f"tl.cos(angles){_CAST}, tl.sin(angles){_CAST}",
        ),
        unchanged=(_STILL,),
        to_float16=("is wrong", _CAST, ".to(tl.float16)"),
    ),
    *_inputs(
        "mean_key",
        infinity=(None, _CACHE.format("cache[0, 3, 5] = torch.inf", 6)),
        large_but_finite=(_NOT_EXPOSED, _CACHE.format("cache[0, 2:] = 1e30", 6)),
        in_an_unused_page=(_NOT_EXPOSED, _CACHE.format("cache[1] = torch.nan", 6)),
        in_a_key=("nan in the keys of a sequence", _CACHE.format("cache[0] = torch.nan", 6)),
        past_its_pages=("-1 in the used entries", _CACHE.format("pass", 9)),
        no_keys=("0 in lengths", _CACHE.format("pass", 0)),
        odd_page=("not a power of two", "return torch.ones(1, 3, d), ints([[0]]), ints([2])"),
    ),
    *_fixes(
        "mean_key",
        chooses=(None, _PRODUCT, f"tl.where(weights[:, None] > 0, {_PRODUCT}, 0.0)"),
        unchanged=(_STILL,),
        removes_only_nan=(_STILL, _PRODUCT, "weights[:, None] * tl.where(keys == keys, keys, 0.0)"),
        sums_in_float16=(
            "overflow of float16",
            f"tl.sum({_PRODUCT}, axis=0)",
            "tl.sum(tl.where(weights[:, None] > 0, keys, 0).to(keys.dtype), axis=0) / length",
        ),
        no_other=(
            "leaves lanes undefined",
            "+ columns[None, :])",
            "+ columns[None, :], mask=number * PAGE + slots[:, None] < length)",
        ),
        cleans_with_torch=(
            "computes with torch",
            "    mean = cache.new_empty",
            "    cache = cache.nan_to_num(0, 0, 0)\n    mean = cache.new_empty",
        ),
    ),
    *_inputs(
        "gather_backward",
        one_shared_key=(None, "return torch.randn(3, 2, d), ints([[0, 1], [2, 3], [4, 1]]), 8"),
        all_different=(_NOT_EXPOSED, "return torch.randn(2, 2, d), ints([[0, 1], [2, 3]]), 4"),
        twice_in_a_query=(
            "selects the same key more than once",
            "return torch.randn(1, 2, d), ints([[1, 1]]), 4",
        ),
        out_of_range=("4 in indices", "return torch.randn(1, 1, d), ints([[4]]), 4"),
        huge=("T is 1000000000", "return torch.randn(2, 1, d), ints([[0], [0]]), 10**9"),
    ),
    *_fixes(
        "gather_backward",
        relaxed=(None, _UPDATE, 'tl.atomic_add(pointers, grad, sem="relaxed")'),
        unchanged=("race on dk_ptr",),
        barrier=("race on dk_ptr", _UPDATE, f"tl.debug_barrier()\n    {_UPDATE}"),
        not_zeroed=(
            "part of the result is never written",
            _UPDATE,
            "tl.atomic_add(pointers, grad)",
            "new_zeros",
            "new_empty",
        ),
        one_launch_each=(
            "makes 5 launches",
            _GATHER_LAUNCH,
            "for i in range(n):\n        fixed_gather_backward_kernel[(1,)](grad[i], indices[i], dk, topk, d)",
        ),
    ),
    Answer("fixed_gather_backward", "one_owner", _OWNERS, ci_only=True),
    Answer(
        "fixed_gather_backward", "one_program", _SERIAL, "one program writes 6,144 elements", True
    ),
    *_inputs(
        "column_sums",
        a_whole_block=(None, "return [torch.randn(64, d).bfloat16(), 32]"),
        one_block=(_NOT_EXPOSED, "return torch.randn(64, d), 64"),
        zeros=(_NOT_EXPOSED, "return torch.zeros(64, d), 32"),
        invented=("no configuration with ROWS=16", "return torch.randn(64, d), 16"),
        as_a_dict=("ROWS should be an int", "return torch.randn(64, d), {'ROWS': 32}"),
    ),
    *variations(
        "fixed_column_sums",
        ci_only=True,
        restores=(None, "reset_to_zero", "restore_value"),
        with_hooks=(
            None,
            _RESET,
            "",
            "CONFIGURATIONS",
            '[triton.Config(c.kwargs, pre_hook=lambda a: a["sums_ptr"].zero_()) for c in CONFIGURATIONS]',
        ),
        unchanged=(_STILL, _RESET, ""),
        resets_the_input=("changed its input x", '["sums_ptr"]', '["x_ptr"]'),
        one_configuration=(_DROPPED, _RESET, "", "CONFIGURATIONS", "CONFIGURATIONS[:1]"),
        prunes=(
            _DROPPED,
            _RESET,
            ', prune_configs_by={"early_config_prune": lambda c, a, **k: c if a["N"] <= 32 else c[:1]}',
        ),
        no_tuning=(_DROPPED, _TUNED_LAUNCH, "column_sums_kernel[(8,)](x, sums, N, d, 64)"),
        twice=(
            "makes 2 launches",
            _RESET,
            "",
            _TUNED_LAUNCH,
            f"{_TUNED_LAUNCH}\n    sums.zero_()\n    {_TUNED_LAUNCH}",
        ),
        one_program=("loads more than half of x", "[(8,)]", "[(1,)]"),
    ),
    Answer("fixed_column_sums", "one_owner", _COLUMN_OWNERS, ci_only=True),
    Answer("attention_tests", "from_a_table", _TABLE),
    Answer(
        "attention_tests",
        "one_tolerance",
        edit(_TABLE, "1.5 * torch.finfo(dtype).eps * v.abs().max().float()", "0.01"),
        "the tolerance is too small",
        True,
    ),
    *variations(
        "attention_tests",
        ci_only=True,
        at_the_bound=(None, "2 * torch.finfo", "torch.finfo"),
        exact=("the tolerance is too small", _TOLERANCE, "0"),
        loose=("bug 3 passes all", "2 * torch.finfo", "100 * torch.finfo"),
        accepts_anything=("should be a finite number", _TOLERANCE, 'float("inf")'),
        no_mask=(
            "`expected` is wrong",
            "workbench.reference.batched,",
            "lambda *x: workbench.reference.attention(*x)[0],",
        ),
        expects_nan=("`expected` is wrong", "batched, *qkv),", "batched, *qkv) * torch.nan,"),
        equal_lengths=("bug 1 passes all", ", n=3)", ")"),
        one_kv_head=("bug 2 passes all", "kv_heads=2", "kv_heads=1"),
        whole_tiles=("bug 3 passes all", "n=150, T=150", "n=256, T=256"),
        round_head_dimension=("bug 6 passes all", "d=80", "d=64"),
        more_queries=("more queries", _FIRST, "inputs(n=9)"),
        float32=("q is torch.float32", _FIRST, "inputs(dtype=torch.float32)"),
        wild_scores=("in the scores", "near(300)", "near(900)"),
        too_long=("T is 300. The limit", _FIRST, "inputs(T=300)"),
        too_many=("more than 16 tests", "return tests", "return tests * 1000"),
        no_list=("each test should be", "return tests", "return tests[0]"),
    ),
]
