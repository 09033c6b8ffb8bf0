"""Run a function's cases in the interpreter, feature by feature, and report each fault once."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from flashcourse.core.answer import Answer
from flashcourse.core.checking import CheckFailed, Crashed, NotChecked, NotStarted
from flashcourse.core.verdict import Line
from flashcourse.gpus import Gpu
from flashcourse.judging import kernel_rules
from flashcourse.judging.diagnosis import Rung, Wrong, no_advice
from flashcourse.judging.kernel_rules import Observation
from flashcourse.judging.kernel_spec import KernelSpec, raise_first
from flashcourse.judging.runner import Failure, Runner, Scope
from flashcourse.judging.spec import Spec
from flashcourse.verify import deadline, dry_run
from flashcourse.verify.configurations import Chooser
from flashcourse.verify.report import WARNED, WARNED_ABOVE, Launcher, Report, State, Unusable
from flashcourse.workbench import simulation
from flashcourse.workbench.compiler import WillNotCompile
from flashcourse.workbench.internals import autotuning

CASE_SECONDS = 30.0
"""On the CPU, for a case of up to 512 rows, which takes a second or two."""

Progress = Callable[[str], None]
"""Is told each feature as it begins."""

_BARRIER = "Put `tl.debug_barrier()` between the store and the load."
_NO_BACKWARD = re.compile("no autograd formula|must implement either the backward|not implemented")


class Setting(NamedTuple):
    """All that decides how a case is run, apart from its inputs."""

    gpu: Gpu
    configuration: int = 0
    after_timing: bool = False


@dataclass
class Outcome:
    case: Any
    chooser: Chooser
    state: State = State.PASSED
    failure: Failure | None = None
    why: str = ""
    """Of a refusal, or of a case that could not be tried."""
    refused_at: Line | None = None
    general: list[Failure] = field(default_factory=list)
    """Faults that have nothing to do with the case, such as a race. Its values were still judged."""
    asked_about_the_gpu: bool = False

    @property
    def passed(self) -> bool:
        return self.state is State.PASSED


def is_refusal(crash: Crashed) -> bool:
    """An error that its author wrote on purpose."""
    source = "".join(line.source for line in crash.verdict.lines[-1:])
    written = re.search(r"\b(raise|assert|static_assert|torch\._check\w*|_assert)\b", source)
    return bool(written or not crash.in_kernel and _NO_BACKWARD.search(crash.text))


def _kind(fault: CheckFailed) -> str:
    if not isinstance(fault, Wrong):
        return "endless" if getattr(fault, "kind", "") in deadline.KINDS else "crash"
    if fault.output:
        return "non-finite" if fault.non_finite else "values"
    if fault.mistakes:
        return next(iter(fault.mistakes))
    return "form" if fault.anywhere else "bounds"


def _missing_barriers(seen: Observation) -> Iterator[Wrong]:
    for kind, text, line in seen.hazards:
        if kind == "barrier":
            yield Wrong(text, _BARRIER, lines=[line]).named(kind, anywhere=True)


class Survey:
    """One function and one spec. `prefix` goes before each feature's name in the coverage."""

    def __init__(
        self,
        report: Report,
        function: Launcher,
        spec: KernelSpec[Any],
        gpu: Gpu,
        progress: Progress = lambda feature: None,
        prefix: str = "",
    ) -> None:
        self.report, self.function, self.spec, self.gpu = report, function, spec, gpu
        self._progress, self._prefix = progress, prefix
        outside = Spec(spec.exercise, self._examine, on_crash=no_advice)
        self.runner = Runner(outside, Answer(function))
        self._outcomes: dict[tuple[Any, Setting], Outcome] = {}
        self._refusing_lines: set[Line] = set()
        self._now: tuple[Outcome, Setting]
        self.examples: dict[str, Any] = {}
        """For each feature that passed, its last case."""
        self.reference_error: Unusable | None = None
        self.stopped = False
        """After an endless case, since each of the others would take as long."""

    @property
    def passed(self) -> list[Outcome]:
        """In the usual setting."""
        usual = Setting(self.gpu)
        return [x for (_, setting), x in self._outcomes.items() if setting == usual and x.passed]

    def begin(self, feature: str) -> None:
        self._progress(self._prefix + feature)

    def cover(self, feature: str, state: State, cases: int = 0, why: str = "") -> None:
        self.report.cover(self._prefix + feature, state, cases, why)

    def withdraw(self, feature: str, why: str) -> None:
        self.report.withdraw(self._prefix + feature, why)

    def launches(self, case: Any, gpu: Gpu | None = None) -> list[dry_run.Planned]:
        arguments = self.spec.arguments(case)
        return dry_run.launches(self.function, arguments, case.options, gpu or self.gpu)

    def feature(
        self,
        name: str,
        rung: Rung[Any],
        *,
        optional: bool = False,
        warning: bool = False,
        hazard: str = "",
        settings: Sequence[Setting] = (),
    ) -> list[Outcome]:
        """Try each of the rung's cases, whatever became of the others, and give the feature its row.

        If it is `optional`, any error that the function raises is a refusal.
        """
        self.begin(name)
        excused = self.runner.allowances
        outcomes = [
            self.outcome(case, setting)
            for setting in settings or [Setting(self.gpu)]
            for case in rung.cases
        ]
        self.record(name, rung, outcomes, optional=optional, warning=warning, hazard=hazard)
        if warning:  # the same fault may yet be a finding
            self.runner.allowances = excused
        return outcomes

    def record(
        self,
        name: str,
        rung: Rung[Any],
        outcomes: Sequence[Outcome],
        *,
        optional: bool = False,
        warning: bool = False,
        hazard: str = "",
    ) -> None:
        """A feature gives one finding of each kind, since a second is likely to be the same fault."""
        reported: set[str] = set()
        warnings = len(self.report.warnings)
        if any(x.failure and _kind(x.failure.error) == "bounds" for x in outcomes):
            reported.add("values")  # a stray address that lands inside a tensor gives those
        for outcome in outcomes:
            error = outcome.failure and outcome.failure.error
            if optional and isinstance(error, Crashed) and _kind(error) == "crash":
                self._refuse(outcome, error)
            if outcome.state is State.REFUSED and outcome.refused_at not in self._refusing_lines:
                self.report.refused.setdefault(outcome.why, str(outcome.case))
                self._refusing_lines.update(filter(None, [outcome.refused_at]))
            for failure in filter(None, [*outcome.general, outcome.failure]):
                # Crashes on one line are merged by the report, and one must not hide another.
                if (kind := _kind(failure.error)) == "crash" or kind not in reported:
                    reported.add(kind)
                    self.add(failure, rung, outcome, hazard, warning)
        warned = WARNED if len(self.report.warnings) > warnings else WARNED_ABOVE
        self._cover(name, outcomes, warned if warning else "")
        for outcome in outcomes:  # another feature may have the same case
            outcome.general.clear()

    def add(
        self,
        failure: Failure,
        rung: Rung[Any],
        outcome: Outcome,
        hazard: str = "",
        warning: bool = False,
    ) -> None:
        error, kind = failure.error, _kind(failure.error)
        verdict = replace(error.verdict, smallest=False)
        if isinstance(error, Wrong) and not error.anywhere:
            rule = f"{verdict.rule} {rung.when}".strip()
            verdict = replace(verdict, rule=rule, cause=verdict.cause or rung.cause)
        if outcome.case.layout:
            tensors = (x for x in self.spec.arguments(outcome.case) if hasattr(x, "stride"))
            strides = ", ".join(str(x.stride()) for x in tensors if x.is_floating_point())
            verdict = replace(verdict, case=f"{verdict.case}; the strides are {strides}")
        if outcome.chooser.timed and (taken := outcome.chooser.in_words()):
            verdict = replace(verdict, case=f"{verdict.case}; {taken}")
        if kind == "bounds":  # the trace shows where, and not why
            verdict = replace(verdict, cause=rung.cause)
        if kind == "undefined":
            hazard = (
                "masked lanes that are not zero. Triton allows that, though it often zeroes them"
            )
        # Triton still compiles `and` between blocks, and acts on each element.
        self.report.add(kind, verdict, hazard, warning or kind == "logic")

    def require(self, refused: Outcome, rule: str) -> None:
        """Make a finding of a refusal."""
        self.report.add(
            "refusal", CheckFailed(rule, refused.why, "", case=str(refused.case)).verdict
        )

    def _cover(self, name: str, outcomes: Sequence[Outcome], why_failed: str) -> None:
        ran = [x for x in outcomes if x.state in (State.PASSED, State.FAILED)]
        others = [x for x in outcomes if x.state in (State.REFUSED, State.NOT_TRIED)]
        general = [f for x in ran for f in x.general if _kind(f.error) != "logic"]
        if general or any(not x.passed for x in ran):
            self.cover(name, State.FAILED, len(ran), why_failed)
        elif ran:
            why = f"{len(others)} more {others[0].state}: {others[0].why}" if others else ""
            if without := self.runner.allowances.without:
                why = f"Without {' and '.join(without)}. {why}".strip()
            self.cover(name, State.PASSED, len(ran), why)
            self.examples[name] = ran[-1].case
        elif others:
            self.cover(name, others[0].state, 0, others[0].why)

    def outcome(self, case: Any, setting: Setting | None = None) -> Outcome:
        """A case is run once in each setting."""
        setting = setting or Setting(self.gpu)
        if (case, setting) not in self._outcomes:
            self._outcomes[case, setting] = outcome = self._run(case, setting)
            self.report.cases += outcome.state in (State.PASSED, State.FAILED)
        return self._outcomes[case, setting]

    def go_on_without_wrong_outputs(self, outcomes: Iterable[Outcome]) -> None:
        """If the simplest cases fail in some outputs only, the others can still be judged."""
        for outcome in outcomes:
            if outcome.failure and isinstance(outcome.failure.error, Wrong):
                self._now = outcome, Setting(self.gpu)
                most = len(self.spec.expected(outcome.case)) - 1
                with np.errstate(all="ignore"):
                    if self.runner.leave_out_wrong_outputs(outcome.failure, most):
                        outcome.state, outcome.failure = State.PASSED, None

    @np.errstate(all="ignore")
    def _run(self, case: Any, setting: Setting) -> Outcome:
        chooser = Chooser(setting.configuration, setting.after_timing)
        if self.stopped:
            return Outcome(case, chooser, State.NOT_TRIED, why="An earlier case did not end.")
        while True:
            outcome = Outcome(case, chooser)
            self._now = outcome, setting
            try:
                for failure in self.runner.failures([Rung("", "", case)]):
                    error = failure.error
                    if isinstance(error, Wrong) and error.anywhere and error.mistakes:
                        outcome.general.append(failure)
                    else:
                        outcome.state, outcome.failure = State.FAILED, failure
            except NotStarted:
                outcome.state, outcome.why = State.REFUSED, "It raised NotImplementedError."
            except Unusable as error:  # a reference need not take all that its function does
                self.reference_error = error
                outcome.state, outcome.why = State.NOT_TRIED, "The reference fails on this case."
            except NotChecked as limit:
                outcome.state, outcome.why = State.NOT_TRIED, limit.verdict.evidence
            if outcome.failure and isinstance(outcome.failure.error, Crashed):
                self._classify(outcome, outcome.failure.error, setting)
            if not (outcome.failure and self._skip_what_cannot_launch(outcome, setting)):
                return outcome

    def _examine(self, answer: Answer, case: Any, scope: Scope) -> None:
        """The spec without the course's rules: torch may compute, and tiles may have any size."""
        outcome, setting = self._now
        outcome.chooser.taken.clear()
        fresh = Answer(self.function)  # it remembers no run in another setting
        seconds = CASE_SECONDS * max(1, getattr(case, "T", 0) / 512) ** 2
        try:
            with (
                simulation.running(setting.gpu) as simulated,
                autotuning.tuned_by(outcome.chooser),
                deadline.within(seconds),
            ):
                trial = self.spec.trial(fresh, case)
            outcome.asked_about_the_gpu = simulated.asked
            hazards = itertools.chain(kernel_rules.races(trial.seen), _missing_barriers(trial.seen))
            faults = self.spec.faults_of_any_kernel(trial, case, scope)
            raise_first(itertools.chain(hazards, faults), scope)
        except deadline.Endless:
            raise NotChecked(f"The reference had not ended after {seconds:.0f} s.") from None
        except Crashed as crash:
            raise self.spec.explained(crash) from None
        except (Wrong, NotChecked, NotStarted):
            raise
        except CheckFailed as unreadable:
            raise Wrong.of(unreadable.verdict).named(anywhere=True) from None
        finally:
            answer.latest = fresh.latest

    def _classify(self, outcome: Outcome, crash: Crashed, setting: Setting) -> None:
        """An error is the function's fault unless its author meant it, or a GPU would not meet it."""
        place = "".join(f" {line}" for line in crash.verdict.lines[-1:])
        if crash.kind in deadline.KINDS:
            self.stopped = True
            crash.amend(rule=f"{crash.text} on the CPU", cause="")
            if crash.kind == deadline.Waiting.__name__:
                why = f"It waits for another program, and here they run one by one.{place}"
                outcome.state, outcome.failure, outcome.why = State.NOT_TRIED, None, why
        elif (
            crash.lacks == "a GPU"
            or crash.in_kernel
            and self._compiles(outcome.case, setting, crash)
        ):
            why = f"The simulation cannot run this: {crash.kind}: {crash.text}{place}"
            outcome.state, outcome.failure, outcome.why = State.NOT_TRIED, None, why
        elif is_refusal(crash) or self.spec.may_refuse(outcome.case, crash):
            self._refuse(outcome, crash)

    def _compiles(self, case: Any, setting: Setting, crash: Crashed) -> bool:
        """Whether the compiler takes the kernels, in the configurations that the interpreter had."""
        if is_refusal(crash):
            return False
        taken = self._now[0].chooser.taken
        distinct = {
            planned.constants(): planned
            for planned in reversed(self.launches(case, setting.gpu))
            if not planned.configuration or planned.named in taken
        }
        builds = (planned.compiled(setting.gpu) for planned in distinct.values())
        return bool(distinct) and not any(isinstance(built, WillNotCompile) for built in builds)

    def _refuse(self, outcome: Outcome, crash: Crashed) -> None:
        said = [" ".join(crash.text.split()), *map(str, crash.verdict.lines[-1:])]
        outcome.state, outcome.failure = State.REFUSED, None
        outcome.why = "  ".join(filter(None, said)) or crash.kind
        outcome.refused_at = next(reversed(crash.verdict.lines), None)

    def _skip_what_cannot_launch(self, outcome: Outcome, setting: Setting) -> bool:
        """Tuning passes over a configuration that is too large. Returns whether the case had one."""
        chooser = outcome.chooser
        if self.stopped or not chooser.timed:
            return False
        planned = [p for p in self.launches(outcome.case, setting.gpu) if p.configuration]

        def too_large(each: dry_run.Planned) -> bool:
            built = each.compiled(setting.gpu)
            return (
                not isinstance(built, Exception) and built.shared_bytes > setting.gpu.shared_bytes
            )

        for name in chooser.taken.keys() - chooser.skipped:
            alike = [p for p in planned if p.named == name]
            if alike and all(map(too_large, alike)):
                chooser.skipped.add(name)
                return True
        return False
