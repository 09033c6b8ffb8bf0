"""Checks of `ring_attention`, in notebook 08."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from flashcourse.checks.owners import CAUSAL, RAGGED, VALUES
from flashcourse.checks.ring import causes, rules
from flashcourse.checks.ring.cases import Record, Runs, Shards
from flashcourse.core.answer import Answer
from flashcourse.core.calls import Proxy
from flashcourse.core.checking import CheckFailed, NotChecked, check
from flashcourse.core.results import as_array, close, unpack
from flashcourse.judging.diagnosis import Ease, Rung, Wrong
from flashcourse.judging.runner import Scope
from flashcourse.judging.spec import Spec

EXERCISE = "ring_attention"
Sizes = Sequence[int]
"""The number of rows on each rank."""

_VALUES = "its values"
_EVEN, _UNEVEN = (3, 3, 3, 3), (3, 2, 1, 4)
_SINGLE = Ease[Shards]("in float32", lambda case: replace(case, dtype="float32"))
_EQUAL = Ease[Shards]("on equal shards", lambda c: replace(c, sizes=(3,) * len(c.sizes)))
_UNMASKED = Ease[Shards]("with no mask", lambda case: replace(case, causal=False))
_RUNGS = [
    Rung("", "", Shards(_EVEN), owner=VALUES, eases=[_SINGLE]),
    Rung("", "", Shards(_UNEVEN), owner=RAGGED, eases=[_EQUAL]),
    Rung(
        "",
        "",
        *(Shards(s, True, shuffled=mixed) for mixed in (False, True) for s in (_EVEN, _UNEVEN)),
        owner=CAUSAL,
        eases=[_UNMASKED],
    ),
]


def _weighed(causal: bool) -> list[Shards]:
    """Few rows and a large d, so that K and V outweigh the scores. Four ranks reach the steady peak."""
    return [Shards((8,) * size, causal, shuffled=causal, d=256, weigh=True) for size in (4, 6)]


def _wrong_values(case: Shards, records: Sequence[Record], excused: bool) -> Iterator[Wrong]:
    """If they are excused, a rank must still attend to several shards, in their right places."""
    for rank, record in enumerate(records):
        returned = unpack(record["result"], "OL")
        for (name, right), value in zip(case.expected[rank].items(), returned, strict=True):
            got = as_array(value, name, right.shape)
            if close(got, right, 1e-6 if case.dtype == "float64" else 1e-4):
                continue
            if case.causal:
                counts = not excused or bool(causes.misplaced(case, rank, record))
            else:
                counts = not excused or len(record["attended"]) < len(records) - 1
            if counts:
                evidence = f"Largest error {np.abs(got - right).max():.2g}."
                cause = causes.cause(case, rank, record)
                yield Wrong(f"{name} is wrong on rank {rank}", evidence, cause).named(
                    output=_VALUES
                )


def _examine(runs: Runs, answer: Answer, case: Shards, scope: Scope) -> None:
    records, excused = runs.records(case), scope.excused
    rules.require_ring(case, records)
    faults = [f for f in rules.faults(records) if not f.mistakes & excused]
    if faults:
        raise faults[0].named(
            *(name for fault in faults for name in fault.mistakes), output=_VALUES
        )
    for wrong in _wrong_values(case, records, _VALUES in excused):
        raise wrong


def _require(
    answer: Answer, owner: str, cases: Sequence[Shards], later: Sequence[Shards] = ()
) -> Iterator[tuple[Shards, list[Record]]]:
    """Returns the records of the cases and the later ones, as they are eased for this answer."""
    planned = [case for rung in _RUNGS if rung.owner == owner for case in rung.cases]
    planned += [*cases, *later]
    if isinstance(answer, Proxy):  # the grader keeps them for the tests that follow
        planned += [case for rung in _RUNGS for case in rung.cases]
        planned += [*_weighed(False), *_weighed(True)]
    runs = Runs(answer, planned)
    spec = Spec(
        EXERCISE,
        functools.partial(_examine, runs),
        _RUNGS,
        explains=lambda rung, failed, case: case.causal or rung.owner != CAUSAL,
    )
    allowances = spec.require_rungs(answer, [Rung("", "", *cases)], owner)
    return ((case, runs.records(case)) for case in map(allowances.eased, later or cases))


@check(EXERCISE, "it equals attention on one device")
def exact(answer: Answer, shards: Sequence[Sizes], seed: int = 0) -> None:
    owner = VALUES if all(len({*sizes}) == 1 for sizes in shards) else RAGGED
    _require(answer, owner, [Shards(tuple(sizes), seed=seed) for sizes in shards])


@check(EXERCISE, "the causal mask is right for any layout of the positions")
def causal(answer: Answer, shards: Sequence[Sizes], seed: int = 0) -> None:
    cases = [Shards(tuple(s), True, seed, shuffled) for shuffled in (False, True) for s in shards]
    _require(answer, CAUSAL, cases)


@check(
    EXERCISE,
    "it sends only what is needed, in batches, and overlaps the transfers with computation",
)
def traffic(answer: Answer, shards: Sequence[Sizes], seed: int = 0) -> None:
    cases = [Shards(tuple(sizes), causal, seed) for causal in (False, True) for sizes in shards]
    for case, records in _require(answer, "", cases):
        for fault in rules.wasteful(case, records):
            raise fault.amend(case=str(case))


@check(EXERCISE, "a rank's memory does not grow with the number of ranks")
def memory(answer: Answer, causal: bool = False) -> None:
    (case, four), (_, six) = _require(answer, "", [Shards(_EVEN, causal)], _weighed(causal))
    before, after = (max(record["peak"] for record in records) for records in (four, six))
    if not before:  # the output alone takes memory
        raise NotChecked("torch's profiler reports no allocations here.")
    # Keeping every shard adds two. Keeping only every partial output, half a shard each, adds one.
    grown = (after - before) / case.shard_bytes(0)
    if grown > 1.5:
        raise CheckFailed(
            "a rank ends up holding all of K and V",
            f"Going from 4 ranks to 6 raised its peak memory by the size of {grown:.1f} shards.",
            "Free each shard after you have used it and sent it. "
            "Does a list or a large buffer keep the shards?",
        )
