"""The bubblewrap command that isolates one student's process.

The sandbox starts empty. It is given the system's programs, this Python and `flashcourse`, all
read-only, and a private /tmp. It has its own network, which holds only a loopback.
"""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from flashcourse.core import paths
from flashcourse.core.checking import CannotRun
from flashcourse.running import withheld
from flashcourse.running.limits import Limits
from flashcourse.running.process import StudentProcess
from flashcourse.running.spawning import Spawned

HOW_TO_INSTALL = (
    "Install it with `apt install bubblewrap`, `dnf install bubblewrap` or "
    "`conda install -c conda-forge bubblewrap` (Linux or WSL only)."
)
_KEYRINGS = (
    "Warning: the filter that keeps student code out of the kernel's keyrings cannot be installed "
    "here. It needs seccomp, on x86-64 or ARM64. Grade from an account whose keyrings hold no "
    "secret; `keyctl show` lists them."
)

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives")
_WITH_ANSWERS = ("autograder", withheld.PACKAGE)
_PREFIX_PARTS = ("bin", "lib", "lib64", "pyvenv.cfg")
# Above the accounts that people have, below `nobody`, and inside a container's usual 65536 ids.
_SPARE_UIDS = range(61184, 65520)
_SCRATCH = ("/tmp", "/dev/shm")
_DEVICES = ("--dir", "/proc", "--dev", "/dev", "--tmpfs", "/dev/pts")
_SEAL = ("--remount-ro", "/", "--remount-ro", "/dev", "--remount-ro", "/dev/pts")
_APART = (
    *("--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--proc", "/proc"),
    *("--hostname", "localhost", "--die-with-parent", "--new-session", "--chdir", "/tmp"),
    *("--cap-drop", "ALL"),
)
_TO_SWITCH_USER = ("--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID")


class NoSandbox(Exception):
    """Isolation is not available here. The text says why, and what to do."""


@dataclass(frozen=True)
class Sandbox:
    arguments: tuple[str, ...]
    drops_root: bool
    warning: str = ""

    def launch(self, limits: Limits) -> Spawned:
        """A new worker in a new sandbox."""
        # The kernel counts processes by user, so graders running side by side use different ones.
        uid = _SPARE_UIDS[os.getpid() % len(_SPARE_UIDS)]
        switch = f"setpriv --reuid={uid} --regid={uid} --clear-groups --inh-caps=-all".split()
        return Spawned(limits, [*self.arguments, "--", *(switch if self.drops_root else ())])


def prepare(limits: Limits, private: Iterable[Path] = ()) -> Sandbox:
    """A sandbox that has been seen to start, and in which the `private` paths are hidden."""
    program = shutil.which("bwrap") or shutil.which("bwrap", path=str(Path(sys.executable).parent))
    if program is None:
        raise NoSandbox(f"bubblewrap is not installed. {HOW_TO_INSTALL}")
    usage = subprocess.run([program, "--help"], capture_output=True, text=True, check=False).stdout
    if "--size" not in usage:
        raise NoSandbox(f"bubblewrap is too old to limit disk use; 0.7 is needed. {HOW_TO_INSTALL}")
    files = [*_DEVICES, *_scratch(limits), *_mounts(_layout(private)), *_SEAL]
    nested = ["--disable-userns"] if "--disable-userns" in usage else []
    # The kernel's limit on processes does not bind root, even inside a user namespace.
    for drops_root in (True, False) if os.geteuid() == 0 else (False,):
        user = _TO_SWITCH_USER if drops_root else ("--unshare-user", *nested)
        sandbox = Sandbox((program, *files, *_APART, *user), drops_root)
        try:
            with contextlib.closing(StudentProcess(limits, sandbox.launch)) as trial:
                return sandbox if trial.keyrings_closed else replace(sandbox, warning=_KEYRINGS)
        except CannotRun as error:
            reason = error
    raise NoSandbox(
        f"bubblewrap is installed but cannot make a sandbox. {reason}\n"
        "It needs user namespaces, which containers and AppArmor often turn off."
    )


def _visible() -> set[Path]:
    prefixes = {Path(sys.prefix), Path(sys.base_prefix)}
    prefixes |= {prefix.resolve() for prefix in prefixes}
    wanted = {
        *map(Path, _SYSTEM),
        *(prefix / part for prefix in prefixes for part in _PREFIX_PARTS),
        *(Path(entry) for entry in sys.path if entry.endswith("-packages")),
        paths.PACKAGE,
        paths.DATA,
    }
    return {path for path in wanted if path.exists()}


def _hidden(visible: set[Path], private: Iterable[Path]) -> Iterator[Path]:
    """Each place where something private would show through a visible folder."""
    secrets = {Path(__file__).parents[1], Path.home(), *private}
    installs = [paths.PACKAGE.parent, *(Path(p) for p in sys.path if p.endswith("-packages"))]
    secrets |= {folder / name for folder in installs for name in _WITH_ANSWERS}
    if (paths.PACKAGE.parent / "solutions").is_dir():  # a checkout, whose history has them too
        secrets.add(paths.PACKAGE.parent)
    for secret in (path.resolve() for path in secrets if path.exists()):
        for folder in visible:
            if folder.resolve() in secret.parents:
                yield folder / secret.relative_to(folder.resolve())


def _layout(private: Iterable[Path]) -> dict[Path, bool]:
    """Whether each path is shown or masked."""
    visible = _visible()
    return dict.fromkeys(visible, True) | dict.fromkeys(_hidden(visible, private), False)


def _scratch(limits: Limits) -> Iterator[str]:
    for folder in _SCRATCH:
        yield from ("--perms", "1777", "--size", str(limits.disk_bytes), "--tmpfs", folder)


def _mounts(layout: dict[Path, bool]) -> Iterator[str]:
    made: set[Path] = set()
    # Parents first, so that a visible folder can lie inside a hidden one, and the reverse.
    for path, shown in sorted(layout.items()):
        for parent in reversed(path.parents[:-1]):  # bubblewrap would make them private to root
            if parent not in made:
                made.add(parent)
                yield from ("--dir", str(parent))
        if shown:
            yield from ("--ro-bind", str(path), str(path))
        elif path.is_dir():
            yield from ("--tmpfs", str(path))
        else:
            yield from ("--ro-bind", os.devnull, str(path))
    for path, shown in sorted(layout.items()):
        if path.is_dir() and not shown:
            yield from ("--remount-ro", str(path))
