"""List the files in a folder or a ZIP, within limits. Nothing is extracted or changed."""

import io
import lzma
import os
import re
import stat
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path

from autograder.formats.errors import Refused
from autograder.formats.storage import stamp
from flashcourse.notebook.reading import Unreadable, check_size

MAX_FILES = 20_000
MAX_UNPACKED_BYTES = 8 * 2**30
MAX_DEPTH = 16
MAX_INNER_FILES = 2_000
MAX_INNER_BYTES = 200 * 2**20

_TOO_DEEP = f"is nested more than {MAX_DEPTH} folders deep"
# Hidden names are listed one by one, since a student's name may begin with a dot too.
_JUNK = re.compile(
    r"__MACOSX|__pycache__|saved_answers|site-packages|thumbs\.db|desktop\.ini"
    r"|.*-checkpoint\.ipynb|\._.*|\.~.*|\..*\.(partial|swp|json|ya?ml|toml)|\.(\w+_)?cache|\.Trash.*"
    r"|\.(DS_Store|git(hub|ignore|attributes|keep|modules)?|hg|svn|v?env|ipynb_checkpoints|idea|vscode"
    r"|virtual_documents|jupyter|ipython|local|config|conda|triton|Spotlight-V100|fseventsd)",
    re.IGNORECASE,
)
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    NotImplementedError,
)

TEXTS, PAGES = (".txt", ".md", ".markdown", ".rst", ".tex", ".typ"), (".html", ".htm")
_PICTURES = (".png", ".jpg", ".jpeg", ".heic", ".heif", ".webp", ".gif", ".tif", ".tiff", ".bmp")
_DOCUMENTS = (".pdf", ".doc", ".docx", ".odt", ".pages", ".rtf", *_PICTURES, *TEXTS, *PAGES)


@dataclass(frozen=True)
class File:
    parts: tuple[str, ...]
    modified: float
    read: Callable[[], bytes]
    """Raises Unreadable."""
    stamp: str = ""
    """For a file on disk: changes when the file does."""

    def __str__(self) -> str:
        return "/".join(self.parts)


def list_files(path: Path, opened: ExitStack) -> list[File]:
    """The files under `path`. A ZIP stays open until `opened` closes."""
    if path.is_dir():
        return list(_folder(path, ()))
    if not path.exists():
        raise Refused(f"{path} does not exist.")
    if path.suffix.lower() == ".ipynb":
        raise Refused(
            f"{path} is one notebook, and does not say whose. Put it in a folder named after the "
            "student and pass that folder's parent; for your own work, use `flashgrade self`."
        )
    try:
        archive = opened.enter_context(zipfile.ZipFile(path))
        members = _members(archive, MAX_FILES, MAX_UNPACKED_BYTES)
    except _ZIP_ERRORS as error:
        raise Refused(f"{path} is neither a folder nor a whole ZIP archive: {error}.") from None
    except Unreadable as error:
        raise Refused(
            f"{path} {error}. Nothing was taken in. Unpack the part to be graded, and pass that folder."
        ) from None
    return [
        File(parts, _time(info), partial(_read_member, archive, info)) for parts, info in members
    ]


def on_disk(path: Path) -> File:
    return File((path.name,), 0, partial(_read_file, str(path)))


def unpack(file: File) -> list[File]:
    """The files in a ZIP that a student handed in, which stays in memory as long as they do."""

    try:
        archive = zipfile.ZipFile(io.BytesIO(file.read()))
        members = _members(archive, MAX_INNER_FILES, MAX_INNER_BYTES)
    except _ZIP_ERRORS as error:
        raise Unreadable(f"is a damaged ZIP archive ({error})") from None
    if not members:
        raise Unreadable("is an empty ZIP archive")
    return [
        File(
            file.parts + parts,
            _time(info),
            partial(_unreadable, "is a ZIP inside a handed-in ZIP, over the limit of nesting")
            if is_zip(parts[-1])
            else partial(_read_member, archive, info),
        )
        for parts, info in members
    ]


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def head(file: File, size: int | None = 4096) -> bytes:
    """Its first bytes, or none if it cannot be read."""
    try:
        return file.read()[:size]
    except Unreadable:
        return b""


def looks_like_work(file: File, data: bytes) -> bool:
    name = file.parts[-1].lower()
    return ".ipynb" in name or is_zip(name) or b'"cell_type"' in data[:4096].replace(b"\0", b"")


def is_document(name: str) -> bool:
    """A scan, a photograph or a text, which may hold a written answer."""
    return name.lower().endswith(_DOCUMENTS)


def unreadable(file: File, reason: str) -> File:
    return replace(file, read=partial(_unreadable, reason))


def _clean(name: str) -> str:
    """macOS spells accented letters in two code points, and other systems in one."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def _unreadable(reason: str) -> bytes:
    raise Unreadable(reason)


def _folder(folder: Path | str, parts: tuple[str, ...]) -> Iterator[File]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        if not parts:
            raise Refused(f"{folder} cannot be read: {error.strerror}.") from None
        yield File(
            (*parts, "*.ipynb"), 0, partial(_unreadable, f"cannot be read: {error.strerror}")
        )
        return
    for entry in (entry for entry in entries if not _JUNK.fullmatch(entry.name)):
        here = (*parts, _clean(entry.name))
        # A student's link could point at the solutions. One at the top is the instructor's own.
        if entry.is_symlink() and parts:
            yield File(here, 0, partial(_unreadable, "is a symbolic link, which is not followed"))
        elif entry.is_dir() and len(here) >= MAX_DEPTH:
            yield File(here, 0, partial(_unreadable, _TOO_DEEP))
        elif entry.is_dir():
            yield from _folder(entry.path, here)
        elif entry.is_file():
            status = entry.stat()
            yield File(here, status.st_mtime, partial(_read_file, entry.path), stamp(status))


def _read_file(name: str) -> bytes:
    path = Path(name)
    try:
        check_size(path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}") from None


def _members(
    archive: zipfile.ZipFile, max_files: int, max_bytes: int
) -> list[tuple[tuple[str, ...], zipfile.ZipInfo]]:
    infos = archive.infolist()
    if len(infos) > max_files:
        raise Unreadable(f"holds {len(infos):,} files, over the limit of {max_files:,}")
    if sum(info.file_size for info in infos) > max_bytes:
        raise Unreadable(f"unpacks to more than the limit of {max_bytes // 2**20:,} MiB")
    members = []
    for info in infos:
        name = _member_name(info)
        if "/" not in name:  # some Windows programs write their own separator; else it is in a name
            name = name.replace("\\", "/")
        parts = tuple(_clean(part) for part in name.split("/") if part not in ("", "."))
        if parts and (".." in re.split(r"[/\\]", name) or re.match(r"[/\\]|[A-Za-z]:[/\\]", name)):
            raise Unreadable(f"holds a path that leaves the archive: {name!r}")
        if parts and not name.endswith("/") and not any(map(_JUNK.fullmatch, parts)):
            members.append((parts, info))
    return members


def _member_name(info: zipfile.ZipInfo) -> str:
    """Many programs write UTF-8 names without saying so, and Python then reads code page 437."""
    if info.flag_bits & 0x800:
        return info.filename
    try:
        return info.filename.encode("cp437").decode()
    except UnicodeError:
        return info.filename


def _time(info: zipfile.ZipInfo) -> float:
    try:
        return datetime(*info.date_time).timestamp()
    except ValueError:
        return 0


def _read_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    check_size(info.file_size)
    if len(re.split(r"[/\\]+", info.filename)) > MAX_DEPTH:
        raise Unreadable(_TOO_DEEP)
    if stat.S_ISLNK(info.external_attr >> 16):
        raise Unreadable("is a symbolic link, which is not followed")
    if info.flag_bits & 0x1:
        raise Unreadable("is encrypted")
    try:
        with archive.open(info) as member:
            return member.read(info.file_size)  # never more, whatever the stream unpacks to
    except _ZIP_ERRORS as error:
        raise Unreadable(f"is damaged in the archive ({error})") from None
