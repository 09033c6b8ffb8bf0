"""Without the extension, in a kernel that has just started."""

import pytest
from nbformat.v4 import new_code_cell, new_notebook

from tests.support import course
from tests.support.instructor import ONE, WRONG_FLOPS

pytestmark = pytest.mark.slow


def test_each_cell_says_what_it_lacks(tmp_path):
    lesson = course.solved_notebook(ONE)
    setup, answer, check = (
        course.cell_of(lesson, i).source for i in ("setup", "attention_flops", "flop_count")
    )
    debug = 'flashcourse.debug.case("attention_flops", "flop_count")'
    steps = [
        (check, "Run the set-up cell"),
        ("%%demo\nnp.zeros(3)", "Run the set-up cell"),
        ("print([name for name in dir() if 'course' in name])", "[]"),
        (setup, ""),
        (check, "Run your answer's cell"),
        (answer, ""),
        (check, "✓ attention_flops"),
        (debug, "no failing case"),
        ("%%reset_answer attention_flops", "back at its starter."),
        (check, "Run your answer's cell"),
        (WRONG_FLOPS, ""),
        (debug, ".inputs['T']"),
        ("%%demo\nx = (1 +", "Line 2, in the cell:  x = (1 +"),
    ]
    cells = [new_code_cell(source, metadata={"tags": ["raises-exception"]}) for source, _ in steps]
    notebook = course.execute(new_notebook(cells=cells, metadata=lesson.metadata), tmp_path)
    for cell, (_, expected) in zip(notebook.cells, steps, strict=True):
        shown = str(cell.outputs)
        assert expected.replace("'", "") in shown.replace("\\", "").replace("'", ""), cell.source
        assert "Traceback" not in shown and "demo.py" not in shown
