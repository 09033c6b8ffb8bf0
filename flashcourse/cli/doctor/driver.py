"""Whether the NVIDIA driver, torch's build and the GPUs suit one another."""

from collections.abc import Sequence
from dataclasses import dataclass

from flashcourse.cli.doctor.diagnostics import Diagnostic
from flashcourse.leases.nvml import NOT_INSTALLED, Driver

# By CUDA's major version. NVIDIA, "CUDA Compatibility", under "Minor Version Compatibility".
OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}
# Later releases of torch list their own builds, and the compute capabilities that each has code for.
BUILDS = {"12.6": [50, 60, 70, 75, 80, 86, 90], "13.0": [75, 80, 86, 90, 100, 120]}
NO_GPU = "None. Every exercise and check runs on the CPU; only ungraded GPU demos are left out."


@dataclass(frozen=True)
class VisibleGpu:
    name: str
    model: str
    uuid: str
    capability: int
    memory_bytes: int


@dataclass(frozen=True)
class TorchView:
    version: str
    cuda: str
    """The CUDA version, which is empty for a CPU build."""
    compiled_for: list[int]
    builds: dict[str, list[int]]
    gpus: list[VisibleGpu]
    problem: str
    """What torch warned of, or raised, in looking for GPUs."""


def runs_on(compiled_for: Sequence[int], capability: int) -> bool:
    return any(code // 10 == capability // 10 and code <= capability for code in compiled_for)


def _oldest_driver(cuda: str) -> int:
    return OLDEST_DRIVER.get(int(cuda.partition(".")[0]), 0)


def _accepts(driver: Driver, cuda: str) -> bool:
    return not driver.version or int(driver.version.partition(".")[0]) >= _oldest_driver(cuda)


def install_line(torch: TorchView, driver: Driver) -> str:
    """The command that installs this release of torch in a build for this driver and these GPUs."""
    wanted = [gpu.capability for gpu in driver.gpus if gpu.capability]
    wanted = wanted or [gpu.capability for gpu in torch.gpus]
    suited = [
        cuda
        for cuda, codes in (torch.builds or BUILDS).items()
        if _oldest_driver(cuda)
        and _accepts(driver, cuda)
        and all(runs_on(codes, c) for c in wanted)
    ]
    if not suited:
        return ""
    tag = "cu" + min(suited, key=lambda cuda: (-_oldest_driver(cuda), float(cuda))).replace(".", "")
    release = torch.version.partition("+")[0]
    return f"pip install torch=={release}+{tag} --index-url https://download.pytorch.org/whl/{tag}"


def diagnose(torch: TorchView, driver: Driver | None, visible: str | None) -> Diagnostic:
    """The finding about the driver. `visible` is the value of CUDA_VISIBLE_DEVICES."""
    if torch.gpus:
        prefix = f"{driver.version}, " if driver and driver.version else ""
        if driver and any(gpu.exclusive for gpu in driver.gpus):
            detail = (
                f"{prefix}with GPUs in exclusive mode, where an idle notebook blocks other users."
            )
            return Diagnostic("driver", "broken", detail, "nvidia-smi --compute-mode=DEFAULT")
        detail = f"{prefix}accepted by torch's build for CUDA {torch.cuda}"
        if driver and driver.error:
            detail += f". Its version and compute mode could not be read: {driver.error}"
        return Diagnostic("driver", "ok", detail)
    if driver is None or driver.error == NOT_INSTALLED:
        return Diagnostic("GPU", "optional", f"{NO_GPU} {torch.problem}".strip())
    if driver.error:
        fix = (
            "If the machine has a GPU: reboot after a driver update, or else reinstall the driver."
        )
        detail = f"The NVIDIA driver could not be read: {driver.error}"
        return Diagnostic("driver", "broken" if driver.is_broken else "optional", detail, fix)
    line = install_line(torch, driver)
    if not torch.cuda:
        detail = f"{driver.version} is installed, but this torch is a CPU build."
        return Diagnostic("driver", "optional", detail, line or "Update the driver first.")
    if not _accepts(driver, torch.cuda):
        oldest = _oldest_driver(torch.cuda)
        detail = (
            f"{driver.version} is too old for this torch, which is built for CUDA {torch.cuda} and "
            f"needs {oldest} or newer. Until then everything runs on the CPU."
        )
        fix = f"Update the driver to {oldest} or newer" + (f", or:\n{line}" if line else ".")
        return Diagnostic("driver", "broken", detail, fix)
    if visible is not None and not torch.problem:
        detail = f"CUDA_VISIBLE_DEVICES={visible!r} hides every GPU."
        return Diagnostic("GPU", "optional", detail, "unset CUDA_VISIBLE_DEVICES")
    detail = f"{driver.version} has GPUs, but torch finds none. {torch.problem}".strip()
    fix = "Check that this account can open /dev/nvidia*. After a driver update, reboot."
    return Diagnostic("driver", "broken", detail, fix)
