"""Judge an answer that returns arrays, on calls that run from the simplest to the hardest."""

import contextlib
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flashcourse.core.answer import Answer
from flashcourse.core.calls import ChangedInput, call, run
from flashcourse.core.checking import CheckFailed, Crashed
from flashcourse.core.results import as_array, close, unpack, worst_error
from flashcourse.judging import diagnosis
from flashcourse.judging.diagnosis import Mistakes, Rung, Wrong, known
from flashcourse.judging.fairness import SMALL, SMALL_ERROR
from flashcourse.judging.runner import Scope
from flashcourse.judging.spec import Rule, Spec

LARGER: Rung[Any] = Rung(
    "on a larger input", "Smaller cases pass. Compare your result on this case with the formula."
)


@dataclass(frozen=True, eq=False)
class Example:
    """A case that is given as the answer's arguments."""

    text: str
    arguments: tuple[Any, ...]
    expected: Mapping[str, Any] = field(default_factory=dict)
    """By name, in the order in which they are returned."""
    mistakes: Callable[[str], Mistakes] = lambda name: iter(())
    """For the output of that name."""

    def __str__(self) -> str:
        return self.text


def examine(answer: Answer, case: Example, scope: Scope | None = None) -> None:
    """Compare each output with the case's, to 1e-6, and match a wrong one with its known mistakes."""
    answer.expect(case.expected)
    try:
        result = call(answer, *case.arguments)
    except ChangedInput as changed:
        raise Wrong.of(changed.verdict).named(anywhere=True) from None
    for (name, expected), got in zip(case.expected.items(), _outputs(result, case), strict=True):
        if not close(got, expected):
            cause = known(got, case.mistakes(name))
            if not cause and close(got, expected, SMALL):
                cause = SMALL_ERROR
            raise Wrong(f"{name} is wrong", worst_error(got, expected), cause)


def _outputs(result: Any, case: Example) -> Iterable[np.ndarray]:
    names = list(case.expected)
    try:
        parts = unpack(result, names) if len(names) > 1 else (result,)
        for name, part in zip(names, parts, strict=True):
            yield as_array(part, name, case.expected[name].shape)
    except CheckFailed as wrong_form:
        raise Wrong.of(wrong_form.verdict).named(anywhere=True) from None


def climber(answer: Answer, **options: Any) -> Callable[..., None]:
    """`diagnosis.climber`, for Examples."""
    return diagnosis.climber(lambda case: examine(answer, case), **options)


def _resembles(answer: Answer, case: Example) -> bool:
    """Whether its first output is a known mistake's, or else follows the right one and every input."""
    (name, right), *others = case.expected.items()

    def output(*arguments: Any) -> np.ndarray:
        result = run(answer, operator.call, *arguments)
        several = others and isinstance(result, tuple | list) and result
        return as_array(result[0] if several else result, name, right.shape)

    got = output(*case.arguments)
    if known(got, case.mistakes(name)):
        return True
    if not abs(np.vdot(got, right)) >= 0.5 * np.linalg.norm(got) * np.linalg.norm(right) > 0:
        return False
    for i, x in enumerate(case.arguments):
        changed = list(case.arguments)
        if isinstance(x, np.ndarray) and x.any():
            changed[i] = x + x**2
            if np.allclose(output(*changed), got):
                return False
    return True


def spec(exercise: str, difficulties: Iterable[Rung[Example]], *algorithm: Rule) -> Spec[Example]:
    """The spec of a NumPy exercise whose cases are Examples."""
    rungs = list(difficulties)

    def on_crash(crash: Crashed, case: Example, rung: Rung[Example]) -> str:
        advice = diagnosis.shape_advice if rung is rungs[0] else diagnosis.rung_advice
        return advice(crash, case, rung)

    def attempted(answer: Answer) -> bool:
        for rung in () if made.require_algorithm(answer) else rungs:
            with contextlib.suppress(CheckFailed):
                if _resembles(answer, rung.cases[0]):
                    return True
        return False

    made = Spec(
        exercise,
        examine,
        rungs,
        algorithm=algorithm,
        attempted=attempted,
        on_crash=on_crash,
        larger=LARGER,
    )
    return made


def result_on(answer: Answer, when: str, cause: str, case: object, *arguments: Any) -> Any:
    """What the answer returns. A crash is reported as one on that rung."""
    results = []
    climb = diagnosis.climber(
        lambda _: results.append(run(answer, operator.call, *arguments)), lambda *_: cause
    )
    climb(when, cause, case)
    return results[0]


def normal(seed: int, *shapes: tuple[int, ...]) -> list[np.ndarray]:
    rng = np.random.default_rng([seed, *(size for shape in shapes for size in shape)])
    return [rng.standard_normal(shape) for shape in shapes]
