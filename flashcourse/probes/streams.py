"""Feed an answer streams that can be read only once."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from flashcourse.measure import peak_bytes
from flashcourse.probes import memory


def once(answer: Callable[..., Any], *columns: Sequence[Any]) -> Any:
    return answer(*((item for item in column) for column in columns))


def _rising(length: int) -> Iterator[float]:
    return (i / length + math.sin(i) for i in range(length))


def peaks(answer: Callable[..., Any], n_streams: int, lengths: Sequence[int]) -> list[int]:
    """Peak bytes on generated streams of each length, after a call to warm up."""
    memory.require_tracking()
    answer(*(_rising(2) for _ in range(n_streams)))
    return [peak_bytes(answer, *(_rising(n) for _ in range(n_streams))) for n in lengths]


def is_online(answer: Callable[..., Any], n_streams: int) -> bool:
    """Whether, given lists, it subtracts from the first score before it compares the last."""
    events: list[tuple[str, float]] = []

    def watched(kind: str, name: str) -> Callable[..., Any]:
        def method(self: float, other: Any) -> Any:
            events.extend((kind, float(x)) for x in (self, other) if isinstance(x, score))
            return getattr(float, name)(self, other)

        return method

    methods = {f"__{op}__": watched("compare", f"__{op}__") for op in ("lt", "le", "gt", "ge")}
    methods |= {name: watched("subtract", name) for name in ("__sub__", "__rsub__")}
    score: Any = type("score", (float,), methods)
    answer([score(x) for x in (1, 2, 3)], *[[1.0, 1.0, 1.0]] * (n_streams - 1))
    before_last = itertools.takewhile(lambda event: event[1] != 3, events)
    return any(kind == "subtract" for kind, _ in before_last) and any(x == 3 for _, x in events)
