"""Which of many fingerprints are nearly the same."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from rapidfuzz import process
from rapidfuzz.distance import Indel

from autograder.reports.similarity.fingerprints import Fingerprint

REFERENCE = "reference"
MOST_OPERATIONS = 5_000
# So that an answer which goes round a whole class does not make a pair of every two students.
NEAREST = 10


def similarity(a: Fingerprint, b: Fingerprint) -> float:
    """The share of their operations that they have in common. Both are sorted, so order plays no part."""
    return round(Indel.normalized_similarity(a[:MOST_OPERATIONS], b[:MOST_OPERATIONS]), 3)


class Linked:
    """Sets of people, which grow as pairs are added."""

    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        self._sets: dict[str, set[str]] = {}
        for a, b in pairs:
            self.add(a, b)

    def with_(self, person: str) -> set[str]:
        return self._sets.setdefault(person, {person})

    def add(self, a: str, b: str) -> bool:
        """Says whether the two were apart until now."""
        small, large = sorted((self.with_(a), self.with_(b)), key=len)
        if small is large:
            return False
        large |= small
        self._sets |= dict.fromkeys(small, large)
        return True


def close_pairs(
    fingerprints: Mapping[str, Fingerprint], reference: Fingerprint, limit: float
) -> dict[tuple[str, str], float]:
    """Each student with the reference and with their nearest others, from `limit` on.

    A further pair is added wherever it joins two sets of students that would otherwise stay apart.
    """
    letters: dict[str, str] = {}
    holders = defaultdict(list)
    for student, operations in sorted(fingerprints.items()):
        spelt = (
            letters.setdefault(operation, chr(len(letters) % 0xD800))
            for operation in operations[:MOST_OPERATIONS]
        )
        holders["".join(spelt)].append(student)
    found: dict[tuple[str, str], float] = {}
    texts, linked = list(holders), Linked()
    for text, students in holders.items():
        if (score := similarity(fingerprints[students[0]], reference)) >= limit:
            found |= {(student, REFERENCE): score for student in students}
        close = process.extract(
            text, texts, scorer=Indel.normalized_similarity, score_cutoff=limit, limit=None
        )
        others = [(other, round(score, 3)) for its, score, _ in close for other in holders[its]]
        for student in students:
            for rank, (other, score) in enumerate(others):
                if other != student and (linked.add(student, other) or rank < NEAREST):
                    found[min(student, other), max(student, other)] = score
                if rank >= NEAREST and student != students[0]:
                    break  # the first holder of this text has already joined the rest
    return found
