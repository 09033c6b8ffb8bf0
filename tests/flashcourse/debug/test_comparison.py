"""A student's values beside the expected ones."""

import numpy as np
import pytest

from flashcourse.debug.comparison import side_by_side


def rows(result, **expected):
    return [line.split() for line in side_by_side(result, expected).splitlines()]


def test_each_output_stands_beside_its_expected_value():
    shown = rows((np.array([[1.0, 2.5]]), 3), O=np.array([[1.0, 2.0]]), L=2**40)
    assert ["O[0,", "1]", "2.5", "2", "0.5"] in shown
    assert ["L", "3", str(2**40), "1.1e+12"] in shown


def test_of_a_large_output_the_worst_entries_are_shown():
    got = np.zeros(1000)
    got[[500, 900]] = np.nan, 7
    shown = rows(got, O=np.zeros(1000))
    assert ["O[500]", "nan", "0", "nan"] in shown and ["O[900]", "7", "0", "7"] in shown
    assert len(shown) < 20


@pytest.mark.parametrize("result", [None, "text", np.ones(3), (1, 2, 3), [[1], [1, 2]], 10**30])
@pytest.mark.parametrize("names", ["O", "OL"])
def test_a_result_of_another_shape_is_shown_with_the_expected_values(result, names):
    assert "[0.25 0.75]" in side_by_side(result, dict.fromkeys(names, np.array([0.25, 0.75])))
