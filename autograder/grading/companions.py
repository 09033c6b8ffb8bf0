"""Give each notebook the modules and data that came with it, where its code uses them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from autograder.formats import storage
from autograder.grading.files import SubmittedFile
from autograder.lms import systems
from flashcourse.notebook import companions


def attach(files: Sequence[SubmittedFile]) -> None:
    """`files` are one student's, in order of arrival. Other companions make another attempt."""
    others = [file for file in files if file.handin.digest and not file.finding.may_be_work]
    for file in (file for file in files if others and file.finding.mentions):
        fixes = [fix for fix in files if fix.handin is file.body and fix is not file]
        beside = {
            _path_from(notebook, other): other.handin
            for notebook in (file, *fixes)
            for other in others
            if other.batch == notebook.batch
        }
        file.companions = {
            path: beside[path] for path in companions.used(file.finding.mentions, beside)
        }
        if digests := [(path, handin.digest) for path, handin in file.companions.items()]:
            file.finding = replace(
                file.finding,
                attempt=storage.digest((file.finding.attempt, digests))[:12],
                run=storage.digest((file.finding.run, digests)),
            )


def _path_from(notebook: SubmittedFile, other: SubmittedFile) -> str:
    """A file that lay outside the notebook's folder is put beside it."""
    own, its = (PurePosixPath(systems.of(f.handin).own_path(f.handin)) for f in (notebook, other))
    return str(its.relative_to(own.parent)) if its.is_relative_to(own.parent) else its.name
