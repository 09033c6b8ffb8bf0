"""Tell a reader on a hosted machine, such as Colab's, what it lacks and what to do."""

import re
from importlib.util import find_spec
from pathlib import Path

from flashcourse.notebook.assignment import Assignment, holding, released

_BEFORE_AMPERE = """\
The {name} is sm_{arch}. Every exercise can be solved and checked here, since checks use the CPU.
In the demos, this GPU has:
- no bf16, FP8 or TF32. The demos skip their bf16 measurements, and say so.
- no flash backend in SDPA, so timings lack that baseline.
- no tensor cores under Triton, which supports only sm_80 and later. Your kernels will be slow.
- no asynchronous copies, so software pipelining (`num_stages`) cannot hide a load's latency.
- little shared memory: 64 KiB per thread block on a T4. The demos skip a kernel that needs more, and say so.
Its timings say little about newer GPUs."""
# What the benchmark's backend "yours" loads.
_BENCHMARKED = "triton_attention", "triton_attention_backward"


def _imports(lesson: Assignment, packages: str) -> bool:
    pattern = rf"^from flashcourse import .*\b({packages})\b"
    return any(re.search(pattern, source, re.MULTILINE) for source in lesson.given.values())


def uses_a_gpu(lesson: Assignment) -> bool:
    return _imports(lesson, "workbench|lab")


def _earlier_answers(lesson: Assignment) -> list[str]:
    demos = "\n".join(lesson.ungraded)
    wanted = re.findall(r'earlier\.answer\("(\w+)"\)', demos)
    if "backends.standard()" in demos:
        wanted += _BENCHMARKED
    offered = {name for each in released() for name in each.exercises}
    files = {f"{holding(name, released()).name}.ipynb" for name in offered.intersection(wanted)}
    if not (absent := sorted(file for file in files if not Path(file).exists())):
        return []
    return [
        f"Some demos use your answers from {' and '.join(absent)}. Download each such "
        f"notebook, and upload it to {Path.cwd()} under the same name. The checks do not need this."
    ]


def _hardware(lesson: Assignment) -> list[str]:
    is_ring = _imports(lesson, "ring")
    if not (is_ring or uses_a_gpu(lesson)):
        return []
    if not find_spec("torch"):
        return ["This notebook needs torch, which this machine lacks: %pip install torch"]
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if is_ring:
        on_cpu = f"A ring needs two GPUs and this machine has {count}, so the ranks run on the CPU."
        return [on_cpu] if count < 2 else []
    if not count:
        return ["There is no GPU here. Every exercise works without one; the demos use the CPU."]
    gpu = torch.cuda.get_device_properties(0)
    if (arch := 10 * gpu.major + gpu.minor) >= 80:
        return []
    return [_BEFORE_AMPERE.format(name=gpu.name, arch=arch)]


def welcome(name: str) -> None:
    """Say what the notebook `name` needs to know about this machine."""
    lesson = next((each for each in released() if each.name == name), None)
    if lesson is None:
        raise LookupError(
            f"The FlashCourse that is installed here has no {name}. "
            "Run `%pip uninstall -y flashcourse`, restart the session, and run this cell again."
        )
    print("FlashCourse is ready.", *_hardware(lesson), *_earlier_answers(lesson), sep="\n\n")
