"""The one parser of times."""

import pytest

from autograder.formats import times

HOUR = 3600


@pytest.mark.parametrize(
    ("text", "least"),
    [
        ("3 days 1 hour late", 73 * HOUR),
        ("2 Stunden 30 Minuten zu spät", 2.5 * HOUR),
        ("En retard de 1 jour 2 heures", 26 * HOUR),
        ("2 dagen 19 uren te laat", 67 * HOUR),
        ("3 uren 6 minuten te laat", 3.1 * HOUR),
    ],
)
def test_a_length_in_any_language(text, least):
    assert times.length(text)[0] == least


def test_other_numbers_are_no_length():
    assert times.length("3 files 2 comments") is None
