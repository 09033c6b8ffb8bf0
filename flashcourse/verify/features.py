"""Learn what an attention function takes, and build each harder case from what has worked."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from flashcourse.checks.attention_kernels import difficulties
from flashcourse.checks.attention_kernels.cases import EXTREME_SCORE, EXTREME_SCORES
from flashcourse.judging.diagnosis import Rung
from flashcourse.verify import edges
from flashcourse.verify.report import Launcher, State
from flashcourse.verify.signatures import FULL_TABLE, NAN_IN_FREE_SLOTS, Case, Dense, Paged, Varlen
from flashcourse.verify.survey import Outcome, Survey
from flashcourse.workbench.layouts import BROADCAST

WHOLE = 128
"""Every tile divides it."""
_MASKS = {False: "no mask", True: "causal mask"}
_LONGEST_WITH_ALL_QUERIES = 4096


@dataclass(frozen=True)
class Request:
    """What the caller asked to have tried. A feature that is not required is tried all the same."""

    signature: Dense
    function: Launcher
    reference: Launcher | None
    widths: Sequence[int]
    dtypes: Sequence[torch.dtype]
    grouped_heads: bool = False
    unequal_lengths: bool = False
    dv: int = 0


@dataclass
class Working:
    """What the function has got right so far."""

    fields: dict[str, Any]
    """Those of the simplest case: its d and dtype, and any page size."""
    masks: list[bool]
    several_tiles: bool = True
    several_heads: bool = True
    tails: bool = True
    failed: set[str] = field(default_factory=set)
    """The features that gradients need not be tried on."""

    def length(self, T: int) -> int:
        T = T if self.tails else T + -T % WHOLE
        return T if self.several_tiles or T <= WHOLE else WHOLE

    def case(self, T: int = WHOLE, B: int = 1, H: int = 1, **fields: Any) -> Case:
        """Causal, if that works."""
        if not self.several_heads:
            B = H = 1
        return replace(
            Case((self.length(T),) * B, H, causal=self.masks[-1]), **self.fields | fields
        )

    def cases(self, T: int = WHOLE, B: int = 1, H: int = 1, **fields: Any) -> list[Case]:
        """One for each mask that works."""
        return [self.case(T, B, H, causal=causal, **fields) for causal in self.masks]


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _all_passed(outcomes: Sequence[Outcome]) -> bool:
    return bool(outcomes) and all(outcome.passed for outcome in outcomes)


class Features:
    """Those of one pass. For gradients, `forward` is what the forward pass got right."""

    def __init__(self, survey: Survey, request: Request, forward: Working | None = None) -> None:
        self._survey, self._request, self._forward = survey, request, forward
        self.is_backward = forward is not None
        self._is_paged = isinstance(request.signature, Paged)
        self.working: Working

    def _try(
        self, name: str, when: str, cases: Sequence[Case], needs: bool = True, **how: Any
    ) -> list[Outcome]:
        """A finding has a cause only where the trace shows one, so the rung gives none."""
        outcomes: list[Outcome] = []
        if self._forward and name in self._forward.failed:
            self._survey.cover(name, State.NOT_TRIED)
        elif not needs:
            self._survey.cover(
                name, State.NOT_TRIED, 0, "It builds on a feature that did not pass."
            )
        else:
            outcomes = self._survey.feature(name, Rung(when, "", *dict.fromkeys(cases)), **how)
        if not any(outcome.passed for outcome in outcomes) or any(x.failure for x in outcomes):
            self.working.failed.add(name)
        return outcomes

    def _simplest(self) -> Working:
        """The first dtype and head dimension that work. A kernel for bf16 alone has no other."""
        if self._forward:
            return replace(self._forward, masks=list(self._forward.masks), failed=set())
        request = self._request
        masks = request.signature.masks(request.function)
        tried: list[tuple[Working, list[Outcome]]] = []
        choices = itertools.product(request.widths, request.signature.simplest(), request.dtypes)
        for d, fields, dtype in choices:
            working = Working(fields | {"d": d, "dtype": dtype}, list(masks))
            outcomes = [self._survey.outcome(case) for case in working.cases()]
            if any(outcome.passed for outcome in outcomes):
                return working
            tried.append((working, outcomes))
            states = [outcome.state for _, outcomes in tried for outcome in outcomes]
            if len(states) - states.count(State.REFUSED) >= len(masks) * (len(request.dtypes) + 1):
                break
        failing = (working for working, outcomes in tried if any(x.failure for x in outcomes))
        return next(failing, tried[0][0])

    def learn(self) -> bool:
        """The basic features, on which the others build. Returns whether any case passes."""
        self._survey.begin("the simplest case")
        self.working = working = self._simplest()
        outcomes = [self._survey.outcome(case) for case in working.cases()]
        if self._is_paged:
            self._survey.record("one sequence", Rung("even for one sequence", ""), outcomes)
        for number, outcome in enumerate([] if self._is_paged else outcomes):
            name = _MASKS[outcome.case.causal]
            if number and outcome.failure and outcomes[0].failure:  # most likely the same fault
                self._survey.cover(name, State.FAILED, 1)
            else:
                when = "with causal=True" if outcome.case.causal else "with no mask"
                self._survey.record(name, Rung(f"{when}, even for one head", ""), [outcome])
        if not any(outcome.passed for outcome in outcomes):
            self._survey.go_on_without_wrong_outputs(outcomes)
        working.masks = [outcome.case.causal for outcome in outcomes if outcome.passed]
        if not working.masks:
            return False

        longer = [working.case(384 if causal else 256, causal=causal) for causal in working.masks]
        outcomes = self._try("several tiles", "once there are several tiles", longer)
        if masks := [outcome.case.causal for outcome in outcomes if outcome.passed]:
            working.masks = masks
        working.several_tiles = bool(masks)

        heads = [working.case(B=2, H=H) for H in (2, 3)]
        when = difficulties.SEVERAL_HEADS.when
        outcomes = self._try("several heads", when, heads, working.several_heads)
        working.several_heads = _all_passed(outcomes[:1]) and not outcomes[1].failure

        tails = [case for T in (1, 5, 65, 100, 191) for case in working.cases(T)]
        tails.append(working.case(33, B=2, H=2))
        outcomes = self._try("any length", difficulties.TAIL.when, tails, working.tails)
        working.tails = _all_passed([outcome for outcome in outcomes if outcome.case.T > 16])
        return True

    def try_ordinary_inputs(self) -> None:
        working, request = self.working, self._request
        for d in request.widths:
            cases = [working.case(d=d, causal=working.masks[0]), working.case(70, H=2, d=d)]
            self._try(f"head dimension {d}", f"at d={d}", cases, optional=d not in (32, 64, 128))
        for dtype in request.dtypes:
            name, cases = name_of(dtype), working.cases(191, dtype=dtype)
            self._try(name, f"in {name}", cases, optional=dtype == torch.float32)
        strided = [working.case(B=2, H=2, layout=layout) for layout in (1, 2, 3, 4)]
        outcomes = self._try("any strides", difficulties.STRIDED.when, strided, optional=True)
        if not isinstance(request.signature, Varlen | Paged):
            broadcast = [working.case(B=2, H=2, layout=BROADCAST)]
            sound = not any(outcome.failure for outcome in outcomes)
            self._try(
                "strides of 0", difficulties.ZERO_STRIDES.when, broadcast, sound, optional=True
            )
        if isinstance(request.signature, Varlen | Paged):
            self._try_sequences()
        if self._is_paged:
            self._try_pages()
        self._try_other_shapes()
        self._try_edges()

    def _try_sequences(self) -> None:
        working = self.working
        can_differ = working.tails and working.several_heads and working.several_tiles
        for name, when, batches in (
            ("uneven sequences", "when the lengths differ", [(5, 3), (3, 200), (130, 1, 70)]),
            ("empty sequences", "when a sequence is empty", [(0, 4, 0, 0, 70, 0)]),
        ):
            cases = [case for lengths in batches for case in working.cases(H=2, lengths=lengths)]
            can_differ &= _all_passed(self._try(name, when, cases, can_differ))

    def _try_pages(self) -> None:
        working = self.working
        shuffled = [working.case(T, B=2, H=2, shuffled=True) for T in (128, 200)]
        works = _all_passed(self._try("shuffled pages", "when the pages are shuffled", shuffled))
        sizes = [working.case(200, B=2, shuffled=works, page=page) for page in (1, 8, 32, 64, 256)]
        self._try("other page sizes", "at another page size", sizes, optional=True)
        unset = [working.case(37, B=2, shuffled=works, cache=NAN_IN_FREE_SLOTS)]
        when, hazard = "when free slots hold NaN", "a cache with NaN in slots that no sequence uses"
        self._try(NAN_IN_FREE_SLOTS, when, unset, working.tails, hazard=hazard)
        full = [working.case(T, B=2, shuffled=works, cache=FULL_TABLE) for T in (16, 48)]
        when, hazard = (
            "at the end of the block table",
            "a sequence that fills its row of the block table",
        )
        self._try(FULL_TABLE, when, full, working.tails, hazard=hazard)

    def _try_other_shapes(self) -> None:
        """A function may never have been meant for these, so a fault is a warning unless it was asked."""
        working, request = self.working, self._request

        def extra(name: str, when: str, cases: list[Case], asked: bool, needs: bool = True) -> Any:
            return self._try(name, when, cases, needs, optional=not asked, warning=not asked)

        groups = [working.case(B=2, H=H, kv_heads=kv) for H, kv in ((2, 1), (4, 2), (6, 2))]
        groups.append(working.case(20, H=71, kv_heads=1))  # as in Falcon-7B
        when, asked = "with grouped heads", request.grouped_heads
        extra("grouped heads", when, groups, asked, working.several_heads)

        signature, sizes = request.signature, [(256, 128), (128, 1), (130, 35)]
        if isinstance(signature, Paged) and signature.takes_several_queries(request.function):
            cases = [working.case(T, B=2, H=2, queries=n) for T, n in (*sizes, (70, 70))]
            cases.append(working.case(H=2, lengths=(200, 3, 70), queries=40))
            self._try("several queries", "with several queries", cases, working.tails)
        elif type(signature) is Dense:
            sizes = sizes if working.tails else sizes[:1]
            cases = [case for T, n in sizes for case in working.cases(T, H=2, queries=n)]
            when, asked = "with fewer queries than keys", request.unequal_lengths
            extra("unequal lengths", when, cases, asked, working.several_tiles)

        dv = request.dv or max(16, working.fields["d"] // 2)
        dv = dv if request.dv or dv != working.fields["d"] else 2 * dv
        cases = [working.case(dv=dv), working.case(70, H=2, dv=dv)]
        outcomes = extra("dv ≠ d", f"with dv={dv}", cases, bool(request.dv))
        if request.dv and outcomes and all(x.state is State.REFUSED for x in outcomes):
            self._survey.require(outcomes[0], f"it refuses dv={dv}")

    def _try_edges(self) -> None:
        """The first key scores highest, so that one key too many or too few shows among thousands."""
        working = self.working
        other_d = next(
            (x.case.d for x in self._survey.passed if x.case.d != working.fields["d"]), 0
        )
        samples = [working.case(), working.case(256, H=2, d=other_d or working.fields["d"])]
        found = edges.find(self._request.reference, map(self._survey.launches, samples))
        few_queries = self._is_paged or "unequal lengths" not in working.failed
        few_queries &= not isinstance(self._request.signature, Varlen)
        for edge in found[-3:]:
            name, T = f"lengths past {edge}", edge + 2 + -(edge + 2) % WHOLE
            if not few_queries and edge > _LONGEST_WITH_ALL_QUERIES:
                self._survey.cover(name, State.NOT_TRIED, 0, "That is too long to interpret.")
                continue
            if self._is_paged:
                cases = [working.case(n, first_key="level") for n in (edge, edge + 1, edge + 2, T)]
            else:
                cases = [working.case(T, queries=256 if few_queries else 0, first_key="level")]
            self._try(name, f"past {edge} keys", cases, working.several_tiles)

    def try_extreme_values(self) -> None:
        working = self.working
        kinds = [(T, scores) for scores in (*EXTREME_SCORES, "rising") for T in (40, WHOLE)]
        far = [case for T, scores in kinds for case in working.cases(T, scores=scores)]
        when, size = difficulties.FAR_SCORES.when, f"scores of about ±{EXTREME_SCORE:.0f}"
        works = _all_passed(self._try("extreme scores", when, far, hazard=size))
        if not self._forward and not self._is_paged:
            future = [working.case(scores="future")]
            when, can = "when a masked key has a high score", works and working.masks[-1]
            self._try(
                "a high score under the causal mask",
                when,
                future,
                can,
                hazard="a masked score of 10⁸",
            )
        scores, size = "large v", "v near 600, with nearly equal scores"
        if self._forward:
            scores, size = "large do", "do of ±1200"
        large = [working.case(256, scores=scores, causal=working.masks[0])]
        self._try("large values", "for large values", large, hazard=size)

    def samples(self) -> list[Case]:
        """Of the cases that passed, a few that between them have every set of constants."""
        chosen: dict[Any, Case] = {}
        ordinary = (x.case for x in self._survey.passed if not x.case.scores and x.case.T <= 512)
        for case in sorted(ordinary, key=lambda case: (case.T % WHOLE > 0, case.T)):
            if not (case.layout or case.first_key or case.H > 8):
                shape = bool(case.kv_heads), case.queries > 1, case.dv, len({*case.lengths}) > 1
                chosen[case.d, case.dtype, case.causal, shape] = case
        working = self.working
        always = [*working.cases(384), working.case(B=2, H=3), working.case(5), working.case(256)]
        passed = {outcome.case for outcome in self._survey.passed}
        return [case for case in dict.fromkeys([*always, *chosen.values()]) if case in passed]
