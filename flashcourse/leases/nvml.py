"""Read the state of the NVIDIA driver and its GPUs, through NVIDIA's nvidia-ml-py.

The library is called in a child process, since a broken driver can hang or crash its caller.
"""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from flashcourse.core import subprocesses

LIMIT_SECONDS = 20.0
NOT_INSTALLED = "nvidia-ml-py is not installed"


@dataclass(frozen=True)
class Gpu:
    """A field is None if this GPU or its driver does not report it."""

    uuid: str
    """As torch gives it, with no "GPU-" in front."""
    capability: int | None
    """89 for sm_89."""
    exclusive: bool
    """Whether its compute mode admits only one process."""
    time_in_use: float | None
    memory_in_use: float | None
    """Both are shares, from 0 to 1."""


@dataclass(frozen=True)
class Driver:
    version: str = ""
    gpus: tuple[Gpu, ...] = ()
    error: str = ""
    """Why the state could not be read."""
    is_broken: bool = False
    """Whether that error shows a fault. Others also occur on a healthy machine with no GPU."""


def read() -> Driver | None:
    """The driver's state, or None if no NVIDIA driver is installed."""
    command = subprocesses.python("-m", __name__)
    finished = subprocesses.run(command, LIMIT_SECONDS, subprocesses.environment())
    if finished.status is None:
        return Driver(error=f"it did not answer in {LIMIT_SECONDS:g} s", is_broken=True)
    for line in finished.output.splitlines():  # there may be warnings too
        if line.startswith('{"driver": '):
            found = json.loads(line)["driver"]
            return found and Driver(**found | {"gpus": tuple(Gpu(**g) for g in found["gpus"])})
    error = f"its process ended with status {finished.status}. {finished.last_line}"
    return Driver(error=error.strip(), is_broken=True)


def _read_gpu(index: int) -> Gpu | None:
    import pynvml

    def ask(query: Callable[[Any], Any], subject: Any) -> Any:
        try:
            return query(subject)
        except pynvml.NVMLError:
            return None

    handle = ask(pynvml.nvmlDeviceGetHandleByIndex, index)
    if handle is None or not (uuid := ask(pynvml.nvmlDeviceGetUUID, handle)):
        return None
    capability = ask(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    mode = ask(pynvml.nvmlDeviceGetComputeMode, handle)
    rates = ask(pynvml.nvmlDeviceGetUtilizationRates, handle)
    memory = ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return Gpu(
        uuid=uuid.removeprefix("GPU-"),
        capability=10 * capability[0] + capability[1] if capability else None,
        exclusive=mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
        time_in_use=rates.gpu / 100 if rates else None,
        memory_in_use=memory.used / memory.total if memory and memory.total else None,
    )


def _read_here() -> Driver | None:
    try:
        import pynvml
    except ImportError:
        return Driver(error=NOT_INSTALLED)
    try:
        pynvml.nvmlInit()
        gpus = map(_read_gpu, range(pynvml.nvmlDeviceGetCount()))
        driver = Driver(pynvml.nvmlSystemGetDriverVersion(), tuple(filter(None, gpus)))
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            return None
        needs_reboot = error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH
        return Driver(error=str(error), is_broken=needs_reboot)
    return driver if driver.gpus else Driver(error="it finds no GPU")


if __name__ == "__main__":
    state = _read_here()
    print(json.dumps({"driver": state and asdict(state)}))
