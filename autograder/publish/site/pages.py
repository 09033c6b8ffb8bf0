"""One lesson in one language: its cells as HTML, its sections, and the data for its script."""

import base64
import json
import re
import struct
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote, unquote

from markupsafe import Markup
from nbformat import NotebookNode

from autograder.publish import notebooks
from autograder.publish.site import markup, questions, searching
from autograder.publish.site.chapters import Chapter
from autograder.publish.site.demos import Outputs
from flashcourse.frontend import languages
from flashcourse.notebook.assignment import DEMO_LINE, GIVEN_PREFIX
from flashcourse.notebook.folds import without_curtain

_HEADING = re.compile(r"<h([1-3])>(.*?)</h\1>", re.DOTALL)
_NOTEBOOK_LINK = re.compile(r'<a href="([^"/:]+)\.ipynb(?:#[^"]*)?">(.*?)</a>', re.DOTALL)
_NO_WORDS = re.compile(r"<[\w.]+ object>$")


@dataclass
class Section:
    id: str
    level: int
    heading: str
    passage: searching.Passage = field(default_factory=searching.Passage)


class LessonPage:
    def __init__(
        self,
        chapter: Chapter,
        language: str,
        outputs: Outputs,
        course: Collection[str],
        keep_image: Callable[[bytes], str],
    ) -> None:
        """`course` names the lessons that have pages. `keep_image` gives an image's address."""
        self.english, self._outputs = chapter, outputs
        translated = languages.translate_lesson(chapter.name, chapter.notebook, language)
        self.chapter = replace(chapter, notebook=translated)
        self._course, self._keep_image = course, keep_image
        self.sections = [Section("", 1, "")]
        self.cells = list(self._cells())

    def _prose(self, source: str) -> str:
        def link(match: re.Match[str]) -> str:
            name, words = unquote(match[1]), match[2]
            return f'<a href="{quote(name)}.html">{words}</a>' if name in self._course else words

        return _NOTEBOOK_LINK.sub(link, markup.prose(source))

    def _cell_prose(self, cell: NotebookNode) -> str:
        source = without_curtain(cell.source)
        for name, forms in cell.get("attachments", {}).items():
            for kind, data in list(forms.items())[:1]:
                for spelling in (name, quote(name)):
                    source = source.replace(f"attachment:{spelling}", f"data:{kind};base64,{data}")
        return self._prose(source)

    def _in_sections(self, page: str, is_veiled: bool) -> Markup:
        """A section's id is its number, which is the same in every language."""
        opening, *rest = _HEADING.split(page)
        self.sections[-1].passage.add(
            searching.without_first_block(opening) if is_veiled else opening
        )
        for level, heading, body in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            name = f"section-{len(self.sections)}"
            self.sections.append(Section(name, int(level), searching.plain(heading)))
            self.sections[-1].passage.add(body)
            opening += f'<h{level} id="{name}">{heading}</h{level}>{body}'
        return Markup(opening)

    def _shown(self, at: int) -> list[dict[str, Any]]:
        shown: list[dict[str, Any]] = []
        for output in self._outputs.get(at, []):
            data = output.get("data", {})
            if "image/png" in data:
                png = base64.b64decode(data["image/png"])
                width, height = (side // 2 for side in struct.unpack(">II", png[16:24]))
                address, alt = self._keep_image(png), " ".join(data["text/plain"].split())
                shown.append({"image": address, "width": width, "height": height, "alt": alt})
            elif "text/markdown" in data:
                shown.append({"prose": Markup(self._prose(data["text/markdown"]))})
            elif "text" in output and shown and "text" in shown[-1]:
                shown[-1]["text"] += output.text
            elif (text := output.get("text") or data.get("text/plain")) and not _NO_WORDS.match(
                text
            ):
                shown.append({"text": text})
        return shown

    def _answer(self, cell: NotebookNode, name: str) -> dict[str, Any]:
        chapter = self.chapter
        if name in chapter.written:
            return {"kind": "written", "name": name, "cell": cell}
        placed = next(each for each in chapter.outline["exercises"] if each["name"] == name)
        return {
            "kind": "exercise",
            "name": name,
            "runs": name in chapter.runnable,
            "code": markup.code(cell.source),
            "tests": markup.code("\n\n".join(test.source for test in chapter.checked[name].tests)),
            "hints": [Markup(self._prose(hint)) for hint in placed["hints"]],
        }

    def _cells(self) -> Iterator[dict[str, Any]]:
        outline = self.chapter.outline
        exercises = [each for each in outline["exercises"] if each["tests"]]
        in_panels = {at for each in exercises for at in each["testCells"] + each["hintCells"]}
        quizzes, pictures = ({e["cell"] for e in outline[kind]} for kind in ("quizzes", "pictures"))
        veiled = {each["prose"] for each in self.english.outline["predictions"]}
        for at, cell in enumerate(self.chapter.notebook.cells):
            flags = cell.metadata.get("nbgrader", {})
            if at in in_panels or cell.cell_type == "raw" or not cell.source.strip():
                continue
            if flags.get("solution"):
                view = self._answer(cell, flags.grade_id)
            elif at in quizzes:
                view = {"kind": "quiz", "html": Markup(self._cell_prose(cell))}
            elif cell.cell_type == "markdown":
                html = self._in_sections(self._cell_prose(cell), at in veiled)
                view = {"kind": "prose", "html": html}
            elif at in pictures:
                view = {"kind": "picture"}
            else:
                source = re.sub(rf"\A({DEMO_LINE}|{GIVEN_PREFIX}).*\n", "", cell.source)
                given = "setup" if at in outline["given"][:1] else "given"
                kind = given if at in outline["given"] else "demo"
                view = {"kind": kind, "code": markup.code(source), "shown": self._shown(at)}
            yield view | {"at": at}

    def content(self) -> dict[str, Any]:
        chapter, outline = self.chapter, self.chapter.outline
        exercises = [
            {key: each[key] for key in ("name", "starter", "tests", "cell")}
            | {"hints": [self._prose(hint) for hint in each["hints"]]}
            | {"example": chapter.checked[each["name"]].example}
            for each in outline["exercises"]
            if each["name"] in chapter.runnable
        ]
        quizzes = [
            quiz
            | {"question": self._prose(quiz["question"])}
            | {"options": [o | {"reason": self._prose(o["reason"])} for o in quiz["options"]]}
            for quiz in outline["quizzes"]
        ]
        asked = {each.key: each for each in questions.early(chapter.name)}
        asked |= {q.key: chapter.questions.get(at, q) for at, q in self.english.questions.items()}
        return {
            "name": chapter.name,
            "notebook": json.loads(notebooks.to_text(chapter.notebook)),
            "exercises": exercises,
            "quizzes": quizzes,
            "predictions": self.english.outline["predictions"],
            "asked": {key: {"text": q.text, "labels": q.labels} for key, q in asked.items()},
            "pictures": outline["pictures"],
        }
