"""Checks of `time_call`, `peak_memory` and `achieved_tflops`, in notebook 07."""

import itertools
import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from flashcourse.core.answer import Answer
from flashcourse.core.calls import run
from flashcourse.core.checking import CheckFailed, check
from flashcourse.core.results import as_number
from flashcourse.judging.arrays import Example
from flashcourse.judging.diagnosis import Mistakes, Rung, Wrong, known, no_advice
from flashcourse.judging.formulas import Point, formula
from flashcourse.judging.runner import Scope
from flashcourse.judging.spec import Spec
from flashcourse.probes import pretend_gpu


@dataclass(frozen=True)
class Script:
    """How long each launch keeps the simulated GPU busy, in seconds."""

    timed: Sequence[float]
    warm: Sequence[float] = ()
    backlog: float = 0.0
    """Work that is already queued when the timer is called."""

    def __str__(self) -> str:
        durations = ", ".join(f"{seconds:g}" for seconds in (*self.warm, *self.timed))
        queued = f", with {self.backlog:g} s of work already queued" if self.backlog else ""
        counts = f"warmup={len(self.warm)}, repeats={len(self.timed)}"
        return f"{counts}; the calls take {durations} s{queued}"


def _timer_ladder() -> Iterator[Rung[Script]]:
    cause = "Read the clock, call fn, wait for the GPU, and read the clock again."
    yield Rung("", cause, Script([0.02]))
    cause = "Earlier work was still running when the timer started. Wait for it first."
    yield Rung("", cause, Script([0.02], backlog=3))
    cause = "The time must include neither the warm-up calls nor their queued work."
    yield Rung("", cause, Script([0.02], warm=[5, 1]))
    cause = "Time each call separately, and take the median."
    yield Rung("", cause, Script([0.09, 0.01, 7, 0.03, 0.02]))
    cause = "The median of an even number of times is the mean of the middle two."
    yield Rung("", cause, Script([0.04, 0.01, 0.02, 7]))


def _wrong_times(timed: Sequence[float]) -> Mistakes:
    cause = "That is only the time to launch the work. Synchronise before you stop the timer."
    yield 0.0, cause
    yield statistics.median(timed) * 1e3, "Return seconds, not milliseconds."
    yield (
        statistics.mean(timed),
        "That is the mean, which is sensitive to outliers. Use the median.",
    )
    yield min(timed), "That is the time of the fastest call. The contract asks for the median."


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def _near(got: float, seconds: float) -> bool:
    return math.isclose(got, seconds, rel_tol=1e-3, abs_tol=10 * pretend_gpu.LAUNCH_SECONDS)


def _require_timer(answer: Answer, scripts: Iterable[Script]) -> None:
    def examine(answer: Answer, script: Script, scope: Scope) -> None:
        warm, timed = script.warm, script.timed
        result, launches, readings = run(answer, pretend_gpu.timing, warm, timed, script.backlog)
        got, right = as_number(result, "the time"), statistics.median(timed)
        if not readings:
            own = "The simulated GPU has its own clock. Read the time from the `clock` argument."
            raise CheckFailed("it never reads `clock`", own)
        if launches != len(warm) + len(timed):
            raise Wrong(
                f"it calls fn {_times(launches)}, not {_times(len(warm) + len(timed))}",
                "There is no warm-up. First make `warmup` calls that are not timed."
                if launches == len(timed)
                else "Make `warmup` calls that are not timed, then `repeats` calls that are timed.",
            )
        if not _near(got, right):
            cause = known(got, _wrong_times(timed), _near)
            raise Wrong(f"it gives {got:.4g} s, but should give {right:.4g} s", cause)

    tested = Rung("", "Smaller cases pass. Is every argument used?", *scripts)
    spec = Spec("time_call", examine, list(_timer_ladder()), on_crash=no_advice)
    spec.require_rungs(answer, [tested])


@check("time_call", "it times all of the call's work, and no other work")
def synchronises(answer: Answer, cases: Iterable[tuple[float, float]]) -> None:
    """Each case is (seconds that a call takes, seconds of work already queued)."""
    _require_timer(answer, [Script([seconds], backlog=backlog) for seconds, backlog in cases])


@check("time_call", "warm-up calls and outliers do not affect the time")
def is_typical(answer: Answer, cases: Iterable[tuple[Sequence[float], Sequence[float]]]) -> None:
    """Each case is (seconds of each warm-up call, seconds of each timed call)."""
    _require_timer(answer, [Script(timed, warm) for warm, timed in cases])


Allocations = tuple[int, int, Sequence[int]]
"""Bytes already held, the peak so far, and what the call allocates (+) and frees (-)."""


def _allocating(held: int, old_peak: int, changes: Sequence[int]) -> Example:
    steps = ", ".join(f"{'allocates' if n > 0 else 'frees'} {abs(n):,}" for n in changes)
    text = f"{held:,} bytes are held, and the earlier peak is {old_peak:,}; fn {steps or 'does nothing'}"
    return Example(text, (held, old_peak, changes))


_METER_LADDER = [
    Rung("", cause, _allocating(*case))
    for case, cause in (
        ((0, 0, [70]), "Return the bytes in addition to those held when the call began."),
        ((0, 0, [70, -50]), "A reading at the end misses the temporary tensors. Read the peak."),
        ((400, 400, [70, -50]), "Subtract exactly the bytes that were held before the call."),
        ((0, 900, [70, -50]), "That peak was reached before the call. Reset the peak first."),
    )
]


@check("peak_memory", "it finds the call's own peak")
def peak_memory(answer: Answer, cases: Iterable[Allocations]) -> None:
    def examine(answer: Answer, case: Example, scope: Scope) -> None:
        result, calls = run(answer, pretend_gpu.peak_memory, *case.arguments)
        if calls != 1:
            raise CheckFailed(f"it calls fn {_times(calls)}, not once")
        right = max(itertools.accumulate(case.arguments[-1], initial=0))
        if (got := as_number(result, "the peak")) != right:
            raise Wrong(f"it gives {got:,.12g} bytes, but should give {right:,}")

    tested = Rung("", "Take both readings from the allocator.", *(_allocating(*c) for c in cases))
    Spec("peak_memory", examine, _METER_LADDER, on_crash=no_advice).require_rungs(answer, [tested])


def _wrong_rates(right: float, B: int, H: int, **_: float) -> Mistakes:
    yield right / 2, "The forward pass has two matmuls, and a multiply-add is 2 FLOP."
    yield right * 1e12, "That is in FLOP/s. A TFLOP is 10¹² FLOP."
    yield right * 1e3, "That is in GFLOP/s. A TFLOP is 10¹² FLOP."
    yield right / B, "Every sequence of the batch counts. Is B used?"
    yield right / H, "Every head counts. Is H used?"
    yield right / (B * H), "That counts only one head of one sequence."


def _wrong_passes(right: float, **_: float) -> Mistakes:
    product = right / 7
    cause = "That is the backward pass alone. The time covers the forward pass too."
    yield right - 2 * product, cause
    yield right - product, "The backward pass has five matmuls: one of them recomputes the scores."


_RUN = {"B": 3, "H": 5, "T": 10_000, "d": 70, "seconds": 0.02}
_ONE_HEAD = (
    "Count one head's work, multiply by the number of heads in the batch, and divide by the time."
)
_PRODUCTS = "Count the matmuls of both passes. They all cost the same."
achieved_tflops = formula(
    "achieved_tflops",
    "the throughput is right",
    Point(_RUN, 21, _ONE_HEAD, _wrong_rates),
    Point(_RUN | {"causal": True}, 10.5, "With the mask, count exactly half of the work."),
    Point(_RUN | {"backward": True}, 73.5, _PRODUCTS, _wrong_passes),
    Point(
        _RUN | {"causal": True, "backward": True}, 36.75, "The mask halves the work of both passes."
    ),
)
