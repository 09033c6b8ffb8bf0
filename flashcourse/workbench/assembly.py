"""Find the loops of a compiled kernel in its disassembly, and count their instructions by kind.

These are counts, and not speed: instructions differ in cost, and many overlap.
"""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

MATRIX, EXPONENTIAL, FLOAT = "tensor cores", "exponentials", "float arithmetic"
MASK, ADDRESS, MEMORY, OTHER = "compare and select", "integers and addresses", "memory", "other"
KINDS = (MATRIX, EXPONENTIAL, FLOAT, MASK, ADDRESS, MEMORY, OTHER)

# Moves, barriers, shuffles, and the uniform instructions that serve a whole warp are all OTHER.
_PATTERNS = {
    MATRIX: r"\w*MMA",
    EXPONENTIAL: "MUFU",
    MASK: r"[FI]SETP|F?SEL|PLOP3|P2R|R2P",
    FLOAT: r"FADD|FMUL|FFMA|FMNMX|F2F|HADD|HMUL|HFMA",
    MEMORY: r"LD[GSLT]|ST[GSLT]|UTMA|ATOM|RED",
    ADDRESS: r"IADD|IMAD(?!\.MOV|\.U32)|LEA|SHF\b|LOP3|VIADD|IMNMX|VIMNMX",
}
_LABEL = re.compile(r"(\.L_\w+):")
_PTX_LINE = re.compile(r'\s*//## File ".*", line (\d+)')
_INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]+\*/\s+(@!?\w+ )?\s*([\w.]+)(.*)")


@functools.cache
def kind_of(opcode: str) -> str:
    return next((kind for kind, start in _PATTERNS.items() if re.match(start, opcode)), OTHER)


@dataclass(frozen=True)
class Loop:
    """One iteration of a loop, as each thread runs it."""

    opcodes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.opcodes)

    def _count(self, *starts: str) -> int:
        return sum(opcode.startswith(starts) for opcode in self.opcodes)

    @property
    def mix(self) -> dict[str, int]:
        counts = Counter(map(kind_of, self.opcodes))
        return {kind: counts[kind] for kind in KINDS}

    @property
    def async_copies(self) -> int:
        """Copies into shared memory that the thread does not wait for, by pointer or by TMA."""
        return self._count("LDGSTS", "UTMALDG")

    @property
    def tma_copies(self) -> int:
        return self._count("UTMALDG")

    @property
    def spills(self) -> int:
        """Loads and stores of values that did not fit in registers."""
        return self._count("LDL", "STL")


Span = tuple[int, int]
"""The start and the stop of a slice of rows."""


class Row(NamedTuple):
    text: str
    opcode: str
    """Empty for a label."""
    ptx_line: int
    """The line of PTX that it came from, or 0 if the disassembly does not say."""


def parse(listing: str) -> tuple[list[Row], list[Span]]:
    """The instructions and labels in nvdisasm's output, and the span of every loop among them."""
    rows: list[Row] = []
    labels, spans, last_exit, ptx_line = {}, [], -1, 0
    for line in listing.splitlines():
        if place := _PTX_LINE.match(line):
            ptx_line = int(place[1])
            if rows and not rows[-1].opcode:
                rows[-1] = rows[-1]._replace(ptx_line=ptx_line)
        elif label := _LABEL.match(line):
            labels[label[1]] = len(rows)
            rows.append(Row(label[0], "", ptx_line))
        elif instruction := _INSTRUCTION.match(line):
            condition, opcode, operands = instruction.groups("")
            if opcode == "EXIT" and not condition:
                last_exit = len(rows)
            rows.append(Row(f"{condition}{opcode}{operands}".rstrip(" ;"), opcode, ptx_line))
            target = re.search(r"\.L_\w+", operands) if opcode.startswith("BRA") else None
            # Waits for a barrier are placed after the kernel's end, and jump back from there.
            if target and labels.get(target[0], -1) > last_exit:
                spans.append((labels[target[0]], len(rows)))
    return rows, spans


def innermost(spans: Sequence[Span]) -> list[Span]:
    return [(a, b) for a, b in spans if sum(a <= c and d <= b for c, d in spans) == 1]


def loops(listing: str) -> tuple[Loop, ...]:
    """The innermost loops that use the tensor cores, shortest first, from nvdisasm's output."""
    rows, spans = parse(listing)
    opcodes = [row.opcode for row in rows]
    inner = innermost([(a, b) for a, b in spans if MATRIX in map(kind_of, opcodes[a:b])])
    return tuple(sorted((Loop(tuple(filter(None, opcodes[a:b]))) for a, b in inner), key=len))
