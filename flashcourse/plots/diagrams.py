"""Pictures of where the data is."""

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from flashcourse.gpus import Gpu
from flashcourse.plots import style
from flashcourse.plots.style import BLUE, GREEN, GREY, ORANGE, PALE

_Box = tuple[float, float, float, float]


def _box(ax: Axes, box: _Box, text: str, colour: str, ink: str = "white") -> None:
    x, y, width, height = box
    ax.add_patch(Rectangle((x, y), width, height, facecolor=colour, edgecolor="white"))
    ax.text(x + width / 2, y + height / 2, text, ha="center", va="center", color=ink)


def _arrow(
    ax: Axes, start: tuple[float, float], end: tuple[float, float], colour: str, width: float = 1.5
) -> None:
    ax.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": colour, "lw": width})


def _memory_levels(ax: Axes, gpu: Gpu) -> None:
    """Draw the chip above and main memory below."""
    ax.set(xlim=(0, 100), ylim=(0, 50))
    ax.axis("off")
    _box(ax, (0, 31, 100, 19), "", PALE)
    _box(ax, (0, 0, 100, 21), "", PALE)
    chip = f"On the chip: {gpu.sms} SMs, {gpu.flops_per_s / 1e12:g} TFLOP/s in total"
    ax.text(
        1, 47.5, f"{chip}; {gpu.shared_bytes // 1024} KiB of SRAM for each program", va="center"
    )
    ax.text(
        1,
        2,
        f"HBM: {gpu.memory_bytes // 2**30} GiB, at {gpu.bytes_per_s / 1e9:g} GB/s",
        va="center",
    )


def naive_traffic(gpu: Gpu) -> None:
    finding = "Three kernels pass two T×T matrices to each other through HBM"
    with style.figure(finding, f"Diagram, not to scale; vendor figures for the {gpu.name}.") as ax:
        _memory_levels(ax, gpu)
        for x, text in ((6, "S = QKᵀ/√d"), (38, "P = softmax(S)"), (70, "O = PV")):
            _box(ax, (x, 34, 24, 9), text, GREY)
        for x, text in ((7, "Q"), (13, "K"), (82, "V"), (89, "O")):
            _box(ax, (x, 5, 4, 14), text, GREEN if text == "O" else BLUE)
            ends = ((x + 2, 19), (x + 2, 34))
            _arrow(ax, *(ends[::-1] if text == "O" else ends), GREEN if text == "O" else BLUE)
        for x, text in ((25, "S\nT×T"), (57, "P\nT×T")):
            _box(ax, (x, 5, 18, 14), text, ORANGE)
            _arrow(ax, (x + 2.5, 34), (x + 2.5, 19), ORANGE, 5)
            _arrow(ax, (x + 15.5, 19), (x + 15.5, 34), ORANGE, 5)


def blocked_traffic(gpu: Gpu) -> None:
    finding = "One kernel: each tile of scores is computed, used and discarded on the chip"
    with style.figure(finding, f"Diagram, not to scale; vendor figures for the {gpu.name}.") as ax:
        _memory_levels(ax, gpu)
        for x, name, how_often in (
            (4, "Q", "once"),
            (21, "K", "one block in\neach iteration"),
            (55, "V", "one block in\neach iteration"),
            (80, "O", "once"),
        ):
            colour = GREEN if name == "O" else BLUE
            for row in range(4):
                current = row == (1 if name in "QO" else 2)
                _box(ax, (x, 15.5 - 3.5 * row, 10, 3.5), "", colour if current else "#BBBBBB")
            ax.text(x + 11, 12, "O, L" if name == "O" else name, va="center", fontweight="bold")
            ends = ((x + 5, 19), (x + 5, 34))
            _arrow(ax, *(ends[::-1] if name == "O" else ends), colour)
            ax.text(x + 6.5, 26, how_often, va="center", color=colour)
            if name != "O":
                _box(ax, (x - 1, 34, 12, 9), f"block\nof {name}", BLUE)
        _box(ax, (37, 34, 12, 9), "tile: S,\nthen exp", ORANGE)
        _box(ax, (73, 34, 24, 9), "running state\nm, l, acc", GREEN)
        for start, end in ((32, 37), (66, 73)):
            _arrow(ax, (start, 38.5), (end, 38.5), GREY)
        for gap in (17.5, 51.5):
            ax.text(gap, 38.5, "×", ha="center", va="center")
