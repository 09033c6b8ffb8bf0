"""A list of what the record holds, by which the loss of even its newest part is noticed."""

from pathlib import Path

from autograder.course import documents, roster
from autograder.course.decisions import Decisions, path_of


def _path(root: Path) -> Path:
    return root / documents.FOLDER / "inventory.json"


def check(root: Path, new_roster: bool) -> None:
    """A `new_roster` makes up for a lost one."""
    if not _path(root).exists():
        return
    names, decided = documents.load(_path(root), lambda f: (f["documents"], f["decisions"]))
    for name in (name for name in names if not (root / name).exists()):
        if name != roster.FILE:
            raise documents.lost(root / name)
        if not new_roster:
            raise roster.lost(root)
    if len(Decisions(root).entries) < decided:  # an older copy was put back
        raise documents.lost(path_of(root))


def update(root: Path, decisions: Decisions) -> None:
    record = root / documents.FOLDER
    files = [*record.glob("*.json"), *record.glob("received/*.json"), *root.glob(roster.FILE)]
    names = {file.relative_to(root).as_posix() for file in files if file != _path(root)}
    if _path(root).exists():
        names |= set(documents.load(_path(root), lambda fields: fields["documents"]))
    documents.save(_path(root), documents=sorted(names), decisions=len(decisions.entries))
