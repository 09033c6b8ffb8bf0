"""An instructor who knows what happened answers the grader's questions, with the commands it offers."""

import re
import shlex
from collections.abc import Iterator

from benchmarks.oracle import notebooks
from benchmarks.oracle.desk import Desk
from benchmarks.oracle.world import Student, Upload, Week

_FILE = re.compile(r"^ +([0-9a-f]{6,})  (.+?), from (download\d+\.zip)", re.MULTILINE)


def offered(output: str) -> Iterator[list[str]]:
    """Each command in it, as its verb and what follows the course."""
    for line in (line.strip() for line in output.splitlines()):
        if line.startswith("flashgrade "):
            _, verb, _, *rest = shlex.split(line)
            yield [verb, *rest]


def answer_for(desk: Desk, week: Week, student: Student) -> None:
    """Run the first command that `explain` offers and that says something true."""
    account = desk.run("explain", student.id)
    uploads = {
        handin: desk.downloads[source].uploads[file]
        for handin, file, source in _FILE.findall(account)
    }
    for command in offered(account):
        if true := _filled_in(command, desk, week, student, uploads):
            desk.run(*true)
            return


def say_who_is_who(desk: Desk) -> None:
    senders = {str(student.number): student for student in desk.term.students}
    for command in offered(desk.run("grade")):
        if command[0] == "assign" and command[2] == "STUDENT" and command[1] in senders:
            desk.run("assign", command[1], senders[command[1]].id)


def _filled_in(
    command: list[str], desk: Desk, week: Week, student: Student, uploads: dict[str, Upload]
) -> list[str] | None:
    counting = desk.term.counting(week, student)
    match command:
        case ["handed-in", handin, "WHEN"] if handin in uploads:
            # With slip days, the question may be about an earlier week's work.
            own = next(other for other in desk.term.weeks if uploads[handin] in other.uploads)
            return ["handed-in", handin, desk.when(own, uploads[handin].after_due)]
        case ["count", handin] if counting and uploads.get(handin) is counting:
            return command
        case ["ignore", handin] if handin in uploads and not uploads[handin].is_meant:
            return command
        case ["fix", handin, _] if handin in uploads:
            ((name, content),) = notebooks.files_of(uploads[handin].work, desk.course).items()
            (desk.folder / name).write_bytes(content)
            return ["fix", handin, str(desk.folder / name)]
        case ["mark", who, cell, "POINTS", *rest] if counting:
            scores = week.cell_scores(uploads.get(rest[-1], counting))
            return ["mark", who, cell, str(scores[cell]), *rest]
        case ["due", _, "-n", week.notebook]:
            return ["due", desk.when(week), "-n", week.notebook]
        case ["answer", _, desk.term.zone.key | "day-first" | week.notebook]:
            return command
    return None
