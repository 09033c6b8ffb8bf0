"""`python -m flashcourse.frontend.panel FOLDER`: reads a request, and prints each event as JSON.

It is a process of its own so that it can be stopped, and so that no kernel's memory affects a verdict.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flashcourse.core.checking import CannotRun
from flashcourse.frontend.panel import actions, cache, wording
from flashcourse.frontend.panel.progress import Progress
from flashcourse.notebook.reading import Unreadable
from flashcourse.running.process import StudentProcess


def events(request: dict[str, Any], folder: Path) -> Iterator[actions.Event]:
    if request["action"] == "progress":
        progress = Progress(folder, str(request.get("language", "")))
        yield {"progress": progress.json()}
        for _ in progress.catch_up():
            yield {"progress": progress.json()}
        return
    assignment, exercise, work = actions.subject(actions.cells_in(request), request["exercise"])
    if request["action"] == "run":
        yield from actions.run(assignment, exercise, work, StudentProcess)
        return
    key, marks = cache.key(assignment, exercise, work), []
    yield {"basis": key}
    for event in actions.check(assignment, exercise, work, StudentProcess):
        if "mark" in event:
            marks.append(event["mark"])
        yield event
    cache.save(folder, key, marks)


def main() -> None:
    out = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what a library prints must not mix with the events
    try:
        request = json.loads(sys.stdin.buffer.read())
        translated = wording.for_request(request)
        for event in events(request, Path(sys.argv[1])):
            print(json.dumps(translated(event)), file=out)
    except Unreadable as error:
        print(json.dumps({"problem": f"The notebook {error}."}), file=out)
    except CannotRun as error:
        print(json.dumps({"problem": str(error)}), file=out)


if __name__ == "__main__":
    main()
