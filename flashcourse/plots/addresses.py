"""Pictures of what a kernel's programs access: a block of pointers, and the tiles that each owns."""

import numpy as np
from matplotlib.patches import Patch, Rectangle

from flashcourse.plots import style
from flashcourse.plots.style import COLOURS, GREY, ORANGE, PALE, SKY


def pointers(shape: tuple[int, int], rows: range, columns: range) -> None:
    """A block of offsets over a contiguous matrix, and where they land in memory."""
    M, N = shape
    wanted = {(i, j): i * N + j for i in rows for j in columns}
    inside = {offset for (i, j), offset in wanted.items() if i < M and j < N}
    stray = {*wanted.values()} - inside
    finding = "Without a mask, a partial tile reads from the next row, or past the end"
    basis = f"Modelled: a {M}×{N} matrix with strides ({N}, 1). Each number is an offset."
    with style.figure(finding, basis, height=4.0) as ax:

        def cell(x: float, y: float, size: float, offset: int, colour: str, edge: str) -> None:
            ax.add_patch(Rectangle((x, y), size, size, fc=colour, ec=edge))
            ink = "white" if colour == ORANGE else "black"
            middle = x + size / 2, y + size / 2
            ax.text(
                *middle, str(offset), ha="center", va="center", color=ink, fontsize=6 + 4 * size
            )

        for i, j in {*np.ndindex(shape), *wanted}:
            on = i < M and j < N
            cell(j, i, 1, i * N + j, (SKY if on else ORANGE) if (i, j) in wanted else PALE, "white")
        ax.add_patch(Rectangle((0, 0), N, M, fill=False, ec="black", lw=1.5))
        top, count = max(M, rows.stop) + 1, max(M * N, *wanted.values()) + 1
        width = 2.2 * max(N, columns.stop)
        size = width / count
        for offset in range(count):
            colour = SKY if offset in inside else ORANGE if offset in stray else PALE
            cell(offset * size, top, size, offset, colour, "white")
        ax.add_patch(Rectangle((0, top), M * N * size, size, fill=False, ec="black", lw=1.5))
        for y, words in ((0, "the matrix as rows and columns"), (top, "the matrix in memory")):
            ax.text(0, y - 0.15, words, color=GREY)
        ax.set(xlim=(-0.1, width + 0.1), ylim=(top + size + 0.1, -0.6), aspect="equal")
        ax.axis("off")
        keys = [Patch(color=SKY, label="in bounds"), Patch(color=ORANGE, label="must be masked")]
        ax.legend(handles=keys, loc="upper right", handlelength=1)


def owners(blocks: int) -> None:
    """Which program computes each causal tile in the two backward kernels, and what it stores."""
    finding = "One kernel loops over a column of tiles, and the other over a row"
    basis = (
        "Modelled: causal. Each colour is one program. Only that program stores the block at its "
        "arrow."
    )
    with style.figure(finding, basis, columns=2, height=4.4) as axes:
        for ax, by_keys in zip(axes, (True, False), strict=True):
            for row, column in np.ndindex(blocks, blocks):
                colour = COLOURS[column if by_keys else row] if column <= row else PALE
                ax.add_patch(Rectangle((column, row), 1, 1, fc=colour, ec="white", lw=2))
            for own in range(blocks):
                ends = np.array([(own + 0.5, own + 0.3), (own + 0.5, blocks + 0.35)])
                if not by_keys:
                    ends = np.array([(0.3, own + 0.5), (blocks + 0.35, own + 0.5)])
                ax.annotate("", ends[1], ends[0], arrowprops={"arrowstyle": "->", "lw": 1.5})
                words = f"$dK_{own}$\n$dV_{own}$" if by_keys else f"$dQ_{own}$"
                place = {"ha": "center", "va": "top"} if by_keys else {"va": "center"}
                ax.text(*ends[1], words, color=COLOURS[own], fontdict=place)
            title = (
                "step 2: a program for each key block"
                if by_keys
                else "step 3: a program for each query block"
            )
            ax.set(xlim=(0, blocks + 1), ylim=(blocks + 1.2, 0), aspect="equal", title=title)
            ax.set(xticks=[], yticks=[], xlabel="key blocks", ylabel="query blocks")
            ax.spines[:].set_visible(False)
