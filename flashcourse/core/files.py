"""Write a file so that a kill or a full disk leaves the old one or the new one, whole."""

import os
from collections.abc import Callable
from pathlib import Path


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe or a device such as /dev/stdout, which must never be replaced."""
    is_device_link = path.is_symlink() and path.parts[:2] == ("/", "dev")
    return is_device_link or (path.exists() and not path.is_file())


def replace(
    path: Path,
    data: bytes,
    durable: bool = True,
    mode: int | None = None,
    before: Callable[[], None] | None = None,
) -> None:
    """Write `data` beside `path`, call `before`, and then move the new file into place.

    `mode` gives its permissions on Unix, whatever the umask. The folder must exist.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)  # left by a kill; and a link must not be written through
        with partial.open("xb") as file:
            if mode is not None and os.name == "posix":
                os.fchmod(file.fileno(), mode)
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if before:
            before()
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write(path: Path, content: str | bytes, durable: bool = True) -> None:
    """A file that already holds `content` is left alone, time stamp and all.

    What can be made again need not be `durable`, which saves waiting for the disk.
    """
    data = content.encode(errors="replace") if isinstance(content, str) else content
    if is_stream(path):
        path.write_bytes(data)
    elif not path.exists() or path.read_bytes() != data:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace(path, data, durable)
