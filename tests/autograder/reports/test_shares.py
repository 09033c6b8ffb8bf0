"""Marking sheets that are split among assistants, with a mark scheme and without names."""

import re

import pytest

from benchmarks.oracle.platforms import read_csv, write_csv
from tests.support.instructor import ONE, answered, blackboard

pytestmark = pytest.mark.slow

NAMES = {"aames1": "Ada Ames", "bberg2": "Bo Berg", "ccole3": "Cy Cole", "ddunn4": "Di Dunn"}
NAMES |= {"eeden5": "Ed Eden", "ffrye6": "Fe Frye"}


def hand_in(me, *users):
    files = {}
    for user in users:
        name = blackboard(user, "02-01-11-00")
        files[name] = answered(me, f"Memory, says {NAMES[user].upper()} ({user}).")
        files[name.replace("x.ipynb", f"{user}.txt")] = f"More from {NAMES[user]}.".encode()
    me.grade(me.zip(files), status=1)


def shares(me):
    me.run("export", "--to", "sheet", "-o", me.desk / "out" / "marks.csv")
    return {path.stem: read_csv(path) for path in sorted(me.desk.glob("out/*.csv"))}


@pytest.mark.ci
def test_shares_are_even_and_lasting_and_tell_no_name(me):
    me.run("question", "why", "Why?", "--points", 2, "-n", 1)
    me.grade("--roster", me.file("id,name\n" + "".join(f"{u},{n}\n" for u, n in NAMES.items())))
    me.run("group", "aames1", "ffrye6", "-n", 1)
    hand_in(me, *list(NAMES)[:4])
    said = me.run("markers", "ana", "ben", "-n", 1, "--hide-names")
    before = shares(me)
    assert {name: len(rows) - 1 for name, rows in before.items()} == {
        "marks_ana": 2,
        "marks_ben": 2,
    }
    hand_in(me, "eeden5")
    after = shares(me)
    assert all(row in after[name] for name, rows in before.items() for row in rows)
    files = [path for path in (me.desk / "out").rglob("*") if path.is_file()]
    sent = " ".join(f"{path.relative_to(me.desk)} {path.read_text()}" for path in files).lower()
    assert "memory, says [name]" in sent and "more from [name]" in sent
    assert not [word for pair in NAMES.items() for word in pair if word.lower() in sent]
    for name, (header, *rows) in after.items():
        for row in rows:
            row[header.index("mark")] = "1" if name == "marks_ana" else "2"
        write_csv(me.desk / "out" / f"{name}.csv", [header, *rows])
    assert "not imported" in me.run(
        "export", "--to", "sheet", "-o", me.desk / "out/marks.csv", status=2
    )
    me.run("import", *me.desk.glob("out/*.csv"))
    for student, score in me.grade().items():
        assert f"goes to {'ana' if score == 11 else 'ben'}." in me.run("explain", student)
    me.run("undo", re.search(r"Decision (\d+):", said)[1])
    assert [row[0] for row in shares(me)["marks"][1:]] == list(NAMES)


def test_a_scheme_on_the_record_reaches_markers_alone_and_can_be_undone(me):
    text = "Why?\n\n=== BEGIN MARK SCHEME ===\nThe old scheme.\n=== END MARK SCHEME ==="
    me.run("question", "why", text, "--points", 2, "-n", 1)
    hand_in(me, "aames1")
    said = me.run("scheme", "why", "--", "- names the bandwidth: 1 point")
    header, row = shares(me)["marks"]
    assert row[header.index("mark_scheme")] == "'- names the bandwidth: 1 point"
    formgrader = me.root / "autograded" / "aames1" / ONE / f"{ONE}.ipynb"
    for page in (formgrader, me.desk / "out" / "marks_work.html", me.root / "report.html"):
        assert "names the bandwidth" in page.read_text()
    assert "names the bandwidth" not in me.feedback("aames1")
    me.run("undo", re.search(r"Decision (\d+):", said)[1])
    assert shares(me)["marks"][1][header.index("mark_scheme")] == "The old scheme."


def test_a_name_is_hidden_without_its_middle_name_too(me):
    me.run("question", "why", "Why?", "--points", 2, "-n", 1)
    files = {"s1/x.ipynb": answered(me, "Memory, says Ada Ames.")}
    me.grade(me.zip(files), "--roster", me.file('id,name\ns1,"Ames, Ada Marie"'), status=1)
    me.run("markers", "-n", 1, "--hide-names")
    header, row = shares(me)["marks"]
    assert row[header.index("answer")] == "Memory, says [name]."
