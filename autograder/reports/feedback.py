"""A student's feedback page: points, causes and their own code. Nothing hidden reaches it."""

import functools
import html
import re
from collections.abc import Sequence
from dataclasses import replace

from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers.python import PythonLexer

from autograder.formats.tables import written
from autograder.grading.absences import Absence
from autograder.grading.grades import Grade
from autograder.grading.quizzes import Quiz
from autograder.grading.term import Term
from autograder.reports import causes, notes, records
from autograder.reports.html import TEMPLATES
from autograder.reports.marking_view import Block
from flashcourse.frontend import languages
from flashcourse.frontend.languages import ENGLISH
from flashcourse.notebook.assignment import without_secrets

# Highlighting is slow on hostile input, and it runs outside the sandbox.
MAX_HIGHLIGHTED_CHARS = 10_000
_FORMATTER = HtmlFormatter(linenos="inline", cssclass="code")


@functools.cache
def _code_style() -> Markup:
    return Markup(_FORMATTER.get_style_defs(".code"))


def _code(source: str, has_mistakes: bool = False) -> Markup:
    """Code that lost points gets colours, and the line numbers that its messages refer to."""
    if not has_mistakes or len(source) > MAX_HIGHLIGHTED_CHARS:
        return Markup('<div class="code"><pre>{}</pre></div>').format(source)
    return Markup(highlight(source, PythonLexer(stripnl=False), _FORMATTER))


def language_of(term: Term, grade: Grade) -> str:
    if grade.attempt.problem:
        return ENGLISH
    return languages.of_bytes(term.record.received.read(grade.attempt.shown.body))


def page(grade: Grade, name: str, blocks: Sequence[Block], language: str = ENGLISH) -> str:
    """`language` is that of the notebook that was handed in."""
    reader = f"{name} ({grade.student})" if name else grade.student
    return _page(grade, reader, notes.for_student(grade), blocks, language)


def page_for_group(grade: Grade, blocks: Sequence[Block], language: str) -> str:
    """What the work earned, with nothing that belongs to one member."""
    shared = replace(grade, penalty=0, adjustments=(), excuse=None, quiz=Quiz())
    readers = ", ".join(sorted((grade.student, *grade.submission.partners)))
    return _page(shared, readers, notes.for_group(shared), blocks, language)


def _page(
    grade: Grade, reader: str, remarks: Sequence[str], blocks: Sequence[Block], language: str
) -> str:
    language = language if languages.covers(grade.notebook, language) else ENGLISH
    say = languages.for_messages(grade.notebook, language)
    result, assignment = grade.result, grade.assignment
    failures = causes.for_student(result.tests)
    exercises = [
        {
            "name": title,
            "tests": exercise.tests,
            "failures": (own := [(v, tests) for v, tests in failures if v.exercise == title]),
            "code": [_code(p.text, bool(own)) for p in result.code if title in p.graded],
        }
        for title, exercise in ({} if grade.problem else assignment.exercises).items()
    ]
    answers = {block.flags.get("grade_id"): block for block in blocks}
    questions = [
        {
            "id": question.id,
            "prompt": languages.prose(without_heading(question.prompt), language),
            "answer": None if question.is_task else answers[question.id],
            "verdict": say(records.verdict(grade, question.id)),
        }
        for question in (() if grade.problem else assignment.questions)
    ]
    shown = {*(exercise["name"] for exercise in exercises), *(q["id"] for q in questions)}
    return TEMPLATES.get_template("feedback.html").render(
        grade=grade,
        reader=reader,
        language=language,
        _=languages.gettext(language),
        say=say,
        notes=list(map(say, remarks)),
        exercises=exercises,
        questions=questions,
        verdicts={mark.id: mark.public for mark in result.tests},
        other_code=[(piece.number, _code(piece.text)) for piece in result.code if not piece.graded],
        other_comments=[cell for cell in grade.marked.comments if cell not in shown],
        code_style=_code_style(),
    )


def without_heading(prompt: str) -> str:
    """A question's own words. Its cell may begin with other parts of the lesson."""
    return re.split(r"^#+ Question: .*", without_secrets(prompt), flags=re.MULTILINE)[-1].strip()


def summary(grade: Grade) -> str:
    """The page in a few lines of HTML, for an LMS's comment box."""
    score = (
        "not graded yet" if grade.score is None else f"{written(grade.score)} / {grade.max_score:g}"
    )
    lines = [f"{grade.notebook}: {'excused' if grade.excuse else score}", *notes.for_student(grade)]
    for verdict, _ in causes.for_student(grade.result.tests):
        lines.append(f"{verdict.headline.rstrip('.')}. {verdict.cause}".strip())
    lines += [f"On {cell}: {text}" for cell, text in grade.marked.comments.items()]
    return _for_a_comment_box(lines)


def summary_of_absence(absence: Absence) -> str:
    score = "excused" if absence.excuse else f"{written(absence.score)} / {absence.max_score:g}"
    return _for_a_comment_box([f"{absence.notebook}: {score}", *notes.of_absence(absence)])


def _for_a_comment_box(lines: Sequence[str]) -> str:
    """ASCII, with no backslash."""
    text = html.escape("\n".join(lines), quote=False).replace("\\", "&#92;").replace("\n", "<br>")
    return f"<p>{text.encode('ascii', 'xmlcharrefreplace').decode()}</p>"
