"""Which of a student's other files, such as scans, texts and modules, stand beside each notebook.

A file stays with the later attempts, until a newer one has its name. A follow-up, which is a
hand-in with no notebook, makes a new attempt of the notebook before it, at the follow-up's time.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from autograder.course.folder import Course
from autograder.course.received import Kind
from autograder.formats import storage
from autograder.grading import order
from autograder.grading.clock import Clock
from autograder.grading.files import DRAFT, OVERWRITTEN, USED_BEFORE, Extra, SubmittedFile
from autograder.grading.findings import Finding
from autograder.grading.questions import Command
from autograder.grading.readings import Reading
from autograder.lms import systems
from flashcourse.notebook import companions

Files = Sequence[SubmittedFile]
ADDED = "was added to a notebook"


def asked(file: SubmittedFile, problem: str) -> str:
    if not file.may_join:
        return problem
    return f"{problem} If it is a written answer, name its notebook, and the marker will see it."


def commands(file: SubmittedFile) -> tuple[Command, ...]:
    """That give this follow-up to the marker."""
    return tuple(("answer", _question(file), notebook) for notebook in file.may_join)


def _question(file: SubmittedFile) -> str:
    """The same in each download, although an LMS may rewrite the page around what was typed."""
    about = (file.handin.file, file.finding.document or file.handin.digest)
    return f"attach-{storage.digest(about)[:12]}"


class Gatherer:
    def __init__(
        self,
        course: Course,
        findings: Mapping[str, Finding],
        clock: Clock,
        answers: Mapping[str, str],
    ) -> None:
        self._course, self._findings, self._clock, self._answers = course, findings, clock, answers

    def gather(self, files: list[SubmittedFile]) -> None:
        """`files` are one student's, sifted. A follow-up among them becomes the attempt that it makes."""
        others = [
            file
            for file in files
            if file.handin.digest and not self._findings[file.handin.id].may_be_work
            if file.passed_over != OVERWRITTEN
        ]
        if not others:
            return
        work = [file for file in files if file.notebook and file.finding.may_be_work]
        by_notebook = _by_notebook(work)
        alone, together = _without_a_notebook(others, by_notebook), _by_hand_in(others)
        fixes = self._fixes([g for g in alone if g[0].download.kind is Kind.FIXES], by_notebook)
        follow_ups = [group for group in alone if group[0].download.kind is not Kind.FIXES]
        made: dict[SubmittedFile, list[SubmittedFile]] = defaultdict(list)
        for notebook, own in by_notebook.items():
            for file in own:
                file.extras = self._came_with(_original(file, own), together, work)
            for carrier, attempt in self._carry(notebook, own, follow_ups, fixes[notebook]):
                made[carrier] += [attempt] if attempt else []
        for carrier in made:
            carrier.passed_over = ADDED
        files[:] = [new for file in files for new in made.get(file) or [file]]

    def _came_with(
        self, file: SubmittedFile, others: Mapping[str, Files], work: Files
    ) -> list[Extra]:
        """With the notebook, or with its fix."""
        fixes = [f for f in work if file.is_fixed and f.handin.id == file.body.id]
        extras = []
        for notebook in (file, *(fix for fix in fixes if not fix.out_of_scope)):
            for other in others.get(_hand_in(notebook), ()):
                if _was_collected_apart(other, notebook):
                    continue
                extra = self._extra(other, notebook)
                if extra.document and other is not file and _is_for_another(other, notebook, work):
                    extra = extra._replace(document="")
                is_first = other.batch == file.batch and other.download is file.download
                extras.append(extra._replace(is_original=is_first))
        return extras

    def _extra(self, other: SubmittedFile, notebook: SubmittedFile) -> Extra:
        """A file that lay outside the notebook's folder is put beside it."""
        own, its = (
            PurePosixPath(systems.of(h).own_path(h)) for h in (notebook.handin, other.handin)
        )
        path = str(its.relative_to(own.parent)) if its.is_relative_to(own.parent) else its.name
        return Extra(other.handin, path, self._findings[other.handin.id].document)

    def _is_answer(self, extras: Sequence[Extra], notebook: str) -> bool:
        """Whether they may hold a written answer."""
        has_questions = bool(self._course.assignments[notebook].questions)
        return has_questions and any(extra.document for extra in extras)

    def _fixes(
        self, groups: Sequence[Files], by_notebook: Mapping[str, Files]
    ) -> dict[str, list[SubmittedFile]]:
        """By notebook. The instructor put them there, so they change no attempt's time."""
        found: dict[str, list[SubmittedFile]] = defaultdict(list)
        for file in (file for group in groups for file in group):
            if file.first_seen < file.download.number:  # a fixes folder is passed week by week
                file.passed_over = USED_BEFORE
                continue
            fitting = {
                name: own
                for name, own in by_notebook.items()
                if file.notebook in (None, name) and name in (file.download.notebooks or [name])
                if not all(other.passed_over for other in own)
            }
            earlier = {name: own for name, own in fitting.items() if own[0].arrival < file.arrival}
            using, marked = [], []
            for name, own in (earlier or fitting).items():
                extras = [self._extra(file, own[-1])]
                if any(_is_used(extras, other) for other in own):
                    using.append(name)
                elif self._is_answer(extras, name):
                    marked.append(name)
            if (answer := self._answers.get(_question(file))) in marked:
                marked = [answer]
            if len(marked) > 1:
                file.passed_over, file.may_join = "", tuple(marked)
                continue
            for name in (*using, *marked):
                file.passed_over = ADDED
                found[name].append(file)
        return found

    def _carry(
        self, notebook: str, own: Files, follow_ups: Sequence[Files], fixes: Files
    ) -> list[tuple[SubmittedFile, SubmittedFile | None]]:
        """Returns the follow-ups that joined this notebook, each with the attempt that it made."""
        groups = {}
        for group in follow_ups:
            if fitting := [file for file in group if file.notebook in (None, notebook)]:
                groups[min(fitting, key=lambda file: bool(file.passed_over))] = fitting
        steps = [*own, *groups]
        batches = {file: f"{file.batch} {file.handin.time}" for file in steps}
        steps = order.under(Reading(self._answers), steps, batches, self._clock)
        readable = [f for f in steps if f not in groups and not (f.passed_over or f.problem)]
        joined: list[tuple[SubmittedFile, SubmittedFile | None]] = []
        sent: list[Extra] = []
        last = None
        for file in steps:
            if file not in groups:
                file.extras = _updated(sent, file.extras)
                sent = sent if file.passed_over else file.extras
                last = file if file in readable else last
            elif readable:
                base = last or readable[0]
                new = [self._extra(other, base) for other in groups[file]]
                is_final = last is readable[-1]
                known = [*sent, *(self._extra(fix, base) for fix in fixes)]
                if self._joins(file, new, known, base, is_final):
                    sent = _updated(sent, new, keeps_documents=True)
                    joined.append((file, last and _attempt(file, last, sent)))
        for file in (*own, *(attempt for _, attempt in joined if attempt)):
            for fix in fixes:
                mended = [self._extra(fix, file.follows or file)]
                if file.arrival < fix.arrival:
                    file.extras = _updated(file.extras, mended)
                elif all(extra.path != mended[0].path for extra in file.extras):
                    file.extras = [*mended, *file.extras]
        return joined

    def _joins(
        self,
        file: SubmittedFile,
        new: Sequence[Extra],
        sent: Sequence[Extra],
        base: SubmittedFile,
        is_final: bool,
    ) -> bool:
        """A last PDF or link may as well stand for a newer notebook, so the instructor is asked."""
        notebook = base.notebook or ""
        is_expected = notebook in file.expected or notebook == file.notebook
        if _is_used(new, base, sent) and (is_expected or not file.expected):
            return True
        if not self._is_answer(new, notebook):
            return False
        if answer := self._answers.get(_question(file)):
            return answer == notebook
        is_known = {e.document for e in new} <= {e.document for e in sent}
        if is_known or (is_expected and (file.passed_over or not is_final)):
            return True
        file.may_join += (notebook,)
        return False


def _by_notebook(work: Files) -> dict[str, list[SubmittedFile]]:
    """Without spare starters, such as those beside started work: no scan makes an attempt of those."""
    started = {f.notebook for f in work if not (f.finding.untouched or f.passed_over)}
    found = defaultdict(list)
    for file in work:
        if not (file.finding.untouched and (file.out_of_scope or file.notebook in started)):
            found[file.notebook or ""].append(file)
    return found


def _original(file: SubmittedFile, own: Files) -> SubmittedFile:
    """A file from before the record came with whatever its download holds, once that is passed again."""
    if file.download.kind is not Kind.RECOVERED:
        return file
    twins = (
        other
        for other in own
        if other.download.kind is not Kind.RECOVERED
        if (other.handin.file, other.finding.attempt) == (file.handin.file, file.finding.attempt)
    )
    return next(twins, file)


def _without_a_notebook(others: Files, by_notebook: Mapping[str, Files]) -> list[Files]:
    """Those that came with no attempt, by hand-in."""
    attempts = _by_hand_in([f for own in by_notebook.values() for f in own if not f.out_of_scope])
    groups = defaultdict(list)
    for file in (file for file in others if not (file.out_of_scope or file.passed_over == DRAFT)):
        beside = (
            f for f in attempts.get(_hand_in(file), ()) if file.notebook in (None, f.notebook)
        )
        if all(_was_collected_apart(file, notebook) for notebook in beside):
            groups[file.batch, file.handin.time].append(file)
    return list(groups.values())


def _hand_in(file: SubmittedFile) -> str:
    """As its batch, but the same in each download that holds an LMS's dated hand-in again."""
    if file.handin.lms and file.handin.time:
        return f"{systems.source_of(file.handin)} {file.handin.time}"
    return file.batch


def _by_hand_in(files: Files) -> Mapping[str, Files]:
    found = defaultdict(list)
    for file in files:
        found[_hand_in(file)].append(file)
    return found


def _was_collected_apart(other: SubmittedFile, notebook: SubmittedFile) -> bool:
    """All of submitted/ is one batch, but the exchange gives each hand-in its own time."""
    is_collected = other.download.kind is Kind.SUBMITTED
    return is_collected and other.handin.time not in ("", notebook.handin.time)


def _is_for_another(other: SubmittedFile, notebook: SubmittedFile, work: Files) -> bool:
    """By its name, or by the folder that it lies in."""

    def lies_with(file: SubmittedFile) -> bool:
        folder = PurePosixPath(file.handin.file).parent
        return file.batch == other.batch and PurePosixPath(other.handin.file).is_relative_to(folder)

    if other.notebook:
        return other.notebook != notebook.notebook
    return not (other.handin.lms or lies_with(notebook)) and any(map(lies_with, work))


def _is_used(new: Sequence[Extra], notebook: SubmittedFile, sent: Sequence[Extra] = ()) -> bool:
    """By the notebook's code, or by a module that was `sent` for it."""
    paths = [extra.path for extra in (*sent, *notebook.extras, *new)]
    used = companions.used(notebook.finding.mentions, paths)
    named = notebook.finding.mentions
    return any(e.path in used and (e.path in named or not e.document) for e in new)


def _updated(
    sent: Sequence[Extra], new: Sequence[Extra], keeps_documents: bool = False
) -> list[Extra]:
    """A follow-up's photograph may be the next page, although a phone gave it the same name."""
    paths = {extra.path for extra in new}
    kept = (e for e in sent if e.path not in paths or (keeps_documents and e.document))
    return [*(extra._replace(is_original=False) for extra in kept), *new]


def _attempt(
    follow_up: SubmittedFile, notebook: SubmittedFile, extras: Sequence[Extra]
) -> SubmittedFile:
    return replace(
        follow_up,
        body=notebook.body,
        finding=notebook.finding,
        notebook=notebook.notebook,
        problem="",
        passed_over="",
        sent_by=notebook.sent_by,
        follows=notebook,
        extras=extras,
        may_join=(),
    )
