"""The doctor's round of the GPUs: the driver, the tools, the queue, each card, and the ring."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from flashcourse.cli.doctor import driver, toolchain, trial_runner
from flashcourse.cli.doctor.diagnostics import REINSTALL, Diagnostic, version
from flashcourse.cli.doctor.driver import SeenCard, TorchView
from flashcourse.leases import board, listing, nvml
from flashcourse.leases.nvml import Driver

WAIT_SECONDS = 10
"""For a card that is leased. The doctor takes its turn like anybody, but not for long."""
TRIAL_SECONDS = 120
RING_SECONDS = 180


def _queue(torch: TorchView) -> Diagnostic:
    try:
        tickets = board.tickets()
        board.try_joining()
    except board.NoLease as error:
        detail, _, cure = str(error).partition("\n")
        return Diagnostic("leases", "broken", detail, cure)
    lines = listing.lines(tickets, {card.uuid: card.name for card in torch.cards})
    return Diagnostic("leases", "ok", "\n".join(lines or [f"None, in {board.location()}"]))


def _card(card: SeenCard, torch: TorchView, found: Driver) -> Diagnostic:
    subject = f"GPU {card.name.removeprefix('cuda:')}"
    about = f"{card.model}, sm_{card.capability}, {card.memory_bytes / 2**30:.0f} GiB."
    with_triton = bool(version("triton"))
    answer = trial_runner.run(
        "kernel", str(WAIT_SECONDS), card.name, "triton" * with_triton, seconds=TRIAL_SECONDS
    )
    if "busy" in answer:
        cure = "Run the doctor again when it is free."
        return Diagnostic(subject, "optional", f"{about} Not tried: it is leased.", cure)
    if "error" not in answer:
        old = " Triton uses no tensor cores before sm_80." * (card.capability < 80)
        return Diagnostic(
            subject, "ok", f"{about} A {'Triton ' * with_triton}kernel ran on it.{old}"
        )
    cure = "Mend what is marked above. If nothing is, see `nvidia-smi -q` and `dmesg | grep Xid`."
    if torch.compiled_for and not driver.runs_on(torch.compiled_for, card.capability):
        about += " This torch has no code for it."
        cure = driver.install_line(torch, found) or "Leave it out with CUDA_VISIBLE_DEVICES."
    elif "out of memory" in answer["error"]:
        cure = "`nvidia-smi` shows whose processes fill it. Shut idle kernels down."
    elif "libcuda" in answer["error"]:
        cure = "Run `ldconfig`, or set TRITON_LIBCUDA_PATH to the folder of libcuda.so.1."
    return Diagnostic(subject, "broken", f"{about} A kernel failed: {answer['error']}", cure)


def _ring(cards: list[SeenCard]) -> Diagnostic:
    models = Counter(card.model for card in cards)
    names = [card.name for card in cards if card.model == max(models, key=models.__getitem__)]
    if len(names) < 2 or sys.platform != "linux":
        detail = (
            "NCCL needs Linux and two working cards of one model. Notebook 08 will use the CPU."
        )
        return Diagnostic("ring", "optional", detail)
    trial = ("ring", str(WAIT_SECONDS), *names)
    answer = trial_runner.run(*trial, seconds=RING_SECONDS)
    if "busy" in answer:
        cure = "Run the doctor again when they are free."
        return Diagnostic("ring", "optional", "Not tried: cards are leased.", cure)
    if "error" not in answer:
        return Diagnostic("ring", "ok", f"A message went round {', '.join(names)}, over NCCL.")
    detail = f"No message went round: {answer['error']}."
    cure = (
        "In a container, enlarge /dev/shm. For a log, set NCCL_DEBUG=INFO NCCL_DEBUG_FILE=nccl.%p."
    )
    if os.environ.get("NCCL_P2P_DISABLE") != "1":
        again = trial_runner.run(*trial, seconds=RING_SECONDS, NCCL_P2P_DISABLE="1")
        if not again:
            detail += " One did with NCCL_P2P_DISABLE=1."
            cure = "Set NCCL_P2P_DISABLE=1 for everybody, as in JupyterHub's c.Spawner.environment."
        elif "busy" in again:
            cure = f"Try NCCL_P2P_DISABLE=1. {cure}"
        else:
            detail += " NCCL_P2P_DISABLE=1 did not help."
    return Diagnostic("ring", "broken", detail, cure)


def examine() -> Iterator[Diagnostic]:
    found, answer = nvml.read(), trial_runner.run("view", seconds=TRIAL_SECONDS)
    if "error" in answer:
        cure = REINSTALL + " If it hung or crashed, try `nvidia-smi`, and reboot." * bool(found)
        yield Diagnostic("GPU", "broken", f"torch could not look for one: {answer['error']}", cure)
        return
    answer["cards"] = [SeenCard(**card) for card in answer["cards"]]
    torch = TorchView(**answer)
    yield driver.judge(torch, found, os.environ.get("CUDA_VISIBLE_DEVICES"))
    if version("triton"):
        yield from toolchain.c_compiler(has_gpu=bool(torch.cards or (found and found.version)))
    yield from toolchain.peers(torch)
    if not torch.cards:
        return
    queue = _queue(torch)
    yield queue
    if queue.state == "broken":
        return
    with ThreadPoolExecutor(len(torch.cards)) as pool:
        tried = list(pool.map(lambda card: _card(card, torch, found or Driver()), torch.cards))
    yield from tried
    yield _ring([card for card, it in zip(torch.cards, tried, strict=True) if it.state != "broken"])
