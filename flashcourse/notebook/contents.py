"""The lessons' titles and times, and the routes through them."""

import re

from flashcourse.core import paths
from flashcourse.notebook.reading import read_cells

ROUTES = {
    "The core": ((1, 2, 3, 4), "FlashAttention in NumPy, forward and backward"),
    "Kernels": (
        (5, 6, 12, 13, 14, 15),
        "Triton, from a first kernel to serving a real model and debugging; 13 also needs 9",
    ),
    "Scale": ((7, 8), "measuring real backends, and one sequence on four devices"),
    "Descendants": ((9, 10, 11), "decoding, sparse and linear attention, and low precision"),
}


def title_and_time(name: str) -> tuple[str, str]:
    """Read them from the first cell of the released notebook."""
    return title_and_time_in(read_cells(paths.NOTEBOOKS / f"{name}.ipynb")[0].source)


def title_and_time_in(opening: str) -> tuple[str, str]:
    time = re.search(r"\*\*Time:\*\* (?:about )?([^.]+)", opening)
    return opening.splitlines()[0].lstrip("# "), time[1] if time else ""


def route_of(name: str) -> str:
    """The name of the lesson's route, which is empty for a lesson that an instructor added."""
    routes = ((route, number) for route, (numbers, _) in ROUTES.items() for number in numbers)
    return next((route for route, number in routes if name.startswith(f"{number:02}_")), "")
