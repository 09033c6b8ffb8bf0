"""Whose row is whose, in a gradebook file or a class list."""

from collections import Counter, defaultdict

from autograder.course import roster
from autograder.formats import tables
from autograder.formats.errors import Refused
from autograder.formats.tables import Table
from autograder.formats.words import Say, counted
from autograder.lms import columns, rosters, systems
from autograder.lms.system import System
from autograder.reports.exports.scores import Learner, Scores


def _systems(learner: Learner) -> set[System]:
    return {systems.of(f.handin) for g in learner.grades.values() for f in g.submission.files}


def _goes_by_name(learner: Learner) -> bool:
    return any(not system.exports_its_ids for system in _systems(learner))


def labels(table: Table) -> list[str]:
    """For each row, a name that the next download of this file gives it too."""
    ids = rosters.id_columns(table)
    return [next(filter(None, (roster.key(row[i]) for i in ids)), "") for row in table.rows]


def owners(table: Table, scores: Scores, say: Say) -> list[Learner | None]:
    """Match on the file's id columns, the surest first. Another spelling will do if it is nobody else's."""
    exact: dict[str, dict[str, Learner]] = defaultdict(dict)
    loose: dict[str, dict[str, Learner]] = defaultdict(dict)
    for learner in scores.learners:
        for handle in learner.handles:
            exact[handle][learner.id] = loose[roster.key(handle)][learner.id] = learner
    found: list[Learner | None] = [None] * len(table.rows)
    ids, names = rosters.id_columns(table), columns.of_names(table)
    surest = {system.sender_column for s in scores.learners for system in _systems(s)} - {""}
    for column in sorted(ids, key=lambda column: tables.plain(table.header[column]) not in surest):
        placed = {owner.id for owner in found if owner}
        words = [row[column].strip().lstrip("#") for row in table.rows]
        spellings, repeats = Counter(map(roster.key, set(words))), Counter(words)
        for i, word in enumerate(words):
            alike = loose[roster.key(word)]
            fitting = exact[word] or (alike if spellings[roster.key(word)] == 1 else {})
            fitting = {word: fitting[word]} if word in fitting else fitting
            if found[i] is not None or not fitting.keys() - placed:
                continue
            if len(fitting) > 1 or (repeats[word] > 1 and len(alike) > 1):
                raise Refused(
                    f"The template's id {word} could be {' or '.join(sorted(alike))}. If a "
                    "spreadsheet has changed the ids, download the template again."
                )
            (learner,) = fitting.values()
            name = " ".join(table.rows[i][c] for c in names)
            if roster.names_agree(learner.name, name) or not _goes_by_name(learner):
                found[i] = learner
    _match_by_name(table, scores, found, say)
    return found


def _match_by_name(table: Table, scores: Scores, found: list[Learner | None], say: Say) -> None:
    """Where the id in a download is in none of its LMS's exports, an unshared name must do."""
    places, placed = columns.of_names(table), {owner.id for owner in found if owner}
    names = [roster.name_key(" ".join(row[c] for c in places)) for row in table.rows]
    in_rows, in_class = Counter(names), Counter(roster.name_key(s.name) for s in scores.learners)
    waiting = {
        roster.name_key(s.name): s
        for s in scores.learners
        if s.id not in placed and _goes_by_name(s)
    }
    matched = [
        i
        for i, name in enumerate(names)
        if name and found[i] is None and name in waiting and in_rows[name] == in_class[name] == 1
    ]
    for i in matched:
        found[i] = waiting[names[i]]
    if matched:
        say(f"{counted(len(matched), 'student')} matched by a name that nobody shares.")
