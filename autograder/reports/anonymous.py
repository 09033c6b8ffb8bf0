"""Hide whose work it is from a marker."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import permutations

from autograder.formats import storage
from autograder.grading.grades import Grade
from autograder.grading.term import Term
from autograder.reports.marking_view import Block

HIDDEN = "[name]"
# A shorter id, such as s1 or 4096, may as well be a variable or a number in the answer.
SHORTEST_ID = 6


def alias(handin: str) -> str:
    """It follows from a row's key, so a sheet can be checked without knowing the student."""
    return f"work-{storage.digest(handin)[:6]}"


def hider(term: Term, grade: Grade) -> Callable[[str], str]:
    """What takes the full names, ids and emails of the student and their partners out of a text."""
    patterns = set()
    for student in (grade.student, *grade.submission.partners):
        person = term.people.by_id[student]
        patterns |= {re.escape(w) for w in (person.id, *person.aliases) if len(w) >= SHORTEST_ID}
        words = [re.escape(word) for word in person.name.replace(",", " ").split()]
        if len(words) > 1:  # the family name may come first or last
            patterns |= {r"[\s,_]+".join(words[n:] + words[:n]) for n in range(len(words))}
            # People leave out a middle name, or a second family name.
            patterns |= {r"[\s,_]+".join(pair) for pair in permutations(words, 2)}
    if not patterns:
        return str
    longest_first = "|".join(sorted(patterns, key=len, reverse=True))
    pattern = re.compile(rf"(?<![^\W_])(?:{longest_first})(?![^\W_])", re.IGNORECASE)
    return lambda text: pattern.sub(HIDDEN, text)


def without_ids(text: str, grade: Grade) -> str:
    """For the grader's own words, where partners' marks disagree: "1 for s1 in Formgrader"."""
    team = "|".join(map(re.escape, (grade.student, *grade.submission.partners)))
    return re.sub(rf"(?<=for )(?:{team})(?= in )", HIDDEN, text)


def hidden_in(block: Block, hide: Callable[[str], str]) -> Block:
    outputs = [
        shown if shown.kind.startswith("image/") else replace(shown, content=hide(shown.content))
        for shown in block.outputs
    ]
    return replace(block, text=hide(block.text), outputs=outputs)
