"""The numbers that exports have written into an LMS's cells, so that a later one knows them as ours."""

from collections.abc import Iterable
from pathlib import Path

from autograder.course import documents

EXCUSED = "EX"
Value = float | str | None
"""A number, EXCUSED, or None for a withdrawal."""


class Exported:
    """A cell is named by its notebooks and its row's ids, which last from one download to the next."""

    def __init__(self, root: Path) -> None:
        self._path = root / documents.FOLDER / "exported.json"
        self._columns: dict[str, dict[str, list[Value]]] = {}
        if self._path.exists():
            self._columns = documents.load(self._path, lambda fields: dict(fields["columns"]))

    def values(self, notebooks: Iterable[str], row: str) -> list[Value]:
        """The latest is last. Any of them may be the one that was uploaded."""
        return [value for name in notebooks for value in self._columns.get(name, {}).get(row, [])]

    def note(self, notebooks: Iterable[str], row: str, value: Value) -> None:
        for name in notebooks:
            earlier = [other for other in self.values([name], row) if other != value]
            self._columns.setdefault(name, {})[row] = [*earlier, value]

    @property
    def notebooks(self) -> set[str]:
        return set(self._columns)

    def save(self) -> None:
        if self._columns:
            documents.save(self._path, columns=self._columns)
