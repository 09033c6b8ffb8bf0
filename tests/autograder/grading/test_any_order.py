"""Any order and repetition of the same downloads and decisions gives the same export.

The expected export is worked out here from the set of steps taken, by the manual's rules.
"""

import shutil

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from autograder.publish.initialise import initialise
from benchmarks.moodle_files import moodle, worksheet
from tests.support.instructor import ONE, Instructor, copy_course, cut, variant, work

ROSTER = "id,name,email,user id\n" + "".join(
    f"{s},Student {s},{s}@example.org,{n}\n" for n, s in enumerate("abcdefg", 1)
)
CACHES = ["cache", "results", "feedback", "autograded", "submitted", "report.html", "gradebook.db"]
IN_TIME, LATE = (
    ("1 February 2027, 11:00 AM", ""),
    ("2 February 2027, 1:00 PM", " - 1 day 1 hour late"),
)


def make_steps(me):
    """By name: a command and its arguments."""

    def from_moodle(points, when):
        sheet = me.file(worksheet((55, "Student e", "e@example.org", *when)))
        return "grade", me.zip({moodle("Student e", 55): work(points)}), "--roster", sheet

    first = {
        "a_1_10_x.ipynb": work(8),
        "b_2_11_x.ipynb": work(),
        "c_LATE_3_12_x.ipynb": cut(work()),
        "d_4_13_x.ipynb": work(8),
    }
    retries = {
        "a_1_20_x.ipynb": work(),
        "b_LATE_2_21_x.ipynb": variant(8, "again"),
        "stranger_99_22_x.ipynb": work(8),
    }
    return {
        "first": ("grade", me.zip(first)),
        "retries": ("grade", me.zip(retries)),
        "fix": ("grade", me.folder({"c/x.ipynb": work()}, "fixes")),
        "e in time": from_moodle(8, IN_TIME),
        "e late": from_moodle(10, LATE),
        "due": ("due", "2027-02-01 12:00", "-n", 1),
        "extend b": ("extend", "b", "2027-02-05", "-n", 1),
        "extend c": ("extend", "c", "2027-02-05", "-n", 1),
        "extend e": ("extend", "e", "2027-02-05", "-n", 1),
        "assign": ("assign", 99, "g"),
        "group": ("group", "d", "f", "-n", 1),
        "mark": ("mark", "d", "flop_count", 1),
    }  # fmt: skip


def expected(done):
    grades = dict.fromkeys("abcdefg", "")
    if "first" in done:
        grades |= {"a": 8, "b": 10, "d": 9 if "mark" in done else 8}
        grades["f"] = grades["d"] if "group" in done else ""
    if "retries" in done:
        grades |= {"a": 10, "g" if "assign" in done else "99": 8}
        grades["b"] = "" if "extend b" in done else grades["b"] or 0  # Canvas does not say how late
    if "fix" in done:
        untimed = "" if "due" in done or "extend c" in done else 10
        grades["c"] = untimed if "first" not in done else "" if "extend c" in done else 0
    if "e in time" in done:
        grades["e"] = 8
    if "e late" in done:
        grades["e"] = 10 if "extend e" in done else grades["e"] or 0
    return {student: str(grade) for student, grade in grades.items()}


@pytest.mark.slow
def test_any_order_gives_the_same_export(warm, tmp_path_factory):
    desk = Instructor(
        initialise(tmp_path_factory.mktemp("order") / "course", ["1"], False, print).root
    )
    desk.configure("c.LateSubmissionPlugin.penalty_method = 'zero'")
    desk.grade("--roster", desk.file(ROSTER))
    steps = make_steps(desk)

    class Term(RuleBasedStateMachine):
        order, is_checked = list(steps), False

        def __init__(self):
            super().__init__()
            self.me, self.done = (
                Instructor(copy_course(desk.root, tmp_path_factory.mktemp("order"))),
                set(),
            )

        @initialize(order=st.permutations(list(steps)))
        def plan(self, order):
            self.order = order

        def take(self, name):
            if name != "mark" or "first" in self.done:
                said = self.me.run(*steps[name], status=None)
                assert "Error" not in said, said
                self.done.add(name)

        def left(self):
            return [name for name in self.order if name not in self.done]

        @rule(
            again=st.none() | st.sampled_from(list(steps)),
            place=st.sampled_from(CACHES),
            keep=st.none() | st.floats(0, 0.9),
        )
        def go_on(self, again, place, keep):
            """Harm a cache, take the next step, and perhaps repeat one."""
            path = self.me.root / place
            if keep is None and path.is_dir():
                shutil.rmtree(path)
            for file in (file for file in (path, *path.rglob("*")) if file.is_file()):
                data = file.read_bytes()
                file.unlink() if keep is None else file.write_bytes(data[: int(keep * len(data))])
            for name in filter(None, [*self.left()[:1], again]):
                self.take(name)
            self.is_checked = False

        @precondition(
            lambda self: (
                not self.is_checked and any(steps[name][0] == "grade" for name in self.done)
            )
        )
        @rule()
        def export(self):
            assert self.me.exported() == expected(self.done)
            self.is_checked = True

        def late_file_of(self, student):
            lines = self.me.run("history", student).splitlines()
            return next(line.split()[0] for line in lines if ", LATE" in line)

        def teardown(self):
            while self.left():
                for name in self.left():
                    self.take(name)
            self.export()
            for student in "bc":
                self.me.run("handed-in", self.late_file_of(student), "2027-02-04")
            final = expected(self.done) | {"b": "8", "c": "10"}
            assert self.me.exported() == final
            for student, grade in final.items():
                assert self.me.in_gradebook(student) == float(grade)
                assert f"{grade} / 10" in self.me.feedback(student)
                assert (self.me.root / "submitted" / student / ONE / f"{ONE}.ipynb").is_file()

    options = settings(
        max_examples=12,
        stateful_step_count=14,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(2027)(Term), settings=options)
