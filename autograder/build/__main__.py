"""`python -m autograder.build`: write notebooks/ and the glossary page from their sources."""

import sys

from autograder.publish import notebooks
from autograder.publish.prose import BuildError
from flashcourse.core import paths
from flashcourse.frontend import glossary
from flashcourse.frontend.languages import entries


def main() -> None:
    for lesson in notebooks.lessons():
        student = notebooks.student_notebook(notebooks.source_notebook(lesson))
        target = paths.NOTEBOOKS / f"{lesson.stem}.ipynb"
        target.write_text(notebooks.to_text(student), encoding="utf-8")
    page = paths.NOTEBOOKS.parent / "docs" / "glossary.md"
    page.write_text(glossary.page(entries.usable("ru").paragraphs), encoding="utf-8")


if __name__ == "__main__":
    try:
        main()
    except BuildError as error:
        sys.exit(str(error))
