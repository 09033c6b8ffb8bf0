"""What the doctor does with torch: `python -m flashcourse.cli.doctor.trials NAME ARGUMENT...`.

Prints one line of JSON, after ANSWER. An exception is reported in that line too.
"""

import json
import platform
import re
import sys
import warnings
from dataclasses import asdict
from typing import Any

import torch
import torch.distributed as dist

from flashcourse.cli.doctor.driver import TorchView, VisibleGpu
from flashcourse.cli.doctor.trial_runner import ANSWER
from flashcourse.lab import devices
from flashcourse.leases import gpus, holding
from flashcourse.leases.scheduling import Request
from flashcourse.ring import ranks


def view() -> dict[str, Any]:
    found, compiled_for, problems = [], [], []
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            # Not device_count() alone, which asks the driver, and so counts GPUs that CUDA refuses.
            for name, uuid in gpus.uuids().items():
                gpu = torch.cuda.get_device_properties(name)
                capability = 10 * gpu.major + gpu.minor
                found.append(VisibleGpu(name, gpu.name, uuid, capability, gpu.total_memory))
            compiled_for = re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))
        except Exception as error:
            problems.append(str(error))
    problems += [str(warning.message) for warning in caught or ()]
    host = "aarch64" if platform.machine() == "aarch64" else "x86_64"
    # torch 2.11 has one set of architectures for each CUDA version, and 2.13 has one for each host.
    builds = {
        cuda: codes.get(host, ()) if isinstance(codes, dict) else codes
        for cuda, codes in getattr(torch.cuda, "PYTORCH_RELEASES_CODE_CC", {}).items()
    }
    seen = TorchView(
        version=str(torch.__version__),
        cuda=torch.version.cuda or "",
        compiled_for=[int(code) for code in compiled_for],
        builds={cuda: sorted(codes) for cuda, codes in builds.items()},
        gpus=found,
        problem=" ".join("".join(problems[:1]).split())[:300],
    )
    return asdict(seen)


def kernel(wait_seconds: str, name: str, with_triton: str) -> dict[str, Any]:
    """Launch one of torch's own kernels, and then one of Triton's."""
    request = Request("the doctor", gpus.request_for("", [name]).gpus, alone=False)
    with (
        holding.hold(request, float(wait_seconds)),
        gpus.current(request.work, alone=False) as device,
    ):
        x = torch.arange(64, device=device)
        if with_triton:
            from flashcourse.cli.doctor.kernel import double

            double[(1,)](x, N=len(x))
        else:
            x *= 2
        right = x.tolist() == list(range(0, 128, 2))
    return {} if right else {"error": "the kernel ran, and gave wrong numbers"}


def pass_a_number() -> int:
    me, size = dist.get_rank(), dist.get_world_size()
    mine, theirs = (torch.full((1,), x, device=ranks.device()) for x in (me, -1))
    transfers = (
        dist.P2POp(dist.isend, mine, (me + 1) % size),
        dist.P2POp(dist.irecv, theirs, (me - 1) % size),
    )
    for request in dist.batch_isend_irecv(list(transfers)):
        request.wait()
    return int(theirs.item())


def ring(wait_seconds: str, *names: str) -> dict[str, Any]:
    with gpus.exclusive("the doctor", names, float(wait_seconds)):
        outcome = ranks.launch([pass_a_number], [devices.Device(name, "") for name in names])
    if outcome.failure:
        return {"error": outcome.failure.headline}
    right = outcome.results[0] == [(rank - 1) % len(names) for rank in range(len(names))]
    return {} if right else {"error": "the received message differs from the one that was sent"}


def main(name: str, *arguments: str) -> None:
    try:
        answer = globals()[name](*arguments)
    except TimeoutError as position:
        answer = {"busy": str(position)}
    except Exception as error:
        answer = {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"}
    print(f"\n{ANSWER}{json.dumps(answer)}", flush=True)


if __name__ == "__main__":
    # From the imported copy, so that the ranks can find `pass_a_number` by its name.
    from flashcourse.cli.doctor import trials

    trials.main(*sys.argv[1:])
