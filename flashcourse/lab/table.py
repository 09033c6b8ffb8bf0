"""A sweep's results as plain text, which reads the same in a terminal and in a notebook."""

from collections.abc import Sequence

from flashcourse.lab.results import Measurement, Results
from flashcourse.measure import format_bytes


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )


def _entry(cell: Measurement | None) -> str:
    if cell is None:
        return ""
    if cell.seconds is None or cell.peak_bytes is None:
        return cell.status
    ms = cell.seconds * 1e3
    share = "" if cell.bandwidth_share is None else f", {cell.bandwidth_share:.0%} of bandwidth"
    return f"{ms:{'.0f' if ms >= 100 else '.3g'}} ms, {format_bytes(cell.peak_bytes)}{share}"


def text(results: Results) -> str:
    parts = [f"Time and peak memory (excluding the inputs), measured on {results.hardware}."]
    for setting, cells in results.by_setting().items():
        found = {(cell.backend, cell.workload.T): cell for cell in cells}
        lengths = dict.fromkeys(T for _, T in found)
        names = [name for name in results.backends if name in dict(found.keys())]
        rows = [[name, *(_entry(found.get((name, T))) for T in lengths)] for name in names]
        parts.append(f"{setting}\n{aligned([['', *(f'T={T}' for T in lengths)], *rows])}")
    notes = {(c.backend, c.status): c.detail for c in reversed(results.cells) if c.detail}
    parts.append("\n".join(f"{b}, {status}: {why}" for (b, status), why in sorted(notes.items())))
    return "\n\n".join(filter(None, parts))
