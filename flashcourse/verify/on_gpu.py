"""With a real GPU at hand, run the cases compiled too, and time the function."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from flashcourse import gpus, workbench
from flashcourse.core.checking import CheckFailed
from flashcourse.lab import devices, trial
from flashcourse.lab.devices import Device
from flashcourse.verify.report import Report, State, Timing, Unusable
from flashcourse.verify.survey import Survey
from flashcourse.workbench import simulation
from flashcourse.workbench.simulation import Simulation

REAL_GPU = "a real GPU"


def simulated(name: str = "") -> gpus.Gpu:
    """The GPU to simulate: the named one, or one like the machine's own, or the H100."""
    if not name and torch.cuda.is_available():
        with contextlib.suppress(ValueError):
            return gpus.of_arch("sm_{}{}".format(*torch.cuda.get_device_capability()))
    try:
        return gpus.gpu(name or "H100")
    except ValueError as error:
        raise Unusable(str(error)) from None


def importing(name: str = "") -> contextlib.AbstractContextManager[Simulation]:
    """For importing a function's file. With a real GPU, the file is to see that one."""
    gpu = simulated(name)
    if torch.cuda.is_available():
        return contextlib.nullcontext(Simulation(gpu, asked=True))
    return simulation.running(gpu)


@contextlib.contextmanager
def leased(report: Report) -> Iterator[Device | None]:
    """A GPU that is leased for the block, if there is one and the kernel is safe to run on it.

    It is held alone even while values are checked, since a kernel that autotunes is timing itself.
    """
    found = {device.name: device for device in devices.cards()}
    if not found:
        report.cover(REAL_GPU, State.NOT_TRIED, 0, "There is none here, so nothing ran compiled.")
        yield None
    elif {"bounds", "endless"} & {fault.kind for fault in report.findings}:
        report.cover(REAL_GPU, State.NOT_TRIED, 0, "It goes out of bounds, or does not end.")
        yield None
    else:
        with workbench.card(alone=True) as name:
            yield found[name]


def _failure(survey: Survey, case: Any, device: Device) -> CheckFailed | None:
    try:
        result = survey.function(*survey.spec.arguments(case, device.name), **case.options)
        device.synchronize()
    except Exception as error:
        return CheckFailed(f"it raised {type(error).__name__} on {device.model}", str(error))
    returned = [result] if isinstance(result, torch.Tensor) else result
    expected = survey.spec.expected(case)
    for (name, (exact, allowed, _)), got in zip(expected.items(), returned, strict=False):
        error_size = float((got.detach().cpu().double() - exact).abs().max())
        if name not in survey.runner.allowances.without and not error_size <= allowed:
            evidence = f"Largest error {error_size:.2g}; {allowed:.1g} is allowed."
            return CheckFailed(f"{name} is wrong on {device.model}", evidence, "")
    return None


def run_compiled(
    report: Report, passes: Iterable[tuple[Survey, Sequence[Any]]], device: Device
) -> None:
    """Reports the first case that is wrong."""
    count = 0
    for survey, cases in passes:
        for case in cases:
            count += 1
            if failure := _failure(survey, case, device):
                report.add("gpu", failure.amend(case=str(case)).verdict)
                return report.cover(REAL_GPU, State.FAILED, count, device.model)
    return report.cover(REAL_GPU, State.PASSED if count else State.NOT_TRIED, count, device.model)


def time_beside(
    report: Report, case: str, device: Device, ours: Callable[[], Any], sdpa: Callable[[], Any]
) -> None:
    seconds = functools.partial(trial.seconds, device=device)
    try:
        report.timings.append(Timing(case, device.model, seconds(ours), seconds(sdpa)))
    except Exception as error:
        report.notes.append(f"Not timed at {case}: {' '.join(trial.label(error))}")
