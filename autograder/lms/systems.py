"""The systems that are known."""

from autograder.course.received import Handin
from autograder.formats.tables import Table
from autograder.lms.blackboard import Blackboard
from autograder.lms.brightspace import Brightspace
from autograder.lms.canvas import Canvas
from autograder.lms.moodle import Moodle
from autograder.lms.system import System

PLAIN = System()
# Where two fit a download equally well, the first is taken. So the least particular names come last.
ALL: tuple[System, ...] = (Moodle(), Brightspace(), Blackboard(), Canvas())
BY_NAME = {system.name: system for system in ALL}


def of(handin: Handin) -> System:
    return BY_NAME.get(handin.lms, PLAIN)


def source_of(handin: Handin) -> str:
    return of(handin).source_of(handin)


def of_gradebook(table: Table, otherwise: System) -> System:
    return next((system for system in ALL if system.is_its_gradebook(table)), otherwise)


def title_of(heading: str) -> str:
    return min((system.title_of(heading) for system in ALL), key=len)
