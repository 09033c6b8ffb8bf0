"""Show a student's values beside the expected ones."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np

from flashcourse.core.speech import say

MAX_ENTRIES = 12


def _numbers(value: Any) -> np.ndarray | None:
    """None if the value is not a number, an array or a tensor."""
    try:
        if hasattr(value, "detach"):
            value = value.detach().cpu().double().numpy()
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        return None
    return array if array.dtype.kind in "biuf" else None


def brief(value: Any) -> str:
    """An array's type and shape, with its values if they are few."""
    if not getattr(value, "ndim", 0):
        text = " ".join((str if isinstance(value, np.generic) else repr)(value).split())
        return text if len(text) < 70 else f"{text[:68]}…"
    kind, array = say(f"{value.dtype} of shape {tuple(value.shape)}"), _numbers(value)
    if array is None or not 0 < array.size <= MAX_ENTRIES:
        return kind
    return f"{kind}\n{textwrap.indent(np.array2string(array, precision=4), '      ')}"


def _table(name: str, got: np.ndarray, expected: np.ndarray) -> str:
    """Every entry, or else those that are furthest from right."""
    with np.errstate(all="ignore"):
        error = np.where(got == expected, 0, np.abs(got.astype(float) - expected))
    worst = np.argsort(-np.nan_to_num(error, nan=np.inf), axis=None, kind="stable")[:MAX_ENTRIES]
    rows = [("", say("yours"), say("expected"), say("difference"))]
    for position in sorted(worst):
        at = np.unravel_index(position, got.shape)
        label = f"{name}[{', '.join(map(str, at))}]" if at else name
        rows.append((label, _number(got[at]), _number(expected[at]), f"{error[at]:.3g}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["   ".join(map(str.rjust, row, widths)) for row in rows]
    if got.size > MAX_ENTRIES:
        lines.append(
            say(f"These are the {MAX_ENTRIES} largest differences among {got.size} entries.")
        )
    return "\n".join(lines)


def _number(value: Any) -> str:
    return f"{value:.8g}" if isinstance(value, np.floating) else str(value)


def _one_output(name: str, got: Any, expected: Any) -> str:
    ours, theirs = _numbers(expected), _numbers(got)
    if ours is not None and theirs is not None and ours.shape == theirs.shape and ours.size:
        return _table(name, theirs, ours)
    text, wanted = brief(got), brief(expected)
    return "\n  ".join([name, say(f"yours:    {text}"), say(f"expected: {wanted}")])


def _yours(result: Any) -> str:
    text = brief(result)
    return say(f"Yours: {text}")


def side_by_side(result: Any, expected: Mapping[str, Any]) -> str:
    """`expected` has the outputs by name, in the order in which they are returned."""
    if not expected:
        return f"{_yours(result)}\n{say('This check has no expected values to show.')}"
    parts = [result]
    if isinstance(result, tuple | list) and len(expected) > 1:
        parts = list(result)
    elif isinstance(result, tuple) and np.ndim(next(iter(expected.values()))):
        parts = list(result[:1])  # the check is of the first output alone
    if len(parts) != len(expected):
        wanted = (say(f"Expected {name}: {brief(value)}") for name, value in expected.items())
        return "\n".join([_yours(result), *wanted])
    return "\n\n".join(map(_one_output, expected, parts, expected.values()))
