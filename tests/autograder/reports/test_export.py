"""Rosters in, grades out."""

import csv
import io

import pytest

from autograder.formats.errors import Refused
from autograder.lms import rosters
from demo.material import write_zip
from tests.support.instructor import ONE, copy_course, flashgrade, grade, work


def people_in(path):
    return rosters.people_in(rosters.read(path, None, print), path, print)


PEOPLE = [("007", "Zoë Müller"), ("s2", "Ann Lee")]
ROSTERS = {
    "plain": "id,name\n007,Zoë Müller\ns2,Ann Lee\n".encode(),
    "padded": "id,name\n007,Zoë Müller\0\ns2,Ann Lee\n---\n".encode(),
    "BOM": "ID,Name\r\n007,Zoë Müller\r\ns2,Ann Lee\r\n".encode("utf-8-sig"),
    "UTF-16 tabs": "Student ID\tFull Name\n007\tZoë Müller\ns2\tAnn Lee".encode("utf-16"),
    "Windows": "Matrikelnummer;Vorname;Name\n007;Zoë;Müller\ns2;Ann;Lee\n".encode("cp1252"),
    "titles": "Roster, autumn\n\nStudent\nLAST NAME,FIRST NAME,USERNAME\n,,\nMüller,Zoë, 007 \n\nLee,Ann,s2".encode(),
    "Last, First": "Last,First,NetID\nMüller,Zoë,007\nLee,Ann,s2".encode(),
    "Canvas": 'Student,ID,SIS User ID\n  Points Possible,,\n"Zoë Müller",007,9\nAnn Lee,s2,8'.encode(),
}


@pytest.mark.parametrize("name", ROSTERS)
def test_rosters_as_people_save_them(name, tmp_path):
    (tmp_path / "r.csv").write_bytes(ROSTERS[name])
    assert [(p.id, p.name) for p in people_in(tmp_path / "r.csv")] == PEOPLE


def test_a_roster_in_another_script_and_code_page(tmp_path):
    (tmp_path / "r.csv").write_bytes(
        "Логин;ФИО\nu1;Иванова Мария\nu2;Петров Сергей\n".encode("cp1251")
    )
    assert [p.name for p in people_in(tmp_path / "r.csv")] == ["Иванова Мария", "Петров Сергей"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2", "no header row"),
        ("id,name\n1,A\n1,B", "both A and B"),
        ("id\n1.2E+11", "reformatted"),
    ],
)
def test_a_roster_that_cannot_be_trusted_is_refused(text, cause, tmp_path):
    (tmp_path / "r.csv").write_text(text)
    with pytest.raises(Refused, match=cause):
        people_in(tmp_path / "r.csv")


@pytest.fixture
def graded(graded_once, tmp_path):
    return copy_course(graded_once, tmp_path)


@pytest.fixture(scope="module")
def graded_once(pristine_course, tmp_path_factory):
    """Students 11 (10 points), 12 (8 points), 13 (a damaged file) and 14 (nothing)."""
    folder = tmp_path_factory.mktemp("export")
    root = copy_course(pristine_course, folder)
    download = {
        "Lee, Ann_11_assignsubmission_file/x.ipynb": work(),
        "=SUM(A1)_12_assignsubmission_file/x.ipynb": work(8),
        "王明_13_assignsubmission_file/x.ipynb": work()[:-50],
    }
    (folder / "roster.csv").write_text("id,name\n14,Absent Person\n")
    grade(root, write_zip(folder / "d.zip", download), "--roster", folder / "roster.csv", status=1)
    return root


def export(root, folder, *options, template=None, encoding="utf-8-sig", delimiter=",", status=0):
    if template:
        (folder / "in.csv").write_bytes(template.encode(encoding))
        options = (*options, "--template", folder / "in.csv")
    result = flashgrade("export", root, "-o", folder / "out.csv", *options)
    assert result.exit_code == status, result.output
    if status == 2:
        return result.output
    return list(
        csv.reader(
            io.StringIO((folder / "out.csv").read_bytes().decode(encoding)), delimiter=delimiter
        )
    )


@pytest.mark.slow
class TestExport:
    def test_csv(self, graded, tmp_path):
        assert export(graded, tmp_path, "--to", "csv") == [
            ["student", "name", ONE, "total", "max_total", "needs_attention"],
            ["11", "Lee, Ann", "10", "10", "10", ""],
            ["12", "'=SUM(A1)", "8", "8", "10", ""],
            ["13", "王明", "", "", "10", ONE],
            ["14", "Absent Person", "", "", "10", ""],
        ]

    def test_the_report_names_who_is_missing(self, graded):
        assert "14 (Absent Person)" in (graded / "report.html").read_text().split("Missing")[1]

    CANVAS = (
        "Student;ID;SIS User ID;SIS Login ID;Section;Quiz (1);{} (2);Final Score\n"
        "    Points Possible;;;;;5,00;25,00;(read only)\n"
        "A;12;11;x;S;4,5;;90\n\nB;11;12;y;S;3;;60\nC;13;;z;S;;19;0\nD;14;;w;S;1;7;0\n"
    )

    @pytest.mark.parametrize(
        ("title", "options"), [("HW 1: Memory bound", []), ("Week 1", ["--column", "week 1"])]
    )
    def test_canvas_changes_only_its_column(self, graded, tmp_path, title, options):
        template = self.CANVAS.format(title).replace("25,00", "12,50")
        rows = export(
            graded,
            tmp_path,
            "--to",
            "canvas",
            *options,
            template=template,
            encoding="utf-16",
            delimiter=";",
        )
        assert [row.pop(6) for row in rows] == [f"{title} (2)", "12,50", "10", "12,5", "19", "7"]
        assert rows == [
            row[:6] + row[7:] for row in csv.reader(template.splitlines(), delimiter=";") if row
        ]

    def test_canvas_does_not_guess_a_column(self, graded, tmp_path):
        template = self.CANVAS.format("Week 1")
        assert "--column" in export(graded, tmp_path, "--to", "canvas", template=template, status=2)

    def test_a_student_with_no_row_is_reported(self, graded, tmp_path):
        template = "Student,ID,Lab (2)\nB,11,\n"
        assert export(graded, tmp_path, "--to", "canvas", template=template, status=1)[1] == [
            "B",
            "11",
            "10",
        ]

    @pytest.mark.parametrize(
        ("header", "participant"),
        [
            ("Identifier,Full name,Status,Grade,Maximum Grade,Last modified", "Participant "),
            ("Tunniste,Koko nimi,Tila,Arviointi,Maksimiarvosana,Viimeksi muokattu", "Osallistuja "),
            ("识别码,全名,状态,分数,最高分,最后修改", "参与者"),
        ],
    )
    def test_moodle_in_any_language(self, graded, tmp_path, header, participant):
        template = "\n".join(
            [header, *(f"{participant}{n},N,ok,,100.00,-" for n in (12, 11, 13, 99))]
        )
        rows = export(graded, tmp_path, "--to", "moodle", template=template)
        assert [row[3:] for row in rows[1:]] == [
            [points, "100.00", "-"] for points in ("80", "100", "", "")
        ]

    def test_moodle_with_moved_columns_and_a_total_row(self, graded, tmp_path):
        template = "Grade,Identifier,Maximum Grade\n,Participant 11,\n,Participant 12,5E+01\n,Participant 13,50\n,Total,"
        rows = export(graded, tmp_path, "--to", "moodle", template=template)
        assert [row[0] for row in rows[1:]] == ["50", "40", "", ""]

    def test_any_csv_gains_a_column(self, graded, tmp_path):
        rows = export(graded, tmp_path, template="Username,Group\n#011,a\n12,b\n13,c")
        assert rows == [
            ["Username", "Group", ONE],
            ["#011", "a", "10"],
            ["12", "b", "8"],
            ["13", "c", ""],
        ]

    @pytest.mark.parametrize(
        ("lms", "row"),
        [
            ("canvas", ["Lee, Ann", "11", "", "", "", "10"]),
            ("moodle", ["Participant 11", "Lee, Ann", "10", "-"]),
        ],
    )
    def test_without_a_template(self, graded, tmp_path, lms, row):
        assert row in [cells[: len(row)] for cells in export(graded, tmp_path, "--to", lms)]
