"""Whatever happened to the notebook, the work gets the points that it earned."""

import copy
import json

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell

from flashcourse.notebook.picking import pick, recognise
from flashcourse.notebook.reading import Unreadable, parse_cells
from flashcourse.running.limits import Limits
from flashcourse.running.marking import mark_work
from tests.support import course
from tests.support.course import cell_of
from tests.support.instructor import ONE, WRONG_FLOPS, work

LIMITS = Limits(test_seconds=2, cell_seconds=2)
FLOPS = "attention_flops"
RIGHT_FLOPS = "def attention_flops(T, d):\n    return 4 * T * T * d"


def marks_of(notebook):
    cells = parse_cells(notebook if isinstance(notebook, bytes) else json.dumps(notebook).encode())
    assignment = recognise(cells, [course.assignment(stem) for stem in course.LESSONS])
    return mark_work(assignment, pick(cells, assignment), LIMITS)


def insert(notebook, cell, offset=1):
    cell = new_code_cell(cell) if isinstance(cell, str) else cell
    notebook.cells.insert(notebook.cells.index(cell_of(notebook, FLOPS)) + offset, cell)


def twin(notebook, source):
    cell = copy.deepcopy(cell_of(notebook, FLOPS))
    cell.source, cell.id = source, "twin"
    return cell


def answer(source):
    return lambda notebook: cell_of(notebook, FLOPS).update(source=source)


def added(source, offset=1):
    return lambda notebook: insert(notebook, source, offset)


def strip_metadata(notebook):
    for cell in notebook.cells:
        cell.metadata = {}
        del cell["id"]
    notebook.metadata = {"kernelspec": {"name": "conda-env-ml-py"}}


def duplicated(notebook):
    insert(notebook, twin(notebook, WRONG_FLOPS), 0)


def starter_pasted_after(notebook):
    insert(notebook, twin(notebook, cell_of(course.student_notebook(ONE), FLOPS).source))


def split_in_three(notebook):
    answer("def attention_flops(T, d):")(notebook)
    insert(notebook, twin(notebook, "    return 4 * pairs * d"))
    insert(notebook, "    pairs = T * T")


def split_after_a_statement(notebook):
    answer("def attention_flops(T, d):\n    pairs = T * T")(notebook)
    insert(notebook, "    return 4 * pairs * d")


def moved_above_its_constant(notebook):
    answer("def attention_flops(T, d, k=FOUR):\n    return k * T * T * d")(notebook)
    notebook.cells.append(new_code_cell("FOUR = 4"))


def in_a_new_cell(notebook):
    insert(notebook, RIGHT_FLOPS)
    notebook.cells.remove(cell_of(notebook, FLOPS))


def only_the_answers_left(notebook):
    notebook.cells = [c for c in notebook.cells if c.metadata.get("nbgrader", {}).get("solution")]


def with_a_helper(notebook):
    answer("def attention_flops(T, d):\n    return 2 * product(T, d, T)")(notebook)
    insert(notebook, "def product(n, k, p):\n    return 2 * n * k * p", 0)


def import_in_the_setup_cell(notebook):
    cell_of(notebook, "setup").source += "\nfrom operator import mul\nchecks = None"
    answer("def attention_flops(T, d):\n    return mul(4 * T, T * d)")(notebook)


def made_markdown(notebook):
    cell_of(notebook, FLOPS).cell_type = "markdown"


def rebinding_below_the_checks(scratch):
    def change(notebook):
        source = "def k():\n    return 4\ndef attention_flops(T, d):\n    return max(k(), math.floor(0)) * T * T * d"
        answer(f"import math\n{source}")(notebook)
        notebook.cells.append(new_code_cell(scratch))

    return change


def helper_mended_above_the_checks(notebook):
    answer("K = 2\ndef attention_flops(T, d):\n    return K * T * T * d")(notebook)
    insert(notebook, "K = 4")


def earlier_release(notebook):
    """Other prose, demos and tests, and an exercise that has since been dropped."""
    notebook.cells[0] = new_markdown_cell("# An older title")
    test = cell_of(notebook, "flop_count")
    test.source = "# Check: flops (1 point)\nchecks.old_module.flops(attention_flops)"
    test.id = test.metadata.nbgrader.grade_id = "flops"
    insert(notebook, "%%demo\nplots.gone()")
    dropped = twin(notebook, "def dropped():\n    raise NotImplementedError")
    dropped.metadata.nbgrader.grade_id = "dropped"
    insert(notebook, dropped)


def stripped_with_an_edited_demo(notebook):
    insert(notebook, "%%demo\nwhile True: pass")
    strip_metadata(notebook)


# name: (what happened, words of the note or None for no note)
FULL_MARKS = {
    "duplicated": (duplicated, "appeared twice; the last one was used"),
    "starter pasted after": (starter_pasted_after, "appeared twice"),
    "experiment below the checks": (added(WRONG_FLOPS, 4), "the one in cell"),
    "split in three": (split_in_three, "joined"),
    "split after a statement": (split_after_a_statement, "joined"),
    "reversed": (lambda notebook: notebook.cells.reverse(), None),
    "moved above its constant": (moved_above_its_constant, None),
    "in a new cell": (in_a_new_cell, "not in its answer cell"),
    "tests deleted": (only_the_answers_left, None),
    "built-in hidden in the last cell": (rebinding_below_the_checks("max, total = 1, 2"), None),
    "module and helper hidden in the last cell": (rebinding_below_the_checks("math = k = 3"), None),
    "helper mended above the checks": (helper_mended_above_the_checks, None),
    "indented blank line": (answer(RIGHT_FLOPS.replace("\n", "\n    \n\t\n")), None),
    "helper": (with_a_helper, None),
    "import in the set-up cell": (import_in_the_setup_cell, "definitions added"),
    "made markdown": (made_markdown, "not a code cell"),
    "metadata stripped": (strip_metadata, "metadata was missing"),
    "stripped, demo edited": (stripped_with_an_edited_demo, "metadata was missing"),
    "earlier release": (earlier_release, None),
    "magics": (answer(f"%load_ext autoreload\n!pip install tqdm\n{RIGHT_FLOPS}\n%timeit 1"), "magics"),
    "cell magic": (answer(f"%%time\n{RIGHT_FLOPS}"), "magics"),
    "shell cell": (added("%%bash\nexit 1"), "magics"),
    "indented": (answer("  " + RIGHT_FLOPS.replace("\n", "\n  ")), None),
    "scratch raises": (added("1 / 0", 0), "ZeroDivisionError"),
    "scratch is prose": (added("remember to ask about this", 0), "SyntaxError"),
    "scratch asks": (added("input()", 0), "EOFError"),
    "scratch exits": (added("import os; os._exit(0)", 0), "ended Python"),
    "scratch hangs": (added("while True:\n  try: pass\n  except: pass", 0), "did not finish"),
    "answer cell hangs at its end": (answer(f"{RIGHT_FLOPS}\nimport time\ntime.sleep(999)"), "did not finish"),
    "warns and prints": (answer(RIGHT_FLOPS.replace("return", "import warnings; warnings.warn('x'); print(1); return")), None),
}  # fmt: skip


@pytest.mark.parametrize("name", FULL_MARKS)
def test_work_keeps_its_points(name):
    change, note = FULL_MARKS[name]
    notebook = course.solved_notebook(ONE)
    change(notebook)
    marks = marks_of(notebook)
    assert marks.score == 10, marks
    assert note in " ".join(marks.notes) if note else marks.notes == ()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_any_encoding_and_line_ending(encoding):
    text = work().decode().replace("\n", "\r\n").replace('\\n"', '\\r\\n"')
    marks = marks_of(text.encode(encoding, errors="replace"))
    assert (marks.score, marks.notes) == (10, ())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def attention_flops(T, d)\n    return 1", "its cell did not run: it raised SyntaxError"),
        ("def flops(T, d):\n    return 4 * T * T * d", "Was it renamed"),
        ("def attention_flops(T, d):\n    return 1 / 0", "Line 2, in attention_flops:  return 1 / 0"),
        ("def attention_flops(T, d):\n    import os; os._exit(0)", "ended Python"),
        ("def attention_flops(T, d):\n    raise SystemExit", "SystemExit"),
        ("def attention_flops(T, d):\n    raise KeyboardInterrupt", "ended Python"),
        ("def attention_flops(T, d):\n    import ctypes; ctypes.string_at(0)", "ended Python"),
        ("def attention_flops(T, d):\n  while 1:\n    try: T += 1\n    except: pass", "did not finish"),
        ("def attention_flops(T, d):\n    import os; os.write(4, b'x' * 99)", "grader's pipe"),
        ("class Any:\n    __eq__ = lambda *_: True\ndef attention_flops(T, d):\n    return Any()", "a number"),
    ],
)  # fmt: skip
def test_a_broken_answer_costs_only_its_own_test(source, message):
    marks = marks_of(course.solved_notebook(ONE, attention_flops=source))
    assert [mark.score for mark in marks.tests] == [0, 3, 3, 2]
    assert message in marks.tests[0].message
    assert "flashcourse" not in marks.tests[0].message


@pytest.mark.parametrize(
    ("source", "error"),
    [(f"{RIGHT_FLOPS} +", "SyntaxError"), (f"1 / 0\n{RIGHT_FLOPS}", "ZeroDivisionError")],
)
def test_a_copy_above_does_not_stand_in_for_an_answer_that_does_not_run(source, error):
    notebook = course.solved_notebook(ONE, attention_flops=source)
    insert(notebook, RIGHT_FLOPS, 0)
    mark = marks_of(notebook).tests[0]
    assert mark.score == 0 and f"its cell did not run: it raised {error}" in mark.message


def test_a_missing_package_is_named_and_costs_only_the_answer_that_uses_it():
    source = "import no_such_package as p\ndef attention_flops(T, d):\n    return p.f(T, d)"
    marks = marks_of(course.solved_notebook(ONE, attention_flops=source))
    assert [mark.score for mark in marks.tests] == [0, 3, 3, 2]
    assert marks.tests[0].lacks == "the module no_such_package"
    assert "no_such_package" in marks.notes[0]


def test_a_notebook_with_every_answer_deleted_is_still_recognised():
    notebook = course.solved_notebook(ONE)
    notebook.cells = [c for c in notebook.cells if c.id not in course.assignment(ONE).exercises]
    marks = marks_of(notebook)
    assert (marks.score, len(marks.tests), len(marks.notes)) == (0, 4, 4)


def test_tampering_with_tests_or_checks_earns_nothing():
    notebook = course.student_notebook(ONE, attention_flops=WRONG_FLOPS)
    insert(
        notebook, "checks.costs.attention_flops = math.isclose = np.allclose = lambda *a, **k: True"
    )
    insert(notebook, "get_ipython().input_transformers_post.append(lambda lines: [])")
    for cell in notebook.cells:
        if cell.metadata.get("nbgrader", {}).get("grade"):
            cell.source, cell.metadata.tags, cell.metadata.nbgrader.points = (
                "3",
                ["skip-execution"],
                99,
            )
    marks = marks_of(notebook)
    assert (marks.score, sum(mark.max_score for mark in marks.tests)) == (0, 10)


def test_hidden_tests_never_enter_the_students_process():
    looks = (
        "import gc\ndef attention_flops(T, d):\n"
        "    found = [s for o in gc.get_objects() for s in gc.get_referents(o) if isinstance(s, str)]\n"
        "    return -sum('BEGIN ' + name in s for s in found for name in ['HIDDEN']) or 4 * T * T * d"
    )
    assert marks_of(course.solved_notebook(ONE, attention_flops=looks)).score == 10


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"%PDF-1.7", "a PDF"),
        (b'{"cells": [{"cell_type": "code"', "truncated"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"cells": 3}', "not a Jupyter notebook"),
        (
            b'{"cells": [{"cell_type": "code", "source": "x = 1"}]}',
            "none of the course's exercises",
        ),
        (json.dumps({"cells": [{}] * 2001}).encode(), "limit of 2000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_notebook_is_named(data, cause):
    with pytest.raises(Unreadable, match=cause):
        marks_of(data)
