"""Turn the files of a download into uploads: one for each sender."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from autograder.course.received import Download, Handin, Kind, Upload
from autograder.formats.errors import Refused
from autograder.formats.files import (
    File,
    head,
    is_document,
    is_zip,
    list_files,
    looks_like_work,
    unpack,
)
from autograder.lms import systems
from autograder.lms.system import Sender
from flashcourse.notebook import companions
from flashcourse.notebook.reading import Unreadable

MAX_ID_BYTES = 200
SECRET = "submission_secret.txt"
STAMP = "timestamp.txt"
_WRAPPERS = {"submitted", "submissions"}
_FIXES = re.compile(r"(.*[\W_])?fix(es|ed)?([\W\d_].*)?", re.IGNORECASE)

Keep = Callable[[bytes], str]
"""Stores a file's bytes, and returns their digest."""
Identify = Callable[[Sequence[str]], Sender | None]


def collect(paths: Sequence[Path], notebooks: Collection[str], keep: Keep) -> list[Download]:
    """A download for each path. `notebooks` are the course's."""
    downloads = []
    with ExitStack() as opened:
        listings = [list_files(path, opened) for path in paths]  # refusals come before any work
        for path, files in zip(paths, listings, strict=True):
            name, folder = path.resolve().name, str(path.resolve()) if path.is_dir() else ""
            kind = Kind.FIXES if _FIXES.fullmatch(name) and folder else Kind.DOWNLOAD
            download = sort(unwrap(files, path, notebooks), kind, name, keep)
            downloads.append(replace(download, folder=folder))
    if paths and not any(download.uploads for download in downloads):
        raise Refused(f"Nothing was handed in under {', '.join(map(str, paths))}.")
    return downloads


def identifier(files: Sequence[File]) -> Identify:
    """A function from a file's path to its sender, for a download of these files.

    Students choose how a name ends, and could make it look like another LMS's name for someone
    else. So the system that fits most of the download is tried first, and only at the top level.
    """
    tops = {(file.parts[0], len(file.parts) > 1) for file in files}
    by_fit = sorted(systems.ALL, key=lambda s: -sum(bool(s.sender(*top, {})) for top in tops))
    people = {system: system.people_in(files) for system in (*by_fit, systems.PLAIN)}

    def identify(parts: Sequence[str]) -> Sender | None:
        found = (system.sender(parts[0], len(parts) > 1, known) for system, known in people.items())
        return next(filter(None, found), None)

    return identify


def sort(files: Sequence[File], kind: Kind, source: str, keep: Keep) -> Download:
    identify = identifier(files)
    from_exchange = {file.parts: file for file in files if file.parts[-1] in (STAMP, SECRET)}
    by_sender: dict[str, list[Handin]] = defaultdict(list)
    found = [(file, identify(file.parts)) for file in files if file.parts not in from_exchange]
    with_files = {(s.id, s.time) for _, s in found if s and not s.is_receipt}
    with_text = {name for system in systems.ALL for name in system.receipts_with_text(files)}
    other_files = []
    for file, sender in found:
        # A receipt is all that there is of a hand-in that was typed into a text box.
        is_bare_receipt = sender and sender.is_receipt and str(file) not in with_text
        if sender and is_bare_receipt and (sender.id, sender.time) in with_files:
            continue
        if sender is None or not usable(sender.id):
            if looks_like_work(file, head(file)):
                by_sender[str(file)] += kept(file, Handin(""), keep)
            else:
                other_files.append(str(file))
            continue
        stamp, secret = (from_exchange.get((*file.parts[:-1], name)) for name in (STAMP, SECRET))
        facts = Handin(
            "",
            sender=sender.id,
            name=sender.name,
            lms=sender.lms,
            # A timestamp.txt is the exchange's word, but inside an LMS download it is the student's.
            time=sender.time if sender.lms or stamp is None else _text_of(stamp),
            late=sender.flagged_late,
            serial=sender.serial,
            secret=head(secret).decode(errors="replace") if secret else "",
        )
        by_sender[systems.source_of(facts)] += kept(file, facts, keep)
    uploads = tuple(Upload.of(handins, kind) for handins in by_sender.values())
    return Download(kind, source, uploads, other_files=tuple(other_files))


def kept(file: File, facts: Handin, keep: Keep) -> Iterator[Handin]:
    """The file and, if it is a ZIP, those of its members that matter. `facts` is what they share."""
    handin = replace(facts, file=str(file), modified=file.modified)
    try:
        handin = replace(handin, digest=keep(file.read()))
        members = unpack(file) if is_zip(file.parts[-1]) else []
    except Unreadable as error:
        yield replace(handin, unreadable=str(error))
        return
    yield replace(handin, unpacked=bool(members))
    for member in _that_matter(members) or members[:1]:
        yield from kept(member, facts, keep)


def _that_matter(members: Sequence[File]) -> list[File]:
    """Work, documents, and the data that the work names. The rest stays in the ZIP, which is kept whole."""
    work = [
        member
        for member in members
        if member.parts[-1].endswith((".json", ".py")) or looks_like_work(member, head(member))
    ]
    named: set[str] = set()
    for member in work if len(work) < len(members) else ():
        named |= companions.mentioned(head(member, None).decode(errors="replace"))
    return [m for m in members if m in work or m.parts[-1] in named or is_document(m.parts[-1])]


def usable(student: str) -> bool:
    """An id becomes a folder's name."""
    fits = len(student.encode(errors="replace")) <= MAX_ID_BYTES
    return fits and bool(student.strip(". ")) and "\0" not in student


def _text_of(stamp: File) -> str:
    try:
        return stamp.read()[:200].decode("utf-8-sig", errors="replace").strip()
    except Unreadable as error:
        return f"(it {error})"


def unwrap(files: list[File], path: Path, notebooks: Collection[str]) -> list[File]:
    """Drop the one folder that zipping or unzipping a whole class puts round it."""
    if len({file.parts[0] for file in files}) != 1 or any(len(file.parts) < 2 for file in files):
        return files
    identify, inner = identifier(()), [replace(file, parts=file.parts[1:]) for file in files]
    if (top := identify(files[0].parts)) and top.lms:
        return files
    found = [sender for file in inner if (sender := identify(file.parts))]
    from_lms = {sender.id for sender in found if sender.lms}
    folders = {sender.id for sender in found} - set(notebooks)
    named_as_a_class = files[0].parts[0].lower() in {*_WRAPPERS, path.stem.lower()}
    # In a folder, the first level is the student unless an LMS's names say otherwise.
    in_a_zip = not path.is_dir() and (len(folders) > 1 or (named_as_a_class and folders))
    return inner if in_a_zip or len(from_lms) > 1 else files
