"""Find what fails only at sizes that cannot be interpreted: 32-bit offsets, and a grid's limits."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from flashcourse.core.answer import Answer
from flashcourse.core.checking import CheckFailed, Crashed, NotChecked
from flashcourse.judging import kernel_rules
from flashcourse.verify import dry_run
from flashcourse.verify.report import State
from flashcourse.verify.survey import Survey
from flashcourse.workbench import simulation

OFFSETS, GRID = "offsets past 2³¹", "the grid's limits"
GRID_LIMITS = 2**31 - 1, 65_535, 65_535

_SMALL_CASE = (
    "This case is too small to overflow, but it shows the product that would. Any indices in it "
    "are int32."
)

Size = tuple[int, int, int]
"""B, H and T."""

# Real models reach each of these. An axis that counts only B, H or T's blocks stays within its limit.
_LARGE: dict[tuple[int, int], Size] = {
    (0, 1): (2048, 32, 0),
    (1, 2): (1, 128, 2**16),
    (0, 2): (256, 1, 2**15),
}


def find_wraps(survey: Survey, cases: Sequence[tuple[Any, int, str]]) -> None:
    """Each case has a limit, as in `probes.kernels.wraps`, and words for when such an offset wraps."""
    survey.begin(OFFSETS)
    tried, found = 0, False
    for case, limit, when in cases:
        arguments, answer = survey.spec.arguments(case), Answer(survey.function)
        # A launcher that refuses the tensors cannot wrap on them.
        with contextlib.suppress(Crashed, NotChecked), simulation.running(survey.gpu):
            line = kernel_rules.wrapping(answer, limit, *arguments, **case.options)
            tried += 1
            if line:
                found = True
                rule = f"an offset is computed in 32 bits, which fails when {when}"
                fault = CheckFailed(
                    rule, _SMALL_CASE, kernel_rules.WRAP_HINT, lines=[line], case=str(case)
                )
                survey.report.add("wrap", fault.verdict, "a tensor that spans 2³¹ elements")
    if tried:
        survey.cover(OFFSETS, State.FAILED if found else State.PASSED, tried)
    else:
        survey.cover(OFFSETS, State.NOT_TRIED, 0, "No case had a size at which this can be tested.")


def find_large_grid(
    survey: Survey, unset_inputs: Callable[[Size], Sequence[Any]], options: Any, shortest: int
) -> None:
    """Small launches show which sizes an axis grows with. One at the real size then settles it."""

    def launches(size: Size) -> list[dry_run.Planned]:
        return dry_run.launches(survey.function, unset_inputs(size), options, survey.gpu)

    def grids(size: Size) -> dict[tuple[str, str, int], int]:
        planned = launches(size)
        return {(p.call.name, p.label, axis): p.programs[axis] for p in planned for axis in (1, 2)}

    survey.begin(GRID)
    small = grids((1, 1, 256))
    larger = [grids(size) for size in ((4, 1, 256), (1, 4, 256), (1, 1, 1024))]
    for factors, (B, H, T) in _LARGE.items():
        if not any(all(larger[i].get(axis, 0) > n for i in factors) for axis, n in small.items()):
            continue
        for planned in launches((B, H, T or shortest)):
            for axis, (count, limit) in enumerate(zip(planned.programs, GRID_LIMITS, strict=True)):
                if count > limit:
                    size = f"B={B}, H={H}, T={T or shortest}"
                    fault = CheckFailed(
                        f"{planned.call.name} cannot be launched: axis {axis} of its grid is too long",
                        f"The grid is {planned.programs}, and that axis ends at {limit:,}.",
                        "Only axis 0 may be longer. Put the product there, or give each factor an axis.",
                    )
                    survey.report.add("grid", fault.verdict, size)
                    survey.cover(GRID, State.FAILED, 1)
                    return
    if small:
        survey.cover(GRID, State.PASSED, len(larger))
