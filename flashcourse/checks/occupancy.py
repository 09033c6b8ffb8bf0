"""Checks of `resident_blocks`, `fitted_attention` and `longest_first_attention`, in notebook 12."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch

from flashcourse import gpus
from flashcourse.checks.attention_kernels import counts, tuning
from flashcourse.checks.attention_kernels.cases import Batch
from flashcourse.checks.attention_kernels.tuning import CAUSAL_HEAD, GPU, counted
from flashcourse.core.answer import Answer
from flashcourse.core.checking import CheckFailed, check
from flashcourse.gpus import Sm
from flashcourse.judging.diagnosis import Mistakes
from flashcourse.judging.fairness import Skipped
from flashcourse.judging.formulas import Point, require_values
from flashcourse.workbench import residency, tiles
from flashcourse.workbench.compiler import Build

FEWEST_BLOCKS = 2
SMALLEST_TILES = {64: (128, 32), 128: (64, 32)}
"""Queries and keys, by the head dimension."""

_ADA = gpus.sm(GPU.arch)
_MOST_WARPS_WITH_ALL_REGISTERS = _ADA.registers // (FEWEST_BLOCKS * 32 * 256)
_ONE_BLOCK = (
    "That need not be slow: real kernels, including the course's tuned kernel, often run one large "
    "block on an SM. This exercise asks for two, as practice in meeting a budget."
)
_FEW_SPILLS = (
    "That need not be slow: real kernels may accept a few spills in return for a larger tile. This "
    "exercise allows none, because only a timing can show what they cost."
)


def _wrong_blocks(right: float, registers: int, shared_bytes: int, warps: int, sm: Sm) -> Mistakes:
    def on(**changes: int) -> int:
        return residency.admit(replace(sm, **changes), registers, shared_bytes, warps).blocks

    roomy = 2**30
    yield on(reserved_bytes=0), "Each block also takes `sm.reserved_bytes` of shared memory."
    yield on(shared_bytes=roomy), "Shared memory runs out first here."
    yield on(warps=roomy), "An SM holds at most `sm.warps` warps, counted over all its blocks."
    yield on(blocks=roomy), "An SM holds at most `sm.blocks` blocks, even if they are small."
    yield (
        on(registers=roomy),
        "Registers run out first here. Each of a warp's 32 threads has its own registers.",
    )


def _point(advice: str, registers: int, kib: int, warps: int, sm: Sm = _ADA) -> Point:
    arguments = {"registers": registers, "shared_bytes": kib * 1024, "warps": warps, "sm": sm}
    right = residency.admit(sm, registers, kib * 1024, warps).blocks
    return Point(arguments, right, advice, _wrong_blocks)


_WHOLE = "Only whole blocks count: round each limit down, and take the smallest."
Kernels = Iterable[tuple[int, int, int, str]]
"""Each is its registers, its KiB of shared memory, its warps and its architecture."""


def _blocks(claim: str, *points: Point) -> Callable[[Answer, Kernels], None]:
    @check("resident_blocks", claim)
    def require(answer: Answer, kernels: Kernels) -> None:
        given = [_point("", r, kib, warps, gpus.sm(arch)) for r, kib, warps, arch in kernels]
        require_values(answer, [(p.arguments, p.right) for p in (*given, *points)], points)

    return require


by_registers = _blocks(
    "it finds the limit that the registers set",
    _point(f"Here the registers set the limit. {_WHOLE}", 152, 1, 4),
    _point("Round a thread's registers up to a multiple of 8 first.", 170, 1, 4),
    _point("A multiple of 8 registers is not rounded any further.", 168, 1, 4),
)
by_the_rest = _blocks(
    "it finds the limits that shared memory, warps and the number of blocks set",
    _point(f"Here shared memory sets the limit. {_WHOLE}", 32, 30, 4),
    _point("Each block also takes `sm.reserved_bytes` of shared memory.", 32, 25, 4),
    _point(f"Here the warps set the limit. {_WHOLE}", 16, 1, 8),
    _point("Here `sm.blocks` sets the limit.", 16, 1, 4, replace(_ADA, blocks=5)),
    _point("A block that does not fit at all gives 0.", 32, 120, 4),
)


def _smaller_tile(shape: tuple[int, int], d: int) -> str:
    """The sides that the contract still lets shrink, in words, or ""."""
    sides = zip(("BLOCK_Q", "BLOCK_K"), shape, SMALLEST_TILES[d], strict=True)
    return " or ".join(name for name, size, least in sides if size > least)


def _for_a_second_block(built: Build, smaller: str) -> Iterator[str]:
    lacking = built.resident.limited_by
    yield f"For a second block, the SM is short of {' and '.join(lacking)}."
    if "registers" in lacking:
        allowed = _ADA.registers // (FEWEST_BLOCKS * 32 * built.warps)
        yield f"Two blocks of {built.warps} warps leave each thread {allowed} registers."
        yield "With fewer warps, each thread may have more."
    if "shared memory" in lacking:
        allowed = _ADA.shared_bytes // FEWEST_BLOCKS - _ADA.reserved_bytes
        yield f"Each of two blocks may have {allowed // 1024} KiB."
        if knobs := " or ".join(filter(None, [smaller, "num_stages" if built.stages > 2 else ""])):
            yield f"To use less, lower {knobs}."


def _against_spills(built: Build, smaller: str) -> Iterator[str]:
    if built.warps < _MOST_WARPS_WITH_ALL_REGISTERS:
        yield "With more warps, each thread holds a smaller part of the tile."
        return
    if smaller:
        yield f"Lower {smaller}, so that each thread holds fewer values."
    else:
        yield "The tile is the smallest allowed. Does your loop keep a block that it does not need?"
    yield "More warps would lower the number of registers that each thread of two blocks may have."


def _require_fitted(answer: Answer, d: int, T: int = 256) -> None:
    case = replace(CAUSAL_HEAD, lengths=(T,), d=d)
    tuning.require_no_waste(answer, case)
    shape, least = counted(answer, case).tile_shape, SMALLEST_TILES[d]
    if shape[0] < least[0] or shape[1] < least[1]:
        raise CheckFailed(
            f"at d={d} its tiles are {shape[0]}×{shape[1]}",
            "A small tile can be the fastest on a short sequence, but it fits with no effort, and it "
            "loads more bytes for each FLOP.",
            f"This exercise asks for at least {least[0]} queries and {least[1]} keys.",
        )
    built, smaller = tuning.built(answer, GPU, d), _smaller_tile(shape, d)
    prefetches = bool(built.loops) and bool(built.loops[0].async_copies)
    counts.require_pipeline(prefetches, built.stages, GPU)
    if built.resident.blocks < FEWEST_BLOCKS:
        raise CheckFailed(
            f"at d={d} an SM of the {GPU.name} holds only one of its thread blocks",
            f"A block takes {built.registers} registers for each of {32 * built.warps} threads, and "
            f"{built.shared_bytes / 1024:.0f} KiB of shared memory.",
            _ONE_BLOCK,
            " ".join(_for_a_second_block(built, smaller)),
        )
    if spills := built.loops[0].spills:
        raise CheckFailed(
            f"at d={d} its inner loop spills registers",
            f"Each thread has {built.registers} registers. Spill instructions in each iteration: "
            f"{spills} of {len(built.loops[0])}.",
            _FEW_SPILLS,
            " ".join(_against_spills(built, smaller)),
        )


def _as_skipped(failure: CheckFailed) -> Skipped:
    verdict = failure.verdict
    return Skipped(verdict.rule, verdict.evidence, verdict.cause, lines=verdict.lines)


def _broken(rule: Callable[..., None], *args: Any) -> CheckFailed | None:
    """The rule's own failure. Any other, such as a crash, is raised."""
    try:
        rule(*args)
    except CheckFailed as failure:
        if type(failure) is not CheckFailed:
            raise
        return failure
    return None


def _require_one_fitted(answer: Answer) -> None:
    narrow = _broken(_require_fitted, answer, 64)
    if narrow and (wide := _broken(_require_fitted, answer, 128)):
        too = (
            f"Also, {wide.verdict.rule}. Right values earn points only when at least one of the "
            "two configurations meets the contract."
        )
        raise _as_skipped(narrow.amend(cause=f"{narrow.verdict.cause} {too}"))


_FITTED = tuning.spec("fitted_attention", _require_one_fitted, own_loop=False)
fitted_values = tuning.values_check(_FITTED, "o and lse equal plain attention")


def fitted(answer: Answer, d: int, T: int = 256) -> None:
    claim = (
        f"at d={d}, two thread blocks fit on an SM of the {GPU.name}, prefetch, and do not spill"
    )
    require = functools.partial(tuning.require_method, _FITTED)
    check(_FITTED.exercise, claim)(require)(answer, lambda it: _require_fitted(it, d, T))


def _rise(work: list[int]) -> str:
    pairs = enumerate(itertools.pairwise(work))
    rises = (
        f"Program {n + 1} has {b} tiles, and program {n}, which starts before it, has {a}."
        for n, (a, b) in pairs
        if a < b
    )
    return next(rises, "")


def _require_reversed(answer: Answer) -> None:
    for rule in (tuning.require_no_waste, tuning.require_pipeline):
        if failure := _broken(rule, answer):
            raise _as_skipped(failure)
    if rise := _rise(tiles.work_of(counted(answer, CAUSAL_HEAD).tiles)):
        advice = "The last block of queries attends to the most keys. Which program should take it?"
        raise Skipped("even in one head, a short program starts before a longer one", rise, advice)


_LONGEST = tuning.spec("longest_first_attention", _require_reversed, own_loop=False)
longest_values = tuning.values_check(_LONGEST, "o and lse equal plain attention")


def _require_order(answer: Answer, shape: tuple[int, int, int, int]) -> None:
    def require(answer: Answer) -> None:
        case = Batch.of(shape, torch.float16, causal=True)
        if rise := _rise(tiles.work_of(counted(answer, case).tiles)):
            rule, cause = "a short program starts before a longer one", ""
            if shape[0] * shape[1] > 1:
                rule += " of another head"
                cause = (
                    "Axis 0 of the grid changes fastest. Which of the block, the head and the batch "
                    "entry must change most slowly?"
                )
            raise CheckFailed(rule, rise, cause, case=str(case))

    tuning.require_method(_LONGEST, answer, require)


@check(_LONGEST.exercise, "within a head, the longest program starts first")
def longest_of_a_head(answer: Answer, T: int) -> None:
    _require_order(answer, (1, 1, T, 16))


@check(_LONGEST.exercise, "no program of any head starts before a longer one")
def longest_of_all(answer: Answer, B: int, H: int) -> None:
    _require_order(answer, (B, H, 256, 16))
