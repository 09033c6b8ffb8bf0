"""Where the course's files are: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]


def shipped(package: Path, name: str) -> Path:
    """The top-level folder `name` of the repository, wherever the install has put it."""
    inside = package / f"_{name}"
    return inside if inside.is_dir() else package.parent / name


DATA = shipped(PACKAGE, "data")
NOTEBOOKS = shipped(PACKAGE, "notebooks")
SAVED_ANSWERS = "saved_answers"  # beside a notebook: copies of what a reset or an update replaced
START_PAGE = "00_start.ipynb"
