"""Add translations to what the panel is told. A verdict's own fields stay in English."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from flashcourse.core import paths, speech
from flashcourse.core.speech import Say
from flashcourse.core.verdict import Verdict
from flashcourse.frontend import languages
from flashcourse.frontend.languages import entries
from flashcourse.frontend.languages.messages import Translator
from flashcourse.notebook import comments
from flashcourse.notebook.assignment import released

SNAPSHOT = "messages.json"
"""Among the site's data. Its Python has no Babel, with which to read the catalogues."""


def _words(drawable: dict[str, Any], say: Say) -> dict[str, Any]:
    verdict = Verdict.from_json({k: v for k, v in drawable.items() if k != "details"})
    words = {"rule": say(verdict.rule), "evidence": say(verdict.evidence)}
    return words | {"details": verdict.details_in(say)}


def _translated(told: Any, sayers: Mapping[str, Say], language: str) -> Any:
    """Notes and starters are put in `language`. A verdict gets all: the site stores it for every page."""
    if isinstance(told, list):
        return [_translated(each, sayers, language) for each in told]
    if not isinstance(told, dict) or not sayers:
        return told
    result = {key: _translated(value, sayers, language) for key, value in told.items()}
    if verdict := told.get("verdict"):
        translations = {code: _words(verdict, say) for code, say in sayers.items()}
        result["verdict"] = verdict | {"translations": translations}
    if "notes" in told:
        result["notes"] = list(map(sayers.get(language, str), told["notes"]))
    if "starter" in told:
        result["starter"] = comments.rewrite(told["starter"], sayers.get(language, str))
    return result


def _lesson_of(request: Mapping[str, Any]) -> str:
    homes = (each for each in released() if str(request.get("exercise")) in each.exercises)
    return next((each.name for each in homes), "")


def for_lesson(stem: str, language: str) -> Callable[[Any], Any]:
    covered = languages.covers(stem, language)
    sayers = {language: languages.for_messages(stem, language)} if covered else {}
    return lambda told: _translated(told, sayers, language)


def for_request(request: Mapping[str, Any]) -> Callable[[Any], Any]:
    return for_lesson(_lesson_of(request), str(request.get("language", "")))


def snapshot() -> bytes:
    known = {code: entries.usable(code) for code in entries.files()}
    return json.dumps({code: [sorted(k.lessons), k.messages] for code, k in known.items()}).encode()


@functools.cache
def _from_the_snapshot(stem: str) -> dict[str, Say]:
    file = paths.DATA / SNAPSHOT
    known = json.loads(file.read_bytes()) if file.exists() else {}
    return {code: Translator(said) for code, (lessons, said) in known.items() if stem in lessons}


@contextlib.contextmanager
def on_the_site(request: Mapping[str, Any]) -> Iterator[Callable[[Any], Any]]:
    """The reader's lines run in this process, so `flashcourse.debug` speaks their language too."""
    sayers, language = _from_the_snapshot(_lesson_of(request)), str(request.get("language", ""))
    speech.use(sayers.get(language, str), str)
    try:
        yield lambda told: _translated(told, sayers, language)
    finally:
        speech.use(str, str)
