"""Read the compiler's IR, PTX and SASS into listings.

The IR and the PTX record the calls through which each instruction was inlined. The SASS records only
its line of PTX, and takes that line's calls.
"""

import linecache
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import triton

from flashcourse.core.verdict import Line
from flashcourse.workbench import assembly
from flashcourse.workbench.listings import Code, Instruction, Listing, kind_of

Place = tuple[str, int]
"""A file, or the name of a notebook's cell, and a line's number."""
Origins = tuple[Line, ...]
Parsed = tuple[tuple[Instruction, ...], tuple[assembly.Span, ...]]

_TRITON = f"{Path(triton.__file__).parent}{os.sep}"
_HEXADECIMAL, _OCTAL = (rb"\\([0-9A-F]{2})", 16), (rb"\\([0-7]{3})", 8)

_IR_ALIAS = re.compile(r"(?m)^(#\w+) = (.*)")
_IR_PLACE = re.compile(r'"([^"]*)":(\d+):\d+|#loc\d*')
_IR_LOCATION = re.compile(r" loc(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))")
_IR_OPCODE = re.compile(r'\s*(?:%[^=]*= )?"?(\w+\.[\w.]+)')

_PTX_FILE = re.compile(r'(?m)^\s*\.file\s+(\d+)\s+"([^"]*)"')
_PTX_LOCATION = re.compile(
    r"\s*\.loc\s+(?P<own>(?P<file>\d+) (?P<line>\d+) \d+)(?:.*inlined_at (?P<caller>\d+ \d+ \d+))?"
)
_PTX_CALLER = re.compile(r"@\[ (.+?):(\d+)(?::\d+)? (?=@\[|\])")
_PTX_BLOCK = re.compile(r"\$L__(BB\w+):|// %bb\.")
_PTX_OPCODE = re.compile(r"(?:\{\s*)?(?:@!?%?\w+\s+)?([a-z][\w.:]*\w)(?=[\s;]|$)")


def _line(file: str, number: int) -> Line:
    above = reversed(linecache.getlines(file)[:number])
    names = (found[1] for text in above if (found := re.match(r"\s*def (\w+)", text)))
    return Line(number, next(names, Path(file).name), linecache.getline(file, number).strip())


def _origins(places: Iterable[Place]) -> Origins:
    return tuple(_line(file, n) for file, n in places if n and not file.startswith(_TRITON))


def _unescaped(name: str, escape: tuple[bytes, int]) -> str:
    """A byte of a file's name that is not plain ASCII is written as a backslash and a number."""
    digits, base = escape
    return os.fsdecode(re.sub(digits, lambda found: bytes([int(found[1], base)]), name.encode()))


def _ir_places(location: str, aliases: Mapping[str, str]) -> list[Place]:
    """A location names others, as in `callsite(#loc1 at #loc2)`. The callee comes first."""
    places: list[Place] = []
    for found in _IR_PLACE.finditer(location):
        if found[2]:
            places.append((_unescaped(found[1], _HEXADECIMAL), int(found[2])))
        else:
            places += _ir_places(aliases[found[0]], aliases)
    return places


def _ir(text: str, aliases: Mapping[str, str]) -> Parsed:
    lines = [line for line in text.splitlines() if line.startswith(" ")]
    indents = [len(line) - len(line.lstrip()) for line in lines]

    def last_of(first: int) -> int:
        """An operation that encloses others has its location after its closing brace."""
        ends = (n for n in range(first, len(lines)) if indents[n] == indents[first])
        return next((n for n in ends if lines[n].endswith(")") and " loc(" in lines[n]), first)

    rows, spans = [], []
    for number, line in enumerate(lines):
        opcode = found[1] if (found := _IR_OPCODE.match(line)) else ""
        last = last_of(number)
        origins = _origins(_ir_places(lines[last].rpartition(" loc(")[2], aliases))
        rows.append(Instruction(_IR_LOCATION.sub("", line), opcode, origins))
        if opcode in ("scf.for", "scf.while"):
            spans.append((number, last + 1))
    return tuple(rows), tuple(spans)


def _ptx_origins(text: str, places: Iterable[Place]) -> list[Origins]:
    """Those in force at each line.

    Up to triton 3.7, a comment lists the callers, by file names with no folder, which `places` supply.
    In 3.9, `inlined_at` names the caller's own, earlier `.loc`.
    """
    paths = {(Path(file).name, number): file for file, number in places}
    files = {index: _unescaped(name, _OCTAL) for index, name in _PTX_FILE.findall(text)}
    chains: dict[str, list[Place]] = {}
    current: Origins = ()
    origins, in_assembly = [], False
    for line in text.splitlines():
        # Within inline assembly, 3.9 counts the assembly's own lines as if they were the source's.
        if line.endswith(" inline asm"):
            in_assembly = "begin" in line
        if not in_assembly and (found := _PTX_LOCATION.match(line)):
            named = [(Path(name).name, int(n)) for name, n in _PTX_CALLER.findall(line)]
            callers = chains.get(
                found["caller"], [(paths[at], at[1]) for at in named if at in paths]
            )
            chains[found["own"]] = [(files[found["file"]], int(found["line"])), *callers]
            current = _origins(chains[found["own"]])
        origins.append(current)
    return origins


def _ptx(text: str, origins: list[Origins]) -> Parsed:
    """LLVM's comments say which loop each block is in, and so leave out inline assembly's waits."""
    rows: list[Instruction] = []
    members: dict[str, list[int]] = {}
    block = loop = ""
    for line, own in zip(text.splitlines(), origins, strict=True):
        if found := _PTX_BLOCK.match(line):
            block, loop = found[1] or "", ""
        if found := re.search(r"in Loop: Header=(\w+)|Loop Header:", line):
            loop = found[1] or block
        code = " ".join(line.partition("//")[0].split())
        if found := _PTX_OPCODE.match(code):
            members.setdefault(loop, []).append(len(rows))
            rows.append(Instruction(code, found[1], own))
        elif re.fullmatch(r"(\$L__BB)?\w+:", code):
            rows.append(Instruction(code, "", own))
    return tuple(rows), tuple((own[0], own[-1] + 1) for name, own in members.items() if name)


def _sass(text: str, ptx_origins: list[Origins]) -> Parsed:
    parsed, spans = assembly.parse(text)
    by_number = dict(enumerate(ptx_origins, 1))
    rows = tuple(
        Instruction(row.text, row.opcode, by_number.get(row.ptx_line, ())) for row in parsed
    )

    def works(row: Instruction) -> bool:
        """A loop that only waits for a barrier is no loop of the source."""
        idle = row.opcode.startswith(("BRA", "NOP", "YIELD", "NANOSLEEP"))
        return bool(row.opcode) and not idle and kind_of(row.opcode, "SASS") != "wait"

    return rows, tuple((a, b) for a, b in spans if any(map(works, rows[a:b])))


def read(kernel: str, arch: str, ir: str, ptx: str, sass: str) -> Code:
    aliases = dict(_IR_ALIAS.findall(ir))
    places = [place for text in aliases.values() for place in _ir_places(text, aliases)]
    origins = _ptx_origins(ptx, places)
    return Code(
        kernel,
        arch,
        Listing(kernel, arch, "IR", *_ir(ir, aliases), ir),
        Listing(kernel, arch, "PTX", *_ptx(ptx, origins), ptx),
        Listing(kernel, arch, "SASS", *_sass(sass, origins), sass),
        {name: text for name, text in aliases.items() if not name.startswith("#loc")},
    )
