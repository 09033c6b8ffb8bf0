"""How long `flashcourse verify` takes on a right kernel with one configuration.

python -m benchmarks.verify

The kernels are the reference answers of notebooks 05 and 06, and Triton's cache starts empty.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.lessons import assignment_of

TARGET_SECONDS = 60
_IMPORTS = "import torch, triton, triton.language as tl\nfrom torch import Tensor\n"
_WITH_GRADIENTS = """
class Both(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, causal):
        o, lse = triton_attention(q, k, v, causal)
        ctx.save_for_backward(q, k, v, o, lse)
        ctx.causal = causal
        return o

    @staticmethod
    def backward(ctx, do):
        return *triton_attention_backward(*ctx.saved_tensors, do, ctx.causal), None

def with_gradients(q, k, v, causal=False):
    return Both.apply(q, k, v, causal)
"""


def _source() -> str:
    cells = [_IMPORTS]
    for exercise in ("triton_attention", "triton_attention_backward"):
        lesson = assignment_of(exercise)
        cells += [*list(lesson.given.values())[1:], lesson.exercises[exercise].source]
    return "\n\n".join([*cells, _WITH_GRADIENTS])


def _cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def main() -> None:
    for function in ("triton_attention", "with_gradients"):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "kernels.py")
            file.write_text(_source(), encoding="utf-8")
            command = [
                str(Path(sys.executable).with_name("flashcourse")),
                "verify",
                f"{file}:{function}",
            ]
            environment, before = os.environ | {"TRITON_CACHE_DIR": folder}, _cpu_seconds()
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            seconds = _cpu_seconds() - before
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        outcome = "met" if seconds <= TARGET_SECONDS else "MISSED"
        print(
            f"{done.stdout.splitlines()[-1]}\n  {seconds:.0f} CPU s. Target {TARGET_SECONDS}: {outcome}."
        )


if __name__ == "__main__":
    main()
