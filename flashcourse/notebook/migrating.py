"""Give a saved notebook today's names for our modules, and change nothing else."""

import copy
from dataclasses import replace

from flashcourse.notebook import renames, stamps
from flashcourse.notebook.reading import Document, cells_of, mapping
from flashcourse.notebook.stamps import Stamp


def with_new_names(notebook: Document, stamp: Stamp) -> Document:
    """A copy. A cell of the course's that is rewritten is still known as the course's afterwards."""
    notebook, digests = copy.deepcopy(notebook), {}
    for raw, cell in zip(notebook["cells"], cells_of(notebook), strict=True):
        kept = mapping(cell.settings.get("kept"))
        if isinstance(kept.get("beforeReset"), str):
            kept["beforeReset"] = renames.rewrite(kept["beforeReset"])
        if isinstance(kept.get("older"), list):
            kept["older"] = [renames.rewrite(str(version)) for version in kept["older"]]
        if cell.kind != "code" or (code := renames.rewrite(cell.source)) == cell.source:
            continue
        raw["source"] = code.splitlines(keepends=True)
        digests[stamps.digest(cell.kind, cell.source)] = stamps.digest(cell.kind, code)
        if stamps.has_its_checksum(cell):
            cell.nbgrader["checksum"] = stamps.checksum(replace(cell, source=code))
    if digests.keys() & stamp.values():
        stamps.write(notebook, {name: digests.get(old, old) for name, old in stamp.items()})
    return notebook
