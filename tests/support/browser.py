"""Chromium, and a Jupyter server for it. Requests to other hosts are stopped and listed."""

import contextlib
import os
import re
import socket
import subprocess
import time
import urllib.request

import pytest
from playwright.sync_api import sync_playwright

from benchmarks.browsing import CHROMIUM, PATIENCE_MS

MARKS = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")]


@contextlib.contextmanager
def browser_on(command, folder, scratch, **variables):
    """Start a Jupyter server on loopback, and yield a page, the address and the stopped requests."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [f"--port={port}", "--ip=127.0.0.1", "--no-browser", "--IdentityProvider.token=test"]
    options += [
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    places = ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTERLAB_WORKSPACES_DIR")
    environment = os.environ | {name: str(scratch / name) for name in places} | variables
    with (scratch / "server.log").open("w") as log:
        server = subprocess.Popen(
            [*command, *options], cwd=folder, env=environment, stdout=log, stderr=log
        )
    address, outside = f"http://127.0.0.1:{port}", []
    try:
        for _ in range(600):
            with contextlib.suppress(OSError), urllib.request.urlopen(f"{address}/api"):
                break
            assert server.poll() is None, (scratch / "server.log").read_text()
            time.sleep(0.2)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=CHROMIUM)
            page = browser.new_page(viewport={"width": 1300, "height": 1000})
            page.set_default_timeout(PATIENCE_MS)
            page.route(
                re.compile(r"^https?://(?!127\.0\.0\.1:)"),
                lambda r: (outside.append(r.request.url), r.abort()),
            )
            page.goto(f"{address}/?token=test")
            try:
                yield page, address, outside
            finally:
                page.screenshot(path=scratch / "last_screen.png")
    finally:
        server.terminate()
        server.wait(60)
