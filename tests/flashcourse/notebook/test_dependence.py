"""Which cells an answer uses."""

from flashcourse.notebook import dependence
from flashcourse.notebook.picking import Piece, Work

SCALE, TWICE, OTHER = "SCALE = 2", "def twice(x):\n    return SCALE * x", "x = other = 1"
ANSWER = "def f(x):\n    return twice(x) if x else f(1)  # not other"


def test_names_are_followed_through_helpers_but_not_comments_or_arguments():
    assert dependence.used_by([ANSWER], [SCALE, OTHER, TWICE]) == [2, 0]


def test_an_answers_code_is_the_same_in_any_order_and_without_its_drafts():
    pieces = [Piece(n, text) for n, text in enumerate([SCALE, OTHER, TWICE, "def f(x): pass"], 1)]
    pieces.append(Piece(5, ANSWER, graded=("f",)))
    for order in (pieces, pieces[::-1]):
        assert dependence.code_of("f", Work(tuple(order))) == [ANSWER, TWICE, SCALE]
