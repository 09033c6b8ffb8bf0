"""Checks of `attention_operator`, in notebook 13."""

from collections.abc import Iterator
from typing import Any

import torch

from flashcourse.checks.attention_kernels.cases import Batch, Shape
from flashcourse.core import calls
from flashcourse.core.answer import Answer
from flashcourse.core.checking import CheckFailed, Crashed, check
from flashcourse.judging import fairness, kernel_rules
from flashcourse.judging.diagnosis import Wrong, climber
from flashcourse.probes import operators
from flashcourse.workbench import reference
from flashcourse.workbench.layouts import laid_out

EXERCISE = "attention_operator"

_FAKE = (
    "Each operator needs a fake implementation, which returns new tensors with the real outputs' "
    "shapes, dtypes and strides. lse is float32 whatever the dtype of q is, and no output has "
    "the strides of q."
)
_OWN_OPERATOR = (
    "torch.compile traces the gradient too, with fake tensors. So the backward kernels need an "
    "operator of their own, with a fake implementation that returns three tensors of q's shape "
    "and dtype."
)


def _require_registered(answer: Answer) -> None:
    if not calls.run(answer, operators.registered, torch.zeros(1, 1, 2, 16)):
        cause = (
            "Register an operator with torch.library under the given name, and return the operator."
        )
        raise fairness.Skipped("a call does not go through an operator of that name", "", cause)


def _wrong_results(case: Batch) -> Iterator[tuple[dict[str, Any], str]]:
    q, k, v, do = case.values()
    right = reference.plain(q, k, v, do, case.causal)
    yield reference.plain(q, k, v, do, not case.causal), "`causal` does not reach the kernels."
    for other in ("dq", "dk", "dv"):
        yield (
            dict.fromkeys(right, right[other]),
            f"The value returned in its place is {other}. Return the gradients in the order of "
            "the inputs.",
        )
    cause = (
        "The backward pass must get the same o, lse and causal as the forward pass, and one of "
        "them differs."
    )
    yield {name: 0 * x for name, x in right.items() if name[0] == "d"}, cause


def _require_results(answer: Answer, shape: Shape, *names: str) -> None:
    def examine(case: Batch) -> None:
        q, k, v, do = case.values()
        exact, allowed = reference.expected(q, k, v, do, case.causal)
        got = calls.run(
            answer, operators.results, q, k, v, do if "dq" in names else None, case.causal
        )
        for name, value in zip(exact, got, strict=False):
            if name not in names:
                continue
            dtype = torch.float32 if name == "lse" else q.dtype
            value = kernel_rules.as_tensor(value, name, exact[name].shape, dtype)
            if not (value - exact[name]).abs().max() <= allowed[name]:
                alike = (
                    cause
                    for wrong, cause in _wrong_results(case)
                    if name in wrong and (value - wrong[name]).abs().max() <= allowed[name]
                )
                raise Wrong(f"{name} is wrong", next(alike, ""))

    fairness.require_algorithm(answer, _require_registered)
    climb = climber(examine, first_crash=_crash_advice)
    climb(
        "",
        "Pass every argument to the given function, in order, and return its result.",
        Batch.of(shape),
    )
    climb(
        "with causal=True",
        "Pass `causal` to the given function.",
        Batch.of(shape, torch.float16, causal=True),
    )


def _crash_advice(crash: Crashed, *_: object) -> str:
    if "no autograd formula" in crash.text:
        return "Give the operator its gradient, with `register_autograd`."
    if "incorrect number of gradients" in crash.text or "same structure" in crash.text:
        return "Return one gradient for each input: None for `causal`."
    return ""


@check(EXERCISE, "the operator returns the kernel's o and lse")
def values(answer: Answer, shape: Shape) -> None:
    _require_results(answer, shape, "o", "lse")


@check(EXERCISE, "autograd gives the right gradients")
def gradients(answer: Answer, shape: Shape) -> None:
    _require_results(answer, shape, "dq", "dk", "dv")


def _require_traced(answer: Answer, case: Batch, backward: bool) -> None:
    fairness.require_algorithm(answer, _require_registered)
    q, k, v, do = laid_out(case.layout, *case.values())
    arguments = q, k, v, do if backward else None, case.causal
    calls.run(answer, operators.results, *arguments)  # a crash is shown at the student's line
    stage, words = calls.run(answer, operators.traced, *arguments)
    if stage:
        rule = (
            "torch.compile cannot trace through it"
            if stage == "compile"
            else f"opcheck's {stage} fails"
        )
        cause = _OWN_OPERATOR if backward and stage == "compile" else _FAKE
        if stage == "test_schema":
            cause = (
                "The operator must change no input and return new tensors. Declare that with "
                "`mutates_args=()`."
            )
        raise CheckFailed(rule, f"torch says: {words}", cause, case=str(case))


@check(EXERCISE, "it passes opcheck, and compiles with no graph break")
def compiles(answer: Answer, shape: Shape) -> None:
    _require_traced(answer, Batch.of(shape, torch.float16, layout=3), backward=False)


@check(EXERCISE, "its backward pass also passes opcheck, and compiles with no graph break")
def gradient_compiles(answer: Answer, shape: Shape) -> None:
    _require_traced(answer, Batch.of(shape), backward=True)
