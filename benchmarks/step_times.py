"""Time the reference answers of notebook 12's steps on a GPU: `python -m benchmarks.step_times FILE`."""

import datetime
import functools
import sys
import tempfile
from pathlib import Path

from benchmarks.lesson_code import lesson_module
from flashcourse import workbench
from flashcourse.step_times import StepTimes

B, H, T, D = 4, 16, 4096, 64


def record(folder: Path, device: str) -> StepTimes:
    """The kernels' source is written to `folder`."""
    import torch
    import triton

    from flashcourse.workbench import timing

    first = lesson_module("05_triton_forward", folder)
    lesson = lesson_module("12_making_it_fast", folder)
    q, k, v = torch.randn(3, B, H, T, D, dtype=torch.float16, device=device)
    fitted = lesson.fitted_tuning(q)
    versions = {
        "notebook 5": first.triton_attention,
        "1. base 2": lesson.base2_attention,
        "2. two loops": lesson.two_loop_attention,
        "3. fitted": lesson.fitted_attention,
        "4. longest first": functools.partial(lesson.longest_first_attention, **fitted),
        "5. descriptors": functools.partial(lesson.described_attention, **fitted),
        "SDPA, flash backend": timing.flash,
    }
    found = timing.measure(versions, (q, k, v, True))
    return StepTimes(
        gpu=torch.cuda.get_device_name(device),
        versions={
            "torch": torch.__version__,
            "triton": triton.__version__,
            "CUDA": str(torch.version.cuda),
        },
        date=datetime.date.today().isoformat(),
        workload=f"causal forward pass in float16, B={B}, H={H}, T={T}, d={D}",
        milliseconds={name: time for name, time in found.items() if not isinstance(time, str)},
        not_timed={name: why for name, why in found.items() if isinstance(why, str)},
    )


def main(path: Path) -> int:
    workbench.start()
    with workbench.card(alone=True) as device, tempfile.TemporaryDirectory() as folder:
        if device == "cpu":
            print("There is no GPU here, so nothing was timed.", file=sys.stderr)
            return 1
        times = record(Path(folder), device)
    print(times.text())
    if not times.milliseconds:
        return 1
    times.save(path)
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
