"""A lesson's code as a module. A GPU machine may lack the notebook tools, so this needs none."""

import importlib.util
import re
from pathlib import Path
from types import ModuleType

SOLUTIONS = Path(__file__).resolve().parents[1] / "solutions"


def lesson_module(stem: str, folder: Path) -> ModuleType:
    """A lesson's set-up and reference answers, in a file, since Triton reads a kernel's source."""
    cells = re.split(r"^(?=# %%)", (SOLUTIONS / f"{stem}.py").read_text("utf-8"), flags=re.M)
    path = folder / f"lesson_{stem}.py"
    path.write_text("".join(c for c in cells if re.match("# %% (given|answer)=", c)), "utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
