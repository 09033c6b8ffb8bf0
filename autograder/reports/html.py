"""The pages' templates. Everything put into one is escaped."""

import base64
import hashlib
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup

from autograder.formats import prose
from autograder.formats.tables import written
from autograder.formats.templates import templates_of

TEMPLATES = templates_of("autograder.reports")
TEMPLATES.filters["prose"] = prose.to_html
TEMPLATES.filters["points"] = written
TEMPLATES.filters["looked_up"] = lambda keys, values: [values[key] for key in keys]


class InlineScript(NamedTuple):
    source: Markup
    allowed: str
    """What the page's content security policy must list. No other script can then run."""


def script(name: str) -> InlineScript:
    """One of ours, built from web/."""
    source = (Path(__file__).parent / "scripts" / name).read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
    return InlineScript(Markup(source), f"'sha256-{digest}'")
