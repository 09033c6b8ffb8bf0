"""A student's feedback page: points, causes and their own code. Test source never reaches it."""

import functools
import html
import keyword
import re
from collections.abc import Sequence

from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import RegexLexer, bygroups, words
from pygments.token import Comment, Keyword, Name, Number, String, Text

from autograder.reports import causes, records
from autograder.reports.html import TEMPLATES
from autograder.reports.marking_view import Block
from autograder.tables import written
from autograder.term.standings import Standing
from flashcourse.running.assignment import without_secrets

# Highlighting is slow on hostile input, and it runs outside the sandbox.
MAX_HIGHLIGHTED_CHARS = 10_000
_FORMATTER = HtmlFormatter(linenos="inline", cssclass="code")


class _Python(RegexLexer):
    """Five colours. Pygments' full lexer is about six times slower on an answer."""

    tokens = {
        "root": [
            (r"#.*", Comment),
            (r"(?s)(\"\"\"|''').*?(\1|\Z)", String),
            (r"""(["'])(\\.|[^\\\n])*?(\1|$)""", String),
            (r"(def|class)( +)(\w+)", bygroups(Keyword, Text, Name.Function)),
            (words(keyword.kwlist, suffix=r"\b"), Keyword),
            (r"\d[\w.]*", Number),
            (r"""\w+|[^\w#"']+|.""", Text),
        ]
    }


@functools.cache
def _code_style() -> Markup:
    return Markup(_FORMATTER.get_style_defs(".code"))


def _code(source: str, has_mistakes: bool = False) -> Markup:
    """Code that lost points gets colours, and the line numbers that its messages refer to."""
    if not has_mistakes or len(source) > MAX_HIGHLIGHTED_CHARS:
        return Markup('<div class="code"><pre>{}</pre></div>').format(source)
    return Markup(highlight(source, _Python(stripnl=False), _FORMATTER))


def page(standing: Standing, name: str, blocks: Sequence[Block]) -> str:
    result, assignment = standing.result, standing.assignment
    failures = causes.by_cause(result.tests)
    exercises = [
        {
            "name": exercise,
            "tests": [test for test in assignment.tests if test.exercise == exercise],
            "failures": (own := [group for group in failures if group[0].exercise == exercise]),
            "code": [_code(p.text, bool(own)) for p in result.code if exercise in p.graded],
        }
        for exercise in (() if standing.problem else assignment.exercises)
    ]
    answers = {block.flags.get("grade_id"): block.text for block in blocks}
    questions = [
        {
            "id": question.id,
            "prompt": without_heading(question.prompt),
            "answer": "" if question.is_task else answers[question.id],
            "verdict": records.verdict(standing, question.id),
        }
        for question in (() if standing.problem else assignment.questions)
    ]
    shown = {*(exercise["name"] for exercise in exercises), *(q["id"] for q in questions)}
    return TEMPLATES.get_template("feedback.html").render(
        standing=standing,
        name=name,
        exercises=exercises,
        questions=questions,
        passed={mark.id: mark.message for mark in result.tests if mark.passed},
        other_code=[(piece.number, _code(piece.text)) for piece in result.code if not piece.graded],
        other_comments=[cell for cell in standing.marked.comments if cell not in shown],
        code_style=_code_style(),
    )


def without_heading(prompt: str) -> str:
    """A question's own words. Its cell may begin with other parts of the lesson."""
    return re.split(r"^#+ Question: .*", without_secrets(prompt), flags=re.MULTILINE)[-1].strip()


def summary(standing: Standing) -> str:
    """The page in a few lines of HTML, for an LMS's comment box. It is ASCII, with no backslash."""
    score = (
        "not graded yet"
        if standing.score is None
        else f"{written(standing.score)} / {standing.max_score:g}"
    )
    lines = [f"{standing.notebook}: {score}", *standing.notes]
    for first, *_ in causes.by_cause(standing.result.tests):
        lines.append(
            f"{causes.headline(first.message).rstrip('.')}. {causes.hint(first.message)}".strip()
        )
    lines += [f"On {cell}: {text}" for cell, text in standing.marked.comments.items()]
    text = html.escape("\n".join(lines), quote=False).replace("\\", "&#92;").replace("\n", "<br>")
    return f"<p>{text.encode('ascii', 'xmlcharrefreplace').decode()}</p>"
