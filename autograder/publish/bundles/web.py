"""The site: a folder of static files, with no answer and no hidden test."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from nbformat import NotebookNode

from autograder.formats import storage
from autograder.formats.errors import Refused
from autograder.publish.site import book, demos
from autograder.publish.site.links import Links

MANIFEST = ".flashcourse-site.json"
"""Lists the files that a build wrote, which are the only ones that the next may remove."""


def _ours(out: Path) -> set[str]:
    refusal = Refused(
        f"{out} is not empty, and is not a site that this command made. Choose a new folder, "
        "so that nothing is overwritten and nothing else is published."
    )
    if not out.exists():
        return set()
    if not out.is_dir():
        raise refusal
    if (out / MANIFEST).exists():
        try:
            listed = json.loads((out / MANIFEST).read_bytes())["files"]
            return {name for name in listed if (out / name).resolve().is_relative_to(out.resolve())}
        except (ValueError, KeyError, TypeError):
            raise Refused(f"{out / MANIFEST} is damaged. Choose a new folder.") from None
    names = {path.name for path in out.iterdir()} - {".git"}
    if not all(_is_of_the_first_site(out / name) for name in names):
        raise refusal
    return names


def _is_of_the_first_site(file: Path) -> bool:
    """The first release's `make html` wrote no manifest."""
    if not (re.fullmatch(r"(index|\d\d_\w+)\.html", file.name) and file.is_file()):
        return False
    index = file.with_name("index.html")
    return index.is_file() and b"<title>FlashCourse</title>" in index.read_bytes()


def _list(out: Path, names: set[str]) -> None:
    storage.write(out / MANIFEST, json.dumps({"files": sorted(names)}, indent=0))


def write(
    out: Path,
    sources: Mapping[str, NotebookNode],
    run_demos: bool,
    say: Callable[[str], None],
    repository: str = "",
    notebooks_at: str = "",
) -> None:
    links, old = Links.of(repository, notebooks_at, sources), _ours(out)
    site = book.files(
        sources, {}, links
    )  # a fault of the text or the network, before the long wait
    if run_demos:
        site = book.files(sources, demos.run(sources, say), links)
    if foreign := sorted(name for name in site.keys() - old if (out / name).exists()):
        raise Refused(f"The site needs the name {out / foreign[0]}, which a file of yours has.")
    _list(out, old | site.keys())
    # A reader who comes meanwhile must find all that a page names.
    for name in sorted(site, key=lambda name: name.endswith(".html")):
        storage.write(out / name, site[name], durable=False)
    for name in old - site.keys():
        storage.remove(out / name, out)
    _list(out, set(site))
