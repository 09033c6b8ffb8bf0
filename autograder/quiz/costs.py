"""A cost formula of the lesson, with numbers of the student's own. These need no code."""

import math
import random
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from autograder.quiz.paper import Kind, Question


@dataclass(frozen=True)
class Cost:
    text: str
    numbers: Mapping[str, Sequence[int]]
    key: Callable[..., int]
    reason: str
    follow_up: str
    shown_by: str = ""
    """The exercise whose code would give the formula away."""


def _causal_tiles(T: int, rows: int, keys: int) -> int:
    return sum(math.ceil(min(start + rows, T) / keys) for start in range(0, T, rows))


_HEAD = {"T": (10, 20, 30, 40, 50), "d": (2, 4, 5, 8)}
_TILES = {"T": (7, 8, 9, 10, 11), "rows": (3, 4), "keys": (2, 3, 5)}
_GRID = {"B": (2, 3, 5), "H": (2, 4, 10), "T": (100, 150, 200, 300), "rows": (64, 128)}

_PRODUCT = Cost(
    "How many FLOP does the product of a {n} × {k} matrix and a {k} × {p} matrix take? Count one "
    "addition for each multiplication.",
    {"n": (3, 4, 6, 7), "k": (5, 10, 20), "p": (2, 3, 8, 9)},
    lambda n, k, p: 2 * n * k * p,
    "2 · {n} · {k} · {p}: each entry takes {k} multiplications and as many additions.",
    "Which of the three sizes does not appear in the result's shape?",
)
_FLOPS = Cost(
    "One head has T = {T} and d = dv = {d}, and no mask. How many FLOP do the matrix products of "
    "its forward pass take? Count one addition for each multiplication.",
    _HEAD,
    lambda T, d: 4 * T * T * d,
    "4 · {T}² · {d}: there are two products, of 2T²d each.",
    "What happens to this number when T doubles? And when d does?",
    "attention_flops",
)
_NAIVE_BYTES = Cost(
    "Naive attention runs three kernels: scores, softmax, and the product with V. Each reads its "
    "inputs from HBM once and writes its output once. How many bytes move for one head with "
    "T = {T} and d = dv = {d}, at 2 bytes a number?",
    _HEAD,
    lambda T, d: 8 * T * (T + d),
    "(4 · {T}² + 4 · {T} · {d}) · 2: S and P cross twice each, and Q, K, V and O once.",
    "Which part of this traffic does FlashAttention avoid?",
    "naive_hbm_bytes",
)
_ROOFLINE = Cost(
    "A toy machine does {speed} FLOP and moves {width} bytes each second, both at the same time. "
    "How many seconds does a job of {flops} FLOP and {size} bytes take at best?",
    {"speed": (10, 20, 50), "width": (2, 4), "flops": (200, 300, 400, 600), "size": (24, 36, 52)},
    lambda speed, width, flops, size: max(flops // speed, size // width),
    "The larger of {flops} / {speed} and {size} / {width}.",
    "Would faster memory help this job? Would faster arithmetic?",
    "roofline_time",
)
_RIDGE = Cost(
    "A GPU does {speed} TFLOP and moves {width} TB each second. Above how many FLOP per byte is a "
    "kernel compute-bound?",
    {"speed": (120, 180, 240, 300, 360, 480, 600, 900), "width": (2, 3, 4)},
    lambda speed, width: speed // width,
    "{speed} / {width}: there, arithmetic and traffic take equally long.",
    "On which side of that point is naive attention, and why?",
)
_SAVED = Cost(
    "Naive attention keeps every P for the backward pass. How many bytes is that for {layers} "
    "layers of {heads} heads, with one sequence of T = {T}, at 2 bytes a number?",
    {"layers": (2, 3, 4, 6), "heads": (2, 4, 5), "T": (10, 20, 30)},
    lambda layers, heads, T: 2 * layers * heads * T * T,
    "{layers} · {heads} · {T}² · 2: each head of each layer keeps a T × T matrix.",
    "Why does the head dimension not appear?",
    "saved_probability_bytes",
)
_PASSES = Cost(
    "The safe softmax makes separate passes over a row of {T} float32 scores: for the maximum, the "
    "sum and the weights. How many fewer bytes of scores does the online weighted sum read?",
    {"T": range(10, 100, 5)},
    lambda T: 8 * T,
    "(3 − 1) · {T} · 4: it reads each score once, and not three times.",
    "Why can the safe softmax not find the maximum and the sum in one pass?",
)
_STATES = Cost(
    "{rows} rows of {T} scores are streamed side by side, and each value is one number. How many "
    "bytes do the rows' online softmax states take together, in float32?",
    {"rows": range(3, 13), "T": (100, 500, 2000)},
    lambda rows, T: 12 * rows,
    "{rows} · 3 · 4: each row keeps m, l and acc, whatever its length.",
    "How does the state change when each value is a vector?",
)
_KEPT_SCORES = Cost(
    "A softmax in several passes must keep its scores between them. How many bytes is that for "
    "{T} queries and {T} keys in each of {heads} heads, in float32?",
    {"T": (10, 20, 30, 50), "heads": (2, 3, 5)},
    lambda T, heads: 4 * T * T * heads,
    "{T}² · {heads} · 4: one score for each pair of a query and a key.",
    "Where on a GPU would they be kept, and why does that matter?",
)
_MERGES = Cost(
    "A row of {T} scores is cut into chunks of {size}, and the last may be shorter. Each chunk "
    "gives a state. How many merges of two states does it take to get the row's state?",
    {"T": (50, 70, 90, 110, 130), "size": (8, 16, 20)},
    lambda T, size: math.ceil(T / size) - 1,
    "⌈{T} / {size}⌉ − 1: each merge leaves one state fewer.",
    "Does the order of the merges change the result?",
)
_ROUNDS = Cost(
    "{n} states are merged in pairs, as a tree. All the merges of one round run at the same time. "
    "How many rounds does that take?",
    {"n": (8, 12, 16, 24, 32, 48, 64, 100, 128)},
    lambda n: math.ceil(math.log2(n)),
    "⌈log₂ {n}⌉: each round halves the number of states.",
    "Which property of the merge allows a tree?",
)
_CAUSAL_TILES = Cost(
    "A causal pass has T = {T}, with tiles of {rows} queries by {keys} keys. It skips every tile "
    "that is wholly masked. How many tiles does it compute?",
    _TILES,
    _causal_tiles,
    "Each block of {rows} queries needs the blocks of {keys} keys up to its own last row.",
    "Which of those tiles need the mask?",
    "count_blocks",
)
_EXTRA = Cost(
    "For one head with T = {T}, naive attention keeps P at 2 bytes a number, and FlashAttention "
    "keeps L in float32. How many bytes fewer does FlashAttention keep?",
    {"T": (10, 12, 15, 20, 25, 30, 40, 50)},
    lambda T: 2 * T * T - 4 * T,
    "2 · {T}² − 4 · {T}: P is T × T, and L has one number for each row.",
    "How does the backward pass get P back from L?",
    "extra_memory",
)
_SRAM = Cost(
    "A tile has {rows} queries and {keys} keys, with d = dv = {d}. The chip holds one block each of "
    "Q, K and V at 2 bytes a number, and the scores and acc in float32. How many bytes is that?",
    {"rows": (2, 4, 10), "keys": (3, 5, 10), "d": (2, 4, 5)},
    lambda rows, keys, d: 2 * (rows + 2 * keys) * d + 4 * rows * (keys + d),
    "({rows} + 2 · {keys}) · {d} · 2 for the inputs, and {rows} · ({keys} + {d}) · 4 for the rest.",
    "Why does T not appear?",
    "sram_bytes",
)
_FLASH_BYTES = Cost(
    "The blocked forward pass runs on one head with T = {T} and d = dv = {d}, no mask, and blocks "
    "of {rows} queries. How many bytes of Q, K, V and O move to and from HBM, at 2 bytes a "
    "number and with no cache?",
    {"T": (20, 30, 40, 50), "d": (2, 5, 10), "rows": (5, 10)},
    lambda T, d, rows: 4 * T * d * (1 + T // rows),
    "2 · {T} · {d} · (1 + {T} / {rows}) · 2: Q and O cross once, K and V once for each query block.",
    "Why does the size of the key blocks not appear?",
    "flash_hbm_bytes",
)
_BACKWARD_FLOPS = Cost(
    "The blocked backward pass rebuilds each tile of scores once. How many FLOP do all its matrix "
    "products take, for one head with T = {T}, d = dv = {d} and no mask?",
    _HEAD,
    lambda T, d: 10 * T * T * d,
    "5 · 2 · {T}² · {d}: the products give S, dP, dV, dQ and dK.",
    "Which of the products would the ordinary backward pass not need?",
)
_REBUILT = Cost(
    "How many FLOP does the matrix product take that rebuilds one tile of scores, of {rows} "
    "queries by {keys} keys, with d = {d}?",
    {"rows": (2, 4, 5, 8), "keys": (3, 5, 10), "d": (4, 8, 10)},
    lambda rows, keys, d: 2 * rows * keys * d,
    "2 · {rows} · {keys} · {d}: each score is a dot product of length d.",
    "Why can that be faster than reading the tile from HBM?",
)
_KEPT = Cost(
    "How many bytes does FlashAttention save for its backward pass, inputs and output included, "
    "for one head with T = {T} and d = dv = {d}? All numbers are float32.",
    _HEAD,
    lambda T, d: 4 * T * (4 * d + 1),
    "(4 · {T} · {d} + {T}) · 4: it saves Q, K, V and O, and L.",
    "What does the backward pass need O for?",
)
_PROGRAMS = Cost(
    "How many programs does the forward kernel launch for B = {B}, H = {H} and T = {T}, with tiles "
    "of {rows} queries by 32 keys?",
    _GRID,
    lambda B, H, T, rows: B * H * math.ceil(T / rows),
    "{B} · {H} · ⌈{T} / {rows}⌉: one for each query block of each head.",
    "Why is there no program for each key block?",
    "triton_attention",
)
_ADDED = Cost(
    "A kernel adds two float32 vectors of {n} elements into a third, in masked blocks of {block}. "
    "How many bytes does it load and store in all?",
    {"n": (10, 15, 25, 30, 35, 45, 50, 70), "block": (8, 16, 32)},
    lambda n, block: 12 * n,
    "3 · {n} · 4: two loads and a store for each element. Masked positions move nothing.",
    "Is this kernel memory-bound or compute-bound?",
)
_TWO_KERNELS = Cost(
    "One kernel computes dK and dV, and another computes dQ. They share no tiles. How many FLOP do "
    "the matrix products of both take, for one head with T = {T}, d = {d} and no mask?",
    _HEAD,
    lambda T, d: 14 * T * T * d,
    "7 · 2 · {T}² · {d}: both compute S and dP, and then there are dV, dK and dQ.",
    "What do the two extra products buy?",
)
_KEY_PROGRAMS = Cost(
    "How many programs does the kernel for dK and dV launch for B = {B}, H = {H} and T = {T}, with "
    "tiles of 32 queries by {rows} keys?",
    _GRID,
    lambda B, H, T, rows: B * H * math.ceil(T / rows),
    "{B} · {H} · ⌈{T} / {rows}⌉: one for each key block of each head.",
    "What would go wrong if these programs also stored dQ?",
    "triton_attention_backward",
)
_DELTA = Cost(
    "A kernel computes D from O and dO, for one head with T = {T} and d = {d}. O and dO take 2 "
    "bytes a number, and D is float32. How many bytes does it load and store in all?",
    _HEAD,
    lambda T, d: 4 * T * (d + 1),
    "2 · {T} · {d} · 2 + {T} · 4: it reads O and dO, and writes one number for each row.",
    "Why is D computed before the other two kernels start?",
)

BY_NOTEBOOK = {
    "01_memory_bound": (_FLOPS, _NAIVE_BYTES, _ROOFLINE, _SAVED, _RIDGE, _PRODUCT),
    "02_online_softmax": (_PASSES, _STATES, _KEPT_SCORES, _MERGES, _ROUNDS),
    "03_blocked_forward": (_CAUSAL_TILES, _EXTRA, _SRAM, _FLASH_BYTES, _FLOPS, _NAIVE_BYTES),
    "04_backward": (_BACKWARD_FLOPS, _REBUILT, _KEPT, _SAVED, _CAUSAL_TILES),
    "05_triton_forward": (_PROGRAMS, _ADDED, _FLASH_BYTES, _FLOPS, _CAUSAL_TILES, _SRAM),
    "06_triton_backward": (_TWO_KERNELS, _KEY_PROGRAMS, _DELTA, _KEPT, _REBUILT, _CAUSAL_TILES),
}


def ask(notebook: str, count: int, shown: Collection[str], rng: random.Random) -> list[Question]:
    """Up to `count` questions, none of whose formulas is in the code of the `shown` exercises."""
    usable = [cost for cost in BY_NOTEBOOK[notebook] if cost.shown_by not in shown]
    questions = []
    for cost in rng.sample(usable, min(count, len(usable))):
        numbers = {name: rng.choice(choices) for name, choices in cost.numbers.items()}
        text, reason = cost.text.format(**numbers), cost.reason.format(**numbers)
        questions.append(
            Question(Kind.COST, text, str(cost.key(**numbers)), reason, cost.follow_up)
        )
    return questions
