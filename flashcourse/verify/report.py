"""What came of verifying a kernel, as data, text and JSON."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from flashcourse.core.verdict import Verdict

Launcher = Callable[..., Any]
"""A Python function that launches kernels."""


class Fault(NamedTuple):
    kind: str
    """"values", "bounds", "race", "undefined", "wrap", "non-finite", "crash", "compile" and others."""
    verdict: Verdict


class Fit(NamedTuple):
    case: str
    kernel: str
    card: str
    arch: str
    shared_bytes: int | None
    """None if it does not compile for that card."""
    limit_bytes: int

    @property
    def fits(self) -> bool:
        return self.shared_bytes is not None and self.shared_bytes <= self.limit_bytes

    def __str__(self) -> str:
        if self.shared_bytes is None:
            return "does not compile"
        return f"{self.shared_bytes / 1024:.0f}{'' if self.fits else ', too much'}"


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
    refused: dict[str, str] = field(default_factory=dict)
    """From the reason to the first case for which it was given."""
    fits: list[Fit] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.findings

    def add(self, kind: str, verdict: Verdict) -> None:
        """One line gives one finding of a kind. Unset memory also accounts for the values."""
        known = [(f.kind, f.verdict.lines[-1:]) for f in self.findings if f.verdict.lines]
        if all((each, verdict.lines[-1:]) not in known for each in (kind, "unset")):
            self.findings.append(Fault(kind, replace(verdict, exercise=self.function)))

    def _table(self) -> list[str]:
        """Cards of one architecture share a row."""
        lines = []
        for case in dict.fromkeys(fit.case for fit in self.fits):
            fits = [fit for fit in self.fits if fit.case == case]
            kernels = list(dict.fromkeys(fit.kernel for fit in fits))
            rows = [[f"Shared KiB at {case}", "limit", *kernels]]
            for arch, limit in dict.fromkeys((fit.arch, fit.limit_bytes) for fit in fits):
                alike = [fit for fit in fits if fit.arch == arch]
                cards, cells = dict.fromkeys(f.card for f in alike), {f.kernel: f for f in alike}
                sizes = (str(cells.get(kernel, "")) for kernel in kernels)
                rows.append([", ".join(cards), str(limit // 1024), *sizes])
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines += ["", *("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]
        return lines[1:]

    def __repr__(self) -> str:
        count = len(self.findings)
        outcome = f"{count} finding{'s' if count > 1 else ''}" if count else "no finding"
        parts = [[str(finding.verdict)] for finding in self.findings]
        parts += [[f"Refused, first at {case}:\n  {why}" for why, case in self.refused.items()]]
        parts += [self._table(), [*map(str, self.timings), *self.notes]]
        parts += [[f"{'✗' if count else '✓'} {self.function}: {outcome} in {self.cases} cases."]]
        return "\n\n".join("\n".join(part) for part in parts if part)

    def json(self) -> dict[str, Any]:
        return vars(self) | {
            "format": 1,
            "ok": self.ok,
            "findings": [{"kind": kind, **verdict.json()} for kind, verdict in self.findings],
            "refused": [{"case": case, "reason": why} for why, case in self.refused.items()],
            "fits": [fit._asdict() | {"fits": fit.fits} for fit in self.fits],
            "timings": [timing._asdict() for timing in self.timings],
        }
