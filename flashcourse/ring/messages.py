"""Watch one rank's communication: what it sends, and what it is waiting for.

The methods of ProcessGroup are wrapped, since every function of torch.distributed ends in one,
however it was imported. This is done only in a rank's own process.
"""

import contextlib
import itertools
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed import ProcessGroup

from flashcourse.core.checking import NotChecked
from flashcourse.core.verdict import Line
from flashcourse.ring import journal

# torch does not document these methods of ProcessGroup, so `watch` tests that they still work.
_POINT_TO_POINT = {"send": "send", "recv": "receive", "recv_anysource": "receive"}
_COLLECTIVE = re.compile("gather|reduce|scatter|broadcast|all_?to_?all|^barrier")
# As a float of any size, these bytes are NaN.
_POISON = 0xFF


@dataclass
class Message:
    kind: str
    """"send", "receive", or the name of a collective."""
    peer: int | None
    n_bytes: int
    place: Line | None
    started: int
    finished: int | None = None
    """`started` and `finished` are values of `tick`."""
    batched: bool = False
    """Whether it was started by a `batch_isend_irecv` that both sends and receives."""
    abandoned: bool = False
    """Whether the job returned without waiting for it."""
    disturbed: bool = False
    """Whether its tensor changed while it was being sent."""

    def __str__(self) -> str:
        peer = "any rank" if self.peer is None else f"rank {self.peer}"
        words = {"send": f"to send to {peer}", "receive": f"to receive from {peer}"}
        return words.get(self.kind, f"in {self.kind}")


tick = itertools.count().__next__
history: list[Message] = []
"""This rank's messages since its current job began."""
awaited: Message | None = None


@contextlib.contextmanager
def _waiting_for(message: Message) -> Iterator[None]:
    global awaited
    awaited = message
    try:
        yield
    finally:
        awaited = None


class _Request:
    """Stands for the Work that gloo returns."""

    def __init__(self, work: Any, message: Message, finish: Callable[[], None] | None) -> None:
        self._work, self._message, self._finish = work, message, finish
        _open[message.started] = work, message

    def wait(self, *args: Any, **kwargs: Any) -> bool:
        if self._message.finished is None:  # gloo would take a second wait for a second message
            with _waiting_for(self._message):
                self._work.wait(*args, **kwargs)
            self._message.finished = tick()
            del _open[self._message.started]
            finish, self._finish = self._finish, None
            if finish:
                finish()
        return True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._work, name)


_open: dict[int, tuple[Any, Message]] = {}


def settle() -> None:
    """Wait for the requests that a job has left, so that the next job starts clean."""
    for work, message in list(_open.values()):
        message.abandoned = True
        _Request(work, message, None).wait()


def _in_a_two_way_batch() -> bool:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "batch_isend_irecv":
            return len({each.op for each in frame.f_locals[frame.f_code.co_varnames[0]]}) > 1
    return False


def _staged(tensor: torch.Tensor, message: Message) -> tuple[torch.Tensor, Callable[[], None]]:
    """A private copy to transfer, so that touching `tensor` before `wait` goes wrong every time.

    The copy is NumPy's memory, which the profiler does not charge to the rank.
    """
    memory = tensor.detach().reshape(-1).view(torch.uint8).numpy()
    copy = memory.copy()
    if message.kind == "receive":
        memory.fill(_POISON)

    def finish() -> None:
        if message.kind == "receive":
            memory[:] = copy
        else:
            message.disturbed = not np.array_equal(memory, copy)

    return torch.from_numpy(copy), finish


def watch(report: journal.Writer, on_gpu: bool, strict: bool) -> None:
    """Start recording. Raises NotChecked if this torch's messages cannot be seen.

    `strict` is for checks. Touching a tensor during its transfer then always goes wrong, and the
    recording is first tried on known messages, so every rank must call this at the same time.
    """
    try:
        _wrap_methods(report, on_gpu, strict)
        if strict:
            _record_known_messages()
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise NotChecked(
            f"torch {torch.__version__} has changed the internals of torch.distributed that "
            f"the course uses to record the ranks' messages ({type(error).__name__}: {error})."
        ) from None


def _record_known_messages() -> None:
    """Without this, a recording that missed messages would pass or fail an answer wrongly."""
    me, size = dist.get_rank(), dist.get_world_size()
    expected = []
    if size > 1:
        following, previous = (me + 1) % size, (me - 1) % size
        send = dist.P2POp(dist.isend, torch.zeros(1), following)
        receive = dist.P2POp(dist.irecv, torch.zeros(1), previous)
        for request in dist.batch_isend_irecv([send, receive]):
            request.wait()
        expected = [("send", following, True), ("receive", previous, True)]
    seen = [(m.kind, m.peer, m.batched) for m in history if m.finished is not None]
    if seen != expected:
        raise LookupError("a batch of one send and one receive was not recorded as such")
    history.clear()
    dist.all_reduce(torch.zeros(1))
    if not history:
        raise LookupError("an all_reduce was not recorded")


def _wrap_methods(report: journal.Writer, on_gpu: bool, strict: bool) -> None:
    def record(kind: str, peer: int | None = None, n_bytes: int = 0) -> Message:
        history.append(Message(kind, peer, n_bytes, journal.student_line(sys._getframe()), tick()))
        return history[-1]

    def request(work: Any, message: Message, finish: Callable[[], None] | None = None) -> Any:
        # NCCL's wait only orders two streams, and batching needs its own Work objects.
        return work if on_gpu or work is None else _Request(work, message, finish)

    def point_to_point(method: Callable[..., Any], kind: str) -> Callable[..., Any]:
        def wrapped(group: ProcessGroup, tensors: list[torch.Tensor], *address: int) -> Any:
            peer, tag = address if len(address) == 2 else (None, *address)
            (tensor,) = tensors
            message = record(kind, peer, tensor.nbytes)
            message.batched = strict and _in_a_two_way_batch()
            route = [group.group_name, tag]
            report.write(kind, peer=peer, route=route, bytes=tensor.nbytes, place=message.place)
            finish = None
            if strict and tensor.is_contiguous() and tensor.numel():
                tensor, finish = _staged(tensor, message)
            return request(method(group, [tensor], *address), message, finish)

        return wrapped

    def collective(method: Callable[..., Any], name: str) -> Callable[..., Any]:
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            message = record(name)
            with _waiting_for(message):
                work = method(*args, **kwargs)
            if work is None:  # it has already waited
                message.finished = tick()
            return request(work, message)

        return wrapped

    for name, kind in _POINT_TO_POINT.items():
        setattr(ProcessGroup, name, point_to_point(getattr(ProcessGroup, name), kind))
    for name in filter(_COLLECTIVE.search, dir(ProcessGroup)):
        setattr(ProcessGroup, name, collective(getattr(ProcessGroup, name), name.strip("_")))
