"""Mistakes in a lesson's source stop the build, and say what they are."""

import pytest

from autograder.publish import notebooks, prose

ANSWER = '# %% answer="f"\ndef f():\n    ### BEGIN SOLUTION\n    return 1\n    ### END SOLUTION\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('# %% anwser="f"\nx = 1', "unknown cell marker anwser"),
        ('# %% answer="f"\ndef f(): return 1', "with a solution region"),
        ('# %% test="t" points=1\nf()', "an answer cell above it"),
        (f'{ANSWER}\n# %% test="f" points=1\nf()', "more than one cell is called f"),
        ("# %% [markdown]\n# A [[gizmo]].", "not in data/glossary.toml"),
        ("# %% [markdown] quiz=true\n# Why?\n# - [ ] So :: No.", r"an \[x\]"),
        (
            "# %% [markdown] quiz=true within=1\n# Size?\n# - [x] 3 GB :: So.\n# - [ ] 9 MB :: No.",
            "in one unit",
        ),
        (
            "# %% [markdown] quiz=true within=1\n# Size?\n# - [x] 3 :: So.\n# - [ ] 4 :: No.",
            "within 1 of the right",
        ),
        ("# %% example=true\nf()", "right after its answer cell"),
    ],
)
def test_mistakes_are_named(text, cause, tmp_path):
    (tmp_path / "12_x.py").write_text(text)
    with pytest.raises(prose.BuildError, match=cause):
        notebooks.source_notebook(tmp_path / "12_x.py")


def test_cell_ids_survive_an_edit_above_them(tmp_path):
    ids = []
    for opening in ("", "# %% [markdown]\n# New.\n\n"):
        (tmp_path / "12_x.py").write_text(f"{opening}{ANSWER}\n# %%\nf()")
        ids.append([cell.id for cell in notebooks.source_notebook(tmp_path / "12_x.py").cells])
    assert ids == [["f", "f-1"], ["top", "f", "f-1"]]


def test_tooltips_leave_code_alone():
    assert prose.tooltips("`a[[SM]]`") == "`a[[SM]]`"
    assert prose.tooltips("[[SM|cores]]").endswith('流式多处理器)">cores</abbr>')
