"""Checks of `attention_function`, in notebook 04."""

from typing import Any

import numpy as np

from flashcourse import dense
from flashcourse.checks.blocked.cases import Case, random_case
from flashcourse.core.answer import Answer
from flashcourse.core.calls import run
from flashcourse.core.checking import CheckFailed, Crashed, check
from flashcourse.core.results import as_array, close, kind_of
from flashcourse.probes import autograd

EXERCISE = "attention_function"
_FIXES = {
    "number of gradients": "Return one gradient for each argument of forward: None for `causal`.",
    "invalid gradient": "Return the gradients in the order of forward's arguments.",
    "save_for_backward": "Only tensors can be saved that way. Keep `causal` as an attribute of ctx.",
}


def _observe(answer: Answer, case: Case) -> dict[str, Any]:
    try:
        reading = run(answer, autograd.exercise, [case.Q, case.K, case.V, case.dO], case.causal)
    except Crashed as crash:
        fix = next((fix for sign, fix in _FIXES.items() if sign in crash.text), "")
        raise crash.amend(cause=fix or crash.verdict.cause) from None
    if not reading["is_function"]:
        raise CheckFailed(
            f"it returned {kind_of(reading['returned'])}",
            "Return the subclass of torch.autograd.Function itself, not an instance or its `apply`.",
        )
    if isinstance(reading["output"], tuple):
        raise CheckFailed(
            "apply returns several values", "Return O alone. Save L, but do not return it."
        )
    got = as_array(reading["output"], "the output", case.V.shape)
    if not close(got, dense.attention(case.Q, case.K, case.V, case.causal)[0]):
        raise CheckFailed(
            "the output is wrong",
            f"It was called with causal={case.causal}. Is `causal` passed to forward?",
        )
    return dict(reading)


def _named(case: Case) -> dict[str, np.ndarray]:
    O, L = dense.attention(case.Q, case.K, case.V, case.causal)
    return {"Q": case.Q, "K": case.K, "V": case.V, "O": O, "L": L}


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and close(a, b, 1e-12)


@check(EXERCISE, "it passes gradcheck")
def gradcheck(answer: Answer, T: int, d: int, dv: int, seed: int = 0) -> None:
    for causal in (False, True):
        case = random_case(T, T, T, causal, d, dv, seed)
        reading = _observe(answer, case)
        backward = [call for call in reading["calls"] if call["pass"] == "backward"]
        if not backward:
            raise CheckFailed(
                "the given backward is never called", "Call it to compute the gradients."
            )
        expected = _named(case) | {"dO": case.dO}
        for (name, wanted), got in zip(expected.items(), backward[0]["arguments"], strict=True):
            if not _same(got, wanted):
                raise CheckFailed(
                    f"backward is given the wrong {name}",
                    "Unpack the saved tensors in the order in which they were saved. Keep them on ctx: "
                    "a shared variable is overwritten by the next layer's forward pass.",
                )
        if bool(backward[0]["causal"]) != causal:
            raise CheckFailed(
                f"backward is not told that causal={causal}",
                "Store `causal` on ctx in the forward pass, and pass it to backward.",
            )
        right = dense.gradients(case.Q, case.K, case.V, case.dO, causal)
        for name, got, wanted in zip("QKV", reading["gradients"], right, strict=True):
            if got is None or not close(got, wanted):
                raise CheckFailed(
                    f"the gradient of {name} is wrong",
                    "Return the results of the given backward, in the order of forward's arguments.",
                )
        if not reading["gradcheck"]:
            raise CheckFailed(
                "gradcheck fails, although one backward pass is right",
                "gradcheck runs backward many times. Does your backward change or delete something on ctx?",
            )


@check(EXERCISE, "it saves Q, K, V, O and L, and nothing else")
def saved(answer: Answer, T: int, d: int, dv: int, causal: bool = False, seed: int = 0) -> None:
    case = random_case(T, T, T, causal, d, dv, seed)
    reading = _observe(answer, case)
    if reading["on_context"]:
        names = ", ".join(f"ctx.{name}" for name in reading["on_context"])
        raise CheckFailed(
            f"it keeps tensors as attributes: {names}",
            "Use ctx.save_for_backward, so that autograd can free them and notice if they change.",
        )
    if reading["elsewhere"]:
        raise CheckFailed(
            f"it keeps an extra tensor alive, of shape {reading['elsewhere'][0]} at T={T}",
            "A closure or a global holds memory just as ctx does. Keep only Q, K, V, O and L.",
        )
    missing = _named(case)
    for tensor in reading["saved"]:
        name = next((name for name, array in missing.items() if _same(tensor, array)), None)
        if name is None:
            raise CheckFailed(
                f"it saves an extra tensor, of shape {tensor.shape} at T={T}",
                "Save only Q, K, V, O and L. A T×T tensor uses the memory that recomputation should save.",
            )
        del missing[name]
    if missing:
        raise CheckFailed(
            f"it does not save {', '.join(missing)}",
            "The backward pass needs all five. Save them with ctx.save_for_backward rather than "
            "running the forward pass again.",
        )
