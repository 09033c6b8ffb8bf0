"""What the bundles are made of."""

import io
import zipfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from autograder.formats.errors import Refused
from flashcourse.core import paths

Files = dict[str, bytes]
"""Contents by relative path."""


def folder(source: Path, name: str) -> Files:
    """A package or data folder, without caches or the `_folders` that a wheel adds to it."""
    files = {}
    for path in sorted(source.rglob("*")):
        relative = path.relative_to(source)
        if path.is_file() and not any(part.startswith(("_", ".")) for part in relative.parts[:-1]):
            files[f"{name}/{relative.as_posix()}"] = path.read_bytes()
    return files


def student_package() -> Files:
    return folder(paths.PACKAGE, "flashcourse") | folder(paths.DATA, "data")


def require_empty(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise Refused(
            f"{out} is not empty. Choose a new folder, so that nothing else is handed out."
        )


def zipped(files: Files) -> bytes:
    """The same files give the same bytes. A name that ends in a slash is a folder."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(files):
            entry = zipfile.ZipInfo(name)  # dated 1980
            mode = 0o40755 if entry.is_dir() else 0o100644
            entry.create_system, entry.external_attr = 3, mode << 16
            archive.writestr(entry, files[name], zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def template(name: str) -> str:
    return (Path(__file__).parent / "templates" / name).read_text(encoding="utf-8")


def pins(packages: Iterable[str]) -> str:
    """The versions installed here, so that the bundle behaves as it did for the instructor."""
    lines = []
    for package in packages:
        try:
            lines.append(f"{package}=={metadata.version(package).partition('+')[0]}\n")
        except metadata.PackageNotFoundError:
            continue
    return "".join(lines)
