"""Nobody is merged, split or dropped on a guess."""

import pytest

from benchmarks.moodle_files import moodle, worksheet
from tests.support.instructor import ONE, THREE, cut, gradebook, third, work

pytestmark = pytest.mark.slow
WHEN = "1 February 2027, 11:00 AM"


def test_ids_that_differ_only_in_spelling(me):
    points = {"Bob": 10, "bob": 8, "007": 10, "7": 8}
    assert me.grade(me.folder({f"{s}/x.ipynb": work(p) for s, p in points.items()})) == points
    assert me.rows(template="id\nBob\nbob\n007\n7")[1:] == [[s, str(p)] for s, p in points.items()]
    me.rows(template="id\nBob\nbob\n7\n7", status=2)
    assert "could be 007 or 7" in me.said


def test_another_spelling_in_another_week_is_asked_about(me):
    me.grade(me.folder({"Bob/x.ipynb": work()}))
    me.grade(me.folder({"bob/x.ipynb": third()}), status=1)
    me.cure("assign")
    me.grade()
    assert set(me.records) == {("Bob", ONE), ("Bob", THREE)}


def two_weeks(me):
    """Twelve people. The first two share a name, and the third changes hers."""
    for week, data in ((1, work), (2, third)):
        names = (
            ["Same Name"] * 2
            + [f"Name In Week {'AB'[week - 1]}"]
            + [f"Student {c}" for c in "DEFGHIJKL"]
        )
        order = range(12) if week == 1 else reversed(range(12))
        rows = [(100 * week + n, names[i], f"p{i}@example.org", WHEN) for n, i in enumerate(order)]
        files = {
            moodle(name, n): work(8) if email.startswith("p1@") and week == 1 else data()
            for n, name, email, _ in rows
        }
        yield me.zip(files), worksheet(*rows)


@pytest.mark.parametrize("roster", [False, True])
def test_worksheets_join_moodles_weeks(me, roster):
    if roster:
        me.grade(
            "--roster",
            me.file("id,email\n" + "".join(f"s{i},P{i}@example.org\n" for i in range(12))),
        )
    weeks = list(two_weeks(me))
    for download, sheet in weeks:
        me.grade(download, "--roster", me.file(sheet))
    _, *rows = me.rows()
    assert sorted(row[4] for row in rows) == ["10"] + ["12"] * 11
    assert roster or "Name In Week B" in [row[1] for row in rows]
    filled = [me.rows("--to", "moodle", template=sheet)[1:] for _, sheet in weeks]
    assert [row[4] for row in filled[0]] == ["100", "80"] + ["100"] * 10
    assert [row[4] for row in filled[1]] == ["10"] * 12


def test_without_worksheets_moodles_weeks_are_asked_about(me):
    (first, sheet_one), (second, sheet_two) = two_weeks(me)
    me.grade(first)
    me.type_mark("101", "flop_count", 1)
    me.grade(second, status=1)
    assert me.said.count("--roster WORKSHEET.csv") == 12
    assert me.grade("--roster", me.file(sheet_two), "--roster", me.file(sheet_one))["101"] == 9
    assert len(me.rows()) == 13


def test_a_roster_without_emails_does_not_tell_namesakes_apart(me):
    roster = me.file("id,name\ns1,Bo Ek\ns2,Bo Ek\ns3,Cy Oz")
    download = me.zip({moodle("Bo Ek", 8): work(), moodle("Cy Oz", 9): work(8)})
    assert me.grade(download, "--roster", roster, status=1) == {"8": 10, "s3": 8}
    me.type_mark("8", "flop_count", 1)
    assert "The closest: s2 Bo Ek" in me.run("assign", 8, "s22 Bo", status=2)
    me.cure("assign", STUDENT="s2")
    assert (me.grade(), me.in_gradebook("s2")) == ({"s2": 9, "s3": 8}, 9)
    assert not list(me.root.glob("*/8"))


def test_a_sender_who_is_not_on_the_roster_can_be_confirmed(me):
    me.grade(me.zip({"guest_5_1_x.ipynb": work()}), "--roster", me.file("id\n4"), status=1)
    me.run("assign", 5, 5)
    assert me.grade() == {"5": 10}


def test_a_number_that_passes_to_a_classmate_merges_nobody(me):
    me.grade(me.zip({moodle("Ann", 1): work(), moodle("Bo", 2): work(8)}), "--roster", me.file(worksheet((1, "Ann", "a@example.org"), (2, "Bo", "b@example.org"))))  # fmt: skip
    second = me.zip({moodle("Bo", 1): third()})
    me.grade(
        second,
        "--roster",
        me.file(worksheet((2, "Ann", "a@example.org"), (1, "Bo", "b@example.org"))),
    )
    assert sorted(row[1:4] for row in me.rows()[1:]) == [["Ann", "10", ""], ["Bo", "8", "2"]]


@pytest.mark.parametrize(
    ("roster", "folder", "student"),
    [
        ("id,name,email\n,Ann Lee,ann@example.org\ns2,Bo,b@example.org", "ann@example.org", "ann@example.org"),
        ("Last,First,NetID\nLee,Ann,al42", "AL42", "al42"),
        ('"identifier","github_username","github_id","name"\n"student01","ann-l","55","Ann Lee"\n"student02","","",""', "hw-1-ann-l", "student01"),
        ("identifier,github_username,github_id,name\nstudent01,ann-l,55,Ann Lee", "ann-l", "student01"),
    ],
)  # fmt: skip
def test_rosters_of_other_shapes(me, roster, folder, student):
    assert me.grade(me.folder({f"{folder}/x.ipynb": work()}), "--roster", me.file(roster)) == {
        student: 10
    }
    assert [student, "Ann Lee"] in [row[:2] for row in me.rows()]


def test_the_encoding_is_named_and_can_be_set(me):
    roster = me.file("id,name\n1,Łukasz".encode("cp1250"))
    me.grade(me.zip({"l_1_1_x.ipynb": work()}), "--roster", roster, "--encoding", "cp1252")
    assert me.rows()[1][1] == "£ukasz"
    me.grade("--roster", roster)
    assert "was read as cp1250" in me.said and me.rows()[1][1] == "Łukasz"
    assert "cannot be read as text" in me.run(
        "grade", "--roster", roster, "--encoding", "utf-8", status=2
    )
    assert "cp9" in me.run("grade", "--roster", roster, "--encoding", "cp9", status=2)


def test_a_new_roster_renames_and_loses_nobodys_work(me):
    me.grade(me.zip({"a_11_1_x.ipynb": work(), "b_12_1_x.ipynb": work(8)}), "--roster", me.file("id,name,user id\ns1,Ann Lee,11\ns2,Bo Ek,12\ns3,Cy Oz,13"))  # fmt: skip
    me.grade("--roster", me.file("id,name\ns1,Ann Ray"))
    assert [row[:3] for row in me.rows()[1:]] == [["s1", "Ann Ray", "10"], ["s2", "Bo Ek", "8"]]
    with gradebook(me.root) as book:
        assert (book.find_student("s1").last_name, book.find_student("s1").first_name) == (
            "Ray",
            "Ann",
        )


def test_a_student_added_with_nbgrader_is_the_same_student(me):
    with gradebook(me.root) as book:
        book.add_student("AB12CD", first_name="Ann", last_name="de la Cruz")
    assert me.grade(me.folder({"ab12cd/x.ipynb": work()})) == {"AB12CD": 10}
    assert me.rows()[1][:2] == ["AB12CD", "Ann de la Cruz"]


def test_a_group_shares_its_grade_its_fix_and_its_marks(me):
    me.strict()
    roster = me.file("id\n1201\n1202\n1203")
    me.grade(me.zip({"team_7_LATE_1201_55001_x.ipynb": cut(work()), "x_1201_55002_y.ipynb": third()}), "--roster", roster, status=1)  # fmt: skip
    me.run("group", 1201, 1202, "-n", 1)
    assert me.grade(me.folder({"1202/x.ipynb": work(8)}, "fixes")) == {"1201": 0, "1202": 0}
    me.run("extend", 1202, "2027-02-09", "-n", 1)
    me.type_mark("1202", "flop_count", 1)
    me.grade(status=1)
    me.cure("handed-in")
    assert me.exported() == {"1201": "9", "1202": "9", "1203": ""}
    assert me.exported(THREE) == {"1201": "2", "1202": "", "1203": ""}


@pytest.mark.parametrize("folder", [("Reds", 77), ("Ann", 1), ("Reds-Ann", 1)])
def test_a_moodle_team(me, folder):
    rows = [(1, "Ann", "a@example.org", WHEN, "", "Reds"), (2, "Bo", "b@example.org", WHEN, "", "Reds"), (3, "Cy", "c@example.org", "-", "", "Blues")]  # fmt: skip
    sheet = worksheet(*rows, group=True)
    assert me.grade(me.zip({moodle(*folder): work(8)}), "--roster", me.file(sheet)) == {
        "1": 8,
        "2": 8,
    }
    assert [row[5] for row in me.rows("--to", "moodle", template=sheet)[1:]] == ["80", "80", ""]


def test_a_worksheet_in_german(me):
    me.strict()
    sheet = (
        "ID;Vollständiger Name;E-Mail-Adresse;Status;Bewertung;Bestwertung;Bewertung kann geändert werden;"
        "Zuletzt geändert (Abgabe);Zuletzt geändert (Bewertung);Feedback als Kommentar\n"
        "Teilnehmer/in1;Jörg Ek;j@example.org;Zur Bewertung abgegeben;;25,00;Ja;Montag, 1. Februar 2027, 11:37;-;\n"
        "Teilnehmer/in2;Bo Ek;b@example.org;Zur Bewertung abgegeben - 27 Tage 22 Stunden später;;25,00;Ja;Montag, 1. März 2027, 10:37;-;\n"
    )
    download = me.zip({moodle("Jörg Ek", 1): work(8), moodle("Bo Ek", 2): work()})
    assert me.grade(download, "--roster", me.file(sheet)) == {"1": 8, "2": 0}
    resaved = me.file(sheet.replace("Montag, 1. März 2027,", "01.03.2027"))
    assert "participant 2: '01.03.2027 10:37' does not say" in me.run(
        "grade", "--roster", resaved, status=2
    )


def test_a_team_may_change_between_weeks(me):
    def sheet(week, *teams):
        rows = [(10 * week + n, name, f"{name}@example.org", WHEN if team == "Reds" else "-", "", team) for n, (name, team) in enumerate(zip(("Ann", "Bo", "Cy"), teams, strict=True))]  # fmt: skip
        return worksheet(*rows, group=True)

    first, second = sheet(1, "Reds", "Reds", "Blues"), sheet(2, "Reds", "Blues", "Reds")
    me.grade(me.zip({moodle("Reds", 77): work(8)}), "--roster", me.file(first))
    me.grade(download := me.zip({moodle("Reds", 77): third()}), status=1)
    assert "may have changed" in me.said
    me.grade(download, "--roster", me.file(second))
    assert [row[5] for row in me.rows("--to", "moodle", template=first)[1:]] == ["80", "80", ""]
    assert [row[5] for row in me.rows("--to", "moodle", template=second)[1:]] == ["10", "", "10"]


@pytest.mark.parametrize(
    ("file", "roster"),
    [
        (
            "4-77 - Zed Out - Sep 24, 2026 926 PM/x.ipynb",
            "OrgDefinedId,Last Name,First Name\n#004,Fox,Cy",
        ),
        ("leeann_101_9001_x.ipynb", "id,name\n101,Bob Ray\n777,Ann Lee"),
        ("HW_900_attempt_2026-09-24-21-26-05_x.ipynb", "Username,Student ID\nann,900\n900,5"),
    ],
)
def test_an_id_that_is_equal_by_chance_is_asked_about(me, file, roster):
    me.grade(me.zip({file: work()}), "--roster", me.file(roster), status=1)
    assert "matches no single person" in me.said
    assert [row[-1] for row in me.rows(template=roster, status=1)[1:]] in ([""], ["", ""])


def test_blackboard_goes_by_user_name(me):
    me.grade(me.zip({"HW_900_attempt_2026-09-24-21-26-05_x.ipynb": work()}))
    assert [row[-1] for row in me.rows(template="Username,Student ID\nann,900\n900,5")[1:]] == [
        "",
        "10",
    ]


def test_a_new_id_or_name_is_no_change_of_score(me):
    me.grade(me.zip({moodle("Cy Fox", 7): work()}))
    for name in ("Cy Fox", "Cy Wolf"):
        assert me.grade("--roster", me.file(f"id,name\ns1,{name}")) == {"s1": 10}
        assert "Scores that changed" not in me.said


def test_a_new_group_says_who_is_left_behind(me):
    me.run("group", "a", "b", "-n", 1)
    assert "b will no longer share" in me.run("group", "a", "c", "-n", 1)
