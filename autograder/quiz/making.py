"""Make the papers side by side. Each pool process is trusted, and drives one sandbox at a time."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace

from autograder.formats.errors import Refused
from autograder.grading import pool
from autograder.grading.sandbox import Sandbox
from autograder.quiz.composing import Order, compose
from autograder.quiz.paper import Paper
from flashcourse.core.checking import CannotRun
from flashcourse.running.spawning import Spawned


def paper_for(sandbox: Sandbox | None, order: Order) -> Paper:
    launch = sandbox.launch if sandbox else Spawned
    try:
        return compose(order, launch)
    except CannotRun as error:  # the fault is this machine's, so nobody gets a poorer paper for it
        raise Refused(f"No papers were made. {error}") from None
    except Exception as error:  # one student's code must never stop the class's papers
        paper = compose(replace(order, working=()), launch)
        return replace(paper, passed_over=(f"the quiz failed on this work with {error!r}",))


def papers(orders: Sequence[Order], sandbox: Sandbox | None, jobs: int) -> list[Paper]:
    with contextlib.ExitStack() as stack:
        executor = pool.executor(min(jobs, len(orders)))
        stack.callback(executor.shutdown, cancel_futures=True)
        return list(executor.map(functools.partial(paper_for, sandbox), orders))
