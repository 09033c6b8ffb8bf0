"""The course's place in JupyterLab: the server's side, its settings, and the built extension."""

from typing import Any


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    from flashcourse.frontend.jupyter import handlers

    server.web_app.add_handlers(".*$", handlers.routes(server.base_url))
