"""The instruments: compiled loops, resident blocks, tiles and schedules, and timing."""

import itertools
from unittest import mock

import pytest
import torch

from tests.support.kernels import DEVICE, lesson_module, timing_cells

# isort: split
from flashcourse import gpus
from flashcourse.checks.attention_kernels.cases import Batch
from flashcourse.workbench import assembly, compiler, residency, tally, tiles, timing, tracer
from tests.answers import edit
from tests.answers.tuning import NO_SKIP, ONE_STAGE, REFERENCE, USELESS_DOT
from tests.support import course

LISTING = """
        /*0000*/       MOV R1, c[0x0][0x28] ;
.L_x_0:
        /*0010*/       IMAD.WIDE R2, R0, 0x2, R2 ;
.L_x_1:
        /*0020*/       LDGSTS.E.BYPASS.128 [R3], [R4.64] ;
        /*0030*/       HMMA.16816.F32 R8, R4, R6, R8 ;
        /*0040*/       MUFU.EX2 R8, R8 ;
        /*0050*/       STL [R1], R8 ;
        /*0060*/  @!P0 BRA `(.L_x_1) ;
        /*0070*/   @P1 BRA `(.L_x_0) ;
.L_x_2:
        /*0080*/       FADD R8, R8, R9 ;
        /*0090*/   @P2 BRA `(.L_x_2) ;
        /*00a0*/       EXIT ;
        /*00b0*/       BRA `(.L_x_1) ;
"""


def test_only_the_innermost_loop_with_products_is_read():
    (loop,) = assembly.loops(LISTING)
    assert (len(loop), loop.async_copies, loop.spills) == (5, 1, 1)
    found = {kind: count for kind, count in loop.mix.items() if count}
    assert found == {"tensor cores": 1, "exponentials": 1, "memory": 2, "other": 1}


@pytest.mark.parametrize(
    ("arch", "needs", "said"),
    [
        ("sm_89", (168, 16 * 1024, 4), "3 (registers)"),
        ("sm_89", (169, 16 * 1024, 4), "2 (registers)"),
        ("sm_89", (32, 50 * 1024, 4), "1 (shared memory)"),
        ("sm_90", (32, 0, 8), "8 (registers and warps)"),
        ("sm_86", (16, 0, 1), "16 (blocks)"),
        ("sm_89", (200, 0, 1), "8 (registers)"),  # 10, if the registers were one pool
    ],
)
def test_resident_blocks_and_what_limits_them(arch, needs, said):
    assert str(residency.admit(gpus.sm(arch), *needs)) == said


def test_the_lessons_formula_agrees_with_the_instrument_within_its_contract():
    formula = course.reference("resident_blocks")
    sms = {gpus.sm(card.arch) for card in gpus.all_gpus()}
    for sm, *needs in itertools.product(sms, range(1, 256, 7), (1024, 33792, 50176), (4, 8, 16)):
        assert formula(*needs, sm) == residency.admit(sm, *needs).blocks


def test_a_schedule_gives_each_program_to_the_first_free_sm():
    assert tiles.schedule([1, 2, 3, 4], 2) == [(0, 0, 1), (1, 0, 2), (0, 1, 4), (1, 2, 6)]
    assert tiles.idle_share([4, 3, 2, 1], 2) == 0 < tiles.idle_share([1, 2, 3, 4], 2)


def test_tiles_are_found_in_slices_of_one_tensor():
    q, k, v = torch.randn(3, 1, 2, 100, 16)
    found = tiles.visited(tracer.trace(course.reference("two_loop_attention"), q, k, v, True))
    assert [(t.head, t.rows, t.keys, t.masked) for t in found[3:]] == [
        ((0, 1), (0, 64), (0, 64), True),
        ((0, 1), (64, 100), (0, 64), False),
        ((0, 1), (64, 100), (64, 100), True),
    ]


def two_loops(*pairs):
    return course.function("two_loop_attention", edit(REFERENCE["two_loop_attention"], *pairs))


@pytest.mark.slow
def test_each_step_moves_its_count_and_waste_does_not_flatter_it(monkeypatch):
    monkeypatch.setattr(tally, "LENGTH", 384)
    plain, base_2, lean = (
        tally.of(course.reference(f"{name}_attention")) for name in ("triton", "base2", "two_loop")
    )
    assert plain.instructions > base_2.instructions > lean.instructions
    assert (base_2.masked_share, lean.masked_share) == (1, 6 / 21)
    for waste in (USELESS_DOT, NO_SKIP):
        assert tally.of(two_loops(*waste)).instructions > lean.instructions
    assert lean.build.loops[0].async_copies and not plain.build.loops[0].spills
    assert not tally.of(two_loops(*ONE_STAGE)).build.loops[0].async_copies
    assert tally.of(course.reference("longest_first_attention")).idle_share < lean.idle_share


@pytest.mark.slow
def test_descriptors_take_addresses_out_of_the_loop():
    q = torch.empty(1, 1, 1024, 64, dtype=torch.float16)
    pointers, described = (
        compiler.build("sm_90", course.reference(name), q, q, q, True)[0].loops[0]
        for name in ("two_loop_attention", "described_attention")
    )
    assert described.tma_copies and not pointers.tma_copies
    assert described.mix[assembly.ADDRESS] < pointers.mix[assembly.ADDRESS] / 2


@pytest.mark.slow
@pytest.mark.parametrize(("arch", "instruction"), [("sm_100", "tcgen05"), ("sm_120", "mma")])
def test_blackwell_is_reported_with_its_own_instruction(arch, instruction):
    q = torch.empty(1, 1, 1024, 64, dtype=torch.float16)
    (built,) = compiler.build(arch, course.reference("triton_attention"), q, q, q, True)
    assert (built.matrix_instruction, built.fits) == (instruction, True)
    assert built.loops and built.resident.blocks


def test_only_what_agrees_with_the_baseline_is_timed():
    def refused(x):
        raise RuntimeError("No available kernel.\nAborting.")

    times = iter([2.0, 0.5])
    contestants = {
        "refused": refused,
        "baseline": torch.exp,
        "wrong": torch.exp2,
        "nan": lambda x: x * torch.nan,
        "right": lambda x: (x.exp(), None),
    }
    report = timing.compare(contestants, [torch.arange(4.0)], lambda call: next(times))
    _, no_kernel, baseline, wrong, nan, right = report.splitlines()
    assert no_kernel.endswith("No available kernel.") and "differs" in wrong and "differs" in nan
    assert (baseline.split()[1:], right.split()[1:]) == (["2.000", "1.00×"], ["0.500", "4.00×"])


@pytest.mark.skipif(DEVICE == "cuda", reason="there is a GPU")
def test_with_no_gpu_nothing_is_timed_or_allocated():
    assert timing.on_gpu({"never": None}, inputs=None) == timing.NO_GPU


@pytest.mark.slow
def test_each_baseline_of_notebook_13_computes_what_its_kernel_does(tmp_path, monkeypatch):
    small = [
        Batch((20, 20), H=4, kv_heads=2).batched(),
        Batch((40,), window=7).batched(),
        Batch((5, 30, 2), H=2).packed(),
        Batch((32, 32), H=4, kv_heads=2, queries=1, splits=2, page=16, shuffled=True).paged(),
    ]
    lesson, seen = vars(lesson_module("13_kernels_in_production", tmp_path)), []
    monkeypatch.setattr(timing, "on_gpu", lambda contestants, _: seen.append(contestants))
    for cell, inputs in zip(timing_cells(), small, strict=True):
        exec(cell, lesson | {"plots": mock.Mock()})
        assert timing.compare(seen[-1], inputs, lambda call: 1.0).count("1.00×") == 2
