"""How many slip days a student has left for a notebook, under one reading of the record.

The earlier notebooks are read under the same reading. So a doubt about one of them holds a later
score if, and only if, it could change that score.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from autograder.course.listed import Key
from autograder.grading.attempts import Attempt, Attempts
from autograder.grading.readings import Doubt, Reading
from autograder.grading.term import Term

MayCount = Callable[[Attempts, int], Sequence[Attempt]]
"""Those that may yet count, with so many slip days to spend. The likeliest is first.

It gives none where work that no download holds may count.
"""


def left_for(key: Key, term: Term, reading: Reading, may_count: MayCount) -> int:
    student, notebook = key
    left, contradicted = term.policies.slip_days(notebook), reading.contradicted
    for earlier in term.policies.spending_before(notebook) if left else ():
        if not left or (student, earlier) in term.policies.excuses:
            continue
        known = set(reading.met)
        left -= _spent((student, earlier), left, term, reading, may_count)
        for name in reading.met.keys() - known:
            doubt, options = reading.met[name]
            if doubt.own_commands:
                text = f"The slip days that are left depend on {earlier}. {doubt.text}"
                reading.met[name] = replace(doubt, text=text), options
    # Only readings in which this work is late come here, so the others would win by default.
    reading.contradicted = contradicted
    return left


def _spent(key: Key, left: int, term: Term, reading: Reading, may_count: MayCount) -> int:
    submission = term.submissions.by_key.get(key)
    attempts = term.selector.attempts(submission, reading) if submission else None

    def days(attempt: Attempt) -> int:
        return min(left, term.policies.days_late(key[1], attempt.seconds_late))

    options = [0]
    if attempts and (any(map(days, attempts.contenders)) or attempts.submission.newer):
        candidates = may_count(attempts, left)
        options = [*map(days, candidates)] or [*range(left + 1)]
        if any(attempt.problem for attempt in candidates):  # it may be ignored, and not mended
            options += [0, *map(days, attempts.all)]
    if key in term.holding:
        options += range(left + 1)
    text = f"The slip days that are left depend on {key[1]}, which is not settled. Settle it first."
    doubt = Doubt(f"slip days {key[1]}", text, (("explain", key[0], "-n", key[1]),))
    return reading.choose(doubt, list(dict.fromkeys(options)))
