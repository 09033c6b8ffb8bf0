"""Whether the course's packages exist for this Python and this system.

`make` runs this file before anything is installed, so it imports only the standard library, and must
be readable by a Python that is too old.
"""

import platform
import sys

DEV_CONTAINER = (
    "the course's dev container (with Docker running, open the course's folder in VS Code "
    'and choose "Reopen in Container")'
)


def python_fault() -> str:
    """What is wrong and its cure, on two lines, or nothing."""
    # Ubuntu 22.04's python3.11 is 3.11.0rc1, whose "candidate" sorts before "final".
    if sys.version_info[:2] >= (3, 11) and sys.version_info[3] == "final":
        return ""
    why = "is too old" if sys.version_info[:2] < (3, 11) else "is a pre-release, which breaks torch"
    return (
        f"Python {platform.python_version()} {why}. FlashCourse needs a release of 3.11 or newer.\n"
        "Install one (on Ubuntu 22.04, from conda or the deadsnakes PPA), delete .venv if there is "
        "one, and run: make PYTHON=python3.12"
    )


def system_fault() -> str:
    """torch has wheels for Linux with glibc 2.28, Apple silicon with macOS 14, and 64-bit Windows."""
    elsewhere = f"use the class's machine or {DEV_CONTAINER}."
    if sys.platform == "darwin":
        if platform.machine() != "arm64":
            return (
                "PyTorch has no current release for Intel Macs, or for an Intel build of Python.\n"
                f"On Apple silicon, install an arm64 Python. Otherwise {elsewhere}"
            )
        if _release(platform.mac_ver()[0]) < (14,):
            return f"PyTorch needs macOS 14 or newer.\nUpdate macOS, or {elsewhere}"
    library, release = platform.libc_ver()
    if library == "glibc" and _release(release) < (2, 28):
        return (
            f"PyTorch needs glibc 2.28 or newer, and this is {release}.\nUpdate it, or {elsewhere}"
        )
    return ""


def _release(text: str) -> "tuple[int, ...]":
    """One that is not told counts as new. A Python built for an old macOS calls all later ones 10.16."""
    parts = tuple(int(part) for part in text.split(".") if part.isdigit())
    return parts if parts and parts != (10, 16) else (sys.maxsize,)


if __name__ == "__main__":
    sys.exit(system_fault() or python_fault() or 0)
