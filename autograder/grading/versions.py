"""A digest of the installed grader, by which its caches of findings and pages know that they are old."""

import functools
from pathlib import Path

from flashcourse.core import digests


@functools.cache
def of_grader() -> str:
    package = Path(__file__).parents[1]
    files = [*package.rglob("*.py"), *package.glob("reports/templates/*")]
    return digests.of_checks() + digests.of_files(files)
