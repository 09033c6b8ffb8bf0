"""Whether the NVIDIA driver, torch's build and the cards suit one another."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from flashcourse.cli.doctor.diagnostics import Diagnostic, output

# By CUDA's major version. NVIDIA, "CUDA Compatibility", under "Minor Version Compatibility".
OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}
# Later releases of torch list their own builds, and the compute capabilities that each has code for.
BUILDS = {"12.6": [50, 60, 70, 75, 80, 86, 90], "13.0": [75, 80, 86, 90, 100, 120]}
NO_GPU = "None. Every exercise and check runs on the CPU; only ungraded GPU demos are left out."


@dataclass(frozen=True)
class Driver:
    """What nvidia-smi says."""

    version: str = ""
    capabilities: tuple[int, ...] = ()
    """Of the cards: 89 for sm_89."""
    exclusive: bool = False
    error: str = ""


@dataclass(frozen=True)
class SeenCard:
    name: str
    model: str
    uuid: str
    capability: int
    memory_bytes: int


@dataclass(frozen=True)
class TorchView:
    version: str
    cuda: str
    """Empty for a CPU build."""
    compiled_for: list[int]
    builds: dict[str, list[int]]
    cards: list[SeenCard]
    complaint: str
    """What torch warned of, or raised, in looking for cards."""


def find() -> Driver | None:
    if not shutil.which("nvidia-smi"):
        return None

    def ask(fields: str) -> tuple[bool, str]:
        return output("nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader")

    worked, table = ask("driver_version,compute_mode")
    if not (worked and table[:1].isdigit()):
        return Driver(error=" ".join(table.split())[:200] or "it printed nothing")
    # Asked apart, since an old driver refuses the whole query for a field that it does not know.
    numbers = (line.strip().replace(".", "") for line in ask("compute_cap")[1].splitlines())
    capabilities = tuple(int(number) for number in numbers if number.isdigit())
    return Driver(table.partition(",")[0], capabilities, "Exclusive" in table)


def runs_on(compiled_for: Sequence[int], capability: int) -> bool:
    return any(code // 10 == capability // 10 and code <= capability for code in compiled_for)


def _oldest_driver(cuda: str) -> int:
    return OLDEST_DRIVER.get(int(cuda.partition(".")[0]), 0)


def _accepts(driver: Driver, cuda: str) -> bool:
    return not driver.version or int(driver.version.partition(".")[0]) >= _oldest_driver(cuda)


def install_line(torch: TorchView, driver: Driver) -> str:
    """For the same torch, in a build that this driver accepts and that has code for these cards."""
    wanted = driver.capabilities or [card.capability for card in torch.cards]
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


def judge(torch: TorchView, driver: Driver | None, visible: str | None) -> Diagnostic:
    """`visible` is CUDA_VISIBLE_DEVICES."""
    if torch.cards:
        told = f"{driver.version}, " if driver and driver.version else ""
        if driver and driver.exclusive:
            detail = f"{told}with cards in exclusive mode, where an idle notebook keeps others out."
            return Diagnostic("driver", "broken", detail, "nvidia-smi --compute-mode=DEFAULT")
        return Diagnostic("driver", "ok", f"{told}accepted by torch's build for CUDA {torch.cuda}")
    if driver is None:
        return Diagnostic("GPU", "optional", f"{NO_GPU} {torch.complaint}".strip())
    if driver.error:
        cure = (
            "If the machine has a card: reboot after a driver update, or else reinstall the driver."
        )
        # The program also comes with images and packages for machines that have no card.
        is_broken = "mismatch" in driver.error or "not answer" in driver.error
        detail = f"nvidia-smi fails: {driver.error}"
        return Diagnostic("driver", "broken" if is_broken else "optional", detail, cure)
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
        cure = f"Update the driver to {oldest} or newer" + (f", or:\n{line}" if line else ".")
        return Diagnostic("driver", "broken", detail, cure)
    if visible is not None and not torch.complaint:
        detail = f"None is left by CUDA_VISIBLE_DEVICES={visible!r}."
        return Diagnostic("GPU", "optional", detail, "unset CUDA_VISIBLE_DEVICES")
    detail = f"{driver.version} has cards, but torch finds none. {torch.complaint}".strip()
    cure = "Check that this account can open /dev/nvidia*. After a driver update, reboot."
    return Diagnostic("driver", "broken", detail, cure)
