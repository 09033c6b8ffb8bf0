"""`quiz`: papers on the students' own code, and the points that they are worth."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from autograder.cli import common
from autograder.cli.common import CourseFolder, NoSandbox, say
from autograder.cli.deciding import decide
from autograder.course.decisions import QuizPoints
from autograder.formats.errors import Refused
from autograder.formats.words import counted, listed

if TYPE_CHECKING:
    from autograder.grading.term import Term

app = typer.Typer()


@app.command()
def quiz(
    folder: CourseFolder,
    notebook: Annotated[
        str, typer.Option("--notebook", "-n", help="The notebook, by name or number: 1 to 6.")
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")
    ] = None,
    points: Annotated[
        float | None,
        typer.Option(help="Add the quiz to the notebook's score, for this many points."),
    ] = None,
    no_sandbox: NoSandbox = False,
) -> None:
    """Write a paper for each student about their own code, with its key and a marking sheet."""
    from autograder.course.folder import choose
    from autograder.quiz import costs
    from autograder.reports.policies import in_words

    with common.record_of(folder) as record:
        if output is None and points is None:
            raise Refused("Pass -o DIR to write the papers, or --points to make their marks count.")
        if points is not None and not (math.isfinite(points) and points >= 0):
            raise Refused(f"--points takes a number from 0 up, and not {points:g}.")
        name, *others = choose([notebook], record.course.assignments)
        if others or name not in costs.BY_NOTEBOOK:
            raise Refused(f"A quiz is on one of these notebooks: {', '.join(costs.BY_NOTEBOOK)}.")
        term = record.term()
        if output is not None:
            _write_papers(term, folder, name, output, no_sandbox)
        if points is not None:
            decide(record, folder, in_words(term, made := QuizPoints(name, points)), made)


def _write_papers(term: "Term", folder: Path, name: str, output: Path, no_sandbox: bool) -> None:
    from autograder.quiz import making, ordering, pages

    pages.check_place(term.course, output)
    grades = common.current(term, no_sandbox).grades
    if not (orders := ordering.orders(term, grades, name)):
        raise Refused(
            "There are no students yet. Pass a roster or a download to `flashgrade grade`."
        )
    runs_code = any(order.working for order in orders)
    sandbox = common.isolation(term.course, [output], no_sandbox) if runs_code else None
    papers = making.papers(orders, sandbox, common.JOBS)
    pages.write(output, name, papers)
    say(f"Wrote {counted(len(papers), 'paper')} to {output / pages.PAPERS}, of two pages each.")
    for paper in papers:
        for reason in paper.passed_over:
            say(f"  {paper.student}: no question, because {reason}.")
    if without := [paper.student for paper in papers if not paper.listings]:
        say(f"With no code to ask about, these get only cost formulas: {listed(without)}.")
    if held := [grade.student for grade in grades if grade.notebook == name and grade.is_held]:
        say(
            f"These have an open question, and are asked about their likeliest work: {listed(held)}."
        )
    say(f"The answers are in {pages.KEY} and {pages.JSON}, so keep those from the students.")
    say(f"Fill in {output / pages.SHEET}, and pass it to `flashgrade import {folder}`.")
