"""Read the inputs that an answer returns, and refuse those that break a contract."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from flashcourse.core.checking import CheckFailed
from flashcourse.core.results import kind_of
from flashcourse.probes.inputs import MOST_STORED

FLOATS = (torch.float16, torch.bfloat16, torch.float32)
LARGEST_ENTRY = 100


def require(holds: object, evidence: str) -> None:
    if not holds:
        advice = "A wrong result is a bug only on an input that the contract allows."
        raise CheckFailed("the input breaks the contract", evidence, advice)


def require_small(holds: object, evidence: str) -> None:
    if not holds:
        raise CheckFailed("the input is too large", evidence, "Shrink it, and run the check again.")


def is_tensor(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"shape", "strides", "memory"}


def in_words(value: Any) -> str:
    return "one tensor" if is_tensor(value) else kind_of(value)


def items(result: Any, names: Sequence[str], whole: str = "what it returns") -> list[Any]:
    """One value for each name. A single value may come with or without a tuple around it."""
    values = result if isinstance(result, list) else [result]
    if result is None or len(values) != len(names):
        raise CheckFailed(f"{whole} should be `{', '.join(names)}`, but is {in_words(result)}")
    return values


def tensor(
    value: Any,
    name: str,
    shape: Sequence[int | str],
    dtypes: Sequence[torch.dtype],
    most_elements: int,
    any_strides: bool = False,
) -> Tensor:
    """The tensor that `probes.inputs.made` described. An axis given by name may have any size."""
    if not is_tensor(value):
        raise CheckFailed(f"{name} should be a tensor, but is {kind_of(value)}")
    sizes = tuple(value["shape"])
    fits = len(sizes) == len(shape) and all(
        isinstance(wanted, str) or size == wanted
        for size, wanted in zip(sizes, shape, strict=False)
    )
    require(fits, f"{name} has shape {sizes}, but should have ({', '.join(map(str, shape))}).")
    count = math.prod(sizes)
    require(count, f"{name} is empty.")
    require_small(
        count <= most_elements, f"{name} has {count:,} elements. The limit is {most_elements:,}."
    )
    require_small(
        value["memory"] is not None, f"{name} spans more than {MOST_STORED:,} elements of memory."
    )
    x = value["memory"].as_strided(sizes, value["strides"])
    require(
        x.dtype in dtypes, f"{name} is {x.dtype}, but should be {' or '.join(map(str, dtypes))}."
    )
    require(any_strides or x.is_contiguous(), f"{name} is not contiguous.")
    return x


def integer(value: Any, name: str) -> int:
    if type(value) is not int:
        raise CheckFailed(f"{name} should be an int, but is {in_words(value)}")
    return value


def require_between(x: Tensor, name: str, low: float, high: float) -> None:
    """NaN lies between no two numbers."""
    wide = x.double()
    for outside in wide[~((wide >= low) & (wide <= high))][:1].tolist():
        require(False, f"There is {outside:g} in {name}, where {low:,} to {high:,} is allowed.")


def require_ordinary(x: Tensor, name: str) -> None:
    require_between(x, name, -LARGEST_ENTRY, LARGEST_ENTRY)
