"""Fill in an LMS's gradebook file or any CSV with ids in it, or make such a file from nothing."""

from autograder.formats.errors import Refused
from autograder.formats.tables import Table, plain
from autograder.lms import systems
from autograder.lms.system import Addressee, System
from autograder.reports.exports import rows, worksheets
from autograder.reports.exports.filling import Filled, named_column, write_column
from autograder.reports.exports.scores import Scores


def fill(scores: Scores, table: Table, system: System, title: str | None) -> Filled:
    """A notebook with no column gets one, where an upload can add it."""
    system, notes = systems.of_gradebook(table, system), []
    by_heading = _columns(table, scores, system, title)
    for name in [n for n in scores.wanted if not any(n in own for own in by_heading.values())]:
        if added := system.with_column(table, name):
            table, place = added
            by_heading = {c + (c >= place): own for c, own in by_heading.items()} | {place: [name]}
            if system is not systems.PLAIN:
                notes.append(
                    f"{table.header[place]!r} is a new column. In {system.title}, make it worth "
                    f"{scores.points[name]:g} points."
                )
        else:
            notes.append(f"No column was found for {name}.")
    if not by_heading:
        titles = ", ".join(repr(table.header[i]) for i in system.grade_columns(table)) or "none"
        raise Refused(
            f"No column is named after {', '.join(scores.wanted)}. Choose one with --column, "
            f"and its notebooks with --notebook. The assignments in the template are: {titles}."
        )
    owners = rows.owners(table, scores, notes.append)
    filled = Filled(system.for_upload(table), system, owners, rows.labels(table), notes)
    for column, notebooks in by_heading.items():
        write_column(filled, scores, column, notebooks)
    return filled


def _columns(
    table: Table, scores: Scores, system: System, title: str | None
) -> dict[int, list[str]]:
    """Which notebooks go in which column. One that nobody has handed in still counts in a sum."""
    if title is not None:
        return {named_column(table, title): scores.wanted}
    free = system.grade_columns(table)
    columns: dict[int, list[str]] = {}
    for name in scores.points:
        words = plain(name.partition("_")[2] or name)
        matches = [i for i in free if words in plain(systems.title_of(table.header[i]))]
        matches = [i for i in matches if plain(name) in plain(table.header[i])] or matches
        if len(matches) == 1:
            columns.setdefault(matches[0], []).append(name)
        elif matches and name in scores.wanted:
            titles = " or ".join(repr(table.header[i]) for i in matches)
            raise Refused(f"{name} could go in {titles}. Choose with --column and -n.")
    if system is not systems.PLAIN and not columns and len(free) == len(scores.wanted) == 1:
        return {free[0]: scores.wanted}
    return {column: own for column, own in columns.items() if set(own) & set(scores.wanted)}


def from_nothing(scores: Scores, system: System) -> Filled:
    uploads = {learner.id: learner.uploads(scores.wanted) for learner in scores.learners}
    senders = {
        student: frozenset(handin.sender for handin in own if systems.of(handin) is system)
        for student, own in uploads.items()
    }
    ids_are_its_own = all(own <= {student} for student, own in senders.items())
    new = system.new_gradebook(
        [Addressee(s.id, s.name, senders[s.id], ids_are_its_own) for s in scores.learners],
        {name: scores.points[name] for name in scores.wanted},
    )
    learners = {learner.id: learner for learner in scores.learners}
    owners = [learners.get(student or "") for student in new.students]
    labels = (
        worksheets.labels(system.participants(new.table))
        if system.has_worksheets
        else rows.labels(new.table)
    )
    filled = Filled(new.table, system, owners, labels)
    for column, notebooks in new.columns.items():
        write_column(filled, scores, column, notebooks)
        if (place := system.feedback_column(new.table)) is not None:
            worksheets.write_feedback(filled, place, notebooks)
    filled.notes += filter(None, [new.note])
    return filled
