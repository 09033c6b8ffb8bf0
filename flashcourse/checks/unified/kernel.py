"""Checks of `unified_attention`: prefill and decoding in one launch, over a paged cache."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from flashcourse.checks.attention_kernels.difficulties import (
    BFLOAT16,
    FAR_SCORES,
    FLOAT16,
    HIGHEST_FIRST,
    IN_FLOAT16,
    OWN_KV_HEADS,
    with_fields,
)
from flashcourse.checks.attention_kernels.variants import FAR_OFFSET, require_wide_offset
from flashcourse.checks.owners import VALUES
from flashcourse.checks.unified.cases import Step
from flashcourse.checks.unified.spec import StepSpec, computed, ease, require_compiles
from flashcourse.core.answer import Answer
from flashcourse.core.checking import CheckFailed, check
from flashcourse.judging import kernel_rules
from flashcourse.judging.diagnosis import Mistakes, Rung
from flashcourse.judging.fairness import Skipped
from flashcourse.workbench import reference

COMPILED = Step((70, 40), H=4, d=64, kv_heads=2, new=(1, 40))
_SIMPLEST = Step((64,))


def _filled(case: Step) -> Step:
    lengths = tuple(T + -T % 64 for T in case.lengths)
    return replace(case, lengths=lengths, new=tuple(n + -n % 64 for n in case.new))


def _first_sequence(case: Step) -> Step:
    return replace(case, lengths=case.lengths[:1], new=case.new[:1])


def _one_head(case: Step) -> Step:
    return replace(case, H=1, kv_heads=0, sinks=case.sinks[:1])


def rungs() -> Iterator[Rung[Any]]:
    """Each feature's ladder begins with these too, so that a mistake here costs no points there."""
    yield Rung(
        "even in the simplest case",
        "There is one prompt with one head, and its pages are in order, so this is notebook 5's "
        "causal attention. Check the rows, then each key's address, and then each formula.",
        _SIMPLEST,
        owner=VALUES,
        eases=[IN_FLOAT16, HIGHEST_FIRST],
    )
    yield Rung(
        "when the last block is partial",
        "`exists` must be False for the rows after the sequence's last query. The loop must reach "
        "the last key, and no key after it may be loaded, from the table or from the caches.",
        Step((5,)),
        Step((70,)),
        owner=VALUES,
        eases=[ease("with no partial block", _filled)],
    )
    yield Rung(
        "with several heads",
        "A program reads its own KV head from the caches, and `heads` must depend on that KV head.",
        Step((64,), H=2),
        owner=VALUES,
        eases=[ease("on one head", _one_head)],
    )
    yield Rung(
        "when the caller gives a scale",
        "Multiply the scores by the argument `scale`. Some models do not use 1/√d.",
        Step((16,), scale=0.5),
        owner=VALUES,
        eases=[with_fields("with the default scale", scale=0)],
    )
    yield FLOAT16.on(replace(_SIMPLEST, dtype=torch.float16), owner=VALUES)
    yield BFLOAT16.on(replace(_SIMPLEST, dtype=torch.bfloat16), owner=VALUES)
    yield FAR_SCORES.on(replace(_SIMPLEST, scores="apart"), owner=VALUES)
    yield Rung(
        "with fewer KV heads than query heads",
        "A sequence with n new tokens has n × group rows. Neighbouring rows are the query heads "
        "of one token, and they all have that token's position.",
        Step((5,), H=2, kv_heads=1),
        Step((5,), H=4, kv_heads=2),
        Step((25,), H=6, kv_heads=2),
        owner="groups",
        eases=[OWN_KV_HEADS],
    )
    yield Rung(
        "when some tokens were already in the cache",
        "The new tokens are the last of their sequence. The mask and k_stop need their positions, "
        "which count the cached tokens too.",
        Step((9,), new=(3,)),
        Step((65,), new=(1,)),
        Step((100,), new=(40,)),
        owner="context",
        eases=[with_fields("with every token new", new=())],
    )
    yield Rung(
        "when the pages are in no order",
        "Look up each key's page in the block table. The keys of one tile may be in several "
        "pages, and the page size need not be 16.",
        Step((40,), shuffled=True),
        Step((21,), shuffled=True, page=4),
        Step((70,), shuffled=True, page=64),
        owner="pages",
        eases=[with_fields("with the pages in order", shuffled=False, page=16)],
    )
    yield Rung(
        "with several sequences",
        "Each sequence has its own first token in q, its own number of new tokens, its own length "
        "and its own row of the block table. Rows after its last query belong to another sequence.",
        Step((16, 16)),
        Step((3, 40, 5)),
        owner="sequences",
        eases=[ease("on one sequence", _first_sequence)],
    )


def mistakes(case: Step) -> Mistakes:
    def shifted(by: int) -> Any:
        def mask(n: int, T: int) -> torch.Tensor:
            window = reference.allowed(n, T, case.window) | ~reference.allowed(n, T)
            return torch.ones(n, T, dtype=torch.bool).tril(T - n + by) & window

        return mask

    yield computed(replace(case, scale=1.0)), "The scores are not multiplied by `scale`."
    yield computed(case, shifted(-1)), "A query does not see its own key, but it must."
    if case.new:
        cause = "The first new token is given position 0, but it comes after the cached tokens."
        yield computed(case, lambda n, T: reference.allowed(T, T, case.window)[:n]), cause


def non_finite(case: Step) -> str:
    if case.special or case.shuffled or all(T % case.page == 0 for T in case.lengths):
        return ""
    return "Free slots of the cache hold NaN here. Does a load reach past the sequence's last key?"


def _require_one_launch_in_place(answer: Answer) -> None:
    if not any(_SPEC.counted(answer, _SIMPLEST).keys_read):
        cause = "Look up each key's page inside the kernel, and load the key from the cache itself."
        raise Skipped("no kernel reads k_cache in place", "", cause)
    if (launches := _SPEC.observe(answer, Step((20, 9, 5), new=(1, 9, 1))).launches) > 1:
        evidence = f"One prompt and two decoding sequences take {launches} launches."
        raise Skipped("it needs several launches", evidence, "One grid must cover every sequence.")


_SPEC = StepSpec("unified_attention", rungs(), [_require_one_launch_in_place], mistakes, non_finite)
values = _SPEC.values_check("on one whole prompt it is causal attention")
groups = _SPEC.values_check("the query heads of a group share a KV head", "groups")
context = _SPEC.values_check("the new tokens come after the cached tokens", "context")
pages = _SPEC.values_check("it follows the block table", "pages")
sequences = _SPEC.values_check("one launch serves prefill and decoding together", "sequences")


def _require_shared_keys(answer: Answer) -> None:
    case = Step((64,), H=4, kv_heads=1, new=(1,))
    if (loaded := sum(_SPEC.counted(answer, case).keys_read) // case.d) > case.T:
        raise CheckFailed(
            "it loads a key more than once for a decoding step",
            f"It loads {loaded} keys from a cache of {case.T}.",
            "The query heads of a group must be rows of one program, so that they share each load.",
            case=str(case),
        )


def _require_wide_offsets(answer: Answer) -> None:
    """Only a page's number, times its stride, reaches the limit."""
    q, k_cache, v_cache, table, *rest = Step((32,)).arguments()
    first = FAR_OFFSET // k_cache[0].numel()
    caches = (x.repeat(first // 2 + 1, 1, 1, 1) for x in (k_cache, v_cache))
    require_wide_offset(answer, "a page's", q, *caches, table + first, *rest)


@check(
    "unified_attention", "it does no needless work, has 64-bit offsets and no race, and compiles"
)
def method(answer: Answer, case: Step) -> None:
    """The case is one sequence, whose tiles are counted."""
    mixed = Step((25, 9, 3), H=6, kv_heads=2, new=(25, 1, 3))
    advice = "k_stop must follow from the last position of this block, not of the whole sequence."
    _SPEC.require_method(
        answer,
        [_SIMPLEST],
        lambda it: kernel_rules.require_tile_sizes(_SPEC.observe(it, _SIMPLEST)),
        lambda it: _SPEC.require_needed_tiles(it, case, advice),
        _require_shared_keys,
        _require_wide_offsets,
        lambda it: _SPEC.require_no_race(it, mixed) if _SPEC.holds(it) else None,
    )
    require_compiles(answer, COMPILED)
