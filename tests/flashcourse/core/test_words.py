"""A count and its noun agree."""

import pytest

from flashcourse.core.words import counted


@pytest.mark.parametrize(("count", "words"), [(0, "0 tiles"), (1, "1 tile"), (2048, "2,048 tiles")])
def test_only_one_is_singular(count, words):
    assert counted(count, "tile") == words
