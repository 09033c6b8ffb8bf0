"""The record in words, for `flashgrade history`."""

from collections.abc import Iterator
from datetime import datetime

from autograder.course.decisions import IN_TIME, LATE
from autograder.formats import times
from autograder.grading.files import in_order
from autograder.grading.term import Term

_UNSAID = {"origin", "through", "read_in", "automatic", "from_gradebook", "dealt"}


def of_course(term: Term) -> Iterator[str]:
    owners = {
        s.handin.id: student for student, own in term.submissions.by_student.items() for s in own
    }
    for download in term.record.received.downloads:
        size = (
            f"{len(download.rows)} participants"
            if download.rows
            else f"{len(download.holds)} senders"
        )
        scope = f", for {', '.join(download.notebooks)}" if download.notebooks else ""
        yield f"{download.id}  {download.received}  {download.source}: {size}{scope}"
    for entry in term.record.decisions.in_force():
        fields = {
            k: v
            for k, v in vars(entry.decision).items()
            if v not in (None, "", ()) and k not in _UNSAID
        }
        for moment in fields.keys() & {"time", "until"}:
            if fields[moment] not in (IN_TIME, LATE):
                fields[moment] = times.shown(
                    datetime.fromisoformat(fields[moment]), term.course.zone
                )
        if owner := owners.get(fields.get("handin", "")):
            fields = {"student": owner} | fields
        words = ", ".join(
            f"{k} {' '.join(v) if isinstance(v, tuple) else v}" for k, v in fields.items()
        )
        yield f"Decision {entry.number}  {entry.made}  {type(entry.decision).__name__}: {words}"


def of_student(term: Term, student: str) -> Iterator[str]:
    for file in in_order(term.submissions.by_student.get(student, [])):
        handin = file.handin
        when = times.shown(file.time, term.course.zone) if file.time else "no time"
        if handin.late:
            when += ", LATE"
        yield (
            f"{handin.id}  {file.notebook or 'no notebook'}  {when}  "
            f"{handin.file}, from {file.download.source}"
        )
        if remark := f"It {file.passed_over}." if file.passed_over else file.problem:
            yield f"    {remark}"
        if handin.digest:
            yield f"    Kept as {term.record.received.path_of(handin.digest)}"
