"""The CPU time to grade the four notebooks that need torch, as a share of the first release's.

    python -m benchmarks.cost [ROUNDS]

Each release grades its own reference answers, on one core and with an empty compiler cache. They
take turns, and the least CPU time of the rounds counts. Needs the git history. Exits with 1 on a miss.
"""

import io
import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

RELEASE, TARGET = "2c950fa", 0.7
STEMS = ("04_backward", "05_triton_forward", "06_triton_backward", "08_ring_attention")
ROOT = Path(__file__).resolve().parents[1]
_GRADE = """
import json, sys
from benchmarks.triton_kernels import _grade
print(json.dumps(_grade(sys.argv[1])))
"""


def _cpu_seconds(tree: Path, stem: str) -> float:
    done = subprocess.run(
        [sys.executable, "-c", _GRADE, stem], cwd=tree, stdout=subprocess.PIPE, check=True
    )
    cpu, _, full_marks = json.loads(done.stdout)
    assert full_marks, f"the reference answers to {stem} lose points in {tree}"
    return float(cpu)


def main(rounds: int) -> int:
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    before = after = 0.0
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
        for stem in STEMS:
            pairs = [[_cpu_seconds(t, stem) for t in (Path(folder), ROOT)] for _ in range(rounds)]
            old, new = map(min, zip(*pairs, strict=True))
            print(f"{stem}: {new:.1f} CPU s, against {old:.1f}: {new / old:.2f}", flush=True)
            before, after = before + old, after + new
    print(
        f"Together: {after:.1f} against {before:.1f}: {after / before:.2f}. The target is {TARGET}."
    )
    return int(after > TARGET * before)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 3))
