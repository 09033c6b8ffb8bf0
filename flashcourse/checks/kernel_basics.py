"""Checks of `triton_add` and `triton_matmul`, in notebook 05."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flashcourse.checks.owners import VALUES
from flashcourse.core.answer import Answer
from flashcourse.core.checking import CheckFailed, check
from flashcourse.judging import kernel_rules
from flashcourse.judging.diagnosis import Ease, Rung
from flashcourse.judging.fairness import Skipped
from flashcourse.judging.kernel_rules import COMPILES, FITS, Cause, Observation, require_no_hazard
from flashcourse.judging.kernel_spec import KernelSpec, Operands, against
from flashcourse.workbench.layouts import BROADCAST

LARGEST_BLOCK = 4096


def _require_shared_out(seen: Observation, case: Operands) -> None:
    if seen.most_stored > LARGEST_BLOCK:
        raise CheckFailed(
            f"one program stores {seen.most_stored:,} elements",
            f"The limit is {LARGEST_BLOCK:,}. A program runs on one SM, so divide the work among "
            "several programs.",
        )


ADD = KernelSpec(
    "triton_add",
    inputs=lambda case: case.random("n", "n"),
    reference=against(torch.add),
    difficulties=[
        Rung(
            "even with no partial block",
            "No mask is needed here. Do a program's offsets begin at its id times the block size, and "
            "does it store the sum of both loads?",
            Operands({"n": 2 * LARGEST_BLOCK}),
        ),
        Rung(
            "when n is not a multiple of the block size",
            "The last block extends past the end of the vectors. Both loads and the store need "
            "the mask `offsets < n`.",
            Operands({"n": 3}),
            Operands({"n": LARGEST_BLOCK + 3}),
        ),
    ],
    rules=[require_no_hazard, _require_shared_out],
)


def add(answer: Answer, lengths: Iterable[int], seed: int = 0) -> None:
    cases = [Operands({"n": n}, seed=seed) for n in lengths]
    ADD.check(answer, cases, "it adds the vectors in blocks, and stays within bounds")


def add_compiles(answer: Answer, n: int) -> None:
    ADD.compiles(answer, Operands({"n": n}), COMPILES)


def _product(M: int, K: int, N: int, *recipe: Any, **more: Any) -> Operands:
    return Operands({"M": M, "K": K, "N": N}, *recipe, **more)


def _matrices(case: Operands) -> list[Tensor]:
    a, b = case.random("MK", "KN")
    if case.special:  # the running sum climbs far above the result, so rounding it on the way shows
        a += 8
        b[: len(b) // 2] += 8
        b[len(b) // 2 :] -= 8
    return [a, b]


def _rounded(
    case: Operands, _: str, got: np.ndarray, right: np.ndarray, seen: Observation
) -> Cause | None:
    nearly = np.abs(got - right).max() < (0.2 if case.special else 0.02) * np.abs(right).max()
    return kernel_rules.precision_cause(seen, case.dtype) if nearly else None


def _require_dots(seen: Observation, case: Operands) -> None:
    if not seen.flops:
        raise Skipped("it never uses tl.dot", "", "Only tl.dot uses the tensor cores.")


def _rung(when: str, cause: str, *cases: Operands) -> Rung[Operands]:
    """The test of values owns them all, and the other test needs no case but the first."""
    first = Ease[Operands]("on the simplest case", lambda _: _product(128, 128, 128))
    half = Ease[Operands]("in float16 only", lambda case: replace(case, dtype=torch.float16))
    return Rung(when, cause, *cases, owner=VALUES, eases=[half, first])


_EDGE = (
    "Mask each load and the store along both of its axes, and load zeros for the masked positions."
)
_STRIDES = "Address each matrix by its own two strides, whatever they are."
MATMUL = KernelSpec(
    "triton_matmul",
    inputs=_matrices,
    reference=against(torch.matmul),
    difficulties=[
        _rung(
            "even when M, K and N are multiples of the tile size",
            "Each iteration loads the next columns of a and the matching rows of b, and adds "
            "their product to the accumulator.",
            *(_product(*size) for size in ((128, 128, 128), (256, 256, 128), (128, 128, 256))),
        ),
        _rung(
            "in float16",
            "Give tl.dot both tiles as they were loaded, and keep the accumulator in float32.",
            _product(128, 128, 128, torch.float16),
        ),
        _rung("when the tile does not divide M", _EDGE, _product(5, 128, 128)),
        _rung("when the tile does not divide N", _EDGE, _product(128, 128, 5)),
        _rung("when the tile does not divide K", _EDGE, _product(128, 5, 128)),
        _rung(
            "when the inputs are not contiguous",
            _STRIDES,
            *(_product(20, 24, 28, layout=layout) for layout in (1, 2)),
        ),
        _rung("for broadcast inputs", _STRIDES, _product(20, 24, 28, layout=BROADCAST)),
    ],
    rules=[
        _require_dots,
        require_no_hazard,
        kernel_rules.require_tile_sizes,
        lambda seen, case: kernel_rules.require_products(seen, 2 * case.size),
    ],
    mistake=_rounded,
)


@check(MATMUL.exercise, "it multiplies the matrices in tiles, and stays within bounds")
def matmul(answer: Answer, sizes: Iterable[tuple[int, int, int]], seed: int = 0) -> None:
    kinds = ((torch.float32, 0), (torch.float16, 1), (torch.float32, 2))
    cases = [_product(*size, dtype, layout, seed) for size in sizes for dtype, layout in kinds]
    cases.append(_product(16, 512, 16, torch.float16, seed=seed, special="terms that cancel"))
    MATMUL.require(answer, cases, owner=VALUES)
    MATMUL.note_wrapping(answer, _product(3, 3, 3))


@check(MATMUL.exercise, FITS)
def matmul_compiles(answer: Answer, size: tuple[int, int, int]) -> None:
    MATMUL.require_method(answer, [_product(40, 130, 24, torch.float16)])
    large = _matrices(_product(*size, torch.float16))
    MATMUL.require_compiles(answer, kernel_rules.TARGET_GPUS, *large)
