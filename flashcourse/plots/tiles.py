"""The score matrix, cut into tiles."""

from dataclasses import dataclass

import numpy as np
from IPython.display import HTML, display

from flashcourse.core.speech import in_a_plot
from flashcourse.plots.style import BLUE, PALE, YELLOW

_KINDS = {
    "computed": (BLUE, "every pair is allowed, so no mask is needed"),
    "masked": (YELLOW, "the diagonal crosses it, so its crossed-out scores become −∞"),
    "skipped": (PALE, "every key is in the future, so nothing is loaded or multiplied"),
}


@dataclass(frozen=True)
class Tile:
    rows: range
    keys: range
    kind: str


def tiles(T: int, block_q: int, block_k: int, causal: bool) -> list[Tile]:
    """Every tile in the order of the loops, sorted into kinds by looking at the whole mask."""
    allowed = np.tri(T, dtype=bool) | (not causal)
    found = []
    for i in range(0, T, block_q):
        for j in range(0, T, block_k):
            part = allowed[i : i + block_q, j : j + block_k]
            kind = "computed" if part.all() else "masked" if part.any() else "skipped"
            found.append(Tile(range(T)[i : i + block_q], range(T)[j : j + block_k], kind))
    return found


def picture(grid: list[Tile], step: int) -> str:
    """The tiles up to number `step`, counted from 1, as HTML."""
    side = 320
    unit = side / grid[-1].rows.stop
    shapes = []
    for number, tile in enumerate(grid, start=1):
        fill = _KINDS[tile.kind][0] if number <= step else "white"
        shapes.append(_outline(tile, unit, f'fill="{fill}" stroke="#888"'))
        if tile.kind == "masked" and number <= step:
            shapes += [
                f'<text x="{(j + 0.5) * unit}" y="{(i + 0.8) * unit}" font-size="{unit}" '
                'text-anchor="middle">×</text>'
                for i in tile.rows
                for j in tile.keys
                if j > i
            ]
    now = grid[step - 1]
    shapes.append(_outline(now, unit, 'fill="none" stroke="black" stroke-width="3"'))
    legend = "".join(
        f'<span style="background:{colour};border:1px solid #888">&emsp;</span> {in_a_plot(kind)}: '
        f"{sum(tile.kind == kind for tile in grid[:step])}<br>"
        for kind, (colour, _) in _KINDS.items()
    )
    keys, queries, so_far = map(in_a_plot, ("keys →", "queries →", "So far"))
    place = in_a_plot(
        f"Tile {step} of {len(grid)}: rows {now.rows[0]}–{now.rows[-1]}, "
        f"keys {now.keys[0]}–{now.keys[-1]}"
    )
    kind, why = in_a_plot(now.kind).capitalize(), in_a_plot(_KINDS[now.kind][1])
    return (
        '<div style="display:flex;gap:1.5em;background:white;color:black;padding:0.5em">'
        f'<svg width="{side + 30}" height="{side + 30}" style="flex:none" role="img">'
        f'<text x="25" y="14">{keys}</text>'
        f'<text transform="translate(8,25) rotate(90)">{queries}</text>'
        f'<g transform="translate(25,25)">{"".join(shapes)}</g></svg>'
        f"<p><b>{place}</b><br>{kind}: {why}.<br><br>{so_far}<br>{legend}</p></div>"
    )


def _outline(tile: Tile, unit: float, paint: str) -> str:
    return (
        f'<rect x="{tile.keys[0] * unit}" y="{tile.rows[0] * unit}" '
        f'width="{len(tile.keys) * unit}" height="{len(tile.rows) * unit}" {paint}/>'
    )


def slider(
    T: int, block_q: int, block_k: int, causal: bool = True, step: int | None = None
) -> None:
    """One step, by default the middle one. JupyterLab and the site draw controls in its place."""
    if not 1 <= T <= 128 or min(block_q, block_k) < 1:
        raise ValueError("the picture needs T from 1 to 128, and positive block sizes")
    grid = tiles(T, block_q, block_k, causal)
    step = (len(grid) + 1) // 2 if step is None else step
    if not 1 <= step <= len(grid):
        raise ValueError(f"step must be from 1 to {len(grid)}")
    advice = in_a_plot("Pass step=1, 2, … for the other tiles.")
    display(HTML(f"{picture(grid, step)}<p>{advice}</p>"))
