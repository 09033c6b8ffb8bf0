"""What came of verifying a kernel, as data, text and JSON."""

import textwrap
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

from flashcourse.core.verdict import Verdict
from flashcourse.core.words import counted
from flashcourse.workbench.compiler import aligned

Launcher = Callable[..., Any]
"""A Python function that launches kernels."""

GRADIENTS = "gradients"
WARNED = "It is only a warning."
WARNED_ABOVE = "It is only a warning, for a fault that is reported above."
_WHY_CHARS = 110


class Unusable(ValueError):
    """The request cannot be carried out. It says nothing of the kernel."""


class State(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    REFUSED = "refused"
    NOT_TRIED = "not tried"


class Fault(NamedTuple):
    kind: str
    """Such as "values", "bounds", "race", "barrier", "undefined", "wrap", "grid" or "compile"."""
    verdict: Verdict
    hazard: str = ""
    """The extreme size or value that it needs, if it does not show on ordinary inputs."""

    def text(self, sign: str) -> str:
        first, _, rest = str(self.verdict).partition("\n")
        needs = f"  Hazard: it needs {self.hazard}." if self.hazard else ""
        return "\n".join(filter(None, [f"{sign}{first[1:]}", needs, rest]))

    def json(self) -> dict[str, Any]:
        hazard = {"hazard": self.hazard} if self.hazard else {}
        return {"kind": self.kind, **self.verdict.json(), **hazard}


class Covered(NamedTuple):
    feature: str
    state: State
    cases: int = 0
    """How many ran."""
    why: str = ""


class Fit(NamedTuple):
    case: str
    kernel: str
    configuration: str
    """Empty unless the kernel is autotuned."""
    card: str
    arch: str
    shared_bytes: int | None
    """None if it does not compile for that GPU."""
    limit_bytes: int
    reason: str = ""
    """Why it does not compile."""

    @property
    def fits(self) -> bool:
        return self.shared_bytes is not None and self.shared_bytes <= self.limit_bytes

    def __str__(self) -> str:
        if self.shared_bytes is None:
            return "no build"
        size = f"{self.shared_bytes / 1024:.0f}"
        return size if self.fits else f"{size}, too much"


class Timing(NamedTuple):
    case: str
    device: str
    seconds: float
    sdpa_seconds: float

    def __str__(self) -> str:
        times = f"{self.seconds * 1e3:.3g} ms, and SDPA {self.sdpa_seconds * 1e3:.3g} ms"
        return f"{self.device}, {self.case}: {times}; {self.sdpa_seconds / self.seconds:.2f}× its speed"


@dataclass(repr=False)
class Report:
    function: str
    cases: int = 0
    """That ran in the interpreter."""
    findings: list[Fault] = field(default_factory=list)
    """Those on ordinary inputs, and then the hazards."""
    warnings: list[Fault] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)
    """From the reason to the first case for which it was given."""
    coverage: list[Covered] = field(default_factory=list)
    fits: list[Fit] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.cases > 0 and not self.findings

    def add(self, kind: str, verdict: Verdict, hazard: str = "", warning: bool = False) -> None:
        """One line gives one finding of a kind. Unset memory also accounts for the values."""
        earlier = [*self.findings, *self.warnings] if warning else self.findings
        known = [(f.kind, f.verdict.lines[-1:]) for f in earlier if f.verdict.lines]
        if (kind, verdict.rule, verdict.lines) in (
            (f.kind, f.verdict.rule, f.verdict.lines) for f in earlier
        ):
            return
        if all((each, verdict.lines[-1:]) not in known for each in (kind, "unset")):
            faults = self.warnings if warning else self.findings
            faults.append(Fault(kind, replace(verdict, exercise=self.function), hazard))
            faults.sort(key=lambda fault: bool(fault.hazard))

    def cover(self, feature: str, state: State, cases: int = 0, why: str = "") -> None:
        self.coverage.append(Covered(feature, state, cases, why))

    def withdraw(self, feature: str, why: str) -> None:
        """The feature passed in the interpreter, but on a GPU it would raise an error."""
        refused = Covered(feature, State.REFUSED, 0, why)
        self.coverage = [
            refused if (row.feature, row.state) == (feature, State.PASSED) else row
            for row in self.coverage
        ]

    def _fit_table(self, case: str) -> str:
        """A row for each configuration of each kernel, and a column for each architecture."""
        fits = [fit for fit in self.fits if fit.case == case]
        columns: dict[str, Fit] = {}
        rows: dict[str, dict[str, Fit]] = {}
        for fit in fits:
            columns.setdefault(fit.arch, fit)
            rows.setdefault(f"{fit.kernel} {fit.configuration}", {})[fit.arch] = fit
        table = [[f"Shared KiB at {case}", *(fit.card for fit in columns.values())]]
        table.append(["limit", *(str(fit.limit_bytes // 1024) for fit in columns.values())])
        table += [
            [name, *(str(row.get(arch, "-")) for arch in columns)] for name, row in rows.items()
        ]
        reasons = dict.fromkeys(f"No build: {fit.reason}" for fit in fits if fit.reason)
        return "\n".join([aligned(table), *list(reasons)[:3]])

    def _coverage_table(self) -> str:
        """A feature's gradients stand beside it."""
        prefix = f"{GRADIENTS}, "
        backward = {
            row.feature.removeprefix(prefix): row
            for row in self.coverage
            if row.feature.startswith(prefix)
        }

        def cell(row: Covered | None) -> str:
            if row is None:
                return ""
            return f"{row.state} ({row.cases})" if row.cases else row.state

        rows = [["Feature", "State (cases)", "Gradients" if backward else "", ""]]
        for row in self.coverage:
            if not row.feature.startswith(prefix):
                other = backward.get(row.feature)
                why = row.why or (other.why if other else "")
                why = textwrap.shorten(why, _WHY_CHARS, placeholder=" …")
                rows.append([row.feature, cell(row), cell(other), why])
        return aligned(rows) if self.coverage else ""

    def _last_line(self) -> str:
        if not self.cases and not self.findings:
            return f"? {self.function}: nothing could be tried."
        outcome = counted(len(self.findings), "finding") if self.findings else "no finding"
        if self.warnings:
            outcome += f" and {counted(len(self.warnings), 'warning')}"
        line = f"{'✓' if self.ok else '✗'} {self.function}: {outcome} in {counted(self.cases, 'case')}."
        states = Counter(
            row.state for row in self.coverage if row.why not in (WARNED, WARNED_ABOVE)
        )
        counts = ", ".join(f"{states[state]} {state}" for state in State if states[state])
        return f"{line} Features: {counts}."

    def __repr__(self) -> str:
        parts = [finding.text("✗") for finding in self.findings]
        parts += [warning.text("Warning:") for warning in self.warnings]
        parts.append(
            "\n".join(f"Refused, first at {c}:\n  {why}" for why, c in self.refused.items())
        )
        parts += map(self._fit_table, dict.fromkeys(fit.case for fit in self.fits))
        parts.append("\n".join([*map(str, self.timings), *self.notes]))
        return "\n\n".join(filter(None, [*parts, self._coverage_table(), self._last_line()]))

    def json(self) -> dict[str, Any]:
        return vars(self) | {
            "format": 1,
            "ok": self.ok,
            "findings": [finding.json() for finding in self.findings],
            "warnings": [warning.json() for warning in self.warnings],
            "refused": [{"case": case, "reason": why} for why, case in self.refused.items()],
            "coverage": [row._asdict() for row in self.coverage],
            "fits": [fit._asdict() | {"fits": fit.fits} for fit in self.fits],
            "timings": [timing._asdict() for timing in self.timings],
        }
