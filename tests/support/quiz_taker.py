"""Work out a paper's answers from its JSON alone. This shares no code with autograder/quiz/.

It reads the calls from their printed texts, draws its own numbers, and watches with `sys.settrace`.
Functions that a long listing leaves out come from the hand-in, which a test adds as `handed_in`.
"""

import ast
import linecache
import math
import re
import sys
from fractions import Fraction

import numpy as np

TIMES = {"first": 1, "second": 2, "third": 3, "fourth": 4}
STREAMS = ("online_normalizer", "online_weighted_sum")
SHAPES = {
    **dict.fromkeys(
        ("triton_copy", "triton_row_max", "triton_row_softmax", "triton_row_sum"), ["MN"]
    ),
    "triton_add": ["n", "n"],
    "triton_row_dots": ["MN", "MN"],
    "triton_matmul": ["MK", "KN"],
}
_files = iter(range(10**9))


def _evaluated(text):
    python = re.sub(r"ln (\d+)", r"log(\1)", text)
    return eval(python, {"log": math.log, "inf": math.inf, "call": lambda *a, **k: (a, k)})


def _forward(Q, K, V, causal):
    S = Q @ K.T / math.sqrt(Q.shape[1])
    S[np.triu_indices(len(S), 1 if causal else len(S))] = -np.inf
    L = np.logaddexp.reduce(S, axis=1)
    return np.exp(S - L[:, None]) @ V, L


def _arguments(exercise, text, seed):
    rng = np.random.default_rng(1000 + seed)
    if shape := re.fullmatch(r"P and dP of shape (.*)", text):
        P = rng.uniform(0.1, 1, eval(shape[1]))
        return [P / P.sum(1, keepdims=True), rng.uniform(-2, 2, P.shape)], {}
    args, named = _evaluated(f"call({text})")
    if exercise in STREAMS:
        return [iter(map(float, items)) for items in args], {}
    if arrays := [name for name, value in named.items() if isinstance(value, list)]:
        return [np.array(named.pop(name), float) for name in arrays], named
    if exercise.startswith("flash_attention"):
        T = named.pop("T")
        Q, K, V, dO = (rng.uniform(-2, 2, (T, width)) for width in (8, 8, 6, 6))
        more = [*_forward(Q, K, V, named["causal"]), dO] if exercise.endswith("backward") else []
        return [Q, K, V, *more], named
    if exercise.startswith("triton_attention"):
        Q, K, V, dO = rng.uniform(-2, 2, (4, named.pop("T"), 16))
        more = [*_forward(Q, K, V, named["causal"]), dO] if exercise.endswith("backward") else []
        return _tensors(x[None, None] for x in (Q, K, V, *more)), named
    if exercise in SHAPES:
        sizes = ([named[letter] for letter in shape] for shape in SHAPES[exercise])
        return _tensors(rng.uniform(-2, 2, size) for size in sizes), {}
    if exercise == "attention_function":
        return [*rng.uniform(-2, 2, (4, named.pop("T"), 2))], named
    return args, named


def _tensors(arrays):
    import torch

    return [torch.tensor(array, dtype=torch.float32) for array in arrays]


def _differentiated(attention_function):
    """Applies the operation with right passes, of which the backward one is torch's own."""
    import torch

    def forward(Q, K, V, causal=False):
        S = Q @ K.T / math.sqrt(Q.shape[1])
        S = S + torch.full_like(S, -math.inf).triu(1 if causal else len(S))
        return S.softmax(1) @ V, S.logsumexp(1)

    def backward(Q, K, V, O, L, dO, causal=False):
        given = [x.detach().requires_grad_() for x in (Q, K, V)]
        with torch.enable_grad():
            right_O, right_L = forward(*given, causal)
        # A real backward pass reads O and L, and so goes wrong when they are.
        assert torch.allclose(O, right_O) and torch.allclose(L, right_L)
        return torch.autograd.grad(right_O, given, dO)

    def run(Q, K, V, dO, causal):
        inputs = [torch.tensor(x, requires_grad=True) for x in (Q, K, V)]
        O = attention_function(forward, backward).apply(*inputs, causal)
        return O, torch.autograd.grad(O, inputs, torch.tensor(dO))

    return run


def _run(source, names):
    name = f"<paper {next(_files)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    exec(compile(source, name, "exec"), names)
    return name


def _function(paper, exercise, lines):
    names = {"__name__": "__main__", "np": np, "math": math}
    if exercise.startswith("triton"):
        exec("import flashcourse.workbench as w; w.start()", {})
        exec("import torch, triton, triton.language as tl", names)
    if exercise == "attention_function":
        exec("import torch", names)
    if left_out := _listing(paper, exercise)["left_out"]:
        for node in ast.parse(paper["handed_in"]).body:
            if getattr(node, "name", None) in left_out:
                _run(ast.unparse(node) + "\n", names)
    name = _run("".join(lines.get(n, "") + "\n" for n in range(1, max(lines) + 1)), names)
    answer = names[exercise]
    return _differentiated(answer) if exercise == "attention_function" else answer, name


def _listing(paper, exercise):
    (listing,) = (each for each in paper["code"] if each["exercise"] == exercise)
    return listing


def lines_of(paper, exercise):
    """The listing, with the key of the blank written in."""
    lines = dict(_listing(paper, exercise)["lines"])
    for question in paper["questions"]:
        if (question["kind"], question["exercise"]) == ("blank", exercise):
            lines[question["line"]] = re.match(" *", lines[question["line"]])[0] + question["key"]
    return lines


def _plain(value):
    if hasattr(value, "handle"):
        return np.array(value.handle.data).reshape([int(size) for size in value.shape])
    return np.array(value.detach().numpy() if hasattr(value, "detach") else value)


def _watched(paper, question):
    text, exercise = question["text"], question["exercise"]
    line = int(re.search(r"[Ll]ine (\d+) has just run", text)[1])
    time = re.search(r"for the (\w+) time", text)
    ids = re.search(r"are \((\d+), (\d+), (\d+)\)", text)
    names = re.findall(r"`(\w+)`", text)[1:]
    function, filename = _function(paper, exercise, lines_of(paper, exercise))
    seen, previous = [], {}

    def is_that_program():
        tl = sys.modules["triton.language"]
        return [int(_plain(tl.program_id(axis))) for axis in range(3)] == [*map(int, ids.groups())]

    def watch(frame, event, result):
        if frame.f_code.co_filename != filename or frame.f_code.co_name.startswith("<"):
            return None
        has_left = event == "return" or (event == "line" and frame.f_lineno != line)
        if previous.get(frame) == line and has_left and (not ids or is_that_program()):
            seen.append(_plain(frame.f_locals[names[0]] if names else result))
        previous[frame] = frame.f_lineno if event == "line" else None
        return watch

    args, named = _arguments(exercise, question["given"][0], 0)
    before = sys.gettrace()
    sys.settrace(watch)
    try:
        function(*args, **named)
    finally:
        sys.settrace(before)
    assert time or len(seen) == 1, (
        "the line runs several times, and the question does not say which"
    )
    return seen[TIMES[time[1]] - 1 if time else 0]


def trace_is_right(paper, question):
    value, text, key = _watched(paper, question), question["text"], question["key"]
    if "the shape of" in text:
        return str(value.shape) == key
    if "are True" in text:
        return int(value.sum()) == int(key)
    value = value.max() if "largest entry" in text else value
    keyed = [_evaluated(part) if "ln" in part else Fraction(part) for part in key.split(", ")]
    return np.size(value) == len(keyed) and np.allclose(np.ravel(value), np.array(keyed, float))


def _numbers(result):
    if isinstance(result, tuple | list):
        return [array for part in result for array in _numbers(part)]
    return [np.array(result.tolist() if hasattr(result, "tolist") else result, float)]


def spoilt(paper, question, draws):
    """The letters of the calls on which the changed line goes wrong."""
    exercise, lines = question["exercise"], lines_of(paper, question["exercise"])
    line = int(re.search(r"line (\d+) of", question["text"])[1])
    new = re.match(" *", lines[line])[0] + question["given"][0]
    right, _ = _function(paper, exercise, lines)
    changed, _ = _function(paper, exercise, lines | {line: new})

    def goes_wrong(text, seed):
        args, named = _arguments(exercise, text, seed)
        expected = _numbers(right(*args, **named))
        args, named = _arguments(exercise, text, seed)
        try:
            with np.errstate(all="ignore"):
                got = _numbers(changed(*args, **named))
        except Exception:
            return True
        same_shapes = [x.shape for x in got] == [x.shape for x in expected]
        pairs = zip(got, expected, strict=True)
        return not (same_shapes and all(np.allclose(a, b, atol=1e-3) for a, b in pairs))

    options = zip("ABCD", question["options"], strict=True)
    return ", ".join(k for k, text in options if any(goes_wrong(text, n) for n in range(draws)))
