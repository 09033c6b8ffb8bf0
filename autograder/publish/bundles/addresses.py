"""The web addresses that a publisher gives."""

from collections.abc import Collection
from urllib.parse import quote, urlsplit

from autograder.formats.errors import Refused


def checked(option: str, location: str, schemes: Collection[str] = ("https", "http")) -> str:
    """Quoted, so that neither pip nor Markdown reads any of it as syntax."""
    try:
        parts = urlsplit(location := location.strip())
        if parts.scheme in schemes and (parts.netloc or parts.scheme == "file"):
            return quote(location, safe=":/?&=#%@+,")
    except ValueError:
        pass
    needed = "an address that begins with https://"
    if "file" in schemes:
        needed += ", or a path on the readers' machine that begins with /"
    raise Refused(f"{option} needs {needed}, not {location!r}.")


def of_notebooks(folder: str, names: Collection[str]) -> dict[str, str]:
    """Where each notebook opens, by its name. Empty if `--notebooks-at` gave no `folder`."""
    folder = folder and checked("--notebooks-at", folder).rstrip("/")
    return {name: f"{folder}/{quote(name)}.ipynb" for name in names if folder}
