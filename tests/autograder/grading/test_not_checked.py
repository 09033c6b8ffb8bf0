"""A test that could not be checked gives no grade, until a machine or a person settles it."""

import pytest

from tests.support import course
from tests.support.instructor import ONE, work

pytestmark = pytest.mark.slow


@pytest.fixture
def blind(me):
    """The roofline test cannot see while the file that this returns exists."""
    switch = me.desk / "blind"
    probe = (
        f"import os\nif os.path.exists({str(switch)!r}):\n"
        "    from flashcourse.core.checking import NotChecked\n"
        "    raise NotChecked('No flags here.')\n"
    )

    def add(notebook):
        course.cell_of(notebook, "roofline").source += f"\n{probe}"

    me.edit_source(add)
    switch.touch()
    assert me.grade(me.folder({"s1/x.ipynb": work(8)}), status=1) == {"s1": None}
    return switch


def test_it_needs_attention_everywhere(me, blind):
    record = me.records["s1", ONE]
    assert record["status"] == "needs_attention"
    assert [test["score"] for test in record["tests"]] == [0, 3, None, 2]
    assert "roofline was not checked here. No flags here." in me.said
    assert "5 / 10 so far" in me.feedback("s1") and "? roofline" in me.feedback("s1")
    assert me.exported() == {"s1": ""} and "need attention" in me.said


def test_a_machine_that_can_see_settles_it(me, blind):
    blind.unlink()
    assert me.grade() == {"s1": 8}


def test_the_reports_cure_settles_it(me, blind):
    me.cure("mark", POINTS="3")
    assert me.grade() == {"s1": 8}
