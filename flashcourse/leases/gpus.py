"""The GPUs that torch sees, and leases on them. With no GPU, nothing here touches the queue."""

import contextlib
import gc
import time
from collections.abc import Iterator, Mapping, Sequence

import torch

from flashcourse.leases import holding, nvml, queue
from flashcourse.leases.scheduling import Request

BUSY_SHARE = 0.2
# A class's idle notebooks hold much of a GPU's memory without slowing it.
FULL_SHARE = 0.85
# The driver averages utilisation over as much as a second, so a lease that has ended may still show.
SETTLE_SECONDS = 1.2

_with_context: list[str] = []
"""The GPUs that this process has used, the latest last. Its context stays on each until it ends."""


def uuids() -> dict[str, str]:
    """Each GPU's UUID by torch's name for it. Only the UUID is the same in every process."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    # Reading a GPU's properties makes no context on it.
    return {f"cuda:{i}": str(torch.cuda.get_device_properties(i).uuid) for i in range(count)}


def loads() -> dict[str, float]:
    """Each GPU's load by its UUID: the share of its time in use, or of its memory if that is nearly full."""
    driver, found = nvml.read(), {}
    for gpu in driver.gpus if driver else ():
        memory = gpu.memory_in_use or 0.0
        found[gpu.uuid] = max(gpu.time_in_use or 0.0, memory if memory > FULL_SHARE else 0.0)
    return found


def outside_loads() -> dict[str, float]:
    """Each GPU's load from work that took no lease, by its name. An unknown load counts as zero."""
    names = uuids()

    def look() -> dict[str, float]:
        before, load, after = queue.tickets(), loads(), queue.tickets()
        leased = {gpu for ticket in before + after for gpu in ticket.held}
        return {
            name: 0.0 if uuid in leased else load.get(uuid, 0.0) for name, uuid in names.items()
        }

    found = look() if names else {}
    if any(load > BUSY_SHARE for load in found.values()):
        time.sleep(SETTLE_SECONDS)
        found = {name: min(load, found[name]) for name, load in look().items()}
    return found


def least_loaded(load: Mapping[str, float]) -> list[str]:
    """The GPUs that outside work leaves free. If it leaves none, all, the least busy first."""
    idle = [name for name in load if load[name] <= BUSY_SHARE]
    return idle or sorted(load, key=load.__getitem__)


def available() -> list[str]:
    """The GPUs to choose from. Those before sm_80, where Triton uses no tensor cores, are a last resort."""
    names = least_loaded(outside_loads())
    return [name for name in names if torch.cuda.get_device_properties(name).major >= 8] or names


def request_for(work: str, names: Sequence[str], count: int = 1) -> Request:
    """A request for `count` of these GPUs, for other processes to measure on."""
    known = uuids() if names else {}
    if missing := [name for name in names if name not in known]:
        raise ValueError(
            f"there is no {missing[0]} here; torch sees {', '.join(known) or 'no GPU'}"
        )
    return Request(work, tuple(known[name] for name in names), count)


def exclusive(
    work: str, names: Sequence[str], limit_seconds: float | None = None
) -> contextlib.AbstractContextManager[object]:
    """Lease all of these GPUs at once, for other processes to measure on. "cpu" needs no lease."""
    wanted = [name for name in dict.fromkeys(names) if name != "cpu"]
    if not wanted:
        return contextlib.nullcontext()
    return holding.hold(request_for(work, wanted, len(wanted)), limit_seconds)


def _free_cached_memory() -> None:
    """Free the memory that torch keeps from dead tensors, which no other process could use."""
    if _with_context and torch.cuda.memory_reserved():
        gc.collect()
        with contextlib.suppress(RuntimeError):  # after a stray access, CUDA fails every call
            torch.cuda.empty_cache()


def end_cell() -> None:
    """Release all leases and cached memory. By a cell's end, a demo's tensors have gone too."""
    holding.release()
    _free_cached_memory()


@contextlib.contextmanager
def current(work: str, alone: bool, among: Sequence[str] = ()) -> Iterator[str]:
    """Lease one GPU for this process's own work, and make it current. With no GPU, it gives "cpu"."""
    names = {uuid: name for name, uuid in uuids().items()}
    if not names:
        yield "cpu"
        return
    # Inside another block, stay on the GPU where its tensors are.
    inherited = [names[gpu] for gpu in holding.held() if not among or names[gpu] in among]
    candidates = request_for(work, inherited or among or available()).gpus
    outer = _with_context[-1:] if holding.held() else []
    with holding.hold(
        Request(work, candidates, alone=alone, with_context=tuple(_with_context))
    ) as (gpu,):
        _use(gpu, names[gpu])
        try:
            yield names[gpu]
            torch.cuda.synchronize(names[gpu])
        except BaseException:
            with contextlib.suppress(RuntimeError):  # it would hide the first error
                torch.cuda.synchronize(names[gpu])
            raise
        finally:
            _free_cached_memory()
            # Only an outer block's GPU is made current again. Any other would get a context.
            for previous in outer:
                with contextlib.suppress(RuntimeError):
                    _use(previous, names[previous])


def _use(gpu: str, name: str) -> None:
    torch.cuda.set_device(name)
    _with_context[:] = [*(other for other in _with_context if other != gpu), gpu]
