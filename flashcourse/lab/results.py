"""What a sweep found, and its JSON file."""

import dataclasses
import enum
import itertools
import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

from flashcourse.core import files
from flashcourse.gpus import Machine
from flashcourse.lab.devices import Device
from flashcourse.lab.workloads import Workload

FORMAT = 1


class Status(enum.StrEnum):
    OK = "ok"
    OUT_OF_MEMORY = "out of memory"
    NO_KERNEL = "no kernel"
    NOT_INSTALLED = "not installed"
    NO_BF16 = "no bf16"
    NEEDS_GPU = "needs a GPU"
    FORWARD_ONLY = "forward only"
    UNSOLVED = "unsolved"
    WRONG = "wrong result"
    FAILED = "failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed out"
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Measurement:
    """One backend on one workload. The numbers are None unless the status is OK."""

    backend: str
    workload: Workload
    device: str
    status: Status
    detail: str = ""
    seconds: float | None = None
    peak_bytes: int | None = None
    flops_per_s: float | None = None
    bandwidth_share: float | None = None
    """For decoding, the rate at which the cache is read, as a share of the device's measured bandwidth."""


@dataclass(frozen=True)
class Roof(Machine):
    measured: bool
    """False when the rates are the vendor's."""


@dataclass(frozen=True)
class Results:
    created: str
    versions: dict[str, str]
    devices: tuple[Device, ...]
    roof: Roof | None
    cells: tuple[Measurement, ...]

    @property
    def hardware(self) -> str:
        first, count = self.devices[0], len(self.devices)
        model = f"{count} × {first.model}" if count > 1 else first.model
        parts = [model if first.is_gpu else f"{model} (CPU)"]
        if any(device.busy for device in self.devices):
            parts.append("shared with other work")
        return ", ".join([*parts, f"torch {self.versions['torch']}"])

    @property
    def backends(self) -> list[str]:
        return list(dict.fromkeys(cell.backend for cell in self.cells))

    def by_setting(self) -> dict[str, list[Measurement]]:
        """Cells that differ only in length and backend, shortest first."""
        groups: dict[str, list[Measurement]] = {cell.workload.setting: [] for cell in self.cells}
        for cell in sorted(self.cells, key=lambda cell: cell.workload.T):
            groups[cell.workload.setting].append(cell)
        return groups

    def measured(self, backward: bool = False) -> list[Measurement]:
        """The cells of one pass that have numbers."""
        return [c for c in self.cells if c.status == Status.OK and c.workload.backward == backward]

    def cell(self, backend: str, workload: Workload) -> Measurement | None:
        return next((c for c in self.cells if (c.backend, c.workload) == (backend, workload)), None)

    def shared(self, *backends: str) -> list[Workload]:
        """The forward passes that all of `backends` ran, shortest first."""
        ran = [{c.workload for c in self.measured() if c.backend == name} for name in backends]
        return sorted(set.intersection(*ran), key=lambda workload: (workload.T, workload.setting))

    def speedup(self, backend: str, over: str, workload: Workload) -> float | None:
        """How many times faster `backend` was, or None if either has no time."""
        seconds = {c.backend: c.seconds for c in self.cells if c.workload == workload}
        ours, theirs = seconds.get(backend), seconds.get(over)
        return theirs / ours if ours and theirs else None


def _unused(path: Path, results: Results | None) -> Path:
    """A free name beside `path`, which says what the file holds."""
    words = ["earlier"]
    if results:
        model = re.sub(r"one core of|\(R\)|\(TM\)|NVIDIA|GeForce", "", results.devices[0].model)
        words = [
            *re.findall(r"[a-z0-9]+", model.lower())[:5],
            re.sub(r"\D", "", results.created)[:12],
        ]
    stem = "-".join([path.stem, *words])
    names = (path.with_stem(f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
    return next(name for name in names if not name.exists())


def _set_aside(path: Path, results: Results) -> None:
    """Move what `path` holds out of the way, unless it is this very sweep."""
    if not (path.exists() and path.stat().st_size):
        return
    try:
        earlier = load(path)
    except ValueError:  # a later format, perhaps
        earlier = None
    if earlier != results:
        kept = path.rename(_unused(path, earlier))
        what = f"The sweep on {earlier.hardware}" if earlier else "The earlier file"
        print(f"{what} has moved from {path.name} to {kept.name}.", file=sys.stderr)


def save(results: Results, path: Path | str, **more: object) -> None:
    """Write a sweep to `path`. Anything else that was there is kept beside it, under a new name."""
    text = json.dumps({"format": FORMAT, **dataclasses.asdict(results), **more}, indent=1) + "\n"
    path = Path(path)
    if files.is_stream(path):
        files.write(path, text)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    files.replace(path, text.encode(), before=lambda: _set_aside(path, results))


def _read(kind: Any, fields: dict[str, Any]) -> Any:
    """Build one of our records, with each field of its declared type. JSON does not tell 4 from 4.0."""
    types = get_type_hints(kind)
    for name in types.keys() & fields.keys():
        value = fields[name]
        if not isinstance(value, types[name]):
            whole = isinstance(value, int | float) and value % 1 == 0
            forms = [
                x
                for x in ([int(value), float(value)] if whole else [])
                if isinstance(x, types[name])
            ]
            if not forms:
                raise ValueError(f"{name} cannot be {value!r}")
            fields = fields | {name: forms[0]}
    return kind(**fields)


def load(path: Path | str) -> Results:
    """Read what `save` wrote, on any machine. Raises ValueError for any other file."""
    try:
        record = json.loads(Path(path).read_bytes())
        if record["format"] != FORMAT:
            raise ValueError(f"its format is {record['format']}, not {FORMAT}")
        if not (record["devices"] and record["versions"]["torch"] and record["created"].strip()):
            raise ValueError("it does not say where and when it was measured")
        cells = (
            _read(
                Measurement,
                c | {"workload": _read(Workload, c["workload"]), "status": Status(c["status"])},
            )
            for c in record["cells"]
        )
        return Results(
            created=record["created"],
            versions=record["versions"],
            devices=tuple(_read(Device, device) for device in record["devices"]),
            roof=record["roof"] and _read(Roof, record["roof"]),
            cells=tuple(cells),
        )
    except KeyError as error:
        raise ValueError(f"{path} does not hold benchmark results ({error} is missing)") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"{path} does not hold benchmark results ({error})") from None


def keep(results: Results, folder: Path | str = ".") -> Path:
    """Save a sweep under a new name, made of its hardware and its time."""
    path = _unused(Path(folder, "sweep.json"), results)
    save(results, path)
    return path


def gather(folder: Path | str = ".") -> list[Results]:
    """Each machine's latest sweep among the files sweep*.json. GPUs come first, and then the newest."""
    found = []
    for path in sorted(Path(folder).glob("sweep*.json")):
        try:
            found.append(load(path))
        except (OSError, ValueError) as error:
            print(f"Skipped a file: {error}")
    if not found:
        raise FileNotFoundError(
            f"there is no sweep*.json in {Path(folder).resolve()}. Run the sweep, or copy a sweep's file here"
        )
    found.sort(key=lambda r: (bool(r.measured()), r.devices[0].is_gpu, r.created), reverse=True)
    latest: dict[object, Results] = {}
    for results in found:
        latest.setdefault((results.devices[0].model, results.versions.get("system")), results)
    return list(latest.values())
