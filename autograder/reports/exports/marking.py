"""Write the marking sheets: one for each assistant, with a page and a folder of the work."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from autograder.formats import tables
from autograder.formats.errors import Refused
from autograder.formats.tables import Table, as_text, written
from autograder.formats.words import counted
from autograder.grading import document_text
from autograder.grading.grades import Grade
from autograder.grading.shares import Shares
from autograder.grading.term import Term
from autograder.reports import anonymous, marking_view, sheets
from autograder.reports.feedback import without_heading
from autograder.reports.html import TEMPLATES
from autograder.reports.marking_view import Block

MAX_CELL_CHARS = 30_000  # a spreadsheet's cell holds 32,767


class Written(NamedTuple):
    sheets: dict[Path, bytes]
    beside: dict[Path, bytes]
    """The pages with the work, and the documents that came with it."""
    notes: list[str]


@dataclass(frozen=True)
class _Work:
    grade: Grade
    alias: str
    """Empty unless names are hidden."""
    name: str
    blocks: list[Block]
    hide: Callable[[str], str] = str

    @property
    def student(self) -> str:
        return self.alias or self.grade.student


def sheets_for(term: Term, grades: Sequence[Grade], output: Path) -> Written:
    """A sheet has each written answer, and each mark that is up for review."""
    shares = Shares(term)
    by_marker: dict[str, dict[tuple[str, str], _Work]] = defaultdict(dict)
    for grade in filter(_cells, grades):
        marker, hide_names = shares.of(grade)
        work = _work(term, grade, hide_names)
        # Partners have one alias, so their work is listed once.
        by_marker[marker][work.student, grade.notebook] = work
    if not by_marker:
        raise Refused("There is nothing to mark: no written answer, and no mark up for review.")
    result = Written({}, {}, [])
    for marker, own in sorted(by_marker.items()):
        path = output.with_stem(f"{output.stem}_{marker}") if marker else output
        _add_sheet(result, term, [own[key] for key in sorted(own)], path)
    if any(work.alias for own in by_marker.values() for work in own.values()):
        result.notes.append("Names are hidden, but a scan or a student's own words may show one.")
    return result


def _add_sheet(result: Written, term: Term, works: Sequence[_Work], path: Path) -> None:
    rows = [row for work in works for row in _rows(term, work)]
    header = [name for name in rows[0] if name != "mark_scheme" or any(row[name] for row in rows)]
    cells = [[as_text(row[name]) for name in header] for row in rows]
    result.sheets[path] = tables.to_bytes(Table(header, cells))
    shown = [(f"{f'{w.student} {w.name}'.strip()}, {w.grade.notebook}", w.blocks) for w in works]
    page = TEMPLATES.get_template("marking.html").render(sheet=path.name, submissions=shown)
    result.beside[beside := path.with_name(f"{path.stem}_work.html")] = page.encode()
    result.notes.append(
        f"{path.name} has {counted(len(rows), 'row')}. The work, with its plots, is in {beside}."
    )
    folder = path.with_name(f"{path.stem}_files")
    if files := {folder / name: data for work in works for name, data in _enclosures(term, work)}:
        result.beside.update(files)
        result.notes.append(f"The scans and texts that came with it are in {folder}.")


def _cells(grade: Grade) -> list[str]:
    if grade.problem or grade.excuse:
        return []
    answered = (q.id for q in grade.assignment.questions if grade.automatic[q.id] is None)
    return list(dict.fromkeys([*answered, *grade.review]))


def _work(term: Term, grade: Grade, hide_names: bool) -> _Work:
    if not hide_names:
        return _Work(grade, "", term.people.name(grade.student), marking_view.blocks(term, grade))
    alias, hide = anonymous.alias(grade.attempt.shown.body.id), anonymous.hider(term, grade)
    blocks = [anonymous.hidden_in(b, hide) for b in marking_view.blocks(term, grade, alias)]
    return _Work(grade, alias, "", blocks, hide)


def _rows(term: Term, work: _Work) -> Iterator[dict[str, str]]:
    grade, assignment = work.grade, work.grade.assignment
    prompts = {q.id: q.prompt for q in assignment.questions if grade.automatic[q.id] is None}
    texts = {block.flags.get("grade_id"): block.text for block in work.blocks}
    for cell in _cells(grade):
        (mark, comment), review = sheets.present(grade, cell), sheets.review_of(grade, cell)
        asked = without_heading(prompts.get(cell, ""))
        if review:
            asked += f"\nReview: {anonymous.without_ids(review, grade) if work.alias else review}."
        answer = texts.get(assignment.exercise_of(cell), "")[:MAX_CELL_CHARS]
        if grade.attempt.shown.enclosures and cell in prompts:
            answer += "\n(Files came with it: see the page with the work.)"
        yield {
            "student": work.student,
            "name": work.name,
            "notebook": grade.notebook,
            "cell": cell,
            "question": asked.strip(),
            "mark_scheme": term.policies.scheme(grade.notebook, cell)[:MAX_CELL_CHARS],
            "answer": answer,
            "out_of": written(assignment.points[cell]),
            "mark": "" if review else written(mark),
            # A comment with the name taken out would come back as an edit, so it is left off.
            "comment": comment if work.hide(comment) == comment else "",
            "key": sheets.key_of(grade, cell),
        }


def _enclosures(term: Term, work: _Work) -> Iterator[tuple[str, bytes]]:
    """The documents that came with the work, by their paths in the sheet's folder."""
    for handin in work.grade.attempt.shown.enclosures:
        data = term.record.received.read(handin)
        text = document_text.text_of(handin, data)
        path = marking_view.enclosure_path(work.grade, handin, work.alias)
        yield path, work.hide(text).encode() if text else data
