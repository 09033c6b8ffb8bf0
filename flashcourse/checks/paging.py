"""Checks of `paged_decode`, in notebook 13."""

from dataclasses import replace
from typing import Any

from flashcourse.checks.attention_kernels.cases import Batch
from flashcourse.checks.attention_kernels.difficulties import (
    ONE_SEQUENCE,
    OWN_KV_HEADS,
    basics,
    with_fields,
)
from flashcourse.checks.attention_kernels.variants import (
    FAR_OFFSET,
    VariantSpec,
    require_wide_offset,
)
from flashcourse.checks.owners import VALUES
from flashcourse.core.answer import Answer
from flashcourse.core.checking import CheckFailed
from flashcourse.judging import kernel_rules
from flashcourse.judging.diagnosis import Ease, Rung
from flashcourse.judging.fairness import Skipped
from flashcourse.workbench import reference

_SIMPLEST = Batch((128,), queries=1, splits=1, page=16)
_LONG = replace(_SIMPLEST, lengths=(512,), splits=4)


def _case(*lengths: int, **fields: Any) -> Batch:
    return replace(_SIMPLEST, lengths=lengths, **fields)


def _require_split_in_place(answer: Answer) -> None:
    read = _PAGED.counted(answer, _LONG).keys_read
    if not any(read):
        cause = (
            "Look up each key's page in the block table inside the kernel, and load the key "
            "directly from the cache."
        )
        raise Skipped("no kernel reads k_cache: it gathers the pages first", "", cause)
    if (most := max(read) // _LONG.d) >= _LONG.lengths[0]:
        evidence = f"With splits={_LONG.splits}, one program reads all {most} keys."
        raise Skipped(
            "it does not split the keys", evidence, "Give each split its own range of keys."
        )


def _nothing_seen(case: Batch) -> str:
    if not all(case.lengths):
        return "A sequence with no keys has only empty splits, and its output must be zeros."
    if case.splits > 1 and not case.special:
        return (
            "An empty split has l = 0. Store o = 0 and lse = -inf for it, and not 0 / 0. A "
            "weight of 0 does not remove a NaN, because 0 × NaN is NaN."
        )
    if case.special:
        return ""
    return "Free slots of the cache hold NaN here. Mask the loads of k and of v."


def _with_full_splits(case: Batch) -> Batch:
    splits = min(case.splits, 2)
    return replace(case, lengths=(128 * splits,) * min(2, len(case.lengths)), splits=splits)


_ONE_SPLIT = with_fields("with one split", splits=1)
_PAGED = VariantSpec(
    "paged_decode",
    reference.paged,
    [
        *basics(
            _SIMPLEST,
            "There is one split, and the pages are in order. Position j is in page j // PAGE, at "
            "slot j % PAGE, and the query sees every key.",
        ),
        Rung(
            "with fewer KV heads than query heads",
            "A program's rows are the `group` query heads that share its KV head.",
            _case(20, H=4, kv_heads=2),
            owner=VALUES,
            eases=[OWN_KV_HEADS],
        ),
        Rung(
            "when the pages are shuffled",
            "Position j is in the page that the block table lists at index j // PAGE. One tile "
            "may span several pages, so look up a page for each key.",
            *(_case(128, shuffled=True, page=page) for page in (16, 1, 64)),
            _case(21, shuffled=True, page=4),
            owner="pages",
            eases=[with_fields("with the pages in order", shuffled=False, page=16)],
        ),
        Rung(
            "with several sequences",
            "Each sequence has its own row of the block table, and its own length.",
            _case(32, 32),
            _case(5, 40, H=2, shuffled=True),
            owner="pages",
            eases=[ONE_SEQUENCE],
        ),
        Rung(
            "with several splits",
            "Each key must belong to exactly one split. Weight each split's o in proportion to "
            "exp(lse), and subtract the largest lse before the exponential.",
            _case(256, splits=2),
            _case(384, splits=3, H=2),
            _case(250, splits=2),
            replace(_case(256, splits=2), scores="high"),
            replace(_case(256, splits=2), scores="low"),
            owner="splits",
            eases=[_ONE_SPLIT],
        ),
        Rung(
            "when the length is not a multiple of the number of splits",
            "Round the number of keys in a split up, or the last keys belong to no split. The "
            "last split must then stop at the end of the sequence.",
            _case(255, splits=2),
            owner="splits",
            eases=[_ONE_SPLIT],
        ),
        Rung(
            "when a split has no keys",
            "There may be more splits than keys. An empty split must get no weight, and the "
            "combine kernel must read every split, however many there are.",
            _case(3, splits=5),
            _case(0, 4),
            _case(0, 4, splits=2),
            _case(140, splits=140),
            owner="empty",
            eases=[Ease("with no empty split", _with_full_splits)],
        ),
    ],
    inputs=Batch.paged,
    axes=("sequence", "head"),
    algorithm=[_require_split_in_place],
    non_finite=_nothing_seen,
)
_FIXED: dict[str, Any] = {"queries": 1, "splits": 1, "page": 16}
values = _PAGED.values_check("with one split, the query attends to all of its keys", **_FIXED)
pages = _PAGED.values_check("it follows the block table", "pages", **_FIXED | {"shuffled": True})
splits = _PAGED.values_check(
    "the combined splits equal attention over all the keys", "splits", **_FIXED
)
empty = _PAGED.values_check("it is right with empty splits and empty sequences", "empty", **_FIXED)


def _require_shared_out(answer: Answer, T: int, splits: int) -> None:
    case = _case(T, splits=splits)
    read = [elements // case.d for elements in _PAGED.counted(answer, case).keys_read]
    if sum(read) > T or max(read) > T // splits + kernel_rules.LARGEST_TILE:
        raise CheckFailed(
            "the keys are not divided evenly among the splits",
            f"With T={T} and splits={splits}, it loads {sum(read)} keys in all, and the busiest "
            f"program loads {max(read)}.",
            "Load each key once, and give each split about the same number of keys.",
        )


def _require_wide_offsets(answer: Answer) -> None:
    """Only a page's number, times its stride, reaches the limit."""
    q, k_cache, v_cache, table, *rest = _case(32).paged()
    first = FAR_OFFSET // k_cache[0].numel()
    caches = (x.repeat(first // 2 + 1, 1, 1, 1) for x in (k_cache, v_cache))
    require_wide_offset(answer, "a page's", q, *caches, table + first, *rest)


def method(answer: Answer, T: int, splits: int) -> None:
    _PAGED.method_check(
        "it divides the keys evenly, uses 64-bit offsets, has no race, and compiles",
        _case(256, 256, H=4, kv_heads=2, splits=2),
        lambda answer: _require_shared_out(answer, T, splits),
        _require_wide_offsets,
    )(answer)
