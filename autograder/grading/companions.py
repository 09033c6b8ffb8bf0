"""Give each notebook the modules and data that stand beside it, where its code uses them."""

from collections.abc import Sequence
from dataclasses import replace

from autograder.formats import storage
from autograder.grading.files import SubmittedFile
from flashcourse.notebook import companions


def attach(files: Sequence[SubmittedFile]) -> None:
    """Other companions make another attempt."""
    for file in (file for file in files if file.extras and file.finding.mentions):
        beside = {extra.path: extra.handin for extra in file.extras}
        file.companions = {
            path: beside[path] for path in companions.used(file.finding.mentions, beside)
        }
        if digests := [(path, handin.digest) for path, handin in file.companions.items()]:
            file.finding = replace(
                file.finding,
                attempt=storage.digest((file.finding.attempt, digests))[:12],
                run=storage.digest((file.finding.run, digests)),
            )
