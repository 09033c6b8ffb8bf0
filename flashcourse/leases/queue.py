"""The queue for the GPUs, as files in one folder that every account can write to.

Each request is a ticket, in JSON, and a lock that its process holds. The system drops the lock when
the process ends, however it ends, and whoever next reads the ticket then removes it.
"""

import contextlib
import getpass
import json
import os
import stat
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flashcourse.core import files
from flashcourse.leases import scheduling
from flashcourse.leases.scheduling import Request, Ticket

if TYPE_CHECKING:
    from filelock import BaseFileLock

VARIABLE = "FLASHCOURSE_LEASES"
FORMAT = 1
_STORED_AS = {"gpus": "cards", "with_context": "warm"}
GUARD_SECONDS = 60.0
RECENT_SECONDS = 1.0
"""A waiter that has touched its ticket within this time is taken to be alive, which saves trying its lock."""
SILENT_SECONDS = 10.0
"""A waiter that is silent for this long was stopped, as by Ctrl-Z. It is skipped, but keeps its place."""


class NoLease(RuntimeError):
    """The queue cannot be used. The text says why, and what to do."""

    def _render_traceback_(self) -> list[str]:
        return str(self).splitlines()


def location() -> Path:
    # Not gettempdir() on Unix, where each account may have a TMPDIR of its own.
    parent = tempfile.gettempdir() if sys.platform == "win32" else "/tmp"
    return Path(os.environ.get(VARIABLE) or Path(parent, "flashcourse-leases")).absolute()


@contextlib.contextmanager
def _errors_as_no_lease() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise NoLease(
            f"The queue for the GPUs has been locked for {GUARD_SECONDS:g} s, probably by a stopped "
            f"process.\nAn administrator can find it with `fuser -v {location() / 'guard'}`."
        ) from None
    except OSError as error:
        raise NoLease(
            f"The queue for the GPUs cannot be kept in {location()}: {error.strerror or error}.\n"
            f"An administrator can run `install -d -m 0777 {location()}`, or set {VARIABLE} to "
            "another such folder for everybody."
        ) from None


def _folder() -> Path:
    folder = location()
    if not folder.exists():
        # Under another name first, so that nobody finds it with the mode that our umask gives.
        draft = Path(tempfile.mkdtemp(dir=folder.parent))
        draft.chmod(0o777)
        (draft / "README").write_text("FlashCourse's queue for the GPUs.\n", encoding="utf-8")
        try:
            draft.rename(folder)
        except OSError:  # somebody else was quicker
            (draft / "README").unlink()
            draft.rmdir()
    if folder.stat().st_mode & stat.S_ISVTX:
        # There nobody could remove another's ticket, nor, under fs.protected_regular, open their lock.
        raise OSError("the folder has the sticky bit")
    return folder


def _lock(path: Path, timeout: float = 0) -> "BaseFileLock":
    from filelock import FileLock  # slow to import, and of no use without a GPU

    return FileLock(path, timeout=timeout, mode=0o666, thread_local=False)


@contextlib.contextmanager
def _guard(folder: Path) -> Iterator[None]:
    """Lock the queue while joining it or taking GPUs, so that two processes never decide at once."""
    lock = _lock(folder / "guard", GUARD_SECONDS)
    try:
        lock.acquire(poll_interval=0.01)
    except PermissionError:  # the process that made the file has not set its mode yet
        time.sleep(1)
        lock.acquire(poll_interval=0.01)
    try:
        yield
    finally:
        lock.release()


def _remove(path: Path) -> None:
    for file in (path, path.with_suffix(".lock")):
        with contextlib.suppress(OSError):
            file.unlink()


def _is_abandoned(path: Path) -> bool:
    try:
        with _lock(path.with_suffix(".lock")):
            pass
    except (TimeoutError, PermissionError):
        return False
    _remove(path)
    return True


def _serialise(ticket: Ticket) -> bytes:
    """Format 1. Installations of different releases share one queue, so its keys must stay."""
    record = asdict(ticket)
    record["wish"] = {_STORED_AS.get(k, k): value for k, value in record.pop("request").items()}
    return json.dumps({"format": FORMAT, **record}).encode()


def _parse(path: Path) -> Ticket | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        record = json.loads(path.read_bytes())
        if record.pop("format") == FORMAT:
            stored = record.pop("wish")
            lists: dict[str, Any] = {name: tuple(stored.pop(k)) for name, k in _STORED_AS.items()}
            request = Request(**stored, **lists)
            return Ticket(**record | {"request": request, "held": tuple(record["held"])})
    return None


def _read(folder: Path) -> list[Ticket]:
    found = []
    for path in folder.glob("*.ticket"):
        with contextlib.suppress(FileNotFoundError):
            silence, ticket = time.time() - path.stat().st_mtime, _parse(path)
            recent = ticket is not None and not ticket.held and 0 <= silence < RECENT_SECONDS
            alive = recent or not _is_abandoned(path)
            if ticket and alive and (ticket.held or silence < SILENT_SECONDS):
                found.append(ticket)
    return sorted(found, key=lambda ticket: ticket.number)


def tickets() -> list[Ticket]:
    """The tickets of all processes that hold GPUs or wait for them."""
    with _errors_as_no_lease():
        return _read(_folder())


def try_joining() -> None:
    """Raise NoLease if this account could not join the queue."""
    Lease(Request("a test of the queue", ("no GPU",))).close()


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # an account with no name, as in a container
        return f"uid {os.getuid()}"


class Lease:
    """A place in the queue, which becomes the right to some GPUs. It must be closed."""

    def __init__(self, request: Request) -> None:
        if not 0 < request.count <= len(set(request.gpus)):
            raise ValueError(f"cannot lease {request.count} of {len(set(request.gpus))} GPUs")
        self.request = request
        self.seen: list[Ticket] = []
        """All the tickets, as they were when the queue was last read."""
        self._join()

    def _join(self) -> None:
        with _errors_as_no_lease():
            self._path = _folder() / f"{uuid.uuid4().hex}.ticket"
            self._lock = _lock(self._path.with_suffix(".lock"))
            try:
                self._lock.acquire()
                with _guard(self._path.parent):
                    # Not a time, since a clock can be set back. Stopped waiters count too.
                    present = filter(None, map(_parse, self._path.parent.glob("*.ticket")))
                    number = max((ticket.number for ticket in present), default=0) + 1
                    self._write(
                        Ticket(
                            self._path.stem, number, _user(), os.getpid(), self.request, time.time()
                        )
                    )
            except BaseException:
                self.close()
                raise

    def _write(self, ticket: Ticket) -> None:
        files.replace(self._path, _serialise(ticket), durable=False, mode=0o644)
        self.ticket = ticket

    def _granted(self) -> tuple[str, ...]:
        self.seen = _read(self._path.parent)
        return scheduling.grants(self.seen, time.time()).get(self.ticket.name, ())

    def claim(self) -> tuple[str, ...]:
        """Take the GPUs if they are granted, and return those that we hold. Poll it until there are some."""
        if self.ticket.held:
            return self.ticket.held
        if not self._path.exists():  # somebody emptied the folder
            self.close()
            self._join()
        with _errors_as_no_lease(), contextlib.suppress(FileNotFoundError):
            os.utime(self._path)
            if self._granted():  # tested first without the guard, so that waiters never hold it
                with _guard(self._path.parent):
                    if gpus := self._granted():
                        self._write(replace(self.ticket, held=gpus, since=time.time()))
        return self.ticket.held

    def must_release(self) -> bool:
        """Whether a sweep must now release this GPU to somebody else."""
        return scheduling.must_release(self.ticket, tickets(), time.time())

    def close(self) -> None:
        self._lock.release(force=True)
        _remove(self._path)
