"""What is compared of an answer: its operations, without those of the starter."""

import functools
import re
from collections import Counter
from collections.abc import Iterable

from autograder.reports.similarity.dataflow import Graph, Node
from flashcourse.notebook import syntax

Fingerprint = tuple[str, ...]
"""Each operation with the kinds of its operands, sorted."""

_SOLUTION = re.compile(r"^( *)### BEGIN SOLUTION.*?### END SOLUTION", re.DOTALL | re.MULTILINE)


def _graph(source: str) -> Graph | None:
    tree = syntax.parse(syntax.to_python(source))
    try:
        return Graph(tree) if tree else None
    except RecursionError:
        return None


def _operations(nodes: Iterable[Node]) -> Counter[str]:
    return Counter(
        f"{node.label}({', '.join(operand.label for operand in node.operands)})"
        for node in nodes
        if node.operands
    )


@functools.lru_cache(maxsize=256)
def _given(reference: str) -> Counter[str]:
    starter = _graph(_SOLUTION.sub(r"\1pass", reference))
    return _operations(starter.nodes.values() if starter else ())


@functools.lru_cache(maxsize=4096)
def fingerprint(source: str, reference: str) -> Fingerprint:
    """`reference` is the answer cell of the source notebook, with its solution regions marked."""
    graph = _graph(source)
    own = _operations(graph.used() if graph else ()) - _given(reference)
    return tuple(sorted(own.elements()))
