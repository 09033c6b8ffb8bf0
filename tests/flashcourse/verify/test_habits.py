"""What code that was written for a GPU does, each in a small synthetic kernel."""

import pytest

from tests.answers import edit
from tests.support.verifying import DENSE, IMPORTS, only_finding, states

pytestmark = pytest.mark.slow
ONE = '[triton.Config({"ROWS": 128, "KEYS": 128})]'
FIRST = "    assert q.shape =="
WHOLE_TILES = "    assert q.shape[2] in (128, 1024) and q.shape[0] == 1 and not causal\n"
ASKS_ON_IMPORT = """
DEVICE = triton.runtime.driver.active.get_active_torch_device()
assert triton.runtime.driver.active.get_current_target().backend == "cuda"
assert "H100" in torch.cuda.get_device_name(torch.cuda.current_device())
ZERO = torch.zeros(1, device="cuda")
"""
KEEPS_ITS_KERNEL = """
class Tuner(triton.runtime.Autotuner):
    def run(self, *args, **kwargs):
        self.compiled = super().run(*args, **kwargs)
        return self.compiled

def tuned(configs, key):
    return lambda kernel: Tuner(kernel, kernel.arg_names, configs, key, None, None)
"""


def configurations(*rows):
    return f'[triton.Config({{"ROWS": n, "KEYS": k}}) for n, k in {rows}]'


def test_it_may_ask_about_the_gpu_and_insist_on_one(run):
    source = ASKS_ON_IMPORT + edit(
        DENSE, FIRST, f"    assert q.is_cuda and q.device == DEVICE and q.device.type == 'cuda'\n{FIRST}",
        "o = torch.zeros_like(q)", "o = torch.empty(q.shape, dtype=q.dtype, device=q.device).to('cuda') + ZERO.to(q.dtype)",
        "    kernel[", "    with torch.cuda.device(q.device):\n        kernel[",
    )  # fmt: skip
    done, report = run(source)
    assert (done.exit_code, states(report)["code for other GPUs"]) == (0, "not tried")
    assert run(source, "--gpu", "A100")[0].exit_code == 2


def test_what_it_launches_only_on_another_gpu_is_tried_too(run):
    cached = "@functools.cache\ndef is_ampere():\n    return torch.cuda.get_device_capability() == (8, 0)\n"
    source = cached + edit(DENSE, "(d), causal)", "(d), causal and not is_ampere())")
    assert only_finding(run(source)[1])["rule"] == "o is wrong on a simulated A100"


def test_a_causal_only_kernel_meets_every_hard_case(run, tmp_path):
    (tmp_path / "causal_only.py").write_text(IMPORTS + edit(DENSE, FIRST, f"    assert causal\n{FIRST}", "top = tl.maximum(m, tl.max(s, 1))", "top = tl.zeros_like(m)", "tl.exp(m - shift)", "1 + top"), "utf-8")  # fmt: skip
    _, report = run("import causal_only\ndef attention(q, k, v, causal=False):\n    return causal_only.attention(q, k, v, causal)")  # fmt: skip
    assert (states(report)["no mask"], states(report)["any length"]) == ("refused", "passed")
    assert {finding["hazard"] for finding in report["findings"]} == {"scores of about ±300"}


def test_a_kernel_for_whole_tiles_meets_them_too(run):
    _, report = run(edit(DENSE, FIRST, f"    assert q.shape[2] % 128 == 0\n{FIRST}"))
    row = row_of(report, "extreme scores")
    assert (states(report)["any length"], row["state"], row["why"]) == ("refused", "passed", "")


def test_configurations_that_tuning_would_skip_are_skipped(run):
    source = edit(
        DENSE, ONE, configurations((32, 128), (128, 128), (16, 2048)), "    columns = tl", "    tl.static_assert(ROWS != 32)\n    columns = tl",
        "o = acc / l[:, None]", "o = acc / l[:, None] + (KEYS == 2048)", FIRST, f"{WHOLE_TILES}{FIRST}",
    )  # fmt: skip
    done, report = run(source, compiles=True, d="64")
    assert (done.exit_code, states(report)["autotune configurations"]) == (0, "passed")
    rows = [(fit["configuration"][:8], fit["fits"], "static_assert" in fit["reason"]) for fit in report["fits"]]  # fmt: skip
    assert rows == [
        ("ROWS=32,", False, True),
        ("ROWS=128", True, False),
        ("ROWS=16,", False, False),
    ]


def row_of(report, feature):
    return next(row for row in report["coverage"] if row["feature"] == feature)


def test_a_configuration_that_would_stop_the_tuning_is_a_warning(run):
    thin = configurations((128, 128), (128, 8))
    done, report = run(edit(DENSE, ONE, thin, FIRST, f"{WHOLE_TILES}{FIRST}"), "--gpu", "RTX 4080", compiles=True)  # fmt: skip
    (warning,) = report["warnings"]
    assert "on the RTX 4080, a configuration of kernel does not compile" in warning["rule"]
    assert (done.exit_code, states(report)["compiling and fitting"]) == (0, "failed")


def test_a_feature_that_the_gpu_could_not_launch_has_not_passed(run):
    source = edit(DENSE, FIRST, f"{WHOLE_TILES}{FIRST}")
    done, report = run(source, "-d", "256", compiles=True)
    row = row_of(report, "head dimension 256")
    assert (done.exit_code, states(report)["head dimension 16"], row["state"]) == (0, "passed", "refused")  # fmt: skip
    assert row["why"].endswith("KiB of shared memory, and the limit is 227.")


def test_a_kernel_that_only_grouped_heads_launch_is_compiled(run):
    thin = "@triton.jit\ndef thin(x):\n    block = tl.full([16, 4], 1, tl.float16)\n    tl.store(x, tl.sum(tl.dot(block, block.T)))\n"  # fmt: skip
    repeat = "    if k.shape[1] < q.shape[1]:\n        thin[(1,)](torch.zeros(1))\n        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))\n"  # fmt: skip
    source = thin + edit(DENSE, FIRST, f"{repeat}{FIRST}")
    done, report = run(source, compiles=True)
    row = row_of(report, "grouped heads")
    assert (done.exit_code, row["state"]) == (0, "refused") and "thin does not compile" in row[
        "why"
    ]
    required = run(source, "--grouped-heads", compiles=True)[1]
    assert only_finding(required)["rule"] == "it cannot be launched with grouped heads"


def test_a_warning_that_repeats_a_finding_points_to_it(run):
    source = edit(DENSE, "q.shape == k.shape == v.shape", "q.shape == k.shape", "(x.contiguous() for x in (q, k, v))", "(q.contiguous(), k.contiguous(), v)")  # fmt: skip
    _, report = run(source, d="32")
    assert report["warnings"] == [] and "reported above" in row_of(report, "dv ≠ d")["why"]


def test_configurations_that_only_another_head_dimension_gets_are_tried(run):
    prune = 'prune_configs_by={"early_config_prune": lambda all, named, **more: all[: 1 + (named["d"] == 32)]}'
    source = edit(DENSE, ONE, configurations((128, 128), (64, 128)), "key=[", f"{prune}, key=[", "o = acc / l[:, None]", "o = acc / l[:, None] + (ROWS == 64)")  # fmt: skip
    case = only_finding(run(source, "-d", "32", d="64")[1])["case"]
    assert "d=32" in case and "ROWS=64" in case


def test_a_tuner_of_its_own_and_a_kept_kernel(run):
    again = "    compiled[B * H, triton.cdiv(T, kernel.best_config.kwargs['ROWS']), 1](q, k, v, o.zero_(), T, d, d**-0.5)\n    return o\n"  # fmt: skip
    source = KEEPS_ITS_KERNEL + edit(
        DENSE, ONE, configurations((128, 128), (64, 128)), "@triton.autotune", "@tuned", "    kernel[", "    compiled = kernel[",
        "    return o\n", again, "o = acc / l[:, None]", "o = acc / l[:, None] + (ROWS == 64)",
    )  # fmt: skip
    assert "ROWS=64" in only_finding(run(source)[1])["case"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("o = torch.zeros_like(q)", "o = torch.zeros_like(q); torch.cuda.get_device_properties(0).uuid"),
        ("o = torch.zeros_like(q)", "o = torch.zeros_like(q); torch.cuda.get_rng_state()"),
        ("o = acc / l[:, None]", 'o = tl.inline_asm_elementwise("abs.f32 $0, $1; neg.f32 $0, $0;", "=f,f", [acc], tl.float32, True, 1)'),
    ],
    ids=["property", "function", "assembly"],
)  # fmt: skip
def test_what_cannot_be_simulated_is_not_tried_and_is_no_fault(run, old, new):
    done, report = run(edit(DENSE, old, new))
    assert (done.exit_code, report["ok"], report["findings"]) == (2, False, [])
    assert set(states(report).values()) == {"not tried"} and "nothing could be tried" in done.stdout


def test_a_kernel_that_refuses_everything_gets_no_tick(run):
    done, report = run(edit(DENSE, FIRST, f"    assert q.shape[-1] == 48\n{FIRST}"))
    assert (done.exit_code, report["ok"], states(report)["causal mask"]) == (2, False, "refused")
