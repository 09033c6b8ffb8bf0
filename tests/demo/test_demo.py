"""`make demo`'s term. Every number in its uploads is derived here from the story, not from the grader."""

import csv
import json
import zipfile

import pytest

from demo import __main__ as demo
from tests.support.instructor import flashgrade

pytestmark = pytest.mark.slow
MAXIMA = (10, 10 + 2, 20)
POINTS = {
    "s1": (10, 10 + 2, 20),
    # The traffic test (3) failed, and the appeal gave 1 back. The right retry was late.
    # Without rescaling, the values of online_weighted_sum (1) are wrong. The question got 0.5.
    "s2": (10 - 3 + 1, 10 - 1 + 0.5, 20),
    # The worse retry was late, so the first attempt stands. Week 2 was late.
    "s3": (10, 0, 20),
    # The damaged file was fixed; the markers' conflict was settled at 1.5; no tile is skipped (4).
    "s4": (10, 10 + 1.5, 20 - 4),
    # Late by Canvas, and within the extension by the instructor's answer.
    "s5": (10, 10 + 2, 20),
    # Late with none, and nothing in week 3.
    "s6": (0, 10 + 1.5, None),
    # The question was left blank.
    "s7": (10, 10 + 0, 20),
}


def scaled(student, week, possible):
    points = POINTS[student][week - 1]
    return "" if points is None else f"{round(points * possible / MAXIMA[week - 1], 2):g}"


def test_every_number_in_the_uploads(warm, tmp_path, monkeypatch):
    def in_this_process(words):
        result = flashgrade(*words)
        return result.exit_code, result.output

    monkeypatch.setattr(demo, "flashgrade", in_this_process)
    demo.main(tmp_path)

    def rows(name):
        with (tmp_path / "uploads" / name).open(encoding="utf-8-sig", newline="") as file:
            return list(csv.reader(file))[1:]

    papers = json.loads((tmp_path / "quiz" / "quiz.json").read_text())
    assert {paper["student"]: {q["kind"] for q in paper["questions"]} for paper in papers} == {
        s: {"cost"} if s == "s6" else {"trace", "change", "blank", "cost"} for s in POINTS
    }
    assert "2 of 5" in (tmp_path / "course" / "report.html").read_text()

    canvas = {row[2]: row[5:] for row in rows("canvas.csv")[1:]}
    assert canvas == {s: [scaled(s, w, p) for w, p in ((1, 20), (2, 30), (3, 50))] for s in POINTS}
    assert {row[0]: row[2:] for row in rows("grades.csv")} == {
        s: [
            *(scaled(s, w, MAXIMA[w - 1]) for w in (1, 2, 3)),
            f"{sum(filter(None, own)):g}",
            "42",
            "",
        ]
        for s, own in POINTS.items()
    }
    for week in (1, 2, 3):
        graded = {
            s: f"{p:g} / {MAXIMA[week - 1]}"
            for s in POINTS
            if (p := POINTS[s][week - 1]) is not None
        }
        with zipfile.ZipFile(tmp_path / "uploads" / f"week{week}_feedback.zip") as archive:
            pages = {
                f"s{name.split('_')[1][-1]}": archive.read(name).decode()
                for name in archive.namelist()
            }
        assert pages.keys() == graded.keys()
        assert all(
            f"<span>{graded[s]}</span>" in page and f"({s})" in page for s, page in pages.items()
        )
        if week > 1:
            sheet = {row[2].partition("@")[0]: row for row in rows(f"moodle_week{week}.csv")}
            assert {s: row[4] for s, row in sheet.items()} == {
                s: scaled(s, week, 100) for s in POINTS
            }
            assert all(graded[s] in sheet[s][-1] for s in graded)
