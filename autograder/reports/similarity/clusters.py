"""Join pairs into groups, so that many copies of one answer take one place in the report."""

from collections.abc import Sequence
from typing import NamedTuple

from autograder.reports.similarity.pairs import REFERENCE, Pair


class Cluster(NamedTuple):
    exercise: str
    students: list[str]
    """Each is like at least one of the others, or like the reference."""
    has_reference: bool
    least: float
    most: float


def of(pairs: Sequence[Pair]) -> list[Cluster]:
    """In the order of their closest pairs."""
    groups: dict[tuple[str, str], set[str]] = {}
    for pair in pairs:
        a, b = (groups.setdefault((pair.exercise, who), {who}) for who in (pair.a, pair.b))
        if a is not b:
            small, large = sorted((a, b), key=len)
            large |= small
            groups |= {(pair.exercise, who): large for who in small}
    by_group: dict[int, list[Pair]] = {}
    for pair in pairs:
        by_group.setdefault(id(groups[pair.exercise, pair.a]), []).append(pair)
    clusters = []
    for own in by_group.values():
        members, scores = groups[own[0].exercise, own[0].a], [pair.similarity for pair in own]
        students = sorted(members - {REFERENCE})
        clusters.append(
            Cluster(own[0].exercise, students, REFERENCE in members, min(scores), max(scores))
        )
    return clusters
