"""Which of the files beside a notebook its code uses: modules of the student's own, and data."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from flashcourse.notebook.picking import Work

MAX_BYTES = 50 * 2**20
_IMPORT = re.compile(r"\b(?:from[ \t]+(\w+)[\w.]*[ \t]+import|import[ \t]+([\w., \t]+))")
_FILE_NAME = re.compile(r"[\w-]{1,100}\.(?:py|npy|npz|csv|txt|json|pt|pkl|toml|ya?ml)\b")


def mentioned(code: str) -> set[str]:
    """The names of the modules that it imports, and of the files that it names."""
    names = set(_FILE_NAME.findall(code))
    for source, imported in _IMPORT.findall(code):
        names |= {source} if source else set(re.findall(r"(?<![\w.])\w+", imported))
    return names


def used(mentions: Collection[str], paths: Iterable[str]) -> list[str]:
    """The `paths` that are mentioned. A module brings all the others, since it may use any of them."""
    candidates = [PurePosixPath(path) for path in paths if not path.endswith((".ipynb", ".pdf"))]
    named = [
        path
        for path in candidates
        if path.name in mentions
        or (path.suffix == ".py" and path.parts[0].removesuffix(".py") in mentions)
    ]
    if any(path.suffix == ".py" for path in named):
        named += [path for path in candidates if _FILE_NAME.search(path.name)]
    return sorted(set(map(str, named)))


def beside(notebook: Path, work: Work) -> dict[str, bytes]:
    """The files in a saved notebook's folder that its code uses, by name."""
    mentions = mentioned("\n".join(piece.text for piece in work.pieces))
    files = [path for path in notebook.parent.iterdir() if path.is_file() and not path.is_symlink()]
    small = [path.name for path in files if path.stat().st_size <= MAX_BYTES]
    return {name: (notebook.parent / name).read_bytes() for name in used(mentions, small)}
