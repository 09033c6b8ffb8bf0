"""What libdevice's functions compute, in float64. A GPU's results differ in the last few bits."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from flashcourse.workbench import CannotSimulate

Function = Callable[..., Any]

_erf, _erfc = (np.vectorize(function, otypes=[float]) for function in (math.erf, math.erfc))
_AS_IN_NUMPY = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "hypot"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "trunc", "rint"),
    *("abs", "fabs", "fmod", "copysign", "signbit", "isnan", "isinf", "isfinite"),
)


def _round(x: np.ndarray) -> np.ndarray:
    """Ties go away from zero."""
    fraction, whole = np.modf(x)
    return np.asarray(whole + np.trunc(2 * fraction))


_FUNCTIONS: dict[str, Function] = {name: getattr(np, name) for name in _AS_IN_NUMPY} | {
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "exp10": lambda x: 10.0**x,
    "pow": np.power,
    "powi": np.power,
    "ldexp": lambda x, n: np.ldexp(x, n.astype(np.int32)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": _erf,
    "erfc": _erfc,
    "normcdf": lambda x: _erfc(-x / math.sqrt(2)) / 2,
    "finite": np.isfinite,
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "nearbyint": np.rint,
    "llrint": np.rint,
    "round": _round,
    "llround": _round,
    "float2int_rn": np.rint,
    "float2int_rz": np.trunc,
    "float2int_rd": np.floor,
    "float2int_ru": np.ceil,
    "fma": lambda x, y, z: x * y + z,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "divide": np.divide,
    "rcp": np.reciprocal,
}


def function(symbol: str) -> Function:
    """The function behind a symbol such as `__nv_fast_expf`, whose "f" or "d" names its dtype."""
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    plain = name.removesuffix("_rn")  # rounding to the nearest is what they all do
    stems = [plain, plain.removesuffix("f"), plain.removesuffix("d")]
    for candidate in (name, *stems, *(stem[1:] for stem in stems if stem.startswith(("f", "d")))):
        if candidate in _FUNCTIONS:
            return _FUNCTIONS[candidate]
    raise CannotSimulate(f"the library function {symbol}")
