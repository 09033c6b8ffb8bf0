"""The files of one quiz: the papers, the key, the marking sheet and the JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from markupsafe import Markup, escape

from autograder.course.folder import Course
from autograder.formats import storage
from autograder.formats.errors import Refused
from autograder.formats.templates import templates_of
from autograder.formats.words import listed
from autograder.quiz import layout, sheets
from autograder.quiz.changes import LETTERS
from autograder.quiz.paper import Paper

PAPERS, KEY, SHEET, JSON = "papers.html", "key.html", "quiz_marks.csv", "quiz.json"


def _with_code(text: str) -> Markup:
    parts = enumerate(text.split("`"))
    return Markup().join(
        Markup("<code>{}</code>").format(p) if n % 2 else escape(p) for n, p in parts
    )


_TEMPLATES = templates_of("autograder.quiz")
_TEMPLATES.filters["with_code"] = _with_code


def html(name: str, notebook: str, papers: Sequence[Paper]) -> str:
    """`name` is PAPERS or KEY."""
    return _TEMPLATES.get_template(name).render(
        notebook=notebook, papers=papers, letters=LETTERS, on_first_page=layout.on_first_page
    )


def as_json(papers: Sequence[Paper]) -> list[dict[str, object]]:
    return [
        {
            "student": paper.student,
            "questions": [asdict(question) for question in paper.questions],
            "paper": paper.id,
            "handin": paper.handin,
            "code": [asdict(listing) for listing in paper.listings],
            "passed_over": paper.passed_over,
        }
        for paper in papers
    ]


def check_place(course: Course, folder: Path) -> None:
    """The key must not lie where nbgrader, or we, hand files to students."""
    names = [getattr(course.layout, f"{step}_directory") for step in ("release", "feedback")]
    names += [course.layout.submitted_directory, course.layout.autograded_directory]
    if course.owns(folder) or any(folder.resolve().is_relative_to(course.root / n) for n in names):
        raise Refused(f"{folder} is among the course's own files. Choose another folder.")
    if folder.exists() and not folder.is_dir():
        raise Refused(f"{folder} is a file. -o takes a folder.")


def _earlier(folder: Path) -> dict[str, str]:
    """By paper, the students of the quiz that the folder holds."""
    present = [name for name in (PAPERS, KEY, SHEET, JSON) if (folder / name).exists()]
    try:
        rows = json.loads((folder / JSON).read_bytes()) if present else []
        return {str(row["paper"]): str(row["student"]) for row in rows}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise Refused(
            f"{folder} has a {present[0]}, and no {JSON} of ours. Choose another folder."
        ) from None


def write(folder: Path, notebook: str, papers: Sequence[Paper]) -> None:
    """Never over the key of a paper that may have been printed, or over a sheet with marks."""
    earlier, now = _earlier(folder), {paper.id for paper in papers}
    if changed := [student for paper, student in earlier.items() if paper not in now]:
        raise Refused(
            f"{folder} holds other papers for {listed(changed)}, and nothing was written. If they "
            "are printed, keep that folder: its key and its sheet still hold. For today's papers, "
            "choose another folder, or delete that one."
        )
    is_marked = (folder / SHEET).exists() and not sheets.is_untouched(folder / SHEET)
    if is_marked and now != earlier.keys():
        raise Refused(
            f"{folder / SHEET} holds marks, and there are new students. Choose another folder."
        )
    contents: dict[str, str | bytes] = {
        JSON: json.dumps(as_json(papers), indent=1),
        **{name: html(name, notebook, papers) for name in (KEY, PAPERS)},
    }
    if not is_marked:
        contents[SHEET] = sheets.blank(notebook, papers)
    for name, content in contents.items():
        storage.write(folder / name, content)
