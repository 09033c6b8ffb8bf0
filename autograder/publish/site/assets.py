"""The files that pages name. Each address holds a digest, so no cache can mix two versions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autograder.formats import storage
from autograder.publish.bundles.contents import Files
from autograder.publish.site import runtime
from flashcourse.core import digests

BUILT = Path(__file__).parent / "built"


def add(site: Files, name: str, content: bytes) -> str:
    """Returns its address."""
    folder, _, file = name.rpartition("/")
    stem, _, suffix = file.rpartition(".")
    address = f"{folder}/{stem}-{storage.digest(content)[:12]}.{suffix}"
    site[address] = content
    return address


def add_folder(site: Files, name: str, files: Files) -> str:
    """For files that name each other. Returns the folder's address."""
    listing = sorted((file, storage.digest(content)) for file, content in files.items())
    folder = f"{name}/{storage.digest(listing)[:12]}"
    site.update({f"{folder}/{file}": content for file, content in files.items()})
    return folder


def add_script_and_style(site: Files) -> str:
    files = {file.name: file.read_bytes() for file in BUILT.iterdir()}
    return add_folder(site, "static", files)


@dataclass(frozen=True)
class BrowserPython:
    downloads: list[dict[str, Any]]
    licence: str
    checks: str
    """A digest of all in it that a verdict can depend on, which prose cannot."""


def add_python(site: Files, notebooks: dict[str, str]) -> BrowserPython:
    files, package = runtime.files(), runtime.package(notebooks)
    folder = add_folder(site, "python", files)
    addresses = [f"{folder}/{name}" for name in files if not name.startswith("LICENSE")]
    addresses.append(add(site, "python/package.zip", package))
    downloads = [{"url": address, "bytes": len(site[address])} for address in addresses]
    checks = storage.digest((folder, digests.of_checks()))
    return BrowserPython(downloads, f"{folder}/LICENSE.txt", checks)
