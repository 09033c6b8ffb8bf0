"""Checks of `hadamard_rotation` and `fp8_scores`, in notebook 11."""

from collections.abc import Iterable

import numpy as np

from flashcourse import dense
from flashcourse.checks.blocked.wrong_scores import wrong_scales
from flashcourse.core.answer import Answer
from flashcourse.core.calls import call
from flashcourse.core.checking import check
from flashcourse.core.results import as_array, close
from flashcourse.judging import arrays, diagnosis
from flashcourse.judging.arrays import LARGER, Example, normal
from flashcourse.judging.diagnosis import Mistakes, Wrong, known

Array = np.ndarray


def _rotation(answer: Answer, signs: Array) -> Array:
    d = len(signs)
    R = as_array(call(answer, signs), "R", (d, d))
    gram = R @ R.T
    if not close(gram, np.eye(d), 1e-9):
        raise Wrong(
            "R is not a rotation: R @ R.T should be the identity",
            f"Its rows have norm {gram[0, 0] ** 0.5:.3g}, not 1. Divide by √d exactly once."
            if close(gram, gram[0, 0] * np.eye(d), 1e-9)
            else "Its rows are not orthogonal. Each doubling must negate one of the four copies.",
        )
    if not close(np.abs(R), d**-0.5, 1e-9):
        raise Wrong("R does not spread an entry evenly", "Every entry of R must be ±1/√d.")
    return R


def _wrong_signs(plain: Array, signs: Array) -> Mistakes:
    yield plain, "`signs` is ignored."
    columns = "The signs multiply the columns of R, which changes only the signs of x @ R."
    yield plain * signs, f"{columns} To act on x first, they must multiply the rows."


@check("hadamard_rotation", "R is a rotation that spreads every entry evenly")
def rotation(answer: Answer, head_dims: Iterable[int], seed: int = 0) -> None:
    def examine(case: Example) -> None:
        (signs,) = case.arguments
        signs[0], signs[-1] = 1, -1
        plain, R = _rotation(answer, np.abs(signs)), _rotation(answer, signs)
        if not close(R, signs[:, None] * plain, 1e-9):
            cause = known(R, _wrong_signs(plain, signs))
            raise Wrong("the signs are not applied to R's rows", cause)

    cases = (Example(f"d={d}", (np.sign(normal(seed, (d,))[0]),)) for d in (2, 4, 1, *head_dims))
    doubling = "Start from the 1×1 matrix, and double it until it is d×d."
    climb = diagnosis.climber(examine, on_crash=lambda *_: doubling)
    climb("", "Row i of R must change sign with signs[i], and nothing else may change.", *cases)


def _planted(rng: np.random.Generator, T: int, d: int, block: int) -> tuple[Array, Array]:
    """A matrix, and what FP8 with block scales makes of it. It is built backwards from the result.

    Entries are FP8 numbers moved by under half a step, each block holds the largest FP8 number
    once, and the block is then stretched by a factor that is no power of two.
    """
    units = rng.choice([-1, 1], (T, d)) * 2.0 ** rng.integers(-2, 5, (T, d))
    rounded = units * rng.integers(9, 15, (T, d))
    near = rounded + units * rng.uniform(-0.4, 0.4, (T, d))
    starts = np.arange(0, T, block)
    peaks = np.minimum(starts + rng.integers(block, size=len(starts)), T - 1)
    columns = rng.integers(d, size=len(starts))
    near[peaks, columns] = rounded[peaks, columns] = 448 * (-1.0) ** np.arange(1, len(starts) + 1)
    stretch = rng.uniform(0.001, 0.005, T)[np.arange(T) // block, None]
    return near * stretch, rounded * stretch


def _example(size: tuple[int, ...], rotated: bool, seed: int, silent: int = 0) -> Example:
    """The first `silent` keys are zero."""
    rows, T, d, block = size
    rng = np.random.default_rng([seed, *size])
    (Q, Q8), (K, K8) = _planted(rng, rows, d, block), _planted(rng, T, d, block)
    K[:silent] = K8[:silent] = 0
    R = np.linalg.qr(rng.standard_normal((d, d)))[0] if rotated else np.eye(d)
    S = dense.scores(Q8, K8)

    def mistakes(name: str) -> Mistakes:
        for factor, cause in wrong_scales(d):
            yield S * factor, cause
        yield dense.scores(Q, K), "These scores are exact: nothing was rounded to FP8."
        yield dense.scores(Q8, K), "Only Q is rounded. A tensor core needs both in FP8."
        yield dense.scores(Q, K8), "Only K is rounded. A tensor core needs both in FP8."

    case = f"Tq={rows}, T={T}, d={d}, block={block}"
    return Example(case, (Q @ R.T, K @ R.T, R, block), {"S": S}, mistakes)


@check("fp8_scores", "Q and K are rotated, scaled per block and rounded to FP8")
def scores(answer: Answer, sizes: Iterable[tuple[int, int, int, int]], seed: int = 0) -> None:
    """Each size is (queries, keys, d, block)."""
    climb = arrays.climber(answer)
    cause = (
        "Scale so that the largest magnitude becomes 448, round with to_fp8, then undo the scale."
    )
    climb("even with one block and R the identity", cause, _example((3, 4, 5, 4), False, seed))
    cause = "Each block of rows needs its own scale."
    climb("with several blocks", cause, _example((6, 6, 5, 2), False, seed))
    cause = "The shorter last block needs its own scale too."
    climb("with a shorter last block", cause, _example((5, 7, 5, 3), False, seed))
    cause = "Multiply both Q and K by R, on the right, before any scale is chosen."
    climb("when R is not the identity", cause, _example((5, 7, 5, 3), True, seed))
    climb(LARGER.when, LARGER.cause, *(_example(size, True, seed) for size in sizes))
    cause = (
        "A block of zeros gets a scale of 0, and 0/0 is NaN. Give it any positive scale instead."
    )
    climb("when a block is all zeros", cause, _example((4, 6, 5, 2), True, seed, silent=2))
