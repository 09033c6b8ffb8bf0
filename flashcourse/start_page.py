"""The start page: a map of the course, with the reader's progress. The extension draws a live one."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from flashcourse.core import files, paths
from flashcourse.core.verdict import SIGNS, State
from flashcourse.frontend import languages
from flashcourse.frontend.panel.progress import UNCHECKED, Progress
from flashcourse.notebook.assignment import released
from flashcourse.notebook.contents import ROUTES

if TYPE_CHECKING:
    from nbformat import NotebookNode

WELCOME = """\
# FlashCourse

Learn FlashAttention by building it. Every exercise can be solved and graded without a GPU. Take the core
first. After it, choose any route, and take that route's notebooks in order.

The points below are those of the visible tests, on the notebooks as you last **saved** them."""
_REFRESH = "from flashcourse import start_page\n\nstart_page.show()"
# The welcome of the first release, whose cell carries no digest.
_FIRST_WELCOME = "4a9eb637c6418d09"


def _link(lesson: dict[str, Any]) -> str:
    return f"[{lesson['title']}]({quote(lesson['file'] or lesson['name'] + '.ipynb')})"


def _row(lesson: dict[str, Any], language: str) -> str:
    _ = languages.gettext(language)
    exercises = lesson["exercises"]
    names = [
        f"{'…' if e['state'] == UNCHECKED else SIGNS[State(e['state'])]}&nbsp;`{e['name']}`"
        for e in exercises
    ]
    earned, points = (f"{sum(e[field] for e in exercises):g}" for field in ("earned", "points"))
    score = _("{earned} of {points}").format(earned=earned, points=points)
    if lesson["problem"] or not lesson["file"]:
        names, score = [], _("cannot be read") if lesson["problem"] else _("not in this folder")
    route = languages.text(lesson["route"], language)
    title = _link(lesson) + (f" ({_('in English')})" if lesson["untranslated"] else "")
    return f"| {title} | {route} | {lesson['time']} | {', '.join(names)} | {score} |"


def course_map(folder: Path, language: str = languages.ENGLISH) -> str:
    return _map(Progress(folder, language))


def _map(known: Progress) -> str:
    state, language = known.json(), known.language
    _ = languages.gettext(language)
    routes = [
        f"- **{languages.text(route, language)}** ({' → '.join(map(str, numbers))}): "
        f"{languages.text(about, language)}."
        for route, (numbers, about) in ROUTES.items()
    ]
    heads = [_("Notebook"), _("Route"), _("Time"), _("Exercises"), _("Points")]
    rows = [f"| {' | '.join(heads)} |", "|:--|:--|:--|:--|:--|"]
    resume = [
        _("**Continue** with `{exercise}`, in {lesson}.").format(
            exercise=state["resume"]["exercise"], lesson=_link(lesson)
        )
        for lesson in state["lessons"]
        if state["resume"] and lesson["name"] == state["resume"]["lesson"]
    ]
    table = "\n".join([*rows, *(_row(lesson, language) for lesson in state["lessons"])])
    key = _(
        "✓ passed, ✗ failed, ○ not started, … not checked yet. Run this cell to bring it up to date."
    )
    return "\n\n".join(["\n".join(routes), table, key, *resume])


def show() -> None:
    from IPython.display import Markdown, display

    known = Progress(Path.cwd(), languages.of_file(Path(paths.START_PAGE)))
    shown = display(Markdown(_map(known)), display_id=True)
    for _ in known.catch_up():
        if shown:
            shown.update(Markdown(_map(known)))


def _as_jupyter_would_save() -> dict[str, Any]:
    """With any other metadata, JupyterLab marks the page unsaved as soon as its kernel starts."""
    from ipykernel.ipkernel import IPythonKernel

    kernel = {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"}
    return {"kernelspec": kernel, "language_info": IPythonKernel.language_info}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _welcome(language: str) -> "NotebookNode":
    from nbformat import v4

    page = v4.new_notebook(cells=[v4.new_markdown_cell(WELCOME)])
    cell = languages.translate(page, language).cells[0]
    done = [
        each.name.partition("_")[0] for each in released() if languages.covers(each.name, language)
    ]
    if done:
        _ = languages.gettext(language)
        extent = _("Translated notebooks: {numbers}. The others are in English.")
        cell.source += "\n\n" + extent.format(numbers=", ".join(n.lstrip("0") for n in done))
    cell.metadata.flashcourse = {"written": _digest(cell.source)}
    return cell


def _is_our_welcome(cell: "NotebookNode") -> bool:
    written = cell.metadata.get("flashcourse", {}).get("written")
    return _digest(cell.source) in (written, _digest(WELCOME), _FIRST_WELCOME)


def write(folder: Path, language: str = languages.ENGLISH) -> None:
    """Make the page, or refresh our part of it and keep whatever the reader has put on it."""
    import nbformat
    from nbformat import v4

    file, welcome = folder / paths.START_PAGE, _welcome(language)
    page = v4.new_notebook(
        cells=[welcome, v4.new_code_cell(_REFRESH)], metadata=_as_jupyter_would_save()
    )
    try:
        if file.exists():
            page = nbformat.read(file, as_version=4)
        page = languages.marked(page, language)
        for cell in filter(_is_our_welcome, page.cells):
            cell.source = welcome.source
            cell.metadata.update(welcome.metadata)
    except (ValueError, TypeError, AttributeError, nbformat.ValidationError):
        return  # damaged, but it may hold the reader's notes
    for cell in (
        cell for cell in page.cells if cell.source == _REFRESH and cell.cell_type == "code"
    ):
        shown = {"text/markdown": course_map(folder, language)}
        cell.outputs = [v4.new_output("display_data", shown)]
    files.write(file, nbformat.writes(page) + "\n")
