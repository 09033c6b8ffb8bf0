"""`make gpu-report`: the benchmark and the tests marked `gpu`, within eight minutes.

Writes gpu-report.json, gpu-report.png, step_times.json and the logs to $OUT, or else to build/. Exits 0
only if the tests pass and the tuned kernels meet every target.
"""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from benchmarks import gpu_targets
from flashcourse import gpus, step_times
from flashcourse.core import subprocesses
from flashcourse.lab import backends, devices, results, rooflines, sweep, table, workloads
from flashcourse.lab.backends import CUDNN, EFFICIENT, FLASH, FLEX, TUNED, Backend
from flashcourse.lab.devices import Device
from flashcourse.lab.results import Results
from flashcourse.lab.workloads import Workload
from flashcourse.leases import nvml
from flashcourse.plots import sweeps

ROOT = Path(__file__).resolve().parents[1]
TESTS = ROOT / "tests" / "gpu"
SWEEP_SECONDS = 240
PEERS_SECONDS = 45
CELL_SECONDS = 90
STEPS_SECONDS = 40
COMPILE_SECONDS = 60
COMPILE_PROCESSES = range(4, 17)
"""Fewer would not be quicker than the tests themselves. Each takes about a gigabyte."""
TOTAL_SECONDS = 440
GRACE_SECONDS = 10


class Stage(NamedTuple):
    contenders: Sequence[Backend]
    sizes: Sequence[Workload]
    limit_seconds: float = SWEEP_SECONDS


@dataclass(frozen=True)
class Tests:
    finished: bool
    outcomes: dict[str, str]

    @property
    def passed(self) -> bool:
        kinds = set(self.outcomes.values())
        return self.finished and "passed" in kinds and kinds <= {"passed", "skipped"}


def stages(device: Device) -> list[Stage]:
    """What the targets need comes first, so that running out of time costs only the other peers."""
    if not device.is_gpu:
        sizes = workloads.standard(device, (256, 512), gpu_targets.HEAD_DIMS)
        return [Stage([*backends.SDPA, TUNED, FLEX, *backends.PACKAGES], sizes)]
    wanted = gpu_targets.wanted(device)
    with_cudnn = [w for w in gpu_targets.CAUSAL if CUDNN.name in wanted[w]]
    without_cudnn = [w for w in gpu_targets.CAUSAL if w not in with_cudnn]
    planned = [
        Stage([FLASH, CUDNN, TUNED], with_cudnn),
        Stage([FLASH, TUNED], [*without_cudnn, *gpu_targets.DECODING]),
        Stage([FLEX, TUNED], gpu_targets.MASKED),
        Stage([FLASH, TUNED], gpu_targets.GROUPED),
        Stage([CUDNN], without_cudnn, PEERS_SECONDS),
        # Math is left out: at these lengths it would take most of the time, or run out of memory.
        Stage([EFFICIENT, *backends.PACKAGES], gpu_targets.CAUSAL, PEERS_SECONDS),
    ]
    return [stage for stage in planned if stage.sizes]


def measure(planned: Sequence[Stage], free: Sequence[Device], limit_seconds: float) -> Results:
    """A sweep for each stage, with the time that is left, and all of their cells as one."""
    deadline, done = time.monotonic() + limit_seconds, []
    for contenders, sizes, most_seconds in planned:
        allowed = min(most_seconds, deadline - time.monotonic())
        done.append(sweep.run(contenders, sizes, free, allowed, CELL_SECONDS))
    return replace(
        done[0],
        devices=tuple(dict.fromkeys(device for found in done for device in found.devices)),
        cells=tuple(cell for found in done for cell in found.cells),
    )


def record_steps(out: Path) -> str:
    """Time notebook 12's steps, in a process of their own, and say how that went."""
    path, log_path = out / step_times.NAME, out / "step_times.log"
    command = [sys.executable, "-m", "benchmarks.step_times", str(path)]
    with (
        log_path.open("wb") as log,
        subprocesses.Child(command, stdout=log, stderr=log, cwd=ROOT) as child,
    ):
        status = child.wait(STEPS_SECONDS)
    if status == 0:
        return f"The times of notebook 12's steps are in {path}"
    why = f"took over {STEPS_SECONDS} s" if status is None else "failed"
    return f"Timing notebook 12's steps {why}: see {log_path}"


def compile_tests(folder: Path, device: Device, out: Path) -> str:
    """Fill Triton's cache, and say how that went. What it misses, the tests compile themselves."""
    from benchmarks.stand_in import ahead  # it needs Triton, which the CPU's report does not

    processes = min(len(os.sched_getaffinity(0)), COMPILE_PROCESSES[-1])
    if processes not in COMPILE_PROCESSES:
        return f"The tests' kernels are not compiled ahead, with only {processes} cores."
    start, log = time.monotonic(), out / "gpu-compile.log"
    try:
        gpu = rooflines.listed(device) or gpus.of_arch(f"sm_{device.capability}")
        troubles = ahead.compile_tests(folder, gpu, processes, COMPILE_SECONDS)
    except (ValueError, RuntimeError, subprocess.CalledProcessError) as error:
        return f"The tests' kernels are not compiled ahead: {error}"
    log.write_text("\n\n".join(troubles), encoding="utf-8")
    seconds = time.monotonic() - start
    said = f"{processes} processes compiled the tests' kernels in {seconds:.0f} s."
    return f"{said} {len(troubles)} failed or ran out of time: see {log}" if troubles else said


def run_tests(folder: Path, out: Path, limit_seconds: float) -> Tests:
    junit = out / "gpu-tests.xml"
    junit.unlink(missing_ok=True)
    command = [sys.executable, "-m", "pytest", "-v", "-rs", "--durations=10", "-m", "gpu"]
    command += ["-p", "no:cacheprovider", f"--junitxml={junit}", str(folder)]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment.pop("TRITON_INTERPRET", None)
    with (
        (out / "gpu-tests.log").open("wb") as log,
        subprocesses.Child(command, stdout=log, stderr=log, cwd=ROOT, env=environment) as pytest,
    ):
        status = pytest.wait(limit_seconds)
        if status is None:
            os.kill(pytest.pid, signal.SIGINT)  # so that pytest reports what it has done
            pytest.wait(GRACE_SECONDS)
    outcomes = {}
    for case in ElementTree.parse(junit).iter("testcase") if junit.exists() else ():
        if name := case.get("name"):  # the test that was interrupted has none
            kinds = [part.tag for part in case if part.tag in ("failure", "error", "skipped")]
            outcomes[f"{case.get('classname')}::{name}"] = kinds[0] if kinds else "passed"
    return Tests(status in (0, 1), outcomes)


def unseen_load() -> str:
    """A warning, if the load that other programs put on the GPUs cannot be read."""
    driver = nvml.read()
    if driver and not driver.error:
        return ""
    why = driver.error if driver else "the driver's NVML library was not found"
    return f"Other work on the GPUs cannot be seen ({why}), so all are taken to be idle."


def main() -> int:
    start = time.monotonic()
    out = Path(os.getenv("OUT") or ROOT / "build").resolve()
    free = devices.free()
    on_gpu = free[0].is_gpu
    print(f"Measuring on {', '.join(map(str, free))}", flush=True)
    if on_gpu and (warning := unseen_load()):
        print(warning, flush=True)
    found = measure(stages(free[0]), free, SWEEP_SECONDS)
    rows = gpu_targets.targets(found)
    met = sum(row.met for row in rows)
    verdict = f"The tuned kernels meet {met} of {len(rows)} speed targets"
    if not on_gpu:
        verdict = "No GPU was found: these are the CPU's figures, and no target was measured"
    report = {"targets": [asdict(row) for row in rows]}
    # Saved now as well, so that the figures survive whatever the tests do.
    results.save(found, out / "gpu-report.json", **report)
    plain = replace(found, cells=tuple(cell for cell in found.cells if cell.workload.is_plain))
    sweeps.save_rates(plain, out / "gpu-report.png", verdict)
    print(table.text(found), gpu_targets.text(rows), f"{verdict}.", sep="\n\n", flush=True)

    if on_gpu:
        print(record_steps(out), flush=True)
        print(compile_tests(TESTS, free[0], out), flush=True)
    tests = run_tests(TESTS, out, TOTAL_SECONDS - (time.monotonic() - start))
    seconds = round(time.monotonic() - start)
    results.save(found, out / "gpu-report.json", **report, tests=asdict(tests), seconds=seconds)
    for name, outcome in tests.outcomes.items():
        if outcome in ("failure", "error"):
            print(f"{outcome}: {name}")
    counts = ", ".join(f"{n} {kind}" for kind, n in Counter(tests.outcomes.values()).items())
    print(f"Tests: {counts or 'none ran'}{'' if tests.finished else '; pytest did not finish'}.")
    print(f"Took {seconds} s. The report and the tests' log are in {out}")
    return int(not (tests.passed and met == len(rows)))


if __name__ == "__main__":
    sys.exit(main())
