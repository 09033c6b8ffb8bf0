"""Pictures of notebook 13's kernels: masks with their tiles, shared heads, and a paged cache."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch, Rectangle

from flashcourse.plots import style
from flashcourse.plots.style import BLUE, COLOURS, GREY, ORANGE, PALE, SKY
from flashcourse.workbench.tiles import Visit


def _mask(ax: Any, allowed: Any) -> None:
    rows, keys = allowed.shape
    colours = ListedColormap([PALE, SKY])
    ax.imshow(np.asarray(allowed), cmap=colours, vmin=0, vmax=1, extent=(0, keys, rows, 0))
    ax.set(xlabel="key", ylabel="query")


def masks(pictures: Mapping[str, Any], finding: str) -> None:
    """Small masks, side by side."""
    basis = "Modelled: blue where a query may see a key."
    with style.figure(finding, basis, columns=len(pictures), height=2.8) as axes:
        for ax, (title, allowed) in zip(np.atleast_1d(axes), pictures.items(), strict=True):
            _mask(ax, allowed)
            rows, keys = allowed.shape
            ax.hlines(range(rows), 0, keys, color="white", linewidth=1)
            ax.vlines(range(keys), 0, rows, color="white", linewidth=1)
            ax.set_xticks(np.arange(keys) + 0.5, range(keys))
            ax.set_yticks(np.arange(rows) + 0.5, range(rows))
            ax.set_title(title)


def visited(allowed: Any, tiles: Sequence[Visit], setting: str) -> None:
    """The tiles that a kernel computed in one head, over its mask."""
    own = [tile for tile in tiles if tile.head == tiles[0].head]
    spans = [(*tile.rows, *tile.keys) for tile in own]
    share = sum((b - t) * (r - l) for t, b, l, r in spans) / np.prod(allowed.shape)
    needed = float(np.mean(np.asarray(allowed)))
    finding = f"Your kernel computes {share:.0%} of the scores, and the mask keeps {needed:.0%}"
    with style.figure(finding, f"Measured by tracing: {setting}.") as ax:
        _mask(ax, allowed)
        for top, bottom, left, right in spans:
            ax.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, ec=ORANGE))
        keys = [
            Patch(color=SKY, label="allowed"),
            Patch(fill=False, ec=ORANGE, label="computed tile"),
        ]
        ax.legend(handles=keys, loc="upper left", bbox_to_anchor=(1, 1), handlelength=1)


def pages(table: Any, lengths: Any, total: int, page: int) -> None:
    """Each sequence's logical pages, and the physical pages of the cache."""
    finding = "A sequence's pages may be anywhere, and only its last page has free slots"
    basis = f"Modelled: pages of {page} slots. Each slot shows the position that it holds."
    with style.figure(finding, basis, columns=2, height=3.4) as (logical, physical):
        for ax, rows, columns in ((logical, *table.shape), (physical, total, page)):
            ax.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
            ax.set(xticks=range(columns), yticks=range(rows))
            ax.imshow(np.zeros((rows, columns)), cmap=ListedColormap([PALE]), aspect="auto")

        def cell(ax: Any, x: int, y: int, text: object, colour: str) -> None:
            ax.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fc=colour, ec="white"))
            ink = GREY if colour == PALE else "white"
            ax.text(x, y, text, ha="center", va="center", color=ink)

        colours = (BLUE, *(colour for colour in COLOURS if colour != BLUE))
        for sequence, (row, length) in enumerate(
            zip(table.tolist(), lengths.tolist(), strict=True)
        ):
            for entry, number in enumerate(row):
                cell(logical, entry, sequence, number, colours[sequence] if number >= 0 else PALE)
            for position in range(length):
                cell(physical, position % page, row[position // page], position, colours[sequence])
        logical.set(title="block_table", xlabel="position // page size", ylabel="sequence")
        physical.set(title="the paged KV cache", xlabel="slot", ylabel="page")
