"""Rewrite stored code that names a module of the course which has moved."""

import re

RENAMES = {
    "checks.budgets": "checks.tile_counts",
    "checks.calls": "core.calls",
    "checks.cases": "checks.blocked.cases",
    "checks.formulas": "judging.formulas",
    "checks.instruments": "checks.benchmarking",
    "checks.results": "core.results",
    "checks.verdict": "core.checking",
    "doctor": "cli.doctor.installation",
    "judging.kernel_counts": "checks.attention_kernels.counts",
    "paths": "core.paths",
    "probes.products.meetings": "probes.products.marked_products",
    "running.assignment": "notebook.assignment",
    "running.picking": "notebook.picking",
    "running.reading": "notebook.reading",
    "running.syntax": "notebook.syntax",
    "running.wire": "core.wire",
    "selfcheck": "cli.selfcheck",
    "workbench.requests": "workbench.reference",
    "workbench.requests.Requests": "checks.attention_kernels.cases.Batch",
    "workspace": "cli.workspace",
}
"""Today's name for each old one, below `flashcourse`. A row names a module, or one name in a module.

The longest row that fits is used, once. So when a module moves again, change the rows that lead to it.
"""

_PACKAGE = "flashcourse."
# The set-up cells import these, so a notebook names them without the package.
_IMPORTED = ("checks", "lab", "models", "plots", "ring", "workbench")
_ALIAS = r"\w+(?:[ \t]+as[ \t]+\w+)?"
_USE = re.compile(
    r"^(?P<indent>[ \t]*)from[ \t]+(?P<module>flashcourse(?:\.\w+)*)[ \t]+import\b[ \t]*"
    rf"(?P<names>\((?:[^)#]|#[^\n]*\n)*\)|{_ALIAS}(?:[ \t]*,[ \t]*{_ALIAS})*)"
    rf"|(?<![\w./])(?:flashcourse|{'|'.join(_IMPORTED)})(?:\.\w+)+",
    re.MULTILINE,
)
_COMMENT = re.compile(r"#[^\n]*")


def rewrite(code: str) -> str:
    """The code with today's names. It works on the text, so the code need not be valid Python."""
    return _USE.sub(lambda use: _import(use) if use["module"] else _attribute(use[0]), code)


def _renamed(name: str) -> str:
    """Today's form of a dotted name that begins with the package."""
    rest = name.removeprefix(_PACKAGE)
    rows = [old for old in RENAMES if f"{rest}.".startswith(f"{old}.")]
    if not rows:
        return name
    old = max(rows, key=len)
    return _PACKAGE + RENAMES[old] + rest.removeprefix(old)


def _attribute(name: str) -> str:
    if name.startswith(_PACKAGE):
        return _renamed(name)
    new = _renamed(_PACKAGE + name)
    stays_in_its_package = new.split(".")[1] == name.partition(".")[0]
    return new.removeprefix(_PACKAGE) if stays_in_its_package else new


def _import(statement: re.Match[str]) -> str:
    """Rewrite `from ... import ...` so that it binds the same names."""
    indent, module, names = statement.group("indent", "module", "names")
    by_module: dict[str, list[str]] = {}
    aliases = [alias.split() for alias in re.findall(_ALIAS, _COMMENT.sub("", names))]
    for words in aliases:
        parent, _, name = _renamed(f"{module}.{words[0]}").rpartition(".")
        alias = name if name == words[-1] else f"{name} as {words[-1]}"
        by_module.setdefault(parent, []).append(alias)
    if len(by_module) <= 1 and all(
        _renamed(f"{module}.{name}").endswith(f".{name}") for name, *_ in aliases
    ):
        return statement[0].replace(module, next(iter(by_module), module), 1)
    lines = [f"from {parent} import {', '.join(found)}" for parent, found in by_module.items()]
    return "\n".join(indent + line for line in [*_COMMENT.findall(names), *lines])
