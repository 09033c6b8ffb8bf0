import pytest

from tests.support.instructor import Instructor


@pytest.fixture
def me(warm, course_dir):
    return Instructor(course_dir)
