"""Ordinary mistakes and odd events. Each is written into a plan, with what really happened."""

import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from benchmarks.oracle.desk import Desk
from benchmarks.oracle.moodle import Moodle
from benchmarks.oracle.notebooks import Cell, edited, find, text_of
from benchmarks.oracle.plan import Phase, Plan
from benchmarks.oracle.platforms import TYPED, Brightspace, Column, Download
from benchmarks.oracle.world import DAY, HOUR, QUESTION, Files, Student, Upload, Week

Happening = Callable[[Plan, Week], object]
EVERYWHERE = ("moodle", "canvas", "blackboard", "brightspace", "folders")
WITH_TIMES = ("blackboard", "brightspace", "moodle")


class Slip(NamedTuple):
    happen: Happening
    platforms: tuple[str, ...]
    week: int
    changes: str
    """A part of the plan that no other slip of the same term may change."""


SLIPS: dict[str, Slip] = {}


def slip(*platforms: str, week: int = 1, changes: str = "") -> Callable[[Happening], Happening]:
    def register(happen: Happening) -> Happening:
        name = happen.__name__
        SLIPS[name.replace("_", " ")] = Slip(happen, platforms or EVERYWHERE, week, changes or name)
        return happen

    return register


def _in_the_notebook(change: Callable[[list[Cell]], object]) -> Callable[[Files], Files]:
    return lambda files: {name: edited(content, change) for name, content in files.items()}


def _tries_twice(plan: Plan, week: Week) -> tuple[Upload, Upload]:
    """In time, and better the second time. Each attempt is in a download of its own."""
    week.downloads = (-12 * HOUR, week.downloads[1])
    first = plan.hands_in(week, -DAY, unsolved=1)
    # Nobody's first attempt may be overwritten before it is downloaded.
    later = [upload for upload in week.uploads if upload.after_due > week.downloads[0]]
    kept = {upload.student: upload for upload in later}
    week.uploads = [u for u in week.uploads if u not in later or kept[u.student] is u]
    return first, plan.hands_in(week, -HOUR, first.student)


# Times


@slip(changes="dates")
def the_due_date_moves_past_an_extension(plan: Plan, week: Week) -> None:
    student = plan.hands_in(week, -DAY).student

    def at_first(desk: Desk) -> None:
        desk.run("due", desk.when(week, -7 * DAY), "-n", week.notebook)
        desk.run("extend", student.id, desk.when(week, -5 * DAY), "-n", week.notebook)

    plan.then(week, Phase.BEFORE_THE_DUE_DATE_IS_SET, at_first)


@slip("moodle")
def an_extension_is_only_in_a_german_worksheet(plan: Plan, week: Week) -> None:
    assert isinstance(plan.platform, Moodle)
    plan.platform.language = "de"
    week.extensions_in_lms[plan.hands_in(week, DAY).student] = 2 * DAY


@slip("moodle", changes="dates")
def only_a_french_worksheet_knows_the_due_date(plan: Plan, week: Week) -> None:
    assert isinstance(plan.platform, Moodle)
    plan.platform.language = "fr"
    plan.hands_in(week, DAY + HOUR)
    plan.due_date_steps[week.number] = lambda desk: None


@slip(*WITH_TIMES, changes="dates")
def the_course_is_left_in_utc(plan: Plan, week: Week) -> None:
    plan.sets_the_zone, plan.term.zone = False, ZoneInfo("Asia/Kolkata")
    plan.hands_in(week, -1.5 * HOUR)


@slip("folders")
def a_late_folder_has_no_time_stamp(plan: Plan, week: Week) -> None:
    plan.hands_in(week, DAY, has_time_stamp=False)


@slip("brightspace", changes="dates")
def dates_are_all_in_numbers(plan: Plan, week: Week) -> None:
    assert isinstance(plan.platform, Brightspace)
    plan.platform.time_format = "%d.%m.%Y %H%M"
    week.due = datetime(2027, 7, 5, 12, tzinfo=UTC)
    plan.hands_in(week, DAY)


@slip("canvas")
def work_is_late_beyond_an_extension_that_canvas_lacks(plan: Plan, week: Week) -> None:
    week.extensions_in_course[plan.hands_in(week, 3 * DAY).student] = DAY
    week.extensions_in_course[plan.hands_in(week, 2 * HOUR).student] = DAY


@slip(*WITH_TIMES, "folders", changes="dates")
def nbgrader_is_given_a_due_date_in_cst(plan: Plan, week: Week) -> None:
    plan.term.zone, week.due = ZoneInfo("America/Chicago"), datetime(2027, 2, 1, 18, tzinfo=UTC)
    plan.hands_in(week, -2 * HOUR)
    command = [sys.executable, "-m", "nbgrader", "db", "assignment", "add", week.notebook]
    plan.due_date_steps[week.number] = lambda desk: subprocess.run(
        [*command, "--duedate=2027-02-01 12:00:00 CST"],
        cwd=desk.course,
        check=True,
        capture_output=True,
    )


# Order


@slip("moodle", changes="order")
def an_older_download_comes_second_with_no_worksheet(plan: Plan, week: Week) -> None:
    _tries_twice(plan, week)

    def grade(desk: Desk, older: Download, newer: Download) -> None:
        desk.grade(week, newer)
        desk.grade(week, replace(older, worksheet=None))

    plan.grading_steps[week.number] = grade


@slip(changes="order")
def downloads_are_passed_backwards_and_twice(plan: Plan, week: Week) -> None:
    _tries_twice(plan, week)

    def grade(desk: Desk, older: Download, newer: Download) -> None:
        for download in (newer, older, older):
            desk.grade(week, download)

    plan.grading_steps[week.number] = grade


@slip()
def partners_hand_in_different_work(plan: Plan, week: Week) -> None:
    meant, private = plan.hands_in(week, -2 * DAY), plan.hands_in(week, -DAY, unsolved=2)
    private.is_meant = False
    week.groups.append((meant.student, private.student))


@slip(week=2, changes="second week's order")
def a_download_is_passed_for_the_wrong_notebook(plan: Plan, week: Week) -> None:
    plan.hands_in(week, -DAY)

    def grade(desk: Desk, older: Download, newer: Download) -> None:
        for download in (older, newer):
            desk.grade(plan.term.weeks[0], download)
            line = next(x for x in desk.run("history").splitlines() if download.path.name in x)
            desk.run("ignore", re.findall(r"\b[0-9a-f]{6,}\b", line)[0])
            desk.grade(week, download)

    plan.grading_steps[week.number] = grade


# Work that is easily dropped


@slip()
def a_written_answer_is_in_a_code_cell(plan: Plan, week: Week) -> None:
    def move(cells: list[Cell]) -> None:
        answer = find(cells, QUESTION)
        code: Cell = {"cell_type": "code", "id": "mine", "metadata": {}, "outputs": []}
        code |= {"execution_count": None, "source": f"# {text_of(answer)}"}
        cells.insert(cells.index(answer) + 1, code)
        answer["source"] = "YOUR ANSWER HERE"

    upload = plan.hands_in(week, -DAY, mishap=_in_the_notebook(move))
    upload.work = replace(upload.work, prose=2)


@slip(week=2)
def last_weeks_notebook_is_handed_in_again(plan: Plan, week: Week) -> None:
    earlier = plan.hands_in(plan.term.weeks[0], -DAY)
    week.uploads = [upload for upload in week.uploads if upload.student != earlier.student]
    week.groups = [group for group in week.groups if earlier.student not in group]
    upload = plan.hands_in(week, -DAY, earlier.student)

    def send_it(desk: Desk) -> None:
        upload.mishap = lambda files: desk.files_of(earlier)

    plan.then(week, Phase.BEFORE_THE_DUE_DATE_IS_SET, send_it)


@slip("canvas")
def a_link_is_handed_in(plan: Plan, week: Week) -> None:
    page = b'<html><meta http-equiv="Refresh" content="0; url=https://example.org/mine"></html>'
    plan.hands_in(week, -DAY, mishap=lambda files: {"link.html": page})


@slip("moodle")
def a_draft_is_never_submitted(plan: Plan, week: Week) -> None:
    plan.hands_in(week, -DAY, is_draft=True, is_meant=False)


@slip()
def an_answer_is_imported_from_a_module(plan: Plan, week: Week) -> None:
    def split(files: Files) -> Files:
        module = []

        def take_out(cells: list[Cell]) -> None:
            module.append(text_of(find(cells, "roofline_time")))
            find(cells, "roofline_time")["source"] = "from mine import roofline_time"

        return _in_the_notebook(take_out)(files) | {"mine.py": module[0].encode()}

    plan.hands_in(week, -DAY, mishap=split)


@slip()
def input_is_called_above_an_answer(plan: Plan, week: Week) -> None:
    def ask(cells: list[Cell]) -> None:
        answer = find(cells, "roofline_time")
        answer["source"] = f"card = input('Which card? ')\n{text_of(answer)}"

    plan.hands_in(week, -DAY, mishap=_in_the_notebook(ask))


@slip("canvas", "blackboard", "brightspace", "folders", changes="order")
def the_newest_part_of_the_record_is_lost(plan: Plan, week: Week) -> None:
    _tries_twice(plan, week)

    def lose(desk: Desk) -> None:
        newest = max(desk.course.glob("record/received/*.json"))
        backup = newest.rename(desk.folder / "backup.json")
        if desk.attempt("grade")[0] == 2:
            backup.rename(newest)

    plan.then(week, Phase.AFTER_DOWNLOADS, lose)


@slip("canvas", "moodle", "folders")
def a_file_is_cut_off_and_the_lms_holds_a_grade(plan: Plan, week: Week) -> None:
    upload = plan.hands_in(week, -DAY, mishap=lambda files: {n: c[:-200] for n, c in files.items()})
    plan.columns[week.number - 1].grades[upload.student] = 5


@slip(changes="order")
def two_students_share_a_name(plan: Plan, week: Week) -> None:
    students = plan.term.students
    namesake = replace(plan.someone(week), id="u99999", number=7900)
    students.append(namesake)
    plan.hands_in(week, -DAY, plan.involved[-1])
    plan.hands_in(week, -DAY, namesake, unsolved=1)
    plan.involved.append(namesake)


# Marks


@slip()
def a_test_is_corrected_after_an_appeal(plan: Plan, week: Week) -> None:
    student = plan.hands_in(week, -DAY).student

    def edit(desk: Desk, change: Callable[[str], str]) -> None:
        def in_the_test(cells: list[Cell]) -> None:
            test = find(cells, "naive_traffic")
            test["source"] = change(text_of(test))

        source = desk.course / "source" / week.notebook / f"{week.notebook}.ipynb"
        source.write_bytes(edited(source.read_bytes(), in_the_test))

    def appeal(desk: Desk) -> None:
        edit(desk, lambda text: f"{text}\nassert False")
        desk.run("mark", student.id, "naive_traffic", 2)
        edit(desk, lambda text: text.removesuffix("\nassert False"))

    plan.then(week, Phase.AFTER_MARKING, appeal)


@slip()
def partners_are_marked_differently_in_formgrader(plan: Plan, week: Week) -> None:
    pair = (plan.hands_in(week, -DAY, unsolved=1).student, plan.someone(week))
    week.groups.append(pair)
    week.hand_marks[pair[0], "flop_count"] = 1

    def mark(desk: Desk) -> None:
        desk.run("grade")
        for student, points in zip(pair, (0.5, 1.5), strict=True):
            desk.open_in_formgrader(student, "flop_count")(points)

    plan.then(week, Phase.AFTER_MARKING, mark)


@slip(changes="order")
def a_page_is_marked_after_the_work_has_changed(plan: Plan, week: Week) -> None:
    student, pages = _tries_twice(plan, week)[1].student, []
    plan.then(
        week,
        Phase.BETWEEN_DOWNLOADS,
        lambda desk: pages.append(desk.open_in_formgrader(student, "flop_count")),
    )
    plan.then(week, Phase.AFTER_DOWNLOADS, lambda desk: pages[0](1))


@slip()
def twenty_is_typed_for_two(plan: Plan, week: Week) -> None:
    student = plan.hands_in(week, -DAY, unsolved=1).student
    week.hand_marks[student, "flop_count"] = 2
    plan.then(
        week, Phase.AFTER_MARKING, lambda desk: desk.open_in_formgrader(student, "flop_count")(20)
    )


# Exports, and the course itself


@slip("canvas", "blackboard", "folders")
def a_sender_is_assigned_wrongly_and_exported(plan: Plan, week: Week) -> None:
    guest = Student("guest", "Guest", "Account", 9999)
    sender = str(guest.number) if plan.platform.name == "canvas" else guest.id
    right, wrong = plan.hands_in(week, -DAY, account=guest).student, plan.someone(week)

    def assign(desk: Desk) -> None:
        desk.run("assign", sender, wrong.id)
        desk.publish(plan.columns[week.number - 1])
        desk.run("assign", sender, right.id)

    plan.then(week, Phase.AFTER_MARKING, assign)


@slip("canvas", "blackboard", "brightspace")
def a_column_sums_a_week_that_has_not_begun(plan: Plan, week: Week) -> None:
    plan.hands_in(week, -DAY)
    plan.columns.append(Column("Both weeks", plan.term.weeks, 50))


@slip()
def the_course_is_updated_after_its_points_were_changed(plan: Plan, week: Week) -> None:
    plan.hands_in(week, -DAY, unsolved=1)
    week.changed_points["roofline"] = 5
    plan.then(week, Phase.AFTER_MARKING, lambda desk: desk.run("init", "--update"))


@slip()
def a_question_has_a_mark_scheme(plan: Plan, week: Week) -> None:
    plan.hands_in(week, -DAY)
    plan.question += "\n\n=== BEGIN MARK SCHEME ===\nMemory traffic.\n=== END MARK SCHEME ==="


# Written answers outside the notebook


def _answers_in(upload: Upload, name: str | None) -> None:
    """The notebook's answer cell stays blank. With no `name`, the answer was sent before."""

    def blank(cells: list[Cell]) -> None:
        find(cells, QUESTION)["source"] = "YOUR ANSWER HERE"

    answer = {name: b"This answer deserves 2."} if name else {}
    upload.work = replace(upload.work, prose=2)
    upload.mishap = lambda files: _in_the_notebook(blank)(files) | answer


@slip(changes="order")
def a_scan_is_not_sent_again_with_the_notebook(plan: Plan, week: Week) -> None:
    first, second = _tries_twice(plan, week)
    _answers_in(first, "scan.pdf")
    _answers_in(second, None)


@slip()
def a_written_answer_is_in_a_text_file(plan: Plan, week: Week) -> None:
    _answers_in(plan.hands_in(week, -DAY), plan.chance.choice(("answer.txt", "answer.md")))


@slip("blackboard")
def a_written_answer_is_typed_into_the_lms(plan: Plan, week: Week) -> None:
    _answers_in(plan.hands_in(week, -DAY), TYPED)


@slip(changes="order")
def a_scan_follows_by_itself(plan: Plan, week: Week) -> None:
    first, second = _tries_twice(plan, week)
    second.work = replace(first.work, prose=2)
    second.mishap = lambda files: {"scan.pdf": b"This answer deserves 2."}
