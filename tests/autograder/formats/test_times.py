"""The one parser of times."""

from datetime import UTC, datetime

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


@pytest.mark.parametrize(
    ("text", "due", "meant"),
    [
        ("Nov 4 at 1:15am", "2026-11-03", "2026-11-04 01:15"),
        ("Jan 2 at 3pm EST", "2026-12-30", "2027-01-02 20:00"),
        ("Dec 31", "2027-01-05", "2026-12-31 23:59:59"),
        ("Feb 29 at 9am", "2028-02-20", "2028-02-29 09:00"),
        ("Nov 4, 2025 at 1:15am", "2026-11-03", "2025-11-04 01:15"),
    ],
)
def test_a_missing_year_is_that_of_the_due_date(text, due, meant):
    completed = times.with_year(text, [datetime.fromisoformat(due)])
    assert times.parse(completed, UTC) == datetime.fromisoformat(meant)


@pytest.mark.parametrize(
    ("text", "dates"),
    [
        ("Nov 4 at 1:15am", []),
        ("Nov 4 at 1:15am", ["2026-05-01"]),
        ("Nov 4 at 1:15am", ["2025-11-03", "2026-11-03"]),
        ("11/4 1:15", ["2026-11-03"]),
    ],
)
def test_a_year_that_is_not_evident_is_asked_for(text, dates):
    with pytest.raises(ValueError, match="does not say which year"):
        times.parse(times.with_year(text, map(datetime.fromisoformat, dates)), UTC)
