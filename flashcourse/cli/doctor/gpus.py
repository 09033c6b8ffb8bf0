"""The doctor's checks of the GPUs: the driver, the tools, the queue, each GPU, and the ring."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from flashcourse.cli.doctor import driver, toolchain, trial_runner
from flashcourse.cli.doctor.diagnostics import REINSTALL, Diagnostic, version
from flashcourse.cli.doctor.driver import TorchView, VisibleGpu
from flashcourse.leases import listing, nvml, queue
from flashcourse.leases.nvml import Driver

WAIT_SECONDS = 10
"""How long the doctor waits in the queue for a GPU that is leased."""
TRIAL_SECONDS = 120
RING_SECONDS = 180


def _queue(torch: TorchView) -> Diagnostic:
    try:
        tickets = queue.tickets()
        queue.try_joining()
    except queue.NoLease as error:
        detail, _, fix = str(error).partition("\n")
        return Diagnostic("leases", "broken", detail, fix)
    lines = listing.lines(tickets, {gpu.uuid: gpu.name for gpu in torch.gpus})
    return Diagnostic(
        "leases", "ok", "\n".join(lines or [f"None. The queue is in {queue.location()}"])
    )


def _try_gpu(gpu: VisibleGpu, torch: TorchView, found: Driver) -> Diagnostic:
    subject = f"GPU {gpu.name.removeprefix('cuda:')}"
    about = f"{gpu.model}, sm_{gpu.capability}, {gpu.memory_bytes / 2**30:.0f} GiB."
    with_triton = bool(version("triton"))
    trial = ("kernel", str(WAIT_SECONDS), gpu.name, "triton" if with_triton else "")
    answer = trial_runner.run(*trial, seconds=TRIAL_SECONDS)
    if "busy" in answer:
        fix = "Run the doctor again when it is free."
        return Diagnostic(
            subject, "optional", f"{about} Not tried: another process has leased it.", fix
        )
    if "error" not in answer:
        about += " A Triton kernel ran on it." if with_triton else " A kernel ran on it."
        if gpu.capability < 80:
            about += " Triton uses no tensor cores before sm_80."
        return Diagnostic(subject, "ok", about)
    fix = "Fix the problems marked above. If there are none, see `nvidia-smi -q` and `dmesg | grep Xid`."
    if torch.compiled_for and not driver.runs_on(torch.compiled_for, gpu.capability):
        about += " This torch has no code for it."
        fix = driver.install_line(torch, found) or "Leave it out with CUDA_VISIBLE_DEVICES."
    elif "out of memory" in answer["error"]:
        fix = "`nvidia-smi` shows which processes are using its memory. Shut down idle notebooks."
    elif "libcuda" in answer["error"]:
        fix = "Run `ldconfig`, or set TRITON_LIBCUDA_PATH to the folder of libcuda.so.1."
    return Diagnostic(subject, "broken", f"{about} A kernel failed: {answer['error']}", fix)


def _try_ring(gpus: list[VisibleGpu]) -> Diagnostic:
    models = Counter(gpu.model for gpu in gpus)
    names = [gpu.name for gpu in gpus if gpu.model == max(models, key=models.__getitem__)]
    if len(names) < 2 or sys.platform != "linux":
        detail = "NCCL needs Linux and two working GPUs of one model. Notebook 08 will use the CPU."
        return Diagnostic("ring", "optional", detail)
    trial = ("ring", str(WAIT_SECONDS), *names)
    answer = trial_runner.run(*trial, seconds=RING_SECONDS)
    if "busy" in answer:
        fix = "Run the doctor again when they are free."
        return Diagnostic("ring", "optional", "Not tried: other processes have leased GPUs.", fix)
    if "error" not in answer:
        return Diagnostic("ring", "ok", f"A message passed around {', '.join(names)}, over NCCL.")
    detail = f"A message could not be passed around the ring: {answer['error']}."
    fix = (
        "In a container, enlarge /dev/shm. For a log, set NCCL_DEBUG=INFO NCCL_DEBUG_FILE=nccl.%p."
    )
    if os.environ.get("NCCL_P2P_DISABLE") != "1":
        again = trial_runner.run(*trial, seconds=RING_SECONDS, NCCL_P2P_DISABLE="1")
        if not again:
            detail += " It worked with NCCL_P2P_DISABLE=1."
            fix = "Set NCCL_P2P_DISABLE=1 for everybody, as in JupyterHub's c.Spawner.environment."
        elif "busy" in again:
            fix = f"Try NCCL_P2P_DISABLE=1. {fix}"
        else:
            detail += " NCCL_P2P_DISABLE=1 did not help."
    return Diagnostic("ring", "broken", detail, fix)


def examine() -> Iterator[Diagnostic]:
    found, answer = nvml.read(), trial_runner.run("view", seconds=TRIAL_SECONDS)
    if "error" in answer:
        fix = REINSTALL
        if found:
            fix += " If it hung or crashed, try `nvidia-smi`, and reboot."
        yield Diagnostic("GPU", "broken", f"torch could not look for a GPU: {answer['error']}", fix)
        return
    answer["gpus"] = [VisibleGpu(**gpu) for gpu in answer["gpus"]]
    torch = TorchView(**answer)
    yield driver.diagnose(torch, found, os.environ.get("CUDA_VISIBLE_DEVICES"))
    if version("triton"):
        yield from toolchain.c_compiler(has_gpu=bool(torch.gpus or (found and found.version)))
    yield from toolchain.optional_backends(torch)
    if not torch.gpus:
        return
    leases = _queue(torch)
    yield leases
    if leases.state == "broken":
        return
    with ThreadPoolExecutor(len(torch.gpus)) as pool:
        tried = list(pool.map(lambda gpu: _try_gpu(gpu, torch, found or Driver()), torch.gpus))
    yield from tried
    yield _try_ring(
        [gpu for gpu, it in zip(torch.gpus, tried, strict=True) if it.state != "broken"]
    )
