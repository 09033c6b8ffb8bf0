import compileall
import functools
import gc
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.support.paths import ROOT

# Kernels and commands started by a test must use this interpreter and this checkout.
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
os.environ["PYTHONPATH"] = str(ROOT)
# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Idle threads of torch and NumPy would spin, on the core that another test needs.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
sys.modules.setdefault("rfc3987_syntax", None)  # as autograder.cli does


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    # A sandbox cannot keep bytecode, so each would compile the package again.
    for package in ("flashcourse", "autograder"):
        compileall.compile_dir(ROOT / package, quiet=2)
    gc.disable()  # the imports leave millions of objects, and no garbage
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def pristine_course(tmp_path_factory):
    from autograder.publish.initialise import initialise

    root = tmp_path_factory.mktemp("pristine") / "course"
    initialise(root, ["01", "03"], update=False, say=print)
    return root


@pytest.fixture
def course_dir(pristine_course, tmp_path):
    """A new nbgrader course with notebooks 01 and 03."""
    return Path(shutil.copytree(pristine_course, tmp_path / "course"))


@pytest.fixture(scope="module")
def warm():
    """A module's commands share their pool processes, which take longer to start than to grade."""
    from autograder.grading import pool, sandbox

    workers = pool.Workers(1)
    prepared = functools.cache(sandbox.prepare)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workers, "close", lambda: None)
        patch.setattr(pool, "Workers", lambda *args, **kwargs: workers)
        patch.setattr(sandbox, "prepare", lambda limits, private=(): prepared(limits))
        yield
    workers.close()
