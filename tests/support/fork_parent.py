"""The script behind `forking.Forked`: import a library, then fork a worker for each order."""

import gc
import importlib
import json
import os
import socket
import sys
import tempfile
import traceback

from flashcourse import workbench
from flashcourse.core.lazy import importing
from flashcourse.running.worker import serve


def load(library):
    if library == "triton":
        workbench.start()
        importlib.import_module("flashcourse.workbench.tracer")
        importlib.import_module("triton.runtime.cache").triton_key()  # a digest of 400 MB
    else:
        importlib.import_module(library)


def work(orders, pipes, folder, memory_bytes, disk_bytes):
    os.setsid()
    orders.send(str(os.getpid()).encode())
    orders.close()
    for stream, pipe in enumerate(pipes):
        os.dup2(pipe, stream)
        os.close(pipe)
    os.chdir(folder)
    os.environ["TMPDIR"] = tempfile.tempdir = folder
    serve(memory_bytes, disk_bytes, 0)


def main(library):
    with importing():
        load(library)
    gc.freeze()
    orders = socket.socket(fileno=os.dup(0))
    while (received := socket.recv_fds(orders, 4096, 2))[0]:
        order, pipes, *_ = received
        if (pid := os.fork()) == 0:
            try:
                work(orders, pipes, *json.loads(order))
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        for pipe in pipes:
            os.close(pipe)
        os.waitpid(pid, 0)
        orders.send(b"ended")


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)
