"""Real processes that take leases, as students do, on GPUs that are only names.

Each holds its GPUs until the test lets it go, so nothing depends on how fast the machine is.
"""

import json
import os
import sys
import time
import traceback
from pathlib import Path

from flashcourse.leases import holding
from flashcourse.leases.scheduling import Request
from flashcourse.leases.sharing import Share

GPUS = tuple("abcd")
REQUESTS = {
    "demo": Request("demo", GPUS, alone=False),
    "timing": Request("timing", GPUS),
    "ring": Request("ring", GPUS, count=4),
}
COMPARISONS = 3


def _mark(folder, work, gpus):
    """The evidence of who is on which GPU, which owes nothing to the queue's own files."""
    name = f"{os.getpid()} {work} {''.join(gpus)} {time.monotonic_ns()}"
    (folder / "at_work" / name).touch()
    with (folder / "log").open("a") as log:
        log.write(json.dumps([name, [path.name for path in (folder / "at_work").iterdir()]]) + "\n")
    return folder / "at_work" / name


def _sweep(folder):
    share, left, marks = Share(Request("sweep", GPUS)), COMPARISONS, {}
    while left or marks:
        if not left:
            share.withdraw()
        elif lease := share.acquire():
            marks[lease], left = _mark(folder, "sweep", lease.ticket.held), left - 1
        for lease in [lease for lease, mark in marks.items() if not mark.exists()]:
            if left and not lease.must_release():
                marks[lease], left = _mark(folder, "sweep", lease.ticket.held), left - 1
            else:
                del marks[lease]
                share.release(lease)
        time.sleep(0.1)


def learn(folder, works):
    for work in works:
        if work == "sweep":
            _sweep(folder)
            continue
        with holding.hold(REQUESTS[work]) as gpus:
            mark = _mark(folder, work, gpus)
            while mark.exists():
                time.sleep(0.02)


def main(folder, plans):
    """Fork one learner for each plan, under the given uid if there is one. Prints their exit statuses."""
    (folder / "at_work").mkdir()
    (folder / "log").touch()
    (folder / "at_work").chmod(0o777)
    (folder / "log").chmod(0o666)
    # Other accounts may be unable to read this Python's files, so all that is needed is imported now.
    real = os.environ["FLASHCOURSE_LEASES"]
    os.environ["FLASHCOURSE_LEASES"] = str(folder / "rehearsal")
    with holding.hold(REQUESTS["timing"]):
        holding.listing.position(holding._held[0].ticket, holding._held[0].seen)
    os.environ["FLASHCOURSE_LEASES"] = real
    children = []
    for uid, works in plans:
        if pid := os.fork():
            children.append(pid)
            continue
        try:
            if uid:
                os.setgroups([])
                os.setgid(uid)
                os.setuid(uid)
            os.umask(0o077)
            learn(folder, works)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in children]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
