"""Play the term. Week 1 comes through Canvas, and weeks 2 and 3 through Moodle."""

import re
import shlex
import shutil
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

from autograder.formats import storage
from autograder.grading import sandbox
from autograder.quiz.pages import PAPERS, SHEET
from demo import material
from demo.material import NAMES, Mistakes
from flashcourse.running.limits import Limits

ONE, TWO, THREE = "01_memory_bound", "02_online_softmax", "03_blocked_forward"
DUE = {week: datetime(2027, 2, 7 * week, 23, 59) for week in (1, 2, 3)}
HALF_THE_TRAFFIC = {"naive_hbm_bytes": ("4 * T * T", "2 * T * T")}
SOUND_TEST, FAULTY_TEST = "(800, 40)", "(800, 80)"
_MARK = ".made_by_the_demo"


def flashgrade(words: list[str]) -> tuple[int, str]:
    command = [sys.executable, "-m", "autograder", *words]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    return done.returncode, done.stdout


class Instructor:
    def __init__(self, folder: Path) -> None:
        self.course, self.inbox, self.outbox = (
            folder / "course",
            folder / "downloads",
            folder / "uploads",
        )
        self.papers = folder / "quiz"
        try:
            sandbox.prepare(Limits())
            self._isolation = []
        except sandbox.NoSandbox:
            self._isolation = ["--no-sandbox"]  # safe here: the example code is our own

    def run(self, command: str, *arguments: object, status: int = 0) -> str:
        words = [command, str(self.course), *map(str, arguments)]
        if command in ("grade", "quiz"):
            words += self._isolation
        print(f"\n$ flashgrade {shlex.join(words)}", flush=True)
        exit_status, output = flashgrade(words)
        print(output, end="")
        if exit_status != status:
            sys.exit(f"The demo expected exit status {status} from that command.")
        return output

    def source(self, notebook: str) -> Path:
        return self.course / "source" / notebook / f"{notebook}.ipynb"

    def work(self, notebook: str, mistakes: Mistakes | None = None, **written: str) -> bytes:
        return material.attempt(self.source(notebook), mistakes or {}, **written)


def tell(story: str) -> None:
    print(f"\n# {story}", flush=True)


def edit(path: Path, old: str, new: str) -> None:
    text = path.read_text(encoding="utf-8")
    assert old in text, f"{path} no longer has {old!r}"
    storage.write(path, text.replace(old, new))


def before_term(me: Instructor) -> None:
    tell("Before the term: three notebooks, a written question, and no points for late work.")
    me.run("init", "-n", 1, "-n", 2, "-n", 3)
    edit(me.course / "nbgrader_config.py", 'penalty_method = "none"', 'penalty_method = "zero"')
    me.run("question", "why_max", "Why is the running maximum enough?", "--points", 2, "-n", 2)
    for week, due in DUE.items():
        me.run("due", due, "-n", week)
    me.run("grade", "--roster", material.roster(me.inbox / "roster.csv"))
    me.run("extend", "s5", DUE[1] + timedelta(days=3), "-n", 1)


def week_one(me: Instructor) -> None:
    tell("Week 1. The file of s4 is cut short. s5 is late with an extension, and s6 without one.")
    right = me.work(ONE)
    work = {student: (700 + n, student in ("s5", "s6"), right) for n, student in enumerate(NAMES)}
    work |= {"s2": (701, False, me.work(ONE, HALF_THE_TRAFFIC)), "s4": (703, False, right[:-300])}
    first = material.canvas_download(me.inbox / "week1.zip", ONE, work)
    me.run("grade", first, "-n", 1, status=1)
    tell(
        "s4 sends the file by mail. s2 and s3 try again after the due date, which costs them nothing."
    )
    storage.write(me.inbox / "fixes" / "s4" / f"{ONE}.ipynb", right)
    work |= {"s2": (801, True, right), "s3": (802, True, me.work(ONE, HALF_THE_TRAFFIC))}
    again = material.canvas_download(me.inbox / "week1_again.zip", ONE, work)
    me.run("grade", me.inbox / "fixes", again, "-n", 1, status=1)
    tell("Canvas does not say how late s5 was, so that score is a question. Its page has the time.")
    account = me.run("explain", "s5", "-n", 1)
    (handin,) = re.findall(r"handed-in .* (\w+) WHEN", account)
    me.run("handed-in", handin, DUE[1] + timedelta(days=1))
    me.run("grade")


def week_two(me: Instructor) -> None:
    tell(
        "Week 2. s7 leaves the question blank. s3 sends the whole folder, week 1 and all, 2 days late."
    )
    good = "Old sums are multiplied by exp(m - m') whenever it grows."
    work = {student: {TWO: me.work(TWO, why_max=good)} for student in NAMES}
    not_rescaled = {"online_weighted_sum": ("alpha * acc", "acc")}
    work["s2"] = {TWO: me.work(TWO, not_rescaled, why_max="It stops overflow.")}
    work["s3"] |= {ONE: me.work(ONE)}
    work["s7"] = {TWO: me.work(TWO)}
    times = dict.fromkeys(NAMES, DUE[2] - timedelta(hours=5)) | {"s3": DUE[2] + timedelta(days=2)}
    sheet = material.moodle_worksheet(me.inbox / "week2.csv", 2, DUE[2], times)
    me.run(
        "grade",
        material.moodle_download(me.inbox / "week2.zip", 2, work),
        "--roster",
        sheet,
        status=1,
    )
    tell("Two assistants mark the question. Both mark s4, and they disagree.")
    me.run("export", "--to", "sheet", "-o", blank := me.outbox / "marks.csv")
    first = {
        "s1": (2, ""),
        "s2": (0.5, "True.\nBut what of the old sums?"),
        "s3": (2, ""),
        "s4": (1, ""),
    }
    second = {"s4": (2, ""), "s5": (2, ""), "s6": (1.5, "Say why the factor is at most 1.")}
    sheets = [
        material.marked_sheet(blank, me.inbox / f"marks_{n}.csv", m)
        for n, m in enumerate((first, second), 1)
    ]
    me.run("import", *sheets, status=1)
    me.run("mark", "s4", "why_max", 1.5)
    me.run("grade")


def week_three(me: Instructor) -> None:
    tell(
        "Week 3. A slip has got into the test extra_bytes, so everybody fails it. s6 hands in nothing."
    )
    work = {student: {THREE: me.work(THREE)} for student in NAMES if student != "s6"}
    work["s4"] = {THREE: me.work(THREE, {"flash_attention": ("q_end if causal else T", "T")})}
    edit(me.source(THREE), SOUND_TEST, FAULTY_TEST)
    times = dict.fromkeys(work, DUE[3] - timedelta(hours=1))
    sheet = material.moodle_worksheet(me.inbox / "week3.csv", 3, DUE[3], times)
    me.run("grade", material.moodle_download(me.inbox / "week3.zip", 3, work), "--roster", sheet)
    tell("The test is corrected. s2 appeals week 1, and is given one point back.")
    edit(me.source(THREE), FAULTY_TEST, SOUND_TEST)
    me.run("mark", "s2", "naive_traffic", 1, "--comment", "You counted S, though not P.")
    me.run("grade")


def quiz(me: Instructor) -> None:
    tell("In class, a quiz on week 3: five questions for each student, made from their own code.")
    # A real course draws its secret at random. With this one, the demo always shows the same papers.
    (me.course / "record" / "quiz_secret").write_text("de" * 32, encoding="utf-8")
    me.run("quiz", "-n", 3, "-o", me.papers)
    tell("Its marks come back. It has no points, so they stand beside the scores and change none.")
    marks = {"s1": (5, ""), "s2": (2, "Explained the rescaling well when asked."), "s6": (3, "")}
    me.run("import", material.marked_sheet(me.papers / SHEET, me.inbox / SHEET, marks))
    me.run("explain", "s2", "-n", 3)
    me.run("grade")


def end_of_term(me: Instructor) -> None:
    tell("The uploads.")
    titles = {"HW 1: Memory bound": 20, "HW 2: Online softmax": 30, "HW 3: Blocked forward": 50}
    gradebook = material.canvas_gradebook(me.inbox / "canvas.csv", titles)
    me.run("export", "--to", "canvas", "--template", gradebook, "-o", me.outbox / "canvas.csv")
    for week in (2, 3):
        sheet = me.inbox / f"week{week}.csv"
        me.run(
            "export",
            "--to",
            "moodle",
            "--template",
            sheet,
            "-o",
            me.outbox / f"moodle_{sheet.name}",
        )
    for week in DUE:
        me.run(
            "export", "--to", "feedback", "-n", week, "-o", me.outbox / f"week{week}_feedback.zip"
        )
    me.run("export", "--to", "csv", "-o", grades := me.outbox / "grades.csv")
    print(f"\n{grades.read_text(encoding='utf-8-sig')}")
    print(f"Open {me.course / 'report.html'} and {me.papers / PAPERS}")


def main(folder: Path) -> None:
    """A term is played from its start, so the last one that the demo played is deleted."""
    me = Instructor(folder)
    if (folder / _MARK).exists():
        for old in (me.course, me.inbox, me.outbox, me.papers):
            shutil.rmtree(old, ignore_errors=True)
    elif me.course.exists():
        sys.exit(f"{me.course} is not the demo's. Choose another folder.")
    storage.write(folder / _MARK, "")
    for part in (before_term, week_one, week_two, week_three, quiz, end_of_term):
        part(me)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
