"""Checks of `base2_attention`, `two_loop_attention` and `described_attention`, in notebook 12."""

import contextlib
from collections import Counter

import torch

from flashcourse.checks.attention_kernels import counts, tuning
from flashcourse.checks.attention_kernels.cases import Batch
from flashcourse.checks.attention_kernels.tuning import CAUSAL_HEAD, counted
from flashcourse.checks.owners import CAUSAL, RAGGED, SECOND
from flashcourse.core.answer import Answer
from flashcourse.core.checking import CheckFailed, check
from flashcourse.gpus import gpu
from flashcourse.judging.fairness import Skipped

_HOPPER = gpu("H100")
_LEAN = tuning.require_no_waste, tuning.require_pipeline


def _require_base_2(answer: Answer) -> None:
    seen = counted(answer, CAUSAL_HEAD)
    counts.require_tiles(seen)
    on_tiles = {name: line for name, shape, line, _ in seen.operations if min(shape[1:] or [1]) > 1}
    if "exp" in on_tiles or "exp2" not in on_tiles:
        raise Skipped(
            "its exponentials are not in base 2",
            "",
            "Compute the tile of weights with tl.exp2.",
            lines=[on_tiles.get("exp")],
        )


def _require_folded(answer: Answer, T: int) -> None:
    # With d unlike the tile's sides, no operation on acc can be mistaken for one on the scores.
    d = 32 if 16 in counted(answer, CAUSAL_HEAD).tile_shape else 16
    seen = counted(answer, Batch.of((1, 1, T, d), torch.float16, causal=True))
    scalings: Counter[object] = Counter()
    for name, shape, line, times in seen.operations:
        if name == "scale" and shape == seen.tile_shape:
            scalings[line] += times
    if (each := scalings.total() / len(seen.tiles)) > 1:
        raise CheckFailed(
            f"it multiplies or divides every score {each:.3g} times",
            "Once is enough. Multiply the constants together first: `s * a * b` is two operations "
            "on the tile, and `s * (a * b)` is one.",
            lines=scalings,
        )


_BASE_2 = tuning.spec("base2_attention", _require_base_2, SECOND)
base2_values = tuning.values_check(_BASE_2, "o equals plain attention")
base2_lse = tuning.values_check(_BASE_2, "lse is a natural logarithm", SECOND, [False])


@check(_BASE_2.exercise, "each score is scaled once, and no work is wasted")
def base2_counts(answer: Answer, T: int) -> None:
    tuning.require_method(_BASE_2, answer, *_LEAN, lambda answer: _require_folded(answer, T))


def _require_two_kinds(answer: Answer) -> None:
    seen = counted(answer, CAUSAL_HEAD)
    counts.require_tiles(seen)
    advice = (
        "Process the tiles below the diagonal in a loop with no masks, and the other tiles in a "
        "second loop that has masks."
    )
    if all(tile.masked_scores for tile in seen.tiles):
        raise Skipped("it masks the scores of every tile", f"Case: {CAUSAL_HEAD}.", advice)
    if not any(tile.masked for tile in seen.tiles):
        raise Skipped("it has no loop with masks", f"Case: {CAUSAL_HEAD}.", advice)


def _require_few_masks(answer: Answer, T: int) -> None:
    for causal in (True, False):
        case = Batch.of((1, 1, T, 16), torch.float16, causal)
        for tile in counted(answer, case).tiles:
            is_edge = tile.keys[1] == T or causal and tile.keys[1] > tile.rows[0]
            if tile.masked and not is_edge:
                raise CheckFailed(
                    "it masks a tile that touches neither the diagonal nor the last key",
                    f"That is {counts.in_words(tile)}.",
                    "The unmasked loop could take this tile too. What is the latest position at "
                    "which that loop can stop?"
                    if tile.masked_scores
                    else "Its scores have no mask, but a load of k or v still has one.",
                    case=str(case),
                )


_TWO_LOOPS = tuning.spec("two_loop_attention", _require_two_kinds, RAGGED, CAUSAL)
two_loop_values = tuning.values_check(_TWO_LOOPS, "o and lse equal plain attention", causal=[False])
two_loop_tail = tuning.values_check(
    _TWO_LOOPS, "any sequence length works, with no access out of bounds", RAGGED, [False]
)
two_loop_diagonal = tuning.values_check(
    _TWO_LOOPS, "no query attends to a later key", CAUSAL, [True]
)


@check(
    _TWO_LOOPS.exercise,
    "only tiles on the diagonal or at the last key are masked, and no work is wasted",
)
def two_loop_counts(answer: Answer, T: int) -> None:
    tuning.require_method(_TWO_LOOPS, answer, *_LEAN, lambda answer: _require_few_masks(answer, T))


def _require_descriptors(answer: Answer) -> None:
    seen = counted(answer, CAUSAL_HEAD)
    counts.require_tiles(seen)
    described = all(tile.described for tile in seen.tiles)
    with contextlib.suppress(CheckFailed):  # the test of counts reports one that does not compile
        loops = tuning.built(answer, _HOPPER, 64).loops if described else ()
        described &= all(loop.tma_copies for loop in loops)
    if not described:
        advice = "Load every block of k and of v with its descriptor's `.load([...])`."
        raise Skipped("its loop loads k or v through pointers, not through descriptors", "", advice)


def _require_pipeline_on_hopper(answer: Answer) -> None:
    built = tuning.built(answer, _HOPPER, 64)
    counts.require_pipeline(True, built.stages, _HOPPER)


_DESCRIBED = tuning.spec("described_attention", _require_descriptors, RAGGED)
described_values = tuning.values_check(_DESCRIBED, "o and lse equal plain attention")
described_tail = tuning.values_check(_DESCRIBED, "any sequence length works", RAGGED, [False])


@check(_DESCRIBED.exercise, "on the H100 its loop loads by TMA, and no work is wasted")
def described_counts(answer: Answer, T: int) -> None:
    tuning.require_method(
        _DESCRIBED,
        answer,
        tuning.require_no_waste,
        _require_pipeline_on_hopper,
        lambda answer: _require_few_masks(answer, T),
    )
