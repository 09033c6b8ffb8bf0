"""A real kernel, used as an editor uses it: cells have ids, and a prompt can be answered."""

import contextlib
import os
import re

from jupyter_client.manager import start_new_kernel

PATIENCE_SECONDS = 300


class Kernel:
    def __init__(self, client):
        self.client = client

    def run(self, source, typing=(), **metadata):
        """All that the cell shows, without colours. JupyterLab's metadata has a `cellId`."""
        client, shown, typing = self.client, [], list(typing)

        def show(message):
            content = message["content"]
            shown.extend([content.get("text", ""), "\n".join(content.get("traceback", []))])

        client.session.metadata = metadata
        client.execute_interactive(
            source,
            allow_stdin=True,
            stop_on_error=False,
            timeout=PATIENCE_SECONDS,
            output_hook=show,
            stdin_hook=lambda message: client.input(typing.pop(0)),
        )
        return re.sub(r"\x1b\[[\d;]*m", "", "".join(shown))


@contextlib.contextmanager
def kernel_in(folder, **variables):
    manager, client = start_new_kernel(
        PATIENCE_SECONDS, cwd=str(folder), env=os.environ | variables
    )
    try:
        yield Kernel(client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
