"""Try a Triton kernel of one's own with the course's machinery, and none of its rules.

report = verify.attention(launcher)        # f(q, k, v, causal=False)
report = verify.kernel(launcher, spec)     # any KernelSpec
assert report.ok, report
"""

from flashcourse import workbench

workbench.start()

from flashcourse.verify.any_kernel import kernel  # noqa: E402
from flashcourse.verify.attention_plan import attention  # noqa: E402
from flashcourse.verify.report import Report, Unusable  # noqa: E402

__all__ = ["Report", "Unusable", "attention", "kernel"]
