"""Take a function through all of a spec's cases in the interpreter, and report each fault once."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from flashcourse.core.answer import Answer
from flashcourse.core.checking import CheckFailed, Crashed, NotChecked
from flashcourse.judging import kernel_rules
from flashcourse.judging.diagnosis import Wrong, no_advice
from flashcourse.judging.kernel_spec import KernelSpec, raise_first
from flashcourse.judging.runner import Runner, Scope
from flashcourse.judging.spec import Spec
from flashcourse.verify import cards
from flashcourse.verify.report import Launcher, Report

# Moving rows far apart costs 65,536 elements for each.
MOST_FAR_ROWS = 256


class Unusable(ValueError):
    """The request cannot be carried out. It says nothing of the kernel."""


def is_refusal(crash: Crashed) -> bool:
    """An error that its author wrote on purpose."""
    source = "".join(line.source for line in crash.verdict.lines[-1:])
    return bool(re.search(r"\b(raise|assert|static_assert)\b", source))


def _outside_the_course(spec: KernelSpec[Any]) -> Spec[Any]:
    """The spec without the course's rules: torch may compute, and a case may be refused."""

    def examine(answer: Answer, case: Any, scope: Scope) -> None:
        try:
            trial = spec.trial(answer, case)
            faults = spec.faults_of_any_kernel(trial, case, scope)
            raise_first(itertools.chain(kernel_rules.races(trial.seen), faults), scope)
        except Crashed as crash:
            raise spec.explained(crash) from None
        except (Wrong, NotChecked):
            raise
        except CheckFailed as unreadable:
            raise Wrong.of(unreadable.verdict).named(anywhere=True) from None

    return Spec(
        spec.exercise,
        examine,
        may_refuse=lambda case, crash: is_refusal(crash) or spec.may_refuse(case, crash),
        on_crash=no_advice,
    )


def _kind(fault: CheckFailed) -> str:
    if not isinstance(fault, Wrong):
        return "crash"
    if fault.output:
        return "non-finite" if fault.non_finite else "values"
    if fault.mistakes:
        return next(iter(fault.mistakes))
    return "form" if fault.anywhere else "bounds"


@np.errstate(all="ignore")
def survey(report: Report, function: Launcher, spec: KernelSpec[Any]) -> list[Any]:
    """Returns the cases that ran, or none if the simplest left nothing to judge."""
    runner = Runner(_outside_the_course(spec), Answer(function))
    for failure in runner.failures(spec.difficulties):
        report.add(_kind(failure.error), failure.error.verdict)
    for case, crash in runner.refused.items():
        said = [crash.text, *map(str, crash.verdict.lines[-1:])]
        report.refused.setdefault("  ".join(filter(None, said)), case)
    if runner.refused and not runner.ran:
        case, crash = next(iter(runner.refused.items()))
        report.add(
            "crash", replace(crash.verdict, case=case, rule=f"in every case {crash.headline}")
        )
    report.cases += len(runner.ran)
    if runner.stopped:
        report.notes.append("The simplest case fails, so no other was tried.")
        return []
    return list(runner.ran.values())


def find_wrap(
    report: Report, function: Launcher, spec: KernelSpec[Any], case: Any, limit: int = 0
) -> None:
    """See `probes.kernels.wraps`. A launcher that refuses the tensors cannot wrap on them."""
    with contextlib.suppress(Crashed):
        arguments = spec.arguments(case)
        if line := kernel_rules.wrapping(Answer(function), limit, *arguments, **case.options):
            how = "the batch is large" if limit else "the rows lie far apart"
            rule = f"an offset is computed in 32 bits, which fails when {how}"
            fault = CheckFailed(rule, kernel_rules.WRAP_HINT, lines=[line], case=str(case))
            report.add("wrap", fault.verdict)


def kernel(function: Launcher, spec: KernelSpec[Any], large: Iterable[Any] = ()) -> Report:
    """Try every case of `spec.difficulties`. The `large` cases, or else the largest, are compiled."""
    if not any(rung.cases for rung in spec.difficulties):
        raise Unusable("the spec has no `difficulties`, so there is no case to try")
    report = Report(getattr(function, "__name__", spec.exercise))
    if ran := survey(report, function, spec):
        rows = {case: max(math.prod(x.shape[:-1]) for x in spec.inputs(case)) for case in ran}
        if few := [case for case in ran if 1 < rows[case] <= MOST_FAR_ROWS]:
            find_wrap(report, function, spec, min(few, key=rows.__getitem__))
        else:
            report.notes.append(
                f"32-bit offsets: not tried, as no case has 2 to {MOST_FAR_ROWS} rows."
            )
        for case in large or [max(ran, key=lambda case: case.size)]:
            cards.fit(report, function, spec, case, str(case))
    with cards.gpu(report) as device:
        if device:
            cards.run_compiled(report, function, spec, ran, device)
    return report
