"""libdevice and one-instruction inline assembly, neither of which Triton's interpreter runs."""

import contextlib
import functools
import re
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl

from flashcourse.workbench import CannotSimulate, libdevice
from flashcourse.workbench.internals.layout import find, interpreter, replaced

_Handle, _builder = interpreter.TensorHandle, interpreter.interpreter_builder
_CUDA = find("language.extra.cuda:libdevice")
_STUBS = "triton.language.extra.libdevice"
# These go the way of `tl`'s own functions, so that they are counted and followed alike.
_OPERATIONS: dict[libdevice.Function, str] = {
    np.exp: "create_exp",
    np.exp2: "create_exp2",
    np.log: "create_log",
    np.log2: "create_log2",
    np.multiply: "create_fmul",
    np.divide: "create_fdiv",
}
_INSTRUCTIONS = {"ex2": "exp2", "lg2": "log2"} | {
    name: name for name in ("tanh", "rcp", "rsqrt", "sqrt", "sin", "cos", "div")
}
_INSTRUCTION = re.compile(
    rf"(?P<name>{'|'.join(_INSTRUCTIONS)})\.(approx|full|rn)(?P<flush>\.ftz)?"
    r"\.(?P<type>f32|b?f16)(?P<pair>x2)? \$0, ?\$1(?P<second>, ?\$2)?"
)
_PTX_TYPES = {"f32": tl.float32, "f16": tl.float16, "bf16": tl.bfloat16}


def _fast_tanhf(x: Any, _semantic: Any) -> Any:
    """Triton declares it for every GPU, but defines it only for AMD's."""
    symbols = {(tl.float32,): ("__nv_fast_tanhf", tl.float32)}
    return tl.core.extern_elementwise("", "", [x], symbols, is_pure=True, _semantic=_semantic)


def _call_library(name: str, *args: Any, **options: Any) -> Any:
    function: Any = getattr(_CUDA, name, _fast_tanhf if name == "fast_tanhf" else None)
    if function is None:
        raise CannotSimulate(f"libdevice.{name}")
    try:
        return function(*args, **options, _semantic=interpreter.interpreter_semantic)
    except KeyError as error:  # from its table of signatures
        given = " and ".join(map(str, error.args[0]))
        raise TypeError(f"libdevice.{name} does not take {given}") from None


def callable_here(function: Any) -> Any:
    """What to call for a function that a kernel names, however it was imported.

    The interpreter replaces functions in a few modules, which misses libdevice and every alias.
    """
    if type(function) is not types.FunctionType:
        return function
    if function.__module__ in (_STUBS, _CUDA.__name__):
        return functools.partial(_call_library, function.__name__)
    if not tl.core.is_builtin(function):
        return function
    if function.__module__ in (tl.core.__name__, tl.math.__name__):
        current = getattr(sys.modules[function.__module__], function.__name__, function)
        if current is not function:
            return current
    return functools.partial(function, _semantic=interpreter.interpreter_semantic)


def _computed(function: libdevice.Function, dtype: Any, *operands: Any) -> Any:
    result = np.asarray(function(*(x.data.astype(np.float64) for x in operands)))
    return _Handle(result.astype(interpreter._get_np_dtype(dtype)), dtype)


def _apply(function: libdevice.Function, dtype: Any, operands: Sequence[Any]) -> Any:
    if function in _OPERATIONS:
        return getattr(_builder, _OPERATIONS[function])(*operands)
    return _builder.create_libdevice(function, dtype, *operands)


def _external(library: str, path: str, symbol: str, operands: Any, kind: Any, pure: bool) -> Any:
    return _apply(libdevice.function(symbol), kind.scalar, operands)


def _flushed(handle: Any) -> Any:
    """With ".ftz", a subnormal number counts as zero."""
    subnormal = np.abs(handle.data) < np.finfo(handle.data.dtype).tiny
    data = np.where(subnormal, handle.data * 0, handle.data)
    return _Handle(data, handle.dtype, dict(handle.attr))


def _instruction(text: str, operands: Sequence[Any], dtypes: Sequence[Any], pack: int) -> Any:
    statement = " ".join(re.sub(r"//.*", "", text).split()).strip("{}; ")
    if statement in ("griddepcontrol.wait", "griddepcontrol.launch_dependents"):
        return _builder.get_int32(0)  # launches do not overlap here
    found = _INSTRUCTION.fullmatch(statement)
    if not (
        found
        and (len(operands), len(dtypes)) == (2 if found["second"] else 1, 1)
        and bool(found["second"]) == (found["name"] == "div")
        and pack == (2 if found["pair"] else 1)
        and all(x == _PTX_TYPES[found["type"]] for x in (*dtypes, *(y.dtype for y in operands)))
    ):
        raise CannotSimulate(f"the inline assembly `{statement[:80]}`")
    flush: Callable[[Any], Any] = _flushed if found["flush"] else lambda handle: handle
    function = libdevice.function(_INSTRUCTIONS[found["name"]])
    return flush(_apply(function, dtypes[0], [flush(x) for x in operands]))


def _assembly(text: str, constraints: str, operands: Any, kinds: Any, pure: bool, pack: int) -> Any:
    results = [_instruction(text, operands, [kind.scalar for kind in kinds], pack)]
    return types.SimpleNamespace(get_result=results.__getitem__)


def simulated() -> contextlib.AbstractContextManager[None]:
    return replaced(
        _builder,
        create_extern_elementwise=_external,
        create_inline_asm=_assembly,
        create_libdevice=_computed,
    )
