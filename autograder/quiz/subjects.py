"""The exercises that a paper can ask about, and how each is called."""

import ast
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from autograder.quiz import calls
from autograder.quiz.calls import Call
from autograder.quiz.program import Program

Calls = Callable[[random.Random], list[Call]]


@dataclass(frozen=True)
class Subject:
    purpose: str
    """Printed above the code, in place of its docstring."""
    calls: Calls
    inputs: str = ""
    """What the texts of `calls` leave unsaid."""
    worked: Callable[[random.Random], Call] | None = None
    """A call whose numbers are all given, and can be followed with a pencil."""
    library: str = "numpy"
    reveals: str = ""
    """Another exercise, whose lines can be read from this one's."""
    driver: str = ""
    """Source that defines `driver`, which is called in place of the answer."""
    without_blocks: Calls | None = None
    """The calls for a launcher that takes no block sizes."""

    def calls_for(self, program: Program, rng: random.Random) -> list[Call]:
        functions = (node for node in program.tree.body if isinstance(node, ast.FunctionDef))
        is_open = any(f.args.kwarg for f in functions if f.name == program.exercise)
        return (self.calls if is_open else self.without_blocks or self.calls)(rng)


_ANY = "any numbers between −2 and 2"
_STREAMS = "Each list arrives as a stream of floats."
_BLOCKED = f"d = 8 and dv = 6. The inputs hold {_ANY}"
_TENSORS = f"The tensors are contiguous float32, and hold {_ANY}"
_ROWS = partial(calls.tensors, M=(5, 16, 24, 32), N=(4, 12, 16, 24))
_WRAPPED = """
def driver(Q, K, V, dO, causal):
    def forward(Q, K, V, causal=False):
        weights = (Q @ K.T).exp().tril(0 if causal else len(K))
        return weights @ V / weights.sum(1, keepdim=True), weights.sum(1).log()

    def backward(Q, K, V, O, L, dO, causal=False):
        P = (Q @ K.T - L[:, None]).exp().tril(0 if causal else len(K))
        dS = P * (dO @ V.T - (dO * O).sum(1, keepdim=True))
        return dS @ K, dS.T @ Q, P.T @ dO

    inputs = [x.requires_grad_() for x in (Q, K, V)]
    O = attention_function(forward, backward).apply(*inputs, causal)
    O.backward(dO)
    return O, [x.grad for x in inputs]
"""


def _formula(purpose: str, reveals: str = "", **choices: tuple[int, ...]) -> Subject:
    def some(rng: random.Random) -> list[Call]:
        return calls.formula(rng, **choices)

    return Subject(purpose, some, worked=lambda rng: some(rng)[0], reveals=reveals)


def _by_rows(purpose: str, *shapes: str) -> Subject:
    inputs = f"Each input has shape (M, N). {_TENSORS}."
    return Subject(purpose, partial(_ROWS, shapes=shapes), inputs, library="triton")


def _by_heads(purpose: str, backward: bool) -> Subject:
    forward = "; o and lse come from a right forward pass" if backward else ""
    return Subject(
        purpose,
        partial(calls.heads, backward=backward, takes_blocks=True),
        f"B = H = 1 and d = 16. {_TENSORS}{forward}.",
        library="triton",
        without_blocks=partial(calls.heads, backward=backward, takes_blocks=False),
    )


SUBJECTS = {
    "attention_flops": _formula(
        "returns the FLOP of one head's two matrix products.", T=(2, 3, 4, 5, 10), d=(2, 3, 4, 5)
    ),
    "naive_hbm_bytes": _formula(
        "returns the bytes that naive attention's three kernels read and write for one head.",
        T=(2, 3, 5),
        d=(2, 3, 5),
        bytes_per_elem=(1, 2, 4),
    ),
    "roofline_time": _formula(
        "returns the seconds that a computation takes at best.",
        flops=(20, 40, 60, 120),
        n_bytes=(8, 12, 24),
        flops_per_s=(10, 20),
        bytes_per_s=(2, 4),
    ),
    "saved_probability_bytes": _formula(
        "returns the bytes of all the P matrices that wait for the backward pass.",
        T=(2, 5, 10),
        heads=(1, 2, 3),
        batch=(1, 2),
        layers=(1, 2),
        bytes_per_elem=(2, 4),
    ),
    "online_normalizer": Subject(
        "returns the maximum m of the scores, and l, the sum of their weights relative to it.",
        partial(calls.scores, with_values=False),
        _STREAMS,
        partial(calls.worked_scores, with_values=False),
        reveals="online_weighted_sum",
    ),
    "online_weighted_sum": Subject(
        "returns the state (m, l, acc), where acc / l is the softmax-weighted average of the values.",
        partial(calls.scores, with_values=True),
        _STREAMS,
        partial(calls.worked_scores, with_values=True),
        reveals="online_normalizer",
    ),
    "merge_states": Subject(
        "returns the state (m, l, acc) of the scores behind two states together.",
        calls.states,
        "The numbers are floats.",
        calls.worked_states,
    ),
    "count_blocks": _formula(
        "returns how many tiles the forward pass computes.",
        reveals="flash_attention",
        T=(4, 5, 6),
        block_q=(2, 3),
        block_k=(2, 3),
        causal=(False, True),
    ),
    "flash_attention": Subject(
        "takes Q and K of shape (T, d) and V of shape (T, dv), and returns O and L.",
        partial(calls.blocked, backward=False),
        f"{_BLOCKED}.",
        partial(calls.worked_blocked, backward=False),
        reveals="count_blocks",
    ),
    "extra_memory": _formula(
        "returns the bytes that one head keeps besides Q, K, V and O, as (naive, flash).",
        T=(2, 4, 5, 10),
        bytes_per_elem=(1, 2, 4),
    ),
    "sram_bytes": _formula(
        "returns the bytes on the chip for one tile: blocks of Q, K and V, and the scores and acc "
        "in float32.",
        block_q=(2, 4, 5),
        block_k=(2, 4, 5),
        d=(2, 4),
        bytes_per_elem=(2, 4),
    ),
    "flash_hbm_bytes": _formula(
        "returns the bytes of Q, K, V and O that the blocked forward pass moves, with no mask.",
        T=(4, 5, 10),
        d=(2, 5),
        block_q=(2, 4, 5),
        bytes_per_elem=(2, 4),
    ),
    "softmax_backward": Subject(
        "takes the probabilities P and their gradient dP, both (rows, keys), and returns dS.",
        calls.softmax_rows,
        f"Each row of P sums to 1, and dP holds {_ANY}.",
        calls.worked_softmax_row,
        reveals="flash_attention_backward",
    ),
    "flash_attention_backward": Subject(
        "takes Q and K (T, d), V, O and dO (T, dv) and L (T,), and returns dQ, dK and dV.",
        partial(calls.blocked, backward=True),
        f"{_BLOCKED}; O and L come from a right forward pass.",
        partial(calls.worked_blocked, backward=True),
        reveals="softmax_backward",
    ),
    "attention_function": Subject(
        "wraps forward(Q, K, V, causal=False), which returns O and L, and "
        "backward(Q, K, V, O, L, dO, causal=False) as one differentiable operation.",
        calls.wrapped,
        f"The operation is applied with right passes and then differentiated. d = dv = 2, and the "
        f"inputs hold {_ANY}.",
        library="torch",
        driver=_WRAPPED,
    ),
    "triton_add": Subject(
        "returns the sum of two vectors.",
        partial(calls.tensors, shapes=("n", "n"), n=(10, 100, 512, 1024, 1500, 2048)),
        f"Each input has n elements. {_TENSORS}.",
        library="triton",
    ),
    "triton_copy": _by_rows("returns a copy of a matrix.", "MN"),
    "triton_row_max": _by_rows("returns the maximum of each row.", "MN"),
    "triton_row_softmax": _by_rows("returns the softmax of each row.", "MN"),
    "triton_row_sum": _by_rows("returns the sum of each row.", "MN"),
    "triton_row_dots": Subject(
        "returns the dot product of each row of a with the same row of b.",
        partial(calls.tensors, shapes=("MN", "MN"), M=(5, 16, 24, 32), N=(4, 8)),
        f"Each input has shape (M, N). {_TENSORS}.",
        library="triton",
    ),
    "triton_matmul": Subject(
        "returns the product of a, of shape (M, K), and b, of shape (K, N).",
        partial(calls.tensors, shapes=("MK", "KN"), M=(40, 64), K=(40, 64, 128), N=(64, 80)),
        f"{_TENSORS}.",
        library="triton",
    ),
    "triton_attention": _by_heads("takes q, k and v (B, H, T, d), and returns o and lse.", False),
    "triton_attention_backward": _by_heads(
        "takes q, k, v, o and do (B, H, T, d) and lse (B, H, T), and returns dq, dk and dv.", True
    ),
}
