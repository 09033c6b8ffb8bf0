"""A kernel's compiled code as text, with each instruction tied to its line of source."""

import html
import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from flashcourse.core.verdict import Line
from flashcourse.core.words import counted
from flashcourse.workbench import assembly

Form = Literal["IR", "PTX", "SASS"]
Kind = Literal["copy", "wait", "matrix", "exponential", "shared", "global"]

# How the opcodes of each kind start. The first kind that matches is the instruction's.
_OPCODES: dict[Kind, dict[Form, str]] = {
    "copy": {
        "IR": r"ttg\.async_copy|ttng\.async_tma_(copy|gather|scatter|reduce)",
        "PTX": r"cp\.async\.(ca|cg|bulk\.(tensor|shared|global))|cp\.reduce\.async",
        "SASS": "LDGSTS|UTMA(LDG|STG|REDG)",
    },
    "wait": {
        "IR": r"\w+\.\w*wait|(gpu|ttg)\.\w*barrier",
        "PTX": r"\S*wait|bar\.|barrier\.",
        "SASS": r"(WARPGROUP\.)?DEPBAR|BAR\.|SYNCS\.PHASECHK",
    },
    "matrix": {
        "IR": r"tt\.dot|ttng\.(warp_group_dot|tc_gen5_mma)",
        "PTX": r"mma\.|wgmma\.mma|tcgen05\.mma",
        "SASS": r"\w*MMA",
    },
    "exponential": {"IR": r"math\.exp", "PTX": r"ex2\.", "SASS": r"MUFU\.EX2"},
    "shared": {
        "IR": r"ttg\.local_(load|store)",
        "PTX": r"(ld|st)(matrix|\S*\.shared)",
        "SASS": "LDS|STS",
    },
    "global": {
        "IR": r"tt\.(load|store|atomic)",
        "PTX": r"(ld|st|atom|red)\S*\.global",
        "SASS": r"(LDG|STG|ATOMG|REDG?)\b",
    },
}
_COLUMNS = 100


def kind_of(opcode: str, form: Form) -> Kind | None:
    return next((kind for kind, starts in _OPCODES.items() if re.match(starts[form], opcode)), None)


@dataclass(frozen=True)
class Instruction:
    text: str
    opcode: str
    """Empty for a label or a brace."""
    origins: tuple[Line, ...] = ()
    """Its line, and then the calls through which it was inlined. Triton's own files are left out."""

    @property
    def line(self) -> Line | None:
        return self.origins[0] if self.origins else None


@dataclass(frozen=True, repr=False)
class Excerpt:
    """Rows of code, which print and display under their lines of source."""

    title: str
    rows: tuple[tuple[Line | None, str], ...]

    def _groups(self) -> Iterator[tuple[str, str]]:
        for line, rows in itertools.groupby(self.rows, key=lambda row: row[0]):
            yield str(line or "No line of source"), "\n".join(f"    {text}" for _, text in rows)

    def __repr__(self) -> str:
        return "\n".join([self.title, *itertools.chain.from_iterable(self._groups())])

    def _repr_html_(self) -> str:
        groups = (
            f"<b>{html.escape(line)}</b>\n{html.escape(rows)}" for line, rows in self._groups()
        )
        body = "\n".join([f"<i>{html.escape(self.title)}</i>", *groups])
        return f'<pre style="max-height: 36em; overflow: auto; white-space: pre">{body}</pre>'


@dataclass(frozen=True, repr=False)
class Listing:
    """One form of a kernel's code, or a part of it. Each filter returns another Listing."""

    kernel: str
    arch: str
    form: Form
    rows: tuple[Instruction, ...]
    """The instructions, with the labels and braces between them."""
    loop_spans: tuple[assembly.Span, ...] = ()
    text: str = ""
    """All that the compiler wrote. Empty in a filtered listing."""

    def __iter__(self) -> Iterator[Instruction]:
        return (row for row in self.rows if row.opcode)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, part: slice) -> Self:
        if not isinstance(part, slice):
            raise TypeError(
                "a listing takes a slice, such as [:10]. For one instruction, use list()"
            )
        return self._with(list(self)[part])

    def _with(self, rows: Iterable[Instruction]) -> Self:
        return replace(self, rows=tuple(rows), loop_spans=(), text="")

    def loops(self) -> list[Self]:
        """The innermost loops, shortest first. If some multiply matrices, only those count."""
        kinds = [kind_of(row.opcode, self.form) for row in self.rows]
        products = [(a, b) for a, b in self.loop_spans if "matrix" in kinds[a:b]]
        spans = assembly.innermost(products or self.loop_spans)
        return sorted((self._with(self.rows[a:b]) for a, b in spans), key=len)

    def inner_loop(self) -> Self:
        """The first of `loops()`. In an attention kernel with two, it is the one with no masks."""
        if loops := self.loops():
            return loops[0]
        if not self.text:
            raise ValueError("call inner_loop() on the whole listing, before any other filter")
        raise ValueError(
            f"the {self.form} of {self.kernel} has no loop. A loop with a fixed count may have "
            "been unrolled."
        )

    def where(self, keep: Callable[[Instruction], object]) -> Self:
        return self._with(filter(keep, self))

    def of_kind(self, *kinds: Kind) -> Self:
        if not kinds or not set(kinds) <= set(_OPCODES):
            raise ValueError(f"choose kinds from {', '.join(_OPCODES)}, not {kinds}")
        return self.where(lambda row: kind_of(row.opcode, self.form) in kinds)

    def from_line(self, line: int | str, function: str = "") -> Self:
        """What came from a line, given by its number or a part of its text, or from a helper it calls.

        Each cell of a notebook starts at line 1, so a number may need the name of its `function`.
        """

        def matches(origin: Line) -> bool:
            found = line in origin.source if isinstance(line, str) else line == origin.number
            return found and function in ("", origin.function)

        return self.where(lambda row: any(map(matches, row.origins)))

    def brief(self) -> Excerpt:
        """Every instruction in order, each cut to fit on one line of a screen."""
        return Excerpt(self._title(), tuple((row.line, _shortened(row.text)) for row in self))

    def summary(self) -> Excerpt:
        """For each line of source, each opcode's first instruction, and how many there are."""
        counts = Counter((row.line, row.opcode) for row in self)
        examples: dict[Line | None, dict[str, str]] = {}
        for row in self:
            examples.setdefault(row.line, {}).setdefault(row.opcode, row.text)
        rows = (
            (line, f"{counts[line, opcode]:3} × {_shortened(text)}")
            for line, own in examples.items()
            for opcode, text in own.items()
        )
        return Excerpt(self._title(), tuple(rows))

    def _title(self) -> str:
        count = counted(len(self), "instruction")
        return f"{self.form} of {self.kernel} for {self.arch}: {count}"

    def _in_full(self) -> Excerpt:
        texts = textwrap.dedent("\n".join(row.text for row in self.rows)).splitlines()
        return Excerpt(
            self._title(), tuple(zip((row.line for row in self.rows), texts, strict=True))
        )

    def __repr__(self) -> str:
        return repr(self._in_full())

    def _repr_html_(self) -> str:
        return self._in_full()._repr_html_()


def _shortened(text: str) -> str:
    """Without the IR's types, which are far longer than its operations."""
    text = text.partition(" : tensor")[0].partition(" : !")[0]
    return textwrap.shorten(text, _COLUMNS, placeholder=" ...", break_on_hyphens=False)


@dataclass(frozen=True)
class Code:
    """One compiled kernel, in the three forms that it takes on the way to the GPU."""

    kernel: str
    arch: str
    ir: Listing = field(repr=False)
    """Triton's GPU IR, which is also called TTGIR."""
    ptx: Listing = field(repr=False)
    sass: Listing = field(repr=False)
    layouts: Mapping[str, str] = field(repr=False)
    """The definition of each name, such as "#shared", that the IR's types use."""
