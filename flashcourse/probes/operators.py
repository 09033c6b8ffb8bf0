"""Call, differentiate and compile the `torch.library` operator that an answer makes."""

import functools
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from flashcourse import dense

_numbers = itertools.count()


def _each_head(function: Callable[..., Any], causal: bool, *tensors: Tensor) -> list[Tensor]:
    """Apply `function` to each head in NumPy, which is as opaque to torch as a kernel is."""
    arrays = [x.detach().double().numpy() for x in tensors]
    heads = [function(*(x[i] for x in arrays), causal) for i in np.ndindex(tensors[0].shape[:2])]
    stacked = (torch.from_numpy(np.stack(each)) for each in zip(*heads, strict=True))
    return [x.unflatten(0, tensors[0].shape[:2]) for x in stacked]


def forward(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> tuple[Tensor, Tensor]:
    o, lse = _each_head(dense.attention, causal, q, k, v)
    return o.to(q.dtype), lse.float()


def backward(
    q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, do: Tensor, causal: bool = False
) -> tuple[Tensor, ...]:
    """The gradients. As with a real kernel, they are wrong if `o` or `lse` is wrong."""
    gradients = _each_head(dense.gradients, causal, q, k, v, do)
    given = zip((o, lse), forward(q, k, v, causal), strict=True)
    is_sound = all(x.shape == y.shape and torch.allclose(x, y.to(x.dtype)) for x, y in given)
    return tuple((x * is_sound).to(q.dtype) for x in gradients)


class _Dispatched(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operators: list[Any] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.operators.append(op)
        return op(*args, **kwargs or {})


def _made(answer: Callable[..., Any]) -> tuple[str, Any]:
    name = f"flashcourse_check::attention_{next(_numbers)}"
    return name, answer(name, forward, backward)


def registered(answer: Callable[..., Any], q: Tensor) -> bool:
    """Whether a call goes through an operator of the name that was asked for."""
    name, operator = _made(answer)
    with _Dispatched() as seen:
        operator(q, q, q, False)
    return any(op.name() == name for op in seen.operators)


def _run(function: Callable[..., Any], q: Any, k: Any, v: Any, do: Any, causal: bool) -> list[Any]:
    inputs = [x.detach().requires_grad_(do is not None) for x in (q, k, v)]
    o, lse = function(*inputs, causal)
    gradients = () if do is None else torch.autograd.grad((o * do).sum(), inputs, allow_unused=True)
    return [o.detach(), lse.detach(), *gradients]


def results(answer: Callable[..., Any], *arguments: Any) -> list[Any]:
    """Given q, k, v, do and causal, return o and lse, and the gradients unless `do` is None."""
    return _run(_made(answer)[1], *arguments)


def _first_lines(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return " ".join(lines[:3])[:400]


def traced(answer: Callable[..., Any], *arguments: Any) -> tuple[str, str]:
    """The first of opcheck's tests, or "compile", that fails, and torch's message. Both are empty if none."""
    name, operator = _made(answer)
    overload = functools.reduce(getattr, [*name.split("::"), "default"], torch.ops)
    *tensors, do, causal = arguments
    inputs = (*(x.detach().requires_grad_(do is not None) for x in tensors), causal)
    with warnings.catch_warnings(action="ignore"):
        for test in ("test_schema", "test_autograd_registration", "test_faketensor"):
            found = torch.library.opcheck(overload, inputs, test_utils=test, raise_exception=False)  # type: ignore[arg-type]
            if isinstance(error := found[test], Exception):
                return test, _first_lines(error)
        torch.compiler.reset()
        try:
            whole = torch.compile(
                lambda *args: operator(*args), fullgraph=True, dynamic=True, backend="aot_eager"
            )
            torch.testing.assert_close(_run(whole, *arguments), _run(operator, *arguments))
        except Exception as error:  # torch's tracers share no base class
            return "compile", _first_lines(error)
    return "", ""
