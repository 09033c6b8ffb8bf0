"""The extension's requests. Each needs the right to run code, as a kernel does."""

import asyncio
import contextlib
import json
import tempfile
from pathlib import Path
from typing import Any

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.utils import to_os_path, url_path_join
from tornado import web
from tornado.iostream import StreamClosedError

from flashcourse.core import subprocesses
from flashcourse.frontend import languages
from flashcourse.frontend.panel import cache, wording
from flashcourse.frontend.panel.actions import cells_in
from flashcourse.frontend.panel.outline import outline
from flashcourse.lesson.reset import save_copy
from flashcourse.notebook.assignment import released
from flashcourse.notebook.picking import pick, recognise
from flashcourse.notebook.reading import Unreadable


class _Handler(APIHandler):
    auth_resource = "kernels"

    def read(self) -> tuple[dict[str, Any], Path]:
        """The request, and the folder that it speaks of."""
        request = self.get_json_body()
        if not isinstance(request, dict):
            raise web.HTTPError(400, "The request must be a JSON object.")
        root, name = self.contents_manager.root_dir, str(request.get("folder", ""))
        folder = Path(to_os_path(name, root))  # type: ignore[arg-type]
        if ".." in Path(name).parts or not folder.is_relative_to(root) or not folder.is_dir():
            raise web.HTTPError(404, "There is no such folder.")
        return request, folder


class OutlineHandler(_Handler):
    @web.authenticated
    @authorized(action="execute")
    def post(self) -> None:
        """There is no outline of a notebook that is not a student's copy of a lesson."""
        request, folder = self.read()
        language = str(request.get("language", ""))
        reply: dict[str, Any] = {"labels": languages.labels(language)}
        with contextlib.suppress(Unreadable):
            cells = cells_in(request)
            if not any(c.nbgrader.get("grade") and "BEGIN HIDDEN TESTS" in c.source for c in cells):
                lesson = recognise(cells, released())
                work = pick(cells, lesson)
                reply["outline"] = outline(cells, lesson, work)
                for each in reply["outline"]["exercises"]:
                    key = cache.key(lesson, lesson.exercises[each["name"]], work)
                    each |= {"basis": key, "marks": cache.load(folder, key)}
                reply["outline"] = wording.for_lesson(lesson.name, language)(reply["outline"])
        self.finish(json.dumps(reply))


class CopyHandler(_Handler):
    @web.authenticated
    @authorized(action="execute")
    def post(self) -> None:
        """Keep the code that Reset is about to replace."""
        request, folder = self.read()
        name = request.get("exercise")
        if not any(name == exercise for lesson in released() for exercise in lesson.exercises):
            raise web.HTTPError(404, "There is no such exercise.")
        try:
            save_copy(str(name), str(request.get("source", "")), folder)
        except OSError as error:
            raise web.HTTPError(500, "No copy could be saved: %s.", error.strerror) from None
        self.finish("{}")


class EventsHandler(_Handler):
    """Check, Run and progress. Closing the connection stops them."""

    _process: subprocesses.Child | None = None

    @web.authenticated
    @authorized(action="execute")
    async def post(self) -> None:
        _, folder = self.read()
        command = subprocesses.python("-m", "flashcourse.frontend.panel", str(folder))
        with tempfile.TemporaryFile() as request:
            request.write(self.request.body)
            request.seek(0)
            # Not asyncio's processes: on Windows, Jupyter's event loop has none.
            self._process = subprocesses.Child(command, stdin=request, stdout=subprocesses.PIPE)
        self.set_header("X-Accel-Buffering", "no")  # or nginx would hold the verdicts back
        with self._process as process, contextlib.suppress(StreamClosedError):
            while line := await asyncio.to_thread(process.stdout.readline):
                self.write(line)
                await self.flush()
            if status := await asyncio.to_thread(process.wait):
                problem = f"The checker ended with status {status}. {process.close().last_line}"
                self.write(json.dumps({"problem": problem}) + "\n")

    def on_connection_close(self) -> None:
        if self._process:
            self._process.kill()


def routes(base_url: str) -> list[tuple[str, type[APIHandler]]]:
    handlers = {"outline": OutlineHandler, "copy": CopyHandler, "events": EventsHandler}
    return [(url_path_join(base_url, "flashcourse", name), each) for name, each in handlers.items()]
