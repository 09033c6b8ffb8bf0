"""What a paper holds. In all its texts, backticks enclose code."""

from dataclasses import dataclass
from enum import StrEnum

from autograder.formats import storage

QUESTIONS = 5


class Kind(StrEnum):
    TRACE = "trace"
    CHANGE = "change"
    BLANK = "blank"
    COST = "cost"


@dataclass(frozen=True)
class Question:
    kind: Kind
    text: str
    key: str
    reason: str
    follow_up: str
    exercise: str = ""
    line: int = 0
    given: tuple[str, ...] = ()
    """Lines of code that are printed under the text: the call, or the changed line."""
    options: tuple[str, ...] = ()
    """The calls to choose from, which are lettered from A."""
    note: str = ""
    """Printed last: what the inputs hold, and what counts as an answer."""


@dataclass(frozen=True)
class Listing:
    exercise: str
    purpose: str
    lines: tuple[tuple[int, str], ...]
    """As they are printed, each with its number."""
    left_out: tuple[str, ...] = ()
    """The functions that it uses, and for which there is no room."""


@dataclass(frozen=True)
class Paper:
    student: str
    name: str
    listings: tuple[Listing, ...]
    questions: tuple[Question, ...]
    handin: str = ""
    passed_over: tuple[str, ...] = ()
    """For the instructor: each working answer that could not be asked about, and why."""

    @property
    def id(self) -> str:
        """Printed on the paper, its key and its row of the sheet. It says nothing of the keys."""
        asked = [(q.text, q.given, q.options) for q in self.questions]
        return "p" + storage.digest((self.student, self.listings, asked))[:7]

    @property
    def is_full(self) -> bool:
        """Whether it has every kind of question."""
        return len(self.questions) == QUESTIONS and {q.kind for q in self.questions} == set(Kind)
