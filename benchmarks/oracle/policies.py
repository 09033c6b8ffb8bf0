"""Give a term a course's policies, and the students whom they concern."""

import re
from datetime import timedelta

from benchmarks.oracle.desk import Desk, Stopped
from benchmarks.oracle.plan import Phase, Plan
from benchmarks.oracle.platforms import Column
from benchmarks.oracle.world import DAY, HOUR, ONE, QUESTION, Rule, Student, Week

MINUTE = timedelta(minutes=1)
SCHEME = "Give what the answer says that it deserves."


def adopt(plan: Plan) -> None:
    chance, term = plan.chance, plan.term
    amount, unit = chance.choice(((1.5, "points"), (10, "maximum"), (25, "earned")))
    term.rule = Rule(amount, unit, chance.choice((0, 15, 120)) * MINUTE, chance.choice((1, 2, 3)))
    plan.then(term.weeks[0], Phase.BEFORE_THE_DUE_DATE_IS_SET, _set_the_penalty)
    if plan.platform.name != "moodle" and len(plan.columns) == len(term.weeks):
        plan.columns.append(Column("Both weeks", term.weeks, 50))
    _late_in_both_weeks(plan, term.rule)
    people = [plan.someone(term.weeks[0]) for _ in range(6)]
    for week in term.weeks:
        _excuse_and_adjust(plan, week, *chance.sample(people, len(people)))
    plan.then(term.weeks[0], Phase.AFTER_DOWNLOADS, _share_the_marking)
    plan.then(term.weeks[0], Phase.AFTER_MARKING, _look_for_the_scheme)


def _set_the_penalty(desk: Desk) -> None:
    rule = desk.term.rule
    assert rule is not None
    desk.run(
        "penalty",
        f"{rule.amount:g}" if rule.unit == "points" else f"{rule.amount:g}%",
        *("--grace", f"{rule.grace // MINUTE}m", "--slip-days", rule.slip_days),
        *(["--of-earned"] if rule.unit == "earned" else []),
    )


def _late_in_both_weeks(plan: Plan, rule: Rule) -> None:
    """On each side of a day's end, and with a first week that comes to 0 however late it is."""
    first, second = plan.term.weeks
    for after_due in (DAY, DAY + MINUTE, DAY + HOUR):
        student = plan.hands_in(first, rule.grace + after_due).student
        plan.forget(second, student)
        plan.hands_in(second, rule.grace + plan.chance.choice((timedelta(), DAY, 2 * DAY)), student)
    first.adjustments[student] = -first.maximum


def _excuse_and_adjust(plan: Plan, week: Week, *people: Student) -> None:
    ill, ill_and_late, absent, with_more_time, partner, idle = people
    for student in people:
        plan.forget(week, student)
    plan.hands_in(week, 2 * DAY, ill_and_late)
    plan.hands_in(week, -DAY, partner, unsolved=1)
    week.groups.append((partner, idle))
    in_the_lms = plan.platform.name == "moodle"
    (week.extensions_in_lms if in_the_lms else week.extensions_in_course)[with_more_time] = 9 * DAY
    week.excused |= {ill, ill_and_late}
    week.adjustments |= {idle: -2.5, absent: 1}
    week.has_zeros = True

    def decide(desk: Desk) -> None:
        which = ("-n", week.notebook)
        mistakes = [
            desk.run("excuse", partner.id, *which),
            desk.run("adjust", idle.id, 1, *which, "--reason", "Meant for someone else."),
            desk.run("penalty", "100%", *which),
        ]
        desk.publish(plan.columns[week.number - 1])
        for said in mistakes:
            desk.run("undo", re.findall(r"Decision (\d+):", said)[0])
        for student in sorted(week.excused, key=lambda student: student.id):
            desk.run("excuse", student.id, *which)
        for student, points in week.adjustments.items():
            desk.run("adjust", student.id, points, *which, "--reason", "As we agreed.")
        desk.run("zeros", *which, "--as-of", desk.when(week, week.downloads[-1]))

    plan.then(week, Phase.AFTER_MARKING, decide)


def _share_the_marking(desk: Desk) -> None:
    desk.run("scheme", QUESTION, SCHEME)
    desk.run("markers", "first", "second", "-n", ONE, "--hide-names")


def _look_for_the_scheme(desk: Desk) -> None:
    sheets = [path.read_text("utf-8") for path in desk.folder.glob("sheet*_*.csv")]
    if not sheets or not all(SCHEME in sheet for sheet in sheets):
        raise Stopped("A marker had no mark scheme.")
    if any(s.id in sheet or s.last in sheet for s in desk.term.students for sheet in sheets):
        raise Stopped("A marker saw a name.")
    pages = [*desk.course.glob("feedback/**/*.html"), *desk.course.glob("release/**/*.ipynb")]
    if any(SCHEME in page.read_text("utf-8") for page in pages):
        raise Stopped("A student saw the mark scheme.")
