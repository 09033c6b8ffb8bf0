"""LaTeX to HTML or MathML, by KaTeX, so that a page needs no script to show a formula."""

import functools
from pathlib import Path

import quickjs

KATEX = Path(__file__).parent / "built" / "katex.js"
MAX_MEMORY_BYTES = 256 * 2**20


@functools.cache
def _katex() -> quickjs.Function:
    # In a list, because the binding cannot return a string that was made by joining others.
    call = "function set(tex, options) { return [katex.renderToString(tex, options)]; }"
    function = quickjs.Function("set", f"var self = this;\n{KATEX.read_text('utf-8')}\n{call}")
    function.set_memory_limit(MAX_MEMORY_BYTES)
    return function


@functools.lru_cache(maxsize=4096)
def typeset(latex: str, display: bool, output: str = "htmlAndMathml") -> str:
    """With "mathml" as the `output`, it needs no fonts or styles. Raises ValueError with the cause."""
    try:
        options = {"displayMode": display, "strict": "ignore", "output": output}
        return str(_katex()(latex, options, run_gc=False)[0])
    except quickjs.JSException as error:
        raise ValueError(str(error).partition("\n")[0].partition(" at position")[0]) from None
