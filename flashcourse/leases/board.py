"""The queue for the cards, as files in one folder that every account can write to.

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
from typing import TYPE_CHECKING

from flashcourse.core import files
from flashcourse.leases import turns
from flashcourse.leases.turns import Ticket, Wish

if TYPE_CHECKING:
    from filelock import BaseFileLock

VARIABLE = "FLASHCOURSE_LEASES"
FORMAT = 1
GUARD_SECONDS = 60.0
HEARD_SECONDS = 1.0
"""A waiter that touched its ticket this lately is taken to be alive, which saves trying its lock."""
SILENT_SECONDS = 10.0
"""One that has not for this long was stopped, as by Ctrl-Z. It keeps its place, and is passed over."""


class NoLease(RuntimeError):
    """The queue cannot be used. The text says why, and what to do."""

    def _render_traceback_(self) -> list[str]:
        return str(self).splitlines()


def location() -> Path:
    # Not gettempdir() on Unix, where each account may have a TMPDIR of its own.
    parent = tempfile.gettempdir() if sys.platform == "win32" else "/tmp"
    return Path(os.environ.get(VARIABLE) or Path(parent, "flashcourse-leases")).absolute()


@contextlib.contextmanager
def _explained() -> Iterator[None]:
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
    """Held to join the queue and to take cards, so that no two decide at once."""
    lock = _lock(folder / "guard", GUARD_SECONDS)
    try:
        lock.acquire(poll_interval=0.01)
    except PermissionError:  # its maker has yet to undo their umask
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


def _parse(path: Path) -> Ticket | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        record = json.loads(path.read_bytes())
        if record.pop("format") == FORMAT:
            wish = record["wish"] | {k: tuple(record["wish"][k]) for k in ("cards", "warm")}
            return Ticket(**record | {"wish": Wish(**wish), "held": tuple(record["held"])})
    return None


def _read(folder: Path) -> list[Ticket]:
    found = []
    for path in folder.glob("*.ticket"):
        with contextlib.suppress(FileNotFoundError):
            silence, ticket = time.time() - path.stat().st_mtime, _parse(path)
            heard = ticket is not None and not ticket.held and 0 <= silence < HEARD_SECONDS
            alive = heard or not _is_abandoned(path)
            if ticket and alive and (ticket.held or silence < SILENT_SECONDS):
                found.append(ticket)
    return sorted(found, key=lambda ticket: ticket.number)


def tickets() -> list[Ticket]:
    """Who holds cards, and who waits for them."""
    with _explained():
        return _read(_folder())


def try_joining() -> None:
    """Raise NoLease if this account could not join the queue."""
    Lease(Wish("a test of the queue", ("no card",))).close()


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # an account with no name, as in a container
        return f"uid {os.getuid()}"


class Lease:
    """A place in the queue, which becomes the right to some cards. It must be closed."""

    def __init__(self, wish: Wish) -> None:
        if not 0 < wish.count <= len(set(wish.cards)):
            raise ValueError(f"cannot lease {wish.count} of {len(set(wish.cards))} cards")
        self.wish = wish
        self.seen: list[Ticket] = []
        """All the tickets, at the last look."""
        self._join()

    def _join(self) -> None:
        with _explained():
            self._path = _folder() / f"{uuid.uuid4().hex}.ticket"
            self._lock = _lock(self._path.with_suffix(".lock"))
            try:
                self._lock.acquire()
                with _guard(self._path.parent):
                    # Not a time, since a clock can be set back. Stopped waiters count too.
                    present = filter(None, map(_parse, self._path.parent.glob("*.ticket")))
                    number = max((ticket.number for ticket in present), default=0) + 1
                    self._post(
                        Ticket(
                            self._path.stem, number, _user(), os.getpid(), self.wish, time.time()
                        )
                    )
            except BaseException:
                self.close()
                raise

    def _post(self, ticket: Ticket) -> None:
        record = json.dumps({"format": FORMAT, **asdict(ticket)}).encode()
        files.replace(self._path, record, durable=False, mode=0o644)
        self.ticket = ticket

    def _granted(self) -> tuple[str, ...]:
        self.seen = _read(self._path.parent)
        return turns.grants(self.seen, time.time()).get(self.ticket.name, ())

    def claim(self) -> tuple[str, ...]:
        """The cards, if they are ours or it is our turn. Ask again and again until it is."""
        if self.ticket.held:
            return self.ticket.held
        if not self._path.exists():  # somebody tidied the folder
            self.close()
            self._join()
        with _explained(), contextlib.suppress(FileNotFoundError):
            os.utime(self._path)
            if self._granted():  # a first look, so that those who only wait never hold the guard
                with _guard(self._path.parent):
                    if cards := self._granted():
                        self._post(replace(self.ticket, held=cards, since=time.time()))
        return self.ticket.held

    def is_due(self) -> bool:
        """For a sweep's card: whether it is somebody else's turn."""
        return turns.is_due(self.ticket, tickets(), time.time())

    def close(self) -> None:
        self._lock.release(force=True)
        _remove(self._path)
