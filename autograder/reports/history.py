"""The record in words, for `flashgrade history`."""

from collections.abc import Iterator
from datetime import datetime

from autograder import times
from autograder.term.opening import Term
from autograder.term.sendings import in_order


def of_course(term: Term) -> Iterator[str]:
    owners = {s.handin.id: student for student, own in term.sorted.by_student.items() for s in own}
    for delivery in term.record.received.deliveries:
        size = (
            f"{len(delivery.rows)} participants"
            if delivery.rows
            else f"{len(delivery.holds)} senders"
        )
        scope = f", for {', '.join(delivery.notebooks)}" if delivery.notebooks else ""
        yield f"{delivery.id}  {delivery.received}  {delivery.source}: {size}{scope}"
    for entry in term.record.decisions.in_force():
        fields = {
            k: v for k, v in vars(entry.decision).items() if v not in (None, "") and k != "origin"
        }
        for moment in fields.keys() & {"time", "until"}:
            fields[moment] = times.shown(datetime.fromisoformat(fields[moment]), term.course.zone)
        if owner := owners.get(fields.get("handin", "")):
            fields = {"student": owner} | fields
        words = ", ".join(
            f"{k} {' '.join(v) if isinstance(v, tuple) else v}" for k, v in fields.items()
        )
        yield f"Decision {entry.number}  {entry.made}  {type(entry.decision).__name__}: {words}"


def of_student(term: Term, student: str) -> Iterator[str]:
    for sending in in_order(term.sorted.by_student.get(student, [])):
        handin = sending.handin
        when = times.shown(sending.time, term.course.zone) if sending.time else "no time"
        yield (
            f"{handin.id}  {sending.notebook or 'no notebook'}  {when}{', LATE' * handin.late}  "
            f"{handin.file}, from {sending.delivery.source}"
        )
        if remark := f"It {sending.passed_over}." if sending.passed_over else sending.problem:
            yield f"    {remark}"
        if handin.digest:
            yield f"    Kept as {term.record.received.path_of(handin.digest)}"
