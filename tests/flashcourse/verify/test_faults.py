"""Each kind of fault that `flashcourse verify` finds, in a small synthetic kernel."""

import pytest

from tests.answers import edit
from tests.support.verifying import DENSE, PAGED, VARLEN, only_finding, states

# isort: split
from flashcourse.verify import survey

pytestmark = pytest.mark.slow
ONE = '[triton.Config({"ROWS": 128, "KEYS": 128})]'
TWO = edit(DENSE, ONE, '[triton.Config({"ROWS": n, "KEYS": 128}) for n in (128, 64)]')
ADDS = edit(TWO, "tl.store(O + mine, o, inside)", "tl.atomic_add(O + mine, o.to(O.dtype.element_ty), inside)")  # fmt: skip
SCRATCH = edit(
    DENSE, "O, T, d,", "O, TMP, T, d,", "o, T, d, d**", "o, q.new_empty(B * H * (T + 128) * 128, dtype=torch.float32), T, d, d**",
    "    tl.store(O + mine", """    here = TMP + (tl.program_id(0).to(tl.int64) * tl.num_programs(1) + tl.program_id(1)) * ROWS * D
    tl.store(here + tl.arange(0, ROWS)[:, None] * D + columns, o)
    # wait
    o = tl.trans(tl.load(here + tl.arange(0, ROWS)[None, :] * D + tl.arange(0, D)[:, None]))
    tl.store(O + mine""",
)  # fmt: skip
WINDOW = edit(
    DENSE, "scale, D: tl", "scale, window, D: tl", "d**-0.5, triton", "d**-0.5, 700, triton",
    "(keys[None, :] <= rows[:, None])", "(keys[None, :] <= rows[:, None]) & (rows[:, None] - keys[None, :] < window)",
) + """
def plain(q, k, v, causal=False):
    back = torch.arange(q.shape[2])[:, None] - torch.arange(k.shape[2])
    return (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(((back < 0) | (back >= 700)) & causal, -torch.inf).softmax(-1) @ v
"""  # fmt: skip
GRID = '(B * H, triton.cdiv(T, c["ROWS"]))'


def test_a_right_kernel_passes_each_feature_that_it_takes(run):
    done, report = run(DENSE, "-d", "40", "--dtype", "bfloat16", "--dtype", "float32")
    assert (done.exit_code, report["findings"], report["warnings"]) == (0, [], [])
    others = {feature: state for feature, state in states(report).items() if state != "passed"}
    assert others == dict.fromkeys(["grouped heads", "unequal lengths", "dv ≠ d"], "refused") | dict.fromkeys(["gradients", "a real GPU"], "not tried")  # fmt: skip
    assert {"head dimension 40", "bfloat16", "float32", "any length"} <= states(report).keys()
    assert done.stdout.endswith("3 refused, 2 not tried.\n")


@pytest.mark.parametrize(
    ("source", "options", "kind", "words"),
    [
        (edit(TWO, 'c["ROWS"]', "128"), [], "values", "ROWS=64"),
        (ADDS, [], "values", "reset_to_zero"),
        (SCRATCH, [], "barrier", "tl.trans(tl.load"),
        (edit(DENSE, GRID, '(triton.cdiv(T, c["ROWS"]), B * H)', "program_id(0).to", "program_id(1) .to", "program_id(1) * ROWS", "program_id(0) * ROWS"), [], "grid", "B=2048, H=32"),
        (edit(DENSE, "p.to(v.dtype)", "p.to(tl.float16)"), ["--dtype", "bfloat16"], "crash", "bfloat16"),
        (edit(DENSE, "d**-0.5, triton.next_power_of_2(d)", "triton.next_power_of_2(d) ** -0.5, triton.next_power_of_2(d)"), ["-d", "40"], "values", "d=40"),
        (edit(DENSE, "o = acc / l[:, None]", "o = (acc / l[:, None]).to(tl.float16)"), ["--dtype", "float32"], "values", "float32"),
        (edit(WINDOW, "< window", "<= window"), ["--reference", "FILE:plain"], "values", "past 700 keys"),
        (edit(VARLEN, "max_seqlen, 128", "int(cu_seqlens[1]), 128"), ["--kind", "varlen"], "values", "when the lengths differ"),
        (edit(PAGED, "tl.load(TABLE + b * width + keys // page, keys < T, other=0)", "(tl.load(TABLE + b * width) + keys // page)"), ["--kind", "paged"], "bounds", "shuffled pages"),
        (edit(PAGED, "+ T - n)", "+ T - 1)"), ["--kind", "paged"], "values", "with several queries"),
        (edit(PAGED, "columns, keys[:, None] < T", "columns, keys[:, None] < tl.cdiv(T, page) * page", "keys < T, other", "keys < tl.cdiv(T, page) * page, other"), ["--kind", "paged"], "non-finite", "NaN in slots"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)  # fmt: skip
def test_one_fault_is_one_finding(run, source, options, kind, words):
    done, report = run(source, *options)
    finding = only_finding(report)
    assert (done.exit_code, finding["kind"]) == (1, kind) and words in str(finding)
    assert ("hazard" in finding) == (kind in ("grid", "non-finite"))
    assert "failed" in states(report).values()


@pytest.mark.parametrize(
    ("source", "options", "feature"),
    [
        (
            edit(ADDS, 'key=["T"]', 'key=["T"], reset_to_zero=["O"]'),
            [],
            "tuning's repeated launches",
        ),
        (edit(SCRATCH, "# wait", "tl.debug_barrier()"), [], "no mask"),
        (WINDOW, ["--reference", "FILE:plain"], "lengths past 700"),
        (DENSE.replace(', input_precision="ieee"', ""), ["--dtype", "float32"], "float32"),
        (VARLEN, ["--kind", "varlen"], "empty sequences"),
        (PAGED, ["--kind", "paged"], "several queries"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_its_mended_twin_has_none(run, source, options, feature):
    done, report = run(source, *options)
    assert (done.exit_code, report["findings"], states(report)[feature]) == (0, [], "passed")


def test_a_shape_that_is_taken_but_wrong_is_a_warning_until_it_is_required(run):
    source = edit(DENSE, "q.shape == k.shape == v.shape", "q.shape == k.shape")
    done, report = run(source)
    assert (done.exit_code, [warning["kind"] for warning in report["warnings"]]) == (0, ["values"])  # fmt: skip
    assert "dv=8" in only_finding(run(source, "--dv", "8")[1])["case"]
    assert only_finding(run(DENSE, "--dv", "8")[1])["rule"] == "it refuses dv=8"


def test_a_crash_ends_its_own_case_and_no_other(run):
    source = edit(DENSE, "o = torch.zeros_like(q)", "o = torch.zeros_like(q) * (1 / (T - 1))", "o, inside)", "o, inside | (T == 100))")  # fmt: skip
    found = {finding["kind"]: finding["case"] for finding in run(source)[1]["findings"]}
    assert found.keys() == {"crash", "bounds"} and "T=1," in found["crash"] and "T=100," in found["bounds"]  # fmt: skip


def test_a_cause_is_given_only_where_the_trace_shows_one(run):
    source = edit(WINDOW, "d**-0.5, 700", "d**-0.5, 40", ">= 700", ">= 40", 'tl.where(top == float("-inf"), 0.0, top)', "top")  # fmt: skip
    finding = only_finding(run(source, "--reference", "FILE:plain")[1])
    assert "inf - inf" in finding["evidence"] and "cause" not in finding


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ('"KEYS": 128})', '"KEYS": 1024}, num_stages=8)', "fit"),
        ("    o = acc / l", "    l += T.to(tl.float32) * 0\n    o = acc / l", "compile"),
    ],
)
def test_what_only_the_compiler_shows(run, old, new, kind):
    source = edit(DENSE, '"ROWS": 128', '"ROWS": 16', "    assert q.shape ==", "    assert q.shape[2] in (1, 128, 1024) and q.shape[0] == 1\n    assert q.shape ==", old, new)  # fmt: skip
    finding = only_finding(run(source, compiles=True, d="64" if kind == "fit" else "16")[1])
    assert finding["kind"] == kind and ("T=1," in finding["case"]) == (kind == "compile")


@pytest.mark.parametrize(
    ("loop", "status", "words"),
    [("T > 0", 1, "had not ended"), ("tl.atomic_add(O, 0.0) == 0", 2, "waits for another program")],
)
def test_an_endless_kernel_is_stopped_once(run, monkeypatch, loop, status, words):
    monkeypatch.setattr(survey, "CASE_SECONDS", 1.0)
    done, _ = run(edit(DENSE, "    o = acc /", f"    while {loop}:\n        l += 0\n    o = acc /"))
    assert done.exit_code == status and words in done.stdout
