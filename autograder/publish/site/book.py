"""All the files of a site, in every language."""

import itertools
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any
from urllib.parse import quote

from nbformat import NotebookNode

from autograder.formats.templates import templates_of
from autograder.publish import notebooks
from autograder.publish.bundles import students
from autograder.publish.bundles.contents import Files
from autograder.publish.prose import BuildError
from autograder.publish.site import assets, searching
from autograder.publish.site.chapters import Chapter
from autograder.publish.site.demos import Outputs
from autograder.publish.site.links import Links
from autograder.publish.site.pages import LessonPage
from flashcourse.frontend import languages
from flashcourse.frontend.languages import ENGLISH

_TEMPLATES = templates_of("autograder.publish.site")
_TEMPLATES.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}


@dataclass(frozen=True)
class SiteParts:
    chapters: dict[str, Chapter]
    outputs: Mapping[str, Outputs]
    static: str
    python: assets.BrowserPython
    bundle: str
    links: Links


def _folder(language: str) -> str:
    return "" if language == ENGLISH else f"{language}/"


def _passages(page: LessonPage, title: str) -> list[dict[str, Any]]:
    """Of the prose alone: a search should open no hint and no quiz's answer."""
    file = quote(f"{page.chapter.name}.html")
    return [
        {"page": f"{file}#{s.id}", "lesson": title, "heading": s.heading, **asdict(s.passage)}
        for s in page.sections
        if s.heading or s.passage.text
    ]


def _on_installing(shared: Mapping[str, Any]) -> dict[str, Any]:
    _, passage = shared["_"], searching.Passage()
    passage.add(_TEMPLATES.get_template("locally.html").render(shared))
    place = {"lesson": _("Start and progress"), "heading": _("On your own computer")}
    return {"page": "index.html#locally", **place, **asdict(passage)}


def _add_edition(site: Files, book: SiteParts, language: str) -> None:
    root = "./" if language == ENGLISH else "../"

    def keep_image(png: bytes) -> str:
        return root + assets.add(site, "plots/plot.png", png)

    pages, contents = {}, {}
    for name, chapter in book.chapters.items():
        outputs = book.outputs.get(_folder(language) + name) or book.outputs.get(name, {})
        try:
            pages[name] = LessonPage(chapter, language, outputs, book.chapters, keep_image)
            contents[name] = pages[name].content()
        except BuildError as error:
            raise BuildError(f"{_folder(language)}{name}: {error}") from None
    entries = [chapter.entry(language, book.python.checks) for chapter in book.chapters.values()]
    names = {ENGLISH: "English"} | languages.available()
    shared = {
        "_": languages.gettext(language),
        "text": lambda english: languages.text(english, language),
        "language": language,
        "others": [(c, name, root + _folder(c)) for c, name in names.items() if c != language],
        "static": root + book.static,
        "python_licence": root + book.python.licence,
        "entries": entries,
        "links": book.links,
        "bundle": {
            "address": root + book.bundle,
            "name": students.FOLDER,
            "megabytes": math.ceil(len(site[book.bundle]) / 1e6),
        },
    }
    passages = [_on_installing(shared)]
    passages += [p for entry in entries for p in _passages(pages[entry["name"]], entry["title"])]
    index = json.dumps(passages, ensure_ascii=False).encode()
    data = {
        "root": root,
        "labels": languages.labels(language),
        "search": assets.add(site, f"search/{language}.json", index),
        "worker": f"{book.static}/worker.js",
        "python": book.python.downloads,
        "chapters": entries,
    }

    def add(name: str, template: str, **values: Any) -> None:
        page = _TEMPLATES.get_template(template).render(
            shared | values, name=name, data=data | {"content": contents.get(name)}
        )
        site[f"{_folder(language)}{name}.html"] = page.encode()

    add("index", "index.html")
    for before, entry, after in zip([None, *entries], entries, [*entries[1:], None], strict=False):
        name = entry["name"]
        around = {"before": before, "entry": entry, "after": after}
        add(name, "lesson.html", page=pages[name], **around)


def files(
    sources: Mapping[str, NotebookNode], outputs: Mapping[str, Outputs], links: Links
) -> Files:
    """`sources` hold the answers and the hidden tests, which go no further than this."""
    site: Files = {".nojekyll": b""}
    chapters = {n: Chapter.of(n, source) for n, source in sources.items()}
    released = {name: notebooks.to_text(chapter.notebook) for name, chapter in chapters.items()}
    # "Open notebook" compares a file with the lesson in the file's own language.
    for code, (name, chapter) in itertools.product(languages.available(), chapters.items()):
        if chapter.runnable and languages.covers(name, code):
            released[f"{code}/{name}"] = notebooks.to_text(
                languages.translate(chapter.notebook, code)
            )
    bundle = assets.add(site, "download/course.zip", students.as_zip(sources))
    static, python = assets.add_script_and_style(site), assets.add_python(site, released)
    for language in (ENGLISH, *languages.available()):
        _add_edition(site, SiteParts(chapters, outputs, static, python, bundle, links), language)
    return site
