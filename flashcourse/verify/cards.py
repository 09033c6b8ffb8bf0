"""What a kernel needs of each card, and how it does on one that is here."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from flashcourse import workbench
from flashcourse.core.calls import run
from flashcourse.core.checking import CheckFailed, Crashed
from flashcourse.gpus import all_gpus
from flashcourse.judging.kernel_spec import KernelSpec
from flashcourse.lab import devices, trial
from flashcourse.lab.devices import Device
from flashcourse.probes import kernels
from flashcourse.verify.report import Fit, Launcher, Report, Timing
from flashcourse.workbench.layouts import laid_out

# Triton supports sm_80 and later. For an older card it uses no tensor cores, and compiles slowly.
UNSUPPORTED = {"sm_75"}


def fit(
    report: Report,
    answer: Launcher,
    spec: KernelSpec[Any],
    case: Any,
    label: str,
    every: bool = True,
) -> None:
    """Too much for a card is a row of the table. Compiling for none of them is a finding."""
    arguments = spec.arguments(case)
    cards = [card for card in all_gpus() if card.arch not in UNSUPPORTED]
    if not every:  # each kernel takes a second for each architecture
        cards = [card for card in cards if card.arch in workbench.compiler.TARGETS]
    try:
        built = {
            arch: run(answer, kernels.compiled, arch, *arguments, **case.options)
            for arch in sorted({card.arch for card in cards})
        }
    except Crashed:  # the survey has reported it
        return
    for card in cards:
        needs = [(name, n_bytes) for name, n_bytes, *_ in built[card.arch]["kernels"]]
        needs += [(line.split()[0], None) for line in built[card.arch]["refusal"][:1]]
        report.fits += [
            Fit(label, name, card.name, card.arch, n_bytes, card.shared_bytes)
            for name, n_bytes in needs
        ]
    refusals = [each["refusal"] for each in built.values()]
    if all(refusals) and "compile" not in dict(report.findings):
        report.add("compile", CheckFailed(*refusals[-1], case=label).verdict)


@contextlib.contextmanager
def gpu(report: Report) -> Iterator[Device | None]:
    """One that is leased for the block, if there is one and the kernel is safe to run on it.

    It is held alone even while values are checked, since a kernel that autotunes is timing itself.
    """
    found = {card.name: card for card in devices.cards()}
    if not found:
        report.notes.append("There is no GPU here, so nothing was run compiled, or timed.")
        yield None
    elif "bounds" in dict(report.findings):
        report.notes.append("It goes out of bounds, so it was not run on the GPU.")
        yield None
    else:
        with workbench.card(alone=True) as name:
            yield found[name]


def run_compiled(
    report: Report,
    answer: Launcher,
    spec: KernelSpec[Any],
    cases: Iterable[Any],
    device: Device,
) -> None:
    """Reports the first case that is wrong."""
    for case in cases:
        expected = spec.expected(case)
        arguments = laid_out(case.layout, *(x.to(device.name) for x in spec.inputs(case)))
        try:
            result = answer(*arguments, **case.options)
            device.synchronize()
        except Exception as error:
            rule = f"it raised {type(error).__name__} on {device.model}"
            return report.add("gpu", CheckFailed(rule, str(error), case=str(case)).verdict)
        returned = [result] if isinstance(result, torch.Tensor) else result
        for (name, (exact, allowed, _)), got in zip(expected.items(), returned, strict=False):
            error_size = float((got.detach().cpu().double() - exact).abs().max())
            if not error_size <= allowed:
                evidence = f"Largest error {error_size:.2g}; {allowed:.1g} is allowed."
                wrong = CheckFailed(
                    f"{name} is wrong on {device.model}", evidence, "", case=str(case)
                )
                return report.add("gpu", wrong.verdict)
    return report.notes.append(f"Its values were checked on {device.model} too.")


def time_beside(
    report: Report, case: str, device: Device, ours: Callable[[], Any], sdpa: Callable[[], Any]
) -> None:
    seconds = functools.partial(trial.seconds, device=device)
    try:
        report.timings.append(Timing(case, device.model, seconds(ours), seconds(sdpa)))
    except Exception as error:
        report.notes.append(f"Not timed at {case}: {' '.join(trial.label(error))}")
