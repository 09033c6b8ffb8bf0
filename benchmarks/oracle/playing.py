"""Play one term, and compare what the LMS ends up holding with the truth."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.oracle import answering, policies
from benchmarks.oracle.desk import Desk, Flashgrade, Stopped
from benchmarks.oracle.moodle import LANGUAGES, Moodle
from benchmarks.oracle.plan import Phase, Plan
from benchmarks.oracle.platforms import Blackboard, Brightspace, Canvas, Column, Platform, write_csv
from benchmarks.oracle.slips import SLIPS
from benchmarks.oracle.world import ONE, QUESTION, QUESTION_POINTS, Student, Week, ordinary_term

_KINDS = {kind.name: kind for kind in (Platform, Canvas, Moodle, Blackboard, Brightspace)}
PLATFORMS = (*(name for name in _KINDS if name != "moodle"), *(f"moodle-{x}" for x in LANGUAGES))
ROUNDS_OF_ANSWERS = 4
_PER_DAY = """
import math
from nbgrader.plugins import BasePlugin

class PerDay(BasePlugin):
    def late_submission_penalty(self, student_id, score, total_seconds_late):
        return min(score, math.ceil(total_seconds_late / 86400))

c.AssignLatePenalties.plugin_class = PerDay
"""


@dataclass
class Outcome:
    scores: int = 0
    held: int = 0
    """As questions, at each week's first export."""
    wrong: list[str] = field(default_factory=list)
    unsettled: int = 0
    """Still held after the instructor had answered."""
    log: list[str] = field(default_factory=list)


def make_plan(
    seed: int, platform: str, size: int, slips: Sequence[str] = (), with_policies: bool = False
) -> Plan:
    chance, (name, _, language) = random.Random(seed), platform.partition("-")
    penalties = _KINDS[name].penalties
    term = ordinary_term(chance, size, tuple(p for p in penalties if p != "none" or not slips))
    plan = Plan(
        _KINDS[name](term), chance, [Column(f"Lab {w.number}", [w], 100) for w in term.weeks]
    )
    if isinstance(plan.platform, Moodle):
        plan.platform.language = language or "en"
    for slip in (SLIPS[slip] for slip in slips):
        slip.happen(plan, term.weeks[slip.week - 1])
    if with_policies:
        policies.adopt(plan)
    return plan


def some_slips(seed: int, platform: str, count: int, with_policies: bool = False) -> list[str]:
    """That can happen there, and in one term. Zeros need the due dates to be as they were set."""
    fitting = [name for name, slip in SLIPS.items() if platform.partition("-")[0] in slip.platforms]
    fitting = [name for name in fitting if not (with_policies and SLIPS[name].changes == "dates")]
    random.Random(seed).shuffle(fitting)
    return list({SLIPS[name].changes: name for name in fitting}.values())[:count]


def play(plan: Plan, folder: Path, flashgrade: Flashgrade) -> Outcome:
    desk = Desk(folder, plan.platform, flashgrade)
    outcome = Outcome(log=desk.log)
    try:
        _set_up(plan, desk)
        for week in plan.term.weeks:
            _teach(plan, desk, week)
            held = _publish_and_compare(plan, desk, week, outcome)
            with_work = (s for s in plan.term.students if plan.term.score(week, s) is not None)
            outcome.scores += len({*with_work, *held})
            outcome.held += len(held)
            if held:
                _answer(desk, week)
                outcome.unsettled += len(_publish_and_compare(plan, desk, week, outcome))
    except Stopped as error:
        outcome.wrong.append(str(error))
    return outcome


def _set_up(plan: Plan, desk: Desk) -> None:
    term = plan.term
    desk.run("init", *(f"-n{week.notebook}" for week in term.weeks))
    with (desk.course / "nbgrader_config.py").open("a") as config:
        if plan.sets_the_zone:
            config.write(f"c.Exchange.timezone = {term.zone.key!r}\n")
        method = f"c.LateSubmissionPlugin.penalty_method = {term.penalty!r}\n"
        config.write(_PER_DAY if term.penalty == "per day" else method)
    desk.run("question", QUESTION, plan.question, "--points", QUESTION_POINTS, "-n", ONE)
    for week in term.weeks:
        for test, points in week.changed_points.items():
            desk.run("points", test, points)
    desk.run("grade", "--roster", write_csv(desk.folder / "class.csv", plan.platform.class_list()))


def _teach(plan: Plan, desk: Desk, week: Week) -> None:
    def take_steps(phase: Phase) -> None:
        for step in plan.steps[week.number, phase]:
            step(desk)

    take_steps(Phase.BEFORE_THE_DUE_DATE_IS_SET)
    if week.number in plan.due_date_steps:
        plan.due_date_steps[week.number](desk)
    else:
        desk.run("due", desk.when(week), "-n", week.notebook)
    for student, extension in week.extensions_in_course.items():
        desk.run("extend", student.id, desk.when(week, extension), "-n", week.notebook)
    for group in week.groups:
        desk.run("group", *(student.id for student in group), "-n", week.notebook)
    older, newer = (desk.download(week, now) for now in week.downloads)
    if week.number in plan.grading_steps:
        plan.grading_steps[week.number](desk, older, newer)
    else:
        desk.grade(week, older)
        take_steps(Phase.BETWEEN_DOWNLOADS)
        desk.grade(week, newer)
    take_steps(Phase.AFTER_DOWNLOADS)
    if week.notebook == ONE:
        desk.mark_written_answers(week)
    take_steps(Phase.AFTER_MARKING)


def _answer(desk: Desk, week: Week) -> None:
    answering.say_who_is_who(desk)
    for _ in range(ROUNDS_OF_ANSWERS):
        for student in desk.in_question(week):
            answering.answer_for(desk, week, student)


def _publish_and_compare(plan: Plan, desk: Desk, week: Week, outcome: Outcome) -> list[Student]:
    """Returns those whose score for this week is held. Earlier weeks are exported again too."""
    term, so_far = plan.term, plan.term.weeks[: week.number]
    held = {other.number: desk.in_question(other) for other in so_far}
    for column in plan.columns:
        if not (weeks := [other for other in column.weeks if other in so_far]):
            continue
        before = dict(column.grades)
        desk.publish(column)
        maximum = sum(other.maximum for other in column.weeks)
        possible = column.possible if plan.platform.scales else maximum
        for student in term.students:
            let_off = [other for other in weeks if student in other.excused]
            is_excused = len(let_off) == len(column.weeks)
            scale = 1 if is_excused else possible / (maximum - sum(w.maximum for w in let_off))
            scores = [s for other in weeks if (s := term.score(other, student)) is not None]
            right, got = sum(scores) * scale if scores else None, column.grades.get(student)
            is_held = any(student in held[other.number] for other in weeks)
            if is_excused and plan.platform.skips_empty_cells:
                got = None  # it cannot be emptied, and the LMS leaves it out
            if not (_equal(got, right) or (is_held and got == before.get(student))):
                text = f"{column.title} holds {got} for {student.id}, and the truth is {right}"
                outcome.wrong.append(text)
            if (student in column.excused) != is_excused:
                outcome.wrong.append(f"{column.title} is wrong on excusing {student.id}")
    return held[week.number]


def _equal(got: float | None, right: float | None) -> bool:
    """To the two decimals that are exported."""
    return got is right if got is None or right is None else abs(got - right) < 0.0051
