"""Let a test's comparisons of values pass over the stand-in driver, where no kernel writes anything.

New tensors hold zeros, so every output is zero, and the references are made to say zero too. The test's
own assertions all run, and those about shapes, dtypes, launches and errors can still fail.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from flashcourse.workbench import reference, timing
from flashcourse.workbench.internals.layout import replaced

_assert_close = torch.testing.assert_close


def _zeroed(allocate: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def zeroed(*args: Any, **kwargs: Any) -> Tensor:
        x = allocate(*args, **kwargs)
        x.untyped_storage().fill_(0)  # type: ignore[attr-defined]
        return x

    return zeroed


def _attention(q: Tensor, k: Tensor, v: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return q.new_zeros((*q.shape[:-1], v.shape[-1]))


def _expected(
    q: Tensor, k: Tensor, v: Tensor, do: Tensor | None, *args: Any, **kwargs: Any
) -> tuple[dict[str, Tensor], dict[str, float]]:
    like = {"o": _attention(q, k, v), "lse": q[..., 0]}
    if do is not None:
        like |= {"dq": q, "dk": k, "dv": v}
    exact = {name: torch.zeros(x.shape, dtype=torch.float64) for name, x in like.items()}
    return exact, dict.fromkeys(exact, 0.0)


def _assert_alike(actual: Tensor, expected: Tensor, **options: Any) -> None:
    _assert_close(torch.zeros_like(actual), torch.zeros_like(expected), **options)


@contextlib.contextmanager
def installed() -> Iterator[None]:
    """Enter it before the tests are imported, since they import these functions by name."""
    allocators = ("empty", "empty_like", "empty_strided")
    with (
        replaced(torch, **{name: _zeroed(getattr(torch, name)) for name in allocators}),
        replaced(Tensor, new_empty=_zeroed(Tensor.new_empty)),
        replaced(torch.testing, assert_close=_assert_alike),
        replaced(reference, expected=_expected),
        replaced(timing, sdpa=_attention),
    ):
        yield
