"""Synthetic backends for the sweep's tests. Its workers import them by name."""

import functools
import os
import signal
import time
from pathlib import Path

import torch
from torch.nn.functional import scaled_dot_product_attention

from flashcourse.lab.interface import Backend, optional


def backend(function):
    return Backend(function.__name__, functools.partial(optional, __name__, function.__name__))


def right(q, k, v, causal):
    print("a backend may print")
    return scaled_dot_product_attention(q, k, v, is_causal=causal)


def unmasked(q, k, v, causal):
    return scaled_dot_product_attention(q, k, v)


def wrong_dv(q, k, v, causal):
    return right(q, k, 2 * v - v.detach(), causal)


def not_a_number(q, k, v, causal):
    return q * torch.nan


def greedy(q, k, v, causal):
    """Asks for a petabyte."""
    return q.new_empty(2**48)


def raises(q, k, v, causal):
    raise KeyError("tile")


def dies(q, k, v, causal):
    os.write(2, b"last words\n")
    os.kill(os.getpid(), signal.SIGKILL)


def hangs(q, k, v, causal):
    time.sleep(3600)


def tells_its_process(q, k, v, causal):
    """Waits until a second process is at work too, then fails with its own id."""
    folder = Path(os.environ["MEETING_PLACE"])
    (folder / str(os.getpid())).touch()
    while len(list(folder.iterdir())) < 2:
        time.sleep(0.01)
    raise RuntimeError(os.getpid())
