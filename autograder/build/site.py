"""`make html`: the whole course as a static site."""

import functools
import sys
from pathlib import Path

from autograder.formats.errors import Refused
from autograder.publish import notebooks
from autograder.publish.bundles import web


def build(out: Path, run_demos: bool = True) -> None:
    sources = {lesson.stem: notebooks.source_notebook(lesson) for lesson in notebooks.lessons()}
    web.write(out, sources, run_demos, functools.partial(print, flush=True))


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit("Usage: python -m autograder.build.site OUT")
    try:
        build(Path(sys.argv[1]))
    except (Refused, OSError) as error:
        sys.exit(str(error))
    print(
        f"Serve it with `python -m http.server -d {sys.argv[1]}`, and open http://localhost:8000/"
    )
