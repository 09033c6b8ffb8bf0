"""The candidates, as the compiler sees them."""

import re
from collections import Counter
from dataclasses import replace

import pytest
import torch

import tests.support.kernels  # noqa: F401  # skips or starts Triton

# isort: split
from benchmarks.tuned_counts import FLEX_TILES, compiled
from flashcourse.workbench import compiler, launching
from flashcourse.workbench.internals import compiling
from flashcourse.workbench.layouts import laid_out
from flashkernels.backward import backward
from flashkernels.forward import forward
from flashkernels.paged import paged
from flashkernels.tilings import Tiling, candidates, paged_candidates
from tests.support import tuned

pytestmark = pytest.mark.slow
BF16 = torch.bfloat16
ARCHS = [80, 89, 90, 100, 120]  # sm_86 has the lists, the instructions and the limit of sm_89
INSTRUCTIONS = {90: "wgmma", 100: "tcgen05"}
HARDEST = {"window": 100, "kv_heads": 1}
SERIALISED = Tiling(128, 128, 4, 3, described=True)
"""FlexAttention's forward tiles for d=64 on sm_90."""


def each(listed):
    return [(kernel, tiling) for kernel, some in listed._asdict().items() for tiling in some]


def on_pages(make, arch, tiling, page, d=128, dtype=BF16, queries=None, **options):
    _, arguments = tuned.paged([600], 4, 1, d, page, dtype, queries=queries)
    return make(f"sm_{arch}", paged, *arguments, splits=2, tiling=tiling, **options)


def tile_ir(arch, function, *args, **kwargs):
    """Triton's IR, after pipelining, of the first kernel that is launched."""
    calls = []
    with launching.handled_by(calls.append):
        function(*args, **kwargs)
    return compiling._launch(calls[0], arch).asm["ttgir"]


def assert_fit(found, arch):
    limit = compiler.shared_limit_bytes(f"sm_{arch}")
    assert found and [each for each in found if each.shared_bytes > limit] == []


@pytest.mark.parametrize(("arch", "kernel"), [(89, "forward"), (90, "dq"), (90, "dkdv")])
def test_the_first_candidates_keep_two_blocks_on_an_sm_and_their_loops_in_registers(arch, kernel):
    built = compiled(compiler.build, arch, 64, kernel, getattr(candidates(BF16, 64, arch), kernel)[0])  # fmt: skip
    unmasked, masked = built.loops
    assert built.resident.blocks >= 2 and built.matrix_instruction == INSTRUCTIONS.get(arch, "mma")
    assert unmasked.async_copies and not unmasked.spills
    assert unmasked.mix["compare and select"] < masked.mix["compare and select"] / 4


def test_options_that_are_off_leave_nothing_in_the_inner_loop():
    """On a whole tile, the plain loop does only what the algorithm needs. Sinks stay outside it."""
    q, tiling = torch.empty(1, 2, 2048, 64, dtype=BF16), Tiling(32, 16, 4, 1)

    def operations(**options):
        ir = tile_ir(89, forward, q, q, q, True, tiling=tiling, **options)
        loop = re.search(r"scf\.for .*?scf\.yield", ir, re.S)[0]
        return Counter(re.findall(r"= (?:arith|math)\.(\w+) .*tensor<32x16x(?:f32|i1)", loop))

    plain = operations()
    assert plain == {"mulf": 1, "subf": 1, "exp2": 1, "truncf": 1}
    assert operations(sinks=torch.zeros(2)) == plain != operations(softcap=30.0)


@pytest.mark.parametrize("page", [16, pytest.param(256, marks=pytest.mark.ci)])
def test_decoding_has_two_buffers_each_for_k_and_v(page):
    _, arguments = tuned.paged([600], 4, 1, 128, page, BF16)
    buffers = re.findall(r"local_alloc : \(\) -> !ttg.memdesc<(\d+)x64x128", tile_ir(90, paged, *arguments))  # fmt: skip
    assert buffers == ["2", "2"]


def test_a_kernel_compiled_for_one_distance_between_rows_is_not_used_for_another():
    wide, calls = torch.empty(1, 1, 64, 32, dtype=torch.float16), []
    with launching.handled_by(calls.append):
        for q in (wide[..., :16], wide[..., :16].contiguous(), wide[..., 16:]):
            forward(q, q, q, tiling=Tiling(16, 16, 4, 1))
    first, other, again = (compiling.compile_for(call, 89).ptx for call in calls)
    assert first == again != other


def test_packing_prefill_atomics_and_specialised_warps_compile():
    """The quick sample of what follows, which also runs on each release of Triton."""
    first = candidates(BF16, 64, 89).atomic[0]
    options = {"packed": True, "softcap": 30.0, "dv": 24, **HARDEST}
    assert_fit([compiled(compiler.demands, 89, 64, "atomic", first, **options)], 89)
    options = {"queries": [90], "window": 70, "sinks": torch.zeros(4), "return_lse": True}
    assert_fit(on_pages(compiler.demands, 89, None, 256, 40, **options), 89)
    (tiling,) = [tiling for tiling in candidates(BF16, 64, 100).forward if tiling.specialised]
    built = compiled(compiler.build, 100, 64, "forward", tiling, **HARDEST)
    assert built.fits and built.warps > tiling.warps


@pytest.mark.ci
@pytest.mark.parametrize("d", [64, 128, 256])
@pytest.mark.parametrize("arch", ARCHS)
def test_every_candidate_compiles_and_fits(arch, d):
    listed = each(candidates(BF16, d, arch))
    by_pointers = [pair for pair in each(candidates(BF16, d, arch, False)) if pair not in listed]
    for pair in listed + by_pointers:
        options = HARDEST | {"packed": pair in by_pointers}
        if arch not in INSTRUCTIONS:  # only the assembler knows of what is asked below
            assert_fit([compiled(compiler.demands, arch, d, *pair, **options)], arch)
            continue
        built = compiled(compiler.build, arch, d, *pair, **options)
        assert built.fits and built.tensor_memory_columns <= 512 and not built.serialised, pair
        assert built.matrix_instruction == INSTRUCTIONS[arch], pair


@pytest.mark.ci
@pytest.mark.parametrize("d", [64, 128])
def test_no_candidate_for_the_plain_causal_kernel_is_serialised(d):
    assert compiled(compiler.build, 90, 64, "forward", SERIALISED).serialised
    listed = each(candidates(BF16, d, 90))
    assert [pair for pair in listed if compiled(compiler.build, 90, d, *pair).serialised] == []


@pytest.mark.ci
@pytest.mark.parametrize(
    "arch", [89, 90, 100]
)  # the lists are the same for all, and sm_89 has least room
@pytest.mark.parametrize("d", [128, 256])
def test_every_paged_candidate_compiles_and_fits(arch, d):
    for queries in (None, [90]):
        listed = paged_candidates(BF16, d, arch, 360 if queries else 4)
        for number, tiling in enumerate(listed, arch):
            make = compiler.build if queries and arch == 90 else compiler.demands
            found = on_pages(make, arch, tiling, (16, 256)[number % 2], d, queries=queries)
            assert_fit(found, arch)
            assert not any(getattr(built, "serialised", False) for built in found)


@pytest.mark.ci
@pytest.mark.parametrize(("dtype", "d", "arch"), [(torch.float16, 128, 75), (torch.float32, 128, 75), (torch.float16, 256, 75), (torch.float32, 256, 89)])  # fmt: skip
def test_the_small_tiles_fit_the_smallest_gpu(dtype, d, arch):
    for pair in each(candidates(dtype, d, arch)):
        assert_fit([compiled(compiler.demands, arch, d, *pair, dtype=dtype, **HARDEST)], arch)
    assert_fit(on_pages(compiler.demands, arch, None, 16, d, dtype), arch)


@pytest.mark.ci
@pytest.mark.parametrize("arch", [89, 90])
def test_sizes_of_one_and_odd_strides_compile(arch):
    """Triton makes a constant of an argument that is 1, and the interpreter does not."""

    def train(q, k, v, do, **options):
        o, lse = forward(q, k, v, **options)
        backward(q, k, v, o, lse, do, dlse=lse, **options)
        backward(q, k, v, o, lse, do, atomic_tiling=Tiling(32, 64, 4, 2), **options)

    def launches():
        train(*tuned.heads(1, 1, 1, 1, 1, 8), sinks=torch.ones(1), key_mask=torch.ones(1, 1) > 0)
        train(*laid_out(2, *tuned.heads(2, 2, 1, 1, 9, 32)))
        q, zero, one = torch.ones(1, 1, 16).half(), torch.tensor([0]), torch.tensor([1])
        train(q, q, q, q, cu_seqlens=zero)
        paged(q, q[None], q[None], zero[None], one)
        paged(q, q[None], q[None], zero[None], one, torch.arange(2), window=1)

    found = compiler.demands(f"sm_{arch}", launches)
    assert_fit(found, arch)
    assert len({each.kernel for each in found}) == 7


@pytest.mark.parametrize(("arch", "d"), FLEX_TILES)
def test_the_lists_hold_the_tiles_that_flex_attention_ships(arch, d, monkeypatch):
    shipped = pytest.importorskip("torch._inductor.template_heuristics.triton")
    if not torch.__version__.startswith("2.13."):
        pytest.skip("the lists were made for torch 2.13")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: divmod(arch, 10))
    theirs = shipped.CUDAConfigHeuristic()
    (ahead,) = theirs.get_flex_attn_fwd_configs(d, torch.bfloat16)
    (back,) = theirs.get_flex_attn_bwd_configs(d, torch.bfloat16)
    (step,) = theirs.get_flex_decode_configs(d, torch.bfloat16)
    assert FLEX_TILES[arch, d] == (
        Tiling(ahead.block_m, ahead.block_n, ahead.num_warps, ahead.num_stages),
        Tiling(back.block_m2, back.block_n2, back.num_warps, back.num_stages),
        Tiling(back.block_m1, back.block_n1, back.num_warps, back.num_stages),
    )
    for tiling, listed in zip(FLEX_TILES[arch, d], candidates(BF16, d, arch, False), strict=False):
        assert tiling in listed or (arch, replace(tiling, described=True)) == (90, SERIALISED)
    assert Tiling(16, step.block_n, step.num_warps, step.num_stages) in paged_candidates(BF16, d, arch, 1)  # fmt: skip


def test_the_first_candidate_suits_the_architecture_and_the_dtype():
    assert candidates(torch.float16, 64, 90).forward[0].described
    assert candidates(torch.float32, 64, 90).forward[0] == Tiling(32, 32, 4, 1)
