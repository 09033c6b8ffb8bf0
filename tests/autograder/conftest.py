import functools

import pytest

from autograder.grading import pool, sandbox


@pytest.fixture(scope="module")
def warm():
    """A module's commands share their pool processes, which take longer to start than to grade."""
    workers = pool.Workers(1)
    prepared = functools.cache(sandbox.prepare)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workers, "close", lambda: None)
        patch.setattr(pool, "Workers", lambda *args, **kwargs: workers)
        patch.setattr(sandbox, "prepare", lambda limits, private=(): prepared(limits))
        yield
    workers.close()


@pytest.fixture
def me(warm, course_dir):
    from tests.support.driving import Instructor

    return Instructor(course_dir)
