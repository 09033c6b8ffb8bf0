"""Judge the reader's own tests of attention.

A test is data: the inputs, the expected result and a tolerance. The implementations run here, and
the answer never meets one, so it has no way to tell them apart except by their results.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flashcourse.checks.bugs import implementations, returned
from flashcourse.checks.bugs.returned import require, require_between, require_small
from flashcourse.core import checking
from flashcourse.core.answer import Answer
from flashcourse.core.calls import run
from flashcourse.core.checking import CheckFailed
from flashcourse.core.results import as_number
from flashcourse.probes import inputs

EXERCISE = "attention_tests"
MOST_TESTS, MOST_ELEMENTS = 16, 100_000
MOST = {"B": 4, "H": 8, "T": 256, "d": 128}
LARGEST_SCORE, LARGEST_VALUE = 500, 10**6
_HALVES = (torch.float16, torch.bfloat16)
_FAR_BEYOND_ROUNDING = 4
_THIN_MARGIN = 0.8


class Trial(NamedTuple):
    q: Tensor
    k: Tensor
    v: Tensor
    expected: Tensor
    tolerance: float

    def error(self, attention: Callable[..., Tensor]) -> float:
        """A result that is not finite has an infinite error."""
        errors = (attention(self.q, self.k, self.v).double() - self.expected.double()).abs()
        return float(errors.nan_to_num(torch.inf, torch.inf).max())

    def rejects(self, attention: Callable[..., Tensor]) -> bool:
        return self.error(attention) > self.tolerance


def _read_one(value: Any) -> Trial:
    def tensor(value: Any, name: str, shape: Any, dtypes: Any) -> Tensor:
        return returned.tensor(value, name, shape, dtypes, MOST_ELEMENTS, any_strides=True)

    q, k, v, expected, tolerance = returned.items(value, Trial._fields, "each test")
    q = tensor(q, "q", "BHnd", _HALVES)
    B, H, n, d = q.shape
    k = tensor(k, "k", (B, "KV heads", "T", d), [q.dtype])
    v, (_, kv_heads, T, _) = tensor(v, "v", k.shape, [q.dtype]), k.shape
    for (name, most), size in zip(MOST.items(), (B, H, T, d), strict=True):
        require_small(size <= most, f"{name} is {size}. The limit is {most}.")
    count = B * H * n * T
    require_small(
        count <= MOST_ELEMENTS, f"There are {count:,} scores. The limit is {MOST_ELEMENTS:,}."
    )
    require(n <= T, f"There are more queries ({n}) than keys ({T}).")
    require(H % kv_heads == 0, f"H, which is {H}, is not a multiple of the {kv_heads} KV heads.")
    returned.require_ordinary(q, "q")
    returned.require_ordinary(k, "k")
    require_between(v, "v", -LARGEST_VALUE, LARGEST_VALUE)
    scores = q.double() @ k.double().repeat_interleave(H // kv_heads, 1).mT / d**0.5
    require_between(scores, "the scores", -LARGEST_SCORE, LARGEST_SCORE)
    expected = tensor(expected, "expected", q.shape, (*returned.FLOATS, torch.float64))
    if returned.is_tensor(tolerance):
        tolerance = tensor(tolerance, "tolerance", (), (*returned.FLOATS, torch.float64))
    tolerance = as_number(tolerance, "tolerance")
    if not 0 <= tolerance < torch.inf:
        raise CheckFailed(f"tolerance should be a finite number, 0 or more, but is {tolerance:g}")
    return Trial(q, k, v, expected, tolerance)


def _read(answer: Answer) -> list[Trial]:
    result = run(answer, inputs.made)
    if not isinstance(result, list) or not result:
        raise CheckFailed(
            f"it should return a list of tests, but returned {returned.in_words(result)}"
        )
    if len(result) > MOST_TESTS:
        raise CheckFailed(
            f"it returns more than {MOST_TESTS} tests", "One test can catch several bugs."
        )
    trials = []
    for number, value in enumerate(result):
        try:
            trials.append(_read_one(value))
        except CheckFailed as failure:
            raise failure.amend(case=f"your tests[{number}]") from None
    return trials


def _require_acceptance(trials: list[Trial], seed: int) -> float:
    """Returns the largest share of a tolerance that a right implementation uses."""
    used = 0.0
    for number, trial in enumerate(trials):
        rounding = torch.finfo(trial.v.dtype).eps * float(trial.v.abs().max())
        for name, attention in implementations.right(seed).items():
            error = trial.error(attention)
            if error > trial.tolerance:
                cause = "That is an ordinary rounding error, so the tolerance is too small."
                if error > _FAR_BEYOND_ROUNDING * rounding:
                    cause = (
                        "Rounding cannot explain that, so `expected` is wrong. Compute it in float64, "
                        "from the same rounded q, k and v that the test holds."
                    )
                raise CheckFailed(
                    "it rejects a right implementation",
                    f"The implementation “{name}” is {error:.3g} from `expected`, and the tolerance "
                    f"is {trial.tolerance:.3g}. Until you fix this test, the exercise earns no points.",
                    cause,
                    case=f"your tests[{number}]",
                )
            used = max(used, error and error / trial.tolerance)
    return used


def catches(answer: Callable[..., Any], bug: int, seed: int = 0) -> None:
    """For a test cell. The seed chooses the right implementations, and does not change the bug."""

    @checking.check(EXERCISE, f"it accepts right implementations, and catches bug {bug}")
    def check(answer: Answer) -> None:
        trials = answer.run_once(_read, lambda: _read(answer))
        used = answer.once((_require_acceptance, seed), lambda: _require_acceptance(trials, seed))
        report, attention = implementations.PLANTED[bug]
        if not any(trial.rejects(attention) for trial in trials):
            raise CheckFailed(
                f"bug {bug} passes all of your tests", f"Its users would report this: {report}"
            )
        if used > _THIN_MARGIN:
            answer.note(
                f"A right implementation uses {used:.0%} of one tolerance. "
                "Another, which rounds differently, may exceed it."
            )

    check(answer)


def caught(tests: list[Any]) -> dict[str, list[bool]]:
    """For a plot: whether each test rejects each planted bug."""
    trials = [Trial(*test) for test in tests]
    return {
        f"bug {number}": [trial.rejects(bug.attention) for trial in trials]
        for number, bug in implementations.PLANTED.items()
    }
