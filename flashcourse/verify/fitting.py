"""Compile each launch, in each configuration, and see which GPUs it fits."""

from collections.abc import Iterable, Sequence
from typing import Any

from flashcourse import gpus
from flashcourse.core.checking import CheckFailed
from flashcourse.core.words import counted
from flashcourse.gpus import Gpu
from flashcourse.verify.dry_run import Planned
from flashcourse.verify.report import WARNED, Fit, Report, State
from flashcourse.verify.survey import Survey
from flashcourse.workbench import compiler
from flashcourse.workbench.compiler import Build, WillNotCompile
from flashcourse.workbench.internals import autotuning

COMPILING, SERIALISED = "compiling and fitting", "wgmma overlap on the H100"
# Triton supports sm_80 and later. For an older GPU it uses no tensor cores, and compiles slowly.
_UNSUPPORTED = {"sm_75"}


def every_gpu() -> list[Gpu]:
    supported = [gpu for gpu in gpus.all_gpus() if gpu.arch not in _UNSUPPORTED]
    return sorted(supported, key=lambda gpu: gpus.capability(gpu.arch))


def usual_gpus() -> list[Gpu]:
    return [gpu for gpu in every_gpu() if gpu.arch in compiler.TARGETS]


def _distinct(planned: Iterable[Planned]) -> list[Planned]:
    return list({(each.constants(), each.label): each for each in planned}.values())


class Fitting:
    """Too much for one GPU is a cell of the table. A kernel that no GPU can launch is a finding."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._cases, self._failed, self._warned = 0, False, False
        self._launchable: set[tuple[str, Any]] = set()
        """The constants and dtypes with which a kernel is known to fit the simulated GPU."""
        self._with_wgmma: list[tuple[str, str, bool]] = []
        """Each such build that fits, its case, and whether ptxas serialised it."""

    def table(self, survey: Survey, case: Any, label: str, on: Sequence[Gpu]) -> None:
        fits, refusals, unskipped = [], {}, []
        for arch in dict.fromkeys(gpu.arch for gpu in on):
            alike = [gpu for gpu in on if gpu.arch == arch]
            for planned in _distinct(survey.launches(case, alike[0])):
                survey.begin(COMPILING)
                built, name = planned.compiled(alike[0], whole=arch == "sm_90"), planned.call.name
                if isinstance(built, Build) and built.fits and built.matrix_instruction == "wgmma":
                    self._with_wgmma.append(
                        (f"{name} {planned.label}".strip(), label, built.serialised)
                    )
                if isinstance(built, WillNotCompile):
                    refusals[name] = built
                    needs, reason = None, "  ".join(built.args[1:])
                    if (
                        arch == survey.gpu.arch
                        and planned.configuration
                        and not autotuning.skips(built)
                    ):
                        unskipped.append(planned)
                else:
                    needs, reason = built.shared_bytes, ""
                    if arch == survey.gpu.arch and needs <= survey.gpu.shared_bytes:
                        self._launchable.add((planned.constants(), case.dtype))
                fits += [
                    Fit(label, name, planned.label, gpu.name, arch, needs, gpu.shared_bytes, reason)
                    for gpu in alike
                ]
        self._report.fits += fits
        self._cases += bool(fits)
        for name in dict.fromkeys(fit.kernel for fit in fits):
            own = [fit for fit in fits if fit.kernel == name]
            sizes = [fit.shared_bytes for fit in own if fit.shared_bytes is not None]
            if not sizes:
                self._add("compile", CheckFailed(*refusals[name].args, case=label))
            elif not any(fit.fits for fit in own):
                evidence = f"It needs at least {min(sizes) / 1024:.0f} KiB of shared memory."
                self._add("fit", CheckFailed(f"{name} fits no GPU", evidence, "", case=label))
        if unskipped and not self._failed:
            self._warn_of_tuning(unskipped, label, survey.gpu)

    def _warn_of_tuning(self, unskipped: Sequence[Planned], label: str, gpu: Gpu) -> None:
        """It is a warning, since a library's own tuner may catch more errors than Triton's."""
        first = unskipped[0]
        rule = f"on the {gpu.name}, a configuration of {first.call.name} does not compile"
        evidence = (
            f"That holds for {counted(len(unskipped), 'configuration')}, first for {first.label}. "
            "Triton's autotuner does not skip this kind of error, so the first call would raise it."
        )
        self._report.add(
            "compile", CheckFailed(rule, evidence, "", case=label).verdict, warning=True
        )
        self._warned = True

    def _begin_case(self, survey: Survey, case: Any) -> dict[str, list[Planned]]:
        """Count the case, and return the configurations of each kernel that it launches."""
        survey.begin(COMPILING)
        by_kernel: dict[str, list[Planned]] = {}
        for planned in _distinct(survey.launches(case)):
            by_kernel.setdefault(planned.call.name, []).append(planned)
        self._cases += bool(by_kernel)
        return by_kernel

    def withdraw_unless_launchable(self, survey: Survey, feature: str, required: bool) -> None:
        """A feature whose kernels the simulated GPU could not launch has not passed."""
        case = survey.examples[feature]
        for name, configurations in self._begin_case(survey, case).items():
            if why := self._why_unlaunchable(configurations, case, survey.gpu):
                why = f"On the {survey.gpu.name}, {name} {why}"
                survey.withdraw(feature, why)
                if required:
                    rule = f"it cannot be launched with {feature}"
                    self._add("compile", CheckFailed(rule, why, "", case=str(case)))
                return

    def _why_unlaunchable(self, configurations: Sequence[Planned], case: Any, gpu: Gpu) -> str:
        """Empty if one of them compiles and fits."""
        if any((each.constants(), case.dtype) in self._launchable for each in configurations):
            return ""
        sizes, refusal = [], ""
        for each in configurations:
            built = each.compiled(gpu)
            if isinstance(built, WillNotCompile):
                refusal = "  ".join(built.args[1:])
            elif built.shared_bytes > gpu.shared_bytes:
                sizes.append(built.shared_bytes)
            else:
                self._launchable.add((each.constants(), case.dtype))
                return ""
        if sizes:
            limit = gpu.shared_bytes // 1024
            return f"needs {min(sizes) / 1024:.0f} KiB of shared memory, and the limit is {limit}."
        return f"does not compile. {refusal}"

    def compiles(self, survey: Survey, case: Any) -> None:
        """Some configuration of each kernel compiles, for the simulated GPU."""
        for configurations in self._begin_case(survey, case).values():
            for built in (each.compiled(survey.gpu) for each in configurations):
                if not isinstance(built, WillNotCompile):
                    break
                refusal = built
            else:
                self._add("compile", CheckFailed(*refusal.args, case=str(case)))

    def _add(self, kind: str, failure: CheckFailed) -> None:
        """The first is enough: others are likely to follow from it."""
        if not self._failed:
            self._report.add(kind, failure.verdict)
        self._failed = True

    def cover(self) -> None:
        if not self._cases:
            self._report.cover(COMPILING, State.NOT_TRIED, 0, "It launches no Triton kernel.")
        elif self._warned and not self._failed:
            self._report.cover(COMPILING, State.FAILED, self._cases, WARNED)
        else:
            self._report.cover(
                COMPILING, State.FAILED if self._failed else State.PASSED, self._cases
            )
        self._cover_wgmma()

    def _cover_wgmma(self) -> None:
        """A serialised wgmma costs speed and no value, so it is a warning."""
        found = [(name, case) for name, case, serialised in self._with_wgmma if serialised]
        if found:
            others = (
                f" The same happens in {counted(len(found) - 1, 'more build')}."
                if len(found) > 1
                else ""
            )
            evidence = (
                "Each matrix product waits for the one before it, although they could "
                f"overlap.{others}"
            )
            rule = f"on the H100, ptxas serialises the wgmma of {found[0][0]}"
            warning = CheckFailed(rule, evidence, "", case=found[0][1])
            self._report.add("wgmma", warning.verdict, warning=True)
            self._report.cover(SERIALISED, State.FAILED, len(self._with_wgmma), WARNED)
        elif self._with_wgmma:
            self._report.cover(SERIALISED, State.PASSED, len(self._with_wgmma))
